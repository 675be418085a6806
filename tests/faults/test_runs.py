"""Kills, full disks and two commands at once: stored files stay whole, and the next one works."""

import os
import random
import subprocess
import time
from pathlib import Path

import pytest

from ragci.model.baseline_file import read_baseline
from ragci.model.run_file import read_run
from tests.faults.support import killed_at_each_step, on_a_full_disk
from tests.support import PROGRAM, ragci, scripted_project, write

QUESTIONS = 300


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
    for _ in killed_at_each_step(command):
        assert_whole_and_working()


@pytest.mark.parametrize(("command", "seed"), [("run", 1), ("baseline", 2)])
@pytest.mark.slow
def test_a_kill_at_a_random_moment(command, seed):
    process = subprocess.Popen([*PROGRAM, command], stdout=subprocess.DEVNULL)
    while process.poll() is None and not any(Path(".ragci/unfinished").iterdir()):
        time.sleep(0.002)
    time.sleep(random.Random(seed).uniform(0, 0.15))
    process.kill()
    process.wait()
    assert_whole_and_working()


@pytest.mark.parametrize("share", [0.01, 0.95], ids=["while asking", "while saving"])
@pytest.mark.slow
def test_a_full_disk(share):
    files = {
        path: path.read_bytes() for path in Path(".ragci").glob("*.json") if path.stem != "report"
    }
    room = int(len(files[Path(".ragci/run.json")]) * share)
    on_a_full_disk(room, "baseline")
    assert {path: path.read_bytes() for path in files} == files
    assert not list(Path(".ragci").glob(".*.tmp"))
    assert_whole_and_working()


def test_the_draft_of_a_killed_command_is_cleared_away_later():
    old, recent = (write(f".ragci/.run.json.{name}.tmp", "half") for name in ("0a", "0b"))
    os.utime(old, (0, 0))
    ragci("run")
    assert (old.exists(), recent.exists()) == (False, True)


@pytest.mark.slow
def test_commands_at_once_in_one_project():
    commands = ["baseline", "gate", "run", "baseline"]
    processes = [subprocess.Popen([*PROGRAM, c], stdout=subprocess.DEVNULL) for c in commands]
    assert [process.wait(120) for process in processes] == [0] * len(commands)
    assert_whole_and_working()
