"""Chooses what a run is held to: whose scores, whose rule, and any acceptance.

Every command that compares with a baseline gets it here, so they can't disagree.
"""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import msgspec
from msgspec.structs import replace

from ragci.config.packaged import packaged_config
from ragci.config.settings import Settings
from ragci.engine.loading import load_scoring
from ragci.engine.project import Project
from ragci.engine.recordings import (
    MERGE_BASE_RUN,
    Recording,
    baseline_in,
    baseline_text,
    open_recording,
)
from ragci.errors import InputError
from ragci.gate.baseline_change import BaselineChange, compare_baselines
from ragci.gate.comparable import is_comparable, named_metrics, stricter_limits, with_rule_of
from ragci.gate.finding import Finding
from ragci.gate.target import (
    Acceptance,
    TargetBranch,
    baseline_digest,
    find_target,
    same_baseline,
    stored_acceptance,
)
from ragci.io import git
from ragci.model.golden_file import read_golden
from ragci.model.run import Run, RunInfo
from ragci.text.commands import key_of, override

UP_TO_DATE = "Merge it into this branch or rebase, then accept again."
_SHAPING_A_RUN = ("adapter", "corpus", "golden", "judge", "llm", "metrics", "runner")


@dataclass(frozen=True)
class Reference:
    project: Project
    """With the rule that applies."""
    baseline: Recording | None
    """None where there is none, or where the merge base is yet to be run."""
    target: TargetBranch | None = None
    recorded: Recording | None = None
    """The branch's baseline, where it isn't the target's."""
    replaced: Recording | None = None
    """The target's side, where the branch has recorded another."""
    acceptance: Acceptance | None = None
    """Set where one applies. `baseline` is then the one that it recorded."""
    refusal: str | None = None
    """Why the branch's acceptance doesn't apply."""
    is_first: bool = False
    """The target has no gate yet, so this branch is the one that adds it."""
    findings: tuple[Finding, ...] = ()

    @property
    def runs_both(self) -> bool:
        return self.project.settings.gate.against is not None and not self.is_first

    @property
    def is_from_target(self) -> bool:
        """Whether a new baseline on this branch would leave the reference as it is."""
        return self.target is not None and not self.is_first

    @property
    def name(self) -> str:
        path = self.project.settings.gate.baseline
        return f"{path} on {self.target.ref}" if self.target and not self.is_first else path

    @cached_property
    def change(self) -> BaselineChange | None:
        """How the branch's baseline differs from the target's."""
        if not (self.target and self.replaced and self.recorded):
            return None
        old, new = self.replaced.run, self.recorded.run
        return compare_baselines(old, new, self.project, self.target.questions)

    def noting(self, *findings: Finding) -> "Reference":
        return dataclasses.replace(self, findings=(*self.findings, *findings))

    def with_runs(self, change: Callable[[Recording], Run]) -> "Reference":
        """With each recording's run replaced, as when it is scored again."""
        sides = self.baseline, self.recorded, self.replaced
        distinct = {id(side): side for side in sides if side}
        new = {key: dataclasses.replace(side, run=change(side)) for key, side in distinct.items()}
        baseline, recorded, replaced = (new.get(id(side)) for side in sides)
        changed = dataclasses.replace(self, baseline=baseline, recorded=recorded, replaced=replaced)
        kept = self.recorded or self.baseline
        if kept is None or new[id(kept)].run.info.metrics == kept.run.info.metrics:
            return changed
        message = (
            "The baseline is from an older ragci, which scored in another way. Where its "
            "traces are absent, as in CI, a changed pipeline can't be compared with it."
        )
        advice = "Record it again with the pipeline as it is on the default branch:"
        return changed.noting(
            Finding("older_method", "warn", message, advice, self.command("baseline"))
        )

    def command(self, name: str, *overrides: str) -> str:
        """A command to suggest, with the overrides that shaped this run."""
        if name == "baseline" and self.acceptance:
            # Recording in the plain way would void the acceptance.
            return self.command("accept", *overrides, override("reason", self.acceptance.reason))
        gate = self.project.settings.gate
        is_usual = gate.baseline == packaged_config("gate/default")["baseline"]
        files = {} if is_usual else {"gate.baseline": gate.baseline}
        files |= {"gate.run": gate.run} if gate.run else {}
        given = set(map(key_of, overrides))
        named = [override(key, path) for key, path in files.items() if key not in given]
        return self.project.suggest(name, *named, *overrides, repeat=_SHAPING_A_RUN)


def find_reference(project: Project, refusal: str | None = None) -> Reference:
    """With `refusal`, the branch's acceptance is already known not to apply."""
    text = baseline_text(project)
    if (target := find_target(project)) is None:
        return Reference(project, baseline_in(project, text))
    ref, ignored = target.ref, _ignored_keys(target)
    notes = [f"gate.{key} is ignored until {ref} sets it too." for key in ignored]
    gate = replace(project.settings.gate, **dict.fromkeys(ignored))
    project = dataclasses.replace(project, settings=replace(project.settings, gate=gate))
    if target.merge_base is None:
        cure = " `git fetch --unshallow` would find it." if git.is_shallow(project.root) else ""
        notes.append(f"git finds no merge base with {ref}, so its tip is used instead.{cure}")
    findings = [Finding("target", "note", note) for note in notes]
    if target.at_tip is None and not (gate.against and target.has_pipeline):
        message = f"{ref} has no baseline yet, so this branch's own is used."
        first = Reference(project, baseline_in(project, text), target, is_first=True)
        findings += [Finding("first_gate", "note", message)] if first.baseline else []
        return first.noting(*findings)

    name = f"{gate.baseline} on {ref}"
    tip = baseline_in(project, target.at_tip, name)
    # A branch may be older than the target's first baseline.
    base = (tip and target.has_moved and baseline_in(project, target.inherited, name)) or tip
    found = Reference(project, None if gate.against else base, target)
    if not same_baseline(text, target.inherited):
        recorded, problems = _branch_baseline(project, text)
        found = dataclasses.replace(found, recorded=recorded, replaced=base)
        findings += problems if not gate.against else []
    acceptance, refusal = (None, refusal) if refusal else _acceptance(target, text)
    if acceptance and (accepted := found.recorded or base):
        settings = with_rule_of(accepted.run.info, project.settings)
        # New thresholds are for later changes: they don't excuse a further drop in this one.
        if gate.against:
            settings = _stricter(settings, target.configured(target.tip).settings)
        elif tip:
            settings = _stricter(settings, with_rule_of(tip.run.info, project.settings))
        project = _ruled(project, settings)
        found = dataclasses.replace(found, baseline=accepted, recorded=accepted)
    elif gate.against:
        project = _configured_rule(project, target)
    elif tip and base:
        project = _ruled(project, _recorded_rule(project, target, tip.run.info, base.run))
        findings.append(_about_the_baseline(target))
    if refusal:
        message = f"This branch's acceptance doesn't apply. {refusal}"
        findings.append(Finding("stale_acceptance", "warn", message))
    return dataclasses.replace(
        found, project=project, acceptance=acceptance, refusal=refusal, findings=tuple(findings)
    )


def reference_for_reading(project: Project) -> Reference:
    """For commands that ask no pipeline: the merge base's run is that of the last gate."""
    reference = find_reference(project)
    if reference.baseline or not reference.target or not (project.root / MERGE_BASE_RUN).exists():
        return reference
    latest = open_recording(project, str(MERGE_BASE_RUN))
    is_current = latest.run.info.commit == reference.target.base
    return dataclasses.replace(reference, baseline=latest) if is_current else reference


def _ignored_keys(target: TargetBranch) -> list[str]:
    """Keys of `gate` with which a branch's config would get round the target's baseline.

    A saved run would stand in for its pipeline, and `against` drops the baseline's questions.
    """
    project = target.project
    keys = ("run", "against") if project.settings.gate.baseline_ref else ("run",)
    return [
        key
        for key in keys
        if getattr(project.settings.gate, key) and not project.is_typed(f"gate.{key}")
        if not target.sets(key)
    ]


def _about_the_baseline(target: TargetBranch) -> Finding:
    text = f"The baseline and the gate's settings are those of {target.ref}."
    if target.has_moved:
        text = (
            f"{target.ref} has a newer baseline. The scores are those that this branch has from "
            f"it, and the thresholds are those of {target.ref}."
        )
    return Finding("reference", "note", text)


def _branch_baseline(project: Project, text: str | None) -> tuple[Recording | None, list[Finding]]:
    """Merging a baseline that is gone or damaged would turn the gate off for every later change."""
    try:
        recorded, problem = baseline_in(project, text), "This branch deletes the baseline."
    except InputError as error:
        recorded, problem = None, f"This branch's {error}"
    advice = "Restore the file from the target branch, or record it again."
    return recorded, [] if recorded else [Finding("baseline_lost", "untrusted", problem, advice)]


def _acceptance(target: TargetBranch, text: str | None) -> tuple[Acceptance | None, str | None]:
    """The branch's acceptance if it applies. Otherwise why not, unless it is merely an old one."""
    try:
        acceptance, ref = stored_acceptance(target.project), target.ref
    except InputError as error:
        return None, str(error)
    if acceptance is None or target.has_merged(acceptance, target.base):
        return None, None
    is_as_accepted = acceptance.baseline == baseline_digest(text)
    if target.has_merged(acceptance, target.tip):
        # This branch is stacked on one that was squashed. The merge base's code lacks that change.
        return acceptance if is_as_accepted and target.project.settings.gate.against else None, None
    if why := target.why_no_accepting():
        return None, f"Accepting is forbidden: {why}."
    replaceable = map(baseline_digest, (target.at_tip, target.at_base))
    if target.has_moved or acceptance.replaces not in replaceable:
        cure = UP_TO_DATE if target.has_moved else "Look at the new figures and accept again."
        return None, f"The baseline on {ref} has changed since, or was not its target. {cure}"
    if not is_as_accepted:
        return None, (
            f"{target.project.settings.gate.baseline} is not the baseline that was accepted: it "
            "was edited, recorded again or not committed. Restore it, or accept again."
        )
    return acceptance, None


def _recorded_rule(project: Project, target: TargetBranch, tip: RunInfo, base: Run) -> Settings:
    """The tip's rule. Where that needs a metric that is newer than the branch, its own metrics."""
    settings = with_rule_of(tip, project.settings)
    gate = settings.gate
    if target.sets("limits"):
        # A limit needs no baseline, so it may have been added without recording one.
        limits = target.configured(target.tip).settings.gate.limits
        gate = replace(gate, limits=stricter_limits(gate.limits, limits, tip))
    if base.info is tip:
        return replace(settings, gate=gate)
    strata = {f"{k}={v}" for result in base.results for k, v in result.strata.items()}
    known = strata | {stratum.partition("=")[0] for stratum in strata}
    gate = replace(gate, slices=[name for name in gate.slices if name in known])
    if all(is_comparable(base.info, metric) for metric in named_metrics(tip, settings)):
        return replace(settings, gate=gate)
    then = with_rule_of(base.info, project.settings)
    gate = replace(gate, metrics=then.gate.metrics, floor=then.gate.floor, limits=then.gate.limits)
    return replace(settings, gate=gate, metrics=then.metrics)


def _configured_rule(project: Project, target: TargetBranch) -> Project:
    """With no baseline, the target's config has the rule. A branch can gate on more metrics."""
    if target.base != target.tip:
        # The tip may gate on a judge that is newer than the branch.
        with suppress(InputError):
            load_scoring(ruled := _with_config(project, target.configured(target.tip)))
            return ruled
    return _with_config(project, target.configured(target.base))


def _with_config(project: Project, theirs: Project) -> Project:
    ours, primary = project.settings, theirs.settings.metrics.primary
    config = msgspec.to_builtins(theirs.settings)
    settings = with_rule_of(RunInfo("", "", ours.metrics.primary, (), config, {}, {}), ours)
    metrics = [*settings.gate.metrics, *ours.gate.metrics]
    # An adapter may declare its primary, which the target's config alone doesn't show.
    is_open = theirs.primary_is_default and (
        project.compose(project.root, project.arguments).primary_is_default
    )
    if not is_open and settings.gate.floor is not None:
        # The floor is for the target's primary.
        settings = replace(settings, metrics=replace(settings.metrics, primary=primary))
        metrics.append(ours.metrics.primary)
    elif not is_open and (not theirs.primary_is_default or _has_passages(project)):
        metrics.append(primary)
    slices = [*dict.fromkeys([*settings.gate.slices, *ours.gate.slices])]
    settings = replace(settings, gate=replace(settings.gate, metrics=metrics, slices=slices))
    is_default = project.primary_is_default and is_open
    return dataclasses.replace(project, settings=settings, primary_is_default=is_default)


def _has_passages(project: Project) -> bool:
    path = project.root / project.settings.golden.path
    return path.exists() and any(case.required_passages for case in read_golden(path))


def _stricter(settings: Settings, other: Settings) -> Settings:
    one, two = settings.gate, other.gate
    gate = replace(
        one, min_effect=min(one.min_effect, two.min_effect), alpha=max(one.alpha, two.alpha)
    )
    return replace(settings, gate=gate)


def _ruled(project: Project, settings: Settings) -> Project:
    return dataclasses.replace(project, settings=settings, primary_is_default=False)
