"""`gate.against` runs the merge base's own code, and leaves the checkout alone."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.hosts.loopback import serving
from tests.hosts.repository import git
from tests.support import PROGRAM, numbered_cases, ragci, write, write_jsonl

ADAPTER = """
    import os, time
    from pathlib import Path

    from ranking import BROKEN, DELAY


    def retrieve(query):
        number = int(query.split()[1])
        with open(os.environ["CALLS"], "a") as calls, open("pipeline.log", "a") as log:
            print(os.getpid(), file=calls)
            print(query, file=log)
        time.sleep(DELAY)
        prefix = Path("data/prefix.txt").read_text()
        return [{"doc_id": "other" if number < BROKEN else f"{prefix}{number}", "text": "words"}]
"""


@pytest.fixture(autouse=True)
def branch(monkeypatch, tmp_path):
    git("init", "-b", "main", "work")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    # As an editable install would.
    monkeypatch.syspath_prepend(tmp_path / "work/src")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write("work/.gitignore", ".ragci\ndata\n*.log\n__pycache__\n")
    write("work/evals/rag.py", ADAPTER)
    monkeypatch.chdir("work/evals")
    write("ragci.yaml", "adapter: {file: rag.py}\n")
    write("data/prefix.txt", "d")
    write_jsonl("tests/golden.jsonl", numbered_cases(30))
    rank()
    commit()
    git("checkout", "-b", "change")
    yield
    sys.modules.pop("ranking", None)


def rank(broken=0, delay=0):
    write("../src/ranking.py", f"BROKEN, DELAY = {broken}, {delay}\n")
    sys.modules.pop("ranking", None)


def commit():
    git("add", "--all", ":/")
    git("commit", "--allow-empty", "-m", "Change")


def gate(*overrides):
    return ragci("gate", "gate.against=main", *overrides)


def calls():
    path = Path(os.environ["CALLS"])
    made = path.read_bytes().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return made


def snapshot():
    files = (
        path for path in Path("..").rglob("*") if path.is_file() and ".ragci" not in path.parts
    )
    return {path: path.read_bytes() for path in files if "__pycache__" not in path.parts}


@pytest.mark.slow
def test_a_change_to_an_imported_module_blocks_and_the_other_side_is_cached():
    rank(broken=10)
    write("ragci.yaml", "adapter: {file: rag.py}\ngate: {min_effect: 0.9}\n")
    done = gate("format=json")
    assert done.code == 1
    assert done.json["comparisons"][0]["baseline"] == 1
    assert len(calls()) == 60
    assert len(Path("pipeline.log").read_bytes().splitlines()) == 30
    assert gate("metrics.primary=ndcg@3").code == 1
    assert len(calls()) == 30
    assert not [*Path("../../scratch").iterdir()]
    assert ragci("accept", "reason=Cheaper").code == 0
    assert gate().text.startswith("ACCEPTED: OK to merge as intended. The pipeline finds 66.7%")


@pytest.mark.slow
def test_both_sides_score_the_branchs_choice_of_steps():
    with Path("rag.py").open("a", encoding="utf-8") as code:
        code.write("import ragci\nsearch, wide = retrieve, [*map(ragci.Chunk, 'abcde')]\n")
        code.write("def retrieve(q):\n    last = [ragci.Chunk(**c) for c in search(q)]\n")
        code.write("    return ragci.RetrievalTrace([ragci.Step(q, c) for c in (wide, last)])\n")
    commit()
    git("branch", "--force", "main")
    rank(broken=15)
    write("ragci.yaml", "adapter: {file: rag.py}\nmetrics: {steps: last}\n")
    done = gate()
    assert done.code == 1
    assert "(metrics.steps)" in done.text
    assert ragci("diff", "gate.against=main").code == 0
    commit()
    assert ragci("diff", "gate.against=HEAD").code == 64


@pytest.mark.slow
def test_an_edited_metric_and_edited_labels_are_named():
    metric = "class Kind:\n    def score(self, case, trace):\n        return {}\n"
    write("kind.py", metric.format(0.5))
    write("ragci.yaml", "adapter: {file: rag.py}\nmetrics.custom.kind._target_: kind.Kind\n")
    commit()
    git("branch", "--force", "main")
    write("kind.py", metric.format(1))
    write_jsonl("tests/golden.jsonl", numbered_cases(30, must_contain=lambda n: ["x"] * (n < 3)))
    said = gate("metrics.names=[kind]").text
    assert "changes the definition of kind" in said
    assert "edits or removes 3 questions" in said


@pytest.mark.slow
def test_the_cache_follows_the_questions_and_untracked_files():
    assert gate().code == 0
    cases = numbered_cases(32)[1:]
    for case in cases[:10]:
        case["question"] += " again"
    write_jsonl("tests/golden.jsonl", cases)
    done = gate()
    assert done.text.startswith("PASS")
    assert "edits or removes 11 questions" in done.text
    write("data/prefix.txt", "e")
    assert gate("format=json").json["comparisons"][0]["baseline"] == 0


@pytest.mark.slow
def test_latency_is_gated():
    rank(delay=0.02)
    assert gate("gate.metrics=[latency_ms]").code == 1


@pytest.mark.slow
def test_an_acceptance_lapses_when_the_target_improves():
    git("checkout", "main")
    rank(broken=8)
    commit()
    git("checkout", "-B", "change")
    write("rag.py", ADAPTER.replace("< BROKEN", "< 16"))
    ragci("accept", "reason=Cheaper")
    commit()
    for broken, verdict in ((9, "accepted"), (0, "regression")):
        git("checkout", "main")
        rank(broken)
        commit()
        git("rebase", "main", "change")
        assert gate("format=json").json["verdict"] == verdict


@pytest.mark.slow
def test_renamed_documents_are_compared_and_a_new_one_stays_on_the_branch():
    git("checkout", "main")
    write("ragci.yaml", "corpus: {path: docs}\n")
    facts = [f"The code of gadget{n} is secret{n}." for n in range(30)]

    def describe(folder):
        passages = lambda n: [{"doc_id": f"{folder}/{n}.md", "text": facts[n]}]  # noqa: E731
        cases = numbered_cases(30, question="gadget{}".format, required_passages=passages)
        write_jsonl("tests/golden.jsonl", cases)

    for n, fact in enumerate(facts):
        write(f"docs/old/{n}.md", fact)
    describe("old")
    commit()
    git("checkout", "-B", "change")
    git("mv", "docs/old", "docs/new")
    describe("new")
    done = gate("format=json").json
    assert done["verdict"] == "pass"
    assert done["comparisons"][0]["n"] == 30
    for n in range(6):
        write(f"docs/spam{n}.md", " ".join(f"gadget{n} " * 9 for n in range(8)))
    assert gate("format=json", "metrics.primary=recall@1").json["comparisons"][0]["baseline"] == 1


@pytest.mark.slow
def test_a_package_that_was_installed_from_the_branch(monkeypatch, tmp_path):
    rank(broken=10)
    site = tmp_path / "site-packages"
    write(site / "ranking.py", Path("../src/ranking.py").read_text("utf-8"))
    write(site / "app-1.dist-info/METADATA", "Name: app\nVersion: 1\n")
    write(site / "app-1.dist-info/RECORD", "ranking.py,,\n")
    source = {"url": (tmp_path / "work").as_uri(), "dir_info": {}}
    write(site / "app-1.dist-info/direct_url.json", json.dumps(source))
    sys.path[sys.path.index(str(tmp_path / "work/src"))] = str(site)
    assert gate().code == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "text", "code", "words"),
    [
        ("ragci.yaml", "adapter: {url: 'http://127.0.0.1:PORT/ask'}", 64, "same deployed service"),
        ("ragci.yaml", "adapter: {path: data/results.jsonl}", 64, "git doesn't track"),
        ("rag.py", "import sys; sys.path.insert(0, 'TOP/src')" + ADAPTER, 64, "branch's code"),
        ("rag.py", "import absent", 2, "can't be run"),
        ("rag.py", "def retrieve(query): raise KeyError('KEY')", 2, "no score for 30 of 30"),
    ],
)
def test_what_would_prove_nothing(file, text, code, words, tmp_path, unused_port):
    git("checkout", "main")
    write_jsonl("data/results.jsonl", [{"id": "q0", "chunks": []}])
    text = text.replace("\n    ", "\n").replace("TOP", str(tmp_path / "work"))
    write(file, text.replace("PORT", str(unused_port)))
    commit()
    git("checkout", "-B", "change")
    write("rag.py", ADAPTER)
    done = gate()
    assert done.code == code
    assert words in done.text


@pytest.fixture
def unused_port():
    """Held by this test, and never listened on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


WITH_NO_SUPERVISOR = [sys.executable, "-c", "import ragci, sys; ragci.Project().gate(sys.argv[2])"]


@pytest.mark.slow
@pytest.mark.parametrize("program", [PROGRAM, WITH_NO_SUPERVISOR])
def test_a_kill_leaves_nothing_behind(tmp_path, program):
    git("checkout", "main")
    rank(delay=100)
    commit()
    git("checkout", "-B", "change")
    before, scratch = snapshot(), tmp_path / "scratch"
    environment = os.environ | {"TMPDIR": str(scratch), "PYTHONPATH": str(tmp_path / "work/src")}
    with subprocess.Popen([*program, "gate", "gate.against=main"], env=environment) as process:
        wait_until(Path(os.environ["CALLS"]).exists)
        process.kill()
    wait_until(lambda: not [*scratch.iterdir()])
    assert snapshot() == before


@pytest.mark.slow
def test_a_merge_base_that_cannot_be_interrupted_ends_in_bounded_time():
    write("rag.py", "import re\ndef retrieve(query):\n    re.match('(a+)+b', 'a' * 60)\n")
    commit()
    git("branch", "--force", "main")
    write("rag.py", ADAPTER)
    done = gate("runner.timeout=0.2")
    assert done.code == 2
    assert "rag.py:3 in retrieve" in done.text


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
@pytest.mark.parametrize("override", ["adapter.query.top_k=0", "+experiment=none"])
def test_an_override_of_the_pipeline_is_the_branchs_alone(override):
    write("rag.py", ADAPTER.replace("(query):", "(query, index, config):").rstrip())
    with Path("rag.py").open("a", encoding="utf-8") as code:
        code.write('[: config["top_k"]]\n')
    write("ragci.yaml", "adapter: {file: rag.py, query: {top_k: 5}}\nconfig_dir: conf")
    write("conf/experiment/none.yaml", "# @package _global_\nadapter: {query: {top_k: 0}}")
    commit()
    git("branch", "--force", "main")
    assert gate(override).code == 1


READS_AN_INDEX = """
    import json

    def retrieve(query):
        with open("data/store.json") as index:
            return [json.load(index)[query.split()[1]]]
"""
CALLS_A_SERVICE = """
    import json, os, urllib.request

    def retrieve(query):
        with urllib.request.urlopen(os.environ["SERVICE"]) as reply:
            return [json.load(reply)[query.split()[1]]]
"""


@pytest.mark.slow
@pytest.mark.parametrize("adapter", [READS_AN_INDEX, CALLS_A_SERVICE])
def test_an_index_or_a_service_that_both_sides_use_proves_nothing(adapter, monkeypatch):
    index = {str(n): {"doc_id": f"d{n}", "text": f"Valve {n} opens at dawn"} for n in range(30)}
    write("data/store.json", json.dumps(index))
    write("rag.py", adapter)
    write("ingest.py", "CHUNK_SIZE = 800")
    commit()
    git("branch", "--force", "main")
    with serving(lambda request: (200, index)) as server:
        monkeypatch.setenv("SERVICE", server.url)
        write("README.md", "Only prose changed.")
        commit()
        assert gate().code == 0
        write("ingest.py", "CHUNK_SIZE = 8")
        done = gate("format=json")
    assert done.code == 2
    assert done.json["findings"][0]["kind"] == "shared_index"
    assert "ingest.py" in done.json["findings"][0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize(("builds", "code"), [("not os.path.exists(STORE)", 2), ("True", 0)])
def test_an_index_that_the_merge_base_leaves_for_the_branch(tmp_path_factory, builds, code):
    for n in range(30):
        write(f"docs/d{n}.md", f"Valve {n} opens at dawn")
    adapter = f"""
        import json, os

        STORE = {str(tmp_path_factory.mktemp("cache") / "store.json")!r}

        def build_index(corpus):
            if {builds}:
                with open(STORE, "w") as file:
                    json.dump({{d.doc_id: d.text for d in corpus}}, file)
            with open(STORE) as file:
                return json.load(file)

        def retrieve(query, index):
            doc_id = f"d{{query.split()[1]}}.md"
            return [{{"doc_id": doc_id, "text": index[doc_id]}}]
    """
    write("rag.py", adapter)
    write("ragci.yaml", "adapter: {file: rag.py}\ncorpus: {path: docs}")
    commit()
    git("branch", "--force", "main")
    write("ingest.py", "CHUNK_SIZE = 8")
    assert gate().code == code


@pytest.mark.slow
def test_a_model_service_and_a_cache_beside_the_documents_are_no_shared_index(monkeypatch):
    texts = {f"d{n}.md": f"Valve {n} opens at dawn" for n in range(30)}
    for name, text in texts.items():
        write(f"docs/{name}", text)
    write("data/embeddings.json", json.dumps(dict.fromkeys(texts.values(), 0.5)))
    adapter = """
        import os, urllib.request

        def build_index(corpus):
            open("data/embeddings.json").close()
            urllib.request.urlopen(os.environ["SERVICE"]).close()
            return {d.doc_id: {"doc_id": d.doc_id, "text": d.text} for d in corpus}

        def retrieve(query, index):
            return [index[f"d{query.split()[1]}.md"]]
    """
    write("rag.py", adapter)
    write("ragci.yaml", "adapter: {file: rag.py}\ncorpus: {path: docs}")
    commit()
    git("branch", "--force", "main")
    write("app.py", "print('unrelated')")
    with serving(lambda request: (200, {})) as server:
        monkeypatch.setenv("SERVICE", server.url)
        assert gate().code == 0


@pytest.mark.slow
def test_a_shared_index_is_noticed_with_probes_alone():
    texts = {f"valve{n}.md": f"Valve {n} opens at dawn." for n in range(6)}
    for name, text in texts.items():
        write(f"docs/{name}", text)
    write("data/store.json", json.dumps({text[6]: text for text in texts.values()}))
    write("rag.py", READS_AN_INDEX)
    write("ragci.yaml", "adapter: {file: rag.py}\ncorpus: {path: docs}")
    Path("tests/golden.jsonl").unlink()
    commit()
    git("branch", "--force", "main")
    write("ingest.py", "CHUNK_SIZE = 8")
    assert gate("format=json").json["findings"][0]["kind"] == "shared_index"


@pytest.mark.slow
def test_deleting_the_questions_that_a_branch_breaks_hides_nothing():
    write_jsonl("tests/golden.jsonl", numbered_cases(30)[10:])
    assert gate().code == 0
    rank(broken=10)
    done = gate("format=json")
    assert (done.code, done.json["findings"][0]["kind"]) == (1, "removed_questions")
    assert done.json["can_accept"]


@pytest.mark.slow
def test_a_branch_cannot_turn_the_answers_off():
    with Path("rag.py").open("a", encoding="utf-8") as code:
        code.write("def answer(query, trace, config):\n    return 'blue'\n")
    write_jsonl("tests/golden.jsonl", numbered_cases(30, reference_answer=lambda n: "blue"))
    commit()
    git("branch", "--force", "main")
    write("ragci.yaml", "adapter: {file: rag.py}\nrunner: {answers: false}\n")
    assert gate("format=json").json["findings"][0]["kind"] == "answers_lost"


@pytest.mark.slow
def test_relabelling_the_questions_that_a_branch_breaks_hides_nothing():
    cases = numbered_cases(30)
    for case in cases[:10]:
        case["required_passages"] = [{"doc_id": "other"}]
    write_jsonl("tests/golden.jsonl", cases)
    assert gate().code == 0
    rank(broken=10)
    done = gate("format=json")
    assert (done.code, done.json["findings"][0]["kind"]) == (1, "removed_questions")


@pytest.mark.slow
def test_mending_questions_that_fail_on_the_merge_base_too_is_no_break():
    cases = numbered_cases(30)
    for case in cases[:10]:
        case["question"] = case["question"] + "99"
    cases[20]["forbidden_documents"] = ["d20"]
    write_jsonl("tests/golden.jsonl", cases)
    write("ragci.yaml", "adapter: {file: rag.py}\ngate: {limits: {recall@5: 0.9}}\n")
    commit()
    git("branch", "--force", "main")
    write_jsonl("tests/golden.jsonl", numbered_cases(30))
    done = gate("format=json")
    assert (done.code, done.json["findings"][0]["kind"]) == (0, "questions_edited")


@pytest.mark.slow
def test_a_moved_project_is_no_first_gate(monkeypatch):
    monkeypatch.chdir("..")
    git("mv", "evals", "checks")
    commit()
    monkeypatch.chdir("checks")
    assert gate().code == 2
    assert ragci("accept", "gate.against=main", "reason=Moved").code == 0
    assert gate().code == 0
