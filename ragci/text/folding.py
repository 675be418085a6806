"""Reduces a text to its letters and digits, which no cleaning changes, and maps offsets back."""

import html
import json
import re
import unicodedata
from bisect import bisect_right
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]

BLANK = "\0"
"""Stands where markup was, so that offsets stay the same."""
_BLOCK = 128
# Soft hyphens, zero-width and direction marks, and what PDF readers leave at a broken word.
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff\ufffe"
# Accents and optional vowels. The marks of Indic scripts, Thai and kana are part of the spelling.
_IGNORED = re.compile("[\u02b0-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u0670\ufe00-\ufe0f]")
_VARIANTS = {"ı": "i", "œ": "oe", "æ": "ae", "ى": "ي", "ة": "ه", "ٱ": "ا", "ک": "ك", "ی": "ي"}

_ENTITY = r"&(?:amp;)*#?\w{1,32};"
_TAG = r"/?[A-Za-z][\w:-]*+(?:\s[^<>=]{0,200}+=[^<>]{0,2000}?)?\s*/?"
# A converter may wrap an address at a hyphen, and a chunk may end inside one.
_LINK_TARGET = r'\]\\?\((?:-\n|[^()\s]|\([^()\s]*+\))*+(?:\s+"[^"]{0,200}+"?)?\s*(?:\)|\Z)'
# Each branch starts with a fixed character, which lets the engine skip the text between them.
_MARKUP = re.compile(
    "|".join(
        [
            r"<!--[\s\S]{0,2000}?-->",
            rf"<{_TAG}>",
            rf"&lt;{_TAG}&gt;",
            _ENTITY,
            _LINK_TARGET,
            r"\x1b\[[\d;]*m",  # a terminal's highlighting
            r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}",  # a character in halves
            r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt])",
            r"```[\w+-]++(?=\s)",  # the language of a code block
            r"\{[#.][\w #.-]{1,200}\}",  # a Markdown heading's attributes
        ]
    )
)
_LINE_BREAK = re.compile(r"\\n|</?(?:br|div|h\d|li|p|td|th|title|tr)\b", re.IGNORECASE)
_ASCII = bytes(range(128))
_ASCII_LOWER = bytes(range(256)).lower()
_ASCII_MARKS = bytes(code for code in range(128) if not chr(code).isalnum())


class _LetterTable(dict[int, str]):
    """A table for `str.translate` that works out each character when it first meets it."""

    def __missing__(self, code: int) -> str:
        plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
        self[code] = "".join(
            str(unicodedata.decimal(part)) if part.isdecimal() else _VARIANTS.get(part, part)
            for part in _IGNORED.sub("", plain)
            if unicodedata.category(part)[0] in "LMN"
        )
        return self[code]


_LETTERS = _LetterTable()


def fold(text: str) -> str:
    """Equal for texts that differ only in whitespace, invisible marks or Unicode form.

    Stored keys are hashes of this, so it must never change. Matching uses `letters`.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text)
        for mark in _INVISIBLE:
            text = text.replace(mark, "")
    return "".join(text.split())


def plain(text: str) -> str:
    """The text in lower case and one Unicode form, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().replace("’", "'").split())


def letters(text: str) -> str:
    """The letters and digits that a reader sees, in lower case and without accents."""
    return letters_as_written(without_markup(text))


def letters_as_written(text: str) -> str:
    """Like `letters`, but those of tags and link targets count too."""
    encoded = text.encode(errors="ignore").translate(_ASCII_LOWER, _ASCII_MARKS)
    kept = encoded.decode()
    if kept.isascii():
        return kept
    if len(encoded) > 1.1 * len(kept):
        return kept.translate(_LETTERS)
    # English has a few quotation marks and dashes, and replacing them is ten times as fast.
    for character in set(encoded.translate(None, _ASCII).decode()):
        kept = kept.replace(character, _LETTERS[ord(character)])
    return kept


def without_markup(text: str) -> str:
    """A text of the same length, with entities and escapes read and other markup blanked."""
    # These tests are much faster than the pattern.
    may_have_tags = "<" in text or "&" in text or "]" in text or "{" in text
    if may_have_tags or "\\" in text or "`" in text or "\x1b" in text:
        return _MARKUP.sub(_as_shown, text)
    return text


def _as_shown(found: re.Match[str]) -> str:
    markup, shown = found[0], ""
    if _LINE_BREAK.match(markup):
        shown = "\n"
    elif markup.startswith("]"):
        shown = "]"
    elif markup.startswith("\\u"):
        shown = json.loads(f'"{markup}"')
    elif markup.startswith("\\x"):
        shown = chr(int(markup[2:], 16))
    elif re.fullmatch(_ENTITY, markup):
        shown = html.unescape(re.sub("^&(?:amp;)+(?=.)", "&", markup))
    return shown.ljust(len(markup), BLANK)


@lru_cache(256)
def _letter_counts(block: str) -> list[int]:
    """How many letters there are up to each character."""
    return list(accumulate(map(len, map(_LETTERS.__getitem__, map(ord, block)))))


class FoldedText:
    """A text with its `letters`, and the way from a letter's number to its offset and back."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def shown(self) -> str:
        """The text with its markup blanked."""
        return without_markup(self.text)

    @cached_property
    def letters(self) -> str:
        return letters_as_written(self.shown)

    @cached_property
    def _block_starts(self) -> list[int]:
        blocks = (self.shown[at : at + _BLOCK] for at in range(0, len(self.text), _BLOCK))
        return [0, *accumulate(map(len, map(letters_as_written, blocks)))]

    def letters_before(self, offset: int) -> int:
        block = min(offset, len(self.text)) // _BLOCK
        rest = self.shown[block * _BLOCK : offset]
        return self._block_starts[block] + len(letters_as_written(rest))

    def offset_of(self, letter: int) -> int:
        """Where the letter with this number stands. Past the last letter, the text's end."""
        if letter >= len(self.letters):
            return len(self.text)
        block = bisect_right(self._block_starts, letter) - 1
        counts = _letter_counts(self.shown[block * _BLOCK : (block + 1) * _BLOCK])
        return block * _BLOCK + bisect_right(counts, letter - self._block_starts[block])

    def span_of(self, first: int, last: int) -> Span:
        """The shortest span of the text that holds `letters[first:last]`."""
        return self.offset_of(first), self.offset_of(last - 1) + 1

    def gap_at(self, letter: int) -> Span:
        """What stands between this letter and the one before it: spaces, marks and markup."""
        return self.offset_of(letter - 1) + 1 if letter else 0, self.offset_of(letter)

    def marks_at(self, letter: int) -> str:
        return self.shown[slice(*self.gap_at(letter))].replace(BLANK, "")
