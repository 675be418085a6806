"""A project: a root folder, its typed settings, and what is built from them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ragci.config.compose import BUILTIN, AdapterUse, Composer
from ragci.config.settings import Node, Settings
from ragci.engine.components import Components
from ragci.errors import InputError
from ragci.io.corpus import open_corpus
from ragci.io.files import Root
from ragci.io.secrets import redact
from ragci.model.protocols import Console, Corpus
from ragci.text.commands import command_line, key_of
from ragci.text.wording import count

if TYPE_CHECKING:
    from ragci.llm.model import Account, Model


@dataclass
class Calls:
    """What the model calls of one command share."""

    run: str | None = None
    """The run that they are logged under."""
    ledger: Path | None = None
    """A file through which several processes keep to one cap on cost."""
    account: "Account | None" = None
    """Opened with the first model."""


@dataclass(frozen=True)
class Project:
    root: Root
    """`root / name` is the file that a path in the settings means."""
    settings: Settings
    recorded: dict[str, Any]
    """The same config without secrets: the only form that may be stored or shown."""
    primary_is_default: bool
    """Nobody set `metrics.primary`, so a saved run or the kind of pipeline may decide it."""
    build: Components
    console: Console
    cleanup: ExitStack
    """Closed when the command has ended and its reports are written."""
    composer: Composer
    """What the settings came from."""
    calls: Calls = field(default_factory=Calls)

    @classmethod
    def open(
        cls,
        root: Root,
        arguments: Sequence[str],
        console: Console,
        cleanup: ExitStack,
        adapter_use: AdapterUse = "always",
        sweeping: bool = False,
        point: Mapping[str, Any] | None = None,
        content: dict[str, Any] | None = None,
    ) -> "Project":
        """Compose and check the config of a folder. `content` takes the place of `ragci.yaml`."""
        build = Components(root, cleanup)
        composer = Composer(root, arguments, build.declaration, adapter_use, sweeping, content)
        # A key that is typed with `+` is meant to be new.
        keys = [] if point else [argument.partition("=")[0] for argument in arguments]
        for warning in composer.check_parameters(keys):
            console.warn(warning)
        return cls(root, *composer.checked(point), build, console, cleanup, composer)

    def compose(
        self, root: Root, arguments: Sequence[str], adapter_use: AdapterUse = "never"
    ) -> "Project":
        """The project of another folder or other overrides. By default no code is imported."""
        sweeping = bool(self.composer.swept)
        return Project.open(root, arguments, self.console, self.cleanup, adapter_use, sweeping)

    @property
    def arguments(self) -> list[str]:
        """The overrides as they were typed."""
        return self.composer.arguments

    def typed(self, *keys: str) -> list[str]:
        """The overrides of these keys or sections, and those that choose config files."""
        prefixes = tuple(f"{key}." for key in (*keys, "config_dir", "experiment"))
        return [redact(a) for a in self.arguments if f"{key_of(a)}.".startswith(prefixes)]

    def suggest(self, words: str, *overrides: str, repeat: Sequence[str] = ()) -> str:
        """A command to paste: `overrides`, after what was typed for the keys in `repeat`."""
        replaced = set(map(key_of, overrides))
        kept = [argument for argument in self.typed(*repeat) if key_of(argument) not in replaced]
        return command_line(words, *kept, *overrides)

    def is_typed(self, key: str) -> bool:
        """Whether the command line sets this key, as opposed to a config file."""
        return any(argument.lstrip("+").startswith(f"{key}=") for argument in self.arguments)

    @property
    def typed_reports(self) -> dict[str, Node]:
        """The reports that the command line names, as opposed to those of `ragci.yaml`."""
        named = {word for override in self.typed("report") for word in re.findall(r"\w+", override)}
        return {name: node for name, node in self.settings.report.items() if name in named}

    def corpus(self) -> Corpus | None:
        """The whole corpus, before `corpus.sample`; None where none is configured."""
        settings = self.settings
        return open_corpus(settings.corpus, self.console.warn, self.root, not settings.dry_run)

    def model(self, name: str | None = None) -> "Model":
        """The model of `llm`, or the one of that name. All share one call log and one budget.

        No key is needed and no SDK is imported until a call goes out.
        """
        from ragci.llm.log import CallLog
        from ragci.llm.model import Account, Budget, Model
        from ragci.llm.provider import Provider

        node = self.settings.llm
        if name is not None and name != node.get("model"):
            node = node | {"model": name, "price": {"input": None, "output": None}}
        provider = self.build("llm", node)
        if not isinstance(provider, Provider):
            raise InputError(f"llm: {node['_target_']} must extend ragci.llm.provider.Provider.")
        self.cleanup.callback(provider.close)
        calls, cap = self.calls, provider.settings.max_cost
        if calls.account is None:
            budget = Budget(cap, calls.ledger, provider.settings.timeout)
            log = CallLog(self.root / self.settings.log.path)
            calls.account = Account(log, budget, lambda: calls.run, self.console.note)
            self.cleanup.callback(self._close_account, calls.account)
        return Model(provider, calls.account)

    @property
    def answers_by_model(self) -> bool:
        """Whether the built-in pipeline has `llm` write its answers."""
        return self.is_builtin and self.settings.adapter["query"].get("answer") == "model"

    @property
    def has_pipeline(self) -> bool:
        """The default adapter is no pipeline until it has a corpus."""
        return not self.is_builtin or self.settings.corpus.path is not None

    @property
    def is_builtin(self) -> bool:
        return bool(self.settings.adapter["_target_"] == BUILTIN)

    def _close_account(self, account: "Account") -> None:
        account.close()
        if account.made or account.reused:
            known = [cost for cost in account.made if cost is not None]
            cost = f" for ${sum(known):.4f}" if known else ""
            self.console.note(
                f"Made {count(len(account.made), 'model call')}{cost}, "
                f"and took {len(account.reused):,} from the log."
            )
