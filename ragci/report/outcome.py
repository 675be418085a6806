"""What a command gives back, how that becomes its reports, and `ragci report`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ragci.config.packaged import packaged_config
from ragci.config.settings import Node
from ragci.engine.project import Project
from ragci.errors import InputError, RagciError
from ragci.io.files import STATE_DIR, Root, replacing
from ragci.io.secrets import masked, redact
from ragci.model.formats import Format, Json
from ragci.model.run_file import StoredRun
from ragci.record import Record
from ragci.report.files import FileReport, Report
from ragci.report.questions import PAGE_FIELDS, Cause
from ragci.report.view import Block, Ending, Paragraph, View

if TYPE_CHECKING:
    from ragci.engine.runs import CostEstimate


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


def run_command(words: str, project: Project, module: Any, is_main: bool) -> Outcome:
    """Call the command's `execute` and publish its reports; in a dry run, only call its `plan`.

    Only a main command writes the reports of `ragci.yaml`, and becomes the last result.
    """
    # Built first, so that a mistake in one costs no run.
    reports = _built(project, project.settings.report if is_main else project.typed_reports)
    if project.settings.dry_run:
        if project.typed_reports:
            project.console.note("A dry run writes no report.")
        return _without_secrets(getattr(module, "plan", module.execute)(project))
    if words == "report":
        return _without_secrets(module.execute(project))
    # Even a command that is killed must not leave an earlier result looking like its own.
    earlier = [report.path for report in reports.values() if isinstance(report, FileReport)]
    if words == "gate":
        earlier.append(project.root / LAST_PATH)
    for path in earlier:
        if path.is_file() and not path.is_symlink():
            path.unlink()
    try:
        outcome = _without_secrets(module.execute(project))
    except Exception as error:
        publish_error(project.root, words, error, list(reports.values()))
        raise
    view = _stamped(outcome.view, words, outcome.status, outcome.data)
    if outcome.run and (account := project.calls.account):
        from ragci.report.calls import call_entries

        calls = account.log.calls({"run": outcome.run.run.info.id})
        view = replace(view, blocks=[*view.blocks, *call_entries(calls)])
    # A diff only looks into other results, so it doesn't take their place.
    if is_main and words != "diff":
        reports = {"saved": _Last(str(project.root / LAST_PATH)), **reports}
    for name, report in reports.items():
        # The exit code is the verdict's, whatever becomes of its reports.
        try:
            report.publish(view)
        except (RagciError, OSError) as error:
            project.console.warn(f"The {name} report was not written: {error}")
    return outcome


def publish_error(root: Root, command: str, error: BaseException, reports: list[Report]) -> None:
    message = redact(str(error) if isinstance(error, RagciError) else repr(error))
    title = f"ERROR: {f'ragci {command}'.strip()} ended without a result"
    view = _stamped(View(title, "bad", [Paragraph(message)]), command, "error", {"error": message})
    if command == "gate" and (root / STATE_DIR).is_dir():
        reports = [*reports, _Last(str(root / LAST_PATH))]
    for report in reports:
        # The first error is the one to tell.
        with suppress(Exception):
            report.publish(view)


def _built(project: Project, nodes: Mapping[str, Node]) -> dict[str, Report]:
    return {
        name: project.build(f"report.{name}", node, console=project.console)
        for name, node in nodes.items()
    }


def _without_secrets(outcome: Outcome) -> Outcome:
    """Every report, and all that stdout gets, is made from these two."""
    return replace(outcome, data=masked(outcome.data), view=masked(outcome.view))


def _stamped(view: View, command: str, status: Ending, result: object) -> View:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return replace(view, command=command, status=status, result=result, created_at=now)


class LastFile(msgspec.Struct):
    view: View


def _from_version_1(stored: Json) -> Json:
    """Its words and tables stay. Running the command again brings back the rest."""
    view, drawn = stored["view"], ("Intervals", "Shifts", "Questions", "Form")
    view["blocks"] = [block for block in view["blocks"] if block["type"] not in drawn]
    return stored


def _from_version_2(stored: Json) -> Json:
    """A question was an array, with its cause's label."""
    causes = {cause.label: cause for cause in Cause}
    for block in stored["view"]["blocks"]:
        if block["type"] == "Questions":
            rows = (dict(zip(PAGE_FIELDS, row, strict=True)) for row in block["rows"])
            block["rows"] = [row | {"cause": causes.get(row["cause"])} for row in rows]
    return stored


LAST_PATH = STATE_DIR / "last.json"
_REMEDY = "Run the command again, such as `ragci gate`."
LAST = Format("last", 3, LastFile, _REMEDY, {1: _from_version_1, 2: _from_version_2})


class _Last(FileReport):
    def publish(self, view: View) -> None:
        # Encoded directly: a copy as dicts would double the memory of a large gate.
        with replacing(self.path) as file:
            file.write(msgspec.json.encode({**LAST.stamp, "view": view}))


def execute(project: Project) -> Outcome:
    """`ragci report`"""
    usual = {name: packaged_config(f"report/{name}") for name in ("markdown", "html")}
    reports = _built(project, project.settings.report or usual)
    if not (project.root / LAST_PATH).exists():
        raise InputError(
            f"There is no result to report: {LAST_PATH} doesn't exist. "
            "Run `ragci gate` or `ragci run` first."
        )
    view = LAST.read(project.root / LAST_PATH).view
    project.console.note(f"The result of `ragci {view.command}` at {view.created_at}.")
    if project.settings.dry_run:
        project.console.note(f"Would write: {', '.join(reports)}.")
        return Outcome(view.result, view)
    for report in reports.values():
        report.publish(view)
        if isinstance(report, FileReport):
            project.console.note(f"Wrote {report.path}.")
    return Outcome(view.result, view)
