"""Executes the template with gitlab-ci-local. `.ci/steps/70-hosts.sh` installs that."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.hosts.fakes import GitLab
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

pytestmark = pytest.mark.slow
DROP = range(15)


class Project:
    def __init__(self, server, host, api_url):
        self.server, self.host, self.api_url = server, host, api_url
        self.top = server.parent / "work"
        assert ragci("init", "init.ci=gitlab").code == 0

    def inputs(self, **inputs):
        config = yaml.safe_load((self.top / ".gitlab-ci.yml").read_bytes())
        config["include"][0]["inputs"] |= inputs
        write(self.top / ".gitlab-ci.yml", yaml.safe_dump(config))

    def pipeline(self, *arguments, branch="change", path="team/rag", env=None):
        """The job's colour. gitlab-ci-local's own exit code doesn't tell it."""
        push(branch)
        self.folder = checkout(self.server, branch, path)
        variables = self.host.environment(self.api_url) | {
            "CI_PROJECT_PATH": path,
            "CI_REPOSITORY_URL": f"file://{self.server / path}.git",
            "CI_MERGE_REQUEST_PROJECT_PATH": "team/rag",
            "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
            "CI_DEFAULT_BRANCH": "main",
        }
        if branch == "main":
            variables = {k: v for k, v in variables.items() if "MERGE_REQUEST" not in k}
        command = ["gitlab-ci-local", "--force-shell-executor", "--shell-isolation", "--no-color"]
        command += ["--home", self.server, *arguments]
        done = subprocess.run(
            command + [f"--variable={name}={value}" for name, value in variables.items()],
            cwd=self.folder,
            env=os.environ | {"PATH": path_with()} | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=300,
        )
        self.log = done.stdout
        print(self.log)
        (status,) = re.findall(r"^ (PASS|WARN|FAIL)  (?:ragci|docs)", self.log, re.MULTILINE)
        return {"PASS": "green", "WARN": "yellow", "FAIL": "red"}[status]

    def artifact(self, name):
        (path,) = (self.folder / ".gitlab-ci-local" / "artifacts").rglob(name)
        return path

    @property
    def note(self):
        (note,) = self.host.comments
        return note["body"]


@pytest.fixture
def project(request, monkeypatch):
    with serving(host := GitLab()) as api:
        yield Project(start_project(monkeypatch, getattr(request, "param", ".")), host, api.url)


def test_exit_0_is_green_after_a_real_install(project, tmp_path):
    project.inputs(install=str(ROOT), setup="mkdir -p .ragci\ntouch .ragci/calls.db")
    python = python_without_ragci(tmp_path / "fresh")
    assert project.pipeline(env={"PATH": path_with(python)}) == "green"
    assert python.with_name("ragci").exists()
    assert "PASS" in project.note
    assert "<html" in project.artifact("report.html").read_text(encoding="utf-8")
    assert "recall" in project.artifact("metrics.txt").read_text(encoding="utf-8")
    assert list((project.folder / ".gitlab-ci-local" / "cache").rglob("calls.db"))


@pytest.mark.parametrize("project", ["apps/search"], indirect=True)
def test_exit_1_is_red_and_the_note_follows_the_fix(project):
    configure(miss=DROP)
    assert project.pipeline() == "red"
    assert "REGRESSION" in project.note
    assert ElementTree.parse(project.artifact("junit.xml")).find(".//failure") is not None
    configure()
    assert project.pipeline() == "green"
    assert "REGRESSION" not in project.note


def test_a_warning_is_yellow(project):
    configure(miss=range(3))
    assert project.pipeline() == "yellow"
    assert "INCONCLUSIVE" in project.note


def test_exit_2_is_red(project):
    configure(fail=range(QUESTIONS), more="runner: {retries: 0}")
    assert project.pipeline() == "red"
    assert "FAIL 2" in project.log
    assert "the index is down" in project.note


@pytest.mark.parametrize("inputs", [{"setup": "sh -c 'exit 3'\ntrue"}, {"install": "./absent"}])
def test_a_failed_install_is_red(project, inputs):
    project.inputs(**inputs)
    assert project.pipeline() == "red"
    assert "FAIL 70" in project.log


def test_a_fork_cannot_rewrite_the_baseline_or_the_rule(project):
    fork = project.server / "someone/rag.git"
    git("init", "--bare", fork)
    git("remote", "set-url", "origin", fork)
    shutil.copy(".ragci/run.json", "good.json")
    configure(miss=DROP)
    ragci("baseline")
    loose = (
        "{min_effect: 0.9, baseline: other.json, run: good.json, baseline_ref: HEAD, against: HEAD}"
    )
    configure(miss=DROP, more=f"gate: {loose}\nmetrics: {{primary: hit@1}}\ndry_run: true")
    push("main")
    assert project.pipeline(path="someone/rag") == "red"
    assert "REGRESSION" in project.note and "gate.min_effect" in project.note


def test_an_intended_drop_is_accepted_by_the_manual_job(project):
    reason = "Cheaper, by [a lot]: it's 50% = fine"
    described = f"--variable=CI_MERGE_REQUEST_DESCRIPTION=ragci-reason: {reason}"
    configure(miss=DROP)
    assert project.pipeline("ragci-accept", described) == "green"
    for name in ("baseline.json", "baseline.acceptance.json"):
        shutil.copy(project.artifact(name), ".ragci")
    assert reason in Path(".ragci/baseline.acceptance.json").read_text(encoding="utf-8")
    assert project.pipeline() == "green"
    assert "ACCEPTED" in project.note


def test_against_needs_no_baseline_and_caches_the_merge_bases_run(project):
    Path(".ragci/baseline.json").unlink()
    project.inputs(against=True)
    push("main")
    configure(miss=DROP)
    assert project.pipeline() == "red"
    assert "REGRESSION" in project.note
    assert list((project.folder / ".gitlab-ci-local" / "cache").rglob("against/*"))


def test_overrides_are_words_and_not_code(project, tmp_path):
    text = f"$(touch {tmp_path}/ran); `touch {tmp_path}/ran` *"
    project.inputs(name="docs", overrides=f"seed=1 'adapter.query.fail=[\"{text}\"]'\nformat=text")
    assert project.pipeline() == "green"
    assert text in project.artifact("run.json").read_text(encoding="utf-8")
    assert project.note.startswith("<!-- ragci: docs -->")
    assert not (tmp_path / "ran").exists()
