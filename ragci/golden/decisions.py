"""The rules of a review, for terminal and page alike, and the file that the page saves."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

from msgspec.structs import replace

from ragci.golden.anchoring import anchor
from ragci.golden.records import EDITED_FROM, Candidate
from ragci.golden.store import GoldenSet
from ragci.golden.suggested import MARK
from ragci.model.case import PAGE, RENAMED_FROM, Case, Passage
from ragci.model.formats import Format
from ragci.model.golden_file import case_from_row, case_to_row
from ragci.model.protocols import Corpus
from ragci.record import Record, SparseRecord
from ragci.report.decisions import Applied, Conflict
from ragci.text.wording import shortened

Ruling: TypeAlias = Literal["accepted", "rejected", "edited"]
"""An `edited` case still waits for review."""
_OF_A_PLACE = (MARK, "similarity", "quoted", RENAMED_FROM, PAGE)


class Edit(SparseRecord, frozen=True):
    """What a reviewer changed. None leaves a field as it is."""

    question: str | None = None
    answer: str | None = None
    unanswerable: bool | None = None
    passages: dict[int, Passage | None] = {}
    """New places by position. None removes the passage, and a position past the end adds one."""


class CaseDecision(Record, frozen=True):
    case: dict[str, Any]
    """The case as the page showed it, which tells whether it has changed since."""
    decision: Ruling
    edit: Edit = Edit()


class ReviewFile(Record, frozen=True):
    decisions: list[CaseDecision]


REVIEW = Format("review", 1, ReviewFile, "Save it from the page of `ragci golden review`.")


def edited(candidate: Candidate, edit: Edit) -> Candidate:
    case = candidate.case
    if (question := (edit.question or "").strip()) and question != case.question.strip():
        case = replace(case, question=question, extra={EDITED_FROM: case.question} | case.extra)
    if edit.answer not in (None, case.reference_answer or ""):
        case = replace(case, reference_answer=(edit.answer or "").strip() or None)
    passages = {} if edit.unanswerable else dict(enumerate(case.required_passages))
    for at, place in sorted(() if edit.unanswerable else edit.passages.items()):
        if place is None:
            passages.pop(at, None)
        else:
            old = passages.get(at, Passage())
            # The grade and the user's own fields stay; what described the old place goes.
            extra = {name: value for name, value in old.extra.items() if name not in _OF_A_PLACE}
            passages[at] = replace(place, grade=old.grade, extra=extra)
            case = replace(case, unanswerable=False)
    if edit.unanswerable is not None:
        case = replace(case, unanswerable=edit.unanswerable)
    doubts = tuple(
        replace(doubt, passage=list(passages).index(doubt.passage))
        for doubt in candidate.doubts
        if doubt.passage in passages and doubt.passage not in edit.passages
    )
    case = replace(case, required_passages=tuple(passages.values()))
    return replace(candidate, case=case, doubts=doubts)


def record(golden: GoldenSet, candidate: Candidate, decision: Ruling) -> None:
    if decision == "accepted":
        now = datetime.now(UTC).isoformat(timespec="seconds")
        golden.accept(replace(candidate.case, reviewed_at=now))
    elif decision == "rejected":
        golden.reject(candidate.case)
    else:
        golden.candidates[candidate.case.id] = candidate


def reviewable(golden: GoldenSet, id_: str) -> Candidate:
    """The version of a case that a reviewer is shown."""
    candidate, case = golden.candidates.get(id_), golden.cases.get(id_)
    if candidate is None or (case and candidate.rejected):
        return Candidate(golden.cases[id_])
    # A stale case may have been mended by hand in the golden file since it was queued.
    is_stale = candidate.doubts and not golden.is_change(candidate.case)
    return Candidate(case) if case and is_stale else replace(candidate, rejected=False)


def anchored(candidates: Sequence[Candidate], corpus: Corpus | None) -> list[Candidate]:
    """The candidates with their passages placed in the documents as these are now."""
    if corpus is None or not candidates:
        return list(candidates)
    found = anchor([candidate.case for candidate in candidates], corpus, fresh=False).cases
    return [
        replace(old, case=new.candidate.case, doubts=new.candidate.doubts)
        for old, new in zip(candidates, found, strict=True)
    ]


def apply_decisions(
    golden: GoldenSet, corpus: Corpus | None, paths: Sequence[Path], overrule: bool
) -> Applied:
    """Apply each decision whose case is still open, and still as its reviewer saw it."""
    applied = Applied()
    for path in paths:
        known, triples, decisions = golden.known, [], REVIEW.read(path).decisions
        for number, own in enumerate(decisions, 1):
            shown = case_from_row(where := f"{path}, decision {number}", own.case)
            now = reviewable(golden, shown.id) if shown.id in known else Candidate(shown)
            doubts = now.doubts if _content(now.case) == _content(shown) else ()
            wanted = edited(Candidate(shown, doubts), own.edit)
            case_from_row(where, case_to_row(wanted.case))  # Refuses an impossible passage.
            triples += [Candidate(shown), wanted, now]
        placed = iter(anchored(triples, corpus))
        for own, seen, wanted, now in zip(decisions, placed, placed, placed, strict=True):
            # Edits don't outlast a rejection, so they can't change what it rejects.
            wanted = now if own.decision == "rejected" else _onto(now, wanted)
            state = _state(golden, seen.case, now.case)
            is_same = _content(wanted.case) == _content(now.case)
            decided = f"{own.decision}: {_in_brief(wanted.case)}"
            conflict = partial(Conflict, str(path), seen.case.id, seen.case.question, decided)
            # Accepting what is there now is sound, whatever the reviewer started from.
            is_open = state == "open" or (state == "edited" and is_same and wanted is not now)
            if state is None:
                applied.conflicts.append(conflict("It is no longer in the golden set.", False))
            elif is_same and own.decision in (state, "edited"):
                applied.repeated += 1
            elif not (is_open or overrule):
                reason = f"It has been {state} since: {_in_brief(now.case)}"
                applied.conflicts.append(conflict(reason))
            elif own.decision == "accepted" and wanted.doubts:
                record(golden, wanted, "edited")
                reason = f"It still waits for review, because {wanted.doubts[0].reason}."
                applied.conflicts.append(conflict(reason, False))
            else:
                record(golden, wanted, own.decision)
                applied.decisions.append(own.decision)
    return applied


def _state(golden: GoldenSet, seen: Case, now: Case) -> Ruling | Literal["open"] | None:
    """What has become of a case since a reviewer saw it."""
    candidate, case = golden.candidates.get(seen.id), golden.cases.get(seen.id)
    has_changed = _content(seen) != _content(now)
    if candidate and candidate.rejected and (case is None or has_changed):
        return "rejected"
    if (candidate and not candidate.rejected) or (case and not case.reviewed_at):
        return "edited" if has_changed else "open"
    return "accepted" if case else None


def _content(case: Case) -> Case:
    """What a reviewer decides on. Tags may change without making a decision stale."""
    passages = tuple(replace(passage, extra={}) for passage in case.required_passages)
    untagged = replace(case, group=None, strata={}, provenance=None, reviewed_at=None, extra={})
    return replace(untagged, required_passages=passages)


def _onto(now: Candidate, wanted: Candidate) -> Candidate:
    """The case as it is now, with the fields that a reviewer can edit taken from `wanted`."""
    names = ("question", "reference_answer", "unanswerable", "required_passages")
    extra = {k: v for k, v in wanted.case.extra.items() if k == EDITED_FROM} | now.case.extra
    case = replace(now.case, extra=extra, **{name: getattr(wanted.case, name) for name in names})
    return replace(now, case=case, doubts=wanted.doubts)


def _in_brief(case: Case) -> str:
    answer = "unanswerable" if case.unanswerable else case.reference_answer or "no answer"
    passages = (f"«{shortened(p.text or p.doc_id or '', 120)}»" for p in case.required_passages)
    return " / ".join([case.question, shortened(answer, 300), *passages])
