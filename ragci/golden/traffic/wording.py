"""Users' own words: what is masked in them, and when two users asked the same thing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from rapidfuzz.distance import OSA

from ragci.io.credentials import mask_keys
from ragci.model.case import Turn
from ragci.text.tokens import words

_LATIN = "0-9A-Za-zÀ-ɏ"
_EMAIL = re.compile(
    rf"(?<![{_LATIN}_.+%-])[{_LATIN}_.+%'-]{{1,64}}(?:@|%40)(?:[{_LATIN}-]+\.)+[A-Za-z]{{2,}}"
)
_NUMBER = re.compile(
    rf"(?<![{_LATIN}+#$€£/_])(?<![{_LATIN}][-.,])\(?[+＋]?"
    rf"\d(?:[ \u00a0]?[-–./()]{{0,2}}[ \u00a0]?\d){{6,}}(?![{_LATIN}])"
)
_OTHER_NUMBER = re.compile(
    r"""(\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./]\d{4})(\D.*)?  # a date
    | \d{1,3}(\.\d{1,3}){3} | \d+\.\d+ | [1-9]\d{0,2}((\.\d{3})+|(\s000)+)  # an address, an amount
    | (19|20)\d\d(\D+(19|20)\d\d)+  # years
    """,
    re.VERBOSE,
)
_SAYS_PHONE = re.compile(r"(?i)(phone|\btel|\bcall|mobile|\bcell|\bfax|whatsapp|\bsms)\D{0,20}$")
_SAYS_OTHER = re.compile(
    r"(?i)\b(order|invoice|ticket|booking|ref(erence)?|tracking|serial|isbn|id|error|code|account)"
    r"(\W+(number|no|nr|is))*\W*$"
)
_T = TypeVar("_T")
_FILLER = re.compile(
    r"\b(?:please|pls|plz|kindly|thanks|thank you|thx|hi there|hi|hello|hey|quick question|exactly"
    r"|(?:can|could) you tell me|the|an|is|are|do|does|bitte|hallo|danke|merci|bonjour|por favor"
    r"|hola|gracias)\b|\ba(?= \w)|['’]s\b",
    re.IGNORECASE,
)
_SHORTEST_MISSPELT = 5


def masked(text: str) -> str:
    """Without keys, e-mail addresses and phone numbers."""
    text = mask_keys(text)
    text = _EMAIL.sub("[email]", text) if "@" in text or "%40" in text else text
    return _NUMBER.sub(lambda found: "[phone]" if _is_phone(found) else found[0], text)


def _is_phone(found: re.Match[str]) -> bool:
    number, before = found[0], found.string[max(0, found.start() - 40) : found.start()]
    if "+" in number or "＋" in number:
        return True
    if _OTHER_NUMBER.fullmatch(number) or _SAYS_OTHER.search(before):
        return False
    is_long = sum(map(str.isdigit, number)) >= 9
    return bool(is_long or _SAYS_PHONE.search(before) or re.fullmatch(r"\d{3}-\d{3}[1-9]", number))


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
    """A mapping in which near-duplicates are one key.

    A merge loses a question, so the rule is strict. One other word, such as "disable" for "enable",
    makes another question; letter case, punctuation, courtesies and slips of one letter don't.
    """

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
