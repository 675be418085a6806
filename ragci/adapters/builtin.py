"""The built-in pipeline: BM25 over chunks of the corpus."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from ragci.adapters.extractive import extract_answer
from ragci.adapters.terms import Analyzer
from ragci.contract import Answer, Chunk, Document, RetrievalTrace
from ragci.core.errors import InputError
from ragci.text.chunking import chunk_spans

_analyzer = cache(Analyzer)


class Bm25Index:
    def __init__(self, corpus: Iterable[Document], config: dict[str, Any]) -> None:
        import bm25s

        self.analyzer = Analyzer(config["language"])
        self._spans: list[tuple[Document, int, int]] = []
        self._vocabulary: dict[str, int] = {}
        term_ids = []
        size, overlap = config["chunk_size"] and int(config["chunk_size"]), int(config["overlap"])
        for document in corpus:
            for start, end in chunk_spans(document.text, size, overlap if size else 0):
                terms = self.analyzer.terms(document.text[start:end])
                term_ids.append(
                    [self._vocabulary.setdefault(t, len(self._vocabulary)) for t in terms]
                )
                self._spans.append((document, start, end))
        if not self._vocabulary:
            raise InputError("corpus.path: its documents hold no words to index.")
        self._bm25 = bm25s.BM25(k1=config["k1"], b=config["b"])
        self._bm25.index((term_ids, dict(self._vocabulary)), show_progress=False)

    def search(self, query: str, top_k: int) -> list[Chunk]:
        known = [self._vocabulary[t] for t in self.analyzer.terms(query) if t in self._vocabulary]
        if not known:
            return []
        scores = self._bm25.get_scores_from_ids(known)
        lowest = np.partition(scores, -top_k)[-top_k] if top_k < len(scores) else 0
        best = np.flatnonzero((scores >= lowest) & (scores > 0))
        # A stable sort breaks ties by corpus order, so runs agree on every machine.
        best = best[np.argsort(-scores[best], kind="stable")][:top_k]
        chunks = []
        for at, score in zip(best.tolist(), scores[best].tolist(), strict=True):
            document, start, end = self._spans[at]
            chunks.append(Chunk(document.text[start:end], document.doc_id, start, end, score))
        return chunks


class Builtin:
    def __init__(self, write_answer: Callable[[str, list[Chunk]], Answer] | None = None) -> None:
        self._write_answer = write_answer

    def build_index(self, corpus: Iterable[Document] | None, config: dict[str, Any]) -> Bm25Index:
        if corpus is None:
            raise InputError("The built-in adapter needs documents. Set corpus.path.")
        if config["chunk_size"] is not None and config["overlap"] >= config["chunk_size"]:
            raise InputError(
                f"adapter.index.overlap ({config['overlap']}) must be less than "
                f"adapter.index.chunk_size ({config['chunk_size']})."
            )
        return Bm25Index(corpus, config)

    def retrieve(self, query: str, index: Bm25Index, config: dict[str, Any]) -> list[Chunk]:
        return index.search(query, int(config["top_k"]))

    def answer(self, query: str, trace: RetrievalTrace, config: dict[str, Any]) -> Answer:
        if config.get("answer") != "model":
            return extract_answer(query, trace.all_chunks, _analyzer(config["language"]))
        if self._write_answer is None:
            raise InputError("adapter.query.answer=model works only through the ragci command.")
        return self._write_answer(query, trace.all_chunks)
