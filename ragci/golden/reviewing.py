"""What waits for review, and the one way in which a decision reaches the files.

The terminal and the page both make decisions. One is carried out if the question is still as its
reviewer saw it. Otherwise it is kept as a conflict, which is one more item to review.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from msgspec import UnsetType
from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden.anchoring import anchor
from ragci.golden.decisions import (
    REVIEW,
    Decision,
    Entry,
    Item,
    content,
    differences,
    every_passage,
    with_edits_of,
)
from ragci.golden.pool import with_labels
from ragci.golden.records import Candidate, suggested
from ragci.golden.store import GoldenSet, golden_store
from ragci.judges.ratings import Rating, Ratings, located, question_hash
from ragci.model.case import Case, Passage
from ragci.model.formats import Format
from ragci.model.protocols import Corpus
from ragci.record import Record, fingerprint
from ragci.report.forms import Applied, Conflict
from ragci.text.folding import fold

_DELETED = "It was deleted from the golden set, or given another id."
_T = TypeVar("_T")


class History(Record, frozen=True):
    entries: dict[str, list[Entry]]
    """By the question's id, oldest first."""


HISTORY = Format("decided", 1, History, "Delete it, and apply the decisions files again.")


@dataclass(frozen=True)
class Snapshot:
    """All that is stored of one question."""

    case: Case | None
    candidate: Candidate | None
    ratings: dict[tuple[str, str], Rating]
    history: list[Entry]
    positions: tuple[int, int] = field(compare=False)
    """Where the case and the candidate stand in their files."""


@contextmanager
def opened(project: Project, corpus: Corpus | None, save: bool = True) -> Iterator["Review"]:
    """Lock and read the files of a review, and save what the caller changed."""
    store = golden_store(project)
    path = store.candidates_path.with_suffix(".decided.json")
    with store.editing(save) as golden:
        before = HISTORY.read(path).entries if path.exists() else {}
        ratings = Ratings(project.root, project.settings.golden.path)
        review = Review(golden, ratings, dict(before), corpus)
        yield review
    # The labels are saved first: after a kill, a result is rated again, and no label is lost.
    if save:
        ratings.save()
        if review.history != before:
            HISTORY.write(path, History(review.history))


@dataclass
class Review:
    golden: GoldenSet
    ratings: Ratings
    history: dict[str, list[Entry]]
    corpus: Corpus | None
    _texts: dict[str, str] = field(default_factory=dict)

    def waiting(self) -> list[str]:
        """The ids of the conflicts, the candidates, and the questions with results to rate."""
        ids = [id_ for id_ in self.history if self._conflict(id_)]
        ids += [candidate.case.id for candidate in self.golden.waiting]
        return list(dict.fromkeys([*ids, *self.waiting_for_ratings()]))

    def waiting_for_ratings(self) -> list[str]:
        return [id_ for id_, case in self.golden.cases.items() if self._to_rate(case)]

    def unreviewed(self, every: bool) -> list[str]:
        """Accepted questions that nobody has reviewed: all, or those that still need a passage."""
        return [
            id_
            for id_, case in self.golden.cases.items()
            if not case.reviewed_at and (every or (self.corpus is not None and _lacks_quote(case)))
        ]

    def items(self, ids: Iterable[str]) -> list[Item]:
        """The questions that exist, with their passages placed in the documents as these are."""
        known = self.golden.cases.keys() | self.golden.candidates.keys()
        ids = [id_ for id_ in ids if id_ in known or self._conflict(id_)]
        cases = [self.golden.cases[id_] for id_ in ids if id_ in self.golden.cases]
        texts = self.texts(Passage(each.doc_id) for case in cases for each in self._to_rate(case))
        items = [self._item(id_, texts) for id_ in ids]
        placed = self.placed([Candidate(item.case, item.doubts) for item in items])
        return [
            item._replace(case=candidate.case, doubts=candidate.doubts)
            for item, candidate in zip(items, placed, strict=True)
        ]

    def texts(self, passages: Iterable[Passage]) -> dict[str, str]:
        """The documents of these passages. The corpus is read again only for new ones."""
        named = {passage.doc_id for passage in passages if passage.doc_id}
        if unread := named - self._texts.keys():
            self._texts |= dict.fromkeys(unread, "")
            self._texts |= {d.doc_id: d.text for d in self.corpus or () if d.doc_id in unread}
        return {doc_id: self._texts[doc_id] for doc_id in sorted(named) if self._texts[doc_id]}

    def placed(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        if self.corpus is None or not candidates:
            return list(candidates)
        cases = [candidate.case for candidate in candidates]
        return [each.candidate for each in anchor(cases, self.corpus, fresh=False).cases]

    def _candidate(self, id_: str) -> Candidate | None:
        candidate = self.golden.candidates.get(id_)
        return None if candidate is None or candidate.rejected else candidate

    def _conflict(self, id_: str) -> Entry | None:
        return next((entry for entry in self.history.get(id_, ()) if entry.conflict), None)

    def _to_rate(self, case: Case | None) -> list[Rating]:
        return [rating for rating in self.ratings.of(case) if rating.waiting] if case else []

    def _item(self, id_: str, texts: Mapping[str, str]) -> Item:
        accepted, candidate = self.golden.cases.get(id_), self._candidate(id_)
        if (entry := self._conflict(id_)) and entry.conflict:
            decision = entry.conflict
            notes = self._account(decision, entry.by)
            case = decision.outcome or accepted or decision.shown
            return Item(case, accepted, True, notes=notes, conflict=entry)
        results = located(self._to_rate(accepted), texts)
        candidate = candidate or (Candidate(accepted) if accepted else self.golden.candidates[id_])
        # A reviewer's edit has the labels that they kept.
        last = self._last_applied(id_)
        is_edited = last is not None and last.ruling == "edited" and id_ in self.golden.candidates
        case = candidate.case if is_edited else with_labels(candidate.case, results)
        if accepted is None:
            return Item(case, None, doubts=candidate.doubts)
        notes = [(f"{label}, so far", old) for label, old, _ in differences(accepted, case)]
        is_change = bool(notes) or self.golden.is_change(case)
        return Item(case, accepted, is_change, candidate.doubts, results, () if results else notes)

    def snapshot(self, id_: str) -> Snapshot:
        cases, candidates = self.golden.cases, self.golden.candidates
        return Snapshot(
            cases.get(id_),
            candidates.get(id_),
            dict(self.ratings.by_id.get(id_, {})),
            self.history.get(id_, []),
            ([*cases, id_].index(id_), [*candidates, id_].index(id_)),
        )

    def restore(self, id_: str, old: Snapshot) -> None:
        golden = self.golden
        golden.cases = _put(golden.cases, id_, old.case, old.positions[0])
        golden.candidates = _put(golden.candidates, id_, old.candidate, old.positions[1])
        self.ratings.by_id[id_], self.history[id_] = dict(old.ratings), old.history

    def accept_unseen(self, items: Iterable[Item]) -> int:
        """Accept what is in no doubt or conflict, without marking it as reviewed."""
        accepted = 0
        for item in items:
            if item.conflict or (item.results and not item.is_change):
                continue
            if item.doubts:
                self.golden.candidates[item.case.id] = Candidate(item.case, item.doubts)
                continue
            self.golden.accept(item.case)
            accepted += 1
            for rating in item.results:
                self.ratings.add(replace(rating, waiting=not rating.quote))
        return accepted

    def apply_files(self, paths: Sequence[Path], golden_name: str, overrule: bool) -> Applied:
        applied = Applied()
        for path in paths:
            file = REVIEW.read(path)
            if file.golden not in (None, golden_name):
                raise InputError(
                    f"{path} is a review of {file.golden}, not of {golden_name}. "
                    "Use the command that its page shows."
                )
            wanted = [
                Candidate(decision.wanted(f"{path}, decision {number}"))
                for number, decision in enumerate(file.decisions, 1)
            ]
            live = {*self.waiting(), *self.unreviewed(every=True)}
            items = self.items(live.intersection(each.case.id for each in wanted))
            by_id = {item.case.id: item for item in items}
            for decision, placed in zip(file.decisions, self.placed(wanted), strict=True):
                item = by_id.pop(placed.case.id, None)
                by = file.reviewer or path.name
                self._apply(decision, placed, item, by, path, overrule, applied)
        return applied

    def _apply(
        self,
        decision: Decision,
        wanted: Candidate,
        item: Item | None,
        by: str,
        path: Path,
        overrule: bool,
        applied: Applied,
    ) -> None:
        case, ruling = wanted.case, decision.decision
        history = self.history.get(case.id, [])
        earlier = next((each for each in history if each.digest == fingerprint(decision)), None)
        is_open = self._is_open(decision, item, by)
        # A decision that lost a conflict, or was followed by another, is not raised again.
        is_over = earlier and not earlier.conflict and earlier is not self._last_applied(case.id)
        if not is_open and (self._is_in_force(decision, case) or (is_over and not overrule)):
            applied.repeated += 1
            return
        # A question that was deleted comes back only if a person, who is told so, takes it.
        is_gone = self._was_deleted(decision)
        decided = f"{by} {ruling} it"
        if not is_open and (is_gone or not overrule):
            (_, reason), *details = self._account(decision, by)
            conflict = Conflict(str(path), case.id, case.question, decided, reason, not is_gone)
            applied.conflicts.append(replace(conflict, differences=details[1:]))
            entry = Entry(fingerprint(decision), decision.seen, by, ruling, decision, False)
            self.history[case.id] = [*(each for each in history if each is not earlier), entry]
        elif ruling == "accepted" and wanted.doubts:
            self.carry_out(replace(decision, decision="edited"), wanted, by)
            reason = f"It still waits for review, because {wanted.doubts[0].reason}."
            conflict = Conflict(str(path), case.id, case.question, decided, reason, False)
            applied.conflicts.append(conflict)
        else:
            if ruling == "rejected" and not is_open:
                self._go_back(decision)
            self.carry_out(decision, wanted, by)
            applied.decisions.append(ruling)

    def _last_applied(self, id_: str) -> Entry | None:
        return next((each for each in reversed(self.history.get(id_, ())) if each.is_applied), None)

    def _was_deleted(self, decision: Decision) -> bool:
        """Whether its question left the golden set by other means than a review."""
        id_ = decision.shown.id
        if decision.base is None:
            return decision.accepted_as is not None and id_ not in self.golden.known
        last = self._last_applied(id_)
        return id_ not in self.golden.cases and not (last and last.ruling == "removed")

    def _is_open(self, decision: Decision, item: Item | None, by: str) -> bool:
        """Whether nothing has happened to the question since its reviewer saw it."""
        shown = decision.shown
        is_as_shown = item is not None and content(item.case) == content(shown)
        if isinstance(decision.accepted_as, UnsetType):
            # Accepting what waits now is sound, whatever the reviewer started from.
            takes_it = item and content(item.case) == content(decision.wanted())
            return is_as_shown or bool(takes_it and decision.decision == "accepted")
        if item is not None and item.decided("edited").seen == decision.seen:
            return True
        now, then = self.golden.cases.get(shown.id), decision.base
        if content(now) != content(then) or (now and then and now.reviewed_at != then.reviewed_at):
            return False
        last = self._last_applied(shown.id)
        if last and last.seen == decision.seen:
            # People save part of the way through, and go on from there.
            is_unfinished = last.ruling == "edited" and last.by == by
            return is_unfinished and last.digest != fingerprint(decision)
        if item is not None and (item.is_change or item.accepted is None):
            return is_as_shown or item.conflict is not None
        return now is not None or shown.id not in self.golden.candidates

    def _is_in_force(self, decision: Decision, wanted: Case) -> bool:
        now, candidate = self.golden.cases.get(wanted.id), self._candidate(wanted.id)
        if decision.decision == "accepted":
            is_decided = now is not None and bool(now.reviewed_at or decision.results)
            return is_decided and content(now) == content(wanted)
        if decision.decision == "edited":
            return content(candidate.case if candidate else now) == content(wanted)
        if candidate is not None:
            return False
        if now is None or decision.decision == "removed" or decision.accepted_as is None:
            return now is None
        # A change stays rejected through edits by hand, but not once someone has accepted it.
        if (then := decision.base) is None:
            return not now.reviewed_at
        is_taken = now.reviewed_at != then.reviewed_at or content(now) == content(decision.shown)
        return content(now) == content(then) or not is_taken

    def _go_back(self, decision: Decision) -> None:
        """Let a rejection win over the acceptance that came before it."""
        id_ = decision.shown.id
        if decision.accepted_as is None:
            self.golden.cases.pop(id_, None)
        elif decision.base and (now := self.golden.cases.get(id_)):
            self.golden.cases[id_] = with_edits_of(decision.base, now)

    def _account(self, decision: Decision, by: str) -> list[tuple[str, str]]:
        """What has become of the question, what was decided against that, and what differs."""
        id_, then = decision.shown.id, decision.base
        now, candidate = self.golden.cases.get(id_), self._candidate(id_)
        last = self._last_applied(id_)
        if candidate is not None:
            editor = last.by if last and last.ruling == "edited" else None
            what = f"{editor} edited it." if editor else "Another version of it waits for review."
        elif then and self._was_deleted(decision):
            what = _DELETED
        elif last and last.ruling != "accepted" and (now is None or last.seen == decision.seen):
            what = f"{last.by} {last.ruling} it."
        elif now is None and id_ in self.golden.candidates:
            what = "It was rejected."
        elif now is None:
            what = _DELETED if last else "This clone has no such question."
        elif now.reviewed_at and now.reviewed_at != (then.reviewed_at if then else None):
            reviewer = now.reviewed_by or "Someone"
            what = f"{reviewer} accepted it on {now.reviewed_at[:10]}."
        else:
            what = "The golden file holds another version of it."
        lines = [("Conflict", what), ("Against that", f"{by} {decision.decision} it.")]
        there, theirs = candidate.case if candidate else now, decision.outcome
        for label, old, new in differences(there, theirs) if there and theirs else ():
            lines += [(f"{label}, as it stands", old), (f"{label}, as {by} has it", new)]
        return lines

    def carry_out(self, decision: Decision, wanted: Candidate, by: str) -> None:
        golden, id_, ruling = self.golden, wanted.case.id, decision.decision
        accepted, candidate = golden.cases.get(id_), self._candidate(id_)
        # Tags may have changed since the question was shown, and stay as they are now.
        case = wanted.case
        if latest := (candidate.case if candidate else accepted):
            case = replace(with_edits_of(case, latest), history=case.history, inputs=case.inputs)
        if ruling == "accepted":
            now = datetime.now(UTC).isoformat(timespec="seconds")
            golden.accept(replace(case, reviewed_at=now, reviewed_by=by))
        elif ruling == "edited":
            golden.candidates[id_] = Candidate(case, wanted.doubts)
        elif ruling == "removed":
            golden.cases.pop(id_, None)
            golden.candidates[id_] = Candidate(latest or case, rejected=True)
        elif not decision.settles and (candidate or accepted is None):
            golden.candidates[id_] = Candidate(latest or case, rejected=True)
        if ruling != "edited" and (standing := golden.cases.get(id_)):
            self._rate(decision.results, decision.base, standing, by)
        digest = fingerprint(decision)
        history = [
            replace(each, conflict=None) if each.digest == decision.settles else each
            for each in self.history.get(id_, ())
            if each.digest != digest
        ]
        self.history[id_] = [*history, Entry(digest, decision.seen, by, ruling)]

    def _rate(self, results: Sequence[Rating], old: Case | None, case: Case, by: str) -> None:
        """A result answers the question if the reviewer gave the question a new passage in it."""
        texts = self.texts(Passage(rating.doc_id) for rating in results)
        known = {(passage.doc_id, passage.text) for passage in every_passage(old)}
        new = [each for each in every_passage(case) if (each.doc_id, each.text) not in known]
        for rating, result in located(results, texts).items():
            quote = next((each.text or "" for each in new if _meet(each, result)), "")
            self.ratings.by_id.get(case.id, {}).pop(rating.key, None)
            rated = replace(
                rating, rater="person", by=by, quote=quote, stands_for="", waiting=False
            )
            self.ratings.add(replace(rated, asked=question_hash(case)))


def _meet(passage: Passage, result: Passage) -> bool:
    if passage.char_end is None or result.char_end is None:
        return fold(passage.text or "") in fold(result.text or "")
    start = max(passage.char_start or 0, result.char_start or 0)
    return passage.doc_id == result.doc_id and start < min(passage.char_end, result.char_end)


def documents_of(items: Iterable[Item]) -> list[Passage]:
    """Passages that name every document which these items show."""
    named: list[Passage] = []
    for item in items:
        named += [*every_passage(item.case), *suggested(item.case).passages, *item.results.values()]
        named += [Passage(each.doc_id) for doubt in item.doubts for each in doubt.suggestions]
    return named


def _lacks_quote(case: Case) -> bool:
    passages = every_passage(case)
    if case.unanswerable or not all(passage.is_whole_document for passage in passages):
        return False
    return not passages or bool(case.reference_answer)


def _put(entries: dict[str, _T], id_: str, value: _T | None, position: int) -> dict[str, _T]:
    others = [entry for entry in entries.items() if entry[0] != id_]
    if value is not None:
        others.insert(position, (id_, value))
    return dict(others)
