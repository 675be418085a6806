"""Sets of half-open spans."""

from collections.abc import Iterable

from ragci.text.locate import Span


def union_length(spans: Iterable[Span]) -> int:
    total, reached = 0, 0
    for start, end in sorted(spans):
        if end > reached:
            total += end - max(start, reached)
            reached = end
    return total
