import random
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from ragci.contract import Document
from ragci.golden.anchoring import anchor
from ragci.model.case import Case, Passage
from ragci.model.golden_file import read_golden
from tests.golden.support import (
    PARCELS,
    REFUNDS,
    assert_anchored,
    golden,
    imported,
    passages,
    write_documents,
)
from tests.support import DATA, needs_data, ragci, write, write_jsonl


def quoting(*quotes):
    return write_jsonl(
        "q.jsonl", [{"question": f"Q{n}?", "quote": q} for n, q in enumerate(quotes)]
    )


def test_exact_then_whitespace_then_approximate_then_review():
    write_documents()
    quotes = (
        REFUNDS,
        PARCELS.replace(" ", "\n "),
        REFUNDS.replace("your", "the"),
        PARCELS[:25] + "fly.",
    )
    result = imported(quoting(*quotes))
    assert result["passages"] == {"exact": 1, "whitespace": 1, "approximate": 1, "unplaced": 1}
    assert [passage.get("anchor") for passage in passages()] == [None, None, "approximate"]
    assert_anchored()


def test_a_cleaned_quote_and_its_alternative_are_anchored():
    text = "## Fees\n\nCancel from the [billing page](https://a.b/c) at least **seven days** ahead."
    other = Passage(text="write to the clerk")
    label = Passage(
        text="cancel from the billing page at least seven days ahead.", alternatives=(other,)
    )
    corpus = [Document("a.md", text), Document("b.md", "Or WRITE to the Clerk.")]
    [case] = anchor([Case("q", "?", (label,))], corpus, fresh=True).cases
    [passage] = case.candidate.case.required_passages
    assert (passage.doc_id, passage.text) == ("a.md", text[9:])
    assert passage.alternatives == (Passage("b.md", 3, 21, "WRITE to the Clerk"),)


def test_a_quote_with_another_number_is_not_guessed():
    write("docs/a.md", "In 2021 the company earned 45 million dollars from its shops.")
    quote = "In 2022 the company earned 45 million dollars from its shops."
    assert imported(quoting(quote), "corpus.path=docs")["to_review"] == 1


def test_a_quote_that_occurs_five_times_says_so_and_any_copy_counts():
    write("docs/a.md", "".join(f"Part {n}. {REFUNDS}\n\n" for n in range(5)))
    (remark,) = imported(quoting(REFUNDS), "corpus.path=docs")["remarks"]
    assert "occurs 5 times" in remark["detail"] and "char_start" not in passages()[0]
    chunk = {"doc_id": "a.md", "text": f"Part 3. {REFUNDS}"}
    write_jsonl("replay.jsonl", [{"id": remark["id"], "chunks": [chunk]}])
    done = ragci("run", "adapter.path=replay.jsonl", "corpus.path=docs", "format=json")
    assert done.json["metrics"]["recall@5"]["mean"] == 1


def test_anchors_follow_edits_and_renames_and_an_edited_passage_waits():
    write_documents()
    imported(quoting(REFUNDS, PARCELS))
    Path("docs/billing.md").unlink()
    write("docs/money/new.md", f"A longer opening than before. {REFUNDS}")
    assert golden("anchor")["renamed"] == {"billing.md": "money/new.md"}
    assert_anchored()
    write("docs/shipping.md", PARCELS.replace("a week", "a month"))
    assert [remark["id"] for remark in golden("check")["stale"]] != []
    assert (golden("anchor")["to_review"], passages()[1]["text"]) == (1, PARCELS)


def test_check_finds_each_kind_of_problem():
    write_documents()
    write("docs/unasked.md", "Nobody asks about this page.")
    asked = {
        "copy": "Refunds reach your card within how many days?",
        "one": "How soon do I get my money back from the shop after a return?",
        "same": "how soon do I get my money back from the shop after a return",
        "near": "How soon do I get all my money back from the shop after a return?",
    }
    rows = [{"id": i, "question": q, "quote": REFUNDS, "team": "a"} for i, q in asked.items()]
    rows[0]["question"] = "Refunds reach your card within fourteen what?"
    imported(write_jsonl("q.jsonl", rows))
    found = golden("check")
    assert (found["duplicates"], found["near_duplicates"]) == ([["one", "same"]], [[*asked][1:]])
    assert [remark["id"] for remark in found["copying"]] == ["copy"]
    assert {gap["doc_id"] for gap in found["coverage"]["gaps"]} == {"shipping.md", "unasked.md"}
    assert [(s["slice"], s["can_block"]) for s in found["thin_strata"]] == [("team=a", False)]


AWKWARD = "ab cd.\n\u00ad\u0301ﬁİß北京م"


@given(st.text(AWKWARD, max_size=200), st.text(AWKWARD, max_size=4), st.integers(0, 60))
def test_whatever_is_placed_or_suggested_is_really_there(text, noise, at):
    quote = text[at : at + 30] + noise + text[at + 31 : at + 90] + "."
    case = Case("q", "Q?", (Passage(text=quote),))
    (placed,) = anchor([case], [Document("d", text)], fresh=True).cases[0].placed.values()
    for found in (placed.passage, *placed.suggestions):
        assert found.char_start is None or text[found.char_start : found.char_end] == found.text


@needs_data
def test_after_random_edits_every_untouched_passage_is_found_on_its_own_text():
    cases, rng, documents = read_golden(DATA / "chroma/golden.jsonl"), random.Random(0), []
    for path in sorted((DATA / "chroma/corpora").iterdir()):
        text = path.read_text(encoding="utf-8")
        spans = [p for case in cases for p in case.required_passages if p.doc_id == path.name]
        for at in sorted(rng.sample(range(len(text)), 200), reverse=True):
            if not any(p.char_start - 40 <= at <= p.char_end for p in spans):
                text = text[:at] + "new text " * rng.randrange(30) + text[at + rng.randrange(40) :]
        documents.append(Document(f"moved/{path.name}", text))
    texts = {document.doc_id: document.text for document in documents}
    for anchored in anchor(cases, documents, fresh=False).cases:
        pairs = zip(anchored.before.required_passages, anchored.placed.values(), strict=True)
        for old, placed in pairs:
            new = placed.passage
            assert texts[f"moved/{old.doc_id}"][new.char_start : new.char_end] == old.text
