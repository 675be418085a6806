"""What waits for review, and the one way in which a decision reaches the files.

The terminal and the page both make decisions. One is carried out if the question is still as its
reviewer saw it. Otherwise it is kept as a conflict, which is one more item to review.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden.anchoring import anchor
from ragci.golden.decisions import (
    HISTORY,
    REVIEW,
    Decision,
    Entry,
    History,
    Ruling,
    content,
    differences,
    version_of,
    with_edits_of,
)
from ragci.golden.pool import new_passages, with_labels
from ragci.golden.records import Candidate, is_proposed
from ragci.golden.store import GoldenSet, golden_store
from ragci.judges.rater import Rating, Ratings, located, question_hash
from ragci.model.case import Case, Passage
from ragci.model.golden_file import case_to_row
from ragci.model.protocols import Corpus
from ragci.record import fingerprint
from ragci.report.forms import Applied, Conflict
from ragci.text.folding import fold

_FIGURE = r"\d+(?:[.,]\d+)*"
_FIGURE_OR_LONG_WORD = re.compile(rf"{_FIGURE}|[^\W\d_]{{4,}}")
_FIGURE_AND_UNIT = re.compile(rf"({_FIGURE})\s?([^\W\d_]+|%)")


class Item(NamedTuple):
    """A question as a reviewer is shown it."""

    candidate: Candidate
    """What accepting it would store."""
    accepted: Case | None
    """What the golden file holds."""
    results: Mapping[Rating, Passage] = {}
    """What a pipeline returned, to be rated."""
    notes: Sequence[tuple[str, str]] = ()
    """What a conflict or a change is about, each line with its heading."""
    conflict: Entry | None = None

    @property
    def case(self) -> Case:
        return self.candidate.case

    @property
    def is_change(self) -> bool:
        """Whether it is new, or another version of the accepted question."""
        return self.candidate.is_change or content(self.case) != content(self.accepted)

    @property
    def rulings(self) -> dict[str, tuple[Ruling, str]]:
        """What may be decided, with its label, by key."""
        if self.conflict and self.conflict.conflict:
            by, keep = self.conflict.by, "Keep what is there"
            if self.conflict.conflict.outcome is None:
                return {
                    "x": ("removed", f"Drop the question, as {by} did"),
                    "r": ("rejected", keep),
                }
            return {"a": ("accepted", f"Take {by}'s version"), "r": ("rejected", keep)}
        rulings: dict[str, tuple[Ruling, str]] = {"a": ("accepted", "Accept")}
        if self.accepted is None:
            return rulings | {"r": ("rejected", "Reject")}
        removal: tuple[Ruling, str] = ("removed", "Remove the question")
        if self.is_change or self.results:
            return rulings | {"r": ("rejected", "Keep it as it was"), "x": removal}
        return rulings | {"r": removal}

    @property
    def expected_words(self) -> list[str]:
        """The words of the passages so far, and the answer's figures in a unit that they use.

        So `32 columns` is noticed beside `64 columns`, even where the earlier passage is unknown.
        """
        passages = [*self.case.every_passage]
        if self.accepted:
            passages += self.accepted.every_passage
        words, units = set[str](), set[str]()
        for passage in passages:
            text = (passage.text or "").lower()
            units.update(unit for _, unit in _FIGURE_AND_UNIT.findall(text))
            if not is_proposed(passage):
                words |= _telling_words([text, str(passage.extra.get("quoted", ""))])
        figures = _FIGURE_AND_UNIT.findall((self.case.reference_answer or "").lower())
        return sorted(words | {figure for figure, unit in figures if unit in units})

    def decided(self, ruling: Ruling) -> Decision:
        accepted = case_to_row(self.accepted) if self.accepted else None
        settles = self.conflict.digest if self.conflict else ""
        return Decision(case_to_row(self.case), ruling, {}, accepted, tuple(self.results), settles)


def unsupported_words(case: Case, expected: Iterable[str]) -> list[str]:
    """The words of the answer that a passage is expected to have, and that none has."""
    texts = [passage.text for passage in case.every_passage if passage.text]
    if not texts:
        return []
    answers = [case.reference_answer or "", *case.accepted_answers, *case.must_contain]
    return sorted(_telling_words(answers).intersection(expected) - _telling_words(texts))


def _telling_words(texts: Iterable[str]) -> set[str]:
    """A figure stays whole and apart from its unit, as in `2.5GB`. review.js does the same."""
    return set(_FIGURE_OR_LONG_WORD.findall(" ".join(texts).lower()))


class Review:
    """The golden set with its candidates, ratings and past decisions, as they were last read."""

    def __init__(self, project: Project, corpus: Corpus | None) -> None:
        self.project, self.corpus = project, corpus
        self._store = golden_store(project)
        self._history_path = self._store.candidates_path.with_suffix(".decided.json")
        self.texts: dict[str, str] = {}
        """The documents that have been read so far."""
        self._placed: dict[str, Candidate] = {}
        self.read()

    def read(self, golden: GoldenSet | None = None) -> None:
        self.golden = golden or self._store.read()
        self.ratings = Ratings(self.project.root, self.project.settings.golden.path)
        path = self._history_path
        self.history = HISTORY.read(path).entries if path.exists() else {}

    @contextmanager
    def editing(self, save: bool = True) -> Iterator[None]:
        """Lock the files, read them again, and save what the caller changed."""
        with self._store.editing(save) as golden:
            self.read(golden)
            before = dict(self.history)
            yield
        # The labels are saved first: after a kill, a result is rated again, and no label is lost.
        if save:
            self.ratings.save()
            if self.history != before:
                HISTORY.write(self._history_path, History(self.history))

    def waiting(self, unreviewed_too: bool = False) -> list[str]:
        """The ids of the conflicts, the candidates, and the questions with results to rate."""
        ids = [id_ for id_ in self.history if self._conflict(id_)]
        ids += [candidate.case.id for candidate in self.golden.waiting]
        ids += self.waiting_for_ratings()
        if unreviewed_too:
            ids += [id_ for id_, case in self.golden.cases.items() if not case.reviewed_at]
        return list(dict.fromkeys(ids))

    def waiting_for_ratings(self) -> list[str]:
        return [id_ for id_, case in self.golden.cases.items() if self._to_rate(case)]

    def _to_rate(self, case: Case) -> list[Rating]:
        return [rating for rating in self.ratings.of(case) if rating.waiting]

    def items(self, ids: Iterable[str]) -> list[Item]:
        """Those that exist, with their passages placed in the documents as these are today."""
        cases, candidates = self.golden.cases, self.golden.candidates
        ids = [id_ for id_ in ids if id_ in cases or id_ in candidates or self._conflict(id_)]
        rated = [each for id_ in ids if id_ in cases for each in self._to_rate(cases[id_])]
        self.read_documents(rating.doc_id for rating in rated)
        items = [self._item(id_) for id_ in ids]
        placed = self.placed([item.candidate for item in items])
        return [item._replace(candidate=new) for item, new in zip(items, placed, strict=True)]

    def read_documents(self, doc_ids: Iterable[str | None]) -> None:
        """Add them to `texts`, in one pass over the corpus."""
        if unread := set(filter(None, doc_ids)) - self.texts.keys():
            self.texts |= dict.fromkeys(sorted(unread), "")
            self.texts |= {d.doc_id: d.text for d in self.corpus or () if d.doc_id in unread}

    def placed(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Placing reads the corpus, so each version of a question is placed only once."""
        if self.corpus is None:
            return list(candidates)
        keys = [fingerprint(candidate.case) for candidate in candidates]
        new = {k: c.case for k, c in zip(keys, candidates, strict=True) if k not in self._placed}
        anchored = anchor(list(new.values()), self.corpus, fresh=False).cases if new else []
        self._placed |= {key: each.candidate for key, each in zip(new, anchored, strict=True)}
        return [
            replace(candidate, case=self._placed[key].case, doubts=self._placed[key].doubts)
            for key, candidate in zip(keys, candidates, strict=True)
        ]

    def accept_unseen(self, ids: Iterable[str]) -> int:
        """Accept what is in no doubt or conflict, without marking it as reviewed."""
        accepted = 0
        for item in self.items(ids):
            if item.conflict or (item.results and not item.is_change):
                continue
            if item.candidate.doubts:
                self.golden.candidates[item.case.id] = item.candidate
                continue
            self.golden.accept(item.case)
            self.ratings.add(*(replace(each, waiting=not each.quote) for each in item.results))
            accepted += 1
        return accepted

    def apply_file(self, path: Path, overrule: bool, applied: Applied) -> None:
        file, name = REVIEW.read(path), self._store.path.name
        if file.golden not in (None, name):
            raise InputError(
                f"{path} is a review of {file.golden}, not of {name}. "
                "Use the command that its page shows."
            )
        by = file.reviewer or path.name
        cases = [each.wanted(f"{path}, decision {n}") for n, each in enumerate(file.decisions, 1)]
        live = {case.id for case in cases}.intersection(self.waiting(unreviewed_too=True))
        items = {item.case.id: item for item in self.items(live)}
        placed = self.placed([Candidate(case) for case in cases])
        for decision, wanted in zip(file.decisions, placed, strict=True):
            case, ruling = wanted.case, decision.decision
            conflict = partial(Conflict, str(path), case.id, case.question, f"{by} {ruling} it")
            is_open = self._is_open(decision, items.pop(case.id, None), by)
            # A question that was deleted comes back only if a person, who is told so, takes it.
            can_overrule = not self._was_deleted(decision)
            is_over = not overrule and self._has_had_its_turn(decision)
            if not is_open and (is_over or self._is_in_force(decision, case)):
                applied.repeated += 1
            elif not is_open and not (overrule and can_overrule):
                reason, lines = self._account(decision, by)
                applied.conflicts.append(conflict(reason, can_overrule, lines))
                self._record(decision, by, is_applied=False)
            elif ruling == "accepted" and wanted.doubts:
                self.carry_out(replace(decision, decision="edited"), wanted, by)
                reason = f"It still waits for review, because {wanted.doubts[0].reason}."
                applied.conflicts.append(conflict(reason, False))
            else:
                if ruling == "rejected" and not is_open and decision.accepted_as is not UNSET:
                    self._take_back_acceptance(decision.base, case.id)
                self.carry_out(decision, wanted, by)
                applied.decisions.append(ruling)

    def carry_out(self, decision: Decision, wanted: Candidate, by: str) -> None:
        golden, case = self.golden, wanted.case
        id_, ruling = case.id, decision.decision
        latest = self._latest(id_) or Candidate(case)
        # Tags may have changed since the question was shown, and stay as they are now.
        case = replace(with_edits_of(case, latest.case), history=case.history, inputs=case.inputs)
        if ruling == "accepted":
            now = datetime.now(UTC).isoformat(timespec="seconds")
            golden.accept(replace(case, reviewed_at=now, reviewed_by=by))
        elif ruling == "edited":
            golden.candidates[id_] = replace(latest, case=case, doubts=wanted.doubts)
        elif ruling == "removed":
            golden.cases.pop(id_, None)
            golden.candidates[id_] = replace(latest, rejected=True)
        elif not decision.settles and (id_ in golden.candidates or id_ not in golden.cases):
            golden.candidates[id_] = replace(golden.candidates.get(id_, latest), rejected=True)
        if ruling != "edited" and id_ in golden.cases:
            self._rate(decision, golden.cases[id_], by)
        self._record(decision, by, is_applied=True)

    def _take_back_acceptance(self, base: Case | None, id_: str) -> None:
        if base:
            self.golden.cases[id_] = with_edits_of(base, self.golden.cases.get(id_, base))
        else:
            self.golden.cases.pop(id_, None)

    def _record(self, decision: Decision, by: str, is_applied: bool) -> None:
        """Add it to the history. One that is not applied waits there as a conflict."""
        id_, digest = decision.shown.id, fingerprint(decision)
        earlier = [
            replace(each, conflict=None) if is_applied and each.digest == decision.settles else each
            for each in self.history.get(id_, ())
            if each.digest != digest
        ]
        conflict = None if is_applied else decision
        entry = Entry(digest, decision.seen, by, decision.decision, conflict, is_applied)
        self.history[id_] = [*earlier, entry]

    def _rate(self, decision: Decision, case: Case, by: str) -> None:
        """A result answers the question if the reviewer gave the question a new passage in it."""
        self.read_documents(rating.doc_id for rating in decision.results)
        new = new_passages(decision.base, case)
        for rating, result in located(decision.results, self.texts.get).items():
            quote = next((each.text or "" for each in new if _meet(each, result)), "")
            self.ratings.by_id.get(case.id, {}).pop(rating.key, None)
            verdict = {"rater": "person", "by": by, "quote": quote, "stands_for": ""}
            self.ratings.add(replace(rating, asked=question_hash(case), waiting=False, **verdict))

    def _candidate(self, id_: str) -> Candidate | None:
        candidate = self.golden.candidates.get(id_)
        return None if candidate is None or candidate.rejected else candidate

    def _latest(self, id_: str) -> Candidate | None:
        """The version that waits, or else the accepted one."""
        accepted = self.golden.cases.get(id_)
        return self._candidate(id_) or (Candidate(accepted) if accepted else None)

    def _conflict(self, id_: str) -> Entry | None:
        return next((entry for entry in self.history.get(id_, ()) if entry.conflict), None)

    def _last_applied(self, id_: str) -> Entry | None:
        return next((each for each in reversed(self.history.get(id_, ())) if each.is_applied), None)

    def _item(self, id_: str) -> Item:
        accepted, entry = self.golden.cases.get(id_), self._conflict(id_)
        if entry and (decision := entry.conflict):
            reason, lines = self._account(decision, entry.by)
            notes = [("Conflict", f"{reason} Against that, {entry.by} {entry.ruling} it."), *lines]
            case = decision.outcome or accepted or decision.shown
            return Item(Candidate(case), accepted, notes=notes, conflict=entry)
        candidate = self._latest(id_) or self.golden.candidates[id_]
        if accepted is None:
            return Item(candidate, None)
        results, last = located(self._to_rate(accepted), self.texts.get), self._last_applied(id_)
        # A reviewer's edit already has the labels that they kept.
        if not (last and last.ruling == "edited" and id_ in self.golden.candidates):
            candidate = replace(candidate, case=with_labels(candidate.case, results))
        changes = () if results else differences(accepted, candidate.case)
        notes = [(f"{label}, so far", old) for label, old, _ in changes]
        return Item(candidate, accepted, results, notes)

    def _is_open(self, decision: Decision, item: Item | None, by: str) -> bool:
        """Whether nothing has happened to the question since its reviewer saw it."""
        id_, waiting = decision.shown.id, content(item.case if item else None)
        is_as_shown = waiting == content(decision.shown)
        if decision.accepted_as is UNSET:
            # Accepting what waits now is sound, whatever the reviewer started from.
            takes_it = decision.decision == "accepted" and waiting == content(decision.outcome)
            return is_as_shown or takes_it
        if item and item.decided("edited").seen == decision.seen:
            return True
        if version_of(self.golden.cases.get(id_)) != version_of(decision.base):
            return False
        if (last := self._last_applied(id_)) and last.seen == decision.seen:
            # People save part of the way through, and go on from there.
            return (last.ruling, last.by) == ("edited", by) and last.digest != fingerprint(decision)
        if item and (item.is_change or item.conflict):
            return is_as_shown or item.conflict is not None
        return id_ in self.golden.cases or id_ not in self.golden.candidates

    def _has_had_its_turn(self, decision: Decision) -> bool:
        """A decision that lost a conflict, or was followed by another, is not raised again."""
        id_, digest = decision.shown.id, fingerprint(decision)
        last = self._last_applied(id_)
        earlier = (each for each in self.history.get(id_, ()) if each is not last)
        return any(each.digest == digest and not each.conflict for each in earlier)

    def _is_in_force(self, decision: Decision, wanted: Case) -> bool:
        """Whether the files already hold what the decision wants."""
        now, latest = self.golden.cases.get(wanted.id), self._latest(wanted.id)
        if decision.decision == "edited":
            return latest is not None and content(latest.case) == content(wanted)
        if decision.decision == "accepted":
            is_decided = now is not None and bool(now.reviewed_at or decision.results)
            return is_decided and content(now) == content(wanted)
        if self._candidate(wanted.id):
            return False
        if now is None or decision.decision == "removed" or decision.accepted_as is None:
            return now is None
        # A change stays rejected through edits by hand, but not once someone has accepted it.
        base = decision.base
        if base is None:
            return not now.reviewed_at
        is_taken = now.reviewed_at != base.reviewed_at or content(now) == content(decision.shown)
        return content(now) == content(base) or not is_taken

    def _was_deleted(self, decision: Decision) -> bool:
        """Whether its question left the golden set by other means than a review."""
        id_ = decision.shown.id
        if decision.base is None:
            return decision.accepted_as is UNSET and id_ not in self.golden.known
        last = self._last_applied(id_)
        return id_ not in self.golden.cases and not (last and last.ruling == "removed")

    def _account(self, decision: Decision, by: str) -> tuple[str, list[tuple[str, str]]]:
        """What has become of the question, and how that differs from what was decided."""
        latest, theirs = self._latest(decision.shown.id), decision.outcome
        lines = []
        if latest and theirs:
            for label, old, new in differences(latest.case, theirs):
                lines += [(f"{label}, as it stands", old), (f"{label}, as {by} has it", new)]
        return self._what_happened(decision), lines

    def _what_happened(self, decision: Decision) -> str:
        id_, base = decision.shown.id, decision.base
        now, last = self.golden.cases.get(id_), self._last_applied(id_)
        if self._candidate(id_):
            if last and last.ruling == "edited":
                return f"{last.by} edited it."
            return "Another version of it waits for review."
        is_turned_down = last is not None and last.ruling in ("rejected", "removed")
        if now is None:
            if (base and self._was_deleted(decision)) or (last and not is_turned_down):
                return "It was deleted from the golden set, or given another id."
            if last:
                return f"{last.by} {last.ruling} it."
            is_known = id_ in self.golden.candidates
            return "It was rejected." if is_known else "This clone has no such question."
        if last and is_turned_down and last.seen == decision.seen:
            return f"{last.by} {last.ruling} it."
        if now.reviewed_at and now.reviewed_at != (base.reviewed_at if base else None):
            return f"{now.reviewed_by or 'Someone'} accepted it on {now.reviewed_at[:10]}."
        return "The golden file holds another version of it."


def _meet(passage: Passage, result: Passage) -> bool:
    if passage.char_end is None or result.char_end is None:
        return fold(passage.text or "") in fold(result.text or "")
    start = max(passage.char_start or 0, result.char_start or 0)
    return passage.doc_id == result.doc_id and start < min(passage.char_end, result.char_end)
