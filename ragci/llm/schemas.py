"""Reply schemas in the subset that every service enforces, and the check of a reply against one.

Services refuse bounds, length limits, optional fields and open objects.
"""

import re
from collections.abc import Iterable
from typing import Any, TypeAlias

import msgspec

from ragci.text.answers import thinking_spans

Schema: TypeAlias = dict[str, Any]
TEXT: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
BOOLEAN: Schema = {"type": "boolean"}
_FENCED = re.compile(r"\s*```(?:json)?\s(.*)```\s*", re.DOTALL)


class BadReply(Exception):
    """The model replied, but not with what was asked for."""


def object_of(**fields: Schema) -> Schema:
    """The model writes the fields in this order."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def one_of(values: Iterable[str] | Iterable[int]) -> Schema:
    listed = list(values)
    return {"type": "string" if isinstance(listed[0], str) else "integer", "enum": listed}


def parse_reply(text: str, schema: Schema) -> dict[str, Any]:
    from jsonschema import Draft202012Validator

    # A local server that doesn't enforce the schema lets the model think aloud or write Markdown.
    if not text.lstrip().startswith(("{", "`")):
        text = _after_thinking(text)
    fenced = _FENCED.fullmatch(text)
    try:
        reply = _respelt(msgspec.json.decode(fenced[1] if fenced else text), schema)
    except (msgspec.DecodeError, RecursionError) as error:
        if not text.strip():
            raise BadReply("the reply is empty") from error
        problem = "is cut off in mid-JSON" if "truncated" in str(error) else "is not JSON"
        raise BadReply(f"the reply {problem}") from error
    for mismatch in Draft202012Validator(schema).iter_errors(reply):
        field = next((f"{name}: " for name in reversed(mismatch.path) if isinstance(name, str)), "")
        raise BadReply(f"the reply doesn't fit its schema: {field}{mismatch.message[:200]}")
    return dict(reply)


def _after_thinking(text: str) -> str:
    """Only the first block goes, since the JSON may quote such tags."""
    spans = thinking_spans(text)
    return text[spans[0][1] :] if spans else text


def _respelt(value: Any, schema: Schema) -> Any:
    """Services don't promise the letter case of an enum's values."""
    if isinstance(value, dict):
        fields = schema.get("properties", {})
        return {k: _respelt(v, fields[k]) if k in fields else v for k, v in value.items()}
    if isinstance(value, list) and "items" in schema:
        return [_respelt(item, schema["items"]) for item in value]
    if isinstance(value, str):
        allowed = [name for name in schema.get("enum", ()) if isinstance(name, str)]
        return next((name for name in allowed if name.casefold() == value.casefold()), value)
    return value
