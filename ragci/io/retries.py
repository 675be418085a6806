"""Waits when a service asks for it, with one pause for all workers."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from ragci.errors import QuestionError, UntrustworthyError
from ragci.io.pool import restart_clock

_Value = TypeVar("_Value")
_LONGEST_WAIT, _BACKOFF, _HEAD_START = 300, 0.5, 0.2
_MOST_PAUSES_IN_VAIN, _MOST_TRIES = 4, 20
_DEEPEST_CAUSE = 5


class BusyError(QuestionError):
    """The service asks to be tried later. `seconds` is None where it doesn't say when."""

    def __init__(self, message: str, seconds: float | None) -> None:
        super().__init__(message)
        self.seconds = seconds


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


def _as_busy(error: BaseException | None) -> BusyError | None:
    """Also knows the errors of httpx, requests, urllib, aiohttp and the SDKs built on them."""
    for _ in range(_DEEPEST_CAUSE):
        if error is None or isinstance(error, BusyError):
            return error
        for holder in (getattr(error, "response", None), error):
            with suppress(Exception):
                status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
                seconds = retry_after(getattr(holder, "headers", None) or {}) if status else None
                if status in (429, 503) and seconds is not None:
                    return BusyError(str(error), seconds)
        error = error.__cause__ or error.__context__
    return None


class RateLimit:
    def __init__(self) -> None:
        self._until, self._pauses_in_vain = 0.0, 0
        self._lock = threading.Lock()

    def call(self, ask: Callable[[], _Value]) -> _Value:
        """Asks again after each pause. The time spent waiting counts toward no timeout."""
        tries = 0
        while True:
            self._wait(tries)
            started, tries = time.monotonic(), tries + 1
            try:
                value = ask()
            except Exception as error:
                busy = _as_busy(error)
                if busy is None or not self._pause(busy, started) or tries == _MOST_TRIES:
                    raise
            else:
                self._pauses_in_vain = 0
                return value

    def _wait(self, tries: int) -> None:
        # Whoever was refused most often goes first, so that no question always loses.
        while (left := self._until + _HEAD_START / (1 + tries) - time.monotonic()) > 0:
            restart_clock(left)
            time.sleep(left)
            if not restart_clock():
                raise QuestionError("the run has ended")

    def _pause(self, busy: BusyError, started: float) -> bool:
        """False once waiting has stopped helping."""
        if (busy.seconds or 0) > _LONGEST_WAIT:
            raise UntrustworthyError(
                f"The evaluation is unfinished: the service asks for a wait of {busy.seconds:,.0f} "
                f"seconds ({busy}). To go on from here later, add --resume."
            )
        with self._lock:
            # Calls that were under way together are refused together, and make one pause.
            self._pauses_in_vain += started >= self._until
            if self._pauses_in_vain > _MOST_PAUSES_IN_VAIN:
                return False
            backs_off = busy.seconds is None or self._pauses_in_vain > 1
            seconds = max(busy.seconds or 0, backs_off * _BACKOFF * 2**self._pauses_in_vain)
            self._until = max(self._until, time.monotonic() + seconds)
        return True
