"""Ratings of whether a text that a pipeline returned answers its question, and their judge.

A rating is of a stretch of a document, not of a chunk, so it holds under any chunker.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, get_args

import msgspec
from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.io.files import STATE_DIR, Root
from ragci.io.rows import convert_row, json_rows, write_rows
from ragci.io.secrets import masked
from ragci.judges.base import Judge
from ragci.llm.calls import TEXT, BadReply, Message, Prompt, numbered, object_of, one_of, tagged
from ragci.model.case import Case, Passage
from ragci.model.formats import RowFormat
from ragci.model.golden_file import read_cases
from ragci.model.run import Explained
from ragci.model.trace import Item, Label
from ragci.record import SparseRecord, fingerprint
from ragci.text.folding import FoldedText, fold
from ragci.text.locate import copies

RaterKind: TypeAlias = Literal["nobody", "reference", "model", "person"]
"""From the least trusted up. `reference` only looked for the reference answer's words."""
_trust = get_args(RaterKind).index
LABELLED_BY = "labelled_by"
"""The field of a passage that names the model which chose it, and calls it model-labelled."""
_OPENING_CHARS = 24
_SEVERAL = (
    "The question needs each of these passages. Quote only words that say what one of them says, "
    "and give that passage's number, or else 0."
)


class Rating(SparseRecord, frozen=True, kw_only=True):
    """One line of a ratings file."""

    id: str
    asked: str
    """A hash of the question with its history and inputs. Editing them voids the rating."""
    doc_id: str | None = None
    start: int | None = None
    length: Annotated[int, msgspec.Meta(ge=1)]
    opening: str
    digest: str
    """These three are of the text without whitespace, and find it again after it has moved."""
    text: str | None = None
    """Only of a result that lies in no document."""
    rater: RaterKind = "nobody"
    by: str = ""
    """The person or the model."""
    quote: str = ""
    """The words that answer the question. Empty where none do."""
    stands_for: str = ""
    """A hash of the passage to which the quote is an alternative, where there are several."""
    waiting: bool = False
    """It is up for review."""

    @classmethod
    def of(cls, case: Case, result: Passage, **verdict: Any) -> "Rating":
        dense = "".join((result.text or "").split())
        return cls(
            id=case.id,
            asked=question_hash(case),
            doc_id=result.doc_id,
            start=result.char_start,
            length=len(dense),
            opening=dense[:_OPENING_CHARS],
            digest=fingerprint(dense)[:12],
            text=masked(result.text) if result.char_start is None else None,
            **verdict,
        )

    @property
    def key(self) -> tuple[str, str]:
        return self.asked, self.digest

    def find(self, document: str) -> Passage | None:
        """The rated text, where it stands today. None once it has been edited."""
        if self.text is not None:
            return Passage(self.doc_id, text=self.text)
        stretch = re.compile(rf"(?:\s*\S){{{self.length}}}")
        for start in chain([self.start or 0], _starts(self.opening, document)):
            found = stretch.match(document, start)
            if found and fingerprint("".join(found[0].split()))[:12] == self.digest:
                return Passage(self.doc_id, start, found.end(), found[0])
        return None


RATINGS = RowFormat(1)
ROWS = {"ratings": Rating}


def _starts(opening: str, document: str) -> Iterable[int]:
    for found in re.finditer(r"\s*".join(map(re.escape, opening)), document):
        yield found.start()


def question_hash(case: Case) -> str:
    turns = [(turn.role, turn.content) for turn in case.history]
    return fingerprint(fold(case.question), turns, case.inputs)[:8]


def located(
    ratings: Iterable[Rating], text_of: Callable[[str], str | None]
) -> dict[Rating, Passage]:
    """The text of each rating that can still be found. `text_of` gives a document's text."""
    results = {rating: rating.find(text_of(rating.doc_id or "") or "") for rating in ratings}
    return {rating: result for rating, result in results.items() if result}


def part_of(excerpt: Passage, start: int, end: int) -> Passage:
    """A stretch of the excerpt, with its offsets in the document if those are known."""
    text, offset = (excerpt.text or "")[start:end], excerpt.char_start
    if offset is None:
        return Passage(excerpt.doc_id, text=text)
    return Passage(excerpt.doc_id, offset + start, offset + end, text)


def quoted_in(excerpt: Passage, quote: str) -> Passage | None:
    """The excerpt's own words for a model's quote, whose spacing and punctuation may differ."""
    spans = copies(FoldedText(excerpt.text or ""), quote.strip()) if quote.strip() else []
    return part_of(excerpt, *spans[0]) if spans else None


class Ratings:
    """The ratings of one golden set.

    They are kept beside it, for git. A second file, under `.ragci`, holds the results that wait
    for a first rating, and what a gate had rated, since a gate changes no file in git.
    """

    def __init__(self, root: Root, golden: str) -> None:
        stem = Path(golden).stem
        self.path = (root / golden).with_name(f"{stem}.ratings.jsonl")
        key = fingerprint(Path(os.path.relpath(self.path.resolve(), root.folder)).as_posix())
        self._local_path = root / STATE_DIR / "ratings" / f"{stem}-{key[:6]}.jsonl"
        self._stored = {path: _read(path) for path in (self._local_path, self.path)}
        self.by_id: dict[str, dict[tuple[str, str], Rating]] = {}
        # Two branches may have rated one text. The more trusted rating is read last, and stands.
        both = chain(*self._stored.values())
        self.add(*sorted(both, key=lambda each: (_trust(each.rater), not each.waiting)))

    def add(self, *ratings: Rating) -> None:
        for rating in ratings:
            self.by_id.setdefault(rating.id, {})[rating.key] = rating

    def of(self, case: Case, at_least: RaterKind = "nobody") -> list[Rating]:
        if not (ratings := self.by_id.get(case.id)):
            return []
        asked = question_hash(case)
        trusted = (each for each in ratings.values() if _trust(each.rater) >= _trust(at_least))
        return sorted((each for each in trusted if each.asked == asked), key=_position)

    def quotes(self, case: Case, at_least: RaterKind = "reference") -> list[Rating]:
        """The ratings whose quote waits for review."""
        return [rating for rating in self.of(case, at_least) if rating.quote and rating.waiting]

    def save(self, in_git: bool = True) -> None:
        # In a fixed order, so that git can merge what two branches have rated.
        rows = sorted((r for each in self.by_id.values() for r in each.values()), key=_position)
        shared = self._stored[self.path]
        if in_git:
            shared = [row for row in rows if row.rater != "nobody"]
        local = sorted(set(rows).difference(shared), key=_position)
        stamp = {RATINGS.key: RATINGS.version}
        for path, ratings in ((self.path, shared), (self._local_path, local)):
            if ratings != self._stored[path]:
                write_rows(path, (msgspec.to_builtins(rating) | stamp for rating in ratings))


def _position(rating: Rating) -> tuple[str, str, int, tuple[str, str]]:
    return rating.id, rating.doc_id or "", rating.start or 0, rating.key


def _read(path: Path) -> list[Rating]:
    rows = json_rows(path) if path.exists() else ()
    return [convert_row(where, RATINGS.read(where, row), Rating) for where, row in rows]


def to_rate(case: Case, results: Iterable[Passage]) -> Label:
    """What a rater is shown."""
    return Label(
        id=case.id,
        question=case.question,
        context=tuple(result.text or "" for result in results),
        reference=case.reference_answer,
        accepted_answers=case.accepted_answers,
        history=case.history,
        inputs=case.inputs,
    )


class Rater(Judge):
    """Says whether retrieved text answers a question, by quoting the words that do."""

    answers = ()

    def set_up(self) -> str:
        self.require_scale("0", "1")
        self.metric_names = [self.name]
        self.levels = {0: "It doesn't answer the question.", 1: "It answers the question."}
        self.schema = object_of(quote=TEXT)
        return "\n".join(["Your whole reply is a quote.", self.scale["0"], self.scale["1"]])

    def prompt(self, item: Item, passages: Sequence[str] = ()) -> Prompt:
        """With several `passages`, the reply names the one for which its quote can stand."""
        prompt = super().prompt(item)
        *examples, request = prompt.messages
        parts, schema = [request.content], prompt.schema
        if item.references and "reference" not in self.reads:
            parts += ["A right answer:", tagged("reference", item.references[0])]
        if len(passages) > 1:
            parts += [_SEVERAL, numbered("passage", passages)]
            schema = object_of(quote=TEXT, passage=one_of(range(len(passages) + 1)))
        return Prompt(prompt.system, (*examples, Message("user", "\n".join(parts))), schema)

    def read(self, verdict: dict[str, Any], item: Item) -> dict[str, Explained]:
        quote = verdict["quote"].strip()
        if quote and not any(quoted_in(Passage(text=text), quote) for text in item.context or ()):
            raise BadReply("its quote is in none of the results")
        return {self.name: Explained(float(bool(quote)), quote or "Nothing answers the question.")}

    def stored_labels(self, project: Project) -> list[Label]:
        """What people have rated, one result a label."""
        ratings = Ratings(project.root, project.settings.golden.path)
        if not ratings.by_id:
            return []
        named = {each.doc_id for rated in ratings.by_id.values() for each in rated.values()}
        texts = {each.doc_id: each.text for each in project.corpus() or () if each.doc_id in named}
        return [
            replace(
                to_rate(case, [result]),
                id=f"{case.id} {rating.doc_id or ''} {rating.digest[:6]}",
                human=float(bool(rating.quote)),
            )
            for case in read_cases(project.root / project.settings.golden.path)
            for rating, result in located(ratings.of(case, "person"), texts.get).items()
        ]
