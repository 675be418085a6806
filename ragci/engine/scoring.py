"""From observations to results, and from results to means with their intervals and denominators."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, variance
from typing import TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from ragci.io.pool import concurrently
from ragci.io.secrets import redact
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
from ragci.stats.resampling import (
    TOLERANCE,
    Floats,
    Integers,
    amount_interval,
    clusters,
    share_interval,
)
from ragci.text.wording import shortened

_Value = TypeVar("_Value")

_BRIEF_CHARS = 90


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

    def mean_of(self, trials: Sequence[Result]) -> Result:
        """One question's result from its trials. It has a score only where none of them failed."""
        unscored = {name: why for trial in trials for name, why in trial.unscored.items()}
        scores = _by_name(trial.scores for trial in trials)
        amounts = {metric.name for metric in self.metrics if metric.lower_is_better}
        typical = sorted(trials, key=lambda trial: trial.scores.get(self.primary, 0))[
            len(trials) // 2
        ]
        return replace(
            typical,
            scores={name: fmean(each) for name, each in scores.items() if name not in unscored},
            unscored=unscored,
            forbidden=next((t.forbidden for t in trials if t.forbidden), typical.forbidden),
            trials={
                name: tuple(round(score, 12) for score in each)
                for name, each in scores.items()
                if len(set(each)) > 1 or name in unscored
                if name not in amounts or name == self.primary
            },
            digests={
                name: each[0] if len(set(each)) == 1 else fingerprint(sorted(set(each)))[:8]
                for name, each in _by_name(trial.digests for trial in trials).items()
                if len(each) == len(trials) or not unscored
            },
            sizes={n: round(fmean(each)) for n, each in _by_name(t.sizes for t in trials).items()},
        )

    def _result(self, observation: Observation) -> Result:
        if observation.others:
            trials = replace(observation, others=()), *observation.others
            return self.mean_of([*map(self._result, trials)])
        question, match = observation.question, observation.match
        values: dict[str, float] = {}
        unscored: dict[str, Unscored] = {}
        explanations: dict[str, str] = {}
        for name, score in self._scores(observation).items():
            if type(score) is float:
                values[name] = COMMON_SCORES.get(score, score)
            elif isinstance(score, Unscored):
                unscored[name] = score
            elif isinstance(score, Explained):
                values[name], explanations[name] = score.value, score.explanation
            else:
                values[name] = score
        return Result(
            question.case.id,
            question.key,
            question.case.question,
            question.group,
            question.documents,
            strata_of(question.case),
            tuple(found_ranks(question.targets, match, self.threshold)) if match else (),
            values,
            unscored,
            explanations,
            digests_of(observation),
            sizes_of(observation),
            match.chunk_text if match else None,
            forbidden=observation.forbidden,
            chunk_chars=chunk_chars_of(observation),
            near_miss=bool(match and match.near_miss),
            asked_with=_asked_with(question.case),
        )

    def _scores(self, observation: Observation) -> Mapping[str, Score]:
        if error := observation.trace.error:
            has_passages = bool(observation.question.targets)
            applicable = [m.name for m in self.metrics if has_passages or m.needs != "passages"]
            return dict.fromkeys(applicable, Unscored("pipeline", error))
        scores: dict[str, Score] = {}
        for scorer in (*self.scorers, *self.judges):
            scores.update(scorer.score(observation))
        return scores


def _by_name(mappings: Iterable[Mapping[str, _Value]]) -> dict[str, list[_Value]]:
    values: dict[str, list[_Value]] = {}
    for name, value in (item for mapping in mappings for item in mapping.items()):
        values.setdefault(name, []).append(value)
    return values


def _asked_with(case: Case) -> str:
    if not case.history and not case.inputs:
        return ""
    earlier = [f"after “{turn.content}”" for turn in case.history if turn.role == "user"][-1:]
    parts = [*earlier, *(f"{name}={value}" for name, value in case.inputs.items())]
    return shortened(redact(" ".join("; ".join(parts).split())), _BRIEF_CHARS)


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
