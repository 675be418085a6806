"""The steps of `ragci baseline` and `ragci accept`."""

from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.runs import source_of_run
from ragci.engine.summary import summarise
from ragci.errors import InputError, UntrustworthyError
from ragci.gate.acceptance import (
    Acceptance,
    acceptance_path,
    baseline_digest,
    write_acceptance,
)
from ragci.gate.advice import why_unacceptable
from ragci.gate.against import MergeBaseError, MergeBaseRunner
from ragci.gate.baselines import compare_baselines
from ragci.gate.finding import Recording, baseline_in
from ragci.gate.gating import gated_metrics
from ragci.gate.origin import with_origin
from ragci.gate.pairing import expand_slices
from ragci.gate.records import BaselineChange
from ragci.gate.reference import UP_TO_DATE
from ragci.gate.target import find_target, guess_target, own_acceptance, own_baseline
from ragci.gate.upgrading import upgraded_baseline
from ragci.io import git
from ragci.io.files import let_git_see
from ragci.io.secrets import redact
from ragci.model.baseline_file import traces_path, write_baseline
from ragci.model.run import Run, Summary
from ragci.model.run_file import StoredRun

_FORBIDDEN = "gate.allow_accept is false"


class Accepted(Summary, frozen=True, kw_only=True):
    """The result of `ragci accept`."""

    reason: str
    baseline_change: BaselineChange | None
    """Against the target's baseline. None where it has none."""
    files: list[str]
    """The files to commit."""


class AcceptResult(NamedTuple):
    accepted: Accepted
    stored: StoredRun
    acceptance: Acceptance


def record_baseline(project: Project, stored: StoredRun) -> list[str]:
    """Make the run the baseline. Returns warnings about what that does to the bar."""
    run, warnings = stored.run, []
    gated = gated_metrics(project, run.info.metrics)
    if previous := _previous(project):
        old = upgraded_baseline(project, previous, gated, None)
        run, why = with_origin(old, run, gated, project.settings)
        if why:
            warnings.append(
                f"This resets the origin, because {why}. Slow decay is measured from this run on."
            )
    with suppress(InputError):
        acceptance = own_acceptance(project)
        target = acceptance and (find_target(project) or guess_target(project))
        if acceptance and target and not target.has_merged(acceptance, target.base):
            warnings.append(
                "This branch's acceptance was for the baseline that is now replaced. "
                "Run `ragci accept` again."
            )
    _write(project, stored, run)
    return warnings


class Acceptor:
    """Building one raises all that stands against accepting, before any question is asked."""

    def __init__(self, project: Project) -> None:
        self._project, self._reason = project, redact(project.settings.reason or "").strip()
        if not self._reason:
            raise InputError(
                'Say why the change is accepted: ragci accept reason="Halves the cost per answer".'
            )
        named = find_target(project)
        self.target = target = named or guess_target(project)
        is_allowed, self._warnings = project.settings.gate.allow_accept, []
        # A target that was only guessed may be the wrong one, so it only draws a warning.
        if why := target.why_no_accepting() if target else None if is_allowed else _FORBIDDEN:
            if named or not is_allowed:
                raise InputError(f"Accepting is forbidden: {why}.")
            self._warnings.append(f"The gate won't honour this acceptance: {why}.")
        if target and target.has_moved:
            moved = f"The baseline on {target.ref} has changed since this branch left it."
            if named:
                raise UntrustworthyError(f"{moved} {UP_TO_DATE}")
            self._warnings.append(f"The gate won't honour this acceptance. {moved} {UP_TO_DATE}")
        self._old_text = target.at_base if target else own_baseline(project)
        self._old: Recording | None = None
        # Accepting also replaces a baseline that can't be read.
        with suppress(InputError):
            self._old = baseline_in(project, self._old_text)
        self.source = source_of_run(project)

    def record(self) -> AcceptResult:
        """Writes the baseline. The caller adds the words for a reviewer, and then `sign`s."""
        project = self._project
        if self.target and project.settings.gate.against:
            with suppress(MergeBaseError):
                other_side = MergeBaseRunner(project, self.source).run(self.target.base, False)
                self._old = other_side.recording
        stored = self.source.run()
        settings, run = project.settings, stored.run
        gated = gated_metrics(project, run.info.metrics)
        old = upgraded_baseline(project, self._old, gated, None) if self._old else None
        if why := why_unacceptable(old, run, gated, settings):
            raise UntrustworthyError(f"This run can't be accepted, and was not recorded. {why}")
        _write(project, stored, run)
        files = [settings.gate.baseline, acceptance_path(settings.gate.baseline).as_posix()]
        texts = self.target.questions() if self.target else {}
        texts |= {result.id: result.question for result in run.results}
        change = compare_baselines(old, run, texts) if old else None
        acceptance = Acceptance(
            reason=self._reason,
            accepted_at=run.info.created_at,
            merge_base=self.target.base if self.target else None,
            replaces=baseline_digest(self._old_text),
            baseline=baseline_digest(own_baseline(project)) or "",
        )
        summary = summarise(run, settings.stats.cluster, settings.gate.max_missing)
        summary = replace(summary, warnings=[*summary.warnings, *self._warnings])
        fields = {name: getattr(summary, name) for name in summary.__struct_fields__}
        accepted = Accepted(**fields, reason=self._reason, baseline_change=change, files=files)
        return AcceptResult(accepted, stored, acceptance)

    def sign(self, acceptance: Acceptance, files: list[str]) -> None:
        root = self._project.root
        write_acceptance(root / files[-1], acceptance)
        let_git_see(root, files)
        if hidden := git.ignored(root, files):
            self._project.console.warn(
                f"A rule outside .ragci/ has git ignore {' and '.join(hidden)}. "
                "Add with `git add --force`."
            )


def _previous(project: Project) -> Recording | None:
    """Where a merge conflict has damaged the baseline, the last commit still has its origin."""
    with suppress(InputError):
        return baseline_in(project, own_baseline(project))
    with suppress(InputError):
        return baseline_in(
            project, git.file_at(project.root, "HEAD", project.settings.gate.baseline)
        )
    return None


def _write(project: Project, stored: StoredRun, run: Run) -> None:
    gate = project.settings.gate
    # The baseline stores the gate's settings, so it must not store ones that can't be applied.
    expand_slices(gate.slices, (result.strata for result in run.results))
    if gate.keep_traces:
        stored.write(traces_path(project.root, gate.baseline))
    write_baseline(project.root / gate.baseline, run)
