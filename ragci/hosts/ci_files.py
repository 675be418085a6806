"""The CI files that `init` writes, and what a project's own pipeline lacks."""

import json
import re
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

import yaml

from ragci.config.packaged import CI_TEMPLATES
from ragci.config.settings import Settings
from ragci.errors import InputError
from ragci.io import git
from ragci.io.files import Root, read_text
from ragci.io.secrets import holds_secret
from ragci.report.view import Block, Commands, Paragraph


class Host(NamedTuple):
    template: str
    copy: str
    """Where the template goes. Paths start at the top of the repository."""
    pipeline: str


HOSTS = {
    "gitlab": Host("templates/gitlab.yml", ".gitlab/ragci.yml", ".gitlab-ci.yml"),
    "github": Host("action.yml", ".github/actions/ragci/action.yml", ".github/workflows/ragci.yml"),
}
LAST_STEPS = {
    "gitlab": 'turn on "Pipelines must succeed" in the merge request settings',
    "github": "make `gate` a required status check, so that it blocks merges",
}
_GITLAB_INCLUDE = """\
include:
  - local: .gitlab/ragci.yml
    inputs:
      # setup: pip install -r requirements.txt
"""
_GITLAB_RULES = """\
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
_VARIABLE = re.compile(r"\$(?:([A-Z_][A-Z0-9_]*)\b|\{(\w+)\})")
_LOCAL = re.compile(r"file:|^([/~]|\.\./|[A-Za-z]:[/\\])|[/@](localhost|127\.0\.0\.1)[:/]")


def ci_files(
    root: Root, settings: Settings, needs_extra: bool
) -> tuple[dict[str, str], list[Block]]:
    """The text of each file of `init.ci`, by its path from the root, and advice."""
    host, is_gitlab = HOSTS[str(settings.init.ci)], settings.init.ci == "gitlab"
    source = settings.init.source or _installed_from()
    advice = list(_source_advice(source))
    # A GitHub workflow doesn't expand variables in an action's inputs.
    install = source if is_gitlab else _VARIABLE.sub(r"${{ secrets.\1\2 }}", source)
    if needs_extra and re.match(r"[\w+]+://", source):
        install = f"ragci[documents] @ {install}"
    folder = root.folder.relative_to(root.repository).as_posix()
    inputs = {"install": install, "directory": folder, "baseline": settings.gate.baseline}
    given = as_yaml(inputs | ({"against": True} if settings.gate.against else {}))
    path = _at_the_top(root, host.pipeline)
    existing = read_text(root / path) if (root / path).is_file() else None
    # A new template gives keys to ragci that an older one refuses.
    if existing and "install:" in existing and install not in existing:
        text = f"The job must install this version too. In {path}, set `install` to:"
        advice += [Paragraph(text), Commands([install])]
    if is_gitlab:
        include = _GITLAB_INCLUDE + indent(given, " " * 6)
        pipeline = f"{_GITLAB_RULES}\n{include}"
        if existing is not None:
            advice += _gitlab_advice(existing, include.splitlines())
        text = "For a note on each merge request, add the CI/CD variable RAGCI_GITLAB_TOKEN."
        advice.append(Paragraph(text))
    else:
        branches = json.dumps(git.default_branches(root), ensure_ascii=False)
        pipeline = read_text(Path(__file__).with_name("workflow.yml")).replace("BRANCHES", branches)
        pipeline += indent(given, " " * 10)
        if existing is not None and "push" not in existing:
            text = f"{path} doesn't run on a push, so pull requests find no cached model calls."
            advice += [warning(f"{text} Compare it with this:"), Commands(pipeline.splitlines())]
    template = read_text(CI_TEMPLATES / host.template)
    return {path: pipeline, _at_the_top(root, host.copy): template}, advice


def outdated_copies(root: Root) -> Iterator[Block]:
    for name, host in HOSTS.items():
        copy, template = _at_the_top(root, host.copy), CI_TEMPLATES / host.template
        if (root / copy).is_file() and read_text(root / copy) != read_text(template):
            yield warning(
                f"{copy} is not this version's, and an older one lets a result that can't be "
                f"trusted merge. To renew it, delete it and run `ragci init init.ci={name}`."
            )


def warning(text: str) -> Paragraph:
    return Paragraph(text, "warning")


def as_yaml(keys: dict[str, Any]) -> str:
    return yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, width=10_000)


def _at_the_top(root: Root, name: str) -> str:
    """CI files go to the top of the repository, of which the project may be one folder."""
    return "../" * len(root.folder.relative_to(root.repository).parts) + name


def _installed_from() -> str:
    """The git URL and commit that pip installed this copy from, or nothing."""
    for distribution in distributions(name="ragci"):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if vcs := origin.get("vcs_info"):
            return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return ""


def _source_advice(source: str) -> Iterator[Block]:
    # `git@host` names a user, and `name:$TOKEN@host` a variable.
    if holds_secret(re.sub(r"://(git|([^/:@]*:)?\$)@", "://", _VARIABLE.sub("$", source))):
        raise InputError(
            "init.source holds a password or token, which would be committed. "
            "Name a CI variable in its place, such as $DEPLOY_TOKEN."
        )
    fix = "Set the input `install` to an address such as git+https://HOST/PATH.git@COMMIT."
    if not source:
        yield warning(f"The CI job doesn't know where to install ragci from. {fix}")
    elif _LOCAL.search(source):
        yield warning(f"{source} is on this machine, so a CI runner can't install from it. {fix}")
    elif "ssh://" in source:
        yield warning(f"{source} needs an SSH key, which a CI runner has only if you add it. {fix}")
    for name in dict.fromkeys(map("".join, _VARIABLE.findall(source))):
        if not name.startswith(("CI_", "GITHUB_")):
            yield Paragraph(f"Add {name} to the project's CI secrets or variables.")


def _gitlab_advice(existing: str, include: list[str]) -> Iterator[Block]:
    try:
        # This loader passes over GitLab's `!reference` tags. A `spec` may come first.
        documents = list(yaml.load_all(existing, yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise InputError(f".gitlab-ci.yml is not valid YAML. Correct it first: {error}") from error
    config = documents[-1] if documents and isinstance(documents[-1], dict) else {}
    sections = {key: value for key, value in config.items() if isinstance(value, dict)}
    if "ragci" not in str(config.get("include")):
        stages = [stage for stage in config.get("stages", []) if stage not in (".pre", ".post")]
        if stages and "test" not in stages:
            include += indent(as_yaml({"stage": stages[0]}), " " * 6).splitlines()
        if "include" in config:
            # A second `include` would replace the first.
            yield Paragraph("Add this to the `include` list of .gitlab-ci.yml:")
            yield Commands(include[1:])
        else:
            yield Paragraph("Add this to .gitlab-ci.yml:")
            yield Commands(include)
    rules = sections.pop("workflow", {}).get("rules")
    if not rules:
        yield warning(
            "Without `workflow:rules`, a merge request's pipeline holds only ragci, and your "
            "other jobs no longer block a merge. Add this to .gitlab-ci.yml too:"
        )
        yield Commands(_GITLAB_RULES.splitlines())
    elif "merge_request" not in str(rules).lower():
        yield warning("The gate needs merge request pipelines. Put this first in `workflow:rules`:")
        yield Commands(['- if: $CI_PIPELINE_SOURCE == "merge_request_event"'])
    if left_out := [name for name, job in sections.items() if _skips_merge_requests(name, job)]:
        yield warning(
            "These jobs run for a branch but not for its merge request, so they won't block a "
            f"merge until their `only` or `rules` allow one: {', '.join(left_out)}."
        )


def _skips_merge_requests(name: str, job: dict[str, Any]) -> bool:
    """Not true of a hidden job, or of one for a named branch, such as a deployment."""
    when = "" if name.startswith(".") else str(job.get("only") or job.get("rules"))
    return bool(_ON_ANY_BRANCH.search(when)) and "merge_request" not in when.lower()
