import time
from email.utils import formatdate

import pytest

from ragci.io import retries
from tests.adapters.test_http import plain, run
from tests.hosts.loopback import serving
from tests.support import numbered_cases, ragci, write, write_jsonl

PYTHON = """
import json, urllib.request
def retrieve(query, index, config):
    body = json.dumps({"question": query}).encode()
    try:
        return json.load(urllib.request.urlopen(config["url"], body))["chunks"]
    except OSError as error:
        error.close()
        raise RuntimeError("the search failed") from error
"""


@pytest.fixture(autouse=True)
def golden(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_BACKOFF", 0.005)
    write_jsonl("tests/golden.jsonl", numbered_cases(12))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["http", "python"])
def test_all_workers_wait_and_the_wait_is_no_timeout(kind):
    times = []

    def busy_at_first(request):
        times.append(time.monotonic())
        return (429, {}, {"Retry-After": 1.5}) if times[-1] - times[0] < 1.5 else plain(request)

    write("rag.py", PYTHON)
    with serving(busy_at_first) as server:
        python = ["adapter.file=rag.py", f"adapter.query.url={server.url}"]
        adapter = python if kind == "python" else [f"adapter.url={server.url}"]
        limits = ["runner.timeout=1.2", "runner.concurrency=3", "metrics.names=[latency_ms]"]
        done = ragci("run", *adapter, *limits, "format=json")
    assert done.json["failed"] == 0
    assert len(times) <= 12 + 3
    assert done.json["metrics"]["latency_ms"]["mean"] < 375


def test_a_service_that_is_always_busy_is_given_up_on():
    with serving(lambda request: (429, {})) as server:
        done = run(server, "runner.concurrency=2")
    assert done.json["failed"] == 12
    assert len(server.requests) <= 12 + 2 * 5


def test_one_question_that_is_always_refused_fails_alone():
    with serving(lambda r: (429, {}) if r.json["id"] == "q3" else plain(r)) as server:
        done = run(server)
    assert [problem["ids"] for problem in done.json["problems"]] == [["q3"]]


def test_a_very_long_wait_ends_the_run():
    tomorrow = formatdate(time.time() + 86_400, usegmt=True)
    with serving(lambda request: (503, {}, {"Retry-After": tomorrow})) as server:
        done = run(server)
    assert done.code == 2
    assert "--resume" in done.json["error"]
