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
from ragci.text.wording import aside, count, shortened, some

_INSTRUCTIONS = (
    "Accept a question if its answer is right and its passages support that answer. Correct it "
    "first where you can, and turn it down where you can't."
)
_RATING_NOTE = (
    "A search returned these texts. Pick each one that answers the question. "
    "Those that you leave count as not answering it."
)
_MARKS = {"approximate": "placed approximately", PROPOSED: "proposed by a program"}
_CONTEXT_CHARS = 100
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
    return [
        case.id
        for case in (review.golden.cases.values() if review.corpus is not None else ())
        if not (case.reviewed_at or case.unanswerable)
        and all(passage.is_whole_document for passage in case.every_passage)
        and (case.reference_answer or not case.relevant)
    ]


def _next_steps(review: Review, result: Reviewed) -> list[Block]:
    suggest = partial(command_line, review.project)
    text = f"Accepted {result.accepted:,} and rejected {result.rejected:,}; "
    text += f"{result.to_review:,} still to review. Next:"
    command = suggest("golden review")
    if not result.to_review:
        if result.accepted or result.rejected or not review.waiting(unreviewed_too=True):
            # A question is gated only once the baseline has it.
            step = "baseline" if review.project.has_pipeline else "golden check"
            return [Paragraph(text), Commands([suggest(step)])]
        text = "No candidate is waiting. To go through the set's unreviewed questions:"
        command = suggest("golden review", f"golden.source={review.project.settings.golden.path}")
    return [Paragraph(text), Commands([command, f"{command} report=html"])]


def review_page(review: Review, ids: Sequence[str], before: Sequence[Block]) -> View:
    project, items = review.project, review.items(ids)
    page, golden = project.typed_reports["html"], Path(project.settings.golden.path).name
    named = _shown_documents(items)
    review.read_documents(named)
    # The documents that the questions name come first, and the others as far as there is room.
    documents, absent, room = {}, [], page["max_trace_bytes"]
    first = [(doc_id, review.texts[doc_id]) for doc_id in sorted(named) if review.texts.get(doc_id)]
    others = ((d.doc_id, d.text) for d in review.corpus or () if d.doc_id not in named)
    for doc_id, text in chain(first, others):
        if len(text) > room:
            absent.append(doc_id)
        else:
            documents[doc_id], room = text, room - len(text)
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
    title, header = f"Review {count(len(items), 'question')}", REVIEW.stamp | {"golden": golden}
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
    ruling: Ruling | None
    """None for a skip."""
    before: list[Any]
    after: list[Any]
    order: list[str]
    """Of the golden file's questions, so that a removed one returns to its line."""


class Session:
    """A review in a terminal. Each decision is on disk before the next question is shown."""

    def __init__(self, review: Review, ids: Sequence[str]) -> None:
        self._review, self._ids = review, ids
        self._position, self._shown, self._notice = 0, 0, ""
        self._steps: list[_Step] = []
        items = review.items(ids)
        self._expected = {item.case.id: item.expected_words for item in items}
        review.read_documents(_shown_documents(items))

    def run(self) -> list[Ruling]:
        """Return what was decided."""
        try:
            while self._take_turn() != "q":
                # The files may be edited while the review is open.
                self._review.read()
        finally:
            # A terminal that was closed fails in many ways, and all of them mean a hang-up.
            if not sys.stdin.isatty():
                raise SignalInterrupt(signal.SIGHUP)
        return [step.ruling for step in self._steps if step.ruling]

    def _take_turn(self) -> str:
        is_new, self._shown = self._position != self._shown, self._position
        notice, self._notice = self._notice, ""
        if self._position == len(self._ids):
            show([("\nThat was the last one.", notice)])
            key = read_key({"u": "u undo", "q": "q finish", "\r": ""}, is_new)
            if key != "u":
                return "q"
            self._undo()
            return key
        if not (items := self._review.items([self._ids[self._position]])):
            self._position += 1
            return ""
        (item,), seen = items, self._state()
        lost = ", ".join(unsupported_words(item.case, self._expected.get(item.case.id, ())))
        warning = lost and f"The answer has words that no passage has: {lost}."
        notices = [("Note", text) for text in (notice, warning) if text]
        show([*self._parts(item), *notices], clear=True)
        key = read_key(self._keys(item), is_new)
        if key == "u":
            self._undo()
        elif key == "s":
            self._steps.append(_Step(self._position, None, [], [], []))
            self._position += 1
        elif key in item.rulings:
            is_sure = {"Accept it as it is": True, "Go back to correct it": False}
            if key != "a" or not warning or choose(warning, is_sure):
                self._decide(item, seen, item.rulings[key][0], item.case)
        elif key != "q" and (edited := self._edited(item, key)) != item.case:
            self._decide(item, seen, "edited", edited)
        return key

    def _tables(self) -> list[dict[str, Any]]:
        review = self._review
        return [review.golden.cases, review.golden.candidates, review.ratings.by_id, review.history]

    def _state(self) -> list[Any]:
        """All that is stored of the current question."""
        return [copy.copy(table.get(self._ids[self._position])) or None for table in self._tables()]

    def _decide(self, item: Item, seen: list[Any], ruling: Ruling, case: Case) -> None:
        review = self._review
        with review.editing():
            if self._state() != seen:
                self._notice = "It was changed in its file meanwhile, so nothing was saved."
                return
            order = list(review.golden.cases)
            doubts = item.candidate.doubts if case.relevant == item.case.relevant else ()
            (wanted,) = review.placed([Candidate(case, doubts)])
            review.carry_out(item.decided(ruling), wanted, forms.user_name())
        review.read()
        self._steps.append(_Step(self._position, ruling, seen, self._state(), order))
        self._position += ruling != "edited"

    def _undo(self) -> None:
        if not self._steps:
            return
        step = self._steps.pop()
        self._position, id_ = step.position, self._ids[step.position]
        if step.ruling is None:
            return
        with self._review.editing():
            if self._state() != step.after:
                self._notice = "It has been edited in its file since, so it stays as it is."
                return
            for table, value in zip(self._tables(), step.before, strict=True):
                table[id_] = value
                if value is None:
                    del table[id_]
            cases = self._review.golden.cases
            self._review.golden.cases = {i: cases[i] for i in step.order if i in cases} | cases

    def _parts(self, item: Item) -> Iterator[Part]:
        """The question comes last, so that long passages can't push it off the screen."""
        case, offered = item.case, item.candidate.suggested or Suggested()
        doubts = {doubt.passage: doubt.reason for doubt in item.candidate.doubts}
        for at, passage in enumerate(case.required_passages):
            for which, option in enumerate(passage.options if passage.grade > 0 else ()):
                yield self._excerpt(_name(at, which), option)
            if at in doubts:
                yield "Not placed", doubts[at]
        if note := _RATING_NOTE if item.results else offered.note:
            yield "\nNote", note + (f"\nIts answer: {offered.answer}" if offered.answer else "")
        for number, option in enumerate(_options(item), 1):
            yield self._excerpt(f"[{number}]", option, 0 if item.results else _CONTEXT_CHARS)
        yield f"\n{self._position + 1} of {len(self._ids)}", f"{case.id}  {_origin(item)}"
        yield from (*item.notes, *case_context(case), ("Question", case.question))
        no_answer = "(none: the corpus doesn't answer it)" if case.unanswerable else "(none)"
        yield "Answer", case.reference_answer or no_answer
        for name, label in RULES.items():
            if value := getattr(case, name):
                yield label, in_words(value)

    def _excerpt(self, label: str, passage: Passage, margin: int = _CONTEXT_CHARS) -> Part:
        document = self._review.texts.get(passage.doc_id or "", "")
        label = f"\n{label}  {passage.doc_id or 'any document'}{aside(_remarks(passage))}"
        if passage.text is None:
            return label, f"All of it: {shortened(document, 3 * _CONTEXT_CHARS)}"
        start = document.find(passage.text, passage.char_start or 0)
        end = start + len(passage.text)
        before, after = document[max(0, start - margin) : start], document[end : end + margin]
        pieces = (before, f"«{passage.text}»", after) if start >= 0 else ("", f"«{passage.text}»")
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
        keys = {label[0]: label for label in (*labels, "s skip", "u undo", "q quit")}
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
        passages, (at, replacements) = case.required_passages, change
        passages = (*passages[:at], *replacements, *passages[at + 1 :])
        return replace(case, required_passages=passages, unanswerable=False)

    def _typed_quote(self, case: Case) -> Passage | None:
        if not (quote := edit_line("Quote: ")):
            return None
        probe = Candidate(Case(case.id, case.question, (Passage(text=quote),)))
        (placed,) = self._review.placed([probe])
        if placed.doubts:
            self._notice = f"Not used: {placed.doubts[0].reason}."
            return None
        self._review.read_documents([placed.case.relevant[0].doc_id])
        return placed.case.relevant[0]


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
    passages, doubted = item.case.required_passages, [d.passage for d in item.candidate.doubts]
    uses: dict[str, _Change] = {}
    for at in doubted or (at for at, each in enumerate(passages) if each.grade > 0):
        old = passages[at]
        if not doubted:
            either = replace(old, alternatives=(*old.alternatives, place))
            uses[f"As good as passage {at + 1}: finding either is enough"] = at, [either]
        extra = {name: value for name, value in old.extra.items() if name not in OF_A_PLACE}
        new = replace(place, grade=old.grade, extra=extra, alternatives=old.alternatives)
        uses[f"In place of passage {at + 1}"] = at, [new]
    if not doubted:
        uses["As one more passage, which must be found too"] = len(passages), [place]
    return uses


def _removals(case: Case) -> dict[str, _Change]:
    """A passage that is dropped leaves its place to its first alternative."""
    removals: dict[str, _Change] = {}
    for at, old in enumerate(case.required_passages):
        for which in range(len(old.options) if old.grade > 0 else 0):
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
    lines += iter(partial(edit_line, "Add one, or press Enter: "), "")
    return tuple(filter(None, lines))
