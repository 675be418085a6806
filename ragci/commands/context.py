"""What a command is given and gives back: each is `execute(context) -> Outcome`."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from ragci.core.protocols import Console
from ragci.core.settings import Settings
from ragci.core.settings.base import Node
from ragci.report.view import View
from ragci.store.runs import StoredRun

Status: TypeAlias = Literal["ok", "regression", "untrustworthy"]


class Builder(Protocol):
    def __call__(self, key: str, node: Node, **offered: object) -> Any:
        """Build the component that stands at `key` of the config.

        It also gets those of the `offered` arguments that its constructor names.
        """


@dataclass(frozen=True)
class Context:
    settings: Settings
    recorded: dict[str, Any]
    """The same config without secrets: the only form that may be stored or shown."""
    primary_is_default: bool
    """Nobody chose `metrics.primary`, so a saved run or the kind of pipeline may decide it."""
    build: Builder
    console: Console
    cleanup: ExitStack
    """Closed when the command has ended and its reports are written."""


@dataclass(frozen=True)
class Outcome:
    data: object
    """A record or dict: the one object that `format=json` prints."""
    view: View
    status: Status = "ok"
    run: StoredRun | None = None
    """The run that the command made or used, for reports that show its questions."""
