"""The pages of `golden review` and `judge label`, in a headless browser."""

# ruff: noqa: F811

import shlex
from pathlib import Path

import pytest

from tests.golden.support import (
    MISQUOTED,
    PARCELS,
    assert_anchored,
    cases,
    write_documents,
    write_suggestions,
)
from tests.report.browser import download
from tests.report.conftest import browser, visit  # noqa: F401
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
    return enter(visit(**options))


def enter(page, name="Ana"):
    page.clock.install()
    page.fill("#name", name)
    page.keyboard.press("Enter")
    return page


def save_and_apply(page, code=0):
    download(page, "#save")
    done = ragci(*shlex.split(page.locator(".commands").text_content())[1:])
    assert done.code == code, done.text
    return done.out


def press(page, *keys):
    """At a reader's pace."""
    for key in keys:
        page.clock.fast_forward(1000)
        page.keyboard.press(key)


def test_a_whole_review_by_keyboard_that_outlasts_a_reload(visit):
    page = review_page(
        visit,
        {"question": "Drop me?", "required_passages": [{"text": PARCELS}]},
        {
            "question": "By air?",
            "required_passages": [{"text": MISQUOTED}],
        },
        {"question": "Cards?"},
        {"question": "Later?"},
    )
    press(page, "a", "u", "r", "a")
    assert page.locator("#progress").text_content() == "1 of 4 decided"
    press(page, "1", "a", "e", "End")
    page.keyboard.type(" Really?")
    page.reload()
    enter(page)
    press(page, "/")
    page.keyboard.type("TAKE  card")
    press(page, "Enter", "Escape", "w", "p", "a")
    assert "Accepted 2 and rejected 1; 1 still to review" in save_and_apply(page)
    assert [case["question"] for case in cases()] == ["By air?", "Cards? Really?"]
    assert cases()[1]["required_passages"][0]["text"] == "We take cards."
    assert_anchored()


def test_nothing_is_decided_unseen_or_for_someone_else(visit):
    rows = [{"question": f"Q{n}?", "required_passages": [{"text": PARCELS}]} for n in range(4)]
    page = review_page(visit, *rows)
    for field in ("#document", "#text"):
        page.clock.fast_forward(1000)
        page.focus(field)
        page.keyboard.type("Harvard")
    assert page.locator("#progress").text_content() == "0 of 4 decided"
    page.clock.fast_forward(1000)
    page.dblclick("[data-key=a]")
    page.clock.fast_forward(1000)
    page.keyboard.type("aa")
    assert page.locator("#progress").text_content() == "2 of 4 decided"
    with page.expect_navigation():
        page.click("#leave")
    assert enter(page, "Ben").locator("#progress").text_content() == "0 of 4 decided"
    assert page.locator(".commands").text_content().endswith("-Ben.json")


def test_a_second_pick_asks_what_it_is_and_keeps_the_decision(visit):
    write("docs/wide.md", "A table may have 64 columns at most, however wide they are.")
    old = "A table may have 32 columns at most, however wide they are."
    row = {"question": "Columns?", "reference_answer": "32", "required_passages": [{"text": old}]}
    page = review_page(visit, row)
    press(page, "1", "a")
    assert "no passage has: 32" in page.locator("dialog").text_content()
    press(page, "1", "Control+a", "6", "4", "Escape", "a", "/")
    page.keyboard.type("cards")
    press(page, "Enter", "Escape", "w", "p", "1")
    assert "Accepted 1" in save_and_apply(page)
    (case,) = cases()
    (passage,) = case["required_passages"]
    assert case["reference_answer"] == "64"
    assert passage["alternatives"][0]["text"] == "We take cards."


def test_search_ignores_marks_hamza_and_digits_and_owns_up_to_absent_documents(visit):
    write("docs/ar.md", "قَالَ إِنَّ السِّعْرَ ٣٢ جنيهًا.")
    write("docs/large.md", "Zebras. " * 500)
    page = review_page(visit, {"question": "?"}, overrides=["report.html.max_trace_bytes=2000"])
    page.fill("#find", "ان السعر 32")
    press(page, "Enter")
    assert page.locator("#text mark").text_content() == "إِنَّ السِّعْرَ ٣٢"
    page.fill("#find", "zebras")
    press(page, "Enter")
    assert "no room for 1 more" in page.locator("#selection").text_content()


def test_a_mouse_selection_counts_code_points(visit):
    row = {"question": "Fare?", "required_passages": [{"doc_id": "ferry"}]}
    page = review_page(visit, row, overrides=["corpus.path=corpus.jsonl"])
    left, right, y = page.evaluate(WHERE, words := "ferry costs 𝟜 pounds")
    page.mouse.move(right - 1, y)
    page.mouse.down()
    page.mouse.move(left + 1, y, steps=4)
    page.mouse.up()
    page.click("#use")
    press(page, "2")
    assert page.locator("#text mark").text_content() == words
    press(page, "a")
    save_and_apply(page)
    place = {"char_start": FERRY.index(words), "char_end": FERRY.index(words) + len(words)}
    assert cases()[0]["required_passages"] == [{"doc_id": "ferry", "text": words} | place]
    # Applying repairs offsets, so the file itself must be right too.
    assert f'"char_start": {FERRY.index(words)},' in next(Path().glob("review-*")).read_text(
        "utf-8"
    )


def test_what_production_gave_enters_only_when_it_is_picked(visit):
    write_documents()
    write_suggestions()
    ragci("golden", "review", "golden.source=tests/golden.jsonl", "report=html")
    press(page := enter(visit()), "1", "c", "a", "a")
    save_and_apply(page)
    picked, untouched = cases()
    assert picked["reference_answer"] == "By rail"
    assert picked["required_passages"][0]["text"] == PARCELS
    assert untouched.keys() == {"id", "question", "reviewed_at", "reviewed_by"}


def test_text_stays_text_and_runs_right_to_left_on_a_phone(visit):
    history = [{"role": "user", "content": text} for text in HOSTILE]
    row = {"question": "iPhone كم سعر الهاتف", "reference_answer": HOSTILE[0], "history": history}
    row["required_passages"] = [{"text": PARCELS}]
    page = review_page(visit, row, viewport={"width": 390, "height": 740})
    assert page.locator("textarea[dir=rtl]").input_value() == row["question"]
    assert page.locator(".field .text").first.text_content() == HOSTILE[0]
    assert page.evaluate("window.hacked") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.click("text=Show")
    assert 0 < page.locator("#text mark").bounding_box()["y"] < 740
    page.clock.fast_forward(1000)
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
    page, keys = enter(visit()), []
    assert "Which answer serves the person" in page.locator("#item").text_content()
    assert page.locator("#next").is_disabled()
    for _ in rows:
        keys.append(
            "a" if page.locator("#item > .field .text").nth(-2).text_content() == "good" else "b"
        )
        press(page, keys[-1])
    assert set(keys) == {"a", "b"}
    assert "6 of 6 answers labelled" in save_and_apply(page)
    assert {row["human"] for row in read_jsonl(labels)} == {"A"}
    press(page, "t")
    assert "5 had been applied already; 1 conflict" in save_and_apply(page, 2)
