"""Keys for pipelines outside this process, and for GitLab and GitHub."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from ragci.core.settings.adapters import IndexParameters, QueryParameters
from ragci.core.settings.base import Component, Count, Seconds, Section, Text, about

ReplyLimit = Annotated[Count, about("A longer reply fails its question.")]
CommentName = Annotated[
    Annotated[str, Meta(pattern=r"^[\w .:/-]{1,100}$")],
    about("Gates with different names keep a comment each."),
]
TokenVariable = Annotated[Text, about("The environment variable that holds the token.")]


class InitSettings(Section, frozen=True):
    ci: Annotated[Literal["gitlab", "github"] | None, about("Also write this host's CI files.")]
    source: Annotated[
        Text | None,
        about("What CI gives to `pip install` to get ragci. By default, the git URL it came from."),
    ]


class HttpAdapter(Component, frozen=True, tag="ragci.adapters.http.Http"):
    url: Annotated[Text | None, about("The service's address. It may hold placeholders.")]
    method: Annotated[Text, about("`POST`, `PUT` or `GET`.")]
    request: Annotated[
        dict[str, Any] | None,
        about("The JSON body, or a GET's query, with `$question`, `$id` and `$PARAMETER` in it."),
    ]
    headers: Annotated[
        dict[str, str | int], about("Headers, such as `Authorization: Bearer ${oc.env:TOKEN}`.")
    ]
    chunks: Annotated[Text | None, about("JMESPath to the chunks; `null` if there are none.")]
    answer: Annotated[Text | None, about("JMESPath to the answer.")]
    cost_usd: Annotated[Text | None, about("JMESPath to the cost of the call.")]
    timeout: Annotated[Seconds | None, about("Seconds before a request is dropped.")]
    max_reply_bytes: ReplyLimit
    index: IndexParameters
    query: QueryParameters


class CommandAdapter(Component, frozen=True, tag="ragci.adapters.command.Command"):
    command: Annotated[
        Text | list[str | int | float] | None,
        about("The program and its arguments, as a list or one line. No shell reads it."),
    ]
    timeout: Annotated[Seconds | None, about("Seconds before a silent program is stopped.")]
    max_reply_bytes: ReplyLimit
    index: IndexParameters
    query: QueryParameters


class GitLabReport(Component, frozen=True, tag="ragci.hosts.gitlab.Note"):
    name: CommentName
    token_env: TokenVariable


class GitHubReport(Component, frozen=True, tag="ragci.hosts.github.Comment"):
    name: CommentName
    token_env: TokenVariable
