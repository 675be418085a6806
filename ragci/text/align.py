"""Lines a chunk up with a passage when there is no document to find either in."""

from collections.abc import Iterator
from typing import NamedTuple

from ragci.text.folding import FoldedText
from ragci.text.locate import with_padding

# Shared text shorter than this, about three English words or five Chinese characters, happens
# by chance. Bytes weigh scripts about evenly.
_CONVINCING_BYTES = 20


class Overlap(NamedTuple):
    start: int
    end: int
    """`start` and `end` are offsets into the passage."""
    chunk_offset: int
    convincing: bool


def overlaps(passage: FoldedText, chunk: FoldedText) -> list[Overlap]:
    """The ways in which one text holds the other, or one ends as the other begins."""
    found = []
    for in_passage, in_chunk, length in _shared(passage.folded, chunk.folded):
        chunk_span = chunk.to_original(in_chunk, in_chunk + length)
        chunk_start, chunk_end = with_padding(chunk.text, chunk_span, passage.text)
        if length == len(passage.folded):
            found.append(Overlap(0, len(passage.text), chunk_start, True))
        else:
            span = passage.to_original(in_passage, in_passage + length)
            convincing = len(chunk.text[chunk_start:chunk_end].encode()) >= _CONVINCING_BYTES
            found.append(
                Overlap(*with_padding(passage.text, span, chunk.text), chunk_start, convincing)
            )
    return found


def _shared(passage: str, chunk: str) -> Iterator[tuple[int, int, int]]:
    if not passage or not chunk:
        return
    if (at := chunk.find(passage)) >= 0:
        yield 0, at, len(passage)
    elif (at := passage.find(chunk)) >= 0:
        yield at, 0, len(chunk)
    else:
        if length := _end_that_begins(chunk, passage):
            yield 0, len(chunk) - length, length
        if length := _end_that_begins(passage, chunk):
            yield len(passage) - length, 0, length


def _end_that_begins(first: str, second: str) -> int:
    """The length of the longest end of `first` with which `second` begins."""
    at = first.find(second[0], max(0, len(first) - len(second)))
    while at >= 0 and not second.startswith(first[at:]):
        at = first.find(second[0], at + 1)
    return len(first) - at if at >= 0 else 0
