"""What a reviewer decides, as it is stored, and how two versions of a question differ."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from msgspec import UNSET, UnsetType, convert
from msgspec.structs import replace
from rapidfuzz.distance import Postfix, Prefix

from ragci.golden.records import MARK, PROPOSED
from ragci.judges.rater import LABELLED_BY, Rating
from ragci.model.case import PAGE, RENAMED_FROM, Case, Passage
from ragci.model.formats import Format, Json
from ragci.model.golden_file import case_from_row
from ragci.record import Record, SparseRecord, fingerprint
from ragci.text.folding import fold

Ruling: TypeAlias = Literal["accepted", "rejected", "removed", "edited"]
"""`rejected` turns down a new question or a change, and never touches the golden file. Only
`removed` takes a question out of it. An `edited` question still waits for review."""
RULES = {
    "accepted_answers": "Other right answers",
    "must_contain": "The answer must contain",
    "must_not_contain": "The answer must not contain",
    "forbidden_documents": "Documents that must never come back",
    "must_pass": "It alone blocks a merge if it gets worse",
}
EDITABLE = {
    "question": "Question",
    "reference_answer": "Answer",
    "unanswerable": "The documents don't answer it",
    "required_passages": "Passages",
    **RULES,
}
_DECIDED_ON = EDITABLE | {"history": "Earlier turns", "inputs": "Inputs"}
"""Tags, such as strata, may change without making a decision stale."""
OF_A_PLACE = (MARK, "similarity", "support", "quoted", "model", LABELLED_BY, RENAMED_FROM, PAGE)
"""The fields of a passage that go when other text takes its place."""
_CONTEXT_CHARS = 40


class Decision(Record, frozen=True):
    """It says all that its reviewer saw, so it means the same in any clone."""

    case: dict[str, Any]
    """The question as it was shown."""
    decision: Ruling
    edit: dict[str, Any] = {}
    """The fields that the reviewer changed, as in a golden file."""
    accepted_as: dict[str, Any] | UnsetType | None = UNSET
    """What the golden file held then: null for a new question. Without it, the decision applies
    only where the question waits for review."""
    results: tuple[Rating, ...] = ()
    """The results that were shown to be rated."""
    settles: str = ""
    """The conflict that it settles."""

    @property
    def shown(self) -> Case:
        row = {name: value for name, value in self.case.items() if not _is_state(name, value)}
        return case_from_row("the decision", row)

    @property
    def base(self) -> Case | None:
        row = self.accepted_as
        return case_from_row("the decision", row) if isinstance(row, dict) else None

    @property
    def outcome(self) -> Case | None:
        """The version that the decision wants in the golden set."""
        if self.decision == "removed":
            return None
        return self.base if self.decision == "rejected" else self.wanted()

    @property
    def seen(self) -> str:
        """A hash of what the reviewer saw."""
        results = [rating.digest for rating in self.results]
        return fingerprint(version_of(self.base), content(self.shown), results, self.settles)

    def wanted(self, where: str = "the edit") -> Case:
        """The question with the reviewer's edits. An impossible edit is refused."""
        edit = {name: value for name, value in self.edit.items() if name in EDITABLE}
        return with_edits_of(case_from_row(where, self.case | edit), self.shown)


class ReviewFile(Record, frozen=True):
    decisions: list[Decision]
    reviewer: str = ""
    golden: str | None = None
    """The file name of the golden set that was reviewed."""


class Entry(SparseRecord, frozen=True):
    """One decision in a question's history."""

    digest: str
    seen: str
    """A hash of what its reviewer saw."""
    by: str
    ruling: Ruling
    conflict: Decision | None = None
    """The decision itself, until someone settles its conflict."""
    is_applied: bool = True


class History(Record, frozen=True):
    entries: dict[str, list[Entry]]
    """By the question's id, oldest first."""


def _is_state(name: str, value: object) -> bool:
    """A saved file may have these fields of a waiting change, which never enter the golden set."""
    is_suggestion = name == "suggested" and isinstance(value, dict) and "note" in value
    return is_suggestion or name == "updates_accepted_case"


def _from_version_1(file: Json) -> Json:
    """It edited passages by position, and had one word for rejecting and removing."""
    decisions = convert(file["decisions"], list[Json])
    for decision in decisions:
        case, old = convert(decision["case"], Json), convert(decision.get("edit", {}), Json)
        shown = convert(case.get("required_passages", []), list[Json])
        places = convert(old.get("passages", {}), dict[int, Json | None], str_keys=True)
        passages: dict[int, Json | None] = dict(enumerate(shown))
        stale = (*OF_A_PLACE, "doc_id", "char_start", "char_end", "text")
        for position, place in sorted(places.items()):
            staying = {k: v for k, v in (passages.get(position) or {}).items() if k not in stale}
            passages[position] = place and staying | place
        unanswerable = old.get("unanswerable", False if any(places.values()) else None)
        edit = {
            "question": str(old.get("question") or "").strip() or None,
            "reference_answer": old.get("answer"),
            "required_passages": [] if unanswerable else [*filter(None, passages.values())],
            "unanswerable": unanswerable,
        }
        decision["edit"] = {name: value for name, value in edit.items() if value is not None}
        is_change = any(_is_state(*field) for field in case.items())
        is_change |= any(passage.get(MARK) == PROPOSED for passage in shown)
        if decision["decision"] == "rejected" and not is_change:
            decision["decision"] = "removed"
    return {"decisions": decisions}


_SAVE_IT = "Save it from the page of `ragci golden review`."
REVIEW = Format("review", 2, ReviewFile, _SAVE_IT, {1: _from_version_1})
HISTORY = Format("decided", 1, History, "Delete it, and apply the decisions files again.")


def with_edits_of(edited: Case, case: Case) -> Case:
    """`case`, with every field that a reviewer can edit taken from `edited`."""
    fields = {name: getattr(edited, name) for name in EDITABLE}
    fields["reference_answer"] = (edited.reference_answer or "").strip() or None
    if edited.question.strip() == case.question.strip():
        fields["question"] = case.question
    else:
        fields["edited_from"] = case.edited_from or case.question
    return replace(case, **fields)


def content(case: Case | None) -> dict[str, object]:
    """What a reviewer decides on. It stays the same when a passage moves in its document."""
    if case is None:
        return {}
    fields = {name: getattr(case, name) or None for name in _DECIDED_ON}
    return fields | {"required_passages": [_passage_content(p) for p in case.required_passages]}


def version_of(accepted: Case | None) -> object:
    """It changes when the question is edited in the golden file, or accepted again."""
    return content(accepted) or None, accepted.reviewed_at if accepted else None


def _passage_content(passage: Passage) -> object:
    place = passage.first_doc_id, passage.char_start, passage.char_end
    alternatives = [_passage_content(each) for each in passage.alternatives]
    return fold(passage.text or "") or place, float(passage.grade), alternatives


def differences(one: Case, other: Case) -> Iterator[tuple[str, str, str]]:
    """Each field that differs, with both values. Only text that they share is left out."""
    first, second = content(one), content(other)
    for name, label in _DECIDED_ON.items():
        if first[name] != second[name]:
            old, new = in_words(getattr(one, name)), in_words(getattr(other, name))
            start = max(0, Prefix.similarity(old, new) - _CONTEXT_CHARS)
            end = max(0, Postfix.similarity(old[start:], new[start:]) - _CONTEXT_CHARS)
            yield label, _trimmed(old, start, end), _trimmed(new, start, end)


def _trimmed(text: str, start: int, end: int) -> str:
    """Without so many characters at its start and its end."""
    return ("…" if start else "") + text[start : len(text) - end] + ("…" if end else "")


def in_words(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Passage):
        text = f"«{' '.join(value.text.split())}»" if value.text else f"all of {value.doc_id}"
        grade = "" if value.grade == 1 else f" (grade {value.grade:g})"
        return " or ".join([text + grade, *map(in_words, value.alternatives)])
    if isinstance(value, tuple) and value:
        return "; ".join(in_words(getattr(each, "content", each)) for each in value)
    return str(value or "(none)")
