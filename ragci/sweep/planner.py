"""What a sweep is about to do: its configurations and questions, checked before any is asked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ragci.contract import Answer, RetrievalTrace
from ragci.engine.evaluator import Configuration
from ragci.engine.parameters import require_read
from ragci.engine.provenance import resume_signature
from ragci.engine.scoring import strata_of
from ragci.errors import AdapterError, InputError, UntrustworthyError
from ragci.metrics.answers import ANSWER_METRICS, Declines
from ragci.metrics.catalog import parse_cut
from ragci.model.case import Question
from ragci.model.run import Metric, Unscored, problems_in
from ragci.model.trace import Observation, Trace, item_of
from ragci.stats.resampling import clusters
from ragci.stats.rule import Rule
from ragci.sweep.halving import FEWEST_QUESTIONS, group_ends, policy_of, shuffled
from ragci.sweep.records import Fault, Point, Variant
from ragci.sweep.worker import Worker, fault_of
from ragci.text.wording import count

MOST_POINTS = 5_000
_FEWEST_TO_SEARCH = 20
_RUNGS_FOR_REFERENCE = 4
"""Current settings outside the space are asked this many times the first rung's questions."""


@dataclass(frozen=True)
class SweepRequest:
    """What the config says of a sweep, beyond its settings."""

    space: Mapping[str, Sequence[Any]]
    current: Point
    """The swept keys as they are now."""
    fixed: Point
    """Pipeline keys that the command line sets for every configuration."""
    notes: list[str]


class SweepPlanner:
    def __init__(self, worker: Worker, request: SweepRequest) -> None:
        self.worker, self.request, self.settings = worker, request, worker.project.settings
        self.rule = Rule.of(self.settings)
        self.policy = policy_of(self.settings.sweep, self.rule.min_effect)
        self.variants: list[Variant] = []
        self.excluded: list[tuple[Point, Fault]] = []
        self._admit(grid(request.space))
        pipelines = {worker.configuration(variant.point).pipeline for variant in self.variants}
        require_read(worker.project, pipelines, request.space)
        current = self._variant({})
        twins = (v for v in self.variants if isinstance(current, Variant) and v.key == current.key)
        self.current = next(twins, current)
        self.reference = current if isinstance(current, Variant) else None
        """The current settings where the space lacks them. They are measured, but don't race."""
        if self.current in self.variants:
            self.reference = None
        first = worker.configuration(self.variants[0].point)
        self.metric = first.scoring.metrics[0]
        self._order(first)
        self.no_holdout: str | None = None
        self.search = self._split()
        """How many of the questions are the search's. The others are held out."""

    @property
    def takes_turns(self) -> bool:
        """Whether some indexes may overwrite each other."""
        configurations = {
            variant.index: self.worker.configuration(variant.point) for variant in self.variants
        }
        return sum(not configuration.independent for configuration in configurations.values()) > 1

    def check_order(self, is_parallel: bool) -> bool:
        """Whether the sweep is able to finish with one index before the next."""
        sweep = self.settings.sweep
        is_able = sweep.policy == "guarded" and sweep.budget is None and not is_parallel
        if sweep.order == "indexes" and not is_able:
            raise InputError(
                "sweep.order=indexes needs the guarded policy, no budget and no launcher."
            )
        return is_able

    def by_index(self, is_parallel: bool) -> list[list[int]]:
        """The variants of each index, the current one first, if they may be tried in that order."""
        sweep, indexes = self.settings.sweep, dict[str, list[int]]()
        for at, variant in enumerate(self.variants):
            indexes.setdefault(variant.index, []).append(at)
        rebuilt = self.takes_turns or len(indexes) > sweep.cache_indexes
        rebuilt &= self.worker.configuration(self.variants[0].point).builds
        is_wanted = sweep.order == "indexes" or (sweep.order == "auto" and rebuilt)
        if not (self.check_order(is_parallel) and is_wanted):
            return []
        current = self.current.index if isinstance(self.current, Variant) else None
        return [indexes[key] for key in sorted(indexes, key=lambda key: key != current)]

    def pointless_values(self) -> list[str]:
        """Warns of values of `top_k` that the metric can't tell apart."""
        cut, values = parse_cut(self.metric.name), self.request.space.get("adapter.query.top_k", ())
        deep = sorted(
            k for k in values if cut and not cut.in_chars and type(k) is int and k >= cut.size
        )
        if not cut or (len(deep) < 2 and not (deep and deep[0] > cut.size and len(values) > 1)):
            return []
        past = ", ".join(str(k) for k in deep if k > cut.size)
        return [
            f"{cut} looks only at the first {cut.size} chunks, so the further ones of top_k={past} "
            f"can't raise it. To see what they add, sweep on {cut.measure}@{deep[-1]}."
        ]

    def reference_questions(self) -> int:
        """Enough to place the current settings among the points, at little cost to the search."""
        if self.reference is None:
            return 0
        wanted = min(self.search, _RUNGS_FOR_REFERENCE * self.policy.first_rung)
        if (calls := self._calls_to_search()) is not None:
            wanted = min(wanted, calls // (len(self.variants) + 1), calls - self._least_calls())
        return int(wanted)

    def search_budget(self) -> int | None:
        calls = self._calls_to_search()
        return None if calls is None else calls - self.reference_questions()

    def _calls_to_search(self) -> int | None:
        """What the holdout leaves, and the extrapolation if that is no more than half."""
        sweep, questions = self.settings.sweep, len(self.ids)
        if sweep.budget is None:
            return None
        left, least = sweep.budget - 2 * (questions - self.search), self._least_calls()
        if sweep.extrapolate_to and left - 2 * questions >= max(least, left / 2):
            return left - 2 * questions
        return left

    def signature(self) -> str:
        """Equal for two sweeps where the second may reuse the first one's scores."""
        loaded = [self.worker.configuration(variant.point) for variant in self.variants]
        adapters = [configuration.project.settings.adapter for configuration in loaded]
        measure = loaded[0].scoring.metrics, self.worker.gated, self.settings.runner.repeats
        work = measure, [question.case for question in self.questions]
        return resume_signature(self.worker.project, adapters, work)

    def index_notes(self, is_parallel: bool) -> list[str]:
        """Advice for an adapter that hasn't said whether its indexes can stand side by side."""
        adapter = self.worker.configuration(self.variants[0].point).pipeline.adapter
        said = (
            self.settings.sweep.independent_indexes,
            getattr(adapter, "independent_indexes", None),
        )
        if not self.takes_turns or False in said:
            return []
        return [
            "The cache is limited to one index, since a build may overwrite the one before. So "
            f"each rung builds its indexes again{', on one worker' if is_parallel else ''}. If "
            "yours don't share storage, set sweep.independent_indexes=true."
        ]

    def _admit(self, points: Sequence[Point]) -> None:
        seen = set()
        for point in points:
            variant = self._variant(point)
            if isinstance(variant, Fault):
                self.excluded.append((point, variant))
            elif variant.key not in seen:
                seen.add(variant.key)
                self.variants.append(variant)
        if not self.variants:
            raise none_left([fault for _, fault in self.excluded], InputError)

    def _variant(self, point: Point) -> Variant | Fault:
        try:
            reason = why_invalid(self.worker.configuration(point).parameters)
        except (InputError, AdapterError) as error:
            return fault_of(error)
        return Fault("invalid", reason) if reason else self.worker.variant(point)

    def _order(self, configuration: Configuration) -> None:
        settings, metric = self.settings, self.metric
        configuration.check()
        usable = [q for q in configuration.dataset.questions if _applies(metric, q)]
        self.not_applicable = len(configuration.dataset.questions) - len(usable)
        stale = {q.case.id: q.stale for q in usable if q.stale and metric.needs == "passages"}
        self.problems = problems_in((id_, Unscored("stale", why)) for id_, why in stale.items())
        self.trustworthy = len(stale) <= settings.gate.max_missing * len(usable) + 1e-9
        usable = sorted((q for q in usable if q.case.id not in stale), key=lambda q: q.case.id)
        if not usable:
            raise InputError(
                f"{metric.name} can score no question of {settings.golden.path}. "
                "`ragci golden check` says what they lack; or set another metrics.primary."
            )
        groups = clusters(usable, settings.stats.cluster)
        order = shuffled(groups, [strata_of(question.case) for question in usable], settings.seed)
        self.questions, self.groups = [usable[at] for at in order], groups[order]
        self.ids = [question.case.id for question in self.questions]

    def _split(self) -> int:
        sweep, questions = self.settings.sweep, len(self.ids)
        wanted = sweep.holdout * questions
        if sweep.budget is not None:
            if sweep.budget < self._least_calls():
                raise InputError(
                    f"sweep.budget: {count(len(self.variants), 'configuration')} need at least "
                    f"{self._least_calls():,} calls. Raise it, or narrow the space."
                )
            # The holdout is asked twice, and may take a third of the budget.
            wanted = min(wanted, sweep.budget / 6, (sweep.budget - self._least_calls()) / 2)
        ends = group_ends(self.groups)
        search = int(ends[np.searchsorted(ends, questions - wanted - 1e-9)])
        held_groups = int((ends > search).sum())
        if not sweep.holdout:
            self.no_holdout = "sweep.holdout is 0, so the winner was chosen on every question"
        elif held_groups < self.rule.fewest_groups() or search < _FEWEST_TO_SEARCH:
            self.no_holdout = (
                f"there are too few questions{' or calls' if sweep.budget else ''} to hold any "
                f"out: that takes {self.rule.fewest_groups()} independent ones, and "
                f"{_FEWEST_TO_SEARCH} more to search on"
            )
        return questions if self.no_holdout else search

    def _least_calls(self) -> int:
        return len(self.variants) * min(FEWEST_QUESTIONS, len(self.ids))


def grid(space: Mapping[str, Sequence[Any]]) -> list[Point]:
    if math.prod(map(len, space.values())) > MOST_POINTS:
        sizes = " x ".join(
            f"{'over ' if len(values) > MOST_POINTS else ''}{min(len(values), MOST_POINTS):,} {key}"
            for key, values in space.items()
        )
        raise InputError(
            f"A sweep may have {MOST_POINTS:,} configurations, and this one has {sizes}. "
            "Take coarser steps, then sweep again around the winner."
        )
    return [dict(zip(space, values, strict=True)) for values in product(*space.values())]


def why_invalid(parameters: Mapping[str, Any]) -> str | None:
    """Checked for every adapter, because a chunker given this may never return."""
    size = parameters.get("chunk_size")
    for name in ("overlap", "chunk_overlap"):
        overlap = parameters.get(name)
        if (
            isinstance(size, int | float)
            and isinstance(overlap, int | float)
            and overlap >= size > 0
        ):
            return f"{name} ({overlap}) must be less than chunk_size ({size})"
    return None


def none_left(faults: Sequence[Fault], kind: type[Exception] | None = None) -> Exception:
    invalid = all(fault.status == "invalid" for fault in faults)
    kind = kind or (InputError if invalid else UntrustworthyError)
    reasons = list(dict.fromkeys(fault.reason for fault in faults))
    if len(reasons) == 1 and kind is InputError:
        return InputError(reasons[0])
    return kind("\n  ".join(["No configuration could be scored:", *reasons[:5]]))


def _applies(metric: Metric, question: Question) -> bool:
    if (built_in := ANSWER_METRICS.get(metric.name)) and built_in.reads == metric.reads:
        item = item_of(Observation(question, Trace(RetrievalTrace(), Answer(""))))
        return item is not None and built_in.score(item, Declines()) is not None
    return bool(question.targets) or metric.needs != "passages"
