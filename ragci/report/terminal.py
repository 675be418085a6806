"""Renders a view as terminal text."""

import re
import shutil
from typing import TYPE_CHECKING, TextIO

from ragci.report.view import Commands, Entries, Paragraph, Table, Tally, View

if TYPE_CHECKING:
    from rich.console import Console

_STYLES = {"plain": "", "good": "green", "warning": "yellow", "bad": "red"}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LOG_WIDTH = 120


def printable(text: str) -> str:
    """Control characters spelt out, so that a user's text can't drive the terminal."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def print_view(view: View, file: TextIO, plain: bool = False) -> None:
    """`plain` leaves out colour even where the environment asks for it."""
    from rich.console import Console

    width = None if file.isatty() else shutil.get_terminal_size((_LOG_WIDTH, 0)).columns
    console = Console(
        file=file,
        width=width,
        force_terminal=False if plain else None,
        markup=False,
        highlight=False,
        emoji=False,
    )
    with console.capture() as captured:
        _print_blocks(view, console)
    # Written here, because rich answers a closed pipe with exit code 1.
    file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def _print_blocks(view: View, console: "Console") -> None:
    from rich.text import Text

    console.print(Text(printable(view.title), f"bold {_STYLES[view.tone]}"), soft_wrap=True)
    after_table = False
    for block in view.blocks:
        is_listed = isinstance(block, Entries) and block.short > 0
        if not (is_listed or isinstance(block, Paragraph | Tally | Commands | Table)):
            continue
        if after_table or isinstance(block, Table | Entries):
            console.print()
        after_table = isinstance(block, Table | Entries)
        if isinstance(block, Paragraph | Tally):
            style = _STYLES[block.tone] if isinstance(block, Paragraph) else "bold"
            # A log keeps each sentence on one line, so that it can be searched.
            console.print(Text(printable(block.text), style), soft_wrap=not console.is_terminal)
        elif isinstance(block, Commands):
            for line in block.lines:
                console.print(Text(f"  {printable(line)}", "cyan"), soft_wrap=True)
        elif isinstance(block, Table):
            for part in _table(block):
                console.print(part)
        elif isinstance(block, Entries):
            _print_entries(block, console)


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _print_entries(block: Entries, console: "Console") -> None:
    from rich.table import Table as Grid
    from rich.text import Text

    console.print(Text(_one_line(block.title), "bold"))
    for entry in block.entries[: block.short]:
        grid = Grid.grid(padding=(0, 2))
        grid.add_column(style="dim", no_wrap=True, min_width=9)
        grid.add_column(overflow="fold")
        for label, text in entry.fields:
            grid.add_row(Text(f"  {_one_line(label)}"), Text(_one_line(text)))
        console.print()
        console.print(Text(_one_line(entry.summary), "cyan"))
        console.print(grid)
    if (hidden := len(block.entries) + block.left_out - block.short) > 0:
        console.print(Text(f"\nand {hidden:,} more", "dim"))


def _table(table: Table) -> list[object]:
    from rich import box
    from rich.table import Table as Grid
    from rich.text import Text

    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, column in enumerate(table.columns):
        numeric = position in table.numeric
        grid.add_column(
            Text(printable(column)),
            justify="right" if numeric else "left",
            no_wrap=numeric,
            overflow="fold",
        )
    shown = table.rows[: table.short]
    for row in shown:
        grid.add_row(*(Text(_one_line(cell)) for cell in row))
    parts: list[object] = [Text(printable(table.title), "bold")] if table.title else []
    parts.append(grid)
    if hidden := len(table.rows) + table.left_out - len(shown):
        parts.append(Text(f"and {hidden:,} more", "dim"))
    return parts
