import random
from collections import Counter

import pytest

from ragci.golden.duplicates import near_duplicates
from ragci.golden.gen import NEEDS_ITS_PASSAGE, in_another_script
from tests.golden.support import GOLDEN, assert_anchored, cases, golden
from tests.llm.server import APIS
from tests.support import ragci, write

GEN = "golden", "gen", "format=json"


def write_corpus(documents=30):
    for n in range(documents):
        words = random.Random(n).sample([f"word{m}x" for m in range(200)], 20)
        write(f"docs/{'big' if n % 5 else 'small'}/{n}.md", f"Page {n}.\n{' '.join(words)}.")
    write("ragci.yaml", "corpus: {path: docs}\ngolden: {count: 10}\n")


def writer(request):
    if "answered" in request.schema["properties"]:
        return {"answered": False}
    request.body["messages"] = [m for m in request.body["messages"] if "<passage>" in m["content"]]
    lines = [text.splitlines()[1] for text in request.quoted("passage")]
    quotes = {"quote": lines[0], "quote_1": lines[0], "quote_2": lines[-1]}
    reply = quotes | {"question": f"What follows {lines[0][:40]}?", "answer": "More."}
    return {name: reply[name] for name in request.schema["properties"]}


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
def test_candidates_of_each_kind_wait_for_review(server, api):
    write_corpus()
    server.reply, model = writer, server.overrides(api)
    assert golden("gen", "dry_run=true", *model)["model_calls"] == 10 and not server.requests
    result = golden("gen", *model)
    assert result["kinds"] == {"single": 7, "multi_hop": 2, "unanswerable": 1}
    assert (result["to_review"], GOLDEN.exists(), server.rejections) == (10, False, [])
    assert golden("gen", "golden.accept_all=true", *model)["questions"] == 10
    assert len(server.requests) == 11
    assert_anchored()
    assert Counter(case["strata"]["folder"] for case in cases()) == {"big": 5, "small": 5}
    assert {case["provenance"]["origin"] for case in cases()} == {"model-generated"}
    lengths = {case["strata"]["kind"]: len(case.get("required_passages", ())) for case in cases()}
    assert lengths == {"single": 1, "multi_hop": 2, "unanswerable": 0}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"quote": "A sentence that was made up."}, "the quote is not in the passage"),
        ({"question": "According to the text, what follows?"}, "makes no sense without"),
        ({"question": ""}, "nothing to ask about"),
        ({"question": "Always the same?"}, "repeats another question"),
    ],
)
def test_when_every_question_is_rejected_it_stops_and_says_why(server, change, reason):
    write_corpus(100)
    server.reply = lambda request: writer(request) | change
    arguments = "golden.count=30", "golden.mix.multi_hop=0", "golden.mix.unanswerable=0"
    done = ragci(*GEN, *arguments)
    assert (done.code, "in a row" in done.json["stopped"]) == (2, True)
    assert reason in done.json["dropped"][0]["reason"] and len(server.requests) <= 64


def test_a_bad_quote_gets_one_more_try_and_an_answered_question_is_dropped(server):
    write_corpus(4)

    def careless(request):
        if "answered" in request.schema["properties"]:
            return {"answered": True}
        first_try = len(request.body["messages"]) == 1
        reply = writer(request)
        return reply | {"quote": "Not from there."} if first_try and "quote" in reply else reply

    server.reply = careless
    result = golden("gen", "golden.mix.multi_hop=0", "golden.mix.unanswerable=0.25")
    assert (result["written"], "has 4 passages" in result["stopped"]) == (3, True)
    assert "the corpus answers it" in result["dropped"][0]["reason"]


def test_at_the_cap_it_keeps_what_it_has_and_resumes(server):
    write_corpus()
    server.reply = writer
    price = "llm.price.input=0", "llm.price.output=1000", "llm.max_tokens=200"
    done = ragci(*GEN, *price, "llm.max_cost=0.5")
    assert (done.code, "llm.max_cost" in done.json["stopped"]) == (2, True)
    assert 0 < done.json["to_review"] < 10
    assert (golden("gen", *price)["to_review"], len(server.requests)) == (10, 11)


@pytest.mark.parametrize(
    ("question", "unfit"),
    [
        ("What does the passage say about fees?", True),
        ("Which fees are named in the document?", True),
        ("Was kostet es laut Text?", True),
        ("根据本文，费用是多少？", True),
        ("ما هي الرسوم حسب النص؟", True),
        ("How do I undo a change in the text editor?", False),
        ("What is a token in the context of billing?", False),
        ("这个词在中文中是什么意思？", False),
    ],
)
def test_questions_that_need_their_passage(question, unfit):
    assert bool(NEEDS_ITS_PASSAGE.search(question)) is unfit


def test_the_script_must_be_the_passages():
    assert in_another_script("What is the capital?", "北京是中国的首都 (Beijing)")
    assert not in_another_script("Tesla 的总部在哪里？", "特斯拉的总部在奥斯汀。")


def test_a_question_on_another_subject_is_no_near_duplicate():
    asked = "There were many {} with what unexpected status?"
    questions = [asked.format(people) for people in ("Chinese", "Mongols", "Mongls")]
    assert near_duplicates(questions) == [[1, 2]]
