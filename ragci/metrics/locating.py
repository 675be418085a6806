"""Finds where in the corpus a chunk comes from. Its text decides; its id and offsets are hints."""

from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import islice

from msgspec import Struct

from ragci.contract import Chunk
from ragci.model.trace import ChunkText
from ragci.text.aligning import HEADING_LETTERS, Aligner, Run, is_convincing, occurrences
from ragci.text.folding import FoldedText, Span, letters
from ragci.text.locate import SeedIndex, holds
from ragci.text.names import DocumentNames, bare_name, folders_agree

_MOST_PLACEMENTS = 16
_REMEMBERED_CHUNKS = 20_000
# In a longer document a chunk is looked up in the index, so that its length costs nothing.
_SEARCHED_CHARS = 30_000
_PROBE_LETTERS, _MOST_PROBES = 12, 40


class Placement(Struct, frozen=True, gc=False):
    doc_id: str
    spans: tuple[Span, ...]
    """More than one where the chunk leaves out some lines, such as a page's footer."""


class Located(Struct, frozen=True, gc=False):
    doc_id: str | None
    """The document that it is from, as far as that can be told."""
    chars: int
    """Its length in the document, so that no cleaning changes it."""
    placements: tuple[Placement, ...] = ()
    """Several where its text repeats and no offsets choose. None where it isn't the corpus's."""
    rest: int = 0
    """How many of its letters a placement doesn't account for, such as those of a heading."""


class Locator:
    def __init__(self, documents: Mapping[str, FoldedText], names: DocumentNames) -> None:
        self.documents, self._names = documents, names
        self._namesakes = lru_cache(_REMEMBERED_CHUNKS)(names.namesakes)
        self._fitting = lru_cache(_REMEMBERED_CHUNKS)(names.fitting)
        self._search = lru_cache(_REMEMBERED_CHUNKS)(self._search_for)

    def locate(self, chunk: Chunk) -> Located:
        text, start = chunk.text, chunk.char_start
        document = self.documents.get(doc_id := chunk.doc_id or "")
        if document and text and start is not None and document.text.startswith(text, start):
            start %= len(document.text)
            return Located(doc_id, len(text), (Placement(doc_id, ((start, start + len(text)),)),))
        return self._search(chunk.doc_id, start, chunk.char_end, text)

    def likeness(self, text: str, doc_id: str) -> ChunkText:
        """For a text that has no place: whether it is an edit of this document's, or another."""
        wanted, document = letters(text), self.documents[doc_id].letters
        starts = range(0, len(wanted), max(_PROBE_LETTERS, len(wanted) // _MOST_PROBES))
        starts = starts[:-1] or starts
        shared = sum(wanted[at : at + _PROBE_LETTERS] in document for at in starts)
        share = shared / max(1, len(starts))
        return "own" if share >= 0.5 else "other" if share < 0.1 else "unchecked"

    def _search_for(
        self, name: str | None, start: int | None, end: int | None, text: str
    ) -> Located:
        named = None if name is None else self._names.same(name)
        offsets = None if start is None or end is None else (start, end)
        if not text.strip():
            return self._without_text(named or self._only_fit(name), offsets, text)
        if named is not None and named not in self.documents:
            return Located(named, len(text))
        chunk = _Chunk(FoldedText(text), offsets, self)
        best: Located | None = None
        for doc_ids in self._likely_homes(name, named, chunk.text):
            found = chunk.found_in(doc_ids)
            # Documents may share a paragraph, so a part of the chunk doesn't settle it.
            if found and found.doc_id != named and 2 * found.rest > len(chunk.text.letters):
                continue
            if found and (best is None or found.rest < best.rest):
                best = found
            if best and not best.rest:
                break
        if best is None and named is None:
            only = self._only_fit(name) or ""
            if only in self.documents and self.likeness(text, only) != "other":
                named = only
        return best or Located(named, len(text))

    def _likely_homes(
        self, name: str | None, named: str | None, text: FoldedText
    ) -> Iterator[list[str] | None]:
        """The documents to search, in turn. None stands for all."""
        if named:
            yield [named]
        # `index.md` may be `storage/index.md`, since frameworks give only a file's name.
        if name and (namesakes := self._namesakes(name)) not in ([], [named]):
            yield [doc_id for doc_id in self._fitting(name) if doc_id != named]
            yield [doc_id for doc_id in namesakes if doc_id != named]
        if named is None and (name is None or is_convincing(text.letters)):
            yield None

    def _only_fit(self, name: str | None) -> str | None:
        if name is None or "*" in name:
            return None
        fitting = [d for d in self._namesakes(name) if folders_agree(d, name)]
        fitting = fitting if len(fitting) == 1 else self._fitting(name)
        return fitting[0] if len(fitting) == 1 else None

    def _without_text(self, doc_id: str | None, offsets: Span | None, text: str) -> Located:
        if doc_id is None or doc_id not in self.documents or (text and not offsets):
            return Located(doc_id, len(text) or (offsets[1] - offsets[0] if offsets else 0))
        start, end = offsets or (0, len(self.documents[doc_id].text))
        return Located(doc_id, len(text) or end - start, (Placement(doc_id, ((start, end),)),))

    def starts(self, wanted: str) -> list[tuple[str, int]]:
        """The documents, and their letters, at which a text with these letters may start."""
        doc_ids, index = self._index
        return [(doc_ids[number], start) for number, start in index.starts(wanted)]

    @cached_property
    def _index(self) -> tuple[list[str], SeedIndex]:
        return list(self.documents), SeedIndex(list(self.documents.values()))


class _Chunk:
    """The search for one chunk."""

    def __init__(self, text: FoldedText, offsets: Span | None, locator: Locator) -> None:
        self.text, self._offsets, self._locator = text, offsets, locator
        self._documents = locator.documents

    def found_in(self, doc_ids: list[str] | None) -> Located | None:
        """In these documents, or with None in any."""
        text, offsets, documents = self.text.text, self._offsets, self._documents
        doc_ids = doc_ids and [doc_id for doc_id in doc_ids if doc_id in documents]
        for doc_id in doc_ids or ():
            if offsets and holds(documents[doc_id].text, *offsets, text):
                return Located(doc_id, offsets[1] - offsets[0], (Placement(doc_id, (offsets,)),))
        windows = self._windows(doc_ids)
        if verbatim := self._nearest(list(islice(self._verbatim_in(windows), self._most))):
            placements = tuple(Placement(d, ((at, at + len(text)),)) for d, at in verbatim)
            return Located(placements[0].doc_id, len(text), placements)
        if not self.text.letters:
            return None
        aligned = list(islice(self._aligned_in(windows), self._most))
        if not aligned:
            return None
        most = max(size for size, _ in aligned)
        starts = {(p.doc_id, p.spans[0][0]): p for size, p in aligned if size == most}
        placements = tuple(starts[start] for start in self._nearest(list(starts)))
        more = len(self.text.letters) - most
        chars = sum(end - start for start, end in placements[0].spans)
        chars = chars if more <= HEADING_LETTERS else len(text)
        return Located(placements[0].doc_id, chars, placements, more)

    @property
    def _most(self) -> int | None:
        return None if self._offsets else _MOST_PLACEMENTS

    def _nearest(self, starts: list[tuple[str, int]]) -> list[tuple[str, int]]:
        if not self._offsets or not starts:
            return starts
        hint = self._offsets[0]
        return [min(starts, key=lambda start: abs(start[1] - hint))]

    def _windows(self, doc_ids: list[str] | None) -> list[tuple[str, Span | None]]:
        """Where to look: whole documents, or ranges of their letters."""
        documents = self._documents
        if doc_ids is not None and sum(len(documents[d].text) for d in doc_ids) <= _SEARCHED_CHARS:
            return [(doc_id, None) for doc_id in doc_ids]
        wanted = self.text.letters
        if len(wanted) < SeedIndex.SHORTEST:
            whole = documents if doc_ids is None else doc_ids
            return [(d, None) for d in whole if wanted in documents[d].letters]
        allowed = documents.keys() if doc_ids is None else set(doc_ids)
        starts = [start for start in self._locator.starts(wanted) if start[0] in allowed]
        # The index lists only so many places of a text that repeats.
        if doc_ids and self._offsets and 0 <= self._offsets[0] < len(documents[doc_ids[0]].text):
            starts.append((doc_ids[0], documents[doc_ids[0]].letters_before(self._offsets[0])))
        windows: list[tuple[str, Span | None]] = []
        for doc_id, at in starts:
            span = max(0, at - HEADING_LETTERS), at + len(wanted) + HEADING_LETTERS
            if not any(d == doc_id and s and s[0] <= at <= s[1] - len(wanted) for d, s in windows):
                windows.append((doc_id, span))
        return windows

    def _verbatim_in(self, windows: list[tuple[str, Span | None]]) -> Iterator[tuple[str, int]]:
        for doc_id, window in windows:
            document = self._documents[doc_id]
            span = document.offsets_around(*window) if window else ()
            yield from ((doc_id, at) for at in occurrences(document.text, self.text.text, *span))

    def _aligned_in(
        self, windows: list[tuple[str, Span | None]]
    ) -> Iterator[tuple[int, Placement]]:
        """With how many of the chunk's letters each placement accounts for."""
        for doc_id, window in windows:
            document = self._documents[doc_id]
            for chunk in self._without_titles(doc_id):
                aligner, is_found = Aligner(document, chunk, window), False
                for runs in aligner.alignments():
                    size = runs[-1].chunk_end - runs[0].chunk
                    # One line in common, such as a title, doesn't make it this document's.
                    if 2 * size >= len(chunk.letters) or size >= SeedIndex.SHORTEST:
                        spans, is_found = tuple(span for span, _ in aligner.spans(runs)), True
                        yield size, Placement(doc_id, self._by_offsets(document, runs) or spans)
                if is_found:
                    break

    def _without_titles(self, doc_id: str) -> Iterator[FoldedText]:
        """The chunk, and then what follows the document's name or first line, if it starts so."""
        yield (chunk := self.text)
        first_line = self._documents[doc_id].text[:HEADING_LETTERS].lstrip().partition("\n")[0]
        for title in map(letters, (first_line, doc_id, bare_name(doc_id))):
            if title and len(title) < len(chunk.letters) and chunk.letters.startswith(title):
                yield FoldedText(chunk.text[chunk.offset_of(len(title)) :])

    def _by_offsets(self, document: FoldedText, runs: list[Run]) -> tuple[Span] | None:
        """The chunk's offsets, if they are those of its text before it was cleaned."""
        if not self._offsets or not 0 <= self._offsets[0] < self._offsets[1] <= len(document.text):
            return None
        claimed = tuple(map(document.letters_before, self._offsets))
        is_whole = sum(run.size for run in runs) == claimed[1] - claimed[0]
        return (self._offsets,) if is_whole and claimed[0] == runs[0].source else None
