"""Tells when two questions are one: for traffic, generated drafts and `golden check`."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from rapidfuzz.distance import OSA

from ragci.model.case import Turn
from ragci.text.tokens import words

_FILLER = re.compile(
    r"\b(?:please|pls|plz|kindly|thanks|thank you|thx|hi there|hi|hello|hey|quick question|exactly"
    r"|(?:can|could) you tell me|the|an|is|are|do|does|bitte|hallo|danke|merci|bonjour|por favor"
    r"|hola|gracias)\b|\ba(?= \w)|['’]s\b",
    re.IGNORECASE,
)
_SHORTEST_MISSPELT = 5
_LEAST_SHARED = 0.8
# Questions from one template would otherwise each be compared with all the others.
_MOST_COMPARED = 200
_T = TypeVar("_T")


class QuestionWords(NamedTuple):
    """A question without its letter case, punctuation, articles and courtesies."""

    question: tuple[str, ...]
    follows: tuple[str, ...]
    """The user's turn before it: "And for children?" means something else after another."""

    @classmethod
    def of(cls, asked: str | Sequence[Turn]) -> "QuestionWords":
        turns = [Turn("user", asked)] if isinstance(asked, str) else asked
        said = [turn.content for turn in turns if turn.role == "user"]
        follows, question = ["", *said][-2:]
        return cls(_telling_words(question), _telling_words(follows))


def _telling_words(text: str) -> tuple[str, ...]:
    # C++ and C# are not C.
    text = re.sub(r"(?<=[a-zA-Z])(?:\+\+|#)", lambda found: f"x{len(found[0])}", text)
    telling = words(re.sub("['’]", "", _FILLER.sub(" ", text)))
    return tuple(telling or words(text) or text.split())


class QuestionIndex(Generic[_T]):
    """A mapping in which near-duplicates are one key.

    A merge loses a question, so only slips of one letter are forgiven: "disable" for "enable"
    makes another question.
    """

    def __init__(self) -> None:
        self._by_initials: dict[str, list[tuple[QuestionWords, _T]]] = defaultdict(list)

    def add(self, wording: QuestionWords, value: _T) -> None:
        self._by_initials[_initials(wording)].append((wording, value))

    def find(self, wording: QuestionWords) -> _T | None:
        others = self._by_initials.get(_initials(wording), [])[-_MOST_COMPARED:]
        return next((value for other, value in others if _is_same(wording, other)), None)


def _initials(wording: QuestionWords) -> str:
    """Near-duplicates have these in common, so that no others need comparing."""
    spelt = (*wording.follows, "", *wording.question)
    return " ".join(word[0] if word.isalpha() else word for word in spelt)


def _is_same(one: QuestionWords, other: QuestionWords) -> bool:
    def is_slip(word: str, meant: str) -> bool:
        is_long = max(len(word), len(meant)) >= _SHORTEST_MISSPELT
        return word == meant or (is_long and OSA.distance(word, meant, score_cutoff=1) <= 1)

    first, second = one.follows + one.question, other.follows + other.question
    return len(first) == len(second) and all(map(is_slip, first, second))


class LooseIndex(Generic[_T]):
    """It also joins questions that have the same numbers and share four words in five.

    That is for findings which a person reads, and for drafts, of which more can be written.
    """

    def __init__(self) -> None:
        self._strict = QuestionIndex[_T]()
        self._by_key: dict[Hashable, list[tuple[set[str], _T]]] = defaultdict(list)

    def add(self, question: str, value: _T) -> None:
        self._strict.add(QuestionWords.of(question), value)
        asked = set(words(question))
        for key in _keys(asked):
            self._by_key[key].append((asked, value))

    def find(self, question: str) -> _T | None:
        asked = set(words(question))
        for key in _keys(asked):
            for other, value in self._by_key.get(key, [])[-_MOST_COMPARED:]:
                if len(asked & other) >= _LEAST_SHARED * len(asked | other):
                    return value
        return self._strict.find(QuestionWords.of(question))


def _keys(asked: set[str]) -> list[Hashable]:
    """Two questions that are this alike must share one of their longest few words."""
    longest = sorted(asked, key=lambda word: (-len(word), word))
    numbers = frozenset(word for word in asked if re.search(r"\d", word))
    enough = len(asked) - math.ceil(_LEAST_SHARED * len(asked) - 1e-9) + 1
    return [(word, numbers) for word in longest[:enough]]


def near_duplicates(questions: Sequence[str]) -> list[list[int]]:
    """The positions of questions that are loosely alike, set by set."""
    seen = LooseIndex[list[int]]()
    sets: list[list[int]] = []
    for position, question in enumerate(questions):
        alike = seen.find(question)
        if alike is None:
            alike = []
            sets.append(alike)
        alike.append(position)
        seen.add(question, alike)
    return [positions for positions in sets if len(positions) > 1]
