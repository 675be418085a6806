"""A result put into words. Every format renders this, so their wording agrees.

All strings are plain text, and may hold anything that a user typed: each renderer escapes them.
"""

from typing import Literal, TypeAlias

from ragci.core.record import Record

Tone: TypeAlias = Literal["plain", "good", "warning", "bad"]


class Paragraph(Record, frozen=True, tag=True):
    text: str
    tone: Tone = "plain"


class Commands(Record, frozen=True, tag=True):
    """Lines to copy into a shell."""

    lines: list[str]


class Table(Record, frozen=True, tag=True):
    title: str
    columns: list[str]
    rows: list[list[str]]
    numeric: tuple[int, ...] = ()
    """The columns that are aligned to the right and never wrapped."""
    short: int | None = None
    """Where room is short, as in a terminal, show this many rows and count the rest."""


class Point(Record, frozen=True):
    x: float
    y: float
    low: float | None = None
    high: float | None = None
    label: str = ""


class Series(Record, frozen=True):
    name: str
    points: list[Point]
    joined: bool = False


class Chart(Record, frozen=True, tag=True):
    """Only HTML draws it, so what matters in it also stands in a table or a paragraph."""

    title: str
    x_label: str
    y_label: str
    series: list[Series]
    log_x: bool = False


class Entry(Record, frozen=True):
    summary: str
    fields: list[tuple[str, str]]


class Entries(Record, frozen=True, tag=True):
    """A long list whose items open to show labelled text. Only HTML shows it."""

    title: str
    entries: list[Entry]


Block: TypeAlias = Paragraph | Commands | Table | Chart | Entries


class View(Record, frozen=True):
    title: str
    tone: Tone
    blocks: list[Block]
