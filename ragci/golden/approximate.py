"""Finds the stretches of a corpus that come closest to quotes which it doesn't hold.

Short pieces of each quote are looked up in one pass. Where many stand at the distances that they
have in the quote, both ends are then moved until the text agrees best.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from rapidfuzz.distance import Indel

from ragci.contract import Document
from ragci.text.folding import FoldedText, Span, letters
from ragci.text.locate import Needles
from ragci.text.tokens import is_unspaced

_MOST_PIECES = 48
_SHORTLIST = 4
_WORTH_SHOWING = 0.55
# Comparing takes time by the square of the length.
_LONGEST_QUOTE = 30_000


class Near(NamedTuple):
    similarity: float
    doc_id: str
    start: int
    end: int
    text: str


class _Lead(NamedTuple):
    votes: int
    start: int
    doc_id: str
    document: FoldedText


def nearest(
    corpus: Iterable[Document], wanted: Collection[tuple[str, str | None]]
) -> dict[tuple[str, str | None], list[Near]]:
    """For each quote, with the document that should hold it: what resembles it, best first."""
    keys = list(wanted)
    quotes = [letters(quote) for quote, _ in keys]
    owners: dict[str, list[tuple[int, int]]] = defaultdict(list)
    fewest_votes = []
    for number, quote in enumerate(quotes):
        pieces = _pieces(quote)
        fewest_votes.append(max(1, len(pieces) // 8))
        for at, piece in pieces:
            owners[piece].append((number, at))
    needles = Needles(owners)
    at_home: list[list[_Lead]] = [[] for _ in keys]
    elsewhere: list[list[_Lead]] = [[] for _ in keys]
    for document in corpus if keys else ():
        text = FoldedText(document.text)
        hits: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for piece, found_at in needles.found_in(text.letters):
            for number, at in owners[piece]:
                hits[number].append((found_at - at, at))
        for number, found_pieces in hits.items():
            if len(found_pieces) < fewest_votes[number]:
                continue
            leads = (at_home if document.doc_id == keys[number][1] else elsewhere)[number]
            for votes, start in _agreeing(found_pieces, len(quotes[number]), fewest_votes[number]):
                leads.append(_Lead(votes, start, document.doc_id, text))
            leads.sort(key=lambda lead: -lead.votes)
            del leads[_SHORTLIST:]
    return {
        key: _distinct(_fit(quote, lead) for lead in (*home, *other))
        for key, quote, home, other in zip(keys, quotes, at_home, elsewhere, strict=True)
    }


def _pieces(quote: str) -> list[tuple[int, str]]:
    if len(quote) > _LONGEST_QUOTE:
        return []
    size = 4 if is_unspaced(quote) else 12 if len(quote) > 200 else 8 if len(quote) > 40 else 5
    step = max(size // 2, len(quote) // _MOST_PIECES)
    pieces = [(at, quote[at : at + size]) for at in range(0, len(quote) - size + 1, step)]
    # A rule of dashes would match every position of every other rule.
    return [(at, piece) for at, piece in pieces if len(set(piece)) > 2]


def _agreeing(hits: list[tuple[int, int]], length: int, fewest: int) -> list[tuple[int, int]]:
    """(votes, start) for the starts of the quote on which the most pieces agree."""
    hits.sort()
    slack, first = 10 + length // 6, 0
    inside: Counter[int] = Counter()
    found = []
    for last, (start, piece) in enumerate(hits):
        inside[piece] += 1
        while hits[first][0] < start - slack:
            inside[gone := hits[first][1]] -= 1
            if not inside[gone]:
                del inside[gone]
            first += 1
        if len(inside) >= fewest:
            found.append((len(inside), hits[(first + last) // 2][0]))
    best: list[tuple[int, int]] = []
    for votes, start in sorted(found, key=lambda pair: -pair[0]):
        if all(abs(start - other) > length // 2 for _, other in best):
            best.append((votes, start))
            if len(best) == _SHORTLIST:
                break
    return best


def _fit(quote: str, lead: _Lead) -> Near:
    offset = max(0, lead.start - len(quote))
    window = lead.document.letters[offset : lead.start + 2 * len(quote)]

    def similarity(span: Span) -> float:
        if not 0 <= span[0] < span[1] <= len(window):
            return -1.0
        return Indel.normalized_similarity(quote, window[span[0] : span[1]])

    span = max(0, lead.start - offset), min(len(window), lead.start - offset + len(quote))
    best, step = similarity(span), max(2, len(quote) // 4)
    while step:
        start, end = span
        moves = [(start - step, end), (start + step, end), (start, end - step), (start, end + step)]
        score, move = max((similarity(move), move) for move in moves)
        if score > best:
            best, span = score, move
        else:
            step = step - 1 if step <= 8 else step // 2
    text = lead.document.text
    start, end = _whole_words(text, lead.document.span_of(offset + span[0], offset + span[1]))
    return Near(round(best, 3), lead.doc_id, start, end, text[start:end])


def _whole_words(text: str, span: Span) -> Span:
    def inside_word(at: int) -> bool:
        pair = text[max(0, at - 1) : at + 1]
        return len(pair) == 2 and pair.isalnum() and max(pair) < "\u0e00"

    def edge(positions: range) -> int:
        return next((at for at in positions if not inside_word(at)), positions[0])

    start, end = edge(range(span[0], span[0] - 20, -1)), edge(range(span[1], span[1] + 20))
    return start, end + (text[end : end + 1] in tuple(".!?。！？؟।"))


def _distinct(found: Iterator[Near]) -> list[Near]:
    kept: list[Near] = []
    for near in sorted(found, key=lambda near: -near.similarity):
        if near.similarity >= _WORTH_SHOWING and not any(_overlap(near, k) for k in kept):
            kept.append(near)
    return kept


def _overlap(one: Near, other: Near) -> bool:
    shared = min(one.end, other.end) - max(one.start, other.start)
    return one.doc_id == other.doc_id and 2 * shared > one.end - one.start
