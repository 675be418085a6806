"""Renders a view as Markdown that is inert on GitLab and GitHub.

Both hosts look for mentions, references and links after they have parsed the Markdown, so a
backslash doesn't stop them. Only code does: every word that could be live is put in a code span.
"""

import re
from html import escape
from itertools import groupby

from ragci.report.view import Block, Commands, Entries, Entry, Paragraph, Table, Tally, View
from ragci.text.wording import printable, shortened, with_commands

_ICONS = {"plain": "", "good": "✅ ", "warning": "⚠️ ", "bad": "❌ "}
_LIVE = re.compile(
    r"""
      [`*~^$&#@{}|\\]                     # markup, maths, mentions and references
    | [!:]. | %(?![.,;)]*$)               # merge requests, milestones, emoji and URLs
    | <[^\d] | [^-]> | >.                 # HTML
    | \[(?![+-]?\d) | (?<!\d)\] | \]\(    # links and inline diffs, but not an interval
    | (?<![^\W_])_ | _(?![^\W_])          # emphasis, but not min_effect
    | ^/                                  # quick actions
    | (?i:www\.|\bgh-\d) | [A-Z][A-Z\d_]+-\d | (?<![\w.])(?i:[\da-f]{7,})\b   # links by pattern
    """,
    re.VERBOSE,
)
_OPENS_A_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=:](?:[-+=: ]|$)))")
_TEXT = str.maketrans({"<": "&lt;", ">": "&gt;", "[": "\\[", "]": "\\]"})
_LONGEST_CELL, _LONGEST_PARAGRAPH = 200, 2000
_CUT = "_Shortened to fit. The HTML report has everything._"


def render_markdown(view: View, max_bytes: int = 65_000) -> str:
    """At most `max_bytes` of UTF-8. Tables lose rows first, and then the last blocks go."""
    title = f"### {_ICONS[view.tone]}{_paragraph(view.title, 2 * _LONGEST_CELL)}"
    for most_rows in (50, 10, 3):
        parts = [title, *filter(None, (_block(block, most_rows) for block in view.blocks))]
        if len((text := "\n\n".join(parts) + "\n").encode()) <= max_bytes:
            return text
    for kept in range(len(parts), 0, -1):
        if len((text := "\n\n".join([*parts[:kept], _CUT]) + "\n").encode()) <= max_bytes:
            return text
    return ""


def inert(text: str) -> str:
    """One line that shows the text as it is, and does nothing."""
    words, parts = printable(" ".join(text.split())).split(" "), []
    for is_live, run in groupby(words, lambda word: _LIVE.search(word) is not None):
        phrase = " ".join(run)
        # Brackets and punctuation around the words stay outside the code.
        code = phrase.lstrip("(").rstrip(".,;)")
        parts.append(phrase.replace(code, _code(code), 1) if is_live else phrase.translate(_TEXT))
    return " ".join(parts)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    fence, pad = _fence(text, 1), " " if "`" in text else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def _block(block: Block, most_rows: int) -> str:
    match block:
        case Paragraph():
            return (_ICONS["warning"] if block.tone == "warning" else "") + _paragraph(block.text)
        case Tally():
            return f"**{inert(block.text)}**"
        case Commands():
            text = "\n".join(printable(line).replace("\n", "\\n") for line in block.lines)
            return f"{_fence(text, 3)}shell\n{text}\n{_fence(text, 3)}"
        case Table():
            rows = block.rows[: block.short][:most_rows]
            hidden, grid = len(block.rows) + block.left_out - len(rows), _grid(block, rows)
            if not block.aside:
                return _section(block.title, [grid], hidden)
            summary = f"<details><summary>{escape(block.title)}</summary>"
            return f"{summary}\n\n{_section('', [grid], hidden)}\n\n</details>"
        case Entries() if block.short:
            entries = block.entries[: min(block.short, most_rows)]
            hidden = len(block.entries) + block.left_out - len(entries)
            return _section(block.title, [*map(_entry, entries)], hidden)
    return ""


def _section(title: str, body: list[str], hidden: int) -> str:
    heading, rest = title and f"#### {inert(title)}", f"_and {hidden:,} more_" if hidden else ""
    return "\n\n".join(filter(None, [heading, *body, rest]))


def _paragraph(text: str, longest: int = _LONGEST_PARAGRAPH) -> str:
    lines = shortened(text, longest).strip().split("\n")
    return _OPENS_A_BLOCK.sub(r"\1\\", "<br>".join(map(_line, lines)))


def _line(line: str) -> str:
    parts = with_commands(line)
    pieces = [_code(printable(part)) if at % 2 else inert(part) for at, part in enumerate(parts)]
    # The space keeps two code spans apart; only a full stop or the like may touch one.
    return "".join(p if p[0] in ".,;)" else f" {p}" for p in pieces if p).lstrip()


def _grid(table: Table, rows: list[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        texts = (inert(shortened(cell, _LONGEST_CELL)).replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(texts)} |"

    aligned = ["--:" if at in table.numeric else "---" for at in range(len(table.columns))]
    rule = f"| {' | '.join(aligned)} |"
    return "\n".join([line(table.columns), rule, *map(line, rows)])


def _entry(entry: Entry) -> str:
    fields = [_paragraph(f"{label}: {text}", 2 * _LONGEST_CELL) for label, text in entry.fields]
    return "\n- ".join([f"{_paragraph(entry.summary, _LONGEST_CELL)}\n", *fields])
