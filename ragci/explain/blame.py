"""`ragci blame`: finds the run to explain, and asks again with settings and files reverted."""

import copy
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from math import nan
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ragci.adapters.pipeline import constructor
from ragci.config.settings import Settings, flatten
from ragci.engine.evaluator import SHAPING_A_REPLY, Configuration, Evaluator
from ragci.engine.loading import load_configuration, load_dataset, load_pipeline
from ragci.engine.project import Project
from ragci.engine.provenance import is_unchanged, with_sources
from ragci.engine.recordings import run_path, stored_baseline
from ragci.engine.runs import LiveRun, estimate_cost, forecast_questions
from ragci.errors import AdapterError, InputError, UntrustworthyError
from ragci.explain.blame_search import Blame, Reverts, blame_view, sample_size
from ragci.gate.against import MergeBaseError, ask_in_checkout
from ragci.gate.command import Gate
from ragci.gate.comparable import is_comparable, named_metrics
from ragci.gate.finding import Finding
from ragci.gate.pairing import Pairing
from ragci.gate.parts import slices_of
from ragci.gate.setting_changes import (
    ABSENT,
    MOST_SHOWN,
    SettingChange,
    changed_files,
    changed_settings,
    version_of,
)
from ragci.gate.verdict import findings_of
from ragci.io import git
from ragci.io.files import STATE_DIR
from ragci.io.secrets import HIDDEN
from ragci.model.run import Metric, Result, Run, RunInfo
from ragci.model.run_file import read_run
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Paragraph
from ragci.stats.resampling import Floats, Integers
from ragci.stats.rule import Paired, Rule, compare_family
from ragci.text.wording import count

OUTPUT = Blame
_UNSET = "(unset)"
_PIPELINE = ("adapter", "corpus", "llm")
_OF_THE_COMPARISON = (
    "gate.baseline",
    "gate.baseline_ref",
    "gate.against",
    "gate.metrics",
    "gate.slices",
    "golden.path",
    "metrics.primary",
)
_UNREAD = (
    "in a copy of the project, the pipeline didn't read the copy's file. Open it by a relative "
    "path, or by one that starts at `__file__`."
)
_TRIAL_QUESTIONS = 3
"""This many failures, from across the sample, show that a configuration is invalid."""
_ALLOWED = Metric("no_forbidden_document", "1")
"""Keeping to `forbidden_documents` as a score, so that a leak is explained as a drop is."""


def execute(project: Project) -> Outcome:
    blamer = Blamer(project)
    blame = blamer.blame()
    return Outcome(blame, blame_view(blame, blamer.project.settings.gate.alpha))


def plan(project: Project) -> Outcome:
    """What would be reverted, and the most calls that takes. It runs no merge base."""
    blamer = Blamer(project)
    reference, configuration = blamer.gate.reference, blamer.configuration
    now = blamer.info()
    if reference.baseline:
        keys = [*blamer.changes_since(reference.baseline.run.info, now)]
    else:
        assert reference.target is not None
        base = reference.target.base
        keys = [*_differences(reference.target.configured(base).recorded, blamer.project)]
        keys += [f"file {n}" for n in sorted(git.changed_since(project.root, base) & {*now.files})]
    questions = configuration.dataset.questions
    size = sample_size(len(questions), len(keys) or 1, project.settings.blame.max_runs)
    # Several changes may also be reverted all at once.
    calls = size * (len(keys) + 1 if len(keys) > 1 else len(keys))
    if not blamer.latest:
        calls += len(questions)
    calls *= project.settings.runner.repeats
    asked = islice(cycle(questions), calls if configuration.answers else 0)
    forecasts = list(forecast_questions(configuration, asked))
    return planned(
        f"up to {count(calls, 'question')} would be put to the pipeline",
        [Paragraph(f"Settings to revert: {', '.join(keys) or 'none'}.")],
        estimate_cost(project, forecasts) if forecasts else None,
        evaluations=calls,
        settings=[{"key": key} for key in keys],
    )


class Blamer:
    """Writes no run and no result, and never touches a file of the user's."""

    def __init__(self, project: Project) -> None:
        path = project.root / run_path(project)
        latest = read_run(path).run if path.is_file() else None
        self._taken = _overrides_of(latest.info, project) if latest else {}
        if self._taken:
            project.console.note(f"Taking {', '.join(self._taken)} from {run_path(project)}.")
            try:
                project = _with_values(project, self._taken)
            except InputError as error:
                raise InputError(f"{error} Give `ragci blame` the gate's overrides.") from error
        self.gate = Gate(project)
        self.project, source = self.gate.project, self.gate.source
        if isinstance(source, LiveRun):
            self.configuration = source.configuration
        else:
            self.configuration = load_configuration(self.project, gated=True)
        self.latest = latest if latest and self._is_current(latest.info) else None
        self._evaluator = Evaluator(project.settings.runner)
        self._calls = 0
        self._unread: set[str] = set()
        """Files that a copy of the project was seen not to read, so no more calls go on them."""

    def _is_current(self, info: RunInfo) -> bool:
        gated = named_metrics(self.gate.source.info, self.project.settings)
        return self.project.settings.gate.run is not None or (
            not info.unasked
            and not _differences(info.config, self.project)
            and all(is_comparable(info, metric) for metric in gated)
            and self.configuration.dataset.fingerprints.items() <= info.fingerprints.items()
            and is_unchanged(self.project.root, info)
        )

    def info(self) -> RunInfo:
        """Of the run to explain."""
        if self.latest:
            return self.latest.info
        return with_sources(self.gate.source.info, self.configuration)

    def changes_since(self, before: RunInfo, now: RunInfo) -> dict[str, SettingChange]:
        """What can be reverted. Query-time settings come first, because they share one index."""
        settings = list(_differences(before.config, self.project).values())
        settings.sort(key=lambda change: ".query." not in change.key)
        named = {str(change.after) for change in settings}
        # A file that only one side reads goes with the code or the setting that names it.
        files = [
            SettingChange(f"file {file.key}", file.before, file.after)
            for file in changed_files(before, now, self.project.root)[:MOST_SHOWN]
            if file.before != ABSENT or not (file.key.endswith(".py") or file.key in named)
            if file.key in now.files or file.after == ABSENT
        ]
        return {change.key: change for change in (*settings, *files)}

    def blame(self) -> Blame:
        settings, known = self.project.settings, self.configuration.dataset.by_id
        if self.latest:
            results = [result for result in self.latest.results if result.id in known]
        else:
            self.project.console.note("The latest run isn't this pipeline's, so it is run first.")
            results = self._ask(self.configuration, "Questions", [*known])
        run, rule = Run(self.info(), results), Rule.of(settings)
        baseline = self.gate.paired_with(run).baseline
        # As in CI: a setting that makes the pipeline fail has hurt it.
        counting = replace(settings, gate=replace(settings.gate, count_failures=True))
        paired, results, blocks = _subject(Pairing(baseline, run, counting))
        changes = self.changes_since(baseline.info, run.info)

        def measure(keys: frozenset[str], positions: Integers) -> Floats | str:
            reverted = {key: changes[key] for key in sorted(keys)}
            sample = [results[at] for at in positions.tolist()]
            return self._scores(reverted, baseline.info.commit, paired.metric, sample)

        size = sample_size(len(known), len(changes) or 1, settings.blame.max_runs)
        found = Reverts(paired, size, measure, rule).blame([*changes])
        listed = changed_settings(baseline.info, run.info, {}, self.project.root)
        # A file is shown as the gate lists it: by its changed lines, where it can be.
        shown = changes | {c.key: c for c in listed if c.key.startswith("file ")}
        reverted = tuple(f"{key}." for key in changes)
        return replace(
            found,
            settings=[
                replace(e, before=_or_none(shown[e.key].before), after=_or_none(shown[e.key].after))
                for e in found.settings
            ],
            evaluations=self._calls * settings.runner.repeats,
            comparison=compare_family([paired], rule)[0],
            blocks=blocks,
            failed=sum(_failure(result, paired.metric) is not None for result in results),
            unpaired=0 if paired.slice else len(baseline.results) - len(results),
            other_changes=[c for c in listed if not f"{c.key}.".startswith(reverted)],
        )

    def _scores(
        self,
        reverted: dict[str, SettingChange],
        commit: str | None,
        metric: str,
        sample: list[Result],
    ) -> Floats | str:
        """The sample's scores with these changes reverted, or why that can't be run."""
        ids = [result.id for result in sample]
        failing = {result.id for result in sample if _failure(result, metric)}
        trial = [id_ for id_ in ids if id_ not in failing][:: len(ids) // _TRIAL_QUESTIONS + 1]
        label = f"Reverting {', '.join(reverted)}"
        asked: dict[str, Result] = {}
        try:
            if any(key.startswith("file ") for key in reverted):
                self.project.console.note(f"{label} in a temporary copy.")
                ask, batches = partial(self._ask_in_copy, reverted, commit), [ids]
            else:
                ask = partial(self._ask, self._configured(reverted), label)
                batches = [trial, [id_ for id_ in ids if id_ not in trial]]
            for batch in batches:
                asked |= {result.id: result for result in ask(batch)}
                new = (_failure(r, metric) for r in asked.values() if r.id not in failing)
                reasons = [reason for reason in new if reason]
                if reasons and len(reasons) >= max(len(trial), len(asked) / 2):
                    return reasons[0]
        except (InputError, AdapterError, MergeBaseError) as error:
            return str(error).splitlines()[-1].strip()
        # A question that fails either way is a miss either way.
        misses = {id_ for id_ in failing if _failure(asked[id_], metric)}
        scores = np.array([0.0 if id_ in misses else _score(asked[id_], metric) for id_ in ids])
        return f"no question got a score for {metric}." if np.isnan(scores).all() else scores

    def _configured(self, reverted: dict[str, SettingChange]) -> Configuration:
        """It is scored as the current configuration is, and shares whatever else didn't change."""
        current, project = self.configuration, _with_values(self.project, reverted)
        old, new = project.settings, self.project.settings
        same = (constructor(old.adapter), old.llm) == (constructor(new.adapter), new.llm)
        same &= project.answers_by_model == self.project.answers_by_model
        pipeline = current.pipeline if same else load_pipeline(project)
        dataset = current.dataset if old.corpus == new.corpus else load_dataset(project)
        configuration = Configuration(project, pipeline, dataset, current.scoring)
        configuration.check()
        return configuration

    def _ask(self, configuration: Configuration, label: str, ids: Sequence[str]) -> list[Result]:
        results, questions = [], [configuration.dataset.by_id[id_] for id_ in ids]
        with self.project.console.progress(label, len(ids)) as advance:
            for _, result in self._evaluator.evaluate(configuration, questions):
                results.append(result)
                self._calls += 1
                advance()
        return results

    def _ask_in_copy(
        self, reverted: dict[str, SettingChange], old_commit: str | None, ids: Sequence[str]
    ) -> list[Result]:
        """Another process asks, in a temporary copy of the working tree with the files reverted."""
        project, root, configuration = self.project, self.project.root, self.configuration
        commit, edited, untracked = git.working_tree(root)
        old = {
            key.removeprefix("file "): change.before
            for key, change in reverted.items()
            if key.startswith("file ")
        }
        if not self._unread.isdisjoint(old):
            raise InputError(_UNREAD)
        settings = {k: c for k, c in (self._taken | reverted).items() if k.startswith(_PIPELINE)}
        point = {key: _stored_value(change) for key, change in settings.items()}
        if commit is None or _UNSET in point.values():
            raise InputError("That takes a commit, and settings that the baseline had too.")
        # A checkout is lent the other untracked files anyway.
        corpus = (root.folder / (project.settings.corpus.path or STATE_DIR)).resolve()
        new = [file for file in untracked if file.suffix == ".py" or file.is_relative_to(corpus)]
        files = {
            f: f.read_bytes() if f.exists() else None for f in (*edited, *new) if not f.is_dir()
        }
        for name, digest in old.items():
            content = version_of(root, name, digest, old_commit)
            if content is None and digest != ABSENT:
                raise InputError("git has no copy of it as the baseline had it.")
            files[root.folder / name] = content
        top = git.top_folder(root)
        by_path = {Path(os.path.relpath(f, top)).as_posix(): text for f, text in files.items()}
        cases = [configuration.dataset.by_id[id_].case for id_ in ids]
        info, seen = ask_in_checkout(project, commit, cases, configuration.answers, by_path, point)
        self._calls += len(ids)
        unread = {name for name in old if old[name] not in (ABSENT, info.files.get(name))}
        if unread and len(reverted) == 1:
            self._unread |= unread
            raise InputError(_UNREAD)
        return list(configuration.scoring.results(seen))


def _subject(pairing: Pairing) -> tuple[Paired, list[Result], bool]:
    """What to explain: the first scores that the gate blocks on, or else the primary's.

    Returns those scores, their results, and whether this change alone would block.
    """
    metrics = {metric.name: metric for metric in pairing.run.info.metrics}
    blocking = [finding for finding in findings_of(pairing) if finding.severity == "block"]
    # Drops come first. A rule may rest on one question or on a cost, and point at another change.
    blocking.sort(key=lambda finding: finding.kind not in ("drop", "more_declines", "collapse"))
    for finding in [*blocking, Finding("primary", "note", "", metric=pairing.named[0].name)]:
        if finding.kind == "forbidden_documents":
            after = np.array([_score(new, _ALLOWED.name) if new else nan for new in pairing.after])
            metric, before = _ALLOWED, np.ones(len(after))
        elif finding.metric in metrics:
            column = pairing.column(metrics[finding.metric])
            metric, before, after = column.metric, column.before, column.after
        else:
            continue
        ids = set(finding.questions)
        at = [
            n
            for n, r in enumerate(pairing.tagged)
            if finding.part in ("", *r.documents, *slices_of(r.strata)) or r.id in ids
            if not np.isnan(before[n] + after[n])
        ]
        if at:
            scores = before[at], after[at], pairing.groups[at]
            paired = Paired(*scores, metric.name, finding.part or None, metric.lower_is_better)
            results = [*filter(None, (pairing.after[n] for n in at))]
            return paired, results, finding.is_red and finding.kind != "decay"
    raise UntrustworthyError("No question has a score both in the baseline and now.")


def _or_none(value: Any) -> Any:
    return None if value == _UNSET else value


def _score(result: Result, metric: str) -> float:
    if metric == _ALLOWED.name and result.forbidden is not None:
        return float(not result.forbidden)
    return result.scores.get(metric, nan)


def _failure(result: Result, metric: str) -> str | None:
    why = result.unscored.get(metric)
    return why.reason if why and why.kind == "pipeline" else None


def _overrides_of(info: RunInfo, project: Project) -> dict[str, SettingChange]:
    """What the gate was given: where the config is older than its run, any difference."""
    root, settings = project.root, project.settings
    changes = _differences(info.config, project)
    if settings.gate.run is not None:
        return changes
    groups = (root / settings.config_dir).rglob("*") if settings.config_dir else ()
    configs = filter(Path.exists, (root / "ragci.yaml", root / "ragci.yml", *groups))
    made_at = (root / settings.runner.out).stat().st_mtime_ns
    recorded = stored_baseline(project)
    if (
        any(file.stat().st_mtime_ns >= made_at for file in configs)
        or project.typed(*_PIPELINE)
        or not is_unchanged(root, info)
        or (recorded and recorded.run.info.id == info.id)
    ):
        return {}
    then, now = dict(flatten(info.config)), dict(flatten(project.recorded))
    for key in _OF_THE_COMPARISON:
        if then.get(key, now[key]) != now[key] and not project.typed(key.partition(".")[0]):
            changes[key] = SettingChange(key, then[key], now[key])
    return changes


def _differences(stored: Mapping[str, Any], project: Project) -> dict[str, SettingChange]:
    """The pipeline's settings for which a stored config has other values."""

    def walk(key: str, old: Any, new: Any) -> Iterator[SettingChange]:
        names = {**new, **old} if isinstance(old, Mapping) and isinstance(new, Mapping) else {}
        # Another component has other keys, so it is one setting. So is what no dotted key can name.
        is_nameable = all(isinstance(name, str) and "." not in name for name in names)
        if names and is_nameable and old.get("_target_") == new.get("_target_"):
            for name in names:
                yield from walk(f"{key}.{name}", old.get(name, _UNSET), new.get(name, _UNSET))
        # Outside the adapter, a key that only one side has is a newer ragci's.
        elif old != new and (key.startswith("adapter") or _UNSET not in (old, new)):
            yield SettingChange(key, old, new)

    def matters(key: str) -> bool:
        section, *names = key.split(".")
        shapes_a_reply = not names or names[0] in SHAPING_A_REPLY
        return section != "llm" or (project.answers_by_model and shapes_a_reply)

    found = [c for key in _PIPELINE for c in walk(key, stored.get(key), project.recorded[key])]
    return {change.key: change for change in found if matters(change.key)}


def _stored_value(change: SettingChange) -> Any:
    if any(mark in str(change.before) for mark in (HIDDEN, "${")):
        raise InputError(f"{change.key} was a secret or a variable, and its value isn't stored.")
    return change.before


def _with_values(project: Project, changes: Mapping[str, SettingChange]) -> Project:
    """The project with each of these settings as it was before."""
    configs = copy.deepcopy([msgspec.to_builtins(project.settings), project.recorded])
    for key, change in changes.items():
        *parents, name = key.split(".")
        for section in configs:
            for parent in parents:
                section = section.setdefault(parent, {})
            section[name] = _stored_value(change)
            if change.before == _UNSET:
                del section[name]
    try:
        settings = msgspec.convert(configs[0], Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The stored settings can't be applied: {error}.") from error
    is_default = project.primary_is_default and "metrics.primary" not in changes
    return dataclasses.replace(
        project, settings=settings, recorded=configs[1], primary_is_default=is_default
    )
