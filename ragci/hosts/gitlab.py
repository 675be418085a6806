"""The note on a GitLab merge request."""

import os
from typing import Any

import httpx2

from ragci.hosts.comments import MergeRequest, StickyComment, job_variable


class Note(StickyComment):
    edit_method = "PUT"
    permission_hint = (
        "It takes an access token with the api scope and the Reporter role, in a variable that "
        "is not protected. CI_JOB_TOKEN can't write notes, and a fork has no such variable."
    )

    def merge_request(self) -> MergeRequest | None:
        if not os.environ.get("CI_MERGE_REQUEST_IID"):
            return None
        number = job_variable("CI_MERGE_REQUEST_IID", is_number=True)
        # For a fork, CI_PROJECT_ID is not the project that has the merge request.
        project = job_variable("CI_MERGE_REQUEST_PROJECT_ID", is_number=True)
        notes = f"projects/{project}/merge_requests/{number}/notes"
        # In a merged-results pipeline, CI_COMMIT_SHA is a merge that the author never sees.
        commit = os.getenv("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or os.getenv("CI_COMMIT_SHA") or ""
        job_url = os.getenv("CI_JOB_URL", "")
        return MergeRequest(job_variable("CI_API_V4_URL"), notes, notes, commit, job_url)

    def is_own(self, client: httpx2.Client, comment: dict[str, Any]) -> bool:
        return bool(comment["author"]["id"] == client.get("user").raise_for_status().json()["id"])
