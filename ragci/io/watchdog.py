"""Notices a call that holds Python's global lock, so that no other thread can time it out.

While calls with a timeout are running, a thread keeps putting off an alarm that lives outside the
interpreter. If that thread is starved, the alarm ends the process.
"""

import faulthandler
import os
import re
import threading
import time
from collections.abc import Callable
from functools import cache

_BEAT_EVERY, _GRACE = 0.5, 5.0
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')
_NOT_THE_USERS = ("/lib/python", "<frozen", os.path.dirname(os.path.dirname(__file__)))  # noqa: PTH120
_timeouts: dict[int, float] = {}
_set_alarm: Callable[[float], object] | None = None
_lock = threading.Lock()


def enable(set_alarm: Callable[[float], object]) -> None:
    """For a process that ragci owns. `set_alarm` takes the seconds from now, or 0 for never."""
    global _set_alarm
    _set_alarm = _set_alarm or set_alarm


def end_after(seconds: float) -> None:
    """The alarm of a process with no supervisor. It writes the threads' stacks to stderr first."""
    if seconds:
        faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    else:
        faulthandler.cancel_dump_traceback_later()


def watch(timeout: float | None) -> None:
    """This thread starts a call with this timeout or, with None, has finished it."""
    if _set_alarm is None:
        return
    with _lock:
        if timeout is None:
            _timeouts.pop(threading.get_ident(), None)
        else:
            _timeouts[threading.get_ident()] = timeout
            _start_beating()
        # Between calls, a build of an index may hold the lock for as long as it likes.
        is_first_or_last = len(_timeouts) == (timeout is not None)
    if is_first_or_last:
        _put_off()


@cache
def _start_beating() -> None:
    def beat() -> None:
        while True:
            time.sleep(_BEAT_EVERY)
            _put_off()

    threading.Thread(target=beat, daemon=True, name="ragci-watchdog").start()


def _put_off() -> None:
    with _lock:
        if _set_alarm:
            _set_alarm(max(_timeouts.values()) + _GRACE if _timeouts else 0)


def busy_lines(stacks: str) -> str:
    """From a dump by `faulthandler`, the innermost line of the user's code in each thread."""
    lines: dict[str, None] = {}
    for thread in stacks.split("\n\n"):
        frames = _FRAME.findall(thread)
        own = [frame for frame in frames if not any(part in frame[0] for part in _NOT_THE_USERS)]
        for file, line, function in own[:1] if "ragci/adapters" in thread else ():
            lines[f"\n  {file}:{line} in {function}"] = None
    return "".join(lines)
