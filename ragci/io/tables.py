"""CSV, TSV and xlsx, as people save them."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import IO, TypeAlias

from ragci.errors import InputError, did_you_mean
from ragci.io.files import CONFLICT_MARK, replacing

Cells: TypeAlias = tuple[str, list[str]]
"""A row's `file:line`, and its cells."""
Weight: TypeAlias = Callable[[str], int]
"""How much a cell looks like a heading. Where none does, the first full row is the header."""

MAX_LINE_CHARS = 64_000_000
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30
_HEAD_CHARS = 100_000
FENCE = re.compile(r"\s*(?:```|~~~)[\w-]*\s*")
"""A line of Markdown, around what a model wrote or what was copied from a page."""
_MARKDOWN_RULE = re.compile(r"\s*(:?-{3,}:?)?\s*")
# What a spreadsheet would take for a formula, or turn into a number or a date.
_NOT_TEXT = re.compile(
    r"'*(?:[=+@＝＋－＠-].*|(?![1-9]\d{0,10}$|0$)[\d$€£(.][\d\s$€£%().,:/eE+-]*|(?i:true|false))",
    re.DOTALL,
)


def column_name(heading: str) -> str:
    """`Doc ID`, `doc-id` and ` DOC_ID` are all `doc_id`."""
    return re.sub(r"[\s_-]+", "_", heading.strip().strip("\ufeff:").casefold())


def checked_lines(path: Path, file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARS), ""), 1):
        if len(line) == MAX_LINE_CHARS:
            raise InputError(f"{path}:{number}: a line may hold {MAX_LINE_CHARS:,} characters.")
        if line.startswith(CONFLICT_MARK):
            raise InputError(f"{path}:{number}: the file has a merge conflict. Resolve it first.")
        # Files that were joined with `cat` have a BOM at each seam.
        yield line.lstrip("\ufeff")


def split_cells(
    path: Path, file: IO[str], known: Collection[str] | Weight, on_error: Callable[[str, str], None]
) -> Iterator[Cells]:
    """The separator is the one that gives the best header, and then the most rows as wide as it."""
    csv.field_size_limit(MAX_LINE_CHARS)
    head, weight = file.read(_HEAD_CHARS), _weight(known)

    def fit(separator: str) -> tuple[int, int, int]:
        reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
        first = list(islice(filter(any, reader), _HEADER_WITHIN))
        named, at = _header(first, weight)
        width = len(first[at]) if first else 0
        return named, -at if named else 0, sum(len(row) == width > 1 for row in first)

    separator = max("\t" + _SEPARATORS if ".tsv" in path.name.lower() else _SEPARATORS, key=fit)

    def read(quoting: int) -> Iterator[Cells]:
        file.seek(0)
        options = {"delimiter": separator, "skipinitialspace": True, "quoting": quoting}
        reader, line = csv.reader(checked_lines(path, file), strict=True, **options), 1  # type: ignore[arg-type]
        try:
            for cells in reader:
                yield f"{path}:{line}", cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise _QuotingError(f"{path}:{line}") from error

    quoting: int = csv.QUOTE_MINIMAL
    if separator == "\t":
        # Spreadsheets quote a TSV's cells; most programs write quotation marks as they are.
        try:
            all(read(quoting))
        except _QuotingError:
            quoting = csv.QUOTE_NONE
    try:
        yield from read(quoting)
    except _QuotingError as error:
        on_error(
            str(error),
            "a cell's quotation marks don't pair up. Put the whole cell in quotes, and write a "
            'quote inside it as ""',
        )


class _QuotingError(Exception):
    pass


def named_rows(
    path: Path,
    sheets: Sequence[Iterable[Cells]],
    known: Collection[str] | Weight,
    on_error: Callable[[str, str], None],
) -> Iterator[tuple[str, dict[str, str]]]:
    """The rows under the header of each sheet that has one."""
    filled = [(row for row in sheet if any(map(str.strip, row[1]))) for sheet in sheets]
    heads = [list(islice(sheet, _HEADER_WITHIN)) for sheet in filled]
    headers = [_header([cells for _, cells in head], _weight(known)) for head in heads]
    most = max((named for named, _ in headers), default=0)
    if not most and not (callable(known) and any(heads)):
        raise _no_header(path, heads, () if callable(known) else known)
    for head, rest, (named, at) in zip(heads, filled, headers, strict=True):
        # A sheet of notes may use one of the words by chance.
        if head and named >= min(most, 2):
            yield from _under_header(head[at], chain(head[at + 1 :], rest), on_error)


def _weight(known: Collection[str] | Weight) -> Weight:
    return known if callable(known) else {column_name(name) for name in known}.__contains__


def _header(rows: list[list[str]], weight: Weight) -> tuple[int, int]:
    """How many known columns the header names, and its position."""
    names = [{column_name(cell[:200]) for cell in cells} - {""} for cells in rows]
    named = [sum(map(weight, row)) for row in names]
    widths = [len(row) for row in names]
    usual = max(widths, key=widths.count, default=0)
    fits = [(many, width >= usual) for many, width in zip(named, widths, strict=True)]
    return (max(named), fits.index(max(fits))) if named else (0, 0)


def _under_header(
    header: Cells, rows: Iterable[Cells], on_error: Callable[[str, str], None]
) -> Iterator[tuple[str, dict[str, str]]]:
    names = [column_name(cell) for cell in header[1]]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InputError(f"{header[0]}: two columns are named {name!r}. Rename one.")
    # Unnamed columns on the left are a margin, or the row numbers that pandas writes.
    first = next((at for at, name in enumerate(names) if name), 0)
    is_after_fence = False
    for where, cells in rows:
        if FENCE.fullmatch("".join(cells)):
            is_after_fence = not is_after_fence
            continue
        # Remarks may follow a closing fence.
        if is_after_fence and len(cells) != len(names):
            continue
        is_rule = len(cells) > 1 and all(map(_MARKDOWN_RULE.fullmatch, cells))
        if is_rule or [column_name(cell[:100]) for cell in cells] == names:
            continue
        pairs = zip(chain(names[first:], repeat("")), map(str.strip, cells[first:]), strict=False)
        row = {name: value for name, value in pairs if value}
        if "" in row:
            on_error(
                where,
                f"{row[''][:40]!r} stands in a column with no heading. Name the column, or put "
                "quotes around a cell that holds the separator",
            )
        elif row:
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
