"""What the two official SDKs have in common: keys, transport, and what an error means."""

import os
import re
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from ragci.config.targets import ModelSettings
from ragci.errors import InputError, RagciError, missing_extra
from ragci.io.retries import retry_after
from ragci.io.secrets import redact, remember
from ragci.llm.provider import CallFailed, Provider

MAX_REPLY_BYTES = 4_000_000
CUT_OFF = "the reply was cut off at llm.max_tokens"
REFUSED = "the model refused"
_T = TypeVar("_T")


# Not "exceeded your current quota": Gemini says that of its limit per minute.
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)"
    r"|billing_(error|not_active|hard_limit)|credit balance is too low|credits are depleted"
    r"|reached your (specified )?(workspace )?API usage limit|spending cap|key limit exceeded",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API key (not valid|expired)|pass a valid API key", re.IGNORECASE)
_VERTEX_POLICY = "vertexai.allowedPartnerModelFeatures"
_MODERATED = re.compile(r"flagged|moderation|guardrail", re.IGNORECASE)


class SdkProvider(Provider):
    package: str
    """The SDK's module."""
    url_env: str
    """The variable that stands in for `llm.base_url`."""
    default_url: str | None = None
    required: tuple[str, ...] = ()
    """Settings without which no call can be made."""
    reserved: tuple[str, ...]
    """Fields of the body that `llm.options` may not set: the cap on cost relies on them."""

    def __init__(self, **keys: Any) -> None:
        super().__init__(**keys)
        self._client: Any = None
        self._sdk_login = getattr(self.settings, "sdk_login", False)
        self._url = self.settings.base_url or os.environ.get(self.url_env) or self.default_url
        for field in self.settings.options.keys() & self.reserved:
            raise InputError(f"llm.options.{field}: ragci sets this field itself.")
        if not re.fullmatch(r"[A-Za-z_]\w*", self.settings.api_key_env):
            raise InputError("llm.api_key_env takes the name of a variable, not the key itself.")
        if self._url and not _is_url(self._url):
            raise InputError(f"llm.base_url: {self._url} is not an http:// or https:// URL.")

    @property
    def endpoint(self) -> str:
        return (self._url or self.name).rstrip("/")

    @abstractmethod
    def _connect(self, sdk: Any, key: str | None, **arguments: Any) -> Any:
        """Make the SDK's client, and return its resource whose `create` makes a call."""

    def _key(self) -> str:
        variable = self.settings.api_key_env
        if not (key := os.environ.get(variable, "").strip()):
            login = " llm.sdk_login=true lets the SDK find its own credentials."
            raise InputError(
                f"Calling {self.settings.model} needs an API key. Set {variable}, or name another "
                "variable with llm.api_key_env. llm.offline=true replays logged calls without one."
                + (login if hasattr(self.settings, "sdk_login") else "")
            )
        remember(key)
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{variable} holds characters that no API key has. Set it again.")
        return key

    def prepare(self) -> None:
        for name in self.required:
            if not (self._url if name == "base_url" else getattr(self.settings, name)):
                raise InputError(f"Calling {self.settings.model} on {self.name} needs llm.{name}.")
        key = None if self._sdk_login else self._key()
        try:
            self._sdk = import_module(self.package)
        except ModuleNotFoundError as error:
            raise missing_extra(f"Calling {self.settings.model}", self.package) from error
        # A redirect would carry the prompt to a host that the user didn't name.
        self._client = self._sdk.DefaultHttpxClient(follow_redirects=False)
        # The SDKs would obey any `retry-after`, and hide from the cap tries that were billed.
        with self._logging_in():
            self._resource = self._connect(
                self._sdk,
                key,
                base_url=self._url and self.endpoint,
                timeout=self.settings.timeout,
                max_retries=0,
                http_client=self._client,
            ).with_streaming_response

    @contextmanager
    def _logging_in(self) -> Iterator[None]:
        """Each cloud's credential library has exceptions of its own. Make them one message."""
        try:
            yield
        except (CallFailed, RagciError):
            raise
        except Exception as error:
            if not self._sdk_login:
                raise
            said = " ".join(redact(str(error)).split()).rstrip(".")
            raise InputError(
                f"llm.sdk_login: the SDK could not log in to {self.name} ({said}). Install what "
                f"it needs and log in, or set llm.sdk_login=false and {self.settings.api_key_env}."
            ) from error

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _create(self, kind: type[_T], **arguments: Any) -> _T:
        """Make a call and decode its body here: the SDKs accept one of any size and any shape."""
        with self._logging_in():
            body = self._request(arguments)
        try:
            reply = msgspec.json.decode(body)
            # OpenRouter has sent status 200 by the time that a model fails.
            if error := embedded_error(reply):
                raise failure_of(self.settings, self.endpoint, 200, error, {})
            return msgspec.convert(reply, kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            reason = f"the server's reply is not one of the {self.package} API; check llm.base_url"
            raise CallFailed(reason, maybe_billed=True) from error

    def _request(self, arguments: dict[str, Any]) -> bytearray:
        import httpx2

        try:
            return self._read(self._resource.create(model=self.settings.model, **arguments))
        except self._sdk.APIStatusError as error:
            reply = error.status_code, error.body, error.response.headers
            raise failure_of(self.settings, self.endpoint, *reply) from error
        except (self._sdk.APIConnectionError, httpx2.HTTPError) as error:
            cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                raise CallFailed(
                    f"no connection: {cause}", transient=True, unreachable=True
                ) from error
            if isinstance(cause, httpx2.TimeoutException):
                raise self._timed_out() from error
            raise CallFailed("the connection broke", transient=True, maybe_billed=True) from error

    def _read(self, request: AbstractContextManager[Any]) -> bytearray:
        body, ends = bytearray(), time.monotonic() + self.settings.timeout
        with request as response:
            for piece in response.iter_bytes():
                body += piece
                if len(body) > MAX_REPLY_BYTES:
                    raise CallFailed(
                        f"the reply is over {MAX_REPLY_BYTES:,} bytes", maybe_billed=True
                    )
                # The SDK's timeout starts anew with each byte.
                if time.monotonic() > ends:
                    raise self._timed_out()
        return body

    def _timed_out(self) -> CallFailed:
        reason = f"no reply within {self.settings.timeout:g} s (llm.timeout)"
        return CallFailed(reason, transient=True, maybe_billed=True)


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def embedded_error(reply: object) -> object:
    """The error inside a reply that came with status 200, if it has one."""
    match reply:
        case {"error": error} if error:
            return error
        case {"choices": [{"error": error}, *_]} | [{"error": error}, *_]:
            return error
    return None


def failure_of(
    settings: ModelSettings, endpoint: str, status: int, body: object, headers: Any
) -> CallFailed | InputError:
    """An InputError for what every later call would meet too, and CallFailed for the rest."""
    error, billed = _unwrapped(body), status in (200, 504)
    if status == 200:
        code = str(error.get("code"))
        status = int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else 502
    text = str(error.get("message") or error.get("Message") or "")
    message = " ".join(redact(text).split())[:300].rstrip(".")
    said = f"HTTP {status}: {message}" if message else f"HTTP {status}"
    # Not `metadata`, in which OpenRouter quotes the prompt.
    facts = " ".join([text, *(str(error.get(name)) for name in ("code", "type", "details"))])
    if status == 402 or (status < 500 and _NO_CREDIT.search(facts)):
        return InputError(
            f"The account at {endpoint} can't pay for calls ({said}). Add credit or raise its "
            "limit, and run again: finished calls are logged and won't be paid for twice."
        )
    if status < 500 and _VERTEX_POLICY.lower() in facts.lower():
        return InputError(
            f"Your organisation's policy {_VERTEX_POLICY} forbids structured outputs, which "
            f"ragci needs of {settings.model} ({said}). Have an administrator of Google Cloud "
            f"allow the value publishers/anthropic/models/{settings.model.partition('@')[0]}"
            ":structured_outputs in that policy, or choose another service, such as llm=anthropic."
        )
    if status == 403 and _MODERATED.search(f"{text} {error.get('metadata')}"):
        return CallFailed(said)
    if status in (401, 403) or _BAD_KEY.search(text):
        # The message of a 401 may quote a part of the key.
        why = said if status == 403 else f"HTTP {status}"
        return InputError(
            f"{endpoint} refused the API key ({why}). "
            f"Set {settings.api_key_env} to a key that may use {settings.model}."
        )
    if status in (404, 405) or status < 400:
        return InputError(
            f"{endpoint} doesn't serve {settings.model} ({said}). Check llm.model and llm.base_url."
        )
    if status == 429:
        # The counts in a rate limit's message would make each one a reason of its own.
        said = f"HTTP 429: rate limit. {re.sub(r'[0-9][0-9.,]*', 'N', message)}".rstrip(". ")
    by_status = status in (408, 409, 429) or status >= 500
    # Gemini gives its delay in the body.
    delay = re.search(r"'retryDelay': '([0-9]+(\.[0-9]+)?)s'", facts)
    return CallFailed(
        said,
        transient={"true": True, "false": False}.get(headers.get("x-should-retry"), by_status),
        retry_after=float(delay[1]) if delay else retry_after(headers),
        maybe_billed=billed,
    )


def _unwrapped(body: object) -> dict[str, Any]:
    """The error's own fields. Most services put them under `error`, and Gemini in a list too."""
    match body:
        case [inner, *_] | {"error": dict(inner)}:
            return _unwrapped(inner)
        case {"error": str(message), **rest}:
            return {"message": message} | {str(name): value for name, value in rest.items()}
    return body if isinstance(body, dict) else {"message": body}
