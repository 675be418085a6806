"""Rows of a file that may be too big for memory: JSON, JSONL, CSV, TSV or Parquet."""

import codecs
import csv
import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, BinaryIO, TextIO, TypeAlias, cast

import msgspec

from ragci.errors import InputError
from ragci.io.jsonl import MAX_LINE_CHARS
from ragci.io.parquet import read_parquet

Rows: TypeAlias = Iterator[tuple[str, dict[str, Any]]]
_IDS = ("id", "_id", "doc_id")
_HEADER_WITHIN = 10
_FIRST_LINE_BYTES = 8_000_000
_EVENTS_TO_FIND_THE_LIST = 10_000


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Unzipped if its name ends in .gz, and past any BOM. What goes wrong becomes a message."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if file.read(3) != codecs.BOM_UTF8:
                file.seek(0)
            yield cast(BinaryIO, file)
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"Can't read {path}: {getattr(error, 'strerror', 0) or error}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def stream_rows(path: Path, lists: Sequence[str], broken: Callable[[str, str], None]) -> Rows:
    """Each row, after a `file:line` for messages. `broken` is told where JSON is invalid, and why.

    `lists` are the places in a JSON value where rows may stand, such as `data.item` for the items
    of `{"data": […]}`. A value with none of them, or with an id, is a row itself.
    """
    suffix, lists = suffix_of(path), ("item", *lists)
    if suffix == ".parquet":
        yield from read_parquet(path)
        return
    with open_bytes(path) as file:
        if suffix in (".csv", ".tsv"):
            yield from _by_record(path, io.TextIOWrapper(file, "utf-8", newline=""))
            return
        read = _by_line if _has_a_value_a_line(file) else _by_event
        for where, row in read(path, file, lists, broken):
            if isinstance(row, dict):
                yield where, row
            else:
                broken(where, "this is not a JSON object")


def _by_record(path: Path, file: TextIO) -> Rows:
    """The header is the early line that one separator splits into the most names."""
    head = list(islice(file, _HEADER_WITHIN))

    def names(choice: tuple[int, str]) -> int:
        cells = head[choice[0]].split(choice[1], 1000)
        return sum(cell.strip().strip('"').isidentifier() for cell in cells)

    at, separator = max(product(range(len(head)), ",;\t"), key=names, default=(0, ","))
    csv.field_size_limit(MAX_LINE_CHARS)
    lines = chain(head[at:], file)
    reader = csv.DictReader(lines, restkey="", delimiter=separator, skipinitialspace=True)
    yield from ((f"{path}:{at + reader.line_num}", row) for row in reader if any(row.values()))


def _has_a_value_a_line(file: BinaryIO) -> bool:
    start = file.tell()
    first, second = file.readline(_FIRST_LINE_BYTES), file.readline(_FIRST_LINE_BYTES)
    file.seek(start)
    try:
        # A rotated log may begin in the middle of a line.
        msgspec.json.decode(
            first if first.lstrip()[:1] in (b"{", b"[") else second, type=msgspec.Raw
        )
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _by_line(
    path: Path, file: BinaryIO, lists: Sequence[str], broken: Callable[[str, str], None]
) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS), b""), 1):
        where = f"{path}:{number}"
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            try:
                value = msgspec.json.decode(line)
            except (ValueError, RecursionError):
                broken(where, "the line is not valid JSON")
                continue
            places = () if isinstance(value, dict) and value.keys() & _IDS else lists
            found = (rows for place in places if (rows := _at(value, place)) is not None)
            yield from ((where, row) for row in next(found, [value]))


def _at(value: Any, place: str) -> list[Any] | None:
    values = [value]
    for depth, step in enumerate(place.split(".")):
        if step == "item":
            if depth < 2 and not isinstance(values[0], list):
                return None
            values = [item for items in values if isinstance(items, list) for item in items]
        else:
            values = [own.get(step) if isinstance(own, dict) else None for own in values]
    return values


def _by_event(
    path: Path, file: BinaryIO, lists: Sequence[str], broken: Callable[[str, str], None]
) -> Iterator[tuple[str, Any]]:
    import ijson

    start, place, number = file.tell(), "", 0
    with suppress(ijson.JSONError):
        events = islice(ijson.parse(file), _EVENTS_TO_FIND_THE_LIST)
        place = next((prefix for prefix, _, _ in events if prefix in (*lists, *_IDS)), "")
    file.seek(start)
    try:
        items = ijson.items(
            file, "" if place in _IDS else place, multiple_values=True, use_float=True
        )
        for number, row in enumerate(items, 1):
            yield f"{path}:item {number}", row
    except ijson.JSONError:
        broken(f"{path}:item {number + 1}", "from here on the file is cut off or not valid JSON")
