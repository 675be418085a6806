"""Applying the file that the review page saves."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from ragci.golden.records import Candidate
from ragci.golden.reviewing import Item, unsupported_words
from ragci.model.case import Case, Passage
from tests.golden.support import GOLDEN, REFUNDS, assert_anchored, cases, golden, write_documents
from tests.support import ROOT, ragci, write, write_jsonl

SAMPLE = ROOT / "tests/formats/v1/review.json"
ASKED = {"id": "p", "question": "When is a refund paid?"}
ASKED |= {"reference_answer": "Within fourteen days of the return."}


@pytest.fixture
def waiting():
    write_documents()
    rows = [
        {"id": f"q{n}", "question": f"Question {n}?", "required_passages": [{"text": REFUNDS}]}
        for n in range(3)
    ]
    return page(f"golden.source={write_jsonl('new.jsonl', rows)}")


@pytest.fixture
def proposal():
    write_documents()
    write_jsonl(GOLDEN, [ASKED])
    golden("anchor", "golden.propose=true")
    return page()


def page(*overrides):
    """The data of the review page."""
    golden("review", "report=html", *overrides)
    text = Path(".ragci/report.html").read_text(encoding="utf-8")
    return json.loads(re.search(r'class="form">(.*?)</script>', text)[1])


def saved(form, reviewer, decision, at=0, **edit):
    entry = form["items"][at]["entry"] | {"decision": decision, "edit": edit}
    file = form["header"] | {"reviewer": reviewer, "decisions": [entry]}
    return write(f"{reviewer} {decision}.json", json.dumps(file))


def apply(file=SAMPLE, *overrides):
    done = ragci("golden", "review", f"review.decisions={file}", "format=json", *overrides)
    assert done.code == (2 if done.json["conflicts"] else 0), done.text
    return done.json


def stored():
    return [path.read_bytes() for path in (GOLDEN, *Path(".ragci/review").glob("*.jsonl"))]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_file_applies_once(waiting, version):
    sample = ROOT / "tests/formats" / version / "review.json"
    assert apply(sample)["to_review"] == 1
    (case,), before = cases(), stored()
    assert case["question"] == "How do I pay?"
    assert case["edited_from"] == "Question 0?"
    assert case["required_passages"][0]["text"] == "We take cards."
    assert case["reviewed_at"]
    assert apply(sample)["already_applied"] == 2
    assert stored() == before


@pytest.mark.parametrize(
    ("first", "second", "edit"),
    [
        ("accepted", "rejected", {}),
        ("accepted", "accepted", {"reference_answer": "In cash"}),
        ("rejected", "accepted", {}),
    ],
)
def test_a_second_opinion_is_a_conflict_until_it_is_told_to_win(waiting, first, second, edit):
    write_jsonl(GOLDEN, [])
    apply(saved(waiting, "Ana", first))
    before, other = stored(), saved(waiting, "Ben", second, **edit)
    done = ragci("golden", "review", f"review.decisions={other}")
    assert done.code == 2
    assert f"Ana {first} it" in done.out
    assert stored() == before
    (advice,) = (line for line in done.out.splitlines() if "overrule" in line)
    assert "Applied 1 decision" in ragci(*shlex.split(advice)[1:]).out
    assert len(cases()) == (second == "accepted")
    assert apply(other)["already_applied"] == 1
    assert apply(other)["to_review"] == 2


def test_conflicts_are_kept_show_what_differs_and_are_settled_one_by_one(waiting):
    long = "The answer goes on. " * 30
    for at in (0, 1):
        apply(saved(waiting, "Ana", "accepted", at, reference_answer=f"{long}Monday"))
        file = saved(waiting, f"Ben{at}", "accepted", at, reference_answer=f"{long}Friday")
        (conflict,) = apply(file)["conflicts"]
        assert [text[-6:] for _, text in conflict["differences"]] == ["Monday", "Friday"]
    assert golden("review", "golden.accept_all=true")["to_review"] == 2
    form = page()
    assert "Ana accepted it" in str(form["items"][0]["notes"])
    apply(saved(form, "Cy", "accepted", 0))
    assert apply(saved(form, "Cy", "rejected", 1))["to_review"] == 0
    assert [case["reference_answer"][-6:] for case in cases()[:2]] == ["Friday", "Monday"]
    assert apply(file)["already_applied"] == 1


def test_work_that_was_saved_half_way_goes_on_but_not_over_anothers(waiting):
    assert apply(saved(waiting, "Ana", "edited", reference_answer="Soon"))["edited"] == 1
    (conflict,) = apply(saved(waiting, "Ben", "accepted"))["conflicts"]
    assert conflict["reason"] == "Ana edited it."
    assert not GOLDEN.exists()
    apply(saved(waiting, "Ana", "accepted", reference_answer="Very soon"))
    assert cases()[0]["reference_answer"] == "Very soon"


@pytest.mark.parametrize("left", [[], [ASKED | {"id": "renamed"}]])
def test_a_question_that_went_while_its_proposal_was_out_stays_gone(proposal, left):
    write_jsonl(GOLDEN, left)
    file = saved(proposal, "Ana", "accepted")
    assert "deleted" in apply(file)["conflicts"][0]["reason"]
    apply(file, "review.overrule=true")
    golden("review", "golden.accept_all=true")
    assert cases() == left


def test_a_rejected_proposal_keeps_its_question_even_when_it_overrules(proposal):
    apply(saved(proposal, "Ana", "accepted"))
    file = saved(proposal, "Ben", "rejected")
    assert apply(file)["conflicts"]
    apply(file, "review.overrule=true")
    (case,) = cases()
    assert "required_passages" not in case


def test_a_deletion_outlasts_a_rejected_proposal_and_an_overruling(proposal):
    apply(saved(proposal, "Ana", "rejected"))
    write_jsonl(GOLDEN, [])
    (conflict,) = apply(saved(proposal, "Ben", "accepted"), "review.overrule=true")["conflicts"]
    assert "deleted" in conflict["reason"]
    assert cases() == []


def test_a_rejection_that_is_applied_again_spares_a_later_hand_edit(proposal):
    apply(file := saved(proposal, "Ana", "rejected"))
    write_jsonl(GOLDEN, [ASKED | {"reference_answer": "Two weeks"}])
    assert apply(file, "review.overrule=true")["already_applied"] == 1
    assert cases()[0]["reference_answer"] == "Two weeks"


def test_a_review_can_be_made_again_after_its_result_was_thrown_away(proposal):
    apply(saved(proposal, "Ana", "accepted"))
    write_jsonl(GOLDEN, [ASKED])
    golden("anchor", "golden.propose=true")
    assert apply(saved(page(), "أنس", "accepted"))["accepted"] == 1


def test_a_question_can_be_removed(proposal):
    apply(saved(proposal, "Ana", "removed"))
    assert cases() == []


def test_a_hand_edit_is_never_overwritten_and_tags_dont_conflict(proposal):
    write_jsonl(GOLDEN, [ASKED | {"reference_answer": "Two weeks"}])
    assert apply(saved(proposal, "Ana", "accepted"))["conflicts"]
    write_jsonl(GOLDEN, [ASKED | {"group": "refunds"}])
    assert apply(saved(proposal, "Ana", "accepted"))["to_review"] == 0
    assert cases()[0]["group"] == "refunds"


@pytest.mark.parametrize("kind", ["waiting", "proposal"])
def test_decisions_apply_in_a_clone_that_has_no_queue(request, kind):
    file = saved(request.getfixturevalue(kind), "Ana", "accepted", must_pass=True)
    shutil.rmtree(".ragci")
    assert apply(file)["accepted"] == 1
    assert cases()[0]["must_pass"]
    assert cases()[0]["reviewed_by"] == "Ana"
    assert_anchored()


def test_a_question_without_a_proposal_is_in_the_page():
    write_documents()
    write_jsonl(GOLDEN, [ASKED])
    form = page()
    assert len(form["documents"]) == 2
    apply(saved(form, "Ana", "accepted", required_passages=[{"text": REFUNDS}]))
    assert_anchored()


def test_a_selection_follows_its_text_or_waits_with_its_edits(waiting):
    text = Path("docs/billing.md").read_text(encoding="utf-8")
    write("docs/billing.md", f"Only cash now. {REFUNDS}")
    assert "still waits" in apply()["conflicts"][0]["reason"]
    write("docs/billing.md", f"😀 News.\n{text}")
    assert apply()["accepted"] == 1
    assert_anchored()


def test_a_dry_run_or_a_wrong_file_changes_nothing(waiting):
    assert apply(SAMPLE, "dry_run=true")["accepted"] == 1
    bad = saved(waiting, "Ana", "accepted", 2, required_passages=[{"text": " "}])
    done = ragci("golden", "review", f"review.decisions=['{SAMPLE}','{bad}']")
    assert "accepted.json, decision 1" in done.text
    good = saved(waiting, "Ana", "accepted")
    assert ragci("golden", "review", f"review.decisions={good}", "golden.path=b.jsonl").code == 64
    assert not GOLDEN.exists()


@pytest.mark.parametrize(
    ("text", "answer", "pointed_out"),
    [
        ("Tables have up to 64 columns, since 2019.", "32 columns", ["32"]),
        ("Tables have up to 64 columns, since 2019.", "64 columns in 2 rows", []),
        ("The fee is 64% of the fare.", "32%", ["32"]),
        ("A disk holds 64GB.", "32 GB", ["32"]),
        ("It takes 5.2 days.", "2.5 days", ["2.5"]),
    ],
)
def test_a_figure_that_the_passage_contradicts_is_pointed_out(text, answer, pointed_out):
    item = Item(Candidate(Case("q", "How much?", (Passage(text=text),), answer)), None)
    assert unsupported_words(item.case, item.expected_words) == pointed_out


def test_a_conflict_says_who_decided_last_or_that_the_question_was_deleted(waiting):
    apply(saved(waiting, "Ana", "edited", question="Reworded?"))
    apply(saved(page(), "Ben", "rejected"))
    assert apply(saved(waiting, "Cy", "accepted"))["conflicts"][0]["reason"] == "Ben rejected it."
    apply(saved(waiting, "Ana", "accepted", 1))
    write_jsonl(GOLDEN, [ASKED])
    (conflict,) = apply(saved(waiting, "Cy", "accepted", 1, question="Mine?"))["conflicts"]
    assert "deleted" in conflict["reason"]
