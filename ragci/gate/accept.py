"""`ragci accept`: records a new baseline, with the reason why a reviewer should let it in."""

import dataclasses
import re
import shlex
from contextlib import suppress

from msgspec.structs import asdict, replace

from ragci.engine.project import Project
from ragci.engine.recordings import baseline_in, baseline_text
from ragci.engine.runs import source_of_run
from ragci.engine.scoring import summarise
from ragci.errors import InputError, UntrustworthyError
from ragci.gate import baseline
from ragci.gate.against import MergeBase, MergeBaseError
from ragci.gate.baseline_change import (
    BaselineChange,
    change_blocks,
    change_lines,
    compare_baselines,
    what_changed,
)
from ragci.gate.checks import IF_STALE
from ragci.gate.comparable import with_rule_of
from ragci.gate.pairing import Pairing
from ragci.gate.reference import UP_TO_DATE, Reference
from ragci.gate.rescoring import Rescorer
from ragci.gate.run import planned_run
from ragci.gate.target import (
    Acceptance,
    TargetBranch,
    acceptance_path,
    baseline_digest,
    find_target,
    guess_target,
    write_acceptance,
)
from ragci.gate.verdict import findings_of
from ragci.io import git
from ragci.io.files import let_git_see
from ragci.io.secrets import redact
from ragci.model.run import Run, Summary
from ragci.report.metric_words import MetricWords
from ragci.report.outcome import Outcome
from ragci.report.summary import problem_paragraphs, run_findings
from ragci.report.view import Block, Paragraph, View
from ragci.stats.resampling import TOLERANCE

_MOST_UNSCORED = 0.5


class Accepted(Summary, frozen=True, kw_only=True):
    """The result of `ragci accept`."""

    reason: str
    baseline_change: BaselineChange | None
    """Against the target's baseline. None where it has none."""
    files: list[str]
    """The files to commit."""


OUTPUT = Accepted


def execute(project: Project) -> Outcome:
    settings, reason = project.settings, _reason(project)
    target, warnings = _target(project)
    replaced_text = target.inherited if target else baseline_text(project)
    source, replaced = source_of_run(project), None
    # Accepting also replaces a baseline that can't be read.
    with suppress(InputError):
        replaced = baseline_in(project, replaced_text)
    if target and settings.gate.against:
        with suppress(MergeBaseError):
            replaced = MergeBase(project, source, target.base).recording
    stored = source.run()
    run, words = stored.run, MetricWords(stored.run.info.metrics, settings)
    old = Rescorer(project, run, source.dataset, source.scoring)(replaced) if replaced else None
    if why := why_unacceptable(project, old, run):
        raise UntrustworthyError(f"This run can't be accepted, and was not recorded. {why}")
    baseline.write(project, stored, baseline.placed(stored, source.dataset))
    texts = (target.questions if target else {}) | {r.id: r.question for r in run.results}
    change = compare_baselines(old, run, project, texts) if old else None
    acceptance = Acceptance(
        reason=reason,
        changes=change_lines(change, words),
        accepted_at=run.info.created_at,
        merge_base=target.base if target else None,
        replaces=baseline_digest(replaced_text),
        baseline=baseline_digest(baseline_text(project)) or "",
    )
    files = _sign(project, acceptance)
    summary = summarise(run, settings.stats.cluster, settings.gate.max_missing)
    summary = replace(summary, warnings=[*summary.warnings, *warnings])
    accepted = Accepted(**asdict(summary), reason=reason, baseline_change=change, files=files)
    return Outcome(accepted, _view(accepted, target, words), run=stored)


def plan(project: Project) -> Outcome:
    _reason(project)
    _target(project)
    return planned_run(project, source_of_run(project))


def _reason(project: Project) -> str:
    if reason := redact(project.settings.reason or "").strip():
        return reason
    raise InputError(
        'Say why the change is accepted: ragci accept reason="Halves the cost per answer".'
    )


def _target(project: Project) -> tuple[TargetBranch | None, list[str]]:
    """A target that was only guessed may be the wrong one, so its objections are only warnings."""
    named = find_target(project)
    target, warnings = named or guess_target(project), []
    if why := _why_forbidden(project, target):
        if named or not project.settings.gate.allow_accept:
            raise InputError(f"Accepting is forbidden: {why}.")
        warnings.append(f"The gate won't honour this acceptance: {why}.")
    if target and target.has_moved:
        moved = f"The baseline on {target.ref} has changed since this branch left it. {UP_TO_DATE}"
        if named:
            raise UntrustworthyError(moved)
        warnings.append(f"The gate won't honour this acceptance. {moved}")
    return target, warnings


def _why_forbidden(project: Project, target: TargetBranch | None) -> str | None:
    if target:
        return target.why_no_accepting()
    return None if project.settings.gate.allow_accept else "gate.allow_accept is false"


def why_unacceptable(project: Project, old: Run | None, run: Run) -> str | None:
    """A broken pipeline can't become the baseline, and nor can a run that fails against itself."""
    settings, total = project.settings, len(run.results)
    most = min(settings.gate.max_missing, _MOST_UNSCORED)
    unscored = {r.id: why for r in run.results for why in r.unscored.values()}
    failed = {id_: why for id_, why in unscored.items() if why.kind == "pipeline"}
    if old:
        pairing = Pairing(old, run, settings)
        for column in pairing.columns[:1]:
            lost = (column.missing | column.counted_as_misses).items()
            failed |= {pairing.before[at].id: why for at, why in lost if why.kind == "pipeline"}
    # A branch can't make room for its own failures by raising the limit.
    before = with_rule_of(old.info, settings).gate.max_missing if old else most
    for lacking, limit in ((failed, min(most, before)), (unscored, most)):
        if len(lacking) > limit * total + TOLERANCE:
            why = next(iter(lacking.values()))
            text = f"{len(lacking):,} of {total:,} questions have no score: {why.reason}."
            return f"{text} {IF_STALE}" if why.kind == "stale" else text
    for finding in findings_of(baseline.against_itself(project, run)):
        if finding.is_red:
            advice = f"{finding.advice} `{finding.command}`" if finding.command else finding.advice
            return f"The gate would not pass it even then. {finding.message} {advice}"
    return None


def way_to_accept(reference: Reference, pairing: Pairing | None = None) -> str | None:
    """The command that would settle a red result. None where the run or the target rules it out."""
    project, target = reference.project, reference.target
    if pairing:
        # Another limit can be accepted along with the drop.
        gate = replace(project.settings.gate, floor=None, limits={})
        lenient = dataclasses.replace(project, settings=replace(project.settings, gate=gate))
        if why_unacceptable(lenient, pairing.baseline, pairing.run):
            return None
    with suppress(InputError):
        if _why_forbidden(project, target):
            return None
    update, typed = "", []
    if target:
        # The CI templates fetch the target under a name of their own.
        ref, usual = re.sub("^target/", "origin/", target.ref), guess_target(project)
        if project.settings.gate.against:
            typed.append(f"gate.against={ref}")
        elif usual and usual.base != target.base:
            typed.append(f"gate.baseline_ref={ref}")
        if target.has_moved:
            update = f"{shlex.join(['git', 'merge', ref])} && "
    return f'{update}{reference.command("accept", *typed)} reason="..."'


def _sign(project: Project, acceptance: Acceptance) -> list[str]:
    """Returns the files to commit."""
    path = project.settings.gate.baseline
    files = [path, acceptance_path(path).as_posix()]
    write_acceptance(project.root / files[-1], acceptance)
    let_git_see(project.root, files)
    if hidden := [name for name in files if git.ignored_files(project.root, [name])]:
        project.console.warn(
            f"A rule outside .ragci/ has git ignore {' and '.join(hidden)}. "
            "Add with `git add --force`."
        )
    return files


def _view(accepted: Accepted, target: TargetBranch | None, words: MetricWords) -> View:
    change = accepted.baseline_change
    blocks: list[Block] = [Paragraph(f"Reason: {accepted.reason}"), *change_blocks(change, words)]
    blocks += problem_paragraphs(accepted.problems, total=accepted.questions)
    blocks += [Paragraph(f"Warning: {warning}", "warning") for warning in accepted.warnings]
    if target:
        text = f"This holds against the baseline on {target.ref}."
        blocks.append(Paragraph(f"{text} For another target branch, set gate.baseline_ref."))
    files = ", ".join(accepted.files)
    blocks.append(Paragraph(f"Commit {files} and .ragci/.gitignore with the change.", "good"))
    found = what_changed(change, words) if change else run_findings(accepted, words)
    return View(f"Accepted: this run is the new baseline. {found}", "good", blocks)
