"""A result put into words. Every format renders this, so their wording agrees.

All strings are plain text, and may hold anything that a user typed: each renderer escapes them.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from ragci.record import Record
from ragci.text.wording import number

Tone: TypeAlias = Literal["plain", "good", "warning", "bad"]
Ending: TypeAlias = Literal["ok", "regression", "untrustworthy", "error"]


class Paragraph(Record, frozen=True, tag=True):
    text: str
    tone: Tone = "plain"
    text_only: bool = False
    """HTML leaves it out."""
    detail: bool = False
    """The terminal leaves it out, so that a report fits one screen."""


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
    """A terminal or Markdown shows this many rows, and counts the rest."""
    text_only: bool = False
    """HTML leaves it out, because another block shows the same facts there."""
    detail: bool = False
    """The terminal leaves it out, so that a report fits one screen."""
    left_out: int = 0
    """How many more rows there are than it holds."""
    aside: bool = False
    """Markdown folds it away."""
    ranges: list[tuple[float, float, float] | None] = []
    """For each row a low end, a mean and a high end from 0 to 1, which HTML draws beside it."""


class Point(Record, frozen=True):
    x: float
    y: float
    low: float | None = None
    high: float | None = None
    label: str = ""


CURRENT = "current settings"
"""The name of the series that has the same colour in every chart."""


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
    marks: list[tuple[float, str]] = []
    """Places on the x axis where something happened, each with what."""


class Entry(Record, frozen=True):
    summary: str
    fields: list[tuple[str, str]]


class Entries(Record, frozen=True, tag=True):
    """A long list whose items open to show labelled text."""

    title: str
    entries: list[Entry]
    short: int = 0
    """How many a terminal or Markdown shows. With 0, only HTML shows the list."""
    text_only: bool = False
    left_out: int = 0


class Tally(Record, frozen=True, tag=True):
    """A sentence with counts by label. Only HTML draws the counts."""

    text: str
    counts: list[tuple[str, int]]


class Loss(Record, frozen=True):
    label: str
    lost: int
    of: int
    filter: str
    """Which questions a click on it lists, such as `document=faq.md`."""


class Losses(Record, frozen=True, tag=True):
    """Only HTML draws these: how many questions each stage or part loses."""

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


class Changes(Record, frozen=True, tag=True):
    """Only HTML draws these: tested ones as intervals around zero, others as two dots."""

    title: str
    rows: list[Change]


class RunFile(Record, frozen=True):
    """The file with a run's chunks and answers. The id tells whether it still holds that run."""

    path: str
    id: str
    is_rebuilt: bool = False
    """Its chunks were read from the corpus, at the places that a baseline keeps."""


class QuestionRow(Record, frozen=True, array_like=True, gc=False):
    """One question of a list. `page.js` names these fields in this order."""

    id: str
    question: str
    change: str
    """`worse`, `unscored`, `better`, `added` or `same`."""
    metric: str
    before: float | None
    after: float | None
    ranks_before: tuple[int | None, ...]
    ranks_after: tuple[int | None, ...]
    cause: str
    detail: str
    explanations: dict[str, str]
    documents: tuple[str, ...]
    strata: dict[str, str]
    asked_with: str

    @property
    def score_change(self) -> str:
        text = f"{self.metric} {number(self.before)} -> {number(self.after)}"
        ranks = rank_change(self.ranks_before, self.ranks_after)
        has_ranks = self.ranks_before or self.ranks_after
        return f"{text}, rank {ranks}" if has_ranks else text

    @property
    def reason(self) -> str:
        return ": ".join(filter(None, (self.cause, self.detail)))


def rank_change(before: Sequence[int | None], after: Sequence[int | None]) -> str:
    return f"{_ranks(before)} -> {_ranks(after)}"


def _ranks(ranks: Sequence[int | None]) -> str:
    listed = ",".join(str(rank or "-") for rank in ranks[:5]) or "-"
    return f"{listed}…" if len(ranks) > 5 else listed


class Questions(Record, frozen=True, tag=True):
    """Every question. It holds no chunks: only HTML shows those, and reads them itself."""

    rows: list[QuestionRow]
    after: RunFile
    before: RunFile | None = None
    """None where one run is shown alone."""
    sides: tuple[str, str] = ("Baseline", "Now")
    marks_words: bool = False
    """Whether to highlight the words of an answer that no source holds."""


class Form(Record, frozen=True, tag=True):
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
    # A command leaves the rest alone: `commands.outcome` fills it in from the outcome.
    command: str = ""
    status: Ending = "ok"
    result: Any = None
    """What `format=json` prints."""
    created_at: str = ""
