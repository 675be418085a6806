"""One pass over a corpus that keeps only what a golden set needs of it."""

import hashlib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ragci.contract import Document
from ragci.golden.search import QuoteSearch
from ragci.io.corpus import page_starts
from ragci.model.case import Case, Passage
from ragci.text.folding import FoldedText


@dataclass(frozen=True)
class CorpusScan:
    texts: dict[str, FoldedText]
    """The documents that hold a passage."""
    homes: dict[str, list[str]]
    """For a passage with no `doc_id`, by its text: the documents in which it occurs."""
    doc_ids: list[str]
    fingerprint: str
    checksums: list[int]
    """Of each document, in the order of `doc_ids`."""
    page_starts: Mapping[str, list[int]]
    """For each PDF."""


def scan_corpus(corpus: Iterable[Document], cases: Sequence[Case]) -> CorpusScan:
    return scan_for(corpus, [passage for case in cases for passage in case.required_passages])


def scan_for(corpus: Iterable[Document], passages: Sequence[Passage]) -> CorpusScan:
    named = {passage.doc_id for passage in passages}
    homeless = [p.text for p in passages if p.doc_id is None and p.text]
    search = QuoteSearch(homeless)
    texts: dict[str, FoldedText] = {}
    homes: dict[str, list[str]] = {}
    doc_ids, checksums, digest = [], [], hashlib.sha256()
    for document in corpus:
        doc_ids.append(document.doc_id)
        digest.update(content := f"{document.doc_id}\0{document.text}\0".encode(errors="replace"))
        checksums.append(zlib.crc32(content))
        text = FoldedText(document.text)
        held = search.held_by(text.folded) if homeless else ()
        for quote in held:
            homes.setdefault(quote, []).append(document.doc_id)
        if held or document.doc_id in named:
            texts[document.doc_id] = text
    return CorpusScan(
        texts, homes, doc_ids, digest.hexdigest()[:16], checksums, page_starts(corpus)
    )
