"""`runner.repeats`: several trials of each question, for a pipeline that varies."""

from pathlib import Path

import pytest

from tests.support import numbered_cases, numbers, ragci, write, write_jsonl

# Questions under 10 miss on every other call. The rest are steady.
ALTERNATING = """
import collections, threading
calls, lock = collections.Counter(), threading.Lock()

def retrieve(query, index, config):
    number = int(query.split()[1])
    with lock:
        calls[number] += 1
        turn = calls[number] + config["phase"]
        with open("calls.log", "a") as log:
            log.write(".")
    if number in config["fail"] and turn == 2:
        raise ConnectionError("down")
    miss = number in config["miss"] or (number < 10 and turn % 2)
    return {"chunks": [{"doc_id": "x" if miss else f"d{number}", "text": "text"}], "cost_usd": 1}
"""


@pytest.fixture
def varying():
    write_jsonl("tests/golden.jsonl", numbered_cases(40))
    write("rag.py", ALTERNATING)
    adapter = "{file: rag.py, query: {phase: 0, miss: [], fail: []}}"
    write("ragci.yaml", f"adapter: {adapter}\nrunner: {{retries: 0}}")


def test_a_score_is_the_mean_of_separate_calls_and_a_question_stays_one_unit(varying):
    run = ragci("baseline", "runner.repeats=4", "format=json").json
    assert Path("calls.log").stat().st_size == 160
    assert run["metrics"]["recall@5"]["mean"] == 35 / 40
    assert run["metrics"]["recall@5"]["n"] == 40
    assert run["variation"]["varying"] == 10
    assert run["variation"]["disagreement"] == pytest.approx(10 / 40 * 2 / 3)
    again = ragci("run", "gate.run=.ragci/run.json", "metrics.primary=hit@1", "format=json").json
    assert again["metrics"]["hit@1"]["mean"] == 35 / 40
    assert again["variation"]["varying"] == 10


def test_questions_that_flip_anyway_are_not_blamed(varying):
    ragci("baseline", "runner.repeats=4")
    gate = ragci("gate", numbers("miss", range(30, 40)), "format=json").json
    assert gate["verdict"] == "regression"
    assert gate["comparisons"][0]["n"] == 40
    assert {row["id"] for row in gate["worse"]} == {f"q{n}" for n in range(30, 40)}
    assert sum(cause["questions"] for cause in gate["causes"]) == 10
    assert len(gate["unsteady"]) == 10
    assert "disagrees with itself on 10 of 40" in ragci("report").text


def test_a_failed_trial_leaves_its_question_unscored(varying):
    run = ragci("run", "runner.repeats=3", numbers("fail", range(20, 30)), "format=json")
    assert run.code == 2
    assert run.json["metrics"]["recall@5"]["unscored"] == 10


def test_a_failed_trial_counts_as_one_miss_and_the_others_keep_their_scores(varying):
    ragci("baseline", "runner.repeats=4")
    failing = "runner.repeats=4", numbers("fail", range(20, 24)), "gate.count_failures=true"
    found = ragci("gate", *failing, "format=json").json
    assert found["comparisons"][0]["delta"] == pytest.approx(-4 / 160)
    assert found["crashed"] == 4


def test_new_questions_that_fail_in_some_trials_count(varying):
    ragci("baseline", "runner.repeats=2")
    write_jsonl("tests/golden.jsonl", numbered_cases(60))
    assert ragci("gate", "runner.repeats=2", numbers("fail", range(40, 60))).code == 2


def test_a_resumed_run_makes_only_the_trials_that_are_left(varying):
    one_by_one = "runner.repeats=2", "runner.concurrency=1"
    assert ragci("run", *one_by_one, "runner.max_cost=31").code == 2
    assert ragci("run", *one_by_one, "--resume").code == 0
    asked_again = 8
    assert Path("calls.log").stat().st_size == 80 + asked_again


def test_a_models_answers_are_not_one_cached_reply(server):
    write_jsonl("tests/golden.jsonl", numbered_cases(2, reference_answer=str))
    write_jsonl("docs.jsonl", [{"doc_id": f"d{n}", "text": f"question {n}"} for n in range(2)])
    server.reply = lambda *_: {"answer": "0", "chunks": []}
    model = *server.overrides("openai"), "adapter.query.answer=model", "runner.answers=true"
    assert ragci("run", "corpus.path=docs.jsonl", "runner.repeats=3", *model).code == 0
    assert len(server.requests) == 6


def test_power_weighs_more_trials_against_more_questions(varying):
    ragci("baseline", "runner.repeats=4")
    power = ragci("power", "power.drop=0.2", "format=json").json
    doubling = power["doubling"]
    assert power["detection_rate"] < doubling["more_trials"] < doubling["more_questions"]
    assert doubling["better_buy"] == "questions"
    # Ten questions in 40 with a variance of 1/3, over four trials on one side and one on the other.
    assert power["scatter"]["churn"] == pytest.approx(10 / 40 / 3 * (1 / 4 + 1))
