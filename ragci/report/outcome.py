"""What a command gives back, and how that becomes its reports and the last result."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ragci.config.settings import Node
from ragci.engine.project import Project
from ragci.errors import InputError, RagciError
from ragci.io.files import STATE_DIR, Root, replacing
from ragci.io.secrets import masked, redact
from ragci.model.formats import Format, Json
from ragci.model.run_file import StoredRun
from ragci.record import Record
from ragci.report.files import FileReport, Report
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


LAST_PATH = STATE_DIR / "last.json"


class LastFile(msgspec.Struct):
    view: View


def _from_version_1(stored: Json) -> Json:
    """Its words and tables stay. Running the command again brings back the rest."""
    view, drawn = stored["view"], ("Intervals", "Shifts", "Questions", "Form")
    view["blocks"] = [block for block in view["blocks"] if block["type"] not in drawn]
    return stored


LAST = Format(
    "last", 2, LastFile, "Run the command again, such as `ragci gate`.", {1: _from_version_1}
)


class Publisher:
    def __init__(self, project: Project, command: str, is_main: bool) -> None:
        """Other commands leave the last result, and the reports of `ragci.yaml`, as they are."""
        self._project, self._command, self._is_main = project, command, is_main
        nodes = project.settings.report if is_main else project.typed_reports
        self._reports = build_reports(project, nodes)

    @contextmanager
    def withdrawing(self) -> Iterator[None]:
        """Even a command that is killed must not leave an earlier result looking like its own."""
        root, reports = self._project.root, list(self._reports.values())
        earlier = [report.path for report in reports if isinstance(report, FileReport)]
        for path in [*earlier, *([root / LAST_PATH] if self._command == "gate" else [])]:
            if path.is_file() and not path.is_symlink():
                path.unlink()
        try:
            yield
        except Exception as error:
            publish_error(root, self._command, error, reports)
            raise

    def publish(self, view: View, run_id: str | None) -> None:
        """The exit code is the verdict's, whatever becomes of its reports."""
        project, account = self._project, self._project.calls.account
        view = replace(view, command=self._command, created_at=_now())
        if run_id and account:
            from ragci.llm.calls import CallFilter
            from ragci.report.calls import call_entries

            calls = call_entries(account.log.calls(CallFilter(run=run_id)))
            view = replace(view, blocks=[*view.blocks, *calls])
        # A diff only looks into other results, so it doesn't take their place.
        if self._is_main and self._command != "diff":
            try:
                _save_last(project.root, view)
            except OSError as error:
                project.console.warn(f"`ragci report` won't have this result: {error}")
        for name, report in self._reports.items():
            try:
                report.publish(view)
            except (RagciError, OSError) as error:
                project.console.warn(f"The {name} report was not written: {error}")


def build_reports(project: Project, nodes: Mapping[str, Node]) -> dict[str, Report]:
    build = partial(project.build, console=project.console)
    return {name: build(f"report.{name}", node) for name, node in nodes.items()}


def publish_error(root: Root, command: str, error: BaseException, reports: list[Report]) -> None:
    message = redact(str(error) if isinstance(error, RagciError) else repr(error))
    title = f"ERROR: {f'ragci {command}'.strip()} ended without a result"
    view = View(title, "bad", [Paragraph(message)], status="error", result={"error": message})
    publishers = [report.publish for report in reports]
    if command == "gate" and (root / STATE_DIR).is_dir():
        publishers.append(partial(_save_last, root))
    for publish in publishers:
        # The first error is the one to tell.
        with suppress(Exception):
            publish(replace(view, command=command, created_at=_now()))


def read_last(root: Root) -> View:
    if not (root / LAST_PATH).exists():
        raise InputError(
            f"There is no result to report: {LAST_PATH} doesn't exist. "
            "Run `ragci gate` or `ragci run` first."
        )
    return LAST.read(root / LAST_PATH).view


def _save_last(root: Root, view: View) -> None:
    # Encoded directly: a copy as dicts would double the memory of a large gate.
    with replacing(root / LAST_PATH) as file:
        file.write(msgspec.json.encode({**LAST.stamp, "view": view}))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
