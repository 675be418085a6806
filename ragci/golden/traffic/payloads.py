"""Finds the conversation, the answer and the chunks in a span's free-form input and output."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from ragci.golden.sources.cells import parsed
from ragci.model.case import Passage, Turn

_ROLES = {"user": "user", "human": "user"} | dict.fromkeys(
    ("assistant", "ai", "aimessagechunk", "model", "bot", "chatbot"), "assistant"
)
_OTHER_ROLES = ("system", "developer", "tool", "function")
_WRAPPERS = ("kwargs", "data", "body", "request", "payload")
_QUESTION = (
    *("question", "query", "user_input", "user_query", "user_question", "user_message", "input"),
    *("query_str", "query_bundle", "str_or_query_bundle", "q", "message", "messages", "prompt"),
    *("user_msg", "text", "content", "contents", "inputs", "args", *_WRAPPERS),
)
_HISTORY = ("chat_history", "history", "conversation_history", "conversation", "messages")
_ANSWER = (
    *("answer", "response", "output", "output_text", "result", "reply", "completion", "message"),
    *("messages", "text", "content", "choices", "generations", "generation", "outputs", *_WRAPPERS),
)
_CHUNKS = (
    *("documents", "docs", "chunks", "passages", "source_documents", "source_nodes", "sources"),
    *("context", "contexts", "nodes", "results", "matches", "hits", "output", "result", "data"),
)
_CHUNK_WRAPPERS = ("metadata", "meta", "payload", "kwargs", "node", "document", "_source")
_CHUNK_TEXT = ("page_content", "pageContent", "content", "text", "chunk", "snippet", "document")
_DOC_ID = (
    *("doc_id", "document_id", "doc_uri", "source", "file_path", "file_name", "filename", "url"),
    "id",
)
_PRINTED_OBJECT = re.compile(r"<[\w.]+[( ].*>|[A-Z]\w+\(\w+=.*\)|page_content=.*", re.DOTALL)
"""What a tracer writes for an object that it can't serialise."""
MOST_CHUNKS, _MOST_CHUNK_CHARS = 9, 4000


def decoded(value: Any) -> Any:
    """Exports write JSON as text, some do so twice, and pandas writes it as Python does."""
    while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            value = msgspec.json.decode(value)
        except (ValueError, RecursionError):
            return parsed(value, lists=True) if "'" in value else value
    return value


def _named(value: Any, names: Sequence[str]) -> Iterator[Any]:
    """An object's values under these names, where they aren't empty."""
    return filter(None, map(value.get, names) if isinstance(value, dict) else ())


def first_of(fields: dict[str, Any], names: Sequence[str]) -> Any:
    return next(filter(None, map(fields.get, names)), None)


def _text(content: Any) -> str:
    """A message's content, without its images and tool calls."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    if isinstance(content, dict):
        is_text = content.get("type", "text") in ("text", "input_text", "output_text")
        return _text(first_of(content, ("text", "content"))) if is_text else ""
    return content.strip() if isinstance(content, str) else ""


def _message(value: Any) -> Turn | None:
    """None if it is no message. One of the system or of a tool has no content."""
    role, content = None, None
    if isinstance(value, list) and len(value) == 2:
        role, content = value
    elif isinstance(value, dict):
        inner = first_of(value, ("kwargs", "data"))
        fields = value | inner if isinstance(inner, dict) else value
        role = fields.get("role") or fields.get("type")
        if role == "constructor" and isinstance(fields.get("id"), list):
            role = "".join(map(str, fields["id"][-1:])).removesuffix("Message")
        content = first_of(fields, ("content", "parts", "text", "blocks"))
    if not isinstance(role, str) or (role := role.lower()) not in (*_ROLES, *_OTHER_ROLES):
        return None
    return Turn(_ROLES[role], _text(content)) if role in _ROLES else Turn(role, "")


def _messages(value: Any) -> list[Turn]:
    if (message := _message(value)) is not None:
        return [message] if message.content else []
    return [turn for item in value for turn in _messages(item)] if isinstance(value, list) else []


def _history(value: Any) -> list[Turn]:
    """Messages, or pairs of a question and its answer."""
    value = decoded(value)
    turns = _messages(value)
    if turns or not isinstance(value, list):
        return turns
    for pair in value:
        if isinstance(pair, list) and len(pair) == 2:
            turns += [Turn("user", _text(pair[0])), Turn("assistant", _text(pair[1]))]
    return [turn for turn in turns if turn.content]


def conversation(value: Any) -> list[Turn]:
    """The turns up to the user's last one, which is the question."""
    if isinstance(value := decoded(value), str):
        # JSON that is still text here was cut off by the exporter.
        text = value.strip()
        is_data = text.startswith(('{"', '[{"', "{'", "[{'")) or _PRINTED_OBJECT.fullmatch(text)
        return [Turn("user", text)] if text and not is_data else []
    if turns := _messages(value):
        asked = [at for at, turn in enumerate(turns, 1) if turn.role == "user"]
        return turns[: max(asked, default=0)]
    if isinstance(value, list):
        return conversation(value[0]) if value else []
    for inner in _named(value, _QUESTION):
        if turns := conversation(inner):
            earlier = (_history(part) for part in _named(value, _HISTORY) if part is not inner)
            history = next(filter(None, earlier), []) if len(turns) == 1 else []
            return [*history, *turns] if history[-1:] != turns else history
    return []


def answer(value: Any) -> str:
    if isinstance(value := decoded(value), str):
        return value.strip()
    if turns := _messages(value):
        return turns[-1].content if turns[-1].role == "assistant" else ""
    inner = value[:1] if isinstance(value, list) else _named(value, _ANSWER)
    return next(filter(None, map(answer, inner)), "")


def chunks(value: Any, in_answer: bool = False) -> list[Passage]:
    """With `in_answer`, only what stands under a name such as `source_documents`."""
    if not isinstance(value := decoded(value), list) or in_answer:
        names = _CHUNKS[:8] if in_answer else _CHUNKS
        return next(filter(None, map(chunks, _named(value, names))), [])
    return list(filter(None, map(_chunk, value[:MOST_CHUNKS])))


def _chunk(value: Any) -> Passage | None:
    if isinstance(value, list):
        # A document and its score.
        return _chunk(value[0]) if value else None
    fields = _flattened(value) if isinstance(value, dict) else {"text": value}
    text = next((part for part in _named(fields, _CHUNK_TEXT) if isinstance(part, str)), "")
    doc_id = next((str(part) for part in _named(fields, _DOC_ID) if type(part) in (str, int)), None)
    text = "" if _PRINTED_OBJECT.fullmatch(text) else text.strip()[:_MOST_CHUNK_CHARS]
    return Passage(doc_id, text=text or None) if doc_id or text else None


def _flattened(fields: dict[str, Any]) -> dict[str, Any]:
    for inner in map(decoded, _named(fields, _CHUNK_WRAPPERS)):
        if isinstance(inner, dict):
            fields = _flattened(inner) | fields
    return fields
