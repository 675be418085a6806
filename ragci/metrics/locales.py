"""The words that go with figures, from Unicode's locale data (CLDR): scales, units and months."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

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
    r"duration|length|mass|digital|area|volume|speed|temperature|power|energy|frequency|electric"
    r"|concentr-percent|angle-degree"
)
_DEGREES = ("angle-degree", "temperature-celsius", "temperature-fahrenheit")
_TRADED = ("USD", "EUR", "GBP", "JPY", "CNY", "INR", "CHF")
# CLDR's scales start at a thousand, and have one abbreviation each.
_ENGLISH_SCALES = {"hundred": 2, "lakh": 5, "mn": 6, "crore": 7, "bn": 9}
# These are symbols of units too.
_ENGLISH_WORDS = ("in", "to", "a", "at", "as", "st", "se", "so")


class Lexicon:
    """What each word may mean in some languages. Keys are as `key_of` gives them."""

    def __init__(self, codes: Iterable[str]) -> None:
        from babel import Locale

        self.scales: dict[str, set[int]] = defaultdict(set)
        """Powers of ten."""
        self.units: dict[str, set[str]] = defaultdict(set)
        """CLDR's names of units, and ISO's codes of currencies."""
        self.months: dict[str, set[int]] = defaultdict(set)
        self.short_months: dict[str, set[int]] = defaultdict(set)
        self.periods: dict[str, set[str]] = defaultdict(set)
        """`am`, `pm`, or `hour` for a word such as `Uhr`."""
        self.languages: dict[str, set[str]] = defaultdict(set)
        for code in codes:
            self._code, locale = code, Locale.parse(code)
            self._add_scales(locale)
            self._add_units(locale)
            self._add_currencies(locale)
            self._add_calendar(locale)

    def _add(self, table: dict[str, set[Any]], word: str, *meanings: object) -> None:
        key = key_of(word)
        # Among so many languages, two Latin letters are a common word of one of them.
        is_vague = len(key) < 3 and key.isascii() and not self._code.startswith("en")
        if key and key not in _ENGLISH_WORDS and (table is self.scales or not is_vague):
            table[key].update(meanings)
            self.languages[key].add(self._code)

    def _add_scales(self, locale: Any) -> None:
        for width in ("long", "short"):
            for patterns in locale.compact_decimal_formats.get(width, {}).values():
                for magnitude, form in patterns.items():
                    # `00 Millionen` stands for 10000000.
                    if zeros := form.pattern.count("0"):
                        word = form.pattern.partition(";")[0].replace("0", "")
                        self._add(self.scales, word, len(magnitude) - zeros)
        if self._code == "en":
            for word, power in _ENGLISH_SCALES.items():
                self._add(self.scales, word, power)

    def _add_units(self, locale: Any) -> None:
        # Babel formats a unit, but has no public list of their names.
        for unit, widths in locale._data["unit_patterns"].items():
            if not _KINDS_OF_UNIT.match(unit) or unit.endswith("-person"):
                continue
            units = _DEGREES if unit == "angle-degree" else (unit,)
            for forms in (widths.get("long", {}), widths.get("short", {})):
                for form, pattern in forms.items():
                    if form != "per" and pattern.startswith("{0}"):
                        self._add(self.units, pattern[3:], *units)

    def _add_currencies(self, locale: Any) -> None:
        from babel.core import get_global
        from babel.numbers import get_currency_name, get_territory_currencies

        territory = get_global("likely_subtags").get(locale.language, "").rpartition("_")[2]
        for code in (*_TRADED, *get_territory_currencies(territory)):
            self._add(self.units, locale.currency_symbols.get(code, code), code)
            for name in {get_currency_name(code, count, locale) for count in (1, 2, 5)}:
                # People write `dollars` for `US dollars`.
                *words, last = re.split(r"[\s-]", name)
                for word in (code, name, last, *(word for word in words if len(word) > 3)):
                    self._add(self.units, word, code)
        for code, symbol in locale.currency_symbols.items():
            if unicodedata.category(symbol[-1]) == "Sc":
                self._add(self.units, symbol[-1], code)

    def _add_calendar(self, locale: Any) -> None:
        for context in ("format", "stand-alone"):
            for table, width in ((self.months, "wide"), (self.short_months, "abbreviated")):
                for number, name in locale.months[context][width].items():
                    self._add(table, re.sub(r"^(de |d’)", "", name), number)
        for period in ("am", "pm"):
            self._add(
                self.periods, locale.day_periods["format"]["abbreviated"].get(period, ""), period
            )
        for word in re.findall(r"'(\w+)'$", locale.datetime_skeletons["H"].pattern):
            self._add(self.periods, word, "hour")


@cache
def lexicon(script: str) -> Lexicon:
    """English's, or that of all other languages of a script. Only a script that occurs is read."""
    return Lexicon(_LOCALES.get(script, "").split())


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
    letters = unicodedata.normalize("NFKD", word.casefold().replace("ı", "i"))
    kept = (c for c in letters if unicodedata.category(c) not in ("Mn", "Cf", "Lm"))
    return unicodedata.normalize("NFC", "".join(kept))


@lru_cache(maxsize=50_000)
def key_of(phrase: str) -> str:
    """Equal for `p.m.` and `PM`, or `per cent` and `percent`."""
    return re.sub(r"[\s.'’-]", "", folded(phrase))
