"""Where chunks lie in the corpus. A place holds no text, so a baseline can keep it."""

import zlib
from collections.abc import Sequence

from msgspec.structs import replace

from ragci.contract import Chunk
from ragci.engine.dataset import Dataset
from ragci.model.run import ChunkPlace, Result
from ragci.model.trace import Trace


def locate(dataset: Dataset, chunk: Chunk) -> ChunkPlace:
    """The place of any chunk: cleaned or not, with or without offsets or a `doc_id`.

    It is empty where the chunk's text is not the corpus's, and then has a `doc_id` only if the
    chunk's own names a document. A chunk with nothing but an id is its whole document.
    """
    if dataset.locator is None:
        return ChunkPlace(None, 0, 0)
    located = dataset.locator.locate(chunk)
    if not located.placements:
        return ChunkPlace(located.doc_id, 0, 0)
    doc_id, spans = located.placements[0].doc_id, located.placements[0].spans
    text = dataset.locator.documents[doc_id].text
    start, end = (min(max(0, at), len(text)) for at in (spans[0][0], spans[-1][1]))
    return ChunkPlace(doc_id, start, end, _checksum(text[start:end]))


def with_places(dataset: Dataset, result: Result, trace: Trace) -> Result:
    """The result with the place of each retrieved chunk, in order of rank."""
    if dataset.locator is None or trace.retrieval is None:
        return result
    places = tuple(locate(dataset, chunk) for chunk in trace.retrieval.all_chunks)
    return replace(result, places=places)


def chunks_from_places(dataset: Dataset, places: Sequence[ChunkPlace]) -> list[Chunk | None]:
    """The corpus's text at each place. None where the place is empty, or its text has changed."""
    chunks: list[Chunk | None] = []
    for place in places:
        text = (document_text(dataset, place.doc_id or "") or "")[place.start : place.end]
        is_same = text and _checksum(text) == place.checksum
        chunks.append(Chunk(text, place.doc_id, place.start, place.end) if is_same else None)
    return chunks


def document_text(dataset: Dataset, doc_id: str) -> str | None:
    document = dataset.scan.documents.get(doc_id) if dataset.scan else None
    return document.text if document else None


def _checksum(text: str) -> int:
    # Five digits, since a baseline holds one for each chunk.
    return zlib.crc32(text.encode(errors="replace")) & 0xFFFF
