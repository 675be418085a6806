from pathlib import Path

import pytest

from tests.judges import support as judging
from tests.support import ragci, ragci_process, write
from tests.sweep.support import ADAPTER, SIZES, essence, graded_project, noted, sweep

TOP_K = "adapter.query.top_k=5,10"
OVERWRITING = """
import random
STORE = {}

class External:
    def build_index(self, corpus, config):
        STORE["size"] = config["size"]
        return object()

    def retrieve(self, query, index, config):
        hit = random.Random(f"{query} {STORE['size']}").random() < STORE["size"] / 10
        return [{"doc_id": f"d{query.split()[1]}" if hit else "other", "text": "text"}]
"""


def test_the_winner_is_confirmed_and_nothing_is_done_twice():
    graded_project()
    plan = sweep(SIZES, TOP_K, "dry_run=true")
    assert not Path("builds.txt").exists()
    result = sweep(SIZES, TOP_K, "report=[html,markdown]")
    assert result["winner"] == {"adapter.index.size": 9, "adapter.query.top_k": 5}
    assert result["confirmed"] and result["holdout"]["n"] == 60
    assert [s["status"] for s in result["standings"][:3]] == ["winner", "tied", "dropped"]
    assert len(set(noted("asked"))) == len(noted("asked")) == result["evaluations"] < 800
    assert plan["fewest_evaluations"] <= result["evaluations"] <= plan["evaluations"]
    assert len(noted("builds")) == result["index_builds"] == plan["index_builds"] == 4
    assert "Quality against context" in Path(".ragci/report.html").read_text(encoding="utf-8")
    for adopted in (result["overrides"], ["+experiment=.ragci/winner.yaml"]):
        assert ragci("run", *adopted, "format=json").json["metrics"]["recall@5"]["mean"] > 0.8


def test_without_a_holdout_nothing_is_confirmed():
    graded_project(40)
    result = sweep(SIZES, "sweep.holdout=0", "sweep.policy=grid")
    assert (result["confirmed"], result["evaluations"], result["grid_evaluations"]) == (
        False,
        160,
        160,
    )


def test_a_budget_caps_the_calls():
    graded_project()
    assert sweep(SIZES, TOP_K, "sweep.budget=200")["evaluations"] == len(noted("asked")) <= 200


def test_an_adapter_that_overwrites_its_index_gets_the_right_result():
    graded_project()
    expected = essence(sweep(SIZES))
    write("rag.py", OVERWRITING)
    assert essence(sweep(SIZES)) == expected


def test_a_cache_limit_forces_rebuilds_and_says_so():
    graded_project()
    result = sweep("adapter.index.size=4,5,6", "sweep.cache_indexes=1")
    assert result["index_builds"] > 4 and "sweep.cache_indexes" in str(result["warnings"])


def test_failed_and_invalid_configurations_are_reported_and_the_rest_go_on():
    graded_project(40, ADAPTER.replace("fuse = ", "dict(config)\n        fuse = "))
    result = sweep(
        "adapter.index.size=7,9", "+adapter.index.chunk_size=50", "+adapter.index.overlap=0,50"
    )
    points = [s for s in result["standings"] if not s["current"]]
    assert [s["status"] for s in points] == ["winner", "failed", "invalid", "invalid"]
    assert "MemoryError: too large" in points[1]["reason"]
    assert ragci("-m", "adapter.index.size=7", TOP_K).code == 2


@pytest.mark.slow
def test_a_killed_sweep_resumes():
    graded_project()
    arguments = SIZES, "runner.concurrency=1", "sweep.holdout=0"
    expected = essence(sweep(*arguments))
    write("fuse", "")
    assert ragci_process("-m", *arguments).code == -9
    Path("asked.txt").unlink()
    result = sweep(*arguments)
    assert essence(result) == expected and result["resumed"] >= 24
    assert len(noted("asked")) == result["evaluations"] - result["resumed"]


@pytest.mark.parametrize(
    ("arguments", "space"),
    [
        (["sweep"], {"adapter.index.size": [3, 9]}),
        (["-m", "adapter.index.size=range(1,4)"], {"adapter.index.size": [1, 2, 3]}),
        (["sweep", "adapter.query.top_k=choice(1,2)"], {"adapter.query.top_k": [1, 2]}),
        (["+experiment=mine.yaml"], {"adapter.index.size": [1, 2], "adapter.query.top_k": [3, 4]}),
        (
            ["+experiment=mine.yaml", "adapter.index.size=5,6", "adapter.query.top_k=9"],
            {"adapter.index.size": [5, 6], "adapter.query.top_k": [9]},
        ),
    ],
)
def test_where_the_space_comes_from(arguments, space):
    declared = "import ragci\n@ragci.adapter(index_time_params=[ragci.ParamSpec('size', [3, 9])])\n"
    graded_project(5, ADAPTER.replace("class Graded", f"{declared}class Graded"))
    write("mine.yaml", "sweep: {space: {adapter.index.size: [1, 2], adapter.query.top_k: [3, 4]}}")
    assert ragci(*arguments, "dry_run=true", "format=json").json["space"] == space


def test_experiments_can_be_swept():
    graded_project(40)
    for size in (1, 9):
        write(f"evals/experiment/size{size}.yaml", f"adapter.index.size: {size}")
    assert sweep("config_dir=evals", "+experiment=size1,size9")["winner"] == {"experiment": "size9"}
    done = ragci("run", "config_dir=evals", "+experiment=.ragci/winner.yaml", "format=json")
    assert done.json["metrics"]["recall@5"]["mean"] > 0.8


def test_a_config_group_can_be_swept():
    graded_project(40)
    for size in (1, 9):
        own = f"defaults: [python]\nfile: rag.py\nindex: {{size: {size}}}"
        write(f"evals/adapter/size{size}.yaml", own)
    write("ragci.yaml", "config_dir: evals\nadapter: size1")
    assert sweep("adapter=size1,size9")["winner"] == {"adapter": "size9"}
    done = ragci("run", "+experiment=.ragci/winner.yaml", "format=json")
    assert done.json["metrics"]["recall@5"]["mean"] > 0.8


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("adapter.index.size=range(1000000000)", "may have 5,000 configurations"),
        ("gate.alpha=0.1,0.2", "can't be swept"),
        ("adapter.index.sizes=1,2", "Did you mean adapter.index.size?"),
        ("seed=1", "nothing to sweep"),
    ],
)
def test_a_bad_space_is_refused(argument, message):
    graded_project(5)
    done = ragci("sweep", argument)
    assert (done.code, message in done.text) == (64, True)


@pytest.mark.parametrize("name", ["chunking", "top_k", "bm25"])
@pytest.mark.slow
def test_in_an_empty_folder_an_experiment_runs_on_the_bundled_example(name):
    done = ragci(f"+experiment={name}", *["dry_run=true"] * (name != "chunking"))
    assert (done.code, "bundled example" in done.text) == (0, True)
    assert [path.name for path in Path().iterdir()] == [".ragci"]


@pytest.mark.slow
def test_a_judge_can_decide_a_sweep(server):
    judging.graded_project(30)
    server.reply = judging.fair
    arguments = "-m", "adapter.query.grade=2,5", "judge=helpfulness"
    assert "model calls: about $" in ragci(*arguments, "dry_run=true").text
    done = ragci(*arguments)
    assert done.out.startswith("CONFIRMED: grade=5") and "is not calibrated" in done.out


def test_an_interrupted_sweep_is_not_resumed_once_the_service_has_changed(monkeypatch):
    outage = """
        self.calls = getattr(self, "calls", 0) + 1
        if self.calls == 20 and os.environ["SERVICE"] == "old":
            raise KeyboardInterrupt
        note("asked"""
    adapter = ADAPTER.replace('\n        note("asked', outage)
    graded_project(40, adapter.replace('"text": "text"', '"text": os.environ["SERVICE"]'))
    write("ragci.yaml", "adapter: {file: rag.py, index: {size: 5}}\nrunner: {concurrency: 1}")
    monkeypatch.setenv("SERVICE", "old")
    assert ragci("-m", "adapter.index.size=5,9").code != 0
    monkeypatch.setenv("SERVICE", "new")
    done = ragci("-m", "adapter.index.size=5,9", "format=json")
    assert "Starting anew" in done.err
    assert done.json["resumed"] == 0


def test_the_cap_on_cost_counts_every_repeat_and_hydra_sets_variables():
    priced = """
import os
from ragci import RetrievalTrace, Step

def retrieve(query, index, config):
    with open(os.environ["LOG"], "a") as file:
        print(config["size"], file=file)
    return RetrievalTrace([Step(query, [])], cost_usd=1.0)
"""
    graded_project(40, priced)
    limits = "runner.repeats=2", "runner.max_cost=30", "sweep.first_rung=5"
    done = ragci("-m", "adapter.index.size=1,3", *limits, "+hydra.job.env_set.LOG=asked.txt")
    assert "runner.max_cost" in done.err
    assert len(noted("asked")) == 30
