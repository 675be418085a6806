"""`ragci blame`: finds the run to explain, and asks again with settings reverted."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from ragci.adapters.pipeline import constructor
from ragci.config.settings import Settings
from ragci.engine.evaluator import SHAPING_A_REPLY, Configuration, Evaluator
from ragci.engine.forecasts import estimate_cost, forecast_questions
from ragci.engine.loading import load_configuration, load_dataset, load_pipeline
from ragci.engine.project import Project
from ragci.engine.provenance import describe_run
from ragci.engine.recordings import run_path, stored_baseline
from ragci.engine.runs import LiveRun
from ragci.engine.sources import is_unchanged, with_sources
from ragci.errors import AdapterError, InputError, UntrustworthyError
from ragci.gate.blame_search import Blame, Reverts, choose_sample, sample_size
from ragci.gate.blame_words import blame_view
from ragci.gate.command import Gate
from ragci.gate.comparable import changed_settings, is_comparable, named_metrics
from ragci.gate.pairing import Pairing
from ragci.io.secrets import HIDDEN
from ragci.model.run import Metric, Result, Run
from ragci.model.run_file import read_run
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Paragraph
from ragci.stats.resampling import TOLERANCE, Floats, Integers
from ragci.stats.rule import Comparison, Paired, Rule
from ragci.text.wording import count

_ABSENT: Any = object()
_PIPELINE = ("adapter", "corpus", "llm")
_OF_THE_COMPARISON = (
    *("gate.baseline", "gate.baseline_ref", "gate.against", "gate.metrics", "gate.slices"),
    *("golden.path", "metrics.primary"),
)
# This many failures, from across the sample, show that a configuration is invalid.
_PROBE = 3


class Difference(NamedTuple):
    path: tuple[str, ...]
    wanted: Any
    current: Any


class Blamer:
    """Writes no run and no result: those of the gate stay as they are."""

    def __init__(self, project: Project) -> None:
        path = project.root / run_path(project)
        latest = read_run(path).run if path.is_file() else None
        self._gate = gate = Gate(_with_overrides_of(latest, project) if latest else project)
        self.project, source = gate.project, gate.source
        self.configuration = (
            source.configuration
            if isinstance(source, LiveRun)
            else load_configuration(self.project)
        )
        self.run = (
            latest if latest and not latest.info.unasked and self._is_current(latest) else None
        )
        self._evaluator, self._evaluations = Evaluator(project.settings.runner), 0

    @cached_property
    def _baseline(self) -> Run:
        assert self._gate.resolved.baseline is not None
        return self._gate.resolved.baseline.run

    @cached_property
    def changes(self) -> dict[str, Difference]:
        return _differences(self._baseline.info.config, self.project)

    def plan(self) -> tuple[list[str], int]:
        """The settings to revert, and the most calls that takes. It runs no merge base."""
        if (bar := self._gate.reference).baseline is None and bar.target:
            keys = [*_differences(bar.target.configured(bar.target.base).recorded, self.project)]
        else:
            keys = [*self.changes]
        calls = (len(keys) + (len(keys) > 1)) * self._sample_size(len(keys) or 1)
        calls += 0 if self.run else len(self.configuration.dataset.questions)
        return keys, calls * self.project.settings.runner.repeats

    def _sample_size(self, settings: int) -> int:
        questions = len(self.configuration.dataset.questions)
        return min(
            questions, sample_size(questions, settings, self.project.settings.blame.max_runs)
        )

    def blame(self) -> Blame:
        # Query-time settings come first, because they share one index.
        keys = sorted(self.changes, key=lambda key: ".query." not in key)
        settings, run = self.project.settings, self.run or self._full_run()
        metric, paired, comparison, results = self._what_dropped(run)
        changes = (paired.after - paired.before) * (-1 if metric.lower_is_better else 1)
        found = Blame(finding="elsewhere" if changes.mean() < -TOLERANCE else "no_drop")
        if self.changes:
            reverts = Reverts(
                paired,
                *choose_sample(changes, self._sample_size(len(keys)), settings.seed),
                lambda chosen, positions: self._scores(chosen, metric, results, positions),
                Rule.of(settings),
            )
            found = reverts.blame(keys)
        values = {
            key: {"before": _shown(change.wanted), "after": _shown(change.current)}
            for key, change in self.changes.items()
        }
        reverted = tuple(f"{key}." for key in self.changes)
        others = changed_settings(self._baseline.info, run.info, {})
        return replace(
            found,
            settings=[replace(effect, **values[effect.key]) for effect in found.settings],
            evaluations=self._evaluations * settings.runner.repeats,
            comparison=comparison,
            failed=sum(_failure(result, metric) is not None for result in results),
            unpaired=len(self._baseline.results) - len(results) if not paired.slice else 0,
            other_changes=[c for c in others if not f"{c.key}.".startswith(reverted)],
        )

    def _is_current(self, run: Run) -> bool:
        fingerprints = self.configuration.dataset.fingerprints
        return self.project.settings.gate.run is not None or (
            not _differences(run.info.config, self.project)
            and all(
                is_comparable(run.info, metric)
                for metric in named_metrics(self._gate.source.info, self.project.settings)
            )
            and fingerprints.items() <= run.info.fingerprints.items()
            and is_unchanged(self.project.root, run.info)
        )

    def _full_run(self) -> Run:
        self.project.console.note("The latest run isn't this pipeline's, so it is run first.")
        configuration, dataset = self.configuration, self.configuration.dataset
        info = describe_run(self.project, configuration.scoring.metrics, dataset.fingerprints)
        with self.project.console.progress("Questions", len(dataset.questions)) as advance:
            results = self._ask(configuration, dataset.by_id, advance)
        return Run(with_sources(info, configuration), list(results.values()))

    def _what_dropped(self, run: Run) -> tuple[Metric, Paired, Comparison, list[Result]]:
        """The first comparison that blocks, or else the primary's, and its results."""
        settings, known = self.project.settings, self.configuration.dataset.by_id
        run = Run(run.info, [result for result in run.results if result.id in known])
        # As in CI: a setting that makes the pipeline fail has hurt it.
        settings = replace(settings, gate=replace(settings.gate, count_failures=True))
        pairing = Pairing(self._gate.paired_with(run).baseline, run, settings)
        if not pairing.comparisons:
            raise UntrustworthyError("No question has a score both in the baseline and now.")
        comparison = next((c for c in pairing.comparisons if c.blocks), pairing.comparisons[0])
        column = next(c for c in pairing.columns if c.metric.name == comparison.metric)
        members = pairing.slices[comparison.slice] if comparison.slice else range(len(column.gains))
        kept = (pairing.after[at] for at in members if not np.isnan(column.gains[at]))
        paired = pairing.paired(column, comparison.slice)
        return column.metric, paired, comparison, [new for new in kept if new]

    def _scores(
        self, keys: Iterable[str], metric: Metric, results: Sequence[Result], positions: Integers
    ) -> Floats | str:
        sample = [results[at] for at in positions.tolist()]
        ids = [now.id for now in sample]
        failing = {now.id for now in sample if _failure(now, metric)}
        probe = [id_ for id_ in ids if id_ not in failing][:: len(ids) // _PROBE + 1]
        asked: dict[str, Result] = {}
        try:
            reverted = self._reverted(keys := sorted(keys))
            with self.project.console.progress(f"Reverting {', '.join(keys)}", len(ids)) as advance:
                for batch in (probe, [id_ for id_ in ids if id_ not in probe]):
                    asked |= self._ask(reverted, batch, advance)
                    failures = {
                        id_: why for id_, r in asked.items() if (why := _failure(r, metric))
                    }
                    new = [why for id_, why in failures.items() if id_ not in failing]
                    if new and len(new) >= max(len(probe), len(asked) / 2):
                        return new[0]
        except (InputError, AdapterError) as error:
            return str(error).splitlines()[-1].strip()
        # A question that fails either way is a miss either way.
        misses = failing & failures.keys()
        scores = [0.0 if id_ in misses else asked[id_].scores.get(metric.name) for id_ in ids]
        if all(score is None for score in scores):
            return f"no question got a score for {metric.name}."
        return np.array(scores, dtype=float)

    def _reverted(self, keys: Iterable[str]) -> Configuration:
        """It is scored as the current configuration is, and shares whatever else didn't change."""
        current = self.configuration
        project = _with_values(self.project, [self.changes[key] for key in keys])
        old, new = project.settings, self.project.settings
        same = (constructor(old.adapter), old.llm) == (constructor(new.adapter), new.llm)
        same &= project.answers_by_model == self.project.answers_by_model
        pipeline = current.pipeline if same else load_pipeline(project)
        dataset = current.dataset if old.corpus == new.corpus else load_dataset(project)
        configuration = Configuration(project, pipeline, dataset, current.scoring)
        configuration.check()
        return configuration

    def _ask(
        self, configuration: Configuration, ids: Iterable[str], advance: Callable[[], object]
    ) -> dict[str, Result]:
        results, questions = {}, [configuration.dataset.by_id[id_] for id_ in ids]
        for _, result in self._evaluator.evaluate(configuration, questions):
            results[result.id] = result
            self._evaluations += 1
            advance()
        return results


def _with_overrides_of(run: Run, project: Project) -> Project:
    """The project as the gate had it: where the config is older, any difference was an override."""
    root, settings = project.root, project.settings
    changes = _differences(run.info.config, project)
    if settings.gate.run is None:
        groups = (root / settings.config_dir).rglob("*") if settings.config_dir else ()
        configs = filter(Path.exists, (root / "ragci.yaml", root / "ragci.yml", *groups))
        made_at = (root / settings.runner.out).stat().st_mtime_ns
        recorded = stored_baseline(project)
        if (
            any(file.stat().st_mtime_ns >= made_at for file in configs)
            or project.typed(*_PIPELINE)
            or not is_unchanged(root, run.info)
            or (recorded and recorded.run.info.id == run.info.id)
        ):
            return project
        for section, name in (key.split(".") for key in _OF_THE_COMPARISON):
            now = project.recorded[section][name]
            then = run.info.config.get(section, {}).get(name, now)
            if then != now and not project.typed(section):
                changes[f"{section}.{name}"] = Difference((section, name), then, now)
    if not changes:
        return project
    project.console.note(f"Taking {', '.join(changes)} from {run_path(project)}.")
    if "metrics.primary" in changes:
        project = dataclasses.replace(project, primary_is_default=False)
    try:
        return _with_values(project, changes.values())
    except InputError as error:
        raise InputError(f"{error} Give `ragci blame` the gate's overrides.") from error


def _failure(result: Result, metric: Metric) -> str | None:
    why = result.unscored.get(metric.name)
    return why.reason if why and why.kind == "pipeline" else None


def _differences(wanted: Mapping[str, Any], project: Project) -> dict[str, Difference]:
    """The pipeline's settings that a stored config has other values for, by their dotted keys."""

    def walk(path: tuple[str, ...], old: Any, new: Any) -> Iterator[Difference]:
        both = isinstance(old, Mapping) and isinstance(new, Mapping)
        # Another component has other keys, so it is one setting.
        if both and old.get("_target_") == new.get("_target_"):
            for name in {**new, **old}:
                yield from walk((*path, name), old.get(name, _ABSENT), new.get(name, _ABSENT))
        elif old != new:
            yield Difference(path, old, new)

    found = [
        d for name in _PIPELINE for d in walk((name,), wanted.get(name), project.recorded[name])
    ]
    return {
        ".".join(change.path): change
        for change in found
        # Outside the adapter, a key that only one side has is a newer ragci's.
        if change.path[0] == "adapter" or _ABSENT not in (change.wanted, change.current)
        if change.path[0] != "llm"
        or (project.answers_by_model and change.path[:2][-1] in ("llm", *SHAPING_A_REPLY))
    }


def _with_values(project: Project, changes: Iterable[Difference]) -> Project:
    configs = copy.deepcopy([msgspec.to_builtins(project.settings), project.recorded])
    for (*parents, name), value, _ in changes:
        if any(mark in str(value) for mark in (HIDDEN, "${")):
            key = ".".join([*parents, name])
            raise InputError(f"{key} was a secret or a variable, and its value isn't stored.")
        for node in configs:
            section = node
            for parent in parents:
                section = section.setdefault(parent, {})
            if value is _ABSENT:
                section.pop(name, None)
            else:
                section[name] = value
    try:
        settings = msgspec.convert(configs[0], Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The stored settings can't be applied: {error}.") from error
    return dataclasses.replace(project, settings=settings, recorded=configs[1])


def _shown(value: Any) -> Any:
    return None if value is _ABSENT else value


OUTPUT = Blame


def execute(project: Project) -> Outcome:
    blamer = Blamer(project)
    blame = blamer.blame()
    return Outcome(blame, blame_view(blame, blamer.project.settings.gate.alpha))


def plan(project: Project) -> Outcome:
    blamer = Blamer(project)
    (keys, calls), configuration = blamer.plan(), blamer.configuration
    questions = islice(cycle(configuration.dataset.questions), calls)
    forecasts = list(forecast_questions(configuration, questions)) if configuration.answers else []
    return planned(
        f"up to {count(calls, 'question')} would be put to the pipeline",
        [Paragraph(f"Settings to revert: {', '.join(keys) or 'none'}.")],
        estimate_cost(project, forecasts) if forecasts else None,
        evaluations=calls,
        settings=[{"key": key} for key in keys],
    )
