"""Unfinished work is reused only while the pipeline is the same."""

import json
import sys

import pytest

from tests.hosts.repository import git
from tests.support import numbered_cases, ragci, write, write_jsonl

SEARCH = "def search(question):\n    return [{'doc_id': 'd' + question.split()[1], 'text': 't'}]"
PYTHON = """
def retrieve(query):
    from lib import search

    return {"chunks": search.search(query), "cost_usd": 1}
"""
PROGRAM = """
import json, sys
from lib import search

for request in map(json.loads, sys.stdin):
    chunks = search.search(request["question"])
    print(json.dumps({"id": request["id"], "chunks": chunks, "cost_usd": 1}), flush=True)
"""


def results(chunks):
    rows = [{"id": f"q{n}", "chunks": chunks(n), "cost_usd": 1} for n in range(20)]
    write_jsonl("results.jsonl", rows)


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize(
    "adapter",
    [
        {"file": "rag.py"},
        {"command": [sys.executable, "-B", "serve.py"]},
        {"path": "results.jsonl"},
    ],
    ids=["python", "command", "replay"],
)
def test_a_change_of_code_is_never_resumed_over(adapter, in_git):
    write_jsonl("tests/golden.jsonl", numbered_cases(20))
    write("ragci.yaml", json.dumps({"adapter": adapter, "runner": {"concurrency": 1}}))
    write("rag.py", PYTHON)
    write("serve.py", PROGRAM)
    write("lib/search.py", SEARCH)
    results(lambda n: [{"doc_id": f"d{n}", "text": "t"}])
    if in_git:
        git("init")
        git("add", ".")
        git("commit", "-m", "Start")
    assert ragci("baseline").code == 0
    assert ragci("gate", "runner.max_cost=18").code == 2
    write("notes.log", "This is no code.")
    resumed = ragci("gate", "--resume", "runner.max_cost=2")
    assert "Resumed: 18 questions" in resumed.text

    write("lib/search.py", "def search(question):\n    return []")
    if "path" in adapter:
        results(lambda n: [])
    broken = ragci("gate", "--resume")
    assert "Resumed: 0 questions" in broken.text
    assert broken.code == 1


SERVICE = """
import os, random

def retrieve(query):
    number, state = query.split()[1], os.environ.get("SERVICE_STATE")
    if state == "down":
        raise ConnectionError("refused")
    doc_id = "other" if state == "stale" else f"d{number}"
    noise = {"doc_id": "noise", "text": str(random.random())}
    return {"chunks": [{"doc_id": doc_id}, noise], "cost_usd": 1}
"""


@pytest.mark.parametrize(
    ("state", "code", "words"),
    [("well", 0, "Resumed: 18"), ("stale", 1, "Resumed: 0"), ("down", 2, "now fails")],
)
def test_a_service_is_asked_again_before_its_replies_are_reused(state, code, words, monkeypatch):
    write_jsonl("tests/golden.jsonl", numbered_cases(20))
    write("ragci.yaml", "adapter: {file: rag.py}\nrunner: {concurrency: 1}")
    write("rag.py", SERVICE)
    assert ragci("baseline").code == 0
    assert ragci("gate", "runner.max_cost=18").code == 2
    monkeypatch.setenv("SERVICE_STATE", state)
    done = ragci("gate", "--resume")
    assert done.code == code
    assert words in done.text
