"""`must_pass`, `forbidden_documents`, `gate.limits` and `gate.max_growth`."""

from pathlib import Path

import pytest

from tests.gate.test_broken import gate, recorded
from tests.support import numbered_cases, numbers, ragci, scripted_project, write, write_jsonl

PIPELINE = """
from collections import Counter

class Pipeline:
    calls = Counter()

    def retrieve(self, query, index, config):
        number = int(query.split()[1])
        self.calls[number] += 1
        is_on = number in config["on"] and (not config["once"] or self.calls[number] == 1)
        chunks = [{"doc_id": f"d{number}", "text": f"text of d{number}"}]
        if is_on and config["what"] == "miss":
            chunks = [{"doc_id": "other", "text": "text of another"}]
        if is_on and config["what"] == "leak":
            chunks.append({"doc_id": config["leak"], "text": "Salaries"})
        if is_on and config["what"] == "long":
            chunks.append({"doc_id": "other", "text": "word " * 2000})
        return {"chunks": chunks, "cost_usd": 1.0 if is_on and config["what"] == "cost" else 0.001}
"""
FIRST = {"must_pass": lambda n: n == 0, "forbidden_documents": lambda n: ["hr/"] * (n == 0)}


def start(count=40, more="", **fields):
    scripted_project(count, **fields)
    write("rag.py", PIPELINE)
    query = "{on: [], what: miss, once: false, leak: hr/pay.md}".replace("on:", "'on':")
    write("ragci.yaml", f"adapter: {{file: rag.py, query: {query}}}\n{more}")
    assert ragci("baseline").code == 0


@pytest.mark.parametrize(
    ("what", "more", "kind"),
    [
        ("miss", "", "must_pass"),
        ("leak", "", "forbidden_documents"),
        ("long", "", "context_growth"),
        ("cost", "", "cost_growth"),
        ("cost", "gate: {max_growth: null, limits: {cost_usd: 0.01}}", "limit:cost_usd"),
    ],
)
def test_a_rule_blocks_unless_one_flaky_call_broke_it(what, more, kind):
    start(more=more, **FIRST)
    change = numbers("on", [0]), f"adapter.query.what={what}"
    code, kinds = gate(*change)
    assert code == 1
    assert kinds[0] == kind
    code, kinds = gate(*change, "adapter.query.once=true")
    assert code == 3
    assert kind in kinds


@pytest.mark.parametrize(
    ("doc_id", "code"),
    [("/srv/docs/hr/pay.md", 1), ("hr\\pay.md", 1), ("hr/pay.md#3", 1), ("shr/pay.md", 3)],
)
def test_a_forbidden_document_under_another_spelling(doc_id, code):
    start(10, **FIRST)
    write("rag.py", PIPELINE.replace('config["leak"]', repr(doc_id)))
    assert gate(numbers("on", [0]), "adapter.query.what=leak")[0] == code


def test_a_leak_cannot_be_accepted():
    start(10, **FIRST)
    change = numbers("on", [0]), "adapter.query.what=leak"
    assert "ragci accept" not in ragci("gate", *change).text
    assert ragci("accept", "reason=Please", *change).code == 2


def test_results_of_no_known_document_clear_no_rule():
    start(10, **FIRST)
    write("rag.py", PIPELINE.replace('{"doc_id": f"d{number}", ', "{"))
    assert "unknown_documents" in gate()[1]


@pytest.mark.parametrize(
    "cases", [numbered_cases(40), numbered_cases(40)[1:]], ids=["rule", "case"]
)
def test_a_rule_is_not_dropped_in_silence(cases):
    start(**FIRST)
    write_jsonl("tests/golden.jsonl", cases)
    code, kinds = gate()
    assert code == 2
    assert "rule_dropped" in kinds


def test_an_early_stop_asks_every_rules_question():
    start(400, must_pass=lambda n: n % 100 == 7)
    done = ragci("gate", "gate.early_stop=true", "format=json", numbers("on", [107]))
    assert done.code == 1
    assert ragci("gate", "gate.early_stop=true", "format=json").json["unasked"] > 0


def test_a_limit_holds_for_any_metric_and_needs_scores():
    recorded(20)
    assert gate("+gate.limits.context_chars=10") == (1, ["limit:context_chars"])
    assert gate("gate.limits={mrr:0.5}") == (0, [])
    assert gate("gate.limits={cost_usd:1}") == (2, ["limit:cost_usd"])


def test_a_much_slower_pipeline_is_no_plain_pass_in_another_job():
    recorded(8)
    source = Path("rag.py").read_text("utf-8")
    write("rag.py", source.replace("number = int", "__import__('time').sleep(0.1); number = int"))
    assert gate() == (3, ["latency_growth"])
    assert gate("gate.metrics=[latency_ms]") == (1, ["latency_growth"])
