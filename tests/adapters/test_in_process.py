from types import SimpleNamespace

import numpy as np
import pytest

from ragci.adapters.pipeline import Pipeline
from ragci.adapters.python import from_file
from ragci.contract import Chunk, RetrievalTrace, Step
from ragci.errors import InputError
from ragci.model.case import Case
from tests.support import (
    DATA,
    needs_data,
    numbered_cases,
    ragci,
    scripted_project,
    write,
    write_jsonl,
)


def trace_of(reply):
    adapter = type("Fixed", (), {"retrieve": lambda *_: reply})()
    return Pipeline(adapter).ask(Case("q", "?"), None, {}, answers=False)


@pytest.mark.parametrize(
    "reply",
    [
        [Chunk("text", "7", 2, 6, 0.5)],
        [Chunk("text", 7, np.int64(2), np.int64(6), np.float32(0.5))],
        iter([{"text": "text", "doc_id": "7", "char_start": 2, "score": 0.5}]),
        [({"page_content": "text", "metadata": {"source": "7", "start_index": 2}}, 0.5)],
        RetrievalTrace([Step("a", [Chunk("text", "7", 2, 6, s)]) for s in (0.5, 0.9)]),
    ],
)
def test_forms_of_a_reply(reply):
    assert trace_of(reply).retrieval.all_chunks == [Chunk("text", "7", 2, 6, 0.5)]


@pytest.mark.parametrize(
    "reply", [None, "text", 3, [None], [{"score": 1}], {"hits": []}, [Chunk(3)]]
)
def test_a_reply_that_is_no_chunks_is_a_failure_not_a_miss(reply):
    trace = trace_of(reply)
    assert (trace.retrieval, bool(trace.error)) == (None, True)


def test_a_hit_of_ones_own_needs_no_id_and_its_own_score_counts():
    hit = SimpleNamespace(node=SimpleNamespace(text="text", meta={"score": 9}), score=0.0)
    assert trace_of([hit]).retrieval.all_chunks == [Chunk("text", score=0.0)]


def test_half_a_surrogate_pair_can_be_stored():
    assert trace_of(["a\ud83d"]).retrieval.all_chunks[0].text == "a?"


def test_several_classes_need_a_name():
    write("rag.py", "class A:\n    retrieve = 1\nclass B:\n    retrieve = 2\nclass C(B): pass")
    with pytest.raises(InputError, match=r"A, C\. Choose one with adapter\.name"):
        from_file("rag.py")
    assert from_file("rag.py", "A").retrieve == 1


def test_an_adapter_by_its_target_gets_arguments_and_may_use_hydra():
    write_jsonl("tests/golden.jsonl", numbered_cases(3))
    write("own/app.yaml", "prefix: d")
    write(
        "own_target.py",
        """
        import os, hydra

        class Rag:
            def __init__(self, config_name):
                with hydra.initialize_config_dir(os.path.abspath("own"), version_base=None):
                    self.prefix = hydra.compose(config_name).prefix

            def retrieve(self, query, index, config):
                return [{"doc_id": self.prefix + query.split()[1]}]
        """,
    )
    done = ragci("run", "adapter._target_=own_target.Rag", "adapter.config_name=app", "format=json")
    assert done.json["metrics"]["recall@5"]["mean"] == 1


def test_a_function_that_only_answers_is_scored_on_its_answers():
    write_jsonl(
        "tests/golden.jsonl", [{"id": 1, "question": "?", "reference_answer": "The red fox"}]
    )
    write("qa.py", "def answer(question): return 'a fox!'")
    summary = ragci("run", "adapter.file=qa.py", "format=json").json
    assert summary["metrics"]["answer_recall"]["mean"] == 1 / 2


def test_replay_counts_an_absent_result_as_a_failure():
    write_jsonl("tests/golden.jsonl", numbered_cases(3))
    write_jsonl("r.jsonl", [{"id": "q0", "chunks": [{"doc_id": "d0"}]}, {"id": "q1", "chunks": []}])
    summary = ragci("run", "adapter=replay", "adapter.path=r.jsonl", "format=json").json
    assert (summary["metrics"]["recall@5"]["mean"], summary["failed"]) == (0.5, 1)
    assert "latency_ms" not in summary["metrics"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("""{"id": "q0", "chunks": [""", "JSON"),
    ],
)
def test_a_replay_file_that_is_not_jsonl_names_the_cause(text, cause):
    scripted_project(1)
    done = ragci("run", f"adapter.path={write('results.jsonl', text)}")
    assert (done.code, cause in done.text, "results.jsonl:1" in done.text) == (64, True, True)


def test_a_trec_run_is_ordered_by_score_then_by_id_descending():
    write_jsonl("tests/golden.jsonl", numbered_cases(1))
    write("run.trec", "q0 Q0 d0 0 1.0 t\nq0 Q0 a 0 0.5 t\nq0 Q0 e 0 1.0 t\nq0 Q0 b 0 2 t\n")
    assert (
        ragci("run", "adapter.path=run.trec", "format=json").json["metrics"]["mrr@5"]["mean"]
        == 1 / 3
    )


@needs_data
def test_a_trec_run_gives_trec_evals_published_figures():
    qrels = [
        line.split() for line in (DATA / "trec_eval/qrels.test").read_text("utf-8").splitlines()
    ]
    cases = [
        {
            "id": query,
            "question": query,
            "required_passages": [
                {"doc_id": d, "grade": int(g)} for q, _, d, g in qrels if q == query
            ],
        }
        for query in ("301", "302", "303")
    ]
    write_jsonl("tests/golden.jsonl", cases)
    published = {
        "map@1000": 0.1785,
        "mrr@1000": 0.4064,
        "precision@10": 0.3,
        "recall@100": 0.498,
        "ndcg@10": 0.3016,
    }
    names = f"metrics.names=[{','.join(published)}]"
    done = ragci("run", f"adapter.path={DATA}/trec_eval/results.test", names, "format=json")
    assert {name: round(done.json["metrics"][name]["mean"], 4) for name in published} == published


@pytest.mark.parametrize(
    ("language", "question", "answer", "other"),
    [
        ("en", "Who was running?", "She runs daily.", "Who was it?"),
        ("de", "Häuser", "Das Haus steht dort.", "Der Baum steht hier."),
        ("en", "ما هي العاصمة؟", "القاهرة عاصمة مصر", "النيل نهر طويل"),
        ("zh", "首都在哪里", "北京是中国的首都", "长江很长"),
        ("th", "เมืองหลวงคืออะไร", "กรุงเทพเป็นเมืองหลวงของไทย", "แม่น้ำเจ้าพระยายาวมาก"),
    ],
)
def test_the_builtin_adapter_in_each_language(language, question, answer, other):
    write("docs/a.txt", other.replace("Who was ", ""))
    write("docs/sub/b.md", answer)
    passage = {"doc_id": "sub/b.md", "text": answer}
    write_jsonl(
        "tests/golden.jsonl", [{"id": "q", "question": question, "required_passages": [passage]}]
    )
    done = ragci("run", "corpus.path=docs", f"adapter.index.language={language}", "format=json")
    assert done.json["metrics"]["mrr@5"]["mean"] == 1
