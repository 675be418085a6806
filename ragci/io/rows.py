"""The rows of a user's file: JSONL, JSON, CSV, TSV, xlsx or Parquet, compressed or not."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeVar

import msgspec

from ragci.errors import InputError, missing_extra
from ragci.io.files import (
    COMPRESSIONS,
    open_bytes,
    open_text,
    refuse,
    replacing,
    suffix_of,
    text_lines,
)
from ragci.io.tables import FENCE, WORKBOOK_SUFFIXES, Known, OnError, column_name, table_rows

Row: TypeAlias = dict[str, Any]
Rows: TypeAlias = Iterator[tuple[str, Row]]
"""Each row after its `file:line`, for messages."""
_Values: TypeAlias = Iterator[tuple[str, Any]]
_T = TypeVar("_T")

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *WORKBOOK_SUFFIXES)
_STREAMED_FROM_CHARS = 8_000_000
_EVENTS_TO_FIND_THE_LIST = 10_000
_IDS = ("id", "_id", "doc_id", "client_request_id")
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:```\w*\s*)?(?:\{|\[\s*(?:[\[\]{"]|$))')
_GAP = re.compile(r"(?:\s|```\w*)*+")
# Python writes NaN for an empty cell, and people leave line breaks in strings.
_LENIENT = json.JSONDecoder(parse_constant=lambda _: None, strict=False)


def rows(
    path: Path,
    known: Known = str.isidentifier,
    lists: Sequence[str] = (),
    on_error: OnError = refuse,
) -> Rows:
    """Read by the file's suffix. For `known` see `table_rows`, and for `lists` see `json_rows`."""
    if suffix_of(path) == ".parquet":
        return _parquet_rows(path)
    if suffix_of(path) in TABLE_SUFFIXES:
        return table_rows(path, known, on_error)
    return json_rows(path, lists, on_error)


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that isn't blank, after a `file:line` for messages."""
    lines = enumerate(map(str.strip, text_lines(path)), 1)
    return ((f"{path}:{number}", line) for number, line in lines if line)


def is_json(path: Path) -> bool:
    """Whether it starts as JSON does, whatever its name."""
    with open_bytes(path) as file:
        return _JSON_START.match(file.read(1000)) is not None


def json_rows(path: Path, lists: Sequence[str] = (), on_error: OnError = refuse) -> Rows:
    """The objects of JSONL, or of a JSON list.

    `lists` are other places where rows may stand, such as `data.item` for the items of
    `{"data": […]}`. An object with none of them, or with an id, is a row itself.
    """
    if _is_one_large_value(path):
        found = _streamed_items(path, lists, on_error)
    else:
        found = (item for pair in json_values(path, on_error) for item in _items(*pair, lists))
    for where, row in found:
        if isinstance(row, dict):
            yield where, row
        else:
            on_error(where, "each row must be one JSON object")


def json_values(path: Path, on_error: OnError = refuse) -> _Values:
    """One value, or one a line: files named .json and .jsonl are each as often the other."""
    lines, is_first = text_lines(path, "surrogateescape"), True
    for number, line in enumerate(lines, 1):
        if not line or line.isspace() or FENCE.fullmatch(line):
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


def _lenient_values(path: Path, text: str, line: int, on_error: OnError) -> _Values:
    """The values of a text that starts on this line. They may span lines, and hold NaN."""
    start = end = 0
    first_line = line
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = _LENIENT.raw_decode(text, start)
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


def _items(where: str, value: Any, lists: Sequence[str]) -> Iterable[tuple[str, Any]]:
    """What `_streamed_items` finds, in a value that is read already."""
    if lists and isinstance(value, dict) and value.keys().isdisjoint(_IDS):
        for place in lists:
            keys = place.removesuffix(".item").split(".item.")
            if isinstance(value.get(keys[0]), list):
                value = list(_nested_items(value, keys))
                break
    if not isinstance(value, list):
        return [(where, value)]
    return ((f"{where}:item {number}", item) for number, item in enumerate(value, 1))


def _nested_items(value: Any, keys: Sequence[str]) -> Iterator[Any]:
    """The items of the innermost lists, where each key names a list in the items of the last."""
    if not keys:
        yield value
    elif isinstance(value, dict) and isinstance(value.get(keys[0]), list):
        for item in value[keys[0]]:
            yield from _nested_items(item, keys[1:])


def _is_one_large_value(path: Path) -> bool:
    with open_text(path, "replace") as file:
        first = file.readline(_STREAMED_FROM_CHARS)
        with suppress(ValueError, RecursionError):
            msgspec.json.decode(first, type=msgspec.Raw)
            return False
        size = len(first) + len(file.read(_STREAMED_FROM_CHARS))
        return first.lstrip().startswith(("{", "[")) and size >= _STREAMED_FROM_CHARS


def _streamed_items(path: Path, lists: Sequence[str], on_error: OnError) -> _Values:
    import ijson

    with open_bytes(path) as file:
        start = len(BOM_UTF8) if file.read(len(BOM_UTF8)) == BOM_UTF8 else 0
        file.seek(start)
        place = _place_of_rows(file, lists)
        file.seek(start)
        number = 0
        try:
            for row in ijson.items(file, place, multiple_values=True, use_float=True):
                number += 1
                yield f"{path}:item {number}", row
        except ijson.JSONError:
            on_error(f"{path}:item {number + 1}", "from here on it is cut off or not valid JSON")


def _place_of_rows(file: BinaryIO, lists: Sequence[str]) -> str:
    """The prefix of the first list of rows. It is empty where each value is a row itself."""
    import ijson

    # A second value is an error here. Real faults are reported when the rows are read.
    with suppress(ijson.JSONError):
        for prefix, _, _ in islice(ijson.parse(file), _EVENTS_TO_FIND_THE_LIST):
            if prefix in _IDS:
                break
            if prefix == "item" or prefix in lists:
                return str(prefix)
    return ""


def _parquet_rows(path: Path) -> Rows:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise missing_extra(f"Reading {path}", "parquet") from error
    try:
        with open_bytes(path) as file:
            table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            batches = table.iter_batches(256, use_threads=False)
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
        field = key if key in fields else column_name(key)
        respelt[field if field in fields and field not in row else key] = value
    return respelt


def convert_row(where: str, row: object, kind: type[_T]) -> _T:
    """Numbers and booleans may be typed as strings."""
    try:
        return msgspec.convert(row, kind, strict=False)
    except msgspec.ValidationError as error:
        refuse(where, str(error))


def write_rows(path: Path, records: Iterable[object]) -> None:
    """JSONL, compressed where the name says so."""
    compress = COMPRESSIONS.get(path.suffix.lower())
    with replacing(path) as file, compress(file, "wb") if compress else nullcontext(file) as out:
        out.writelines(msgspec.json.encode(record) + b"\n" for record in records)
