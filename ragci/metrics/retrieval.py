"""The retrieval metrics. Each is a function of a `Window`: the chunks within the cut-off."""

from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from math import log2
from operator import itemgetter
from typing import NamedTuple

from ragci.model.case import Target
from ragci.model.run import Metric, Score, Unscored
from ragci.model.trace import Match, Observation, Piece
from ragci.text.folding import Span
from ragci.text.locate import union_length

# Farther apart than any document is long, so that spans of two documents never meet.
_APART = 1 << 40
ALL = 1 << 30
"""The size of the cut-off `all`."""


def found_ranks(
    targets: Sequence[Target], match: Match, threshold: float, pieces: Sequence[Piece] | None = None
) -> list[int | None]:
    """For each passage, the first rank by which the chunks together cover enough of it."""
    ranks: list[int | None] = [None] * len(targets)
    for share, piece in _shares(targets, match.pieces if pieces is None else pieces):
        if ranks[piece.target] is None and share >= threshold - 1e-9:
            ranks[piece.target] = piece.rank
    return ranks


def covered_share(targets: Sequence[Target], at: int, pieces: Sequence[Piece]) -> float:
    """How much of one passage these pieces hold, or of the alternative that they hold most of."""
    return max([share for share, p in _shares(targets, pieces) if p.target == at], default=0.0)


def _shares(targets: Sequence[Target], pieces: Sequence[Piece]) -> Iterator[tuple[float, Piece]]:
    """With each piece, the share of its passage so far. Parts of alternatives don't add up."""
    covered: dict[tuple[int, int], list[Span]] = {}
    for piece in pieces:
        option = targets[piece.target].options[piece.option]
        spans = covered.setdefault((piece.target, piece.option), [])
        spans.append((piece.start, piece.end))
        is_document = option.passage.is_whole_document
        yield 1.0 if is_document else union_length(spans) / max(1, option.chars), piece


def within_budget(match: Match, budget: int) -> list[Piece]:
    chunk_starts = [0, *accumulate(match.chunk_chars)]
    return [
        Piece(p.rank, p.target, p.start, min(p.end, p.start + room), p.chunk_offset, p.option)
        for p in match.pieces
        if (room := budget - chunk_starts[p.rank - 1] - p.chunk_offset) > 0
    ]


class Window:
    """What the first k chunks, or the first so many characters, hold of a question's passages."""

    def __init__(
        self, targets: Sequence[Target], match: Match, threshold: float, size: int, in_chars: bool
    ) -> None:
        if in_chars:
            pieces = within_budget(match, size)
        else:
            pieces = [piece for piece in match.pieces if piece.rank <= size]
        self.k = size
        self.slots = max(1, len(match.chunk_chars)) if size == ALL else size
        self.grades = [target.passage.grade for target in targets]
        ranks = found_ranks(targets, match, threshold, pieces)
        self.found = sorted((r, g) for r, g in zip(ranks, self.grades, strict=True) if r)
        """The rank and grade of each passage found."""
        self.retrieved = sum(match.chunk_chars[:size])
        if any(target.alternatives for target in targets):
            # Of a passage and its alternatives, the one that the chunks hold most of counts.
            by_share = sorted(_shares(targets, pieces[::-1]), key=itemgetter(0))
            chosen = {piece.target: piece.option for _, piece in by_share}
            targets = [target.options[chosen.get(at, 0)] for at, target in enumerate(targets)]
            pieces = [piece for piece in pieces if piece.option == chosen[piece.target]]
        passages = _on_one_line(targets)
        self.relevant = union_length(passages) if all(t.chars for t in targets) else 0
        """The characters in all the passages; 0 where a document's length is unknown."""
        self.covered = 0
        self.useful: set[int] = set()
        """The ranks of the chunks that add relevant text."""
        spans = []
        for piece in pieces:
            origin = passages[piece.target][0]
            spans.append((origin + piece.start, origin + piece.end))
            before = self.covered
            self.covered = union_length(spans)
            if self.covered > before or targets[piece.target].passage.is_whole_document:
                self.useful.add(piece.rank)


def _on_one_line(targets: Sequence[Target]) -> list[Span]:
    """The passages as spans that overlap just as they do in their documents."""
    lines: dict[object, int] = {}
    spans = []
    for at, target in enumerate(targets):
        place = target.places[0] if len(target.places) == 1 else None
        line = lines.setdefault(place.doc_id if place else at, len(lines))
        origin = line * _APART + (place.start if place else 0)
        spans.append((origin, origin + target.chars))
    return spans


def _credits(window: Window) -> Iterator[tuple[int, float]]:
    """Each rank credits the best passage found by then and not yet credited."""
    pending = window.found[::-1]
    waiting: list[float] = []
    rank = 0
    while (waiting or pending) and rank < window.k:
        rank = rank + 1 if waiting else pending[-1][0]
        while pending and pending[-1][0] <= rank:
            insort(waiting, pending.pop()[1])
        yield rank, waiting.pop()


def _ndcg(window: Window) -> float:
    best = sorted(window.grades, reverse=True)[: window.k]
    ideal = sum([grade / log2(rank + 1) for rank, grade in enumerate(best, 1)])
    return sum([grade / log2(rank + 1) for rank, grade in _credits(window)]) / ideal


def _average_precision(window: Window) -> float:
    precisions = [count / rank for count, (rank, _) in enumerate(_credits(window), 1)]
    return sum(precisions) / len(window.grades)


def _iou(window: Window) -> float | None:
    either = window.relevant + max(0, window.retrieved - window.covered)
    return window.covered / either if window.relevant else None


MEASURES: dict[str, Callable[[Window], float | None]] = {
    "recall": lambda window: len(window.found) / len(window.grades),
    "all_passages_recall": lambda window: float(len(window.found) == len(window.grades)),
    "hit": lambda window: float(bool(window.found)),
    "mrr": lambda window: 1 / window.found[0][0] if window.found else 0.0,
    "ndcg": _ndcg,
    "map": _average_precision,
    "precision": lambda window: len(window.useful) / window.slots,
    "coverage": lambda w: w.covered / w.relevant if w.relevant else None,
    "iou": _iou,
}
TAKE_A_BUDGET = ("recall", "all_passages_recall", "hit", "coverage")


class Cut(NamedTuple):
    """A measure and its cut-off. Its string is the metric's name."""

    measure: str
    size: int
    in_chars: bool = False

    def __str__(self) -> str:
        size = "all" if self.size == ALL else self.size
        return f"{self.measure}@{size}{'chars' if self.in_chars else ''}"

    def in_words(self) -> str:
        """The cut-off, such as `the first 5 chunks`."""
        if self.size == ALL:
            return "all the retrieved chunks"
        unit = "character" if self.in_chars else "chunk"
        return f"the first {unit}" if self.size == 1 else f"the first {self.size:,} {unit}s"


class RetrievalScorer:
    def __init__(self, cuts: Sequence[Cut], threshold: float) -> None:
        self.metrics = [
            Metric(
                str(cut),
                f"2;threshold={threshold:g}",
                "passages",
                reads=("alternatives", "grades") if cut.measure == "ndcg" else ("alternatives",),
                grows_with=None if cut.in_chars or cut.measure == "iou" else "context",
            )
            for cut in cuts
        ]
        self._threshold = threshold
        self._windows: dict[tuple[int, bool], list[tuple[str, str]]] = {}
        for cut in cuts:
            self._windows.setdefault((cut.size, cut.in_chars), []).append((str(cut), cut.measure))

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
