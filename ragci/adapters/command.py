"""A pipeline in any language, as a program that reads and writes JSON lines.

A copy of the program has one question at a time, so a crash or a hang costs only that question.
"""

import shlex
import threading
from collections.abc import Sequence
from typing import Any

from ragci.adapters.pipeline import Responder
from ragci.adapters.program import ExitedError, Habits, Program
from ragci.errors import AdapterError, InputError, QuestionError
from ragci.io.pool import restart_clock
from ragci.io.retries import BusyError
from ragci.model.case import Case

_MOST_FALSE_STARTS, _SECONDS_TO_START = 10, 30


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
