"""Splits text of any script into words and values, and tells which of them it denies."""

import re
import threading
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

from ragci.metrics import values
from ragci.metrics.locales import folded, script_of
from ragci.metrics.values import LETTERS, SYLLABLES, WORD, Notation, Term, Value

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
_LIST_NUMBER = re.compile(r"\n[ \t]*\d{1,2}[.)](?= )|\A1[.)](?= .*\n\s*2[.)])")

NO = "no"
"""The one stem of English's negations."""
_NEGATION = re.compile(
    r"\b(?:not?|never|cannot|neither|nor|non|\w+n't|nicht|kein\w{0,2}|nie|niemals|pas|jamais"
    r"|aucune?|nunca|não|niet|geen|nooit|ikke|inte|nem|tidak|bukan|не|нет|нельзя|δεν|لا|لم|لن|ليست?"
    r"|غير)\b|不(?![同仅但过断久少到超列])|没有?|沒有?|并非|无法|ไม่"
    r"|(?P<follows>\bdeğil|नहीं|ません|ではない|できない|않|없|아니|아닙)",
    re.IGNORECASE,
)
# In Portuguese, `no` is `in the`.
_PORTUGUESE = re.compile(
    r"[ãõ]|\b(?:é|em|uma?|foi|da|na|os|ao|fica|nasceu|está no)\b|^[oa] \w+ \w+ no "
)
# `Not only`, `no more than` and `not until` affirm what follows.
_AFFIRMS = re.compile(
    r"\W*(?:only|just|until|till|before|after|beyond|without|unless|doubt|wonder|sure|certain"
    r"|clear|exceed\w*|\w+ than|nur|seulement|s[oó]lo|только|只|仅)\b",
    re.IGNORECASE,
)
# `Paris is not the answer` denies what comes before.
_REJECTS = re.compile(r" (?:the (?:\w+ )?(?:answer|one)|correct|right|true)\s*(?:[,;.!]|\Z)")
_ENDS_A_DENIAL = re.compile(
    r"(?:until|till|before|after|beyond|within|without|unless|except|since|exceed\w*|more|less)\Z"
)
_CLAUSE_END = re.compile(
    r"[,;:.!?](?=\s|\Z)|[\n()—。，、；！？،؛؟]| - |但|而是"
    r"|\b(?:but|however|although|though|because|whereas|sondern|aber|mais|pero|sino|но|لكن|بل)\b",
    re.IGNORECASE,
)
_YES_OR_NO = re.compile(
    r"\W*(?:(?P<yes>yes|yeah|sure|certainly|absolutely|of course|ja|oui|s[íìi]|sim|tak|ano"
    r"|evet|да|نعم|是的?|对|可以|はい|네|हाँ)"
    r"|no|nope|nein|non|não|nee|nej|nei|nie|hayır|нет|لا|不是?|否|不可以|不能|いいえ|아니요|नहीं)"
    r"[*_]*(?:\s*\Z|[,;:!。，、！،]|\.(?! ?\d)|\s*[—–]| - |\n)",
    re.IGNORECASE,
)
_ABSENCE = re.compile(
    r"\b(?:lack|miss(?:es|ing)|absent|without|prohibit|forbid|banned|illegal|exclud|fehl|ohne"
    r"|verbot|manque|interdi|falta|prohib|запрещ|отсутств)|缺|禁止|تفتقر|يفتقر",
    re.IGNORECASE,
)
_MOST_DENIED = 3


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
    text = _LIST_NUMBER.sub(lambda number: " " * len(number[0]), values.plain_signs(text))
    if not (found := values.find_values(text, notation)):
        return tuple(_words(text))
    in_a_value = {at for term in found if term.role == "content" for at in range(*term[1:3])}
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


class Stance(NamedTuple):
    affirmed: list[Term]
    """The terms of the clauses that have no negation."""
    denied: list[Term]
    not_denied: list[Term]


def stance_of(text: str, notation: Notation) -> Stance:
    """A negation denies the next few content words of its clause."""
    every, text = terms(text, notation), values.plain_signs(text)
    clause_of = partial(bisect_right, [end.end() for end in _CLAUSE_END.finditer(text)])
    is_portuguese = bool(_PORTUGUESE.search(text.lower()))
    clauses: dict[int, list[Term]] = defaultdict(list)
    for term in every:
        clauses[clause_of(term.start)].append(term)
    negated, denied = set(), set[Term]()
    for negation in _NEGATION.finditer(text):
        start, end = negation.span()
        negated.add(clause_of(start))
        clause, looks_back = (
            clauses[clause_of(start)],
            negation["follows"] or _REJECTS.match(text, end),
        )
        at = bisect_left(clause, start if looks_back else end, key=attrgetter("start"))
        nearby = clause[max(0, at - 20) : at][::-1] if looks_back else clause[at : at + 20]
        denied.update(_first_words(text, nearby) if _denies(negation, is_portuguese) else ())
    affirmed = [term for term in every if clause_of(term.start) not in negated]
    return Stance(affirmed, list(denied), [term for term in every if term not in denied])


def _denies(negation: re.Match[str], is_portuguese: bool) -> bool:
    text, word = negation.string, negation[0]
    before, after = text[: negation.start()][-20:], text[negation.end() :][:20]
    opens_a_sentence = not re.search(r"[^\s.!?:*][\s*]*\Z", before)
    is_in_a_title = word.istitle() or (word[0].isupper() and "'" in word)
    if is_in_a_title and not opens_a_sentence:
        return False
    if word.lower() == "no" and (is_portuguese or re.match(r"\W*[A-Z\d]", after)):
        return False
    return not _AFFIRMS.match(after) and not before.lower().endswith(("whether or ", "if "))


def _first_words(text: str, following: list[Term]) -> list[Term]:
    """The first run of content words, or a whole name.

    A value counts only at its head or in a name: `not 30`, but not `cannot take 30`.
    """
    run: list[Term] = []
    in_a_name = False
    for term in (term for term in following if term.role != "part"):
        word, is_value = text[term.start : term.end], isinstance(term.key, Value)
        is_aside = word.islower() and (word.endswith("ly") or word in ("think", "believe"))
        if term.role == "stop word" or (is_aside and term is not following[-1]):
            if run and not is_aside and not (in_a_name and word in ("of", "the", "and")):
                break
            continue
        goes_on = in_a_name and (is_value or word[0].isupper())
        is_beyond = len(run) >= _MOST_DENIED or (is_value and run) or _ENDS_A_DENIAL.match(word)
        if is_beyond and not goes_on:
            break
        in_a_name = word[0].isupper() and (in_a_name or not run)
        # One character of Chinese is in too many words to tell anything.
        if is_value or len(word) > 1 or word.isascii():
            run.append(term)
    return run


def says_yes(text: str) -> bool | None:
    """True or False where the text opens with a plain yes or no."""
    opening = _YES_OR_NO.match(text)
    return bool(opening["yes"]) if opening else None


def asks_what_is_not(question: str) -> bool:
    return has_negation(question) or bool(_ABSENCE.search(question))


def has_negation(text: str) -> bool:
    return bool(_NEGATION.search(values.plain_signs(text)))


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
