"""From a sweep's scores to its ranking: gains, failures, standings and the held-out comparison."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cmp_to_key
from statistics import fmean, median

import numpy as np
from msgspec.structs import replace

from ragci.model.run import Metric
from ragci.stats.resampling import TOLERANCE, Floats, Integers
from ragci.stats.rule import Comparison, Paired, Rule, compare_family
from ragci.sweep.halving import STANDARD_ERRORS, standard_errors
from ragci.sweep.records import Point, Standing, TrialScore

# A share, and an amount. Latency differs on every run, so it needs most.
_REAL_DIFFERENCE = {"cost_usd": (0.05, 0.0), "context_chars": (0.05, 0.0), "latency_ms": (0.2, 5.0)}
_STATUSES = ("winner", "tied", "beaten", "dropped", "failed", "invalid")


def scores_of(trials: Iterable[TrialScore]) -> Floats:
    """NaN where there is none."""
    return np.array([trial.score for trial in trials], dtype=np.float64)


def gains_of(rows: Sequence[Sequence[TrialScore]], metric: Metric) -> Floats:
    """Higher is better, and amounts are relative to the best mean. They only serve to rank.

    Failing on a question must not pay, so it ranks as a miss. A judge's failure ranks as the
    others' mean on that question.
    """
    scores = np.array([scores_of(row) for row in rows])
    absent = np.isnan(scores)
    usual = np.where(absent, 0, scores).sum(axis=0) / np.maximum(1, (~absent).sum(axis=0))
    worst = np.where(absent, 0, scores).max(axis=0) if metric.lower_is_better else 0.0
    failed = np.array([[_pipeline_failed(trial) for trial in row] for row in rows])
    scores = np.where(failed, worst, np.where(absent, usual, scores))
    if metric.lower_is_better:
        return -scores / (float(np.abs(scores.mean(axis=1)).min()) or 1.0)
    return scores


def why_failed(trials: Sequence[TrialScore], questions: int, max_missing: float) -> str | None:
    """A configuration is out once a run on all `questions` could no longer be trusted."""
    reasons = Counter(trial.unscored.reason for trial in trials if trial.unscored)
    if reasons.total() > min(max_missing * questions + TOLERANCE, len(trials) / 2):
        commonest = reasons.most_common(1)[0][0]
        return f"no score on {reasons.total():,} of {len(trials):,} questions: {commonest}"
    if len(trials) == questions and all(trial.score is None for trial in trials):
        return "the metric applies to none of the questions"
    return None


def expense(trials: Sequence[TrialScore]) -> tuple[float, float]:
    """Settles ties. Latency is left out, so that a seed always gives the same winner."""
    return _mean(m.cost_usd for m in trials) or 0, _mean(m.context_chars for m in trials) or 0


def standing(point: Point, trials: Sequence[TrialScore], rung_ends: Iterable[int]) -> Standing:
    latencies = [trial.latency_ms for trial in trials if trial.latency_ms is not None]
    means = [(end, _mean(m.score for m in trials[:end])) for end in rung_ends if end <= len(trials)]
    return Standing(
        point=point,
        status="dropped",
        n=sum(trial.score is not None for trial in trials),
        unscored=sum(trial.unscored is not None for trial in trials),
        mean=_mean(trial.score for trial in trials),
        latency_ms=median(latencies) if latencies else None,
        context_chars=_mean(trial.context_chars for trial in trials),
        cost_usd=_mean(trial.cost_usd for trial in trials),
        chunks=_mean(trial.chunks for trial in trials),
        means_by_rung=[(end, mean) for end, mean in means if mean is not None],
    )


def against_winner(
    own: Standing,
    trials: Sequence[TrialScore],
    winners: Sequence[TrialScore],
    groups: Integers,
    metric: Metric,
    is_finalist: bool,
    tolerance: float,
) -> Standing:
    shared = min(len(trials), len(winners))
    theirs = scores_of(winners[:shared])
    gaps = scores_of(trials[:shared]) - theirs
    both = ~np.isnan(gaps)
    if not both.any():
        return own
    unit = (abs(float(theirs[both].mean())) or 1.0) if metric.lower_is_better else 1.0
    error = float(standard_errors(gaps[None, both] / unit, groups[:shared][both])[0]) * unit
    delta, margin = float(gaps[both].mean()), STANDARD_ERRORS * error
    behind = delta if metric.lower_is_better else -delta
    # The policy also drops what merely equals the leader, and that may well be cheaper.
    if behind <= margin and (is_finalist or behind < tolerance * unit):
        return replace(own, status="tied", delta=delta, margin=margin)
    return replace(own, status="beaten" if is_finalist else "dropped", delta=delta, margin=margin)


def in_order(standings: Iterable[Standing], metric: Metric) -> list[Standing]:
    """The winner, then the tied with the cheapest first, then the others by their gap."""

    def rank(own: Standing) -> tuple[float, ...]:
        return _STATUSES.index(own.status), (own.delta or 0) * (1 if metric.lower_is_better else -1)

    ranked = sorted(standings, key=rank)
    tied = [own for own in ranked if own.status == "tied"]
    tied.sort(key=cmp_to_key(lambda a, b: bool(saving(b, a)) - bool(saving(a, b))))
    return [*ranked[:1], *tied, *ranked[1 + len(tied) :]]


def saving(own: Standing, other: Standing) -> str | None:
    """The first cost in which the two really differ, if that is in favour of `own`."""
    for name in _REAL_DIFFERENCE:
        ours, theirs = getattr(own, name), getattr(other, name)
        if ours is not None and theirs is not None and differ(name, ours, theirs):
            return name if ours < theirs else None
    return None


def differ(cost: str, one: float, other: float) -> bool:
    share, amount = _REAL_DIFFERENCE[cost]
    return abs(one - other) > max(amount, share * max(one, other))


def on_holdout(
    current: Sequence[TrialScore],
    winner: Sequence[TrialScore],
    groups: Integers,
    metric: Metric,
    rule: Rule,
) -> Comparison | None:
    """The gate's comparison. A failure never helps the winner: its own count against it."""
    before, after = scores_of(current), scores_of(winner)
    failed = np.array([_pipeline_failed(trial) for trial in winner])
    after = np.where(failed, before if metric.lower_is_better else 0.0, after)
    both = ~np.isnan(before + after)
    if not both.any():
        return None
    paired = Paired(
        before[both], after[both], groups[both], metric.name, None, metric.lower_is_better
    )
    return compare_family([paired], rule)[0]


def idle_keys(points: Sequence[Point], rows: Sequence[Sequence[TrialScore]]) -> list[str]:
    """Swept keys that changed neither a score nor a context: the adapter may not read them."""
    shared = min(map(len, rows), default=0)
    idle = []
    for key in points[0] if points else ():
        outcomes: dict[str, list[object]] = {}
        for point, row in zip(points, rows, strict=True):
            rest = repr([value for other, value in point.items() if other != key])
            seen = tuple((m.score, m.context_chars, m.cost_usd) for m in row[:shared])
            outcomes.setdefault(rest, []).append(seen)
        varied = [own for own in outcomes.values() if len(own) > 1]
        if varied and all(len(set(own)) == 1 for own in varied):
            idle.append(key)
    return idle


def _pipeline_failed(trial: TrialScore) -> bool:
    return trial.unscored is not None and trial.unscored.kind in ("pipeline", "stale")


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None
