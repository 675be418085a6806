"""A result put into words. Every format renders this, so their wording agrees.

All strings are plain text, and may hold anything that a user typed: each renderer escapes them.
Only the page draws `Chart`, `Losses`, `Changes`, `Questions` and `Form`, so what matters in one
also stands in a table or a paragraph.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from ragci.record import Record
from ragci.report.questions import QuestionChange
from ragci.text.wording import number

Tone: TypeAlias = Literal["plain", "good", "warning", "bad"]
Ending: TypeAlias = Literal["ok", "regression", "untrustworthy", "error"]

CURRENT = "current settings"
"""The name of the series that has the same colour in every chart."""


class _Block(Record, frozen=True, kw_only=True, tag=True):
    text_only: bool = False
    """The page leaves it out, because another block shows the same facts there."""
    detail: bool = False
    """The terminal leaves it out, so that a report fits one screen."""


class Paragraph(_Block, frozen=True):
    text: str
    tone: Tone = "plain"


class Commands(_Block, frozen=True):
    """Lines to copy into a shell."""

    lines: list[str]


class Tally(_Block, frozen=True):
    """A sentence with counts by label. Only the page draws the counts."""

    text: str
    counts: list[tuple[str, int]]


class Table(_Block, frozen=True):
    title: str
    columns: list[str]
    rows: list[list[str]]
    numeric: tuple[int, ...] = ()
    """The columns that are aligned to the right and never wrapped."""
    short: int | None = None
    """A terminal shows this many rows and counts the rest, which Markdown folds away."""
    left_out: int = 0
    """How many more rows there are than it holds."""
    aside: bool = False
    """Markdown folds it away."""


class Entry(Record, frozen=True):
    summary: str
    fields: list[tuple[str, str]]

    @classmethod
    def of(cls, summary: str, **fields: object) -> "Entry":
        """Without the fields that are empty."""
        return cls(summary, [(name, str(value)) for name, value in fields.items() if value])


class Entries(_Block, frozen=True):
    """A long list whose items open to show labelled text."""

    title: str
    entries: list[Entry]
    short: int = 0
    """How many a terminal or Markdown shows. With 0, only the page shows the list."""
    left_out: int = 0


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


class Chart(_Block, frozen=True):
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    log_x: bool = False
    marks: list[tuple[float, str]] = []
    """Places on the x axis where something happened, each with what."""


class Loss(Record, frozen=True):
    label: str
    lost: int
    of: int
    filter: str
    """Which questions a click on it lists, such as `document=faq.md`."""


class Losses(_Block, frozen=True):
    """How many questions each stage or part loses."""

    title: str
    rows: list[Loss]


class Change(Record, frozen=True):
    """A mean before and after."""

    name: str
    before: float
    after: float
    tone: Tone
    remark: str
    """Stands beside the name: its verdict, or how many questions it has."""
    interval: tuple[float, float] | None = None
    """Of the difference, where that was tested."""
    harm: float = 0
    """The difference from which it matters: below 0 where higher is better."""
    unit: str = ""
    """Changes in one unit share an axis. Empty for a share."""


class Changes(_Block, frozen=True):
    """Tested ones are drawn as intervals around zero, and others as two dots."""

    title: str
    rows: list[Change]


class RunFile(Record, frozen=True):
    """The file with a run's chunks and answers. The id tells whether it still holds that run."""

    path: str
    id: str
    is_rebuilt: bool = False
    """Its chunks were read from the corpus, at the places that a baseline keeps."""


class Questions(_Block, frozen=True):
    """Every question. It holds no chunks: the page reads those itself."""

    rows: list[QuestionChange]
    after: RunFile
    before: RunFile | None = None
    """None where one run is shown alone."""
    sides: tuple[str, str] = ("Baseline", "Now")


class Form(_Block, frozen=True):
    """A page on which someone decides on each item. It takes the place of the HTML report."""

    title: str
    instructions: str
    file: str
    """The name under which the page saves the decisions."""
    command: str
    """What applies that file."""
    header: dict[str, Any]
    """The file's fields besides `decisions`."""
    data: dict[str, Any]
    """What the script shows."""
    script: str
    """The feature's JavaScript, which draws the items."""


Block: TypeAlias = (
    Form | Paragraph | Commands | Table | Chart | Entries | Tally | Losses | Changes | Questions
)


def table(
    title: str, columns: Sequence[str], rows: Sequence[Sequence[object]], **options: Any
) -> list[Block]:
    """Nothing if there are no rows. Empty columns go, and those with no letter align right."""
    if not rows:
        return []
    cells = [[_written(cell) for cell in row] for row in rows]
    texts = ["".join(column) for column in zip(*cells, strict=True)]
    kept = [at for at, text in enumerate(texts) if text]
    numeric = tuple(place for place, at in enumerate(kept) if not any(map(str.isalpha, texts[at])))
    options.setdefault("numeric", numeric)
    header = [columns[at] for at in kept]
    return [Table(title, header, [[row[at] for at in kept] for row in cells], **options)]


def _written(cell: object) -> str:
    if isinstance(cell, float | None):
        return number(cell)
    return f"{cell:,}" if isinstance(cell, int) else str(cell)


class Check(Record, frozen=True):
    """One test case of the JUnit report."""

    name: str
    outcome: Literal["passed", "failure", "error", "skipped"]
    message: str


class Figure(Record, frozen=True):
    """One line of the metrics report."""

    name: str
    value: float
    labels: dict[str, str] = {}


class View(Record, frozen=True):
    title: str
    tone: Tone
    blocks: list[Block]
    checks: list[Check] = []
    """Besides the one for the result as a whole."""
    figures: list[Figure] = []
    """Without any, the metrics report lists the numbers in `result`."""
    # A command leaves the rest alone: `report.outcome` fills it in.
    command: str = ""
    status: Ending = "ok"
    result: Any = None
    """What `format=json` prints."""
    created_at: str = ""
