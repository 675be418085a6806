"""Keys for reports and `diff`."""

from typing import Annotated

from msgspec import Meta

from ragci.core.settings.base import Component, Count, Section, Text, about

ReportPath = Annotated[Text, about("The file to write.")]


class DiffSettings(Section, frozen=True):
    before: Annotated[Text | None, about("A run or a baseline. With `null`, the gate's baseline.")]
    after: Annotated[Text | None, about("A run. With `null`, `gate.run`, or else the latest run.")]
    limit: Annotated[
        Count | None, about("Worse questions to print, and better ones. `null` prints all.")
    ]


class MarkdownReport(Component, frozen=True, tag="ragci.report.files.Markdown"):
    path: ReportPath
    max_bytes: Annotated[
        Annotated[int, Meta(ge=1000)], about("Tables are shortened until the report fits.")
    ]


class JUnitReport(Component, frozen=True, tag="ragci.report.files.JUnit"):
    path: ReportPath


class MetricsReport(Component, frozen=True, tag="ragci.report.files.Metrics"):
    path: ReportPath


class JsonReport(Component, frozen=True, tag="ragci.report.files.Json"):
    path: ReportPath


class HtmlReport(Component, frozen=True, tag="ragci.report.files.Html"):
    path: ReportPath
    max_trace_bytes: Annotated[
        Annotated[int, Meta(ge=0)],
        about("Room for passages, chunks and answers, worse questions first. 0 leaves them out."),
    ]
