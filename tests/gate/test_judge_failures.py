import pytest

from tests.gate import handbook
from tests.judges.support import fair, replayed
from tests.llm.server import Stop, server  # noqa: F401
from tests.support import ragci, write_jsonl


@pytest.mark.parametrize(("grade", "code"), [(1, 2), (5, 0)], ids=["changed", "unchanged"])
def test_refusals_count_against_the_answers_that_changed(server, grade, code):  # noqa: F811
    def answers(first_five):
        replayed(
            *({"answer": f"reply {n} deserves {5 if n > 4 else first_five}"} for n in range(20))
        )

    def refusing_five(request):
        return Stop("refusal") if int(request.quoted("answer")[0].split()[1]) < 5 else fair(request)

    settings = ["judge=helpfulness", "gate.max_missing=0.25", *server.overrides()]
    answers(5)
    server.reply = fair
    assert ragci("baseline", *settings).code == 0
    answers(grade)
    server.reply = refusing_five
    done = ragci("gate", *settings, "log.path=empty.db", "format=json")
    assert done.json["missing"][0]["kind"] == "judge"
    assert done.code == code


def test_a_judged_question_must_be_recorded_though_it_has_no_labels(server):  # noqa: F811
    server.reply, settings = fair, ["judge=helpfulness", *server.overrides()]
    replayed(*({"answer": f"reply {n} deserves 5"} for n in range(6)))
    ragci("baseline", *settings)
    handbook.commit()
    replayed(*({"answer": f"reply {n} deserves 5"} for n in range(7)))
    done = ragci("gate", *settings, "gate.baseline_ref=main", "format=json")
    assert (done.code, done.json["findings"][0]["kind"]) == (2, "unrecorded_questions")


@pytest.mark.slow
def test_a_drills_advice_keeps_a_judge_gated(server):  # noqa: F811
    handbook.make("passages")
    server.reply = lambda request: {"explanation": "Fine.", "score": 5}
    settings = ["judge=helpfulness", "gate.metrics=[helpfulness]", *server.overrides()]
    write_jsonl("tests/golden.jsonl", [handbook.case(n, "passages") for n in range(0, 56, 4)])
    assert ragci("run", *settings).code == 0
    drills = ragci("power", *settings, "format=json").json["drills"]
    advised = [d["override"] for d in drills if "gate.metrics" in (d["override"] or "")]
    assert advised
    assert all("helpfulness" in override for override in advised)
