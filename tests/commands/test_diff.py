import json
from pathlib import Path

import jsonschema
import pytest

from tests.report.projects import dictate, elsewhere, stretch, write_project
from tests.support import ROOT, numbers, ragci, read_jsonl, scripted_project, write_jsonl


@pytest.fixture
def runs():
    scripted_project(12)
    ragci("baseline", numbers("miss", [9]), "runner.out=old.json")
    ragci("run", numbers("miss", [1, 2, 3]))


def changes(*overrides):
    questions = ragci("diff", "format=json", *overrides).json["questions"]
    return {row["id"]: row["change"] for row in questions}


def test_it_shows_the_passage_its_ranks_and_what_came_instead():
    passage = stretch("a", 200, 250)
    write_project({"Where is it?": [passage]})
    dictate({"Where is it?": [passage]})
    ragci("baseline")
    dictate({"Where is it?": [*elsewhere(6), passage]})
    ragci("run")
    done = ragci("diff")
    assert done.code == 0
    assert "got worse. That one had the passage ranked too low." in done.text
    assert "q0 Where is it? score recall@5 1.000 -> 0.000, rank 1 -> 7" in done.text
    assert "passage a: a040 a041" in done.text
    assert "instead c: c000 c001" in done.text


def test_either_side_may_be_a_run_or_a_baseline(runs):
    forward = {"q1": "worse", "q2": "worse", "q3": "worse", "q9": "better"}
    assert changes() == changes("diff.before=old.json") == forward
    backward = changes("diff.before=.ragci/run.json", "diff.after=.ragci/baseline.json")
    assert backward == {"q9": "worse", "q1": "better", "q2": "better", "q3": "better"}
    schema = json.loads((ROOT / "schemas/output/diff.schema.json").read_bytes())
    jsonschema.validate(ragci("diff", "format=json").json, schema)


def test_causes_need_no_traces_of_the_baseline_but_another_metric_does(runs):
    assert "scores 75% (mrr@2), down from 91.7%" in ragci("diff", "metrics.primary=mrr@2").out
    Path(".ragci/baseline.traces.json").unlink()
    assert "All 3 didn't get the document" in ragci("diff").text
    refused = ragci("diff", "metrics.primary=mrr@2")
    assert refused.code == 64
    assert "baseline.traces.json is absent" in refused.text


def test_the_limit_counts_what_it_leaves_out(runs):
    short = ragci("diff", "diff.limit=1").text
    assert "and 2 more" in short
    assert "question 3" not in short
    assert "question 3" in ragci("diff", "diff.limit=null").text


def test_edited_removed_and_added_questions_are_listed(runs):
    first, _, *others = read_jsonl("tests/golden.jsonl")
    edited, added = first | {"question": "question 0 again"}, first | {"id": "new"}
    write_jsonl("tests/golden.jsonl", [edited, *others, added])
    ragci("run", numbers("miss", [9]))
    assert changes() == {"q0": "unscored", "q1": "unscored", "new": "added"}
    assert "no longer in the golden set" in ragci("diff").text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("diff.before=nothing.json", "Can't read nothing.json"),
        ("diff.after=rag.py", "rag.py"),
        ("gate.baseline=nothing.json", "ragci baseline"),
        ("runner.out=nothing.json", "ragci run"),
        ("metrics.primary=recal@5", "recall@5"),
    ],
)
def test_bad_input_is_named(runs, override, message):
    done = ragci("diff", override)
    assert done.code == 64
    assert message in done.text
