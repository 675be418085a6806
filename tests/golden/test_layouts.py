"""One reader for any table or JSON."""

import json
import re
import shlex

import pytest

from tests.golden.support import (
    GOLDEN,
    PARCELS,
    REFUNDS,
    cases,
    golden,
    imported,
    passages,
    write_documents,
)
from tests.support import ragci, write, write_jsonl

Q, A = "When are refunds paid?", "In two weeks"
BOTH = [REFUNDS, PARCELS]
ROW = {"question": Q, "answer": A, "quote": BOTH}
EVIDENCE = [
    {"evidence_text": REFUNDS, "doc_name": "billing", "evidence_text_full_page": "All of it."},
    {"evidence_text": PARCELS, "doc_name": "shipping"},
]
HISTORY = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Yes?"}]


def cell(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return '"' + text.replace('"', '""') + '"'


def source(content):
    write_documents()
    if not isinstance(content, str):
        return write("set.json", json.dumps(content))
    return write("set.yaml" if content.startswith("tests:") else "set.csv", content)


def hints(text):
    found = re.findall(r"golden\.columns\.\w+=\S+", " ".join(text.split()))
    return [shlex.split(hint.rstrip("."))[0] for hint in found]


@pytest.mark.parametrize(
    "content",
    [
        f"user_input,reference_contexts,expected_output\n{Q},{cell(BOTH)},{A}",
        {"questions": [Q], "ground_truths": [[A]], "contexts": [BOTH], "name": "ours"},
        {"question": Q, "truth": A, "Supporting Passages": BOTH},
        {"question": Q, "answer": A, "doc_name": "billing", "evidence": EVIDENCE},
        f"question,answer,evidence\n{Q},{A},{cell(str(EVIDENCE))}",
        [
            {
                "query": Q,
                "answer": A,
                "evidence_list": [{"title": "Billing", "fact": f} for f in BOTH],
            }
        ],
        {"inputs": {"question": Q}, "outputs": {"answer": A, "contexts": BOTH}},
        {
            "inputs": {"query": Q},
            "outputs": {"answer": "No"},
            "expected": {"answer": A, "quotes": BOTH},
        },
        f"inputs,outputs\n{cell({'question': Q})},{cell({'answer': A, 'quotes': BOTH})}",
        f"input,expected_output,context\n{cell({'question': Q})},{cell({'text': A})},{cell(BOTH)}",
        f"input_question,output_answer,quote 1,quote 2\n{Q},{A},{REFUNDS},{PARCELS}",
        f"inputs.question,outputs.answer,quotes\n{Q},{A},{cell(chr(10).join(BOTH))}",
        {"version": 2, "tests": [{"query": Q, "expectedAnswer": A, "goldChunks": BOTH}]},
        {"suite": {"topics": [{"topic": "money", "questions": [ROW]}]}},
        {"columns": list(ROW), "index": [0], "data": [list(ROW.values())]},
        {"prompts": [{"prompt": "Answer {{question}}"}], "cases": [ROW]},
        {
            "question": Q,
            "reference": A,
            "documents": [f"{REFUNDS} We take cards.", PARCELS],
            "documents_sentences": [[["0a", REFUNDS], ["0b", "We take cards."]], [["1a", PARCELS]]],
            "all_relevant_sentence_keys": ["0a", "1a"],
        },
        {name: {"0": value} for name, value in ROW.items()},
        {"question": Q, "answer": {"value": A}, "documents": BOTH},
        {
            "messages": [{"role": "user", "content": Q}, {"role": "ai", "content": A}],
            "quotes": BOTH,
        },
        ROW
        | {"quote": None, "reference_context": f"Document 3: {REFUNDS}\n\nDocument 8: {PARCELS}"},
        f"|Question|Answer|Quote|Quote 2|\n|---|---|---|---|\n|{Q}|{A}|{REFUNDS}|{PARCELS}|",
        f"tests:\n- vars: {{query: '{Q}', context: {BOTH}}}\n"
        f"  assert: [{{type: similar, value: {A}}}]",
    ],
)
def test_every_layout_gives_the_same_case(content):
    imported(source(content))
    (case,) = cases()
    assert case["question"] == Q
    assert case["reference_answer"] == A
    assert [(p["doc_id"], p["text"]) for p in passages()] == [
        ("billing.md", REFUNDS),
        ("shipping.md", PARCELS),
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"documents": [["billing.md"], ["shipping.md"]]},
        {"relevant_docs": {"billing": 1, "shipping": 1}},
        {"expected_retrieved_context": [{"doc_uri": "billing.md"}, {"doc_uri": "shipping.md"}]},
        {"ground_truth_contexts": ["billing.md", "shipping.md"]},
        {"Source Docs": "*bill*; *ship*"},
        {"source": "Billing, Shipping"},
        {"wiki_link_1": "https://shop.test/en/billing/", "wiki_link_2": "www.shop.test/Shipping#a"},
        {"truth": "Soon. [billing.md][shipping.md]"},
    ],
)
def test_documents_however_they_are_named(fields):
    imported(source({"question": Q} | fields))
    assert passages() == [{"doc_id": "billing.md"}, {"doc_id": "shipping.md"}]


def test_a_name_is_placed_only_where_one_document_fits():
    for name in (
        "tutorial/views.rst",
        "views.rst",
        "patterns/index.rst",
        "a-fares.md",
        "b-fares.md",
    ):
        write(f"docs/{name}", f"All about {name[:3]}\n====\n")
    names = [
        "https://x.test/3/tutorial/views/",
        "https://x.test/3/views/",
        "https://x.test/patterns/",
    ]
    names += ["all about TUT", "*fares*"]
    rows = [{"question": f"Q{n}?", "document": name} for n, name in enumerate(names)]
    result = imported(write_jsonl("set.jsonl", rows), "corpus.path=docs")
    assert [p["doc_id"] for p in passages()] == [
        *("tutorial/views.rst", "views.rst", "patterns/index.rst", "tutorial/views.rst"),
        *("a-fares.md", "b-fares.md"),
    ]
    assert result["to_review"] == 0


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"answers": '["At nine","09:00"]'}, {"accepted_answers": ["At nine", "09:00"]}),
        ({"answers": "['At nine' '09:00']"}, {"accepted_answers": ["At nine", "09:00"]}),
        ({"answer": '{"price": 4}'}, {"reference_answer": '{"price": 4}'}),
        ({"conversation_history": HISTORY}, {"history": HISTORY}),
        ({"chat_history": [["Hello", "Yes?"]]}, {"history": HISTORY}),
        ({"history": "User: Hello\nBot: Yes?"}, {"history": HISTORY}),
        ({"history": [{"inputs": {"q": "Hello"}, "outputs": {"a": "Yes?"}}]}, {"history": HISTORY}),
        ({"question": [*HISTORY, {"speaker": "user", "text": Q}]}, {"history": HISTORY}),
        ({"inputs": {"tenant": "acme"}}, {"inputs": {"tenant": "acme"}}),
        ({"Must contain": "days\ncard"}, {"must_contain": ["days", "card"]}),
        ({"__expected1": "not-icontains: sorry"}, {"must_not_contain": ["sorry"]}),
        ({"answerable": False}, {"unanswerable": True}),
        ({"source": "support", "metadata": {"a": 1}}, {"strata": {"source": "support", "a": 1}}),
        (
            {"file": "billing.md", "page": "p. 3"},
            {"required_passages": [{"doc_id": "billing.md", "page": 3}]},
        ),
    ],
)
def test_the_other_fields(fields, expected):
    imported(source({"question": Q} | fields))
    assert cases()[0].items() >= ({"question": Q} | expected).items()


def test_a_past_run_is_not_the_truth_until_the_hint_is_followed():
    path = source(f"question,answer,contexts,ground_truth,faithfulness\n{Q},No,{cell(BOTH)},{A},1")
    (note,) = imported(path)["notes"]
    assert cases()[0].keys() == {
        "id",
        "question",
        "reference_answer",
        "provenance",
        "source_fields",
    }
    assert cases()[0]["reference_answer"] == A
    assert imported(path, *hints(note))["questions"] == 1
    assert [passage["text"] for passage in passages()] == BOTH
    imported(path, *hints(imported(path)["notes"][-1]))
    assert not passages()


def test_pages_without_a_document_are_placed_once_the_hint_names_it():
    path = source(f"question,answer,page\n{Q},{A},3")
    (hint,) = hints(imported(path)["notes"][0])
    imported(path, hint.replace("FILE", "billing.md"))
    assert [(p["doc_id"], p["page"]) for p in passages()] == [("billing.md", 3)]


@pytest.mark.parametrize(
    "content",
    [
        {Q: A, "Who?": "We"},
        [[Q, A], ["Who?", "We"]],
        {"a": {"q": Q, "a": A}, "b": {"q": "Who?", "a": "We"}},
        {"questions": [{"text": Q, "answer": A}, {"text": "Who?", "answer": "We"}]},
        [{"question": Q, "answer": A}, {"query": "Who?", "expected": "We"}],
        f"Question (en),Expected answer (short),Quote\n{Q},{A},-\nWho?,We,N/A",
    ],
)
def test_pairs_of_question_and_answer(content):
    imported(source(content))
    assert {case["question"]: case["reference_answer"] for case in cases()} == {Q: A, "Who?": "We"}


def test_the_name_of_a_file_of_tests_is_no_question():
    path = source("tests: file://tests.csv\nprompts: ['Answer {{query}}']")
    assert ragci("golden", "import", f"golden.source={path}").code == 64


def test_a_format_is_known_though_its_first_row_lacks_a_value():
    answers = [[], [{"text": "Refunds", "answer_start": 0}]]
    rows = [{"question": f"Q{len(a)}?", "context": REFUNDS, "answers": a} for a in answers]
    assert imported(write_jsonl("set.jsonl", rows))["sources"][0]["format"] == "squad"


def test_a_span_says_which_copy_is_meant():
    write("docs/twice.md", REFUNDS * 2)
    span = [len(REFUNDS), 2 * len(REFUNDS)]
    snippet = {"file_path": "twice.md", "span": span, "answer": REFUNDS}
    imported(source({"query": Q, "snippets": [snippet]}))
    assert [[p["char_start"], p["char_end"]] for p in passages()] == [span]


def test_a_table_without_outer_pipes_is_one_context():
    table = "zone|fare\n---|---\n1|2"
    imported(write_jsonl("set.jsonl", [{"input": Q, "context": table}]))
    assert passages() == [{"text": table}]


def test_one_question_in_two_conversations_is_two_cases():
    path = source([{"question": "And then?", "history": f"user: {start}"} for start in "ab"])
    assert imported(path)["added"] == 2
    assert imported(path)["updated"] == []


def test_parquet():
    pyarrow = pytest.importorskip("pyarrow")
    write_documents()
    table = pyarrow.Table.from_pylist([{"inputs": {"query": Q}, "evidence": EVIDENCE[1:]}])
    pytest.importorskip("pyarrow.parquet").write_table(table, "set.parquet")
    imported("set.parquet")
    assert passages()[0]["text"] == PARCELS


@pytest.mark.parametrize("header", ["input,context", "question,quote"])
def test_a_pipe_that_the_corpus_has_is_text(header):
    text = "Set mode to fast|slow in the file."
    write("docs/modes.md", text)
    imported(source(f"{header}\nHow?,{text}\nBoth?,{text}|{REFUNDS}"))
    assert [passage["text"] for passage in passages()] == [text, text, REFUNDS]


@pytest.mark.parametrize("separator", ",;\t")
def test_hints_lead_from_unknown_names_to_a_whole_set(separator):
    rows = [["Thema", "Frage", "Antwort", "Beleg"], ["Geld", Q, A, REFUNDS]]
    rows += [["Geld", "Wie lange dauert es?", "Eine Woche", PARCELS]]
    path = source("Unsere Fragen\n" + "\n".join(map(separator.join, rows)))
    arguments = ["golden", "import", f"golden.source={path}"]
    for _ in range(2):
        arguments += hints(ragci(*arguments).text)
    done = ragci(*arguments)
    assert "2 with answers, 2 with passages" in done.out
    assert not hints(done.text)
    assert [case["strata"] for case in cases()] == [{"thema": "Geld"}] * 2
    assert [case["reference_answer"] for case in cases()] == [A, "Eine Woche"]


@pytest.mark.parametrize("as_table", [False, True])
def test_columns_take_paths(as_table):
    row = {"Fall": {"Frage": Q}, "Belege": [{"satz": s, "gut": s == REFUNDS} for s in BOTH]}
    content = (
        f"Fall,Belege\n{cell(row['Fall'])},{cell(row['Belege'])}" if as_table else {"x": [row]}
    )
    paths = "golden.columns.question=Fall.Frage", "golden.columns.quote=Belege[?gut].satz"
    imported(source(content), *paths)
    assert cases()[0]["question"] == Q
    assert [passage["text"] for passage in passages()] == [REFUNDS]


def test_paths_may_start_at_the_top_of_the_file():
    path = source({"data": [{"f": Q, "x": A}, {"f": "Wer?", "x": "Wir"}]})
    imported(path, "golden.columns.question=data[].f", "golden.columns.answer=data[].x")
    assert {case["question"]: case["reference_answer"] for case in cases()} == {Q: A, "Wer?": "Wir"}


@pytest.mark.parametrize(
    ("header", "has_answer"),
    [
        ("answer,response,score", True),
        ("answer,notes,groundedness_score", True),
        ("answer,notes,faithfulness_score", False),
        ("response,notes,faithfulness", False),
        ("response,notes,difficulty", True),
    ],
)
def test_answers_are_left_out_only_where_a_run_gave_them(header, has_answer):
    imported(source(f"question,{header}\n{Q},{A},Other,1"))
    assert cases()[0].get("reference_answer") == (A if has_answer else None)


def test_the_hint_for_unknown_passage_fields_works():
    path = source({"question": Q, "evidence": [{"satz": REFUNDS, "nr": 1}]})
    imported(path, *hints(ragci("golden", "import", f"golden.source={path}").text))
    assert passages()[0]["text"] == REFUNDS


def test_the_mapping_is_reported():
    path = source(f"Prompt,Gold answer,Area,Notes\n{Q},{A},eu,{'long ' * 30}\nWho?,,us,")
    (read,) = imported(path)["sources"]
    assert read["columns"] == {
        "question": ["prompt"],
        "answer": ["gold_answer"],
        "strata": ["area"],
    }
    assert read["left_out"] == ["notes"]
    assert read["with_answers"] == 1
    assert read["examples"].items() >= {"prompt": Q, "gold_answer": A, "area": "eu"}.items()


def test_the_last_line_is_the_next_step_and_proposals_count_as_passages():
    path = source(f"question,answer\n{Q},Within fourteen days")
    done = ragci("golden", "import", f"golden.source={path}")
    assert "can't be scored" in done.out
    done = ragci(*shlex.split(done.out.strip().splitlines()[-1])[1:])
    assert "can't be scored" not in done.out
    assert done.out.strip().splitlines()[-1].split()[:3] == ["ragci", "golden", "review"]


def test_columns_of_unequal_length_are_refused():
    path = source({"questions": [Q, "Who?"], "ground_truths": [A]})
    assert "1 items for 2 questions" in ragci("golden", "import", f"golden.source={path}").text


def test_strata_get_one_spelling():
    result = imported(source("question,area\nA?,North  Sea\nB?,north sea\nC?,north sea\nD?,Alps"))
    assert [case["strata"]["area"] for case in cases()] == [*["north sea"] * 3, "Alps"]
    assert "'North  Sea' as 'north sea'" in result["notes"][-1]


def test_check_names_strata_that_were_typed_in_two_ways():
    rows = [{"id": area, "question": f"{area}?", "strata": {"area": area}} for area in "aAb"]
    write_jsonl(GOLDEN, rows)
    assert golden("check")["split_strata"] == [["area=A", "area=a"]]


def test_a_beir_query_that_is_a_document():
    write_jsonl("b/corpus.jsonl", [{"_id": "1", "text": Q}, {"_id": "2", "text": REFUNDS}])
    write_jsonl("b/queries.jsonl", [{"_id": "1", "text": Q}, {"_id": "2", "text": "Who?"}])
    write("b/qrels/test.tsv", "1\t2\t1\n2\t1\t1\n")
    assert "1 query as a document with the same id (1)" in imported("b")["notes"][0]


def test_a_file_named_without_its_key_is_shown_the_key():
    done = ragci("golden", "import", "questions.csv")
    assert done.code == 64
    assert "`ragci golden import golden.source=" in done.text
