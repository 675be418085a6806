"""The template's jobs, today's and the release's, run by bash with today's ragci."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.hosts.gitlab_job import run_job
from tests.hosts.repository import configure, git, push, start_project
from tests.support import ROOT, numbered_cases, ragci, write, write_jsonl

pytestmark = pytest.mark.slow
DROP = range(15)


@pytest.fixture
def server(monkeypatch):
    return start_project(monkeypatch)


@pytest.fixture
def released():
    command = ["git", "show", "de98195:templates/gitlab.yml"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
    return done.stdout or pytest.skip("needs the released commit")


def test_the_released_template_still_passes_and_blocks(server, released):
    push("change")
    assert run_job(server, "change", template=released).code == 0
    configure(miss=DROP, more="gate: {against: HEAD}")
    push("change")
    assert run_job(server, "change", template=released).code == 1


def test_a_branch_that_is_behind_passes_and_lists_no_change(server):
    configure(miss=DROP)
    ragci("baseline")
    push("main")
    write("README.md", "Words.")
    push("docs")
    git("checkout", "main")
    configure()
    ragci("baseline")
    push("main")
    job = run_job(server, "docs")
    assert job.code == 0
    assert "Changed since the baseline" not in job.log


def test_the_title_is_the_reason_and_init_lets_the_files_be_committed(server):
    Path(".gitignore").unlink()
    ragci("init", "init.ci=gitlab")
    configure(miss=DROP)
    push("cheaper")
    run_job(server, "cheaper", "ragci-accept").download(Path())
    push("cheaper")
    job = run_job(server, "cheaper")
    assert job.code == 0
    assert "Merge cheaper" in job.log


def test_the_baseline_job_records_one(server):
    Path(".ragci/baseline.json").unlink()
    push("main")
    assert run_job(server, "main", "ragci-baseline").artifacts == [Path(".ragci/baseline.json")]


@pytest.mark.parametrize("where", ["description", "commit"])
def test_the_reason_needs_no_variable_and_stays_text(server, where):
    reason = 'Saves $5, "${x}": [a] `touch ran` $(touch ran) \\n 100%'
    text = f"Cheaper\r\n\r\nragci-reason:\r\nRagci-Reason: {reason}\r\nragci-reason: Another"
    configure(miss=DROP)
    if where == "commit":
        git("checkout", "-b", "cheaper")
        git("commit", "--all", "-m", text)
    push("cheaper")
    variables = {"CI_MERGE_REQUEST_DESCRIPTION": text if where == "description" else "Words."}
    job = run_job(server, "cheaper", "ragci-accept", variables)
    accepted = json.loads((job.folder / ".ragci/baseline.acceptance.json").read_bytes())
    assert accepted["reason"] == reason
    assert not (job.folder / "ran").exists()


@pytest.mark.parametrize("against", [False, True])
@pytest.mark.parametrize("has_baseline", [False, True])
@pytest.mark.parametrize("is_project_merged", [False, True])
def test_the_change_that_adds_the_gate_is_not_red(server, against, has_baseline, is_project_merged):
    if not has_baseline:
        Path(".ragci/baseline.json").unlink()
    push("main")
    if not is_project_merged:
        git("rm", "-r", ".")
        push("main")
        git("checkout", "main^", "--", ".")
    ragci("init", "init.ci=gitlab")
    push("gate")
    is_compared = has_baseline or (against and is_project_merged)
    assert run_job(server, "gate", against=against).code == (0 if is_compared else 3)


def test_a_first_commit_is_compared_with_itself(server):
    assert run_job(server, "main", against=True).code == 0


def _lose_the_baseline():
    ragci("init", "init.ci=gitlab")
    Path(".ragci/baseline.json").unlink()
    push("main")


def _add_questions():
    write_jsonl("tests/golden.jsonl", numbered_cases(50))


def _remove_questions():
    write_jsonl("tests/golden.jsonl", numbered_cases(25))


def _record_another_pipeline():
    configure(miss=DROP)
    ragci("baseline")
    configure()


@pytest.mark.parametrize(
    ("change", "job"),
    [
        (_lose_the_baseline, "ragci-baseline"),
        (_lose_the_baseline, "ragci-accept"),
        (_add_questions, "ragci-baseline"),
        (_remove_questions, "ragci-accept"),
        (_record_another_pipeline, "ragci-baseline"),
    ],
)
def test_a_manual_job_leads_from_exit_2_to_a_merge(server, change, job):
    change()
    push("change")
    assert run_job(server, "change").code == 2
    run_job(server, "change", job).download(Path())
    git("add", "--force", *Path(".ragci").glob("baseline*json"))
    push("change")
    assert run_job(server, "change").code in (0, 3)
