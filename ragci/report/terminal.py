"""Renders a view as terminal text. All is printed as `Text`, in which rich reads no markup."""

import shutil
from collections.abc import Iterable, Iterator
from typing import TextIO

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.text import Text

from ragci.report.view import Block, Commands, Entries, Paragraph, Table, Tally, View
from ragci.text.wording import printable

_STYLES = {"plain": "", "good": "green", "warning": "yellow", "bad": "red"}
_LOG_WIDTH = 120
_NARROWEST_PROSE = 32
_GAP = 2


def print_view(view: View, file: TextIO, plain: bool = False) -> None:
    """`plain` leaves out colour even where the environment asks for it."""
    width = None if file.isatty() else shutil.get_terminal_size((_LOG_WIDTH, 0)).columns
    console = Console(file=file, width=width, force_terminal=False if plain else None)
    with console.capture() as captured:
        for part in _parts(view, console.width):
            # A command stays on one line to be copied, and so does a log's text to be searched.
            is_one_line = isinstance(part, Text) and (part.no_wrap or not console.is_terminal)
            console.print(part, soft_wrap=is_one_line)
    # Written here, because rich answers a closed pipe with exit code 1.
    file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def _parts(view: View, width: int) -> Iterator[RenderableType]:
    yield Text(printable(view.title), f"bold {_STYLES[view.tone]}")
    follows_a_list = False
    for block in view.blocks:
        parts = [] if block.detail else list(_block(block, width))
        if not parts:
            continue
        is_list = isinstance(block, Table | Entries)
        if is_list or follows_a_list:
            yield Text()
        yield from parts
        follows_a_list = is_list


def _block(block: Block, width: int) -> Iterator[RenderableType]:
    match block:
        case Paragraph():
            yield Text(printable(block.text), _STYLES[block.tone])
        case Tally():
            yield Text(printable(block.text), "bold")
        case Commands():
            for line in block.lines:
                yield Text(f"  {printable(line)}", "cyan", no_wrap=True)
        case Table():
            if block.title:
                yield _line(block.title, "bold")
            rows = block.rows[: block.short]
            yield _table(block, rows, width)
            yield from _rest(len(block.rows) + block.left_out - len(rows))
        case Entries() if block.short:
            yield _line(block.title, "bold")
            entries = block.entries[: block.short]
            for entry in entries:
                yield Text()
                yield _line(entry.summary, "cyan")
                yield _beside(
                    (Text("  ") + _line(name, "dim"), _line(text)) for name, text in entry.fields
                )
            yield from _rest(len(block.entries) + block.left_out - len(entries))


def _line(text: str, style: str = "") -> Text:
    return Text(printable(" ".join(text.split())), style)


def _rest(hidden: int) -> list[Text]:
    return [Text(f"and {hidden:,} more", "dim")] if hidden else []


def _beside(pairs: Iterable[tuple[Text, Text]], margin: int | None = None) -> RenderableType:
    grid = rich.table.Table.grid(padding=(0, _GAP))
    grid.add_column(min_width=None if margin else 9, width=margin, overflow="fold")
    grid.add_column(overflow="fold")
    for pair in pairs:
        grid.add_row(*pair)
    return grid


def _table(table: Table, rows: list[list[str]], width: int) -> RenderableType:
    """Long text wraps. Where that would leave it too narrow to read, the table becomes a list."""
    widths = [max(map(cell_len, column)) for column in zip(table.columns, *rows, strict=False)]
    least = [w if at in table.numeric else min(w, _NARROWEST_PROSE) for at, w in enumerate(widths)]
    if sum(least) + _GAP * (len(least) - 1) > width:
        margin = min(widths[0], width // 3)
        room = width - margin - _GAP
        pairs = [(_line(row[0], "cyan"), _labelled(table.columns, row, room)) for row in rows]
        return _beside(pairs, margin)
    grid = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for at, name in enumerate(table.columns):
        if at in table.numeric:
            grid.add_column(_line(name), justify="right", no_wrap=True)
        else:
            grid.add_column(_line(name), overflow="fold")
    for row in rows:
        grid.add_row(*map(_line, row))
    return grid


def _labelled(columns: list[str], row: list[str], width: int) -> Text:
    """A row's cells after the first, each with its column's name, as many on a line as fit."""
    lines: list[Text] = []
    for name, cell in zip(columns[1:], row[1:], strict=False):
        if not cell:
            continue
        labelled = Text.assemble(_line(f"{name}:", "dim"), " ", _line(cell))
        if lines and lines[-1].cell_len + _GAP + labelled.cell_len <= width:
            lines[-1].append(" " * _GAP).append(labelled)
        else:
            lines.append(labelled)
    return Text("\n").join(lines)
