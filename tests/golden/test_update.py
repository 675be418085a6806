"""Importing a source again, and the sheet that `golden export` writes."""

import csv
import shlex
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragci.golden.merging import short_hash
from ragci.golden.records import Source
from ragci.golden.sheets import read_sheet, sheet_of
from ragci.golden.store import GoldenStore
from ragci.io.files import Root
from ragci.io.tables import table_rows, write_table
from ragci.model.golden_file import case_from_row
from tests.golden.support import (
    CONFIG,
    GOLDEN,
    PARCELS,
    REFUNDS,
    assert_anchored,
    cases,
    golden,
    imported,
    write_documents,
)
from tests.support import ROOT, ragci, read_jsonl, write, write_jsonl

HEADER = ["question", "answer", "quote"]
ROWS = [
    ["When are refnds paid?", "In two weks", REFUNDS],
    ["How do heavy parcels travel?", "By rail", PARCELS],
    ["Where are the settings?", "In /etc/app", CONFIG],
]


def sheet(rows, header=HEADER, name="q.csv"):
    write_documents()
    Path(name).parent.mkdir(exist_ok=True)
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return name


def column(name):
    return [case.get(name) for case in cases()]


def edit_case(at, **fields):
    rows = cases()
    rows[at] |= fields
    write_jsonl(GOLDEN, rows)


def as_released():
    for at in range(len(cases())):
        edit_case(at, provenance={"origin": "imported", "format": "table", "file": "q.csv"})


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("name", ["q.csv", "new/q (1).csv"])
def test_edits_keep_ids_and_gone_rows_stay_until_asked(released, name):
    more = [[f"Question {n}?", "Yes", ""] for n in range(4)]
    imported(sheet(ROWS + more))
    if released:
        as_released()
    ids, before = column("id"), GOLDEN.read_bytes()
    assert imported("q.csv")["updated"] == []
    fixed = ["When are refunds paid?", "In two weeks", REFUNDS]
    sheet([*more, ["Is this new?", "Yes", ""], [*ROWS[1][:2], REFUNDS], fixed], name=name)
    planned = imported(name, "dry_run=true")
    assert GOLDEN.read_bytes() == before
    assert imported(name) == planned
    assert sorted(planned["updated"]) == sorted(ids[:2])
    assert [row["id"] for row in planned["gone"]] == ids[2:3]
    assert column("id")[:-1] == ids
    assert column("question")[0] == fixed[0]
    assert column("reference_answer")[0] == fixed[1]
    assert column("required_passages")[0] == column("required_passages")[1]
    assert column("group")[0] == column("group")[1]
    printed = ragci("golden", "import", f"golden.source={name}").out
    hint = next(line for line in printed.splitlines() if "golden.prune" in line)
    assert ragci(*shlex.split(hint)[1:]).code == 0
    assert column("id")[:-1] == ids[:2] + ids[3:]


def test_a_sheet_that_was_moved_and_mended_is_the_same_source():
    imported(sheet(ROWS[:1]))
    imported(sheet([["When are refunds paid?", *ROWS[0][1:]]], name="new/q.csv"))
    assert column("question") == ["When are refunds paid?"]


def test_a_respelt_stratum_is_taken_and_a_changed_id_is_named():
    header = ["id", "question", "topic"]
    imported(sheet([["a", "When?", "money"]], header))
    (note,) = imported(sheet([["b", "When?", "Money"]], header))["notes"]
    assert "its b is a" in note
    assert column("strata") == [{"topic": "Money"}]


def test_reviewed_work_and_hand_edits_survive():
    imported(sheet(ROWS))
    edit_case(0, reference_answer="Within 14 days", reviewed_at="2026-01-01")
    edit_case(1, reference_answer="By train", strata={"area": "eu"})
    before = cases()
    assert imported("q.csv")["kept"] == []
    assert cases() == before
    sheet([["When are refunds paid?", "Soon", REFUNDS], *ROWS[1:]])
    assert [change["field"] for change in imported("q.csv")["kept"]] == ["reference_answer"]
    assert column("question")[0] == "When are refunds paid?"
    assert column("reference_answer")[:2] == ["Within 14 days", "By train"]
    edit_case(0, reviewed_at=None)
    imported("q.csv")
    assert column("reference_answer")[0] == "Soon"


def test_what_review_did_to_a_released_import_survives():
    imported(sheet(ROWS))
    as_released()
    other = column("required_passages")[1]
    review = {"question": "Refund when?", "required_passages": other, "reference_answer": "Soon"}
    edit_case(0, **review, edited_from=ROWS[0][0], reviewed_at="2026-01-01")
    before = cases()
    assert imported("q.csv")["added"] == 0
    assert cases() == before


def test_a_released_import_that_was_reworded_by_hand_is_known_by_its_id():
    imported(sheet(ROWS))
    as_released()
    edit_case(0, question="How long until I get my money?")
    assert imported("q.csv")["added"] == 0


def test_a_proposal_is_still_a_proposal_after_its_row_is_edited():
    imported(sheet([["When?", "Within fourteen days", ""]]), "golden.propose=true")
    imported(sheet([["When is it?", "Within fourteen days", ""]]))
    (waiting,) = GoldenStore(Root(), str(GOLDEN)).read().waiting
    assert waiting.case.question == "When is it?"
    assert waiting.is_change


def test_a_new_quote_that_is_not_found_waits_beside_the_old_one():
    imported(sheet(ROWS))
    before = column("required_passages")
    sheet([[*ROWS[0][:2], "Money comes back some day."], *ROWS[1:]])
    for _ in range(2):
        assert imported("q.csv")["to_review"] == 1
        assert golden("anchor")["to_review"] == 1
        assert golden("review", "golden.accept_all=true")["to_review"] == 1
        assert column("required_passages") == before
    imported(sheet([[*ROWS[0][:2], PARCELS], *ROWS[1:]]))
    assert column("required_passages")[0] == before[1]
    assert golden("check")["to_review"] == 0


def test_a_waiting_row_enters_once_its_quote_is_mended():
    assert imported(sheet([[*ROWS[0][:2], "Money comes back."]]))["to_review"] == 1
    assert imported(sheet(ROWS[:1]))["added"] == 1
    assert golden("check")["to_review"] == 0


def test_a_corpus_that_comes_later_anchors_the_quotes():
    imported(sheet(ROWS), "corpus.path=null")
    assert imported("q.csv")["questions"] == 3
    assert_anchored()


def test_a_proposed_passage_stays_while_its_row_names_its_document():
    header, row = ["question", "answer", "document"], ["When?", "Within fourteen days"]
    imported(sheet([[*row, "billing"]], header), "golden.propose=true", "golden.accept_all=true")
    imported(sheet([[*row, "docs/billing.md"]], header))
    assert REFUNDS in column("required_passages")[0][0]["text"]
    imported(sheet([[*row, "shipping.md"]], header))
    assert column("required_passages") == [[{"doc_id": "shipping.md"}]]


def test_numbers_that_shift_do_not_move_questions_between_ids():
    imported(sheet([[n, *row] for n, row in enumerate(ROWS)], ["id", *HEADER]))
    before = cases()
    imported(sheet([[n, *row] for n, row in enumerate([["New?", "", ""], *ROWS])], ["id", *HEADER]))
    assert cases()[:3] == before
    assert imported("q.csv")["questions"] == 4


def test_an_id_that_is_used_again_overwrites_nothing():
    imported(sheet([[1, *ROWS[0]]], ["id", *HEADER]))
    result = imported(sheet([[1, *ROWS[1]]], ["id", *HEADER]))
    assert column("question") == [ROWS[0][0], ROWS[1][0]]
    assert [row["id"] for row in result["gone"]] == ["1"]


def test_the_topics_that_a_hint_asks_for_fill_in_the_questions():
    assert "golden.topics" in imported(write("qrels.txt", "51 0 a 2\n"))["notes"][0]
    imported("qrels.txt", f"golden.topics={write('topics.txt', '51 Airbus subsidies')}")
    assert column("question") == ["Airbus subsidies"]


def test_another_question_from_the_same_template_is_not_an_edit():
    imported(
        sheet(
            [
                ["What was the revenue in 2022?", "4", ""],
                ["What is the adult fare to Oban?", "", ""],
            ]
        )
    )
    rows = [["What was the revenue in 2023?", "5", ""], ["What is the adult fare to Mull?", "", ""]]
    assert imported(sheet(rows))["added"] == 2


def test_questions_whose_short_hashes_collide_are_not_taken_for_each_other():
    one, other = "When is refund 5136 paid?", "How does parcel 5928 travel?"
    assert short_hash(one) == short_hash(other)
    imported(sheet([[one, "Soon", ""]]))
    assert imported(sheet([[other, "By rail", ""]]))["added"] == 1


def test_a_file_of_the_same_name_elsewhere_is_another_source():
    imported(sheet([[1, *ROWS[0]]], ["id", *HEADER], "a/q.csv"))
    result = imported(sheet([[1, *ROWS[1]]], ["id", *HEADER], "b/q.csv"), "golden.prune=true")
    assert result["questions"] == 2


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_an_export_comes_back_unchanged(name):
    imported(sheet([*ROWS, ["=1+1", "007", ""], ["'@x", "-5", ""]]))
    edit_case(0, reviewed_at="2026-01-01", history=[{"role": "user", "content": "Hi\nuser: ho"}])
    edit_case(1, inputs={"tenant": 7}, must_contain=["a", "b"], strata={"Id": 1, "area": "eu"})
    before = cases()
    assert golden("export", f"golden.out={name}")["questions"] == 5
    assert imported(name)["present"] == 5
    assert cases() == before
    GOLDEN.unlink()
    imported(name)
    assert cases() == before
    if name.endswith("csv"):
        assert '"\'=1+1","\'007"' in Path(name).read_text(encoding="utf-8")
    else:
        assert openpyxl.load_workbook(name).active["B5"].data_type == "s"


def test_an_exported_sheet_can_be_edited_again_and_again():
    imported(sheet(ROWS))
    edit_case(0, reviewed_at="2026-01-01")
    golden("export", "golden.out=out.xlsx")
    edit_case(2, reference_answer="Changed since")
    book = openpyxl.load_workbook("out.xlsx")
    book.active.append([None, "Typed in?", "Yes"])
    for answer, quote in [("First", PARCELS), ("Second", CONFIG), (ROWS[0][1], REFUNDS)]:
        book.active["C2"], book.active["E2"], book.active["D2"] = answer, quote, None
        book.save("out.xlsx")
        if answer == "First":
            assert "Import it first" in ragci("golden", "export", "golden.out=out.xlsx").text
        imported("out.xlsx")
        assert column("reference_answer") == [answer, "By rail", "Changed since", "Yes"]
        assert column("required_passages")[0][0]["text"] == quote
        assert_anchored()
    golden("export", "golden.out=out.xlsx")


def test_alternatives_and_rules_are_edited_in_a_sheet():
    def texts():
        (passage,) = cases()[0]["required_passages"]
        return [each["text"] for each in (passage, *passage.get("alternatives", ()))]

    imported(sheet([[*ROWS[0][:2], f"{REFUNDS}\nOR\n{PARCELS}", "yes"]], [*HEADER, "must pass"]))
    golden("export", "golden.out=out.csv")
    assert imported("out.csv")["updated"] == []
    exported = Path("out.csv").read_text(encoding="utf-8-sig")
    write("out.csv", exported.replace(PARCELS, CONFIG).replace('"yes"', '""'))
    imported("out.csv")
    assert texts() == [REFUNDS, CONFIG]
    assert "must_pass" not in cases()[0]


def test_alternatives_that_were_added_outlast_an_edit_of_the_row():
    imported(sheet([[*ROWS[0], ""]], [*HEADER, "quote 2"]))
    (passage,) = cases()[0]["required_passages"]
    edit_case(0, required_passages=[passage | {"alternatives": [{"text": PARCELS}]}])
    imported(sheet([[*ROWS[0], CONFIG]], [*HEADER, "quote 2"]))
    first, second = cases()[0]["required_passages"]
    assert first["alternatives"][0]["text"] == PARCELS
    assert second["text"] == CONFIG


def test_the_sample_sheet_gives_the_sample_golden_set():
    imported(ROOT / "tests/formats/v1/sheet.csv")
    assert cases() == read_jsonl(ROOT / "tests/formats/v1/golden.jsonl")
    assert imported(ROOT / "tests/formats/v1/sheet.csv")["updated"] == []


def test_an_export_overwrites_no_other_file():
    imported(sheet(ROWS))
    assert ragci("golden", "export", "golden.out=q.csv").code == 64
    assert ragci("golden", "export", f"golden.out={write('x.csv', '')}").code == 0


PIECES = [*"a7=+-'\" \t\r\n\0\x1b\x85|,[]{}é😀", "user: ", "_x000D_", "<<<<<<< ", "#N/A", "null"]
PIECES += ["\nOR\n", "a.md OR b.md"]
TEXT = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)
WORDS = TEXT.filter(str.strip)
PASSAGE = st.fixed_dictionaries({"doc_id": WORDS}, optional={"text": WORDS, "mine": TEXT})
CASES = st.fixed_dictionaries(
    {"id": WORDS, "question": WORDS},
    optional={
        "reference_answer": TEXT,
        "group": TEXT,
        "must_pass": st.booleans(),
        "forbidden_documents": st.lists(WORDS, max_size=2),
        "accepted_answers": st.lists(WORDS, min_size=1, max_size=2),
        "history": st.lists(
            st.fixed_dictionaries({"role": st.just("user"), "content": WORDS}), min_size=1
        ),
        "strata": st.dictionaries(st.sampled_from(["id", "A b", "x"]), TEXT | st.integers(0, 9)),
        "required_passages": st.lists(
            st.fixed_dictionaries(
                {"doc_id": WORDS},
                optional={"text": WORDS, "alternatives": st.lists(PASSAGE, max_size=2)},
            )
            | PASSAGE,
            max_size=2,
        ),
    },
)


@settings(max_examples=60)
@given(CASES, st.sampled_from(["s.csv"] * 3 + ["s.xlsx"]))
def test_any_case_comes_back_from_a_sheet(row, name):
    case = case_from_row("", row)
    write_table(Path(name), sheet_of([case]))
    source = Source(name, "sheet")
    read_sheet(source, list(table_rows(Path(name), ["question", "ragci"])))
    assert [own for _, own in source.cases] == [case]
