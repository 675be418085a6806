"""Chooses what the gate holds a run to: whose scores, whose thresholds, and any acceptance."""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.engine.loading import load_scoring
from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.gate.acceptance import Acceptance, baseline_digest
from ragci.gate.baselines import compare_baselines
from ragci.gate.comparable import why_incomparable, with_rule_of
from ragci.gate.finding import Recording, baseline_in, baseline_name
from ragci.gate.records import Decision
from ragci.gate.target import (
    TargetBranch,
    find_target,
    own_acceptance,
    own_baseline,
    same_baseline,
)
from ragci.io import git
from ragci.metrics.catalog import full_name
from ragci.model.golden_file import read_golden
from ragci.model.run import Run, RunInfo

UP_TO_DATE = "Merge it into this branch or rebase, then accept again."


@dataclass(frozen=True)
class Bar:
    project: Project
    """With the thresholds that apply."""
    baseline: Recording | None
    """None where there is none, or where the merge base is to be run."""
    target: TargetBranch | None = None
    replaced: Recording | None = None
    """The target's baseline, where the branch has another."""
    acceptance: Acceptance | None = None
    """Set where one applies. `baseline` is then the one that it recorded."""
    refusal: str | None = None
    """Why the branch's acceptance doesn't apply."""
    notes: list[str] = field(default_factory=list)


def find_bar(project: Project, refusal: str | None = None) -> Bar:
    """With `refusal`, the branch's acceptance is already known not to apply."""
    own = own_baseline(project)
    if (target := find_target(project)) is None:
        return Bar(project, baseline_in(project, own))
    ref, name, notes = target.ref, baseline_name(project), []
    for key in _own_choices(target):
        notes.append(f"gate.{key} is ignored until {ref} sets it too.")
        gate = replace(project.settings.gate, **{key: None})
        project = dataclasses.replace(project, settings=replace(project.settings, gate=gate))
    if target.merge_base is None:
        cure = " `git fetch --unshallow` would find it." if git.is_shallow(project.root) else ""
        notes.append(f"git finds no merge base with {ref}, so its tip is used instead.{cure}")
    tip = baseline_in(project, target.at_tip, name)
    base = (tip and target.has_moved and baseline_in(project, target.at_base, name)) or tip
    is_unchanged = same_baseline(own, target.at_base) or same_baseline(own, target.at_tip)
    replaced = None if is_unchanged else base
    acceptance, refusal = (None, refusal) if refusal else _acceptance(target, own)
    runs_both = project.settings.gate.against is not None
    if acceptance and (accepted := baseline_in(project, own)):
        settings = with_rule_of(accepted.run.info, project.settings)
        # New thresholds are for later changes: they don't excuse a further drop in this one.
        if runs_both:
            settings = _stricter(settings, target.configured(target.tip).settings)
        elif tip:
            settings = _stricter(settings, with_rule_of(tip.run.info, project.settings))
        return Bar(_ruled(project, settings), accepted, target, replaced, acceptance, None, notes)
    if runs_both:
        return Bar(_configured_rule(target), None, target, replaced, None, refusal, notes)
    if tip is None or base is None:
        return Bar(project, None, target, None, None, refusal, notes)
    if base is tip:
        notes.append(f"The baseline and the gate's settings are those of {ref}.")
    else:
        notes.append(
            f"{ref} has a newer baseline. The scores are those of the merge base, "
            f"{target.base[:8]}, and the thresholds are those of {ref}."
        )
    ruled = _ruled(project, _recorded_rule(project, tip.run.info, base))
    return Bar(ruled, base, target, replaced, None, refusal, notes)


def with_bar_moves(
    decision: Decision, bar: Bar, old: Run | None, texts: dict[str, str]
) -> Decision:
    """Adds what the branch does to the bar. `old` is the target's side, if it is replaced."""
    notes, change = [*decision.notes, *bar.notes], None
    try:
        if old and bar.target and (own := baseline_in(bar.project, own_baseline(bar.project))):
            change = compare_baselines(old, own.run, bar.target.questions() | texts)
        elif old:
            notes.insert(0, "Warning: this branch deletes the baseline.")
    except InputError as error:
        notes.insert(0, f"Warning: this branch's {error}")
    return replace(
        decision,
        acceptance=bar.acceptance.reason if bar.acceptance else None,
        acceptance_refused=bar.refusal,
        baseline_change=change,
        notes=notes,
    )


def _own_choices(target: TargetBranch) -> list[str]:
    """Keys of `gate` with which a branch's config would get round the target's bar.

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


def _acceptance(target: TargetBranch, own: str | None) -> tuple[Acceptance | None, str | None]:
    """The branch's acceptance if it applies. Otherwise why not, unless it is merely an old one."""
    try:
        acceptance, ref = own_acceptance(target.project), target.ref
    except InputError as error:
        return None, str(error)
    if acceptance is None or target.has_merged(acceptance, target.base):
        return None, None
    if target.has_merged(acceptance, target.tip):
        return None, f"It is already merged into {ref}, and excuses nothing more."
    if why := target.why_no_accepting():
        return None, f"Accepting is forbidden: {why}."
    if target.has_moved or acceptance.replaces != baseline_digest(target.at_tip):
        cure = UP_TO_DATE if target.has_moved else "Look at the new figures and accept again."
        return None, f"The baseline on {ref} has changed since, or was not its target. {cure}"
    if acceptance.baseline != baseline_digest(own):
        name = target.project.settings.gate.baseline
        return None, (
            f"{name} is not the baseline that was accepted: it was edited, recorded again or "
            "not committed. Restore it, or accept again."
        )
    return acceptance, None


def _recorded_rule(project: Project, tip: RunInfo, base: Recording) -> Settings:
    """The tip's rule. Where that needs a metric that is newer than the branch, its own metrics."""
    settings, old = with_rule_of(tip, project.settings), base.run.info
    if old is tip:
        return settings
    by_name = {metric.name: metric for metric in tip.metrics}
    names = [tip.primary, *(full_name(n, tip.primary, by_name) for n in settings.gate.metrics)]
    strata = {f"{k}={v}" for result in base.run.results for k, v in result.strata.items()}
    known = strata | {stratum.partition("=")[0] for stratum in strata}
    gate = replace(settings.gate, slices=[s for s in settings.gate.slices if s in known])
    if not why_incomparable(old, [by_name[name] for name in names if name in by_name]):
        return replace(settings, gate=gate)
    then = with_rule_of(old, project.settings)
    gate = replace(gate, metrics=then.gate.metrics, floor=then.gate.floor)
    return replace(settings, gate=gate, metrics=then.metrics)


def _configured_rule(target: TargetBranch) -> Project:
    """With no baseline, the target's config has the rule. A branch can gate on more metrics."""
    project = target.project
    if target.base != target.tip:
        # The tip may gate on a judge that is newer than the branch.
        with suppress(InputError):
            load_scoring(ruled := _with_config(project, target.configured(target.tip)))
            return ruled
    return _with_config(project, target.configured(target.base))


def _with_config(project: Project, theirs: Project) -> Project:
    own, primary = project.settings, theirs.settings.metrics.primary
    config = msgspec.to_builtins(theirs.settings)
    settings = with_rule_of(RunInfo("", "", own.metrics.primary, (), config, {}, {}), own)
    metrics = [*settings.gate.metrics, *own.gate.metrics]
    # An adapter may declare its primary, which the target's config alone doesn't show.
    is_open = theirs.primary_is_default and (
        project.compose(project.root, project.arguments).primary_is_default
    )
    if not is_open and settings.gate.floor is not None:
        # The floor is for the target's primary.
        settings = replace(settings, metrics=replace(settings.metrics, primary=primary))
        metrics.append(own.metrics.primary)
    elif not is_open and (not theirs.primary_is_default or _has_passages(project)):
        metrics.append(primary)
    slices = [*dict.fromkeys([*settings.gate.slices, *own.gate.slices])]
    settings = replace(settings, gate=replace(settings.gate, metrics=metrics, slices=slices))
    is_default = project.primary_is_default and is_open
    return dataclasses.replace(project, settings=settings, primary_is_default=is_default)


def lacks_a_gated_metric(bar: Bar) -> bool:
    """Whether the target gates on a judge or a custom metric that the branch has dropped."""

    def can_score(project: Project) -> bool:
        with suppress(InputError):
            return bool(load_scoring(project))
        return False

    return bar.target is not None and can_score(bar.target.project) and not can_score(bar.project)


def _has_passages(project: Project) -> bool:
    return any(
        case.required_passages for case in read_golden(project.root / project.settings.golden.path)
    )


def _stricter(settings: Settings, other: Settings) -> Settings:
    one, two = settings.gate, other.gate
    gate = replace(
        one, min_effect=min(one.min_effect, two.min_effect), alpha=max(one.alpha, two.alpha)
    )
    return replace(settings, gate=gate)


def _ruled(project: Project, settings: Settings) -> Project:
    return dataclasses.replace(project, settings=settings, primary_is_default=False)
