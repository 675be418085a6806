"""Unfinished work, kept line by line so that a run or a sweep can resume."""

import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from ragci.io.files import STATE_DIR, make_folder
from ragci.io.secrets import masked_json
from ragci.model.case import Case
from ragci.model.trace import Observation, Trace
from ragci.record import fingerprint

UNFINISHED = STATE_DIR / "unfinished"
_KEPT_FOR_SECONDS = 14 * 24 * 3600
_Row = TypeVar("_Row")


class Journal(Generic[_Row]):
    """Each process appends to a file of its own, and reads the others with the same signature."""

    def __init__(self, folder: Path, signature: str, row: type[_Row]) -> None:
        self.signature, self._folder = signature, folder.resolve()
        make_folder(self._folder)
        self._read = dict.fromkeys(self._folder.glob(f"{signature}-*.jsonl"), 0)
        self._path = self._folder / f"{signature}-{secrets.token_hex(6)}.jsonl"
        self._file = self._path.open("a+b", buffering=1 << 18)
        self._size = 0
        self._decode = msgspec.json.Decoder(row).decode
        self.finished = False
        """Once set, closing removes the files that were written or read."""

    def unread(self) -> Iterator[_Row]:
        """The rows that other processes have written, just now or before they were killed."""
        for path in sorted(set(self._folder.glob(f"{self.signature}-*.jsonl")) - {self._path}):
            # A kill leaves half a line at the end, and another command may just have finished.
            with suppress(msgspec.DecodeError, FileNotFoundError), path.open("rb") as file:
                file.seek(self._read.setdefault(path, 0))
                for line in file:
                    if line.endswith(b"\n"):
                        yield self._decode(line)
                        self._read[path] += len(line)

    def append(self, row: _Row) -> tuple[int, int]:
        """Returns where the row starts in the file, and its length."""
        line, start = masked_json(row), self._size
        self._size += self._file.write(line + b"\n")
        self._file.flush()
        return start, len(line)

    def forget_earlier(self) -> None:
        """Remove the rows of earlier commands, and all that this one has written so far."""
        while self._read:
            self._read.popitem()[0].unlink(missing_ok=True)
        self._size = self._file.truncate(0)

    def close(self) -> None:
        # On a full disk, closing fails on the same bytes that the error being raised is about.
        with suppress(OSError):
            self._file.close()
        for path in self._folder.glob("*.jsonl") if self.finished else ():
            with suppress(OSError):
                abandoned = time.time() - path.stat().st_mtime > _KEPT_FOR_SECONDS
                if abandoned or path == self._path or path in self._read:
                    path.unlink()


class Recorder(Journal[Observation]):
    """Journals a run's observations. The run file is written from them, and a resume reads them."""

    def __init__(self, folder: Path, signature: str) -> None:
        super().__init__(folder, signature, Observation)
        self._places: dict[tuple[str, int], tuple[int, int]] = {}
        self._earlier: dict[tuple[str, int], tuple[int, int]] = {}

    def read_earlier(self) -> None:
        # Copied into this run's own file, so that no trace has to stay in memory.
        for seen in self.unread():
            if not (seen.trace.error or seen.trace.masked):
                self._earlier[_request(seen.question.case), seen.repeat] = self.append(seen)

    def forget_earlier(self) -> None:
        super().forget_earlier()
        self._earlier.clear()

    def earlier(self, case: Case, repeat: int = 0) -> Trace | None:
        """The trial, if an earlier command finished it."""
        place = self._earlier.get((_request(case), repeat)) if self._earlier else None
        return self._decode(self._line_at(*place)).trace if place else None

    def has_earlier(self, case: Case, repeats: int) -> bool:
        return all((_request(case), repeat) in self._earlier for repeat in range(repeats))

    def record(self, seen: Observation) -> None:
        self._places[seen.question.case.id, seen.repeat] = self.append(seen)

    def lines(self, ids: Iterable[str], repeats: int) -> Iterator[bytes]:
        """These questions' observations as JSON, each first trial with the others inside it."""
        for id_ in ids:
            first, *others = (self._line_at(*self._places[id_, n]) for n in range(repeats))
            yield b'%s,"others":[%s]}' % (first[:-1], b",".join(others)) if others else first

    def _line_at(self, start: int, length: int) -> bytes:
        self._file.seek(start)
        return self._file.read(length)


def _request(case: Case) -> str:
    """A hash of all that the pipeline is told of a question."""
    return fingerprint(case.id, case.question, case.context)
