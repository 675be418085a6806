"""No broken pipeline passes, and no sound one is blocked: one table, for every kind of adapter."""

import json
import sys
from contextlib import ExitStack

import pytest

from tests.gate import handbook
from tests.gate.handbook import QUESTIONS, SENTENCES, case, chunk, page_of, reply
from tests.hosts.loopback import serving
from tests.support import ragci, read_jsonl, write, write_jsonl

TWO_PAGES = ("p0.md", "p2.md")


def each_chunk(change):
    return lambda n: reply(n) | {"chunks": list(filter(None, map(change, reply(n)["chunks"])))}


def ids(respell):
    return each_chunk(lambda c: c | {"doc_id": respell(c["doc_id"])})


def texts(rewrite, only=SENTENCES):
    return each_chunk(lambda c: c | {"text": rewrite(c["text"])} if c["doc_id"] in only else c)


def whole_documents(n):
    pages = [c["doc_id"] for c in reply(n, missed=())["chunks"]]
    return reply(n) | {"chunks": [{"doc_id": p, "text": "".join(SENTENCES[p])} for p in pages]}


def only_ids(n):
    return reply(n) | {"chunks": [{"doc_id": c["doc_id"]} for c in reply(n, missed=())["chunks"]]}


BLOCKED, DOUBTED, PASSED = {"regression"}, {"untrustworthy"}, {"pass", "inconclusive"}
STOPPED = BLOCKED | DOUBTED
BROKEN = {
    "returns nothing": (each_chunk(lambda c: None), BLOCKED),
    "two pages are lost": (each_chunk(lambda c: c["doc_id"] not in TWO_PAGES and c), BLOCKED),
    "ranks are reversed": (lambda n: reply(n) | {"chunks": reply(n)["chunks"][::-1]}, BLOCKED),
    "returns whole documents": (whole_documents, BLOCKED),
    "crashes on some": (lambda n: {"id": f"q{n}", "error": "down"} if n < 9 else reply(n), DOUBTED),
    "the text's key is renamed": (only_ids, STOPPED),
    "text is empty, offsets are true": (texts(lambda text: ""), STOPPED),
    "text is an error page": (texts(lambda text: "404 Not Found"), STOPPED),
    "two pages are error pages": (texts(lambda text: "403 Forbidden", TWO_PAGES), STOPPED),
}
SOUND = {
    "is unchanged": (reply, {"pass"}),
    "finds more": (lambda n: reply(n, missed=()), {"improved"}),
    "adds a heading": (texts(lambda text: f"Handbook > Part one\n{text}"), PASSED),
    "wraps its lines": (texts(lambda text: text.replace(" ", "\n")), PASSED),
    "gives no ids": (each_chunk(lambda c: {"text": c["text"]}), PASSED),
    "numbers its chunks": (ids(lambda doc_id: f"{doc_id}#chunk-3"), {"pass"}),
    "prefixes half of its ids": (ids(lambda i: f"docs/{i}" if i < "p2" else i), {"pass"}),
    "drops the extension": (ids(lambda doc_id: doc_id.removesuffix(".md").upper()), {"pass"}),
}

LOOK_UP = """
import json

def rows(name):
    return [json.loads(line) for line in open(name, encoding="utf-8")]

ID_OF = {row["question"]: row["id"] for row in rows("tests/golden.jsonl")}
REPLIES = {row["id"]: row for row in rows("replies.jsonl")}

class Pipeline:
    def retrieve(self, query, index, config):
        return REPLIES[ID_OF[query]]["chunks"]

if __name__ == "__main__":
    import sys
    for line in sys.stdin:
        print(json.dumps(REPLIES[json.loads(line)["id"]]), flush=True)
"""


def respond(request):
    found = next(row for row in read_jsonl("replies.jsonl") if row["id"] == request.json["id"])
    return 400 if "error" in found else 200, found


@pytest.fixture
def adapter(request):
    write("look_up.py", LOOK_UP)
    with ExitStack() as stack:
        yield {
            "replay": lambda: "{path: replies.jsonl}",
            "python": lambda: "{file: look_up.py}",
            "command": lambda: json.dumps({"command": [sys.executable, "-S", "look_up.py"]}),
            "http": lambda: json.dumps({"url": stack.enter_context(serving(respond)).url}),
        }[request.param]()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("adapter", "labels", "baseline"),
    [
        ("replay", "pages", "version 2"),
        slow("replay", "passages", "version 2"),
        slow("python", "pages", "version 2"),
        slow("command", "passages", "version 2"),
        slow("http", "pages", "version 2"),
        slow("replay", "pages", "version 1 with traces"),
        slow("replay", "passages", "version 1 with traces"),
    ],
    indirect=["adapter"],
)
def test_broken_and_sound_pipelines(adapter, labels, baseline):
    handbook.make(labels, adapter)
    handbook.record(2 if baseline == "version 2" else 1, traces="traces" in baseline)
    overrides = ["format=json"]
    wrong = {}
    for name, (pipeline, allowed) in (BROKEN | SOUND).items():
        write_jsonl("replies.jsonl", map(pipeline, QUESTIONS))
        done = ragci("gate", *overrides)
        if done.json.get("verdict") not in allowed or (done.code == 0) != (name in SOUND):
            wrong[name] = done.code, done.json.get("verdict", done.err)
    assert wrong == {}


@pytest.mark.parametrize("labels", ["passages", slow("pages")])
def test_the_builtin_pipeline(labels):
    handbook.make(labels, "{index: {chunk_size: 100}}")
    handbook.record(2)
    expected = {
        "adapter.index.chunk_size=200": 0,
        "adapter.index.chunk_size=7": 1,
        "corpus.sample=0.1": 2,
        "corpus.exclude=[p19.md]": 2,
        "corpus.exclude=[absent.md]": 0,
    }
    assert {change: ragci("gate", change).code for change in expected} == expected


@pytest.mark.parametrize("version", [2, slow(1)])
@pytest.mark.parametrize("pipeline", [only_ids, texts(lambda text: f"In short: {hash(text)}")])
def test_a_pipeline_that_never_had_the_text_still_works(pipeline, version):
    handbook.make("pages")
    write_jsonl("replies.jsonl", map(pipeline, QUESTIONS))
    handbook.record(version, traces=version == 1)
    assert ragci("gate", "format=json").json["verdict"] == "pass"


@pytest.mark.parametrize("labels", ["pages", slow("passages")])
def test_without_a_corpus(labels):
    handbook.make(labels, corpus=False)
    handbook.record(2)
    expected = {
        "text is an error page": 1,
        "text is empty, offsets are true": 2,
        "adds a heading": 0,
        "numbers its chunks": 0,
        "prefixes half of its ids": 64 if labels == "pages" else 0,
    }
    codes = {}
    for name in expected:
        write_jsonl("replies.jsonl", map((BROKEN | SOUND)[name][0], QUESTIONS))
        codes[name] = ragci("gate").code
    assert codes == expected


def test_the_first_lines_name_lost_pages_and_count_crashes():
    handbook.make("pages")
    handbook.record(2)
    replies = [*map(BROKEN["two pages are lost"][0], range(55)), {"id": "q55", "error": "down"}]
    write_jsonl("replies.jsonl", replies)
    first_lines = "".join(ragci("gate").out.splitlines()[:4])
    assert "The pipeline failed on 1 of 56 questions" in first_lines
    assert "p0.md collapsed" in first_lines


def test_a_gain_from_more_context_says_what_it_cost():
    handbook.make("passages")
    handbook.record(2)
    write_jsonl("replies.jsonl", map(whole_documents, QUESTIONS))
    done = ragci("gate", "gate.max_growth=20", "format=json")
    assert done.json["verdict"] == "pass"
    assert "12.0 times as much context" in done.json["findings"][0]["message"]
    # Six chunks' worth of the first page holds its first four sentences.
    assert done.json["gain_costs"][0]["at_equal_budget"] == 1


@pytest.mark.parametrize(("overrides", "code"), [([], 2), (["gate.count_failures=true"], 1)])
def test_failures_on_new_questions_count(overrides, code):
    handbook.make("passages")
    handbook.record(2)
    write_jsonl("tests/golden.jsonl", [case(n, "passages") for n in range(66)])
    done = ragci("gate", *overrides)
    assert done.code == code
    assert "failed on 10 of 66 questions" in done.text
    assert "q56, q57" in done.text


@pytest.mark.parametrize("version", [2, slow(1)])
def test_an_edited_reference_is_an_edited_question_where_it_is_read(version):
    handbook.make("pages")
    handbook.record(version, "gate.metrics=[token_f1]", traces=version == 1)
    cases = read_jsonl("tests/golden.jsonl")
    write_jsonl(
        "tests/golden.jsonl", [c | {"reference_answer": "new"} for c in cases[:8]] + cases[8:]
    )
    done = ragci("gate", "gate.metrics=[token_f1]", "format=json")
    [missing] = done.json["missing"]
    assert missing == {
        "kind": "edited",
        "reason": "reference_answer was edited",
        "ids": [f"q{n}" for n in range(8)],
    }
    assert done.code == 2


def test_equal_scores_on_a_small_set_pass_only_with_equal_chunks():
    handbook.make("passages")
    handbook.record(2)
    write_jsonl(
        "replies.jsonl",
        [reply(n) | {"chunks": [*reply(n)["chunks"], chunk(page_of(n), 11)]} for n in QUESTIONS],
    )
    decision = ragci("gate", "format=json").json
    assert decision["verdict"] == "inconclusive"
    assert decision["comparisons"][0]["ci_low"] < -0.02
    assert decision["comparisons"][0]["questions_needed"] >= 100


@pytest.mark.parametrize("command", ["baseline", "golden check"])
def test_a_gate_that_can_never_block_is_named(command):
    handbook.make("passages")
    write_jsonl("replies.jsonl", [reply(n, missed=range(2, 56)) for n in QUESTIONS])
    ragci("baseline")
    assert "can never block on recall@5" in ragci(*command.split()).text
    on_one_quote = {"required_passages": case(0, "passages")["required_passages"]}
    write_jsonl("tests/golden.jsonl", [case(n, "passages") | on_one_quote for n in range(6)])
    assert "1 independent question" in ragci(*command.split()).text


@pytest.mark.slow
@pytest.mark.skipif(not handbook.RELEASED, reason="needs the release's own matching")
def test_credit_that_version_1_gave_by_mistake_is_no_regression():
    handbook.make("passages")
    write("docs/a.md", "Refunds take 30 days.")
    write("docs/b.md", "The museum opened in 1930.")
    thirty = {"required_passages": [{"doc_id": "a.md", "text": "30"}]}
    cases = [
        case(n, "passages") | (thirty | {"group": f"g{n}"} if n < 8 else {}) for n in QUESTIONS
    ]
    write_jsonl("tests/golden.jsonl", cases)
    wrong = {"chunks": [{"text": "opened in 1930"}]}
    write_jsonl("replies.jsonl", [reply(n) | (wrong if n < 8 else {}) for n in QUESTIONS])
    handbook.record(1)
    assert ragci("gate", "format=json").json["verdict"] == "pass"
