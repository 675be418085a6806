"""Small drops that are each recorded add up against the origin, and `ragci history` shows them."""

from pathlib import Path

import pytest

from tests.hosts.repository import configure, git
from tests.support import numbered_cases, ragci, scripted_project, write, write_jsonl

BASELINE = Path(".ragci/baseline.json")


@pytest.fixture(autouse=True)
def project(empty_project):
    git("init", "-b", "main")
    scripted_project(60)
    write(".gitignore", "__pycache__\n.ragci/*\n!.ragci/baseline.json\n")
    record(0)


def record(misses, *command):
    configure(miss=range(misses))
    done = ragci(*command or ["baseline"])
    git("add", "--all")
    git("commit", "-m", f"Miss {misses}")
    return done


def gate(misses):
    configure(miss=range(misses))
    return ragci("gate")


def test_drops_that_each_pass_block_together_and_recording_resets_the_origin():
    for misses in (3, 6):
        assert gate(misses).code == 0
        assert "origin" not in record(misses).text
    blocked = gate(9)
    assert blocked.code == 1
    assert blocked.text.startswith("REGRESSION: Don't merge. Small drops have added up")
    assert (
        "85% of the passages it needs (recall@5), down from 100% in the baseline of" in blocked.text
    )
    assert "ragci accept" in blocked.text
    assert "resets the origin" in record(9).text
    assert gate(9).code == 0
    assert gate(12).code == 0


def test_accepting_resets_it():
    record(4)
    record(6, "accept", "reason=Cheaper")
    assert gate(9).code == 0


@pytest.mark.slow
def test_it_survives_new_and_edited_questions_a_failure_and_a_merge_conflict():
    record(3)
    cases = numbered_cases(70)
    for case in (cases[0], *cases[30:50]):
        case["question"] += " again"
    write_jsonl("tests/golden.jsonl", cases)
    record(6)
    write(BASELINE, "<<<<<<< HEAD\n")
    configure(miss=range(6), fail=[1])
    ragci("baseline")
    record(7)
    configure(miss=range(10))
    (decay,) = ragci("gate", "format=json").json["decay"]["comparisons"]
    assert decay["worse"] == 9
    assert decay["n"] == 70


@pytest.mark.slow
def test_a_clear_gain_raises_it():
    record(20, "accept", "reason=Cheaper")
    assert "clearly better" in record(0).text
    record(4)
    record(7)
    assert gate(10).code == 1


@pytest.mark.slow
def test_the_history_has_each_recording_through_a_move_of_the_project(monkeypatch):
    record(12, "accept", "reason=<b>Cheaper</b>")
    write_jsonl("tests/golden.jsonl", numbered_cases(80))
    record(12)
    Path("evals").mkdir()
    git("mv", ".ragci", "rag.py", "ragci.yaml", "tests", "evals")
    git("commit", "-m", "Move")
    monkeypatch.chdir("evals")
    record(12, "baseline", "metrics.threshold=0.9")
    found = ragci("history", "format=json", "report=html").json["baselines"]
    assert [entry["reason"] for entry in found] == [None, None, "<b>Cheaper</b>", None]
    assert [entry["metrics"]["recall@5"]["mean"] for entry in found] == [0.85, 0.85, 0.8, 1]
    assert [entry["golden_changed"] for entry in found] == [False, True, False, False]
    assert found[2]["metrics"]["recall@5"]["ci_low"] < 0.8
    page = Path(".ragci/report.html").read_text(encoding="utf-8")
    assert "<span>golden set changed</span>" in page
    assert "<span>metric changed: recall@5</span>" in page
    assert "<b>Cheaper" not in page


def test_the_history_names_what_it_leaves_out():
    write(BASELINE, "<<<<<<< HEAD\n")
    git("commit", "-am", "Break")
    ragci("baseline")
    done = ragci("history")
    assert done.code == 0
    assert "merge conflict" in done.text
    assert "not committed" in done.text
