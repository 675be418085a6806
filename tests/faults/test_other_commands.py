"""The same faults in a sweep, an import, `golden gen` and judging."""

import json
import random
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.faults.support import killed_at_each_step, on_a_full_disk
from tests.golden import support as sets
from tests.golden.test_gen import write_corpus, writer
from tests.judges import support as judging
from tests.support import PROGRAM, ragci, read_jsonl, write
from tests.sweep import support as sweeps

SWEEP = "-m", sweeps.SIZES, "sweep.holdout=0"
IMPORT = "golden", "import", "golden.source=squad.json", "corpus.path=corpus.jsonl"
JUDGE = "run", "judge=helpfulness", "format=json"


def at_once(*commands):
    processes = [subprocess.Popen([*PROGRAM, *c], stdout=subprocess.DEVNULL) for c in commands]
    assert [process.wait(120) for process in processes] == [0] * len(commands)


def write_squad(name="squad", count=40):
    answers = [{"text": "Fact", "answer_start": 0}]
    paragraphs = [
        {
            "context": f"Fact {n} of {name} stands here.",
            "qas": [{"id": f"{name}{n}", "question": f"{name} {n}?", "answers": answers}],
        }
        for n in range(count)
    ]
    write(f"{name}.json", json.dumps({"data": [{"title": name, "paragraphs": paragraphs}]}))


def assert_judged(server, count, most_paid_twice):
    with closing(sqlite3.connect(".ragci/calls.db")) as log:
        assert log.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    score = ragci(*JUDGE).json["metrics"]["helpfulness"]
    assert (score["n"], score["mean"]) == (count, pytest.approx(0.8))
    assert len(server.requests) <= count + most_paid_twice


@pytest.mark.slow
def test_a_sweep_killed_at_each_step():
    sweeps.graded_project(40)
    expected = sweeps.essence(sweeps.sweep(*SWEEP[1:]))
    for _ in killed_at_each_step(*SWEEP):
        assert json.loads(Path(".ragci/sweep.json").read_bytes())["winner"]
        assert sweeps.essence(sweeps.sweep(*SWEEP[1:])) == expected


@pytest.mark.slow
def test_a_sweep_on_a_full_disk_and_beside_another():
    sweeps.graded_project(40)
    expected = sweeps.essence(sweeps.sweep(*SWEEP[1:]))
    stored = Path(".ragci/sweep.json").read_bytes()
    for name in ("asked.txt", "builds.txt"):
        Path(name).unlink()
    on_a_full_disk(3000, *SWEEP)
    assert Path(".ragci/sweep.json").read_bytes() == stored
    at_once(SWEEP, SWEEP)
    assert sweeps.essence(json.loads(Path(".ragci/sweep.json").read_bytes())) == expected


@pytest.mark.slow
def test_an_import_killed_at_each_step():
    write_squad()
    accepted = '{"id": "mine", "question": "Kept?"}\n'
    write(sets.GOLDEN, accepted)
    for _ in killed_at_each_step(*IMPORT):
        assert sets.cases()[0]["id"] == "mine" and len(sets.cases()) in (1, 41)
        assert ragci(*IMPORT).code == 0
        assert (len(sets.cases()), len(sets.passages())) == (41, 40)
        assert all(row["text"] for row in read_jsonl("corpus.jsonl"))
        Path("corpus.jsonl").unlink()
        write(sets.GOLDEN, accepted)


@pytest.mark.slow
def test_imports_on_a_full_disk_and_at_once():
    for name in ("squad", "second", "third"):
        write_squad(name)
    sets.imported("squad.json")
    stored = sets.GOLDEN.read_bytes()
    on_a_full_disk(len(stored) + 100, "golden", "import", "golden.source=second.json")
    assert sets.GOLDEN.read_bytes() == stored
    at_once(*(["golden", "import", f"golden.source={name}.json"] for name in ("second", "third")))
    assert len(sets.cases()) == 120


@pytest.mark.slow
def test_generation_killed_at_each_step(server):
    write_corpus()
    server.reply = writer
    arguments = "gen", "golden.count=3", "golden.accept_all=true"
    for _ in killed_at_each_step("golden", *arguments):
        assert sets.golden(*arguments)["questions"] == 3
        sets.assert_anchored()
        sets.GOLDEN.unlink()
        shutil.rmtree(".ragci/review")


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_judging_killed_at_a_random_call(server, seed):
    judging.graded_project(60)
    server.reply, server.delay = judging.fair, 0.01
    last = random.Random(seed).randrange(10, 50)
    with subprocess.Popen([*PROGRAM, *JUDGE, "runner.concurrency=4"]) as process:
        while process.poll() is None and len(server.requests) < last:
            time.sleep(0.001)
        process.kill()
    assert_judged(server, 60, most_paid_twice=4)


@pytest.mark.slow
def test_judging_on_a_full_disk_and_at_once(server):
    judging.graded_project(60)
    server.reply = judging.fair
    on_a_full_disk(150_000, *JUDGE)
    at_once(JUDGE, JUDGE)
    assert_judged(server, 60, most_paid_twice=68)
