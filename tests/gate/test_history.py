import subprocess
from pathlib import Path

import pytest

from tests.support import numbered_cases, numbers, ragci, scripted_project, write, write_jsonl


def record(misses, *overrides):
    assert ragci("baseline", numbers("miss", range(misses)), *overrides).code == 0
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for words in (["init"], ["add", "-A"], [*identity, "commit", "-m", f"Miss {misses}"]):
        subprocess.run(["git", *words], check=True, capture_output=True)


def test_it_shows_a_fall_between_its_ends_and_every_metric_that_was_gated():
    scripted_project(20)
    record(4)
    record(7, "gate.metrics=[mrr]")
    record(1, "metrics.primary=recall@3")
    found = ragci("history", "format=json").json["baselines"]
    assert [entry["gated"] for entry in found] == [
        ["recall@3"],
        ["recall@5", "mrr@5"],
        ["recall@5"],
    ]
    assert found[1]["changes"]["recall@5"] == pytest.approx(-0.15)
    text = ragci("history").text
    assert f"15.0 points, in {found[1]['commit'][:8]}" in text
    for figure in ("0.950", "0.650", "0.800", "mrr@5"):
        assert figure in text


def test_an_edited_reference_answer_marks_the_golden_set_as_changed():
    scripted_project(20, reference_answer=lambda _: "old")
    record(0)
    write_jsonl("tests/golden.jsonl", numbered_cases(20, reference_answer=lambda _: "new"))
    record(0)
    assert "golden set changed" in " ".join(ragci("history").out.split())


def test_an_accepted_loss_in_the_answers_leads_the_acceptance_and_is_in_the_history():
    scripted_project(10, reference_answer=lambda _: "Paris")
    answer = "\n    def answer(self, query):\n        return 'Paris'\n"
    pipeline = Path("rag.py").read_text(encoding="utf-8") + answer
    write("rag.py", pipeline)
    record(0)
    write("rag.py", pipeline.replace("Paris", "Marseille"))
    accepted = ragci("accept", "reason=Cheaper").text
    assert "(answer_recall), down from 100%" in accepted
    assert "return 'Marseille'" in accepted
    record(0)
    assert "answer_recall got worse in 1 recording" in ragci("history").text
