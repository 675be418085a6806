"""A pipeline behind an HTTP endpoint, described in YAML alone."""

import json
import math
import re
import time
from collections.abc import Callable, Mapping
from string import Template
from typing import Any
from urllib.parse import quote

import httpx2
import jmespath
from jmespath.exceptions import JMESPathError

from ragci import __version__
from ragci.adapters.pipeline import Responder
from ragci.adapters.streams import events_in, streamed_reply
from ragci.errors import InputError, QuestionError, did_you_mean
from ragci.io.retries import BusyError, retry_after
from ragci.io.secrets import redact, remember
from ragci.model.case import Case

_METHODS = ("POST", "PUT", "GET")
_PUBLIC_HEADERS = ("accept", "content-type", "user-agent")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_ACCEPT = "application/json, */*;q=0.5"
_END_OF_STREAM = re.compile(rb"data: ?\[DONE\]\s*\Z")
_QUOTED_CHARS = 200
_INPUT = re.compile(r"\$(inputs\.\w+)")


class _Template(Template):
    idpattern = r"(?u:inputs\.\w+)|[_a-z][_a-z0-9]*"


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
        self._url, self._method = _checked_url(url), method.upper()
        if self._method not in _METHODS:
            raise InputError(f"adapter.method: {method!r} is not one of {', '.join(_METHODS)}.")
        self._request, self._used = request, names_in([url, request])
        self._input_headers = {n: v for n, v in headers.items() if _INPUT.search(str(v))}
        self._used |= {n for v in self._input_headers.values() for n in _INPUT.findall(str(v))}
        asks_in_url = not names_in(url).isdisjoint(("question", "id"))
        self._sends_all = request is None and not (asks_in_url and self._method == "GET")
        if request is not None and self._used.isdisjoint(("question", "id", "messages")):
            raise InputError(
                "adapter.request never sends the question. Put $question where it belongs, "
                "as in `request: {query: $question, limit: $top_k}`."
            )
        paths = {"chunks": chunks, "answer": answer, "cost_usd": cost_usd, "declined": declined}
        self._paths = {key: _compiled(key, path) for key, path in paths.items() if path}
        self._timeout, self._max_reply_bytes = timeout, max_reply_bytes
        self._was_let_in = False
        self.if_unanswered = f" at adapter.answer ({answer}); set that to the path of its text"
        # Redirects aren't followed: they would carry the headers to an address nobody configured.
        self._client = httpx2.Client(
            headers=_checked_headers(
                {n: headers[n] for n in headers if n not in self._input_headers}
            ),
            timeout=timeout,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        )

    def respond(self, case: Case, index: Any, config: dict[str, Any]) -> dict[str, Any]:
        try:
            body = self._fetch(self._built(case, config))
        except httpx2.HTTPError as error:
            raise QuestionError(f"the request failed: {type(error).__name__}: {error}") from error
        if (events := events_in(body)) is not None:
            reply = streamed_reply(events, self._paths)
            document = events[-1].data if events else None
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
        ways = ("history", "messages") if name == "history" else ("inputs", name, name[7:])
        return self._sends_all or not self._used.isdisjoint(ways)

    def _built(self, case: Case, config: dict[str, Any]) -> httpx2.Request:
        context = case.context
        everything = {**context, **config, "id": case.id, "question": case.question}
        values = _placeholders(context, case.question, self._used) | everything
        check_names(self._used, values)
        url = httpx2.URL(filled_url(self._url, values))
        headers = {
            name.encode(): text.encode()
            for name, typed in self._input_headers.items()
            if (text := _INPUT.sub(lambda found: _spelt(values, found[1]), str(typed)))
        }
        fields = everything if self._sends_all else filled(self._request or {}, values)
        if self._method != "GET":
            return self._client.build_request(self._method, url, json=fields, headers=headers)
        conversations = (values["history"], values["messages"])
        fields |= {k: as_text(v) for k, v in fields.items() if v and v in conversations}
        query = {
            key: [as_text(each) for each in value] if isinstance(value, list) else as_text(value)
            for key, value in fields.items()
            if value is not None
        }
        url = url.copy_merge_params(query) if query else url
        return self._client.build_request("GET", url, headers=headers)

    def _fetch(self, request: httpx2.Request) -> bytes:
        deadline = time.monotonic() + (self._timeout or math.inf)
        response, body = self._client.send(request, stream=True), bytearray()
        try:
            for part in response.iter_bytes():
                body += part
                if len(body) > self._max_reply_bytes:
                    raise QuestionError(
                        f"the reply is over {self._max_reply_bytes:,} bytes "
                        "(adapter.max_reply_bytes)"
                    )
                if time.monotonic() > deadline:
                    raise QuestionError(f"timed out after {self._timeout:g} s (adapter.timeout)")
                # A service may leave the connection open after its last event.
                if _END_OF_STREAM.search(body[-20:]):
                    break
        finally:
            response.close()
        if response.is_success:
            self._was_let_in = True
            return bytes(body)
        status = f"HTTP {response.status_code} {response.reason_phrase}".strip()
        if response.status_code == httpx2.codes.UNAUTHORIZED and not self._was_let_in:
            raise InputError(f"adapter.url answered {status}. Check the key in adapter.headers.")
        if response.has_redirect_location:
            raise QuestionError(f"{status} to {response.headers['location']}; set adapter.url")
        message, seconds = f"{status}: {_opening(body)}", retry_after(response.headers)
        if response.status_code == 429 or (response.status_code == 503 and seconds is not None):
            raise BusyError(message, seconds)
        raise QuestionError(message)


def _placeholders(context: dict[str, Any], question: str, used: set[str]) -> dict[str, Any]:
    """What a template may name of a case. An input that this case lacks is null."""
    history, inputs = context.get("history", []), context.get("inputs", {})
    dotted = {name: inputs.get(name[7:]) for name in used if name.startswith("inputs.")}
    messages = [*history, {"role": "user", "content": question}]
    return {**inputs, **dotted, "history": history, "inputs": inputs, "messages": messages}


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


def _checked_headers(given: dict[str, str | int]) -> httpx2.Headers:
    headers = httpx2.Headers({"Accept": _ACCEPT, "User-Agent": f"ragci/{__version__}"})
    for name, typed in given.items():
        value = str(typed).strip()
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise InputError(f"adapter.headers.{name}: a header must be one line of ASCII.")
        if name.lower() not in _PUBLIC_HEADERS:
            # The last word, because a service may quote the key without its "Bearer".
            remember(value.rpartition(" ")[2])
        headers[name] = value
    return headers


def _compiled(key: str, path: str) -> Any:
    try:
        return jmespath.compile(path)
    except JMESPathError as error:
        raise InputError(f"adapter.{key} is not valid JMESPath: {error}") from error


def _found(key: str, path: Any, document: Any) -> Any:
    try:
        return path.search(document)
    except JMESPathError as error:
        raise QuestionError(f"adapter.{key}: {error}") from error


def _check_chunks(chunks: Any, path: str, body: bytes) -> None:
    if not isinstance(chunks, list):
        raise QuestionError(f"adapter.chunks ({path}) finds no list in the reply: {_opening(body)}")
    # JMESPath makes a mistyped field null, and a chunk without text counts as its whole document.
    if any(isinstance(chunk, dict) and chunk.get("text", "") is None for chunk in chunks):
        raise QuestionError(f"adapter.chunks ({path}) finds no text in the reply: {_opening(body)}")


def _opening(body: bytes | bytearray) -> str:
    # Secrets go before the cut, which could leave half of one unrecognised.
    return redact(body[: 50 * _QUOTED_CHARS].decode(errors="replace"))[:_QUOTED_CHARS] or "(empty)"


def names_in(template: Any) -> set[str]:
    if isinstance(template, str):
        return set(_Template(template).get_identifiers())
    if isinstance(template, dict | list):
        parts = template.values() if isinstance(template, dict) else template
        return {name for part in parts for name in names_in(part)}
    return set()


def check_names(used: set[str], values: Mapping[str, Any]) -> None:
    for name in sorted(used - values.keys()):
        known = [f"${known}" for known in values]
        raise InputError(
            f"adapter.request or adapter.url uses ${name}, but there is only {', '.join(known)}."
            f"{did_you_mean(f'${name}', known)} Add it under adapter.query, write "
            f"$inputs.{name} for an input that only some cases have, or $$ for a $."
        )


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    """A string that is one placeholder takes its value's type, so `$top_k` stays a number."""
    if isinstance(template, dict):
        return {key: filled(part, values) for key, part in template.items()}
    if isinstance(template, list):
        return [filled(part, values) for part in template]
    if not isinstance(template, str):
        return template
    if template.startswith("$") and template[1:] in values:
        return values[template[1:]]
    return _substituted(template, values, str)


def filled_url(template: str, values: Mapping[str, Any]) -> str:
    return _substituted(template, values, lambda value: quote(value, safe=""))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _substituted(text: str, values: Mapping[str, Any], spell: Callable[[Any], str]) -> str:
    template = _Template(text)
    return template.safe_substitute(
        {name: spell(_spelt(values, name)) for name in template.get_identifiers()}
    )


def _spelt(values: Mapping[str, Any], name: str) -> str:
    return "" if values[name] is None and name.startswith("inputs.") else as_text(values[name])
