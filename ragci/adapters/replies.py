"""Turns whatever a pipeline returned into ragci's records, or says why it can't.

No framework is imported. Their objects are known by their fields, and a stream is first put
together into what the same call would have returned without streaming.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from functools import reduce
from itertools import groupby, pairwise
from operator import add
from typing import Any, NamedTuple

from msgspec.structs import astuple

from ragci.adapters.python import wait_for
from ragci.contract import Answer, Chunk, RetrievalTrace, Step, TokenUsage
from ragci.errors import QuestionError

# The first that is present counts: ours, then LangChain's, LlamaIndex's and Haystack's.
_CHUNKS = ("chunks", "source_documents", "context", "source_nodes", "documents")
_ANSWER = ("text", "answer", "result", "content", "response", "message", "data")
_OF_AN_AGENT = ("last_message", "output", "output_text", "messages")
_TEXT = ("text", "page_content", "pageContent", "content")
_DOC_ID = ("doc_id", "source", "file_name", "file_path", "document_id")
_START = ("char_start", "start_index", "start_char_idx", "split_idx_start")
_END = ("char_end", "end_index", "end_char_idx")
_SCORE = ("score", "relevance_score")
# The UUID or SHA-256 that LlamaIndex or Haystack gives to a document that has no id.
_MADE_UP_ID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{64}")
_GRAPH_MODES = ("values", "updates", "messages", "custom", "tasks", "debug", "checkpoints")
_INTERRUPTED = "the graph was interrupted before it answered"
_DEEPEST_ANSWER = 7
_OUR_FIELDS = frozenset(Chunk.__struct_fields__)


def to_retrieval(reply: Any, query: str) -> RetrievalTrace:
    # The usual reply, a list of chunks, takes a short cut. Haystack's answers have a query.
    if type(reply) is list and not (reply and _field(reply[0], "query")):
        return RetrievalTrace([Step(_text(query), _chunks(reply))])
    if (pieces := _drained(reply)) is not None:
        # A generator gives chunks one by one, or is the stream of a chain or an agent.
        are_chunks = pieces and _field(pieces[0], *_TEXT, *_DOC_ID, "node")
        reply = pieces if are_chunks else _final_state(pieces) or pieces
    reply = _graph_value(reply)
    steps = [
        Step(_text(_field(step, "query") or query), _chunks(_field(step, "chunks")))
        for step in _steps_in(reply)
    ]
    return RetrievalTrace(steps, tokens=_tokens(reply), cost_usd=_cost(reply))


def to_answer(reply: Any) -> Answer:
    if (pieces := _drained(reply)) is not None:
        reply = _final_state(pieces) or iter(pieces)
    reply = _graph_value(reply)
    text, declined = _text_in(reply), _field(reply, "declined")
    if declined not in (None, True, False):
        raise QuestionError(f"declined is {type(declined).__name__}; give true or false")
    if text is None and not declined:
        raise QuestionError(f"the answer is {type(reply).__name__}; return a string or an Answer")
    return Answer(
        _text(text or ""),
        _chunks(_field(reply, "cited_chunks") or []),
        tokens=_tokens(reply),
        cost_usd=_cost(reply),
        declined=None if declined is None else bool(declined),
    )


def _steps_in(reply: Any) -> Any:
    """Each has `chunks`, and may have a `query`."""
    if (steps := _field(reply, "steps")) is not None:
        return steps
    # Haystack's answers hold the documents that they were made from.
    answers = reply if type(reply) is list else _output(reply, "answers")
    if isinstance(answers, list) and answers and _field(answers[0], "query") is not None:
        if hasattr(answers[0], "document"):
            return [{"chunks": [answer.document for answer in answers if answer.document]}]
        if (documents := _field(answers[0], "documents")) is not None:
            return [{"chunks": documents}]
    chunks = _output(reply, *_CHUNKS)
    if chunks is None and isinstance(_field(reply, "messages"), list):
        return _searches_of_an_agent(reply)
    return [{"chunks": reply if chunks is None else chunks}]


def _searches_of_an_agent(state: Any) -> list[Step]:
    """A LangChain agent's tool calls that returned documents as their artifact."""
    messages = _this_turn(state)
    # With `ToolStrategy`, the structured answer is one more tool call, whose result comes last.
    searching = messages if _field(state, "structured_response") is None else messages[:-1]
    results = [message for message in searching if _role(message) == "tool"]
    calls = {c["id"]: c["args"] for m in messages for c in _field(m, "tool_calls") or ()}
    steps = []
    for result in results:
        if isinstance(documents := _field(result, "artifact"), list):
            arguments = calls.get(_field(result, "tool_call_id"), {})
            steps.append(Step(" ".join(map(str, arguments.values())), documents))
    if results and not steps:
        raise QuestionError(
            "the agent's tools gave no documents; give the search tool "
            'response_format="content_and_artifact", or return the chunks yourself'
        )
    return steps


def _this_turn(state: Any) -> list[Any]:
    """An agent's messages, without the history that it was given."""
    messages = as_list(_field(state, "messages") or [])
    asked = [at for at, message in enumerate(messages) if _role(message) in ("human", "user")]
    return messages[asked[-1] + 1 :] if asked else messages


def _role(message: object) -> object:
    role = message[0] if type(message) is tuple else _field(message, "role", "type")
    return getattr(role, "value", role)


def _text_in(reply: Any) -> str | None:
    """Frameworks wrap the text: a pipeline's output holds replies, which hold a message."""
    for _ in range(_DEEPEST_ANSWER):
        if reply is None or isinstance(reply, str):
            return reply
        reply = _unwrapped(reply)
    return None


def _unwrapped(reply: Any) -> Any:
    """One layer nearer to the text of an answer."""
    # LlamaIndex's streams have a `response` too, which is empty until they have been read.
    if hasattr(reply, "response_gen") or hasattr(reply, "async_response_gen"):
        stream = _field(reply, "achat_stream") is None and _field(reply, "response_gen")
        return _field(reply, "response_txt", "response") or stream or reply.async_response_gen()
    if (pieces := _drained(reply)) is not None:
        texts = [_text_in(piece) for piece in pieces]
        return None if set(texts) == {None} else "".join(filter(None, texts))
    if (structured := _field(reply, "structured_response")) is not None:
        return _structured_text(structured)
    if isinstance(reply, list):
        if reply and _field(reply[0], "query") is not None:
            return reply[0]
        blocks = [block.get("text") for block in reply if type(block) is dict and "type" in block]
        return "".join(filter(None, blocks)) or None
    if isinstance(several := _output(reply, "answers", "replies"), list) and several:
        return several[0]
    if (text := _field(reply, *_ANSWER)) is not None:
        return text
    last = _output(reply, *_OF_AN_AGENT)
    if isinstance(last, list) and last and _role(last[-1]) != "text":
        last = last[-1]
    if _role(last) in ("human", "user", "system", "tool", "function") or _field(last, "tool_calls"):
        raise QuestionError("the agent stopped before it answered: its last message is no answer")
    return last[-1] if type(last) is tuple else last


def _structured_text(structured: Any) -> str:
    """The field that is named like an answer, or a lone text, or else all of it as JSON."""
    fields = structured if isinstance(structured, dict) else getattr(structured, "__dict__", {})
    for name in fields if len(fields) == 1 else ("answer", *_ANSWER):
        if isinstance(text := fields.get(name), str):
            return text
    return json.dumps(fields or structured, ensure_ascii=False, default=str)


def _drained(reply: Any) -> list[Any] | None:
    """The pieces of a generator, sync or async. None for anything else."""

    async def collect() -> list[Any]:
        return [piece async for piece in reply]

    if isinstance(reply, AsyncIterator):
        return list(wait_for(collect(), None))
    return list(reply) if isinstance(reply, Iterator) else None


def _graph_value(reply: Any) -> Any:
    """The state in LangGraph's `GraphOutput`. Any other reply is returned as it is."""
    is_output = hasattr(reply, "interrupts") and hasattr(reply, "value")
    if is_output and reply.interrupts:
        raise QuestionError(_INTERRUPTED)
    return reply.value if is_output else reply


def _final_state(pieces: list[Any]) -> Any:
    """What `invoke` would have returned, from the `stream` of a chain or a graph.

    None where the pieces are plain text or messages.
    """
    if pieces and _field(pieces[-1], "event") == "on_chain_end":
        return pieces[-1]["data"]["output"]
    events = [_graph_event(piece) for piece in pieces]
    by_mode = defaultdict(list)
    # A subgraph's events repeat in those of the graph around it.
    for _, mode, data in [event for event in events if not event.subgraph] or events:
        if _field(data, "__interrupt__"):
            raise QuestionError(_INTERRUPTED)
        by_mode[mode].append(data)
    # Plain dicts name no mode, so their shape has to tell.
    parts = by_mode[""] if all(isinstance(part, dict) for part in by_mode[""]) else []
    # An update is `{node: what it changed}`.
    if all(isinstance(change, dict | None) for part in parts for change in part.values()):
        by_mode["updates"] += parts
    elif _are_snapshots(parts):
        by_mode["values"] += parts
    if by_mode["values"]:
        return by_mode["values"][-1]
    if by_mode["updates"]:
        changes = [change for update in by_mode["updates"] for change in update.values() if change]
        messages = [m for change in changes for m in as_list(change.get("messages", []))]
        state = {key: value for change in changes for key, value in change.items()}
        return state | {"messages": messages or None}
    if by_mode["messages"]:
        # The chunks of one message share its id, and add up to it.
        chunks = groupby((message for message, _ in by_mode["messages"]), lambda chunk: chunk.id)
        return {"messages": [reduce(add, group) for _, group in chunks]}
    return reduce(_added, parts, None)


class _GraphEvent(NamedTuple):
    subgraph: Any
    mode: str
    data: Any


def _graph_event(piece: Any) -> _GraphEvent:
    """From any of LangGraph's layouts."""
    match piece:
        case {"type": str(mode), "ns": subgraph, "data": data}:
            return _GraphEvent(subgraph, mode, data)
        case tuple([tuple(subgraph), *rest]):
            inner = tuple(rest) if len(rest) > 1 else rest[0]
            return _graph_event(inner)._replace(subgraph=subgraph)
        case tuple([str(mode), data]) if mode in _GRAPH_MODES:
            return _GraphEvent((), mode, data)
        case tuple([_, {"langgraph_node": _}]):
            return _GraphEvent((), "messages", piece)
    return _GraphEvent((), "", piece)


def _are_snapshots(parts: list[dict[str, Any]]) -> bool:
    """A graph's whole state after each step: it keeps its keys, and gains keys or messages."""
    keeps_keys = all(before.keys() <= after.keys() for before, after in pairwise(parts))
    grows = len(parts[-1]) > len(parts[0]) or "messages" in parts[0]
    # The pieces of LangChain's chains are dicts that can be added.
    add_up = hasattr(parts[0], "__add__") or parts[0].keys() & {"answer", "text", "content"}
    return keeps_keys and grows and not add_up


def _added(before: Any, after: Any) -> Any:
    """Texts, lists and a message's chunks add up, key by key."""
    if isinstance(before, dict) and isinstance(after, dict):
        return before | {key: _added(before.get(key), value) for key, value in after.items()}
    if after is None or before is None:
        return before if after is None else after
    return before + after if isinstance(after, str | list) or hasattr(after, "content") else after


def _chunks(items: object) -> list[Chunk]:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping):
        raise QuestionError(
            f"the pipeline returned {type(items).__name__}; return a list of chunks, best first"
        )
    return [_checked(*_fields_of(item)) for item in items]


def _fields_of(item: Any) -> Iterable[Any]:
    """A chunk's text, doc_id, start, end and score."""
    if type(item) is Chunk:
        return astuple(item)
    if type(item) is dict and item.keys() <= _OUR_FIELDS and item.get("text"):
        return map(item.get, Chunk.__struct_fields__)
    if isinstance(item, str):
        return item, None, None, None, None
    if isinstance(item, tuple) and len(item) == 2 and not hasattr(item, "_fields"):
        text, doc_id, start, end, _ = _fields_of(item[0])
        return text, doc_id, start, end, item[1]
    node = _field(item, "node") or item
    holders = node, _field(node, "metadata") or _field(node, "meta")

    def find(*names: str) -> Any:
        found = (_field(holder, name) for name in names for holder in holders)
        return next((value for value in found if value is not None), None)

    text, doc_id = _field(node, *_TEXT), find(*_DOC_ID)
    if text is None and hasattr(node, "get_content"):
        text = node.get_content()
    if doc_id is None:
        # A Haystack document that was never split is its own parent.
        itself = _field(node, "id") if hasattr(node, "meta") else None
        doc_id = find("ref_doc_id", "source_id") or itself
        # No golden set knows a made-up id. Without it, the chunk is matched by its text.
        doc_id = None if text and _MADE_UP_ID.fullmatch(str(doc_id)) else doc_id
    if text is None and doc_id is None:
        raise QuestionError(f"a chunk ({type(item).__name__}) has neither text nor a doc_id")
    if (score := _field(item, *_SCORE)) is None:
        score = find(*_SCORE)
    return text or "", doc_id, find(*_START), find(*_END), score


def _checked(text: Any, doc_id: Any, start: Any, end: Any, score: Any) -> Chunk:
    # There may be a million chunks, so plain text is passed without a call.
    if type(text) is not str or not text.isascii():
        text = _text(text)
    if doc_id is not None and (type(doc_id) is not str or not doc_id.isascii()):
        doc_id = _text(str(doc_id))
    if start is not None and not (type(start) is type(end) is int):
        start, end = _number(start, "char_start"), _number(end, "char_end")
        if start is not None:
            start, end = int(start), int(start + len(text) if end is None else end)
    # LangChain gives -1 where it lost its place.
    if start is None or not 0 <= start < end < 1 << 40:
        start = end = None
    return Chunk(
        text, doc_id or None, start, end, None if score is None else _number(score, "score")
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


def _cost(reply: object) -> float | None:
    return _number(_field(reply, "cost_usd"), "cost_usd")


def _tokens(reply: object) -> TokenUsage | None:
    whole = _field(reply, "tokens", "usage_metadata")
    usages = [whole] if whole else [_field(m, "usage_metadata") for m in _this_turn(reply)]
    names = TokenUsage.__struct_fields__
    totals = (sum(int(_number(_field(usage, n), n) or 0) for usage in usages) for n in names)
    return TokenUsage(*totals) if any(usages) else None


def _output(reply: object, *names: str) -> Any:
    """A field of the reply, or of the one component in a Haystack pipeline's result that has it."""
    if (found := _field(reply, *names)) is not None or not isinstance(reply, dict):
        return found
    for name in names:
        having = [key for key, part in reply.items() if isinstance(part, dict) and name in part]
        if len(having) > 1:
            raise QuestionError(f"{' and '.join(having)} each have {name}; return those of one")
        if having:
            return reply[having[0]][name]
    return None


def _field(holder: object, *names: str) -> Any:
    """The first of these keys or attributes that has a value."""
    for name in names:
        value = holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)
        if value is not None:
            return value
    return None


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
