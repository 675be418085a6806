"""What a command is given and gives back: each is `execute(context) -> Outcome`."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from ragci.core.protocols import Console
from ragci.core.secrets import redact
from ragci.core.settings import Settings
from ragci.core.settings.base import Node
from ragci.report.view import View
from ragci.store.runs import StoredRun

if TYPE_CHECKING:
    from ragci.llm.model import Account

Status: TypeAlias = Literal["ok", "regression", "untrustworthy"]


class Builder(Protocol):
    def __call__(self, key: str, node: Node, **offered: object) -> Any:
        """Build the component that stands at `key` of the config.

        It also gets those of the `offered` arguments that its constructor names.
        """


@dataclass
class Calls:
    """What the model calls of one command share."""

    run: str | None = None
    """The run that they are logged under."""
    ledger: Path | None = None
    """Where several processes keep to one cap on cost."""
    account: "Account | None" = None
    """Opened with the first model."""


@dataclass(frozen=True)
class Context:
    settings: Settings
    recorded: dict[str, Any]
    """The same config without secrets: the only form that may be stored or shown."""
    arguments: list[str]
    """The overrides as they were typed."""
    primary_is_default: bool
    """Nobody chose `metrics.primary`, so a saved run or the kind of pipeline may decide it."""
    build: Builder
    console: Console
    cleanup: ExitStack
    """Closed when the command has ended and its reports are written."""
    calls: Calls = field(default_factory=Calls)

    def typed(self, *sections: str) -> list[str]:
        """The overrides of these sections, to repeat in a command that is suggested."""
        sections = (*sections, "config_dir", "experiment")
        return [
            redact(argument)
            for argument in self.arguments
            if argument.lstrip("+~").partition("=")[0].partition(".")[0] in sections
        ]


@dataclass(frozen=True)
class Outcome:
    data: object
    """A record or dict: the one object that `format=json` prints."""
    view: View
    status: Status = "ok"
    run: StoredRun | None = None
    """The run that the command made or used, for reports that show its questions."""
