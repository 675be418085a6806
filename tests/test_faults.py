"""Kills, full disks and two commands at once: stored files stay whole, and the next one works."""

import os
import random
import resource
import subprocess
import time
from pathlib import Path

import pytest

from ragci.store.baseline import read_baseline
from ragci.store.runs import read_run
from tests.support import PROGRAM, ragci, ragci_process, scripted_project, write

QUESTIONS = 300
# Dies on the nth call that changes a file, which reaches moments too short for a timer to hit.
DYING = """
import os, signal, sys
from ragci.cli.main import entry

left = int(sys.argv.pop(1))

def count(event, arguments):
    global left
    if event in ("open", "os.rename", "os.remove") and ".ragci" in str(arguments[0]):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
entry()
"""


@pytest.fixture(autouse=True)
def recorded(empty_project):
    scripted_project(QUESTIONS)
    assert ragci("baseline").code == 0


def assert_whole_and_working():
    assert len(read_baseline(Path(".ragci/baseline.json")).results) == QUESTIONS
    for name in ("run.json", "baseline.traces.json"):
        assert len(list(read_run(Path(".ragci", name)).observations())) == QUESTIONS
    done = ragci("gate", "--resume", "format=json")
    assert (done.code, done.json["comparisons"][0]["same"]) == (0, QUESTIONS)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "baseline"])
def test_a_kill_at_each_step_that_touches_a_file(command):
    for step in range(100):
        code = subprocess.run([PROGRAM[0], "-c", DYING, str(step), command]).returncode
        assert_whole_and_working()
        if code == 0:
            break
        assert code == -9
    assert 3 < step < 99


@pytest.mark.parametrize(("command", "seed"), [("run", 1), ("baseline", 2), ("baseline", 3)])
def test_a_kill_at_a_random_moment(command, seed):
    process = subprocess.Popen([*PROGRAM, command], stdout=subprocess.DEVNULL)
    while process.poll() is None and not any(Path(".ragci/unfinished").iterdir()):
        time.sleep(0.002)
    time.sleep(random.Random(seed).uniform(0, 0.15))
    process.kill()
    process.wait()
    assert_whole_and_working()


@pytest.mark.parametrize("share", [0.01, 0.95], ids=["while asking", "while saving"])
def test_a_full_disk(share):
    files = {
        path: path.read_bytes() for path in Path(".ragci").glob("*.json") if path.stem != "report"
    }
    room = int(len(files[Path(".ragci/run.json")]) * share)
    done = ragci_process(
        "baseline", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert (done.code, "Can't write" in done.err, "Traceback" in done.err) == (70, True, False)
    assert {path: path.read_bytes() for path in files} == files
    assert not list(Path(".ragci").glob(".*.tmp"))
    assert_whole_and_working()


def test_the_draft_of_a_killed_command_is_cleared_away_later():
    old, recent = (write(f".ragci/.run.json.{name}.tmp", "half") for name in ("0a", "0b"))
    os.utime(old, (0, 0))
    ragci("run")
    assert (old.exists(), recent.exists()) == (False, True)


def test_commands_at_once_in_one_project():
    commands = ["baseline", "gate", "run", "baseline"]
    processes = [subprocess.Popen([*PROGRAM, c], stdout=subprocess.DEVNULL) for c in commands]
    assert [process.wait(120) for process in processes] == [0] * len(commands)
    assert_whole_and_working()
