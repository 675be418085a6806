"""`ragci blame`: finds the run to explain, and asks again with settings and files reverted."""

import copy
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from ragci.adapters.pipeline import constructor
from ragci.config.settings import Settings
from ragci.engine.evaluator import SHAPING_A_REPLY, Configuration, Evaluator
from ragci.engine.loading import load_configuration, load_dataset, load_pipeline
from ragci.engine.project import Project
from ragci.engine.provenance import is_unchanged, with_sources
from ragci.engine.recordings import run_path, stored_baseline
from ragci.engine.runs import LiveRun, estimate_cost, forecast_questions
from ragci.errors import AdapterError, InputError, UntrustworthyError
from ragci.gate.against import MergeBaseError, ask_in_checkout
from ragci.gate.blame_search import Blame, Reverts, blame_view, choose_sample, sample_size
from ragci.gate.command import Gate
from ragci.gate.comparable import changed_settings, is_comparable, named_metrics
from ragci.gate.pairing import Column, Pairing
from ragci.gate.parts import positions_by_name
from ragci.gate.sources import ABSENT, MOST_SHOWN, FileChange, changed_files, version_of
from ragci.gate.verdict import decide
from ragci.io import git
from ragci.io.files import STATE_DIR
from ragci.io.secrets import HIDDEN
from ragci.model.run import Metric, Result, Run, RunInfo
from ragci.model.run_file import read_run
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Paragraph
from ragci.stats.resampling import TOLERANCE, Floats, Integers
from ragci.stats.rule import Paired, Rule, compare_family
from ragci.text.wording import count

_ABSENT: Any = object()
_PIPELINE = ("adapter", "corpus", "llm")
_OF_THE_COMPARISON = (
    *("gate.baseline", "gate.baseline_ref", "gate.against", "gate.metrics", "gate.slices"),
    *("golden.path", "metrics.primary"),
)
# This many failures, from across the sample, show that a configuration is invalid.
_TRIAL_QUESTIONS = 3
_GROWING = {
    "context_growth": "context_chars",
    "cost_growth": "cost_usd",
    "latency_growth": "latency_ms",
}
_UNREAD = (
    "in a copy of the project, the pipeline didn't read the copy's file. Open it by a relative "
    "path, or by one that starts at `__file__`."
)
_ALLOWED = Metric("no_forbidden_document", "1")


class Difference(NamedTuple):
    path: tuple[str, ...]
    wanted: Any
    current: Any


class Subject(NamedTuple):
    """The scores that are to be explained."""

    metric: Metric
    paired: Paired
    results: list[Result]
    blocks: bool


class Blamer:
    """Writes no run and no result, and never touches a file of the user's."""

    def __init__(self, project: Project) -> None:
        path = project.root / run_path(project)
        latest = read_run(path).run if path.is_file() else None
        self._taken = _overrides_of(latest, project) if latest else {}
        self._gate = Gate(_as_the_gate_had_it(project, self._taken))
        self.project, source = self._gate.project, self._gate.source
        self.configuration = (
            source.configuration
            if isinstance(source, LiveRun)
            else load_configuration(self.project, gated=True)
        )
        self._latest = latest if latest and self._is_current(latest) else None
        self._evaluator, self._evaluations = Evaluator(project.settings.runner), 0
        self._settings: dict[str, Difference] = {}
        self._files: dict[str, FileChange] = {}
        self._unread: set[FileChange] = set()

    def plan(self) -> tuple[list[str], int]:
        """What would be reverted, and the most calls that takes. It runs no merge base."""
        reference, root = self._gate.reference, self.project.root
        now = self._latest.info if self._latest else self._info()
        if reference.baseline:
            self._find_changes(reference.baseline.run.info, now)
            keys = [*self._settings, *self._files]
        else:
            assert reference.target is not None
            base = reference.target.base
            keys = [*_differences(reference.target.configured(base).recorded, self.project)]
            keys += [f"file {n}" for n in sorted(git.changed_since(root, base) & now.files.keys())]
        calls = (len(keys) + (len(keys) > 1)) * self._sample_size(len(keys) or 1)
        calls += 0 if self._latest else len(self.configuration.dataset.questions)
        return keys, calls * self.project.settings.runner.repeats

    def blame(self) -> Blame:
        settings, known = self.project.settings, self.configuration.dataset.by_id
        run = self._latest or self._full_run()
        run = Run(run.info, [_with_rule_score(r) for r in run.results if r.id in known])
        self._baseline = baseline = self._gate.paired_with(run).baseline
        # As in CI: a setting that makes the pipeline fail has hurt it.
        counting = replace(settings, gate=replace(settings.gate, count_failures=True))
        metric, paired, results, blocks = subject = _subject(Pairing(baseline, run, counting))
        self._find_changes(baseline.info, run.info)
        # Query-time settings come first, because they share one index.
        keys = [*sorted(self._settings, key=lambda key: ".query." not in key), *self._files]
        gains = (paired.after - paired.before) * (-1 if metric.lower_is_better else 1)
        found = Blame(finding="elsewhere" if gains.mean() < -TOLERANCE else "no_drop")
        if keys:
            sample = choose_sample(gains, self._sample_size(len(keys)), settings.seed)
            measure = partial(self._scores, subject)
            found = Reverts(paired, *sample, measure, Rule.of(settings)).blame(keys)
        changes = changed_settings(baseline.info, run.info, {}, self.project.root)
        values = {change.key: (change.before, change.after) for change in changes}
        values |= {key: (_shown(d.wanted), _shown(d.current)) for key, d in self._settings.items()}
        reverted = (*(f"{key}." for key in keys), "adapter.file contents")
        return replace(
            found,
            settings=[
                replace(effect, before=values[effect.key][0], after=values[effect.key][1])
                for effect in found.settings
            ],
            evaluations=self._evaluations * settings.runner.repeats,
            comparison=compare_family([paired], Rule.of(settings))[0],
            blocks=blocks,
            failed=sum(_failure(result, metric) is not None for result in results),
            unpaired=len(baseline.results) - len(results) if not paired.slice else 0,
            other_changes=[c for c in changes if not f"{c.key}.".startswith(reverted)],
        )

    def _find_changes(self, before: RunInfo, now: RunInfo) -> None:
        self._settings = _differences(before.config, self.project)
        # A file that only one side reads goes with the code or the setting that names it.
        named = {*map(str, chain(*self._settings.values()))}
        self._files = {
            f"file {file.name}": file
            for file in changed_files(before, now, self.project.root)[:MOST_SHOWN]
            if file.before != ABSENT or not (file.name.endswith(".py") or file.name in named)
            if file.name in now.files or file.after == ABSENT
        }

    def _sample_size(self, settings: int) -> int:
        questions = len(self.configuration.dataset.questions)
        most = sample_size(questions, settings, self.project.settings.blame.max_runs)
        return min(questions, most)

    def _is_current(self, run: Run) -> bool:
        fingerprints = self.configuration.dataset.fingerprints
        gated = named_metrics(self._gate.source.info, self.project.settings)
        return self.project.settings.gate.run is not None or (
            not run.info.unasked
            and not _differences(run.info.config, self.project)
            and all(is_comparable(run.info, metric) for metric in gated)
            and fingerprints.items() <= run.info.fingerprints.items()
            and is_unchanged(self.project.root, run.info)
        )

    def _info(self) -> RunInfo:
        return with_sources(self._gate.source.info, self.configuration)

    def _full_run(self) -> Run:
        self.project.console.note("The latest run isn't this pipeline's, so it is run first.")
        ids = self.configuration.dataset.by_id
        with self.project.console.progress("Questions", len(ids)) as advance:
            results = self._ask(self.configuration, ids, advance)
        return Run(self._info(), list(results.values()))

    def _scores(self, subject: Subject, keys: Iterable[str], positions: Integers) -> Floats | str:
        """The sample's scores with these changes reverted, or why that can't be run."""
        keys, metric = sorted(keys), subject.metric
        sample = [subject.results[at] for at in positions.tolist()]
        ids = [now.id for now in sample]
        failing = {now.id for now in sample if _failure(now, metric)}
        trial = [id_ for id_ in ids if id_ not in failing][:: len(ids) // _TRIAL_QUESTIONS + 1]
        batches = trial, [id_ for id_ in ids if id_ not in trial]
        is_in_copy = not self._files.keys().isdisjoint(keys)
        asked: dict[str, Result] = {}
        try:
            for results in self._in_copy(keys, ids) if is_in_copy else self._here(keys, batches):
                asked |= results
                failures = {i: why for i, r in asked.items() if (why := _failure(r, metric))}
                new = [why for id_, why in failures.items() if id_ not in failing]
                if new and len(new) >= max(len(trial), len(asked) / 2):
                    return new[0]
        except (InputError, AdapterError, MergeBaseError) as error:
            return str(error).splitlines()[-1].strip()
        # A question that fails either way is a miss either way.
        misses = failing & failures.keys()
        scores = [0.0 if id_ in misses else asked[id_].scores.get(metric.name) for id_ in ids]
        if all(score is None for score in scores):
            return f"no question got a score for {metric.name}."
        return np.array(scores, dtype=float)

    def _here(self, keys: list[str], batches: Sequence[list[str]]) -> Iterator[dict[str, Result]]:
        """It is scored as the current configuration is, and shares whatever else didn't change."""
        current = self.configuration
        project = _with_values(self.project, [self._settings[key] for key in keys])
        old, new = project.settings, self.project.settings
        same = (constructor(old.adapter), old.llm) == (constructor(new.adapter), new.llm)
        same &= project.answers_by_model == self.project.answers_by_model
        pipeline = current.pipeline if same else load_pipeline(project)
        dataset = current.dataset if old.corpus == new.corpus else load_dataset(project)
        reverted = Configuration(project, pipeline, dataset, current.scoring)
        reverted.check()
        label, total = f"Reverting {', '.join(keys)}", sum(map(len, batches))
        with self.project.console.progress(label, total) as advance:
            for batch in batches:
                yield self._ask(reverted, batch, advance)

    def _in_copy(self, keys: list[str], ids: list[str]) -> Iterator[dict[str, Result]]:
        """Another process asks, in a temporary copy of the working tree with the files reverted."""
        root, configuration = self.project.root, self.configuration
        top, (commit, edited, untracked) = git.top_folder(root), git.working_tree(root)
        reverted = [self._files[key] for key in keys if key in self._files]
        old = {root.folder / file.name: self._old_content(file) for file in reverted}
        # A checkout is lent the other untracked files anyway.
        corpus = (root.folder / (self.project.settings.corpus.path or STATE_DIR)).resolve()
        new = [file for file in untracked if file.suffix == ".py" or file.is_relative_to(corpus)]
        files = {
            file: file.read_bytes() if file.exists() else None
            for file in (*edited, *new)
            if not file.is_dir()
        }
        changes = self._taken | {key: self._settings[key] for key in keys if key in self._settings}
        point = {key: d.wanted for key, d in changes.items() if d.path[0] in _PIPELINE}
        _with_values(self.project, [changes[key] for key in point])
        if commit is None or any(value is _ABSENT for value in point.values()):
            raise InputError("That takes a commit, and settings that the baseline had too.")
        self.project.console.note(f"Reverting {', '.join(keys)} in a temporary copy.")
        by_path = {Path(os.path.relpath(f, top)).as_posix(): c for f, c in (files | old).items()}
        cases = [configuration.dataset.by_id[id_].case for id_ in ids]
        info, seen = ask_in_checkout(
            self.project, commit, cases, configuration.answers, by_path, point
        )
        self._evaluations += len(ids)
        if len(keys) == 1 and (file := reverted[0]).before not in (
            ABSENT,
            info.files.get(file.name),
        ):
            self._unread.add(file)
            raise InputError(_UNREAD)
        results = configuration.scoring.results(seen)
        yield {result.id: _with_rule_score(result) for result in results}

    def _old_content(self, file: FileChange) -> bytes | None:
        if file in self._unread:
            raise InputError(_UNREAD)
        if file.before == ABSENT:
            return None
        content = version_of(self.project.root, file.name, file.before, self._baseline.info.commit)
        if content is None:
            raise InputError("git has no copy of it as the baseline had it.")
        return content

    def _ask(
        self, configuration: Configuration, ids: Iterable[str], advance: Callable[[], object]
    ) -> dict[str, Result]:
        results, questions = {}, [configuration.dataset.by_id[id_] for id_ in ids]
        for _, result in self._evaluator.evaluate(configuration, questions):
            results[result.id] = _with_rule_score(result)
            self._evaluations += 1
            advance()
        return results


def _subject(pairing: Pairing) -> Subject:
    """The first thing that the gate blocks on, or else the primary metric."""
    blocking = [(*found, True) for found in _blocking(pairing)]
    for column, name, members, blocks in [*blocking, (pairing.columns[0], None, None, False)]:
        everyone = range(len(column.gains)) if members is None else members
        if at := [at for at in everyone if not np.isnan(column.gains[at])]:
            metric = column.metric
            scores = column.before[at], column.after[at], pairing.groups[at]
            paired = Paired(*scores, metric.name, name, metric.lower_is_better)
            return Subject(metric, paired, [*filter(None, (pairing.after[i] for i in at))], blocks)
    raise UntrustworthyError("No question has a score both in the baseline and now.")


def _blocking(pairing: Pairing) -> Iterator[tuple[Column, str | None, Sequence[int] | None]]:
    """Scores that block. Where only some questions do, their name and positions follow."""
    columns = {metric.name: pairing.column(metric) for metric in pairing.run.info.metrics}
    for c in pairing.comparisons:
        if c.blocks:
            yield columns[c.metric], c.slice, pairing.slices[c.slice] if c.slice else None
    documents = positions_by_name(result.documents for result in pairing.tagged)
    for part in pairing.collapsed:
        members = (documents if part.kind == "document" else pairing.slices)[part.name]
        yield columns[part.metric], part.name, members
    for finding in decide(pairing).findings:
        if finding.severity != "block":
            continue
        members = [at for at, old in enumerate(pairing.before) if old.id in finding.questions]
        name = _GROWING.get(finding.kind, finding.kind.removeprefix("limit:"))
        if name in columns:
            yield columns[name], None, None
        elif finding.kind == "forbidden_documents":
            column = pairing.column(_ALLOWED)
            column = dataclasses.replace(column, before=np.ones(len(column.after)))
            yield column, "the questions that got one", members
        elif finding.kind == "must_pass":
            fallen = (c for c in pairing.columns if not set(members).isdisjoint(c.worse))
            yield from ((column, "the must_pass questions that fell", members) for column in fallen)


def _with_rule_score(result: Result) -> Result:
    """Keeping to `forbidden_documents` as a score, so that a leak is explained as a drop is."""
    if result.forbidden is None:
        return result
    return replace(result, scores=result.scores | {_ALLOWED.name: float(not result.forbidden)})


def _overrides_of(run: Run, project: Project) -> dict[str, Difference]:
    """What the gate was given: where the config is older than its run, any difference."""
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
            return {}
        for section, name in (key.split(".") for key in _OF_THE_COMPARISON):
            now = project.recorded[section][name]
            then = run.info.config.get(section, {}).get(name, now)
            if then != now and not project.typed(section):
                changes[f"{section}.{name}"] = Difference((section, name), then, now)
    return changes


def _as_the_gate_had_it(project: Project, changes: Mapping[str, Difference]) -> Project:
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
