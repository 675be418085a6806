"""The command, the Python API and a sweep score a configuration alike."""

import json
from pathlib import Path

import pytest

import ragci as api
from ragci.adapters.builtin import Builtin
from ragci.samples.stations import write_stations
from tests.support import ragci

CONFIG = {"chunk_size": 120, "overlap": 0, "language": "en", "k1": 1.2, "b": 0.75, "top_k": 10}


@pytest.mark.parametrize("metric", ["recall@3", "ndcg@10", "coverage@400chars", "token_f1"])
@pytest.mark.slow
def test_a_run_evaluate_and_a_sweep_of_one_point_agree(metric):
    corpus, golden = write_stations(Path())
    rows = [json.loads(line) for line in golden.read_bytes().splitlines()]
    answered = [row | {"reference_answer": row["required_passages"][0]["text"]} for row in rows]
    golden.write_text("\n".join(map(json.dumps, answered)), encoding="utf-8")
    given = f"corpus.path={corpus}", f"golden.path={golden}", f"metrics.primary={metric}"

    run = ragci("run", *given, "adapter.index.chunk_size=120", "format=json")
    point = "+sweep.space.adapter.index.chunk_size=[120]"
    sweep = ragci("sweep", *given, point, "sweep.holdout=0", "sweep.policy=grid", "format=json")
    evaluation = api.evaluate(Builtin(), golden, corpus, metrics=[metric], config=CONFIG)

    mean = run.json["metrics"][metric]["mean"]
    assert 0 < mean < 1
    stored = json.loads(Path(".ragci/run.json").read_bytes())["results"]
    assert evaluation.scores(metric) == [result["scores"][metric] for result in stored]
    standing = sweep.json["standings"][0]
    assert standing["n"] == len(stored)
    assert standing["mean"] == pytest.approx(mean)
