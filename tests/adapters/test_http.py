import gzip
import json
import threading
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import pytest

from ragci.adapters.http import Http
from ragci.errors import QuestionError
from ragci.model.case import Case
from tests.hosts.loopback import serving
from tests.support import numbered_cases, ragci, write, write_jsonl

AWKWARD = 'Is "a\\b" & $top_k ${oc.env:HOME} {x}/?#+%20 مرحبا\u2028 it? 0'


@pytest.fixture(autouse=True)
def golden():
    write_jsonl("tests/golden.jsonl", numbered_cases(12))


def right(question):
    return [{"doc_id": f"d{question.split()[-1]}", "text": "some text"}]


def plain(request):
    return 200, {"chunks": right(request.json["question"])}


def run(server, *overrides):
    return ragci("run", f"adapter.url={server.url}/search", "format=json", *overrides)


def test_a_url_is_enough():
    with serving(plain) as server:
        done = run(server, "+adapter.index.collection=docs")
    assert (done.code, done.json["metrics"]["recall@5"]["mean"]) == (0, 1)
    sent = {"id": "q3", "question": "question 3", "top_k": 10, "collection": "docs"}
    assert sent in [request.json for request in server.requests]


def test_template_paths_and_headers(monkeypatch):
    monkeypatch.setenv("SERVICE", "s3cr3t-s3cr3t\n")
    case = numbered_cases(1)[0] | {"question": AWKWARD, "reference_answer": "yes"}
    write_jsonl("tests/golden.jsonl", [case])
    reply = {"data": {"hits": [{"_id": "d0", "body": "x"}], "said": "yes", "usd": 0.25}}
    with serving(lambda request: (200, reply)) as server:
        write(
            "ragci.yaml",
            f"""
            adapter:
              url: {server.url}/search
              headers:
                X-Pass: Bearer ${{oc.env:SERVICE}}
              request:
                messages: [{{content: "Q: $question, for $$5"}}]
                size: $top_k
                exact: true
              chunks: "data.hits[].{{doc_id: _id, text: body}}"
              answer: data.said
              cost_usd: data.usd
            metrics:
              names: [token_f1, cost_usd]
            """,
        )
        done = ragci("run", "format=json", "adapter.query.top_k=7")
    (request,) = server.requests
    content = f"Q: {AWKWARD}, for $5"
    assert request.json == {"messages": [{"content": content}], "size": 7, "exact": True}
    assert request.headers["X-Pass"] == "Bearer s3cr3t-s3cr3t"
    means = {name: estimate["mean"] for name, estimate in done.json["metrics"].items()}
    assert (means["recall@5"], means["token_f1"], means["cost_usd"]) == (1, 1, 0.25)
    assert "s3cr3t" not in Path(".ragci/run.json").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "overrides",
    [
        ["adapter.url={url}/s?v=2&q=$question&k=$top_k"],
        ["adapter.url={url}/s?v=2", "adapter.request={{q:$question,k:$top_k}}"],
    ],
)
def test_get_encodes_the_question(overrides):
    write_jsonl("tests/golden.jsonl", [numbered_cases(1)[0] | {"question": AWKWARD}])
    with serving(lambda request: (200, right(AWKWARD))) as server:
        filled = [override.format(url=server.url) for override in overrides]
        done = ragci("run", "adapter.method=get", "adapter.chunks=@", *filled)
    assert done.code == 0, done.text
    assert server.requests[0].query == {"v": ["2"], "q": [AWKWARD], "k": ["10"]}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((503, b"index is loading"), "HTTP 503 Service Unavailable: index is loading"),
        ((200, b"<html>Sign in</html>"), "not JSON: <html>Sign in"),
        ((204, b""), "not JSON: (empty)"),
        ((200, b"[" * 4000), "not JSON"),
        ((200, {"error": "busy", "answer": "x"}), 'finds no list in the reply: {"error": "busy"'),
        ((200, {"chunks": [{"doc_id": "d3", "text": None}]}), "finds no text"),
        ((307, b"", {"Location": "/search/"}), "to /search/; set adapter.url"),
        ((200, b" " * 6000), "over 5,000 bytes"),
        ((200, gzip.compress(b" " * 100_000), {"Content-Encoding": "gzip"}), "over 5,000 bytes"),
        ((200, b"{", {"Content-Length": 9, "Connection": "close"}), "the request failed"),
    ],
)
def test_a_bad_reply_is_a_failure_and_no_score(reply, reason):
    with serving(lambda r: reply if r.json["id"] == "q3" else plain(r)) as server:
        done = run(server, "adapter.max_reply_bytes=5000", "runner.retries=0")
    (problem,) = done.json["problems"]
    assert (done.code, problem["ids"], done.json["metrics"]["recall@5"]["n"]) == (2, ["q3"], 11)
    assert reason in problem["reason"]
    assert len(server.requests) == 12


def test_a_hanging_request_times_out_and_a_retry_mends_it():
    release, seen = threading.Event(), set()

    def slow_once(request):
        if request.json["id"] == "q3" and not seen:
            seen.add("q3")
            release.wait(30)
        return plain(request)

    with serving(slow_once) as server:
        done = run(server, "runner.timeout=1", "runner.retries=2")
        release.set()
    assert (done.code, done.json["failed"]) == (0, 0)


def test_a_wrong_key_is_one_error():
    with serving(lambda request: (401, {})) as server:
        done = run(server, "runner.concurrency=1")
    assert (done.code, len(server.requests)) == (64, 1)
    assert "adapter.headers" in done.err


def test_a_key_that_the_service_quotes_is_hidden():
    with serving(lambda r: (500, f"bad {r.headers['X-Pass'].split()[1]}".encode())) as server:
        done = run(server, "adapter.headers.X-Pass=Bearer hunter2hunter2")
    assert "bad ***" in done.out
    assert "hunter2" not in json.dumps(done.json) + done.err


def test_a_service_that_only_answers():
    write_jsonl("tests/golden.jsonl", [{"id": "a", "question": "Sky?", "reference_answer": "blue"}])
    with serving(lambda request: (200, {"answer": "Blue"})) as server:
        done = run(server, "adapter.chunks=null")
    assert done.json["metrics"]["answer_recall"]["mean"] == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("adapter.url=null", "needs adapter.url"),
        ("adapter.url=127.0.0.1/search", "must start with http://"),
        ("adapter.method=FETCH", "not one of POST"),
        ("adapter.chunks=hits[", "not valid JMESPath"),
        ("adapter.request={q:'{{question}}'}", "Put $question where it belongs"),
        ("adapter.request={q:$question,k:$topk}", "Did you mean $top_k?"),
        ("adapter.headers.X-Team=café", "one line of ASCII"),
    ],
)
def test_mistakes_are_named_before_any_request(override, message):
    with serving(plain) as server:
        done = run(server, override)
    assert (done.code, server.requests) == (64, [])
    assert message in done.text


SOURCES = [{"doc_id": "d1", "text": "Fifty-five\u2028days"}]


def sent(*events):
    """Server-sent events, from data or from pairs of a name and data."""
    pairs = [event if isinstance(event, tuple) else ("message", event) for event in events]
    texts = [(name, d if isinstance(d, str) else json.dumps(d)) for name, d in pairs]
    return ": ping\r\n\r\n" + "".join(f"event: {n}\r\ndata: {d}\r\n\r\n" for n, d in texts)


def lines(*events):
    return "\n".join(json.dumps(event, ensure_ascii=False) for event in events)


def streamed(body, answer="answer", chunks="chunks"):
    keys = {"method": "POST", "request": None, "headers": {}, "cost_usd": None, "timeout": 5}
    with (
        serving(lambda request: (200, body.encode())) as server,
        closing(Http(server.url, chunks=chunks, answer=answer, max_reply_bytes=9999, **keys)) as to,
    ):
        return to.respond(Case("q", "?"), None, {})


PIECES = ["5", "5", " días", " [1]"]
WHOLE = "".join(PIECES)
NEW = [{"answer": piece} for piece in PIECES]
FOUND = {"chunks": SOURCES}


@pytest.mark.parametrize(
    ("body", "paths"),
    [
        (lines(FOUND, *NEW, {"done": True}), ()),
        (sent(FOUND, *NEW, "[DONE]"), ()),
        (sent(FOUND, *NEW, FOUND | {"answer": WHOLE}).rstrip(), ()),
        (sent(*({"answer": text} | FOUND for text in accumulate(PIECES))), ()),
        (sent(("chunks", SOURCES), *PIECES, ("end", "bye")), ()),
        (
            sent(("doc", SOURCES[0]), ("think", {"t": "Hm"}), *(("say", {"t": p}) for p in PIECES)),
            ("say.t", "doc"),
        ),
        (
            sent({"choices": [], **FOUND}, *({"choices": [{"delta": n}]} for n in NEW)),
            ("choices[0].delta.answer",),
        ),
        (
            lines({"kind": "think", "answer": "Hm", **FOUND}, *({"kind": "say"} | n for n in NEW)),
            ("[?kind=='say'].answer",),
        ),
    ],
)
def test_a_stream_is_one_reply(body, paths):
    assert streamed(body, *paths) == {"chunks": SOURCES, "answer": WHOLE}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (sent(FOUND, *NEW, ("error", "overloaded")), "overloaded"),
        (lines(FOUND, *NEW, {"error": {"message": "overloaded"}}), "overloaded"),
        (sent(FOUND, *NEW).rstrip()[:-3], "cut off"),
        (lines(FOUND, *NEW)[:-3], "cut off"),
        (lines(FOUND, {"answer": "5", "done": False}), "cut off"),
        (sent(*NEW), "finds no list"),
    ],
)
def test_half_a_stream_is_a_failure(body, reason):
    with pytest.raises(QuestionError, match=reason):
        streamed(body)
