"""The one retry loop, for pipelines, model services and code hosts."""

import math
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from ragci.errors import QuestionError
from ragci.io.pool import restart_clock

_Value = TypeVar("_Value")
FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 8.0
_MOST_PAUSES_IN_VAIN, _MOST_REFUSALS = 4, 20
# Past this many calls in a row that ran out of tries, the service is down, not flaky.
_OUTAGE = 8
_DEEPEST_CAUSE = 5


class Retry(NamedTuple):
    """How to retry a failure."""

    busy: bool = False
    """The service asks for a pause. All threads wait, and no retry is used up."""
    seconds: float | None = None
    """For how long, if it says."""


class BusyError(QuestionError):
    """The service asks to be tried later. `seconds` is None where it doesn't say when."""

    def __init__(self, message: str, seconds: float | None) -> None:
        super().__init__(message)
        self.seconds = seconds


class Retrier:
    """Retries the calls to one service, from any thread. No wait counts toward a timeout."""

    def __init__(
        self,
        retry_for: Callable[[BaseException], Retry | None],
        retries: int,
        longest_pause: float = math.inf,
        deadline: float = math.inf,
        announce: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        """`retry_for` gives None for a failure that is final.

        No retry starts later than `deadline` seconds after the first failure or the last pause.
        `announce` is told of a pause that is long enough to look like a hang.
        """
        self._retry_for, self._retries, self._announce = retry_for, retries, announce
        self._longest_pause, self._deadline = longest_pause, deadline
        self._paused_until, self._pauses_in_vain, self._given_up_in_a_row = 0.0, 0, 0
        self._lock = threading.Lock()

    def call(self, ask: Callable[[], _Value]) -> _Value:
        """Return the first value that `ask` gives, or raise its last failure."""
        failures = refusals = 0
        started = first_failure = backoff_ends = 0.0

        def attempt() -> _Value:
            nonlocal started
            # Whoever was refused most often goes first, so that no question always loses.
            lag = FIRST_BACKOFF / (1 + refusals)
            while (left := max(backoff_ends, self._paused_until + lag) - time.monotonic()) > 0:
                restart_clock(left)
                time.sleep(left)
                if not restart_clock():
                    raise QuestionError("the run has ended")
            started = time.monotonic()
            value = ask()
            self._pauses_in_vain = self._given_up_in_a_row = 0
            return value

        def should_retry(error: BaseException) -> bool:
            nonlocal failures, refusals, first_failure, backoff_ends
            if not isinstance(error, Exception) or (retry := self._retry_for(error)) is None:
                return False
            first_failure = first_failure or time.monotonic()
            if retry.busy:
                refusals += 1
                return refusals < _MOST_REFUSALS and self._pause(retry.seconds, started)
            backoff = min(FIRST_BACKOFF * 2**failures, _LONGEST_BACKOFF) * random.uniform(0.5, 1)
            failures += 1
            backoff_ends = time.monotonic() + backoff
            last_start = max(first_failure, self._paused_until) + self._deadline
            if failures > self._retries or backoff_ends > last_start:
                self._given_up_in_a_row += 1
                return False
            return self._given_up_in_a_row < _OUTAGE

        try:
            return attempt()
        except Exception as error:
            if not should_retry(error):
                raise
        # Only after a failure: tenacity's bookkeeping costs more than a fast pipeline's call.
        from tenacity import Retrying, retry_if_exception

        return Retrying(retry=retry_if_exception(should_retry))(attempt)

    def _pause(self, asked: float | None, started: float) -> bool:
        """Pause all threads. False if the wait is too long, or waiting has stopped helping."""
        if asked is not None and asked > self._longest_pause:
            return False
        with self._lock:
            # Calls that were under way together are refused together, and make one pause.
            is_new = started >= self._paused_until
            self._pauses_in_vain += is_new
            if self._pauses_in_vain > _MOST_PAUSES_IN_VAIN:
                return False
            seconds = asked or 0.0
            if asked is None or self._pauses_in_vain > 1:
                seconds = max(seconds, 2 * FIRST_BACKOFF * 2**self._pauses_in_vain)
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)
        if is_new and seconds > _LONGEST_BACKOFF:
            self._announce(seconds)
        return True


def retry_after(headers: Any) -> float | None:
    """Seconds to wait, from any of the three forms of header that services use."""
    from email.utils import parsedate_to_datetime

    named = {str(name).lower(): str(value) for name, value in headers.items()}
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(named.get(name, "")) / per_second):
                return seconds
    with suppress(ValueError):
        return parsedate_to_datetime(named.get("retry-after", "")).timestamp() - time.time()
    return None


def pause_asked_by(error: BaseException | None) -> Retry | None:
    """Also knows the errors of httpx, requests, urllib, aiohttp and the SDKs built on them."""
    for _ in range(_DEEPEST_CAUSE):
        if error is None:
            break
        if isinstance(error, BusyError):
            return Retry(busy=True, seconds=error.seconds)
        for holder in (getattr(error, "response", None), error):
            with suppress(Exception):
                status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
                seconds = retry_after(getattr(holder, "headers", None) or {}) if status else None
                if status in (429, 503) and seconds is not None:
                    return Retry(busy=True, seconds=seconds)
        error = error.__cause__ or error.__context__
    return None
