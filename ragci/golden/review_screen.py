"""Reviews candidates in a terminal: one a screen, its passages highlighted, one key a decision."""

import sys
from collections.abc import Collection, Sequence
from typing import Literal

from prompt_toolkit import Application, PromptSession
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import DummyOutput, create_output
from rich.console import Console
from rich.text import Text

from ragci.errors import InputError
from ragci.gate.change_words import case_context
from ragci.golden.decisions import Edit, Ruling
from ragci.golden.records import Candidate
from ragci.golden.reviewing import Review
from ragci.golden.suggested import is_proposed, suggested
from ragci.model.case import Case, Passage
from ragci.report.forms import case_notes, origin, passage_remarks
from ragci.text.wording import printable

_CONTEXT = 200
_LEAST_ROOM = 160
_DECISIONS: dict[str, Ruling | Literal["skipped"]] = {
    "a": "accepted",
    "r": "rejected",
    "s": "skipped",
}


def review_in_terminal(review: Review) -> None:
    if not sys.stdin.isatty():
        raise InputError(
            "`ragci golden review` needs a terminal. "
            "To review in a browser, add report=html. "
            "To accept the candidates unseen, add golden.accept_all=true."
        )
    screen, in_full = _Screen(review), False
    while True:
        if review.position == len(review.queue):
            screen.prompt("That was the last one.  u undo  q finish")
            if _read_key("uq\r") != "u":
                return
            review.undo()
        keys = _keys(review.current, review.corpus is not None)
        heading = f"{review.position + 1} of {len(review.queue)}"
        screen.show(review.current, heading, "  ".join(filter(None, keys.values())), in_full)
        key = _read_key(keys)
        in_full = key == "f" and not in_full
        if key == "q":
            return
        _act(review, key)


def _keys(candidate: Candidate, can_search: bool) -> dict[str, str]:
    keys = {} if candidate.doubts else {"a": "a accept"}
    if options := len(_options(candidate)):
        keys |= dict.fromkeys(map(str, range(1, options + 1)), "")
        keys["1"] = f"1-{options} pick" if options > 1 else "1 pick"
    keys |= {"c": "c copy its answer"} if suggested(candidate.case).answer else {}
    keys |= {"t": "t type a quote"} if can_search else {}
    keys |= {"d": "d drop passage"} if _relevant(candidate.case) else {}
    keys["n"] = "n answerable" if candidate.case.unanswerable else "n no answer"
    return keys | {w[0]: f"{w[0]} {w}" for w in ("edit", "reject", "skip", "undo", "full", "quit")}


def _options(candidate: Candidate) -> Sequence[Passage]:
    if not candidate.doubts:
        case = candidate.case
        taken = {passage.text for passage in case.required_passages}
        return [own for own in suggested(case).passages if own.text not in taken][:9]
    return [
        Passage(own.doc_id, own.char_start, own.char_end, own.text, extra={"alike": own.similarity})
        for own in candidate.doubts[0].suggestions[:9]
    ]


def _relevant(case: Case) -> list[int]:
    return [at for at, passage in enumerate(case.required_passages) if passage.grade > 0]


def _act(review: Review, key: str) -> None:
    case, doubts = review.current.case, review.current.doubts
    # A new passage replaces the first that is in doubt or only proposed, or else is added.
    passages = case.required_passages
    proposed = (at for at, passage in enumerate(passages) if is_proposed(passage))
    at = doubts[0].passage if doubts else next(proposed, len(passages))
    if key in _DECISIONS:
        review.decide(_DECISIONS[key])
    elif key == "u":
        review.undo()
    elif key.isdigit():
        review.edit(Edit(passages={at: _options(review.current)[int(key) - 1]}))
    elif key == "c":
        review.edit(Edit(answer=suggested(case).answer))
    elif key == "e":
        question = _edit_line("Question: ", case.question)
        review.edit(Edit(question, _edit_line("Answer: ", case.reference_answer or "")))
    elif key == "n":
        review.edit(Edit(unanswerable=not case.unanswerable))
    elif key == "t" and (quote := _edit_line("Quote: ").strip()):
        home = passages[at].doc_id if doubts else None
        home = home if home in review.texts else None
        review.edit(Edit(passages={at: Passage(home, text=quote)}))
    elif key == "d":
        numbered = {str(number): own for number, own in enumerate(_relevant(case), 1)}
        if not doubts:
            typed = _edit_line("Passage to drop: ").strip() if "2" in numbered else "1"
            at = numbered.get(typed, len(passages))
        review.edit(Edit(passages={at: None}))


class _Screen:
    def __init__(self, review: Review) -> None:
        self._texts, self._changes = review.texts, review.changes
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._room: int | None = None

    def show(self, candidate: Candidate, heading: str, keys: str, in_full: bool) -> None:
        case, console = candidate.case, self._console
        relevant = [(at, case.required_passages[at]) for at in _relevant(case)]
        doubts = {doubt.passage: doubt for doubt in candidate.doubts}
        excerpts = len(relevant) + len(_options(candidate))
        lines = (console.height - 9) // max(1, excerpts) - 3
        self._room = None if in_full else max(_LEAST_ROOM, lines * (console.width - 8))
        console.clear()
        self._line((heading, "bold"), (f"  {case.id}  {origin(case)}", "dim"))
        self._line()
        for label, text in case_context(case):
            self._line((f"{label}  ", "cyan"), (self._cut(text), "dim"))
        self._line(("Question  ", "cyan"), (case.question, "bold"))
        answer = "(none: the corpus doesn't answer it)" if case.unanswerable else "(none)"
        self._line(("Answer    ", "cyan"), (self._cut(case.reference_answer or answer), ""))
        for label, text in case_notes(case, case.id in self._changes):
            self._line((f"{label}  ", "cyan"), (self._cut(text), "dim"))
        for number, (at, passage) in enumerate(relevant, 1):
            self._line()
            label = f"Passage {number} of {len(relevant)}  "
            if at in doubts:
                self._line((label, "cyan"), (f"Not placed: {doubts[at].reason}", "yellow"))
                self._line((self._cut(passage.text or ""), "yellow"))
                self._offer(_options(candidate) if doubts[at] is candidate.doubts[0] else ())
            else:
                self._line((label, "cyan"), (_place(passage), "dim"))
                self._excerpt(passage)
        if (offered := suggested(case)).note and not doubts:
            self._line((f"\n{offered.note}", "cyan"))
            if offered.answer:
                self._line(("Its answer  ", "cyan"), (self._cut(offered.answer), ""))
            self._offer(_options(candidate))
        self.prompt(keys)

    def prompt(self, text: str) -> None:
        self._line((f"\n{text}", "bold cyan"))

    def _offer(self, options: Sequence[Passage]) -> None:
        for number, option in enumerate(options, 1):
            alike = f", {option.extra['alike']:.0%} alike" if "alike" in option.extra else ""
            self._line((f"\n[{number}] ", "bold cyan"), (_place(option) + alike, "dim"))
            self._excerpt(option)

    def _excerpt(self, passage: Passage) -> None:
        document = self._texts.get(passage.doc_id or "", "")
        start, end, quote = passage.char_start, passage.char_end, passage.text
        if start is None and quote and quote in document:
            start, end = (at := document.index(quote)), at + len(quote)
        if start is None or end is None or not document:
            self._line((self._cut(quote or document), "reverse" if quote else "dim"))
            return
        spare = _CONTEXT if self._room is None else (self._room - (end - start)) // 2
        spare = min(max(spare, 40), _CONTEXT)
        before = ("…" if start > spare else "") + document[max(0, start - spare) : start]
        after = document[end : end + spare] + ("…" if end + spare < len(document) else "")
        parts = (before, "dim"), (f"«{self._cut(document[start:end])}»", "reverse"), (after, "dim")
        self._line(*((self._unbroken(text), style) for text, style in parts))

    def _unbroken(self, text: str) -> str:
        """Join the lines of a text whose line breaks would not fit on the screen."""
        if self._room is None or text.count("\n") * self._console.width <= self._room:
            return text
        return " ".join(filter(None, f"\0{text}\0".split("\n")))[1:-1]

    def _cut(self, text: str) -> str:
        if self._room is None or len(text) <= self._room + 40:
            return self._unbroken(text)
        half = self._room // 2
        left_out = f" [… {len(text) - 2 * half:,} more characters: f shows all …] "
        return " ".join((text[:half] + left_out + text[-half:]).split())

    def _line(self, *parts: tuple[str, str]) -> None:
        self._console.print(Text.assemble(*((printable(text), style) for text, style in parts)))


def _place(passage: Passage) -> str:
    span = "any copy" if passage.char_start is None else f"{passage.char_start}–{passage.char_end}"
    place = f"{passage.doc_id or 'any document'}, {span}"
    place = f"all of {passage.doc_id}" if passage.is_whole_document else place
    return ", ".join(filter(None, (place, passage_remarks(passage))))


def _read_key(allowed: Collection[str]) -> str:
    """Wait for one of these lower-case characters. Ctrl-D, or a closed terminal, gives `q`."""
    bindings = KeyBindings()

    @bindings.add("<any>")
    def pressed(event: KeyPressEvent) -> None:
        if len(key := event.data.lower()) == 1 and key in allowed:
            event.app.exit(result=key)

    bindings.add("c-c")(lambda event: event.app.exit(exception=KeyboardInterrupt))
    bindings.add("c-d")(lambda event: event.app.exit(result="q"))
    # Pasted text must not act as a run of decisions.
    bindings.add("<bracketed-paste>")(lambda event: None)
    try:
        return Application[str](key_bindings=bindings, output=DummyOutput()).run()
    except EOFError:
        return "q"


def _edit_line(label: str, text: str = "") -> str:
    """The text as it stands at Enter. Ctrl-C leaves it as it was."""
    try:
        return PromptSession[str](output=create_output(sys.stderr)).prompt(label, default=text)
    except (EOFError, KeyboardInterrupt):
        return text
