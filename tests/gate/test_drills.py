from pathlib import Path

import pytest

from tests.gate import handbook
from tests.support import ragci, write


def drills(*overrides):
    return {
        drill["name"]: drill for drill in ragci("power", "format=json", *overrides).json["drills"]
    }


def test_drills_need_no_pipeline(monkeypatch):
    monkeypatch.setattr("ragci.gate.drills._MOST_FOR_A_BASELINE", 100)
    handbook.make("pages")
    assert "This gate missed" in ragci("baseline").text
    assert drills("adapter.path=absent.jsonl")["cut_chunks"]["caught"]


def test_passage_labels_catch_them():
    handbook.make("passages")
    handbook.record(2, "runner.answers=true")
    found = drills()
    assert found["cut_chunks"]["verdict"] == "regression"
    assert found["lost_documents"]["verdict"] == "regression"
    # One page has only four questions, but it collapses.
    assert found["lost_document"]["caught"]
    assert found["swapped_answers"]["caught"]
    assert found["shuffled_ranks"]["caught"] or found["shuffled_ranks"]["override"]


@pytest.mark.slow
def test_each_setting_that_is_advised_catches_its_drill():
    handbook.make("pages")
    handbook.record(2, "runner.answers=false")
    advised = {name: drill["override"] for name, drill in drills().items() if drill["override"]}
    assert advised
    assert [
        name for name, override in advised.items() if not drills(override)[name]["caught"]
    ] == []


def test_without_a_stored_run_it_says_what_to_type():
    handbook.make("pages")
    assert "Make one with `ragci run`" in ragci("power", "format=json").json["notes"][0]


def test_a_project_with_probes_alone_has_drills_even_in_a_fresh_clone():
    handbook.make("pages")
    Path("tests/golden.jsonl").unlink()
    write("ragci.yaml", "corpus: {path: docs}\n")
    handbook.record(2, traces=False)
    Path(".ragci/run.json").unlink()
    assert {name: drill["caught"] for name, drill in drills().items()} == {
        "lost_document": True,
        "lost_documents": True,
    }
    assert "reach and not quality" in ragci("power").text
