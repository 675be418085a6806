"""Runs a command in a child process, so that the user's code can't choose how ragci ends.

The child writes its exit code to shared memory. Its own exit status is never believed, because an
`atexit` hook, `os._exit` or a C library can set that. The supervisor is itself a child of the
process that the user started, so that it can end all that the command started even after a
SIGKILL. This needs Linux.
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

from ragci.errors import EXIT_CODES, AdapterError, SignalInterrupt, UntrustworthyError, failure
from ragci.io.pool import busy_lines, enable_watchdog

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_TICK, _SECONDS_TO_END, _SECONDS_TO_CLEAN_UP = 0.25, 4.0, 1.0
_DUMP_STACKS, _PARENT_DIED = signal.SIGRTMAX - 1, signal.SIGRTMAX - 2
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
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, [*handled, signal.SIGCHLD, _PARENT_DIED])
    if supervisor := _fork(_PARENT_DIED):
        _stand_in_for(supervisor, handled)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    if not (child := _fork()):
        return _work(work, shared, handled, dump)
    os.close(dump)
    status, was_stuck = _wait(child, shared, handled)
    error = None if shared.finished else _why(status, was_stuck, shared.signalled, stacks)
    code = failure(error)[0] if error else shared.code
    _end_orphans()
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


def _stand_in_for(supervisor: int, handled: list[signal.Signals]) -> NoReturn:
    """Pass signals on to it, and end as it ends."""
    while not (ended := os.waitpid(supervisor, os.WNOHANG))[0]:
        if (number := signal.sigwait([*handled, signal.SIGCHLD])) != signal.SIGCHLD:
            os.kill(supervisor, number)
    if (status := os.waitstatus_to_exitcode(ended[1])) < 0:
        _die_by(-status)
    os._exit(status)


def _fork(when_orphaned: int = signal.SIGKILL) -> int:
    """The child gets this signal when its parent dies, even by SIGKILL."""
    parent = os.getpid()
    if not (child := os.fork()):
        _prctl(_PR_SET_PDEATHSIG, int(when_orphaned))
        if os.getppid() != parent:
            os._exit(EXIT_CODES["crash"])
    return child


def _work(work: Callable[[], int], shared: _Shared, handled: list[signal.Signals], fd: int) -> int:
    worker_pid, last = os.getpid(), -1.0

    def interrupt(number: int, _: object) -> None:
        nonlocal last
        if os.getpid() != worker_pid and number != signal.SIGINT:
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
    enable_watchdog(partial(setattr, shared, "patience"))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [*handled, signal.SIGCHLD, _PARENT_DIED])
    code = work()
    if os.getpid() == worker_pid:
        shared.code, shared.finished = code, True
    return code


def _wait(child: int, shared: _Shared, handled: list[signal.Signals]) -> tuple[int, bool]:
    """The child's exit status, and whether it had to be killed for showing no sign of life.

    Time is counted in ticks, so that it stands still during Ctrl-Z or a laptop's sleep.
    """
    overtime, was_stuck, status = 0.0, False, None
    while status is None:
        received = signal.sigtimedwait([*handled, signal.SIGCHLD, _PARENT_DIED], _TICK)
        if received is None:
            is_ending = shared.signalled not in (0, signal.SIGINT) or shared.finished
            overtime += _TICK if is_ending or (shared.signalled and shared.patience) else 0
            if was_stuck or overtime > _SECONDS_TO_END:
                os.kill(child, signal.SIGKILL)
            elif (patience := shared.patience) > _TICK:
                shared.patience = patience - _TICK
            elif was_stuck := patience > 0:
                os.kill(child, _DUMP_STACKS)
        elif received.si_signo == _PARENT_DIED:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            _end_orphans()
            os._exit(EXIT_CODES["crash"])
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
            lines = busy_lines(os.read(stacks, 1 << 20).decode(errors="replace"))
        return UntrustworthyError(
            "The pipeline timed out in code that Python can't interrupt, such as a regular "
            "expression that backtracks, so the run was ended. Fix that code, or raise "
            "runner.timeout (runner.index_timeout for build_index) and add --resume."
            f"{lines and ' The pipeline was at:'}{lines}"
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


def _end_orphans() -> None:
    """What the child started is now ours. Each gets a moment to clean up after itself."""
    deadline, asked, beyond_reach = time.monotonic() + _SECONDS_TO_CLEAN_UP, set(), set[int]()
    while orphans := _children() - beyond_reach:
        for orphan in orphans:
            try:
                if time.monotonic() > deadline:
                    os.kill(orphan, signal.SIGKILL)
                elif orphan not in asked:
                    os.kill(orphan, signal.SIGTERM)
                    asked.add(orphan)
                os.waitpid(orphan, os.WNOHANG)
            except OSError:
                beyond_reach.add(orphan)
        time.sleep(0.01)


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
