"""Turns whatever a pipeline returned into ragci's records, or says why it can't."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from ragci.contract import Answer, Chunk, RetrievalTrace, Step, TokenUsage
from ragci.core.errors import QuestionError

# The first that is present counts: ours, then LangChain's, LlamaIndex's and Haystack's.
_TEXT = ("text", "page_content", "content")
_DOC_ID = ("doc_id", "source", "file_name", "file_path", "ref_doc_id", "document_id", "source_id")
_START = ("char_start", "start_index", "start_char_idx", "split_idx_start")
_END = ("char_end", "end_index", "end_char_idx")
_SCORE = ("score", "relevance_score")


def to_retrieval(reply: object, query: str) -> RetrievalTrace:
    steps = _field(reply, "steps")
    if steps is None:
        chunks = _field(reply, "chunks")
        steps = [Step(query, reply if chunks is None else chunks)]  # type: ignore[arg-type]
    return RetrievalTrace(
        [Step(_text(_field(s, "query") or query), _chunks(_field(s, "chunks"))) for s in steps],
        tokens=_tokens(reply),
        cost_usd=_number(_field(reply, "cost_usd"), "cost_usd"),
    )


def to_answer(reply: object) -> Answer:
    # A LangChain message has `content`, and a LlamaIndex response `response`.
    text = reply if isinstance(reply, str) else _first([reply], ("text", "content", "response"))
    if not isinstance(text, str):
        raise QuestionError(f"the answer is {type(reply).__name__}; return a string or an Answer")
    return Answer(
        _text(text),
        _chunks(_field(reply, "cited_chunks") or []),
        tokens=_tokens(reply),
        cost_usd=_number(_field(reply, "cost_usd"), "cost_usd"),
    )


def _chunks(items: object) -> list[Chunk]:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping):
        raise QuestionError(
            f"the pipeline returned {type(items).__name__}; return a list of chunks, best first"
        )
    return [_chunk(item) for item in items]


def _chunk(item: Any) -> Chunk:
    if type(item) is Chunk:
        return _checked(item.text, item.doc_id, item.char_start, item.char_end, item.score)
    if isinstance(item, str):
        return Chunk(_text(item))
    if isinstance(item, tuple) and len(item) == 2 and not hasattr(item, "_fields"):
        chunk = _chunk(item[0])
        return _checked(chunk.text, chunk.doc_id, chunk.char_start, chunk.char_end, item[1])
    node = _field(item, "node") or item
    holders = [node, _field(node, "metadata") or _field(node, "meta") or {}]
    text, doc_id = _first(holders[:1], _TEXT), _first(holders, _DOC_ID)
    if text is None and doc_id is None:
        raise QuestionError(f"a chunk ({type(item).__name__}) has neither text nor a doc_id")
    start, end = _first(holders, _START), _first(holders, _END)
    return _checked(text or "", doc_id, start, end, _first([item, *holders], _SCORE))


def _checked(text: Any, doc_id: Any, start: Any, end: Any, score: Any) -> Chunk:
    if type(text) is not str or not text.isascii():
        text = _text(text)
    if type(start) is not int or type(end) is not int:
        start, end = _number(start, "char_start"), _number(end, "char_end")
        if start is not None:
            start, end = int(start), int(start + len(text) if end is None else end)
    # LangChain gives -1 where it lost its place.
    if start is None or not 0 <= start < end < 1 << 40:
        start = end = None
    if doc_id is not None and (type(doc_id) is not str or not doc_id.isascii()):
        doc_id = _text(str(doc_id))
    return Chunk(text, doc_id or None, start, end, _number(score, "score"))


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise QuestionError(f"a text is {type(value).__name__}, not a string")
    # Half a surrogate pair, as PDF readers leave, can't be stored.
    return value.encode(errors="replace").decode()


def _number(value: Any, name: str) -> float | None:
    try:
        return None if value is None or not math.isfinite(number := float(value)) else number
    except (TypeError, ValueError, OverflowError):
        raise QuestionError(f"{name} is {type(value).__name__}, not a number") from None


def _tokens(reply: object) -> TokenUsage | None:
    if (usage := _field(reply, "tokens")) is None:
        return None
    names = TokenUsage.__struct_fields__
    return TokenUsage(*(int(_number(_field(usage, name), name) or 0) for name in names))


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def _first(holders: list[Any], names: tuple[str, ...]) -> Any:
    for name in names:
        for holder in holders:
            if (value := _field(holder, name)) is not None:
                return value
    return None
