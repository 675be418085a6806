"""The comment APIs of GitLab and GitHub, as their documentation describes them."""

import json
import re
from pathlib import Path

TOKEN = "dummy-0123456789"
COMMIT = "abc123def4567890abc123def4567890abc123de"


class Host:
    def __init__(self):
        self.comments, self.read_only, self.interruptions = [], False, []

    def add(self, body, own=False):
        self.comments.append({"id": 1000 + len(self.comments), "body": body, **self.author(own)})
        return self.comments[-1]

    def __call__(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {"message": "401 Unauthorized"}
        if self.interruptions:
            return self.interruptions.pop(0)
        route = request.method, request.path
        if route == ("GET", f"{self.root}/user"):
            return self.me
        if route == ("GET", self.root + self.list_path):
            size = min(100, int(request.query.get("per_page", [self.page_size])[0]))
            page = int(request.query.get("page", [1])[0])
            more = page * size < len(self.comments)
            return 200, self.ordered()[(page - 1) * size : page * size], self.paging(page, more)
        if self.read_only:
            return 403, {"message": self.forbidden}
        if len(request.json["body"]) > self.longest:
            return 422, {"message": "Body is too long"}
        if route == ("POST", self.root + self.list_path):
            return 201, self.add(request.json["body"], own=True)
        one = re.fullmatch(rf"{self.root}{self.one_path}/(\d+)", request.path)
        for comment in self.comments:
            if one and request.method == self.edit_method and comment["id"] == int(one[1]):
                comment["body"] = request.json["body"]
                return 200, comment
        return 404, {"message": "Not Found"}


class GitLab(Host):
    name, root, edit_method, page_size, longest = "gitlab", "/api/v4", "PUT", 20, 1_000_000
    list_path = one_path = "/projects/7/merge_requests/12/notes"
    me, forbidden, token_variable = (200, {"id": 1}), "403 Forbidden", "RAGCI_GITLAB_TOKEN"

    def author(self, own):
        return {"author": {"id": 1 if own else 2}, "system": False}

    def ordered(self):
        return self.comments[::-1]

    def paging(self, page, more):
        return {"x-page": page, "x-next-page": page + 1 if more else ""}

    def environment(self, url):
        return {
            "CI_API_V4_URL": url + self.root,
            "CI_PROJECT_ID": "99",
            "CI_MERGE_REQUEST_PROJECT_ID": "7",
            "CI_MERGE_REQUEST_IID": "12",
            "CI_COMMIT_SHA": COMMIT,
            "CI_JOB_URL": f"{url}/team/rag/-/jobs/5",
            self.token_variable: TOKEN,
        }


class GitHub(Host):
    name, root, edit_method, page_size, longest = "github", "/api/v3", "PATCH", 30, 65_536
    list_path, one_path = "/repos/team/rag/issues/12/comments", "/repos/team/rag/issues/comments"
    forbidden, token_variable = "Resource not accessible by integration", "GITHUB_TOKEN"
    me = 403, {"message": forbidden}

    def author(self, own):
        return {"user": {"id": 1, "type": "Bot"} if own else {"id": 2, "type": "User"}}

    def ordered(self):
        return self.comments

    def paging(self, page, more):
        link = f'</repositories/1/issues/12/comments?page={page + 1}>; rel="next"'
        return {"Link": link} if more else {}

    def environment(self, url):
        event = Path("event.json").resolve()
        request = {"number": 12, "head": {"sha": COMMIT}}
        event.write_text(json.dumps({"pull_request": request}), encoding="utf-8")
        return {
            "GITHUB_API_URL": url + self.root,
            "GITHUB_SERVER_URL": url,
            "GITHUB_REPOSITORY": "team/rag",
            "GITHUB_RUN_ID": "5",
            "GITHUB_EVENT_PATH": str(event),
            self.token_variable: TOKEN,
        }
