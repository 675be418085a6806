from pathlib import Path

import pytest

from ragci.golden.records import Candidate
from ragci.golden.store import GoldenStore
from ragci.io.files import Root
from tests.golden.support import (
    GOLDEN,
    PARCELS,
    REFUNDS,
    assert_anchored,
    cases,
    golden,
    imported,
    passages,
    write_documents,
)
from tests.store.pdfs import pdf_of
from tests.support import ragci, write, write_jsonl

PROPOSE = "golden.propose=true", "golden.accept_all=true"


def store():
    return GoldenStore(Root(), str(GOLDEN))


def sheet(*rows, header="question,answer,document"):
    return write("q.csv", "\n".join([header, *rows]))


@pytest.fixture(autouse=True)
def documents():
    write_documents()


def test_the_offer_that_an_import_of_page_labels_makes_works():
    sheet("When is my money back?,Within 14 days,billing.md")
    done = ragci("golden", "import", "golden.source=q.csv")
    assert "can't see a chunk that is cut short" in done.text
    assert "ragci golden anchor golden.propose=true" in done.text
    assert golden("anchor", "golden.propose=true")["to_review"] == 1
    assert passages() == [{"doc_id": "billing.md"}]
    golden("review", "golden.accept_all=true")
    assert REFUNDS in passages()[0]["text"]
    assert passages()[0]["anchor"] == "proposed"
    assert "suggested" not in cases()[0]
    assert_anchored()
    imported("q.csv")
    assert REFUNDS in passages()[0]["text"]


def test_the_answer_decides_and_not_the_question():
    write("docs/faq.md", "How are heavy parcels sent? People often ask how heavy parcels are sent.")
    imported(sheet("How are heavy parcels sent?,They travel by rail and take a week,"), *PROPOSE)
    assert PARCELS in passages()[0]["text"]


@pytest.mark.parametrize(
    "row",
    [
        "Who founded the shop?,Two sisters from Bergen in a garage,",
        "How long do refunds take?,Within 30 days of the return,",
        "How are heavy parcels sent?,They travel by rail,billing.md",
        "How long do refunds take?,,billing.md",
    ],
)
def test_it_says_when_nothing_fits(row):
    result = imported(sheet(row), *PROPOSE)
    assert [remark["kind"] for remark in result["remarks"]] == ["unsupported"]
    assert not any("text" in passage for passage in passages())


def test_a_rejected_proposal_leaves_the_question_and_does_not_return():
    imported(sheet("How long do refunds take?,Fourteen days,billing.md"), "golden.propose=true")
    with store().editing() as both:
        (case,) = (candidate.case for candidate in both.waiting)
        both.candidates[case.id] = Candidate(case, rejected=True)
    assert golden("anchor", *PROPOSE)["proposed"] == 0
    assert passages() == [{"doc_id": "billing.md"}]


def edit_by_hand(**fields):
    write_jsonl(GOLDEN, [{k: v for k, v in (cases()[0] | fields).items() if v is not None}])


@pytest.fixture
def proposal():
    imported(sheet("How long do refunds take?,Fourteen days,billing.md"), "golden.propose=true")


@pytest.mark.usefixtures("proposal")
@pytest.mark.parametrize("command", [("review", PROPOSE[1]), ("anchor", *PROPOSE)])
class TestAHandEditOutlastsAWaitingProposal:
    def test_of_other_fields(self, command):
        edit_by_hand(reference_answer="Two weeks", owner="billing", provenance=None)
        golden(*command)
        assert cases()[0]["reference_answer"] == "Two weeks"
        assert cases()[0]["owner"] == "billing"
        assert "provenance" not in cases()[0]
        assert "accepted_as" not in cases()[0]
        assert REFUNDS in passages()[0]["text"]

    def test_of_the_passages(self, command):
        edit_by_hand(required_passages=[{"text": PARCELS}])
        golden(*command)
        assert [passage["text"] for passage in passages()] == [PARCELS]
        assert not store().read().waiting


def test_the_reviewer_is_offered_the_runner_up():
    write("docs/faq.md", "Refunds take fourteen days, we are sorry to say.")
    imported(sheet("How long do refunds take?,Fourteen days,"), "golden.propose=true")
    (waiting,) = store().read().waiting
    offered = *waiting.case.required_passages, *waiting.suggested.passages
    assert {passage.doc_id for passage in offered} == {"billing.md", "faq.md"}


@pytest.mark.parametrize(("named", "found"), [(1, 1), (3, 3), (2, 1), (99, 1)])
def test_a_page_narrows_the_search_unless_nothing_on_it_fits(named, found):
    fee = "The fee is nine pounds a night."
    Path("docs/a.pdf").write_bytes(pdf_of(fee, "Dogs are welcome on every deck.", fee))
    row = f"What does it cost?,Nine pounds a night,a.pdf,{named}"
    imported(sheet(row, header="question,answer,document,page"), *PROPOSE)
    assert passages()[0]["page"] == found
    assert passages()[0]["text"] == fee


def test_a_diff_gives_the_page_of_a_passage_in_a_pdf():
    Path("docs/a.pdf").write_bytes(pdf_of("Dogs are welcome.", "The cabin fee is nine pounds."))
    passage = {"text": "The cabin fee is nine pounds."}
    write_jsonl(GOLDEN, [{"id": "a", "question": "cabin fee", "required_passages": [passage]}])
    ragci("baseline")
    ragci("run", "adapter.index.chunk_size=8", "adapter.index.overlap=0", "adapter.query.top_k=1")
    assert "a.pdf, page 2: The cabin fee" in ragci("diff").text


@pytest.mark.parametrize(
    ("quote", "kind", "code"),
    [(REFUNDS, "proposed", 0), ("", "unsupported", 0), ("Made up by the model.", "failed", 2)],
)
def test_a_model_reads_the_named_document_and_its_quote_is_checked(server, quote, kind, code):
    server.reply = lambda request: {"excerpt": 1, "quote": quote}
    source = sheet("Wann kommt mein Geld?,Nach zwei Wochen,billing.md")
    command = "golden", "import", f"golden.source={source}", "golden.propose=model", PROPOSE[1]
    ragci(*command, "dry_run=true", *server.overrides("openai"))
    assert not server.requests
    done = ragci(*command, "format=json", *server.overrides("openai"))
    assert done.code == code
    assert [remark["kind"] for remark in done.json["remarks"]] == [kind]
    assert passages()[0].get("text") == (REFUNDS if kind == "proposed" else None)


@pytest.mark.parametrize("number", [1, 2])
def test_a_quote_that_is_in_several_excerpts_goes_to_the_one_that_the_model_names(server, number):
    quote = "The fee is nine pounds a night."
    write("docs/cabins.md", f"About cabins. {quote}")
    write("docs/kennels.md", f"About kennels. {quote}")
    server.reply = lambda request: {"excerpt": number, "quote": quote}
    source = sheet("What does it cost?,Nine pounds a night,")
    imported(source, "golden.propose=model", PROPOSE[1], *server.overrides("openai"))
    assert passages()[0]["doc_id"] == ["cabins.md", "kennels.md"][number - 1]
