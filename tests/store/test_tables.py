import bz2
import gzip
import json
import lzma
from contextlib import suppress
from datetime import date
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragci.errors import InputError
from ragci.io.rows import json_rows, rows, write_rows
from ragci.io.tables import table_rows

KNOWN = ["question", "answer", "doc_id"]
CLEAN = [{"question": "Who, then?", "answer": "007"}, {"question": "Why?", "answer": "N/A"}]


def rows_of(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(table_rows(Path(name), KNOWN))


@pytest.mark.parametrize(
    "content",
    [
        'question,answer\n"Who, then?",007\nWhy?,N/A',
        '\ufeffQuestion, ANSWER \r\n"Who, then?", 007\r\n\r\n,\r\nWhy?,N/A\r\n',
        "sep=;\nquestion;answer\nWho, then?;007\nWhy?;N/A\n",
        "Our questions, March\n\nquestion\tanswer\t\nWho, then?\t007\t\nWhy?\tN/A\t\n",
        'Question\nquestion,answer\n"Who, then?",007\nquestion,answer\nWhy?,N/A\n',
        ',question,answer\r0,"Who, then?",007\r1,Why?,N/A\r',
    ],
)
def test_a_saved_file_reads_as_the_clean_one(content):
    assert [row for _, row in rows_of(content)] == CLEAN


def test_a_row_is_placed_at_its_first_line():
    found = rows_of('question,Doc ID\n"two\r\nlines",a\n\nnext,b\n')
    assert found == [
        ("t.csv:2", {"question": "two\nlines", "doc_id": "a"}),
        ("t.csv:5", {"question": "next", "doc_id": "b"}),
    ]


def test_a_tsv_may_hold_bare_quotation_marks():
    found = rows_of('question\tanswer\n"Hamlet" is by?\tx\n', "t.tsv")
    assert found[0][1]["question"] == '"Hamlet" is by?'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("question,answer\nWho, then?,007\n", "t.csv:2: '007' stands in a column with no heading"),
        ('question,answer\nok,1\n"open,2\nlost,3\n', "t.csv:3: a cell's quotation marks"),
        ("question,Question\na,b\n", "two columns are named 'question'"),
        ("qestion,x\na,b\n", "Did you mean question?"),
        ("question\n<<<<<<< HEAD\n", "t.csv:2: the file has a merge conflict"),
        ("question\nWhy?\n".encode("utf-16"), "not UTF-8"),
        ("\n", "is empty"),
    ],
)
def test_what_is_ambiguous_is_named(content, message):
    with pytest.raises(InputError, match=message):
        rows_of(content)


def test_a_workbook_reads_as_it_is_shown():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Set")
    for row in (["Title"], [], ["Question", "Answer", "Doc ID"], ["a", 7, "x.md"], ["b", 0.25]):
        sheet.append(row)
    sheet.append(["c", date(2024, 2, 1), 3.0])
    sheet["B4"].number_format, sheet["B5"].number_format = "000", "0%"
    sheet.merge_cells("C4:C5")
    book.save("t.xlsx")
    assert list(table_rows(Path("t.xlsx"), KNOWN)) == [
        ("t.xlsx[Set]:4", {"question": "a", "answer": "007", "doc_id": "x.md"}),
        ("t.xlsx[Set]:5", {"question": "b", "answer": "25%", "doc_id": "x.md"}),
        ("t.xlsx[Set]:6", {"question": "c", "answer": "2024-02-01", "doc_id": "3"}),
    ]
    sheet["B6"] = "=1+1"
    book.save("t.xlsx")
    with pytest.raises(InputError, match="B6 has no saved result"):
        list(table_rows(Path("t.xlsx"), KNOWN))
    with pytest.raises(InputError, match="can't be read as xlsx"):
        rows_of("question\n", "t.xlsx")


@given(st.lists(st.sampled_from(["question", "x", *',;\t|"\n\r \ufeff\0\x85']), max_size=20))
def test_any_text_gives_rows_or_a_message(parts):
    with suppress(InputError):
        assert all(row and all(row.values()) for _, row in rows_of("".join(parts)))


DOCUMENTS = [{"doc_id": "a", "text": "One, two."}, {"doc_id": "b", "text": "Three"}]
LAYOUTS = {
    "csv": "Our documents\ndoc_id|text\na|One, two.\nb|Three\n",
    "jsonl": "\r\n".join(map(json.dumps, DOCUMENTS)),
    "json": json.dumps({"data": DOCUMENTS}, indent=1),
}


@pytest.mark.parametrize("compress", [None, gzip, bz2, lzma])
@pytest.mark.parametrize("suffix", LAYOUTS)
def test_compression_changes_no_row(suffix, compress):
    path = Path(f"c.{suffix}" + {None: "", gzip: ".gz", bz2: ".bz2", lzma: ".xz"}[compress])
    data = LAYOUTS[suffix].encode("utf-8-sig")
    path.write_bytes(compress.compress(data) if compress else data)
    assert [row for _, row in rows(path, lists=["data.item"])] == DOCUMENTS
    write_rows(path, DOCUMENTS)
    assert [row for _, row in json_rows(path)] == DOCUMENTS


def test_a_large_json_value_is_streamed_to_the_same_rows(monkeypatch):
    monkeypatch.setattr("ragci.io.rows._STREAMED_FROM_CHARS", 20)
    Path("c.json").write_bytes(LAYOUTS["json"].encode("utf-8-sig"))
    assert [row for _, row in rows(Path("c.json"), lists=["data.item"])] == DOCUMENTS


def test_a_large_file_of_indented_values_gives_a_row_for_each(monkeypatch):
    monkeypatch.setattr("ragci.io.rows._STREAMED_FROM_CHARS", 20)
    spans = [{"name": "ask", "context": {"trace_id": f"0x{n}"}} for n in range(3)]
    Path("console.json").write_text("\n".join(json.dumps(s, indent=4) for s in spans), "utf-8")
    assert [row for _, row in rows(Path("console.json"), lists=["data.item"])] == spans


def test_a_log_is_read_around_its_broken_lines():
    Path("t.log").write_bytes(b'd"}\n{"a": NaN}\n{"a": "cut\n{"a": "\xff"}\n\n{"a": 2}\n')
    broken = []
    found = rows(Path("t.log"), on_error=lambda where, _: broken.append(where))
    assert [row for _, row in found] == [{"a": None}, {"a": 2}]
    assert broken == ["t.log:1", "t.log:3", "t.log:4"]
