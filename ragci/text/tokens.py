"""Splits text of any script into words, sentences and chunks."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

from ragci.text.folding import Span

_HAN_AND_KANA = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002ffff"
_THAI_LAO_MYANMAR_KHMER = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_HANGUL = "\uac00-\ud7af"
# `\w` leaves out combining marks, and would cut an Indic word at each vowel.
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_ARABIC_OPTIONAL = [*range(0x064B, 0x0660), 0x0670, 0x0640]
_SPELLING: dict[int, str | None] = {
    **dict.fromkeys(_ARABIC_OPTIONAL),
    **dict.fromkeys(map(ord, "أإآٱ"), "ا"),
    **{0x0660 + digit: str(digit) for digit in range(10)},
}
_SENTENCE_END = re.compile(
    r"(?<=[.!?؟।])(?<!\bal\.)(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\bDr\.)(?<!\bMr\.)(?<!\bSt\.)"
    r"[\"”’')\]]*\s+|(?<=[。！？])|\n\s*\n|\n(?=\s*[#*|•-])"
)

_BOUNDARIES = (
    ("\n\n",),
    ("\n",),
    (". ", "? ", "! ", "。", "！", "？", "؟ ", "। "),
    ("; ", ", ", "；", "，", "، "),
    (" ",),
)


@cache
def _word_pattern() -> re.Pattern[str]:
    unspaced = _HAN_AND_KANA + _HANGUL + _THAI_LAO_MYANMAR_KHMER
    return re.compile(
        f"([{_HAN_AND_KANA}{_HANGUL}]+)|([{_THAI_LAO_MYANMAR_KHMER}]+)"
        f"|((?:[^\\W_{unspaced}]|[{_MARKS}])+)"
    )


def words(text: str) -> list[str]:
    """Lower-case words. Scripts that don't mark word ends give overlapping character groups."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    text = unicodedata.normalize("NFKC", text).casefold().translate(_SPELLING)
    found: list[str] = []
    for syllables, letters, word in _word_pattern().findall(text):
        if word:
            found.append(word)
        elif syllables:
            found += [*syllables, *_groups(syllables, 2)]
        else:
            found += [*_groups(letters, 2), *_groups(letters, 3)] or [letters]
    return found


def _groups(run: str, size: int) -> list[str]:
    return [run[at : at + size] for at in range(len(run) - size + 1)]


def is_unspaced(text: str) -> bool:
    """Whether it is mostly in a script such as Chinese, where a character says much more."""
    return not text.isascii() and len(text.encode(errors="replace")) > 2.5 * len(text)


def sentence_spans(text: str, shortest: int = 0) -> Iterator[Span]:
    """Without the whitespace around them. One of under `shortest` characters joins the next."""
    start = 0
    for end in (*(found.end() for found in _SENTENCE_END.finditer(text)), len(text)):
        if end - start >= shortest or end == len(text):
            if sentence := text[start:end].lstrip():
                yield end - len(sentence), end - len(sentence) + len(sentence.rstrip())
            start = end


def sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text)]


def chunk_spans(text: str, size: int | None, overlap: int = 0) -> Iterator[Span]:
    """Spans of at most `size` characters that together hold the whole text."""
    size = size or len(text)
    start = end = 0
    while end < len(text):
        limit = start + size
        # Never cut in the first half, nor so early that the chunk would add nothing.
        earliest = start + max(size // 2, overlap + (size - overlap) // 2)
        end = len(text) if limit >= len(text) else _cut(text, earliest, limit)
        if not text[start:end].isspace():
            yield start, end
        start = _word_start(text, end - overlap, end) if overlap else end


def _cut(text: str, earliest: int, limit: int) -> int:
    for marks in _BOUNDARIES:
        ends = [at + len(mark) for mark in marks if (at := text.rfind(mark, earliest, limit)) >= 0]
        if ends:
            return max(ends)
    return limit


def _word_start(text: str, start: int, end: int) -> int:
    space = text.find(" ", max(start - 1, 0), (start + end) // 2)
    return space + 1 if space >= 0 else start
