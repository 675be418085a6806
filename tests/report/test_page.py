"""The HTML report in a headless browser: `.ci/steps/60-browser.sh`."""

from pathlib import Path

import pytest

from ragci.report.html.page import render_html
from ragci.report.view import CURRENT, Chart, Entries, Entry, Point, Series, Table, View
from ragci.text.wording import printable
from tests.report.projects import HOSTILE, dictate, elsewhere, hostile_gate, stretch, write_project
from tests.support import numbers, ragci, scripted_project, write

pytestmark = pytest.mark.slow


def open_all(page):
    page.evaluate("document.querySelectorAll('details').forEach((row) => (row.open = true))")
    page.wait_for_function("() => !document.querySelector('.items > details:not(:has(.body))')")


def cut_gate(*overrides):
    passage = stretch("a", 200, 300)
    write_project({"Cut?": [passage], "Lower?": [passage], "Same?": [passage]})
    dictate({question: [stretch("a", 150, 350)] for question in ("Cut?", "Lower?", "Same?")})
    ragci("baseline")
    dictate(
        {"Cut?": [stretch("a", 140, 240)], "Lower?": [*elsewhere(6), passage], "Same?": [passage]}
    )
    ragci("gate", "report=html", *overrides)


def test_before_and_after_stand_side_by_side_with_the_passage_marked(visit):
    cut_gate()
    page = visit()
    before, after = (page.locator("details[open] .side").nth(at) for at in (0, 1))
    assert before.locator(".chunk mark").text_content() == stretch("a", 200, 300)["text"]
    assert after.locator(".chunk mark").text_content() == stretch("a", 200, 240)["text"]
    assert after.locator(".passage mark").text_content() == stretch("a", 200, 240)["text"]
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    page.locator(".tally button", has_text="ranked too low").click()
    assert page.locator("summary .text").all_text_contents() == ["Lower?"]
    assert page.locator(".side").nth(1).locator(".cut + .chunk .rank").text_content() == "6"


def test_the_interval_is_drawn_against_zero_and_min_effect(visit):
    scripted_project(100)
    ragci("baseline")
    gate = ragci("gate", numbers("miss", range(20)), "report=html", "format=json")
    comparison, page = gate.json["comparisons"][0], visit()
    zero, zone, bar = (
        page.locator(f".track .{n}").bounding_box() for n in ("zero", "zone", "range")
    )
    origin = zero["x"] + zero["width"] / 2
    per_pixel = comparison["ci_low"] / (bar["x"] - origin)
    for box, value in ((bar, comparison["ci_high"]), (zone, -0.02)):
        assert (box["x"] + box["width"] - origin) * per_pixel == pytest.approx(value, abs=0.002)


def test_it_says_why_chunks_are_absent(visit):
    cut_gate("report.html.max_trace_bytes=0")
    assert "a040" not in Path(".ragci/report.html").read_text(encoding="utf-8")
    assert "max_trace_bytes" in visit().locator(".side").first.text_content()
    Path(".ragci/baseline.traces.json").unlink()
    ragci("report")
    before, after = visit().locator(".side").all_text_contents()
    assert "baseline.traces.json is absent" in before
    assert "a040" in after


def test_alternatives_and_thinking_stand_apart_from_the_passage_and_the_answer(visit):
    other = stretch("b", 200, 300)
    write_project({"Where?": [stretch("a", 200, 300) | {"alternatives": [other]}]})
    answer = f"<think>{'hm ' * 2000}</think>right"
    dictate({"Where?": {"chunks": [stretch("b", 150, 350)], "answer": answer}})
    ragci("run", "report=html")
    page = visit()
    page.click("summary")
    assert "found at rank 1" in page.locator(".passage").text_content()
    assert page.locator(".passage mark").all_text_contents() == [other["text"]]
    assert page.locator(".chunk mark").text_content() == other["text"]
    assert page.locator(".side .field .text").text_content() == "right"
    assert not page.locator(".thinking .text").is_visible()


def test_a_click_on_a_stage_of_explains_page_lists_the_questions_lost_there(visit):
    cut_gate()
    ragci("explain", "report=html")
    page = visit()
    page.locator(".losses .row", has_text="ranked high enough").click()
    assert page.locator("summary .text").all_text_contents() == ["Lower?"]


def test_users_text_stays_text(visit):
    hostile_gate("report=html")
    page = visit()
    open_all(page)
    expected = [printable(HOSTILE[n]) for n in sorted(range(len(HOSTILE)), key=str)]
    assert page.locator("summary .text").all_text_contents() == expected
    # An emoji stands before each passage, and is two units long in JavaScript.
    assert page.locator(".side:first-child .chunk mark").all_text_contents() == expected
    assert page.evaluate("window.hacked ?? document.images.length + document.links.length") == 0
    directions = "(texts) => texts.map((text) => getComputedStyle(text).direction)"
    assert page.locator("summary .text").evaluate_all(directions)[-2:] == ["ltr", "rtl"]
    page.fill("input", "عَاصِمة")
    assert page.locator("summary .id").all_text_contents() == ["q9"]


@pytest.mark.parametrize(
    ("scheme", "ink"), [("light", "rgb(27, 32, 40)"), ("dark", "rgb(229, 232, 238)")]
)
def test_it_fits_a_phone_in_both_schemes(visit, scheme, ink):
    hostile_gate("report=html")
    page = visit(viewport={"width": 360, "height": 740}, color_scheme=scheme)
    open_all(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("getComputedStyle(document.body).color") == ink


def test_without_javascript_the_verdict_and_the_worst_questions_still_show(visit):
    scripted_project(20)
    ragci("baseline")
    ragci("gate", numbers("miss", range(10)), "report=html")
    text = visit(java_script_enabled=False).locator("body").inner_text()
    assert "finds 50% of the passages it needs (recall@5), down from 100%" in text
    assert "question 7" in text


def test_10000_questions_make_a_small_document_and_can_all_be_found(visit):
    scripted_project(10_000)
    ragci("baseline")
    ragci(
        "gate",
        numbers("miss", range(9500, 9900)),
        "report=html",
        "report.html.max_trace_bytes=500000",
    )
    assert Path(".ragci/report.html").stat().st_size < 2_000_000
    page = visit()
    assert page.evaluate("document.querySelectorAll('*').length") < 1000
    assert "text of d9500" in page.locator(".side").first.text_content()
    page.click(".more button")
    assert page.locator("[role=status]").text_content() == "225 of 10,000"
    page.fill("input", "QUESTION 8765")
    assert page.locator("summary .id").all_text_contents() == ["q8765"]


def test_charts_and_entries(visit):
    fit = Series("fit", [Point(10**n, 1 - n / 10, 0.9 - n / 10, 1) for n in (1, 2, 3)], True)
    odd = Series("odd", [Point(0, 1), Point(5, float("nan"))])
    charts = [Chart("Fit", "x", "y", series, True) for series in ([fit, odd], [], [odd])]
    entries = Entries("Calls", [Entry(f"call {n}", [("reply", t)]) for n, t in enumerate(HOSTILE)])
    write(".ragci/report.html", "".join(render_html(View("Sweep", "plain", [*charts, entries]), 0)))
    page = visit()
    first, second, third = (dot.bounding_box() for dot in page.locator(".series .dot").all())
    assert second["x"] - first["x"] == pytest.approx(third["x"] - second["x"], abs=1)
    assert first["y"] < second["y"] < third["y"]
    page.fill("input", "hyperlink")
    page.click("summary")
    assert page.locator(".field .text").text_content() == "=HYPERLINK(1+1)"


def sliced_gate():
    """Questions 0 to 2 lose their document, and question 3 falls below k."""
    passage, sources = stretch("a", 200, 300), ["web", "web_archive", "web", "web", "wiki", "wiki"]
    questions = ["Who’s there?", "iPhone كم سعر الهاتف", *(f"Question {n}?" for n in range(2, 6))]
    write_project(dict.fromkeys(questions, (passage,)), strata=lambda n: {"source": sources[n]})
    dictate(dict.fromkeys(questions, (passage,)))
    ragci("baseline")
    replies = [elsewhere(2)] * 3 + [[*elsewhere(6), passage], [passage], [passage]]
    dictate(dict(zip(questions, replies, strict=True)))
    ragci("gate", "report=html")


def ids(page):
    return page.locator("summary .id").all_text_contents()


def test_filters_combine_match_exactly_and_stay_in_the_address(visit):
    sliced_gate()
    page = visit()
    slices = page.locator(".shifts .row bdi").all_text_contents()
    assert slices == ["source=web", "source=web_archive", "source=wiki"]
    page.locator(".shifts .row").first.click()
    assert ids(page) == ["q0", "q2", "q3"]
    causes = page.locator("[aria-label=cause] button")
    assert causes.all_text_contents() == [
        "all3",
        "document not retrieved2",
        "ranked too low1",
    ]
    causes.nth(1).click()
    assert page.locator("[aria-label=source] b").all_text_contents() == ["3", "2", "1", "0"]
    page.locator("summary").nth(1).click()
    page.wait_for_function("() => location.hash.includes('open=q2')")
    page.reload()
    assert ids(page) == ["q0", "q2"]
    assert page.locator("details[open] .id").all_text_contents() == ["q2"]


def test_a_shared_link_lands_on_the_question_that_its_sender_opened(visit):
    sliced_gate()
    page = visit()
    page.locator("summary").nth(2).click()
    page.wait_for_function("() => location.hash")
    page.reload()
    assert page.locator("details[open] .id").all_text_contents() == ["q2"]
    assert page.locator("summary:focus .id").text_content() == "q2"


def test_a_click_on_a_cause_shows_all_its_questions_whatever_was_searched(visit):
    sliced_gate()
    page = visit()
    page.locator("[aria-label=source] button", has_text="wiki").click()
    page.fill("input", "nowhere")
    page.locator(".tally button", has_text="document not retrieved").click()
    assert ids(page) == ["q0", "q1", "q2"]


def test_the_keyboard_reaches_a_chunk_and_opens_and_closes_it(visit):
    sliced_gate()
    page = visit()
    page.locator(".tally button", has_text="ranked too low").press("Enter")
    assert "Question 3?" in page.locator("summary:focus").text_content()
    page.locator("details[open] .chunk").first.wait_for()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    chunk = page.locator(".chunk:focus")
    opened = chunk.bounding_box()["height"]
    page.keyboard.press("Space")
    assert chunk.bounding_box()["height"] < opened


def test_search_covers_passages_chunks_and_either_apostrophe(visit):
    sliced_gate()
    page = visit()
    for words, found in (("who's", 1), ("a045", 6), ("c110", 1), ("nowhere", 0)):
        page.fill("input", words)
        assert len(ids(page)) == found, words


def test_arabic_that_starts_with_a_latin_word_runs_right_to_left(visit):
    sliced_gate()
    assert visit().locator("summary .text[dir=rtl]").all_text_contents() == ["iPhone كم سعر الهاتف"]


@pytest.mark.parametrize("width", [390, 1200])
def test_no_cell_is_cut_or_hidden_in_an_inner_scroll(visit, width):
    rows = [[f"chunk_size={n}", *["0.789 ±0.012"] * 8] for n in range(60)]
    table = Table("Standings", ["", *"abcdefgh"], rows, tuple(range(1, 9)))
    write(".ragci/report.html", "".join(render_html(View("Sweep", "plain", [table]), 0)))
    page = visit(viewport={"width": width, "height": 700})
    assert page.locator("tbody tr:visible").count() == 12
    page.get_by_text("Show all 60 rows").click()
    assert page.locator("tbody tr:visible").count() == 60
    hidden = (
        "(all) => all.map((e) => e.scrollWidth * e.scrollHeight - e.clientWidth * e.clientHeight)"
    )
    assert set(page.locator(".table, td").evaluate_all(hidden)) == {0}


def test_the_current_settings_have_one_colour_in_every_chart(visit):
    others, current = [Series(f"{n}", [Point(n, 1)]) for n in range(9)], Series(CURRENT, [])
    charts = [Chart("", "x", "y", own) for own in ([*others, current], [current, *others])]
    write(".ragci/report.html", "".join(render_html(View("Sweep", "plain", charts), 0)))
    keys = visit().locator(".legend > span", has_text=CURRENT).locator(".key")
    colours = keys.evaluate_all("(all) => all.map((key) => getComputedStyle(key).backgroundColor)")
    assert colours == ["rgb(27, 32, 40)"] * 2
