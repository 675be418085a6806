"""Probes block a change that loses part of the corpus, with few questions or none."""

import json
import random
from pathlib import Path

import pytest

from tests.support import numbered_cases, ragci, write, write_jsonl

ADAPTER = """
    import re

    def words(text):
        return set(re.findall(r"\\w+", text.lower()))

    def build_index(corpus, config):
        chunks = {}
        for document in corpus:
            if not re.search(config["skip"], document.doc_id):
                for text in document.text[: config["most"]].split("\\n\\n"):
                    chunks[text if config["distinct"] else len(chunks)] = document.doc_id, text
        return [(doc_id, text, words(text)) for doc_id, text in chunks.values()]

    def retrieve(query, index, config, inputs=None):
        with open("calls.log", "a") as log:
            print(query, file=log)
        if re.search(config["fail"], query):
            raise ConnectionError("the index is down")
        wanted, folder = words(query), (inputs or {}).get("tenant", config["tenant"])
        allowed = [chunk for chunk in index if chunk[0].startswith(folder)]
        best = sorted(allowed, key=lambda chunk: -len(wanted & chunk[2]))[:3]
        if config["bare"]:
            return [" ".join(re.findall(r"\\w+", text.upper())) for _, text, _ in best]
        return {"chunks": [{"doc_id": d, "text": t} for d, t, _ in best], "cost_usd": 0.01}

    def answer(query, trace, config):
        raise AssertionError("a probe was answered")
"""
FOOTER = "Was this page helpful to you? Write to the documentation team and tell us."


def page(seed, paragraphs=3):
    draw = random.Random(seed)
    sentences = (
        " ".join(f"word{draw.randrange(10**6)}" for _ in range(9)).capitalize() + "."
        for _ in range(paragraphs)
    )
    return "\n\n".join([*sentences, FOOTER])


@pytest.fixture(autouse=True)
def documents():
    for number in range(12):
        write(f"docs/{'hr' if number < 3 else 'it'}/{number}.md", page(number))
    write("rag.py", ADAPTER)
    index = {"skip": "^$", "most": None, "distinct": False}
    adapter = {
        "file": "rag.py",
        "index": index,
        "query": {"fail": "^$", "bare": False, "tenant": ""},
    }
    write("ragci.yaml", json.dumps({"corpus": {"path": "docs"}, "adapter": adapter}))


def gate(*overrides):
    done = ragci("gate", "format=json", *overrides)
    return done.code, {f["kind"]: f for f in done.json["findings"] if f["severity"] != "note"}


def calls():
    made = Path("calls.log").read_bytes().splitlines()
    Path("calls.log").unlink()
    return len(made)


def test_a_gate_from_documents_alone():
    recorded = ragci("baseline")
    assert recorded.code == 0
    assert "12 of 12" in recorded.text
    assert calls() == 12
    assert "word" not in Path(".ragci/baseline.json").read_text("utf-8").replace("words", "")
    passed = ragci("gate")
    assert passed.code == 0
    assert "reach" in passed.text
    code, findings = gate("adapter.index.skip=hr/1")
    assert code == 1
    assert findings["lost_documents"]["message"].endswith(": hr/1.md.")
    accepted = ragci("accept", "adapter.index.skip=hr/1", "reason=Private", "format=json")
    assert accepted.json["baseline_change"]["lost_documents"] == ["hr/1.md"]


@pytest.mark.slow
def test_returning_everything_is_no_way_to_reach_it():
    ragci("baseline")
    write("rag.py", ADAPTER.replace("[:3]", ""))
    assert list(gate()[1]) == ["context_growth"]


def test_scraps_are_no_way_to_reach_it():
    ragci("baseline")
    write("rag.py", ADAPTER.replace('"text": t}', '"text": t[:20]}'))
    assert "thin_chunks" in gate()[1]


def test_a_branch_that_loses_corpus_path_cannot_lose_the_probes_with_it():
    write_jsonl("tests/golden.jsonl", numbered_cases(10))
    write_jsonl("corpus.jsonl", [{"doc_id": f"d{n}", "text": page(n)} for n in range(10)])
    write("rag.py", "def retrieve(q):\n    return [{'doc_id': f'd{n}'} for n in range(5)]\n")
    write("ragci.yaml", "adapter: {file: rag.py}\n")
    ragci("baseline", "corpus.path=corpus.jsonl")
    code, findings = gate()
    assert (code, *findings) == (2, "reach_untested")


def test_the_end_of_a_long_document_can_be_lost():
    write("docs/manual.md", page("manual", 200))
    ragci("baseline")
    code, findings = gate("adapter.index.most=7000")
    assert code == 1
    assert "manual.md (from line" in findings["lost_documents"]["message"]


@pytest.mark.slow
def test_a_document_is_followed_through_a_move_and_an_edit():
    ragci("baseline")
    Path("docs/hr").rename("docs/people")
    for number in range(3):
        write(f"docs/people/{number}.md", f"# A new heading\n\n{page(number)}")
    assert gate()[0] == 0
    assert gate("adapter.index.skip=people")[0] == 1


@pytest.mark.parametrize("change", ["adapter.index.distinct=true", "adapter.query.bare=true"])
def test_removing_duplicates_or_cleaning_text_loses_nothing(change):
    write("docs/it/copy.md", page(0))
    ragci("baseline")
    assert gate(change) == (0, {})


@pytest.mark.slow
def test_a_deleted_or_rewritten_document_is_not_lost():
    ragci("baseline")
    Path("docs/it/5.md").unlink()
    write("docs/it/6.md", page("rewritten"))
    assert gate()[0] == 0


def test_a_new_document_out_of_reach_warns_and_an_old_one_does_not():
    write("docs/secret/old.md", page("old"))
    ragci("baseline", "adapter.index.skip=secret")
    assert gate("adapter.index.skip=secret") == (0, {})
    write("docs/secret/new.md", page("new"))
    code, findings = gate("adapter.index.skip=secret")
    assert code == 0
    assert findings["unreachable_documents"]["message"].endswith(": secret/new.md.")


@pytest.mark.slow
def test_a_sample_keeps_the_baselines_documents_and_each_folder():
    ragci("baseline", "gate.probes=6")
    assert calls() == 6
    for number in range(30):
        write(f"docs/news/{number}.md", page(100 + number))
    assert "lost_documents" in gate("gate.probes=6", "adapter.index.skip=hr")[1]


def test_a_call_that_fails_is_not_a_lost_document():
    ragci("baseline")
    code, findings = gate("adapter.query.fail=.")
    assert code == 2
    assert "lost_documents" not in findings
    assert ragci("run", "adapter.query.fail=.").code == 2


@pytest.mark.slow
def test_probes_borrow_the_inputs_of_the_questions():
    cases = [
        {"id": tenant, "question": page(number)[:40], "inputs": {"tenant": tenant}}
        | {"required_passages": [{"doc_id": f"{tenant}/{number}.md"}]}
        for tenant, number in (("hr", 0), ("it", 3))
    ]
    write_jsonl("tests/golden.jsonl", cases)
    assert ragci("baseline", "adapter.query.tenant=nobody").code == 0
    assert "lost_documents" in gate("adapter.query.tenant=nobody", "adapter.index.skip=it/7")[1]


def test_probes_count_in_the_dry_run_and_the_cap_on_cost():
    assert ragci("baseline", "--dry-run", "format=json").json["probes"] == 12
    assert not Path("calls.log").exists()
    capped = "runner.max_cost=0.08", "runner.concurrency=1"
    assert ragci("baseline", *capped).code == 2
    assert ragci("baseline", *capped, "--resume").code == 0
    assert calls() == 12


@pytest.mark.slow
def test_a_replay_has_no_probes():
    write_jsonl("tests/golden.jsonl", [{"id": "q", "question": "?", "documents": ["it/3.md"]}])
    write_jsonl("results.jsonl", [{"id": "q", "chunks": [{"doc_id": "it/3.md"}]}])
    write("ragci.yaml", "corpus: {path: docs}\nadapter: {path: results.jsonl}")
    ragci("run")
    assert not json.loads(Path(".ragci/run.json").read_bytes())["info"]["probes"]
