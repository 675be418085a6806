"""Files of one JSON object a line."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ragci.errors import InputError
from ragci.io.files import CONFLICT_MARK, open_text, replacing

MAX_LINE_CHARS = 64_000_000
_NOT_A_JSON_NUMBER = re.compile(r'": ?-?(NaN|Infinity)[,}]')
_T = TypeVar("_T")


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that isn't blank, after a `file:line` for messages."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS), ""), 1):
            where = f"{path}:{number}"
            if len(line) == MAX_LINE_CHARS:
                raise InputError(f"{where}: a line may hold {MAX_LINE_CHARS:,} characters.")
            if line.startswith(CONFLICT_MARK):
                raise InputError(f"{where}: the file has a merge conflict. Resolve it first.")
            # Files that were joined with `cat` have a BOM at each seam.
            if line := line.lstrip("\ufeff").strip():
                yield where, line


def read_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object, after a `file:line` for messages."""
    for where, line in read_lines(path):
        try:
            row = msgspec.json.decode(line)
        except msgspec.DecodeError as error:
            problem = _what_is_wrong(line, error)
            raise InputError(f"{where}: {problem}. Each line must be one JSON object.") from error
        except RecursionError:
            raise InputError(f"{where}: the JSON is nested too deeply.") from None
        if not isinstance(row, dict):
            raise InputError(f"{where}: each line must be one JSON object.")
        yield where, row


def _what_is_wrong(line: str, error: msgspec.DecodeError) -> str:
    if line in ("[", "{") or line.startswith("[{"):
        return "this JSON spans several lines"
    if number := _NOT_A_JSON_NUMBER.search(line):
        return f"JSON has no {number[1]}; write null"
    return str(error)


def with_known_spelling(row: dict[str, Any], fields: Collection[str]) -> dict[str, Any]:
    """The row with keys such as `Doc ID` spelt as the field they mean."""
    respelt = {}
    for key, value in row.items():
        field = key if key in fields else key.strip().lower().replace(" ", "_").replace("-", "_")
        respelt[field if field in fields and field not in row else key] = value
    return respelt


def convert_row(where: str, row: object, kind: type[_T]) -> _T:
    """Numbers and booleans may be typed as strings."""
    try:
        return msgspec.convert(row, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {error}.") from error


def write_rows(path: Path, rows: Iterable[object]) -> None:
    with replacing(path) as file:
        for row in rows:
            file.write(msgspec.json.encode(row) + b"\n")
