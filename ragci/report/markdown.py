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
_LONGEST_CELL = 200
_LONGEST_PARAGRAPH = 2000
_CUT = "_Shortened to fit. The HTML report has everything._"


def render_markdown(view: View, max_bytes: int = 65_000) -> str:
    """At most `max_bytes` of UTF-8. Tables lose rows first, and then the last blocks go."""
    title = f"### {_ICONS[view.tone]}{_paragraph(view.title, 2 * _LONGEST_CELL)}"
    for most_rows in (50, 10, 3):
        parts = [title, *filter(None, (_block(block, most_rows) for block in view.blocks))]
        if _size(parts) <= max_bytes:
            return _joined(parts)
    while parts and _size([*parts, _CUT]) > max_bytes:
        parts.pop()
    return _joined([*parts, _CUT]) if parts else ""


def _joined(parts: list[str]) -> str:
    return "\n\n".join(parts) + "\n"


def _size(parts: list[str]) -> int:
    return len(_joined(parts).encode())


def inert(text: str) -> str:
    """One line that shows the text as it is, and does nothing."""
    words = printable(" ".join(text.split())).split(" ")
    parts = []
    for is_live, run in groupby(words, lambda word: _LIVE.search(word) is not None):
        phrase = " ".join(run)
        if is_live:
            # Brackets and punctuation around the words stay outside the code.
            code = phrase.lstrip("(").rstrip(".,;)")
            parts.append(phrase.replace(code, _code(code), 1))
        else:
            parts.append(phrase.translate(_TEXT))
    return " ".join(parts)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    fence = _fence(text, 1)
    pad = " " if "`" in text else ""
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
            return _table(block, block.rows[:most_rows])
        case Entries() if block.short:
            entries = block.entries[: min(block.short, most_rows)]
            rest = _rest(len(block.entries) + block.left_out - len(entries))
            return "\n\n".join([f"#### {inert(block.title)}", *map(_entry, entries), *rest])
    return ""


def _table(table: Table, rows: list[list[str]]) -> str:
    rest = _rest(len(table.rows) + table.left_out - len(rows))
    if table.aside:
        return _folded(table.title, _grid(table, rows), *rest)
    parts = [f"#### {inert(table.title)}"] if table.title else []
    shown = rows[: table.short]
    parts.append(_grid(table, shown))
    if others := rows[len(shown) :]:
        parts.append(_folded(f"{len(others)} more", _grid(table, others)))
    return "\n\n".join([*parts, *rest])


def _folded(summary: str, *parts: str) -> str:
    return "\n\n".join([f"<details><summary>{escape(summary)}</summary>", *parts, "</details>"])


def _rest(hidden: int) -> list[str]:
    return [f"_and {hidden:,} more_"] if hidden else []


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
