"""Renders a view as terminal text."""

import shutil
from typing import TYPE_CHECKING, Literal, TextIO

from ragci.report.view import Commands, Entries, Paragraph, Table, Tally, View
from ragci.text.wording import printable

if TYPE_CHECKING:
    from rich.console import Console

_STYLES = {"plain": "", "good": "green", "warning": "yellow", "bad": "red"}
_LOG_WIDTH, _NARROWEST_PROSE, _WORDS_OF_PROSE, _GAP = 120, 32, 5, 2


def print_view(view: View, file: TextIO, plain: bool = False) -> None:
    """`plain` leaves out colour even where the environment asks for it."""
    from rich.console import Console

    width = None if file.isatty() else shutil.get_terminal_size((_LOG_WIDTH, 0)).columns
    # Everything is printed as Text, in which rich reads no markup.
    console = Console(file=file, width=width, force_terminal=False if plain else None)
    with console.capture() as captured:
        _print_blocks(view, console)
    # Written here, because rich answers a closed pipe with exit code 1.
    file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def _print_blocks(view: View, console: "Console") -> None:
    from rich.text import Text

    # A log keeps each paragraph on one line, so that it can be searched.
    is_log = not console.is_terminal
    console.print(Text(printable(view.title), f"bold {_STYLES[view.tone]}"), soft_wrap=is_log)
    after_table = False
    for block in view.blocks:
        if isinstance(block, Paragraph | Table) and block.detail:
            continue
        is_listed = isinstance(block, Entries) and block.short > 0
        if not (is_listed or isinstance(block, Paragraph | Tally | Commands | Table)):
            continue
        if after_table or isinstance(block, Table | Entries):
            console.print()
        after_table = isinstance(block, Table | Entries)
        if isinstance(block, Paragraph | Tally):
            style = _STYLES[block.tone] if isinstance(block, Paragraph) else "bold"
            console.print(Text(printable(block.text), style), soft_wrap=is_log)
        elif isinstance(block, Commands):
            for line in block.lines:
                console.print(Text(f"  {printable(line)}", "cyan"), soft_wrap=True)
        elif isinstance(block, Table):
            _print_table(block, console)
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


def _print_table(table: Table, console: "Console") -> None:
    from rich import box
    from rich.table import Table as Grid
    from rich.text import Text

    header = [_one_line(column) for column in table.columns]
    rows = [[_one_line(cell) for cell in row] for row in table.rows[: table.short]]
    if table.title:
        console.print(Text(_one_line(table.title), "bold"))
    if widths := _widths([header, *rows], table.numeric, console.width):
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for at, (name, width) in enumerate(zip(header, widths, strict=False)):
            justify: Literal["left", "right"] = "right" if at in table.numeric else "left"
            grid.add_column(Text(name), justify=justify, width=width, overflow="fold")
        for row in rows:
            grid.add_row(*map(Text, row))
        console.print(grid)
    else:
        _print_stacked(header, rows, console)
    if hidden := len(table.rows) + table.left_out - len(rows):
        console.print(Text(f"and {hidden:,} more", "dim"))


def _widths(rows: list[list[str]], numeric: tuple[int, ...], room: int) -> list[int] | None:
    """Long text wraps until the table fits; None where it can't and stay readable."""
    from rich.cells import cell_len

    widths = [min(room, max(map(cell_len, column))) for column in zip(*rows, strict=False)]
    wrappable = [at for at in range(len(widths)) if at not in numeric]
    for _ in range(sum(widths) + _GAP * (len(widths) - 1) - room):
        widest = max(wrappable, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST_PROSE:
            return None
        widths[widest] -= 1
    return widths


def _print_stacked(header: list[str], rows: list[list[str]], console: "Console") -> None:
    """Print a table that is too wide as a list: each row's cells go beside its first one."""
    from rich.cells import cell_len
    from rich.table import Table as Grid
    from rich.text import Text

    words = [sum(len(cell.split()) for cell in column) for column in zip(*rows, strict=False)]
    most = max(words[1:], default=0)
    prose = words.index(most, 1) if most > _WORDS_OF_PROSE * len(rows) else 0
    margin = min(console.width // 3, max((cell_len(row[0]) for row in rows), default=0))
    grid = Grid.grid(padding=(0, _GAP, 0, 0))
    grid.add_column(style="cyan", width=margin, overflow="fold")
    grid.add_column(overflow="fold")
    for row in rows:
        lines = [Text(row[prose])] if prose else []
        lines.append(Text())
        for at, (name, cell) in enumerate(zip(header, row, strict=False)):
            if at in (0, prose) or not cell:
                continue
            pair = Text.assemble((f"{name}: ", "dim"), cell)
            if lines[-1] and lines[-1].cell_len + pair.cell_len > console.width - margin - 2 * _GAP:
                lines.append(Text())
            lines[-1].append(" " * _GAP if lines[-1] else "").append(pair)
        grid.add_row(Text(row[0]), Text("\n").join(lines))
    console.print(grid)
