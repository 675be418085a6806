"""Reviews questions in a terminal: one a screen, its passages highlighted, one key a decision."""

import re
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden.decisions import LABELLED_BY, RULES, Item, Ruling, in_place_of, unsupported_words
from ragci.golden.records import MARK, PROPOSED, Candidate, provenance_of, suggested
from ragci.golden.reviewing import Snapshot, documents_of, opened
from ragci.model.case import PAGE, Case, Passage
from ragci.model.protocols import Corpus
from ragci.report.forms import user_name
from ragci.report.summary import case_context
from ragci.text.tokens import sentence_spans
from ragci.text.wording import printable

RATING_NOTE = (
    "A search returned these texts. Pick each one that answers the question. "
    "Those that you leave count as not answering it."
)
_MARKS = {"approximate": "placed approximately", PROPOSED: "proposed by a program"}
_CONTEXT, _LEAST_ROOM = 200, 160
_QUIET_SECONDS = 0.3
_IS_SURE = {"Accept it as it is": True, "Go back to correct it": False}
_LAST_KEYS = {"u": "u undo", "q": "q finish", "\r": ""}
_T = TypeVar("_T")


def origin(item: Item) -> str:
    provenance = provenance_of(item.case)
    parts = [provenance.get(name) for name in ("origin", "file", "model", "document")]
    parts.append("in the golden set" if item.accepted else "not in the golden set")
    return ", ".join(str(part) for part in parts if part)


def remarks(passage: Passage) -> str:
    page, mark = passage.extra.get(PAGE), _MARKS.get(str(passage.extra.get(MARK)))
    parts = page and f"page {page}", mark, passage.extra.get(LABELLED_BY)
    return ", ".join(str(part) for part in parts if part)


class _Step(NamedTuple):
    position: int
    ruling: Ruling | None
    """None for a skip."""
    before: Snapshot
    after: Snapshot


def review_in_terminal(
    project: Project, corpus: Corpus | None, ids: Sequence[str], required: bool
) -> list[Ruling]:
    """Return what was decided. Each decision is on disk before the next question is shown."""
    if not sys.stdin.isatty():
        if not required:
            return []
        raise InputError(
            "`ragci golden review` needs a terminal. "
            "To review in a browser, add report=html. "
            "To accept the candidates unseen, add golden.accept_all=true."
        )
    session = _Session(project, corpus, ids)
    while session.take_turn():
        pass
    return [step.ruling for step in session.steps if step.ruling]


class _Session:
    def __init__(self, project: Project, corpus: Corpus | None, ids: Sequence[str]) -> None:
        self._project, self._corpus, self._ids = project, corpus, ids
        self._position, self._shown_position, self._in_full, self._notice = 0, 0, False, ""
        self._screen = _Screen()
        self._expected_words: dict[str, list[str]] = {}
        self.steps: list[_Step] = []
        # Placing passages reads the corpus, so it is done for all at once, and again on a change.
        with opened(project, corpus, save=False) as review:
            items = review.items(ids)
            self._items = {item.case.id: (review.snapshot(item.case.id), item) for item in items}
            self._screen.texts.update(review.texts(documents_of(items)))

    def take_turn(self) -> bool:
        if self._position == len(self._ids):
            self._screen.line(f"\nThat was the last one. {self._notice}")
            if self._screen.read_key(_LAST_KEYS, self._has_moved()) != "u":
                return False
            self._undo()
            return True
        seen, item = self._current()
        if item is None:
            self._position += 1
            return True
        expected = self._expected_words.setdefault(item.case.id, item.expected_words)
        unsupported = ", ".join(unsupported_words(item.case, expected))
        warning = unsupported and f"The answer has words that no passage has: {unsupported}."
        heading = f"{self._position + 1} of {len(self._ids)}"
        self._screen.show(item, heading, [self._notice, warning], self._in_full)
        self._notice = ""
        rulings = {key: ruling for key, ruling, _ in item.rulings}
        keys = _keys(item, self._corpus is not None)
        key = self._screen.read_key(keys, self._has_moved())
        self._in_full = key == "f" and not self._in_full
        if key == "u":
            self._undo()
        elif key == "s":
            self.steps.append(_Step(self._position, None, seen, seen))
            self._position += 1
        elif key in rulings:
            is_doubtful = key == "a" and warning
            if not is_doubtful or self._screen.choose(warning, _IS_SURE):
                self._decide(item, seen, rulings[key], item.case)
        elif key not in "qf" and (edited := self._edited(item, key)) != item.case:
            self._decide(item, seen, "edited", edited)
        return key != "q"

    def _has_moved(self) -> bool:
        has_moved, self._shown_position = self._position != self._shown_position, self._position
        return has_moved

    def _current(self) -> tuple[Snapshot, Item | None]:
        """The question as the files hold it now: they may be edited while the review is open."""
        id_ = self._ids[self._position]
        with opened(self._project, self._corpus, save=False) as review:
            now = review.snapshot(id_)
            if id_ not in self._items or self._items[id_][0] != now:
                if not (items := review.items([id_])):
                    return now, None
                self._items[id_] = now, items[0]
                self._screen.texts.update(review.texts(documents_of(items)))
        return self._items[id_]

    def _decide(self, item: Item, seen: Snapshot, ruling: Ruling, case: Case) -> None:
        with opened(self._project, self._corpus) as review:
            if review.snapshot(case.id) != seen:
                self._notice = "It was changed in its file meanwhile, so nothing was saved."
                return
            wanted = Candidate(case)
            if ruling == "edited":
                passages = item.case.required_passages
                same = passages == case.required_passages
                (wanted,) = review.placed([Candidate(case, item.doubts if same else ())])
            review.carry_out(item.decided(ruling, wanted.case), wanted, user_name())
        with opened(self._project, self._corpus, save=False) as review:
            self.steps.append(_Step(self._position, ruling, seen, review.snapshot(case.id)))
        self._position += ruling != "edited"

    def _undo(self) -> None:
        if not self.steps:
            return
        step = self.steps.pop()
        self._position, id_ = step.position, self._ids[step.position]
        if step.ruling is None:
            return
        with opened(self._project, self._corpus) as review:
            if review.snapshot(id_) == step.after:
                review.restore(id_, step.before)
            else:
                self._notice = "It has been edited in its file since, so it stays as it is there."

    def _edited(self, item: Item, key: str) -> Case:
        case, screen = item.case, self._screen
        if key == "c":
            return replace(case, reference_answer=suggested(case).answer)
        if key == "e":
            question = _edit_line("Question: ", case.question).strip() or case.question
            answer = _edit_line("Answer: ", case.reference_answer or "").strip()
            return replace(case, question=question, reference_answer=answer or None)
        if key == "n":
            kept = case.required_passages if case.unanswerable else ()
            return replace(case, unanswerable=not case.unanswerable, required_passages=kept)
        if key == "l":
            name = screen.choose("Which rule?", {label: name for name, label in RULES.items()})
            return replace(case, **{name: _edited_rule(getattr(case, name))}) if name else case
        if key == "d":
            passages = screen.choose("Drop what?", _removals(case.required_passages))
        elif place := self._place(item, key):
            passages = screen.choose("Use it how?", _uses(item, place))
            case = replace(case, unanswerable=False) if passages else case
        else:
            passages = None
        return case if passages is None else replace(case, required_passages=tuple(passages))

    def _place(self, item: Item, key: str) -> Passage | None:
        if key == "t":
            return self._typed_quote(item)
        options = _options(item)
        if key == "p":
            numbered = {f"[{n}] {_place_name(each)}": each for n, each in enumerate(options, 1)}
            place = self._screen.choose("Which one?", numbered)
        else:
            place = options[int(key) - 1]
        if place is None or place not in item.results.values():
            return place
        return self._screen.choose("Which part answers it?", _sentences(place))

    def _typed_quote(self, item: Item) -> Passage | None:
        if not (quote := _edit_line("Quote: ").strip()):
            return None
        probe = Case(item.case.id, item.case.question, (Passage(text=quote),))
        with opened(self._project, self._corpus, save=False) as review:
            (placed,) = review.placed([Candidate(probe)])
        if placed.doubts:
            self._notice = f"Not used: {placed.doubts[0].reason}."
            return None
        return placed.case.required_passages[0]


def _keys(item: Item, can_search: bool) -> dict[str, str]:
    keys = {key: f"{key} {label[0].lower()}{label[1:]}" for key, _, label in item.rulings}
    if item.doubts:
        keys.pop("a", None)
    if not item.conflict:
        if options := len(_options(item)):
            keys |= dict.fromkeys("123456789"[:options], "")
            keys["1"] = f"1-{min(options, 9)} pick" if options > 1 else "1 pick"
        offered = {
            "p pick any": options > 9,
            "c copy its answer": suggested(item.case).answer,
            "t type a quote": can_search,
            "d drop passage": _removals(item.case.required_passages),
            "n answerable" if item.case.unanswerable else "n no answer": True,
            "e edit": True,
            "l rules": True,
        }
        keys |= {label[0]: label for label, is_offered in offered.items() if is_offered}
    return keys | {word[0]: f"{word[0]} {word}" for word in ("skip", "undo", "full", "quit")}


def _options(item: Item) -> list[Passage]:
    """The places that can be picked."""
    if item.doubts:
        near = item.doubts[0].suggestions
        return [Passage(each.doc_id, each.char_start, each.char_end, each.text) for each in near]
    taken = {passage.text for passage in item.case.required_passages}
    offered = [each for each in suggested(item.case).passages if each.text not in taken]
    return [*item.results.values(), *offered]


def _sentences(result: Passage) -> dict[str, Passage]:
    text, offset = result.text or "", result.char_start
    parts = {}
    for start, end in sentence_spans(text):
        first, last = (None, None) if offset is None else (offset + start, offset + end)
        parts[text[start:end]] = Passage(result.doc_id, first, last, text[start:end])
    return parts | {"All of it": result} if len(parts) > 1 else parts


def _uses(item: Item, place: Passage) -> dict[str, list[Passage]]:
    """What the question's passages become with each use of a new place."""
    passages = list(item.case.required_passages)
    place = Passage(place.doc_id, place.char_start, place.char_end, place.text)
    if item.doubts:
        at = item.doubts[0].passage
        return {"Replace": [*passages[:at], in_place_of(passages[at], place), *passages[at + 1 :]]}
    uses = {}
    relevant = [at for at, passage in enumerate(passages) if passage.grade > 0]
    for number, at in enumerate(relevant, 1):
        before, old, after = passages[:at], passages[at], passages[at + 1 :]
        either = replace(old, alternatives=(*old.alternatives, place))
        uses[f"As good as passage {number}: finding either is enough"] = [*before, either, *after]
        uses[f"In place of passage {number}"] = [*before, in_place_of(old, place), *after]
    return uses | {"As one more passage, which must be found too": [*passages, place]}


def _removals(passages: Sequence[Passage]) -> dict[str, list[Passage]]:
    """The passages without each one of them, or of its alternatives."""
    removals = {}
    relevant = [at for at, passage in enumerate(passages) if passage.grade > 0]
    for number, at in enumerate(relevant, 1):
        before, old, after = passages[:at], passages[at], passages[at + 1 :]
        others = old.alternatives
        # Its first alternative takes its place.
        heir = [replace(others[0], grade=old.grade, alternatives=others[1:])] if others else []
        removals[f"Passage {number}"] = [*before, *heir, *after]
        for which in range(len(others)):
            fewer = replace(old, alternatives=others[:which] + others[which + 1 :])
            removals[f"Alternative {number}.{which + 1}"] = [*before, fewer, *after]
    return removals


def _edited_rule(value: bool | tuple[str, ...]) -> bool | tuple[str, ...]:
    if isinstance(value, bool):
        return not value
    lines = [_edit_line("Keep, change or clear: ", line).strip() for line in value]
    while line := _edit_line("Add one, or press Enter: ").strip():
        lines.append(line)
    return tuple(filter(None, lines))


class _Screen:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.texts: dict[str, str] = {}
        self._room: int | None = None

    def show(self, item: Item, heading: str, warnings: Sequence[str], in_full: bool) -> None:
        case, console, options = item.case, self._console, _options(item)
        relevant = [(at, each) for at, each in enumerate(case.required_passages) if each.grade > 0]
        doubts = {doubt.passage: doubt for doubt in item.doubts}
        lines = (console.height - 9) // max(1, len(relevant) + len(options)) - 3
        # A text that is being rated must be read whole.
        is_whole = in_full or item.results or item.conflict
        self._room = None if is_whole else max(_LEAST_ROOM, lines * (console.width - 8))
        console.clear()
        self._styled((heading, "bold"), (f"  {case.id}  {origin(item)}\n", "dim"))
        for label, text in (*item.notes, *case_context(case)):
            self._field(label, text, "yellow" if item.conflict else "dim")
        self._styled(("Question  ", "cyan"), (case.question, "bold"))
        answer = "(none: the corpus doesn't answer it)" if case.unanswerable else "(none)"
        self._field("Answer  ", case.reference_answer or answer)
        for name, label in RULES.items():
            if value := getattr(case, name):
                self._field(label, "yes" if value is True else "; ".join(value))
        for number, (at, passage) in enumerate(relevant, 1):
            label = f"\nPassage {number} of {len(relevant)}"
            if at in doubts:
                self._field(label, f"Not placed: {doubts[at].reason}", "yellow")
                self.line(self._cut(passage.text or ""), "yellow")
            else:
                self._excerpt(label, passage)
            for which, alternative in enumerate(passage.alternatives, 1):
                self._excerpt(f"\nAlternative {number}.{which}", alternative)
        offered = suggested(case)
        if note := RATING_NOTE if item.results else offered.note:
            self.line(f"\n{note}", "cyan")
        if offered.answer:
            self._field("Its answer", offered.answer)
        for number, option in enumerate(options, 1):
            if option in item.results.values():
                self._field(f"\n[{number}]", _place_name(option), "dim")
                self.line(option.text or "")
            else:
                self._excerpt(f"\n[{number}]", option)
        for warning in filter(None, warnings):
            self.line(f"\n{warning}", "yellow")

    def choose(self, question: str, choices: dict[str, _T]) -> _T | None:
        """One of the values, or None. An only choice is taken as it is."""
        values = list(choices.values())
        if len(values) == 1:
            return values[0]
        self.line(f"\n{question}", "bold")
        for number, label in enumerate(choices, 1):
            self._styled((f"{number:>3}  ", "bold cyan"), (label, ""))
        typed = _edit_line("Its number, or Enter to go back: ").strip()
        return {str(number): value for number, value in enumerate(values, 1)}.get(typed)

    def read_key(self, keys: Mapping[str, str], is_new: bool) -> str:
        """List the keys by their labels, and wait for one of them.

        Keys that were typed before a new question could be read, or as part of a word, don't count.
        """
        lines = [""]
        for label in filter(None, keys.values()):
            if len(lines[-1]) + len(label) > self._console.width:
                lines.append("")
            lines[-1] += f"{label}  "
        if is_new:
            _wait_for_quiet()
        while True:
            self.line("".join(f"\n{line.rstrip()}" for line in lines), "bold cyan")
            if (key := _next_key()) in keys:
                return key
            _wait_for_quiet()

    def line(self, text: str, style: str = "") -> None:
        self._styled((text, style))

    def _field(self, label: str, text: str, style: str = "") -> None:
        self._styled((f"{label}  ", "cyan"), (self._cut(text), style))

    def _excerpt(self, label: str, passage: Passage) -> None:
        self._field(label, _place_name(passage), "dim")
        document = self.texts.get(passage.doc_id or "", "")
        start, end, quote = passage.char_start, passage.char_end, passage.text
        if start is None and quote and quote in document:
            start = document.index(quote)
            end = start + len(quote)
        if start is None or end is None or not document:
            self.line(self._cut(quote or document), "reverse" if quote else "dim")
            return
        spare = _CONTEXT if self._room is None else (self._room - (end - start)) // 2
        spare = min(max(spare, 40), _CONTEXT)
        before = ("…" if start > spare else "") + document[max(0, start - spare) : start]
        after = document[end : end + spare] + ("…" if end + spare < len(document) else "")
        parts = (before, "dim"), (f"«{self._cut(document[start:end])}»", "reverse"), (after, "dim")
        self._styled(*((re.sub(r"\s*\n\s*", " ", text), style) for text, style in parts))

    def _cut(self, text: str) -> str:
        if self._room is None:
            return text
        if len(text) > self._room + 40:
            half = self._room // 2
            left_out = f" [… {len(text) - 2 * half:,} more characters: f shows all …] "
            text = text[:half] + left_out + text[-half:]
        return " ".join(text.split())

    def _styled(self, *parts: tuple[str, str]) -> None:
        self._console.print(Text.assemble(*((printable(text), style) for text, style in parts)))


def _place_name(passage: Passage) -> str:
    span = "any copy" if passage.char_start is None else f"{passage.char_start}–{passage.char_end}"
    place = f"{passage.doc_id or 'any document'}, {span}"
    place = f"all of {passage.doc_id}" if passage.is_whole_document else place
    return ", ".join(filter(None, (place, remarks(passage))))


def _wait_for_quiet() -> None:
    """Throw keys away until none has come for a moment."""
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead

    keyboard = create_input()
    clear_typeahead(keyboard)
    with keyboard.raw_mode():
        time.sleep(_QUIET_SECONDS)
        while keys := keyboard.read_keys():
            if any(key.data == "\x03" for key in keys):
                raise KeyboardInterrupt
            time.sleep(_QUIET_SECONDS)


def _next_key() -> str:
    """The next key in lower case. Ctrl-D, or a closed terminal, gives `q`."""
    from prompt_toolkit import Application
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import DummyOutput

    bindings = KeyBindings()
    bindings.add("<any>")(lambda event: event.app.exit(result=event.data.lower()))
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
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    try:
        return PromptSession[str](output=create_output(sys.stderr)).prompt(label, default=text)
    except (EOFError, KeyboardInterrupt):
        return text
