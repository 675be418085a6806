"""Turns quotes into passages, and follows passages whose documents have changed."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace
from rapidfuzz import fuzz, process

from ragci.engine.scan import CorpusScan, find_renames, fingerprints, is_telling, page_labels
from ragci.golden.records import MARK, Candidate, Doubt, Placement, Suggestion
from ragci.model.case import RENAMED_FROM, Case, Passage, Place
from ragci.model.protocols import Corpus
from ragci.text.folding import letters
from ragci.text.locate import Near, nearest
from ragci.text.wording import some

_CLOSE_ENOUGH, _CLEAR_LEAD, _LOOKS_EDITED = 0.88, 0.04, 0.8
_NUMBERS_MATTER_UP_TO = 400
_MOST_SUGGESTIONS = 5


class Placed(NamedTuple):
    passage: Passage
    how: Placement
    copies: int = 1
    reason: str = ""
    suggestions: tuple[Suggestion, ...] = ()


class Anchored(NamedTuple):
    before: Case
    placed: dict[int, Placed]
    """By position; passages that aren't relevant are left alone."""

    @property
    def candidate(self) -> Candidate:
        passages = enumerate(self.before.required_passages)
        now = tuple(self.placed[at].passage if at in self.placed else old for at, old in passages)
        doubts = (Doubt(at, p.reason, p.suggestions) for at, p in self.placed.items() if p.reason)
        return Candidate(replace(self.before, required_passages=now), tuple(doubts))


class Anchoring(NamedTuple):
    cases: list[Anchored]
    renamed: dict[str, str]


def anchor(cases: Sequence[Case], corpus: Corpus | None, fresh: bool) -> Anchoring:
    """Find each relevant passage in the corpus. `fresh` cases are being imported.

    Only those may be placed approximately. Any other passage that was anchored and is now gone
    was edited, and perhaps the answer with it, so a person decides however close the new text is.
    """
    if corpus is None:
        return Anchoring([Anchored(case, {}) for case in cases], {})
    placer = _Placer(corpus, cases, fresh)
    return Anchoring(list(map(placer.anchored, cases)), placer.scan.renamed)


def moved_to(passage: Passage, to: Suggestion) -> Passage:
    """The passage at this place, with its grade and the user's own fields."""
    extra = {k: v for k, v in passage.extra.items() if k not in (MARK, RENAMED_FROM)}
    place = to.doc_id, to.char_start, to.char_end, to.text
    return Passage(*place, passage.grade, extra, passage.alternatives)


class _Placer:
    """Reads the corpus once, again if some passage has moved, and again if one is nowhere."""

    def __init__(self, corpus: Corpus, cases: Sequence[Case], fresh: bool) -> None:
        passages = [passage for case in cases for passage in case.every_passage]
        self._fresh = fresh
        self._fingerprinted = fingerprints(cases).keys()
        self.scan = CorpusScan(corpus, passages)
        self._similar_names = cache(self._find_similar_names)
        if lost := [p for p in passages if p.doc_id is not None and not self.scan.places(p)]:
            renamed = self._find_renames(corpus, cases, lost)
            wanted = [*(Passage(text=p.text) for p in lost), *map(Passage, renamed.values())]
            self.scan = CorpusScan(corpus, passages + wanted)
            self.scan.renamed = renamed
        unfound = [p for p in passages if not self.scan.places(p)]
        self._near = nearest(corpus, {(p.text, self.scan.home(p)) for p in unfound if p.text})
        self._shifts: dict[str, dict[int, int]] = defaultdict(dict)
        """By document and by its old offset, how far each passage with one place has moved."""
        for passage in passages:
            places = self.scan.places(passage)
            if passage.char_start is not None and len(places) == 1:
                shift = places[0].start - passage.char_start
                self._shifts[places[0].doc_id][passage.char_start] = shift

    def _find_renames(
        self, corpus: Corpus, cases: Sequence[Case], lost: list[Passage]
    ) -> dict[str, str]:
        """Those that every run follows, and those that are too slow or too bold for a run."""
        names = self.scan.names
        renamed = find_renames(cases, corpus, names)
        missing = {p.doc_id for p in lost if p.doc_id} - names.doc_ids - self._fingerprinted
        if not self._fresh:
            nameless = {old for old in missing - renamed.keys() if not names.namesakes(old)}
            return renamed | _homes_by_answer(cases, corpus, nameless)
        # A source may know a document by its title or a part of its name.
        known_by_quotes = {p.doc_id for p in lost if p.text} & renamed.keys()
        for old in missing - known_by_quotes:
            fitting = names.candidates(old)
            if len(fitting) == 1:
                renamed[old] = fitting[0]
            elif fitting:
                renamed.pop(old, None)
        return renamed

    def anchored(self, case: Case) -> Anchored:
        labels = enumerate(case.required_passages)
        placed = {at: self._place_all(label) for at, label in labels if label.grade > 0}
        return Anchored(case, placed)

    def _place_all(self, label: Passage) -> Placed:
        """An alternative that can't be placed is kept as it is, and scoring passes over it."""
        bare = replace(label, alternatives=())
        first, *others = map(self._place, (bare, *label.alternatives))
        found = [other.how for other in others if not other.reason]
        # The passage comes first while it can be found, since baselines know the question by it.
        if first.reason and found:
            first = Placed(bare, "exact" if self._fresh else "unchanged")
        changes = (how for how in (first.how, *found) if how != "unchanged")
        passage = replace(first.passage, alternatives=tuple(other.passage for other in others))
        return first._replace(passage=passage, how=next(changes, "unchanged"))

    def _place(self, passage: Passage) -> Placed:
        home, places = self.scan.home(passage), self.scan.places(passage)
        if places and passage.is_whole_document:
            return self._whole(passage, places[0].doc_id)
        if places:
            return self._at(passage, places)
        if passage.text:
            return self._by_similarity(passage, passage.text, home)
        if home in self.scan.texts:
            return _unplaced(passage, f"its offsets lie past the end of {home}")
        if self._fresh and (fitting := self.scan.names.candidates(home or "")):
            reason = f"{home!r} fits {some(fitting, 3)}; name one, or each on a line of the cell"
            return _unplaced(passage, reason, [Suggestion(doc_id, 1.0) for doc_id in fitting])
        suggestions = self._similar_names(home) if passage.is_whole_document else []
        return _unplaced(passage, f"the document {home!r} is not in the corpus", suggestions)

    def _find_similar_names(self, name: str) -> list[Suggestion]:
        found = process.extract(name, self.scan.doc_ids, scorer=fuzz.ratio, processor=str.lower)
        alike = [(other, score / 100) for other, score, _ in found if score >= 50]
        return [Suggestion(other, round(similarity, 3)) for other, similarity in alike]

    def _whole(self, old: Passage, doc_id: str) -> Placed:
        """A label that names only a document keeps its first name, which baselines know it by."""
        new = replace(old, doc_id=doc_id)
        if new == old or (self._fresh and old.doc_id not in self._fingerprinted):
            return Placed(new, "exact" if self._fresh else "unchanged")
        extra = {RENAMED_FROM: old.doc_id} | old.extra
        extra = {k: v for k, v in extra.items() if (k, v) != (RENAMED_FROM, new.doc_id)}
        return Placed(replace(new, extra=extra), "moved")

    def _at(self, old: Passage, places: Sequence[Place]) -> Placed:
        """At the place where it was found. Of several, only its old offsets can choose one."""
        place, start = places[0], old.char_start
        in_one_document = all(other.doc_id == place.doc_id for other in places)
        if len(places) > 1 and (start is None or not in_one_document):
            doc_id = place.doc_id if in_one_document else None
            new = Passage(doc_id, None, None, old.text, old.grade, {MARK: "repeated"} | old.extra)
            return Placed(new, "repeated", len(places))
        if len(places) > 1 and start is not None:
            # Repeated text has most likely moved as far as its nearest neighbour.
            shifts = self._shifts[place.doc_id] or {0: 0}
            expected = start + shifts[min(shifts, key=lambda other: abs(other - start))]
            place = min(places, key=lambda other: abs(other.start - expected))
        extra = {k: v for k, v in old.extra.items() if (k, v) != (MARK, "repeated")}
        text = self.scan.text_at(place)
        new = Passage(place.doc_id, place.start, place.end, text, old.grade, extra)
        # To an import, another name for the same document is no move.
        is_respelt = self._fresh and old.doc_id in self.scan.renamed
        if old.doc_id not in (None, new.doc_id) and not is_respelt:
            return Placed(new, "moved")
        if start is not None and (start, old.char_end) != (place.start, place.end):
            return Placed(new, "repaired")
        if old.text not in (None, new.text):
            return Placed(new, "whitespace")
        return Placed(new, "exact" if self._fresh or new != old else "unchanged")

    def _by_similarity(self, passage: Passage, quote: str, home: str | None) -> Placed:
        """For a quote that its own document lacks."""
        near = self._near[quote, home]
        elsewhere = self.scan.places(Passage(text=quote))
        at_home = [found for found in near if found.doc_id == home]
        was_edited = at_home and at_home[0].similarity >= _LOOKS_EDITED
        if len({place.doc_id for place in elsewhere}) == 1 and is_telling(quote) and not was_edited:
            return self._at(replace(passage, char_start=None, char_end=None), elsewhere)
        was_anchored = not self._fresh and (passage.char_start is not None or MARK in passage.extra)
        rivals = at_home if home in self.scan.texts else near
        placed = None if was_anchored or elsewhere else _approximate(passage, quote, rivals)
        if placed:
            return placed
        reason = f"the quote is {'no longer' if was_anchored else 'not'} in {home or 'the corpus'}"
        if home is not None and home not in self.scan.texts:
            reason = f"the document {home!r} is not in the corpus"
        exact = [Near(p.doc_id, 1.0, p.start, p.end, self.scan.text_at(p)) for p in elsewhere]
        options: dict[tuple[str, int], Suggestion] = {}
        for found in (*exact[: _MOST_SUGGESTIONS - 1], *at_home[:1], *near):
            options.setdefault((found.doc_id, found.start), Suggestion(*found))
        return _unplaced(passage, reason, list(options.values()))


def _unplaced(passage: Passage, reason: str, suggestions: Sequence[Suggestion] = ()) -> Placed:
    return Placed(passage, "unplaced", 0, reason, tuple(suggestions[:_MOST_SUGGESTIONS]))


def _approximate(old: Passage, quote: str, near: Sequence[Near]) -> Placed | None:
    """At the closest place, if that is close enough, has the same figures and clearly leads."""
    if not near or near[0].similarity < _CLOSE_ENOUGH or not is_telling(quote):
        return None
    best = near[0]
    ours, theirs = (re.findall(r"\d", letters(text)) for text in (quote, best.text))
    # Last year's sentence is nearly this year's, and says something else. A long quote may have
    # gained or lost a page number, but then no figure took another's place.
    is_replaced = Counter(ours) - Counter(theirs) and Counter(theirs) - Counter(ours)
    if is_replaced or (len(quote) <= _NUMBERS_MATTER_UP_TO and ours != theirs):
        return None
    close = [other for other in near if other.similarity > best.similarity - _CLEAR_LEAD]
    if len({(other.doc_id, letters(other.text)) for other in close}) > 1:
        return None
    start, end = (best.start, best.end) if len(close) == 1 else (None, None)
    new = moved_to(old, Suggestion(best.doc_id, best.similarity, start, end, best.text))
    extra = new.extra | {MARK: "approximate", "similarity": best.similarity, "quoted": quote}
    return Placed(replace(new, extra=extra), "approximate", len(close))


def _homes_by_answer(
    cases: Sequence[Case], corpus: Corpus, missing: Collection[str]
) -> dict[str, str]:
    """For labels with no fingerprint: the one document, named by none, that has their answers."""
    from ragci.golden.evidence import Claim, EvidenceIndex

    claims = [
        (old, Claim(case.question, case.reference_answer))
        for case in cases
        for old in page_labels(case)
        if case.reference_answer and old in missing
    ]
    if not claims:
        return {}
    index = EvidenceIndex(corpus, [claim for _, claim in claims])
    votes: Counter[tuple[str, str]] = Counter()
    for old, claim in claims:
        for evidence in index.find(claim, None, 1):
            if evidence.fits and evidence.support > 0.7:
                votes[old, evidence.place.doc_id] += 1
    asked = Counter(old for old, _ in claims)
    named = {p.doc_id for case in cases for p in case.required_passages}
    return {old: new for (old, new), n in votes.items() if 2 * n > asked[old] and new not in named}
