"""A run's means, each with its interval and its denominator."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, variance

import numpy as np

from ragci.metrics.digests import is_unlabelled
from ragci.model.run import Estimate, Metric, Result, Run, Summary, Variation, problems_in
from ragci.stats.groups import amount_interval, clusters, share_interval
from ragci.stats.resampling import TOLERANCE, Floats, Integers


def variation_in(run: Run, metric: str) -> Variation | None:
    """None where each question was asked once."""
    scored, repeats = [r for r in run.results if metric in r.scores], run.info.repeats
    if repeats < 2 or not scored:
        return None
    varying = [result.trials[metric] for result in scored if metric in result.trials]
    unequal = sum(abs(a - b) > TOLERANCE for trials in varying for a in trials for b in trials)
    return Variation(
        metric=metric,
        repeats=repeats,
        questions=len(scored),
        varying=len(varying),
        disagreement=unequal / (repeats * (repeats - 1) * len(scored)),
        variance=fmean([*map(variance, varying), *[0.0] * (len(scored) - len(varying))]),
    )


def flips_anyway(old: Result, new: Result, metric: str, baseline_repeats: int) -> bool:
    """Whether the question varies by itself, and the two runs' trials of it overlap.

    One that was steady over the baseline's trials, and varies only now, has really changed.
    """
    if metric not in old.trials and (baseline_repeats > 1 or metric not in new.trials):
        return False
    if metric not in old.scores or metric not in new.scores:
        return False
    before, after = (result.trials.get(metric, [result.scores[metric]]) for result in (old, new))
    return min(before) <= max(after) + TOLERANCE and min(after) <= max(before) + TOLERANCE


# A stratum with more values than this is an id, not a way to slice.
MOST_VALUES = 200


def summarise(run: Run, cluster: str, max_missing: float) -> Summary:
    results, primary = run.results, run.info.primary
    groups = clusters(results, cluster)
    slices, warnings = _slices(results)
    overall: dict[str, Estimate] = {}
    by_slice: dict[str, dict[str, Estimate]] = {name: {} for name in slices}
    for metric in run.info.metrics:
        scores = np.array([result.scores.get(metric.name, np.nan) for result in results])
        unscored = np.array([metric.name in result.unscored for result in results])
        tried = any(
            r.unscored[metric.name].kind != "pipeline" for r in results if metric.name in r.unscored
        )
        if np.isnan(scores).all() and metric.name != primary and not tried:
            continue
        overall[metric.name] = estimate(metric, scores, groups, int(unscored.sum()))
        for name, members in slices.items():
            by_slice[name][metric.name] = estimate(
                metric, scores[members], groups[members], int(unscored[members].sum())
            )
    problems = problems_in(
        (result.id, why) for result in results for why in result.unscored.values()
    )
    unlabelled = sum(map(is_unlabelled, results))
    # Without questions, the probes are all that the run has.
    failures = [bool(r.unscored) for r in results] or [probe.failed for probe in run.info.probes]
    return Summary(
        run_id=run.info.id,
        primary=primary,
        questions=len(results),
        failed=len({id_ for p in problems if p.kind == "pipeline" for id_ in p.ids}),
        trustworthy=(overall[primary].n > 0 or (unlabelled == len(results)))
        and sum(failures) <= max_missing * len(failures) + 1e-9,
        metrics=overall,
        slices=by_slice,
        problems=problems,
        variation=variation_in(run, primary),
        warnings=[*run.info.warnings, *warnings],
        unlabelled=unlabelled,
    )


def estimate(metric: Metric, scores: Floats, groups: Integers, unscored: int = 0) -> Estimate:
    """NaN marks a question that has no score."""
    scored = ~np.isnan(scores)
    if not scored.any():
        return Estimate(None, None, None, 0, unscored)
    method = amount_interval if metric.lower_is_better else share_interval
    low, high = method(scores[scored], groups[scored]) or (None, None)
    return Estimate(float(scores[scored].mean()), low, high, int(scored.sum()), unscored)


def _slices(results: Sequence[Result]) -> tuple[dict[str, list[int]], list[str]]:
    members: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at, result in enumerate(results):
        for name, value in result.strata.items():
            members[name][value].append(at)
    slices: dict[str, list[int]] = {}
    warnings = []
    for name, values in sorted(members.items()):
        if len(values) > MOST_VALUES:
            warnings.append(f"The stratum {name!r} has {len(values):,} values, too many to show.")
        else:
            slices |= {f"{name}={value}": values[value] for value in sorted(values)}
    return slices, warnings
