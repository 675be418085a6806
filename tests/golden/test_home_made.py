"""Test sets in the shapes that teams make up for themselves."""

import json

import pytest

from tests.golden.support import PARCELS, REFUNDS, cases, imported, passages
from tests.golden.test_layouts import BOTH, HISTORY, A, Q, hints, source
from tests.support import write

CHAT = [*HISTORY, {"role": "user", "content": Q}, {"role": "assistant", "content": A}]
TURNS = [{"question": "Hello", "answer": "Yes?"}, {"question": Q, "answer": A}]
NONE = {"question": "Who won the cup?"}


@pytest.mark.parametrize(
    "fields",
    [
        {"evidence_quote": BOTH, "source_doc": "shipping.md | billing.md"},
        {"relevant_chunks": [{"chunk_id": "7", "relevant_chunk_text": text} for text in BOTH]},
        {"evidence_all": BOTH},
        {"beleg": BOTH},
        {"pos": BOTH, "hard_negative_passages": ["We take cards. Refunds reach your card"]},
        {"quotes": [f"“{text}”" for text in BOTH]},
        {"evidence": f"{REFUNDS}; {PARCELS}"},
        {"evidence": [f"… {REFUNDS} [...] {PARCELS}"]},
    ],
)
def test_quotes_by_any_name_and_separator(fields):
    imported(source({"question": Q} | fields))
    assert {p["doc_id"]: p["text"] for p in passages()} == {
        "billing.md": REFUNDS,
        "shipping.md": PARCELS,
    }


def test_a_quote_belongs_to_the_named_document_that_has_it():
    write("docs/old.md", REFUNDS)
    imported(source({"question": Q, "files": ["shipping.md", "billing.md"], "quote": [REFUNDS]}))
    assert [passage["doc_id"] for passage in passages()] == ["billing.md"]


def test_a_group_keeps_its_name_whatever_it_is():
    imported(source({"question": Q, "quote": REFUNDS, "group": "passage-1"}))
    assert cases()[0]["group"] == "passage-1"


def test_a_column_that_may_hold_quotes_gets_a_hint():
    notes = imported(source({"question": Q, "answer": A, "Beleg": "Paid in a fortnight"}))["notes"]
    assert "golden.columns.quote=NAME" in notes[0]


@pytest.mark.parametrize(
    "content",
    [
        {"question": Q, "expected": ["billing.md"]},
        {"question": Q, "relevant": [{"source": "billing.md"}]},
        {"query": Q, "retrieval_gt": [["billing.md"]]},
        {"query": Q, "expectFile": "billing.md"},
        {
            "documents": [{"id": "billing.md", "text": REFUNDS}, {"id": "x", "text": PARCELS}],
            "questions": [{"question": Q, "relevant_ids": ["billing.md"]}],
        },
        f"tests:\n- vars: {{query: '{Q}', context: 'file://docs/billing.md'}}\n"
        "prompts: ['Answer {{query}}']",
    ],
)
def test_documents_are_taken_for_neither_answers_nor_quotes(content):
    imported(source(content))
    (case,) = cases()
    assert case["question"] == Q
    assert case["required_passages"] == [{"doc_id": "billing.md"}]
    assert "reference_answer" not in case


def test_whole_words_of_a_file_name_place_it():
    write("docs/iso_9001_2015_en.md", "Quality.")
    result = imported(source("question,doc\nA?,ISO 9001\nB?,ISO\nC?,ISO 900"))
    assert passages() == [{"doc_id": "iso_9001_2015_en.md"}] * 2
    assert result["to_review"] == 1


@pytest.mark.parametrize(
    ("name", "page"),
    [
        ("billing.md - Section 3", None),
        ("billing.md::chunk_3", None),
        ("billing.md:10-20", None),
        ("Billing (page 2)", 2),
        ("billing, p.2", 2),
        ("billing.md and billing.md (Cards)", None),
    ],
)
def test_a_place_after_the_name_of_a_document(name, page):
    imported(source({"question": Q, "source": name}))
    assert [(p["doc_id"], p.get("page")) for p in passages()] == [("billing.md", page)]


def test_a_name_with_and_in_it_is_one_document():
    write("docs/legal/Billing and Tax.md", "Tax is included.")
    imported(source({"question": Q, "source": "Billing and Tax.md"}))
    assert passages() == [{"doc_id": "legal/Billing and Tax.md"}]


def test_a_reference_that_is_a_page_is_no_answer():
    imported(source({"question": Q, "file": "billing.md", "reference": "Page 3"}))
    assert passages() == [{"doc_id": "billing.md", "page": 3}]


def test_a_source_that_the_corpus_lacks_is_reported():
    result = imported(source(f"question,source\n{Q},prices.pdf"))
    assert result["remarks"][0]["detail"] == "the document 'prices.pdf' is not in the corpus"


def test_pages_beside_placeholders():
    imported(source("question,doc,page\nA?,billing.md,2|5|F-11\nB?,none,none\nC?,-,-"))
    assert [passage["page"] for passage in passages()] == [2, 5]


@pytest.mark.parametrize(
    "content",
    [
        {"scenario": "Refunds", "turns": CHAT},
        {"conversation": {"messages": CHAT}},
        {"contents": [{"role": t["role"], "parts": [{"text": t["content"]}]} for t in CHAT]},
        [{"conversation": [NONE]}, {"conversation": TURNS}],
        [{"turns": [{"user": turn["question"], "assistant": turn["answer"]} for turn in TURNS]}],
        f"conversation_id,question,answer\n1,Hello,Yes?\n2,Who?,We\n1,{Q},{A}\n1,{Q},{A}",
    ],
)
def test_conversations_keep_their_history(content):
    imported(source(content))
    assert cases()[-1]["question"] == Q
    assert cases()[-1]["reference_answer"] == A
    assert cases()[-1]["history"] == HISTORY


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"answer_contains": "30 days; card"}, {"must_contain": ["30 days", "card"]}),
        ({"expected_answer_keywords": "1,000, card"}, {"must_contain": ["1,000", "card"]}),
        ({"must_contain": "May 5, 2020"}, {"must_contain": ["May 5, 2020"]}),
        ({"must_not_contain": "re:(an|the) fee"}, {"must_not_contain": ["re:(an|the) fee"]}),
        ({"checks": {"must_include": ["card"]}}, {"must_contain": ["card"]}),
        (
            {"must_include_keywords": ["a"], "expect_values": [310.5], "forbid_terms": ["b"]},
            {"must_contain": ["a", "310.5"], "must_not_contain": ["b"], "reference_answer": None},
        ),
        ({"answer": A, "keywords": ["two weeks"]}, {"must_contain": ["two weeks"]}),
        ({"answer": A, "keywords": ["billing"]}, {"must_contain": None}),
        ({"__expected": 'contains-all: "2,400",card'}, {"must_contain": ["2,400", "card"]}),
        (
            {"Must pass": "yes", "Forbidden documents": "hr/**; *.key"},
            {"must_pass": True, "forbidden_documents": ["hr/**", "*.key"]},
        ),
        ({"generation_gt": [A]}, {"reference_answer": A}),
        ({"expected_points": ["Soon.", "By card."]}, {"reference_answer": "Soon.\nBy card."}),
        ({"expectedOutput": json.dumps(A)}, {"reference_answer": A}),
        ({"__expected": "contains: card"}, {"reference_answer": None}),
        ({"contexts": "['Short']", "faithfulness": 1}, {"strata": None}),
    ],
)
def test_answers_and_checks(content, expected):
    imported(source({"question": Q} | content))
    assert {name: cases()[0].get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("fields", "is_unanswerable"),
    [
        ({"type": "Out-of-scope (guardrail)"}, True),
        ({"type": "negative"}, True),
        ({"answer": "NOT_IN_DOCS"}, True),
        ({"answer": "This is not covered in the provided documents."}, True),
        ({"should_refuse": True}, True),
        ({"in_domain": "no"}, True),
        ({"require_refusal": True}, True),
        ({"answer_type": "abstention", "answer": "Não sei."}, True),
        ({"tags": ["hard", "unanswerable"]}, True),
        ({"answer": "Negative"}, False),
        ({"sentiment": "negative"}, False),
        ({"type": "Negative interest"}, False),
        ({"type": "negative", "answerable": "yes"}, False),
        ({"type": "negative", "quote": PARCELS}, False),
        ({"answer": "The home team."}, False),
    ],
)
def test_unanswerable_questions(fields, is_unanswerable):
    imported(source([{"question": Q, "quote": REFUNDS}, NONE | fields]))
    assert [case.get("unanswerable", False) for case in cases()] == [False, is_unanswerable]


@pytest.mark.parametrize(
    ("content", "field", "wanted"),
    [
        (f"question,quote,type\n{Q},,unanswerable", "unanswerable", None),
        ("question,group\nA?,money\nB?,money\nC?,money", "strata", {"group": "money"}),
        (f"question,part,page\n{Q},billing,3", "required_passages", [{"doc_id": "billing.md"}]),
        ([{"question": Q, "pflicht": ["card"]}], "must_contain", ["card"]),
    ],
)
def test_the_first_hint_works_when_followed(content, field, wanted):
    path = source(content)
    imported(path, hints(" ".join(imported(path)["notes"]))[0])
    found = cases()[0].get(field)
    if field == "required_passages":
        found = [{name: passage[name] for name in wanted[0]} for passage in found]
    assert found == wanted


@pytest.mark.parametrize(
    "fields",
    [
        {"quote": f"{REFUNDS}\nOR\n{PARCELS}", "document": "billing.md OR shipping.md"},
        {"quote": f"{REFUNDS} OR {PARCELS}"},
        {"evidence_any": BOTH},
        {"quote": REFUNDS, "Alternative quote": PARCELS},
        {"evidence": [{"text": REFUNDS, "alternatives": [{"text": PARCELS}]}]},
    ],
)
def test_any_of_these(fields):
    imported(source({"question": Q} | fields))
    (passage,) = passages()
    assert [each["text"] for each in (passage, *passage["alternatives"])] == BOTH


def test_a_pattern_is_every_document_that_has_its_word():
    for name in ("2024 north", "2025 north", "Northwind"):
        write(f"docs/{name}.md", name)
    imported(source("question,source_docs\nA?,*north*"))
    assert [passage["doc_id"] for passage in passages()] == ["2024 north.md", "2025 north.md"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", "question,answer\nWho?,We\nWhy?,So"),
        ("q.md", "| Question | Answer |\n|---|---|\n| Who? | We |\n| Why? | So |"),
        ("q.txt", "1. Who?\n2. Why?"),
        ("q.json", '[\n{"q": "Who?"},\n{"q": "Why?"}\n]'),
        ("q.yaml", "- question: Who?\n- question: Why?"),
    ],
)
def test_a_markdown_fence_is_no_question(name, text):
    after = "" if name.endswith(("json", "yaml")) else "Shall I write more?\n"
    imported(write(name, f"```{name[2:]}\n{text}\n```\n{after}"))
    assert [case["question"] for case in cases()] == ["Who?", "Why?"]


def test_a_column_of_distinct_values_is_no_stratum():
    rows = [{"question": f"Q{n}?", "ticket": f"T{n}", "area": n % 2} for n in range(30)]
    assert imported(source(rows))["sources"][0]["left_out"] == ["ticket"]
