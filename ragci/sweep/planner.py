"""What a sweep is about to do: its configurations and questions, checked before any is asked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ragci.contract import Answer, RetrievalTrace
from ragci.engine.evaluator import Configuration
from ragci.engine.provenance import resume_signature
from ragci.engine.scoring import strata_of
from ragci.errors import AdapterError, InputError, UntrustworthyError
from ragci.metrics.answers import ANSWER_METRICS
from ragci.metrics.catalog import parse_cut
from ragci.metrics.declines import Declines
from ragci.model.case import Question
from ragci.model.item import item_of
from ragci.model.run import Metric, Unscored, problems_in
from ragci.model.trace import Observation, Trace
from ragci.stats.groups import clusters
from ragci.stats.rule import Rule
from ragci.sweep.halving import FEWEST_QUESTIONS, policy_of
from ragci.sweep.order import grid, group_ends, search_size, shuffled, why_invalid
from ragci.sweep.records import Fault, Point, Variant
from ragci.sweep.worker import Worker, fault_of
from ragci.text.wording import count

_FEWEST_TO_SEARCH = 20


@dataclass(frozen=True)
class SweepRequest:
    """What the config says of a sweep, beyond its settings."""

    space: Mapping[str, Sequence[Any]]
    current: Point
    """The swept keys as they are now."""
    fixed: Point
    """Pipeline keys that the command line sets for every configuration."""
    shown: Callable[[Point], Point]
    """Hides a point's secrets."""
    as_arguments: Callable[[Point], list[str]]
    notes: list[str]


class SweepPlanner:
    def __init__(self, worker: Worker, request: SweepRequest) -> None:
        self.worker, self.request, self.settings = worker, request, worker.project.settings
        settings, gate = self.settings, self.settings.gate
        self.rule = Rule.of(settings)
        self.policy = policy_of(settings.sweep, gate.min_effect)
        self.variants: list[Variant] = []
        self.excluded: list[tuple[Point, Fault]] = []
        self._admit(grid(request.space))
        self.current = self._variant({})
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

    def by_index(self, is_parallel: bool) -> list[list[int]]:
        """The variants of each index, the current one first, if they may be tried in that order."""
        sweep, indexes = self.settings.sweep, dict[str, list[int]]()
        for at, variant in enumerate(self.variants):
            indexes.setdefault(variant.index, []).append(at)
        rebuilt = self.takes_turns or len(indexes) > sweep.cache_indexes
        rebuilt &= self.worker.configuration(self.variants[0].point).builds
        able = sweep.policy == "guarded" and sweep.budget is None and not is_parallel
        if sweep.order == "indexes" and not able:
            raise InputError(
                "sweep.order=indexes needs the guarded policy, no budget and no launcher."
            )
        if not able or sweep.order == "rungs" or (sweep.order == "auto" and not rebuilt):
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

    def search_budget(self) -> int | None:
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
        adapters = [own.project.settings.adapter for own in loaded]
        measure = self.metric.name, self.metric.definition, self.settings.runner.repeats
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
        search = search_size(self.groups, wanted)
        held_groups = int((group_ends(self.groups) > search).sum())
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


def none_left(faults: Sequence[Fault], kind: type[Exception] | None = None) -> Exception:
    invalid = all(fault.status == "invalid" for fault in faults)
    kind = kind or (InputError if invalid else UntrustworthyError)
    reasons = list(dict.fromkeys(fault.reason for fault in faults))
    if len(reasons) == 1 and kind is InputError:
        return InputError(reasons[0])
    return kind("\n  ".join(["No configuration could be scored:", *reasons[:5]]))


def _applies(metric: Metric, question: Question) -> bool:
    if (own := ANSWER_METRICS.get(metric.name)) and own.reads == metric.reads:
        item = item_of(Observation(question, Trace(RetrievalTrace(), Answer(""))))
        return item is not None and own.score(item, Declines()) is not None
    return bool(question.targets) or metric.needs != "passages"
