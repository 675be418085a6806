"""Notes which files and hosts the user's code opens, through Python's audit events."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from traceback import walk_stack
from typing import Any, Self

_CALLING_USERS_CODE = ("ragci.adapters.", "ragci.engine.components")
_EVENTS = frozenset({"open", "sqlite3.connect", "socket.connect", "subprocess.Popen"})
_active: list["Reads"] = []


class Reads:
    """Watches while it is entered. It can't see what C libraries and other processes open."""

    def __init__(self) -> None:
        self.read: set[str] = set()
        self.written: set[str] = set()
        self.databases: set[str] = set()
        self.addresses: set[str] = set()
        self.starts_programs = False
        self.reads_corpus = False
        """Whether it went through the corpus that ragci gave it."""

    def __enter__(self) -> Self:
        _install_hook()
        _active.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.remove(self)

    def inputs(self) -> set[Path]:
        """The files that were read, without those that were also written, such as caches."""
        return {Path(name).resolve() for name in self.read - self.written}


@cache
def _install_hook() -> None:
    """Only once, because an audit hook can't be removed."""
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _active:
        return
    caller = sys._getframe().f_back
    # The nearest of ragci's own frames tells the pipeline's reads from those of the corpus.
    stack = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(caller))
    nearest, *outer = [name for name in stack if name.startswith("ragci.")] or _CALLING_USERS_CODE
    if not nearest.startswith(_CALLING_USERS_CODE):
        is_corpus = any(module.startswith("ragci.io.corpus") for module in (nearest, *outer))
        if is_corpus and "ragci.adapters.pipeline" in outer:
            for reads in _active:
                reads.reads_corpus = True
        return
    # An exception here would fail the user's call. A file may be given as a descriptor.
    with suppress(TypeError, ValueError, OSError):
        for reads in _active:
            if event == "open":
                writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
                (reads.written if writes else reads.read).add(_absolute(arguments[0]))
            elif event == "sqlite3.connect":
                name = os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0]
                reads.databases.add(_absolute(name))
            elif event == "socket.connect":
                to = arguments[1]
                reads.addresses.add(f"{to[0]}:{to[1]}" if isinstance(to, tuple) else str(to))
            else:
                reads.starts_programs = True


def _absolute(file: str | bytes) -> str:
    return str(Path(os.fsdecode(file)).absolute())
