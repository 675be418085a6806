"""Lines a trace's chunks up with a question's passages, and checks what the chunks claim."""

import re
from collections.abc import Sequence
from functools import lru_cache
from http import HTTPStatus
from typing import get_args

from msgspec.structs import replace

from ragci.contract import Chunk, Step
from ragci.metrics.holding import Search, SearchInCorpus, SearchWithoutCorpus
from ragci.metrics.locating import Located, Locator
from ragci.model.case import Question, Target
from ragci.model.trace import ChunkText, Match, Observation, Piece, Trace
from ragci.text.names import DocumentNames

_FEW_PLACES = 8
_WORST_FIRST: tuple[ChunkText, ...] = get_args(ChunkText)
_PLACEHOLDER_CHARS = 300
_ERROR_PAGE = re.compile(
    r"^\W*(\w+ )?(not found|access denied)\b|"
    + "|".join(rf"\b{code}\W+{code.phrase}" for code in HTTPStatus if code >= 400),
    re.IGNORECASE,
)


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
            unknown = [name for name in names if name not in self._names.doc_ids]
            is_respelt = any(self._same(name) for name in unknown if name)
        if is_respelt and (respelt := self._with_known_ids(trace)) != trace:
            return self.observe(question, respelt)
        if trace.retrieval is None or question.stale or not targets:
            return Observation(_compact(question, ()), trace)
        pieces: list[Piece] = []
        near_miss = False
        for index, target in enumerate(targets):
            searches = [self._search(option, chunks, located) for option in target.options]
            for number, search in enumerate(searches):
                pieces += [
                    Piece(rank, index, held.start, held.end, held.chunk_offset, number)
                    for rank, held in search.parts()
                ]
            if not near_miss and not any(search.is_mostly_held for search in searches):
                near_miss = any(search.was_rewritten() for search in searches)
        pieces.sort(key=lambda piece: piece.rank)
        match = Match(
            chunk_chars=tuple([each.chars for each in located] if located else _lengths(chunks)),
            target_chars=tuple([target.chars for target in targets]),
            pieces=tuple(pieces),
            impossible=None if pieces or locator else _lacking(targets, chunks),
            chunk_text=chunk_text(targets, chunks, pieces, locator),
            doubtful_ids=self._doubts(targets, chunks, located, pieces),
            near_miss=near_miss,
        )
        return Observation(_compact(question, chunks), trace, match)

    def _search(
        self, target: Target, chunks: Sequence[Chunk], located: Sequence[Located] | None
    ) -> Search:
        if self._locator is None or located is None:
            return SearchWithoutCorpus(target, chunks, self._names)
        return SearchInCorpus(target, chunks, located, self._locator.documents)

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


def _lengths(chunks: Sequence[Chunk]) -> list[int]:
    """Without a corpus, plausible offsets give a chunk's length before it was cleaned."""
    lengths = []
    for chunk in chunks:
        size, start, end = len(chunk.text), chunk.char_start, chunk.char_end
        if start is not None and end is not None and end - start != size:
            size = end - start if not size or size < 2 * (end - start) < 4 * size else size
        lengths.append(size)
    return lengths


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
