"""The words that go with figures, from Unicode's locale data (CLDR): scales, units and months."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import Any, Literal

Kind = Literal["scale", "unit", "month", "short month", "period", "language"]
"""A scale is a power of ten, a unit is CLDR's name or a currency's ISO code, and a period is `am`,
`pm`, or `hour` for a word such as `Uhr`."""
_Entry = tuple[Kind, str, object]

# The built-in adapter's languages, by the first word of their letters' Unicode names.
_LOCALES = {
    "English": "en en_GB",
    "LATIN": "ca cs da de eo es et eu fi fr ga hu id it lt nl no pl pt pt_PT ro sr_Latn sv tr",
    "CYRILLIC": "ru sr",
    "ARABIC": "ar fa",
    "DEVANAGARI": "hi ne",
    "CJK": "zh zh_Hant ja",
    "HIRAGANA": "ja",
    "KATAKANA": "ja",
    "HANGUL": "ko",
    "THAI": "th",
    "GREEK": "el",
    "ARMENIAN": "hy",
    "TAMIL": "ta",
    "HEBREW": "yi",
}
_KINDS_OF_UNIT = re.compile(
    r"(?!.*-person$)(?:duration|length|mass|digital|area|volume|speed|temperature|power|energy"
    r"|frequency|electric|concentr-percent|angle-degree)"
)
_DEGREES = ("angle-degree", "temperature-celsius", "temperature-fahrenheit")
_TRADED = ("USD", "EUR", "GBP", "JPY", "CNY", "INR", "CHF")
# CLDR's scales start at a thousand, and have one abbreviation each.
_ENGLISH_SCALES = {"hundred": 2, "lakh": 5, "mn": 6, "crore": 7, "bn": 9}
# These are symbols of units too.
_ENGLISH_WORDS = ("in", "to", "a", "at", "as", "st", "se", "so")
# Persian is typed with either its own `k` and `y` or Arabic's.
_SAME_LETTER = str.maketrans("ıکی", "iكي")


@cache
def lexicon(script: str) -> dict[tuple[Kind, str], set[Any]]:
    """What each `key_of` a word may mean: in English, or in all other languages of a script."""
    from babel import Locale

    meanings: dict[tuple[Kind, str], set[Any]] = defaultdict(set)
    for code in _LOCALES.get(script, "").split():
        locale = Locale.parse(code)
        for kind, word, meaning in chain(_scales(locale), _units(locale), _calendar(locale)):
            key = key_of(word)
            # Among so many languages, two Latin letters are a common word of one of them.
            is_vague = len(key) < 3 and key.isascii() and script != "English" and kind != "scale"
            if key and key not in _ENGLISH_WORDS and not is_vague:
                meanings[kind, key].add(meaning)
                meanings["language", key].add(code)
    return dict(meanings)


def _scales(locale: Any) -> Iterator[_Entry]:
    for width in ("long", "short"):
        for patterns in locale.compact_decimal_formats.get(width, {}).values():
            for magnitude, form in patterns.items():
                # `00 Millionen` stands for 10000000.
                if zeros := form.pattern.count("0"):
                    word = form.pattern.partition(";")[0].replace("0", "")
                    yield "scale", word, len(magnitude) - zeros
    if locale.language == "en":
        yield from (("scale", word, power) for word, power in _ENGLISH_SCALES.items())


def _units(locale: Any) -> Iterator[_Entry]:
    from babel.core import get_global
    from babel.numbers import get_currency_name, get_territory_currencies

    # Babel formats a unit, but has no public list of their names.
    for unit, widths in locale._data["unit_patterns"].items():
        if not _KINDS_OF_UNIT.match(unit):
            continue
        # Only English's narrow forms have the `h` of `24h`.
        is_abridged = locale.language == "en" and unit in ("duration-hour", "duration-day")
        for width in ("long", "short", "narrow") if is_abridged else ("long", "short"):
            for form, pattern in widths.get(width, {}).items():
                if form != "per" and pattern.startswith("{0}"):
                    units = _DEGREES if unit == "angle-degree" else (unit,)
                    yield from (("unit", pattern[3:], each) for each in units)
    territory = get_global("likely_subtags").get(locale.language, "").rpartition("_")[2]
    for code in (*_TRADED, *get_territory_currencies(territory)):
        for name in {get_currency_name(code, count, locale) for count in (1, 2, 5)}:
            # People write `dollars` for `US dollars`.
            *words, last = re.split(r"[\s-]", name)
            names = code, locale.currency_symbols.get(code, code), name, last
            yield from (("unit", w, code) for w in (*names, *(w for w in words if len(w) > 3)))
    for code, symbol in locale.currency_symbols.items():
        if unicodedata.category(symbol[-1]) == "Sc":
            yield "unit", symbol[-1], code


def _calendar(locale: Any) -> Iterator[_Entry]:
    for widths in locale.months.values():
        for number, name in widths["wide"].items():
            yield "month", re.sub(r"^(de |d’)", "", name), number
            yield "short month", re.sub(r"^(de |d’)", "", widths["abbreviated"][number]), number
    for period in ("am", "pm"):
        yield "period", locale.day_periods["format"]["abbreviated"].get(period, ""), period
    for word in re.findall(r"'(\w+)'$", locale.datetime_skeletons["H"].pattern):
        yield "period", word, "hour"


@cache
def number_words(code: str) -> dict[str, int]:
    """The numbers up to a hundred in words, in each gender and case."""
    from unicode_rbnf import RbnfEngine

    if (code := code.removesuffix("_GB")) not in RbnfEngine.get_supported_languages():
        return {}
    engine = RbnfEngine.for_language(code)
    spellings = (engine.format_number(number).text_by_ruleset for number in range(101))
    return {key_of(word): n for n, words in enumerate(spellings) for word in words.values()}


@lru_cache(maxsize=50_000)
def script_of(word: str) -> str:
    return re.split("[ -]", unicodedata.name(word[0], ""))[0]


def folded(word: str) -> str:
    """Lower case, without accents or invisible marks."""
    if word.isascii():
        return word.lower()
    letters = unicodedata.normalize("NFKD", word.casefold().translate(_SAME_LETTER))
    kept = (c for c in letters if unicodedata.category(c) not in ("Mn", "Cf", "Lm"))
    return unicodedata.normalize("NFC", "".join(kept))


@lru_cache(maxsize=50_000)
def key_of(phrase: str) -> str:
    """Equal for `p.m.` and `PM`, or `per cent` and `percent`."""
    return re.sub(r"[\s.'’-]", "", folded(phrase))
