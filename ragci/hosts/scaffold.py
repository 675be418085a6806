"""What `ragci init` writes: a starter project, ignore rules and a host's CI files."""

import json
import re
from dataclasses import dataclass, field
from importlib.metadata import distributions
from string import Template
from textwrap import indent
from typing import Any

import yaml

from ragci.config.packaged import CONF
from ragci.config.settings import Settings
from ragci.errors import InputError
from ragci.io import git
from ragci.io.files import IGNORE_RULES, STATE_DIR, Root, read_text, write_text
from ragci.io.secrets import redact
from ragci.report.view import Block, Commands, Paragraph
from ragci.samples import SAMPLES

_GITHUB_WORKFLOW = """\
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
_GITLAB_INCLUDE = """\
include:
  - local: .gitlab/ragci.yml
    inputs:
      # setup: pip install -r requirements.txt
"""
_GITLAB_WORKFLOW = """\
# One pipeline with every job for a merge request, in place of a second one with ragci alone.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
    - if: $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS && $CI_PIPELINE_SOURCE == "push"
      when: never
    - when: always
"""
_VARIABLE = re.compile(r"\$(?:([A-Z_][A-Z0-9_]*)\b|\{(\w+)\})")
_ON_ANY_BRANCH = re.compile(r"'(branches|pushes)'|CI_COMMIT_BRANCH('| !=| &&)|== .push.")
_ON_THIS_MACHINE = re.compile(
    r"file:|^([/~]|\.\./|[A-Za-z]:[/\\])|[/@](localhost|127\.0\.0\.1)[:/]"
)


@dataclass
class Scaffold:
    root: Root
    new: dict[str, str] = field(default_factory=dict)
    """The text of each file to write, by its path from the root."""
    kept: list[str] = field(default_factory=list)
    advice: list[Block] = field(default_factory=list)

    def add(self, name: str, text: str) -> None:
        """A file that already exists is kept as it is."""
        if (self.root / name).exists() or (self.root / name).is_symlink():
            self.kept.append(name)
        else:
            self.new[name] = text

    def write(self) -> None:
        for name, text in self.new.items():
            write_text(self.root / name, text)

    def warn(self, text: str) -> None:
        self.advice.append(Paragraph(text, "warning"))

    @property
    def summary(self) -> dict[str, Any]:
        warnings = [p.text for p in self.advice if isinstance(p, Paragraph) and p.tone == "warning"]
        return {"written": list(self.new), "kept": self.kept, "warnings": warnings}

    def describe(self, verb: str) -> list[Block]:
        lines = [f"{verb} {name}" for name in self.new]
        lines += [f"Kept {name}, which already exists" for name in self.kept]
        return [*map(Paragraph, lines), *self.advice]


def scaffold(root: Root, settings: Settings) -> Scaffold:
    files = Scaffold(root)
    # A project that only wants its CI files has no use for starter documents.
    is_new = not settings.init.ci or not any(
        (root / f"ragci.{e}").exists() for e in ("yaml", "yml")
    )
    if is_new:
        _add_starter(files)
    files.add(f"{STATE_DIR}/.gitignore", f"{IGNORE_RULES}!.gitignore\n")
    if settings.init.ci:
        _add_ci(files, settings)
    if is_new:
        files.advice += [
            Paragraph("Record a baseline, then see what the gate says to a change:"),
            Commands(["ragci baseline", "ragci gate", "ragci gate adapter.index.chunk_size=20"]),
        ]
    return files


def _add_starter(files: Scaffold) -> None:
    starter = SAMPLES / "starter"
    if not (files.root / "ragci.yml").exists():
        files.add("ragci.yaml", read_text(starter / "ragci.yaml"))
    files.add("ragci_adapter.py", read_text(starter / "ragci_adapter.py.txt"))
    files.add("tests/golden.jsonl", read_text(starter / "golden.jsonl"))
    # Starter documents must not mix with a corpus that is already there.
    if not (files.root / "tests/corpus").exists():
        for path in sorted((starter / "corpus").iterdir()):
            files.add(f"tests/corpus/{path.name}", read_text(path))


def _add_ci(files: Scaffold, settings: Settings) -> None:
    """CI files go to the top of the repository, of which the project may be one folder."""
    source = settings.init.source or _installed_from()
    _check_source(files, source)
    directory = files.root.folder.relative_to(files.root.repository)
    up, baseline = "../" * len(directory.parts), settings.gate.baseline
    inputs: dict[str, Any] = {
        "install": source,
        "directory": directory.as_posix(),
        "baseline": baseline,
    }
    if settings.gate.against:
        inputs["against"] = True
    if settings.init.ci == "gitlab":
        copy, original = f"{up}.gitlab/ragci.yml", "templates/gitlab.yml"
        _add_gitlab(files, f"{up}.gitlab-ci.yml", inputs)
    else:
        copy, original = f"{up}.github/actions/ragci/action.yml", "action.yml"
        _add_github(files, f"{up}.github/workflows/ragci.yml", inputs)
    # The originals are beside conf/ in a checkout, and under _ci/ in a wheel.
    text = read_text(CONF.parent / ("_ci" if CONF.name == "_conf" else "") / original)
    files.add(copy, text)
    if (files.root / copy).is_file() and read_text(files.root / copy) != text:
        files.warn(f"{copy} is not this version's. To update it, delete it and run this again.")


def _check_source(files: Scaffold, source: str) -> None:
    # `git@host` names a user, and `name:$TOKEN@host` a variable.
    rest = re.sub(r"://(git|([^/:@]*:)?\$)@", "://", _VARIABLE.sub("$", source))
    if redact(rest) != rest:
        raise InputError(
            "init.source holds a password or token, which would be committed. "
            "Name a CI variable in its place, such as $DEPLOY_TOKEN."
        )
    fix = "Set the input `install` to an address such as git+https://HOST/PATH.git@COMMIT."
    if not source:
        files.warn(f"The CI job doesn't know where to install ragci from. {fix}")
    elif _ON_THIS_MACHINE.search(source):
        files.warn(f"{source} is on this machine, so a CI runner can't install from it. {fix}")
    elif "ssh://" in source:
        files.warn(f"{source} needs an SSH key, which a CI runner has only if you add one. {fix}")
    for name in dict.fromkeys(map("".join, _VARIABLE.findall(source))):
        if not name.startswith(("CI_", "GITHUB_")):
            files.advice.append(Paragraph(f"Add {name} to the project's CI secrets or variables."))


def _add_github(files: Scaffold, name: str, inputs: dict[str, Any]) -> None:
    # A workflow doesn't expand variables in an action's inputs.
    inputs["install"] = _VARIABLE.sub(r"${{ secrets.\1\2 }}", inputs["install"])
    branches = json.dumps(git.default_branches(files.root), ensure_ascii=False)
    text = Template(_GITHUB_WORKFLOW).safe_substitute(branches=branches) + _indented(inputs, 10)
    files.add(name, text)
    if (files.root / name).is_file() and "push" not in read_text(files.root / name):
        files.warn(f"{name} doesn't run on a push, so pull requests find no cached model calls.")
        files.advice += [Paragraph("Compare it with this:"), Commands(text.splitlines())]
    files.advice.append(Paragraph("To block merges, make `gate` a required status check."))


def _add_gitlab(files: Scaffold, name: str, inputs: dict[str, Any]) -> None:
    files.add(name, f"{_GITLAB_WORKFLOW}\n{_GITLAB_INCLUDE}{_indented(inputs, 6)}")
    if (files.root / name).is_file():
        _advise_on_pipeline(files, name, inputs)
    files.advice += [
        Paragraph(
            'To block merges, turn on "Pipelines must succeed" in the merge request settings.'
        ),
        Paragraph("For a note on each merge request, add the CI/CD variable RAGCI_GITLAB_TOKEN."),
    ]


def _advise_on_pipeline(files: Scaffold, name: str, inputs: dict[str, Any]) -> None:
    """Say what the project's own .gitlab-ci.yml lacks."""
    try:
        # This loader passes over GitLab's `!reference` tags. A `spec` may come first.
        *_, config = None, *yaml.load_all(read_text(files.root / name), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not valid YAML. Correct it first: {error}") from error
    config = config if isinstance(config, dict) else {}
    if "ragci" not in str(config.get("include")):
        stages = [s for s in config.get("stages", []) if s not in (".pre", ".post")]
        if stages and "test" not in stages:
            inputs["stage"] = stages[0]
        lines = (_GITLAB_INCLUDE + _indented(inputs, 6)).splitlines()
        # A second `include` would replace the first.
        where = f"the `include` list of {name}" if "include" in config else name
        files.advice += [Paragraph(f"Add this to {where}:"), Commands(lines["include" in config :])]
    workflow = config.get("workflow")
    rules = workflow.get("rules") if isinstance(workflow, dict) else None
    if not rules:
        files.warn(
            "Without `workflow:rules`, a merge request's pipeline holds only ragci, and your "
            f"other jobs no longer block a merge. Add this to {name} too:"
        )
        files.advice.append(Commands(_GITLAB_WORKFLOW.splitlines()))
    elif "merge_request" not in str(rules).lower():
        files.warn("The gate needs merge request pipelines. Put this first in `workflow:rules`:")
        files.advice.append(Commands(['- if: $CI_PIPELINE_SOURCE == "merge_request_event"']))
    if left_out := [key for key, job in config.items() if _skips_merge_requests(key, job)]:
        files.warn(
            "These jobs run for a branch but not for its merge request, so they won't block a "
            f"merge until their `only` or `rules` allow one: {', '.join(left_out)}."
        )


def _skips_merge_requests(name: str, job: object) -> bool:
    """Not true of a job for one named branch, such as a deployment."""
    if not isinstance(job, dict) or name == "workflow" or name.startswith("."):
        return False
    when = str(job.get("only") or job.get("rules"))
    return bool(_ON_ANY_BRANCH.search(when)) and "merge_request" not in when.lower()


def _indented(inputs: dict[str, Any], spaces: int) -> str:
    text = yaml.safe_dump(inputs, sort_keys=False, allow_unicode=True, width=10_000)
    return indent(text, " " * spaces)


def _installed_from() -> str:
    """The git URL and commit that pip installed this copy from, or nothing."""
    for distribution in distributions(name="ragci"):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if vcs := origin.get("vcs_info"):
            return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return ""
