"""`ragci report`"""

from ragci.config.packaged import packaged_config
from ragci.engine.project import Project
from ragci.report.files import FileReport, Report
from ragci.report.outcome import Outcome, build_reports, read_last
from ragci.report.view import View


def execute(project: Project) -> Outcome:
    reports, view = _load(project)
    for report in reports.values():
        report.publish(view)
        if isinstance(report, FileReport):
            project.console.note(f"Wrote {report.path}.")
    return Outcome(view.result, view)


def plan(project: Project) -> Outcome:
    reports, view = _load(project)
    project.console.note(f"Would write: {', '.join(reports)}.")
    return Outcome(view.result, view)


def _load(project: Project) -> tuple[dict[str, Report], View]:
    usual = {name: packaged_config(f"report/{name}") for name in ("markdown", "html")}
    reports = build_reports(project, project.settings.report or usual)
    view = read_last(project.root)
    project.console.note(f"The result of `ragci {view.command}` at {view.created_at}.")
    return reports, view
