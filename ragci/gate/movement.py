"""How far the results of questions with no labels moved. Nothing says for better or worse."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import log2
from typing import Any

from ragci.contract import Chunk
from ragci.gate.pairing import OUTPUTS
from ragci.gate.records import Movement, Quote
from ragci.metrics.digests import PIPELINE_INPUTS, is_unlabelled
from ragci.model.run import Result, Run
from ragci.model.run_file import StoredRun
from ragci.model.trace import Observation
from ragci.text.answers import without_thinking
from ragci.text.tokens import words


def unlabelled_pairs(before: Run, after: Run, metric: str) -> list[tuple[Result, Result]]:
    """The questions that were asked alike in both runs, and that the metric doesn't score."""
    earlier = {result.id: result for result in before.results}
    return [
        (old, new)
        for new in after.results
        if (old := earlier.get(new.id)) and old.key == new.key and is_unlabelled(new)
        if metric not in old.scores and metric not in new.scores
        if all(old.digests.get(name) == new.digests.get(name) for name in PIPELINE_INPUTS)
    ]


def movements(
    pairs: Sequence[tuple[Result, Result]], before: StoredRun | None, after: StoredRun
) -> list[Movement]:
    """Those that moved, the furthest first. Without `before`, only the digests tell which did."""
    changed = {
        new.id: new
        for old, new in pairs
        if any(old.digests.get(name) != new.digests.get(name) for name in OUTPUTS)
    }
    if before is None or not changed:
        return [Movement(result.id, result.question, None) for result in changed.values()]
    earlier = {seen.question.case.id: seen for seen in before.observations(changed)}
    found = [_movement(earlier[s.question.case.id], s) for s in after.observations(changed)]
    return sorted(
        (movement for movement in found if movement.moved),
        key=lambda movement: -(movement.moved or 0),
    )


def _movement(old: Observation, new: Observation) -> Movement:
    case, (was, now) = new.question.case, (old.trace, new.trace)
    if now.error or was.error:
        failure = f"now: {now.error}" if now.error else f"before: {was.error}"
        return Movement(case.id, case.question, 1.0, failure=failure)
    before, after = (
        result.retrieval.all_chunks if result.retrieval else [] for result in (was, now)
    )
    shares = [_distance(_content(before), _content(after))] if before or after else []
    answers: list[Quote] = []
    if was.answer and now.answer:
        texts = without_thinking(was.answer.text), without_thinking(now.answer.text)
        shares.append(_distance(*(dict.fromkeys(words(text), 1.0) for text in texts)))
        answers = [Quote.of(text) for text in texts if shares[-1]]
    moved = round(sum(shares) / max(1, len(shares)), 4)
    return Movement(
        case.id,
        case.question,
        moved,
        _first_new(before, after),
        _first_new(after, before),
        tuple(answers),
    )


def _content(chunks: Iterable[Chunk]) -> dict[Hashable, float]:
    """Runs of three words, weighted by rank, so that cutting the same text anew moves little."""
    weights: dict[Hashable, float] = {}
    for rank, chunk in enumerate(chunks, 1):
        tokens = words(chunk.text)
        runs: list[Hashable] = [*zip(tokens, tokens[1:], tokens[2:], strict=False)]
        for run in runs or [(chunk.doc_id, *tokens)]:
            weights.setdefault(run, 1 / log2(rank + 1))
    return weights


def _distance(one: Mapping[Any, float], other: Mapping[Any, float]) -> float:
    """The weighted Jaccard distance."""
    pairs = [(one.get(key, 0), other.get(key, 0)) for key in {**one, **other}]
    return 1 - sum(map(min, pairs)) / sum(map(max, pairs)) if pairs else 0


def _first_new(chunks: Sequence[Chunk], others: Sequence[Chunk]) -> Quote | None:
    known = {(chunk.doc_id, chunk.text) for chunk in others}
    new = (chunk for chunk in chunks if (chunk.doc_id, chunk.text) not in known)
    return next((Quote.of(c.text, c.doc_id) for c in new), None)
