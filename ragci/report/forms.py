"""What the pages of `golden review` and `judge label` share: the way out, and the way back."""

import getpass
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ragci.record import Record
from ragci.report.view import Block, Commands, Ending, Entries, Entry, Form, Paragraph, View
from ragci.text.wording import count

CommandLine = Callable[..., str]
"""Turns overrides into the line to type."""
_CONFLICTS_SHOWN = 10


class Conflict(Record, frozen=True):
    """A decision that was not applied."""

    file: str
    id: str
    question: str
    decision: str
    reason: str
    can_overrule: bool = True
    differences: list[tuple[str, str]] = []
    """Each field that differs, on either side, with a heading."""


@dataclass
class Applied:
    """What came of applying the files that people saved from a page."""

    decisions: list[str] = field(default_factory=list)
    """What each one that changed something decided."""
    repeated: int = 0
    """Decisions that were in force already."""
    conflicts: list[Conflict] = field(default_factory=list)

    @property
    def status(self) -> Ending:
        return "untrustworthy" if self.conflicts else "ok"


def user_name() -> str:
    """Who decides in a terminal."""
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return "someone at a terminal"


def form_view(form: Form, page: str, before: Sequence[Block]) -> View:
    advice = (
        f"Send {page} to the person who knows the answers. It opens in any browser, with no "
        "network, and holds the text that it shows. Apply the file that they send back with:"
    )
    command = form.command.replace(form.file, "FILE")
    return View(form.title, "plain", [*before, Paragraph(advice), Commands([command]), form])


def applied_blocks(applied: Applied, again: CommandLine) -> list[Block]:
    """`again` gives the command that reviews, and that applies a file."""
    conflicts = applied.conflicts
    text = f"Applied {count(len(applied.decisions), 'decision')}; {applied.repeated:,} had been "
    text += f"applied already; {count(len(conflicts), 'conflict')}."
    if not conflicts:
        return [Paragraph(text)]
    entries = [
        Entry(
            f"{each.id}  {each.question}",
            [(each.file, each.decision), ("Not applied", each.reason), *each.differences],
        )
        for each in conflicts
    ]
    blocks: list[Block] = [
        Paragraph(text, "warning"),
        Entries("Conflicts", entries, _CONFLICTS_SHOWN),
    ]
    if files := dict.fromkeys(conflict.file for conflict in conflicts if conflict.can_overrule):
        lines = [again(f"review.decisions={file}", "review.overrule=true") for file in files]
        advice = "What came first stands. Settle the conflicts one by one, or let a whole file win:"
        blocks += [Paragraph(advice), Commands([again(), *lines])]
    return blocks
