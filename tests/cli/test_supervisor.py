"""How the `ragci` process ends, whatever the user's code does."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from tests.adapters.test_command import is_running, started
from tests.support import PROGRAM, numbered_cases, ragci, ragci_process, write, write_jsonl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The supervisor needs Linux.")
slow = pytest.mark.slow
ADAPTER = """
import atexit, ctypes, os, re, subprocess, time
def retrieve(query):
    if query == "question 5":
        {action}
    return [{{"doc_id": {doc_id}}}]
"""
BUSY = 'for own in os.getpid(), subprocess.Popen(["sleep", "60"]).pid: open(f"pid-{own}", "w")'


def adapter(action="pass", doc_id='"d" + query.split()[1]'):
    write("rag.py", ADAPTER.format(action=action, doc_id=doc_id))


@pytest.fixture(autouse=True)
def recorded():
    write_jsonl("tests/golden.jsonl", numbered_cases(12))
    write("ragci.yaml", "adapter: {file: rag.py}")
    adapter()
    assert ragci("baseline").code == 0


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert condition()


def test_an_exit_hook_cannot_change_the_verdict():
    adapter("atexit.register(os._exit, 0)", doc_id='"d0"')
    assert ragci_process("gate").code == 1


@pytest.mark.parametrize(
    "action",
    [
        "ctypes.CDLL(None).exit(0)",
        "os._exit(1)",
        "os.execvp('true', ['true'])",
        "os.kill(os.getpid(), 9)",
    ],
)
@slow
def test_ending_the_process_is_a_crash(action):
    ragci("gate", "report=markdown")
    adapter(action)
    done = ragci_process("gate", "format=json", "report=markdown")
    assert done.code == (-9 if "os.kill" in action else 70)
    assert done.json["exit_code"] == 70
    assert not [path for path in Path().rglob("*.md") if "PASS" in path.read_text("utf-8")]


@slow
def test_a_regex_that_holds_the_interpreter_ends_the_run():
    adapter('re.match("(a+)+$", "a" * 80 + "b")')
    done = ragci_process("gate", "runner.timeout=0.5")
    assert done.code == 2
    assert "rag.py:4 in retrieve" in done.err


@slow
def test_a_call_that_was_given_up_cannot_hold_the_interpreter_for_ever():
    write(
        "rag.py",
        """
        import re, threading, time
        class Pipeline:
            closing = threading.Event()
            def retrieve(self, query):
                if query == "question 5" and self.closing.wait():
                    re.match("(a+)+$", "a" * 80 + "b")
                return []
            def close(self):
                self.closing.set()
                time.sleep(1)
        """,
    )
    done = ragci_process("run", "runner.timeout=0.5", "runner.retries=0")
    assert "rag.py:6 in retrieve" in done.err


@pytest.mark.parametrize(
    ("kind", "number", "code"),
    [
        ("program", signal.SIGTERM, -15),
        ("program", signal.SIGKILL, -9),
        ("program", signal.SIGINT, 130),
        ("python", signal.SIGTERM, -15),
        ("python", signal.SIGKILL, -9),
        ("python", signal.SIGINT, 130),
    ],
)
@slow
def test_a_signal_leaves_no_process(kind, number, code):
    adapter(f"{BUSY}\n        time.sleep(60)")
    if kind == "program":
        script = "trap '' TERM; sleep 60 & touch pid-$! pid-$$ pid-$PPID; wait"
        write("ragci.yaml", json.dumps({"adapter": {"command": ["sh", "-c", script]}}))
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*PROGRAM, "run", "runner.concurrency=1"], preexec_fn=heed) as process:
        wait_until(lambda: len(started()) >= 2)
        process.send_signal(number)
    assert process.returncode == code
    wait_until(lambda: not any(map(is_running, started())))


@pytest.mark.slow
def test_an_orderly_end_leaves_no_process():
    adapter(
        'if not os.fork(): os.setsid(); open(f"pid-{os.getpid()}", "w"); time.sleep(60)\n'
        '        while not any("pid-" in name for name in os.listdir()): time.sleep(0.01)'
    )
    assert ragci_process("run").code == 0
    assert not any(map(is_running, started()))


def test_a_closed_stdout_is_a_crash():
    assert ragci_process("gate", preexec_fn=lambda: os.close(1)).code == 70


@pytest.mark.parametrize("megabytes", [40, 110])
@slow
def test_too_little_memory_is_a_crash(megabytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20,) * 2)

    assert ragci_process("gate", preexec_fn=limit).code == 70
