"""What the two official SDKs have in common: keys, transport, and the meaning of their errors."""

import math
import os
import re
import time
from abc import abstractmethod
from contextlib import AbstractContextManager, suppress
from email.utils import parsedate_to_datetime
from importlib import import_module
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from ragci.core.errors import InputError, missing_extra
from ragci.core.secrets import redact, remember
from ragci.llm.provider import CallFailed, Provider

MAX_REPLY_BYTES = 4_000_000
CUT_OFF = "the reply was cut off at llm.max_tokens"
REFUSED = "the model refused"
_T = TypeVar("_T")


class SdkProvider(Provider):
    default_url: str
    reserved: tuple[str, ...]
    """Fields of the body that `llm.options` may not set: the cap on cost relies on them."""

    def __init__(self, **keys: Any) -> None:
        super().__init__(**keys)
        self._client: Any = None
        for field in self.settings.options.keys() & self.reserved:
            raise InputError(f"llm.options.{field}: ragci sets this field itself.")
        if not re.fullmatch(r"[A-Za-z_]\w*", self.settings.api_key_env):
            raise InputError("llm.api_key_env takes the name of a variable, not the key itself.")
        if not _is_url(self.endpoint):
            raise InputError(f"llm.base_url: {self.endpoint} is not an http:// or https:// URL.")

    @property
    def endpoint(self) -> str:
        from_environment = os.environ.get(f"{self.name.upper()}_BASE_URL")
        return (self.settings.base_url or from_environment or self.default_url).rstrip("/")

    @abstractmethod
    def _connect(self, sdk: Any, **arguments: Any) -> Any:
        """The SDK's resource whose `create` makes a call."""

    def _key(self) -> str:
        variable = self.settings.api_key_env
        if not (key := os.environ.get(variable, "").strip()):
            raise InputError(
                f"Calling {self.settings.model} needs an API key. Set {variable}, or name another "
                "variable with llm.api_key_env. llm.offline=true replays logged calls without one."
            )
        remember(key)
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{variable} holds characters that no API key has. Set it again.")
        return key

    def prepare(self) -> None:
        key = self._key()
        try:
            self._sdk = import_module(self.name)
        except ModuleNotFoundError as error:
            raise missing_extra(f"llm={self.name}", self.name) from error
        # A redirect would carry the prompt to a host that the user didn't name.
        self._client = self._sdk.DefaultHttpxClient(follow_redirects=False)
        # The SDKs would obey any `retry-after`, and hide from the cap tries that were billed.
        self._resource = self._connect(
            self._sdk,
            api_key=key,
            base_url=self.endpoint,
            timeout=self.settings.timeout,
            max_retries=0,
            http_client=self._client,
        ).with_streaming_response

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _create(self, kind: type[_T], **arguments: Any) -> _T:
        """Reads the body itself: the SDKs accept one of any size and any shape."""
        import httpx2

        try:
            body = self._read(self._resource.create(model=self.settings.model, **arguments))
        except self._sdk.APIStatusError as error:
            raise self._refusal(error) from error
        except (self._sdk.APIConnectionError, httpx2.HTTPError) as error:
            cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                raise CallFailed(
                    f"no connection: {cause}", transient=True, unreachable=True
                ) from error
            if isinstance(cause, httpx2.TimeoutException):
                raise self._timed_out() from error
            raise CallFailed("the connection broke", transient=True, maybe_billed=True) from error
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            reason = f"the server's reply is not one of the {self.name} API; check llm.base_url"
            raise CallFailed(reason, maybe_billed=True) from error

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

    def _refusal(self, error: Any) -> Exception:
        status, headers = error.status_code, error.response.headers
        details = error.body.get("error", error.body) if isinstance(error.body, dict) else None
        details = details if isinstance(details, dict) else {"message": details}
        message = " ".join(redact(str(details.get("message") or "")).split())[:300].rstrip(".")
        said = f"HTTP {status}: {message}" if message else f"HTTP {status}"
        if status in (401, 403):
            # The service's own words may quote the key.
            return InputError(
                f"{self.endpoint} refused the API key (HTTP {status}). "
                f"Set {self.settings.api_key_env} to a key that may use {self.settings.model}."
            )
        if status == 402 or details.get("code") == "insufficient_quota":
            return InputError(f"The account at {self.endpoint} can't pay for calls ({said}).")
        if status in (404, 405) or status < 400:
            return InputError(
                f"{self.endpoint} doesn't serve {self.settings.model} ({said}). "
                "Check llm.model and llm.base_url."
            )
        by_status = status in (408, 409, 429) or status >= 500
        return CallFailed(
            # A rate limit's message holds counts, which would make each a reason of its own.
            "HTTP 429: rate limit" if status == 429 else said,
            transient={"true": True, "false": False}.get(headers.get("x-should-retry"), by_status),
            retry_after=retry_after(headers),
            maybe_billed=status == 504,
        )


def retry_after(headers: Any) -> float | None:
    """Seconds, from any of the three forms that services use."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) / per_second):
                return seconds
    with suppress(ValueError):
        return parsedate_to_datetime(str(headers.get("retry-after"))).timestamp() - time.time()
    return None


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
