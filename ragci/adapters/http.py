"""A pipeline behind an HTTP endpoint, described in YAML alone. Its reply may be a stream."""

import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from itertools import pairwise
from string import Template
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2
import jmespath

from ragci import __version__
from ragci.adapters.pipeline import Responder
from ragci.adapters.replies import as_list
from ragci.errors import InputError, QuestionError, did_you_mean
from ragci.io.retries import BusyError, retry_after
from ragci.io.secrets import excerpt, remember
from ragci.model.case import Case

_METHODS = ("POST", "PUT", "GET")
_USUAL_HEADERS = {"Accept": "application/json, */*;q=0.5", "User-Agent": f"ragci/{__version__}"}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_INPUT = re.compile(r"\$(inputs\.\w+)")
_SERVER_SENT = re.compile(r"\s*(?:data|event|id|retry|):")
_END_OF_STREAM = re.compile(rb"data: ?\[DONE\]\s*\Z")
# A piece this short may be the token before it again, as in 55.
_LONGEST_TOKEN = 2


class _Template(Template):
    idpattern = r"(?u:inputs\.\w+)|[_a-z][_a-z0-9]*"


class _Event(NamedTuple):
    """One server-sent event, or one line of NDJSON."""

    name: str
    data: Any


class Http(Responder):
    def __init__(
        self,
        url: str | None,
        method: str,
        request: dict[str, Any] | None,
        headers: dict[str, str | int],
        chunks: str | None,
        answer: str | None,
        cost_usd: str | None,
        timeout: float | None,
        max_reply_bytes: int,
        declined: str | None = None,
    ) -> None:
        self._url = _checked_url(url)
        self._method = method.upper()
        self._request = request
        if self._method not in _METHODS:
            raise InputError(f"adapter.method: {method!r} is not one of {', '.join(_METHODS)}.")
        self._headers = {name: _checked_header(name, value) for name, value in headers.items()}
        self._used = _names_in([url, request]) | set(_INPUT.findall(str(headers)))
        asks = not self._used.isdisjoint(("question", "id", "messages"))
        if request is not None and not asks:
            raise InputError(
                "adapter.request never sends the question. Put $question where it belongs, "
                "as in `request: {query: $question, limit: $top_k}`."
            )
        self._sends_all = request is None and not (asks and self._method == "GET")
        paths = {"chunks": chunks, "answer": answer, "cost_usd": cost_usd, "declined": declined}
        self._paths = {key: _compiled(key, path) for key, path in paths.items() if path}
        self._timeout, self._max_reply_bytes = timeout, max_reply_bytes
        self._was_let_in = False
        self.if_unanswered = f" at adapter.answer ({answer}); set that to the path of its text"
        # Redirects aren't followed: they would carry the headers to an address nobody configured.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
        self._client = httpx2.Client(headers=_USUAL_HEADERS, timeout=timeout, limits=limits)

    def respond(self, case: Case, index: Any, config: dict[str, Any]) -> dict[str, Any]:
        try:
            body = self._fetch(self._built(case, config))
        except httpx2.HTTPError as error:
            raise QuestionError(f"the request failed: {type(error).__name__}: {error}") from error
        if events := _events_in(body.decode("utf-8-sig", "replace")):
            document = events[-1].data
            reply = _streamed_reply(events, self._paths)
        else:
            try:
                document = json.loads(body)
            except (ValueError, RecursionError):
                raise QuestionError(f"the reply is not JSON: {_opening(body)}") from None
            reply = {key: _found(key, path, document) for key, path in self._paths.items()}
        if isinstance(document, dict) and isinstance(document.get("declined"), bool):
            reply.setdefault("declined", document["declined"])
        if "chunks" in reply:
            _check_chunks(reply["chunks"], self._paths["chunks"].expression, body)
        return reply

    def close(self) -> None:
        self._client.close()

    def sends(self, name: str) -> bool:
        ways = ("messages",) if name == "history" else ("inputs", name.removeprefix("inputs."))
        return self._sends_all or not self._used.isdisjoint((name, *ways))

    def _built(self, case: Case, config: dict[str, Any]) -> httpx2.Request:
        everything = {**case.context, **config, "id": case.id, "question": case.question}
        values = self._placeholders(case) | everything
        if unknown := self._used - values.keys():
            name = min(unknown)
            known = [f"${known}" for known in values]
            raise InputError(
                f"adapter.request or adapter.url uses ${name}, but there is only "
                f"{', '.join(known)}.{did_you_mean(f'${name}', known)} Add it under adapter.query, "
                f"write $inputs.{name} for an input that only some cases have, or $$ for a $."
            )
        url = httpx2.URL(_substituted(self._url, values, partial(quote, safe="")))
        headers = {}
        for name, typed in self._headers.items():
            # Only inputs are filled in, since a key may hold a `$`.
            if text := _INPUT.sub(lambda found: _substituted(found[0], values), typed):
                headers[name.encode()] = text.encode()
        fields = everything if self._sends_all else _filled(self._request or {}, values)
        if self._method != "GET":
            return self._client.build_request(self._method, url, json=fields, headers=headers)
        for key, value in fields.items():
            if value is not None:
                # A list repeats its key, but a conversation is one value.
                is_conversation = value and value in (values["history"], values["messages"])
                parts = [value] if is_conversation else as_list(value)
                url = url.copy_merge_params({key: [_as_text(part) for part in parts]})
        return self._client.build_request("GET", url, headers=headers)

    def _placeholders(self, case: Case) -> dict[str, Any]:
        """What a template may name of a case. An input that this case lacks is null."""
        history, inputs = case.context.get("history", []), case.context.get("inputs", {})
        dotted = {name: inputs.get(name.partition(".")[2]) for name in self._used if "." in name}
        messages = [*history, {"role": "user", "content": case.question}]
        return {**inputs, **dotted, "history": history, "inputs": inputs, "messages": messages}

    def _fetch(self, request: httpx2.Request) -> bytes:
        deadline = time.monotonic() + (self._timeout or math.inf)
        body = bytearray()
        with closing(self._client.send(request, stream=True)) as response:
            for part in response.iter_bytes():
                body += part
                if len(body) > self._max_reply_bytes:
                    limit = f"{self._max_reply_bytes:,} bytes (adapter.max_reply_bytes)"
                    raise QuestionError(f"the reply is over {limit}")
                if time.monotonic() > deadline:
                    raise QuestionError(f"timed out after {self._timeout:g} s (adapter.timeout)")
                # A service may leave the connection open after its last event.
                if _END_OF_STREAM.search(body[-20:]):
                    break
        if response.is_success:
            self._was_let_in = True
            return bytes(body)
        status = f"HTTP {response.status_code} {response.reason_phrase}".strip()
        if response.status_code == 401 and not self._was_let_in:
            raise InputError(f"adapter.url answered {status}. Check the key in adapter.headers.")
        if response.has_redirect_location:
            raise QuestionError(f"{status} to {response.headers['location']}; set adapter.url")
        message = f"{status}: {_opening(body)}"
        seconds = retry_after(response.headers)
        if response.status_code == 429 or (response.status_code == 503 and seconds is not None):
            raise BusyError(message, seconds)
        raise QuestionError(message)


def _checked_url(url: str | None) -> str:
    if url is None:
        raise InputError("adapter=http needs adapter.url, such as http://localhost:8000/search.")
    try:
        parts = httpx2.URL(url)
    except httpx2.InvalidURL as error:
        raise InputError(f"adapter.url: {error}.") from error
    if parts.scheme not in ("http", "https") or not parts.host:
        raise InputError(f"adapter.url: {url!r} must start with http:// or https:// and a host.")
    if "$" in parts.host:
        raise InputError("adapter.url: the host can't be a placeholder. Use ${oc.env:NAME}.")
    return url


def _checked_header(name: str, typed: str | int) -> str:
    value = str(typed).strip()
    fixed = _INPUT.sub("", value)
    if not (_HEADER_NAME.fullmatch(name) and fixed.isascii() and fixed.isprintable()):
        raise InputError(f"adapter.headers.{name}: a header must be one line of ASCII.")
    if fixed == value and name.lower() not in ("accept", "content-type", "user-agent"):
        # The last word, because a service may quote the key without its "Bearer".
        remember(value.rpartition(" ")[2])
    return value


def _compiled(key: str, path: str) -> Any:
    try:
        return jmespath.compile(path)
    except ValueError as error:
        raise InputError(f"adapter.{key} is not valid JMESPath: {error}") from error


def _found(key: str, path: Any, document: Any) -> Any:
    try:
        return path.search(document)
    except ValueError as error:
        raise QuestionError(f"adapter.{key}: {error}") from error


def _check_chunks(chunks: Any, path: str, body: bytes) -> None:
    if not isinstance(chunks, list):
        raise QuestionError(f"adapter.chunks ({path}) finds no list in the reply: {_opening(body)}")
    # JMESPath makes a mistyped field null, and a chunk without text counts as its whole document.
    if any(isinstance(chunk, dict) and chunk.get("text", "") is None for chunk in chunks):
        raise QuestionError(f"adapter.chunks ({path}) finds no text in the reply: {_opening(body)}")


def _opening(body: bytes | bytearray) -> str:
    return excerpt(body[:10_000].decode(errors="replace"), 200) or "(empty)"


def _names_in(template: Any) -> set[str]:
    if isinstance(template, dict | list):
        parts = template.values() if isinstance(template, dict) else template
        return {name for part in parts for name in _names_in(part)}
    return set(_Template(str(template)).get_identifiers())


def _filled(template: Any, values: Mapping[str, Any]) -> Any:
    """A string that is one placeholder takes its value's type, so `$top_k` stays a number."""
    match template:
        case dict():
            return {key: _filled(part, values) for key, part in template.items()}
        case list():
            return [_filled(part, values) for part in template]
        case str() if template.startswith("$") and template[1:] in values:
            return values[template[1:]]
        case str():
            return _substituted(template, values)
    return template


def _substituted(text: str, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    template = _Template(text)
    spelt = {}
    for name in template.get_identifiers():
        is_absent = values[name] is None and name.startswith("inputs.")
        spelt[name] = "" if is_absent else escape(_as_text(values[name]))
    return template.safe_substitute(spelt)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _events_in(body: str) -> list[_Event]:
    """Empty where the body is no stream. One that reports an error, or is cut off, raises."""
    if _SERVER_SENT.match(body):
        # The blank line ends a last event that the service left open.
        response = httpx2.Response(200, text=f"{body}\n\n", request=httpx2.Request("GET", "/"))
        response.headers["content-type"] = "text/event-stream"
        sent = httpx2.EventSource(response, None)
        events = [_Event(e.event, _decoded(e.data)) for e in sent if e.data not in ("", "[DONE]")]
    else:
        lines = re.findall(r"[^\r\n\x1e]+", body.strip())
        if len(lines) < 2 or not isinstance(_decoded(lines[0]), dict):
            return []
        events = [_Event("", _decoded(line)) for line in lines]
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


def _decoded(text: str) -> Any:
    """An object, a list or a text. A token such as `30` or `[1]` is JSON too, but stays text."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, dict | list | str) and not re.fullmatch(r"\s*\[[\d, ]+\]\s*", text):
            return value
    return text


def _streamed_reply(events: list[_Event], paths: Mapping[str, Any]) -> dict[str, Any]:
    """What each JMESPath finds in the events: the answer joined, all chunks, and the last else."""
    found = {key: _in_events(path, events) for key, path in paths.items()}
    reply = {key: values[-1] if values else None for key, values in found.items()}
    if "answer" in found:
        pieces = [piece for value in found["answer"] for piece in as_list(value)]
        texts = [piece for piece in pieces if isinstance(piece, str)]
        plain = [data for name, data in events if name == "message" and isinstance(data, str)]
        if texts or plain:
            reply["answer"] = _joined(texts or plain)
    if found.get("chunks"):
        chunks = [chunk for value in found["chunks"] for chunk in as_list(value)]
        # A last event often lists the sources again.
        reply["chunks"] = list({json.dumps(chunk): chunk for chunk in chunks}.values())
    return reply


def _in_events(path: Any, events: list[_Event]) -> list[Any]:
    """A path may start in an event's data, at the event's name, or at the list of all events."""
    data = [event.data for event in events]
    named = [{event.name: event.data} for event in events]
    for documents in (data, named, [data]):
        found = []
        for document in documents:
            # A function of the path may not fit this kind of event.
            with suppress(ValueError):
                if (value := path.search(document)) is not None and value is not False:
                    found.append(value)
        if found:
            return found
    return []


def _joined(texts: list[str]) -> str:
    """Most services send what is new. Some send all so far, or the whole again at the end."""
    *earlier, last = [text for text in texts if text] or [""]
    is_cumulative = all(b.startswith(a) for a, b in pairwise([*earlier, last]))
    is_whole = "".join(earlier).strip() == last.strip() or (is_cumulative and len(earlier) > 1)
    return last if is_whole and len(last) > _LONGEST_TOKEN else "".join(texts)
