"""A pipeline in any language, as a program that reads and writes JSON lines.

A copy of the program has one question at a time, so a crash or a hang costs only that question.
"""

import json
import math
import os
import re
import shlex
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any, NamedTuple

from ragci.adapters.pipeline import Responder
from ragci.errors import AdapterError, InputError, QuestionError
from ragci.io.pool import concurrently, restart_clock
from ragci.io.retries import BusyError
from ragci.io.secrets import excerpt, redact
from ragci.model.case import Case
from ragci.text.wording import printable

_SECONDS_TO_START, _SECONDS_TO_EXIT, _SECONDS_OF_DOUBT = 30, 2, 10
_MOST_FALSE_STARTS = 10
_CHECK_EVERY = 0.1
_KEPT_LINES, _LONGEST_LOG_LINE = 20, 65_536
_PAYLOAD = {"chunks", "steps", "answer"}
_OF_A_REPLY = _PAYLOAD | {"id", "cost_usd", "declined", "tokens", "cited_chunks"}
_OF_A_LOG = {"level", "levelname", "severity", "msg", "event", "question"}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class _ExitedError(QuestionError):
    """The program ended before it replied."""


class _Doubt(NamedTuple):
    """A line that is either a misshapen reply or a log."""

    fault: str
    since: float


class Command(Responder):
    """Starts a copy of the program whenever a question finds none idle."""

    def __init__(
        self,
        command: str | Sequence[object] | None,
        timeout: float | None,
        max_reply_bytes: int,
        startup_timeout: float | None = None,
    ) -> None:
        try:
            words = shlex.split(command) if isinstance(command, str) else command
        except ValueError as error:
            raise InputError(f"adapter.command: {error}. Write it as a list.") from error
        if not words:
            raise InputError("adapter=command needs adapter.command, such as [node, search.mjs].")
        self._arguments = [str(word) for word in words]
        self._timeout, self._max_reply_bytes = timeout, max_reply_bytes
        self._startup_timeout = startup_timeout or _SECONDS_TO_START
        self._copies: set[_Copy] = set()
        self._idle: list[_Copy] = []
        self._has_replied = self._is_closed = False
        self._false_starts = 0
        self._slowest_start: float | None = None
        """Seconds up to a first reply. It is 0 where the whole allowance passed with none."""
        self._seconds_of_doubt: float = _SECONDS_OF_DOUBT
        """How long to wait for a reply after a doubtful line."""

    def respond(self, case: Case, index: Any, config: dict[str, Any]) -> dict[str, Any]:
        request = {"id": case.id, "question": case.question, "config": config} | case.context
        reply = self._ask_an_idle_copy(request) or self._ask_a_new_copy(request)
        if not reply.get("error"):
            return reply
        if type(seconds := reply.get("retry_after")) in (int, float):
            raise BusyError(str(reply["error"]), seconds)
        raise QuestionError(str(reply["error"]))

    def close(self) -> None:
        self._is_closed = True
        idle = set(self._idle)
        for copy in self._copies - idle:
            copy.kill()
        # At once, since each may take its time to end.
        list(concurrently(_Copy.stop, idle, len(idle)))

    def _ask_an_idle_copy(self, request: dict[str, Any]) -> dict[str, Any] | None:
        # There may be none, or it may have ended after its last reply, through no fault of this.
        with suppress(IndexError, _ExitedError):
            return self._ask(self._idle.pop(), request)
        return None

    def _ask_a_new_copy(self, request: dict[str, Any]) -> dict[str, Any]:
        copy = _Copy(self._arguments)
        self._copies.add(copy)
        # Checked only now, so that `close` can't miss a copy that is just starting.
        if self._is_closed:
            copy.stop(patience=0)
            raise QuestionError("the run has ended")
        # The copy's own watcher ends the wait a moment sooner, and can say more about it.
        restart_clock(self._startup_timeout + 1)
        try:
            return self._ask(copy, request)
        except _ExitedError as error:
            self._false_starts += 1
            if self._has_replied or self._false_starts < _MOST_FALSE_STARTS:
                raise
            never = f"adapter.command ({shlex.join(self._arguments)}) never replied: each time,"
            raise AdapterError("\n".join([f"{never} {error}", *copy.log])) from error

    def _ask(self, copy: "_Copy", request: dict[str, Any]) -> dict[str, Any]:
        asked_at = time.monotonic()
        try:
            with copy.killed_when(lambda: self._is_overdue(copy, asked_at)):
                copy.send(request)
                reply = self._read_reply(copy, request["id"])
        except BaseException:
            # It is out of step now, and its next line could be taken for another question's.
            copy.stop(patience=0)
            self._copies.discard(copy)
            raise
        if copy.is_new:
            self._slowest_start = max(self._slowest_start or 0, time.monotonic() - asked_at)
        if copy.doubt:
            # A reply followed, so such lines are this program's log.
            self._seconds_of_doubt = math.inf
        self._has_replied = True
        copy.is_new = False
        copy.doubt = None
        copy.log.clear()
        self._idle.append(copy)
        return reply

    def _is_overdue(self, copy: "_Copy", asked_at: float) -> bool:
        """Asked again and again, since other copies may show meanwhile how long a start takes."""
        now, doubt = time.monotonic(), copy.doubt
        if doubt and now - doubt.since > self._seconds_of_doubt:
            return True
        to_start = self._startup_timeout if copy.is_new else 0
        if self._slowest_start is not None:
            to_start = min(to_start, 2 * self._slowest_start)
        return now - asked_at > to_start + (self._timeout or math.inf)

    def _read_reply(self, copy: "_Copy", wanted: str) -> dict[str, Any]:
        while line := copy.read_line(self._max_reply_bytes):
            found = _understood(line, wanted)
            if isinstance(found, dict):
                return found
            copy.doubt = copy.doubt or found
            copy.relay(line)
        raise self._why_it_ended(copy)

    def _why_it_ended(self, copy: "_Copy") -> QuestionError:
        code = copy.stop()
        # A program that has never replied doesn't get the same long wait for every question.
        if copy.doubt and (copy.was_overdue or code == 0):
            if not self._has_replied:
                self._seconds_of_doubt = 0
            return QuestionError(copy.doubt.fault)
        if copy.was_overdue:
            late = f"timed out after {self._timeout:g} s (adapter.timeout)"
            if not self._has_replied:
                self._slowest_start = 0
                late += "; if it is slow to start, raise adapter.startup_timeout"
            return QuestionError(late)
        how = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
        # Node and Java end a crash with a stack or a version, so the last line says little.
        errors = [line for line in copy.log if re.match(r"(?i)(?=\S).*(error|exception)", line)]
        telling = errors or list(copy.log)
        return _ExitedError(": ".join([f"the program {how}", *telling[-1:]]))


def _understood(line: bytes, wanted: str) -> dict[str, Any] | _Doubt | None:
    """The reply, or None for a line of log. A misshapen reply that names its question raises."""
    text = line.decode("utf-8-sig", errors="replace").strip()
    if not text.startswith(("{", "[{", '["', "[]")):
        return None
    reply = None
    with suppress(ValueError, RecursionError):
        reply = json.loads(line.decode("utf-8-sig"))
    if not isinstance(reply, dict):
        fault = f"the reply is not one line of UTF-8 with a JSON object: {excerpt(text, 100)}"
        is_certain = text.startswith(f'{{"id": {json.dumps(wanted)},') or f'"id":"{wanted}"' in text
    elif str(reply.get("id")) == wanted:
        has_result = any(type(reply.get(key)) in (list, dict, str) for key in (*_PAYLOAD, "error"))
        return reply if has_result or _OF_A_LOG.isdisjoint(reply) else None
    elif reply.keys() & _PAYLOAD and reply.keys() <= _OF_A_REPLY:
        fault = "the reply doesn't repeat the `id` of the request"
        is_certain = "id" in reply
    else:
        return None
    if is_certain:
        raise QuestionError(fault)
    return _Doubt(fault, time.monotonic())


class _Copy:
    """One running process of the program. Its log is passed on to stderr."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.log: deque[str] = deque(maxlen=_KEPT_LINES)
        self.is_new = True
        self.was_overdue = False
        self.doubt: _Doubt | None = None
        watched, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        try:
            # A session of its own, so that stopping `npm start` also stops what that started.
            self._process: Any = Popen(
                arguments,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env={"PYTHONUNBUFFERED": "1", **os.environ},
                start_new_session=True,
                pass_fds=[watched] if sys.platform == "linux" else [],
            )
            _kill_when_closed(watched, self._process.pid)
        except OSError as error:
            self._lifeline.close()
            problem = f"can't start {arguments[0]}: {error.strerror}"
            raise InputError(f"adapter.command: {problem}.") from error
        finally:
            os.close(watched)
        self._relay = threading.Thread(target=self._relay_stderr, daemon=True, name="ragci-stderr")
        self._relay.start()

    def send(self, request: dict[str, Any]) -> None:
        # In ASCII, which reads the same in any locale and holds no other kind of line break.
        with suppress(OSError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def read_line(self, longest: int) -> bytes:
        """Empty once the process has ended."""
        line: bytes = self._process.stdout.readline(longest + 1)
        if len(line) > longest:
            raise QuestionError(f"the reply is over {longest:,} bytes (adapter.max_reply_bytes)")
        return line

    def relay(self, line: bytes) -> None:
        if text := printable(redact(_COLOUR.sub("", line.decode(errors="replace")).rstrip())):
            self.log.append(text)
            with suppress(OSError, ValueError):
                sys.stderr.write(f"{text}\n")

    @contextmanager
    def killed_when(self, is_overdue: Callable[[], bool]) -> Iterator[None]:
        def watch() -> None:
            while not done.wait(_CHECK_EVERY):
                if is_overdue():
                    self.was_overdue = True
                    self.kill()
                    return

        # A kill that came just after the last reply is not this question's timeout.
        self.was_overdue = False
        done = threading.Event()
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def stop(self, patience: float = _SECONDS_TO_EXIT) -> int:
        """Its exit code. It has `patience` seconds to end by itself, at the end of its input."""
        with suppress(OSError):
            self._process.stdin.close()
        with suppress(TimeoutExpired):
            self._process.wait(patience)
        self.kill()
        self._relay.join(_SECONDS_TO_EXIT)
        self._process.stdout.close()
        self._lifeline.close()
        return int(self._process.wait())

    def kill(self) -> None:
        with suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def _relay_stderr(self) -> None:
        with self._process.stderr as stream:
            while line := stream.readline(_LONGEST_LOG_LINE):
                self.relay(line)


def _kill_when_closed(pipe: int, group: int) -> None:
    """Have the kernel kill a process group once the pipe's other end closes, even by SIGKILL."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
            fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
