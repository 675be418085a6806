"""Writes the reports that `report=` names, and keeps the result for `ragci report`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from ragci.commands.context import Context, Outcome
from ragci.commands.models import calls_of_run
from ragci.core.errors import RagciError
from ragci.core.runs import Summary
from ragci.core.secrets import redact
from ragci.core.settings.base import Node
from ragci.report import files
from ragci.report.last import LAST_PATH, save_last
from ragci.report.protocol import Report
from ragci.report.run_view import run_questions
from ragci.report.view import Paragraph, RunFile, View
from ragci.store.packaged import CONF, packaged_config


def with_reports(
    execute: Callable[[Context], Outcome], context: Context, command: str = ""
) -> Outcome:
    """The reports are built first, so that a mistake in one costs no run."""
    reports = build_reports(context, context.settings.report)
    if context.settings.dry_run:
        return execute(context)
    # Even a command that is killed must not leave an earlier result looking like its own.
    earlier = [report.path for report in reports if isinstance(report, files.FileReport)]
    for path in [*earlier, *([LAST_PATH] if command == "gate" else [])]:
        if path.is_file() and not path.is_symlink():
            path.unlink()
    try:
        outcome = execute(context)
    except Exception as error:
        _publish_error(command, error, reports)
        raise
    view = _completed(outcome, context, command)
    # A diff only looks into other results, so it doesn't take their place.
    if command != "diff":
        _keep(view, context)
    for name, report in zip(context.settings.report, reports, strict=True):
        try:
            report.publish(view)
        except (RagciError, OSError) as error:
            # The exit code is the verdict's, whatever becomes of its reports.
            context.console.warn(f"The {name} report was not written: {error}")
    return outcome


def build_reports(context: Context, nodes: Mapping[str, Node]) -> list[Report]:
    return [
        context.build(f"report.{name}", node, console=context.console)
        for name, node in nodes.items()
    ]


def run_path(context: Context) -> str:
    """The file that holds the run which the command made or used."""
    return context.settings.gate.run or context.settings.runner.out


def withdraw_reports(command: str, error: Exception) -> None:
    """For a config that can't be read: the reports at the default paths show the error."""
    reports: list[Report] = []
    for file in sorted((CONF / "report").glob("*.yaml")):
        arguments = dict(packaged_config(f"report/{file.stem}"))
        module, _, name = arguments.pop("_target_").rpartition(".")
        if module == files.__name__ and (report := getattr(files, name)(**arguments)).path.exists():
            reports.append(report)
    _publish_error(command, error, reports)


def _completed(outcome: Outcome, context: Context, command: str) -> View:
    blocks = outcome.view.blocks
    if outcome.run is not None and isinstance(outcome.data, Summary):
        run = outcome.run.run
        blocks = [*blocks, run_questions(run, RunFile(run_path(context), run.info.id))]
    if outcome.run is not None:
        blocks = [*blocks, *calls_of_run(context, outcome.run.run.info.id)]
    return replace(
        outcome.view,
        blocks=blocks,
        command=command,
        status=outcome.status,
        result=outcome.data,
        created_at=_now(),
    )


def _keep(view: View, context: Context) -> None:
    try:
        save_last(view)
    except OSError as error:
        context.console.warn(f"`ragci report` won't have this result: {error}")


def _publish_error(command: str, error: Exception, reports: list[Report]) -> None:
    message = redact(str(error) if isinstance(error, RagciError) else repr(error))
    view = View(
        f"ERROR: {f'ragci {command}'.strip()} ended without a result",
        "bad",
        [Paragraph(message)],
        command=command,
        status="error",
        result={"error": message},
        created_at=_now(),
    )
    publishers = [report.publish for report in reports]
    if command == "gate" and LAST_PATH.parent.is_dir():
        publishers.append(save_last)
    for publish in publishers:
        # The first error is the one to tell.
        with suppress(Exception):
            publish(view)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
