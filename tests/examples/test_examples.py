"""Runs each example with the commands that its README shows."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.llm.server import APIS, filled
from tests.support import ROOT, ragci, ragci_process, read_jsonl


def commands_of(name):
    shutil.copytree(
        ROOT / "examples" / name, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns(".ragci")
    )
    lines = re.findall(r"^ragci (.*)", Path("README.md").read_text(encoding="utf-8"), re.M)
    return [[*line.split(), "format=json"] for line in lines]


def follow_readme(name, run=ragci):
    baseline, same, worse = (run(*command) for command in commands_of(name))
    assert (baseline.code, same.code, worse.code) == (0, 0, 1), baseline.text + worse.text
    recall = baseline.json["metrics"]["recall@3"]
    assert (recall["n"], baseline.json["warnings"]) == (32, [])
    assert recall["mean"] > 0.8
    assert (worse.json["missing"], worse.json["counted_as_misses"]) == ([], [])


def test_http(monkeypatch):
    monkeypatch.setenv("SEARCH_TOKEN", "example-token")
    command = [sys.executable, ROOT / "examples/http/service.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as service:
        try:
            monkeypatch.setenv("SEARCH_URL", service.stdout.readline().strip())
            follow_readme("http")
        finally:
            service.terminate()


def test_conversation():
    follow_readme("conversation")
    ragci("gate", "adapter.query.use_history=false", "report=markdown")
    shown = Path(".ragci/report.md").read_text(encoding="utf-8")
    assert "after “" in shown


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_node():
    follow_readme("node")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["langchain", "llamaindex"])
def test_framework(name):
    follow_readme(name, ragci_process)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.slow
def test_judged(server, api):
    starter = read_jsonl(ROOT / "ragci/samples/calibration/correctness.jsonl")
    known = {(row["question"], row["answer"]): round(2 * row["expected_score"]) for row in starter}

    def judge(request):
        if "winner" in request.schema["properties"]:
            a, b = (len(request.quoted(tag)[0]) for tag in ("answer_a", "answer_b"))
            return {"explanation": "It says more.", "winner": "A" if a > b else "B"}
        if "Take the reference as true" not in request.text:
            return filled(request.schema)
        (question,), (answer,) = request.quoted("question"), request.quoted("answer")
        (wanted,) = request.quoted("reference") or ["don't answer"]
        score = known.get((question, answer), 2 * (wanted.lower() in answer.lower()))
        return {"explanation": "Compared.", "score": score}

    server.reply = judge
    done = [ragci(*command, f"llm={api}") for command in commands_of("judged")]
    assert [each.code for each in done] == [0, 0, 0, 0, 1, 0, 0], done[1].text
    assert done[2].json["metrics"]["correctness"]["mean"] > 0.8
    assert "Made 0 model calls" in done[3].err
    assert done[5].json["verdict"] == "regression"
    assert done[6].json["totals"]["calls"] == len(server.requests) and not server.rejections


@pytest.mark.slow
def test_prompts(server):
    def reply(request):
        is_able = request.body["model"] == "gpt-4o" or "short sentence" in request.system
        return {"answer": request.text.split("\n")[1] if is_able else "It depends."}

    server.reply = reply
    plan, sweep, adopted = (ragci(*command) for command in commands_of("prompts"))
    assert sweep.code == 0, sweep.text
    assert plan.json["evaluations"] >= len(server.requests) - 36
    assert sweep.json["advantage"] == "cheaper"
    assert sweep.json["winner"] == {
        "adapter.query.prompt": "prompts/brief.txt",
        "adapter.query.model": "gpt-4o-mini",
    }
    assert adopted.json["metrics"]["answer_recall"]["mean"] > 0.7
