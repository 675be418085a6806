"""Calls to the user's code with a time limit: many at once in threads, or one in this thread.

A worker thread that overruns is abandoned; the standard pool would wait for it at exit. The main
thread is interrupted by a signal. Neither stops C code that holds Python's global lock, so a
watchdog thread keeps putting off an alarm outside the interpreter, which ends the process if that
thread is starved.
"""

import faulthandler
import math
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")
_CHECK_EVERY, _FEWEST_QUEUED = 0.05, 64
_BEAT_EVERY, _GRACE, _LONGEST_TIMER = 0.5, 5.0, 10**8
_NOT_THE_USERS = ("/lib/python", "<frozen", str(Path(__file__).parents[1]))
_thread = threading.local()
_set_alarm: Callable[[float], object] | None = None
_allowances: list[Callable[[], float]] = []
"""The seconds that work under way may go without a sign of life. The innermost counts."""
_abandoned: dict[threading.Thread, float] = {}
"""Workers that overran, with their timeouts. Each may yet seize the global lock."""
_alarm_lock = threading.RLock()


class _OverdueError(BaseException):
    """Not an Exception, so that the `except Exception` of a pipeline doesn't swallow it."""


class _Clock:
    """The time limit of the call that this thread is making."""

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout or math.inf
        self.is_awaited = True
        self.deadline = time.monotonic() + self.timeout
        self.thread = threading.current_thread()
        _thread.clock = self

    def left(self) -> float:
        return self.deadline - time.monotonic()

    def abandon(self) -> None:
        self.is_awaited = False
        with _alarm_lock:
            if _set_alarm and self.timeout < math.inf:
                _abandoned[self.thread] = self.timeout


def restart_clock(allowance: float = 0.0) -> bool:
    """In a timed call: count its timeout anew, from `allowance` seconds after now.

    False where nobody waits for its value any more.
    """
    clock: _Clock = getattr(_thread, "clock", None) or _Clock(None)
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
    # Each item is wrapped in a tuple, since None tells a worker to end.
    waiting: SimpleQueue[tuple[_Item] | None] = SimpleQueue()
    finished: SimpleQueue[tuple[_Item, Any, BaseException | None]] = SimpleQueue()
    # Whoever takes a call out first, its worker or the check for timeouts, reports it.
    running: dict[_Clock, tuple[_Item]] = {}
    stopped = threading.Event()

    def serve() -> None:
        while (task := waiting.get()) and not stopped.is_set():
            clock = _Clock(timeout)
            running[clock] = task
            try:
                value = work(*task)
            except BaseException as error:
                stopped.set()
                finished.put((task[0], None, error))
                return
            if not running.pop(clock, None):
                return
            finished.put((task[0], value if clock.left() > 0 else None, None))

    def add_worker() -> None:
        threading.Thread(target=serve, daemon=True, name="ragci-worker").start()

    def next_finished() -> tuple[_Item, Any, BaseException | None]:
        while True:
            with suppress(Empty):
                return finished.get(timeout=_CHECK_EVERY)
            for clock, task in running.copy().items():
                if clock.left() <= 0 and running.pop(clock, None) is not None:
                    clock.abandon()
                    add_worker()
                    finished.put((task[0], None, None))

    numbered, pending = enumerate(items), 0
    try:
        with _watched(lambda: timeout or math.inf):
            while True:
                for number, item in islice(numbered, _FEWEST_QUEUED + concurrency - pending):
                    if number < concurrency:
                        add_worker()
                    waiting.put((item,))
                    pending += 1
                    if not finished.empty():
                        break
                if not pending:
                    return
                item, value, error = next_finished()
                if error is not None:
                    raise error
                pending -= 1
                yield item, value
    finally:
        stopped.set()
        for clock in running.copy():
            clock.abandon()
        for _ in range(concurrency):
            waiting.put(None)


def can_interrupt() -> bool:
    """Whether `within` can stop a call here. In a notebook, the thread belongs to an event loop."""
    asyncio = sys.modules.get("asyncio")
    if asyncio and asyncio._get_running_loop():
        return False
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


def within(timeout: float | None, work: Callable[[], _Value]) -> _Value | None:
    """Call `work` in this thread. None if it overruns.

    Unless `can_interrupt`, that is only noticed once it returns.
    """
    clock = _Clock(timeout)

    def interrupt(*_: object) -> None:
        if clock.is_awaited and clock.left() <= 0:
            raise _OverdueError

    with ExitStack() as restore, _watched(clock.left):
        if timeout and can_interrupt():
            handler = signal.signal(signal.SIGALRM, interrupt) or signal.SIG_DFL
            restore.callback(signal.signal, signal.SIGALRM, handler)
            # It fires again and again: the clock may have been restarted, or the error swallowed.
            timer = signal.setitimer(signal.ITIMER_REAL, min(timeout, _LONGEST_TIMER), 0.2)
            restore.callback(signal.setitimer, signal.ITIMER_REAL, *timer)
        try:
            value = work()
        except (Exception, _OverdueError):
            if clock.left() > 0:
                raise
        finally:
            clock.is_awaited = False
            _thread.clock = None
    return value if clock.left() > 0 else None


def enable_watchdog(set_alarm: Callable[[float], object] | None = None) -> None:
    """For a process that ragci owns. `set_alarm` takes the seconds from now, or 0 for never.

    The default alarm writes the threads' stacks to stderr, and ends the process.
    """
    global _set_alarm
    _set_alarm = _set_alarm or set_alarm or _end_after


@contextmanager
def _watched(allowance: Callable[[], float]) -> Iterator[None]:
    with _alarm_lock:
        _allowances.append(allowance)
    try:
        _put_off_alarm()
        yield
    finally:
        with _alarm_lock:
            _allowances.remove(allowance)
        _put_off_alarm()


def _put_off_alarm() -> None:
    if not _set_alarm:
        return
    with _alarm_lock:
        _start_watchdog()
        if _allowances:
            seconds = _allowances[-1]()
        else:
            timeouts = [timeout for thread, timeout in _abandoned.items() if thread.is_alive()]
            seconds = max(timeouts, default=math.inf)
        _set_alarm(0 if seconds > _LONGEST_TIMER else max(seconds + _GRACE, 0.001))


@cache
def _start_watchdog() -> None:
    def beat() -> None:
        while True:
            time.sleep(_BEAT_EVERY)
            _put_off_alarm()

    threading.Thread(target=beat, daemon=True, name="ragci-watchdog").start()


def _end_after(seconds: float) -> None:
    faulthandler.cancel_dump_traceback_later()
    if seconds:
        faulthandler.dump_traceback_later(seconds, exit=True, file=2)


def busy_lines(stacks: str) -> str:
    """From a dump by `faulthandler`, the innermost line of the user's code in each thread."""
    lines: dict[str, None] = {}
    for thread in stacks.split("\n\n"):
        frames = re.findall(r'File "(.+)", line (\d+) in (.+)', thread)
        users = [frame for frame in frames if not any(part in frame[0] for part in _NOT_THE_USERS)]
        if users and "ragci/adapters" in thread:
            file, line, function = users[0]
            lines[f"\n  {file}:{line} in {function}"] = None
    return "".join(lines)
