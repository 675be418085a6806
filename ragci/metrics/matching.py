"""Lines a trace's chunks up with a question's passages, and checks what the chunks claim."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import get_args

from msgspec.structs import replace

from ragci.contract import Chunk, Step
from ragci.metrics.holding import FEW_PLACES, Search
from ragci.metrics.locating import Located, Locator
from ragci.metrics.retrieval import covered_share
from ragci.model.case import Question, Target
from ragci.model.trace import ChunkText, Match, Observation, Piece, Trace
from ragci.text.names import DocumentNames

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
        self._locate = locator.locate if locator else self._as_claimed

    def observe(self, question: Question, trace: Trace) -> Observation:
        chunks = trace.retrieval.all_chunks if trace.retrieval else []
        located = list(map(self._locate, chunks))
        if [chunk.doc_id for chunk in chunks] != [each.doc_id for each in located]:
            respelt = self._with_known_ids(trace)
            if respelt != trace:
                return self.observe(question, respelt)
        if trace.retrieval is None or question.stale or not question.targets:
            return Observation(_compact(question, ()), trace)
        match = self._match(question.targets, chunks, located)
        return Observation(_compact(question, chunks), trace, match)

    def _match(
        self, targets: Sequence[Target], chunks: list[Chunk], located: list[Located]
    ) -> Match:
        """`chunk_text` is that of the best chunk of the worst passage."""
        pieces: list[Piece] = []
        texts: list[ChunkText] = []
        doubts: dict[str, str] = {}
        near_miss = False
        documents = self._locator.documents if self._locator else None
        for index, target in enumerate(targets):
            searches = [Search(option, self._names, documents) for option in target.options]
            found = [
                Piece(rank, index, held.start, held.end, held.chunk_offset, option)
                for option, search in enumerate(searches)
                for rank, held in search.parts(chunks, located)
            ]
            pieces += found
            if found:
                held = (self._text_of(target.options[p.option], p.rank, chunks) for p in found)
                texts.append(max(held, key=_WORST_FIRST.index))
            elif target.doc_id and (spelling := self._unsettled_id(target, chunks, located)):
                doubts[target.doc_id] = spelling
            unmatched = [search for search in searches if search.unmatched]
            if unmatched and not near_miss and covered_share(targets, index, found) < 0.5:
                near_miss = any(search.was_rewritten() for search in unmatched)
        return Match(
            chunk_chars=tuple([each.chars for each in located]),
            target_chars=tuple([target.chars for target in targets]),
            pieces=tuple(sorted(pieces, key=lambda piece: piece.rank)),
            impossible=None if pieces or self._locator else _lacking(targets, chunks),
            chunk_text=min(texts, key=_WORST_FIRST.index, default=None),
            doubtful_ids=doubts,
            near_miss=near_miss,
        )

    def _as_claimed(self, chunk: Chunk) -> Located:
        """With no corpus, plausible offsets give a chunk's length before it was cleaned."""
        size, start, end = len(chunk.text), chunk.char_start, chunk.char_end
        if start is not None and end is not None:
            is_plausible = not size or size / 2 < end - start < 2 * size
            size = end - start if is_plausible else size
        return Located(chunk.doc_id and (self._names.same(chunk.doc_id) or chunk.doc_id), size)

    def _with_known_ids(self, trace: Trace) -> Trace:
        """The trace with its ids spelt as the corpus spells them, wherever that is certain."""
        assert trace.retrieval is not None
        steps = [Step(s.query, list(map(self._respelt, s.chunks))) for s in trace.retrieval.steps]
        answer = trace.answer and replace(
            trace.answer, cited_chunks=list(map(self._respelt, trace.answer.cited_chunks))
        )
        return replace(trace, retrieval=replace(trace.retrieval, steps=steps), answer=answer)

    def _respelt(self, chunk: Chunk) -> Chunk:
        name, home = chunk.doc_id, self._locate(chunk).doc_id
        if not name or not home:
            return chunk
        # A copy from a folder outside the corpus keeps its id, which a rule may forbid.
        is_certain = home == self._names.same(name) or self._names.may_mean(name, home)
        return replace(chunk, doc_id=home) if is_certain else chunk

    def _unsettled_id(self, target: Target, chunks: list[Chunk], located: list[Located]) -> str:
        """For a missed document, an id that may be its own, where no text can settle that."""
        has_no_text = self._locator is None and target.passage.is_whole_document
        for chunk, place in zip(chunks, located, strict=True):
            is_open = (has_no_text or not chunk.text) and place.doc_id not in self._names.doc_ids
            if is_open and chunk.doc_id and self._names.may_mean(chunk.doc_id, target.doc_id or ""):
                return chunk.doc_id
        return ""

    def _text_of(self, target: Target, rank: int, chunks: list[Chunk]) -> ChunkText:
        """What a chunk really holds that may have been credited by its id or offsets."""
        chunk, locator = chunks[rank - 1], self._locator
        if not chunk.text or chunk.text.isspace():
            return "none"
        if target.passage.text or self._locate(chunk).placements:
            return "own"
        likeness = locator.likeness(chunk.text, target.places[0].doc_id) if locator else "unchecked"
        return "none" if likeness != "own" and _is_placeholder(chunk, chunks) else likeness


def _is_placeholder(chunk: Chunk, chunks: Sequence[Chunk]) -> bool:
    """An error page, or a text that stands in for several documents."""
    sharing = len({other.doc_id for other in chunks if other.text == chunk.text})
    if len(chunk.text) > _PLACEHOLDER_CHARS:
        return sharing > 2 and all(other.text == chunk.text for other in chunks)
    return sharing > 1 or _ERROR_PAGE.search(chunk.text) is not None


def _compact(question: Question, chunks: Sequence[Chunk]) -> Question:
    """For storing: of a passage's many copies, the first few and one in each retrieved document."""
    if all(len(t.places) <= FEW_PLACES and not t.alternatives for t in question.targets):
        return question
    retrieved = {chunk.doc_id for chunk in chunks}

    def compact(target: Target) -> Target:
        others = {p.doc_id: p for p in target.places[FEW_PLACES:] if p.doc_id in retrieved}
        places = (*target.places[:FEW_PLACES], *others.values())
        return Target(target.passage, places, tuple(map(compact, target.alternatives)))

    return replace(question, targets=tuple(map(compact, question.targets)))


def _lacking(targets: Sequence[Target], chunks: Sequence[Chunk]) -> str | None:
    """Why these chunks could never match, if that is so."""

    def comparable(target: Target, chunk: Chunk) -> bool:
        if target.passage.is_whole_document:
            return chunk.doc_id is not None
        by_offsets = target.places and None not in (chunk.doc_id, chunk.char_start, chunk.char_end)
        return bool(by_offsets or (target.passage.text and chunk.text))

    if not chunks or any(comparable(o, c) for t in targets for o in t.options for c in chunks):
        return None
    return "the chunks lack the doc_id, text or offsets that the labels use; set corpus.path"
