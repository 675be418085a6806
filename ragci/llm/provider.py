"""What ragci needs of a model service, and what the two official SDKs have in common.

Another service is a subclass of `Provider` and a file in `conf/llm/`.
"""

import os
import re
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

import msgspec

from ragci.config.targets import ModelSettings
from ragci.errors import InputError, RagciError, missing_extra
from ragci.io.retries import retry_after
from ragci.io.secrets import excerpt, remember
from ragci.llm.calls import Prompt
from ragci.record import Record

MAX_REPLY_BYTES = 4_000_000
_CUT_OFF = "the reply was cut off at llm.max_tokens"
# Compatible servers pass on their models' own words for the end of a reply.
_ENDINGS = {
    **dict.fromkeys(("end_turn", "stop", "eos", "eos_token", "stop_sequence", "complete")),
    **dict.fromkeys(("max_tokens", "length", "model_length"), _CUT_OFF),
    **dict.fromkeys(("refusal", "content_filter"), "the model refused"),
    "model_context_window_exceeded": "the reply was cut off at the model's context window",
}
# Not "exceeded your current quota": Gemini says that of its limit per minute.
_NO_CREDIT = re.compile(
    r"(?i)insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)"
    r"|billing_(error|not_active|hard_limit)|credit balance is too low|credits are depleted"
    r"|reached your (specified )?(workspace )?API usage limit|spending cap|key limit exceeded"
)
_BAD_KEY = re.compile(r"(?i)API key (not valid|expired)|pass a valid API key")
_MODERATED = re.compile(r"(?i)flagged|moderation|guardrail")
_VERTEX_POLICY = "vertexai.allowedPartnerModelFeatures"


class Reply(Record, frozen=True):
    text: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    problem: str | None = None
    """Why the text is unusable, such as a refusal or a cut-off."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """These two are parts of `input_tokens` that have prices of their own."""
    thinks_apart: bool = False
    """The service counts thinking apart from the reply, so `llm.max_tokens` may not limit it."""


@dataclass(eq=False)
class CallFailed(Exception):
    """One try got no reply. A failure that every call would meet is an InputError instead."""

    reason: str
    _: KW_ONLY
    transient: bool = False
    retry_after: float | None = None
    maybe_billed: bool = False
    unreachable: bool = False

    def __str__(self) -> str:
        return self.reason


class Provider(ABC):
    name: str
    """The name by which `genai-prices` and OpenTelemetry know the service."""
    settings_type: type[ModelSettings] = ModelSettings

    def __init__(self, **keys: Any) -> None:
        try:
            self.settings = msgspec.convert(keys, self.settings_type, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"llm: {error}.") from error

    @property
    def endpoint(self) -> str:
        return self.settings.base_url or self.name

    def prepare(self) -> None:  # noqa: B027 (optional)
        """Runs before the first try, and is not timed. Raise InputError if a key is missing."""

    @abstractmethod
    def send(self, prompt: Prompt) -> Reply:
        """Send one request, without retries, from any thread. Raise CallFailed if it fails."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Runs when the command ends."""


def problem_of(ending: str) -> str | None:
    return _ENDINGS.get(ending.lower(), f"the reply ended with {ending}")


class SdkProvider(Provider):
    package: str
    url_env: str
    """The variable that stands in for `llm.base_url`."""
    default_url: str | None = None
    required: tuple[str, ...] = ()
    """Settings without which no call can be made."""
    reserved: tuple[str, ...]
    """Fields of the body that `llm.options` may not set: the cap on cost relies on them."""
    _http: Any = None

    def __init__(self, **keys: Any) -> None:
        super().__init__(**keys)
        self._url = self.settings.base_url or os.environ.get(self.url_env) or self.default_url
        self._sdk_login = getattr(self.settings, "sdk_login", None)
        for field in self.settings.options.keys() & self.reserved:
            raise InputError(f"llm.options.{field}: ragci sets this field itself.")
        if not re.fullmatch(r"[A-Za-z_]\w*", self.settings.api_key_env):
            raise InputError("llm.api_key_env takes the name of a variable, not the key itself.")
        if self._url and not _is_url(self._url):
            raise InputError(f"llm.base_url: {self._url} is not an http:// or https:// URL.")

    @abstractmethod
    def _connect(self, key: str | None, **arguments: Any) -> Any:
        """Make the SDK's client, and return its resource whose `create` makes a call."""

    @abstractmethod
    def _reply(self, body: Any) -> Reply:
        """From the decoded body. The SDKs would accept one of any size and any shape."""

    @property
    def endpoint(self) -> str:
        return (self._url or self.name).rstrip("/")

    def _key(self) -> str:
        variable = self.settings.api_key_env
        key = os.environ.get(variable, "").strip()
        remember(key)
        if not key:
            login = " llm.sdk_login=true lets the SDK find its own credentials."
            raise InputError(
                f"Calling {self.settings.model} needs an API key. Set {variable}, or name another "
                "variable with llm.api_key_env. llm.offline=true replays logged calls without one."
                + ("" if self._sdk_login is None else login)
            )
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
        self._http = self._sdk.DefaultHttpxClient(follow_redirects=False)
        # The SDKs would obey any `retry-after`, and hide from the cap tries that were billed.
        transport = {"http_client": self._http, "timeout": self.settings.timeout, "max_retries": 0}
        try:
            self._resource = self._connect(key, base_url=self._url and self.endpoint, **transport)
        except Exception as error:
            raise self._explained(error) from None

    def close(self) -> None:
        if self._http is not None:
            self._http.close()

    def _create(self, **fields: Any) -> Reply:
        data = bytearray()
        ends = time.monotonic() + self.settings.timeout
        try:
            create = self._resource.with_streaming_response.create
            with create(model=self.settings.model, **fields) as response:
                for piece in response.iter_bytes():
                    data += piece
                    if len(data) > MAX_REPLY_BYTES:
                        reason = f"the reply is over {MAX_REPLY_BYTES:,} bytes"
                        raise CallFailed(reason, maybe_billed=True)
                    # The SDK's timeout starts anew with each byte.
                    if time.monotonic() > ends:
                        raise TimeoutError
        except Exception as error:
            raise self._explained(error) from None
        try:
            body = msgspec.json.decode(data)
            embedded = _embedded_error(body)
            if not embedded:
                # Converting it checks the type of each field.
                return msgspec.convert(msgspec.structs.asdict(self._reply(body)), Reply)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            reason = f"the server's reply is not one of the {self.package} API; check llm.base_url"
            raise CallFailed(reason, maybe_billed=True) from error
        raise self._refusal(200, embedded, {})

    def _explained(self, error: Any) -> Any:
        """An error of the SDK, its transport or a cloud's login, as one of ours."""
        import httpx2

        cause = error.__cause__ if isinstance(error, self._sdk.APIConnectionError) else error
        if isinstance(error, self._sdk.APIStatusError):
            return self._refusal(error.status_code, error.body, error.response.headers)
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            return CallFailed(f"no connection: {cause}", transient=True, unreachable=True)
        if isinstance(cause, httpx2.TimeoutException | TimeoutError):
            reason = f"no reply within {self.settings.timeout:g} s (llm.timeout)"
            return CallFailed(reason, transient=True, maybe_billed=True)
        if isinstance(error, self._sdk.APIConnectionError | httpx2.HTTPError):
            return CallFailed("the connection broke", transient=True, maybe_billed=True)
        if not self._sdk_login or isinstance(error, CallFailed | RagciError):
            return error
        return InputError(
            f"llm.sdk_login: the SDK could not log in to {self.name} ({excerpt(str(error))}). "
            f"Install what it needs, or set llm.sdk_login=false and {self.settings.api_key_env}."
        )

    def _refusal(self, status: int, body: object, headers: Any) -> CallFailed | InputError:
        """An InputError for what every later call would meet too, and CallFailed for the rest."""
        error, model = _unwrapped(body), self.settings.model
        maybe_billed = status in (200, 504)
        if status == 200:
            code = str(error.get("code"))
            status = int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else 502
        message = excerpt(str(error.get("message") or error.get("Message") or "")).rstrip(".")
        said = f"HTTP {status}: {message}".removesuffix(": ")
        # Not `metadata`, in which OpenRouter quotes the prompt.
        facts = str([error.get(name) for name in ("message", "Message", "code", "type", "details")])
        if status == 402 or (status < 500 and _NO_CREDIT.search(facts)):
            return InputError(
                f"The account at {self.endpoint} can't pay for calls ({said}). Add credit or raise "
                "its limit, and run again: finished calls are logged and won't be paid for twice."
            )
        if status < 500 and _VERTEX_POLICY.lower() in facts.lower():
            return InputError(
                f"Your organisation's policy {_VERTEX_POLICY} forbids structured outputs, which "
                f"ragci needs of {model} ({said}). Have an administrator of Google Cloud allow the "
                f"value publishers/anthropic/models/{model.partition('@')[0]}:structured_outputs "
                "in that policy, or choose another service, such as llm=anthropic."
            )
        if status == 403 and _MODERATED.search(f"{message} {error.get('metadata')}"):
            return CallFailed(said)
        if status in (401, 403) or _BAD_KEY.search(message):
            # The message of a 401 may quote a part of the key.
            said = said if status == 403 else f"HTTP {status}"
            return InputError(
                f"{self.endpoint} refused the API key ({said}). "
                f"Set {self.settings.api_key_env} to a key that may use {model}."
            )
        if status in (404, 405) or status < 400:
            advice = "Check llm.model and llm.base_url."
            return InputError(f"{self.endpoint} doesn't serve {model} ({said}). {advice}")
        if status == 429:
            # The counts in a rate limit's message would make each one a reason of its own.
            said = f"HTTP 429: rate limit. {re.sub(r'[0-9][0-9.,]*', 'N', message)}".rstrip(". ")
        by_status = status in (408, 409, 429) or status >= 500
        transient = {"true": True, "false": False}.get(headers.get("x-should-retry"), by_status)
        # Gemini gives its delay in the body.
        delay = re.search(r"'retryDelay': '([0-9]+(\.[0-9]+)?)s'", facts)
        seconds = float(delay[1]) if delay else retry_after(headers)
        return CallFailed(said, transient=transient, retry_after=seconds, maybe_billed=maybe_billed)


def _is_url(text: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    return False


def _embedded_error(body: object) -> object:
    """OpenRouter has sent status 200 by the time that a model fails."""
    match body:
        case {"error": error} if error:
            return error
        case {"choices": [{"error": error}, *_]} | [{"error": error}, *_]:
            return error
    return None


def _unwrapped(body: object) -> dict[str, Any]:
    """The error's own fields. Most services put them under `error`, and Gemini in a list too."""
    match body:
        case [inner, *_] | {"error": dict(inner)}:
            return _unwrapped(inner)
        case dict():
            return {"message": body.get("error")} | body
    return {"message": body}
