"""Writes the reports that `report=` names."""

from collections.abc import Callable

from ragci.commands.context import Context, Outcome
from ragci.report.protocol import Report


def with_reports(execute: Callable[[Context], Outcome], context: Context) -> Outcome:
    """The reports are built first, so that a mistake in one costs no run."""
    reports: list[Report] = [
        context.build(f"report.{name}", node, console=context.console)
        for name, node in context.settings.report.items()
    ]
    outcome = execute(context)
    if not context.settings.dry_run:
        for report in reports:
            report.publish(outcome.view)
    return outcome
