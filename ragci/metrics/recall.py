"""How much of a reference an answer holds, with no credit for what one of the two denies."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import partial
from operator import attrgetter

from ragci.metrics.terms import NO, Vocabulary, content_terms, terms
from ragci.metrics.values import (
    LETTERS,
    VERSION_WORD,
    Notation,
    Term,
    Value,
    notation_of,
    plain_signs,
    without_emphasis,
)
from ragci.text.folding import plain
from ragci.text.tokens import sentence_spans

# So that `60 days` has less than half of `30 days`.
_FIGURE_WEIGHT = 2
_NEGATION = re.compile(
    r"\b(?:not?|never|cannot|neither|nor|non|\w+n't|nicht|kein\w{0,2}|nie|niemals|pas|jamais"
    r"|aucune?|nunca|não|niet|geen|nooit|ikke|inte|nem|nincs|není|nejsou|nije|nisu|nėra|ei ole"
    r"|nu (?:este|sunt)|tidak|bukan|не|нет|нельзя|δεν|فلا|و?(?:لا|لم|لن|ليست?|غير))\b"
    # These characters are also in words that negate nothing, such as 沉没, `sink`.
    r"|(?<!不得)不(?![同仅但过断久少到超列错论管止满足锈]|[动動][产産產]|得不)|并非|无法"
    r"|(?<![沉沈淹埋吞出覆湮])[没沒](?![收落错錯])有?|ไม่"
    r"|(?P<follows>\bdeğil|\bنیست|नहीं|(?:では|じゃ)(?:ありません|な[いく])|ません|できない"
    r"|않|없|아니|아닙|불가(?![리사피])|\b안 ?[되됩돼])",
    re.IGNORECASE,
)
# In Portuguese, `no` is `in the`.
_PORTUGUESE = re.compile(
    r"[ãõçê]|\b(?:é|em|uma?|foi|da|na|os|ao|fica|nasceu|está no|pode|posso|qual|quais|onde|quem)\b"
    r"|^[oa] \w+ \w+ no "
)
# `Not only`, `no more than` and `not until` affirm what follows.
_AFFIRMS = re.compile(
    r"\W*(?:only|just|until|till|before|after|beyond|without|unless|doubt|wonder|sure|certain"
    r"|clear|exceed\w*|\w+ than|nur|seulement|s[oó]lo|только|شك|بد|只|仅)\b",
    re.IGNORECASE,
)
# `Paris is not the answer` denies what comes before.
_REJECTS = re.compile(r" (?:the (?:\w+ )?(?:answer|one)|correct|right|true)\s*(?:[,;.!]|\Z)")
_ENDS_A_DENIAL = re.compile(
    r"(?:until|till|before|after|beyond|within|without|unless|except|since|exceed\w*|more|less)\Z"
)
_CLAUSE_END = re.compile(
    r"[,;:.!?](?=\s|\Z)|[\n()—。，、；！？،؛؟]| - |但|而是|แต่|बल्कि|लेकिन|है(?= )"
    r"|\b(?:but|however|although|though|because|whereas|sondern|aber|mais|pero|sino|ma|mas|maar"
    r"|utan|hanem|lecz|melainkan|tetapi|но|а|αλλά|و?لكن|بل)\b",
    re.IGNORECASE,
)
_YES_OR_NO = re.compile(
    r"\W*(?:(?P<yes>yes|yeah|sure|certainly|absolutely|of course|ja|oui|s[íìi]|sim|tak|ano"
    r"|evet|да|نعم|是的?|对|可以|能|有|はい|네|हाँ)"
    r"|no|nope|nein|non|não|nee|nej|nei|nie|hayır|нет|لا|不是?|否|不可以|不能|没有|いいえ|아니요|नहीं)"
    r"[*_]*(?:\s*\Z|[,;:!。，、！،]|\.(?! ?\d)|\s*[—–]| - |\n)",
    re.IGNORECASE,
)
_ABSENCE = re.compile(
    r"\b(?:lack|miss(?:es|ing)|absent|without|prohibit|forbid|banned|illegal|exclud|fehl|ohne"
    r"|verbot|manque|interdi|falta|prohib|запрещ|отсутств)|缺|禁止|تفتقر|يفتقر",
    re.IGNORECASE,
)
_MAY_BE_HYPHENATED = re.compile(r"\b[a-z]++(?:-?[a-z\d]++)?\b", re.IGNORECASE)
_MOST_DENIED = 3
# About ten letters of a script such as Thai, whose terms are overlapping groups of letters.
_MOST_NEARBY = 20
_LETTER_GROUP = re.compile(f"[{LETTERS}]")


class Reply:
    """An answer and its question, read once for all the references."""

    def __init__(self, answer: str, question: str) -> None:
        self._written = answer
        self._answer = without_emphasis(answer)
        self._spellings = {_joined(word): word for word in _MAY_BE_HYPHENATED.findall(answer)}
        self._question = self._respelt(question)
        self._notation = notation_of(answer, notation_of(question))
        self.said = Vocabulary.of([self._answer], self._notation)
        self._asked = Vocabulary.of([self._question], self._notation)

    def recall(self, written: str) -> float:
        reference = self._respelt(written)
        wanted = content_terms(reference, self._notation)
        if not wanted:
            return float(plain(written) in plain(self._written))
        verdicts = {_says_yes(reference), _says_yes(self._answer)}
        if verdicts == {True, False}:
            return 0.0
        agreed = None if None in verdicts else wanted[0]
        if VERSION_WORD.search(self._question):
            wanted = [term.as_version() for term in wanted]
        # Repeating the question answers nothing.
        new = [t for t in wanted if type(t.key) is Value or not self._asked.has(t.key)]
        wanted = new or wanted
        weights = {t.key: _FIGURE_WEIGHT if type(t.key) is Value else 1 for t in wanted}
        held = [term for term in wanted if term is agreed or self.said.has(term.key)]
        if len(weights) > 1 and all(term.key == NO and term is not agreed for term in held):
            # It negates something, but not what the reference does.
            return 0.0
        if held and _negates(f"{reference} {self._answer}"):
            sentence_of = partial(bisect_right, [end for _, end in sentence_spans(reference)])
            lost = {sentence_of(term.start) for term in self._disputed(reference)}
            held = [term for term in held if sentence_of(term.start) not in lost]
        return sum(weights[key] for key in {term.key for term in held}) / sum(weights.values())

    def _respelt(self, text: str) -> str:
        """Without emphasis, and hyphenated as the answer is, so that `Wi-Fi` is `WiFi`."""

        def as_answered(word: re.Match[str]) -> str:
            spelling = self._spellings.get(_joined(word[0]), word[0])
            return word[0] if spelling.lower() == word[0].lower() else spelling

        text = without_emphasis(text)
        has_hyphens = "-" in text or "-" in self._answer
        return _MAY_BE_HYPHENATED.sub(as_answered, text) if has_hyphens else text

    def _disputed(self, reference: str) -> list[Term]:
        """The reference's terms that it affirms and the answer only denies, or the reverse."""
        affirmed, denied = _stance(reference, self._question, self._notation)
        # An answer that negates anything may well say the same in other words.
        if not _negates(self._answer):
            if _says_yes(self._answer) is False:
                return []
            is_affirmed = _keys(affirmed).has
            return [
                term for term in denied if self.said.has(term.key) and not is_affirmed(term.key)
            ]
        _, rejected = _stance(self._answer, self._question, self._notation)
        undisputed = _keys((set(terms(self._answer, self._notation)) - rejected) | denied)
        # `What do they lack?` is rightly answered `They have no tentacles`.
        asks_what_is_not = _negates(self._question) or _ABSENCE.search(self._question)
        is_rejected = _keys(rejected).has
        return [
            term
            for term in affirmed
            if term.role == "content" and is_rejected(term.key) and not undisputed.has(term.key)
            if not asks_what_is_not or self._asked.has(term.key)
        ]


def _joined(word: str) -> str:
    return word.replace("-", "").lower()


def _keys(some: set[Term]) -> Vocabulary:
    return Vocabulary(term.key for term in some)


def _says_yes(text: str) -> bool | None:
    """True or False where the text opens with a plain yes or no."""
    opening = _YES_OR_NO.match(text)
    return bool(opening["yes"]) if opening else None


def _negates(text: str) -> bool:
    return bool(_NEGATION.search(plain_signs(text)))


def _is_portuguese(text: str) -> bool:
    return notation_of(text) != "english" and bool(_PORTUGUESE.search(text.lower()))


def _stance(text: str, question: str, notation: Notation) -> tuple[set[Term], set[Term]]:
    """The terms of the clauses with no negation, and the few after a negation, which it denies."""
    every, text = terms(text, notation), plain_signs(text)
    clause_of = partial(bisect_right, [end.end() for end in _CLAUSE_END.finditer(text)])
    clauses: dict[int, list[Term]] = defaultdict(list)
    for term in every:
        clauses[clause_of(term.start)].append(term)
    is_portuguese = _is_portuguese(text) or _is_portuguese(question)
    negated: set[int] = set()
    denied: set[Term] = set()
    for negation in _NEGATION.finditer(text):
        start, end = negation.span()
        negated.add(clause_of(start))
        clause = clauses[clause_of(start)]
        looks_back = negation["follows"] or _REJECTS.match(text, end)
        at = bisect_left(clause, start if looks_back else end, key=attrgetter("start"))
        if looks_back:
            nearby = clause[max(0, at - _MOST_NEARBY) : at][::-1]
        else:
            nearby = clause[at : at + _MOST_NEARBY]
        if _denies(negation, is_portuguese):
            denied.update(_first_words(text, nearby))
    return {term for term in every if clause_of(term.start) not in negated}, denied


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
        is_full = len(run) >= _MOST_DENIED and not _LETTER_GROUP.match(word)
        is_beyond = is_full or (is_value and run) or _ENDS_A_DENIAL.match(word)
        if is_beyond and not goes_on:
            break
        in_a_name = word[0].isupper() and (in_a_name or not run)
        # One character of Chinese is in too many words to tell anything.
        if is_value or len(word) > 1 or word.isascii():
            run.append(term)
    return run
