"""What a model service's error means: retry, give up on this question, or stop the command."""

import re
from typing import Any

from ragci.config.targets import ModelSettings
from ragci.errors import InputError
from ragci.io.retries import retry_after
from ragci.io.secrets import redact
from ragci.llm.provider import CallFailed

# Not "exceeded your current quota": Gemini says that of its limit per minute.
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)"
    r"|billing_(error|not_active|hard_limit)|credit balance is too low|credits are depleted"
    r"|reached your (specified )?(workspace )?API usage limit|spending cap|key limit exceeded",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API key (not valid|expired)|pass a valid API key", re.IGNORECASE)
_MODERATED = re.compile(r"flagged|moderation|guardrail", re.IGNORECASE)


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
