"""Keys for reports, review pages and `diff`."""

from typing import Annotated, Literal

from msgspec import Meta

from ragci.config.settings.base import Component, Count, Section, Text, about

ReportPath = Annotated[Text, about("The file to write.")]


class DiffSettings(Section, frozen=True):
    before: Annotated[Text | None, about("A run or a baseline. With `null`, the gate's baseline.")]
    after: Annotated[Text | None, about("A run. With `null`, `gate.run`, or else the latest run.")]
    limit: Annotated[
        Count | None, about("Worse questions to print, and better ones. `null` prints all.")
    ]


class ReviewSettings(Section, frozen=True):
    decisions: Annotated[
        Text | list[Text] | None,
        about("The file, or files, saved from a page of `golden review` or `judge label`."),
    ]
    overrule: Annotated[
        bool, about("Let those decisions replace the ones that they conflict with.")
    ]

    @property
    def files(self) -> list[str]:
        return [self.decisions] if isinstance(self.decisions, str) else self.decisions or []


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


CommentName = Annotated[
    Annotated[str, Meta(pattern=r"^[\w .:/-]{1,100}$")],
    about("Gates with different names keep a comment each."),
]
TokenVariable = Annotated[Text, about("The environment variable that holds the token.")]


class BlameSettings(Section, frozen=True):
    max_runs: Annotated[
        Annotated[float, Meta(gt=0, le=1000)],
        about("How many full runs' worth of calls the reverted settings may take in all."),
    ]


class InitSettings(Section, frozen=True):
    ci: Annotated[Literal["gitlab", "github"] | None, about("Also write this host's CI files.")]
    source: Annotated[
        Text | None,
        about("What CI gives to `pip install` to get ragci. By default, the git URL it came from."),
    ]


class GitLabReport(Component, frozen=True, tag="ragci.hosts.gitlab.Note"):
    name: CommentName
    token_env: TokenVariable


class GitHubReport(Component, frozen=True, tag="ragci.hosts.github.Comment"):
    name: CommentName
    token_env: TokenVariable
