"""A pipeline in any language, as a program that reads and writes JSON lines.

A copy of the program has one question at a time, so a crash or a hang costs only that question.
"""

import json
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, cast

from ragci.adapters.pipeline import Responder
from ragci.errors import AdapterError, InputError, QuestionError
from ragci.io.pool import restart_clock
from ragci.io.retries import BusyError
from ragci.io.secrets import redact
from ragci.model.case import Case
from ragci.text.wording import printable

_MOST_FALSE_STARTS, _SECONDS_TO_START = 10, 30
_SECONDS_TO_EXIT = 2
_KEPT_LINES, _LONGEST_LOG_LINE, _QUOTED_CHARS = 20, 65_536, 100
_CHECK_EVERY, _SECONDS_OF_DOUBT = 0.1, 10.0
_PAYLOAD = frozenset(("chunks", "steps", "answer"))
_RESULTS = _PAYLOAD | {"error"}
_OF_A_REPLY = _PAYLOAD | {"id", "cost_usd", "declined", "tokens", "cited_chunks"}
_OF_A_LOG = frozenset(("level", "levelname", "severity", "msg", "event", "question"))
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclass
class Habits:
    """What the copies of one program have shown so far."""

    startup_timeout: float
    slowest_start: float | None = None
    """Seconds up to a first reply. It is 0 where the whole allowance passed with none."""
    has_replied: bool = False
    doubt: float = _SECONDS_OF_DOUBT
    """How long to wait after a line that is either a misshapen reply or a log."""

    @property
    def allowance(self) -> float:
        known = self.slowest_start
        return self.startup_timeout if known is None else min(2 * known, self.startup_timeout)


class ExitedError(QuestionError):
    """The program ended before it replied."""

    def __init__(self, code: int, log: Sequence[str]) -> None:
        self.how = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
        self.log = "\n".join(log)
        # Node and Java end a crash with a stack or a version, so the last line says little.
        telling = [line for line in log if "error" in line.lower() or "exception" in line.lower()]
        unindented = [line for line in telling if not line[0].isspace()]
        super().__init__(": ".join([f"the program {self.how}", *(unindented or list(log))[-1:]]))


class Program:
    """One running copy of the user's program: a line of JSON in, a line of JSON out."""

    def __init__(self, arguments: Sequence[str], max_reply_bytes: int, habits: Habits) -> None:
        watched, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        try:
            # A session of its own, so that stopping `npm start` also stops what that started.
            self._process = subprocess.Popen(
                arguments,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={"PYTHONUNBUFFERED": "1", **os.environ},
                start_new_session=True,
                pass_fds=[watched] if sys.platform == "linux" else [],
            )
            _kill_when_closed(watched, self._process.pid)
        except OSError as error:
            self._lifeline.close()
            raise InputError(
                f"adapter.command: can't start {arguments[0]}: {error.strerror}."
            ) from error
        finally:
            os.close(watched)
        self._input = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)
        self._max_reply_bytes = max_reply_bytes
        self._log: deque[str] = deque(maxlen=_KEPT_LINES)
        self._relay = threading.Thread(target=self._relay_stderr, daemon=True, name="ragci-stderr")
        self._relay.start()
        self._habits, self._is_new = habits, True
        self._failure: str | None = None
        self._doubted: tuple[float, str] | None = None
        """When a line came that may have been meant as the reply, and what is wrong with it."""

    def ask(self, request: dict[str, Any], timeout: float | None) -> dict[str, Any]:
        """After an exception the program is out of step, and must be stopped."""
        asked, done = time.monotonic(), threading.Event()
        threading.Thread(target=self._watch, args=(asked, timeout, done), daemon=True).start()
        try:
            # In ASCII, which reads the same in any locale and holds no other kind of line break.
            with suppress(OSError):
                self._input.write(json.dumps(request).encode() + b"\n")
                self._input.flush()
            while line := self._output.readline(self._max_reply_bytes + 1):
                if (reply := self._reply_in(line, request["id"])) is not None:
                    self._learn(time.monotonic() - asked)
                    return reply
                self._say(line)
        finally:
            done.set()
        if self._failure:
            raise QuestionError(self._failure)
        self.stop()
        if self._doubted and self._process.returncode == 0:
            raise QuestionError(self._doubted[1])
        raise ExitedError(self._process.returncode, list(self._log))

    def hang_up(self) -> None:
        with suppress(OSError):
            self._input.close()

    def stop(self, patience: float = _SECONDS_TO_EXIT) -> None:
        """Gives it a moment to end by itself, at the end of its input."""
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self.kill()
        self._relay.join(_SECONDS_TO_EXIT)
        self._output.close()
        self._lifeline.close()

    def kill(self) -> None:
        with suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _watch(self, asked: float, timeout: float | None, done: threading.Event) -> None:
        habits = self._habits
        while not done.wait(_CHECK_EVERY):
            now, doubted = time.monotonic(), self._doubted
            is_late = now - asked > (timeout or math.inf) + self._is_new * habits.allowance
            if doubted and (is_late or now - doubted[0] > habits.doubt):
                self._failure = doubted[1]
                habits.doubt = habits.doubt if habits.has_replied else 0
            elif is_late:
                self._failure = f"timed out after {timeout:g} s (adapter.timeout)"
                if not habits.has_replied:
                    habits.slowest_start = 0
                    self._failure += "; if it is slow to start, raise adapter.startup_timeout"
            if self._failure:
                self.kill()
                return

    def _learn(self, seconds: float) -> None:
        habits = self._habits
        if self._is_new:
            habits.slowest_start = max(habits.slowest_start or 0, seconds)
        if self._doubted:
            habits.doubt = math.inf
        habits.has_replied, self._is_new, self._doubted = True, False, None
        self._log.clear()

    def _reply_in(self, line: bytes, wanted: str) -> dict[str, Any] | None:
        """None for a line of log. A misshapen reply that names its question fails at once."""
        if len(line) > self._max_reply_bytes:
            raise QuestionError(
                f"the reply is over {self._max_reply_bytes:,} bytes (adapter.max_reply_bytes)"
            )
        text = line.decode("utf-8-sig", errors="replace").strip()
        if not text.startswith(("{", "[{", '["', "[]")):
            return None
        try:
            reply = json.loads(line.decode("utf-8-sig"))
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            opening = redact(text)[:_QUOTED_CHARS]
            problem = f"the reply is not one line of UTF-8 with a JSON object: {opening}"
            if text.startswith(f'{{"id": {json.dumps(wanted)},') or f'"id":"{wanted}"' in text:
                raise QuestionError(problem)
        elif str(reply.get("id")) == wanted:
            has_result = any(type(reply.get(key)) in (list, dict, str) for key in _RESULTS)
            return reply if has_result or _OF_A_LOG.isdisjoint(reply) else None
        elif reply.keys() & _PAYLOAD and reply.keys() <= _OF_A_REPLY:
            problem = "the reply doesn't repeat the `id` of the request"
            if "id" in reply:
                raise QuestionError(problem)
        else:
            return None
        self._doubted = self._doubted or (time.monotonic(), problem)
        return None

    def _relay_stderr(self) -> None:
        with cast(IO[bytes], self._process.stderr) as stream:
            while line := stream.readline(_LONGEST_LOG_LINE):
                self._say(line)

    def _say(self, line: bytes) -> None:
        if text := printable(redact(_COLOUR.sub("", line.decode(errors="replace")).rstrip())):
            self._log.append(text)
            with suppress(OSError, ValueError):
                sys.stderr.write(f"{text}\n")


def _kill_when_closed(pipe: int, group: int) -> None:
    """Have the kernel kill a process group once the pipe's other end closes, even by SIGKILL."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
            fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


class Command(Responder):
    def __init__(
        self,
        command: str | Sequence[object] | None,
        timeout: float | None,
        max_reply_bytes: int,
        startup_timeout: float | None = None,
    ) -> None:
        self._arguments = _arguments(command)
        self._timeout, self._max_reply_bytes = timeout, max_reply_bytes
        self._lock = threading.Lock()
        self._idle: list[Program] = []
        self._busy: set[Program] = set()
        self._habits = Habits(startup_timeout or _SECONDS_TO_START)
        self._closed = False
        self._false_starts = 0

    def respond(self, case: Case, index: Any, config: dict[str, Any]) -> dict[str, Any]:
        reply = self._reply(
            {"id": case.id, "question": case.question, "config": config} | case.context
        )
        if reply.get("error"):
            if type(seconds := reply.get("retry_after")) in (int, float):
                raise BusyError(str(reply["error"]), seconds)
            raise QuestionError(str(reply["error"]))
        return reply

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, busy, self._idle = self._idle, list(self._busy), []
        for program in busy:
            program.kill()
        for program in idle:
            program.hang_up()
        for program in idle:
            program.stop()

    def _reply(self, request: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            used = self._idle.pop() if self._idle else None
            self._busy.update([used] if used else [])
        if used is not None:
            try:
                return self._ask(used, request)
            except ExitedError:
                # It may have ended after its last reply, which is not this question's fault.
                pass
        try:
            return self._ask(self._start(), request)
        except ExitedError as error:
            self._false_starts += 1
            if self._false_starts >= _MOST_FALSE_STARTS and not self._habits.has_replied:
                raise AdapterError(
                    f"adapter.command never replied: {shlex.join(self._arguments)} {error.how} "
                    f"each time.\n{error.log}".strip()
                ) from error
            raise

    def _start(self) -> Program:
        with self._lock:
            if self._closed:
                raise QuestionError("the run has ended")
            program = Program(self._arguments, self._max_reply_bytes, self._habits)
            self._busy.add(program)
        # The program's own watchdog ends the wait a moment sooner, and can say more about it.
        restart_clock(self._habits.startup_timeout + 1)
        return program

    def _ask(self, program: Program, request: dict[str, Any]) -> dict[str, Any]:
        try:
            reply = program.ask(request, self._timeout)
        except BaseException as error:
            with self._lock:
                self._busy.discard(program)
            if not isinstance(error, ExitedError):
                program.stop(patience=0)
            raise
        with self._lock:
            self._busy.discard(program)
            self._idle.append(program)
        return reply


def _arguments(command: str | Sequence[object] | None) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(str, command or ()))
    except ValueError as error:
        raise InputError(f"adapter.command: {error}. Write it as a list of arguments.") from error
    if not words:
        raise InputError("adapter=command needs adapter.command, such as [node, search.mjs].")
    return words
