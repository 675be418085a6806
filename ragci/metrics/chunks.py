"""Checks what a chunk claims: which document its id names, and whether it has that text."""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import TypeAlias, get_args

from msgspec.structs import replace

from ragci.contract import Chunk, Step
from ragci.model.case import Question, Target
from ragci.model.trace import ChunkText, Piece, Trace
from ragci.text.folding import FoldedText
from ragci.text.names import DocumentIds, folders_agree

Texts: TypeAlias = Mapping[str, FoldedText]

_WORST_FIRST: tuple[ChunkText, ...] = get_args(ChunkText)
_PROBE_LETTERS, _MOST_PROBES = 12, 40
_PLACEHOLDER_CHARS = 300
_ERROR_PAGE = re.compile(
    r"^\W*(\w+ )?(not found|access denied)\b|"
    + "|".join(rf"\b{code}\W+{code.phrase}" for code in HTTPStatus if code >= 400),
    re.IGNORECASE,
)


def with_known_ids(
    question: Question, trace: Trace, ids: DocumentIds, texts: Texts | None
) -> tuple[Trace, dict[str, str]]:
    """The trace with its ids spelt as the corpus spells them, wherever that is certain.

    Also returns, for each of the question's documents, an id that only may stand for it.
    """
    steps = trace.retrieval.steps if trace.retrieval else []
    if trace.retrieval is None or not ids.may_respell({c.doc_id for s in steps for c in s.chunks}):
        return trace, {}
    doubts: dict[str, str] = {}

    def respelt(chunk: Chunk) -> Chunk:
        if chunk.doc_id is None or chunk.doc_id in ids:
            return chunk
        candidates, certain = ids.candidates(chunk.doc_id)
        if certain:
            return replace(chunk, doc_id=candidates[0])
        for doc_id in filter(question.documents.__contains__, candidates):
            agree = folders_agree(doc_id, chunk.doc_id)
            # Only a corpus shows that no other document has this name.
            only_one = texts and len(candidates) == 1 and texts.get(doc_id)
            if only_one and (_likeness(chunk.text, only_one) == "own" if chunk.text else agree):
                return replace(chunk, doc_id=doc_id)
            if agree:
                doubts[doc_id] = chunk.doc_id
        return chunk

    steps = [Step(step.query, list(map(respelt, step.chunks))) for step in steps]
    if steps == trace.retrieval.steps:
        return trace, doubts
    answer = trace.answer and replace(
        trace.answer, cited_chunks=list(map(respelt, trace.answer.cited_chunks))
    )
    return replace(trace, retrieval=replace(trace.retrieval, steps=steps), answer=answer), doubts


def chunk_text(
    targets: Sequence[Target], chunks: Sequence[Chunk], pieces: Sequence[Piece], texts: Texts | None
) -> ChunkText | None:
    """What the chunks that were credited by id or offsets really hold; the worst passage counts."""
    found = []
    for index, target in enumerate(targets):
        own = [piece for piece in pieces if piece.target == index]
        if own and not target.passage.is_whole_document:
            longest = max(piece.end - piece.start for piece in own)
            own = [piece for piece in own if piece.end - piece.start == longest]
        if own:
            found.append(max(_WORST_FIRST.index(_held(target, p, chunks, texts)) for p in own))
    return _WORST_FIRST[min(found)] if found else None


def _held(target: Target, piece: Piece, chunks: Sequence[Chunk], texts: Texts | None) -> ChunkText:
    chunk, passage = chunks[piece.rank - 1], target.passage
    if not chunk.text.strip():
        return "none"
    likeness: ChunkText = "unchecked"
    if texts is not None and passage.is_whole_document:
        likeness = _likeness(chunk.text, texts[target.places[0].doc_id])
    elif texts is not None:
        return "own"
    elif passage.text:
        likeness = _likeness(passage.text[piece.start : piece.end], FoldedText(chunk.text))
    return "none" if likeness != "own" and _is_placeholder(chunk, chunks) else likeness


def _likeness(part: str, whole: FoldedText) -> ChunkText:
    """A chunk that gained a heading or lost its markup still shares most of its letters."""
    if part in whole.text:
        return "own"
    letters = FoldedText(part).letters
    starts = range(0, len(letters), max(_PROBE_LETTERS, len(letters) // _MOST_PROBES))
    starts = starts[:-1] or starts
    shared = sum(letters[at : at + _PROBE_LETTERS] in whole.letters for at in starts)
    share = shared / max(1, len(starts))
    return "own" if share >= 0.5 else "other" if share < 0.1 else "unchecked"


def _is_placeholder(chunk: Chunk, chunks: Sequence[Chunk]) -> bool:
    """An error page, or a text that stands in for several documents."""
    sharing = len({other.doc_id for other in chunks if other.text == chunk.text})
    if len(chunk.text) > _PLACEHOLDER_CHARS:
        return sharing > 2 and all(other.text == chunk.text for other in chunks)
    return sharing > 1 or _ERROR_PAGE.search(chunk.text) is not None
