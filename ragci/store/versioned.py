"""JSON files that name their format and its version."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from ragci.core.errors import InputError
from ragci.store.files import CONFLICT_MARK, read_text, replacing

VERSION_FIELD = "ragci_format"
"""In rows that people also write. One without it is of version 1."""
_T = TypeVar("_T")


class _Stamp(msgspec.Struct):
    format: Any = None
    version: Any = None


def check_version(where: object, found: object, newest: int) -> None:
    if type(found) is not int or found < 1:
        raise InputError(f"{where}: its format version, {found!r}, is not valid.")
    if found > newest:
        raise InputError(
            f"{where} was written by a newer ragci (format {found}; this one reads up to "
            f"{newest}). Upgrade ragci."
        )


class Format(Generic[_T]):
    """A stored format. `body` is a record whose fields stand beside `format` and `version`."""

    def __init__(self, name: str, version: int, body: type[_T], remedy: str) -> None:
        self.name, self.version, self.body, self.remedy = name, version, body, remedy
        self.stamp = {"format": f"ragci-{name}", "version": version}

    def read(self, path: Path) -> _T:
        return self.decode(read_text(path), path)

    def write(self, path: Path, body: _T) -> None:
        with replacing(path) as file:
            file.write(msgspec.json.encode(self.stamp | msgspec.to_builtins(body)) + b"\n")

    def decode(self, text: str, where: object) -> _T:
        try:
            stamp = msgspec.json.decode(text, type=_Stamp)
            if stamp.format != self.stamp["format"]:
                found = f" (it is a {stamp.format} file)" if stamp.format else ""
                raise InputError(f"{where} is not a ragci {self.name}{found}. {self.remedy}")
            check_version(where, stamp.version, self.version)
            return msgspec.json.decode(text, type=self.body)
        except (msgspec.DecodeError, RecursionError) as error:
            raise self.damaged(where, text, error) from error

    def damaged(self, where: object, text: str, error: object) -> InputError:
        if text.startswith(CONFLICT_MARK) or f"\n{CONFLICT_MARK}" in text:
            problem = "has a merge conflict"
        elif "truncated" in str(error):
            problem = "is truncated"
        else:
            problem = f"was edited or damaged: {error}"
        return InputError(f"{where} {problem}. {self.remedy}")


def array_lines(rows: Iterable[bytes]) -> Iterable[bytes]:
    """The inside of a JSON array, one item a line."""
    separator = b"\n"
    for row in rows:
        yield separator + row
        separator = b",\n"
    yield b"\n"
