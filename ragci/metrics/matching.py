"""Lines a trace's chunks up with a question's passages: by place in the corpus, or else by text."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from http import HTTPStatus
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from ragci.contract import Chunk, Step
from ragci.metrics.locating import Located, Locator, Placement
from ragci.model.case import Question, Target
from ragci.model.trace import ChunkText, Match, Observation, Piece, Trace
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
_SHORT_DOCUMENT = 5000
# In letters. A long one is a summary that a model wrote of the document.
_SHORT_HEADING, _LONG_HEADING = 80, 600
_SHORTEST_SENTENCE, _SENTENCE_REACH = 20, 400
_SENTENCE_END = re.compile(r"[.!?。！？؟।]\W*$")
_NEAR_MISS_SHARE, _STEM_LETTERS = 0.5, 5
_WORST_FIRST: tuple[ChunkText, ...] = get_args(ChunkText)
_PLACEHOLDER_CHARS = 300
_ERROR_PAGE = re.compile(
    r"^\W*(\w+ )?(not found|access denied)\b|"
    + "|".join(rf"\b{code}\W+{code.phrase}" for code in HTTPStatus if code >= 400),
    re.IGNORECASE,
)
_folded = lru_cache(4096)(FoldedText)


class _Held(Struct, frozen=True, gc=False):
    """A part of a passage in a chunk. One that isn't `sure` counts only if others complete it."""

    start: int
    end: int
    chunk_offset: int
    sure: bool = True

    @property
    def span(self) -> Span:
        return self.start, self.end


class Matcher:
    """`locator` is None where there is no corpus."""

    def __init__(self, names: DocumentNames, locator: Locator | None = None) -> None:
        self._names, self._locator = names, locator
        self._same = lru_cache(None)(names.same)

    def observe(self, question: Question, trace: Trace) -> Observation:
        targets, locator = question.targets, self._locator
        chunks = trace.retrieval.all_chunks if trace.retrieval else []
        located = [locator.locate(chunk) for chunk in chunks] if locator else None
        names = [chunk.doc_id for chunk in chunks]
        if located:
            is_respelt = names != [each.doc_id for each in located]
        else:
            is_respelt = any(self._same(name) not in (name, None) for name in names if name)
        if is_respelt and (respelt := self._with_known_ids(trace)) != trace:
            return self.observe(question, respelt)
        if trace.retrieval is None or question.stale or not targets:
            return Observation(_compact(question, ()), trace)
        pieces: list[Piece] = []
        near_miss = False
        for index, target in enumerate(targets):
            searches = [_Search(option, locator) for option in target.options]
            for number, search in enumerate(searches):
                pieces += [
                    Piece(rank, index, held.start, held.end, held.chunk_offset, number)
                    for rank, held in search.held_by(chunks, located, self._names)
                ]
            if not near_miss and not any(search.is_mostly_held for search in searches):
                near_miss = any(search.was_rewritten() for search in searches)
        pieces.sort(key=lambda piece: piece.rank)
        match = Match(
            chunk_chars=tuple([each.chars for each in located] if located else map(_chars, chunks)),
            target_chars=tuple([target.chars for target in targets]),
            pieces=tuple(pieces),
            impossible=None if pieces or locator else _lacking(targets, chunks),
            chunk_text=chunk_text(targets, chunks, pieces, locator),
            doubtful_ids=self._doubts(targets, chunks, located, pieces),
            near_miss=near_miss,
        )
        return Observation(_compact(question, chunks), trace, match)

    def _with_known_ids(self, trace: Trace) -> Trace:
        """The trace with its ids spelt as the corpus spells them, wherever that is certain."""
        if trace.retrieval is None:
            return trace
        steps = [Step(s.query, list(map(self._respelt, s.chunks))) for s in trace.retrieval.steps]
        answer = trace.answer and replace(
            trace.answer, cited_chunks=list(map(self._respelt, trace.answer.cited_chunks))
        )
        return replace(trace, retrieval=replace(trace.retrieval, steps=steps), answer=answer)

    def _respelt(self, chunk: Chunk) -> Chunk:
        if (name := chunk.doc_id) is None:
            return chunk
        same = self._same(name)
        home = self._locator.locate(chunk).doc_id if self._locator else same
        # A copy from a folder outside the corpus keeps its id, which a rule may forbid.
        if home is None or home == name or (home != same and not self._names.may_mean(name, home)):
            return chunk
        return replace(chunk, doc_id=home)

    def _doubts(
        self,
        targets: Sequence[Target],
        chunks: Sequence[Chunk],
        located: Sequence[Located] | None,
        pieces: Sequence[Piece],
    ) -> dict[str, str]:
        """For a missed document, an id that may be its own, where no text can settle that."""
        if len(found := {piece.target for piece in pieces}) == len(targets):
            return {}
        return {
            doc_id: chunk.doc_id
            for index, target in enumerate(targets)
            if index not in found and (doc_id := target.doc_id)
            for at, chunk in enumerate(chunks)
            if chunk.doc_id and chunk.doc_id not in self._names.doc_ids
            if not chunk.text or (located is None and target.passage.is_whole_document)
            if not (located and located[at].doc_id) and self._names.may_mean(chunk.doc_id, doc_id)
        }


class _Search:
    """Looks for one passage, or one alternative to it, in a question's chunks."""

    def __init__(self, target: Target, locator: Locator | None) -> None:
        self._target, self._chars = target, target.chars
        self._documents = locator.documents if locator else {}
        self._passage = _folded(target.passage.text or "")
        self._labelled: dict[str, list[Span]] = {}
        for place in target.places if locator else ():
            self._labelled.setdefault(place.doc_id, []).append((place.start, place.end))
        self._unplaced: list[Chunk] = []
        self.is_mostly_held = False

    def held_by(
        self,
        chunks: Sequence[Chunk],
        located: Sequence[Located] | None,
        names: DocumentNames,
    ) -> list[tuple[int, _Held]]:
        """By rank."""
        target, found, is_whole = self._target, [], False
        home = target.passage.doc_id
        has_text = any(chunk.text for chunk in chunks)
        for rank, chunk in enumerate(chunks, 1):
            if target.passage.is_whole_document:
                parts = self._in_document(chunk, located[rank - 1] if located else None)
            elif has_text and not chunk.text and chunk.char_start is None:
                # Among chunks with text this is an empty page, and not a whole document.
                continue
            elif located:
                parts = self._in_corpus(chunk, located[rank - 1], copies_too=not is_whole)
            elif home is None or chunk.doc_id in (None, home):
                parts = self._by_offsets_or_text(chunk)
            elif is_whole:
                # A second copy would add nothing.
                continue
            elif names.may_mean(chunk.doc_id or "", home):
                parts = self._by_text(chunk)
            else:
                parts = self._as_a_copy(chunk)
            for held in parts:
                found.append((rank, held))
                is_whole = is_whole or (held.sure and held.end - held.start == self._chars)
        if not is_whole and any(not held.sure for _, held in found):
            marks = [m.span() for m in re.finditer(r"[\W_]+", self._passage.shown)]
            if union_length([*marks, *(held.span for _, held in found)]) >= self._chars:
                found = [(rank, replace(held, sure=True)) for rank, held in found]
        found = [(rank, held) for rank, held in found if held.sure]
        self.is_mostly_held = is_whole or (
            2 * union_length(held.span for _, held in found) >= self._chars
        )
        return found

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

    def _in_document(self, chunk: Chunk, located: Located | None) -> list[_Held]:
        home = self._target.doc_id
        if located is None:
            return [_Held(0, 0, 0)] if chunk.doc_id == home else []
        spans = next((p.spans for p in located.placements if p.doc_id == home), ())
        if not spans and located.doc_id == home:
            spans = ((0, len(chunk.text)),)
        return [_Held(min(start, self._chars), min(end, self._chars), 0) for start, end in spans]

    def _in_corpus(self, chunk: Chunk, located: Located, copies_too: bool) -> list[_Held]:
        best: list[_Held] = []
        for placement in located.placements:
            if placement.doc_id not in self._labelled and not self._may_be_in(
                placement, copies_too
            ):
                continue
            for place in self._places_near(placement, copies_too):
                held = list(_overlaps(place, placement.spans, self._chars))
                best = max(best, held, key=_size)
                if _size(best) == self._chars:
                    return best
        if best or (located.placements and not located.rest) or not chunk.text:
            return best
        is_placed = located.placements and located.rest <= HEADING_LETTERS
        if is_placed or located.doc_id not in (None, self._target.doc_id):
            return self._as_a_copy(chunk)
        return self._by_text(chunk)

    def _may_be_in(self, placement: Placement, copies_too: bool) -> bool:
        """A quick test for a short document, which most chunks of a large corpus come from."""
        document = self._documents[placement.doc_id]
        if len(document.text) > _SHORT_DOCUMENT or not copies_too:
            return copies_too
        return self._passage.letters in document.letters

    def _places_near(self, placement: Placement, copies_too: bool) -> Iterator[Span]:
        """The labelled places that the chunk may touch, and then the true copies."""
        start, end = placement.spans[0][0], placement.spans[-1][1]
        labelled = self._labelled.get(placement.doc_id, [])
        first = bisect_right(labelled, start, key=lambda span: span[1])
        yield from (span for span in labelled[first : first + _FEW_PLACES] if span[0] < end)
        document, passage = self._documents[placement.doc_id], self._passage
        size = len(passage.letters)
        if not copies_too or not size:
            return
        low, high = document.letters_around(start, end)
        for at in occurrences(document.letters, passage.letters, max(0, low - size), high + size):
            needle, (offset, _) = self._needle
            before = at - needle.letters_before(offset)
            if before >= 0 and cleaned_copies(
                document, needle, (before, before + len(needle.letters))
            ):
                yield from cleaned_copies(document, passage, (at, at + size))

    @cached_property
    def _needle(self) -> tuple[FoldedText, Span]:
        """The text that tells this passage from any other, and where the passage is in it."""
        passage = self._passage
        if not self._documents or not self._is_short:
            return passage, (0, len(passage.text))
        place = self._target.places[0]
        origin = max(0, place.start - _SENTENCE_REACH)
        text = self._documents[place.doc_id].text[origin : place.end + _SENTENCE_REACH]
        start, end = place.start - origin, place.end - origin
        touched = [
            at
            for s in sentence_spans(text, _SHORTEST_SENTENCE)
            if s[0] < end and start < s[1]
            for at in s
        ]
        first, last = min([start, *touched]), max([end, *touched])
        return FoldedText(text[first:last]), (start - first, end - first)

    @property
    def _is_short(self) -> bool:
        wanted = self._passage.letters
        if not self._documents and _SENTENCE_END.search(self._passage.text[-5:]):
            return not is_convincing(wanted)
        return not stands_alone(wanted)

    def _by_offsets_or_text(self, chunk: Chunk) -> list[_Held]:
        """Without a corpus. Offsets count only as far as the two texts bear them out."""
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

    def _as_a_copy(self, chunk: Chunk) -> list[_Held]:
        """Elsewhere, a part of the passage may begin a sentence that goes on otherwise."""
        if not may_share(self._passage.letters, _folded(chunk.text).letters):
            return []
        if self._is_short and not self._documents:
            return []
        found = self._held_text(chunk)
        return found if _size(found) == self._chars else [replace(h, sure=False) for h in found]

    def _by_text(self, chunk: Chunk) -> list[_Held]:
        found = self._held_text(chunk) if chunk.text and self._passage.text else []
        if chunk.text and not any(held.sure for held in found):
            self._unplaced.append(chunk)
        return found

    def _held_text(self, chunk: Chunk) -> list[_Held]:
        needle, (start, end) = self._needle
        size = end - start
        return [
            _Held(
                (max(held.start, start) - start) * self._chars // size,
                (min(held.end, end) - start) * self._chars // size,
                held.chunk_offset + max(0, start - held.start),
                held.sure,
            )
            for held in _shared_text(needle.text, chunk.text)
            if held.start < end and start < held.end
        ]


@lru_cache(4096)
def _shared_text(passage_text: str, chunk_text: str) -> list[_Held]:
    passage, chunk = _folded(passage_text), _folded(chunk_text)
    if not passage.letters or not chunk.letters:
        at = chunk_text.find(passage_text)
        return [_Held(0, len(passage_text), at)] if at >= 0 else []
    aligner, found = Aligner(passage, chunk), []
    aligned = (
        next(aligner.alignments(), None) if may_share(passage.letters, chunk.letters) else None
    )
    for runs in [aligned] if aligned else filter(aligner.is_unchanged, aligner.meetings()):
        shared = "".join(passage.letters[run.source : run.source_end] for run in runs)
        spans = aligner.spans(runs)
        if len(shared) == len(passage.letters):
            return [_Held(0, len(passage_text), spans[0][1][0])]
        # Any sentence may begin or end with a few of the passage's words.
        heading = runs[0].chunk if runs[0].source else 0
        is_cut = runs[-1].source_end < len(passage.letters)
        footer = len(chunk.letters) - runs[-1].chunk_end if is_cut else 0
        is_much = stands_alone(shared) or 2 * len(shared) >= len(passage.letters)
        most = (_LONG_HEADING, HEADING_LETTERS) if is_much else (_SHORT_HEADING, 0)
        sure = is_convincing(shared) and heading <= most[0] and footer <= most[1]
        found += [_Held(*span, at, sure) for span, (at, _) in spans]
    return found


def _overlaps(place: Span, spans: Iterable[Span], chars: int) -> Iterator[_Held]:
    before = 0
    for span_start, span_end in spans:
        start, end = max(place[0], span_start), min(place[1], span_end)
        if start < end:
            # Copies of one passage may differ in their markup, and so in length.
            last = chars if end == place[1] else min(chars, end - place[0])
            yield _Held(min(start - place[0], last), last, before + start - span_start)
        before += span_end - span_start


def _size(parts: list[_Held]) -> int:
    return sum([held.end - held.start for held in parts])


def _is_telling(word: str) -> bool:
    return len(word.encode()) > 3 or word.isdigit()


def _chars(chunk: Chunk) -> int:
    """Without a corpus, plausible offsets give a chunk's length before it was cleaned."""
    size, start, end = len(chunk.text), chunk.char_start, chunk.char_end
    if start is None or end is None:
        return size
    return end - start if not size or size < 2 * (end - start) < 4 * size else size


def _compact(question: Question, chunks: Sequence[Chunk]) -> Question:
    """For storing: of a passage's many copies, the first few and one in each retrieved document."""
    if all(len(t.places) <= _FEW_PLACES and not t.alternatives for t in question.targets):
        return question
    retrieved = {chunk.doc_id for chunk in chunks}

    def compact(target: Target) -> Target:
        first, rest = target.places[:_FEW_PLACES], target.places[_FEW_PLACES:]
        others = {place.doc_id: place for place in rest if place.doc_id in retrieved}
        alternatives = tuple(map(compact, target.alternatives))
        return Target(target.passage, (*first, *others.values()), alternatives)

    return replace(question, targets=tuple(map(compact, question.targets)))


def _lacking(targets: Sequence[Target], chunks: Sequence[Chunk]) -> str | None:
    def comparable(target: Target, chunk: Chunk) -> bool:
        if target.passage.is_whole_document:
            return chunk.doc_id is not None
        by_offsets = target.places and None not in (chunk.doc_id, chunk.char_start, chunk.char_end)
        return bool(by_offsets or (target.passage.text and chunk.text))

    options = (option for target in targets for option in target.options)
    if not chunks or any(comparable(option, chunk) for option in options for chunk in chunks):
        return None
    return "the chunks lack the doc_id, text or offsets that the labels use; set corpus.path"


def chunk_text(
    targets: Sequence[Target],
    chunks: Sequence[Chunk],
    pieces: Sequence[Piece],
    locator: Locator | None,
) -> ChunkText | None:
    """What the chunks that were credited by id or offsets really hold; the worst passage counts."""
    best: dict[int, int] = {}
    for piece in pieces:
        option = targets[piece.target].options[piece.option]
        level = _WORST_FIRST.index(_text_of(option, chunks[piece.rank - 1], chunks, locator))
        best[piece.target] = max(level, best.get(piece.target, 0))
    return _WORST_FIRST[min(best.values())] if best else None


def _text_of(
    target: Target, chunk: Chunk, chunks: Sequence[Chunk], locator: Locator | None
) -> ChunkText:
    if not chunk.text or chunk.text.isspace():
        return "none"
    if target.passage.text or (locator and locator.locate(chunk).placements):
        return "own"
    likeness = locator.likeness(chunk.text, target.places[0].doc_id) if locator else "unchecked"
    return "none" if likeness != "own" and _is_placeholder(chunk, chunks) else likeness


def _is_placeholder(chunk: Chunk, chunks: Sequence[Chunk]) -> bool:
    """An error page, or a text that stands in for several documents."""
    sharing = len({other.doc_id for other in chunks if other.text == chunk.text})
    if len(chunk.text) > _PLACEHOLDER_CHARS:
        return sharing > 2 and all(other.text == chunk.text for other in chunks)
    return sharing > 1 or _ERROR_PAGE.search(chunk.text) is not None
