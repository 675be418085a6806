"""The steps of `ragci gate`, around the pure functions of `ragci.gate`."""

import dataclasses
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.runs import LiveRun, source_of_run
from ragci.engine.scoring import strata_of
from ragci.errors import InputError, UntrustworthyError
from ragci.gate.acceptance import Acceptance
from ragci.gate.advice import (
    command,
    offering_to_accept,
    offering_to_record,
    why_unacceptable,
)
from ragci.gate.against import MergeBaseError, MergeBaseRun, MergeBaseRunner
from ragci.gate.changes import at_equal_budget, compare_runs
from ragci.gate.comparable import (
    changed_settings,
    incomparable_settings,
    why_incomparable,
)
from ragci.gate.decide import decide, status_of
from ragci.gate.early_stop import EarlyStop
from ragci.gate.finding import Recording, baseline_name
from ragci.gate.origin import find_decay
from ragci.gate.pairing import expand_slices
from ragci.gate.records import Decision, Diff
from ragci.gate.reference import Bar, find_bar, lacks_a_gated_metric, with_bar_moves
from ragci.gate.target import TargetBranch
from ragci.gate.upgrading import upgraded_baseline
from ragci.io import git
from ragci.metrics.answers import SQUAD_METRICS
from ragci.metrics.catalog import full_name
from ragci.model.run import Metric, Run
from ragci.model.run_file import StoredRun
from ragci.stats.rule import Verdict


class NoVerdictError(UntrustworthyError):
    """The gate can't compare. The last reason leads to the commands that would let it."""

    def __init__(self, reasons: list[str], next_steps: list[str]) -> None:
        super().__init__(" ".join(reasons))
        self.reasons, self.next_steps = reasons, next_steps


class GateResult(NamedTuple):
    decision: Decision
    diff: Diff
    stored: StoredRun


class Gate:
    """Building one raises all that stands against a comparison, before any question is asked."""

    def __init__(self, project: Project) -> None:
        self.bar = bar = find_bar(project)
        if bar.acceptance and bar.target and project.settings.gate.against:
            self._load(bar)
            if not self._has_the_target_improved(bar.target, bar.acceptance):
                return
            why = f"The pipeline on {bar.target.ref} has improved since, or is unknown as it was."
            self.bar = bar = find_bar(project, f"{why} Look at the new figures and accept again.")
        self._load(bar)

    def _load(self, bar: Bar) -> None:
        project, baseline = bar.project, bar.baseline
        if baseline is None and project.settings.gate.against is None:
            absent = f"There is no baseline at {baseline_name(project)}."
            raise NoVerdictError([absent, "Record one:"], [command(project, "baseline")])
        if baseline:
            project = dataclasses.replace(project, baseline_metrics=baseline.run.info.metrics)
        try:
            self.project, self.source = project, source_of_run(project)
        except InputError as error:
            if bar.target and not bar.acceptance and lacks_a_gated_metric(bar):
                advice = f"{bar.target.ref} gates on it. To drop it, run `ragci accept reason=...`."
                raise InputError(f"{error} {advice}") from error
            raise
        self.gated = gated_metrics(project, self.source.metrics)
        strata = [result.strata for result in baseline.run.results] if baseline else []
        if baseline:
            self._refuse_another_measurement()
            if reasons := why_incomparable(baseline.run.info, self.gated):
                advice, step = self._how_to_score_again()
                raise NoVerdictError([*reasons, advice], [step])
        if (slices := project.settings.gate.slices) and self.source.dataset:
            strata += [strata_of(question.case) for question in self.source.dataset.questions]
            expand_slices(slices, strata)

    @property
    def baseline(self) -> Recording:
        return self.bar.baseline or self._merge_base.recording

    @cached_property
    def _merge_base(self) -> MergeBaseRun:
        assert self.bar.target is not None
        return self._run_of(self.bar.target.base, any(metric.timed for metric in self.gated))

    def _run_of(self, commit: str, timed: bool = False) -> MergeBaseRun:
        return MergeBaseRunner(self.project, self.source).run(commit, timed)

    def _has_the_target_improved(self, target: TargetBranch, acceptance: Acceptance) -> bool:
        """An acceptance from before that would let the branch give the gain away too."""
        then, settings = acceptance.merge_base, self.project.settings
        if then == target.base or settings.dry_run:
            return False
        if then is None or git.commit_of(self.project.root, then) is None:
            return True
        try:
            old, new = (self._run_of(commit).recording.run for commit in (then, target.base))
        except UntrustworthyError:
            return True
        change = decide(old, new, self.gated, settings.gate, settings.stats, settings.seed)
        return any(c.verdict == Verdict.IMPROVED for c in change.comparisons)

    def decide(self) -> GateResult:
        # The other side comes first, so that nothing this side writes can reach it.
        other_side = self._merge_base if self.bar.baseline is None else None
        if other_side:
            self._refuse_another_measurement()
        settings = self.project.settings
        gate, threshold = settings.gate, settings.metrics.threshold
        baseline = upgraded_baseline(self.project, self.baseline, self.gated, self.source.dataset)
        stop = None
        if isinstance(self.source, LiveRun):
            if gate.early_stop:
                stop = EarlyStop(baseline, self.gated, self.source.questions, settings)
            run = (stored := self.source.run(stop)).run
            if other_side and other_side.is_fresh:
                run = Run(replace(run.info, job=baseline.info.job), run.results)
        else:
            run = (stored := self.source.run()).run
        decision = decide(baseline, run, self.gated, gate, settings.stats, settings.seed)
        decision = stop.conclude(decision) if stop else decision
        notes = [*decision.notes, *(f"Warning: {warning}" for warning in stored.run.info.warnings)]
        notes += other_side.notes if other_side else []
        if (primary := self.gated[0].name) in SQUAD_METRICS:
            notes.append(
                f"{primary} scores a right answer lower the longer it is. answer_recall doesn't; "
                "to gate on it, set metrics.primary: answer_recall and run `ragci baseline`."
            )
        blocking = {c.metric for c in decision.comparisons if c.verdict == Verdict.REGRESSION}
        diff = compare_runs(
            baseline,
            stored,
            [metric for metric in self.gated if metric.name in blocking] or self.gated[:1],
            threshold,
            count_failures=gate.count_failures,
            trust_baseline=gate.baseline_ref is not None,
        )
        rows = {row.id: row for row in diff.questions if row.change == "worse"}
        decision = replace(
            decision,
            notes=notes,
            changed_settings=changed_settings(
                baseline.info, stored.run.info, self.project.recorded, self.project.root
            ),
            worse=[
                replace(c, cause=rows[c.id].cause, detail=rows[c.id].detail) for c in decision.worse
            ],
            causes=diff.causes,
            collapsed=diff.collapsed,
            gain_costs=[
                replace(c, at_equal_budget=at_equal_budget(baseline, stored, c.metric, threshold))
                for c in decision.gain_costs
            ],
        )
        return GateResult(self._held_to_the_bar(decision, baseline, run), diff, stored)

    def _held_to_the_bar(self, decision: Decision, baseline: Run, run: Run) -> Decision:
        """Adds the test against the origin, any acceptance, and what to do next."""
        bar, settings = self.bar, self.project.settings
        if decision.verdict != Verdict.REGRESSION and (
            decay := find_decay(baseline, run, self.gated, decision.comparisons, settings)
        ):
            decision = replace(decision, verdict=Verdict.REGRESSION, decay=decay)
        old = None
        if bar.replaced:
            old = upgraded_baseline(self.project, bar.replaced, self.gated, None)
        if bar.acceptance and bar.target and settings.gate.against:
            # The change may well be the repair of a merge base that can't be run.
            with suppress(UntrustworthyError):
                old = self._run_of(bar.target.base).recording.run
        decision = with_bar_moves(decision, bar, old, {r.id: r.question for r in run.results})
        if status_of(decision.verdict, settings.gate) == "ok":
            verdict = Verdict.ACCEPTED if bar.acceptance else decision.verdict
            return offering_to_record(replace(decision, verdict=verdict), bar)
        # A lower floor can be accepted along with the drop.
        lenient = replace(settings, gate=replace(settings.gate, floor=None))
        is_broken = why_unacceptable(baseline, run, self.gated, lenient)
        return decision if is_broken else offering_to_accept(decision, bar)

    def _refuse_another_measurement(self) -> None:
        if isinstance(source := self.source, LiveRun):
            config, fingerprints = self.project.recorded, source.dataset.fingerprints
        else:
            info = source.stored.run.info
            config, fingerprints = info.config, info.fingerprints
        if changes := incomparable_settings(self.baseline.run.info, config, fingerprints):
            reasons = [
                f"{c.key} was {json.dumps(c.before)} in the baseline and is now "
                f"{json.dumps(c.after)}, so the two runs don't measure the same thing."
                for c in changes
            ]
            advice = (
                "Change it back. To keep it, record the baseline with it, changing nothing else:"
            )
            typed = self.project.typed(*{change.key.partition(".")[0] for change in changes})
            raise NoVerdictError([*reasons, advice], [command(self.project, "baseline", *typed)])

    def _how_to_score_again(self) -> tuple[str, str]:
        project, (primary, *others) = self.project, (metric.name for metric in self.gated)
        typed = [*project.typed("judge", "llm", "metrics"), f"metrics.primary={primary}"]
        overrides = [
            *dict.fromkeys(typed),
            *([f"gate.metrics=[{','.join(others)}]"] if others else []),
        ]
        if (traces := self.baseline.traces).is_file():
            advice = (
                "Score the baseline's stored chunks and answers again, with this run's settings:"
            )
            return advice, command(project, "baseline", f"gate.run={traces}", *overrides)
        advice = f"Scoring it again needs {traces}, which is absent. On the baseline's commit, run:"
        return advice, command(project, "baseline", *overrides)


def undecided(project: Project, error: UntrustworthyError) -> Decision:
    """The result of a gate that could not compare."""
    why = error if isinstance(error, NoVerdictError) else NoVerdictError([str(error)], [])
    decision = Decision(
        verdict=Verdict.UNTRUSTWORTHY,
        reasons=why.reasons,
        next_steps=why.next_steps,
        alpha=project.settings.gate.alpha,
    )
    if not isinstance(error, NoVerdictError | MergeBaseError):
        return decision
    bar = find_bar(project)
    decision = with_bar_moves(decision, bar, bar.replaced.run if bar.replaced else None, {})
    if bar.target and (bar.baseline or bar.project.settings.gate.against) and why.next_steps:
        # Recording the branch's baseline again would leave the target's as it is.
        decision = replace(decision, reasons=why.reasons[:-1], next_steps=[])
    return offering_to_accept(decision, bar) if bar.target or bar.baseline else decision


def gated_metrics(project: Project, metrics: Sequence[Metric]) -> list[Metric]:
    """The primary, which leads `metrics`, and those of `gate.metrics`."""
    by_name = {metric.name: metric for metric in metrics}
    names = [full_name(name, metrics[0].name, by_name) for name in project.settings.gate.metrics]
    return [by_name[name] for name in dict.fromkeys([metrics[0].name, *names])]
