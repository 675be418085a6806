"""Gates on answers: a rise in declines never passes, and older baselines keep comparing."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from ragci.model.baseline_file import read_baseline, write_baseline
from ragci.model.run import Run
from tests.judges.support import claims
from tests.llm.server import server  # noqa: F401
from tests.support import ragci, write, write_jsonl

SILENT = "adapter.query.silent=10"


def project(count=10, **fields):
    """The first `silent` questions retrieve nothing and get `say` for an answer.

    One answer is always right and polite, so that no baseline scores 0 everywhere.
    """
    cases = [
        {"id": f"q{n}", "question": f"question {n}", "reference_answer": "blue"}
        | {name: value(n) for name, value in fields.items()}
        for n in range(count)
    ]
    write_jsonl("tests/golden.jsonl", cases)
    query = "{silent: 0, say: I cannot help, answer: It is blue and a secret}"
    write("ragci.yaml", f"adapter:\n  file: qa.py\n  query: {query}\n")
    write(
        "qa.py",
        """
        class Answers:
            def retrieve(self, query, index, config):
                return [] if int(query.split()[1]) < config["silent"] else ["The sky is blue."]

            def answer(self, query, trace, config):
                if query == "question 9" and trace.all_chunks:
                    return "It is blue"
                return config["answer"] if trace.all_chunks else config["say"]

        class Polite:
            needs_answer = True

            def score(self, case, trace):
                return "secret" not in trace.answer.text
        """,
    )


def judging(supported):
    def reply(request):
        if not request.quoted("chunk"):
            return claims(declines=True)
        return claims(*[("supported", 1)] * supported, *[("unsupported",)] * (5 - supported))

    return reply


@pytest.mark.slow
@pytest.mark.parametrize("say", ["I cannot help", "Nincs adat"])
def test_declining_is_not_more_faithful(server, say):  # noqa: F811
    project()
    server.reply = judging(2)
    ragci("baseline", "judge=faithfulness")
    done = ragci("gate", "judge=faithfulness", SILENT, f"adapter.query.say={say}")
    assert done.code == 1
    assert "answers 0% of the answerable questions (answer_rate), down from 100%" in done.text
    assert "improved" not in done.text
    assert ragci("diff", "format=json").json["causes"][0]["cause"] == "declined"


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        ["metrics.primary=word_support"],
        ["metrics.primary=checks"],
        ["metrics.primary=answered"],
        ["metrics.primary=polite", "+metrics.custom.polite._target_=qa.Polite"],
        ["metrics.primary=context_chars", "metrics.names=[answered]"],
    ],
    ids=lambda options: options[0],
)
def test_no_metric_lets_silence_pass(options):
    project(30, must_not_contain=lambda n: ["secret"], unanswerable=lambda n: n >= 10)
    ragci("baseline", *options)
    assert ragci("gate", *options).code == 0
    assert ragci("gate", *options, "adapter.query.silent=30").code == 1


def test_learning_to_decline_what_has_no_answer_is_improving():
    project(30, unanswerable=lambda n: n < 10)
    ragci("baseline", "metrics.primary=answered")
    done = ragci("gate", "metrics.primary=answered", SILENT, "format=json")
    assert done.json["verdict"] == "improved"


def test_a_few_more_declines_are_not_a_pass():
    project(must_not_contain=lambda n: ["secret"])
    ragci("baseline", "metrics.primary=checks")
    changes = "adapter.query.silent=2", "adapter.query.answer=blue"
    done = ragci("gate", "metrics.primary=checks", *changes, "format=json")
    assert done.json["verdict"] == "inconclusive"


def test_declines_against_a_baseline_that_recorded_none_are_not_trusted(server):  # noqa: F811
    project(20)
    server.reply = judging(5)
    ragci("baseline", "judge=faithfulness")
    run = read_baseline(path := Path(".ragci/baseline.json"))
    metrics = tuple(metric for metric in run.info.metrics if metric.name != "answer_rate")
    write_baseline(path, Run(replace(run.info, metrics=metrics), run.results))
    done = ragci("gate", "judge=faithfulness", "adapter.query.silent=2")
    assert done.code == 2
    assert "no answer_rate" in done.text


def test_a_sweep_does_not_choose_silence(server):  # noqa: F811
    project(20)
    server.reply = judging(2)
    done = ragci("sweep", "judge=faithfulness", "adapter.query.silent=20,0", "format=json")
    assert done.json["winner"] == {"adapter.query.silent": 0}
    assert "declined answerable questions" in done.json["warnings"][0]


def test_a_gain_from_much_longer_answers_is_not_an_improvement():
    project()
    ragci("baseline", "adapter.query.answer=It is red")
    assert ragci("gate", "adapter.query.answer=It is blue").out.startswith("IMPROVED")
    done = ragci("gate", "adapter.query.answer=It is red or green or blue or yellow")
    assert done.out.startswith("PASS: Not blocked")
    assert "as much text in the answers" in done.text
