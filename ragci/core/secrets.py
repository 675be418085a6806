"""Keeps keys and passwords out of messages and stored files."""

import os
import re
from functools import cache

HIDDEN = "***"
_SECRET_NAME = re.compile(
    r"(^|[_.-])((api|access|secret|private|license)_?key|key|token|secret|passw(or)?d|"
    r"credentials?|authorization|auth|cookie)$",
    re.IGNORECASE,
)
_IN_URL = re.compile(
    r"(?<=://)[^/\s@]+(?=@)|(?:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=password=))[^&\s'\"]{8,}",
    re.IGNORECASE,
)
# Hiding shorter values, such as "1" or "true", would garble every message.
_SHORTEST = 8
_remembered: set[str] = set()


@cache
def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def remember(secret: str) -> None:
    """Hide this value from now on, whatever variable or key it came from."""
    _remembered.add(secret)


def redact(text: str) -> str:
    from_environment = {value for name, value in os.environ.items() if is_secret_name(name)}
    for secret in sorted(_remembered | from_environment, key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, HIDDEN)
    return _IN_URL.sub(HIDDEN, text)
