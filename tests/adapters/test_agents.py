"""Pipelines that search several times."""

import pytest

from ragci.adapters.replies import to_answer
from ragci.errors import QuestionError
from tests.support import numbered_cases, ragci, write, write_jsonl

AGENT = """
from ragci import Answer, Chunk, RetrievalTrace, Step

def retrieve(query, index, config):
    astray = [Step("first", [Chunk("text", f"x{n}") for n in range(5)])] * config["extra"]
    found = [Chunk("text", "other"), Chunk("text", "d" + query.split()[1])]
    return RetrievalTrace([*astray, Step(query, found)])

def answer(query, trace):
    return Answer("yes", [Chunk(doc_id="made-up"), Chunk(doc_id=trace.all_chunks[-1].doc_id)])
"""


@pytest.fixture(autouse=True)
def agent():
    write_jsonl("tests/golden.jsonl", numbered_cases(12))
    write("rag.py", AGENT)
    write("ragci.yaml", "adapter: {file: rag.py, query: {extra: 1}}")


@pytest.mark.parametrize(
    ("setting", "means", "is_warned"),
    [
        ("seed=0", {"recall@5": 0, "mrr@5": 0}, True),
        ("metrics.primary=recall@all", {"mrr@all": 1 / 7, "precision@all": 1 / 7}, False),
        ("metrics.steps=last", {"recall@5": 1, "mrr@5": 1 / 2}, False),
        ("metrics.steps=cited", {"recall@5": 1, "mrr@5": 1}, False),
    ],
)
def test_which_chunks_are_scored(setting, means, is_warned):
    result = ragci("run", setting, "format=json").json
    for name, mean in (means | {"searches": 2, "context_chars": 28}).items():
        assert result["metrics"][name]["mean"] == pytest.approx(mean)
    assert any("cuts through" in warning for warning in result["warnings"]) == is_warned


def test_an_extra_search_is_a_cost_and_no_loss():
    ragci("baseline", "metrics.primary=recall@all", "adapter.query.extra=0")
    assert ragci("gate", "metrics.primary=recall@all").code == 0
    assert ragci("gate", "metrics.primary=recall@all", "gate.metrics=[searches]").code == 1
    assert ragci("gate", "metrics.primary=recall@all", "metrics.steps=last").code == 2


@pytest.mark.parametrize(
    "reply",
    [
        {"input": "q", "output": "yes"},
        {"output": [{"type": "text", "text": "y"}, {"type": "text", "text": "es"}]},
        {"output_text": "yes"},
        {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "yes"}]},
        {"messages": [("user", "q"), ("ai", "yes")]},
        {"messages": [("user", "q")], "answer": "yes"},
        iter(["y", "es"]),
    ],
)
def test_shapes_of_an_answer(reply):
    assert to_answer(reply).text == "yes"


@pytest.mark.parametrize(
    "reply", [{"messages": []}, {"messages": [{"role": "user", "content": "q"}]}, ["a", "b"]]
)
def test_a_question_is_never_taken_for_its_answer(reply):
    with pytest.raises(QuestionError):
        to_answer(reply)


def test_a_decline_is_marked():
    assert to_answer({"declined": True}).declined is True
    assert to_answer({"answer": "I don't know why", "declined": False}).declined is False
