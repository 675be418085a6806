"""A project: a root folder, its typed settings, and what their `_target_` keys build."""

import inspect
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, chdir, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ragci.adapters.pipeline import declared_by
from ragci.adapters.python import find_adapter, user_code
from ragci.config.compose import FROM_FILE, AdapterUse, Composer
from ragci.config.settings import Node, Settings
from ragci.contract import AdapterSpec
from ragci.errors import InputError, did_you_mean
from ragci.io.corpus import open_corpus
from ragci.io.files import Root
from ragci.io.reads import Reads
from ragci.io.secrets import redact
from ragci.model.protocols import Console, Corpus
from ragci.record import fingerprint
from ragci.text.wording import count

_RUNNING_USERS_CODE = (FROM_FILE, "ragci.adapters.command.Command")
_HYDRAS_KEYS = ("_target_", "_partial_", "_args_", "_recursive_", "_convert_")

if TYPE_CHECKING:
    from ragci.judges.base import JudgeScorer
    from ragci.llm.model import Account, Model

JudgeLoader: TypeAlias = "Callable[[Project], list[JudgeScorer]]"
"""Judges lie above the engine, so whoever opens a project says how they are built."""


class Components:
    """Not Hydra's `instantiate`, which would read `${...}` in values that are already resolved."""

    def __init__(self, root: Root, cleanup: ExitStack) -> None:
        self._root, self._cleanup = root, cleanup
        self._modules_before: set[str] | None = None
        self._nested: dict[str, Any] = {}
        self.given: dict[str, object] = {}
        """Objects that a Python caller has built, by the key at which they stand."""
        self.reads = Reads()

    def __call__(self, key: str, node: Node, **offered: object) -> Any:
        """Build the component that stands at `key` of the config.

        It also gets those of the `offered` arguments that its constructor names.
        """
        if key in self.given:
            return self.given[key]
        target, is_ours = self._target(key, node), node["_target_"].startswith("ragci.")
        positional = self.nested(f"{key}._args_", node.get("_args_", []))
        arguments = self.arguments(key, node)
        for name in arguments.keys() & {"file", "path"} if is_ours else ():
            arguments[name] = arguments[name] and str(self._root / arguments[name])
        if signature := _signature(target):
            names = signature.parameters
            if not any(p.kind is p.VAR_KEYWORD for p in names.values()):
                for name in arguments.keys() - names.keys():
                    hint = did_you_mean(f"{key}.{name}", (f"{key}.{known}" for known in names))
                    raise InputError(f"There is no setting {key}.{name}.{hint}")
            arguments = {name: offered[name] for name in offered if name in names} | arguments
            try:
                bind = signature.bind_partial if node.get("_partial_") else signature.bind
                bind(*positional, **arguments)
            except TypeError as error:
                raise InputError(f"{key}: {node['_target_']} is {error}.") from error
        if node.get("_partial_"):
            return partial(target, *positional, **arguments)
        if is_ours:
            return target(*positional, **arguments)
        with user_code(f"Building {node['_target_']}"):
            return target(*positional, **arguments)

    def arguments(self, key: str, node: dict[str, Any]) -> dict[str, Any]:
        """A node's keys, with each `_target_` in them built unless `_recursive_` is false."""
        given = {name: value for name, value in node.items() if name not in _HYDRAS_KEYS}
        return self.nested(key, given) if node.get("_recursive_", True) else given

    def nested(self, key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self.nested(f"{key}[{at}]", item) for at, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        if "_target_" not in value:
            return {name: self.nested(f"{key}.{name}", item) for name, item in value.items()}
        # A sweep's configurations share it, so that a model is loaded once.
        if (name := fingerprint(key, repr(value))) not in self._nested:
            self._nested[name] = self(key, value)
        return self._nested[name]

    def declaration(self, node: Node) -> AdapterSpec:
        """What the decorator of the user's adapter says. It is imported, and not built."""
        target = self._target("adapter", node)
        if node["_target_"] == FROM_FILE:
            target = find_adapter(str(self._root / str(node["file"])), node["name"])
        return declared_by(target)

    def imported(self) -> dict[str, Path]:
        """The files, or folders, of the modules that users' code brought in, bar installed ones."""
        found, standard = {}, str(Path(inspect.__file__).parent)
        for name in sys.modules.keys() - (self._modules_before or sys.modules.keys()):
            fields = getattr(sys.modules.get(name), "__dict__", {})
            file = fields.get("__file__") or next(iter(fields.get("__path__") or ()), None)
            is_users = isinstance(file, str) and "-packages" not in file and name[:6] != "ragci."
            if file and is_users and not file.startswith(standard) and not file.endswith(".so"):
                found[name] = Path(file).absolute()
        return found

    def _target(self, key: str, node: Node) -> Any:
        target = node.get("_target_")
        if not isinstance(target, str) or not all(map(str.isidentifier, target.split("."))):
            raise InputError(f"{key} needs a `_target_`: the dotted name of its class.")
        if target in _RUNNING_USERS_CODE or not target.startswith("ragci."):
            self._enter_project()
        found, name = None, ""
        with user_code(f"Importing {target}"):
            for part in target.split("."):
                home, name = name, f"{name}.{part}".lstrip(".")
                try:
                    found = getattr(found, part) if hasattr(found, part) else import_module(name)
                except ModuleNotFoundError as error:
                    # A missing dependency of the module is its own failure, with a traceback.
                    if error.name not in (name, home):
                        raise
                    lacks = f"{home} has no {part!r}.{did_you_mean(part, dir(found))}"
                    problem = lacks if home else f"there is no module {part!r}."
                    raise InputError(f"{key}._target_: {problem}") from None
        return found

    def _enter_project(self) -> None:
        """Users' code expects its project's folder, as working directory and on the import path."""
        if self._modules_before is None:
            self._modules_before = set(sys.modules)
            self._cleanup.enter_context(chdir(self._root.folder))
            self._cleanup.enter_context(self.reads)
            self._cleanup.callback(self._forget_imports, list(sys.path))
            sys.path.insert(0, str(self._root.folder))
            invalidate_caches()

    def _forget_imports(self, path: list[str]) -> None:
        """The next command in this process then sees edits, and another project its own modules."""
        added = [folder for folder in sys.path if sys.path.count(folder) > path.count(folder)]
        for name, file in self.imported().items():
            if any(map(file.is_relative_to, added)):
                cached = getattr(sys.modules.pop(name), "__cached__", None)
                # Bytecode is matched to its source by the second, and would hide a quick edit.
                with suppress(OSError):
                    if cached and time.time() - file.stat().st_mtime < 2:
                        Path(cached).unlink()
        sys.path[:] = path


def _signature(target: Any) -> inspect.Signature | None:
    """None for the built-in types that have none."""
    with suppress(ValueError, TypeError):
        return inspect.signature(target)
    return None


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
    load_judges: JudgeLoader
    calls: Calls = field(default_factory=Calls)

    @classmethod
    def open(
        cls,
        root: Root,
        arguments: Sequence[str],
        console: Console,
        cleanup: ExitStack,
        load_judges: JudgeLoader,
        adapter_use: AdapterUse = "always",
        sweeping: bool = False,
        point: Mapping[str, Any] | None = None,
    ) -> "Project":
        """Compose and check the config of a folder, with these overrides."""
        build = Components(root, cleanup)
        composer = Composer(root, arguments, build.declaration, adapter_use, sweeping)
        if not point:
            for warning in composer.check_parameters([*composer.fixed, *composer.swept]):
                console.warn(warning)
        return cls(root, *composer.checked(point), build, console, cleanup, composer, load_judges)

    def compose(self, root: Root, arguments: Sequence[str]) -> "Project":
        """The project of another folder or other overrides. None of its code is imported."""
        return Project.open(root, arguments, self.console, self.cleanup, self.load_judges, "never")

    @property
    def arguments(self) -> list[str]:
        """The overrides as they were typed."""
        return self.composer.arguments

    def typed(self, *sections: str) -> list[str]:
        """The overrides of these sections, to repeat in a command that is suggested."""
        sections = (*sections, "config_dir", "experiment")
        return [
            redact(argument)
            for argument in self.arguments
            if argument.lstrip("+~").partition("=")[0].partition(".")[0] in sections
        ]

    def is_typed(self, key: str) -> bool:
        """Whether the command line sets this key, as opposed to a config file."""
        return any(argument.lstrip("+").startswith(f"{key}=") for argument in self.arguments)

    @property
    def typed_reports(self) -> dict[str, Node]:
        """The reports that the command line names, as opposed to those of `ragci.yaml`."""
        named = {word for own in self.typed("report") for word in re.findall(r"\w+", own)}
        return {name: node for name, node in self.settings.report.items() if name in named}

    def corpus(self) -> Corpus | None:
        """The whole corpus, before `corpus.sample`; None where none is configured."""
        settings = self.settings
        return open_corpus(settings.corpus, self.console.warn, self.root, not settings.dry_run)

    def model(self, name: str | None = None) -> "Model":
        """The model of `llm`, or the one of that name. All share one call log and one budget.

        No key is needed and no SDK is imported until a call goes out.
        """
        from ragci.llm.calls import CallLog
        from ragci.llm.model import Account, Budget, Model, SharedBudget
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
            budget = Budget(cap)
            if cap is not None and calls.ledger is not None:
                budget = SharedBudget(cap, calls.ledger, provider.settings.timeout)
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
        return bool(self.settings.adapter["_target_"] == "ragci.adapters.builtin.Builtin")

    def _close_account(self, account: "Account") -> None:
        account.close()
        if account.made or account.reused:
            known = [cost for cost in account.made if cost is not None]
            cost = f" for ${sum(known):.4f}" if known else ""
            self.console.note(
                f"Made {count(len(account.made), 'model call')}{cost}, "
                f"and took {len(account.reused):,} from the log."
            )
