"""One pass over a corpus that keeps what scoring needs of it."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property

from ragci.contract import Document
from ragci.engine.renames import find_renames
from ragci.io.corpus import page_starts
from ragci.model.case import Case, Passage
from ragci.text.folding import FoldedText
from ragci.text.locate import QuoteSearch
from ragci.text.names import DocumentNames

# Past this, only the documents that hold a passage are kept. Chunks of the others match by text.
_MOST_KEPT_CHARS = 100_000_000


class CorpusScan:
    def __init__(
        self, corpus: Iterable[Document], passages: Sequence[Passage], kept_chars: int = 0
    ) -> None:
        named = {passage.doc_id for passage in passages}
        search = QuoteSearch(p.text for p in passages if p.doc_id is None and p.text)
        self.corpus = corpus
        self.texts: dict[str, FoldedText] = {}
        """The documents that hold a passage."""
        self.documents: dict[str, FoldedText] = {}
        """Those, and the others among the first `kept_chars` characters."""
        self.homes = search.homes
        """For a passage with no `doc_id`, by its text: the documents in which it occurs."""
        self.renamed: dict[str, str] = {}
        """The id of today for each document that the labels know by another."""
        self.doc_ids: list[str] = []
        self.checksums: list[int] = []
        digest = hashlib.sha256()
        for document in corpus:
            doc_id, text = document.doc_id, FoldedText(document.text)
            content = f"{doc_id}\0{document.text}\0".encode(errors="replace")
            digest.update(content)
            self.doc_ids.append(doc_id)
            self.checksums.append(zlib.crc32(content))
            kept_chars -= len(document.text)
            if search.search(doc_id, text) or doc_id in named:
                self.texts[doc_id] = self.documents[doc_id] = text
            elif kept_chars >= 0:
                self.documents[doc_id] = FoldedText(document.text)
        self.fingerprint, self.page_starts = digest.hexdigest()[:16], page_starts(corpus)

    @cached_property
    def names(self) -> DocumentNames:
        return DocumentNames(self.doc_ids, self.corpus)


def scan_corpus(corpus: Iterable[Document], cases: Sequence[Case]) -> CorpusScan:
    """The corpus is read again if the labels name a document that it lacks."""
    passages = [p for case in cases for label in case.required_passages for p in label.options]
    scan = CorpusScan(corpus, passages, _MOST_KEPT_CHARS)
    if renamed := find_renames(cases, corpus, scan.names):
        scan = CorpusScan(corpus, [*passages, *map(Passage, renamed.values())], _MOST_KEPT_CHARS)
        scan.renamed = renamed
    return scan
