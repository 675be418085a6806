"""Calls to the user's code with a time limit: many at once in threads, or one in this thread.

A worker thread that overruns is abandoned; the standard pool would wait for it at exit. The main
thread is interrupted by a signal. Neither stops C code that holds Python's global lock, so a
watchdog thread keeps putting off an alarm outside the interpreter, which ends the process if that
thread is starved.
"""

import faulthandler
import math
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")
_CHECK_EVERY, _FEWEST_QUEUED = 0.05, 64
_BEAT_EVERY, _GRACE = 0.5, 5.0
_LONGEST_TIMER = 10**8
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')
_NOT_THE_USERS = ("/lib/python", "<frozen", os.path.dirname(os.path.dirname(__file__)))  # noqa: PTH120
_thread = threading.local()


class TimeLimitError(BaseException):
    """Not an Exception, so that the `except Exception` of a pipeline doesn't swallow it."""


class _Clock:
    """The time limit of one call."""

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout or math.inf
        self.deadline = time.monotonic() + self.timeout
        self.is_awaited = True

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()


def restart_clock(allowance: float = 0.0) -> bool:
    """In a timed call: count its timeout anew, from `allowance` seconds after now.

    False where nobody waits for its value any more.
    """
    clock: _Clock | None = getattr(_thread, "clock", None)
    if clock is None:
        return True
    clock.deadline = time.monotonic() + allowance + clock.timeout
    return clock.is_awaited


def concurrently(
    work: Callable[[_Item], _Value],
    items: Iterable[_Item],
    concurrency: int,
    timeout: float | None = None,
) -> Iterator[tuple[_Item, _Value | None]]:
    """Each item with its value as it finishes, or with None where it timed out.

    Reads only a little ahead of the consumer. An exception in `work` is raised here.
    """
    waiting: SimpleQueue[tuple[_Item] | None] = SimpleQueue()
    finished: SimpleQueue[tuple[_Item, Any, BaseException | None]] = SimpleQueue()
    # Whoever takes a call out first, its worker or the check for timeouts, reports it.
    running: dict[_Clock, tuple[_Item]] = {}
    stopped = threading.Event()

    def serve() -> None:
        while (task := waiting.get()) is not None and not stopped.is_set():
            _thread.clock = clock = _Clock(timeout)
            running[clock] = task
            value, error = None, None
            try:
                _watchdog.watch(clock)
                value = work(*task)
            except BaseException as raised:
                error = raised
                stopped.set()
            _watchdog.release(clock)
            if running.pop(clock, None) is None and error is None:
                return
            finished.put((*task, value if clock.left > 0 else None, error))

    def add_worker() -> None:
        threading.Thread(target=serve, daemon=True, name="ragci-worker").start()

    def abandon_overdue_calls() -> None:
        for clock, task in running.copy().items():
            if clock.left <= 0 and running.pop(clock, None) is not None:
                clock.is_awaited = False
                finished.put((*task, None, None))
                add_worker()

    numbered, pending, next_check = enumerate(items), 0, 0.0
    ahead = max(_FEWEST_QUEUED, 2 * concurrency)
    try:
        while True:
            for number, item in islice(numbered, ahead - pending):
                if number < concurrency:
                    add_worker()
                waiting.put((item,))
                pending += 1
                if not finished.empty():
                    break
            if not pending:
                return
            if (now := time.monotonic()) >= next_check:
                next_check = now + _CHECK_EVERY
                abandon_overdue_calls()
            try:
                item, value, error = finished.get(timeout=_CHECK_EVERY)
            except Empty:
                continue
            if error is not None:
                raise error
            pending -= 1
            yield item, value
    finally:
        stopped.set()
        for clock in running.copy():
            clock.is_awaited = False
        for _ in range(concurrency):
            waiting.put(None)


def one_by_one(
    work: Callable[[_Item], _Value], items: Iterable[_Item], timeout: float | None
) -> Iterator[tuple[_Item, _Value | None]]:
    """Like `concurrently`, in this thread."""
    for item in items:
        try:
            value = within(timeout, partial(work, item))
        except TimeLimitError:
            value = None
        yield item, value


def can_interrupt() -> bool:
    """Whether `within` can stop a call here. In a notebook, the thread belongs to an event loop."""
    asyncio = sys.modules.get("asyncio")
    if asyncio and asyncio._get_running_loop():
        return False
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


def within(timeout: float | None, work: Callable[[], _Value]) -> _Value:
    """Call `work` in this thread, and raise TimeLimitError if it overruns.

    Unless `can_interrupt`, that is only noticed once it returns.
    """
    clock, is_running = _Clock(timeout), True

    def interrupt(*_: object) -> None:
        if is_running and clock.left <= 0:
            raise TimeLimitError

    if is_timed := timeout is not None and can_interrupt():
        # It fires again and again: the clock may have been restarted, or the error swallowed.
        handler = signal.signal(signal.SIGALRM, interrupt)
        timer = signal.setitimer(signal.ITIMER_REAL, min(clock.timeout, _LONGEST_TIMER), 0.2)
    try:
        _thread.clock = clock
        _watchdog.watch(clock, must_end=True)
        value = work()
    except Exception:
        if clock.left > 0:
            raise
    finally:
        is_running = False
        _thread.clock = None
        _watchdog.release(clock)
        if is_timed:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
    if clock.left <= 0:
        raise TimeLimitError
    return value


class _Watchdog:
    def __init__(self) -> None:
        self.set_alarm: Callable[[float], object] | None = None
        self._must_end: dict[_Clock, bool] = {}
        self._lock = threading.RLock()

    def watch(self, clock: _Clock, must_end: bool = False) -> None:
        """With `must_end` the call can't be abandoned, so overrunning ends the process too."""
        if self.set_alarm and clock.timeout < math.inf:
            with self._lock:
                self._must_end[clock] = must_end
                _start_beating()
                # Under the lock, so that no call can seize the interpreter before the alarm is set.
                if must_end or len(self._must_end) == 1:
                    self.put_off()

    def release(self, clock: _Clock) -> None:
        if clock in self._must_end:
            with self._lock:
                del self._must_end[clock]
                if not self._must_end:
                    self.put_off()

    def put_off(self) -> None:
        assert self.set_alarm is not None
        with self._lock:
            calls = self._must_end.items()
            left = [clock.left for clock, must_end in calls if must_end]
            left = left or [clock.timeout for clock, _ in calls]
            self.set_alarm(max(max(left) + _GRACE, 0.001) if left else 0)


_watchdog = _Watchdog()


@cache
def _start_beating() -> None:
    def beat() -> None:
        while True:
            time.sleep(_BEAT_EVERY)
            _watchdog.put_off()

    threading.Thread(target=beat, daemon=True, name="ragci-watchdog").start()


def enable_watchdog(set_alarm: Callable[[float], object] | None = None) -> None:
    """For a process that ragci owns. `set_alarm` takes the seconds from now, or 0 for never.

    The default alarm writes the threads' stacks to stderr, and ends the process.
    """
    _watchdog.set_alarm = _watchdog.set_alarm or set_alarm or _end_after


def _end_after(seconds: float) -> None:
    if seconds:
        faulthandler.dump_traceback_later(min(seconds, _LONGEST_TIMER), exit=True, file=2)
    else:
        faulthandler.cancel_dump_traceback_later()


def busy_lines(stacks: str) -> str:
    """From a dump by `faulthandler`, the innermost line of the user's code in each thread."""
    lines: dict[str, None] = {}
    for thread in stacks.split("\n\n"):
        frames = _FRAME.findall(thread)
        users = [frame for frame in frames if not any(part in frame[0] for part in _NOT_THE_USERS)]
        for file, line, function in users[:1] if "ragci/adapters" in thread else ():
            lines[f"\n  {file}:{line} in {function}"] = None
    return "".join(lines)
