"""`ragci accept`"""

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.gate.bar_words import accept_view, change_lines
from ragci.gate.recording import Accepted, Acceptor
from ragci.gate.run import planned_run
from ragci.report.metric_words import MetricWords
from ragci.report.outcome import Outcome

OUTPUT = Accepted


def execute(project: Project) -> Outcome:
    acceptor = Acceptor(project)
    accepted, stored, acceptance = acceptor.record()
    words = MetricWords(stored.run.info.metrics, project.settings)
    changes = change_lines(accepted.baseline_change, words)
    acceptor.sign(replace(acceptance, changes=changes), accepted.files)
    view = accept_view(accepted, acceptor.target.ref if acceptor.target else None, words)
    return Outcome(accepted, view, run=stored)


def plan(project: Project) -> Outcome:
    return planned_run(project, Acceptor(project).source)
