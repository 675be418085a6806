"""CSV, TSV and xlsx, as people save them."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from ragci.errors import InputError, did_you_mean
from ragci.io.files import CONFLICT_MARK, open_text, replacing
from ragci.io.jsonl import MAX_LINE_CHARS

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm")
Cells: TypeAlias = tuple[str, list[str]]
"""A row's `file:line`, and its cells."""
Weight: TypeAlias = Callable[[str], int]

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30
_HEAD_CHARS = 100_000
# What a spreadsheet would take for a formula, or turn into a number or a date.
_NOT_TEXT = re.compile(
    r"'*(?:[=+@＝＋－＠-].*|(?![1-9]\d{0,10}$|0$)[\d$€£(.][\d\s$€£%().,:/eE+-]*|(?i:true|false))",
    re.DOTALL,
)


def column_name(heading: str) -> str:
    """`Doc ID`, `doc-id` and ` DOC_ID` are all `doc_id`."""
    return re.sub(r"[\s_-]+", "_", heading.strip().strip("\ufeff:").casefold())


def read_table(path: Path, known: Collection[str] | Weight) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row under the header, after a `file:line` for messages.

    The header is the row that names most of the `known` columns. Keys are spelt by `column_name`.
    Values are text as typed, less the spaces around it; empty cells and rows are left out.
    Where `known` is a function that weighs each name, the widest row will do if none has any.
    """
    wanted = known if callable(known) else {column_name(name) for name in known}.__contains__
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        from ragci.io.workbooks import read_sheets

        sheets = read_sheets(path)
    else:
        sheets = [_read_separated(path, wanted)]
    sheets = [[row for row in sheet if any(cell.strip() for cell in row[1])] for sheet in sheets]
    headers = [_header([cells for _, cells in sheet], wanted) for sheet in sheets]
    most = max((named for named, _ in headers), default=0)
    if not most and not (callable(known) and any(sheets)):
        raise _no_header(path, sheets, () if callable(known) else known)
    for sheet, (named, at) in zip(sheets, headers, strict=True):
        # A sheet of notes may use one of the words by chance.
        if sheet and named >= min(most, 2):
            yield from _under_header(sheet[at], sheet[at + 1 :])


def _header(rows: Iterable[list[str]], wanted: Weight) -> tuple[int, int]:
    """How many wanted columns the header names, and its position."""
    names = [{column_name(c[:200]) for c in cells} - {""} for cells in islice(rows, _HEADER_WITHIN)]
    named = [sum(map(wanted, own)) for own in names]
    widths = [len(own) for own in names]
    usual = max(widths, key=widths.count, default=0)
    fits = [(many, width >= usual) for many, width in zip(named, widths, strict=True)]
    return (max(named), fits.index(max(fits))) if named else (0, 0)


def _read_separated(path: Path, wanted: Weight) -> list[Cells]:
    with open_text(path) as file:
        text = file.read()
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8 or as xlsx.")
    if conflict := re.search(f"^{CONFLICT_MARK}", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        raise InputError(f"{path}:{line}: the file has a merge conflict. Resolve it first.")
    csv.field_size_limit(MAX_LINE_CHARS)

    def fit(separator: str) -> tuple[int, int, int]:
        head = io.StringIO(text[:_HEAD_CHARS])
        rows = (r for r in csv.reader(head, delimiter=separator, skipinitialspace=True) if any(r))
        first = list(islice(rows, _HEADER_WITHIN))
        named, at = _header(first, wanted)
        width = len(first[at]) if first else 0
        return named, -at * bool(named), sum(len(row) == width > 1 for row in first)

    separator = max("\t" + _SEPARATORS if path.suffix.lower() == ".tsv" else _SEPARATORS, key=fit)
    try:
        return _split(path, text, separator, quoted=True)
    except InputError:
        if separator != "\t":
            raise
        # Spreadsheets quote a TSV's cells; most programs write quotation marks as they are.
        return _split(path, text, separator, quoted=False)


def _split(path: Path, text: str, separator: str, quoted: bool) -> list[Cells]:
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((f"{path}:{line}", cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}:{line}: a cell's quotation marks don't pair up ({error}). "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from error
    return rows


def _under_header(header: Cells, rows: list[Cells]) -> Iterator[tuple[str, dict[str, str]]]:
    names = [column_name(cell) for cell in header[1]]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InputError(f"{header[0]}: two columns are named {name!r}. Rename one.")
    first = next(at for at, name in enumerate(names) if name)
    for where, cells in rows:
        is_rule = len(cells) > 1 and all(re.fullmatch(r"\s*(:?-{3,}:?)?\s*", c) for c in cells)
        if is_rule or [column_name(cell[:100]) for cell in cells] == names:
            continue
        row = {}
        # Unnamed columns on the left are a margin, or the row numbers that pandas writes.
        for at, cell in enumerate(cells[first:], first):
            if not (value := cell.strip()):
                continue
            if at >= len(names) or not names[at]:
                raise InputError(
                    f"{where}: {value[:40]!r} stands in a column with no heading. Name the "
                    "column, or put quotes around a cell that holds the separator."
                )
            row[names[at]] = value
        if row:
            yield where, row


def _no_header(path: Path, sheets: list[list[Cells]], known: Collection[str]) -> InputError:
    first = next((sheet[0] for sheet in sheets if sheet), None)
    if first is None:
        return InputError(f"{path} is empty.")
    where, cells = first
    hint = next(filter(None, (did_you_mean(cell[:40], known, 0.8) for cell in cells[:50])), "")
    return InputError(
        f"{where}: no row names the columns; the first is {', '.join(cells)[:120]!r}. "
        f"Add a header with names such as {', '.join(list(known)[:5])}.{hint}"
    )


def as_cell(text: str) -> str:
    """The text as it comes back from a cell of any table."""
    text = re.sub(r"\r\n?", "\n", text)
    text = re.sub(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)", " ", text)
    return text.replace(f"\n{CONFLICT_MARK}", f"\n {CONFLICT_MARK}").strip()


def unguarded(cell: str) -> str:
    """A cell without the apostrophe that `write_table` puts before it to keep it text."""
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.fullmatch(cell) else cell


def write_table(path: Path, rows: list[list[str]]) -> None:
    """xlsx or CSV, in which a spreadsheet takes no cell for a formula, number or date."""
    is_workbook = path.suffix.lower() == ".xlsx"
    # A workbook says that a cell is text. There only an apostrophe of the text's own is doubled.
    rows = [
        [f"'{c}" if _NOT_TEXT.fullmatch(c) and (c[0] == "'" or not is_workbook) else c for c in row]
        for row in rows
    ]
    with replacing(path) as file:
        if is_workbook:
            from ragci.io.workbooks import write_sheet

            write_sheet(file, rows)
        else:
            text = io.StringIO()
            csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
            # Without the BOM, Excel reads another encoding.
            file.write(text.getvalue().encode("utf-8-sig"))
