"""What the first k chunks, or the first so many characters, hold of a question's passages."""

from collections.abc import Sequence
from itertools import accumulate

from ragci.core.cases import Target
from ragci.core.traces import Match, Piece
from ragci.text.locate import Span
from ragci.text.spans import union_length

# Farther apart than any document is long, so that spans of two documents never meet.
_APART = 1 << 40


def found_ranks(
    targets: Sequence[Target], match: Match, threshold: float, pieces: Sequence[Piece] | None = None
) -> list[int | None]:
    """For each passage, the first rank by which the chunks together cover enough of it."""
    ranks: list[int | None] = [None] * len(targets)
    covered: dict[int, list[Span]] = {}
    for piece in match.pieces if pieces is None else pieces:
        if ranks[piece.target] is None:
            spans = covered.setdefault(piece.target, [])
            spans.append((piece.start, piece.end))
            enough = threshold * match.target_chars[piece.target] - 1e-9
            if union_length(spans) >= enough or targets[piece.target].passage.is_whole_document:
                ranks[piece.target] = piece.rank
    return ranks


class Window:
    __slots__ = ("covered", "found", "grades", "k", "relevant", "retrieved", "useful")

    def __init__(
        self, targets: Sequence[Target], match: Match, threshold: float, size: int, in_chars: bool
    ) -> None:
        if in_chars:
            pieces = within_budget(match, size)
        else:
            pieces = [piece for piece in match.pieces if piece.rank <= size]
        self.k = size
        self.grades = [target.passage.grade for target in targets]
        ranks = found_ranks(targets, match, threshold, pieces)
        self.found = sorted((r, g) for r, g in zip(ranks, self.grades, strict=True) if r)
        """The rank and grade of each passage found."""
        self.retrieved = sum(match.chunk_chars[:size])
        origins = _origins(targets)
        self.relevant: int | None = None
        """Characters in all passages; None where a document's length is unknown."""
        if all(match.target_chars):
            self.relevant = union_length(
                [(at, at + chars) for at, chars in zip(origins, match.target_chars, strict=True)]
            )
        self.covered = 0
        self.useful: set[int] = set()
        """The ranks of chunks that add relevant text."""
        spans = []
        for piece in pieces:
            spans.append((origins[piece.target] + piece.start, origins[piece.target] + piece.end))
            before, self.covered = self.covered, union_length(spans)
            if self.covered > before or targets[piece.target].passage.is_whole_document:
                self.useful.add(piece.rank)


def within_budget(match: Match, budget: int) -> list[Piece]:
    chunk_starts = [0, *accumulate(match.chunk_chars)]
    return [
        Piece(p.rank, p.target, p.start, min(p.end, p.start + room), p.chunk_offset)
        for p in match.pieces
        if (room := budget - chunk_starts[p.rank - 1] - p.chunk_offset) > 0
    ]


def _origins(targets: Sequence[Target]) -> list[int]:
    """Puts all passages on one line, where they overlap just as they do in their documents."""
    if len(targets) == 1:
        return [0]
    lines: dict[object, int] = {}
    origins = []
    for index, target in enumerate(targets):
        place = target.places[0] if len(target.places) == 1 else None
        line = lines.setdefault(place.doc_id if place else index, len(lines))
        origins.append(line * _APART + (place.start if place else 0))
    return origins
