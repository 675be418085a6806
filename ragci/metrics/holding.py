"""Finds the parts of one passage that a question's chunks hold.

With a corpus, a chunk holds what its place there shares with the passage or with a true copy of
it. Without a corpus, and for a chunk that has no place, the two texts are lined up.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from ragci.contract import Chunk
from ragci.metrics.locating import Located, Placement
from ragci.model.case import Target
from ragci.text.aligning import (
    HEADING_LETTERS,
    Aligner,
    is_convincing,
    may_share,
    occurrences,
    stands_alone,
)
from ragci.text.folding import FoldedText, Span, letters_as_written
from ragci.text.locate import cleaned_copies, union_length
from ragci.text.names import DocumentNames
from ragci.text.tokens import sentence_spans, words

_FEW_PLACES = 8
# In bytes, with spaces: a shorter part of a passage is shared by chance.
_CONVINCING_PART = 20
_SHORT_DOCUMENT = 5000
# In letters. A long one is a summary that a model wrote of the document.
_SHORT_HEADING, _LONG_HEADING = 80, 600
_SHORTEST_SENTENCE, _SENTENCE_REACH = 20, 400
_SENTENCE_END = re.compile(r"[.!?。！？؟।]\W*$")
_NEAR_MISS_SHARE, _STEM_LETTERS = 0.5, 5
_folded = lru_cache(4096)(FoldedText)


class Held(Struct, frozen=True, gc=False):
    """A part of a passage in a chunk. One that isn't `sure` counts only if others complete it."""

    start: int
    end: int
    chunk_offset: int
    sure: bool = True
    is_copy: bool = False

    @property
    def span(self) -> Span:
        return self.start, self.end


class Search:
    """Looks for one passage, or one alternative to it, in one question's chunks."""

    def __init__(self, target: Target, chunks: Sequence[Chunk]) -> None:
        self._target, self._chars, self._chunks = target, target.chars, chunks
        self._passage = _folded(target.passage.text or "")
        self._unplaced: list[Chunk] = []
        self.is_mostly_held = False

    def _in_chunk(self, at: int, copies_too: bool) -> list[Held]:
        raise NotImplementedError

    def _in_document(self, at: int) -> list[Held]:
        raise NotImplementedError

    @property
    def _needle(self) -> tuple[FoldedText, Span]:
        """The text that tells this passage from any other, and where the passage is in it."""
        return self._passage, (0, len(self._passage.text))

    def parts(self) -> list[tuple[int, Held]]:
        """Each with its chunk's rank."""
        found, is_whole = [], False
        is_document = self._target.passage.is_whole_document
        has_text = any(chunk.text for chunk in self._chunks)
        for at, chunk in enumerate(self._chunks):
            if is_document:
                parts = self._in_document(at)
            elif has_text and not chunk.text and chunk.char_start is None:
                # Among chunks with text this is an empty page, and not a whole document.
                continue
            else:
                # A second copy would add nothing.
                parts = self._in_chunk(at, copies_too=not is_whole)
            for held in parts:
                found.append((at + 1, held))
                is_whole = is_whole or (held.sure and held.end - held.start == self._chars)
        if not is_whole and any(not held.sure for _, held in found):
            found = self._completed(found)
        found = [(rank, held) for rank, held in found if held.sure]
        self.is_mostly_held = is_whole or (
            2 * union_length(held.span for _, held in found) >= self._chars
        )
        return found

    def _completed(self, found: list[tuple[int, Held]]) -> list[tuple[int, Held]]:
        """Parts that make the whole passage, or a whole copy of it, are no coincidence."""
        marks = [mark.span() for mark in re.finditer(r"[\W_]+", self._passage.shown)]
        complete = {
            is_copy: union_length([*marks, *(h.span for _, h in found if h.is_copy == is_copy)])
            >= self._chars
            for is_copy in (False, True)
        }
        return [(rank, replace(h, sure=h.sure or complete[h.is_copy])) for rank, h in found]

    def was_rewritten(self) -> bool:
        """Whether a chunk that isn't the corpus's has most of the words, and no other figure."""
        if not self._unplaced:
            return False
        wanted = words(self._needle[0].shown)
        stems = {letters_as_written(word)[:_STEM_LETTERS] for word in wanted if _is_telling(word)}
        for chunk in self._unplaced if len(stems) > 2 else ():
            text = _folded(chunk.text)
            if sum(stem in text.letters for stem in stems) >= _NEAR_MISS_SHARE * len(stems):
                ours, theirs = ({*re.findall(r"\d+", t.shown)} for t in (self._passage, text))
                if not (ours - theirs and theirs - ours):
                    return True
        return False

    def _as_a_copy(self, chunk: Chunk) -> list[Held]:
        """Elsewhere, a part of the passage may begin a sentence that goes on otherwise."""
        if not may_share(self._passage.letters, _folded(chunk.text).letters):
            return []
        found = self._held_text(chunk)
        if _size(found) == self._chars:
            return found
        return [replace(held, sure=False, is_copy=True) for held in found]

    def _by_text(self, chunk: Chunk) -> list[Held]:
        found = self._held_text(chunk) if chunk.text and self._passage.text else []
        if chunk.text and not any(held.sure for held in found):
            self._unplaced.append(chunk)
        return found

    def _held_text(self, chunk: Chunk) -> list[Held]:
        needle, (start, end) = self._needle
        size = end - start
        if len(needle.text) == size == self._chars:
            return _shared_text(needle.text, chunk.text)
        return [
            Held(
                (max(held.start, start) - start) * self._chars // size,
                (min(held.end, end) - start) * self._chars // size,
                held.chunk_offset + max(0, start - held.start),
                held.sure,
            )
            for held in _shared_text(needle.text, chunk.text)
            if held.start < end and start < held.end
        ]


class SearchInCorpus(Search):
    def __init__(
        self,
        target: Target,
        chunks: Sequence[Chunk],
        located: Sequence[Located],
        documents: Mapping[str, FoldedText],
    ) -> None:
        super().__init__(target, chunks)
        self._located, self._documents = located, documents
        self._labelled: dict[str, list[Span]] = {}
        for place in target.places:
            self._labelled.setdefault(place.doc_id, []).append((place.start, place.end))

    def _in_document(self, at: int) -> list[Held]:
        home, located = self._target.doc_id, self._located[at]
        spans = next((p.spans for p in located.placements if p.doc_id == home), ())
        if not spans and located.doc_id == home:
            spans = ((0, len(self._chunks[at].text)),)
        return [Held(min(start, self._chars), min(end, self._chars), 0) for start, end in spans]

    def _in_chunk(self, at: int, copies_too: bool) -> list[Held]:
        chunk, located = self._chunks[at], self._located[at]
        best: list[Held] = []
        for placement in located.placements:
            places = self._labelled_near(placement)
            for place in chain(places, self._copies_near(placement)) if copies_too else places:
                best = max(best, list(_overlaps(place, placement.spans, self._chars)), key=_size)
                if _size(best) == self._chars:
                    return best
        if best or (located.placements and not located.rest) or not chunk.text:
            return best
        is_placed = located.placements and located.rest <= HEADING_LETTERS
        if is_placed or located.doc_id not in (None, self._target.doc_id):
            return self._as_a_copy(chunk)
        return self._by_text(chunk)

    def _labelled_near(self, placement: Placement) -> list[Span]:
        if not (labelled := self._labelled.get(placement.doc_id)):
            return []
        first = bisect_right(labelled, placement.spans[0][0], key=lambda span: span[1])
        return labelled[first : first + _FEW_PLACES]

    def _copies_near(self, placement: Placement) -> Iterator[Span]:
        document, passage = self._documents[placement.doc_id], self._passage
        if len(document.text) <= _SHORT_DOCUMENT and passage.letters not in document.letters:
            return
        size = len(passage.letters)
        low, high = document.letters_around(placement.spans[0][0], placement.spans[-1][1])
        for at in occurrences(document.letters, passage.letters, max(0, low - size), high + size):
            needle, (offset, _) = self._needle
            first = at - needle.letters_before(offset)
            if first >= 0 and cleaned_copies(
                document, needle, (first, first + len(needle.letters))
            ):
                yield from cleaned_copies(document, passage, (at, at + size))

    @cached_property
    def _needle(self) -> tuple[FoldedText, Span]:
        """A short passage goes with its sentence."""
        if stands_alone(self._passage.letters):
            return self._passage, (0, len(self._passage.text))
        place = self._target.places[0]
        origin = max(0, place.start - _SENTENCE_REACH)
        text = self._documents[place.doc_id].text[origin : place.end + _SENTENCE_REACH]
        first, last = start, end = place.start - origin, place.end - origin
        for sentence_start, sentence_end in sentence_spans(text, _SHORTEST_SENTENCE):
            if sentence_start < end and start < sentence_end:
                first, last = min(first, sentence_start), max(last, sentence_end)
        return FoldedText(text[first:last]), (start - first, end - first)


class SearchWithoutCorpus(Search):
    def __init__(self, target: Target, chunks: Sequence[Chunk], names: DocumentNames) -> None:
        super().__init__(target, chunks)
        self._names, self._home = names, target.passage.doc_id
        self._has_copies = _is_a_statement(self._passage)

    def _in_document(self, at: int) -> list[Held]:
        return [Held(0, 0, 0)] if self._chunks[at].doc_id == self._home else []

    def _in_chunk(self, at: int, copies_too: bool) -> list[Held]:
        chunk, home = self._chunks[at], self._home
        if home is None or chunk.doc_id is None or chunk.doc_id == home:
            return self._by_offsets_or_text(chunk)
        if not copies_too:
            return []
        if self._names.may_mean(chunk.doc_id, home):
            return self._by_text(chunk)
        return self._as_a_copy(chunk)

    def _as_a_copy(self, chunk: Chunk) -> list[Held]:
        return super()._as_a_copy(chunk) if self._has_copies else []

    def _by_offsets_or_text(self, chunk: Chunk) -> list[Held]:
        """Offsets count only as far as the two texts bear them out."""
        target, start, end = self._target, chunk.char_start, chunk.char_end
        if start is None or end is None or not target.places or chunk.doc_id is None:
            return self._by_text(chunk)
        place, text = target.places[0], self._passage.text
        claimed = list(_overlaps((place.start, place.end), [(start, end)], self._chars))
        if not chunk.text or not text:
            return claimed
        if not claimed:
            return self._as_a_copy(chunk)
        part = text[claimed[0].start : claimed[0].end]
        if len(chunk.text) == end - start and chunk.text.startswith(part, claimed[0].chunk_offset):
            return claimed
        found = self._by_text(chunk)
        wanted = self._passage.letters[slice(*map(self._letters_before, claimed[0].span))]
        is_sliver = not is_convincing(wanted) and len(part) < len(text)
        return claimed if wanted in _folded(chunk.text).letters and (found or is_sliver) else found

    def _letters_before(self, offset: int) -> int:
        return self._passage.letters_before(min(offset, len(self._passage.text)))


def _is_a_statement(passage: FoldedText) -> bool:
    """Whether it has true copies even where no sentence around it is known."""
    wanted = passage.letters
    return stands_alone(wanted) or bool(
        is_convincing(wanted) and _SENTENCE_END.search(passage.text[-5:])
    )


@lru_cache(4096)
def _shared_text(passage_text: str, chunk_text: str) -> list[Held]:
    at = chunk_text.find(passage_text)
    end = at + len(passage_text)
    # The usual case needs no alignment: the passage as it is, between spaces.
    if at >= 0 and not (chunk_text[max(0, at - 1) : at] + chunk_text[end : end + 1]).strip():
        return [Held(0, len(passage_text), at)]
    passage, chunk = _folded(passage_text), _folded(chunk_text)
    if not passage.letters or not chunk.letters:
        return [Held(0, len(passage_text), at)] if at >= 0 else []
    aligner, found = Aligner(passage, chunk), []
    aligned = (
        next(aligner.alignments(), None) if may_share(passage.letters, chunk.letters) else None
    )
    for runs in [aligned] if aligned else filter(aligner.is_unchanged, aligner.meetings()):
        shared = "".join(passage.letters[run.source : run.source_end] for run in runs)
        spans = aligner.spans(runs)
        if len(shared) == len(passage.letters):
            return [Held(0, len(passage_text), spans[0][1][0])]
        # Any sentence may begin or end with a few of the passage's words.
        heading = runs[0].chunk if runs[0].source else 0
        is_cut = runs[-1].source_end < len(passage.letters)
        footer = len(chunk.letters) - runs[-1].chunk_end if is_cut else 0
        is_much = stands_alone(shared) or 2 * len(shared) >= len(passage.letters)
        most = (_LONG_HEADING, HEADING_LETTERS) if is_much else (_SHORT_HEADING, 0)
        written = passage_text[spans[0][0][0] : spans[-1][0][1]].encode(errors="replace")
        sure = len(written) >= _CONVINCING_PART and heading <= most[0] and footer <= most[1]
        found += [Held(*span, at, sure) for span, (at, _) in spans]
    return found


def _overlaps(place: Span, spans: Iterable[Span], chars: int) -> Iterator[Held]:
    before = 0
    for span_start, span_end in spans:
        start, end = max(place[0], span_start), min(place[1], span_end)
        if start < end:
            # Copies of one passage may differ in their markup, and so in length.
            last = chars if end == place[1] else min(chars, end - place[0])
            yield Held(min(start - place[0], last), last, before + start - span_start)
        before += span_end - span_start


def _size(parts: list[Held]) -> int:
    return sum([held.end - held.start for held in parts])


def _is_telling(word: str) -> bool:
    return len(word.encode()) > 3 or word.isdigit()
