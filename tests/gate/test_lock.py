"""A branch's baseline must agree with its questions and its run."""

import shlex
from pathlib import Path

import pytest

from tests.gate.test_accept import BASELINE, DROP, accept, branch, commit, merge, repository  # noqa: F401
from tests.gate.test_broken import gate as colour
from tests.hosts.repository import QUESTIONS, configure, git
from tests.support import numbered_cases, ragci, scripted_project, write_jsonl

FROM_MAIN = "gate.baseline_ref=main"


def gate(*overrides):
    return colour(FROM_MAIN, *overrides)


def follow_the_advice():
    step = ragci("gate", FROM_MAIN, "format=json").json["next_steps"][0]
    assert ragci(*shlex.split(step)[1:]).code == 0


@pytest.mark.parametrize("stale", [DROP, range(2)], ids=["far", "near"])
def test_a_baseline_from_a_stale_index(stale):
    configure(miss=stale)
    ragci("baseline")
    configure()
    code, kinds = gate()
    assert code == 2
    assert kinds[0] == "stale_baseline"
    follow_the_advice()
    assert gate()[0] in (0, 3)


def test_a_baseline_recorded_while_a_call_failed():
    assert ragci("baseline", "adapter.query.fail=[3]").code == 0
    assert gate()[1][0] == "stale_baseline"


def test_moving_the_project_is_not_adding_the_gate(monkeypatch):
    git("mv", Path.cwd(), moved := Path.cwd().with_name("moved"))
    monkeypatch.chdir(moved)
    configure(miss=DROP)
    ragci("baseline")
    assert gate()[0] == 1


def test_questions_that_are_added_must_be_recorded():
    write_jsonl("tests/golden.jsonl", numbered_cases(QUESTIONS + 3))
    assert gate() == (2, ["unrecorded_questions"])
    follow_the_advice()
    assert gate() == (0, [])


def test_a_branch_is_not_red_for_questions_that_the_target_left_unrecorded():
    git("checkout", "main")
    write_jsonl("tests/golden.jsonl", numbered_cases(QUESTIONS + 3))
    commit()
    git("checkout", "-B", "change")
    assert gate() == (3, ["unrecorded_questions"])


def test_a_deleted_baseline():
    BASELINE.unlink()
    assert gate() == (2, ["baseline_lost"])


def test_a_branch_cannot_drop_the_targets_limit():
    git("checkout", "main")
    configure(more="gate: {limits: {recall: 0.99}}")
    commit()
    git("checkout", "-B", "change")
    configure(miss=[0], more="gate: {limits: {recall: 0.5}}")
    assert gate()[0] == 1


def test_a_branch_stacked_on_an_accepted_one_that_was_squashed():
    configure(miss=DROP)
    accept()
    git("checkout", "-b", "stacked")
    Path("notes.txt").write_text("More.", encoding="utf-8")
    commit()
    merge()
    git("checkout", "stacked")
    assert gate() == (0, [])
    configure(miss=range(22))
    assert gate()[0] == 1
    accept("Further")
    assert gate()[0] == 0


@pytest.mark.parametrize(("records", "code"), [(True, 0), (False, 3)])
def test_the_change_that_adds_the_gate_is_not_red(tmp_path, monkeypatch, records, code):
    git("init", "-b", "main", tmp_path / "new")
    monkeypatch.chdir(tmp_path / "new")
    commit_in_new = "commit", "--allow-empty", "-m", "Start"
    git(*commit_in_new)
    git("checkout", "-b", "change")
    scripted_project(10)
    if records:
        ragci("baseline")
    assert gate()[0] == code
    assert ("as before" in ragci("gate", FROM_MAIN).text) == records
    assert colour("gate.against=main")[0] == code


def test_diff_finds_what_the_gate_found():
    def worse(*diff):
        found = ragci("gate", FROM_MAIN, "format=json").json["worse"]
        listed = ragci(*diff, "format=json").json["questions"]
        assert [q["id"] for q in listed] == [q["id"] for q in found]
        return len(found)

    configure(miss=range(8))
    ragci("baseline")
    assert f"`ragci diff {FROM_MAIN}`" in ragci("gate", FROM_MAIN).text
    assert worse("diff") == 8
    accept()
    assert worse("diff", FROM_MAIN) == 0
