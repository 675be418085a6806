"""One pass over a corpus that keeps what scoring needs of it."""

import hashlib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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


@dataclass(frozen=True)
class CorpusScan:
    corpus: Iterable[Document]
    texts: dict[str, FoldedText]
    """The documents that hold a passage."""
    documents: dict[str, FoldedText]
    """Those, and all the others unless the corpus is very large."""
    homes: dict[str, list[str]]
    """For a passage with no `doc_id`, by its text: the documents in which it occurs."""
    doc_ids: list[str]
    fingerprint: str
    checksums: list[int]
    """Of each document, in the order of `doc_ids`."""
    page_starts: Mapping[str, list[int]]
    """For each PDF."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The id of today for each document that the labels know by another."""

    @cached_property
    def names(self) -> DocumentNames:
        return DocumentNames(self.doc_ids, self.corpus)


def scan_corpus(corpus: Iterable[Document], cases: Sequence[Case]) -> CorpusScan:
    """The corpus is read again if the labels name a document that it lacks."""
    passages = [p for case in cases for label in case.required_passages for p in label.options]
    scan = scan_for(corpus, passages, _MOST_KEPT_CHARS)
    if not (renamed := find_renames(cases, corpus, scan.names)):
        return scan
    scan = scan_for(corpus, [*passages, *map(Passage, renamed.values())], _MOST_KEPT_CHARS)
    return replace(scan, renamed=renamed)


def scan_for(
    corpus: Iterable[Document], passages: Sequence[Passage], kept_chars: int = 0
) -> CorpusScan:
    named = {passage.doc_id for passage in passages}
    homeless = [p.text for p in passages if p.doc_id is None and p.text]
    search = QuoteSearch(homeless)
    texts: dict[str, FoldedText] = {}
    documents: dict[str, FoldedText] = {}
    homes: dict[str, list[str]] = {}
    doc_ids, checksums, digest, chars = [], [], hashlib.sha256(), 0
    for document in corpus:
        doc_ids.append(document.doc_id)
        digest.update(content := f"{document.doc_id}\0{document.text}\0".encode(errors="replace"))
        checksums.append(zlib.crc32(content))
        text = FoldedText(document.text)
        held = search.held_by(text) if homeless else ()
        for quote in held:
            homes.setdefault(quote, []).append(document.doc_id)
        chars += len(document.text)
        if held or document.doc_id in named:
            texts[document.doc_id] = documents[document.doc_id] = text
        elif chars <= kept_chars:
            documents[document.doc_id] = FoldedText(document.text)
    fingerprint = digest.hexdigest()[:16]
    return CorpusScan(
        corpus, texts, documents, homes, doc_ids, fingerprint, checksums, page_starts(corpus)
    )
