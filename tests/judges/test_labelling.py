"""Applying the file that the grading page saves."""

import io
from pathlib import Path

from tests.support import ROOT, ragci, read_jsonl, write_jsonl

LABEL = "judge", "label", "judge=helpfulness", "calibrate.labels=labels.jsonl"
SAMPLE = f"review.decisions={ROOT / 'tests/formats/v1/grades.json'}"


def write_labels(**fields):
    row = {"id": "q0", "question": "When?", "answer": "At nine.", "reference": "09:00"}
    write_jsonl("labels.jsonl", [row | fields])


def test_the_sample_applies_once():
    write_labels()
    assert ragci(*LABEL, SAMPLE, "format=json").json["labelled"] == 1
    assert read_jsonl("labels.jsonl")[0]["human"] == 4
    assert ragci(*LABEL, SAMPLE, "format=json").json["already_applied"] == 1


def test_another_persons_grade_stays_unless_it_is_overruled():
    write_labels(human=2)
    done = ragci(*LABEL, SAMPLE)
    assert done.code == 2
    assert "graded 2 already" in done.out
    assert read_jsonl("labels.jsonl")[0]["human"] == 2
    ragci(*LABEL, SAMPLE, "review.overrule=true")
    assert read_jsonl("labels.jsonl")[0]["human"] == 4


def test_a_conflict_is_kept_until_someone_grades_the_answer_again(monkeypatch):
    write_labels(human=2, graded_by="Ana")
    ragci(*LABEL, SAMPLE)
    monkeypatch.setattr("sys.stdin", io.StringIO("3\n"))
    assert "Ana gave 2; grades.json gave 4" in ragci(*LABEL).text
    assert ragci(*LABEL, SAMPLE).code == 0
    assert read_jsonl("labels.jsonl")[0]["human"] == 3


def test_the_page_asks_what_the_judge_is_asked():
    write_labels()
    ragci("judge", "label", "judge=quality", LABEL[-1], "report=html")
    page = Path(".ragci/report.html").read_text(encoding="utf-8")
    assert "Grade this answer on each criterion" in page
    assert "How good it is as a whole." in page


def test_a_grade_never_reaches_another_answer_or_metric():
    write_labels(answer="At ten.")
    assert "1 conflict" in ragci(*LABEL, SAMPLE, "review.overrule=true").out
    assert "grades helpfulness" in ragci(*LABEL, "judge=faithfulness", SAMPLE).text
    assert "human" not in read_jsonl("labels.jsonl")[0]


def test_the_page_holds_no_score():
    write_labels(judge=3.14159, expected_score=0.27182)
    ragci(*LABEL, "report=html")
    page = Path(".ragci/report.html").read_text(encoding="utf-8")
    assert "At nine." in page
    assert "14159" not in page
    assert "27182" not in page
