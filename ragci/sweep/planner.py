"""What a sweep is about to do: its search space, variants and questions, checked beforehand."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import QuotedString
from msgspec import json
from omegaconf import OmegaConf

from ragci.config.layers import nested
from ragci.config.overrides import Override, read_override
from ragci.config.settings import Settings, flatten
from ragci.contract import Answer, RetrievalTrace
from ragci.engine.parameters import require_read
from ragci.engine.project import Project
from ragci.engine.provenance import resume_signature
from ragci.engine.scoring import strata_of
from ragci.errors import AdapterError, InputError, RagciError
from ragci.io.files import write_text
from ragci.io.secrets import hidden, remember_config
from ragci.metrics.answers import ANSWER_METRICS, Declines
from ragci.metrics.catalog import parse_cut
from ragci.model.case import Question
from ragci.model.run import Metric, Unscored
from ragci.model.trace import Observation, Trace, item_of
from ragci.stats.resampling import TOLERANCE, clusters
from ragci.stats.rule import Rule
from ragci.sweep.halving import FEWEST_QUESTIONS, Policy, Race, group_ends, shuffled
from ragci.sweep.records import Point, Standing
from ragci.sweep.worker import Fault, Variant, Worker
from ragci.text.wording import count

_MOST_POINTS = 5_000
_OF_THE_PIPELINE = re.compile(r"(adapter|llm)(\..+)?|corpus\.path|experiment")
_FEWEST_TO_SEARCH = 20
# Current settings outside the space are asked this many times the first rung's questions.
_RUNGS_FOR_CURRENT = 4


def read_space(project: Project, params: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The config's space and the command line's, or else the adapter's own.

    On the command line several values replace a key's, and one value pins it.
    """
    composer = project.composer
    config, spec = composer.config()
    written: Any = OmegaConf.to_container(config.sweep.space)
    space = {}
    for key, values in flatten({**params, **written}):
        if isinstance(values, str):
            values = _values(read_override(f"{key}={values}", sweeping=True))
        if values is not None:
            space[key.lstrip("+")] = values if isinstance(values, list) else [values]
    swept = {override.key: _values(override) for override in composer.swept}
    kinds = {"index": spec.index_time_params, "query": spec.query_time_params}
    declared = {f"adapter.{kind}.{p.name}": list(p.values) for kind in kinds for p in kinds[kind]}
    space = (space | swept) or dict(declared)
    for override in composer.fixed:
        if override.key in space and override.prefix == "~":
            del space[override.key]
        elif override.key in space and override.key not in swept:
            space[override.key] = [override.value]
    for key, values in space.items():
        _check_axis(key, values, project.settings)
    if declared:
        untyped = [key for key in space if not project.is_typed(key)]
        for warning in composer.check_parameters(untyped):
            project.console.warn(warning)
    return space


def _check_axis(key: str, values: list[Any], settings: Settings) -> None:
    if not values:
        raise InputError(f"{key} has no values to try.")
    if not _OF_THE_PIPELINE.fullmatch(key):
        raise InputError(
            f"{key} can't be swept. A sweep compares pipelines by one measure, so it varies "
            "adapter, adapter.*, corpus.path, experiment and llm.*."
        )
    for name, judge in settings.judge.items():
        if key == "llm.model" and not judge.get("model"):
            raise InputError(
                f"llm.model can't be swept while the judge {name} uses it too. Give the judge "
                f"a model of its own: judge.{name}.model={settings.llm['model']}."
            )
        if key.startswith("llm") and key != "llm.model":
            raise InputError(f"{key} can't be swept, because the judge {name} uses it too.")


def _values(override: Override) -> list[Any]:
    if not override.is_sweep:
        return [override.value]
    if override.parsed.is_interval_sweep() or override.text.startswith("glob("):
        raise InputError(f"{override.key}: list the values, as a,b,c or range(start,stop,step).")
    try:
        return [*map(_plain, islice(override.parsed.sweep_iterator(), _MOST_POINTS + 1))]
    except ValueError as error:
        raise InputError(f"{override.key}={override.text}: {error}.") from error


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def grid(space: Mapping[str, list[Any]]) -> list[Point]:
    if math.prod(map(len, space.values())) > _MOST_POINTS:
        sizes = " x ".join(
            f"{'over ' if len(values) > _MOST_POINTS else ''}"
            f"{min(len(values), _MOST_POINTS):,} {key}"
            for key, values in space.items()
        )
        raise InputError(
            f"A sweep may have {_MOST_POINTS:,} configurations, and this one has {sizes}. "
            "Take coarser steps, then sweep again around the winner."
        )
    return [dict(zip(space, values, strict=True)) for values in product(*space.values())]


def current_point(project: Project, keys: Mapping[str, Any]) -> Point:
    values, choices = dict(flatten(project.recorded)), project.composer.choices
    return shown({key: values.get(key) if "." in key else choices.get(key) for key in keys})


def to_adopt(project: Project, winner: Point) -> Point:
    """The winner, with the parameters that the command line set for every point."""
    kinds, fixed = ("adapter.index.", "adapter.query."), project.composer.fixed
    return {o.key: o.value for o in fixed if o.key.startswith(kinds) and o.prefix != "~"} | winner


def shown(point: Point) -> Point:
    """Without secrets."""
    remember_config(point)
    return dict(hidden(point))


def write_experiment(path: Path, point: Point) -> None:
    """A secret is written as `???`, so that Hydra asks for it and no pipeline gets asterisks."""
    safe = {key: value if value == point[key] else "???" for key, value in shown(point).items()}
    content = nested({key: value for key, value in safe.items() if "." in key})
    # A group's choice goes in `defaults`, where it can stand beside keys of that group.
    if choices := [{key: value} for key, value in point.items() if "." not in key]:
        content = {"defaults": choices} | content
    write_text(path, f"# @package _global_\n{OmegaConf.to_yaml(content)}")


def label(point: Point) -> str:
    settings = [f"{name}={value}" for name, value in in_brief(point).items()]
    return " ".join(settings) or "the current settings"


def in_brief(point: Point) -> dict[str, str]:
    """Each value as text, by the shortest names that tell the keys apart."""
    names = [key.rpartition(".")[2] if key.count(".") > 1 else key for key in point]
    if len(set(names)) < len(names):
        names = list(point)
    return dict(zip(names, map(value_text, point.values()), strict=True))


def value_text(value: object) -> str:
    return value if isinstance(value, str) else json.encode(value).decode()


class Plan:
    """A sweep's variants and questions. Of the shuffled `ids`, `searched` precede `held`."""

    def __init__(self, worker: Worker, space: dict[str, list[Any]], is_parallel: bool) -> None:
        self.worker, self.space, self.is_parallel = worker, space, is_parallel
        self.project, self.settings = worker.project, worker.project.settings
        sweep = self.settings.sweep
        tolerance = self.settings.gate.min_effect / 2
        self.policy = Policy(sweep.policy, sweep.first_rung, sweep.eta, tolerance)
        self.may_go_by_index = sweep.policy == "guarded" and not (sweep.budget or is_parallel)
        if sweep.order == "indexes" and not self.may_go_by_index:
            raise InputError(
                "sweep.order=indexes needs the guarded policy, no budget and no launcher."
            )
        self._load_variants()
        self._order_questions()
        self._hold_out()
        self._share_budget()

    def race(self) -> Race[Variant]:
        return Race(self.policy, self.groups[: len(self.searched)], self._search_budget)

    def signature(self) -> str:
        """Equal for two sweeps where the second may reuse the first one's scores."""
        adapters = [configuration.project.settings.adapter for configuration in self._loaded]
        measure = self.first.scoring.metrics, self.worker.gated, self.settings.runner.repeats
        work = measure, [question.case for question in self.questions]
        return resume_signature(self.project, adapters, work)

    def label_of(self, variant: Variant) -> Point:
        """Its point as a report may show it."""
        return shown(variant.point) if variant.point else current_point(self.project, self.space)

    def index_advice(self) -> Iterator[str]:
        """For an adapter that hasn't said whether its indexes can stand side by side."""
        declared = getattr(self.first.pipeline.adapter, "independent_indexes", None)
        if self.takes_turns and False not in (self.settings.sweep.independent_indexes, declared):
            yield (
                "The cache is limited to one index, since a build may overwrite the one before. So "
                f"each rung builds its indexes again{', on one worker' if self.is_parallel else ''}"
                ". If yours don't share storage, set sweep.independent_indexes=true."
            )

    def pointless_values(self) -> Iterator[str]:
        """Warns of values of `top_k` that the metric can't tell apart."""
        cut, values = parse_cut(self.metric.name), self.space.get("adapter.query.top_k", [])
        if cut is None or cut.in_chars or len(values) < 2:
            return
        if deep := sorted(k for k in values if type(k) is int and k > cut.size):
            yield (
                f"{cut} looks only at the first {cut.size} chunks, so the further ones of "
                f"top_k={', '.join(map(str, deep))} can't raise it. To see what they add, sweep on "
                f"{cut.measure}@{deep[-1]}."
            )

    def _load_variants(self) -> None:
        loaded = [(point, self._variant(point)) for point in grid(self.space)]
        self.variants = list(dict.fromkeys(v for _, v in loaded if isinstance(v, Variant)))
        self.invalid = [
            Standing(point=shown(point), status=fault.status, reason=fault.reason)
            for point, fault in loaded
            if isinstance(fault, Fault)
        ]
        if not self.variants:
            raise none_left(InputError, (standing.reason or "" for standing in self.invalid))
        self._loaded = [self.worker.configuration(variant.point) for variant in self.variants]
        self.first = self._loaded[0]
        """The first variant's configuration, for what all of them share."""
        self.metric = self.worker.gated[0]
        require_read(self.project, {each.pipeline for each in self._loaded}, self.space)
        shared = {each.index_key for each in self._loaded if not each.independent}
        self.takes_turns = len(shared) > 1
        """Whether some indexes may overwrite each other."""
        current = self._variant({})
        self.current = next((variant for variant in self.variants if variant == current), current)
        is_outside = current not in self.variants
        self.outside = [current] if isinstance(current, Variant) and is_outside else []
        """The current settings where the space lacks them. They are measured, but don't race."""
        self.measured = self.variants + self.outside

    def _variant(self, point: Point) -> Variant | Fault:
        try:
            parameters = self.worker.configuration(point).parameters
        except (InputError, AdapterError) as error:
            return Fault.of(error)
        # Checked for every adapter, because a chunker given this may never return.
        sizes = {
            name: value for name, value in parameters.items() if isinstance(value, int | float)
        }
        for name in ("overlap", "chunk_overlap"):
            if sizes.get(name, 0) >= sizes.get("chunk_size", 0) > 0:
                limit = f"chunk_size ({sizes['chunk_size']})"
                return Fault("invalid", f"{name} ({sizes[name]}) must be less than {limit}")
        return self.worker.variant(point)

    def _order_questions(self) -> None:
        settings, metric = self.settings, self.metric
        self.first.check()
        every = self.first.dataset.questions
        usable = [question for question in every if _applies(metric, question)]
        self.not_applicable = len(every) - len(usable)
        on_passages = usable if metric.needs == "passages" else []
        self.stale = {q.case.id: Unscored("stale", q.stale) for q in on_passages if q.stale}
        self.trustworthy = len(self.stale) <= settings.gate.max_missing * len(usable) + TOLERANCE
        usable = sorted((q for q in usable if q.case.id not in self.stale), key=lambda q: q.case.id)
        if not usable:
            raise InputError(
                f"{metric.name} can score no question of {settings.golden.path}. "
                "`ragci golden check` says what they lack; or set another metrics.primary."
            )
        groups = clusters(usable, settings.stats.cluster)
        order = shuffled(groups, [strata_of(question.case) for question in usable], settings.seed)
        self.questions, self.groups = [usable[at] for at in order], groups[order]
        self.ids = [question.case.id for question in self.questions]
        self._least_calls = len(self.variants) * min(FEWEST_QUESTIONS, len(self.ids))

    def _hold_out(self) -> None:
        sweep = self.settings.sweep
        budget = sweep.budget or math.inf
        if budget < self._least_calls:
            raise InputError(
                f"sweep.budget: {count(len(self.variants), 'configuration')} need at least "
                f"{self._least_calls:,} calls. Raise it, or narrow the space."
            )
        # The holdout is asked twice, and may take a third of the budget.
        wanted = min(sweep.holdout * len(self.ids), budget / 6, (budget - self._least_calls) / 2)
        earliest = len(self.ids) - wanted - TOLERANCE
        split, *held_groups = [end for end in group_ends(self.groups) if end >= earliest]
        fewest_groups = Rule.of(self.settings).fewest_groups()
        self.no_holdout = ""
        """Why nothing is held out."""
        if not sweep.holdout:
            self.no_holdout = "sweep.holdout is 0, so the winner was chosen on every question"
        elif len(held_groups) < fewest_groups or split < _FEWEST_TO_SEARCH:
            self.no_holdout = (
                f"there are too few questions{' or calls' if sweep.budget else ''} to hold any "
                f"out: that takes {fewest_groups} independent ones, and {_FEWEST_TO_SEARCH} more "
                "to search on"
            )
        if self.no_holdout:
            split = len(self.ids)
        self.searched, self.held = self.ids[:split], self.ids[split:]

    def _share_budget(self) -> None:
        """The holdout is served first, and the extrapolation if it takes no more than half."""
        sweep = self.settings.sweep
        calls = (sweep.budget or math.inf) - 2 * len(self.held)
        if sweep.extrapolate_to and calls - 2 * len(self.ids) >= max(self._least_calls, calls / 2):
            calls -= 2 * len(self.ids)
        wanted = math.inf if sweep.policy == "grid" else _RUNGS_FOR_CURRENT * sweep.first_rung
        wanted = min(wanted, calls / len(self.measured), calls - self._least_calls)
        self.outside_questions = int(min(wanted, len(self.searched))) if self.outside else 0
        """Enough to place the current settings among the points, at little cost to the search."""
        self._search_budget = calls - self.outside_questions


def none_left(kind: type[RagciError], reasons: Iterable[str]) -> RagciError:
    distinct = list(dict.fromkeys(reasons))
    if len(distinct) == 1 and kind is InputError:
        return InputError(distinct[0])
    return kind("\n  ".join(["No configuration could be scored:", *distinct[:5]]))


def _applies(metric: Metric, question: Question) -> bool:
    if (built_in := ANSWER_METRICS.get(metric.name)) and built_in.reads == metric.reads:
        item = item_of(Observation(question, Trace(RetrievalTrace(), Answer(""))))
        return item is not None and built_in.score(item, Declines()) is not None
    return bool(question.targets) or metric.needs != "passages"
