"""`ragci golden review`: the command, its page, and its screen in a terminal."""

import copy
import re
import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.errors import InputError, SignalInterrupt
from ragci.golden.decisions import OF_A_PLACE, REVIEW, RULES, Ruling, in_words
from ragci.golden.importing import import_source
from ragci.golden.records import MARK, PROPOSED, Candidate, Suggested, provenance_of
from ragci.golden.reviewing import Item, Review, unsupported_words
from ragci.golden.store import command_line, other_source
from ragci.judges.rater import LABELLED_BY, part_of
from ragci.model.case import PAGE, Case, Passage
from ragci.model.golden_file import case_to_row
from ragci.record import Record, fingerprint
from ragci.report import forms
from ragci.report.forms import Applied, Conflict, Part, choose, edit_line, read_key, show
from ragci.report.outcome import Outcome
from ragci.report.summary import case_context
from ragci.report.view import Block, Commands, Paragraph, View
from ragci.text.tokens import sentence_spans
from ragci.text.wording import aside, count, some

_INSTRUCTIONS = (
    "Accept a question if its answer is right and its passages support that answer. Correct it "
    "first where you can, and turn it down where you can't."
)
_RATING_NOTE = (
    "A search returned these texts. Pick each one that answers the question. "
    "Those that you leave count as not answering it."
)
_MARKS = {"approximate": "placed approximately", PROPOSED: "proposed by a program"}
_CONTEXT_CHARS = 200
_ROOMS = (2000, 1200, 800, 500, 350, 240, 160)
"""The lengths to which long texts are cut, in turn, until a question fits the screen."""
_Change = tuple[int, list[Passage]]
"""The position of a passage, and those that take its place."""


class Reviewed(Record, frozen=True):
    accepted: int
    rejected: int
    """Questions and changes that were turned down, and questions that were removed."""
    to_review: int
    questions: int
    """In the golden set now."""
    edited: int
    """Changed by a decisions file, and still to review."""
    already_applied: int
    conflicts: list[Conflict]


OUTPUT = Reviewed


def execute(project: Project, save: bool = True) -> Outcome:
    settings, golden, warn = project.settings, project.settings.golden, project.console.warn
    if source := other_source(project):
        for row in import_source(project, save, hold_all=True).skipped:
            warn(f"Skipped {row.where}: {row.reason}.")
    review = Review(project, project.corpus())
    whole_set = golden.source is not None and source is None
    files = [project.root / name for name in settings.review.files]
    applied = Applied()
    with review.editing(save):
        for path in files:
            review.apply_file(path, settings.review.overrule, applied)
        rulings, waiting = Counter(applied.decisions), review.waiting(whole_set)
        if save and golden.accept_all:
            rulings["accepted"] += review.accept_unseen(waiting)
    ids = list(dict.fromkeys([*waiting, *_lacking_a_quote(review)]))
    needs_a_person = save and ids and not golden.accept_all
    wants_page = needs_a_person and "html" in project.typed_reports
    if needs_a_person and not (wants_page or files):
        if sys.stdin.isatty():
            rulings.update(Session(review, ids).run())
        elif waiting:
            raise InputError(
                "`ragci golden review` needs a terminal. To review in a browser, add report=html. "
                "To accept the candidates unseen, add golden.accept_all=true."
            )
    result = Reviewed(
        accepted=rulings["accepted"],
        rejected=rulings["rejected"] + rulings["removed"],
        to_review=len(review.waiting(whole_set and not golden.accept_all)),
        questions=len(review.golden.cases),
        edited=applied.decisions.count("edited"),
        already_applied=applied.repeated,
        conflicts=applied.conflicts,
    )
    blocks = applied.blocks(partial(command_line, project, "golden review")) if files else []
    if wants_page:
        return Outcome(result, review_page(review, ids, blocks), applied.status)
    if not any(conflict.can_overrule for conflict in applied.conflicts):
        blocks += _next_steps(review, result)
    title = f"{golden.path} has {count(result.questions, 'question')}"
    return Outcome(result, View(title, "plain", blocks), applied.status)


def plan(project: Project) -> Outcome:
    project.console.note("Dry run: nothing is saved.")
    return execute(project, save=False)


def _lacking_a_quote(review: Review) -> list[str]:
    """Unreviewed questions of the golden set for which a person could find a passage."""
    if review.corpus is None:
        return []
    return [
        case.id
        for case in review.golden.cases.values()
        if not (case.reviewed_at or case.unanswerable)
        and all(passage.is_whole_document for passage in case.every_passage)
        and (case.reference_answer or not case.relevant)
    ]


def _next_steps(review: Review, result: Reviewed) -> list[Block]:
    project, golden = review.project, review.project.settings.golden
    command = command_line(project, "golden review")
    if result.to_review or result.accepted or result.rejected:
        text = f"Accepted {result.accepted:,} and rejected {result.rejected:,}; "
        text += f"{result.to_review:,} still to review. Next:"
        if not result.to_review:
            # A question is gated only once the baseline has it.
            step = "baseline" if project.has_pipeline else "golden check"
            return [Paragraph(text), Commands([command_line(project, step)])]
    elif lacking := _lacking_a_quote(review):
        text = f"No candidate is waiting. To find a passage for {count(len(lacking), 'question')}:"
    elif review.waiting(unreviewed_too=True):
        text = "No candidate is waiting. To go through the set's unreviewed questions:"
        command = command_line(project, "golden review", f"golden.source={golden.path}")
    else:
        return [Paragraph("No candidate is waiting.")]
    return [Paragraph(text), Commands([command, f"{command} report=html"])]


def review_page(review: Review, ids: Sequence[str], before: Sequence[Block]) -> View:
    project, items = review.project, review.items(ids)
    page = project.typed_reports["html"]
    named = _shown_documents(items)
    review.read_documents(named)
    # The documents that the questions name come first, and the others as far as there is room.
    documents, absent = {}, []
    room = page["max_trace_bytes"]
    first = [(doc_id, review.texts[doc_id]) for doc_id in sorted(named) if review.texts.get(doc_id)]
    others = ((d.doc_id, d.text) for d in review.corpus or () if d.doc_id not in named)
    for doc_id, text in chain(first, others):
        if len(text) > room:
            absent.append(doc_id)
        else:
            documents[doc_id] = text
            room -= len(text)
    if large := sorted(named.intersection(absent)):
        advice = "Raise report.html.max_trace_bytes."
        project.console.warn(f"The page has no room for {some(large)}. {advice}")
    data = {
        "items": [_page_item(item) for item in items],
        "documents": list(documents.items()),
        "absent": len(absent),
        "rules": RULES,
        "ofAPlace": OF_A_PLACE,
        "ratingNote": _RATING_NOTE,
    }
    title = f"Review {count(len(items), 'question')}"
    header = REVIEW.stamp | {"golden": Path(project.settings.golden.path).name}
    script = Path(__file__).with_suffix(".js")
    again = partial(command_line, project, "golden review")
    return forms.page_view(script, title, _INSTRUCTIONS, header, data, again, before, page["path"])


def _page_item(item: Item) -> dict[str, object]:
    decision = item.decided("edited")
    return {
        "key": fingerprint(decision),
        "entry": decision,
        "rulings": [(key, *ruling) for key, ruling in item.rulings.items()],
        "origin": _origin(item),
        "context": case_context(item.case),
        "notes": item.notes,
        "doubts": item.candidate.doubts,
        "suggested": item.candidate.suggested or Suggested(),
        "results": [case_to_row(result) for result in item.results.values()],
        "remarks": [(passage.text, _remarks(passage)) for passage in item.case.every_passage],
        "expected": item.expected_words,
    }


def _origin(item: Item) -> str:
    parts = [provenance_of(item.case).get(name) for name in ("origin", "file", "model", "document")]
    parts.append("in the golden set" if item.accepted else "not in the golden set")
    return ", ".join(str(part) for part in parts if part)


def _remarks(passage: Passage) -> str:
    page, mark = passage.extra.get(PAGE), _MARKS.get(str(passage.extra.get(MARK)))
    parts = page and f"page {page}", mark, passage.extra.get(LABELLED_BY)
    return ", ".join(str(part) for part in parts if part)


def _options(item: Item) -> list[Passage]:
    """The places that can be picked: those for each doubt first."""
    places = [each for doubt in item.candidate.doubts for each in doubt.suggestions]
    near = [Passage(each.doc_id, each.char_start, each.char_end, each.text) for each in places]
    taken = {passage.text for passage in item.case.required_passages}
    offered = (item.candidate.suggested or Suggested()).passages
    return [*near, *item.results.values(), *(each for each in offered if each.text not in taken)]


def _shown_documents(items: Sequence[Item]) -> set[str]:
    passages = (each for item in items for each in (*item.case.every_passage, *_options(item)))
    return {passage.doc_id for passage in passages if passage.doc_id}


class _Step(NamedTuple):
    position: int
    ruling: Ruling | None = None
    """None for a skip."""
    before: Sequence[Any] = ()
    after: Sequence[Any] = ()
    """The question's entry in each of the session's tables, or None."""
    orders: Sequence[list[str]] = ()
    """The ids in each table, so that an undo returns the question to its line."""


class Session:
    """A review in a terminal. Each decision is on disk before the next question is shown."""

    def __init__(self, review: Review, ids: Sequence[str]) -> None:
        self._review, self._ids = review, ids
        self._position = self._shown_position = 0
        self._notice = ""
        self._in_full = False
        self._steps: list[_Step] = []
        items = review.items(ids)
        self._expected = {item.case.id: item.expected_words for item in items}
        review.read_documents(_shown_documents(items))

    def run(self) -> list[Ruling]:
        """Return what was decided."""
        try:
            while self._take_turn():
                pass
        finally:
            # A terminal that was closed fails in many ways, and all of them mean a hang-up.
            if not sys.stdin.isatty():
                raise SignalInterrupt(signal.SIGHUP)
        return [step.ruling for step in self._steps if step.ruling]

    def _take_turn(self) -> bool:
        """Show a question and act on one key. Return whether to go on."""
        # The files may be edited while the review is open.
        self._review.read()
        if self._position == len(self._ids):
            show([("\nThat was the last one.", self._notice)])
            wants_undo = self._read_key({"u": "u undo", "q": "q finish", "\r": ""}) == "u"
            if wants_undo:
                self._undo()
            return wants_undo
        items = self._review.items([self._ids[self._position]])
        if not items:
            self._position += 1
            return True
        item, seen = items[0], self._state()
        lost = ", ".join(unsupported_words(item.case, self._expected.get(item.case.id, ())))
        warning = f"The answer has words that no passage has: {lost}." if lost else ""
        self._show(item, [("Note", text) for text in (self._notice, warning) if text])
        key = self._read_key(self._keys(item))
        self._in_full = key == "f" and not self._in_full
        if key == "u":
            self._undo()
        elif key == "s":
            self._steps.append(_Step(self._position))
            self._position += 1
        elif key in item.rulings:
            is_sure = {"Accept it as it is": True, "Go back to correct it": False}
            if key != "a" or not warning or choose(warning, is_sure):
                self._decide(item, seen, item.rulings[key][0], item.case)
        elif key not in "fq" and (edited := self._edited(item, key)) != item.case:
            self._decide(item, seen, "edited", edited)
        return key != "q"

    def _read_key(self, labels: dict[str, str]) -> str:
        is_new = self._position != self._shown_position
        self._shown_position = self._position
        self._notice = ""
        return read_key(labels, is_new)

    def _tables(self) -> list[dict[str, Any]]:
        """All that a review stores, each by the question's id."""
        review = self._review
        return [review.golden.cases, review.golden.candidates, review.ratings.by_id, review.history]

    def _state(self) -> list[Any]:
        """The current question's entry in each table, or None."""
        return [copy.copy(table.get(self._ids[self._position])) or None for table in self._tables()]

    def _decide(self, item: Item, seen: list[Any], ruling: Ruling, case: Case) -> None:
        review, wanted = self._review, Candidate(case)
        if ruling == "edited":
            doubts = item.candidate.doubts if case.relevant == item.case.relevant else ()
            (wanted,) = review.placed([Candidate(case, doubts)])
        with review.editing():
            if self._state() != seen:
                self._notice = "It was changed in its file meanwhile, so nothing was saved."
                return
            orders = [list(table) for table in self._tables()]
            review.carry_out(item.decided(ruling), wanted, forms.user_name())
        review.read()
        self._steps.append(_Step(self._position, ruling, seen, self._state(), orders))
        if ruling != "edited":
            self._position += 1

    def _undo(self) -> None:
        if not self._steps:
            return
        step = self._steps.pop()
        self._position = step.position
        if step.ruling is None:
            return
        with self._review.editing():
            if self._state() != step.after:
                self._notice = "It has been edited in its file since, so it stays as it is."
                return
            for table, entry, order in zip(self._tables(), step.before, step.orders, strict=True):
                entries = table | {self._ids[step.position]: entry}
                table.clear()
                for id_ in chain(order, entries):
                    if entries.get(id_) is not None:
                        table[id_] = entries[id_]

    def _show(self, item: Item, notices: list[Part]) -> None:
        self._review.read_documents(_shown_documents([item]))
        # A text that is being rated, or is in conflict, must be read whole.
        is_whole = self._in_full or item.results or item.conflict
        parts = [*self._parts(item, sys.maxsize), *notices]
        for room in _ROOMS:
            if is_whole or forms.fits_the_screen(parts):
                break
            parts = [*self._parts(item, room), *notices]
        show(parts, clear=True)

    def _parts(self, item: Item, room: int) -> Iterator[Part]:
        """The question comes last, so that it stays in view even where the screen scrolls."""
        case, offered = item.case, item.candidate.suggested or Suggested()
        doubts = {doubt.passage: doubt.reason for doubt in item.candidate.doubts}
        margin = min(_CONTEXT_CHARS, room // 4)
        for at, passage in enumerate(case.required_passages):
            if passage.grade > 0:
                for which, option in enumerate(passage.options):
                    yield self._excerpt(_name(at, which), option, room, margin)
            if at in doubts:
                yield "Not placed", doubts[at]
        if note := _RATING_NOTE if item.results else offered.note:
            yield "\nNote", note
        if offered.answer:
            yield "Its answer", _cut(offered.answer, room)
        for number, option in enumerate(_options(item), 1):
            yield self._excerpt(f"[{number}]", option, room, 0 if item.results else margin)
        yield f"\n{self._position + 1} of {len(self._ids)}", f"{case.id}  {_origin(item)}"
        for label, text in (*item.notes, *case_context(case)):
            yield label, _cut(text, room)
        yield "Question", case.question
        no_answer = "(none: the corpus doesn't answer it)" if case.unanswerable else "(none)"
        yield "Answer", _cut(case.reference_answer or no_answer, room)
        for name, label in RULES.items():
            if value := getattr(case, name):
                yield label, in_words(value)

    def _excerpt(self, label: str, passage: Passage, room: int, margin: int) -> Part:
        """The passage between the `margin` characters that stand before and after it."""
        document = self._review.texts.get(passage.doc_id or "", "")
        label = f"\n{label}  {passage.doc_id or 'any document'}{aside(_remarks(passage))}"
        if passage.is_whole_document:
            return label, f"All of it: {_cut(document, room)}"
        quote = passage.text or f"characters {passage.char_start} to {passage.char_end}"
        before = after = ""
        if (start := document.find(quote, passage.char_start or 0)) >= 0:
            end = start + len(quote)
            before, after = document[max(0, start - margin) : start], document[end : end + margin]
        pieces = before, f"«{_cut(quote, room)}»", after
        return label, *(re.sub(r"\s*\n\s*", " ", piece) for piece in pieces)

    def _keys(self, item: Item) -> dict[str, str]:
        """Each key that does something here, with its label."""
        rulings = item.rulings.items()
        labels = [f"{key} {label[0].lower()}{label[1:]}" for key, (_, label) in rulings]
        options = 0 if item.conflict else len(_options(item))
        edits = {
            f"1-{min(options, 9)} pick" if options > 1 else "1 pick": options,
            "p pick any": options > 9,
            "c copy its answer": item.candidate.suggested and item.candidate.suggested.answer,
            "t type a quote": self._review.corpus is not None,
            "d drop passage": item.case.relevant,
            "n answerable" if item.case.unanswerable else "n no answer": True,
            "e edit": True,
            "l rules": True,
        }
        labels += [label for label, applies in edits.items() if applies and not item.conflict]
        keys = {label[0]: label for label in (*labels, "s skip", "u undo", "f full", "q quit")}
        if item.candidate.doubts:
            keys.pop("a", None)
        return keys | dict.fromkeys("123456789"[1:options], "")

    def _edited(self, item: Item, key: str) -> Case:
        case = item.case
        if key == "c" and item.candidate.suggested:
            return replace(case, reference_answer=item.candidate.suggested.answer)
        if key == "e":
            question = edit_line("Question: ", case.question) or case.question
            answer = edit_line("Answer: ", case.reference_answer or "")
            return replace(case, question=question, reference_answer=answer or None)
        if key == "n":
            kept = case.required_passages if case.unanswerable else ()
            return replace(case, unanswerable=not case.unanswerable, required_passages=kept)
        if key == "l":
            name = choose("Which rule?", {label: name for name, label in RULES.items()})
            return replace(case, **{name: _edited_rule(getattr(case, name))}) if name else case
        if key == "d":
            change = choose("Drop what?", _removals(case))
        else:
            place = self._typed_quote(case) if key == "t" else _picked(item, key)
            change = choose("Use it how?", _uses(item, place)) if place else None
        if change is None:
            return case
        at, replacements = change
        passages = list(case.required_passages)
        passages[at : at + 1] = replacements
        return replace(case, required_passages=tuple(passages), unanswerable=False)

    def _typed_quote(self, case: Case) -> Passage | None:
        if not (quote := edit_line("Quote: ")):
            return None
        probe = Candidate(Case(case.id, case.question, (Passage(text=quote),)))
        (placed,) = self._review.placed([probe])
        if placed.doubts:
            self._notice = f"Not used: {placed.doubts[0].reason}."
            return None
        return placed.case.relevant[0]


def _cut(text: str, room: int) -> str:
    """Its start and its end. A few characters over are not worth the note."""
    if len(text) <= room + 40:
        return text
    half = room // 2
    note = f"[… {len(text) - 2 * half:,} more characters: f shows all …]"
    return " ".join([*text[:half].split(), note, *text[-half:].split()])


def _picked(item: Item, key: str) -> Passage | None:
    """An option, or the sentence of a result that answers the question."""
    options = {f"[{n}] {each.doc_id}": each for n, each in enumerate(_options(item), 1)}
    place = choose("Which one?", options) if key == "p" else _options(item)[int(key) - 1]
    if place is None or place not in item.results.values():
        return place
    sentences = (part_of(place, *span) for span in sentence_spans(place.text or ""))
    parts = {each.text or "": each for each in sentences}
    if len(parts) > 1:
        parts["All of it"] = place
    return choose("Which part answers it?", parts)


def _uses(item: Item, picked: Passage) -> dict[str, _Change]:
    """The ways in which a new place can count. It first mends a passage that is in doubt."""
    place = Passage(picked.doc_id, picked.char_start, picked.char_end, picked.text)
    passages = item.case.required_passages
    uses: dict[str, _Change] = {}
    for at in (doubt.passage for doubt in item.candidate.doubts):
        uses[f"In place of passage {at + 1}"] = at, [_in_place_of(passages[at], place)]
    if uses:
        return uses
    for at, old in enumerate(passages):
        if old.grade > 0:
            either = replace(old, alternatives=(*old.alternatives, place))
            uses[f"As good as passage {at + 1}: finding either is enough"] = at, [either]
            uses[f"In place of passage {at + 1}"] = at, [_in_place_of(old, place)]
    return uses | {"As one more passage, which must be found too": (len(passages), [place])}


def _in_place_of(old: Passage, place: Passage) -> Passage:
    """The passage at a new place, with its grade, its alternatives and the user's own fields."""
    extra = {name: value for name, value in old.extra.items() if name not in OF_A_PLACE}
    return replace(place, grade=old.grade, extra=extra, alternatives=old.alternatives)


def _removals(case: Case) -> dict[str, _Change]:
    """A passage that is dropped leaves its place to its first alternative."""
    removals: dict[str, _Change] = {}
    for at, old in enumerate(case.required_passages):
        if old.grade <= 0:
            continue
        for which in range(len(old.options)):
            left = old.options[:which] + old.options[which + 1 :]
            heirs = [replace(each, grade=old.grade, alternatives=left[1:]) for each in left[:1]]
            removals[_name(at, which)] = at, heirs
    return removals


def _name(at: int, which: int) -> str:
    return f"Alternative {at + 1}.{which}" if which else f"Passage {at + 1}"


def _edited_rule(value: bool | tuple[str, ...]) -> bool | tuple[str, ...]:
    if isinstance(value, bool):
        return not value
    lines = [edit_line("Keep, change or clear: ", line) for line in value]
    while line := edit_line("Add one, or press Enter: "):
        lines.append(line)
    return tuple(filter(None, lines))
