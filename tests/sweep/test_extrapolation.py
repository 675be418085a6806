import pytest

from tests.support import ragci, write, write_jsonl

# A question's document scores 0 to 9, and each other one draws from an exponential.
ADAPTER = """
import numpy as np

class Noisy:
    def build_index(self, corpus, config):
        return np.array([int(document.doc_id) for document in corpus])

    def retrieve(self, query, index, config):
        own = int(query)
        scores = np.random.default_rng(own).exponential(size=5000)
        scores[own] = config["lead"] + own * 9 / 150
        best = index[np.argsort(-scores[index])[: config["top_k"]]]
        return [{"doc_id": str(d), "score": scores[d] if config["scores"] else None} for d in best]
"""


@pytest.fixture(autouse=True)
def project(empty_project):
    write_jsonl("corpus.jsonl", [{"doc_id": n, "text": f"text {n}"} for n in range(5000)])
    cases = [
        {"id": n, "question": str(n), "required_passages": [{"doc_id": n}]} for n in range(150)
    ]
    write_jsonl("tests/golden.jsonl", cases)
    write("rag.py", ADAPTER)
    adapter = "{file: rag.py, query: {top_k: 5, lead: 2, scores: true}}"
    write("ragci.yaml", f"corpus: {{path: corpus.jsonl}}\nadapter: {adapter}")


def projected(*arguments):
    done = ragci("corpus.sample=0.1", "--extrapolate-to", 5000, *arguments, "format=json")
    assert done.code == 0 and done.json["standings"][0]["mean"] > 0
    return done.json["extrapolation"]


@pytest.mark.parametrize(("scores", "method"), [("true", "score_tail"), ("false", "pool_curve")])
@pytest.mark.slow
def test_the_projection_holds_the_full_corpus_score(scores, method):
    truth = ragci("run", "format=json").json["metrics"]["recall@5"]["mean"]
    found = projected(f"adapter.query.scores={scores}")
    assert found["method"] == method and found["low"] < truth < found["high"]
    assert abs(found["estimate"] - truth) < abs(found["measured"][-1]["estimate"] - truth) / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argument", "reason"),
    [
        ("adapter.query.lead=50", "flat"),
        ("corpus.sample=0.003", "too few"),
        ("sweep.extrapolate_to=9000000", "too far"),
        ("corpus.sample=0", "no distractors"),
    ],
)
def test_a_refusal_has_its_reason_and_keeps_the_sweep(argument, reason):
    assert projected(argument)["refused"].startswith(reason)


@pytest.mark.slow
def test_a_collapse_that_the_smaller_pool_does_not_foretell_fails_the_backtest():
    write("rag.py", ADAPTER.replace('config["lead"]', "(2 if len(index) < 500 else -2)"))
    assert projected()["refused"].startswith("failed backtest")
