import csv
import json
from pathlib import Path

import msgspec
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragci.config.packaged import packaged_config
from ragci.config.settings import GoldenSettings
from ragci.errors import InputError
from ragci.golden.merging import sort_rows
from ragci.golden.sources.reading import read_rows
from ragci.text.names import DocumentNames
from tests.golden.support import (
    GOLDEN,
    PARCELS,
    REFUNDS,
    assert_anchored,
    cases,
    imported,
    passages,
    write_documents,
)
from tests.support import DATA, needs_data, ragci, write, write_jsonl

TABLE = "| size | price |\n|---|---|\n| S | 4 |\n| L | 9 |"
BOTH = [REFUNDS, PARCELS]
SOURCES = {
    "ragas.csv": f',question,contexts,ground_truth\n0,Q?,"{BOTH}",A\n',
    "ragas numpy.csv": f"question,contexts,ground_truths\nQ?,['{REFUNDS}' '{PARCELS}'],['A']\n",
    "ragas.jsonl": {
        "eval_sample": {
            "user_input": "Q?",
            "reference": "A",
            "reference_contexts": [f"<{n}-hop>\n\n{text}" for n, text in enumerate(BOTH, 1)],
        }
    },
    "deepeval.csv": f"input,expected_output,context\nQ?,A,{REFUNDS}|{PARCELS}\n",
    "deepeval.json": [{"input": "Q?", "expected_output": "A", "context": BOTH}],
    "llamaindex.json": {
        "examples": [{"query": "Q?", "reference_answer": "A", "reference_contexts": BOTH}]
    },
    "table.tsv": f"Our set\n\nQuestion\tAnswer\tQuote\tQuote 2\r\nQ?\tA\t{REFUNDS}\t{PARCELS}\r\n",
}


def write_csv(rows):
    with Path("questions.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return "questions.csv"


@pytest.mark.parametrize("name", SOURCES)
def test_each_format_is_recognised_and_a_second_import_adds_nothing(name):
    write_documents()
    content = SOURCES[name]
    source = write(name, content if isinstance(content, str) else json.dumps(content))
    assert name.startswith(imported(source)["sources"][0]["format"])
    assert [(c["question"], c["reference_answer"]) for c in cases()] == [("Q?", "A")]
    assert [passage["text"] for passage in passages()] == BOTH
    assert_anchored()
    before = GOLDEN.read_bytes()
    assert (imported(source)["present"], GOLDEN.read_bytes()) == (1, before)


def test_cells_are_kept_as_typed_and_every_row_is_accounted_for():
    write_documents()
    rows = [[f"Q{n}?", answer, REFUNDS, "eu"] for n, answer in enumerate(["N/A", "None", "007"])]
    rows += [["", "no question", "", ""], rows[0], ["Q9?", "A", "Nowhere to be found.", "us"]]
    result = imported(write_csv([["question", "answer", "quote", "region"], *rows]))
    assert [result[name] for name in ("rows", "added", "to_review")] == [6, 3, 1]
    assert [row["where"] for row in result["skipped"]] == ["questions.csv:5", "questions.csv:6"]
    assert [case["reference_answer"] for case in cases()] == ["N/A", "None", "007"]
    assert {(case["strata"]["region"], case["group"]) for case in cases()} == {
        ("eu", cases()[0]["group"])
    }


def test_an_unknown_format_is_refused():
    done = ragci("golden", "import", "golden.source=q.csv", "golden.format=ragass")
    assert done.code == 64
    assert "ragas" in done.text


def test_half_a_character_in_yaml_is_refused():
    path = write("q.yaml", '- {question: "Who?", quote: "a \\ud800; b"}')
    done = ragci("golden", "import", f"golden.source={path}")
    assert done.code == 64
    assert "can't be read as YAML" in done.text


def test_a_markdown_table_survives():
    imported(write_csv([["input", "context"], ["Q?", f"{TABLE}\n|{REFUNDS}"]]))
    assert [passage["text"].strip() for passage in passages()] == [TABLE, REFUNDS]


def test_a_workbook_with_columns_named_by_keys():
    write_documents()
    book = openpyxl.Workbook()
    for row in (["Frage", "Antwort", "Datei"], [], ["Q?", 14, "billing.md"]):
        book.active.append(row)
    book.save("set.xlsx")
    columns = {"question": "Frage", "answer": "Antwort", "document": "Datei"}
    imported("set.xlsx", *(f"golden.columns.{role}={name}" for role, name in columns.items()))
    assert (cases()[0]["reference_answer"], passages()) == ("14", [{"doc_id": "billing.md"}])


def test_squad_brings_its_corpus_and_a_wrong_offset_is_repaired():
    asked = [
        {"id": "a", "question": "When?", "answers": [{"text": "fourteen", "answer_start": 29}]},
        {"id": "b", "question": "Who?", "answers": [], "is_impossible": True},
    ]
    paragraphs = [{"context": PARCELS, "qas": []}, {"context": REFUNDS, "qas": asked}]
    source = write("s.json", json.dumps({"data": [{"title": "Shop", "paragraphs": paragraphs}]}))
    assert imported(source, "corpus.path=docs")["documents_written"] == 1
    assert_anchored()
    assert [(c["group"], "unanswerable" in c) for c in cases()] == [
        ("Shop#1", False),
        ("Shop#1", True),
    ]
    write("docs/Shop.txt", "Edited.")
    imported(source, "corpus.path=docs")
    assert Path("docs/Shop.txt").read_bytes() == b"Edited."


def test_trec_qrels_with_topics():
    write("qrels.txt", "51 0 a 2\n51 0 b 0\n52 0 c 0\n")
    write("topics.txt", "<top>\n<num> Number: 051\n<title> Airbus subsidies\n</top>")
    result = imported("qrels.txt", "golden.topics=topics.txt")
    assert (cases()[0]["question"], len(result["skipped"])) == ("Airbus subsidies", 1)
    assert passages() == [{"doc_id": "a", "grade": 2}, {"doc_id": "b", "grade": 0}]


def test_a_set_without_documents_scores_by_text():
    imported(write("ragas.csv", SOURCES["ragas.csv"]))
    write_jsonl("replay.jsonl", [{"id": cases()[0]["id"], "chunks": [f"Hello. {REFUNDS}"]}])
    metrics = ragci("run", "adapter.path=replay.jsonl", "format=json").json["metrics"]
    assert metrics["recall@5"]["mean"] == 0.5


FIELDS = """id question query input user_input answer answers context contexts quote reference
reference_contexts references corpus_id data paragraphs qas title supporting_facts examples
queries corpus relevant_docs required_passages strata text grade char_start
history messages role content inputs evidence source page assert columns questions ragci""".split()  # noqa: SIM905
WORDS = st.sampled_from(["Q?", "", "['a' 'b']", "[{", "a|b", "1", "\0", "[1e999]", "user"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda own: (
        st.lists(own, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), own, max_size=4)
    ),
    max_leaves=12,
)
ROWS = st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=5).map({"question": "Q?"}.__or__)
TEXTS = st.lists(st.sampled_from([*FIELDS[:12], *',;\t\n\r"[]|0 ']), max_size=30).map("".join)


@settings(max_examples=150)
@given(
    st.tuples(st.just("s.json"), (VALUES | ROWS).map(json.dumps))
    | st.tuples(st.just("s.csv"), TEXTS)
)
def test_any_source_gives_cases_or_a_message(source):
    keys = msgspec.convert(packaged_config("golden/default"), GoldenSettings)
    try:
        sources = [read_rows(write(*source), keys, DocumentNames(None))]
    except InputError as error:
        assert source[0] in str(error)
    else:
        rows = sort_rows(sources, {})
        given_rows = len(sources[0].cases) + len(sources[0].skipped)
        assert len(rows.new) + rows.merged + len(rows.skipped) == given_rows


@needs_data
@pytest.mark.parametrize(
    ("source", "corpus", "questions", "anchored"),
    [
        ("exports/ragas_tesla/ragas_testset.csv", "exports/ragas_tesla", 6, 9),
        ("exports/ragas_tesla/ragas_testset_en.csv", "exports/ragas_tesla", 6, 9),
        ("exports/deepeval_pg/goldens.json", "exports/deepeval_pg", 6, 18),
        ("exports/llamaindex_llama/rag_dataset.json", "exports/llamaindex_llama", 91, 91),
        ("exports/ragas_jsonl/testset.jsonl", None, 10, 0),
        ("exports/ragas_v01/testset.csv", None, 19, 0),
        ("exports/deepeval_fixtures", None, 14, 0),
        ("hotpotqa/hotpotqa_100.json", None, 100, 256),
        ("chroma/questions_df.csv", "chroma/corpora", 472, 790),
        ("xquad/xquad.ar.json", None, 1190, 1190),
        ("trec_eval/qrels.test", None, 3, 0),
    ],
)
def test_public_sets(source, corpus, questions, anchored):
    result = imported(DATA / source, *([f"corpus.path={DATA / corpus}"] if corpus else []))
    placed = sum("char_start" in passage for passage in passages())
    assert (result["questions"], placed, result["to_review"]) == (questions, anchored, 0)


@needs_data
@pytest.mark.slow
def test_scifact_gives_the_published_ndcg():
    imported(DATA / "scifact", "corpus.path=corpus.jsonl")
    whole = "corpus.path=corpus.jsonl", "adapter.index.chunk_size=null"
    metrics = ragci("run", *whole, "--metric=ndcg@10", "format=json").json["metrics"]
    assert metrics["ndcg@10"]["mean"] == pytest.approx(0.6789, abs=0.015)
