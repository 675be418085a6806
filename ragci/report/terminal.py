"""Renders a view as terminal text. All is printed as `Text`, in which rich reads no markup."""

import shutil
from collections.abc import Iterable, Iterator
from typing import TextIO

import rich.table
from rich import box
from rich.cells import cell_len
from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.text import Text

from ragci.report.view import Commands, Entries, Paragraph, Table, Tally, View
from ragci.text.wording import printable

_STYLES = {"plain": "", "good": "green", "warning": "yellow", "bad": "red"}
_LOG_WIDTH, _NARROWEST_PROSE, _GAP = 120, 32, 2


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
    text = "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
    file.write(text.replace("\n\n\n", "\n\n").rstrip() + "\n")


def _parts(view: View, width: int) -> Iterator[RenderableType]:
    yield Text(printable(view.title), f"bold {_STYLES[view.tone]}")
    for block in (block for block in view.blocks if not block.detail):
        match block:
            case Paragraph():
                yield Text(printable(block.text), _STYLES[block.tone])
            case Tally():
                yield Text(printable(block.text), "bold")
            case Commands():
                yield from (Text(f"  {printable(c)}", "cyan", no_wrap=True) for c in block.lines)
            case Table():
                hidden = len(block.rows) + block.left_out - len(block.rows[: block.short])
                yield from _section(block.title, [_table(block, width)], hidden)
            case Entries() if block.short:
                hidden = len(block.entries) + block.left_out - block.short
                yield from _section(block.title, _entries(block), hidden)


def _line(text: str, style: str = "") -> Text:
    return Text(printable(" ".join(text.split())), style)


def _section(title: str, body: Iterable[RenderableType], hidden: int) -> Iterator[RenderableType]:
    yield Text()
    if title:
        yield _line(title, "bold")
    yield from body
    if hidden > 0:
        yield Text(f"and {hidden:,} more", "dim")
    yield Text()


def _entries(block: Entries) -> Iterator[RenderableType]:
    for entry in block.entries[: block.short]:
        yield Text()
        yield _line(entry.summary, "cyan")
        yield _beside((Text("  ") + _line(name, "dim"), _line(text)) for name, text in entry.fields)


def _beside(
    pairs: Iterable[tuple[Text, RenderableType]], margin: int | None = None
) -> RenderableType:
    grid = rich.table.Table.grid(padding=(0, _GAP))
    grid.add_column(min_width=9, max_width=margin, overflow="fold")
    grid.add_column(overflow="fold")
    for pair in pairs:
        grid.add_row(*pair)
    return grid


def _table(table: Table, width: int) -> RenderableType:
    """Long text wraps. Where that would leave it too narrow to read, the table becomes a list."""
    rows = table.rows[: table.short]
    widths = [max(map(cell_len, column)) for column in zip(table.columns, *rows, strict=False)]
    least = [w if at in table.numeric else min(w, _NARROWEST_PROSE) for at, w in enumerate(widths)]
    if sum(least) + _GAP * (len(least) - 1) > width:
        pairs = ((_line(row[0], "cyan"), _labelled(table.columns, row)) for row in rows)
        return _beside(pairs, width // 3)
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


def _labelled(columns: list[str], row: list[str]) -> RenderableType:
    """A row's cells after the first: each long one on its own, and then the short ones."""
    cells = [(name, cell) for name, cell in zip(columns[1:], row[1:], strict=False) if cell]
    long = [_line(cell) for _, cell in cells if len(cell) > _NARROWEST_PROSE]
    short = [_line(f"{name}: {cell}") for name, cell in cells if len(cell) <= _NARROWEST_PROSE]
    return Group(*long, Columns(short, padding=(0, _GAP)))
