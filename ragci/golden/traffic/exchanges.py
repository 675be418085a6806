"""Joins the spans of each trace into what was asked, and counts equal questions.

A trace's spans may lie anywhere in an export of any size, so each step sorts on disk.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import reduce
from itertools import groupby
from typing import Any, TypeVar

import msgspec

from ragci.golden.duplicates import QuestionWords
from ragci.golden.traffic import payloads
from ragci.golden.traffic.spans import Span
from ragci.model.case import Case, Passage, Turn
from ragci.record import fingerprint

_MOST_TURNS, _PROMPT_CHARS = 20, 200
_T = TypeVar("_T")


class Asked(msgspec.Struct, array_like=True):
    """One question. With its near-duplicates counted in, it is as its worst-rated trace had it."""

    question: str
    history: tuple[Turn, ...]
    count: int
    rating: float = 1.0
    answer: str = ""
    retrieved: tuple[Passage, ...] = ()
    """Unlike the rest, these are not masked."""
    trace: str = ""
    scores: list[tuple[str, float]] = []
    when: tuple[str, float, int] = ("", 0, 0)
    """Its session, its time, and its place in the files."""
    is_inferred: bool = False
    """Its history was pieced together from its session."""
    wording: QuestionWords = QuestionWords((), ())

    @property
    def poor(self) -> bool:
        return self.rating < 0.5

    def case(self) -> Case:
        provenance: dict[str, Any] = {"origin": "production", "asked": self.count}
        if self.trace:
            provenance["trace"] = self.trace
        if self.poor:
            provenance["rated"] = "poorly"
        id_ = f"p-{fingerprint(*self.wording)[:12]}"
        return Case(id_, self.question, history=self.history, provenance=provenance)


def questions_of(
    spans: Iterable[Span], clean: Callable[[str], str], seed: int, skip: Callable[[str, str], None]
) -> Iterator[Asked]:
    """Poorly rated ones first, then the most asked. `clean` is applied to users' words."""
    scales: dict[str, tuple[float, float]] = {}

    def traces() -> Iterator[Asked]:
        in_order = _sorted(spans, Span, lambda span: (span.trace, not span.is_root, span.start))
        for _, members in groupby(in_order, lambda span: span.trace):
            trace = list(members)
            for name, value in (pair for span in trace for pair in span.ratings.items()):
                low, high = scales.get(name, (value, value))
                scales[name] = min(low, value), max(high, value)
            with suppress(RecursionError):
                if asked := _joined(trace, clean):
                    yield asked
                    continue
            skip(trace[0].where, "it has no question")

    def rated(asked: Asked) -> Asked:
        shares = (_share(score, *scales[name]) for name, score in asked.scores)
        asked.rating = min(shares, default=1.0)
        return asked

    def rank(asked: Asked) -> tuple[bool, int, str]:
        return not asked.poor, -asked.count, fingerprint(seed, *map(" ".join, asked.wording))

    in_sessions = _sorted(traces(), Asked, lambda asked: asked.when)
    # The scales are complete by now: a sort reads all of its input before it yields.
    questions = map(rated, _with_history(in_sessions))
    return _sorted(_counted(questions), Asked, rank)


def _sorted(
    records: Iterable[_T], kind: type[_T], key: Callable[[_T], tuple[Any, Any, Any]]
) -> Iterator[_T]:
    """A stable sort in bounded memory. SQLite keeps a database with no name in a temporary file."""
    rows = ((*key(record), msgspec.json.encode(record)) for record in records)
    with closing(sqlite3.connect("")) as database:
        database.executescript("PRAGMA journal_mode = OFF; CREATE TABLE records (a, b, c, json)")
        database.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)
        database.execute("CREATE INDEX by_key ON records (a, b, c)")
        for (json,) in database.execute("SELECT json FROM records ORDER BY a, b, c"):
            yield msgspec.json.decode(json, type=kind)


def _joined(spans: Sequence[Span], clean: Callable[[str], str]) -> Asked | None:
    """The spans come root first, then by time. The outermost step has the user's own words."""

    def first_asked(kind: str) -> tuple[Span | None, list[Turn]]:
        talks = ((span, payloads.conversation(span.input)) for span in spans if span.kind == kind)
        return next((pair for pair in talks if pair[1]), (None, []))

    step, said = first_asked("step")
    _, query = first_asked("retriever")
    _, prompt = first_asked("model")
    # Building an index is traced too, and its steps take documents' text as their input.
    is_outermost = step is not None and (step.is_root or not spans[0].is_root)
    if not query and (spans[0].kind == "indexing" or not (prompt or is_outermost)):
        return None
    found = [c for span in spans if span.kind == "retriever" for c in payloads.chunks(span.output)]
    found = found or [c for s in spans if s.is_root for c in payloads.chunks(s.output, True)]
    if not said:
        said = prompt or query
        if query and _is_filled_in(said[-1].content, query[-1].content, found):
            said = query
    if len(said) == 1 and prompt and said[0].content in prompt[-1].content:
        said = [*prompt[:-1], *said]
    replying = [step, *(span for span in reversed(spans) if span.kind == "model")]
    answers = (payloads.answer(span.output) for span in replying if span)
    session = next((span.session for span in spans if span.session), "")
    return Asked(
        clean(said[-1].content),
        tuple(Turn(turn.role, clean(turn.content)) for turn in said[-_MOST_TURNS - 1 : -1]),
        spans[0].times,
        answer=clean(next(filter(None, answers), "")),
        retrieved=tuple({(c.doc_id, c.text): c for c in found}.values())[: payloads.MOST_CHUNKS],
        trace="" if spans[0].trace == spans[0].where else spans[0].trace,
        scores=[pair for span in spans for pair in span.ratings.items()],
        when=(session, spans[0].start, min(span.number for span in spans)),
    )


def _is_filled_in(message: str, query: str, chunks: Iterable[Passage]) -> bool:
    """Whether a model's last message is a template that holds the question and its context."""
    holds_a_chunk = any(chunk.text and chunk.text[:50] in message for chunk in chunks)
    is_wrapped = query in message and "\n" in message.replace(query, "")
    return holds_a_chunk or is_wrapped or len(message) > len(query) + _PROMPT_CHARS


def _with_history(questions: Iterable[Asked]) -> Iterator[Asked]:
    """One with no history of its own gets the earlier turns of its session."""
    for session, members in groupby(questions, lambda asked: asked.when[0]):
        earlier: list[Turn] = []
        for asked in members:
            if session and earlier and not asked.history:
                asked.history, asked.is_inferred = tuple(earlier[-_MOST_TURNS:]), True
            earlier = [*asked.history, Turn("user", asked.question)]
            asked.wording = QuestionWords.of(earlier)
            if asked.answer:
                earlier.append(Turn("assistant", asked.answer))
            yield asked


def _share(score: float, lowest: float, highest: float) -> float:
    """From 0 to 1, on the smallest usual scale that holds all scores of the same name."""
    top = next((top for top in (1, 5, 10, 100) if highest <= top), highest)
    bottom = min(lowest, 1 if top == 5 else 0)
    return (score - bottom) / (top - bottom)


def _counted(questions: Iterable[Asked]) -> Iterator[Asked]:
    """The worst-rated of each wording, with the count of all."""
    alone = QuestionWords((), ())

    def order(asked: Asked) -> tuple[str, bool, str]:
        """Those with no history come first, and those whose history is inferred right after."""
        question, follows = map(" ".join, asked.wording)
        return question, bool(follows) and not asked.is_inferred, follows

    def wording(asked: Asked) -> QuestionWords:
        """What someone asked with no history stands alone in the middle of a session too."""
        nonlocal alone
        if not asked.wording.follows:
            alone = asked.wording
        if asked.is_inferred and asked.wording.question == alone.question:
            return alone
        return asked.wording

    def worse(one: Asked, other: Asked) -> Asked:
        one.count = other.count = one.count + other.count
        return other if other.rating < one.rating else one

    for _, alike in groupby(_sorted(questions, Asked, order), wording):
        yield reduce(worse, alike)
