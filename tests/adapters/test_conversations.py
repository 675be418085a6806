"""A case's history and inputs, on their way to each kind of adapter."""

import json
from pathlib import Path

import pytest

from ragci.adapters.python import Method
from ragci.engine.dataset import prepare_questions
from ragci.model.case import Case, Turn
from tests.adapters import test_command, test_http
from tests.hosts.loopback import serving
from tests.support import DATA, numbered_cases, ragci, write, write_jsonl

HISTORY = [{"role": "user", "content": "Install?"}, {"role": "assistant", "content": "On $id."}]
INPUTS = {"tenant": "a&b"}
CASE = Case("q", "And?", history=tuple(Turn(**turn) for turn in HISTORY), inputs=INPUTS)


def asking(function):
    method = Method(function, "retrieve")
    return lambda case, *usual: method(case.question, *usual, **case.context)


@pytest.fixture(autouse=True)
def golden():
    first, second = numbered_cases(2)
    write_jsonl("tests/golden.jsonl", [first, second | {"history": HISTORY, "inputs": INPUTS}])


@pytest.mark.parametrize(
    ("function", "given"),
    [
        (lambda q, i, c: [q, i, c], ["And?", "index", "config"]),
        (lambda q, i, c, history: [i, c, history], ["index", "config", HISTORY]),
        (lambda q, history, config: [history, config], [HISTORY, "config"]),
        (lambda q, *, inputs=None: inputs, INPUTS),
        (lambda q, config: config, "config"),
        (lambda q, k=5: k, 5),
        (lambda *all: all, ("And?", "index", "config")),
        (lambda inputs, i, c: inputs, "And?"),
    ],
)
def test_a_function_gets_what_it_names(function, given):
    assert asking(function)(CASE, "index", "config") == given


def test_a_first_turn_has_an_empty_history_and_no_adapter_can_change_a_case():
    ask = asking(lambda q, history, inputs: (inputs.clear(), history)[1])
    assert ask(Case("q", "Hi"), None, None) == []
    ask(CASE, None, None)
    assert CASE.inputs == {"tenant": "a&b"}


def warnings_of(done):
    return " ".join(warning for warning in done.json["warnings"] if "doesn't take" in warning)


@pytest.mark.parametrize(
    ("more", "unused"), [("", "history, inputs"), ("history", "inputs"), ("history, inputs", "")]
)
def test_what_an_adapter_does_not_take_is_warned_of(more, unused):
    write("rag.py", f"def retrieve(query, {more}): return [{{'doc_id': 'd0'}}]")
    done = ragci("run", "adapter.file=rag.py", "format=json")
    assert done.json["failed"] == 0
    assert warnings_of(done).partition(", which")[0].removeprefix("The golden set has ") == unused


def test_a_program_is_sent_both_and_no_label():
    test_command.run('open("seen", "w").write(line)', when="number == 1")
    told = {"id": "q1", "question": "question 1", "config": {"top_k": 10}}
    assert json.loads(Path("seen").read_bytes()) == told | {"history": HISTORY, "inputs": INPUTS}


def test_a_service_is_sent_both():
    with serving(lambda request: (200, {"chunks": []})) as server:
        test_http.run(server, "runner.concurrency=1")
        partly = test_http.run(server, "adapter.request={q:$question,h:$history}")
        template = ["adapter.request={m:$messages,t:$inputs.tenant}", "runner.concurrency=1"]
        wholly = test_http.run(server, *template, "adapter.headers.X-Tenant=$inputs.tenant")
    plain, full, _, _, lacking, templated = server.requests
    assert plain.json.keys() == {"id", "question", "top_k"}
    assert full.json["history"] == HISTORY
    assert full.json["inputs"] == INPUTS
    assert "Put $inputs.tenant in adapter.request" in warnings_of(partly)
    assert warnings_of(wholly) == ""
    messages = [*HISTORY, {"role": "user", "content": "question 1"}]
    assert templated.json == {"m": messages, "t": "a&b"}
    assert templated.headers["X-Tenant"] == "a&b"
    assert "X-Tenant" not in lacking.headers


def turn(*asked, **fields):
    history = [Turn(role, text) for text in asked[:-1] for role in ("user", "assistant")]
    return Case("/".join(asked) + str(fields or ""), asked[-1], history=tuple(history), **fields)


def test_turns_of_one_conversation_are_one_group():
    together = [turn("Install?"), turn("Install?", "On Windows?", "Why?"), turn("Install?", "Mac?")]
    apart = [turn("Update?", "On Windows?"), turn("Install?", "Mac?", inputs={"tenant": "b"})]
    greeted = [turn("Hi"), *(turn("Hi", f"Topic {n}?") for n in range(9))]
    groups = [q.group for q in prepare_questions([*together, *apart, *greeted], None)]
    assert groups == ["~Install?"] * 3 + [None] * 12


@pytest.mark.slow
@pytest.mark.skipif(not (DATA / "mtrag").exists(), reason="needs the public data")
def test_dropping_the_history_of_real_conversations_is_blocked():
    files = [f"{name}.path={DATA}/mtrag/{name}.jsonl" for name in ("golden", "corpus")]
    assert ragci("baseline", *files, "adapter.query.history_turns=1").code == 0
    done = ragci("gate", *files, "format=json")
    assert done.code == 1
    assert "adapter.query.history_turns" in done.out
