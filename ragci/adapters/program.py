"""One running copy of the user's program: a line of JSON in, a line of JSON out."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any, cast

from ragci.core.errors import InputError, QuestionError
from ragci.core.secrets import redact

_SECONDS_TO_EXIT = 2
_KEPT_LINES, _LONGEST_LOG_LINE, _QUOTED_CHARS = 20, 65_536, 100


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
    def __init__(self, arguments: Sequence[str], max_reply_bytes: int) -> None:
        try:
            # A session of its own, so that stopping `npm start` also stops what that started.
            self._process = subprocess.Popen(
                arguments,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={"PYTHONUNBUFFERED": "1", **os.environ},
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(
                f"adapter.command: can't start {arguments[0]}: {error.strerror}."
            ) from error
        self._input = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)
        self._max_reply_bytes = max_reply_bytes
        self._log: deque[str] = deque(maxlen=_KEPT_LINES)
        self._relay = threading.Thread(target=self._relay_stderr, daemon=True, name="ragci-stderr")
        self._relay.start()
        self._overdue = False

    def ask(self, request: dict[str, Any], timeout: float | None) -> dict[str, Any]:
        """After an exception the program is out of step, and must be stopped."""
        watchdog = threading.Timer(timeout or threading.TIMEOUT_MAX, self._give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            # In ASCII, which reads the same in any locale and holds no other kind of line break.
            with suppress(OSError):
                self._input.write(json.dumps(request).encode() + b"\n")
                self._input.flush()
            while line := self._output.readline(self._max_reply_bytes + 1):
                if (reply := self._reply_in(line, request["id"])) is not None:
                    self._log.clear()
                    return reply
                self._say(line)
        finally:
            watchdog.cancel()
        if self._overdue:
            raise QuestionError(f"timed out after {timeout:g} s (adapter.timeout)")
        self.stop()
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

    def kill(self) -> None:
        with suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _give_up(self) -> None:
        self._overdue = True
        self.kill()

    def _reply_in(self, line: bytes, wanted: str) -> dict[str, Any] | None:
        """None for a line of log. A misshapen reply fails now, and not at the timeout."""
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
            raise QuestionError(f"the reply is not one line of UTF-8 with a JSON object: {opening}")
        if str(reply.get("id")) == wanted:
            return reply
        if reply.keys() & {"chunks", "steps", "answer"}:
            raise QuestionError("the reply doesn't repeat the `id` of the request")
        return None

    def _relay_stderr(self) -> None:
        with cast(IO[bytes], self._process.stderr) as stream:
            while line := stream.readline(_LONGEST_LOG_LINE):
                self._say(line)

    def _say(self, line: bytes) -> None:
        if text := redact(line.decode(errors="replace").rstrip()):
            self._log.append(text)
            with suppress(OSError, ValueError):
                sys.stderr.write(f"{text}\n")
