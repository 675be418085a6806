"""Keys for GitLab and GitHub."""

from typing import Annotated, Literal

from msgspec import Meta

from ragci.core.settings.base import Component, Section, Text, about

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


class GitLabReport(Component, frozen=True, tag="ragci.hosts.gitlab.Note"):
    name: CommentName
    token_env: TokenVariable


class GitHubReport(Component, frozen=True, tag="ragci.hosts.github.Comment"):
    name: CommentName
    token_env: TokenVariable
