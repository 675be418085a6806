"""Puts a streamed reply together: a framework's generator, server-sent events, or NDJSON."""

import json
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import reduce
from itertools import groupby, pairwise
from operator import add
from typing import Any, NamedTuple

from ragci.adapters.python import wait_for
from ragci.errors import QuestionError

_GRAPH_MODES = ("values", "updates", "messages", "custom", "tasks", "debug", "checkpoints")
_INTERRUPTED = "the graph was interrupted before it answered"
_SERVER_SENT = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry|):")
# A piece this short may be the token before it again, as in 55.
_LONGEST_TOKEN = 2


def drained(reply: Any) -> list[Any] | None:
    """The pieces of a generator, sync or async. None for anything else."""

    async def collect() -> list[Any]:
        return [piece async for piece in reply]

    if isinstance(reply, AsyncIterator):
        return list(wait_for(collect(), None))
    return list(reply) if isinstance(reply, Iterator) else None


def graph_value(reply: Any) -> Any:
    """The state in LangGraph's `GraphOutput`. Any other reply is returned as it is."""
    if not (hasattr(reply, "interrupts") and hasattr(reply, "value")):
        return reply
    if reply.interrupts:
        raise QuestionError(_INTERRUPTED)
    return reply.value


def final_state(pieces: Sequence[Any]) -> Any:
    """What `invoke` would have returned, from the `stream` of a chain or a graph.

    None where the pieces are plain text or messages.
    """
    if pieces and isinstance(last := pieces[-1], dict) and last.get("event") == "on_chain_end":
        return last["data"]["output"]
    events = [_graph_event(piece) for piece in pieces]
    # A subgraph's events repeat in those of the graph around it.
    events = [event for event in events if not event.namespace] or events
    by_mode = {mode: [e.data for e in events if e.mode == mode] for mode in (None, *_GRAPH_MODES)}
    if any(isinstance(e.data, dict) and e.data.get("__interrupt__") for e in events):
        raise QuestionError(_INTERRUPTED)
    if by_mode["values"]:
        return by_mode["values"][-1]
    unnamed = by_mode[None]
    are_dicts = bool(unnamed) and all(isinstance(piece, dict) for piece in unnamed)
    if updates := by_mode["updates"] or (unnamed if are_dicts and _are_updates(unnamed) else []):
        changes = [change for update in updates for change in update.values() if change]
        messages = [m for change in changes for m in _as_list(change.get("messages", []))]
        return reduce(lambda a, b: a | b, changes, {}) | (
            {"messages": messages} if messages else {}
        )
    if by_mode["messages"]:
        # The chunks of one message share its id, and add up to it.
        chunks = groupby((message for message, _ in by_mode["messages"]), lambda chunk: chunk.id)
        return {"messages": [reduce(add, group) for _, group in chunks]}
    if not are_dicts:
        return None
    return unnamed[-1] if _are_snapshots(unnamed) else reduce(_added, unnamed)


class _GraphEvent(NamedTuple):
    mode: str | None
    data: Any
    namespace: tuple[str, ...] = ()


def _graph_event(piece: Any) -> _GraphEvent:
    match piece:
        case {"type": str(mode), "ns": namespace, "data": data}:
            return _GraphEvent(mode, data, namespace)
        case tuple([tuple(namespace), *rest]):
            return _graph_event(tuple(rest) if rest[1:] else rest[0])._replace(namespace=namespace)
        case tuple([str(mode), data]) if mode in _GRAPH_MODES:
            return _GraphEvent(mode, data)
        case tuple([_, {"langgraph_node": _}]):
            return _GraphEvent("messages", piece)
    return _GraphEvent(None, piece)


def _are_updates(pieces: Sequence[dict[str, Any]]) -> bool:
    """Each is `{node: what it changed}`."""
    return all(isinstance(change, dict | None) for piece in pieces for change in piece.values())


def _are_snapshots(pieces: Sequence[dict[str, Any]]) -> bool:
    """A graph's whole state after each step: it keeps its keys, and gains keys or messages."""
    keeps_keys = all(before.keys() <= after.keys() for before, after in pairwise(pieces))
    grows = len(pieces[-1]) > len(pieces[0]) or "messages" in pieces[0]
    # The pieces of LangChain's chains are dicts that can be added.
    are_parts = any(hasattr(piece, "__add__") for piece in pieces)
    opens_with_text = pieces[0].keys() & {"answer", "text", "content"}
    return keeps_keys and grows and not are_parts and not opens_with_text


def _added(before: Any, after: Any) -> Any:
    """Texts, lists and a message's chunks add up, key by key."""
    if isinstance(before, dict) and isinstance(after, dict):
        return before | {key: _added(before.get(key), value) for key, value in after.items()}
    if after is None or before is None:
        return before if after is None else after
    adds_up = isinstance(after, str | list) or hasattr(after, "content")
    return before + after if adds_up else after


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class Event(NamedTuple):
    """One server-sent event, or one line of NDJSON."""

    name: str
    data: Any
    """An object, a list, or else text."""


def events_in(body: bytes) -> list[Event] | None:
    """None where the body is no stream. One that reports an error, or is cut off, raises."""
    if _SERVER_SENT.match(body):
        events = _server_sent(body)
    else:
        lines = list(filter(None, body.replace(b"\x1e", b"").strip().splitlines()))
        events = [Event("", _decoded(line.decode("utf-8-sig", "replace"))) for line in lines]
        if len(events) < 2 or not isinstance(events[0].data, dict):
            return None
    for name, data in events:
        fields = data if isinstance(data, dict) else {}
        if "error" in (name, fields.get("type"), fields.get("event")) or fields.get("error"):
            said = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
            raise QuestionError(f"the stream reports an error: {said}")
    last = events[-1].data if events else None
    is_partial = isinstance(last, str) and last.startswith('{"')
    if is_partial or (isinstance(last, dict) and last.get("done") is False):
        raise QuestionError("the stream was cut off before its end")
    return events


def _server_sent(body: bytes) -> list[Event]:
    import httpx2

    # The blank line ends a last event that the service left open.
    response = httpx2.Response(
        200,
        headers={"content-type": "text/event-stream; charset=utf-8"},
        content=body.removeprefix(b"\xef\xbb\xbf") + b"\n\n",
        request=httpx2.Request("GET", "/"),
    )
    sent = [event for event in httpx2.EventSource(response, None) if event.data != "[DONE]"]
    return [Event(event.event, _decoded(event.data)) for event in sent if event.data]


def _decoded(text: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    # A token such as `30` or `[1]` is JSON too.
    is_citation = isinstance(value, list) and value and all(type(each) is int for each in value)
    return value if isinstance(value, dict | list | str) and not is_citation else text


def streamed_reply(events: Sequence[Event], paths: Mapping[str, Any]) -> dict[str, Any]:
    """What each JMESPath finds in the events: the answer joined, all chunks, and the last else."""
    found = {key: _in_each(path, events) for key, path in paths.items()}
    reply = {key: values[-1] if values else None for key, values in found.items()}
    if "answer" in found:
        pieces = [piece for value in found["answer"] for piece in _as_list(value)]
        texts = [piece for piece in pieces if isinstance(piece, str)]
        texts = texts or [e.data for e in events if e.name == "message" and isinstance(e.data, str)]
        reply["answer"] = _joined(texts) if texts else reply["answer"]
    if found.get("chunks"):
        chunks = [chunk for value in found["chunks"] for chunk in _as_list(value)]
        # A last event often lists the sources again.
        reply["chunks"] = list({json.dumps(chunk): chunk for chunk in chunks}.values())
    return reply


def _in_each(path: Any, events: Sequence[Event]) -> list[Any]:
    """A path may start in an event's data, at the event's name, or at the list of all events."""
    readings = (
        [event.data for event in events],
        [{event.name: event.data} for event in events],
        [[event.data for event in events]],
    )
    for documents in readings:
        found = (_search(path, document) for document in documents)
        if values := [value for value in found if value is not None and value is not False]:
            return values
    return []


def _search(path: Any, document: Any) -> Any:
    try:
        return path.search(document)
    except ValueError:
        # A function of the path doesn't fit this kind of event.
        return None


def _joined(texts: Sequence[str]) -> str:
    """Most services send what is new. Some send all so far, or the whole again at the end."""
    *earlier, last = [text for text in texts if text] or [""]
    if earlier and len(last) > _LONGEST_TOKEN:
        is_cumulative = all(b.startswith(a) for a, b in pairwise([*earlier, last]))
        if "".join(earlier).strip() == last.strip() or (is_cumulative and len(earlier) > 1):
            return last
    return "".join(texts)
