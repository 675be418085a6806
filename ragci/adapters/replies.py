"""Turns whatever a pipeline returned into ragci's records, or says why it can't."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import astuple

from ragci.adapters.streams import drained, final_state, graph_value
from ragci.contract import Answer, Chunk, RetrievalTrace, Step, TokenUsage
from ragci.errors import QuestionError

# The first that is present counts: ours, then LangChain's, LlamaIndex's and Haystack's.
_CHUNKS = ("chunks", "source_documents", "context", "source_nodes", "documents")
_ANSWER = ("text", "answer", "result", "content", "response", "message", "data")
_ANSWERS = ("answers", "replies")
_OF_AN_AGENT = ("last_message", "output", "output_text", "messages")
_NOT_THE_PIPELINE = ("human", "user", "system", "tool", "function")
_TEXT = ("text", "page_content", "pageContent", "content")
_DOC_ID = ("doc_id", "source", "file_name", "file_path", "document_id")
_PARENT_ID = ("ref_doc_id", "source_id")
_START = ("char_start", "start_index", "start_char_idx", "split_idx_start")
_END = ("char_end", "end_index", "end_char_idx")
_SCORE = ("score", "relevance_score")
# The UUID or SHA-256 that LlamaIndex or Haystack gives to a document that has no id.
_MADE_UP_ID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{64}")
_DEEPEST_ANSWER = 6
_OUR_FIELDS = frozenset(Chunk.__struct_fields__)


def to_retrieval(reply: object, query: str) -> RetrievalTrace:
    if type(reply) is not list:
        reply = _whole_retrieval(reply)
    steps = _field(reply, "steps")
    if steps is None:
        chunks = _chunks_in(reply)
        steps = [Step(query, reply if chunks is None else chunks)]  # type: ignore[arg-type]
        if chunks is None and isinstance(messages := _field(reply, "messages"), list):
            steps = _searches_in(_this_turn(messages), _field(reply, "structured_response"))
    return RetrievalTrace(
        [Step(_text(_field(s, "query") or query), _chunks(_field(s, "chunks"))) for s in steps],
        tokens=_tokens(reply),
        cost_usd=_number(_field(reply, "cost_usd"), "cost_usd"),
    )


def _whole_retrieval(reply: object) -> object:
    """A generator gives chunks one by one, or is the stream of a chain or an agent."""
    if (pieces := drained(reply)) is None:
        return graph_value(reply)
    opening = pieces[0] if pieces else None
    is_a_chunk = isinstance(opening, dict) and _first([opening], (*_TEXT, *_DOC_ID, "node"))
    state = None if is_a_chunk else final_state(pieces)
    return pieces if state is None else state


def _chunks_in(reply: Any) -> Any:
    """None where the reply has no field for them."""
    # Haystack's answers hold the documents that they were made from.
    answers = reply if type(reply) is list else _output(reply, ("answers",))
    if isinstance(answers, list) and answers and _field(answers[0], "query") is not None:
        if (documents := _field(answers[0], "documents")) is not None:
            return documents
        if hasattr(answers[0], "document"):
            return [answer.document for answer in answers if answer.document]
    return reply if type(reply) is list else _output(reply, _CHUNKS)


def _this_turn(messages: list[Any]) -> list[Any]:
    """An agent's state also holds the history that it was given."""
    asked = [at for at, message in enumerate(messages) if _role(message) in ("human", "user")]
    return messages[asked[-1] + 1 :] if asked else messages


def _role(message: object) -> object:
    role = message[0] if type(message) is tuple else _first([message], ("role", "type"))
    return getattr(role, "value", role)


def _searches_in(messages: list[Any], structured: object) -> list[Step]:
    """A LangChain agent's tool calls that returned documents as their artifact."""
    results = [message for message in messages if _role(message) == "tool"]
    # With `ToolStrategy`, the structured answer is one more tool call, whose result comes last.
    if structured is not None and results and results[-1] is messages[-1]:
        results.pop()
    found = [result for result in results if isinstance(_field(result, "artifact"), list)]
    if results and not found:
        raise QuestionError(
            "the agent's tools gave no documents; give the search tool "
            'response_format="content_and_artifact", or return the chunks yourself'
        )
    calls = {c["id"]: c["args"] for m in messages for c in _field(m, "tool_calls") or ()}
    queries = [map(str, calls.get(_field(r, "tool_call_id"), {}).values()) for r in found]
    return [Step(" ".join(q), _field(r, "artifact")) for q, r in zip(queries, found, strict=True)]


def _unwrapped(reply: Any) -> Any:
    """One layer nearer to the text of an answer."""
    # LlamaIndex's streams have a `response` too, which is empty until they have been read.
    if hasattr(reply, "response_gen") or hasattr(reply, "async_response_gen"):
        return _first([reply], ("response_txt", "response")) or _stream_of(reply)
    if (pieces := drained(reply)) is not None:
        return _text_of_pieces(pieces)
    if (structured := _field(reply, "structured_response")) is not None:
        return _structured_text(structured)
    if isinstance(reply, list) and reply and _field(reply[0], "query") is not None:
        return reply[0]
    if isinstance(reply, list):
        blocks = [block.get("text") for block in reply if type(block) is dict and "type" in block]
        return "".join(filter(None, blocks)) if any(blocks) else None
    if isinstance(several := _output(reply, _ANSWERS), list) and several:
        return several[0]
    if (text := _first([reply], _ANSWER)) is not None:
        return text
    text = _output(reply, _OF_AN_AGENT)
    if isinstance(text, list) and text and _role(text[-1]) != "text":
        text = text[-1]
    if _role(text) in _NOT_THE_PIPELINE or _field(text, "tool_calls"):
        raise QuestionError("the agent stopped before it answered: its last message is no answer")
    return text[-1] if type(text) is tuple else text


def _text_of_pieces(pieces: list[Any]) -> str | None:
    texts = [piece if isinstance(piece, str) else _unwrapped(piece) or "" for piece in pieces]
    is_text = all(isinstance(text, str) for text in texts)
    return "".join(texts) if is_text and (any(texts) or not pieces or "" in pieces) else None


def _structured_text(structured: Any) -> str:
    """The field that is named like an answer, or a lone text, or else all of it as JSON."""
    fields = structured if isinstance(structured, dict) else getattr(structured, "__dict__", {})
    texts = {name: value for name, value in fields.items() if isinstance(value, str)}
    if (named := _first([texts], ("answer", *_ANSWER))) is not None:
        return str(named)
    if len(texts) == len(fields) == 1:
        return next(iter(texts.values()))
    return json.dumps(fields or structured, ensure_ascii=False, default=str)


def _stream_of(reply: Any) -> Any:
    if _field(reply, "achat_stream") is None and (stream := _field(reply, "response_gen")):
        return stream
    return reply.async_response_gen()


def to_answer(reply: object) -> Answer:
    if (pieces := drained(reply)) is not None:
        reply = final_state(pieces) or _text_of_pieces(pieces)
    reply = graph_value(reply)
    text: Any = reply
    # Frameworks wrap the text: a pipeline's output holds replies, which hold a message.
    for _ in range(_DEEPEST_ANSWER):
        if isinstance(text, str):
            break
        text = _unwrapped(text)
    declined = _field(reply, "declined")
    if declined not in (None, True, False):
        raise QuestionError(f"declined is {type(declined).__name__}; give true or false")
    if text is None and declined:
        text = ""
    if not isinstance(text, str):
        raise QuestionError(f"the answer is {type(reply).__name__}; return a string or an Answer")
    return Answer(
        _text(text),
        _chunks(_field(reply, "cited_chunks") or []),
        tokens=_tokens(reply),
        cost_usd=_number(_field(reply, "cost_usd"), "cost_usd"),
        declined=None if declined is None else bool(declined),
    )


def _output(reply: object, names: tuple[str, ...]) -> Any:
    """A field of the reply, or of the one component in a Haystack pipeline's result that has it."""
    if (found := _first([reply], names)) is not None or not isinstance(reply, dict):
        return found
    for name in names:
        having = [key for key, part in reply.items() if isinstance(part, dict) and name in part]
        if len(having) > 1:
            raise QuestionError(f"{' and '.join(having)} each have {name}; return those of one")
        if having:
            return reply[having[0]][name]
    return None


def _chunks(items: object) -> list[Chunk]:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping):
        raise QuestionError(
            f"the pipeline returned {type(items).__name__}; return a list of chunks, best first"
        )
    return [*map(_chunk, items)]


def _chunk(item: Any) -> Chunk:
    if type(item) is Chunk:
        return _checked(*astuple(item))
    if type(item) is dict and item.keys() <= _OUR_FIELDS and item.get("text"):
        return _checked(*map(item.get, Chunk.__struct_fields__))
    if isinstance(item, str):
        return Chunk(_text(item))
    if isinstance(item, tuple) and len(item) == 2 and not hasattr(item, "_fields"):
        chunk = _chunk(item[0])
        return _checked(chunk.text, chunk.doc_id, chunk.char_start, chunk.char_end, item[1])
    node = _field(item, "node") or item
    holders = [node, _field(node, "metadata") or _field(node, "meta") or {}]
    text, doc_id = _first(holders[:1], _TEXT), _first(holders, _DOC_ID)
    if text is None and hasattr(node, "get_content"):
        text = node.get_content()
    if doc_id is None:
        doc_id = _parent_id(holders, has_text=bool(text))
    if text is None and doc_id is None:
        raise QuestionError(f"a chunk ({type(item).__name__}) has neither text nor a doc_id")
    start, end = _first(holders, _START), _first(holders, _END)
    return _checked(text or "", doc_id, start, end, _first([item, *holders], _SCORE))


def _parent_id(holders: list[Any], has_text: bool) -> Any:
    found = _first(holders, _PARENT_ID)
    # A Haystack document that was never split is its own parent.
    if found is None and hasattr(holders[0], "meta"):
        found = _field(holders[0], "id")
    # No golden set knows a made-up id. Without it, the chunk is matched by its text.
    return None if has_text and _MADE_UP_ID.fullmatch(str(found)) else found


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
    return Chunk(
        text, doc_id or None, start, end, score if score is None else _number(score, "score")
    )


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
    usages = [_first([reply], ("tokens", "usage_metadata"))]
    if usages[0] is None and isinstance(messages := _field(reply, "messages"), list):
        usages = [_field(message, "usage_metadata") for message in _this_turn(messages)]
    if all(usage is None for usage in usages):
        return None
    names = TokenUsage.__struct_fields__
    return TokenUsage(*(sum(int(_number(_field(u, n), n) or 0) for u in usages) for n in names))


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def _first(holders: list[Any], names: tuple[str, ...]) -> Any:
    for name in names:
        for holder in holders:
            if (value := _field(holder, name)) is not None:
                return value
    return None
