"""Cuts a document into chunks at the best boundary that the size allows."""

from collections.abc import Iterator

from ragci.text.folding import Span

_BOUNDARIES = (
    ("\n\n",),
    ("\n",),
    (". ", "? ", "! ", "。", "！", "？", "؟ ", "। "),
    ("; ", ", ", "；", "，", "، "),
    (" ",),
)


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
