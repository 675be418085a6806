"""`golden coverage`, and the import that follows its advice."""

from pathlib import Path

import pytest

from tests.golden.support import GOLDEN, REFUNDS, cases, golden, write_documents
from tests.support import ragci, write, write_jsonl

ASKED = {"When do refunds reach my card?": 5, "Do heavy parcels travel by rail?": 3, "Zzz qqq?": 2}


@pytest.fixture(autouse=True)
def log(empty_project):
    write_documents()
    case = {
        "id": "q",
        "question": "How long is a refund?",
        "required_passages": [{"text": REFUNDS}],
    }
    write_jsonl(GOLDEN, [case])
    write("log.txt", "".join(f"{question}\n" * times for question, times in ASKED.items()))


def test_repeats_count_and_the_page_has_a_plot():
    result = golden("coverage", "golden.source=log.txt", "report=html")
    assert result["uncovered"] == pytest.approx(0.3)
    assert result["empty"] == pytest.approx(0.2)
    (area,) = result["areas"]
    assert (area["doc_id"], area["examples"]) == (
        "shipping.md",
        ["Do heavy parcels travel by rail?"],
    )
    assert "% of traffic" in Path(".ragci/report.html").read_text(encoding="utf-8")


def test_a_long_document_is_covered_only_where_its_questions_are():
    filler = "".join(f"Filler sentence number {n} says little. " for n in range(700))
    write("docs/billing.md", f"{REFUNDS} {filler} Zzz qqq is the code word.")
    result = golden("coverage", "golden.source=log.txt")
    assert result["uncovered"] == pytest.approx(0.5)
    assert result["areas"][1]["char_start"] > 8000


def test_declines_are_counted_and_failures_are_no_share():
    write(
        "rag.py",
        "from ragci import Chunk\n"
        "class Pipeline:\n"
        "    def retrieve(self, query, index, config):\n"
        "        assert 'Zzz' not in query\n"
        "        return [Chunk(doc_id='billing.md')]\n"
        "    def answer(self, query, trace, config):\n"
        "        return \"I don't know.\" if 'parcels' in query else 'Fourteen days.'\n",
    )
    settings = "adapter=python", "adapter.file=rag.py", "runner.answers=true", "format=json"
    done = ragci("golden", "coverage", "golden.source=log.txt", *settings)
    assert done.code == 2, done.text
    assert done.json["failed"] == 1
    assert done.json["declined"] == pytest.approx(3 / 8)


def test_an_import_takes_the_uncovered_question_first():
    golden("import", "golden.source=log.txt", "golden.count=1", "golden.accept_all=true")
    assert cases()[1]["question"] == "Do heavy parcels travel by rail?"
