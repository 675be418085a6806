"""Calls code that isn't ragci's, sync or async, and says what went wrong in it."""

import inspect
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ragci.errors import AdapterError, QuestionError, RagciError
from ragci.io.secrets import redact

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_STARTING = threading.Lock()
_CONTEXT: dict[str, Callable[[], object]] = {"history": list, "inputs": dict}
_ROLES = {"index": "index", "trace": "index", "config": "config"}
_PACKAGE = str(Path(__file__).parents[1])
_LONGEST_REASON = 500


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
