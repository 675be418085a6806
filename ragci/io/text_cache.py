"""Keeps the text of PDF, HTML and DOCX files, so that each is extracted once."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from ragci.errors import InputError
from ragci.io.files import make_folder

_UNUSED_SECONDS = 30 * 24 * 3600


class TextCache:
    """One file for each content. A cache that can't be read or written only costs time."""

    def __init__(self, folder: Path, writable: bool = True) -> None:
        self._folder, self._writable, self._is_tidy = folder, writable, False

    def pages(self, path: Path, library: str, extract: Callable[[Path], list[str]]) -> list[str]:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.sha256(_reader_version(library)))
        entry = self._folder / f"{digest.hexdigest()[:32]}{path.suffix.lower()}.json"
        with suppress(OSError, ValueError):
            pages = msgspec.json.decode(entry.read_bytes(), type=list[str])
            if self._writable:
                with suppress(OSError):
                    entry.touch()
            return pages
        pages = extract(path)
        if self._writable:
            with suppress(OSError, InputError, UnicodeError):
                self._tidy()
                entry.write_bytes(msgspec.json.encode(pages))
        return pages

    def _tidy(self) -> None:
        if not self._is_tidy:
            self._is_tidy = True
            make_folder(self._folder)
            for entry in self._folder.glob("*.json"):
                if time.time() - entry.stat().st_mtime > _UNUSED_SECONDS:
                    entry.unlink()


@cache
def _reader_version(library: str) -> bytes:
    """Changes with the library and with ragci's readers, since either may change the text."""
    from importlib.metadata import version

    return version(library).encode() + Path(__file__).with_name("documents.py").read_bytes()
