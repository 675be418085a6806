"""GitHub: the comment on a pull request, and the workflow that `init` writes."""

import json
import os
from pathlib import Path
from string import Template
from textwrap import indent
from typing import Any

import httpx2
import yaml

from ragci.errors import InputError
from ragci.hosts.comments import MergeRequest, StickyComment, job_variable
from ragci.io import git
from ragci.io.files import Root
from ragci.report.view import Block, Commands, Paragraph

TEMPLATE, COPY = "action.yml", ".github/actions/ragci/action.yml"
PIPELINE = ".github/workflows/ragci.yml"
LAST_STEP = "make `gate` a required status check, so that it blocks merges"

_WORKFLOW = """\
name: ragci
on:
  pull_request:
  merge_group:
  # A pull request can only use the cache of model calls that its target branch filled.
  push:
    branches: $branches
  workflow_dispatch:
    inputs:
      reason:
        description: Why this branch's change is intended. The run uploads the files to commit.
        required: true
      target:
        description: The branch that it goes into, if not the default one.
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: ragci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
jobs:
  gate:
    # A manual run has another name, so that it can't stand in for the required check.
    name: ${{ github.event_name == 'workflow_dispatch' && 'accept' || 'gate' }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # Install what your pipeline needs here.
      - uses: ./.github/actions/ragci
        with:
          accept: ${{ inputs.reason }}
          target: ${{ inputs.reason && (inputs.target || github.event.repository.default_branch) }}
"""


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


def pipeline(root: Root, inputs: dict[str, Any]) -> str:
    branches = json.dumps(git.default_branches(root), ensure_ascii=False)
    given = yaml.safe_dump(inputs, sort_keys=False, allow_unicode=True, width=10_000)
    return Template(_WORKFLOW).safe_substitute(branches=branches) + indent(given, " " * 10)


def advice(root: Root, inputs: dict[str, Any], existing: str | None) -> list[Block]:
    """What the project's own workflow lacks."""
    if existing is None or "push" in existing:
        return []
    text = f"{PIPELINE} doesn't run on a push, so pull requests find no cached model calls."
    lines = pipeline(root, inputs).splitlines()
    return [Paragraph(text, "warning"), Paragraph("Compare it with this:"), Commands(lines)]
