"""The user's adapter, from a Python file."""

import importlib.util
import inspect
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from ragci.adapters.user_code import user_code
from ragci.errors import InputError, did_you_mean
from ragci.record import fingerprint

_METHODS = ("retrieve", "answer")


def from_file(file: str, name: str | None = None) -> object:
    found = find_adapter(file, name)
    if not inspect.isclass(found):
        return found
    with user_code(f"Building {found.__name__}"):
        return found()


def find_adapter(file: str, name: str | None) -> Any:
    """The adapter's class, or an object where the file has only functions."""
    module = _import(Path(file))
    if name is not None:
        if not hasattr(module, name):
            raise InputError(
                f"adapter.name: {file} has no {name!r}.{did_you_mean(name, dir(module))}"
            )
        named = getattr(module, name)
        if inspect.isfunction(named):
            return SimpleNamespace(**{"retrieve" if name == "retrieve" else "answer": named})
        return named
    classes = list(dict.fromkeys(filter(inspect.isclass, vars(module).values())))
    able = [cls for cls in classes if any(hasattr(cls, method) for method in _METHODS)]
    defined_here = [cls for cls in able if cls.__module__ == module.__name__]
    decorated = [cls for cls in able if hasattr(cls, "__ragci_spec__")]
    functions = {
        method: function
        for method in (*_METHODS, "build_index")
        if inspect.isfunction(function := getattr(module, method, None))
    }
    retrieving = [cls for cls in defined_here if hasattr(cls, "retrieve")]
    found = (
        [cls for cls in decorated if cls in defined_here] or decorated or retrieving or defined_here
    )
    if not found and functions:
        return SimpleNamespace(**functions)
    found = found or able
    found = [cls for cls in found if not any(cls in other.__mro__[1:] for other in found)]
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(cls.__name__ for cls in found)
        raise InputError(f"{file} has several adapters: {names}. Choose one with adapter.name.")
    raise InputError(f"{file} has no class with a method retrieve(query, index, config).")


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"adapter.file: there is no file at {path}. `ragci init` writes one.")
    # A name of its own, so that a file called `json.py` or `adapter.py` replaces no module.
    name = f"ragci_adapter_{fingerprint(str(path.resolve()), path.read_bytes())}"
    if not hasattr(sys.modules.get(name), "__ragci_loaded__"):
        sys.path.insert(0, str(path.resolve().parent))
        loader = SourceFileLoader(name, str(path.resolve()))
        spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
        assert spec is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        with user_code(f"Importing {path}"):
            # Compiled here: cached bytecode would miss an edit made within the same second.
            exec(compile(path.read_bytes(), loader.path, "exec", dont_inherit=True), vars(module))
        vars(module)["__ragci_loaded__"] = True
    return sys.modules[name]
