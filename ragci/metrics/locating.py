"""Finds where in the corpus a chunk comes from. Its text decides; its id and offsets are hints."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import chain, islice

from msgspec import Struct

from ragci.contract import Chunk
from ragci.model.trace import ChunkText
from ragci.text.aligning import HEADING_LETTERS, align, is_convincing, occurrences
from ragci.text.folding import FoldedText, Span, letters
from ragci.text.locate import holds
from ragci.text.names import DocumentNames, bare_name

_MOST_PLACEMENTS, _MOST_HITS = 16, 32
_REMEMBERED_CHUNKS = 20_000
# In more text than this a chunk is looked up in the index, so that its length costs nothing.
_SEARCHED_CHARS = 30_000
_SEED = 16
_PROBE_LETTERS, _MOST_PROBES = 12, 40

_Window = tuple[str, int, FoldedText]
"""A document's id, an offset in it, and some of its text from there on."""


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
    """Remembers its searches, since one chunk is retrieved for many questions."""

    def __init__(self, documents: Mapping[str, FoldedText], names: DocumentNames) -> None:
        self.documents, self._names = documents, names
        self._search = lru_cache(_REMEMBERED_CHUNKS)(self._search_for)

    def locate(self, chunk: Chunk) -> Located:
        """At its offsets if they are right, and else wherever its text is."""
        name, start, end = chunk.doc_id, chunk.char_start, chunk.char_end
        if start is not None and end is not None and name and chunk.text:
            home = self._names.same(name) or ""
            if home in self.documents and holds(self.documents[home].text, start, end, chunk.text):
                return Located(home, end - start, (Placement(home, ((start, end),)),))
        return self._search(name, start, end, chunk.text)

    def likeness(self, text: str, doc_id: str) -> ChunkText:
        """For a text that has no place: whether it is an edit of this document's, or another."""
        wanted, document = letters(text), self.documents[doc_id].letters
        starts = range(0, len(wanted), max(_PROBE_LETTERS, len(wanted) // _MOST_PROBES))
        shared = [wanted[at : at + _PROBE_LETTERS] in document for at in starts[:-1] or starts]
        share = sum(shared) / max(1, len(shared))
        if share >= 0.5:
            return "own"
        return "other" if share < 0.1 else "unchecked"

    def _search_for(
        self, name: str | None, start: int | None, end: int | None, text: str
    ) -> Located:
        named = self._names.same(name) if name else None
        whole = self.documents[named].text if named and named in self.documents else ""
        # The usual case needs no search: the chunk as it is, once, in a short document.
        if named and text.strip() and len(whole) <= _SEARCHED_CHARS:
            at = whole.find(text)
            if at >= 0 and whole.find(text, at + 1) < 0:
                return Located(named, len(text), (Placement(named, ((at, at + len(text)),)),))
        chunk = FoldedText(text)
        best: Located | None = None
        for doc_ids in self._likely_homes(name, named, chunk) if text.strip() else ():
            found = self._placed(chunk, self._windows(chunk, doc_ids, start), start, end)
            if found and not found.rest:
                return found
            # Documents may share a paragraph, so a part of the chunk doesn't settle it.
            is_enough = found and (found.doc_id == named or 2 * found.rest <= len(chunk.letters))
            if found and is_enough and (best is None or found.rest < best.rest):
                best = found
        if best:
            return best
        home = named or (self._only_fit(name, text) if name else None)
        span = None if start is None or end is None else (start, end)
        if home and home in self.documents and not text.strip() and (span or not text):
            # With no text it goes by its offsets, and with none of those it is its whole document.
            span = span or (0, len(self.documents[home].text))
            return Located(home, len(text) or span[1] - span[0], (Placement(home, (span,)),))
        return Located(home, len(text) or (span[1] - span[0] if span else 0))

    def _likely_homes(
        self, name: str | None, named: str | None, chunk: FoldedText
    ) -> Iterator[Collection[str]]:
        """The documents to search, in turn."""
        if named and named not in self.documents:
            return
        if named:
            yield [named]
        # `index.md` may be `storage/index.md`, since frameworks give only a file's name.
        if name and self._names.namesakes(name) not in ([], [named]):
            for others in (self._names.fitting(name), self._names.namesakes(name)):
                yield dict.fromkeys(d for d in others if d != named and d in self.documents)
        if named is None and (name is None or is_convincing(chunk.letters)):
            yield self.documents

    def _only_fit(self, name: str, text: str) -> str | None:
        """The one document that the name may mean, unless the text is plainly another's."""
        fitting = self._names.likely(name)
        fitting = fitting if len(fitting) == 1 else self._names.fitting(name)
        if len(fitting) != 1 or "*" in name:
            return None
        [home] = fitting
        is_like = home in self.documents and self.likeness(text, home) != "other"
        return home if is_like or not text.strip() else None

    def _windows(
        self, chunk: FoldedText, doc_ids: Collection[str], hint: int | None
    ) -> list[_Window]:
        """Where to look: in whole documents, or around the places that the index suggests."""
        documents = self.documents
        is_all = doc_ids is documents
        if not is_all and sum(len(documents[d].text) for d in doc_ids) <= _SEARCHED_CHARS:
            return [(doc_id, 0, documents[doc_id]) for doc_id in doc_ids]
        if len(chunk.letters) < 2 * _SEED:
            return [(d, 0, documents[d]) for d in doc_ids if chunk.letters in documents[d].letters]
        starts = [start for start in self._index.starts(chunk.letters) if start[0] in doc_ids]
        # The index lists only so many places of a text that repeats.
        if not is_all and hint is not None and hint >= 0:
            starts += [(d, documents[d].letters_before(hint)) for d in islice(doc_ids, 1)]
        windows: dict[tuple[str, int], _Window] = {}
        for doc_id, at in starts:
            if any(d == doc_id and abs(at - other) < HEADING_LETTERS for d, other in windows):
                continue
            first = documents[doc_id].gap_at(max(0, at - HEADING_LETTERS))[0]
            last = documents[doc_id].offset_of(at + len(chunk.letters) + HEADING_LETTERS)
            windows[doc_id, at] = doc_id, first, FoldedText(documents[doc_id].text[first:last])
        return list(windows.values())

    def _placed(
        self, chunk: FoldedText, windows: list[_Window], start: int | None, end: int | None
    ) -> Located | None:
        """At the places that leave the least of the chunk, or the one nearest to its offsets."""
        verbatim = (
            (0, Placement(doc_id, ((origin + at, origin + at + len(chunk.text)),)))
            for doc_id, origin, window in windows
            for at in occurrences(window.text, chunk.text)
        )
        aligned = (each for window in windows for each in self._aligned(chunk, *window))
        most = _MOST_PLACEMENTS if start is None else None
        found = list(islice(verbatim, most)) or list(islice(aligned, most))
        if not found:
            return None
        rest = min(rest for rest, _ in found)
        placements = list(dict.fromkeys(placement for left, placement in found if left == rest))
        if start is not None:
            nearest = min(placements, key=lambda placement: abs(placement.spans[0][0] - start))
            placements = [self._as_claimed(nearest, start, end or 0)]
        chars = sum(last - first for first, last in placements[0].spans)
        chars = chars if rest <= HEADING_LETTERS else len(chunk.text)
        return Located(placements[0].doc_id, chars, tuple(placements), rest)

    def _aligned(
        self, chunk: FoldedText, doc_id: str, origin: int, window: FoldedText
    ) -> Iterator[tuple[int, Placement]]:
        """Each placement in the window, after how many of the chunk's letters it leaves."""
        first_line = self.documents[doc_id].text[:HEADING_LETTERS].lstrip().partition("\n")[0]
        # A heading needs no break after it if it is the document's first line or name.
        titles = map(letters, ("", first_line, doc_id, bare_name(doc_id)))
        for title in filter(chunk.letters.startswith, dict.fromkeys(titles)):
            body = FoldedText(chunk.text[chunk.offset_of(len(title)) :]) if title else chunk
            # One line in common, such as a title, doesn't make it this document's.
            enough = min(len(body.letters) / 2, 2 * _SEED)
            found = [each for each in align(window, body) if each.size >= enough]
            for each in found:
                spans = tuple((origin + first, origin + last) for first, last in each.spans())
                yield len(chunk.letters) - each.size, Placement(doc_id, spans)
            if found:
                return

    def _as_claimed(self, placement: Placement, start: int, end: int) -> Placement:
        """At the chunk's own offsets, if those have the same letters."""
        document, spans = self.documents[placement.doc_id], placement.spans
        if len(spans) > 1 or not 0 <= start < end <= len(document.text):
            return placement
        ours = list(map(document.letters_before, spans[0]))
        claimed = list(map(document.letters_before, (start, end)))
        return Placement(placement.doc_id, ((start, end),)) if ours == claimed else placement

    @cached_property
    def _index(self) -> "_SeedIndex":
        return _SeedIndex(self.documents)


class _SeedIndex:
    """Says where in many documents a text may lie. It keeps a hash of each sixteen letters."""

    def __init__(self, documents: Mapping[str, FoldedText]) -> None:
        import numpy as np

        self._doc_ids = list(documents)
        texts = [each.letters for each in documents.values()]
        self._firsts = np.cumsum([0, *(len(text) // _SEED for text in texts)])
        """The number of each document's first seed."""
        hashes = np.fromiter(chain.from_iterable(_seeds(text, _SEED) for text in texts), np.int64)
        self._order = hashes.argsort(kind="stable")
        self._hashes = hashes[self._order]

    def starts(self, wanted: str) -> list[tuple[str, int]]:
        """The documents, and their letters, at which many of its seeds say that it starts."""
        hashes = list(_seeds(wanted, 1))
        first, last = self._hashes.searchsorted(hashes), self._hashes.searchsorted(hashes, "right")
        votes: Counter[tuple[str, int]] = Counter()
        for at in (first < last).nonzero()[0].tolist():
            seeds = self._order[first[at] : last[at]][:_MOST_HITS]
            homes = self._firsts.searchsorted(seeds, "right") - 1
            starts = (seeds - self._firsts[homes]) * _SEED - at
            votes.update(zip(map(self._doc_ids.__getitem__, homes), starts.tolist(), strict=True))
        most = max(votes.values(), default=0)
        return [start for start, count in votes.most_common(_MOST_HITS) if 2 * count >= most]


def _seeds(text: str, step: int) -> Iterator[int]:
    return (hash(text[at : at + _SEED]) for at in range(0, len(text) - _SEED + 1, step))
