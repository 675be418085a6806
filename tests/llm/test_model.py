import socket
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path

import pytest

from ragci.config.packaged import packaged_config
from ragci.errors import InputError, UntrustworthyError
from ragci.io import retries
from ragci.io.retries import retry_after
from ragci.llm import model as model_module
from ragci.llm.anthropic import Anthropic
from ragci.llm.calls import TEXT, Message, Prompt, Purpose, object_of, one_of
from ragci.llm.log import CallLog
from ragci.llm.model import Account, Budget, BudgetSpent, Model
from ragci.llm.openai import OpenAI
from ragci.llm.provider import MAX_REPLY_BYTES
from tests.llm.server import APIS, KEY, Http, ModelServer, Stop

SCHEMA = object_of(explanation=TEXT, score=one_of(range(1, 6)))
GOOD = {"explanation": "Fine.", "score": 4}
PURPOSE = Purpose("test", "v1", "q1")


def prompt(text="Grade this.", schema=SCHEMA):
    return Prompt("You grade.", (Message("user", text),), schema)


@pytest.fixture(params=APIS)
def make(request, server, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_BACKOFF", 0.001)
    server.reply, made = lambda _: GOOD, []

    def make(**keys):
        keys = packaged_config(f"llm/{make.api}") | {"base_url": server.url(make.api)} | keys
        del keys["_target_"]
        provider = {"anthropic": Anthropic, "openai": OpenAI}[make.api](**keys)
        made.append(Model(provider, Account(CallLog(Path("calls.db")), Budget(keys["max_cost"]))))
        return made[-1]

    make.api = request.param
    yield make
    for model in made:
        model.provider.close()
        model.account.log.close()


def test_a_call_is_logged_whole_and_made_once(make, server):
    call = make().ask(prompt(), PURPOSE, lambda verdict: {"test": verdict["score"] / 5})
    assert (call.verdict, call.scores, call.error) == (GOOD, {"test": 0.8}, None)
    assert [(call.input_tokens, call.output_tokens)] == server.usage
    assert call.cost_usd > 0 and call.latency_ms > 0 and call.prompt == prompt()
    assert make().ask(prompt(), PURPOSE) == call
    assert len(server.requests) == 1 and not server.rejections


def test_any_change_misses_the_cache(make, server):
    make().ask(prompt(), PURPOSE)
    make().ask(prompt("Grade that."), PURPOSE)
    make().ask(prompt(), Purpose("test", "v2"))
    make().ask(prompt(), Purpose("test", "v1", repeat=1))
    make(model="other").ask(prompt(), PURPOSE)
    make(max_tokens=99).ask(prompt(), PURPOSE)
    effort = {"anthropic": {"output_config": {"effort": "low"}}, "openai": {"seed": 1}}[make.api]
    assert make(options=effort).ask(prompt(), PURPOSE).verdict == GOOD
    assert len(server.requests) == 7
    with ModelServer(lambda _: GOOD | {"score": 1}) as other:
        assert make(base_url=other.url(make.api)).ask(prompt(), PURPOSE).verdict["score"] == 1


def test_the_same_prompt_from_many_threads_is_one_call(make, server):
    model, server.delay = make(), 0.05
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: model.ask(prompt(), PURPOSE).id, range(8)))
    assert len(ids) == len(server.requests) == 1


def test_each_bad_reply_has_its_reason_and_is_not_cached(make, server):
    model = make()
    for reply, reason in [
        (Stop("length", '{"explanation": "Fi'), "cut off at llm.max_tokens"),
        (Stop("length", '{"explanation": "", "score": 4}'), "cut off at llm.max_tokens"),
        ('{"explanation": "Fi', "cut off in mid-JSON"),
        (Stop("refusal"), "the model refused"),
        (Stop("schema_enforcement_failed", "{}"), "ended with schema_enforcement_failed"),
        ({"explanation": "", "rating": 4}, "'score' is a required property"),
        (GOOD | {"score": 7}, "score: 7 is not one of [1, 2, 3, 4, 5]"),
        (GOOD | {"score": True}, "score: True is not"),
        ('{"explanation": "", "score": NaN}', "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("", "empty"),
        (Http(200, b"<html>Sign in</html>", {"content-type": "text/html"}), "check llm.base_url"),
        (Http(200, b" " * (MAX_REPLY_BYTES + 1)), "over 4,000,000 bytes"),
        (Http(400, {"message": f"prompt is too long for {KEY}"}), "too long for ***"),
    ]:
        server.reply, before = lambda _, reply=reply: reply, len(server.requests)
        call = model.ask(prompt(), PURPOSE)
        assert reason in call.error and call.verdict is None
        assert len(server.requests) == before + 1
    assert len(list(model.account.log.calls({"failed": True}))) == len(server.requests)


def test_fences_and_letter_case_are_forgiven(make, server):
    server.reply = lambda _: '```json\n{"winner": "TIE"}\n```'
    schema = object_of(winner=one_of(["A", "B", "tie"]))
    assert make().ask(prompt(schema=schema), PURPOSE).verdict == {"winner": "tie"}


def test_transient_failures_are_retried(make, server):
    faults = [Http(429, headers={"retry-after-ms": 5}), Http(529), Http(0), Http(408), GOOD]
    server.reply = lambda request: faults[request.number]
    call = make().ask(prompt(), PURPOSE)
    assert (call.verdict, call.attempts) == (GOOD, 5)


@pytest.mark.parametrize("headers", [{"retry-after": 3600}, {"x-should-retry": "false"}])
def test_a_wait_past_the_deadline_is_not_begun(make, server, headers):
    server.reply = lambda _: Http(429, headers=headers)
    call = make().ask(prompt(), PURPOSE)
    assert call.error.startswith("HTTP 429: rate limit. It went wrong")
    assert ("llm.deadline" in call.error) == ("retry-after" in headers)
    assert call.attempts == 1


def test_an_outage_stops_the_retries_until_a_call_gets_through(make, server, monkeypatch):
    monkeypatch.setattr(model_module, "_RETRIES", 1)
    model, server.reply = make(), lambda _: Http(503)
    tries = [model.ask(prompt(), PURPOSE).attempts for _ in range(10)]
    assert tries == [2] * 8 + [1, 1]
    server.reply = lambda request: GOOD if request.text == "Up." else Http(503)
    model.ask(prompt("Up."), PURPOSE)
    assert model.ask(prompt(), PURPOSE).attempts == 2


def test_a_reply_that_trickles_times_out(make, server):
    server.reply = lambda _: Http(200, b" " * 1000, drip=0.02)
    assert "llm.timeout" in make(timeout=0.2, deadline=0.1).ask(prompt(), PURPOSE).error


def test_retry_after_in_each_form():
    assert retry_after({"retry-after": "2"}) == retry_after({"retry-after-ms": "2000"}) == 2
    assert 50 < retry_after({"retry-after": formatdate(time.time() + 60)}) <= 60
    assert retry_after({"retry-after": "nan"}) is retry_after({}) is None


def test_a_wrong_key_is_one_error(make, server, monkeypatch):
    monkeypatch.setenv(variable := f"{make.api.upper()}_API_KEY", "a-wrong-dummy-key")
    model = make()
    for text in "abc":
        with pytest.raises(InputError, match=variable) as raised:
            model.ask(prompt(text), PURPOSE)
    assert len(server.rejections) == 1 and "a-wrong" not in str(raised.value)


def test_failures_that_every_call_would_meet_end_the_command(make, server):
    with pytest.raises(InputError, match=r"Check llm\.model"):
        make(model="no-such-model").ask(prompt(), PURPOSE)
    server.reply = lambda _: Http(429, {"code": "insufficient_quota"})
    with pytest.raises(InputError, match="can't pay"):
        make().ask(prompt(), PURPOSE)
    with ModelServer() as other:
        server.reply = lambda _: Http(307, headers={"location": f"{other.url()}/v1/messages"})
        with pytest.raises(InputError, match=r"llm\.base_url"):
            make().ask(prompt(), PURPOSE)
        assert not other.requests and not other.rejections
    # Bound and not listening: the port is ours, and refuses connections.
    with socket.socket() as closed, pytest.raises(UntrustworthyError, match="Can't reach"):
        closed.bind(("127.0.0.1", 0))
        make(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}").ask(prompt(), PURPOSE)


def test_offline_replays_without_a_key(make, server, monkeypatch):
    call = make().ask(prompt(), PURPOSE)
    monkeypatch.delenv(f"{make.api.upper()}_API_KEY")
    offline = make(offline=True, base_url=f"{server.url()}/elsewhere")
    assert offline.ask(prompt(), PURPOSE) == call
    assert "not in the call log" in offline.ask(prompt("New."), PURPOSE).error
    assert len(server.requests) == 1


def test_the_cap_holds_under_concurrency(make, server):
    server.reply, server.delay = lambda _: Stop("length", "{", output_tokens=1000), 0.02
    model = make(max_cost=0.1, max_tokens=1000, price={"input": 1, "output": 10})
    with ThreadPoolExecutor(16) as pool:
        asked = [pool.submit(model.ask, prompt(str(n)), PURPOSE) for n in range(40)]
    assert any(isinstance(future.exception(), BudgetSpent) for future in asked)
    assert 0.085 < sum(used + 10 * written for used, written in server.usage) / 1e6 <= 0.1
    assert server.most_busy > 1


def test_a_try_that_may_have_been_billed_counts_toward_the_cap(make, server):
    server.reply = lambda _: Http(0)
    model = make(max_cost=0.025, max_tokens=1000, price={"input": 0, "output": 10})
    with pytest.raises(BudgetSpent):
        model.ask(prompt(), PURPOSE)
    assert len(server.requests) == 2


def test_a_cap_needs_a_price(make, server):
    with pytest.raises(InputError, match=r"llm\.price\.input"):
        make(model="home-made", max_cost=1).ask(prompt(), PURPOSE)
    assert not server.requests


def test_the_server_is_strict(make, server):
    bounded = object_of(score={"type": "integer", "minimum": 1})
    assert "minimum is not supported" in make().ask(prompt(schema=bounded), PURPOSE).error
    assert "Extra inputs" in make(options={"top_q": 1}).ask(prompt(), PURPOSE).error
