"""A change of ragci's method, or a new alternative, is never a gain or a drop."""

import json
from pathlib import Path

import pytest

from tests.gate import handbook
from tests.gate.handbook import MISSED, QUESTIONS, case, reply
from tests.gate.test_broken import gate
from tests.support import ragci, write, write_jsonl

BASELINE, TRACES = Path(".ragci/baseline.json"), Path(".ragci/baseline.traces.json")


def by_an_older_method(keeps):
    """A baseline whose method missed every other passage that it should have found."""
    handbook.make("passages")
    handbook.record(2, traces=keeps == "traces")
    stored = json.loads(BASELINE.read_bytes())
    for metric in stored["info"]["metrics"]:
        metric["definition"] = metric["definition"].replace("2;threshold", "1;threshold")
    for at, row in enumerate(stored["questions"]):
        row["scores"][0] *= at % 2
        row["places"] = row["places"] if keeps == "places" else []
    write(BASELINE, json.dumps(stored))


def primary():
    return ragci("gate", "format=json").json["comparisons"][0]


@pytest.mark.parametrize("keeps", ["traces", "places", "nothing"])
def test_an_unchanged_pipeline_shows_no_gain(keeps):
    by_an_older_method(keeps)
    assert primary()["delta"] == 0
    assert gate() == (3, ["older_method"])
    ragci("baseline")
    assert gate() == (0, [])


@pytest.mark.parametrize("keeps", ["traces", "places"])
def test_a_drop_is_measured_by_todays_method(keeps):
    by_an_older_method(keeps)
    write_jsonl("replies.jsonl", [reply(n, missed=[*MISSED, *range(0, 50, 5)]) for n in QUESTIONS])
    assert primary()["delta"] == pytest.approx(-10 / 56)


def test_with_nothing_to_score_again_it_says_what_to_run():
    by_an_older_method("nothing")
    write_jsonl("replies.jsonl", [reply(n, missed=()) for n in QUESTIONS])
    decision = ragci("gate", "format=json").json
    assert decision["findings"][0]["kind"] == "outdated_baseline"
    assert decision["next_steps"][0] == "ragci baseline"
    assert "older ragci" in ragci("blame").text
    assert "older ragci" in ragci("diff").text
    assert "what it gives up is unknown" in ragci("accept", "reason=Faster").text.lower()


def with_alternatives():
    cases = [case(n, "passages") for n in QUESTIONS]
    for n in MISSED:
        cases[n]["required_passages"][0]["alternatives"] = [reply(n)["chunks"][0]]
    write_jsonl("tests/golden.jsonl", cases)


def test_both_sides_get_new_alternatives_in_a_fresh_clone():
    handbook.make("passages")
    handbook.record(2, traces=False)
    with_alternatives()
    assert (primary()["baseline"], primary()["candidate"]) == (1, 1)
    assert gate() == (0, [])


def test_taking_away_an_alternative_that_the_baseline_found_is_an_edit():
    handbook.make("passages")
    with_alternatives()
    handbook.record(2, traces=False)
    write_jsonl("tests/golden.jsonl", [case(n, "passages") for n in QUESTIONS])
    assert gate()[0] == 2
