"""Finds the parts of one passage that a question's chunks hold.

A chunk that has a place in the corpus holds what that place shares with the passage, or with a true
copy of it. Any other chunk is lined up with the passage's text.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ragci.contract import Chunk
from ragci.metrics.locating import Located, Placement
from ragci.model.case import Target
from ragci.text import aligning
from ragci.text.aligning import HEADING_LETTERS, is_convincing, stands_alone
from ragci.text.folding import FoldedText, Span, letters_as_written
from ragci.text.locate import copy_at, union_length
from ragci.text.names import DocumentNames
from ragci.text.tokens import sentence_spans, words

FEW_PLACES = 8
# In bytes, with spaces: a shorter part of a passage is shared by chance.
_CONVINCING_PART = 20
# In letters. A long one is a summary that a model wrote of the document.
_SHORT_HEADING, _LONG_HEADING = 80, 600
_SHORTEST_SENTENCE, _SENTENCE_REACH = 20, 400
_SENTENCE_END = re.compile(r"[.!?。！？؟।]\W*$")
_NEAR_MISS_SHARE, _STEM_LETTERS = 0.5, 5
_folded = lru_cache(4096)(FoldedText)


class Held(Struct, frozen=True, gc=False):
    """A part of a passage in a chunk."""

    start: int
    end: int
    chunk_offset: int
    needs: Literal["the passage", "a copy"] | None = None
    """A part that may be shared by chance counts only if others complete this with it."""


class Search:
    """Looks for one passage, or one alternative to it. `documents` is None with no corpus."""

    def __init__(
        self, target: Target, names: DocumentNames, documents: Mapping[str, FoldedText] | None
    ) -> None:
        self._target, self._names, self._documents = target, names, documents
        self._chars = target.chars
        self._home = target.doc_id
        self._passage = FoldedText(target.passage.text or "")
        self._labelled: dict[str, list[Span]] = {}
        """By document, the passage's places in order."""
        for place in target.places:
            self._labelled.setdefault(place.doc_id, []).append((place.start, place.end))
        self.unmatched: list[Chunk] = []
        """The chunks that may be rewritten versions of the passage."""

    def parts(self, chunks: Sequence[Chunk], located: Sequence[Located]) -> list[tuple[int, Held]]:
        """Each with its chunk's rank."""
        if self._target.passage.is_whole_document:
            return list(self._of_the_document(located))
        found = []
        is_whole = False
        homes = {None, self._home, *self._labelled}
        for rank, (chunk, place) in enumerate(zip(chunks, located, strict=True), 1):
            # A second copy would add nothing.
            if is_whole and place.doc_id not in homes:
                continue
            # Among chunks with text, one without is an empty page and not a whole document.
            if not chunk.text and chunk.char_start is None and any(c.text for c in chunks):
                continue
            for held in self._in_chunk(chunk, place, copies_too=not is_whole):
                found.append((rank, held))
                is_whole = is_whole or (not held.needs and held.end - held.start == self._chars)
        needed = {held.needs for _, held in found if held.needs and not is_whole}
        met = {None, *(need for need in needed if self._is_complete(found, need))}
        return [(rank, held) for rank, held in found if held.needs in met]

    def _is_complete(self, found: list[tuple[int, Held]], need: str) -> bool:
        """Parts that make the whole passage, or a whole copy of it, are no coincidence."""
        spans = [mark.span() for mark in re.finditer(r"[\W_]+", self._passage.shown)]
        spans += [(h.start, h.end) for _, h in found if (h.needs or "the passage") == need]
        return union_length(spans) >= self._chars

    def was_rewritten(self) -> bool:
        """Whether a chunk that isn't the corpus's has most of the words, and no other figure."""
        wanted = words(self._needle[0].shown)
        telling = (word for word in wanted if len(word.encode()) > 3 or word.isdigit())
        stems = {letters_as_written(word)[:_STEM_LETTERS] for word in telling}
        if len(stems) <= 2:
            return False
        ours = set(re.findall(r"\d+", self._passage.shown))
        for text in (_folded(chunk.text) for chunk in self.unmatched):
            if sum(stem in text.letters for stem in stems) >= _NEAR_MISS_SHARE * len(stems):
                theirs = set(re.findall(r"\d+", text.shown))
                if ours <= theirs or theirs <= ours:
                    return True
        return False

    def _of_the_document(self, located: Sequence[Located]) -> Iterator[tuple[int, Held]]:
        for rank, place in enumerate(located, 1):
            spans = next((p.spans for p in place.placements if p.doc_id == self._home), ())
            if not spans and place.doc_id == self._home:
                spans = ((0, place.chars),)
            for start, end in spans:
                yield rank, Held(min(start, self._chars), min(end, self._chars), 0)

    def _in_chunk(self, chunk: Chunk, located: Located, copies_too: bool) -> list[Held]:
        """By its place if that tells, and else by its offsets or its text."""
        best: list[Held] = []
        for placement in located.placements:
            labelled = self._labelled.get(placement.doc_id, [])
            first = bisect_right(labelled, placement.spans[0][0], key=lambda span: span[1])
            copies = self._copies_near(placement) if copies_too else ()
            for place in chain(labelled[first : first + FEW_PLACES], copies):
                best = max(best, list(_overlaps(place, placement.spans, self._chars)), key=_size)
                if _size(best) == self._chars:
                    return best
        if best or (located.placements and not located.rest):
            return best
        if located.placements and located.rest <= HEADING_LETTERS:
            return self._as_a_copy(chunk)
        name, home = located.doc_id, self._home
        if name is None or home is None:
            return self._by_text(chunk)
        if self._documents is None and name == home:
            return self._by_offsets(chunk)
        if name == home or (self._documents is None and self._names.may_mean(name, home)):
            return self._by_text(chunk)
        return self._as_a_copy(chunk)

    def _copies_near(self, placement: Placement) -> Iterator[Span]:
        """The true copies of the passage that may reach into this place of the corpus."""
        assert self._documents is not None
        needle, (offset, _) = self._needle
        reach = 2 * len(needle.text)
        origin = max(0, placement.spans[0][0] - reach)
        end = placement.spans[-1][1] + reach
        nearby = _folded(self._documents[placement.doc_id].text[origin:end])
        for at in aligning.occurrences(nearby.letters, needle.letters):
            span = copy_at(nearby, self._passage, at + needle.letters_before(offset))
            if span and copy_at(nearby, needle, at):
                yield origin + span[0], origin + span[1]

    def _by_offsets(self, chunk: Chunk) -> list[Held]:
        """With no corpus, offsets count as far as the two texts bear them out."""
        places, start, end = self._target.places, chunk.char_start, chunk.char_end
        if start is None or end is None or not places:
            return self._by_text(chunk)
        claimed = list(_overlaps((places[0].start, places[0].end), [(start, end)], self._chars))
        if not chunk.text or not self._passage.text:
            return claimed
        if not claimed:
            return self._as_a_copy(chunk)
        [held] = claimed
        passage = self._passage
        part = passage.text[held.start : held.end]
        if len(chunk.text) == end - start and chunk.text.startswith(part, held.chunk_offset):
            return claimed
        found = self._by_text(chunk)
        first, last = map(passage.letters_before, (held.start, held.end))
        wanted = passage.letters[first:last]
        is_sliver = not is_convincing(wanted) and part != passage.text
        is_borne_out = wanted in _folded(chunk.text).letters and (found or is_sliver)
        return claimed if is_borne_out else found

    def _by_text(self, chunk: Chunk) -> list[Held]:
        """For a chunk that is, or may be, from the passage's own document."""
        found = self._shared_with(chunk)
        if chunk.text and all(held.needs for held in found):
            self.unmatched.append(chunk)
        return found

    def _as_a_copy(self, chunk: Chunk) -> list[Held]:
        """Elsewhere, a part of the passage may begin a sentence that goes on otherwise."""
        wanted = self._passage.letters
        if not aligning.may_share(wanted, _folded(chunk.text).letters):
            return []
        # With no corpus the sentence around a short passage isn't known, unless it is one itself.
        is_a_sentence = is_convincing(wanted) and _SENTENCE_END.search(self._passage.text[-5:])
        if self._documents is None and not (stands_alone(wanted) or is_a_sentence):
            return []
        found = self._shared_with(chunk)
        return found if _size(found) == self._chars else [replace(h, needs="a copy") for h in found]

    def _shared_with(self, chunk: Chunk) -> list[Held]:
        """What the chunk has of the needle, as far as that is the passage."""
        needle, (start, end) = self._needle
        return [
            Held(
                (max(held.start, start) - start) * self._chars // (end - start),
                (min(held.end, end) - start) * self._chars // (end - start),
                held.chunk_offset + max(0, start - held.start),
                held.needs,
            )
            for held in _shared_text(needle.text, chunk.text)
            if held.start < end and start < held.end
        ]

    @cached_property
    def _needle(self) -> tuple[FoldedText, Span]:
        """The text that tells the passage from any other, and where the passage is in it.

        A short passage goes with its sentence.
        """
        if self._documents is None or stands_alone(self._passage.letters):
            return self._passage, (0, len(self._passage.text))
        place = self._target.places[0]
        origin = max(0, place.start - _SENTENCE_REACH)
        text = self._documents[place.doc_id].text[origin : place.end + _SENTENCE_REACH]
        start, end = place.start - origin, place.end - origin
        first, last = start, end
        for sentence_start, sentence_end in sentence_spans(text, _SHORTEST_SENTENCE):
            if sentence_start < end and start < sentence_end:
                first, last = min(first, sentence_start), max(last, sentence_end)
        return FoldedText(text[first:last]), (start - first, end - first)


@lru_cache(4096)
def _shared_text(passage_text: str, chunk_text: str) -> list[Held]:
    """What a chunk has of a passage, judged by the two texts alone."""
    at = chunk_text.find(passage_text)
    end = at + len(passage_text)
    passage, chunk = _folded(passage_text), _folded(chunk_text)
    # The usual case needs no alignment: the passage as it is, between spaces.
    beside = chunk_text[max(0, at - 1) : at] + chunk_text[end : end + 1]
    if at >= 0 and (not beside.strip() or not passage.letters):
        return [Held(0, len(passage_text), at)]
    aligned = None
    if aligning.may_share(passage.letters, chunk.letters):
        aligned = next(aligning.align(passage, chunk), None)
    found = []
    for each in [aligned] if aligned else aligning.slivers(passage, chunk):
        shared = "".join(passage.letters[run.source : run.ends[0]] for run in each.runs)
        spans, first = each.spans(), each.runs[0]
        marks = passage.offset_of(first.source) - spans[0][0]
        offset = max(0, chunk.offset_of(first.chunk) - marks)
        if shared == passage.letters:
            return [Held(0, len(passage_text), offset)]
        # Any sentence may begin or end with a few of the passage's words.
        heading = first.chunk if first.source else 0
        in_passage, in_chunk = each.runs[-1].ends
        footer = len(chunk.letters) - in_chunk if in_passage < len(passage.letters) else 0
        if stands_alone(shared) or 2 * len(shared) >= len(passage.letters):
            is_sure = heading <= _LONG_HEADING and footer <= HEADING_LETTERS
        else:
            is_sure = heading <= _SHORT_HEADING and not footer
        written = passage_text[spans[0][0] : spans[-1][1]].encode(errors="replace")
        is_sure = is_sure and len(written) >= _CONVINCING_PART
        found += [
            Held(start, end, offset + union_length(spans[:at]), None if is_sure else "the passage")
            for at, (start, end) in enumerate(spans)
        ]
    return found


def _overlaps(place: Span, spans: Iterable[Span], chars: int) -> Iterator[Held]:
    """The parts of the passage at `place` that a chunk made of these spans holds."""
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
