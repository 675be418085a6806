"""What a reviewer is shown and decides, and how two versions of a question differ."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import UNSET, UnsetType, convert
from msgspec.structs import replace
from rapidfuzz.distance import Postfix, Prefix

from ragci.golden.records import MARK, PROPOSED, UPDATE, Doubt, is_proposed
from ragci.judges.ratings import Rating
from ragci.model.case import PAGE, RENAMED_FROM, Case, Passage
from ragci.model.formats import Format, Json
from ragci.model.golden_file import case_from_row, case_to_row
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
_EDITABLE = {
    "question": "Question",
    "reference_answer": "Answer",
    "unanswerable": "The documents don't answer it",
    "required_passages": "Passages",
    **RULES,
}
_DECIDED_ON = _EDITABLE | {"history": "Earlier turns", "inputs": "Inputs"}
"""Tags, such as strata, may change without making a decision stale."""
LABELLED_BY = "labelled_by"
"""The field of a passage that names the model which chose it, and calls it model-labelled."""
OF_A_PLACE = (MARK, "similarity", "support", "quoted", "model", LABELLED_BY, RENAMED_FROM, PAGE)
"""The fields of a passage that go when other text takes its place."""
_TELLING_WORD = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]{4,}")
_FIGURE = re.compile(r"(\d+(?:[.,]\d+)*)\s?([^\W\d_]+|%)")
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
        return case_from_row("the decision", self.case)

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
        accepted = content(base := self.base), base.reviewed_at if base else None
        results = [rating.digest for rating in self.results]
        return fingerprint(accepted, content(self.shown), results, self.settles)

    def wanted(self, where: str = "the edit") -> Case:
        """The question with the reviewer's edits. An impossible edit is refused."""
        edit = {name: value for name, value in self.edit.items() if name in _EDITABLE}
        return with_edits_of(case_from_row(where, self.case | edit), self.shown)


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


class Item(NamedTuple):
    """A question as a reviewer is shown it."""

    case: Case
    """What accepting it would store."""
    accepted: Case | None
    """What the golden file holds."""
    is_change: bool = False
    doubts: tuple[Doubt, ...] = ()
    results: Mapping[Rating, Passage] = MappingProxyType({})
    """What a pipeline returned, to be rated."""
    notes: Sequence[tuple[str, str]] = ()
    """What a conflict or a change is about, each line with its heading."""
    conflict: Entry | None = None

    @property
    def rulings(self) -> list[tuple[str, Ruling, str]]:
        """What may be decided, each with its key and its label."""
        if self.conflict and self.conflict.conflict:
            by = self.conflict.by
            keep: tuple[str, Ruling, str] = ("r", "rejected", "Keep what is there")
            if self.conflict.conflict.outcome is None:
                return [("x", "removed", f"Drop the question, as {by} did"), keep]
            return [("a", "accepted", f"Take {by}'s version"), keep]
        accept: tuple[str, Ruling, str] = ("a", "accepted", "Accept")
        if self.accepted is None:
            return [accept, ("r", "rejected", "Reject")]
        remove: tuple[str, Ruling, str] = ("x", "removed", "Remove the question")
        if self.is_change or self.results:
            return [accept, ("r", "rejected", "Keep it as it was"), remove]
        return [accept, ("r", *remove[1:])]

    @property
    def expected_words(self) -> list[str]:
        return _expected_words(self.accepted, self.case)

    def decided(self, ruling: Ruling, wanted: Case | None = None) -> Decision:
        return Decision(
            case_to_row(self.case),
            ruling,
            edit_between(self.case, wanted or self.case),
            case_to_row(self.accepted) if self.accepted else None,
            tuple(self.results),
            self.conflict.digest if self.conflict else "",
        )


class ReviewFile(Record, frozen=True):
    decisions: list[Decision]
    reviewer: str = ""
    golden: str | None = None
    """The file name of the golden set that was reviewed."""


class _EditByPosition(Record, frozen=True):
    question: str | None = None
    answer: str | None = None
    unanswerable: bool | None = None
    passages: dict[int, Json | None] = {}


def _with_whole_fields(file: Json) -> Json:
    """Version 1 edited passages by position, and had one word for rejecting and removing."""
    decisions = []
    for decision in convert(file["decisions"], list[Json]):
        case = convert(decision["case"], Json)
        old = convert(decision.get("edit", {}), _EditByPosition, str_keys=True)
        shown = convert(case.get("required_passages", []), list[Json])
        is_change = UPDATE in case or "suggested" in case
        is_change |= any(passage.get(MARK) == PROPOSED for passage in shown)
        passages: dict[int, Json | None] = dict(enumerate(shown))
        stale = (*OF_A_PLACE, "doc_id", "char_start", "char_end", "text")
        for position, place in sorted(old.passages.items()):
            staying = {k: v for k, v in (passages.get(position) or {}).items() if k not in stale}
            passages[position] = place and staying | place
        edit: Json = {
            "question": (old.question or "").strip() or None,
            "reference_answer": old.answer,
            "required_passages": [] if old.unanswerable else [*filter(None, passages.values())],
            "unanswerable": old.unanswerable,
        }
        if old.unanswerable is None and any(old.passages.values()):
            edit["unanswerable"] = False
        is_removal = decision["decision"] == "rejected" and not is_change
        given = {name: value for name, value in edit.items() if value is not None}
        ruling = "removed" if is_removal else decision["decision"]
        decisions.append({"case": case, "decision": ruling, "edit": given})
    return {"decisions": decisions}


REVIEW = Format(
    "review",
    2,
    ReviewFile,
    "Save it from the page of `ragci golden review`.",
    {1: _with_whole_fields},
)


def with_edits_of(edited: Case, case: Case) -> Case:
    """`case`, with every field that a reviewer can edit taken from `edited`."""
    fields = {name: getattr(edited, name) for name in _EDITABLE}
    fields["reference_answer"] = (edited.reference_answer or "").strip() or None
    if edited.question.strip() == case.question.strip():
        fields["question"] = case.question
    else:
        fields["edited_from"] = case.edited_from or case.question
    return replace(case, **fields)


def edit_between(shown: Case, wanted: Case) -> dict[str, Any]:
    before, after = case_to_row(shown), case_to_row(wanted)
    return {name: after.get(name) for name in _EDITABLE if before.get(name) != after.get(name)}


def in_place_of(old: Passage, place: Passage) -> Passage:
    """The passage at a new place, with its grade, its alternatives and the user's own fields."""
    extra = {name: value for name, value in old.extra.items() if name not in OF_A_PLACE}
    return replace(place, grade=old.grade, extra=extra, alternatives=old.alternatives)


def every_passage(case: Case | None) -> list[Passage]:
    """The passages that are relevant, each followed by its alternatives."""
    relevant = [passage for passage in case.required_passages if passage.grade > 0] if case else []
    return [each for passage in relevant for each in (passage, *passage.alternatives)]


def content(case: Case | None) -> dict[str, object] | None:
    """What a reviewer decides on. It stays the same when a passage moves in its document."""
    if case is None:
        return None
    fields = {name: getattr(case, name) or None for name in _DECIDED_ON}
    return fields | {"required_passages": [_passage_content(p) for p in case.required_passages]}


def _passage_content(passage: Passage) -> object:
    place = passage.first_doc_id, passage.char_start, passage.char_end
    alternatives = [_passage_content(each) for each in passage.alternatives]
    return fold(passage.text or "") or place, float(passage.grade), alternatives


def differences(one: Case, other: Case) -> Iterator[tuple[str, str, str]]:
    """Each field that differs, with both values. Only text that they share is left out."""
    first, second = content(one) or {}, content(other) or {}
    for name, label in _DECIDED_ON.items():
        if first[name] != second[name]:
            texts = [_in_words(getattr(case, name)) for case in (one, other)]
            start = max(0, Prefix.similarity(texts[0], texts[1]) - _CONTEXT_CHARS)
            shared_end = Postfix.similarity(texts[0][start:], texts[1][start:])
            end = max(0, shared_end - _CONTEXT_CHARS)
            before, after = "…" if start else "", "…" if end else ""
            left, right = (before + text[start : len(text) - end] + after for text in texts)
            yield label, left, right


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Passage):
        text = f"«{' '.join(value.text.split())}»" if value.text else f"all of {value.doc_id}"
        grade = "" if value.grade == 1 else f" (grade {value.grade:g})"
        return " or ".join([text + grade, *map(_in_words, value.alternatives)])
    if isinstance(value, tuple) and value:
        return "; ".join(_in_words(getattr(each, "content", each)) for each in value)
    return str(value or "(none)")


def _expected_words(accepted: Case | None, case: Case) -> list[str]:
    """The words of the passages so far, and the answer's figures in a unit that a passage uses.

    So `32 columns` is noticed beside `64 columns`, though the earlier passage is unknown.
    """
    passages = [*every_passage(accepted), *every_passage(case)]
    texts = [f"{p.text or ''} {p.extra.get('quoted', '')}" for p in passages if not is_proposed(p)]
    units = {unit for p in passages for _, unit in _FIGURE.findall((p.text or "").lower())}
    figures = _FIGURE.findall((case.reference_answer or "").lower())
    return sorted(_words(texts) | {number for number, unit in figures if unit in units})


def unsupported_words(case: Case, expected: Iterable[str]) -> list[str]:
    """The words of the answer that a passage is expected to have, and that none has."""
    if not (now := [passage.text for passage in every_passage(case) if passage.text]):
        return []
    answers = [case.reference_answer or "", *case.accepted_answers, *case.must_contain]
    return sorted(_words(answers).intersection(expected) - _words(now))


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _TELLING_WORD.findall(text.lower())}
