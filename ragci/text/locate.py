"""Finds a quote in a document, and what comes closest to the quotes that a corpus lacks."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from ragci.contract import Document
from ragci.text.aligning import CONVINCING_BYTES, Alignment, Run, align, occurrences
from ragci.text.folding import FoldedText, fold, letters
from ragci.text.folding import Span as Span
from ragci.text.tokens import is_unspaced

_Owner = TypeVar("_Owner")
Wanted = tuple[str, str | None]
"""A quote, and the document that should hold it."""

_MOST_PIECES, _SHORTLIST, _WORTH_SHOWING = 48, 4, 0.55
# Comparing takes time by the square of the length.
_LONGEST_QUOTE = 30_000


def copies(document: FoldedText, quote: str) -> list[Span]:
    """Every exact occurrence of the quote or, if there is none, every one that was cleaned."""
    exact = [(at, at + len(quote)) for at in occurrences(document.text, quote)]
    return exact or list(filter(None, map(_as_a_copy, align(document, FoldedText(quote)))))


def copy_at(document: FoldedText, quote: FoldedText, at: int) -> Span | None:
    """The span of the quote's letters from that one on, unless they make other words there."""
    run = Run(at, 0, len(quote.letters))
    return _as_a_copy(Alignment(document, quote, [run])) if run.size else None


def _as_a_copy(found: Alignment) -> Span | None:
    """Where the source has all the chunk's words. A list's number may differ, but not a line."""
    drift = abs(found.swapped().size - found.size)
    if found.size < len(found.chunk.letters) or 2 * drift >= CONVINCING_BYTES:
        return None
    span, *others = found.spans()
    return span if not others and found.swapped().is_unchanged() else None


def holds(text: str, start: int, end: int, quote: str) -> bool:
    """Whether these offsets are right for the quote."""
    there = text[start:end]
    return 0 <= start < end <= len(text) and (there == quote or fold(there) == fold(quote))


def union_length(spans: Iterable[Span]) -> int:
    total, reached = 0, 0
    for start, end in sorted(spans):
        if end > reached:
            total += end - max(start, reached)
            reached = end
    return total


class Needles(Generic[_Owner]):
    """Finds every occurrence of any of these strings in one pass, and says whose it is."""

    def __init__(self, owned: Iterable[tuple[str, _Owner]]) -> None:
        from ahocorasick_rs import AhoCorasick

        self._owned = [(needle, owner) for needle, owner in owned if needle]
        self._automaton = AhoCorasick([needle for needle, _ in self._owned], store_patterns=False)

    def found_in(self, text: FoldedText) -> Iterator[tuple[_Owner, int]]:
        if self._owned:
            found = self._automaton.find_matches_as_indexes(text.letters, overlapping=True)
            yield from ((self._owned[which][1], at) for which, at, _ in found)


class _Lead(NamedTuple):
    """A letter of a document at which a quote may start."""

    votes: int
    start: int
    doc_id: str
    document: FoldedText


class Near(NamedTuple):
    """A stretch of a document that resembles a quote."""

    doc_id: str
    similarity: float
    start: int
    end: int
    text: str


def nearest(corpus: Iterable[Document], wanted: Collection[Wanted]) -> dict[Wanted, list[Near]]:
    """What resembles each quote, best first.

    Short pieces of the quotes are looked up in one pass, and each votes for where its quote starts.
    The best few places are kept in the quote's own document, and the best few elsewhere.
    """
    quotes = {key: letters(key[0]) for key in wanted}
    pieces = {key: _pieces(quote) for key, quote in quotes.items()}
    needles = Needles((piece, (key, at)) for key in wanted for at, piece in pieces[key])
    leads: dict[tuple[Wanted, bool], list[_Lead]] = defaultdict(list)
    for document in corpus if wanted else ():
        text = FoldedText(document.text)
        hits: dict[Wanted, list[tuple[int, int]]] = defaultdict(list)
        for (key, at), found_at in needles.found_in(text):
            hits[key].append((found_at - at, at))
        for key in (key for key in hits if len(hits[key]) >= len(pieces[key]) // 8):
            best = leads[key, document.doc_id == key[1]]
            for votes, start in _starts(hits[key], quotes[key]):
                if votes >= len(pieces[key]) // 8:
                    best.append(_Lead(votes, start, document.doc_id, text))
            best[:] = sorted(best, key=lambda lead: -lead.votes)[:_SHORTLIST]
    found: dict[Wanted, list[Near]] = {key: [] for key in wanted}
    for key, kept in found.items():
        fitted = [_fitted(quotes[key], lead) for lead in leads[key, True] + leads[key, False]]
        for near in sorted(fitted, key=lambda near: -near.similarity):
            if near.similarity >= _WORTH_SHOWING and not any(_overlap(near, k) for k in kept):
                kept.append(near)
    return found


def _pieces(quote: str) -> list[tuple[int, str]]:
    """Some of its groups of letters, each after where it starts."""
    size = 4 if is_unspaced(quote) else 12 if len(quote) > 200 else 8 if len(quote) > 40 else 5
    starts = range(0, len(quote) - size + 1, max(size // 2, len(quote) // _MOST_PIECES))
    pieces = [(at, quote[at : at + size]) for at in starts if len(quote) <= _LONGEST_QUOTE]
    # A row of zeros would match every position of every other.
    return [(at, piece) for at, piece in pieces if len(set(piece)) > 2]


def _starts(hits: list[tuple[int, int]], quote: str) -> list[tuple[int, int]]:
    """The likeliest starts that lie apart, each after the number of pieces that vote for it."""
    hits.sort()
    slack, voted = 10 + len(quote) // 6, []
    for start in {start for start, _ in hits}:
        near = hits[bisect_left(hits, (start, 0)) : bisect_left(hits, (start + slack + 1, 0))]
        voted.append((len({at for _, at in near}), near[len(near) // 2][0]))
    best: list[tuple[int, int]] = []
    for votes, start in sorted(voted, key=lambda lead: (-lead[0], lead[1])):
        if len(best) < _SHORTLIST and all(abs(start - s) > len(quote) // 2 for _, s in best):
            best.append((votes, start))
    return best


def _fitted(quote: str, lead: _Lead) -> Near:
    """From a likely start, both ends are moved until the text agrees best."""
    from rapidfuzz.distance import Indel

    _, start, doc_id, document = lead

    def scored(first: int, last: int) -> tuple[float, int, int]:
        first, last = max(0, first), min(max(0, last), len(document.letters))
        return Indel.normalized_similarity(quote, document.letters[first:last]), first, last

    best, first, last = scored(start, start + len(quote))
    step = max(2, len(quote) // 4)
    while step:
        moved = max(max(scored(first + by, last), scored(first, last + by)) for by in (-step, step))
        if moved[0] > best:
            best, first, last = moved
        else:
            step = step - 1 if step <= 8 else step // 2
    text = document.text
    start, end = document.span_of(first, last)
    start, end = _word_edge(text, start, -1), _word_edge(text, end, 1)
    end += text.startswith(tuple(".!?。！？؟।"), end)
    return Near(doc_id, round(best, 3), start, end, text[start:end])


def _word_edge(text: str, offset: int, step: int) -> int:
    """The nearest offset in that direction that is not inside a word."""
    for at in range(offset, offset + 20 * step, step):
        pair = text[max(0, at - 1) : at + 1]
        # The scripts from Thai on don't mark word ends.
        if len(pair) < 2 or not pair.isalnum() or max(pair) >= "\u0e00":
            return at
    return offset


def _overlap(one: Near, other: Near) -> bool:
    shared = min(one.end, other.end) - max(one.start, other.start)
    return one.doc_id == other.doc_id and 2 * shared > one.end - one.start
