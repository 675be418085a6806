"""What `init.ci` writes: a copy of the template or action, and a file that uses it."""

import json
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from textwrap import indent

import yaml

from ragci.store.files import read_text
from ragci.store.packaged import CONF

_WORKFLOW = """\
name: ragci
on: [pull_request, merge_group]
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: ragci-${{ github.ref }}
  cancel-in-progress: true
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Install what your pipeline needs here.
      - uses: ./.github/actions/ragci
        with:
"""
_INCLUDE = """\
include:
  - local: .gitlab/ragci.yml
    inputs:
      # setup: pip install -r requirements.txt
"""


@dataclass(frozen=True)
class CiFiles:
    files: dict[Path, str]
    entry: Path
    """The file that the host reads first, and that a project may already have."""


def ci_files(host: str, source: str | None, baseline: str) -> CiFiles:
    """They go to the top of the repository, of which the project may be one folder."""
    here = Path.cwd()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    directory = here.relative_to(top)
    up = Path(*[".."] * len(directory.parts))
    inputs = {"install": source or "", "directory": directory.as_posix(), "baseline": baseline}
    lines = yaml.safe_dump(inputs, sort_keys=False, allow_unicode=True, width=10_000)
    if host == "gitlab":
        entry, text = up / ".gitlab-ci.yml", _INCLUDE + indent(lines, " " * 6)
        copy, original = up / ".gitlab/ragci.yml", "templates/gitlab.yml"
    else:
        entry, text = up / ".github/workflows/ragci.yml", _WORKFLOW + indent(lines, " " * 10)
        copy, original = up / ".github/actions/ragci/action.yml", "action.yml"
    return CiFiles({entry: text, copy: _packaged(original)}, entry)


def installed_from() -> str | None:
    """The git URL and commit that this copy was installed from, as pip recorded them."""
    for distribution in distributions(name="ragci"):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if vcs := origin.get("vcs_info"):
            return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return None


def _packaged(name: str) -> str:
    # Beside conf/ in a checkout; under _ci/ in a wheel.
    return read_text(CONF.parent / ("_ci" if CONF.name == "_conf" else "") / name)
