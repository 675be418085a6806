"""Finds a quote in a document, many quotes in a corpus, and a chunk among many documents."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from ragci.text.aligning import CONVINCING_BYTES, Aligner, Run, occurrences
from ragci.text.folding import FoldedText, Span, fold, letters

__all__ = ["Needles", "QuoteSearch", "SeedIndex", "Span", "copies", "holds", "union_length"]

_PROBE_LETTERS = 48
_SEED_LETTERS = 16
_MOST_HITS = 32


def copies(document: FoldedText, quote: str) -> list[Span]:
    """Every exact occurrence of the quote or, if there is none, every one that was cleaned."""
    if exact := [(at, at + len(quote)) for at in occurrences(document.text, quote)]:
        return exact
    wanted = FoldedText(quote)
    if not wanted.letters:
        return []
    found = cleaned_copies(document, wanted)
    if found or wanted.letters in document.letters:
        return found
    aligner = Aligner(document, wanted)
    return [
        spans[0][0]
        for runs in aligner.alignments()
        if runs[0].chunk == 0 and runs[-1].chunk_end == len(wanted.letters)
        # A list number may have come or gone, but a line that has is an edit.
        if abs(runs[-1].source_end - runs[0].source - len(wanted.letters)) < CONVINCING_BYTES // 2
        if len(spans := aligner.spans(runs)) == 1
    ]


def cleaned_copies(
    document: FoldedText, quote: FoldedText, within: Span | None = None
) -> list[Span]:
    """Every place with the quote's words, in the whole document or in a range of its letters."""
    size, found = len(quote.letters), []
    for at in occurrences(document.letters, quote.letters, *(within or ())):
        if Aligner(quote, document).is_unchanged([Run(0, at, size)]):
            aligner = Aligner(document, quote, (at, at + size))
            found.append(aligner.spans([Run(at, 0, size)])[0][0])
    return found


def holds(text: str, start: int, end: int, quote: str) -> bool:
    """Whether these offsets are right for the quote."""
    if not 0 <= start < end <= len(text):
        return False
    there = text[start:end]
    return there == quote or fold(there) == fold(quote)


def union_length(spans: Iterable[Span]) -> int:
    total, reached = 0, 0
    for start, end in sorted(spans):
        if end > reached:
            total += end - max(start, reached)
            reached = end
    return total


class Needles:
    """Finds every occurrence of any of these strings, in one pass over a text."""

    def __init__(self, needles: Iterable[str]) -> None:
        self._needles = sorted(set(needles) - {""})
        if self._needles:
            from ahocorasick_rs import AhoCorasick

            self._automaton = AhoCorasick(self._needles, store_patterns=False)

    def found_in(self, text: str) -> Iterator[tuple[str, int]]:
        if self._needles:
            for which, at, _ in self._automaton.find_matches_as_indexes(text, overlapping=True):
                yield self._needles[which], at


class QuoteSearch:
    """Says which of many quotes a text holds, in a time that grows with the text alone."""

    def __init__(self, quotes: Iterable[str]) -> None:
        self._by_probe: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for quote in dict.fromkeys(quotes):
            wanted = letters(quote)
            self._by_probe[wanted[:_PROBE_LETTERS]].append((quote, wanted))
        self._probes = Needles(self._by_probe)

    def held_by(self, document: FoldedText) -> set[str]:
        likely = {
            quote
            for probe, at in self._probes.found_in(document.letters)
            for quote, wanted in self._by_probe[probe]
            if document.letters.startswith(wanted, at)
        }
        return {quote for quote in likely if quote in document.text or copies(document, quote)}


class SeedIndex:
    """Says where in many texts another may lie. It keeps a hash of every sixteenth letter on."""

    SHORTEST = 2 * _SEED_LETTERS
    """A text with fewer letters may hold no seed."""

    def __init__(self, texts: Sequence[FoldedText]) -> None:
        import numpy as np

        counts = [len(text.letters) // _SEED_LETTERS for text in texts]
        seeds = (_seeds(text.letters, _SEED_LETTERS) for text in texts)
        hashes = np.fromiter(chain.from_iterable(seeds), np.int64, sum(counts))
        self._order = hashes.argsort(kind="stable")
        self._hashes = hashes[self._order]
        self._firsts = np.cumsum([0, *counts])

    def starts(self, wanted: str) -> list[tuple[int, int]]:
        """The numbers of a text and of its letter at which these letters may start."""
        import numpy as np

        hashes = np.fromiter(_seeds(wanted, 1), np.int64)
        first = self._hashes.searchsorted(hashes)
        last = np.minimum(self._hashes.searchsorted(hashes, "right"), first + _MOST_HITS)
        votes: Counter[tuple[int, int]] = Counter()
        for at in np.flatnonzero(first < last).tolist():
            seeds = self._order[first[at] : last[at]]
            texts = self._firsts.searchsorted(seeds, "right") - 1
            starts = (seeds - self._firsts[texts]) * _SEED_LETTERS - at
            votes.update(zip(texts.tolist(), starts.tolist(), strict=True))
        most = max(votes.values(), default=0)
        return [start for start, count in votes.most_common(_MOST_HITS) if 2 * count >= most]


def _seeds(text: str, step: int) -> Iterator[int]:
    starts = range(0, len(text) - _SEED_LETTERS + 1, step)
    return (hash(text[at : at + _SEED_LETTERS]) for at in starts)
