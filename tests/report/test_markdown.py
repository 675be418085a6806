import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ragci.report.markdown import inert, render_markdown
from ragci.report.view import Commands, Paragraph, Table, View
from ragci.text.wording import printable
from tests.report.projects import HOSTILE, hostile_gate

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# What GitLab or GitHub would turn into a mention, a reference, a link, maths or an emoji.
LIVE = re.compile(r"[@#~$&]\w|[!%:]\w|://|www\.")
SPICE = [
    *"`|\\*_~<>[]()!@#/=-+&$:. \n\t",
    "``",
    "&amp;",
    "<b>",
    "1.",
    "a",
    "7",
    "ع",
    "\x1b",
    "www.",
]
texts = st.lists(st.sampled_from(SPICE), min_size=1, max_size=12).map("".join)


def shown(markdown):
    """The text of each heading, paragraph and cell, after checking that it is only text."""
    found = []
    for token in PARSER.parse(markdown):
        if token.type == "inline":
            parts = [part for part in token.children if part.content != "<br>"]
            assert {part.type for part in parts} <= {"text", "code_inline"}
            assert not any(LIVE.search(part.content) for part in parts if part.type == "text")
            found.append("".join(part.content for part in parts))
    return found


def flat(text):
    return printable(" ".join(text.split()))


@given(st.one_of(texts, st.sampled_from(HOSTILE)))
def test_any_text_reads_back_as_it_was_typed(text):
    view = View("Title", "plain", [Table("", ["a", "b"], [[text, "end"]]), Paragraph(text)])
    markdown = render_markdown(view)
    _, _, _, cell, end, *paragraph = shown(markdown)
    assert (cell, end) == (flat(text), "end")
    assert "".join("".join(paragraph).split()) == "".join(flat(text).split())
    assert not re.search(r"^\s*/", markdown, re.MULTILINE)


def test_a_gates_questions_stay_in_their_cells():
    hostile_gate("report=markdown")
    markdown = Path(".ragci/report.md").read_text(encoding="utf-8")
    cells = shown(re.sub(r"(?m)^\*\*(.*)\*\*$", r"\1", markdown))
    for n, text in enumerate(HOSTILE):
        at = cells.index(f"q{n}")
        assert cells[at + 1 : at + 3] == [flat(text), "1.000 -> 0.000"]


def test_a_command_cannot_close_its_fence():
    tokens = PARSER.parse(render_markdown(View("Title", "plain", [Commands(["a\n```\n/close"])])))
    assert [token.content for token in tokens[3:]] == ["a\\n```\\n/close\n"]


@pytest.mark.parametrize("max_bytes", [1000, 4000, 20_000, 65_000])
def test_it_fits_and_says_what_is_left_out(max_bytes):
    table = Table("Worse", ["id", "text"], [[str(n), "字" * 500] for n in range(5000)], short=10)
    markdown = render_markdown(View("Title", "bad", [Paragraph("Why."), table, table]), max_bytes)
    assert len(markdown.encode()) <= max_bytes
    assert markdown.startswith("### ❌ Title\n\nWhy.")
    assert re.search(r"_and 4,9\d\d more_|_Shortened to fit", markdown)
    assert markdown.count("<details>") == markdown.count("</details>")


def test_a_sentence_keeps_its_percentages_and_punctuation_out_of_code():
    assert inert("finds 64% (recall@5), down from 84%.") == "finds 64% (`recall@5`), down from 84%."
    assert inert("see (%v1), 5%.x") == "see (`%v1), 5%.x`"
