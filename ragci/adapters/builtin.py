"""The built-in pipeline: BM25 over chunks of the corpus."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ragci.contract import Answer, Chunk, Document, RetrievalTrace
from ragci.errors import InputError
from ragci.text.tokens import chunk_spans, sentences, words


class Analyzer:
    def __init__(self, language: str) -> None:
        import Stemmer
        from bm25s.tokenization import Tokenizer

        code = language.lower().replace("_", "-").partition("-")[0]
        try:
            self._stemmer = Stemmer.Stemmer(code)
        except (KeyError, UnicodeError):
            if not (code.isascii() and code.isalpha() and len(code) == 2):
                raise InputError(
                    f"adapter.index.language: {language!r} is not an ISO 639-1 code, such as en."
                ) from None
            self._stemmer = None
        # Arabic glues articles and prepositions to its words, so it is stemmed in any corpus.
        self._arabic_stemmer = Stemmer.Stemmer("ar")
        try:
            stop_words = Tokenizer(stopwords=code).stopwords
        except ValueError:
            stop_words = ()
        self._terms: dict[str, str] = dict.fromkeys(stop_words, "")
        self._stemming = threading.Lock()

    def terms(self, text: str) -> list[str]:
        known = self._terms
        return [
            t for word in words(text) if (t := known[word] if word in known else self._stem(word))
        ]

    def _stem(self, word: str) -> str:
        stemmer = self._arabic_stemmer if "\u0621" <= word[0] <= "\u064a" else self._stemmer
        with self._stemming:
            term: str = stemmer.stemWord(word) if stemmer else word
        self._terms[word] = term
        return term


DECLINED = "The documents don't answer this."


def extract_answer(query: str, chunks: Sequence[Chunk], analyzer: Analyzer) -> Answer:
    wanted = set(analyzer.terms(query))
    candidates = [
        (sentence, chunk, shared)
        for chunk in chunks
        for sentence in sentences(chunk.text)
        if (shared := wanted.intersection(analyzer.terms(sentence)))
    ]
    if not candidates:
        return Answer(DECLINED, declined=True)
    # A term that most sentences have says little about which one answers.
    spread = Counter(term for _, _, shared in candidates for term in shared)
    text, chunk, _ = max(
        candidates, key=lambda s: math.fsum(math.log1p(len(candidates) / spread[t]) for t in s[2])
    )
    return Answer(text, [chunk])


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

    def retrieve(
        self, query: str, index: Bm25Index, config: dict[str, Any], history: Sequence[Any] = ()
    ) -> list[Chunk]:
        asked = [turn["content"] for turn in history if turn["role"] == "user"]
        earlier = asked[::-1][: config.get("history_turns") or 0]
        # Twice, so that the earlier questions give a subject and don't outweigh this one.
        return index.search(
            " ".join([query, query, *earlier]) if earlier else query, int(config["top_k"])
        )

    def answer(
        self, query: str, trace: RetrievalTrace, config: dict[str, Any], history: Sequence[Any] = ()
    ) -> Answer:
        if config.get("answer") != "model":
            return extract_answer(query, trace.all_chunks, _analyzer(config["language"]))
        if self._write_answer is None:
            raise InputError("adapter.query.answer=model works only through the ragci command.")
        if history and config.get("history_turns"):
            said = [f"{turn['role']}: {turn['content']}" for turn in history]
            query = "\n".join([*said[-2 * config["history_turns"] :], f"user: {query}"])
        return self._write_answer(query, trace.all_chunks)
