"""What came of applying the files that people saved from a review page."""

from dataclasses import dataclass, field

from ragci.record import Record


class Conflict(Record, frozen=True):
    """A decision that was not applied. It stays in its file."""

    file: str
    id: str
    question: str
    decision: str
    reason: str
    can_overrule: bool = True


@dataclass
class Applied:
    decisions: list[str] = field(default_factory=list)
    """What each one that changed something decided."""
    repeated: int = 0
    """Decisions that were in force already."""
    conflicts: list[Conflict] = field(default_factory=list)
