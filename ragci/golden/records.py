"""Records of cases on their way into a golden set."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from ragci.errors import InputError
from ragci.io.rows import Row, with_known_spelling
from ragci.model.case import Case, Passage
from ragci.model.golden_file import case_from_row, case_to_row
from ragci.model.protocols import Corpus
from ragci.record import Record, SparseRecord

GENERATED = "model-generated"
AUTO_GROUP = "passage-"
"""How the name of a group starts that an import made of overlapping passages."""
MARK = "anchor"
"""The field of a passage that says `approximate`, `repeated` or `proposed`."""
PROPOSED = "proposed"


class Suggestion(SparseRecord, frozen=True):
    """A place where a passage may belong. With only `doc_id`, it is the whole document."""

    doc_id: str
    similarity: float
    char_start: int | None = None
    char_end: int | None = None
    text: str | None = None


class Doubt(Record, frozen=True):
    """A passage that could not be placed."""

    passage: int
    """Its position in `required_passages`."""
    reason: str
    suggestions: tuple[Suggestion, ...]


class Suggested(SparseRecord, frozen=True):
    """What production retrieved and answered, or the runners-up to a proposed passage."""

    passages: tuple[Passage, ...] = ()
    answer: str | None = None
    note: str = ""


class Candidate(Record, frozen=True):
    case: Case
    doubts: tuple[Doubt, ...] = ()
    rejected: bool = False
    """A rejected case is kept, so that importing or generating again doesn't bring it back."""
    suggested: Suggested | None = None
    is_update: bool = False
    """It is a newer version, from a source, of the accepted case with its id."""

    @property
    def is_change(self) -> bool:
        """For an accepted question: whether only a proposal or an update is under review."""
        return self.is_update or self.suggested is not None


class Skipped(Record, frozen=True):
    """A row of a source that gave no case."""

    where: str
    reason: str


Placement = Literal[
    "unchanged", "exact", "whitespace", "repaired", "moved", "approximate", "repeated", "unplaced"
]


class Remark(Record, frozen=True):
    """Something to know about one case."""

    id: str
    kind: str
    detail: str


class SourceRead(Record, frozen=True):
    file: str
    format: str
    rows: int
    columns: dict[str, list[str]] = {}
    """For each role, such as `question` or `strata`, the columns that were read as it."""
    left_out: list[str] = []
    """Columns that no run uses. Each case still keeps their values."""
    with_answers: int = 0
    with_passages: int = 0
    examples: dict[str, str] = {}
    """By column, its first value."""


class Change(Record, frozen=True):
    """One field of one case."""

    id: str
    field: str
    before: str
    after: str


class ImportResult(msgspec.Struct, kw_only=True):
    """The result of `golden import` and `golden anchor`.

    Each of a source's rows is counted once: as added, present, to_review, merged or skipped.
    """

    sources: list[SourceRead] = []
    rows: int = 0
    added: int = 0
    present: int = 0
    """Already in the golden set, or rejected earlier."""
    updated: list[str] = []
    """The cases that their rows changed."""
    changes: list[Change] = []
    kept: list[Change] = []
    """Changes that were not made, since review had changed the field: `before` is the source's."""
    gone: list[Remark] = []
    """Cases whose rows the source no longer has, each with its question."""
    removed: int = 0
    """How many of those `golden.prune` took out."""
    to_review: int = 0
    merged: int = 0
    """Rows that gave one more passage to a question above them."""
    duplicates: int = 0
    """Traces that ask what a sampled one asks. For an export of traces, `rows` counts traces."""
    not_sampled: int = 0
    """Traces whose questions `golden.count` left out."""
    skipped: list[Skipped] = []
    questions: int = 0
    """In the golden set now."""
    passages: dict[str, int] = {}
    """By how they were placed."""
    remarks: list[Remark] = []
    renamed: dict[str, str] = {}
    relabelled: list[str] = []
    """Cases that a baseline will take for edited."""
    proposed: int = 0
    """Cases that `golden.propose` has a passage for."""
    proposals_waiting: int = 0
    """Cases of the set whose proposal waits. `to_review` has them too, beside the rows."""
    page_labels: int = 0
    """Cases of the set that name only whole documents."""
    without_passage: int = 0
    """Cases of the set that have an answer, and neither a quote nor a proposal."""
    with_passages: int = 0
    """Cases of the set, and of those that wait, that have a passage or a document."""
    documents_written: int = 0
    notes: list[str] = []


class BadRowError(Exception):
    """This row gives no case. The others may."""


@dataclass
class Source:
    """One file's questions. A case that came without an id has an empty one."""

    name: str
    format: str
    cases: list[tuple[str, Case]] = field(default_factory=list)
    """(`file:line`, case) pairs."""
    skipped: list[Skipped] = field(default_factory=list)
    documents: Corpus | None = None
    notes: list[str] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    """By role."""
    left_out: list[str] = field(default_factory=list)
    examples: Row = field(default_factory=dict)
    """Each column's first value."""
    emptied: set[str] = field(default_factory=set)
    """The fields of a case whose column was named as `none`."""
    folder: str = "."
    """Where the file is in the project, or the name of its folder if it is outside."""
    exported: dict[str, str] = field(default_factory=dict)
    """In a sheet that ragci wrote: by id, the hashes of each row as it was written."""

    @cached_property
    def fields(self) -> set[str]:
        """The fields of a case that it speaks of: a column that is missing empties nothing."""
        given = {name for _, case in self.cases for name in case_to_row(case)}
        listed = {*Case.__struct_fields__, "source_fields"} if self.exported else self.columns
        always = {"strata", "unanswerable", "multi_hop"}
        return given | always | self.emptied | set(listed)

    def add(self, where: str, make: Callable[..., Row], *arguments: object) -> None:
        """`make` gives a row of a golden file, which may lack its id."""
        try:
            self.cases.append((where, _case_of(make(*arguments))))
        except (BadRowError, InputError) as error:
            self.skip(where, str(error).strip(": ."))

    def skip(self, where: str, reason: str) -> None:
        self.skipped.append(Skipped(where, reason))


def _case_of(row: Row) -> Case:
    try:
        # The golden file must be able to hold it.
        row = with_known_spelling(msgspec.json.decode(msgspec.json.encode(row)), ("id", "question"))
    except (ValueError, TypeError, RecursionError, OverflowError):
        raise BadRowError("it holds a value that JSON can't store") from None
    if not row.get("question"):
        raise BadRowError("it has no question")
    if row.get("id") in (None, ""):
        return replace(case_from_row("", row | {"id": "?"}), id="")
    return case_from_row("", row)


class Provenance(SparseRecord, frozen=True):
    """What ragci reads of a case's `provenance`, which may hold anything else too."""

    origin: str | None = None
    format: str | None = None
    file: str | None = None
    folder: str | None = None
    row: str = ""
    """A short hash of each field of the row that it was imported from."""
    sheet: str = ""
    """A stamp of an exported sheet, a colon, and the hashes of the case's edited row in it."""

    @classmethod
    def of(cls, case: Case) -> "Provenance":
        stored = {"sheet": case.extra.get("sheet_row")} | provenance_of(case)
        texts = {name: value for name, value in stored.items() if isinstance(value, str)}
        return msgspec.convert(texts, cls)


def provenance_of(case: Case) -> dict[str, Any]:
    return case.provenance if isinstance(case.provenance, dict) else {"origin": case.provenance}


def with_provenance(case: Case, changes: Provenance) -> Case:
    """The case with the fields that `changes` sets."""
    earlier = provenance_of(case) if case.provenance else {}
    return replace(case, provenance=earlier | msgspec.to_builtins(changes))


def origin_of(case: Case) -> str | None:
    return Provenance.of(case).origin


def is_proposed(passage: Passage) -> bool:
    return passage.extra.get(MARK) == PROPOSED


def has_proposal(case: Case) -> bool:
    return any(map(is_proposed, case.required_passages))
