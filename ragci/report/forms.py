"""How a person is asked to decide on items, for `golden review` and `judge label` alike.

They are shown each item in a terminal, or are sent a page and send back a file of decisions.
"""

import getpass
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ragci.record import Record, fingerprint
from ragci.report.view import Block, Commands, Ending, Entries, Entry, Form, Paragraph, View
from ragci.text.wording import count, printable

if TYPE_CHECKING:
    from rich.text import Text

Part = tuple[str, ...]
"""A label and its text. Where the text comes in three pieces, the middle one is highlighted."""
_CONFLICTS_SHOWN = 10
_LINES_FOR_KEYS = 5
_QUIET_SECONDS, _POLL_SECONDS = 0.3, 0.02
_T = TypeVar("_T")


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

    def blocks(self, again: Callable[..., str]) -> list[Block]:
        """`again` turns overrides into the command that reviews, or applies a file."""
        text = f"Applied {count(len(self.decisions), 'decision')}; {self.repeated:,} had been "
        text += f"applied already; {count(len(self.conflicts), 'conflict')}."
        if not self.conflicts:
            return [Paragraph(text)]
        entries = [
            Entry(
                f"{each.id}  {each.question}",
                [(each.file, each.decision), ("Not applied", each.reason), *each.differences],
            )
            for each in self.conflicts
        ]
        blocks: list[Block] = [Paragraph(text, "warning")]
        blocks.append(Entries("Conflicts", entries, _CONFLICTS_SHOWN))
        if files := dict.fromkeys(each.file for each in self.conflicts if each.can_overrule):
            lines = [again(f"review.decisions={file}", "review.overrule=true") for file in files]
            advice = "What came first stands. Settle each conflict, or let a whole file win:"
            blocks += [Paragraph(advice), Commands([again(), *lines])]
        return blocks


def page_view(
    script: Path,
    title: str,
    instructions: str,
    header: dict[str, object],
    data: dict[str, object],
    again: Callable[..., str],
    before: Sequence[Block],
    page: str,
) -> View:
    """The view of a page whose `script` draws `data["items"]`, and saves a file with `header`."""
    file = f"{script.stem}-{fingerprint(data['items'])[:6]}.json"
    command = again(f"review.decisions={file}")
    form = Form(title, instructions, file, command, header, data, script.read_text("utf-8"))
    advice = Paragraph(
        f"Send {page} to the person who knows the answers. It opens in any browser, with no "
        "network, and holds the text that it shows. Apply the file that they send back with:"
    )
    return View(title, "plain", [*before, advice, Commands([again("review.decisions=FILE")]), form])


def show(parts: Iterable[Part], clear: bool = False) -> None:
    from rich.console import Console

    console = Console(stderr=True)
    if clear:
        console.clear()
    console.print(*map(_styled, parts), sep="\n")


def fits_the_screen(parts: Iterable[Part]) -> bool:
    """Whether `show` would leave room for the list of keys."""
    from rich.console import Console

    console = Console(stderr=True)
    lines = sum(len(_styled(part).wrap(console, console.width)) for part in parts)
    return lines + _LINES_FOR_KEYS <= console.height


def _styled(part: Part) -> "Text":
    """The text is never read as markup."""
    from rich.text import Text

    label, *pieces = map(printable, part)
    styled = zip(pieces, ("", "reverse", ""), strict=False)
    return Text.assemble((label, "bold cyan"), "  ", *styled)


def read_key(labels: Mapping[str, str], is_new: bool) -> str:
    """List the keys by their labels, and wait for one of them. Ctrl-D gives `q`.

    Keys that were typed before a new item could be read, or as part of a word, don't count.
    """
    from prompt_toolkit.input import create_input
    from rich.columns import Columns
    from rich.console import Console
    from rich.text import Text

    def typed_within(seconds: float) -> str:
        time.sleep(seconds)
        typed = "".join(key.data for key in keyboard.read_keys())
        if "\x03" in typed:
            raise KeyboardInterrupt
        if keyboard.closed:
            raise EOFError
        return typed.lower().replace("\x04", "q")

    def wait_for_quiet() -> None:
        while typed_within(_QUIET_SECONDS):
            pass

    keyboard = create_input()
    listed = [Text(printable(label), "bold cyan") for label in labels.values() if label]
    with keyboard.raw_mode():
        if is_new:
            wait_for_quiet()
        while True:
            Console(stderr=True).print("", Columns(listed, padding=(0, 2)))
            typed = ""
            while not typed:
                typed = typed_within(_POLL_SECONDS)
            if typed[0] in labels:
                return typed[0]
            wait_for_quiet()


def edit_line(label: str, text: str = "") -> str:
    """The text as it stands at Enter. Ctrl-C leaves it as it was."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    with suppress(EOFError, KeyboardInterrupt):
        text = PromptSession[str](output=create_output(sys.stderr)).prompt(label, default=text)
    return text.strip()


def choose(question: str, choices: Mapping[str, _T]) -> _T | None:
    """One of the values, by its number, or None. An only choice is taken as it is."""
    numbered = {str(number): label for number, label in enumerate(choices, 1)}
    typed = "1"
    if len(choices) > 1:
        show([(f"\n{question}",), *numbered.items()])
        typed = edit_line("Its number, or Enter to go back: ")
    return choices[numbered[typed]] if typed in numbered else None


def user_name() -> str:
    """Who decides in a terminal."""
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return "someone at a terminal"
