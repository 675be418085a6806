"""The retrieval metrics. Each is a function of one window onto the chunks."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from math import log2
from typing import NamedTuple

from ragci.core.scores import Metric, Score, Unscored
from ragci.core.traces import Observation
from ragci.metrics.window import Window


def _credits(window: Window) -> Iterator[tuple[int, float]]:
    """Each rank credits the best passage found by then and not yet credited."""
    waiting: list[float] = []
    found, taken, rank = window.found, 0, 0
    while waiting or taken < len(found):
        rank = rank + 1 if waiting else found[taken][0]
        if rank > window.k:
            return
        while taken < len(found) and found[taken][0] <= rank:
            heapq.heappush(waiting, -found[taken][1])
            taken += 1
        yield rank, -heapq.heappop(waiting)


def _ndcg(window: Window) -> float:
    best = sorted(window.grades, reverse=True)[: window.k]
    ideal = sum([grade / log2(rank + 1) for rank, grade in enumerate(best, 1)])
    return sum([grade / log2(rank + 1) for rank, grade in _credits(window)]) / ideal


def _average_precision(window: Window) -> float:
    precisions = [count / rank for count, (rank, _) in enumerate(_credits(window), 1)]
    return sum(precisions) / len(window.grades)


def _iou(window: Window) -> float | None:
    if not window.relevant:
        return None
    return window.covered / (window.relevant + max(0, window.retrieved - window.covered))


MEASURES: dict[str, Callable[[Window], float | None]] = {
    "recall": lambda window: len(window.found) / len(window.grades),
    "all_passages_recall": lambda window: float(len(window.found) == len(window.grades)),
    "hit": lambda window: float(bool(window.found)),
    "mrr": lambda window: 1 / window.found[0][0] if window.found else 0.0,
    "ndcg": _ndcg,
    "map": _average_precision,
    "precision": lambda window: len(window.useful) / window.k,
    "coverage": lambda window: window.covered / window.relevant if window.relevant else None,
    "iou": _iou,
}
TAKE_A_BUDGET = ("recall", "all_passages_recall", "hit", "coverage")


class Cut(NamedTuple):
    """A measure and its cut-off. Its string is the metric's name."""

    measure: str
    size: int
    in_chars: bool = False

    def __str__(self) -> str:
        return f"{self.measure}@{self.size}{'chars' if self.in_chars else ''}"


class RetrievalScorer:
    def __init__(self, cuts: Sequence[Cut], threshold: float) -> None:
        self.metrics = [Metric(str(cut), f"1;threshold={threshold:g}", "passages") for cut in cuts]
        self._threshold = threshold
        self._windows: dict[tuple[int, bool], list[tuple[str, str]]] = {}
        for cut in cuts:
            self._windows.setdefault(cut[1:], []).append((str(cut), cut.measure))

    def score(self, observation: Observation) -> dict[str, Score]:
        question, match = observation.question, observation.match
        if question.stale:
            return {metric.name: Unscored("stale", question.stale) for metric in self.metrics}
        if match is None:
            return {}
        if match.impossible:
            return {metric.name: Unscored("pipeline", match.impossible) for metric in self.metrics}
        scores: dict[str, Score] = {}
        for (size, in_chars), measures in self._windows.items():
            window = Window(question.targets, match, self._threshold, size, in_chars)
            for name, measure in measures:
                if (value := MEASURES[measure](window)) is not None:
                    scores[name] = value
        return scores
