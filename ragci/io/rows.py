"""The rows of a user's file: JSONL, JSON, CSV, TSV, xlsx or Parquet, compressed or not."""

import bz2
import gzip
import json
import lzma
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from io import BufferedReader, TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import IO, Any, NoReturn, TypeAlias, TypeVar

import msgspec

from ragci.errors import InputError, missing_extra
from ragci.io import tables
from ragci.io.files import replacing

Row: TypeAlias = dict[str, Any]
Rows: TypeAlias = Iterator[tuple[str, Row]]
"""Each row after its `file:line`, for messages."""
OnError: TypeAlias = Callable[[str, str], None]
"""Is told where a row can't be read, and why. If it returns, reading goes on."""

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *WORKBOOK_SUFFIXES)
_COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_STREAMED_FROM_CHARS = 8_000_000
_EVENTS_TO_FIND_THE_LIST = 10_000
_PARQUET_BATCH = 256
_IDS = ("id", "_id", "doc_id")
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:```\w*\s*)?(?:\{|\[\s*(?:[\[\]{"]|$))')
_GAP = re.compile(r"(?:\s|```\w*)*+")
# Python writes NaN for an empty cell, and people leave line breaks in strings.
_LENIENT = json.JSONDecoder(parse_constant=lambda _: None, strict=False)
_T = TypeVar("_T")


def refuse(where: str, why: str) -> NoReturn:
    raise InputError(f"{where}: {why}.")


def rows(
    path: Path,
    known: Collection[str] | tables.Weight = str.isidentifier,
    lists: Sequence[str] = (),
    on_error: OnError = refuse,
) -> Rows:
    """Each row, read by the file's suffix. Only a workbook is held in memory whole.

    A table's header is the row that names most of the `known` columns, and its keys are spelt by
    `column_name`. Its values are text as typed; empty cells and rows are left out.
    For `lists`, see `json_rows`.
    """
    if suffix_of(path) == ".parquet":
        return _parquet_rows(path)
    if suffix_of(path) in TABLE_SUFFIXES:
        return table_rows(path, known, on_error)
    return json_rows(path, lists, on_error)


def table_rows(
    path: Path, known: Collection[str] | tables.Weight, on_error: OnError = refuse
) -> Rows:
    if suffix_of(path) in WORKBOOK_SUFFIXES:
        from ragci.io.workbooks import read_sheets

        with open_bytes(path) as file:
            sheets = read_sheets(path, file)
        yield from tables.named_rows(path, sheets, known, on_error)
    else:
        with open_text(path) as text:
            cells = tables.split_cells(path, text, known, on_error)
            yield from tables.named_rows(path, [cells], known, on_error)


def suffix_of(path: Path) -> str:
    """`.csv` for `Set.CSV` and for `set.csv.gz`."""
    is_compressed = path.suffix.lower() in _COMPRESSIONS
    return (Path(path.stem) if is_compressed else path).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[BufferedReader]:
    """Decompressed, where the name says so. What goes wrong becomes a message."""
    try:
        with _COMPRESSIONS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Can't read {path}: {getattr(error, 'strerror', 0) or error}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[IO[str]]:
    """UTF-8, with or without a BOM, and with any line endings."""
    with open_bytes(path) as file:
        if b"\0" in file.peek(4)[:4]:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        with TextIOWrapper(file, "utf-8-sig", errors) as text:
            yield text


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that isn't blank, after a `file:line` for messages."""
    with open_text(path) as file:
        for number, line in enumerate(tables.checked_lines(path, file), 1):
            if line := line.strip():
                yield f"{path}:{number}", line


def is_json(path: Path) -> bool:
    """Whether it starts as JSON does, whatever its name."""
    with open_bytes(path) as file:
        return _JSON_START.match(file.read(1000)) is not None


def json_rows(path: Path, lists: Sequence[str] = (), on_error: OnError = refuse) -> Rows:
    """The objects of JSONL, or of a JSON list.

    `lists` are other places where rows may stand, such as `data.item` for the items of
    `{"data": […]}`. An object with none of them, or with an id, is a row itself.
    """
    places = ("item", *lists)
    if _is_one_large_value(path):
        found = _streamed_items(path, places, on_error)
    else:
        values = json_values(path, on_error)
        found = (item for where, value in values for item in _items(where, value, places))
    for where, row in found:
        if isinstance(row, dict):
            yield where, row
        else:
            on_error(where, "each row must be one JSON object")


def json_values(path: Path, on_error: OnError = refuse) -> Iterator[tuple[str, Any]]:
    """One value, or one a line: files named .json and .jsonl are each as often the other."""
    with open_text(path, "surrogateescape") as file:
        lines, is_first = tables.checked_lines(path, file), True
        for number, line in enumerate(lines, 1):
            if not line or line.isspace() or tables.FENCE.fullmatch(line):
                continue
            try:
                value = msgspec.json.decode(line)
            except (ValueError, RecursionError):
                # A log may have a broken line anywhere, and may begin in the middle of one.
                if on_error is refuse or (is_first and line.rstrip().endswith(("{", "[", ","))):
                    line += "".join(lines)
                yield from _lenient_values(path, line, number, on_error)
            else:
                yield f"{path}:{number}", value
            is_first = False


def _lenient_values(
    path: Path, text: str, line: int, on_error: OnError
) -> Iterator[tuple[str, Any]]:
    """The values of a text that starts on this line. They may span lines, and hold NaN."""
    at, counted, first_line = 0, 0, line
    while (gap := _GAP.match(text, at)) and gap.end() < len(text):
        at = gap.end()
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = _LENIENT.raw_decode(text, at)
            msgspec.json.encode(value)
        except json.JSONDecodeError as error:
            is_cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
            why = "it ends in the middle of a value" if is_cut else error.msg
            # A line that lacks its end only fails on the next one.
            line = line if first_line > 1 or is_cut else error.lineno
            return on_error(f"{path}:{line}", f"this is not valid JSON ({why})")
        except UnicodeEncodeError:
            why = "this is not UTF-8 text, or a \\u escape is half of a character"
            return on_error(f"{path}:{line}", why)
        except (RecursionError, ValueError):
            return on_error(f"{path}:{line}", "a value is too long or nested too deeply")
        yield f"{path}:{line}", value


def _items(where: str, value: Any, places: Sequence[str]) -> Iterable[tuple[str, Any]]:
    if not isinstance(value, dict) or value.keys().isdisjoint(_IDS):
        for place in places:
            if (items := _at(value, place)) is not None:
                return ((f"{where}:item {number}", item) for number, item in enumerate(items, 1))
    return [(where, value)]


def _at(value: Any, place: str) -> list[Any] | None:
    """The items at one of ijson's prefixes; None where its first list isn't there."""
    values = [value]
    for depth, step in enumerate(place.split(".")):
        if step == "item":
            if depth < 2 and not isinstance(values[0], list):
                return None
            values = [item for items in values if isinstance(items, list) for item in items]
        else:
            values = [each.get(step) if isinstance(each, dict) else None for each in values]
    return values


def _is_one_large_value(path: Path) -> bool:
    with open_text(path, "replace") as file:
        first = file.readline(_STREAMED_FROM_CHARS)
        with suppress(ValueError, RecursionError):
            msgspec.json.decode(first, type=msgspec.Raw)
            return False
        size = len(first) + len(file.read(_STREAMED_FROM_CHARS))
        return first.lstrip().startswith(("{", "[")) and size >= _STREAMED_FROM_CHARS


def _streamed_items(
    path: Path, places: Sequence[str], on_error: OnError
) -> Iterator[tuple[str, Any]]:
    import ijson

    with open_bytes(path) as file:
        start, place, number = file.read(3).count(b"\xef\xbb\xbf") * 3, "", 0
        file.seek(start)
        with suppress(ijson.JSONError):
            events = islice(ijson.parse(file), _EVENTS_TO_FIND_THE_LIST)
            place = next((prefix for prefix, _, _ in events if prefix in (*places, *_IDS)), "")
        file.seek(start)
        items = ijson.items(
            file, "" if place in _IDS else place, multiple_values=True, use_float=True
        )
        try:
            for number, row in enumerate(items, 1):
                yield f"{path}:item {number}", row
        except ijson.JSONError:
            on_error(f"{path}:item {number + 1}", "from here on it is cut off or not valid JSON")


def _parquet_rows(path: Path) -> Rows:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise missing_extra(f"Reading {path}", "parquet") from error
    try:
        with open_bytes(path) as file:
            table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            batches = table.iter_batches(_PARQUET_BATCH, use_threads=False)
            for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
                # This turns dates into text, and NaN into null.
                plain = msgspec.json.decode(msgspec.json.encode(row, enc_hook=str))
                yield f"{path}:row {number}", plain
    except (ArrowException, ValueError) as error:
        raise InputError(f"Can't read {path} as Parquet: {error}") from error


def with_known_spelling(row: Row, fields: Collection[str]) -> Row:
    """The row with keys such as `Doc ID` spelt as the field they mean."""
    respelt = {}
    for key, value in row.items():
        field = key if key in fields else tables.column_name(key)
        respelt[field if field in fields and field not in row else key] = value
    return respelt


def convert_row(where: str, row: object, kind: type[_T]) -> _T:
    """Numbers and booleans may be typed as strings."""
    try:
        return msgspec.convert(row, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {error}.") from error


def write_rows(path: Path, records: Iterable[object]) -> None:
    """JSONL, compressed where the name says so."""
    compress = _COMPRESSIONS.get(path.suffix.lower())
    with replacing(path) as file, compress(file, "wb") if compress else nullcontext(file) as out:
        for record in records:
            out.write(msgspec.json.encode(record) + b"\n")
