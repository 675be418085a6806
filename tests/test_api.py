import asyncio
from pathlib import Path

import pytest

import ragci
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
