"""Runs one of the template's jobs with bash, in a shallow clone, as a runner would."""

import os
import re
import shutil
import subprocess
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.hosts.repository import checkout, path_with
from tests.support import ROOT, ragci

TEMPLATE = ROOT / "templates/gitlab.yml"
# Stands in for ragci, and prints its arguments.
ECHO = r"""ragci() { printf 'argument:%s\0' "$@"; }"""


@dataclass
class Job:
    code: int
    log: str
    folder: Path
    artifacts: list[Path]
    """From the top of the repository."""

    def download(self, into):
        for path in self.artifacts:
            (into / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.folder / path, into / path)


def run_job(server, branch, job="ragci", variables=None, path="team/rag", template=None, **inputs):
    """Every branch but `main` has a merge request to `main` of team/rag.

    Unless there is a `setup`, the job's last ragci command runs in this process, which is quick.
    """
    is_in_process = "setup" not in inputs
    inputs = {"setup": ECHO} | inputs
    text = template or TEMPLATE.read_text(encoding="utf-8")
    spec, jobs = yaml.safe_load_all(text)
    inputs = {name: i["default"] for name, i in spec["spec"]["inputs"].items()} | inputs

    def filled(text):
        def value(match):
            given = inputs[match[1]]
            return str(given).lower() if isinstance(given, bool) else given

        return re.sub(r"\$\[\[ inputs\.(\w+) \]\]", value, text)

    jobs = {filled(name): spec for name, spec in jobs.items()}
    spec = jobs[filled(jobs[job]["extends"])] | jobs[job]
    env = {k: filled(v if isinstance(v, str) else v["value"]) for k, v in spec["variables"].items()}
    env |= {"CI_PROJECT_PATH": path, "CI_REPOSITORY_URL": f"file://{server / path}.git"}
    if branch != "main":
        env |= {
            "CI_MERGE_REQUEST_IID": "12",
            "CI_MERGE_REQUEST_TITLE": f"Merge {branch}",
            "CI_MERGE_REQUEST_PROJECT_PATH": "team/rag",
            "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
        }
    folder = checkout(server, branch, path)
    done = subprocess.run(
        [
            "bash",
            "-eo",
            "pipefail",
            "-c",
            filled("\n".join(spec["before_script"] + spec["script"])),
        ],
        cwd=folder,
        env=os.environ | {"PATH": path_with()} | env | (variables or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=300,
    )
    code, log = done.returncode, done.stdout
    if is_in_process and code == 0:
        _version, *arguments = re.findall(r"argument:([^\0]*)\0", log)
        with chdir(folder / inputs["directory"]):
            result = ragci(*arguments)
        code, log = result.code, result.err + result.out
    print(log)
    found = [p for pattern in spec["artifacts"]["paths"] for p in folder.glob(filled(pattern))]
    files = [f for p in found for f in [p, *p.rglob("*")] if f.is_file()]
    return Job(code, log, folder, [f.relative_to(folder) for f in files])
