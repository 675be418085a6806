"""The result of `golden check`."""

from ragci.core.candidates import Remark
from ragci.core.record import Record


class Gap(Record, frozen=True):
    """A stretch of the corpus that no question needs."""

    doc_id: str
    char_start: int
    char_end: int
    whole_document: bool
    begins: str


class Coverage(Record, frozen=True):
    documents: int
    documents_covered: int
    gaps: list[Gap]
    """The longest first."""


class ThinStratum(Record, frozen=True):
    slice: str
    questions: int
    groups: int
    can_block: bool


class Findings(Record, frozen=True):
    questions: int
    groups: int
    stale: list[Remark]
    """The gate counts these questions as missing."""
    loose: list[Remark]
    """Passages that count, but have moved, repeat, or were placed approximately."""
    duplicates: list[list[str]]
    near_duplicates: list[list[str]]
    copying: list[Remark]
    coverage: Coverage | None
    """None without a corpus, as are stale anchors unknown."""
    thin_strata: list[ThinStratum]
    to_review: int
