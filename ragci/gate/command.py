"""`ragci gate`: finds the reference, gets a run, pairs the two, and has the checks decide."""

import dataclasses
from contextlib import suppress
from functools import cached_property, partial

from msgspec.structs import replace

from ragci.engine.dataset import Dataset
from ragci.engine.loading import load_scoring
from ragci.engine.project import Project
from ragci.engine.recordings import Recording, run_path
from ragci.engine.runs import LiveRun, SavedRun, source_of_run
from ragci.engine.scoring import strata_of
from ragci.errors import InputError, UntrustworthyError
from ragci.gate.accept import way_to_accept
from ragci.gate.against import MergeBaseError
from ragci.gate.both_sides import BothSides
from ragci.gate.changes import compare_questions
from ragci.gate.checks import check_comparable, check_outdated
from ragci.gate.decision import Decision, decision_of, with_figures
from ragci.gate.early_stop import EarlyStop
from ragci.gate.finding import Finding, Severity, worst_first
from ragci.gate.lock import check_reference
from ragci.gate.pairing import Pairing, crash_of
from ragci.gate.parts import expand_slices
from ragci.gate.pool import Pooling
from ragci.gate.reference import Reference, find_reference
from ragci.gate.rescoring import Rescorer
from ragci.gate.run import planned_run
from ragci.gate.verdict import findings_of
from ragci.gate.view import gate_view, undecided_view
from ragci.io import git
from ragci.model.run import Run
from ragci.model.run_file import StoredRun
from ragci.report.outcome import Outcome

OUTPUT = Decision
_CI_FILES = (".gitlab-ci.yml", ".github/workflows/*")


class NoVerdictError(UntrustworthyError):
    """The gate can't compare, and knows that before it asks any question."""

    def __init__(self, findings: list[Finding], reference: Reference) -> None:
        parts = ((f.message, f.advice, f.command) for f in findings if f.is_red)
        super().__init__(" ".join(text for texts in parts for text in texts if text))
        self.findings, self.reference = findings, reference


def execute(project: Project) -> Outcome:
    try:
        gate = Gate(project)
        pairing, stored = gate.pair()
        reference, source, settings = pairing.reference, gate.source, pairing.settings
        ask_again = partial(_asked_again, pairing, source) if isinstance(source, LiveRun) else None
        findings = findings_of(pairing, ask_again)
    except UntrustworthyError as error:
        return _undecided(project, error)
    assert reference is not None
    is_red = any(finding.is_red for finding in findings)
    step = way_to_accept(reference, pairing) if is_red else None
    decision = decision_of(findings, settings.gate.alpha, reference, step)
    rows = compare_questions(pairing, stored)
    decision = with_figures(decision, reference, pairing, stored, rows)
    view = gate_view(decision, pairing, stored, rows, source.dataset)
    warn_code = settings.gate.warn_code if findings[0].severity == "warn" else 0
    return Outcome(decision, view, decision.status, stored, warn_code)


def plan(project: Project) -> Outcome:
    try:
        if (gate := Gate(project)).reference.runs_both:
            project.console.note("The merge base is asked as many, unless its run is cached.")
        return planned_run(project, gate.source)
    except UntrustworthyError as error:
        return _undecided(project, error)


class Gate:
    """Building one raises all that stands against a comparison, before any question is asked."""

    def __init__(self, project: Project) -> None:
        self._load(find_reference(project))
        if self._both and self._both.has_the_target_improved():
            why = "The target's pipeline has improved since, or is unknown as it was."
            self._load(find_reference(project, f"{why} Look at the new figures and accept again."))

    def _load(self, reference: Reference) -> None:
        self.reference, self.project, target = reference, reference.project, reference.target
        if not (reference.baseline or reference.runs_both or _adds_the_gate(reference)):
            raise NoVerdictError([_no_baseline(reference, "untrusted")], reference)
        self.source = _source(reference)
        self._both = (
            BothSides(reference, target, self.source) if target and reference.runs_both else None
        )
        self._require_comparable(reference)
        if (slices := self.project.settings.gate.slices) and self.source.dataset:
            old = reference.baseline.run.results if reference.baseline else []
            new = [strata_of(question.case) for question in self.source.dataset.questions]
            expand_slices(slices, [*(result.strata for result in old), *new])

    def _require_comparable(self, reference: Reference) -> None:
        if reference.baseline:
            pairing = self._pairing(reference, Run(self.source.info, []))
            if doubts := list(check_comparable(pairing)):
                raise NoVerdictError([*doubts, *check_reference(pairing)], reference)

    @cached_property
    def resolved(self) -> Reference:
        """The reference, with the merge base's run under `gate.against`."""
        if self._both is None:
            return self.reference
        self._require_comparable(reference := self._both.reference())
        return reference

    def pair(self) -> tuple[Pairing, StoredRun]:
        """Get the run, and pair it with the reference."""
        # The other side comes first, so that nothing this side writes can reach it.
        reference, source = self.resolved, self.source
        if reference.baseline is None:
            return self._first_pairing(stored := source.run()), stored
        stored, notes = self._run(reference.baseline.run)
        both = None if reference.acceptance else self._both
        committed = both.merge_base.reply.keys if both else {}
        pooling = Pooling(self.project, reference.baseline, stored, source.dataset, committed)
        dataset = source.dataset
        if self.project.settings.gate.pool:
            stored, dataset = pooling.rate(source.scoring), pooling.pool.dataset
        reference, run = reference.noting(*notes), stored.run
        if both:
            reference, run = both.settled(reference, run)
        pairing = self._pairing(reference, run, dataset, pooling)
        if both and pairing.reference:
            pairing.reference = pairing.reference.noting(*both.check_removed(pairing))
        return pairing, stored

    def _run(self, baseline: Run) -> tuple[StoredRun, list[Finding]]:
        source, gate = self.source, self.project.settings.gate
        if not isinstance(source, LiveRun):
            return source.run(), []
        stop = EarlyStop(baseline, source, self.project.settings)
        # A stop would rest on scores that new labels are about to change.
        stored = source.run(stop if gate.early_stop and not gate.pool else None, baseline.info)
        return stored, stop.findings

    def _first_pairing(self, stored: StoredRun) -> Pairing:
        """The run with itself, since the rules and failures can be checked with no baseline."""
        project, run = self.project, stored.run
        unfailed = Run(run.info, [result for result in run.results if not crash_of(result)])
        itself = Recording(self.reference.name, unfailed, project.root / run_path(project))
        reference = dataclasses.replace(self.reference, baseline=itself)
        return self._pairing(reference.noting(_no_baseline(reference, "warn")), run)

    def paired_with(self, run: Run) -> Pairing:
        pairing = self._pairing(self.resolved, run)
        if doubts := list(check_outdated(pairing)):
            raise NoVerdictError(doubts, self.resolved)
        return pairing

    def _pairing(
        self,
        reference: Reference,
        run: Run,
        dataset: Dataset | None = None,
        pooling: Pooling | None = None,
    ) -> Pairing:
        rescorer = Rescorer(self.project, run, dataset or self.source.dataset, self.source.scoring)
        reference = reference.with_runs(rescorer)
        assert reference.baseline is not None
        settings = self.project.settings
        return Pairing(reference.baseline.run, run, settings, reference=reference, pooling=pooling)


def _asked_again(pairing: Pairing, source: LiveRun, ids: list[str]) -> Pairing:
    # A call that fails doesn't clear a question.
    again = {result.id: result for result in source.ask_again(ids) if not crash_of(result)}
    results = [again.get(result.id, result) for result in pairing.run.results]
    return dataclasses.replace(pairing, run=Run(pairing.run.info, results))


def _source(reference: Reference) -> LiveRun | SavedRun:
    def can_score(project: Project) -> bool:
        with suppress(InputError):
            return bool(load_scoring(project))
        return False

    try:
        return source_of_run(reference.project)
    except InputError as error:
        target = None if reference.acceptance else reference.target
        if target and can_score(target.project) and not can_score(reference.project):
            advice = f"{target.ref} gates on it. To drop it, run `ragci accept reason=...`."
            raise InputError(f"{error} {advice}") from error
        raise


def _adds_the_gate(reference: Reference) -> bool:
    if not reference.is_first or (target := reference.target) is None:
        return False
    before, now = (
        git.words_at(reference.project.root, commit, ["ragci"], *_CI_FILES)
        for commit in (target.tip, "HEAD")
    )
    # The project may have been merged before the job that runs it.
    return not target.has_pipeline or bool(now and not before)


def _no_baseline(reference: Reference, severity: Severity) -> Finding:
    message = f"There is no baseline at {reference.name}, so nothing was compared."
    advice = "Record one, and commit it:"
    return Finding("no_baseline", severity, message, advice, reference.command("baseline"))


def _undecided(project: Project, error: UntrustworthyError) -> Outcome:
    reference, findings = None, [Finding("unfinished", "untrusted", str(error))]
    if isinstance(error, NoVerdictError):
        reference, findings = error.reference, worst_first(error.findings)
    elif isinstance(error, MergeBaseError):
        reference, findings = find_reference(project), [replace(findings[0], kind="merge_base")]
    can_accept = reference and (reference.baseline or reference.runs_both)
    step = way_to_accept(reference) if reference and can_accept else None
    decision = decision_of(findings, project.settings.gate.alpha, reference, step)
    return Outcome(decision, undecided_view(decision), "untrustworthy")
