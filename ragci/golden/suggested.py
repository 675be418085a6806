"""Labels that a program offers for a case, and that a reviewer may take."""

from typing import Any

import msgspec
from msgspec.structs import replace

from ragci.model.case import Case, Passage
from ragci.record import SparseRecord

MARK = "anchor"
"""The field of a passage that says `approximate`, `repeated` or `proposed`."""
PROPOSED = "proposed"
_FIELD = "suggested"


class Suggested(SparseRecord, frozen=True):
    """What production retrieved and answered, or the runners-up to a proposed passage."""

    passages: tuple[Passage, ...] = ()
    answer: str | None = None
    note: str = ""


def suggested(case: Case) -> Suggested:
    try:
        return msgspec.convert(case.extra.get(_FIELD, {}), Suggested)
    except msgspec.ValidationError:
        return Suggested()


def with_suggestions(case: Case, suggestions: Suggested) -> Case:
    stored: Any = msgspec.json.decode(msgspec.json.encode(suggestions))
    return replace(case, extra=case.extra | {_FIELD: stored})


def without_suggestions(case: Case) -> Case:
    # A field of that name that the user wrote is left alone.
    if not suggested(case).note:
        return case
    return replace(case, extra={name: v for name, v in case.extra.items() if name != _FIELD})


def is_proposed(passage: Passage) -> bool:
    return passage.extra.get(MARK) == PROPOSED


def has_proposal(case: Case) -> bool:
    return any(map(is_proposed, case.required_passages))
