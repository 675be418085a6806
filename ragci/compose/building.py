"""Builds the component that a `_target_` names."""

import inspect
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ragci.adapters.user_code import user_code
from ragci.core.errors import InputError, did_you_mean
from ragci.core.settings.base import Node


def find_target(key: str, node: Node) -> Any:
    target = node.get("_target_")
    if not isinstance(target, str):
        raise InputError(f"{key} needs a `_target_`: the dotted name of its class.")
    if not target.startswith("ragci.") and str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    module, _, name = target.rpartition(".")
    with user_code(f"Importing {target}"):
        try:
            home = resolve_name(f"{module}:")
        except (ModuleNotFoundError, ValueError) as error:
            # A missing dependency of the module is its own failure, and keeps its traceback.
            if not f"{module}.".startswith(f"{getattr(error, 'name', module)}."):
                raise
            raise InputError(f"{key}._target_: there is no module {module!r}.") from error
    if not hasattr(home, name):
        raise InputError(
            f"{key}._target_: {module} has no {name!r}.{did_you_mean(name, dir(home))}"
        )
    return getattr(home, name)


def build(key: str, node: Node, **offered: object) -> Any:
    """Not Hydra's `instantiate`: that would read `${...}` in values that are already resolved."""
    target = find_target(key, node)
    arguments = {name: value for name, value in node.items() if name != "_target_"}
    parameters = inspect.signature(target).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for name in arguments.keys() - parameters.keys():
            hint = did_you_mean(f"{key}.{name}", (f"{key}.{known}" for known in parameters))
            raise InputError(f"There is no setting {key}.{name}.{hint}")
    arguments = {name: value for name, value in offered.items() if name in parameters} | arguments
    try:
        inspect.signature(target).bind(**arguments)
    except TypeError as error:
        raise InputError(f"{key}: {node['_target_']} is {error}.") from error
    if node["_target_"].startswith("ragci."):
        return target(**arguments)
    with user_code(f"Building {node['_target_']}"):
        return target(**arguments)
