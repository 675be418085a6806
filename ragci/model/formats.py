"""Stored formats, their versions, and the migrations that are applied as old data is read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import msgspec

from ragci.errors import InputError
from ragci.io.files import CONFLICT_MARK, read_text, replacing

Json: TypeAlias = dict[str, Any]
Migrations: TypeAlias = Mapping[int, Callable[[Json], Json]]
"""Append only. Entry N turns version N into N + 1; a version that only adds fields needs none."""
_T = TypeVar("_T")


class Stamp(msgspec.Struct):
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


def migrate(data: Json, found: int, migrations: Migrations) -> Json:
    for version in sorted(migrations):
        data = migrations[version](data) if version >= found else data
    return data


@dataclass
class RowFormat:
    """A file in which each row names its own version. A row that doesn't is of version 1."""

    version: int
    migrations: Migrations = field(default_factory=dict)
    key: str = "ragci_format"

    def read(self, where: str, row: Json) -> Json:
        check_version(where, found := row.get(self.key, 1), self.version)
        if found == self.version:
            return row
        return migrate(row, found, self.migrations) | {self.key: self.version}


@dataclass
class Format(Generic[_T]):
    """A JSON file. The fields of the record `body` stand beside `format` and `version`."""

    name: str
    version: int
    body: type[_T]
    remedy: str
    migrations: Migrations = field(default_factory=dict)

    @property
    def stamp(self) -> Json:
        return {"format": f"ragci-{self.name}", "version": self.version}

    def read(self, path: Path) -> _T:
        return self.decode(read_text(path), path)

    def write(self, path: Path, body: _T) -> None:
        with replacing(path) as file:
            file.write(msgspec.json.encode(self.stamp | msgspec.to_builtins(body)) + b"\n")

    def decode(self, text: str, where: object) -> _T:
        try:
            stamp = msgspec.json.decode(text, type=Stamp)
            if stamp.format != self.stamp["format"]:
                found = f" (it is a {stamp.format} file)" if stamp.format else ""
                raise InputError(f"{where} is not a ragci {self.name}{found}. {self.remedy}")
            check_version(where, stamp.version, self.version)
            if any(version >= stamp.version for version in self.migrations):
                data = migrate(msgspec.json.decode(text), stamp.version, self.migrations)
                return msgspec.convert(data, self.body)
            return msgspec.json.decode(text, type=self.body)
        except (msgspec.DecodeError, RecursionError, LookupError, TypeError) as error:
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
        yield separator
        yield row
        separator = b",\n"
    yield b"\n"
