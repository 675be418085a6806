"""Renders a view as terminal text."""

import re
import shutil
from typing import TYPE_CHECKING, TextIO

from ragci.report.view import Commands, Paragraph, Table, View

if TYPE_CHECKING:
    from rich.console import Console

_STYLES = {"plain": "", "good": "green", "warning": "yellow", "bad": "red"}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LOG_WIDTH = 120


def printable(text: str) -> str:
    """Control characters spelt out, so that a user's text can't drive the terminal."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def print_view(view: View, file: TextIO) -> None:
    from rich.console import Console

    width = None if file.isatty() else shutil.get_terminal_size((_LOG_WIDTH, 0)).columns
    console = Console(file=file, width=width, markup=False, highlight=False, emoji=False)
    with console.capture() as captured:
        _print_blocks(view, console)
    # Written here, because rich answers a closed pipe with exit code 1.
    file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def _print_blocks(view: View, console: "Console") -> None:
    from rich.text import Text

    console.print(Text(printable(view.title), f"bold {_STYLES[view.tone]}"), soft_wrap=True)
    after_table = False
    for block in view.blocks:
        if not isinstance(block, Paragraph | Commands | Table):
            continue
        if after_table or isinstance(block, Table):
            console.print()
        after_table = isinstance(block, Table)
        if isinstance(block, Paragraph):
            # A log keeps each sentence on one line, so that it can be searched.
            text = Text(printable(block.text), _STYLES[block.tone])
            console.print(text, soft_wrap=not console.is_terminal)
        elif isinstance(block, Commands):
            for line in block.lines:
                console.print(Text(f"  {printable(line)}", "cyan"), soft_wrap=True)
        else:
            for part in _table(block):
                console.print(part)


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
        grid.add_row(*(Text(printable(" ".join(cell.split()))) for cell in row))
    parts: list[object] = [Text(printable(table.title), "bold")] if table.title else []
    parts.append(grid)
    if hidden := len(table.rows) - len(shown):
        parts.append(Text(f"and {hidden:,} more", "dim"))
    return parts
