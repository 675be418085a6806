"""`ragci gate`"""

from ragci.engine.project import Project
from ragci.errors import UntrustworthyError
from ragci.gate.decide import status_of
from ragci.gate.finding import run_path
from ragci.gate.gating import Gate, undecided
from ragci.gate.records import Decision
from ragci.gate.run import planned_run
from ragci.gate.view import gate_view
from ragci.report.outcome import Outcome
from ragci.report.view import Questions, RunFile

OUTPUT = Decision


def execute(project: Project) -> Outcome:
    try:
        gate = Gate(project)
        decision, diff, stored = gate.decide()
    except UntrustworthyError as error:
        return _undecided(project, error)
    questions = Questions(
        diff.questions,
        RunFile(str(project.root / run_path(project)), diff.after_id),
        RunFile(str(gate.baseline.traces), diff.before_id),
        ("Accepted" if decision.acceptance else "Baseline", "Now"),
    )
    settings, ran_both = gate.project.settings, gate.bar.baseline is None
    status = status_of(decision.verdict, settings.gate)
    view = gate_view(decision, status, settings, gate.source.metrics, diff, questions, ran_both)
    return Outcome(decision, view, status, stored)


def plan(project: Project) -> Outcome:
    try:
        if (gate := Gate(project)).project.settings.gate.against:
            project.console.note("The merge base is asked as many, unless its run is cached.")
        return planned_run(project, gate.source)
    except UntrustworthyError as error:
        return _undecided(project, error)


def _undecided(project: Project, error: UntrustworthyError) -> Outcome:
    decision = undecided(project, error)
    return Outcome(
        decision, gate_view(decision, "untrustworthy", project.settings), "untrustworthy"
    )
