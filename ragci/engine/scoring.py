"""From observations to results, and from results to means with their intervals and denominators."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, variance
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ragci.io.pool import concurrently
from ragci.io.secrets import excerpt
from ragci.metrics.digests import chunk_chars_of, digests_of, is_unlabelled, sizes_of
from ragci.metrics.retrieval import found_ranks
from ragci.model.case import Case
from ragci.model.protocols import Scorer
from ragci.model.run import (
    COMMON_SCORES,
    Estimate,
    Explained,
    Metric,
    Result,
    Run,
    Score,
    Summary,
    Unscored,
    Variation,
    problems_in,
)
from ragci.model.trace import Observation
from ragci.record import fingerprint
from ragci.stats.resampling import TOLERANCE, amount_interval, clusters, share_interval

# A stratum with more values than this is an id, not a way to slice.
_MOST_VALUES = 200


@dataclass(frozen=True)
class Scoring:
    primary: str
    scorers: Sequence[Scorer]
    threshold: float
    judges: Sequence[Scorer] = ()
    """Scorers that wait on a model, and so run `concurrency` questions at once."""
    concurrency: int = 1
    optional: Collection[str] = ()
    """Answer metrics that nobody asked for, so a pipeline may do without answers."""

    @cached_property
    def metrics(self) -> tuple[Metric, ...]:
        """The primary first."""
        metrics = [metric for scorer in (*self.scorers, *self.judges) for metric in scorer.metrics]
        return tuple(sorted(metrics, key=lambda metric: metric.name != self.primary))

    @property
    def needs_answers(self) -> bool:
        return any(m.needs == "answer" and m.name not in self.optional for m in self.metrics)

    def only(self, wanted: Callable[[Metric], bool]) -> "Scoring":
        """Without the scorers and judges that give no wanted metric."""
        scorers, judges = (
            [scorer for scorer in each if any(map(wanted, scorer.metrics))]
            for each in (self.scorers, self.judges)
        )
        return dataclasses.replace(self, scorers=scorers, judges=judges)

    def scored(self, observations: Iterable[Observation]) -> Iterator[tuple[Observation, Result]]:
        """Each observation with its result, in the order in which they finish."""
        if not self.judges:
            return ((seen, self._result(seen)) for seen in observations)
        judged = concurrently(self._result, observations, self.concurrency)
        return ((seen, result) for seen, result in judged if result is not None)

    def results(self, observations: Iterable[Observation]) -> Iterator[Result]:
        return (result for _, result in self.scored(observations))

    def _result(self, seen: Observation) -> Result:
        if seen.others:
            return self._mean_of([*map(self._result, (replace(seen, others=()), *seen.others))])
        question, case, match = seen.question, seen.question.case, seen.match
        values, unscored, explanations = {}, {}, {}
        for name, score in self._scores(seen):
            if isinstance(score, Unscored):
                unscored[name] = score
            elif isinstance(score, Explained):
                values[name], explanations[name] = score.value, score.explanation
            else:
                values[name] = COMMON_SCORES.get(score, score)
        return Result(
            case.id,
            question.key,
            case.question,
            question.group,
            question.documents,
            strata_of(case),
            tuple(found_ranks(question.targets, match, self.threshold)) if match else (),
            values,
            unscored,
            explanations,
            digests_of(seen),
            sizes_of(seen),
            match.chunk_text if match else None,
            forbidden=seen.forbidden,
            chunk_chars=chunk_chars_of(seen),
            near_miss=bool(match and match.near_miss),
            asked_with=_asked_with(case) if case.history or case.inputs else "",
        )

    def _scores(self, seen: Observation) -> Iterable[tuple[str, Score]]:
        if error := seen.trace.error:
            applicable = (m for m in self.metrics if seen.question.targets or m.needs != "passages")
            return [(metric.name, Unscored("pipeline", error)) for metric in applicable]
        scorers = (*self.scorers, *self.judges)
        return [score for scorer in scorers for score in scorer.score(seen).items()]

    def _mean_of(self, trials: Sequence[Result]) -> Result:
        """One question's result from its trials. It has a score only where none of them failed."""

        def by_name(field: str) -> Iterable[tuple[str, list[Any]]]:
            values = defaultdict(list)
            for name, value in (item for t in trials for item in getattr(t, field).items()):
                values[name].append(value)
            return values.items()

        unscored = {name: each[-1] for name, each in by_name("unscored")}
        amounts = {metric.name for metric in self.metrics[1:] if metric.lower_is_better}
        ranked = sorted(trials, key=lambda trial: trial.scores.get(self.primary, 0))
        typical = ranked[len(trials) // 2]
        return replace(
            typical,
            scores={name: fmean(each) for name, each in by_name("scores") if name not in unscored},
            unscored=unscored,
            forbidden=next((t.forbidden for t in trials if t.forbidden), typical.forbidden),
            trials={
                name: tuple(round(score, 12) for score in each)
                for name, each in by_name("scores")
                if name not in amounts and (len(set(each)) > 1 or name in unscored)
            },
            digests={
                name: each[0] if len(set(each)) == 1 else fingerprint(sorted(set(each)))[:8]
                for name, each in by_name("digests")
                if len(each) == len(trials) or not unscored
            },
            sizes={name: round(fmean(each)) for name, each in by_name("sizes")},
        )


def _asked_with(case: Case) -> str:
    earlier = [f"after “{turn.content}”" for turn in case.history if turn.role == "user"][-1:]
    return excerpt("; ".join([*earlier, *(f"{k}={v}" for k, v in case.inputs.items())]), 90)


def strata_of(case: Case) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for name, value in case.strata.items()
        if value is not None
    }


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


def summarise(run: Run, cluster: str, max_missing: float) -> Summary:
    results, primary = run.results, run.info.primary
    groups = clusters(results, cluster)
    slices, warnings = _slices(results)
    overall: dict[str, Estimate] = {}
    by_slice: dict[str, dict[str, Estimate]] = {name: {} for name in slices}
    for metric in run.info.metrics:
        scores = np.array([result.scores.get(metric.name, np.nan) for result in results])
        reasons = [result.unscored.get(metric.name) for result in results]
        # A metric that applies to no question is left out, and a failed call doesn't tell.
        was_tried = any(why and why.kind != "pipeline" for why in reasons)
        if metric.name == primary or was_tried or not np.isnan(scores).all():
            unscored = np.array([why is not None for why in reasons])
            overall[metric.name] = _estimate(metric, scores, groups, unscored)
            for name, at in slices.items():
                by_slice[name][metric.name] = _estimate(
                    metric, scores[at], groups[at], unscored[at]
                )
    problems = problems_in((r.id, why) for r in results for why in r.unscored.values())
    unlabelled = sum(map(is_unlabelled, results))
    # Without questions, the probes are all that the run has.
    failures = [bool(r.unscored) for r in results] or [probe.failed for probe in run.info.probes]
    has_scores = overall[primary].n > 0 or unlabelled == len(results)
    return Summary(
        run_id=run.info.id,
        primary=primary,
        questions=len(results),
        failed=len({id_ for p in problems if p.kind == "pipeline" for id_ in p.ids}),
        trustworthy=has_scores and sum(failures) <= max_missing * len(failures) + 1e-9,
        metrics=overall,
        slices=by_slice,
        problems=problems,
        variation=variation_in(run, primary),
        warnings=[*run.info.warnings, *warnings],
        unlabelled=unlabelled,
    )


def _estimate(metric: Metric, scores: Any, groups: Any, unscored: Any) -> Estimate:
    """From arrays with a value for each question. NaN marks one that has no score."""
    if not (scored := ~np.isnan(scores)).any():
        return Estimate(None, None, None, 0, int(unscored.sum()))
    method = amount_interval if metric.lower_is_better else share_interval
    low, high = method(scores[scored], groups[scored]) or (None, None)
    return Estimate(float(scores[scored].mean()), low, high, int(scored.sum()), int(unscored.sum()))


def _slices(results: Sequence[Result]) -> tuple[dict[str, list[int]], list[str]]:
    """The places of each slice's questions, and a warning for each stratum that is left out."""
    members: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at, result in enumerate(results):
        for name, value in result.strata.items():
            members[name][value].append(at)
    slices: dict[str, list[int]] = {}
    warnings = []
    for name, values in sorted(members.items()):
        if len(values) > _MOST_VALUES:
            warnings.append(f"The stratum {name!r} has {len(values):,} values, too many to show.")
        else:
            slices |= {f"{name}={value}": values[value] for value in sorted(values)}
    return slices, warnings
