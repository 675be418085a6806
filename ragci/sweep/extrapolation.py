"""Projects a score from a sample of the corpus to more documents, or says why it can't."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import MEASURES, Cut, Window
from ragci.model.case import Question
from ragci.model.trace import Match
from ragci.stats.resampling import TOLERANCE, Floats, group_totals, share_interval, standard_error
from ragci.sweep.planner import Plan
from ragci.sweep.records import Backtest, Extrapolation, PoolScore
from ragci.sweep.scheduler import Scheduler
from ragci.sweep.search import scores_of
from ragci.sweep.worker import RankedChunks, Trial, Variant

CURVE_PARTS = (1 / 8, 1 / 4, 1 / 2, 1.0)
_FEWEST_QUESTIONS, _FEWEST_DISTRACTORS = 30, 40
# The target may have this many times the sample's distractors.
_MOST_GROWTH = 50
# A backtest may miss by this much more than chance explains.
_BACKTEST_SLACK = 0.03
# Each model's own error, as a share of the fall that it projects.
_TAIL_ERROR, _CURVE_ERROR = 0.25, 1.0
# On a log scale, the curve may reach this many times as far as the pools that it was fitted to.
_CURVE_REACH = 4
# How many chunks are fetched, how many distractors among them are fitted, and how many draws made.
_DEPTH, _TAIL, _DRAWS = 100, 10, 200


class RefusedError(Exception):
    pass


class Pool(NamedTuple):
    documents: int
    scores: Floats
    """For each question, or NaN."""


class Sample:
    """The sampled corpus. Making one raises the refusals that need no question asked."""

    def __init__(self, plan: Plan, variant: Variant, target: int) -> None:
        self._plan, self._variant, self._target = plan, variant, target
        self._configuration = configuration = plan.worker.configuration(variant.point)
        if configuration.dataset.scan is None or not configuration.builds:
            raise RefusedError(
                "no distractors to vary: it takes corpus.path, and an adapter that builds its "
                "index from that corpus"
            )
        if plan.metric.lower_is_better:
            raise RefusedError(f"{plan.metric.name} is an amount, and only a score is projected")
        self._needed = configuration.dataset.scan.texts
        """The documents that hold a passage. They are in every pool."""
        self._size = self._documents(variant)
        distractors = self._size - len(self._needed)
        if not distractors:
            raise RefusedError(f"no distractors: the golden set needs all {self._size:,} documents")
        if target <= self._size:
            raise RefusedError(f"the sample already has {self._size:,} documents")
        if distractors < _FEWEST_DISTRACTORS or len(plan.ids) < _FEWEST_QUESTIONS:
            raise RefusedError(
                f"too few points: it takes {_FEWEST_QUESTIONS} questions and {_FEWEST_DISTRACTORS} "
                f"distractors, and there are {len(plan.ids):,} and {distractors:,}"
            )
        if target > (reach := len(self._needed) + _MOST_GROWTH * distractors):
            raise RefusedError(
                f"too far: this sample reaches {reach:,} documents; use a larger one"
            )

    def by_score_tail(self, scheduler: Scheduler) -> Extrapolation | None:
        """From the distractors' scores. None where the adapter's scores won't do."""
        plan, settings = self._plan, self._plan.settings
        top_k = self._configuration.top_k
        cut = parse_cut(plan.metric.name)
        if cut is None or not isinstance(top_k, int) or top_k > _DEPTH:
            return None
        model = TailModel(cut, settings.metrics.threshold, top_k, settings.seed)

        def project(trials: list[Trial], size: int, documents: int) -> Pool:
            growth = (documents - len(self._needed)) / (size - len(self._needed))
            scores = np.full(len(trials), np.nan)
            for at, trial in enumerate(trials):
                if trial.listing:
                    question = self._configuration.dataset.by_id[trial.result.id]
                    scores[at] = model.expected(question, trial.listing, growth)
            return Pool(documents, scores)

        size, whole = self._measure(scheduler, 1, listed=True)
        if not _has_usable_scores(whole):
            return None
        now = project(whole, size, size)
        known = scores_of(scheduler.trials(self._variant, plan.searched))
        # A reranker orders a deep list otherwise than a short one.
        if np.nanmean(np.abs(now.scores[: len(known)] - known)) > 0.02:
            return None
        quarter_size, quarter = self._measure(scheduler, 1 / 4, listed=True)
        pools = [project(quarter, quarter_size, quarter_size), now]
        _require_fall(pools, 0)
        backtest = self._backtest(quarter_size, project(quarter, quarter_size, size).scores, now)

        def at(documents: int) -> PoolScore:
            seen = self._measured(project(whole, size, documents))
            fall = backtest.measured - seen.estimate
            error = math.hypot(_TAIL_ERROR * fall, backtest.predicted - backtest.measured)
            low = seen.estimate - math.hypot(seen.estimate - seen.low, error)
            high = seen.estimate + math.hypot(seen.high - seen.estimate, error)
            return replace(seen, low=max(0.0, low), high=min(1.0, high))

        return self._projected("score_tail", backtest, pools, at)

    def by_pool_curve(self, scheduler: Scheduler) -> Extrapolation:
        """A line through the score's log-odds against the log of the pool's size."""
        needed, size = len(self._needed), self._size
        reach = size * (size / (needed + CURVE_PARTS[0] * (size - needed))) ** _CURVE_REACH
        if self._target > reach:
            raise RefusedError(
                f"too far: without chunk scores, this sample reaches {int(reach):,} documents"
            )
        sizes, trials = zip(*(self._measure(scheduler, part) for part in CURVE_PARTS), strict=True)
        if len(set(sizes)) < len(sizes):
            raise RefusedError(
                "too few points: the sample doesn't give four pools of different sizes"
            )
        scores = np.array([*map(scores_of, trials)])
        scores[:, np.isnan(scores).any(axis=0)] = np.nan
        pools = [*map(Pool, sizes, scores)]
        _require_fall(pools, self._margin(scores[0] - scores[-1]))
        backtest = self._backtest(sizes[-2], _on_line(sizes[:-1], scores[:-1], size), pools[-1])

        def at(documents: int) -> PoolScore:
            projected = _on_line(sizes, scores, documents)
            estimate = float(np.nanmean(projected))
            fall = backtest.measured - estimate
            error = math.hypot(_CURVE_ERROR * fall, backtest.predicted - backtest.measured)
            error += self._margin(projected)
            return PoolScore(
                documents, estimate, max(0.0, estimate - error), min(1.0, estimate + error)
            )

        return self._projected("pool_curve", backtest, pools, at)

    def _measure(
        self, scheduler: Scheduler, part: float, listed: bool = False
    ) -> tuple[int, list[Trial]]:
        """The size of the pool with this part of the distractors, and every question's trial."""
        plan = self._plan
        point = dict(self._variant.point)
        if part < 1:
            point["corpus.sample"] = part * (plan.settings.corpus.sample or 1)
        if listed:
            point["adapter.query.top_k"] = _DEPTH
        variant = plan.worker.variant(point, listed)
        calls = scheduler.evaluations + len(plan.ids) - len(scheduler.trials(variant, plan.ids))
        if calls > (plan.settings.sweep.budget or math.inf):
            raise RefusedError(f"sweep.budget leaves too few calls: the next step needs {calls:,}")
        if (size := self._documents(variant)) == len(self._needed):
            raise RefusedError("too few points: a smaller part of the sample has no distractors")
        scheduler.ask(f"Extrapolation, {size:,} documents", [variant], plan.ids)
        if not (fault := scheduler.fault(variant, plan.ids)):
            return size, scheduler.trials(variant, plan.ids)
        if listed and part == 1:
            # It may just be the depth that the pipeline can't do.
            return size, []
        raise RefusedError(f"the pipeline failed with {size:,} documents: {fault.reason}")

    def _documents(self, variant: Variant) -> int:
        corpus = self._plan.worker.configuration(variant.point).dataset.corpus
        assert corpus is not None
        return len(self._needed) + sum(document.doc_id not in self._needed for document in corpus)

    def _backtest(self, documents: int, predicted: Floats, whole: Pool) -> Backtest:
        test = Backtest(documents, float(np.nanmean(predicted)), float(np.nanmean(whole.scores)))
        allowed = _BACKTEST_SLACK + self._margin(predicted - whole.scores)
        if abs(test.predicted - test.measured) > allowed:
            raise RefusedError(
                f"failed backtest: from {documents:,} documents it predicts {test.predicted:.3f} "
                f"for the whole sample, which scores {test.measured:.3f}"
            )
        return test

    def _margin(self, values: Floats) -> float:
        """Half the width of a 95% interval for their mean."""
        present = ~np.isnan(values)
        return 1.96 * standard_error(*group_totals(values[present], self._plan.groups[present]))

    def _measured(self, pool: Pool) -> PoolScore:
        present = ~np.isnan(pool.scores)
        ends = share_interval(pool.scores[present], self._plan.groups[present])
        return PoolScore(pool.documents, float(pool.scores[present].mean()), *ends)

    def _projected(
        self,
        method: Literal["score_tail", "pool_curve"],
        backtest: Backtest,
        pools: list[Pool],
        at: Callable[[int], PoolScore],
    ) -> Extrapolation:
        steps = {round(step) for step in np.geomspace(self._size, self._target, 5).tolist()}
        curve, measured = [*map(at, sorted(steps))], [*map(self._measured, pools)]
        end = curve[-1]
        return Extrapolation(
            None, end.estimate, end.low, end.high, self._target, method, backtest, measured, curve
        )


def extrapolate(plan: Plan, scheduler: Scheduler, winner: Variant, target: int) -> Extrapolation:
    try:
        sample = Sample(plan, winner, target)
        return sample.by_score_tail(scheduler) or sample.by_pool_curve(scheduler)
    except RefusedError as refusal:
        return Extrapolation(refused=str(refusal))


class TailModel(NamedTuple):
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
        match, scores = listing.match, np.array(listing.scores, dtype=np.float64)
        ranks = sorted({piece.rank for piece in match.pieces if piece.rank <= self.top_k})
        if len(scores) and scores[0] < scores[-1]:
            scores = -scores
        tail = scores[np.array(listing.distractors, dtype=bool)][: _TAIL + 1]
        if len(tail) <= _TAIL and len(scores) >= _DEPTH:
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
        rows, counts = np.unique(np.minimum(newcomers, reach), axis=0, return_counts=True)
        shifts = [dict(zip(ranks, row, strict=True)) for row in rows.tolist()]
        return float(np.average([self._score(question, match, s) for s in shifts], weights=counts))

    def _score(self, question: Question, match: Match, shifts: dict[int, int]) -> float:
        """With so many chunks of the usual size pushed in above each rank."""
        chars, inserted = list(match.chunk_chars), 0
        for rank, shift in shifts.items():
            at = rank - 1 + inserted
            chars[at:at] = [round(fmean(match.chunk_chars))] * (shift - inserted)
            inserted = shift
        moved = [replace(p, rank=p.rank + shifts[p.rank]) for p in match.pieces if p.rank in shifts]
        pieces = tuple(piece for piece in moved if piece.rank <= self.top_k)
        crowded = Match(tuple(chars[: self.top_k]), match.target_chars, pieces)
        window = Window(question.targets, crowded, self.threshold, *self.cut[1:])
        return MEASURES[self.cut.measure](window) or 0.0


def _has_usable_scores(trials: list[Trial]) -> bool:
    """Scores must order the chunks, say more than the ranks do, and reach some distractors."""
    listings = [trial.listing for trial in trials if trial.listing]
    lists = [np.array(one.scores, dtype=np.float64) for one in listings if one.scores]
    is_listed = all(trial.listing or trial.score is None for trial in trials)
    if not (lists and is_listed) or any(np.isnan(scores).any() for scores in lists):
        return False
    directions = {a < b for scores in lists for a, b in pairwise(scores.tolist()) if a != b}
    by_rank_alone = len({s[0] for s in lists}) == len({s[1] for s in lists if len(s) > 1}) == 1
    is_deep = median(sum(listing.distractors) for listing in listings) >= _TAIL / 2
    return len(directions) == 1 and not by_rank_alone and is_deep


def _on_line(sizes: Sequence[int], scores: Floats, documents: int) -> Floats:
    """The line's value, plus each question's pull on it, whose spread is its sampling error."""
    means, edge = np.nanmean(scores, axis=1), 0.5 / scores.shape[1]
    shares = means.clip(edge, 1 - edge)
    weights = np.array([math.log(documents), 1]) @ np.linalg.pinv(np.vander(np.log(sizes), 2))
    estimate = 1 / (1 + math.exp(-weights @ np.log(shares / (1 - shares))))
    slopes = weights * estimate * (1 - estimate) / (shares * (1 - shares))
    return np.asarray(estimate + slopes @ (scores - means[:, None]))


def _require_fall(pools: list[Pool], by: float) -> None:
    (few, before), (many, after) = pools[0], pools[-1]
    if np.nanmean(before - after) <= by + TOLERANCE:
        raise RefusedError(
            f"flat: the score goes from {np.nanmean(before):.3f} to {np.nanmean(after):.3f} "
            f"between {few:,} and {many:,} documents, which shows no fall to follow"
        )
