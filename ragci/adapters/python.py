"""Loads the user's Python code, calls it, sync or async, and says what went wrong in it."""

import importlib.util
import inspect
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import SourceFileLoader
from itertools import takewhile
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from ragci.errors import AdapterError, InputError, QuestionError, RagciError, did_you_mean
from ragci.io.secrets import redact
from ragci.record import fingerprint

_METHODS = ("retrieve", "answer")

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_STARTING = threading.Lock()
_CONTEXT: dict[str, Callable[[], object]] = {"history": list, "inputs": dict}
_ROLES = {"index": "index", "trace": "index", "config": "config"}
_PACKAGE = str(Path(__file__).parents[1])
_LONGEST_REASON = 500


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


class Method:
    """A user's `build_index`, `retrieve` or `answer`. It gets what it has parameters for."""

    def __init__(self, function: Callable[..., Any], roles: Sequence[str]) -> None:
        """`roles` are the usual arguments, in order. The first goes by any name."""
        self._function, self._roles = function, roles
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (ValueError, TypeError):
            parameters = [inspect.Parameter("all", inspect.Parameter.VAR_POSITIONAL)]
        self._takes_any = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._positional = [p.name for p in named if p.kind is not p.KEYWORD_ONLY]
        self._role_of = {p.name: roles[0] for p in named[:1]}
        self._role_of |= {p.name: _ROLES[p.name] for p in named[1:] if _ROLES.get(p.name) in roles}
        self.context = {p.name: p.default for p in named[1:] if p.name in _CONTEXT}
        """Which of `history` and `inputs` it takes, with their defaults."""
        # A plain function's other defaults, as in `answer(question, k=5)`, are left alone.
        is_plain = inspect.isfunction(function) and "." not in function.__qualname__
        others = [
            p.name
            for p in named
            if p.name in self._positional and p.name not in (*self._role_of, *self.context)
            if p.default is p.empty or not is_plain
        ]
        left = [role for role in roles if role not in self._role_of.values()]
        self._role_of |= zip(others, left, strict=False)

    def __call__(self, *usual: object, **context: object) -> Any:
        if self._takes_any and not self.context:
            return self._function(*usual)
        given = dict(zip(self._roles, usual, strict=True))
        values = {name: given[role] for name, role in self._role_of.items()}
        for name, default in self.context.items():
            if name in context or default in (None, inspect.Parameter.empty):
                values[name] = context[name] if name in context else _CONTEXT[name]()
        leading = [values.pop(name) for name in takewhile(values.__contains__, self._positional)]
        return self._function(*leading, **values)


@cache
def _loop() -> "AbstractEventLoop":
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=_keep_running, args=(loop,), daemon=True, name="ragci-loop").start()
    return loop


def _keep_running(loop: "AbstractEventLoop") -> None:
    # `sys.exit` in a task leaves the loop. The task keeps the exception, so the loop can go on.
    while True:
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt):
            continue


def wait_for(reply: Any, timeout: float | None) -> Any:
    """The reply's value. Async code runs on one event loop, whatever this thread is doing."""
    if not isinstance(reply, Awaitable):
        return reply
    import asyncio

    async def as_coroutine() -> Any:
        return await reply

    with _STARTING:
        loop = _loop()
    future = asyncio.run_coroutine_threadsafe(as_coroutine(), loop)
    try:
        return future.result(timeout)
    finally:
        future.cancel()


def describe(error: BaseException) -> str:
    """One line: the exception, and the last line of the user's own code that it passed."""
    if isinstance(error, QuestionError):
        return _short(str(error))
    frames = _foreign_frames(error)
    users = [frame for frame in frames if "/lib/python" not in Path(frame.filename).as_posix()]
    where = "".join(f" ({Path(f.filename).name}:{f.lineno})" for f in (users or frames)[-1:])
    return _short(f"{type(error).__name__}: {error}") + where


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
    ours = (_PACKAGE, "<frozen")
    frames = traceback.extract_tb(error.__traceback__)
    return [f for f in frames if not f.filename.startswith(ours) and f.name != "__exit__"]


def _short(text: str) -> str:
    return " ".join(redact(text).split())[:_LONGEST_REASON].encode(errors="replace").decode()
