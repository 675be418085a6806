"""Notes which files the user's code opens, through Python's audit events."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Self

_CALLING_USERS_CODE = ("ragci.adapters.", "ragci.engine.components")
_active: list["Reads"] = []


class Reads:
    """Watches while it is entered. It can't see what C libraries and other processes open."""

    def __init__(self) -> None:
        self.read: set[str] = set()
        self.written: set[str] = set()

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
    sys.addaudithook(_note_open)


def _note_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _active or not _is_users(sys._getframe().f_back):
        return
    file, _, flags = arguments
    # An exception here would fail the user's call. `file` may be a descriptor.
    with suppress(TypeError, ValueError, OSError):
        name = str(Path(os.fsdecode(file)).absolute())
        for reads in _active:
            (reads.written if flags & (os.O_WRONLY | os.O_RDWR) else reads.read).add(name)


def _is_users(frame: FrameType | None) -> bool:
    """The nearest of ragci's own frames tells the pipeline's reads from those of the corpus."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("ragci."):
            return module.startswith(_CALLING_USERS_CODE)
        frame = frame.f_back
    return True
