"""`ragci judge log`"""

from contextlib import closing

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.io.rows import write_rows
from ragci.llm.calls import CallFilter, CallListing, CallLog
from ragci.llm.otlp import send_calls
from ragci.report.calls import log_view
from ragci.report.outcome import Outcome

OUTPUT = CallListing


def plan(project: Project, done: bool = False) -> Outcome:
    settings = project.settings.log
    path = project.root / settings.path
    if settings.export and (project.root / settings.export).resolve() == path.resolve():
        raise InputError("log.export would overwrite the log itself. Name another file.")
    with closing(CallLog(path)) as log:
        listing = log.listing(CallFilter.of(settings), settings.limit)
    return Outcome(listing, log_view(listing, settings, path.exists(), done))


def execute(project: Project) -> Outcome:
    settings, outcome = project.settings.log, plan(project, done=True)
    with closing(CallLog(project.root / settings.path)) as log:
        if settings.export is not None:
            write_rows(project.root / settings.export, log.calls(CallFilter.of(settings)))
        if settings.otlp is not None:
            send_calls(log.calls(CallFilter.of(settings)), settings.otlp)
    return outcome
