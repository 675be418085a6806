"""From a sweep's scores to its ranking: gains, failures, costs, standings and the frontier."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from ragci.model.run import Metric
from ragci.stats.resampling import TOLERANCE, Floats, Integers
from ragci.sweep.halving import STANDARD_ERRORS, standard_errors
from ragci.sweep.records import COSTS, Point, Standing, TrialScore

Costs: TypeAlias = Mapping[str, float]

# A share, and an amount. Latency differs on every run, so it needs most.
_REAL_DIFFERENCE = {"cost_usd": (0.05, 0.0), "context_chars": (0.05, 0.0), "latency_ms": (0.2, 5.0)}
_STATUSES = ("winner", "best", "tied", "beaten", "dropped", "outside", "failed", "invalid")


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


def costs_of(trials: Sequence[TrialScore]) -> dict[str, float]:
    """What a question costs: the mean, or for latency the median."""
    costs = {}
    for name in COSTS:
        if values := [trial.costs[name] for trial in trials if name in trial.costs]:
            costs[name] = median(values) if name == "latency_ms" else fmean(values)
    return costs


def costs_in(standing: Standing) -> dict[str, float]:
    return {name: cost for name in COSTS if (cost := getattr(standing, name)) is not None}


def expense(costs: Costs) -> tuple[float, float]:
    """Orders points by cost. Latency is left out, so that a seed always gives the same winner."""
    return costs.get("cost_usd", 0), costs.get("context_chars", 0)


def differing_costs(before: Costs, after: Costs) -> dict[str, tuple[float, float]]:
    """The costs that really differ, the one that decides first."""
    return {
        name: (before[name], after[name])
        for name, (share, amount) in _REAL_DIFFERENCE.items()
        if name in before and name in after
        if abs(before[name] - after[name]) > max(amount, share * max(before[name], after[name]))
    }


def is_cheaper(costs: Costs, than: Costs) -> bool:
    before, after = next(iter(differing_costs(than, costs).values()), (0, 0))
    return after < before


def standing_of(point: Point, trials: Sequence[TrialScore], rung_ends: Iterable[int]) -> Standing:
    means = [(end, _mean(t.score for t in trials[:end])) for end in rung_ends if end <= len(trials)]
    costs = costs_of(trials)
    return Standing(
        point=point,
        status="dropped",
        n=sum(trial.score is not None for trial in trials),
        unscored=sum(trial.unscored is not None for trial in trials),
        mean=_mean(trial.score for trial in trials),
        latency_ms=costs.get("latency_ms"),
        context_chars=costs.get("context_chars"),
        cost_usd=costs.get("cost_usd"),
        chunks=_mean(trial.chunks for trial in trials),
        means_by_rung=[(end, mean) for end, mean in means if mean is not None],
    )


def against_best(
    standing: Standing,
    trials: Sequence[TrialScore],
    best: Sequence[TrialScore],
    groups: Integers,
    metric: Metric,
    is_finalist: bool,
    tolerance: float,
) -> Standing:
    """With its gap to the highest-scoring point, and the status that follows from that."""
    shared = min(len(trials), len(best))
    theirs = scores_of(best[:shared])
    gaps = scores_of(trials[:shared]) - theirs
    both = ~np.isnan(gaps)
    if not both.any():
        return standing
    unit = (abs(float(theirs[both].mean())) or 1.0) if metric.lower_is_better else 1.0
    error = float(standard_errors(gaps[None, both] / unit, groups[:shared][both])[0]) * unit
    delta, margin = float(gaps[both].mean()), STANDARD_ERRORS * error
    estimate = max(0.0, float(np.nanmean(scores_of(best))) + delta)
    standing = replace(standing, delta=delta, margin=margin, estimate=estimate)
    behind = delta if metric.lower_is_better else -delta
    # The policy also drops what merely equals the leader, and that may well be cheaper.
    if behind <= margin and (is_finalist or behind < tolerance * unit):
        return replace(standing, status="tied")
    return replace(standing, status="beaten" if is_finalist else "dropped")


def merit(standing: Standing, lower_is_better: bool) -> float:
    """Higher is better, and 0 is the highest-scoring point's."""
    return round((standing.delta or 0) * (-1 if lower_is_better else 1), 12)


def in_order(standings: Iterable[Standing], metric: Metric) -> list[Standing]:
    """With the frontier marked: the winner, the tied by their cost, the others by their gap."""
    ranked = sorted(
        standings, key=lambda s: (-merit(s, metric.lower_is_better), expense(costs_in(s)))
    )
    frontier: list[Costs] = []
    for at, standing in enumerate(ranked):
        costs = costs_in(standing)
        if standing.estimate is not None and all(_saves(costs, other) for other in frontier):
            frontier.append(costs)
            ranked[at] = replace(standing, frontier=True)

    def place(standing: Standing) -> tuple[int, bool, tuple[float, float]]:
        if standing.status == "tied" and standing.frontier:
            return _STATUSES.index("tied"), False, expense(costs_in(standing))
        return _STATUSES.index(standing.status), True, (0, 0)

    return sorted(ranked, key=place)


def _saves(costs: Costs, other: Costs) -> bool:
    """Whether any of the costs is really lower than the other's."""
    return any(after < before for before, after in differing_costs(other, costs).values())


def idle_keys(points: Sequence[Point], rows: Sequence[Sequence[TrialScore]]) -> list[str]:
    """Swept keys that changed neither a score nor a context: the adapter may not read them."""
    shared = min(map(len, rows), default=0)
    idle = []
    for key in points[0] if points else ():
        outcomes: dict[str, list[object]] = {}
        for point, row in zip(points, rows, strict=True):
            rest = repr([value for other, value in point.items() if other != key])
            seen = tuple((t.score, expense(t.costs)) for t in row[:shared])
            outcomes.setdefault(rest, []).append(seen)
        varied = [alike for alike in outcomes.values() if len(alike) > 1]
        if varied and all(len(set(alike)) == 1 for alike in varied):
            idle.append(key)
    return idle


def _pipeline_failed(trial: TrialScore) -> bool:
    return trial.unscored is not None and trial.unscored.kind in ("pipeline", "stale")


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None
