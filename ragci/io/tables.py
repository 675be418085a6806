"""CSV, TSV and xlsx, as people save them. A cell is the text that a spreadsheet shows."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, TypeAlias

from ragci.errors import InputError, did_you_mean
from ragci.io import files

OnError: TypeAlias = Callable[[str, str], None]
"""Is told where a row can't be read, and why. If it returns, reading goes on."""
Known: TypeAlias = Collection[str] | Callable[[str], int]
"""The names of columns, or a function that says how much a name looks like one."""
_Line: TypeAlias = tuple[str, list[str]]
"""A row's `file:line`, and its cells."""

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
FENCE = re.compile(r"\s*(?:```|~~~)[\w-]*\s*")
"""A line of Markdown, around what a model wrote or what was copied from a page."""
_MARKDOWN_RULE = re.compile(r"\s*(:?-{3,}:?)?\s*")
# What a spreadsheet would take for a formula, or turn into a number or a date.
_NOT_TEXT = re.compile(
    r"'*(?:[=+@＝＋－＠-].*|(?![1-9]\d{0,10}$|0$)[\d$€£(.][\d\s$€£%().,:/eE+-]*|(?i:true|false))",
    re.DOTALL,
)
_HEADER_WITHIN, _HEAD_CHARS = 30, 100_000
_MAX_UNPACKED_BYTES, _MAX_CELLS = 500_000_000, 20_000_000
_MAX_CELL_CHARS, _MAX_COLUMNS = 32_767, 16_384


def column_name(heading: str) -> str:
    """`Doc ID`, `doc-id` and ` DOC_ID` are all `doc_id`."""
    return re.sub(r"[\s_-]+", "_", heading.strip().strip("\ufeff:").casefold())


def table_rows(
    path: Path, known: Known, on_error: OnError = files.refuse
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The rows under the header of each sheet: the row that names most of the `known` columns.

    Keys are spelt by `column_name`. Empty cells and rows are left out.
    """
    is_workbook = files.suffix_of(path) in WORKBOOK_SUFFIXES
    sheets = list(_sheets(path)) if is_workbook else [_split_lines(path, known, on_error)]
    sheets = [(line for line in sheet if "".join(line[1]).strip()) for sheet in sheets]
    heads = [list(islice(sheet, _HEADER_WITHIN)) for sheet in sheets]
    if not any(heads):
        raise InputError(f"{path} is empty.")
    headers = [_find_header([cells for _, cells in head], known) for head in heads]
    most_named = max(named for named, _ in headers)
    if not most_named and not callable(known):
        where, cells = next(chain(*heads))
        hint = next(filter(None, (did_you_mean(cell[:40], known, 0.8) for cell in cells[:50])), "")
        raise InputError(
            f"{where}: no row names the columns; the first is {', '.join(cells)[:120]!r}. "
            f"Add a header with names such as {', '.join(list(known)[:5])}.{hint}"
        )
    for head, rest, (named, at) in zip(heads, sheets, headers, strict=True):
        # A sheet of notes may use one of the words by chance.
        if head and named >= min(most_named, 2):
            yield from _under_header(head[at], chain(head[at + 1 :], rest), on_error)


def _find_header(rows: list[list[str]], known: Known) -> tuple[int, int]:
    """How many known columns it names, and its position. Among equals it is the first full row."""
    weight = known if callable(known) else set(map(column_name, known)).__contains__
    names = [{column_name(cell[:200]) for cell in cells} - {""} for cells in rows]
    widths = list(map(len, names))
    usual_width = max(widths, key=widths.count, default=0)
    fits = [(sum(map(weight, row)), len(row) >= usual_width) for row in names] or [(0, True)]
    return max(fits)[0], fits.index(max(fits))


def _under_header(
    header: _Line, lines: Iterable[_Line], on_error: OnError
) -> Iterator[tuple[str, dict[str, str]]]:
    names = [column_name(cell) for cell in header[1]]
    for name in filter(None, names):
        if names.count(name) > 1:
            files.refuse(header[0], f"two columns are named {name!r}. Rename one")
    # Unnamed columns on the left are a margin, or the row numbers that pandas writes.
    first = next((at for at, name in enumerate(names) if name), 0)
    is_after_fence = False
    for where, cells in lines:
        if FENCE.fullmatch("".join(cells)):
            is_after_fence = not is_after_fence
            continue
        is_remark = is_after_fence and len(cells) != len(names)
        is_rule = len(cells) > 1 and all(map(_MARKDOWN_RULE.fullmatch, cells))
        is_header_again = [column_name(cell[:100]) for cell in cells] == names
        if is_remark or is_rule or is_header_again:
            continue
        pairs = zip(chain(names[first:], repeat("")), map(str.strip, cells[first:]), strict=False)
        row = {name: value for name, value in pairs if value}
        if "" in row:
            advice = "Name the column, or put quotes around a cell that holds the separator"
            on_error(where, f"{row[''][:40]!r} stands in a column with no heading. {advice}")
        elif row:
            yield where, row


def _split_lines(path: Path, known: Known, on_error: OnError) -> Iterable[_Line]:
    """The separator is the one that gives the best header, and then the most rows as wide as it."""
    csv.field_size_limit(files.MAX_LINE_CHARS)
    with files.open_text(path) as file:
        head = file.read(_HEAD_CHARS)

    def fit(separator: str) -> tuple[int, int, int]:
        reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
        rows = list(islice(filter(any, reader), _HEADER_WITHIN))
        named, at = _find_header(rows, known)
        as_wide = sum(len(row) == len(rows[at]) > 1 for row in rows)
        earliness = -at if named else 0
        return named, earliness, as_wide

    def read(on_error: OnError, quoting: Any = csv.QUOTE_MINIMAL) -> Iterator[_Line]:
        dialect = {"delimiter": separator, "quoting": quoting, "skipinitialspace": True}
        reader, line = csv.reader(files.text_lines(path), strict=True, **dialect), 1
        try:
            for cells in reader:
                yield f"{path}:{line}", cells
                line = reader.line_num + 1
        except csv.Error:
            advice = 'Put the whole cell in quotes, and write a quote inside it as ""'
            on_error(f"{path}:{line}", f"a cell's quotation marks don't pair up. {advice}")

    separator = max("\t,;|" if ".tsv" in path.name.lower() else ",;\t|", key=fit)
    if separator == "\t":
        # Spreadsheets quote a TSV's cells; most programs write quotation marks as they are.
        unpaired: list[str] = []
        for _ in read(lambda where, why: unpaired.append(where)):
            pass
        if unpaired:
            return read(on_error, csv.QUOTE_NONE)
    return read(on_error)


def _sheets(path: Path) -> Iterator[Iterable[_Line]]:
    """The visible sheets of a workbook, which is held in memory whole."""
    import zipfile

    from openpyxl import load_workbook

    with files.open_bytes(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            if sum(part.file_size for part in zipfile.ZipFile(file).filelist) > _MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over {_MAX_UNPACKED_BYTES:,} bytes")
            values, formulas = load_workbook(file, data_only=True), load_workbook(file)
        except Exception as error:
            advice = "Save it again, with no password, or as CSV."
            raise InputError(f"{path} can't be read as xlsx: {error}. {advice}") from error
    visible = [sheet for sheet in values.worksheets if sheet.sheet_state == "visible"]
    for sheet in visible:
        name = f"{path}[{sheet.title}]" if len(visible) > 1 else str(path)
        if sheet.max_row * sheet.max_column > _MAX_CELLS:
            raise InputError(f"{name} spans over {_MAX_CELLS:,} cells. Save it as CSV.")
        for cell in (c for row in formulas[sheet.title] for c in row if c.data_type == "f"):
            # A formula whose result is empty text has no value either, but it has a type.
            if sheet[cell.coordinate].value is None and sheet[cell.coordinate].data_type == "n":
                raise InputError(
                    f"{name}:{cell.row}: the formula in {cell.coordinate} has no saved result. "
                    "Open the file in a spreadsheet and save it."
                )
        rows = [[_shown(cell.value, cell.number_format) for cell in row] for row in sheet]
        for merged in sheet.merged_cells.ranges:
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        yield [(f"{name}:{number}", cells) for number, cells in enumerate(rows, 1)]


def _shown(value: Any, number_format: str) -> str:
    if value is None or isinstance(value, str):
        return (value or "").replace("_x000D_", "").replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        # A date is stored with the time of midnight.
        return str(value).removesuffix(" 00:00:00")
    if number_format.endswith("%"):
        return f"{value * 100:.15g}%"
    if re.fullmatch("0+", number_format) and float(value).is_integer():
        return str(int(value)).zfill(len(number_format))
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def as_cell(text: str) -> str:
    """The text as it comes back from a cell of any table."""
    text = re.sub(r"\r\n?", "\n", text)
    text = re.sub(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)", " ", text)
    return text.replace(f"\n{files.CONFLICT_MARK}", f"\n {files.CONFLICT_MARK}").strip()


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
    with files.replacing(path) as file:
        if is_workbook:
            _workbook(rows).save(file)
        else:
            text = io.StringIO()
            csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
            # Without the BOM, Excel reads another encoding.
            file.write(text.getvalue().encode("utf-8-sig"))


def _workbook(rows: list[list[str]]) -> Any:
    """One sheet whose first row is a header, and whose every cell is text, also when edited."""
    from openpyxl import Workbook, styles

    sheet, wrapped = Workbook().active, styles.Alignment(wrap_text=True, vertical="top")
    for number, row in enumerate(rows, 1):
        for column, text in enumerate(row, 1):
            if column > _MAX_COLUMNS or len(text.encode("utf-16-le")) > 2 * _MAX_CELL_CHARS:
                raise InputError(f"The row {row[0]!r} is too long for xlsx. Name a .csv file.")
            cell = sheet.cell(number, column, text or None)
            cell.data_type, cell.number_format = "s" if text else "n", "@"
            if column < len(row):
                cell.alignment = wrapped
    for heading, texts in zip(sheet[1], zip(*rows, strict=True), strict=True):
        heading.font = styles.Font(bold=True)
        sheet.column_dimensions[heading.column_letter].width = min(60, 2 + max(map(len, texts)))
    sheet.freeze_panes = "A2"
    return sheet.parent
