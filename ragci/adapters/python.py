"""Loads the user's Python code, calls it, sync or async, and says what went wrong in it."""

import importlib.util
import inspect
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from itertools import takewhile
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from ragci.errors import AdapterError, InputError, QuestionError, RagciError, did_you_mean
from ragci.io.secrets import excerpt
from ragci.record import fingerprint

ROLES = {
    "build_index": ("corpus", "config"),
    "retrieve": ("question", "index", "config"),
    "answer": ("question", "trace", "config"),
}
"""The methods of an adapter, with their usual arguments."""
_CONTEXT: dict[str, Callable[[], object]] = {"history": list, "inputs": dict}
_NOT_THE_USERS = (str(Path(__file__).parents[1]), "<frozen")
_LONGEST_REASON = 500
_starting_the_loop = threading.Lock()


def from_file(file: str, name: str | None = None) -> object:
    found = find_adapter(file, name)
    with user_code(f"Building the adapter in {file}"):
        return found() if inspect.isclass(found) else found


def find_adapter(file: str, name: str | None) -> Any:
    """The adapter's class, or an object where the file has only functions."""
    module = _import(Path(file))
    if name is not None:
        if (named := getattr(module, name, None)) is None:
            hint = did_you_mean(name, dir(module))
            raise InputError(f"adapter.name: {file} has no {name!r}.{hint}")
        method = "retrieve" if name == "retrieve" else "answer"
        return SimpleNamespace(**{method: named}) if inspect.isfunction(named) else named
    classes = dict.fromkeys(filter(inspect.isclass, vars(module).values()))
    able = [cls for cls in classes if hasattr(cls, "retrieve") or hasattr(cls, "answer")]
    local = [cls for cls in able if cls.__module__ == module.__name__]
    decorated = [cls for cls in able if hasattr(cls, "__ragci_spec__")]
    retrieving = [cls for cls in local if hasattr(cls, "retrieve")]
    found = [cls for cls in decorated if cls in local] or decorated or retrieving or local
    functions = {n: f for n, f in vars(module).items() if n in ROLES and inspect.isfunction(f)}
    if functions and not found:
        return SimpleNamespace(**functions)
    found = found or able
    found = [cls for cls in found if not any(cls in other.__mro__[1:] for other in found)]
    if not found:
        raise InputError(f"{file} has no class with a method retrieve(query, index, config).")
    if len(found) > 1:
        names = ", ".join(cls.__name__ for cls in found)
        raise InputError(f"{file} has several adapters: {names}. Choose one with adapter.name.")
    return found[0]


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"adapter.file: there is no file at {path}. `ragci init` writes one.")
    # A name of its own, so that a file called `json.py` or `adapter.py` replaces no module.
    name = f"ragci_adapter_{fingerprint(str(path.resolve()), path.read_bytes())}"
    if not hasattr(sys.modules.get(name), "__ragci_loaded__"):
        sys.path.insert(0, str(path.resolve().parent))
        loader = SourceFileLoader(name, str(path.resolve()))
        spec = importlib.util.spec_from_loader(name, loader)
        assert spec is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        with user_code(f"Importing {path}"):
            # Compiled here: cached bytecode would miss an edit made within the same second.
            exec(loader.source_to_code(path.read_bytes(), loader.path), vars(module))
        vars(module)["__ragci_loaded__"] = True
    return sys.modules[name]


class Method:
    """A user's `build_index`, `retrieve` or `answer`. It gets what it has parameters for."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function = function
        roles = ROLES[name]
        parameters = [inspect.Parameter("all", inspect.Parameter.VAR_POSITIONAL)]
        with suppress(ValueError, TypeError):
            parameters = list(inspect.signature(function).parameters.values())
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._positional = [p.name for p in named if p.kind is not p.KEYWORD_ONLY]
        self.context = {p.name: p.default for p in named[1:] if p.name in _CONTEXT}
        """Which of `history` and `inputs` it takes, with their defaults."""
        self._takes_all = not self.context and any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self._places = {p.name: 0 for p in named[:1]}
        """By the name of a parameter, which of the usual arguments it gets."""
        known = {"index": 1, "trace": 1, "config": 2} if len(roles) == 3 else {"config": 1}
        self._places |= {p.name: known[p.name] for p in named[1:] if p.name in known}
        # A plain function's other defaults, as in `answer(question, k=5)`, are left alone.
        is_plain = inspect.isfunction(function) and "." not in function.__qualname__
        defaults = [p.name for p in named if is_plain and p.default is not p.empty]
        others = [n for n in self._positional if n not in (*self._places, *self.context, *defaults)]
        free = [place for place in range(len(roles)) if place not in self._places.values()]
        self._places |= zip(others, free, strict=False)
        by_role = {roles[place]: parameter for parameter, place in self._places.items()}
        self.config_parameter = by_role.get("config")

    def __call__(self, *usual: object, **context: object) -> Any:
        if self._takes_all:
            return self.function(*usual)
        values = {name: usual[place] for name, place in self._places.items()}
        for name, default in self.context.items():
            if name in context or default in (None, inspect.Parameter.empty):
                values[name] = context.get(name, _CONTEXT[name]())
        leading = [values.pop(name) for name in takewhile(values.__contains__, self._positional)]
        return self.function(*leading, **values)


def wait_for(reply: Any, timeout: float | None) -> Any:
    """The reply's value. Async code runs on one event loop, whatever this thread is doing."""
    if not isinstance(reply, Awaitable):
        return reply
    import asyncio

    async def as_coroutine() -> Any:
        return await reply

    with _starting_the_loop:
        future = asyncio.run_coroutine_threadsafe(as_coroutine(), _loop())
    try:
        return future.result(timeout)
    finally:
        future.cancel()


@cache
def _loop() -> Any:
    import asyncio

    def keep_running() -> None:
        # `sys.exit` in a task leaves the loop. The task keeps the exception, so the loop can go on.
        while True:
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    loop = asyncio.new_event_loop()
    threading.Thread(target=keep_running, daemon=True, name="ragci-loop").start()
    return loop


def describe(error: BaseException) -> str:
    """One line: the exception, and the last line of the user's own code that it passed."""
    if isinstance(error, QuestionError):
        return excerpt(str(error), _LONGEST_REASON)
    text = excerpt(f"{type(error).__name__}: {error}", _LONGEST_REASON)
    if not (frames := _foreign_frames(error)):
        return text
    users = [frame for frame in frames if "/lib/python" not in Path(frame.filename).as_posix()]
    last = (users or frames)[-1]
    return f"{text} ({Path(last.filename).name}:{last.lineno})"


@contextmanager
def user_code(doing: str) -> Iterator[None]:
    """Turns any failure, `sys.exit` too, into an AdapterError with the user's traceback."""
    try:
        yield
    except (RagciError, KeyboardInterrupt):
        raise
    except BaseException as error:
        lines = traceback.format_list(_foreign_frames(error))
        lines += traceback.format_exception_only(error)
        raise AdapterError(f"{doing} failed:\n{''.join(lines).rstrip()}") from error


def _foreign_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [f for f in frames if not f.filename.startswith(_NOT_THE_USERS) and f.name != "__exit__"]
