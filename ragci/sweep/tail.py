"""What more distractors would do to a ranking, judged by the scores of those in the sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

import numpy as np
from msgspec.structs import replace

from ragci.metrics.retrieval import MEASURES, Cut, Window
from ragci.model.case import Question
from ragci.model.trace import Match
from ragci.stats.resampling import Floats
from ragci.sweep.records import RankedChunks

DEPTH = 100
"""The `top_k` with which the ranked chunks are fetched."""
_TAIL = 10
_DRAWS = 200


def has_usable_scores(listings: Sequence[RankedChunks]) -> bool:
    """Scores must order the chunks, say more than the ranks do, and reach some distractors."""
    lists = [listing.scores for listing in listings if listing.scores]
    if not lists or any(None in scores for scores in lists):
        return False
    rising = {a < b for one in listings for a, b in pairwise(_numbers(one).tolist()) if a != b}
    by_rank_alone = (
        len({scores[0] for scores in lists}) == 1 and len({s[1] for s in lists if s[1:]}) == 1
    )
    deep = median(sum(listing.distractors) for listing in listings) >= _TAIL / 2
    return len(rising) == 1 and not by_rank_alone and deep


@dataclass(frozen=True)
class TailModel:
    """A question's top distractor scores are taken for an exponential tail.

    More documents then put a Poisson number of chunks above each relevant one. Ten scores leave
    the tail's rate in doubt, so each draw takes its own from the posterior.
    """

    cut: Cut
    threshold: float
    top_k: int
    seed: int

    def expected(self, question: Question, listing: RankedChunks, growth: float) -> float:
        """The question's score with `growth` times as many distractors."""
        match = listing.match
        ranks = sorted({piece.rank for piece in match.pieces if piece.rank <= self.top_k})
        scores = _numbers(listing)
        if len(scores) and scores[0] < scores[-1]:
            scores = -scores
        tail = scores[np.array(listing.distractors, dtype=bool)][: _TAIL + 1]
        if len(tail) <= _TAIL and len(scores) >= DEPTH:
            # The list was cut off, so all that is known is that the others score below its end.
            tail = np.append(tail, scores[-1])
        if not ranks or growth <= 1 or len(tail) < 2:
            return self._score(question, match, dict.fromkeys(ranks, 0))
        rng = np.random.default_rng([self.seed, 3, int(question.key, 16)])
        excess = max(float((tail[:-1] - tail[-1]).sum()), 1e-12)
        rates = rng.gamma(len(tail) - 1, size=(_DRAWS, 1)) / excess
        heights = scores[np.array(ranks) - 1] - tail[-1]
        above = (growth - 1) * (len(tail) - 1) * np.exp(np.minimum(-rates * heights, 10))
        newcomers = rng.poisson(np.diff(above, prepend=0).clip(0)).cumsum(axis=1)
        reach = self.top_k if self.cut.in_chars else min(self.top_k, self.cut.size)
        shifts, counts = np.unique(np.minimum(newcomers, reach), axis=0, return_counts=True)
        values = [
            self._score(question, match, dict(zip(ranks, row, strict=True)))
            for row in shifts.tolist()
        ]
        return float(np.average(values, weights=counts))

    def _score(self, question: Question, match: Match, shifts: dict[int, int]) -> float:
        chars, inserted = list(match.chunk_chars), 0
        for rank, shift in shifts.items():
            at = rank - 1 + inserted
            chars[at:at] = [round(fmean(match.chunk_chars))] * (shift - inserted)
            inserted = shift
        pieces = [
            replace(piece, rank=piece.rank + shifts[piece.rank])
            for piece in match.pieces
            if piece.rank in shifts and piece.rank + shifts[piece.rank] <= self.top_k
        ]
        crowded = Match(tuple(chars[: self.top_k]), match.target_chars, tuple(pieces))
        window = Window(question.targets, crowded, self.threshold, *self.cut[1:])
        return MEASURES[self.cut.measure](window) or 0.0


def _numbers(listing: RankedChunks) -> Floats:
    return np.array(listing.scores, dtype=np.float64)
