"""Tells when two users asked the same thing.

A merge loses a question, so the rule is strict. One other word, such as "disable" for "enable",
makes another question; letter case, punctuation, courtesies and slips of one letter don't.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from rapidfuzz.distance import OSA

from ragci.model.case import Turn
from ragci.text.tokens import words

_T = TypeVar("_T")
_FILLER = re.compile(
    r"\b(?:please|pls|plz|kindly|thanks|thank you|thx|hi there|hi|hello|hey|quick question|exactly"
    r"|(?:can|could) you tell me|the|an|is|are|do|does|bitte|hallo|danke|merci|bonjour|por favor"
    r"|hola|gracias)\b|\ba(?= \w)|['’]s\b",
    re.IGNORECASE,
)
_SHORTEST_MISSPELT = 5


class QuestionWords(NamedTuple):
    question: tuple[str, ...]
    follows: tuple[str, ...]
    """The user's turn before it: "And for children?" means something else after another."""

    @classmethod
    def of(cls, turns: Sequence[Turn]) -> "QuestionWords":
        *_, follows, question = "", *(turn.content for turn in turns if turn.role == "user")
        return cls(_words(question), _words(follows))


def _words(text: str) -> tuple[str, ...]:
    text = re.sub(r"(?<=[a-zA-Z])(?:\+\+|#)", lambda found: f"x{len(found[0])}", text)
    own = words(re.sub("['’]", "", _FILLER.sub(" ", text)))
    return tuple(own or words(text) or text.split())


class QuestionIndex(Generic[_T]):
    """A mapping in which near-duplicates are one key."""

    def __init__(self) -> None:
        self._by_initials: dict[str, list[tuple[list[str], _T]]] = defaultdict(list)

    def add(self, wording: QuestionWords, value: _T) -> None:
        initials, own = _indexed(wording)
        self._by_initials[initials].append((own, value))

    def find(self, wording: QuestionWords) -> _T | None:
        initials, own = _indexed(wording)
        alike = self._by_initials.get(initials, ())
        return next((value for other, value in alike if all(map(_is_same, own, other))), None)


def _indexed(wording: QuestionWords) -> tuple[str, list[str]]:
    own = [*wording.follows, "", *wording.question]
    return " ".join(word[0] if word.isalpha() else word for word in own), own


def _is_same(one: str, other: str) -> bool:
    is_long = max(len(one), len(other)) >= _SHORTEST_MISSPELT
    return one == other or (is_long and OSA.distance(one, other, score_cutoff=1) <= 1)
