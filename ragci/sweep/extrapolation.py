"""Projects a score from a sample of the corpus to more documents, or says why it can't."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import fmean, median
from typing import Literal

import numpy as np
from msgspec.structs import replace

from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import MEASURES, Cut, Window
from ragci.model.case import Question
from ragci.model.trace import Match
from ragci.stats.resampling import (
    TOLERANCE,
    Floats,
    Integers,
    group_totals,
    share_interval,
    standard_error,
)
from ragci.sweep.planner import SweepPlanner
from ragci.sweep.records import (
    Backtest,
    Extrapolation,
    PoolScore,
    RankedChunks,
    TrialScore,
    Variant,
)
from ragci.sweep.scheduler import Scheduler
from ragci.sweep.standings import scores_of, why_failed

FEWEST_QUESTIONS = 30
FEWEST_DISTRACTORS = 40
MOST_GROWTH = 50
"""How many times as many distractors as the sample has."""
CURVE_PARTS = (1 / 8, 1 / 4, 1 / 2, 1.0)
_BACKTEST_PART = 1 / 4
_Z = 1.96
# A backtest may miss by this much more than chance explains.
_BACKTEST_SLACK = 0.03
# Each model's own error, as a share of the fall that it projects.
_TAIL_ERROR, _CURVE_ERROR = 0.25, 1.0
# On a log scale, the curve may reach this many times as far as the pools that it was fitted to.
_CURVE_REACH = 4
DEPTH = 100
"""The `top_k` with which the ranked chunks are fetched."""
_TAIL = 10
_DRAWS = 200


class RefusedError(Exception):
    pass


@dataclass(frozen=True)
class Pool:
    distractors: int
    trials: Sequence[TrialScore]


@dataclass(frozen=True)
class Sample:
    questions: Sequence[Question]
    groups: Integers
    needed: int
    """Documents that hold a passage. They are in every pool."""
    distractors: int

    def check(self, target: int) -> None:
        """The refusals that need no question asked."""
        size = self.needed + self.distractors
        if not self.distractors:
            raise RefusedError(
                f"no distractors: the golden set needs all {size:,} documents, so nothing shows "
                "what others would do"
            )
        if target <= size:
            raise RefusedError(f"the sample already has {size:,} documents")
        if self.distractors < FEWEST_DISTRACTORS or len(self.questions) < FEWEST_QUESTIONS:
            raise RefusedError(
                f"too few points: it takes {FEWEST_QUESTIONS} questions and {FEWEST_DISTRACTORS} "
                f"distractors, and there are {len(self.questions):,} and {self.distractors:,}"
            )
        if (growth := self.growth(target)) > MOST_GROWTH:
            raise RefusedError(
                f"too far: that is {growth:,.0f} times the sample's distractors. It reaches "
                f"{self.needed + MOST_GROWTH * self.distractors:,} documents; for more, use a "
                "larger sample"
            )

    def growth(self, documents: int) -> float:
        return (documents - self.needed) / self.distractors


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


def extrapolate(
    planner: SweepPlanner, scheduler: Scheduler, winner: Variant, target: int
) -> Extrapolation:
    settings, configuration = planner.settings, planner.worker.configuration(winner.point)
    measure = partial(_measure, planner, scheduler, winner)
    try:
        sample = sample_of(planner, winner, target)
        cut = parse_cut(planner.metric.name)
        top_k = configuration.top_k
        if cut and isinstance(top_k, int) and top_k <= DEPTH:
            model = TailModel(cut, settings.metrics.threshold, top_k, settings.seed)
            known = scores_of(scheduler.trials(winner, planner.ids[: planner.search]))
            if projected := by_score_tail(sample, target, model, partial(measure, True), known):
                return projected
        return by_pool_curve(sample, target, partial(measure, False))
    except RefusedError as refusal:
        return Extrapolation(refused=str(refusal))


def sample_of(planner: SweepPlanner, variant: Variant, target: int) -> Sample:
    """Raises the refusals that need no question asked."""
    configuration = planner.worker.configuration(variant.point)
    if configuration.dataset.scan is None or not configuration.builds:
        raise RefusedError(
            "no distractors to vary: it takes corpus.path, and an adapter that builds its index "
            "from that corpus"
        )
    if planner.metric.lower_is_better:
        raise RefusedError(f"{planner.metric.name} is an amount, and only a score is projected")
    questions = [configuration.dataset.by_id[id_] for id_ in planner.ids]
    sample = Sample(
        questions,
        planner.groups,
        len(configuration.dataset.scan.texts),
        _distractors(planner, variant),
    )
    sample.check(target)
    return sample


def _measure(
    planner: SweepPlanner, scheduler: Scheduler, winner: Variant, listed: bool, part: float
) -> Pool:
    settings, point = planner.settings, dict(winner.point)
    if part < 1:
        point["corpus.sample"] = part * (settings.corpus.sample or 1)
    if listed:
        point["adapter.query.top_k"] = DEPTH
    variant = planner.worker.variant(point, listed)
    calls = scheduler.evaluations + len(planner.ids) - len(scheduler.trials(variant, planner.ids))
    if settings.sweep.budget is not None and calls > settings.sweep.budget:
        raise RefusedError(
            f"sweep.budget leaves too few calls: the next step takes it to {calls:,}"
        )
    distractors = _distractors(planner, variant)
    scheduler.ask(f"Extrapolation, {distractors:,} distractors", [variant], planner.ids, [winner])
    trials, fault = scheduler.trials(variant, planner.ids), scheduler.faults.get(variant.key)
    reason = fault.reason if fault else why_failed(trials, len(trials), settings.gate.max_missing)
    if reason and listed and part == 1:
        # It may just be the depth that the pipeline can't do.
        return Pool(distractors, [])
    if reason:
        raise RefusedError(f"the pipeline failed with {distractors:,} distractors: {reason}")
    return Pool(distractors, trials)


def _distractors(planner: SweepPlanner, variant: Variant) -> int:
    dataset = planner.worker.configuration(variant.point).dataset
    assert dataset.corpus is not None and dataset.scan is not None
    return sum(document.doc_id not in dataset.scan.texts for document in dataset.corpus)


def by_score_tail(
    sample: Sample,
    target: int,
    model: TailModel,
    measure: Callable[[float], Pool],
    known: Floats,
) -> Extrapolation | None:
    """`measure` lists the chunks with that part of the distractors. None where scores won't do.

    `known` are the scores that the first questions got with the usual `top_k`.
    """

    def project(pool: Pool, growth: float) -> Floats:
        pairs = zip(sample.questions, pool.trials, strict=True)
        return np.array(
            [model.expected(q, m.listing, growth) if m.listing else np.nan for q, m in pairs]
        )

    whole = measure(1.0)
    listings = [trial.listing for trial in whole.trials if trial.listing]
    if len(listings) < sum(trial.score is not None for trial in whole.trials):
        return None
    if not has_usable_scores(listings):
        return None
    now = project(whole, 1)
    # A reranker orders a deep list otherwise than a short one.
    if np.nanmean(np.abs(now[: len(known)] - known)) > 0.02:
        return None
    part = _with_distractors(measure(_BACKTEST_PART))
    before = project(part, 1)
    if np.nanmean(before - now) <= TOLERANCE:
        raise _flat(sample, part, before, now)
    predicted = project(part, whole.distractors / part.distractors)
    backtest = _backtest(sample, part, predicted, now)

    def at(documents: int) -> PoolScore:
        measured = _measured(sample, documents, project(whole, sample.growth(documents)))
        fall = backtest.measured - measured.estimate
        error = math.hypot(_TAIL_ERROR * fall, backtest.predicted - backtest.measured)
        below = math.hypot(measured.estimate - measured.low, error)
        above = math.hypot(measured.high - measured.estimate, error)
        return _within_scale(documents, measured.estimate, below, above)

    measured = [
        _measured(sample, sample.needed + pool.distractors, scores)
        for pool, scores in ((part, before), (whole, now))
    ]
    return _projected("score_tail", backtest, measured, target, at)


def by_pool_curve(sample: Sample, target: int, measure: Callable[[float], Pool]) -> Extrapolation:
    """A line through the score's log-odds against the log of the pool's size."""
    size = sample.needed + sample.distractors
    span = size / (sample.needed + CURVE_PARTS[0] * sample.distractors)
    if target > (reach := size * span**_CURVE_REACH):
        raise RefusedError(
            f"too far: without chunk scores, this sample reaches {int(reach):,} documents"
        )
    pools = [_with_distractors(measure(part)) for part in CURVE_PARTS]
    sizes = np.array([sample.needed + pool.distractors for pool in pools])
    if len(set(sizes.tolist())) < len(pools):
        raise RefusedError("too few points: the sample doesn't give four pools of different sizes")
    scores = np.array([scores_of(pool.trials) for pool in pools])
    scores[:, np.isnan(scores).any(axis=0)] = np.nan
    if (
        np.nanmean(scores[0] - scores[-1])
        <= _Z * _error(sample, scores[0] - scores[-1]) + TOLERANCE
    ):
        raise _flat(sample, pools[0], scores[0], scores[-1])
    backtest = _backtest(sample, pools[-2], _on_line(sizes[:-1], scores[:-1], size), scores[-1])

    def at(documents: int) -> PoolScore:
        projected = _on_line(sizes, scores, documents)
        estimate = float(np.nanmean(projected))
        fall = abs(backtest.measured - estimate)
        error = math.hypot(_CURVE_ERROR * fall, backtest.predicted - backtest.measured)
        reach = _Z * _error(sample, projected) + error
        return _within_scale(documents, estimate, reach, reach)

    measured = [_measured(sample, int(n), row) for n, row in zip(sizes, scores, strict=True)]
    return _projected("pool_curve", backtest, measured, target, at)


def _on_line(sizes: Integers, scores: Floats, documents: int) -> Floats:
    """The line's value, plus each question's pull on it, whose spread is its sampling error."""
    means = np.nanmean(scores, axis=1)
    edge = 0.5 / scores.shape[1]
    shares = means.clip(edge, 1 - edge)
    design = np.vander(np.log(sizes), 2)
    weights = np.array([math.log(documents), 1]) @ np.linalg.pinv(design)
    estimate = 1 / (1 + math.exp(-weights @ np.log(shares / (1 - shares))))
    slopes = weights * estimate * (1 - estimate) / (shares * (1 - shares))
    return np.asarray(estimate + slopes @ (scores - means[:, None]))


def _backtest(sample: Sample, part: Pool, predicted: Floats, measured: Floats) -> Backtest:
    backtest = Backtest(
        sample.needed + part.distractors, float(np.nanmean(predicted)), float(np.nanmean(measured))
    )
    allowed = _BACKTEST_SLACK + _Z * _error(sample, predicted - measured)
    if abs(backtest.predicted - backtest.measured) > allowed:
        raise RefusedError(
            f"failed backtest: from {backtest.from_documents:,} documents it predicts "
            f"{backtest.predicted:.3f} for the whole sample, which scores {backtest.measured:.3f}"
        )
    return backtest


def _flat(sample: Sample, part: Pool, before: Floats, after: Floats) -> RefusedError:
    return RefusedError(
        f"flat: the score goes from {np.nanmean(before):.3f} to {np.nanmean(after):.3f} between "
        f"{sample.needed + part.distractors:,} and {sample.needed + sample.distractors:,} "
        "documents, which shows no fall to follow"
    )


def _with_distractors(pool: Pool) -> Pool:
    if not pool.distractors:
        raise RefusedError("too few points: a smaller part of the sample has no distractors")
    return pool


def _error(sample: Sample, values: Floats) -> float:
    present = ~np.isnan(values)
    return standard_error(*group_totals(values[present], sample.groups[present]))


def _measured(sample: Sample, documents: int, scores: Floats) -> PoolScore:
    present = ~np.isnan(scores)
    low, high = share_interval(scores[present], sample.groups[present])
    return PoolScore(documents, float(scores[present].mean()), low, high)


def _within_scale(documents: int, estimate: float, below: float, above: float) -> PoolScore:
    return PoolScore(documents, estimate, max(0.0, estimate - below), min(1.0, estimate + above))


def _projected(
    method: Literal["score_tail", "pool_curve"],
    backtest: Backtest,
    measured: list[PoolScore],
    target: int,
    at: Callable[[int], PoolScore],
) -> Extrapolation:
    steps = {round(step) for step in np.geomspace(measured[-1].documents, target, 5).tolist()}
    curve = [at(documents) for documents in sorted(steps)]
    end = curve[-1]
    return Extrapolation(
        None, end.estimate, end.low, end.high, target, method, backtest, measured, curve
    )
