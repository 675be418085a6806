import asyncio
import os
import traceback
from pathlib import Path

import pytest

import ragci
from tests.llm.server import server  # noqa: F401
from tests.support import numbered_cases, write_jsonl


class Rag:
    async def retrieve(self, query, index, config):
        number = int(query.split()[1])
        if number == config.get("fail"):
            raise TimeoutError("slow")
        return [ragci.Chunk("text", f"d{number}" if number >= config.get("misses", 0) else "x")]


def test_evaluate_works_inside_a_running_loop_and_writes_nothing():
    golden = write_jsonl("golden.jsonl", numbered_cases(20))

    async def both():
        return [ragci.evaluate(Rag(), golden, config={"misses": n}) for n in (0, 8)]

    before, after = asyncio.run(both())
    assert after.metrics["recall@5"].mean == 0.6
    assert (
        ragci.compare(before.scores("recall@5"), after.scores("recall@5")).verdict == "regression"
    )
    assert list(Path().iterdir()) == [golden]


def test_a_failure_cannot_slip_into_a_comparison():
    golden = write_jsonl("golden.jsonl", numbered_cases(5))
    evaluation = ragci.evaluate(Rag(), golden, metrics=["hit@1"], config={"fail": 2})
    assert (evaluation.failed, evaluation.metrics["hit@1"].n) == (1, 4)
    with pytest.raises(ValueError, match="q2 has no hit@1: TimeoutError"):
        evaluation.scores("hit@1")


def test_evaluate_takes_judges_and_custom_metrics(server):  # noqa: F811
    class Answering(Rag):
        def answer(self, query, trace, config):
            return "Even." if int(query.split()[1]) % 2 == 0 else "That is odd."

    class Words:
        lower_is_better = needs_answer = True

        def score(self, case, trace):
            return len(trace.answer.text.split())

    server.reply = lambda asked: {"explanation": ".", "score": 5 if "Even" in str(asked) else 1}
    golden = write_jsonl("golden.jsonl", numbered_cases(4))
    custom = {"words": Words(), "even": lambda case, trace: trace.answer.text == "Even."}
    tone = {"prompt": "Is it kind? {{ answer }}", "scale": {1: "No.", 5: "Yes."}}
    for judges, name in ((["helpfulness"], "helpfulness"), ({"tone": tone}, "tone")):
        evaluation = ragci.evaluate(
            Answering, golden, judges=judges, custom_metrics=custom, overrides=server.overrides()
        )
        assert evaluation.scores(name) == [1, 0.2, 1, 0.2]
    assert evaluation.scores("words") == [1, 3, 1, 3]
    assert evaluation.scores("even") == [1, 0, 1, 0]
    assert list(Path().iterdir()) == [golden]


@pytest.mark.parametrize("through_a_project", [False, True])
def test_the_traceback_of_an_error_shows_no_secret(monkeypatch, through_a_project):
    class Broken(Rag):
        def build_index(self, corpus, config):
            raise OSError(os.environ["SEARCH_TOKEN"])

    monkeypatch.setenv("SEARCH_TOKEN", "hunter-2-search")
    golden = write_jsonl("tests/golden.jsonl", numbered_cases(2))
    Path("rag.py").write_text("import os\nraise OSError(os.environ['SEARCH_TOKEN'])", "utf-8")
    project = ragci.Project(".", ["adapter.file=rag.py"])
    with pytest.raises(ragci.AdapterError, match="OSError") as caught:
        project.run() if through_a_project else ragci.evaluate(Broken(), golden)
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


def test_every_public_name_exists():
    assert all(getattr(ragci, name) for name in ragci.__all__)
