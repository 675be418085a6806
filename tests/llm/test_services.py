"""Errors and replies in the shapes that the services' documentation gives."""

import json
import sys

import pytest

from ragci.io import retries
from ragci.llm.calls import TEXT, object_of, parse_reply
from tests.judges.support import fair, graded_project
from tests.llm.server import KEY, Http, Stop
from tests.support import ragci

RUN = "run", "judge=helpfulness", "format=json"
GOOD = json.dumps({"explanation": "Fine.", "score": 4})


def http(status, body, **headers):
    return Http(status, json.dumps(body).encode(), headers)


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def calls():
    return ragci("judge", "log", "format=json").json["calls"]


@pytest.fixture
def waits(monkeypatch):
    """The pauses between tries, on a clock that they advance at once."""
    slept, real = [], retries.time

    class Clock:
        sleep = slept.append

        def monotonic():
            return real.monotonic() + sum(slept)

    monkeypatch.setattr(retries, "time", Clock)
    return slept


@pytest.mark.parametrize(
    ("api", "status", "body"),
    [
        ("anthropic", 400, error("Your credit balance is too low to access the Anthropic API.")),
        ("anthropic", 400, error("You have reached your specified workspace API usage limits.")),
        (
            "anthropic",
            429,
            error("Capped.", details={"error_code": "enforced_spend_limit_reached"}),
        ),
        ("openai", 429, error("Check your plan.", type="insufficient_quota")),
        ("openai", 429, error("No credit left.", code="credit_balance_exhausted")),
        ("openai", 429, error("Over the limit.", code="project_spend_limit_exceeded")),
        ("openai", 200, error("Insufficient credits.", code=402)),
    ],
)
def test_running_out_of_credit_stops_at_once(server, api, status, body):
    graded_project(12)
    server.reply = lambda _: http(status, body)
    done = ragci(*RUN, *server.overrides(api), "runner.concurrency=1")
    assert done.code == 64
    assert "can't pay" in done.text
    assert body["error"]["message"].rstrip(".") in " ".join(done.text.split())
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("limited", "seconds"),
    [
        (Http(429, headers={"retry-after": 60}), 60),
        (
            http(429, [error("You exceeded your current quota", details=[{"retryDelay": "37s"}])]),
            37,
        ),
    ],
    ids=["header", "gemini"],
)
def test_a_long_wait_that_the_service_asks_for_is_made(server, waits, limited, seconds):
    graded_project(1)
    server.reply = lambda request: limited if request.number < 3 else fair(request)
    done = ragci(*RUN, *server.overrides("openai"))
    assert done.code == 0
    assert f"Waiting {seconds} s" in done.err
    assert [wait for wait in waits if wait] == pytest.approx([seconds] * 3, abs=1)


def test_waiting_ends(server, waits):
    graded_project(1)
    server.reply = lambda _: Http(429, headers={"retry-after": 60})
    assert ragci(*RUN, "llm.deadline=60").code == 2
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (http(400, [error("The input is too long.", code=400)]), "HTTP 400: The input is too long"),
        (http(200, error("Too many tokens.", code=400)), "HTTP 400: Too many tokens"),
        (http(200, {"choices": [error("Provider left.", code=502)]}), "HTTP 502: Provider left"),
        (
            http(
                403, error("Refused.", metadata={"flagged_input": "my credit balance is too low"})
            ),
            "HTTP 403: Refused",
        ),
    ],
    ids=["gemini", "status 200", "in a choice", "moderation"],
)
def test_an_error_about_one_answer_leaves_only_that_one_unscored(server, waits, reply, reason):
    graded_project(3)
    server.reply = lambda request: reply if "question 1" in request.text else fair(request)
    result = ragci(*RUN, *server.overrides("openai")).json
    assert result["problems"] == [{"kind": "judge", "reason": reason, "ids": ["q1"]}]
    assert result["metrics"]["helpfulness"]["n"] == 2


def test_geminis_wrong_key_is_a_wrong_key(server):
    graded_project(3)
    server.reply = lambda _: http(400, [error("API key not valid. Please pass a valid API key.")])
    done = ragci(*RUN, *server.overrides("openai"))
    assert done.code == 64
    assert "OPENAI_API_KEY" in done.text


@pytest.mark.parametrize(
    ("model", "field", "refused"),
    [
        ("qwen3:8b", "max_tokens", 0),
        ("gpt-oss:20b", "max_tokens", 0),
        ("gpt-5.6-terra", "max_completion_tokens", 0),
        ("our-gpt-5", "max_completion_tokens", 1),
    ],
)
def test_the_token_limit_is_sent_in_the_field_that_the_server_reads(server, model, field, refused):
    graded_project(2)
    options = f"llm.model={model}", "llm.max_tokens=300", "runner.concurrency=1"
    assert ragci(*RUN, *server.overrides("openai"), *options).code == 0
    assert [request.body[field] for request in server.requests] == [300, 300]
    assert len(server.rejections) == refused


def test_one_prompt_that_is_too_long_does_not_change_the_field(server):
    graded_project(2)
    too_long = http(400, error("'max_tokens' or 'max_completion_tokens' is too large: 4096."))
    server.reply = lambda request: too_long if "question 0" in request.text else fair(request)
    ragci(*RUN, *server.overrides("openai"), "llm.model=llama3", "runner.concurrency=1")
    assert "max_tokens" in server.requests[-1].body


def test_an_error_in_a_choice_is_seen_beside_a_null_error(server):
    graded_project(1)
    choice = {"message": {"content": GOOD}} | error("Insufficient credits", code=402)
    server.reply = lambda _: http(200, {"error": None, "choices": [choice]})
    assert ragci(*RUN, *server.overrides("openai")).code == 64


def test_a_server_that_ignores_the_limit_gets_the_other_field(server):
    graded_project(2)
    server.reply = lambda _: Stop("end", GOOD, output_tokens=9000)
    ragci(*RUN, *server.overrides("openai"), "llm.model=gpt-4", "runner.concurrency=1")
    assert ["max_tokens" in request.body for request in server.requests] == [False, True]


@pytest.mark.parametrize(
    "before", ['<think>\nSay {"say": "no"}?\n</think>\n\n', "Hm.</think>", "<think></think>", " "]
)
@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```"])
def test_thinking_before_the_json_is_skipped(before, form):
    reply = before + form.format('{"say": "It ends in </think>."}')
    assert parse_reply(reply, object_of(say=TEXT)) == {"say": "It ends in </think>."}


def test_cached_tokens_have_their_own_prices(server):
    graded_project(1)
    cache = {"cached_tokens": 200, "cache_write_tokens": 700}
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": cache}
    server.reply = lambda _: http(
        200, {"choices": [{"message": {"content": GOOD}}], "usage": usage}
    )
    ragci(*RUN, *server.overrides("openai"), "llm.model=gpt-5.6-terra")
    assert calls()[0]["cost_usd"] == pytest.approx((100 * 2 + 200 * 0.2 + 700 * 2.5 + 120) / 1e6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "suffix", "path"),
    [
        (
            "llm=bedrock llm.region=eu-west-1",
            "",
            "/model/global.anthropic.claude-sonnet-5-5/invoke",
        ),
        (
            "llm=vertex llm.region=eu llm.project=shop",
            "/v1",
            "/v1/projects/shop/locations/eu/publishers/anthropic/models/claude-sonnet-5-5:rawPredict",
        ),
        ("llm=azure", "/", "/openai/deployments/gpt-5.6-terra/chat/completions"),
        ("llm=azure", "/openai/v1/", "/openai/deployments/gpt-5.6-terra/chat/completions"),
    ],
    ids=["bedrock", "vertex", "azure", "azure with a path"],
)
def test_the_clouds_through_their_own_clients(server, monkeypatch, options, suffix, path):
    graded_project(1)
    server.reply = fair
    run = *RUN, *options.split(), f"llm.base_url={server.url()}{suffix}", "llm.api_key_env=DUMMY"
    assert "Set DUMMY" in ragci(*run).text
    monkeypatch.setenv("DUMMY", "another-dummy-key")
    assert "refused the API key" in ragci(*run).text
    monkeypatch.setenv("DUMMY", KEY)
    assert ragci(*run, "llm.max_cost=1").json["metrics"]["helpfulness"]["mean"] == 0.8
    assert server.paths[-1].partition("?")[0] == path
    assert calls()[0]["cost_usd"] > 0


def test_a_failed_login_is_one_message(server, monkeypatch):
    """The client is replaced, since the real one would go looking for credentials."""

    def client(api_key, **_):
        raise RuntimeError(f"Could not resolve AWS credentials, and the key is {api_key}")

    graded_project(1)
    ragci(*RUN)
    monkeypatch.setattr(sys.modules["anthropic"], "AnthropicBedrock", client)
    run = *RUN, "llm=bedrock", f"llm.base_url={server.url()}", "llm.sdk_login=true"
    assert "needs llm.region" in ragci(*run, "llm.region=null").text
    done = ragci(*run, "llm.region=eu-west-1")
    assert done.code == 64
    assert "the key is None" in done.json["error"]


def completion(finish_reason="stop", **usage):
    choice = {"message": {"content": GOOD}, "finish_reason": finish_reason}
    return http(200, {"choices": [choice], "usage": usage})


def test_thinking_that_only_the_total_counts_is_held_to_the_cap(server):
    graded_project(30)
    server.reply = lambda _: completion(prompt_tokens=100, completion_tokens=20, total_tokens=2100)
    price = "llm.price.input=0", "llm.price.output=10", "llm.max_tokens=100"
    done = ragci(*RUN, *server.overrides("openai"), *price, "llm.max_cost=0.1")
    assert done.code == 2
    assert 0 < len(server.requests) * 0.02 <= 0.1
    assert {call["output_tokens"] for call in calls()} == {2000}


def test_thinking_that_grows_after_a_short_reply_is_held_to_the_cap(server):
    def reply(request):
        thinking = 5000 if request.number else 10
        return completion(prompt_tokens=100, completion_tokens=20, total_tokens=120 + thinking)

    graded_project(16)
    server.reply, server.delay = reply, 0.02
    price = "llm.price.input=0", "llm.price.output=10", "llm.max_tokens=100"
    options = "llm.max_cost=0.2", "runner.concurrency=16"
    done = ragci(*RUN, *server.overrides("openai"), *price, *options)
    assert done.code == 2
    assert done.err.count("A higher cap is faster") == 1
    assert 0 < (len(server.requests) - 1) * 0.05 <= 0.2


def test_a_reply_may_end_with_eos(server):
    graded_project(1)
    server.reply = lambda _: completion("eos")
    assert ragci(*RUN, *server.overrides("openai")).json["metrics"]["helpfulness"]["mean"] == 0.8


@pytest.mark.parametrize("status", [400, 403])
def test_a_policy_against_structured_outputs_stops_at_once(server, status):
    graded_project(3)
    policy = "vertexai.allowedPartnerModelFeatures"
    refusal = f"Organization Policy constraint constraints/{policy} violated for `projects/1`."
    server.reply = lambda _: http(status, [error(refusal, status="FAILED_PRECONDITION")])
    done = ragci(*RUN, "runner.concurrency=1")
    assert (done.code, len(server.requests)) == (64, 1)
    assert f"policy {policy} forbids" in done.json["error"]
