"""Finds a quote in a document: as typed, or else ignoring whitespace and Unicode form."""

from collections.abc import Iterator
from typing import TypeAlias

from ragci.text.folding import FoldedText, fold

Span: TypeAlias = tuple[int, int]


def exact_copies(text: str, quote: str, start: int = 0, end: int | None = None) -> Iterator[Span]:
    at = text.find(quote, start, end) if quote else -1
    while at >= 0:
        yield at, at + len(quote)
        at = text.find(quote, at + 1, end)


def folded_copies(document: FoldedText, quote: str, touching: Span | None = None) -> list[Span]:
    """With `touching`, only the copies that overlap that span, at no cost for the rest."""
    needle = fold(quote)
    start, end = 0, None
    if touching:
        start = max(0, document.to_folded(touching[0]) - len(needle) + 1)
        end = document.to_folded(touching[1]) + len(needle) - 1
    found = exact_copies(document.folded, needle, start, end)
    return [with_padding(document.text, document.to_original(*span), quote) for span in found]


def with_padding(text: str, span: Span, like: str) -> Span:
    """The span, widened over as much whitespace as `like` has at its ends."""
    start, end = span
    before = text[max(0, start - (len(like) - len(like.lstrip()))) : start]
    after = text[end : end + len(like) - len(like.rstrip())]
    return start - (len(before) - len(before.rstrip())), end + len(after) - len(after.lstrip())


def copies(document: FoldedText, quote: str, touching: Span | None = None) -> list[Span]:
    """Every copy of the quote, in order. Exact copies hide the others."""
    start, end = 0, None
    if touching:
        start, end = max(0, touching[0] - len(quote) + 1), touching[1] + len(quote) - 1
    exact = list(exact_copies(document.text, quote, start, end))
    return exact or folded_copies(document, quote, touching)


def holds(text: str, start: int, end: int, quote: str) -> bool:
    """Whether these offsets are right for the quote."""
    if not 0 <= start < end <= len(text):
        return False
    there = text[start:end]
    return there == quote or fold(there) == fold(quote)
