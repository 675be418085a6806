"""Reads a figure with its scale and unit, a date, a time or a version as one value."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from ragci.metrics.locales import Kind, key_of, lexicon, number_words, script_of

Notation = Literal["english", "decimal comma", "unknown"]

SYLLABLES = "\u3040-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0002ffff"
LETTERS = "\u0e01-\u0e4e\u0e81-\u0ecd\u1000-\u103f\u1780-\u17d3"
"""The scripts that don't mark word ends."""
# `\w` leaves out combining marks, and would cut an Indic word at each vowel.
_MARKS = "".join(c for c in map(chr, range(0x300, 0xE00)) if unicodedata.category(c)[0] == "M")
WORD = rf"(?:[^\W\d_{SYLLABLES}{LETTERS}]|[{_MARKS}\u00ad\u200c\u200d])+"
# Unlike Unicode normalisation, this keeps every offset.
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if code != 0xFF0C}
_PLAIN |= str.maketrans("’−–‑٫٬٪\u00a0\u202f\u2009", "'---.,%   ")
_EMPHASIS = re.compile(r"(?<![A-Za-z\d*_`])[*_`]+|(?<![*_`])[*_`]++(?![A-Za-z\d])")

_ENGLISH = re.compile(r"\b(?:the|and|with|it|that|this|from|you|what|which|who|when|how)\b", re.I)
_DECIMAL_COMMA = re.compile(
    r"\b(?:der|die|das|ist|sind|wie|le|la|les|est|el|los|es|de|di|il|um|uma|het|een|och|og|jest)\b"
    r"|[а-яα-ωäöåøßéèçñãąłčřşğı]"
)
_HAN_DIGIT, _HAN_SCALE = "[〇零一二两三四五六七八九]", "[十百千]"
_HAN_POWERS, _AND = {"十": 1, "百": 2, "千": 3}, re.compile(" (?:and )?")
# Without one of these after it, a numeral is more often a part of a word, as 四 is in 四川.
_COUNTER = re.compile("[个個次名位人种種岁歲元件条條项項年月日倍分场場座家本张張台回つ]")
_DIGITS = re.compile(
    r"\d{1,3}(?:(?:,\d\d)*[,' ]\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:\.\d+)*(?:,\d+(?!,?\d))?|\.\d+"
)
_SUFFIX = re.compile(r"(?:st|nd|rd|th|'?s)\b", re.IGNORECASE)
_SIGN_AND_CURRENCY = re.compile(
    r"(?P<sign>(?<![A-Za-z\d%)-])-|[Mm]inus )?"
    r"(?:(?:(?:US)?(?P<symbol>[$£¥\u20a0-\u20c0])|\b(?P<code>[A-Z]{3})) ?(?P<inner>(?<! )-)?)?\Z"
)
_TOKEN = re.compile(rf"(?:[ /-]|(?<=\b\w)\. ?)?(?:{WORD}|[{SYLLABLES}{LETTERS}%°$£¥\u20a0-\u20c0])")
# `5M` and `1.2B` are figures, and `221B` is not.
_CAPITAL_SCALE = re.compile(r"(?:(?<=\d)M|(?:(?<=\.\d)|(?<=\.\d\d))B)\b")
_BEFORE_A_UNIT = re.compile(r"\.?(?: de(?= )| d'| of(?= )| di(?= ))?")
VERSION_WORD = re.compile(
    r"\b(?:versi|versã|verz|wersj|верси|release|sürüm)|版本|バージョン|버전", re.I
)
_LIKE_A_VERSION = re.compile(r"[1-9]\d*\.(?!0\Z)\d\d?")
# As in `version 3.10`, `v3.10` and `Python 3.10`.
_BEFORE_A_VERSION = re.compile(
    rf"(?:(?i:{VERSION_WORD.pattern})\S*\s*|\b[vV]|\b(?!(?:About|Around|Only|Just|At|By|From|To"
    r"|Over|Under|The|A) )[a-z]?[A-Z][\w.+#]*(?<!ly) )\Z"
)

_SMALL = r"(?:\d\d?|[一二三四五六七八九十]{1,3})"
_DAY = r"(?P<day>\d\d?)(?!\d|[.,:]\d)(?:st|nd|rd|th|er|º)?"
_MONTH, _YEAR = rf"(?P<name>{WORD}|[{LETTERS}]+)\.?", r"(?P<year>\d{4})(?!\d)"
_DATES = [
    re.compile(pattern)
    for pattern in (
        rf"{_YEAR}([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)(?!\.?\d)",
        rf"(?P<day>\d\d?)(?P<mark>[-/.]) ?(?P<month>\d\d?)(?P=mark) ?{_YEAR}",
        rf"(?:(?P<year>\d{{4}}|{_HAN_DIGIT}{{4}}) ?[年년] ?)?(?P<month>{_SMALL}) ?[月월]"
        rf"(?: ?(?P<day>{_SMALL}) ?[日号일])?",
        rf"{_DAY}\.?[ -]?(?:de |d'|of )?{_MONTH}(?:,?[ -](?:del? )?{_YEAR})?",
        rf"{_YEAR}(?:\.| m\.) {_MONTH} {_DAY}",
    )
]
_MONTH_FIRST = re.compile(
    rf"{_MONTH},? (?:the |of |del? )?(?:{_DAY}(?:,? ?(?=\d{{4}}))?)?(?:{_YEAR})?"
)
_WORD_BEFORE = re.compile(rf"{WORD}\.?,? (?:the |of |del? )?\Z")
_TIME = re.compile(
    rf"(?P<hour>{_SMALL})(?:(?P<mark>[:.h]| h )(?P<minute>[0-5]\d)(?::[0-5]\d)?(?!\d)"
    rf"|(?P<hours> ?[时時시点點](?![間间간])|\ o'clock)(?: ?(?P<minutes>{_SMALL}|半)[分분]?)?)?"
)
_NAMED_HOURS = {"noon": 12, "midday": 12, "midnight": 0}
_MOST_DIGITS, _NEARBY, _LONGEST_PHRASE = 25, 24, 6


class Value(NamedTuple):
    """Two values are the same if they share a reading, and a unit where both have any."""

    readings: frozenset[Hashable]
    """`1.577` may be a decimal, a whole number or a version."""
    units: frozenset[str] = frozenset()
    unscaled: frozenset[Hashable] = frozenset()
    """The 1.5 of `1.5 million`."""


class Term(NamedTuple):
    key: str | Value
    """A word's stem, or a value."""
    start: int
    end: int
    role: Literal["content", "stop word", "part"] = "content"
    """A part, such as a date's year, can be found in a text, but is never looked for."""

    def as_version(self) -> "Term":
        """The term where 3.10 is not 3.1."""
        readings = () if isinstance(self.key, str) or self.key.units else self.key.readings
        versions = [reading for reading in readings if isinstance(reading, str)]
        return self._replace(key=_value(versions)) if versions else self


def plain_signs(text: str) -> str:
    """The text with ASCII's digits, signs and spaces in place of their look-alikes."""
    return text if text.isascii() else text.translate(_PLAIN)


def without_emphasis(text: str) -> str:
    """Without Markdown's marks around words, but with those in `2*3` or `top_k`."""
    return _EMPHASIS.sub("", text) if "*" in text or "_" in text or "`" in text else text


@lru_cache(maxsize=64)
def notation_of(text: str, otherwise: Notation = "unknown") -> Notation:
    if _ENGLISH.search(text):
        return "english"
    return "decimal comma" if _DECIMAL_COMMA.search(text.lower()) else otherwise


def find_values(text: str, notation: Notation = "unknown") -> list[Term]:
    """`notation` says how to read `1.577` where the text itself doesn't show its language."""
    text = plain_signs(text)
    bare = without_emphasis(text)
    found = list(_Reader(bare, notation).values())
    if bare == text or not found:
        return found
    # `**5** million` is one value, whose offsets must be those of the text as it was written.
    marks = {at for mark in _EMPHASIS.finditer(text) for at in range(*mark.span())}
    offsets = [at for at in range(len(text)) if at not in marks]
    return [t._replace(start=offsets[t.start], end=offsets[t.end - 1] + 1) for t in found]


@cache
def _number_pattern() -> re.Pattern[str]:
    words = [word for word, number in number_words("en").items() if number < 20 or number % 10 == 0]
    small, tens = "|".join(words[:20]), "|".join(words[20:-1])
    return re.compile(
        # The first test spares most places the others.
        rf"(?=[\d.]|\b|[^\x00-\x7f])(?:(?P<digits>(?:(?<![a-z\d])|(?<=\bv)|(?<=\dt))\d|(?<![\w.])\.\d)"
        rf"|\b(?P<words>(?:{tens})(?:[ -](?:{small})\b)?|{small}|noon|midday|midnight)\b"
        rf"|(?P<han>{_HAN_DIGIT}+|(?={_HAN_SCALE})))",
        re.IGNORECASE,
    )


class _Reader:
    """At each number of a text, reads a date, or else a time, or else a figure."""

    def __init__(self, text: str, notation: Notation) -> None:
        self._text = text
        self._notation = notation_of(text, notation)
        self._is_english = notation_of(text) == "english"

    def values(self) -> Iterator[Term]:
        """Each value, and then its parts."""
        at = 0
        for number in _number_pattern().finditer(self._text):
            if number.start() >= at:
                found = self._date(number.start(), at) or self._time(number) or self._figure(number)
                yield from self._in_other_words(at, found[0].start)
                yield from found
                at = found[0].end
        yield from self._in_other_words(at, len(self._text))

    def _date(self, start: int, earliest: int) -> list[Term]:
        """The date that has the number at `start`. Its month may stand before that."""
        matches = [pattern.match(self._text, start) for pattern in _DATES]
        if before := _WORD_BEFORE.search(self._text, max(earliest, start - _NEARBY), start):
            matches.append(_MONTH_FIRST.match(self._text, before.start()))
        for match in filter(None, matches):
            fields = match.groupdict()
            year, month, day = (_whole(fields.get(name)) for name in ("year", "month", "day"))
            months = {month} if month else self._months(fields.get("name") or "", year)
            dates = {(month, day) for month in months}
            order = set()
            if month and fields.get("mark") in ("/", "-"):
                # Americans put the month first. Two dates in this notation must be written alike.
                dates.add((day or 0, month))
                order = {f"{day}/{month}"} if max(month, day or 0) <= 12 else set()
            dates = {(m, d) for m, d in dates if 1 <= m <= 12 and (d is None or 1 <= d <= 31)}
            if dates and match.end() > start:
                return _with_parts(
                    Term(_value((("date", year, m, d) for m, d in dates), order), *match.span()),
                    [("date", year, m, None) for m, _ in dates],
                    [("date", None, m, d) for m, d in dates],
                    [("date", None, m, None) for m, _ in dates],
                    *([Decimal(number)] for number in (year, day) if number),
                )
        return []

    def _months(self, name: str, year: int | None) -> set[int]:
        key = "sep" if name.lower() == "sept" else key_of(name)
        # In `5 may be` and `5 ago` there is no month.
        is_doubtful = name.islower() and not year
        kinds: list[Kind] = ["month"] if is_doubtful else ["month", "short month"]
        found = (words.get((kind, key)) for words in self._lexicons(name) for kind in kinds)
        return set() if is_doubtful and key == "may" else next(filter(None, found), set())

    def _time(self, number: re.Match[str]) -> list[Term]:
        """A time with no period, such as 5:30, may be in either half of the day."""
        start, end = number.span()
        name = number[0].lower()
        if name in _NAMED_HOURS:
            return [Term(_value([("time", _NAMED_HOURS[name], 0)]), start, end)]
        match = _TIME.match(self._text, start)
        if not match and not number["words"]:
            return []
        fields = match.groupdict("") if match else defaultdict(str, hour=name)
        mark, hours_word = fields["mark"], fields["hours"]
        hour = _whole(fields["hour"]) or 0
        minute = fields["minute"] or fields["minutes"]
        periods, end = self._phrase(match.end() if match else end, "period")
        if not periods and (hours_word or mark == ":"):
            periods, start = self._period_before(start)
        # 3点 is also three points.
        has_hours = hours_word and (minute or hour > 12 or "点" not in hours_word)
        if hour > 24 or not (periods or has_hours or mark not in ("", ".")):
            return []
        hours = {hour % 24}
        if hour <= 12 and periods & {"am", "pm"}:
            hours = {hour % 12 + (12 if "pm" in periods else 0)}
        elif hour <= 12 and not periods and not name.startswith("0"):
            hours.add((hour + 12) % 24)
        minutes = 30 if minute == "半" else _whole(minute) or 0
        time = Term(_value(("time", hour, minutes) for hour in hours), start, end)
        return _with_parts(time, [Decimal(hour)], [Decimal(minutes)])

    def _period_before(self, start: int) -> tuple[set[str], int]:
        """Chinese and Korean put the period first. The time then starts with it."""
        for first in range(max(0, start - 3), start):
            if not self._text[first].isascii():
                periods, last = self._phrase(first, "period")
                if periods and not self._text[last:start].strip():
                    return periods, first
        return set(), start

    def _figure(self, number: re.Match[str]) -> list[Term]:
        """With its sign, scale and unit. One with a point may be a version too."""
        text, notation = self._text, self._notation
        match = (number["digits"] and _DIGITS.match(text, number.start())) or number
        sign, units, start = self._sign_and_currency(number.start())
        scales, end = self._scales(match.end(), bool(units), is_spelt=bool(number["words"]))
        if number["digits"] and (suffix := _SUFFIX.match(text, match.end())):
            scales, end = [], suffix.end()
        elif not units:
            units, end = self._unit(end, bool(scales))
            # Those who put the currency last write `12.500 €`.
            if notation == "unknown" and _has_currency(units):
                notation = "decimal comma"
        written = match[0]
        digits = written if number["digits"] else str(_whole(written or "1") or 0)
        amounts = _amounts(digits, notation)
        readings: set[Hashable] = {sign * total for n in amounts for total in _totals(n, scales)}
        if "duration-hour" in units:
            readings.update(("time", hour, 0) for hour in amounts if 12 < hour < 24)
        if not amounts or (not scales and sign > 0 and "." in written):
            readings.add(re.sub(r"(\.0)+$", "", written))
        unscaled = [sign * n for n in amounts] if scales and number["han"] is None else []
        figure = Term(_value(readings, units, unscaled), start, end)
        # With no unit, 3.10 and 3.20 are more often versions than decimals.
        if _LIKE_A_VERSION.fullmatch(written) and (
            written.endswith((".10", ".20"))
            or _BEFORE_A_VERSION.search(text, start - _NEARBY, start)
        ):
            figure = figure.as_version()
        # `one` is as likely a word, unless it counts something or is the whole text.
        is_word = written.lower() == "one" or (number["han"] is not None and end - start < 2)
        if is_word and not (units or scales[1:] or _COUNTER.match(text, end)):
            is_alone = len(text.strip(" .。")) == end - start
            return [figure if is_alone else figure._replace(role="part")]
        # In a table, `12 500` may be two cells.
        cells = written.split() if number["digits"] and " " in written and not units else []
        return _with_parts(figure, *(_amounts(cell, notation) for cell in cells))

    def _sign_and_currency(self, at: int) -> tuple[int, set[str], int]:
        """Of the number that starts there, and where they start."""
        prefix = _SIGN_AND_CURRENCY.search(self._text, at - _NEARBY, at)
        if not prefix or not prefix[0]:
            return 1, set(), at
        named = key_of(prefix["symbol"] or prefix["code"] or "")
        currency = lexicon("English").get(("unit", named), set(prefix["symbol"] or ""))
        if prefix["code"] and not _has_currency(currency):
            return 1, set(), at
        return -1 if prefix["sign"] or prefix["inner"] else 1, currency, prefix.start()

    def _scales(self, at: int, is_money: bool, is_spelt: bool) -> tuple[list[Any], int]:
        """What follows a number, as in `two hundred and five`: sets of powers, and numbers."""
        text = self._text
        found: list[Any] = []
        while len(found) < _MOST_DIGITS:
            if text[at : at + 1] in _HAN_POWERS:
                powers, end = {_HAN_POWERS[text[at]]}, at + 1
            else:
                powers, end = self._phrase(at, "scale")
            word = key_of(text[at:end])
            if not powers or not self._is_a_scale(word, at, end, is_money):
                break
            found.append(powers)
            at = end
            gap = _AND.match(text, at) if is_spelt else None
            more = _number_pattern().match(text, gap.end() if gap else at)
            if more and (more["words"] if is_spelt else not word.isascii()):
                digits = _DIGITS.match(text, more.start()) or more
                if (whole := _whole(digits[0])) is not None:
                    found.append(whole)
                    at = digits.end()
        return found, at

    def _is_a_scale(self, word: str, start: int, end: int, is_money: bool) -> bool:
        """`5m` is five metres, and `5 miles` and `5千米` are no thousands."""
        if _CAPITAL_SCALE.match(self._text, start):
            return True
        if len(word) < 3 and word.isascii() and word not in ("k", "bn", "mn"):
            return is_money or _has_currency(self._unit(end, True)[0])
        unit_end = self._unit(start, False)[1]
        return unit_end < end or (unit_end == end and word in ("k", "mil"))

    def _unit(self, at: int, after_a_scale: bool) -> tuple[set[str], int]:
        link = _BEFORE_A_UNIT.match(self._text, at) if after_a_scale else None
        units, end = self._phrase(link.end() if link else at, "unit")
        return units, end if units else at

    def _in_other_words(self, start: int, end: int) -> Iterator[Term]:
        """Figures such as `drei Millionen`. The word after the number tells its language."""
        if self._is_english or (self._notation == "english" and self._text.isascii()):
            return
        tokens = list(re.compile(WORD).finditer(self._text, start, end))
        for at, token in enumerate(tokens[1:], 1):
            words, key = lexicon(script_of(token[0])), key_of(token[0])
            is_counted = ("unit", key) in words or ("scale", key) in words
            for first in tokens[max(0, at - 3) : at] if is_counted else ():
                spelt = key_of(self._text[first.start() : token.start()])
                languages = map(number_words, words["language", key])
                numbers = {known[spelt] for known in languages if spelt in known}
                if numbers and first.start() >= start:
                    scaled, last = self._scales(token.start() - 1, False, is_spelt=False)
                    units, start = self._unit(last, bool(scaled))
                    totals = (t for n in numbers for t in _totals(Decimal(n), scaled))
                    yield Term(_value(totals, units), first.start(), start)

    def _phrase(self, at: int, kind: Kind) -> tuple[set[Any], int]:
        """What the longest phrase from `at` means, and where it ends."""
        ends = [at]
        while len(ends) <= _LONGEST_PHRASE and (token := _TOKEN.match(self._text, ends[-1])):
            ends.append(token.end())
        if len(ends) == 1:
            return set(), at
        forms = [(key_of(self._text[at:end]), end) for end in ends[:0:-1]]
        word, end = forms[-1]
        # A long scale may have one or two more letters, for a case that CLDR lacks.
        forms += [(word[:-n], end) for n in (1, 2) if kind == "scale" and len(word) - n > 5]
        lexicons = list(self._lexicons(self._text[at:end].lstrip(" ./-")))
        found = ((w[kind, key], end) for key, end in forms for w in lexicons if (kind, key) in w)
        return next(found, (set(), at))

    def _lexicons(self, word: str) -> Iterator[dict[tuple[Kind, str], set[Any]]]:
        """English comes first, where `billion` is not the French one."""
        yield lexicon("English")
        is_english = self._is_english or (len(word) > 3 and ("unit", word) in lexicon("English"))
        if word[:1].isalpha() and not (is_english and word.isascii()):
            yield lexicon(script_of(word))


def _with_parts(whole: Term, *parts: Iterable[Hashable]) -> list[Term]:
    return [whole, *(Term(_value(readings), whole.start, whole.end, "part") for readings in parts)]


def _value(
    readings: Iterable[Hashable], units: Iterable[str] = (), unscaled: Iterable[Hashable] = ()
) -> Value:
    return Value(frozenset(readings), frozenset(units), frozenset(unscaled))


def _has_currency(units: Iterable[str]) -> bool:
    """ISO's codes are in capitals, and CLDR's units are not."""
    return any(map(str.isupper, units))


def _amounts(digits: str, notation: Notation) -> set[Decimal]:
    """The numbers that the digits may stand for: none for a version such as 3.11.2, or an id."""
    digits = re.sub(r"[ ']", "", digits)
    forms = [digits.replace(",", ".")]
    if re.fullmatch(r"(?!0)\d{1,3}(,\d\d)*(,\d{3})+(\.\d+)?", digits):
        forms = [digits.replace(",", ""), *(forms if notation == "decimal comma" else ())]
    elif re.fullmatch(r"(?!0)\d{1,3}(\.\d{3})+(,\d+)?", digits):
        grouped = digits.replace(".", "").replace(",", ".")
        if notation == "decimal comma" or forms[0].count(".") > 1:
            forms = [grouped]
        elif notation == "unknown":
            forms.append(grouped)
    return {Decimal(form) for form in forms if form.count(".") < 2 and len(form) <= _MOST_DIGITS}


def _totals(number: Decimal, scaled: list[Any]) -> set[Decimal]:
    """A scale multiplies all that is smaller before it. Languages differ on some, such as `mil`."""
    totals = set()
    for choose in (min, max):
        sums = [number]
        for step in scaled:
            if isinstance(step, int):
                sums.append(Decimal(step))
                continue
            scale, part = 10 ** choose(step), sums.pop()
            while sums and sums[-1] < scale:
                part += sums.pop()
            sums.append(part * scale)
        totals.add(sum(sums, Decimal()))
    return totals


def _whole(number: str | None) -> int | None:
    """A whole number in digits, in English words, or in Han numerals up to 千."""
    if not number or len(number) > _MOST_DIGITS:
        return None
    if number.isdecimal():
        return int(number)
    if not re.match(f"{_HAN_DIGIT}|{_HAN_SCALE}", number):
        return number_words("en").get(key_of(number))
    tens, ten, ones = number.partition("十")
    if ten:
        return 10 * (_whole(tens) or 1) + (_whole(ones) or 0)
    return int("".join(f"{unicodedata.numeric(letter, 2):.0f}" for letter in number))
