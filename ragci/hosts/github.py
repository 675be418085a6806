"""The comment on a GitHub pull request."""

import json
import os
from pathlib import Path
from typing import Any

import httpx2

from ragci.errors import InputError
from ragci.hosts.comments import MergeRequest, StickyComment, job_variable


class Comment(StickyComment):
    edit_method = "PATCH"
    permission_hint = (
        "It takes `pull-requests: write` in the workflow's permissions. The token of a pull "
        "request from a fork is read-only; its report is in the job summary."
    )
    headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}

    def merge_request(self) -> MergeRequest | None:
        path = os.environ.get("GITHUB_EVENT_PATH")
        try:
            event = json.loads(Path(path).read_bytes()) if path else {}
            if not (request := event.get("pull_request")):
                return None
            number = int(request["number"])
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"GITHUB_EVENT_PATH ({path}) is not a readable event. Pass the runner's file on."
            ) from error
        repository = job_variable("GITHUB_REPOSITORY")
        server, run = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_RUN_ID")
        return MergeRequest(
            job_variable("GITHUB_API_URL"),
            f"repos/{repository}/issues/{number}/comments",
            f"repos/{repository}/issues/comments",
            request.get("head", {}).get("sha", ""),
            f"{server}/{repository}/actions/runs/{run}" if server and run else "",
        )

    def is_own(self, client: httpx2.Client, comment: dict[str, Any]) -> bool:
        author, me = comment.get("user") or {}, client.get("user")
        # A workflow's or an app's token is no user, and is refused here.
        if me.status_code == httpx2.codes.FORBIDDEN:
            return author.get("type") == "Bot"
        return bool(author.get("id") == me.raise_for_status().json()["id"])
