"""Looks for many quotes at once, so that the time grows with the corpus and not with both."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ragci.text.folding import fold

_PROBE_CHARS = 48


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
    """Says which quotes a folded text holds."""

    def __init__(self, quotes: Iterable[str]) -> None:
        self._by_probe: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for quote in dict.fromkeys(quotes):
            folded = fold(quote)
            self._by_probe[folded[:_PROBE_CHARS]].append((quote, folded))
        self._probes = Needles(self._by_probe)

    def held_by(self, folded_text: str) -> set[str]:
        return {
            quote
            for probe, at in self._probes.found_in(folded_text)
            for quote, folded in self._by_probe[probe]
            if folded_text.startswith(folded, at)
        }
