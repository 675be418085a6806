"""Builds what a `_target_` names, and makes the project's own code importable meanwhile."""

import inspect
import sys
import time
from contextlib import ExitStack, chdir, suppress
from functools import partial
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from ragci.adapters.pipeline import declared_by
from ragci.adapters.python import find_adapter, user_code
from ragci.config.compose import FROM_FILE
from ragci.config.settings import Node
from ragci.contract import AdapterSpec
from ragci.errors import InputError, did_you_mean
from ragci.io.files import Root
from ragci.io.reads import Reads
from ragci.record import fingerprint

_RUNNING_USERS_CODE = (FROM_FILE, "ragci.adapters.command.Command")
_HYDRAS_KEYS = ("_target_", "_partial_", "_args_", "_recursive_", "_convert_")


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
