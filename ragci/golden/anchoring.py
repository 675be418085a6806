"""Turns quotes into passages, and follows passages whose documents have changed."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache

from msgspec.structs import replace
from rapidfuzz import fuzz, process

from ragci.engine.questions import relevant_passages
from ragci.engine.renames import find_renames, fingerprints, is_telling, page_labels
from ragci.engine.scan import scan_for
from ragci.golden.approximate import Near, nearest
from ragci.golden.records import MARK, Candidate, Doubt, Placement, Suggestion
from ragci.model.case import RENAMED_FROM, Case, Passage, Place
from ragci.model.protocols import Corpus
from ragci.text.folding import Span, letters
from ragci.text.locate import copies, holds
from ragci.text.names import DocumentNames
from ragci.text.wording import some

_CLOSE_ENOUGH = 0.88
_CLEAR_LEAD = 0.04
_LOOKS_EDITED = 0.8
_NUMBERS_MATTER_UP_TO = 400
_MOST_SUGGESTIONS = 5


@dataclass(frozen=True)
class Placed:
    passage: Passage
    how: Placement
    copies: int = 1
    reason: str = ""
    suggestions: tuple[Suggestion, ...] = ()


@dataclass(frozen=True)
class Anchored:
    before: Case
    placed: dict[int, Placed]
    """By position; passages that aren't relevant are left alone."""

    @property
    def candidate(self) -> Candidate:
        passages = enumerate(self.before.required_passages)
        now = tuple(self.placed[at].passage if at in self.placed else old for at, old in passages)
        doubts = [
            Doubt(at, placed.reason, placed.suggestions)
            for at, placed in self.placed.items()
            if placed.how == "unplaced"
        ]
        return Candidate(replace(self.before, required_passages=now), tuple(doubts))


@dataclass(frozen=True)
class Anchoring:
    cases: list[Anchored]
    renamed: dict[str, str] = field(default_factory=dict)


def anchor(cases: Sequence[Case], corpus: Corpus | None, fresh: bool) -> Anchoring:
    """Find each relevant passage in the corpus. `fresh` cases are being imported.

    Only those may be placed approximately. Any other passage that was anchored and is now gone
    was edited, and perhaps the answer with it, so a person decides however close the new text is.
    """
    if corpus is None:
        return Anchoring([Anchored(case, {}) for case in cases])
    finder = _Placer(corpus, cases, fresh)
    placed = [
        {at: finder.place(p) for at, p in enumerate(case.required_passages) if p.grade > 0}
        for case in cases
    ]
    return Anchoring([Anchored(*pair) for pair in zip(cases, placed, strict=True)], finder.renamed)


def moved_to(passage: Passage, to: Suggestion) -> Passage:
    """The passage at this place, with its grade and the user's own fields."""
    extra = {
        name: value for name, value in passage.extra.items() if name not in (MARK, RENAMED_FROM)
    }
    place = to.doc_id, to.char_start, to.char_end, to.text
    return Passage(*place, passage.grade, extra, passage.alternatives)


class _Placer:
    """Reads the corpus once, again if some passage has moved, and again if one is nowhere."""

    def __init__(self, corpus: Corpus, cases: Sequence[Case], fresh: bool) -> None:
        passages = [p for case in cases for label in relevant_passages(case) for p in label.options]
        self._cases, self._fingerprinted = cases, fingerprints(cases).keys()
        scan = scan_for(corpus, passages)
        self._fresh, self._doc_ids = fresh, scan.doc_ids
        self._texts, self._homes = scan.texts, scan.homes
        self._copies = cache(self._find_copies)
        self._similar_names = cache(self._find_similar_names)
        self.renamed: dict[str, str] = {}
        self._fitting: dict[str, list[str]] = {}
        if lost := [p for p in passages if p.doc_id is not None and not self._is_at_home(p)]:
            self._look_elsewhere(corpus, lost, scan.names)
        unfound = [p for p in passages if p.text is not None and not self._is_at_home(p)]
        self._near = nearest(corpus, dict.fromkeys((p.text or "", self._home(p)) for p in unfound))
        self._shifts = self._find_shifts(passages)

    def _home(self, passage: Passage) -> str | None:
        return self.renamed.get(passage.doc_id or "", passage.doc_id)

    def _find_copies(self, doc_id: str, quote: str) -> list[Span]:
        return copies(self._texts[doc_id], quote) if doc_id in self._texts else []

    def _offsets_hold(self, passage: Passage) -> bool:
        """Whether the document has the passage's text at the passage's offsets."""
        home, start, end = self._home(passage), passage.char_start, passage.char_end
        if home not in self._texts or start is None or end is None:
            return False
        text = self._texts[home].text
        return holds(text, start, end, passage.text or text[start:end])

    def _is_at_home(self, passage: Passage) -> bool:
        if (home := self._home(passage)) is None:
            return passage.text in self._homes
        if passage.text is None:
            return home in self._texts
        return self._offsets_hold(passage) or bool(self._copies(home, passage.text))

    def _look_elsewhere(self, corpus: Corpus, lost: list[Passage], names: DocumentNames) -> None:
        self.renamed = find_renames(self._cases, corpus, names)
        missing = {p.doc_id for p in lost if p.doc_id} - names.doc_ids
        if self._fresh:
            # A source may know a document by its title or a part of its name.
            quoted = {p.doc_id for p in lost if p.text}
            for old in missing - self._fingerprinted:
                fitting = self._fitting[old] = names.fitting(old) or names.named_in_part(old)
                if len(fitting) == 1 and (old not in quoted or old not in self.renamed):
                    self.renamed[old] = fitting[0]
                elif fitting and old not in quoted:
                    self.renamed.pop(old, None)
        elif nameless := [old for old in missing - self.renamed.keys() if not names.namesakes(old)]:
            self.renamed |= _homes_by_answer(self._cases, corpus, nameless)
        wanted = [Passage(text=p.text) for p in lost if p.text]
        again = scan_for(corpus, [*wanted, *map(Passage, self.renamed.values())])
        self._texts, self._homes = again.texts | self._texts, self._homes | again.homes

    def _find_shifts(self, passages: Sequence[Passage]) -> dict[str, list[tuple[int, int]]]:
        """For each edited document: where its unique passages started, and how far each moved."""
        pinned = [p for p in passages if p.text and p.char_start is not None]
        changed = {self._home(p) for p in pinned if not self._offsets_hold(p)}
        shifts = defaultdict(list)
        for passage in pinned:
            if (home := self._home(passage)) is not None and home in changed:
                found, start = self._copies(home, passage.text or ""), passage.char_start or 0
                if len(found) == 1:
                    shifts[home].append((start, found[0][0] - start))
        return shifts

    def place(self, passage: Passage) -> Placed:
        """An alternative that can't be placed is kept as it is, and scoring passes over it."""
        bare = replace(passage, alternatives=())
        options = [self._place(option) for option in (bare, *passage.alternatives)]
        first, others = options[0], options[1:]
        # The passage comes first while it can be found, since baselines know the question by it.
        if first.how == "unplaced" and any(other.how != "unplaced" for other in others):
            first = Placed(bare, "exact" if self._fresh else "unchanged")
        if first.how == "unchanged":
            changes = (other.how for other in others if other.how not in ("unplaced", "unchanged"))
            first = Placed(first.passage, next(changes, "unchanged"))
        whole = replace(first.passage, alternatives=tuple(other.passage for other in others))
        return dataclasses.replace(first, passage=whole)

    def _place(self, passage: Passage) -> Placed:
        home, quote = self._home(passage), passage.text
        if home is not None and self._offsets_hold(passage):
            return self._at(passage, [Place(home, passage.char_start or 0, passage.char_end or 0)])
        if quote is None:
            return self._without_text(passage, home or "")
        homes = [home] if home is not None else self._homes.get(quote, [])
        if places := self._places(homes, quote):
            return self._at(passage, places)
        return self._by_similarity(passage, quote, home)

    def _places(self, homes: Sequence[str], quote: str) -> list[Place]:
        return [Place(home, *span) for home in homes for span in self._copies(home, quote)]

    def _at(self, old: Passage, places: list[Place]) -> Placed:
        one_document = len({place.doc_id for place in places}) == 1
        if len(places) > 1 and old.char_start is not None and one_document:
            # Repeated text has most likely moved as far as its nearest neighbour.
            start, shifts = old.char_start, self._shifts.get(places[0].doc_id) or [(0, 0)]
            expected = start + min(shifts, key=lambda shift: abs(shift[0] - start))[1]
            places = [min(places, key=lambda place: abs(place.start - expected))]
        doc_id, start, end = places[0].doc_id, places[0].start, places[0].end
        if len(places) > 1:
            extra = {MARK: "repeated"} | old.extra
            passage = Passage(doc_id if one_document else None, None, None, old.text, old.grade)
            return Placed(replace(passage, extra=extra), "repeated", len(places))
        text = self._texts[doc_id].text[start:end]
        extra = {k: v for k, v in old.extra.items() if (k, v) != (MARK, "repeated")}
        new = Passage(doc_id, start, end, text, old.grade, extra)
        how: Placement
        if old.doc_id not in (None, doc_id) and not (self._fresh and old.doc_id in self.renamed):
            how = "moved"
        elif old.char_start is not None and (old.char_start, old.char_end) != (start, end):
            how = "repaired"
        elif old.text not in (None, text):
            how = "whitespace"
        else:
            how = "exact" if self._fresh or new != old else "unchanged"
        return Placed(new, how)

    def _without_text(self, passage: Passage, home: str) -> Placed:
        if home not in self._texts and (fitting := self._fitting.get(home)):
            reason = f"{home!r} fits {some(fitting, 3)}; name one, or each on a line of the cell"
            options = tuple(Suggestion(doc_id, 1.0) for doc_id in fitting[:_MOST_SUGGESTIONS])
            return Placed(passage, "unplaced", 0, reason, options)
        if home not in self._texts:
            reason = f"the document {home!r} is not in the corpus"
            options = self._similar_names(home) if passage.is_whole_document else ()
            return Placed(passage, "unplaced", 0, reason, options)
        if not passage.is_whole_document:
            return Placed(passage, "unplaced", 0, f"its offsets lie past the end of {home}")
        if self._fresh and (home == passage.doc_id or passage.doc_id not in self._fingerprinted):
            return Placed(replace(passage, doc_id=home), "exact")
        if home == passage.doc_id:
            return Placed(passage, "unchanged")
        extra = {RENAMED_FROM: passage.doc_id} | passage.extra
        extra = {k: v for k, v in extra.items() if (k, v) != (RENAMED_FROM, home)}
        return Placed(replace(passage, doc_id=home, extra=extra), "moved")

    def _find_similar_names(self, doc_id: str) -> tuple[Suggestion, ...]:
        found = process.extract(
            doc_id.lower(), self._doc_ids, scorer=fuzz.ratio, processor=str.lower, score_cutoff=50
        )
        return tuple(Suggestion(name, round(score / 100, 3)) for name, score, _ in found)

    def _by_similarity(self, passage: Passage, quote: str, home: str | None) -> Placed:
        near = self._near[quote, home]
        at_home = [found for found in near if found.doc_id == home]
        elsewhere = self._places(self._homes.get(quote, []), quote)
        edited_at_home = at_home and at_home[0].similarity >= _LOOKS_EDITED
        one_new_home = len({place.doc_id for place in elsewhere}) == 1
        if one_new_home and is_telling(quote) and not edited_at_home:
            return self._at(replace(passage, char_start=None, char_end=None), elsewhere)
        was_anchored = not self._fresh and (passage.char_start is not None or MARK in passage.extra)
        rivals = at_home if home in self._texts else near
        if not was_anchored and not elsewhere and _is_clear(quote, rivals):
            return _approximate(passage, rivals)
        if home is not None and home not in self._texts:
            reason = f"the document {home!r} is not in the corpus"
        else:
            reason = (
                f"the quote is {'no longer' if was_anchored else 'not'} in {home or 'the corpus'}"
            )
        options = {
            (p.doc_id, p.start): Near(1.0, p.doc_id, p.start, p.end, self._text_at(p))
            for p in elsewhere[: _MOST_SUGGESTIONS - 1]
        }
        for found in (*at_home[:1], *near):
            options.setdefault((found.doc_id, found.start), found)
        suggestions = tuple(map(_suggestion, options.values()))[:_MOST_SUGGESTIONS]
        return Placed(passage, "unplaced", 0, reason, suggestions)

    def _text_at(self, place: Place) -> str:
        return self._texts[place.doc_id].text[place.start : place.end]


def _is_clear(quote: str, near: Sequence[Near]) -> bool:
    if not near or near[0].similarity < _CLOSE_ENOUGH or not is_telling(quote):
        return False
    best = near[0]
    # Last year's sentence is nearly this year's, and says something else.
    if len(quote) <= _NUMBERS_MATTER_UP_TO and _digits(quote) != _digits(best.text):
        return False
    # A long quote may have gained or lost a page number, but then no figure took another's place.
    ours, theirs = Counter(_digits(quote)), Counter(_digits(best.text))
    if ours - theirs and theirs - ours:
        return False
    return all(
        other.similarity <= best.similarity - _CLEAR_LEAD or _is_copy(other, best)
        for other in near[1:]
    )


def _digits(text: str) -> list[str]:
    return re.findall(r"\d", letters(text))


def _is_copy(one: Near, other: Near) -> bool:
    return (one.doc_id, letters(one.text)) == (other.doc_id, letters(other.text))


def _approximate(old: Passage, near: Sequence[Near]) -> Placed:
    best = near[0]
    new = moved_to(old, _suggestion(best))
    if (count := sum(_is_copy(other, best) for other in near)) > 1:
        new = replace(new, char_start=None, char_end=None)
    extra = new.extra | {MARK: "approximate", "similarity": best.similarity, "quoted": old.text}
    return Placed(replace(new, extra=extra), "approximate", count)


def _suggestion(near: Near) -> Suggestion:
    return Suggestion(near.doc_id, near.similarity, near.start, near.end, near.text)


def _homes_by_answer(
    cases: Sequence[Case], corpus: Corpus, missing: Collection[str]
) -> dict[str, str]:
    """For labels with no fingerprint: the one document, named by none, that has their answers."""
    from ragci.golden.evidence import Claim, EvidenceIndex

    claims, known = defaultdict(list), fingerprints(cases)
    for case in cases:
        for old in page_labels(case):
            if case.reference_answer and old in missing and old not in known:
                claims[old].append(Claim(case.question, case.reference_answer))
    if not claims:
        return {}
    index = EvidenceIndex(corpus, [claim for texts in claims.values() for claim in texts])
    named, homes = {p.doc_id for case in cases for p in case.required_passages}, {}
    for old, document_claims in claims.items():
        found = [
            e
            for claim in document_claims
            for e in index.find(claim, None, 1)
            if e.fits and e.support > 0.7
        ]
        for new, votes in Counter(evidence.place.doc_id for evidence in found).most_common(1):
            if 2 * votes > len(document_claims) and new not in named:
                homes[old] = new
    return homes
