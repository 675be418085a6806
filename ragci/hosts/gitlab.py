"""GitLab: the note on a merge request, and the pipeline that `init` writes."""

import os
import re
from textwrap import indent
from typing import Any

import httpx2
import yaml

from ragci.errors import InputError
from ragci.hosts.comments import MergeRequest, StickyComment, job_variable
from ragci.io.files import Root
from ragci.report.view import Block, Commands, Paragraph

TEMPLATE, COPY = "templates/gitlab.yml", ".gitlab/ragci.yml"
PIPELINE = ".gitlab-ci.yml"
LAST_STEP = 'turn on "Pipelines must succeed" in the merge request settings'

_INCLUDE = """\
include:
  - local: .gitlab/ragci.yml
    inputs:
      # setup: pip install -r requirements.txt
"""
_WORKFLOW = """\
# One pipeline with every job for a merge request, in place of a second one with ragci alone.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
    - if: $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS && $CI_PIPELINE_SOURCE == "push"
      when: never
    - when: always
"""
_ON_ANY_BRANCH = re.compile(r"'(branches|pushes)'|CI_COMMIT_BRANCH('| !=| &&)|== .push.")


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
        commit = os.environ.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or os.environ.get(
            "CI_COMMIT_SHA", ""
        )
        job_url = os.environ.get("CI_JOB_URL", "")
        return MergeRequest(job_variable("CI_API_V4_URL"), notes, notes, commit, job_url)

    def is_own(self, client: httpx2.Client, comment: dict[str, Any]) -> bool:
        return bool(comment["author"]["id"] == client.get("user").raise_for_status().json()["id"])


def pipeline(root: Root, inputs: dict[str, Any]) -> str:
    return f"{_WORKFLOW}\n{_include(inputs)}"


def advice(root: Root, inputs: dict[str, Any], existing: str | None) -> list[Block]:
    """What the project's own .gitlab-ci.yml and its settings lack."""
    note = Paragraph("For a note on each merge request, add the CI/CD variable RAGCI_GITLAB_TOKEN.")
    if existing is None:
        return [note]
    try:
        # This loader passes over GitLab's `!reference` tags. A `spec` may come first.
        *_, config = None, *yaml.load_all(existing, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{PIPELINE} is not valid YAML. Correct it first: {error}") from error
    config = config if isinstance(config, dict) else {}
    return [*_missing_include(config, inputs), *_missing_rules(config), note]


def _include(inputs: dict[str, Any]) -> str:
    given = yaml.safe_dump(inputs, sort_keys=False, allow_unicode=True, width=10_000)
    return _INCLUDE + indent(given, " " * 6)


def _missing_include(config: dict[str, Any], inputs: dict[str, Any]) -> list[Block]:
    if "ragci" in str(config.get("include")):
        return []
    stages = [stage for stage in config.get("stages", []) if stage not in (".pre", ".post")]
    if stages and "test" not in stages:
        inputs = inputs | {"stage": stages[0]}
    lines = _include(inputs).splitlines()
    if "include" in config:
        # A second `include` would replace the first.
        return [Paragraph(f"Add this to the `include` list of {PIPELINE}:"), Commands(lines[1:])]
    return [Paragraph(f"Add this to {PIPELINE}:"), Commands(lines)]


def _missing_rules(config: dict[str, Any]) -> list[Block]:
    workflow, blocks = config.get("workflow"), list[Block]()
    rules = workflow.get("rules") if isinstance(workflow, dict) else None
    if not rules:
        text = (
            "Without `workflow:rules`, a merge request's pipeline holds only ragci, and your "
            f"other jobs no longer block a merge. Add this to {PIPELINE} too:"
        )
        blocks += [Paragraph(text, "warning"), Commands(_WORKFLOW.splitlines())]
    elif "merge_request" not in str(rules).lower():
        text = "The gate needs merge request pipelines. Put this first in `workflow:rules`:"
        rule = '- if: $CI_PIPELINE_SOURCE == "merge_request_event"'
        blocks += [Paragraph(text, "warning"), Commands([rule])]
    if left_out := [key for key, job in config.items() if _skips_merge_requests(key, job)]:
        text = (
            "These jobs run for a branch but not for its merge request, so they won't block a "
            f"merge until their `only` or `rules` allow one: {', '.join(left_out)}."
        )
        blocks.append(Paragraph(text, "warning"))
    return blocks


def _skips_merge_requests(name: str, job: object) -> bool:
    """Not true of a job for one named branch, such as a deployment."""
    if not isinstance(job, dict) or name == "workflow" or name.startswith("."):
        return False
    when = str(job.get("only") or job.get("rules"))
    return bool(_ON_ANY_BRANCH.search(when)) and "merge_request" not in when.lower()
