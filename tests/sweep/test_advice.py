"""The order in which indexes are built, and what the result tells a team to do."""

import time
from pathlib import Path

import pytest

from tests.support import numbered_cases, ragci, write, write_jsonl
from tests.sweep.support import ADAPTER, graded_project, noted, sweep

SIZES = "adapter.index.size=1,2,3,4,5,6,8,9"
SHARED = ADAPTER.replace("independent_indexes = True", "")
SLOW = SHARED.replace(
    'note("builds.txt"', '__import__("time").ahead += 1000\n        note("builds.txt"'
)
EQUAL = ADAPTER.replace("index[0] / 10", "0.6")


def test_slow_builds_that_overwrite_each_other_are_made_once(monkeypatch):
    monkeypatch.setattr(time, "ahead", 0, raising=False)
    monkeypatch.setattr(time, "perf_counter", lambda: time.monotonic() + time.ahead)
    graded_project(100, SLOW)
    result = sweep(SIZES, "adapter.query.top_k=4,5", "runner.concurrency=1")
    assert result["order"] == "indexes"
    assert sorted(noted("builds")[:8]) == SIZES.partition("=")[2].split(",")
    assert len(noted("builds")) == result["index_builds"] <= 8 + 2
    assert result["build_seconds"] >= 0.1 * result["index_builds"]
    assert len(set(noted("asked"))) == len(noted("asked")) == result["evaluations"]
    assert result["winner"]["adapter.index.size"] == 9
    assert result["confirmed"]
    searched = sum(rung["evaluations"] for rung in result["rungs"])
    assert searched + 2 * result["holdout_questions"] == result["evaluations"]


def test_a_failing_index_does_not_end_the_race():
    graded_project(40, SHARED)
    result = sweep("adapter.index.size=7,1,9", "sweep.order=indexes")
    assert result["winner"] == {"adapter.index.size": 9}
    assert result["standings"][-1]["status"] == "failed"


def test_a_sweep_that_proves_nothing_says_to_keep_the_current_settings():
    graded_project(80, EQUAL)
    done = ragci("-m", "adapter.index.size=1,2,4,5", "adapter.query.top_k=5,8")
    assert "Keep the current settings" in done.out.splitlines()[0]
    assert "+experiment=" not in done.out
    assert "top_k=8 can't raise it" in done.text
    assert "cheapest" not in done.text


# Question n is answered by the chunk at rank RANK, which is `size` characters long.
RANKED = """
def retrieve(query, index, config):
    n, size = int(query.split()[1]), config["size"]
    chunks = [{"doc_id": f"other{rank}", "text": "x" * size} for rank in range(20)]
    if HIT:
        chunks[RANK - 1]["doc_id"] = f"d{n}"
    return chunks[: config["top_k"]]

def answer(query, trace, config):
    raise SystemExit("nobody needs an answer")
"""


def ranked_project(count, rank="(1 + n % 4)", hit="n % 10", **fields):
    write_jsonl("tests/golden.jsonl", numbered_cases(count, **fields))
    write("rag.py", RANKED.replace("RANK", rank).replace("HIT", hit))
    adapter = "adapter: {file: rag.py, query: {top_k: 10, size: 100}}"
    write("ragci.yaml", f"{adapter}\nrunner: {{answers: true, concurrency: 1}}")


def test_fewer_chunks_that_lose_nothing_are_adopted_even_on_a_small_set():
    ranked_project(36)
    write("ragci.yaml", "adapter: {file: rag.py, query: {top_k: 12, size: 20}}")
    result = sweep("adapter.query.top_k=3,4,5,12")
    assert result["winner"] == {"adapter.query.top_k": 5}
    assert result["confirmed"]
    assert result["advantage"] == "cheaper"
    assert result["holdout"]["ci_low"] >= -0.02


def test_the_top_k_experiment_finds_the_fewest_chunks_and_never_buys_score_with_more():
    ranked_project(340, rank="(15 if n % 7 == 0 else 1 + n % 3)")
    done = ragci("+experiment=top_k", "adapter.query.top_k=2,3,5,20")
    assert done.out.startswith("CONFIRMED: top_k=3 is cheaper")
    assert "top_k=20 scored" in done.out
    assert sum(len(line) // 81 + 1 for line in done.out.splitlines()) <= 24
    # The current settings are no point of the space, and are on the frontier's table all the same.
    assert any(line.split()[:2] == ["current", "10"] for line in done.out.splitlines())
    assert "top_k: 3" in Path(".ragci/winner.yaml").read_text(encoding="utf-8")


def test_a_cheaper_point_that_may_be_worse_is_not_adopted():
    ranked_project(100, rank="(5 if n % 12 == 0 else 1)", hit="True")
    result = sweep("adapter.query.top_k=3,10")
    assert not result["confirmed"]
    assert [s["point"] for s in result["standings"] if s["frontier"]] == [
        {"adapter.query.top_k": 10},
        {"adapter.query.top_k": 3},
    ]


@pytest.mark.parametrize(("sizes", "winner"), [("100,400", None), ("100,150,400", 150)])
def test_a_gain_is_confirmed_only_if_the_gate_counts_it(sizes, winner):
    ranked_project(70, hit="n % 10 < {100: 2, 150: 7, 400: 10}[size]")
    write("ragci.yaml", "adapter: {file: rag.py, query: {top_k: 10, size: 100}}")
    result = sweep(f"adapter.query.size={sizes}")
    assert result["confirmed"] == bool(winner)
    assert result["winner"] == {"adapter.query.size": winner or 400}
    ragci("baseline")
    verdict = ragci("gate", *result["overrides"], "format=json").json["verdict"]
    assert (verdict == "improved") == result["confirmed"]


def test_the_winner_file_keeps_a_sort_key_and_asks_for_a_secret():
    graded_project(40, ADAPTER.replace("fuse = ", "dict(config)\n        fuse = "))
    sweep("+adapter.query.sort_key=date,title", "+adapter.query.api_key=hunter2hunter2")
    written = Path(".ragci/winner.yaml").read_text(encoding="utf-8")
    assert "sort_key: date" in written
    assert "hunter2" not in written
    assert ragci("run", "+experiment=.ragci/winner.yaml").code == 64
    assert ragci("run", "+experiment=.ragci/winner.yaml", "adapter.query.api_key=x").code == 0


def test_the_current_top_k_is_the_declared_one_and_a_cheaper_one_is_pointed_out():
    ragci("init")
    done = ragci("sweep", "adapter.query.top_k=3,5,10")
    assert "context than top_k=5 and may be as good" in " ".join(done.out.split())
    assert sweep("adapter.query.top_k=3,10")["current"] == {"adapter.query.top_k": 5}
