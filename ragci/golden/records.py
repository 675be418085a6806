"""Records of cases on their way into a golden set."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from ragci.errors import InputError
from ragci.model.case import Case, Passage
from ragci.model.protocols import Corpus
from ragci.record import Record, SparseRecord

GENERATED = "model-generated"
AUTO_GROUP = "passage-"
"""How the name of a group starts that an import made of overlapping passages."""
UPDATE = "updates_accepted_case"
"""The field that marks a candidate as a newer version of the accepted case with its id."""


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
    """By column, what was made of its first value."""


class Change(Record, frozen=True):
    """One field of one case."""

    id: str
    field: str
    before: str
    after: str


class Exported(Record, frozen=True):
    """The result of `golden export`."""

    file: str
    questions: int
    columns: list[str]
    to_review: int
    """Candidates, which the sheet leaves out."""


class ImportResult(Record, frozen=True, kw_only=True):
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
    to_review: int
    merged: int = 0
    """Rows that gave one more passage to a question above them."""
    duplicates: int = 0
    """Traces that ask what a sampled one asks. For an export of traces, `rows` counts traces."""
    not_sampled: int = 0
    """Traces whose questions `golden.count` left out."""
    skipped: list[Skipped] = []
    questions: int
    """In the golden set now."""
    passages: dict[str, int]
    """By how they were placed."""
    remarks: list[Remark]
    renamed: dict[str, str]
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


class Drop(Record, frozen=True):
    """Passages that gave no candidate, for one reason."""

    reason: str
    passages: int
    example: str


class Generated(Record, frozen=True, kw_only=True):
    """The result of `golden gen`."""

    written: int
    kinds: dict[str, int]
    earlier: int
    """Generated questions that were already accepted or waiting."""
    dropped: list[Drop]
    stopped: str | None
    """Why it ended short of `golden.count`."""
    to_review: int
    questions: int
    """In the golden set now."""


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
    headings: set[str] = field(default_factory=set)
    """The name of every column, as a stratum would have it."""
    emptied: set[str] = field(default_factory=set)
    """The fields of a case whose column was named as `none`."""
    folder: str = "."
    """Where the file is in the project, or the name of its folder if it is outside."""
    exported: dict[str, str] = field(default_factory=dict)
    """In a sheet that ragci wrote: by id, the hashes of each row as it was written."""

    def add(self, where: str, make: Callable[..., Case], *arguments: object) -> None:
        try:
            self.cases.append((where, make(*arguments)))
        except (BadRowError, InputError) as error:
            self.skip(where, str(error).removeprefix(f"{where}: ").rstrip("."))

    def skip(self, where: str, reason: str) -> None:
        self.skipped.append(Skipped(where, reason))


class Provenance(SparseRecord, frozen=True):
    """What ragci reads of a case's `provenance`, which may hold anything else too."""

    origin: str | None = None
    format: str | None = None
    file: str | None = None
    folder: str | None = None
    row: str | None = None
    """A short hash of each field of the row that it was imported from."""
    sheet: str | None = None
    """A stamp of an exported sheet, a colon, and the hashes of the case's edited row in it."""

    @classmethod
    def of(cls, case: Case) -> "Provenance":
        stored = {"sheet": case.extra.get("sheet_row")} | provenance_of(case)
        names = [name for name in cls.__struct_fields__ if isinstance(stored.get(name), str)]
        return cls(**{name: stored[name] for name in names})


def provenance_of(case: Case) -> dict[str, Any]:
    return case.provenance if isinstance(case.provenance, dict) else {"origin": case.provenance}


def with_provenance(case: Case, changes: Provenance) -> Case:
    """The case with the fields that `changes` sets."""
    if not (fields := msgspec.to_builtins(changes)):
        return case
    return replace(case, provenance=(provenance_of(case) if case.provenance else {}) | fields)


def origin_of(case: Case) -> str | None:
    return Provenance.of(case).origin


MARK = "anchor"
"""The field of a passage that says `approximate`, `repeated` or `proposed`."""
PROPOSED = "proposed"
_SUGGESTED = "suggested"


def suggested(case: Case) -> Suggested:
    try:
        return msgspec.convert(case.extra.get(_SUGGESTED, {}), Suggested)
    except msgspec.ValidationError:
        return Suggested()


def with_suggestions(case: Case, suggestions: Suggested) -> Case:
    stored: Any = msgspec.json.decode(msgspec.json.encode(suggestions))
    return replace(case, extra=case.extra | {_SUGGESTED: stored})


def without_suggestions(case: Case) -> Case:
    # A field of that name that the user wrote is left alone.
    if not suggested(case).note:
        return case
    return replace(case, extra={name: v for name, v in case.extra.items() if name != _SUGGESTED})


def is_proposed(passage: Passage) -> bool:
    return passage.extra.get(MARK) == PROPOSED


def has_proposal(case: Case) -> bool:
    return any(map(is_proposed, case.required_passages))
