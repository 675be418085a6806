"""The reports that are files. Each imports its renderer when it is used."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

import msgspec
from msgspec import Meta

from ragci.io.files import replacing, write_text
from ragci.model.formats import Format
from ragci.report.view import View


class ReportFile(msgspec.Struct):
    command: str
    status: Literal["ok", "regression", "untrustworthy", "error"]
    title: str
    created_at: str
    result: Annotated[
        dict[str, Any],
        Meta(
            description="What `format=json` prints: see output/COMMAND.schema.json. "
            "With the status `error`, it has only `error`, the message."
        ),
    ]


REPORT = Format("report", 1, ReportFile, "Write it again with `ragci report report=json`.")


class Report(Protocol):
    def publish(self, view: View) -> None:
        """Write the view to a file, or send it where the config says."""


class FileReport(ABC):
    def __init__(self, path: str) -> None:
        self.path = Path(path)

    @abstractmethod
    def publish(self, view: View) -> None: ...


class Markdown(FileReport):
    def __init__(self, path: str, max_bytes: int) -> None:
        super().__init__(path)
        self._max_bytes = max_bytes

    def publish(self, view: View) -> None:
        from ragci.report.markdown import render_markdown

        write_text(self.path, render_markdown(view, self._max_bytes))


class JUnit(FileReport):
    def publish(self, view: View) -> None:
        from ragci.report.ci_formats import render_junit

        write_text(self.path, render_junit(view))


class Metrics(FileReport):
    def publish(self, view: View) -> None:
        from ragci.report.ci_formats import render_metrics

        write_text(self.path, render_metrics(view))


class Json(FileReport):
    def publish(self, view: View) -> None:
        body = ReportFile(view.command, view.status, view.title, view.created_at, view.result)
        REPORT.write(self.path, body)


class Html(FileReport):
    def __init__(self, path: str, max_trace_bytes: int) -> None:
        super().__init__(path)
        self._max_trace_bytes = max_trace_bytes

    def publish(self, view: View) -> None:
        from ragci.report.html.page import render_html

        with replacing(self.path) as file:
            file.writelines(part.encode() for part in render_html(view, self._max_trace_bytes))
