"""What a command gives back, and how one is called."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.io.secrets import masked
from ragci.model.run_file import StoredRun
from ragci.record import Record
from ragci.report.publishing import Publisher
from ragci.report.view import Block, Ending, Paragraph, View

if TYPE_CHECKING:
    from ragci.engine.forecasts import CostEstimate


class Outcome(Record, frozen=True):
    data: object
    """A record or dict: the one object that `format=json` prints."""
    view: View
    status: Ending = "ok"
    run: StoredRun | None = None
    """The run that the command made or used, for reports that show its model calls."""
    warn_code: int = 0
    """The exit code of a result that is `ok`, but has a warning."""


def planned(
    title: str, blocks: Sequence[Block] = (), cost: "CostEstimate | None" = None, **fields: object
) -> Outcome:
    """The outcome of a command's `plan`: what it would do, and what its model calls would cost."""
    if cost is not None:
        fields |= cost.fields
        blocks = [Paragraph(cost.text, "warning" if cost.over_cap else "plain"), *blocks]
    return Outcome({"dry_run": True, **fields}, View(f"Dry run: {title}", "plain", list(blocks)))


def run_command(words: str, project: Project, module: Any, reports: bool = True) -> Outcome:
    """Call the command's `execute` and publish its reports; in a dry run, only call its `plan`.

    Without `reports`, only those that the command line names are written.
    """
    # Built first, so that a mistake in one costs no run.
    publisher = Publisher(project, words, reports)
    if project.settings.dry_run:
        if project.typed_reports:
            project.console.note("A dry run writes no report.")
        return _without_secrets(getattr(module, "plan", module.execute)(project))
    if words == "report":
        return _without_secrets(module.execute(project))
    with publisher.withdrawing():
        outcome = _without_secrets(module.execute(project))
    view = replace(outcome.view, status=outcome.status, result=outcome.data)
    publisher.publish(view, outcome.run.run.info.id if outcome.run else None)
    return outcome


def _without_secrets(outcome: Outcome) -> Outcome:
    """Every report, and all that stdout gets, is made from these two."""
    return replace(outcome, data=masked(outcome.data), view=masked(outcome.view))
