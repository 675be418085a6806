"""A pipeline in any language, as a program that reads and writes JSON lines.

A copy of the program has one question at a time, so a crash or a hang costs only that question.
"""

import json
import os
import re
import shlex
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any

from ragci.adapters.pipeline import Responder
from ragci.errors import AdapterError, InputError, QuestionError
from ragci.io.pool import concurrently, restart_clock
from ragci.io.retries import BusyError
from ragci.io.secrets import excerpt, redact
from ragci.model.case import Case
from ragci.text.wording import printable

_SECONDS_TO_START, _SECONDS_TO_EXIT, _SECONDS_OF_DOUBT = 30, 2, 10
_MOST_FALSE_STARTS = 10
_KEPT_LINES, _LONGEST_LOG_LINE = 20, 65_536
_PAYLOAD = {"chunks", "steps", "answer"}
_OF_A_REPLY = _PAYLOAD | {"id", "cost_usd", "declined", "tokens", "cited_chunks"}
_OF_A_LOG = {"level", "levelname", "severity", "msg", "event", "question"}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class _ExitedError(QuestionError):
    """The program ended before it replied."""


class Command(Responder):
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
        self._has_replied, self._is_closed, self._false_starts = False, False, 0
        self._slowest_start: float | None = None
        self._doubt: float | None = _SECONDS_OF_DOUBT
        """How long to wait after a line that is either a misshapen reply or a log."""

    def respond(self, case: Case, index: Any, config: dict[str, Any]) -> dict[str, Any]:
        request = {"id": case.id, "question": case.question, "config": config} | case.context
        # A copy may have ended after its last reply, which is not this question's fault.
        with suppress(IndexError, _ExitedError):
            return self._ask(self._idle.pop(), request, 0)
        if self._is_closed:
            raise QuestionError("the run has ended")
        copy, allowance = _Copy(self._arguments), self._startup_timeout
        self._copies.add(copy)
        # The copy's own timer ends the wait a moment sooner, and can say more about it.
        restart_clock(allowance + 1)
        if self._slowest_start is not None:
            allowance = min(allowance, 2 * self._slowest_start)
        try:
            return self._ask(copy, request, allowance)
        except _ExitedError as error:
            self._false_starts += 1
            if self._has_replied or self._false_starts < _MOST_FALSE_STARTS:
                raise
            never = f"adapter.command never replied: each time, {error}"
            raise AdapterError("\n".join([never, *copy.log])) from error

    def close(self) -> None:
        self._is_closed, idle = True, set(self._idle)
        for copy in self._copies - idle:
            copy.kill()
        # At once, since each may take its time to end.
        list(concurrently(_Copy.stop, idle, len(idle)))

    def _ask(self, copy: "_Copy", request: dict[str, Any], allowance: float) -> dict[str, Any]:
        asked = time.monotonic()
        try:
            with copy.killed_after(self._timeout and self._timeout + allowance):
                copy.send(request)
                reply = self._read_reply(copy, request["id"])
        except BaseException:
            # It is out of step now, and its next line could be taken for another question's.
            copy.stop(0)
            self._copies.discard(copy)
            raise
        if copy.is_new:
            self._slowest_start = max(self._slowest_start or 0, time.monotonic() - asked)
        self._has_replied, copy.is_new = True, False
        copy.log.clear()
        self._idle.append(copy)
        if not reply.get("error"):
            return reply
        if type(seconds := reply.get("retry_after")) in (int, float):
            raise BusyError(str(reply["error"]), seconds)
        raise QuestionError(str(reply["error"]))

    def _read_reply(self, copy: "_Copy", wanted: str) -> dict[str, Any]:
        doubt = None
        with ExitStack() as timers:
            while line := copy.read_line(self._max_reply_bytes):
                if isinstance(found := _understood(line, wanted), dict):
                    # Where a reply follows a doubtful line, such lines are the program's log.
                    self._doubt = None if doubt else self._doubt
                    return found
                if found and not doubt:
                    doubt = found
                    timers.enter_context(copy.killed_after(self._doubt))
                copy.relay(line)
        code = copy.stop()
        if doubt and (copy.is_overdue or code == 0):
            self._doubt = self._doubt if self._has_replied else 0
            raise QuestionError(doubt)
        if copy.is_overdue:
            late = f"timed out after {self._timeout:g} s (adapter.timeout)"
            if not self._has_replied:
                self._slowest_start = 0
                late += "; if it is slow to start, raise adapter.startup_timeout"
            raise QuestionError(late)
        how = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
        # Node and Java end a crash with a stack or a version, so the last line says little.
        telling = [line for line in copy.log if re.match(r"(?i)(?=\S).*(error|exception)", line)]
        raise _ExitedError(": ".join([f"the program {how}", *(telling or list(copy.log))[-1:]]))


def _understood(line: bytes, wanted: str) -> dict[str, Any] | str | None:
    """The reply; or its fault, if the line may be meant as one; or None for a line of log.

    A misshapen reply that names its question fails at once.
    """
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
        fault, is_certain = "the reply doesn't repeat the `id` of the request", "id" in reply
    else:
        return None
    if is_certain:
        raise QuestionError(fault)
    return fault


class _Copy:
    """One running process of the program. Its log is passed on to stderr."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.log: deque[str] = deque(maxlen=_KEPT_LINES)
        self.is_new, self.is_overdue = True, False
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
    def killed_after(self, seconds: float | None) -> Iterator[None]:
        def give_up() -> None:
            self.is_overdue = True
            self.kill()

        never = threading.TIMEOUT_MAX
        timer = threading.Timer(never if seconds is None else min(seconds, never), give_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def stop(self, patience: float = _SECONDS_TO_EXIT) -> int:
        """Its exit code. It has `patience` seconds to end by itself, at the end of its input."""
        with suppress(OSError, TimeoutExpired):
            self._process.stdin.close()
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
