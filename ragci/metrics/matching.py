"""Lines a trace's chunks up with a question's passages. Text is the truth; offsets are a hint."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from ragci.contract import Chunk
from ragci.metrics.chunks import Texts, chunk_text, with_known_ids
from ragci.model.case import Place, Question, Target
from ragci.model.trace import Match, Observation, Piece, Trace
from ragci.text.folding import FoldedText, fold
from ragci.text.locate import (
    CONVINCING_BYTES,
    Overlap,
    Span,
    copies,
    folded_copies,
    holds,
    overlaps,
    union_length,
)
from ragci.text.names import DocumentIds

_FEW_PLACES = 8
_NEIGHBOURING_CHARS = 8


@dataclass(frozen=True)
class Matcher:
    ids: DocumentIds
    texts: Texts | None = None
    """The documents that hold passages. None where there is no corpus."""
    in_corpus: Callable[[str], bool] = lambda folded: False
    """Whether any document holds this folded text."""

    def observe(self, question: Question, trace: Trace) -> Observation:
        texts = self.texts
        trace, doubts = with_known_ids(question, trace, self.ids, texts)
        if trace.retrieval is None or question.stale or not question.targets:
            return Observation(_compact(question, ()), trace)
        chunks, targets = trace.retrieval.all_chunks, question.targets
        lengths = tuple(map(_length, targets))
        coincidences: list[Chunk] = []
        pieces = [
            piece
            for index, target in enumerate(targets)
            for piece in self._pieces(index, target, lengths[index], chunks, coincidences)
        ]
        pieces.sort(key=lambda piece: piece.rank)
        for piece in pieces if doubts else ():
            doubts.pop(targets[piece.target].passage.doc_id or "", None)
        match = Match(
            tuple([len(chunk.text) or _chars_of_textless(chunk, texts) for chunk in chunks]),
            lengths,
            tuple(pieces),
            None if pieces or texts is not None else _lacking(targets, chunks),
            chunk_text(targets, chunks, pieces, texts),
            bool(coincidences),
            doubts,
        )
        return Observation(_compact(question, chunks), trace, match)

    def _pieces(
        self,
        index: int,
        target: Target,
        length: int,
        chunks: Sequence[Chunk],
        coincidences: list[Chunk],
    ) -> list[Piece]:
        doc_id = target.passage.doc_id
        sure: list[Piece] = []
        doubtful: list[Piece] = []
        for rank, chunk in enumerate(chunks, 1):
            if doc_id is not None and chunk.doc_id is not None and chunk.doc_id != doc_id:
                continue
            shared = _by_position(target, length, chunk, self.texts)
            if shared is None:
                shared = _by_text(target, length, chunk)
                if shared and self._is_in_its_document(target, chunk):
                    continue
                if shared and self._is_coincidence(target, chunk, shared[0]):
                    coincidences.append(chunk)
                    continue
            for found in shared:
                piece = Piece(rank, index, found.start, found.end, found.chunk_offset)
                (sure if found.convincing else doubtful).append(piece)
        if doubtful:
            # A few shared letters prove nothing alone, but do where they complete the passage.
            text = target.passage.text or ""
            spans = [(piece.start, piece.end) for piece in sure + doubtful]
            spaces = [(at, at + 1) for at, letter in enumerate(text) if letter.isspace()]
            if union_length(spans + spaces) >= length:
                return sure + doubtful
        return sure

    def _is_in_its_document(self, target: Target, chunk: Chunk) -> bool:
        """Such a chunk was located already, and it stands somewhere else than the passage."""
        homes = _homes(target, target.places, self.texts) if self.texts else {}
        folded = fold(chunk.text)
        return any(folded in home.folded for home in homes.values())

    def _is_coincidence(self, target: Target, chunk: Chunk, shared: Overlap) -> bool:
        """Whether a chunk has the passage's words, but comes from another place."""
        text = target.passage.text or ""
        is_short = len(text.encode()) < CONVINCING_BYTES and shared.convincing
        if self.texts is None:
            return is_short and not _holds_as_words(chunk.text, text)
        if is_short and not _holds_with_neighbours(chunk.text, target.places, self.texts):
            return True
        return chunk.doc_id is None and shared.convincing and self.in_corpus(fold(chunk.text))


def _holds_as_words(text: str, quote: str) -> bool:
    letters = r"\s*".join(map(re.escape, "".join(quote.split())))
    opening = "(?<![A-Za-z0-9])" if quote.strip()[:1].isalnum() else ""
    closing = "(?![0-9])" if quote.strip()[-1:].isdigit() else ""
    return not quote.isascii() or re.search(opening + letters + closing, text) is not None


def _holds_with_neighbours(text: str, places: Sequence[Place], texts: Texts) -> bool:
    """Whether the text holds a passage together with what stands before or after it."""
    letters, reach = FoldedText(text).letters, _NEIGHBOURING_CHARS
    for place in places:
        document = texts[place.doc_id].text
        before = FoldedText(document[max(0, place.start - reach) : place.end]).letters
        after = FoldedText(document[place.start : place.end + reach]).letters
        alone = FoldedText(document[place.start : place.end]).letters
        if any(side in letters for side in {before, after} - {alone} or {alone}):
            return True
    return False


def _compact(question: Question, chunks: Sequence[Chunk]) -> Question:
    """For storing: of a passage's many copies, the first few and one in each retrieved document."""
    if all(len(target.places) <= _FEW_PLACES for target in question.targets):
        return question
    retrieved, targets = {chunk.doc_id for chunk in chunks}, []
    for target in question.targets:
        first, rest = target.places[:_FEW_PLACES], target.places[_FEW_PLACES:]
        others = {place.doc_id: place for place in rest if place.doc_id in retrieved}
        targets.append(replace(target, places=(*first, *others.values())))
    return replace(question, targets=tuple(targets))


def _lacking(targets: Sequence[Target], chunks: Sequence[Chunk]) -> str | None:
    def comparable(target: Target, chunk: Chunk) -> bool:
        if target.passage.is_whole_document:
            return chunk.doc_id is not None
        by_offsets = target.places and chunk.doc_id is not None and _offsets(chunk)
        return bool(by_offsets or (target.passage.text and chunk.text))

    if not chunks or any(comparable(target, chunk) for target in targets for chunk in chunks):
        return None
    return "the chunks lack the doc_id, text or offsets that the labels use; set corpus.path"


def _length(target: Target) -> int:
    if target.places:
        return target.places[0].end - target.places[0].start
    return len(target.passage.text or "")


def _offsets(chunk: Chunk) -> Span | None:
    start, end = chunk.char_start, chunk.char_end
    return None if start is None or end is None else (start, end)


def _chars_of_textless(chunk: Chunk, texts: Texts | None) -> int:
    if span := _offsets(chunk):
        return span[1] - span[0]
    document = texts.get(chunk.doc_id or "") if texts else None
    return len(document.text) if document else 0


def _by_position(
    target: Target, length: int, chunk: Chunk, texts: Texts | None
) -> list[Overlap] | None:
    """None where the chunk can't be placed, as when it gained a heading or lost its markup."""
    if target.passage.is_whole_document:
        return _in_whole_document(target, chunk, texts)
    if texts is None:
        span = _offsets(chunk)
        if span and target.places and chunk.doc_id is not None:
            return list(_shared(target.places[0], span, length))
        return None
    places: Sequence[Place] = target.places
    if target.passage.doc_id is None:
        places = [place for place in places if place.doc_id == chunk.doc_id] or places
    homes = _homes(target, places, texts)
    found = [
        overlap
        for place in (places if len(places) <= _FEW_PLACES else _touched(places, homes, chunk))
        for span in _spans_near(homes[place.doc_id], place, chunk)
        for overlap in _shared(place, span, length)
    ]
    if found:
        return [max(found, key=lambda overlap: overlap.end - overlap.start)]
    return [] if any(_true_offsets(home, chunk) for home in homes.values()) else None


def _homes(target: Target, places: Sequence[Place], texts: Texts) -> Texts:
    in_one = target.passage.doc_id is not None
    return {place.doc_id: texts[place.doc_id] for place in (places[:1] if in_one else places)}


def _touched(places: Sequence[Place], homes: Texts, chunk: Chunk) -> list[Place]:
    """Of a passage's many copies, a few that the chunk overlaps. It is located only once."""
    spans = {}
    for doc_id, home in homes.items():
        span = _true_offsets(home, chunk)
        if found := [span] if span else copies(home, chunk.text):
            spans[doc_id] = found
    if not spans:
        return []
    if len(homes) == 1:
        earliest = min(start for start, _ in spans[places[0].doc_id])
        places = places[bisect_right(places, earliest, key=lambda place: place.end) :]
    touched = (
        place
        for place in places
        if any(
            start < place.end and place.start < end for start, end in spans.get(place.doc_id, ())
        )
    )
    return list(islice(touched, _FEW_PLACES))


def _true_offsets(document: FoldedText, chunk: Chunk) -> Span | None:
    span = _offsets(chunk)
    if not chunk.text:
        return None if chunk.doc_id is None else span or (0, len(document.text))
    return span if span and holds(document.text, *span, chunk.text) else None


def _spans_near(document: FoldedText, place: Place, chunk: Chunk) -> list[Span]:
    if not chunk.text and chunk.doc_id != place.doc_id:
        return []
    if span := _true_offsets(document, chunk):
        return [span]
    near = copies(document, chunk.text, (place.start, place.end))
    if near and (hint := chunk.char_start) is not None:
        everywhere = folded_copies(document, chunk.text)
        return [min(near + everywhere, key=lambda span: abs(span[0] - hint))]
    return near


def _shared(place: Place, span: Span, length: int) -> Iterator[Overlap]:
    start, end = max(place.start, span[0]), min(place.end, span[1])
    if start < end:
        # Copies of one passage may differ in their whitespace, and so in length.
        last = length if end == place.end else min(length, end - place.start)
        yield Overlap(min(start - place.start, last), last, start - span[0], True)


def _by_text(target: Target, length: int, chunk: Chunk) -> list[Overlap]:
    text = target.passage.text or ""
    return [
        found._replace(start=found.start * length // len(text), end=found.end * length // len(text))
        for found in overlaps(FoldedText(text), FoldedText(chunk.text))
    ]


def _in_whole_document(target: Target, chunk: Chunk, texts: Texts | None) -> list[Overlap]:
    if texts is None:
        return [] if chunk.doc_id is None else [Overlap(0, 0, 0, True)]
    document = texts[target.places[0].doc_id]
    span = _true_offsets(document, chunk) or next(iter(copies(document, chunk.text)), None)
    if span is None and chunk.doc_id is None:
        return []
    start, end = span or (0, len(chunk.text))
    return [Overlap(min(start, len(document.text)), min(end, len(document.text)), 0, True)]
