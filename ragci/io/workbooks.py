"""The cells of an xlsx file, as the text that a spreadsheet shows."""

import re
import warnings
import zipfile
from datetime import datetime, time
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
from openpyxl.styles import Alignment, Font

from ragci.errors import InputError

MAX_UNPACKED_BYTES = 500_000_000
MAX_CELLS = 20_000_000
_MAX_CELL_CHARS, _MAX_COLUMNS = 32_767, 16_384


def read_sheets(path: Path, file: BinaryIO) -> list[list[tuple[str, list[str]]]]:
    """For each visible sheet, each row's `file:row` and cells."""
    values, formulas = _load(path, file, data_only=True), _load(path, file, data_only=False)
    visible = [sheet for sheet in values.worksheets if sheet.sheet_state == "visible"]
    return [
        _rows(f"{path}[{sheet.title}]" if len(visible) > 1 else str(path), sheet, formulas)
        for sheet in visible
    ]


def _load(path: Path, file: BinaryIO, data_only: bool) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES:,} bytes")
        with warnings.catch_warnings(action="ignore"):
            return openpyxl.load_workbook(file, data_only=data_only)
    except Exception as error:
        raise InputError(
            f"{path} can't be read as xlsx: {error}. Save it again, with no password, or as CSV."
        ) from error


def _rows(name: str, sheet: Any, formulas: Any) -> list[tuple[str, list[str]]]:
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise InputError(f"{name} spans over {MAX_CELLS:,} cells. Save it as CSV.")
    for row in formulas[sheet.title].iter_rows():
        for cell in (cell for cell in row if cell.data_type == "f"):
            result = sheet[cell.coordinate]
            # A formula whose result is empty text has no value either, but it has a type.
            if result.value is None and result.data_type == "n":
                raise InputError(
                    f"{name}:{cell.row}: the formula in {cell.coordinate} has no saved result. "
                    "Open the file in a spreadsheet and save it."
                )
    rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return [(f"{name}:{number}", cells) for number, cells in enumerate(rows, 1)]


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if isinstance(value, int | float):
        if cell.number_format.endswith("%"):
            return f"{value * 100:.15g}%"
        if re.fullmatch("0+", cell.number_format) and float(value).is_integer():
            return f"{int(value):0{len(cell.number_format)}}"
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    return str(value).replace("_x000D_", "").replace("\r\n", "\n")


def write_sheet(file: BinaryIO, rows: list[list[str]]) -> None:
    """One sheet whose first row is a header, and whose every cell is text, also when edited."""
    for row in rows:
        if len(row) > _MAX_COLUMNS or any(
            len(text.encode("utf-16-le")) > 2 * _MAX_CELL_CHARS for text in row
        ):
            raise InputError(f"The row {row[0]!r} is too long for xlsx. Name a .csv file instead.")
    book = openpyxl.Workbook()
    sheet, wrapped = book.active, Alignment(wrap_text=True, vertical="top")
    for number, row in enumerate(rows, 1):
        for column, text in enumerate(row, 1):
            cell = sheet.cell(number, column, text or None)
            cell.data_type, cell.number_format = "s" if text else "n", "@"
            if column < len(row):
                cell.alignment = wrapped
    for heading, texts in zip(sheet[1], zip(*rows, strict=True), strict=True):
        heading.font = Font(bold=True)
        sheet.column_dimensions[heading.column_letter].width = min(60, 2 + max(map(len, texts)))
    sheet.freeze_panes = "A2"
    book.save(file)
