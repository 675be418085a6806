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
_SHORTEST_MISSPELT, _MOST_COMPARED, _LEAST_SHARED = 5, 200, 0.75
_T = TypeVar("_T")


class QuestionWords(NamedTuple):
    """A question without its letter case, punctuation, articles and courtesies."""

    question: tuple[str, ...]
    follows: tuple[str, ...]
    """The user's turn before it: "And for children?" means something else after another."""

    @classmethod
    def of(cls, asked: str | Sequence[Turn]) -> "QuestionWords":
        turns = [Turn("user", asked)] if isinstance(asked, str) else asked
        *_, follows, question = "", *(turn.content for turn in turns if turn.role == "user")
        return cls(_telling_words(question), _telling_words(follows))


def _telling_words(text: str) -> tuple[str, ...]:
    # C++ and C# are not C.
    text = re.sub(r"(?<=[a-zA-Z])(?:\+\+|#)", lambda found: f"x{len(found[0])}", text)
    telling = words(re.sub("['’]", "", _FILLER.sub(" ", text)))
    return tuple(telling or words(text) or text.split())


class QuestionIndex(Generic[_T]):
    """A mapping in which near-duplicates are one key.

    A merge loses a question, so only slips of one letter are forgiven: "disable" for "enable"
    makes another question. A `loose` index, for findings that a person reads, also takes questions
    that have the same numbers and share three words in four.
    """

    def __init__(self, loose: bool = False) -> None:
        self._loose = loose
        self._by_key: dict[Hashable, list[tuple[QuestionWords, _T]]] = defaultdict(list)

    def add(self, wording: QuestionWords, value: _T) -> None:
        for key in self._keys(wording):
            self._by_key[key].append((wording, value))

    def find(self, wording: QuestionWords) -> _T | None:
        for key in self._keys(wording):
            for other, value in self._by_key.get(key, [])[-_MOST_COMPARED:]:
                if _is_same(wording, other) or (self._loose and _resembles(wording, other)):
                    return value
        return None

    def _keys(self, wording: QuestionWords) -> list[Hashable]:
        """Near-duplicates have one of these in common, so that no others need comparing."""
        spelt = (*wording.follows, "", *wording.question)
        keys: list[Hashable] = [" ".join(word[0] if word.isalpha() else word for word in spelt)]
        if self._loose:
            longest = sorted(set(wording.question), key=lambda word: (-len(word), word))
            numbers = frozenset(word for word in longest if re.search(r"\d", word))
            enough = len(longest) - math.ceil(_LEAST_SHARED * len(longest)) + 1
            keys += [(word, numbers) for word in longest[:enough]]
        return keys


def _is_same(one: QuestionWords, other: QuestionWords) -> bool:
    def is_slip(word: str, meant: str) -> bool:
        is_long = max(len(word), len(meant)) >= _SHORTEST_MISSPELT
        return word == meant or (is_long and OSA.distance(word, meant, score_cutoff=1) <= 1)

    first, second = one.follows + one.question, other.follows + other.question
    return len(first) == len(second) and all(map(is_slip, first, second))


def _resembles(one: QuestionWords, other: QuestionWords) -> bool:
    first, second = set(one.question), set(other.question)
    return len(first & second) >= _LEAST_SHARED * len(first | second)


def near_duplicates(questions: Sequence[str]) -> list[list[int]]:
    """The positions of questions that are loosely alike, set by set."""
    seen, sets = QuestionIndex[list[int]](loose=True), list[list[int]]()
    for position, wording in enumerate(map(QuestionWords.of, questions)):
        alike = seen.find(wording)
        if alike is None:
            sets.append(alike := [])
        alike.append(position)
        seen.add(wording, alike)
    return [positions for positions in sets if len(positions) > 1]
