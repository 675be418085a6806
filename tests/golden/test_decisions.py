"""Applying the file that the review page saves."""

import json
import shlex
from pathlib import Path

import pytest

from ragci.golden.decisions import Edit
from ragci.golden.reviewing import Review
from ragci.golden.store import GoldenStore
from ragci.io.files import Root
from tests.golden.support import GOLDEN, REFUNDS, assert_anchored, cases, golden, write_documents
from tests.support import ROOT, ragci, write, write_jsonl

SAMPLE = ROOT / "tests/formats/v1/review.json"


@pytest.fixture(autouse=True)
def waiting(empty_project):
    write_documents()
    rows = [
        {"id": f"q{n}", "question": f"Question {n}?", "required_passages": [{"text": REFUNDS}]}
        for n in range(3)
    ]
    golden("review", f"golden.source={write_jsonl('new.jsonl', rows)}", "report=html")


def apply(file=SAMPLE, *overrides):
    return golden("review", f"review.decisions={file}", *overrides)


def variant(name, at=0, **fields):
    file = json.loads(SAMPLE.read_bytes())
    return write(name, json.dumps(file | {"decisions": [file["decisions"][at] | fields]}))


def stored():
    return [path.read_bytes() for path in (GOLDEN, *Path(".ragci/review").glob("*.jsonl"))]


def test_the_sample_applies_once():
    assert apply()["to_review"] == 1
    (case,), before = cases(), stored()
    assert case["question"] == "How do I pay?"
    assert case["edited_from"] == "Question 0?"
    assert case["required_passages"][0]["text"] == "We take cards."
    assert case["reviewed_at"]
    again = apply()
    assert again["already_applied"] == 2
    assert again["conflicts"] == []
    assert stored() == before


@pytest.mark.parametrize(
    "fields",
    [{"decision": "rejected"}, {"edit": {"answer": "In cash"}}, {"at": 1, "decision": "accepted"}],
)
def test_a_second_opinion_is_a_conflict_until_it_is_told_to_win(fields):
    apply()
    before, other = stored(), variant("review (1).json", **fields)
    done = ragci("golden", "review", f"review.decisions={other}")
    assert "1 conflict." in done.out
    assert stored() == before
    (advice,) = (line for line in done.out.splitlines() if "overrule" in line)
    assert "Applied 1 decision" in ragci(*shlex.split(advice)[1:]).out
    assert apply(other)["already_applied"] == 1


def test_two_files_in_one_command():
    other = variant("other.json", decision="rejected")
    assert [c["file"] for c in apply(f"[{SAMPLE},{other}]")["conflicts"]] == ["other.json"]


def test_a_case_that_was_edited_since_is_left_alone():
    assert apply(variant("edit.json", decision="edited", edit={"answer": "Soon"}))["edited"] == 1
    (conflict,) = apply()["conflicts"]
    assert "Soon" in conflict["reason"]
    assert not GOLDEN.exists()


def test_an_edit_can_be_accepted_by_a_later_file():
    apply(variant("edit.json", decision="edited"))
    assert apply()["accepted"] == 1


def test_a_selection_follows_its_text_when_the_document_moved_it():
    write("docs/billing.md", "😀 News.\n" + Path("docs/billing.md").read_text(encoding="utf-8"))
    assert apply()["accepted"] == 1
    assert_anchored()
    write("docs/billing.md", "More. " + Path("docs/billing.md").read_text(encoding="utf-8"))
    assert apply()["already_applied"] == 2


def test_a_selection_whose_text_is_gone_waits_with_its_edits():
    write("docs/billing.md", f"Only cash now. {REFUNDS}")
    (conflict,) = apply()["conflicts"]
    assert "still waits" in conflict["reason"]
    golden("review", "report=html")
    assert "How do I pay?" in Path(".ragci/report.html").read_text(encoding="utf-8")


def test_an_unknown_case_is_reported_and_not_added():
    file = variant("other.json", case={"id": "elsewhere", "question": "Who?"})
    assert apply(file, "review.overrule=true")["conflicts"][0]["id"] == "elsewhere"
    assert not GOLDEN.exists()


def test_a_dry_run_or_a_bad_file_changes_nothing():
    assert apply(SAMPLE, "dry_run=true")["accepted"] == 1
    bad = variant("bad.json", edit={"passages": {"0": {"doc_id": "billing.md", "text": " "}}})
    done = ragci("golden", "review", f"review.decisions=[{SAMPLE},{bad}]")
    assert "bad.json, decision 1" in done.text
    assert not GOLDEN.exists()


def test_rejecting_an_edited_proposal_keeps_the_question():
    question = {"id": "p", "question": "When is a refund paid?"}
    write_jsonl(GOLDEN, [question | {"reference_answer": "Within fourteen days of the return."}])
    golden("anchor", "golden.propose=true")
    review = Review(GoldenStore(Root(), str(GOLDEN)), None, False)
    review.position = [own.case.id for own in review.queue].index("p")
    review.edit(Edit(passages={0: None}))
    review.decide("rejected")
    assert [case["id"] for case in cases()] == ["p"]
