"""The golden set's records."""

from typing import Annotated, Any

from msgspec import Meta, to_builtins

from ragci.record import SparseRecord

Offset = Annotated[int, Meta(ge=0)]
ANSWER_LABELS = (
    "reference_answer",
    "accepted_answers",
    "must_contain",
    "must_not_contain",
    "unanswerable",
)
REVIEW_NOTES = ("edited_from", "reviewed_by")
PAGE = "page"
"""The field of a passage that holds its page: in a PDF, or as its source named it."""
RENAMED_FROM = "renamed_from"
"""The field of a whole-document passage that holds its first doc_id."""
FINGERPRINTS = "document_fingerprints"
"""The field of a case by which its whole-document passages follow a rename."""


class Passage(SparseRecord, frozen=True):
    """Text that a question needs. With only `doc_id`, it is the whole document."""

    doc_id: str | None = None
    char_start: Offset | None = None
    char_end: Offset | None = None
    text: str | None = None
    grade: float = 1
    extra: dict[str, Any] = {}
    """Fields that ragci doesn't know. In a golden file they stand beside the others."""
    alternatives: "tuple[Passage, ...]" = ()
    """Other passages, any of which counts as finding this one."""

    @property
    def options(self) -> "tuple[Passage, ...]":
        return self, *self.alternatives

    @property
    def is_whole_document(self) -> bool:
        return self.text is None and self.char_start is None

    @property
    def first_doc_id(self) -> str | None:
        """What baselines know it by, even after its document was renamed."""
        return str(self.extra[RENAMED_FROM]) if RENAMED_FROM in self.extra else self.doc_id


class Turn(SparseRecord, frozen=True):
    """One message of a conversation. The role is `user`, `assistant`, `system` or `tool`."""

    role: str
    content: str
    extra: dict[str, Any] = {}
    """What else the golden file says of the message. No pipeline is told."""


class Case(SparseRecord, frozen=True):
    """One question of a golden set."""

    id: str
    question: str
    required_passages: tuple[Passage, ...] = ()
    reference_answer: str | None = None
    unanswerable: bool = False
    """The corpus holds no answer, so the right one is to decline."""
    group: str | None = None
    strata: dict[str, Any] = {}
    multi_hop: bool = False
    provenance: str | dict[str, Any] | None = None
    reviewed_at: str | None = None
    extra: dict[str, Any] = {}
    """Fields that ragci doesn't know. In a golden file they stand beside the others.

    A field that is added below is read, written and compared with the baseline by its type."""
    history: tuple[Turn, ...] = ()
    """The conversation before the question, oldest first."""
    inputs: dict[str, Any] = {}
    """What else the pipeline is told, such as a tenant."""
    accepted_answers: tuple[str, ...] = ()
    """Right answers besides `reference_answer`."""
    must_contain: tuple[str, ...] = ()
    must_not_contain: tuple[str, ...] = ()
    must_pass: bool = False
    """This question alone blocks if it gets worse."""
    forbidden_documents: tuple[str, ...] = ()
    """gitignore patterns. One chunk or citation from such a document blocks."""
    edited_from: str | None = None
    """The question as it was before review."""
    reviewed_by: str | None = None

    @property
    def relevant(self) -> list[Passage]:
        return [passage for passage in self.required_passages if passage.grade > 0]

    @property
    def every_passage(self) -> list[Passage]:
        """The relevant passages, each followed by its alternatives."""
        return [option for passage in self.relevant for option in passage.options]

    @property
    def is_labelled(self) -> bool:
        return bool(self.required_passages) or any(getattr(self, name) for name in ANSWER_LABELS)

    @property
    def context(self) -> dict[str, Any]:
        """A fresh copy of `history` and `inputs` as plain data, without the one that is empty."""
        history = [{"role": turn.role, "content": turn.content} for turn in self.history]
        told = {"history": history, "inputs": self.inputs}
        return {name: to_builtins(value) for name, value in told.items() if value}


class Place(SparseRecord, frozen=True):
    """Where a passage stands in a document."""

    doc_id: str
    start: int
    end: int


class Target(SparseRecord, frozen=True):
    """A relevant passage as it is today. Any place counts; without a corpus it may have none."""

    passage: Passage
    places: tuple[Place, ...] = ()
    alternatives: "tuple[Target, ...]" = ()

    @property
    def options(self) -> "tuple[Target, ...]":
        return self, *self.alternatives

    @property
    def chars(self) -> int:
        """Its length; 0 for a whole document where there is no corpus."""
        if self.places:
            return self.places[0].end - self.places[0].start
        return len(self.passage.text or "")

    @property
    def doc_id(self) -> str | None:
        """The document of its first place, or else the one that its label names."""
        return self.places[0].doc_id if self.places else self.passage.doc_id


class Question(SparseRecord, frozen=True):
    """A case made ready to score."""

    case: Case
    key: str
    """A hash of the question and its passages' text: with the id, it pairs two runs."""
    group: str | None = None
    """The unit of resampling; None where the question stands alone."""
    targets: tuple[Target, ...] = ()
    stale: str | None = None
    """Why a passage can't be found in the corpus."""

    @property
    def documents(self) -> tuple[str, ...]:
        named = [target.passage.doc_id for target in self.targets]
        named += [place.doc_id for target in self.targets for place in target.places[:1]]
        return tuple(dict.fromkeys(filter(None, named)))
