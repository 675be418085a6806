"""Runs a command in a child process, so that the user's code can't choose how ragci ends.

The child writes its exit code to shared memory. Its own exit status is never believed, because an
`atexit` hook, `os._exit` or a C library can set that. This needs Linux.
"""

import ctypes
import faulthandler
import mmap
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from ragci.cli.exits import EXIT_CODES, SignalInterrupt, failure
from ragci.errors import AdapterError, UntrustworthyError
from ragci.io import watchdog

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_TICK, _SECONDS_TO_END = 0.25, 4.0
_DUMP_STACKS = signal.SIGRTMAX - 1
_prctl = ctypes.CDLL(None).prctl


class _Shared(ctypes.Structure):
    _fields_ = (
        ("finished", ctypes.c_bool),
        ("code", ctypes.c_int),
        ("signalled", ctypes.c_int),
        # The seconds that the child has to show a sign of life, or 0 for no limit.
        ("patience", ctypes.c_double),
    )


def supervise(work: Callable[[], int], report: Callable[[BaseException], int]) -> int:
    """Returns in the child, with `work`'s code. `report` tells of a child that gave none."""
    shared = _Shared.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Shared)))
    stacks, dump = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    # One that is ignored, as under `nohup`, stays so.
    handled = [number for number in _ENDING if signal.getsignal(number) != signal.SIG_IGN]
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    earlier = _children()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, [*handled, signal.SIGCHLD])
    if not (child := _fork()):
        return _work(work, shared, handled, dump)
    os.close(dump)
    status, was_stuck = _wait(child, shared, handled)
    error = None if shared.finished else _why(status, was_stuck, shared.signalled, stacks)
    code = failure(error)[0] if error else shared.code
    # After an orderly end, a server that the adapter meant to leave running stays.
    if error or shared.signalled or status < 0:
        _kill_orphans(earlier)
    if error:
        if os.isatty(2):
            # A progress bar may have hidden the cursor.
            os.write(2, b"\x1b[?25h\n")
        _in_a_child(partial(report, error))
    if shared.signalled != signal.SIGINT and code == 128 + shared.signalled > 128:
        _die_by(shared.signalled)
    # The kernel's answer to a lack of memory, which a CI runner knows how to report.
    if error and status == -signal.SIGKILL and not (was_stuck or shared.signalled):
        _die_by(signal.SIGKILL)
    os._exit(code)


def _fork() -> int:
    """The child dies with its parent, even by SIGKILL."""
    parent = os.getpid()
    if not (child := os.fork()):
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(EXIT_CODES["crash"])
    return child


def _work(work: Callable[[], int], shared: _Shared, handled: list[signal.Signals], fd: int) -> int:
    own, last = os.getpid(), -1.0

    def interrupt(number: int, _: object) -> None:
        nonlocal last
        if os.getpid() != own and number != signal.SIGINT:
            # A fork that the adapter made, such as a worker of `multiprocessing`.
            _die_by(number)
        if number == signal.SIGINT and "numpy" in sys.modules and "numpy.linalg" not in sys.modules:
            # NumPy's OpenBLAS sends this when it has no memory for its threads.
            time.sleep(_TICK)
            if not shared.signalled:
                raise MemoryError
        # Ctrl-C arrives twice: from the terminal, and passed on by the parent.
        if time.monotonic() - last > 2 * _TICK:
            last = time.monotonic()
            raise SignalInterrupt(number)

    for number in handled:
        signal.signal(number, interrupt)
    faulthandler.register(_DUMP_STACKS, fd)
    watchdog.enable(partial(setattr, shared, "patience"))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [*handled, signal.SIGCHLD])
    code = work()
    if os.getpid() == own:
        shared.code, shared.finished = code, True
    return code


def _wait(child: int, shared: _Shared, handled: list[signal.Signals]) -> tuple[int, bool]:
    """The child's exit status, and whether it had to be killed for showing no sign of life.

    Time is counted in ticks, so that it stands still during Ctrl-Z or a laptop's sleep.
    """
    overtime, was_stuck, status = 0.0, False, None
    while status is None:
        if (received := signal.sigtimedwait([*handled, signal.SIGCHLD], _TICK)) is None:
            is_ending = shared.signalled not in (0, signal.SIGINT) or shared.finished
            overtime += _TICK if is_ending or (shared.signalled and shared.patience) else 0
            if was_stuck or overtime > _SECONDS_TO_END:
                os.kill(child, signal.SIGKILL)
            elif (patience := shared.patience) > _TICK:
                shared.patience = patience - _TICK
            elif was_stuck := patience > 0:
                os.kill(child, _DUMP_STACKS)
        elif received.si_signo != signal.SIGCHLD:
            shared.signalled = received.si_signo
            os.kill(child, received.si_signo)
        # Orphans of the child come here too, and must not stay as zombies.
        while status is None and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            status = os.waitstatus_to_exitcode(ended[1]) if ended[0] == child else None
    return status, was_stuck


def _why(status: int, was_stuck: bool, signalled: int, stacks: int) -> BaseException:
    if signalled:
        return SignalInterrupt(signalled)
    if was_stuck:
        lines = ""
        with suppress(BlockingIOError):
            lines = watchdog.busy_lines(os.read(stacks, 1 << 20).decode(errors="replace"))
        return UntrustworthyError(
            "A question timed out (runner.timeout) in code that Python can't interrupt, such as a "
            "regular expression that backtracks, so the run was ended. Fix that code, or raise "
            f"runner.timeout and add --resume.{lines and ' The pipeline was at:'}{lines}"
        )
    how = f"exit({status})" if status >= 0 else f"signal {-status} ({signal.strsignal(-status)})"
    return AdapterError(
        f"The command was ended by {how} before it had a result. The adapter or a library ended "
        "the process, or memory ran out. A run goes on from here with --resume."
    )


def _children() -> set[int]:
    with suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children", "rb") as file:  # noqa: PTH123
        return set(map(int, file.read().split()))
    return set()


def _kill_orphans(earlier: set[int]) -> None:
    """What the child started is now ours. `earlier` are those of a shell that ran `exec ragci`."""
    while orphans := _children() - earlier:
        for orphan in orphans:
            try:
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)
            except OSError:
                earlier.add(orphan)


def _in_a_child(task: Callable[[], object]) -> None:
    """What ended the work, such as too little memory for NumPy, may end this as well."""
    with suppress(OSError):
        if not (child := _fork()):
            with suppress(BaseException):
                task()
            os._exit(0)
        os.waitpid(child, 0)


def _die_by(number: int) -> NoReturn:
    """A shell or a CI runner then sees the signal, as it would without a supervisor."""
    with suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    os._exit(128 + number)
