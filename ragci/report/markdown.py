"""Renders a view as Markdown that is inert on GitLab and GitHub.

Both hosts look for mentions, references and links after they have parsed the Markdown, so a
backslash doesn't stop them. Only code does: every word that could be live is put in a code span.
"""

import re
from html import escape
from itertools import groupby

from ragci.report.view import Block, Commands, Entries, Paragraph, Table, Tally, View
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
_MOST_ROWS, _LONGEST_CELL, _LONGEST_PARAGRAPH = 50, 200, 2000
_CUT = "_Shortened to fit. The HTML report has everything._"


def render_markdown(view: View, max_bytes: int = 65_000) -> str:
    """At most `max_bytes` of UTF-8. Tables lose rows first, and then the last blocks go."""
    title = f"### {_ICONS[view.tone]}{_line(shortened(view.title, 2 * _LONGEST_CELL))}"
    for most_rows in (_MOST_ROWS, 10, 3):
        parts = [title, *filter(None, (_block(block, most_rows) for block in view.blocks))]
        if _size(parts) <= max_bytes:
            return _joined(parts)
    while parts and _size([*parts, _CUT]) > max_bytes:
        parts.pop()
    return _joined([*parts, _CUT]) if parts else ""


def inert(text: str) -> str:
    """One line that shows the text as it is, and does nothing."""
    words = printable(" ".join(text.split())).split(" ")
    return " ".join(
        _code_in_a_sentence(" ".join(run)) if is_live else _escaped(" ".join(run))
        for is_live, run in groupby(words, lambda word: _LIVE.search(word) is not None)
    )


def _escaped(text: str) -> str:
    return text.replace("<", "&lt;").replace(">", "&gt;").replace("[", "\\[").replace("]", "\\]")


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    fence, pad = _fence(text, 1), " " if "`" in text else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def _code_in_a_sentence(text: str) -> str:
    """Brackets and punctuation around the words stay outside the code."""
    code = text.lstrip("(").rstrip(".,;)")
    before, _, after = text.partition(code)
    return f"{before}{_code(code)}{after}"


def _joined(parts: list[str]) -> str:
    return "\n\n".join(parts) + "\n"


def _size(parts: list[str]) -> int:
    return len(_joined(parts).encode())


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
            return _table(block, most_rows)
        case Entries() if block.short:
            return _entries(block, min(block.short, most_rows))
    return ""


def _paragraph(text: str) -> str:
    lines = shortened(text, _LONGEST_PARAGRAPH).strip().split("\n")
    return _OPENS_A_BLOCK.sub(r"\1\\", "<br>".join(map(_line, lines)))


def _line(line: str) -> str:
    parts = with_commands(line)
    pieces = [_code(printable(part)) if at % 2 else inert(part) for at, part in enumerate(parts)]
    # The space keeps two code spans apart; only a full stop or the like may touch one.
    return "".join(p if p[0] in ".,;)" else f" {p}" for p in pieces if p).lstrip()


def _cell(text: str) -> str:
    return inert(shortened(text, _LONGEST_CELL)).replace("|", "\\|")


def _table(table: Table, most_rows: int) -> str:
    def grid(rows: list[list[str]]) -> str:
        aligned = ["--:" if at in table.numeric else "---" for at in range(len(table.columns))]
        lines = [map(_cell, table.columns), aligned, *(map(_cell, row) for row in rows)]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)

    kept = table.rows[:most_rows]
    shown, folded = kept[: table.short], kept[table.short :] if table.short else []
    rest = _rest(len(table.rows) + table.left_out - len(kept))
    if table.aside:
        summary = f"<details><summary>{escape(table.title)}</summary>"
        return "\n\n".join([summary, grid(kept), *rest, "</details>"])
    parts = [f"#### {inert(table.title)}"] if table.title else []
    parts.append(grid(shown))
    if folded:
        parts += [f"<details><summary>{len(folded)} more</summary>", grid(folded), "</details>"]
    return "\n\n".join(parts + rest)


def _entries(block: Entries, most: int) -> str:
    parts = [f"#### {inert(block.title)}"]
    for entry in block.entries[:most]:
        fields = (
            f"- {_paragraph(f'{label}: {shortened(text, 2 * _LONGEST_CELL)}')}"
            for label, text in entry.fields
        )
        parts += [_paragraph(shortened(entry.summary, _LONGEST_CELL)), "\n".join(fields)]
    return "\n\n".join(parts + _rest(len(block.entries) + block.left_out - most))


def _rest(hidden: int) -> list[str]:
    return [f"_and {hidden:,} more_"] if hidden > 0 else []
