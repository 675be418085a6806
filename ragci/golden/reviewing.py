"""A review: the candidates that wait, which of them is shown, and how to undo a step."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Literal, NamedTuple, TypeVar

from ragci.engine.scan import scan_for
from ragci.golden.decisions import Edit, Ruling, anchored, edited, record, reviewable
from ragci.golden.records import Candidate
from ragci.golden.store import GoldenSet, GoldenStore, rebased
from ragci.golden.suggested import has_proposal, suggested
from ragci.model.case import Case, Passage
from ragci.model.protocols import Corpus
from ragci.record import Record
from ragci.report.decisions import Applied, Conflict

_T = TypeVar("_T")


class Reviewed(Record, frozen=True):
    accepted: int
    rejected: int
    to_review: int
    questions: int
    """In the golden set now."""
    edited: int
    """Changed by a decisions file, and still to review."""
    already_applied: int
    conflicts: list[Conflict]


class _Step(NamedTuple):
    """What undo restores. `accepted` and `stored` are the case's line and entry in each file."""

    decision: str
    position: int
    shown: Candidate
    accepted: tuple[int, Case] | None
    stored: tuple[int, Candidate] | None


class Review:
    """Every change is on disk before its method returns."""

    def __init__(self, store: GoldenStore, corpus: Corpus | None, with_unreviewed: bool) -> None:
        self._store, self.corpus = store, corpus
        golden = store.read()
        self._at_the_start = golden.cases
        ids = [i for i, case in golden.cases.items() if with_unreviewed and not case.reviewed_at]
        ids += [candidate.case.id for candidate in golden.waiting]
        self.queue = anchored([reviewable(golden, id_) for id_ in dict.fromkeys(ids)], corpus)
        self.changes = {own.case.id for own in self.queue if golden.is_change(own.case)}
        self._steps: list[_Step] = []
        self._unseen: list[str] = []
        self.position = 0
        self.texts: dict[str, str] = {}
        self._load_texts(self.queue)

    @property
    def current(self) -> Candidate:
        return self.queue[self.position]

    def result(self, applied: Applied) -> Reviewed:
        golden, own = self._store.read(), [step.decision for step in self._steps] + self._unseen
        decided = own.count("accepted") + own.count("rejected")
        counts = Counter(own + applied.decisions)
        return Reviewed(
            counts["accepted"],
            counts["rejected"],
            max(len(self.queue) - decided, len(golden.waiting)),
            len(golden.cases),
            applied.decisions.count("edited"),
            applied.repeated,
            applied.conflicts,
        )

    def documents(self, most_chars: int) -> dict[str, str]:
        """Those that the candidates name, and then the others if a passage has yet to be found."""
        lacking = any(
            c.doubts or has_proposal(c.case) or not c.case.required_passages for c in self.queue
        )
        others = ((d.doc_id, d.text) for d in (self.corpus or () if lacking else ()))
        kept = {}
        for doc_id, text in chain(self.texts.items(), others):
            if doc_id not in kept and len(text) <= most_chars:
                kept[doc_id] = text
                most_chars -= len(text)
        return kept

    def accept_all(self) -> None:
        """Accept every candidate that has no doubt, without marking it as reviewed."""
        with self._store.editing() as golden:
            for candidate in (self._up_to_date(golden, own) for own in self.queue):
                if candidate.doubts:
                    golden.candidates[candidate.case.id] = candidate
                else:
                    golden.accept(candidate.case)
                    self._unseen.append("accepted")

    def decide(self, decision: Ruling | Literal["skipped"]) -> None:
        self._save(decision, self.current)
        self.position += 1

    def edit(self, edit: Edit) -> None:
        """A new passage needs only its text, which is looked up in the corpus."""
        if (candidate := edited(self.current, edit)) != self.current:
            (candidate,) = anchored([candidate], self.corpus if edit.passages else None)
            self._load_texts([candidate] if edit.passages else [])
            self._save("edited", candidate)
            self.queue[self.position] = candidate

    def undo(self) -> None:
        if not self._steps:
            return
        step = self._steps.pop()
        with self._store.editing() as golden:
            golden.cases = _restored(golden.cases, step.shown.case.id, step.accepted)
            golden.candidates = _restored(golden.candidates, step.shown.case.id, step.stored)
        self.position, self.queue[step.position] = step.position, step.shown

    def _save(self, decision: Ruling | Literal["skipped"], candidate: Candidate) -> None:
        id_ = candidate.case.id
        with self._store.editing() as golden:
            accepted, stored = _entry(golden.cases, id_), _entry(golden.candidates, id_)
            if decision != "skipped":
                record(golden, self._up_to_date(golden, candidate), decision)
        self._steps.append(_Step(decision, self.position, self.current, accepted, stored))

    def _up_to_date(self, golden: GoldenSet, candidate: Candidate) -> Candidate:
        """The golden file may be edited while the review is open."""
        id_ = candidate.case.id
        return rebased(candidate, self._at_the_start.get(id_), golden.cases.get(id_))

    def _load_texts(self, candidates: Iterable[Candidate]) -> None:
        wanted: list[Passage] = []
        for candidate in candidates:
            wanted += [*candidate.case.required_passages, *suggested(candidate.case).passages]
            wanted += [Passage(s.doc_id) for doubt in candidate.doubts for s in doubt.suggestions]
        if self.corpus is not None and wanted:
            named = [passage for passage in wanted if passage.doc_id]
            self.texts |= {d: text.text for d, text in scan_for(self.corpus, named).texts.items()}


def _entry(entries: dict[str, _T], id_: str) -> tuple[int, _T] | None:
    return (list(entries).index(id_), entries[id_]) if id_ in entries else None


def _restored(entries: dict[str, _T], id_: str, entry: tuple[int, _T] | None) -> dict[str, _T]:
    items = [item for item in entries.items() if item[0] != id_]
    if entry is not None:
        items.insert(entry[0], (id_, entry[1]))
    return dict(items)
