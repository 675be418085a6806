"""Splits text of any script into words and values."""

import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

from ragci.metrics.locales import folded, script_of
from ragci.metrics.values import (
    LETTERS,
    SYLLABLES,
    WORD,
    Notation,
    Term,
    Value,
    find_values,
    notation_of,
    plain_signs,
)

_STOP_WORDS = frozenset(
    """a an the this that these those i me my we us our you your he him his she her it its they them
    their there here who whom whose which what when where why how am is are was were be been being
    do does did has have had having can could will would shall should might must and or but nor so
    if then than as because while also just very too such some any each both other own same of in
    on at by for with from to into onto about over under up down out off through during between
    der das den dem des ein eine einen einer und ist sind von zu im mit für auf le la les un une
    du de et est en dans el los las del es que por para""".split()  # noqa: SIM905
)
_STEMMERS = {"LATIN": "en", "ARABIC": "ar", "CYRILLIC": "ru", "GREEK": "el", "DEVANAGARI": "hi"}
_stemming = threading.Lock()
_WORDS = re.compile(
    rf"(?P<syllables>[{SYLLABLES}]+)|(?P<letters>[{LETTERS}]+)|(?:[a-z]\.){{2,}}"
    rf"|(?:[a-z]+\d[a-z\d]*|{WORD})(?:'(?:s|t|re|ve|ll|d|m)\b|\+\+|\#(?!\w))?",
    re.IGNORECASE,
)
_AFTER_ITS_NUMBER = r"(?:[.)]\**(?= )|、(?!\d))"
_LIST_NUMBER = re.compile(
    rf"\n[ \t]*(?:#+ )?\**\d{{1,2}}{_AFTER_ITS_NUMBER}"
    rf"|\A[ #*]*1{_AFTER_ITS_NUMBER}(?=.*\n[\s#*]*2[.)、])"
)

NO = "no"
"""The one stem of English's negations."""


class Vocabulary:
    """Some terms, for looking up those of another text."""

    def __init__(self, keys: Iterable[str | Value]) -> None:
        self.words: set[str] = set()
        self._values: dict[Hashable, list[Value]] = defaultdict(list)
        for key in keys:
            if isinstance(key, str):
                self.words.add(key)
            else:
                for reading in key.readings | key.unscaled:
                    self._values[reading].append(key)

    @classmethod
    def of(cls, texts: Iterable[str], notation: Notation = "unknown") -> "Vocabulary":
        return cls(frozenset().union(*(_keys(text, notation) for text in texts)))

    def has(self, key: str | Value, *, key_is_answer: bool = False) -> bool:
        """An answer's `1,577 million` also matches a plain `1,577`.

        A table's heading or the question may give that one's scale.
        """
        if isinstance(key, str):
            return key in self.words
        for reading in key.readings | key.unscaled:
            for other in self._values.get(reading, ()):
                said, source = (key, other) if key_is_answer else (other, key)
                units_agree = not key.units or not other.units or key.units & other.units
                if units_agree and source.readings & (said.readings | said.unscaled):
                    return True
        return False


@lru_cache(maxsize=1024)
def _keys(text: str, notation: Notation) -> frozenset[str | Value]:
    """Cached, because one chunk is retrieved for many questions."""
    return frozenset(term.key for term in terms(text, notation))


def content_terms(text: str, notation: Notation = "unknown") -> list[Term]:
    """The terms that are not stop words, or all of them in a text such as `The Who`."""
    every = [term for term in terms(text, notation) if term.role != "part"]
    return [term for term in every if term.role == "content"] or every


@lru_cache(maxsize=64)
def terms(text: str, notation: Notation = "unknown") -> tuple[Term, ...]:
    """In the order of the text. The numbers of a list are no terms."""
    text = _LIST_NUMBER.sub(lambda number: " " * len(number[0]), plain_signs(text))
    found = find_values(text, notation)
    values = (term for term in found if term.role == "content")
    in_a_value = {at for value in values for at in range(value.start, value.end)}
    for word in _words(text):
        is_part = word.start in in_a_value or word.end - 1 in in_a_value
        found.append(word._replace(role="part") if is_part else word)
    return tuple(sorted(found, key=attrgetter("start")))


def _words(text: str) -> Iterator[Term]:
    for found in _WORDS.finditer(text):
        start, run = found.start(), found[0]
        if not found.lastgroup:
            stem, is_content = _stem(run)
            yield Term(stem, start, found.end(), "content" if is_content else "stop word")
            continue
        # These scripts don't mark word ends, so short overlapping groups stand in for words.
        for size in (1, 2) if found["syllables"] or len(run) == 1 else (2, 3):
            for at in range(len(run) - size + 1):
                group = unicodedata.normalize("NFKC", run[at : at + size])
                yield Term(group, start + at, start + at + size, "content")


def has_value(text: str, phrase: str) -> bool:
    """Whether the phrase is one value in digits, and the text has that in any form."""
    notation = notation_of(text)
    values = find_values(phrase, notation) if re.search(r"\d", phrase) else []
    if not values or (values[0].start, values[0].end) != (0, len(phrase)):
        return False
    value = values[0].key
    assert isinstance(value, Value)
    # `30 days` is not in `30 seats`, though `$30` is in `30`.
    needs_unit = value.units and re.search(r"[^\W\d]", phrase)
    found = (term.key for term in find_values(text, notation))
    comparable = (v for v in found if type(v) is Value and (v.units or not needs_unit))
    return Vocabulary(comparable).has(value)


@lru_cache(maxsize=100_000)
def _stem(word: str) -> tuple[str, bool]:
    """The stem, by the rules of the script's main language, and whether it is a content word."""
    script = script_of(word)
    plain = unicodedata.normalize("NFKC", word).casefold()
    # In other scripts a mark makes another letter.
    if script in ("LATIN", "GREEK", "ARABIC", "HEBREW"):
        plain = folded(word).replace(".", "")
    if plain in ("no", "not", "never", "cannot", "non") or plain.endswith("n't"):
        return NO, True
    # In capitals it is a name, such as US or IT.
    is_content = plain.partition("'")[0] not in _STOP_WORDS or (word.isupper() and len(word) > 1)
    if language := _STEMMERS.get(script):
        with _stemming:
            plain = _stemmer(language).stemWord(plain)
    return plain, is_content and plain != "one"


@cache
def _stemmer(language: str) -> Any:
    import Stemmer

    return Stemmer.Stemmer(language)
