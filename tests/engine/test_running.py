import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from ragci.io.pool import concurrently
from tests.support import (
    PROGRAM,
    numbered_cases,
    ragci,
    ragci_process,
    scripted_project,
    write,
    write_jsonl,
)


def pipeline(body, count=10, prefix=""):
    write_jsonl("tests/golden.jsonl", numbered_cases(count))
    write("ragci.yaml", "adapter: {file: rag.py}\nmetrics: {primary: recall@1}")
    write(
        "rag.py",
        "import asyncio, os, time\nseen = set()\n"
        f"{prefix}def retrieve(query):\n    n = int(query.split()[1])\n    {body}\n"
        "    return {'chunks': [{'doc_id': f'd{n}'}], 'cost_usd': 1}\n",
    )


def test_the_pool_runs_as_many_at_once_as_asked():
    together = threading.Barrier(16, timeout=20)
    assert len(list(concurrently(lambda _: together.wait(), range(64), 16))) == 64


def test_the_pool_reads_only_a_little_ahead():
    items = iter(range(100_000))
    next(concurrently(str, items, 4))
    assert next(items) < 200


@pytest.mark.parametrize(
    ("prefix", "wait"), [("", "time.sleep"), ("async ", "await asyncio.sleep")]
)
def test_latency_is_measured_and_excludes_the_queue(prefix, wait):
    pipeline(f"{wait}(0.05)", 24, prefix)
    latency = ragci("run", "runner.concurrency=2", "format=json").json["metrics"]["latency_ms"]
    assert 50 <= latency["mean"] < 300


@pytest.mark.parametrize(
    ("prefix", "hang"),
    [("", "time.sleep(999)"), ("async ", "await asyncio.to_thread(time.sleep, 999)")],
)
@pytest.mark.slow
def test_a_hung_question_times_out_and_the_process_ends(prefix, hang):
    pipeline(f"if n == 3: {hang}", 40, prefix)
    done = ragci_process("run", "runner.timeout=0.5", "runner.retries=0", "format=json")
    [problem] = done.json["problems"]
    assert (done.code, problem["ids"]) == (0, ["q3"])
    assert "timed out after 0.5 s" in problem["reason"]


@pytest.mark.parametrize("concurrency", [1, 8])
def test_failures_and_timeouts_are_retried_by_default(concurrency):
    pipeline("if n not in seen: seen.add(n); time.sleep(9 * (n == 3)); raise OSError('busy')")
    done = ragci("run", "runner.timeout=0.2", f"runner.concurrency={concurrency}", "format=json")
    assert done.json["failed"] == 0


def test_a_pipeline_that_fails_on_everything_is_hardly_retried():
    pipeline("open('asked', 'a').write('x'); raise OSError('down')", 200)
    assert ragci("run").code == 2
    assert len(Path("asked").read_bytes()) < 240


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_connection_is_used_in_the_thread_that_opened_it(concurrency):
    write_jsonl("tests/golden.jsonl", numbered_cases(20))
    code = """
        import sqlite3
        at_import = sqlite3.connect(":memory:")
        class Adapter:
            def build_index(self, corpus, config):
                return sqlite3.connect(":memory:")
            def retrieve(self, query, index, config):
                at_import.execute("select 1")
                [(doc_id,)] = index.execute("select 'd' || ?", query.split()[1:])
                return [{"doc_id": doc_id}]
    """
    write("rag.py", code)
    done = ragci("run", "adapter.file=rag.py", f"runner.concurrency={concurrency}", "format=json")
    assert done.json["metrics"]["recall@5"]["mean"] == 1
    assert done.json["failed"] == 0


def test_a_build_that_hangs_ends_the_command():
    pipeline("pass", prefix="def build_index(corpus): time.sleep(999)\n")
    done = ragci("run", "runner.index_timeout=0.1")
    assert done.code == 2
    assert "runner.index_timeout" in done.text


def test_a_cap_on_cost_stops_the_run_and_it_resumes():
    pipeline("pass")
    done = ragci("run", "runner.max_cost=6", "runner.concurrency=1")
    assert (done.code, Path(".ragci/run.json").exists()) == (2, False)
    assert "Resumed: 6" in ragci("run", "--resume").err


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.slow
def test_an_interrupted_run_resumes_where_it_was(sent, code):
    pipeline(
        "open('asked', 'a').write(f'{n}\\n'); time.sleep(60 * (n == 5) * ('SLOW' in os.environ))"
    )
    assert ragci("baseline").code == 0
    before = Path(".ragci/run.json").read_bytes()
    process = subprocess.Popen(
        [*PROGRAM, "run", "runner.concurrency=1"],
        env=os.environ | {"SLOW": "1"},
        # A shell starts background jobs with SIGINT ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while sum(p.read_bytes().count(b"\n") for p in Path(".ragci/unfinished").iterdir()) < 5:
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(sent)
    assert process.wait(30) == code
    assert Path(".ragci/run.json").read_bytes() == before
    assert "unfinished" in ragci("gate", "adapter=builtin").text
    Path("asked").unlink()
    assert ragci("gate", "runner.resume=true", "format=json").json["comparisons"][0]["n"] == 10
    asked_again, unfinished = [0, 2, 4], [5, 6, 7, 8, 9]
    assert sorted(map(int, Path("asked").read_bytes().split())) == asked_again + unfinished
    assert list(Path(".ragci/unfinished").iterdir()) == []


def test_a_run_with_other_settings_is_not_resumed():
    pipeline("pass")
    ragci("run", "runner.max_cost=6", "runner.concurrency=1")
    assert "Resumed: 0" in ragci("run", "--resume", "seed=2").err


def test_ids_that_differ_by_a_folder_are_not_a_quiet_zero():
    pipeline("return [{'doc_id': f'corpus/d{n}'}]")
    done = ragci("run")
    assert done.code == 64
    assert "'corpus/d0' where the golden set says 'd0'" in done.text


@pytest.mark.parametrize(
    ("metric", "warning"),
    [("recall@20", "no question got more than 5"), ("recall@900chars", "don't fill the budget")],
)
def test_a_cut_off_beyond_the_chunks_warns(metric, warning):
    scripted_project(5)
    assert warning in ragci("run", f"metrics.primary={metric}").text
    assert "Warning" not in ragci("run").text


def test_chunks_without_text_warn_where_the_labels_are_passages():
    pipeline("return [{'doc_id': 'd0', 'body': 'Another part.'}]", 1)
    write("docs/d0.txt", "The passage. Another part.")
    assert "no text" not in ragci("run").text
    passage = {"doc_id": "d0.txt", "text": "The passage."}
    write_jsonl("tests/golden.jsonl", numbered_cases(1, required_passages=lambda _: [passage]))
    write("rag.py", "def retrieve(query): return [{'doc_id': 'd0.txt', 'body': 'Another part.'}]")
    assert "counts as its whole document" in ragci("run", "corpus.path=docs").text


def test_each_stratum_has_every_metric_with_its_denominator():
    scripted_project(40, strata=lambda n: {"half": n // 20})
    summary = ragci(
        "run", "adapter.query.miss=[0,1,2,3]", "adapter.query.fail=[39]", "format=json"
    ).json
    first, second = (summary["slices"][f"half={n}"]["mrr@5"] for n in (0, 1))
    assert (first["mean"], first["n"], second["n"], second["unscored"]) == (0.8, 20, 19, 1)
    assert first["ci_low"] < 0.8 < first["ci_high"]


def test_ids_of_another_kind_are_settled_by_their_text():
    texts = [f"Valve {n} opens at {n} bar, and must be inspected every year." for n in range(8)]
    write_jsonl("docs.jsonl", [{"doc_id": f"d{n}", "text": text} for n, text in enumerate(texts)])
    write_jsonl("tests/golden.jsonl", numbered_cases(8))
    ids = [f"d{n}" if n < 4 else f"3f9a-{n}" for n in range(8)]
    chunks = [[{"doc_id": id_, "text": text}] for id_, text in zip(ids, texts, strict=True)]
    write_jsonl("replies.jsonl", [{"id": f"q{n}", "chunks": own} for n, own in enumerate(chunks)])
    done = ragci("run", "adapter.path=replies.jsonl", "corpus.path=docs.jsonl")
    assert done.code == 0
    assert "finds 100%" in done.text


def test_a_saved_run_keeps_the_steps_that_it_was_matched_with():
    scripted_project(10)
    saved = "gate.run=.ragci/run.json"
    ragci("run")
    assert ragci("baseline", saved, "metrics.steps=last").code == 64
    ragci("run", "metrics.steps=last")
    ragci("baseline", saved)
    assert ragci("gate").code == 2
    assert ragci("gate", "metrics.steps=last").code == 0


def test_a_parameter_may_be_a_mapping_with_numbers_as_keys():
    write_jsonl("tests/golden.jsonl", numbered_cases(4))
    write("rag.py", "def retrieve(query, config):\n    return [{'doc_id': config['ids'][1]}]")
    write("ragci.yaml", "adapter: {file: rag.py, query: {ids: {1: d1}}}")
    assert ragci("run", "format=json").json["metrics"]["recall@5"]["mean"] == 0.25
