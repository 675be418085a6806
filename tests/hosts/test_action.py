"""Lints action.yml, and runs its shell steps as a runner would."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.hosts.fakes import TOKEN, GitHub
from tests.hosts.loopback import serving
from tests.hosts.repository import (
    QUESTIONS,
    checkout,
    configure,
    git,
    path_with,
    push,
    python_without_ragci,
    start_project,
)
from tests.support import ROOT, ragci, write

ACTION = yaml.safe_load((ROOT / "action.yml").read_bytes())
STEPS = ACTION["runs"]["steps"]
EXPRESSION = re.compile(r"\$\{\{ (.*?) \}\}")
slow = pytest.mark.slow


class Job:
    def __init__(self, server, host, api_url):
        self.server, self.host, self.api_url = server, host, api_url

    def run(self, base="main", path=None, **given):
        """Whether the job is green."""
        push("change")
        self.folder, self.log = checkout(self.server, "change"), ""
        self._context = {"github.token": TOKEN, "github.base_ref": base}
        given = {"install": "none"} | {name.replace("_", "-"): v for name, v in given.items()}
        for name, spec in ACTION["inputs"].items():
            self._context[f"inputs.{name}"] = self.filled(given.get(name, spec["default"]))
        self._summary = write(self.folder.with_suffix(".summary"), "")
        self._env = {k: v for k, v in self.host.environment(self.api_url).items() if v != TOKEN} | {
            "PATH": path or path_with(),
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_STEP_SUMMARY": str(self._summary),
            "RUNNER_TEMP": str(self.server.parent),
        }
        green = all(self._step(step) for step in STEPS if "run" in step and self._is_due(step))
        self.outputs = {name: self.filled(o["value"]) for name, o in ACTION["outputs"].items()}
        self.summary = self._summary.read_text(encoding="utf-8")
        print(self.log)
        return green

    def filled(self, text):
        def value(match):
            return next(filter(None, map(self._context.get, match[1].split(" || "))), "")

        return EXPRESSION.sub(value, text)

    def _is_due(self, step):
        name, _, wanted = step.get("if", "").partition(" == ")
        return not name or self._context.get(name) == wanted.strip("'")

    def _step(self, step):
        output = write(self.folder.with_suffix(".output"), "")
        script = write(self.folder.with_suffix(".sh"), step["run"])
        env = {name: self.filled(value) for name, value in step["env"].items()}
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", script],
            cwd=self.folder / self.filled(step.get("working-directory", ".")),
            env=os.environ | self._env | env | {"GITHUB_OUTPUT": str(output)},
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        self.log += done.stdout + done.stderr
        for line in output.read_text(encoding="utf-8").splitlines():
            name, value = line.split("=", 1)
            self._context[f"steps.{step['id']}.outputs.{name}"] = value
        return done.returncode == 0


@pytest.fixture
def job(monkeypatch):
    with serving(host := GitHub()) as api:
        yield Job(start_project(monkeypatch, "rag"), host, api.url)


def test_no_script_holds_an_expression():
    assert not [step["id"] for step in STEPS if "${{" in step.get("run", "")]


@slow
def test_actionlint_accepts_the_workflow_and_the_steps():
    git("init")
    ragci("init", "init.ci=github")
    # actionlint reads only the inputs and outputs of an action, so its steps get a workflow too.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": STEPS}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    write(".github/workflows/steps.yml", yaml.safe_dump(workflow))
    subprocess.run(["shellcheck", "--version"], check=True)
    subprocess.run(["actionlint"], check=True)


@slow
def test_adapter_and_golden_are_enough_and_it_installs_itself(job, tmp_path):
    Path("ragci.yaml").unlink()
    chunks = "[{'doc_id': d, 'text': f'text of {d}'} for d in ['d' + query.split()[1], *'wxyz']]"
    write("my rag.py", f"def retrieve(query): return {chunks}")
    Path("tests/golden.jsonl").rename("questions.jsonl")
    python = python_without_ragci(tmp_path / "fresh")
    inputs = {"adapter": "my rag.py", "golden": "questions.jsonl"}
    assert job.run(directory="rag", path=path_with(python), install="", **inputs)
    assert python.with_name("ragci").exists()
    assert (job.outputs["verdict"], job.outputs["exit-code"]) == ("pass", "0")
    assert "PASS" in job.summary and "PASS" in job.host.comments[0]["body"]


@slow
def test_a_regression_fails_though_the_branch_rewrote_its_baseline(job):
    configure(miss=range(10))
    ragci("baseline")
    configure(miss=range(10), more="gate: {min_effect: 0.9, baseline: x.json}\ndry_run: true")
    assert not job.run(directory="rag")
    assert job.outputs == {
        "verdict": "regression",
        "exit-code": "1",
        "metric": "recall@5",
        "baseline": "1.0",
        "candidate": "0.75",
        "delta": "-0.25",
        "reports": str(job.folder / "rag/.ragci"),
    }
    assert "REGRESSION" in job.summary
    write("ragci.yaml", "gate: {no_such_key: 1}")
    assert not job.run(directory="rag")
    assert (job.outputs["verdict"], job.outputs["exit-code"]) == ("error", "64")


@slow
@pytest.mark.parametrize(
    ("inputs", "level"), [({}, "::error"), ({"on_untrustworthy": "warn"}, "::warning")]
)
def test_exit_2_fails_unless_told_to_warn(job, inputs, level):
    configure(fail=range(QUESTIONS), more="runner: {retries: 0}")
    assert job.run(directory="rag", comment="false", **inputs) == bool(inputs)
    assert job.outputs["verdict"] == "untrustworthy"
    assert level in job.log and not job.host.comments


@slow
def test_a_warning_does_not_fail_the_job(job):
    configure(miss=range(3))
    assert job.run(directory="rag", comment="false")
    assert (job.outputs["verdict"], job.outputs["exit-code"]) == ("inconclusive", "3")
    assert "::warning" in job.log


@slow
def test_a_manual_run_accepts_a_drop(job):
    configure(miss=range(10))
    assert job.run(directory="rag", base="", target="main", accept="Cheaper, by [a lot]")
    assert job.outputs["verdict"] == "accepted"
    (upload,) = [s["with"] for s in STEPS if s.get("with", {}).get("name", "").endswith("-accept")]
    for pattern in job.filled(upload["path"]).split():
        for path in job.folder.glob(pattern):
            shutil.copy(path, ".ragci")
    assert job.run(directory="rag")
    assert job.outputs["verdict"] == "accepted"
    assert "Cheaper, by" in job.summary


@slow
@pytest.mark.parametrize("base", ["main", ""])
def test_against_needs_no_baseline(job, base):
    Path(".ragci/baseline.json").unlink()
    push("main")
    configure(miss=range(10))
    assert not job.run(directory="rag", base=base, against="true")
    assert job.outputs["verdict"] == "regression"


@slow
def test_a_fork_gets_its_verdict_without_a_comment(job):
    job.host.read_only = True
    assert job.run(directory="rag")
    assert "HTTP 403" in job.log and "PASS" in job.summary


@slow
def test_inputs_are_never_code(job, tmp_path):
    code = f"$(touch {tmp_path}/ran);`touch {tmp_path}/ran`"
    inputs = dict.fromkeys(("adapter", "golden", "corpus", "baseline", "name", "overrides"), code)
    assert not job.run(directory="rag", base="", baseline_ref=code, **inputs)
    assert job.outputs["verdict"] == "error"
    assert not job.run(directory="rag", install=f"./{code}")
    assert not job.run(directory="rag", on_untrustworthy=code)
    assert not (tmp_path / "ran").exists()
