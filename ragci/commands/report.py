"""`ragci report`"""

from ragci.commands.context import Context, Outcome
from ragci.commands.publishing import build_reports
from ragci.report.files import FileReport
from ragci.report.last import read_last
from ragci.store.packaged import packaged_config

_WHERE_NONE_IS_NAMED = ("markdown", "html")


def execute(context: Context) -> Outcome:
    nodes = context.settings.report or {
        name: packaged_config(f"report/{name}") for name in _WHERE_NONE_IS_NAMED
    }
    reports = build_reports(context, nodes)
    view = read_last()
    context.console.note(f"The result of `ragci {view.command}` at {view.created_at}.")
    if context.settings.dry_run:
        context.console.note(f"Would write: {', '.join(nodes)}.")
        reports = []
    for report in reports:
        report.publish(view)
        if isinstance(report, FileReport):
            context.console.note(f"Wrote {report.path}.")
    return Outcome(view.result, view)
