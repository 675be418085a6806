"""The pages of `golden review` and `judge label`, in a headless browser."""

import shlex
from pathlib import Path

import pytest

from ragci.golden.suggested import Suggested, with_suggestions
from ragci.model.case import Case, Passage
from ragci.model.golden_file import write_golden
from tests.golden.support import PARCELS, assert_anchored, cases, write_documents
from tests.report.browser import download
from tests.report.projects import HOSTILE
from tests.support import ragci, read_jsonl, write, write_jsonl

pytestmark = pytest.mark.slow
FERRY = (
    "😀 Fares 𝒜\r\n\x07The 😀 ferry costs 𝟜 pounds. It leaves at nine.\nيغادر القارب في التاسعة.\n"
)
WHERE = """(words) => {
  const node = [...document.querySelectorAll("#text .text")].find((line) => line.textContent.includes(words)).firstChild;
  const range = new Range(), at = node.data.indexOf(words);
  range.setStart(node, at);
  range.setEnd(node, at + words.length);
  const { left, right, top, height } = range.getBoundingClientRect();
  return [left, right, top + height / 2];
}"""  # noqa: E501


def review_page(visit, *rows, **options):
    write_documents()
    write_jsonl("corpus.jsonl", [{"doc_id": "ferry", "text": FERRY}])
    numbered = [{"id": f"q{n}"} | row for n, row in enumerate(rows)]
    source = f"golden.source={write_jsonl('new.jsonl', numbered)}"
    done = ragci("golden", "review", source, "report=html", *options.pop("overrides", ()))
    assert done.code == 0, done.text
    return visit(**options)


def save_and_apply(page):
    download(page, "#save")
    done = ragci(*shlex.split(page.locator(".commands").text_content())[1:])
    assert done.code == 0, done.text
    return done.out


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_a_whole_review_by_keyboard_that_outlasts_a_reload(visit):
    page = review_page(
        visit,
        {"question": "Drop me?", "required_passages": [{"text": PARCELS}]},
        {"question": "By air?", "required_passages": [{"text": PARCELS[:32] + "go by air."}]},
        {"question": "Cards?"},
        {"question": "Later?"},
    )
    press(page, "a", "u", "r", "a")
    assert page.locator("#progress").text_content() == "1 of 4 decided"
    press(page, "1", "a", "e", "End")
    page.keyboard.type(" Really?")
    page.reload()
    press(page, "/")
    page.keyboard.type("TAKE  card")
    press(page, "Enter", "Escape", "w", "p", "a")
    assert "Accepted 2 and rejected 1; 1 still to review" in save_and_apply(page)
    assert [case["question"] for case in cases()] == ["By air?", "Cards? Really?"]
    assert cases()[1]["required_passages"][0]["text"] == "We take cards."
    assert_anchored()


def test_a_mouse_selection_counts_code_points(visit):
    row = {"question": "Fare?", "required_passages": [{"doc_id": "ferry"}]}
    page = review_page(visit, row, overrides=["corpus.path=corpus.jsonl"])
    left, right, y = page.evaluate(WHERE, words := "ferry costs 𝟜 pounds")
    page.mouse.move(right - 1, y)
    page.mouse.down()
    page.mouse.move(left + 1, y, steps=4)
    page.mouse.up()
    page.click("#use")
    assert page.locator("#text mark").text_content() == words
    page.click("text=Accept >> visible=true >> nth=-1")
    save_and_apply(page)
    place = {"char_start": FERRY.index(words), "char_end": FERRY.index(words) + len(words)}
    assert cases()[0]["required_passages"] == [{"doc_id": "ferry", "text": words} | place]
    # Applying repairs offsets, so the file itself must be right too.
    assert f'"char_start": {FERRY.index(words)},' in next(Path().glob("review-*")).read_text(
        "utf-8"
    )


def test_what_production_gave_enters_only_when_it_is_picked(visit):
    write_documents()
    offered = Suggested((Passage("shipping.md", text=PARCELS),), "By rail", "From production")
    write_golden(Path("tests/golden.jsonl"), [with_suggestions(Case(q, q), offered) for q in "AB"])
    ragci("golden", "review", "golden.source=tests/golden.jsonl", "report=html")
    press(page := visit(), "1", "c", "a", "a")
    save_and_apply(page)
    picked, untouched = cases()
    assert picked["reference_answer"] == "By rail"
    assert picked["required_passages"][0]["text"] == PARCELS
    assert untouched.keys() == {"id", "question", "reviewed_at"}


def test_text_stays_text_and_runs_right_to_left_on_a_phone(visit):
    history = [{"role": "user", "content": text} for text in HOSTILE]
    row = {"question": "iPhone كم سعر الهاتف", "reference_answer": HOSTILE[0], "history": history}
    page = review_page(visit, row, viewport={"width": 390, "height": 740})
    assert page.locator("textarea[dir=rtl]").input_value() == row["question"]
    assert page.locator(".field .text").first.text_content() == HOSTILE[0]
    assert page.evaluate("window.hacked") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.locator("body").dispatch_event("keydown", {"key": "ش", "code": "KeyA"})
    assert page.locator("#progress").text_content() == "1 of 1 decided"


def test_grades_go_in_order_and_reach_the_answer_that_was_shown(visit):
    rows = [
        {"id": f"q{n}", "question": "Q?", "answer": "good", "answer_b": "bad", "judge": "B"}
        for n in range(6)
    ]
    labels = write_jsonl("labels.jsonl", rows)
    write("ragci.yaml", f"calibrate: {{labels: {labels}}}")
    ragci("judge", "label", "judge=pairwise", "report=html")
    page, keys = visit(), []
    assert page.locator("#next").is_disabled()
    for _ in rows:
        keys.append("a" if page.locator(".field .text").nth(-2).text_content() == "good" else "b")
        press(page, keys[-1])
        page.reload()
    assert set(keys) == {"a", "b"}
    assert "6 of 6 answers labelled" in save_and_apply(page)
    assert {row["human"] for row in read_jsonl(labels)} == {"A"}
    press(page, "t")
    assert "5 had been applied already; 1 conflict" in save_and_apply(page)
