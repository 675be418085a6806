"""Notes, warnings and progress on stderr."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TextIO

from ragci.io.secrets import masked, redact
from ragci.text.wording import printable

_SECONDS_BETWEEN_LINES = 10


class MaskingStream:
    """Stands in for stderr, so that what an adapter prints or logs shows no secret either."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(masked(text))

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class StderrConsole:
    def note(self, message: str) -> None:
        # A reader that has left, as `| head` does, must not end the work.
        with suppress(BrokenPipeError):
            print(printable(redact(message)), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        self.note(f"Warning: {message}")

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        watched = sys.stderr.isatty() and not os.environ.get("CI")
        return self._bar(label, total) if watched else self._lines(label, total)

    @contextmanager
    def _bar(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(escape(printable(label)), total=total)
            yield lambda: bar.advance(task)

    @contextmanager
    def _lines(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        done, last_line = 0, time.monotonic()

        def advance() -> None:
            nonlocal done, last_line
            done += 1
            if done == total or time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                self.note(f"{label}: {done:,}/{total:,}")
                last_line = time.monotonic()

        yield advance


class QuietConsole(StderrConsole):
    """Only warns."""

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        super().note(f"Warning: {message}")

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        return nullcontext(lambda: None)


class CollectingConsole(QuietConsole):
    """Keeps the warnings for a caller to show."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warn(self, message: str) -> None:
        self.warnings.append(message)
