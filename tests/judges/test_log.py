import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.judges.support import fair, graded_project
from tests.llm.server import Stop
from tests.support import ragci, read_jsonl

LOG = "judge", "log", "format=json"


@pytest.fixture(autouse=True)
def run_id(server):
    graded_project(3)
    server.reply = lambda r: Stop("refusal") if "question 2" in r.text else fair(r)
    return ragci("run", "judge=helpfulness", "report=html", "format=json").json["run_id"]


def test_calls_are_listed_filtered_shown_and_exported(server, run_id):
    assert ragci(*LOG, f"log.run={run_id}").json["totals"]["calls"] == 3
    assert [c["question"] for c in ragci(*LOG, "log.failed=true").json["calls"]] == ["q2"]
    (call,) = ragci(*LOG, "log.question=q1", "log.export=calls.jsonl").json["calls"]
    assert read_jsonl("calls.jsonl") == [call]
    assert (call["run"], call["scores"]) == (run_id, {"helpfulness": 0.8})
    assert call["prompt"]["messages"][-1]["content"] in [r.text for r in server.requests]
    assert min(call["cost_usd"], call["input_tokens"], call["latency_ms"]) > 0
    assert call["reply"] in ragci("judge", "log", f"log.call={call['id']}").out
    assert ragci(*LOG, "log.question=' OR 1=1 --").json["calls"] == []


def test_the_page_has_the_exact_calls():
    page = Path(".ragci/report.html").read_text(encoding="utf-8")
    assert "Model calls" in page and "Length earns nothing" in page and "It earns 4." in page


def test_a_damaged_log_says_so():
    Path(".ragci/calls.db").write_bytes(b"not a database" * 100)
    done = ragci(*LOG)
    assert (done.code, "is damaged" in done.text) == (64, True)


def test_calls_and_scores_reach_a_collector(monkeypatch):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received.append((self.headers, ExportTraceServiceRequest.FromString(body)))
            self.send_response(200)
            self.end_headers()

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "wandb-api-key=dummy")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "wandb.project=tests")
    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.handle_request, daemon=True).start()
        assert ragci(*LOG, f"log.otlp=http://127.0.0.1:{collector.server_port}/v1/traces").code == 0
    ((headers, request),) = received
    (batch,) = request.resource_spans
    assert headers["wandb-api-key"] == "dummy"
    assert "wandb.project" in [attribute.key for attribute in batch.resource.attributes]
    spans = batch.scope_spans[0].spans
    scores = [
        a.value.double_value for s in spans for a in s.attributes if a.key.endswith("score.value")
    ]
    assert (len(spans), scores) == (3, [0.8, 0.8])
    assert [event.name for s in spans for event in s.events] == ["gen_ai.evaluation.result"] * 2
