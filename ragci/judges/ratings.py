"""Ratings: whether a text that a pipeline returned answers its question.

A rating is of a stretch of a document, not of a chunk, so it holds under any chunker.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta

from ragci.io.files import STATE_DIR, Root
from ragci.io.rows import convert_row, json_rows, write_rows
from ragci.io.secrets import masked
from ragci.model.case import Case, Passage
from ragci.model.formats import RowFormat
from ragci.record import SparseRecord, fingerprint
from ragci.text.folding import fold
from ragci.text.locate import Span

RATINGS = RowFormat(1)
RaterKind: TypeAlias = Literal["nobody", "reference", "model", "person"]
"""From the least trusted up. `reference` only looked for the reference answer's words."""
_TRUST: dict[RaterKind, int] = {"nobody": 0, "reference": 1, "model": 2, "person": 3}
_OPENING_CHARS = 24
_WORD = re.compile(r"\S+")
# Less new text than this, such as a few words past a rated stretch, holds no answer.
_TOO_SHORT_TO_RATE = 30


class Rating(SparseRecord, frozen=True, kw_only=True):
    """One line of a ratings file."""

    id: str
    asked: str
    """A hash of the question with its history and inputs. Editing them voids the rating."""
    doc_id: str | None = None
    start: int | None = None
    length: Annotated[int, Meta(ge=1)]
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

    @property
    def key(self) -> tuple[str, str]:
        return self.asked, self.digest


ROWS = {"ratings": Rating}


def question_hash(case: Case) -> str:
    turns = [(turn.role, turn.content) for turn in case.history]
    return fingerprint(fold(case.question), turns, case.inputs)[:8]


def passage_hash(passage: Passage) -> str:
    return fingerprint(fold(passage.text or "") or passage.first_doc_id)[:8]


def blank_rating(case: Case, result: Passage) -> Rating:
    dense = _dense(result.text)
    return Rating(
        id=case.id,
        asked=question_hash(case),
        doc_id=result.doc_id,
        start=result.char_start,
        length=len(dense),
        opening=dense[:_OPENING_CHARS],
        digest=_digest(dense),
        text=masked(result.text) if result.char_start is None else None,
    )


def located(ratings: Iterable[Rating], texts: Mapping[str, str]) -> dict[Rating, Passage]:
    """The text of each rating, where it stands today. Text that has been edited is left out."""
    results = {}
    for rating in ratings:
        document = texts.get(rating.doc_id or "", "")
        if rating.text is not None:
            results[rating] = Passage(rating.doc_id, text=rating.text)
        elif span := _find(rating, document):
            results[rating] = Passage(rating.doc_id, *span, document[span[0] : span[1]])
    return results


def is_rated(result: Passage, rated: Iterable[Passage]) -> bool:
    """Whether these texts together cover the result, however each of them was cut."""
    text, offset = result.text or "", result.char_start
    unrated = set(range(len(text)))
    for other in rated:
        if _dense(text) in _dense(other.text):
            return True
        if offset is not None and other.char_end is not None and other.doc_id == result.doc_id:
            unrated -= set(range((other.char_start or 0) - offset, other.char_end - offset))
    return len(unrated) < min(_TOO_SHORT_TO_RATE, len(text))


def _find(rating: Rating, document: str) -> Span | None:
    for start in _likely_starts(rating, document):
        left = rating.length
        for word in _WORD.finditer(document, start):
            if (left := left - len(word[0])) <= 0:
                end = word.end() + left
                if _digest(_dense(document[start:end])) == rating.digest:
                    return start, end
                break
    return None


def _likely_starts(rating: Rating, document: str) -> Iterator[int]:
    yield rating.start or 0
    for found in re.finditer(r"\s*".join(map(re.escape, rating.opening)), document):
        yield found.start()


def _dense(text: str | None) -> str:
    return "".join((text or "").split())


def _digest(dense: str) -> str:
    return fingerprint(dense)[:12]


def ratings_path(golden: Path) -> Path:
    return golden.with_name(f"{golden.stem}.ratings.jsonl")


class Ratings:
    """The ratings of one golden set.

    They are kept beside it, for git. A second file, under `.ragci`, holds the results that wait
    for a first rating, and what a gate had rated, since a gate changes no file in git.
    """

    def __init__(self, root: Root, golden: str) -> None:
        self.path = ratings_path(root / golden)
        key = fingerprint(Path(os.path.relpath(self.path.resolve(), root.folder)).as_posix())
        self._local_path = root / STATE_DIR / "ratings" / f"{Path(golden).stem}-{key[:6]}.jsonl"
        self._shared, self._local = _read(self.path), _read(self._local_path)
        self.by_id: dict[str, dict[tuple[str, str], Rating]] = {}
        # Two branches may have rated one text. The more trusted rating is read last, and stands.
        both = [*self._local, *self._shared]
        for rating in sorted(both, key=lambda each: (_TRUST[each.rater], not each.waiting)):
            self.add(rating)

    def add(self, rating: Rating) -> None:
        self.by_id.setdefault(rating.id, {})[rating.key] = rating

    def of(self, case: Case, at_least: RaterKind = "nobody") -> list[Rating]:
        if not (ratings := self.by_id.get(case.id)):
            return []
        asked = question_hash(case)
        trusted = (each for each in ratings.values() if _TRUST[each.rater] >= _TRUST[at_least])
        return sorted((each for each in trusted if each.asked == asked), key=_position)

    def save(self, in_git: bool = True) -> None:
        # In a fixed order, so that git can merge what two branches have rated.
        rows = sorted((r for each in self.by_id.values() for r in each.values()), key=_position)
        shared = [row for row in rows if row.rater != "nobody"] if in_git else self._shared
        in_shared = set(shared)
        local = [row for row in rows if row not in in_shared]
        if shared != self._shared:
            _write(self.path, shared)
        if local != self._local:
            _write(self._local_path, local)
        self._shared, self._local = shared, local


def _position(rating: Rating) -> tuple[str, str, int, tuple[str, str]]:
    return rating.id, rating.doc_id or "", rating.start or 0, rating.key


def _read(path: Path) -> list[Rating]:
    rows = json_rows(path) if path.exists() else ()
    return [convert_row(where, RATINGS.read(where, row), Rating) for where, row in rows]


def _write(path: Path, ratings: Iterable[Rating]) -> None:
    stamp = {RATINGS.key: RATINGS.version}
    write_rows(path, (msgspec.to_builtins(rating) | stamp for rating in ratings))
