"""Pipelines for benchmarks, as one adapter. `adapter.index.retriever` chooses among them.

| Retriever | Method |
|---|---|
| `bm25` | The built-in pipeline's BM25 |
| `minilm` | Dense: all-MiniLM-L6-v2, about 25 chunks a second |
| `static` | Dense and cheap: the IDF-weighted mean of that model's vectors for single tokens |
| `hybrid`, `hybrid_minilm` | Reciprocal rank fusion of `bm25` with `static`, or with `minilm` |
| `reranked`, `reranked_minilm` | A hybrid's first 30, reordered by MaxSim over static vectors |

    ragci run adapter=python adapter.file=tests/benchmarks/pipelines.py \
        +adapter.index.retriever=hybrid

Embeddings are cached by text, in the folder that BENCHMARK_EMBEDDINGS names.
"""

import os
import re
import tempfile
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from ragci.adapters.builtin import Bm25Index
from ragci.contract import Chunk, Document
from ragci.text.tokens import chunk_spans

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

MODEL = "Xenova/all-MiniLM-L6-v2"
RETRIEVERS = ("bm25", "static", "hybrid", "reranked", "minilm", "hybrid_minilm", "reranked_minilm")
DEFAULTS = {"retriever": "bm25", "chunk_size": 800, "overlap": 0, "clean": False, "top_k": 10}
CANDIDATES, FUSION_CONSTANT = 30, 60


@cache
def _store():
    import diskcache

    default = Path(tempfile.gettempdir(), "ragci-embeddings")
    return diskcache.Cache(os.environ.get("BENCHMARK_EMBEDDINGS", str(default)))


@cache
def _tokenizer():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.truncation = tokenizer.padding = None
    return tokenizer.compile()


@cache
def _session():
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    weights = hf_hub_download(MODEL, "onnx/model.onnx")
    return onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])


def _unit(vectors):
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def _encode(rows):
    """Mean-pooled vectors for rows of token ids of one length, each put between CLS and SEP."""
    ids = np.array([[101, *row, 102] for row in rows], dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    return _session().run(None, inputs)[0].mean(axis=1)


@lru_cache(maxsize=100_000)
def tokens(text):
    return np.array(_tokenizer().encode(text).ids[1:-1], dtype=np.int64)


def embed(text):
    """The unit vector that all-MiniLM-L6-v2 gives the first 256 tokens of a text."""
    if (vector := _store().get(("text", text))) is None:
        vector = _store()["text", text] = _unit(_encode([tokens(text)[:254]])[0])
    return vector


@cache
def token_vectors():
    """The model's centred vector for each token by itself, as in Model2Vec."""
    if (table := _store().get("tokens")) is None:
        batches = np.array_split(np.arange(30_522)[:, None], 120)
        table = np.concatenate([_encode(batch) for batch in batches])
        table = _store()["tokens"] = _unit(table - table.mean(axis=0))
    return table


def cleaned(text):
    """What a typical loader leaves: lower case, no markup or links, and single spaces."""
    text = re.sub(r"</?[A-Za-z][^<>]{0,200}>|https?://\S+|[#*_`|=\[\]]", " ", text)
    return " ".join(text.lower().split())


class Index:
    """With `clean`, chunks hold cleaned text and have no offsets."""

    def __init__(self, corpus, config):
        self.retriever = config["retriever"]
        if self.retriever not in RETRIEVERS:
            raise ValueError(f"retriever must be one of {', '.join(RETRIEVERS)}")
        self.chunks = []
        for document in corpus:
            text = cleaned(document.text) if config["clean"] else document.text
            for span in chunk_spans(text, config["chunk_size"], config["overlap"]):
                offsets = () if config["clean"] else span
                self.chunks.append(Chunk(text[slice(*span)], document.doc_id, *offsets))
        texts = [chunk.text for chunk in self.chunks]
        if self.retriever not in ("static", "minilm"):
            settings = {"language": "en", "chunk_size": None, "overlap": 0, "k1": 1.5, "b": 0.75}
            numbered = [Document(str(at), text) for at, text in enumerate(texts)]
            self.bm25 = Bm25Index(numbered, settings)
        if self.retriever != "bm25":
            distinct = np.concatenate([np.unique(tokens(text)) for text in texts])
            holding = np.bincount(distinct, minlength=30_522)
            self.idf = np.log1p(len(texts) / (1 + holding)).astype(np.float32)
            self.embed = embed if self.retriever.endswith("minilm") else self._static
            self.vectors = np.array([self.embed(text) for text in texts])

    def search(self, query, top_k):
        if self.retriever == "bm25":
            best = self._lexical(query, top_k)
        elif self.retriever in ("static", "minilm"):
            best = self._dense(query, top_k)
        else:
            best = self._fused(query, max(top_k, CANDIDATES))
        if self.retriever.startswith("reranked"):
            best.sort(key=lambda at: -self._max_sim(query, self.chunks[at].text))
        return [self.chunks[at] for at in best[:top_k]]

    def _static(self, text):
        return _unit(self.idf[tokens(text)] @ token_vectors()[tokens(text)])

    def _lexical(self, query, top_k):
        return [int(chunk.doc_id) for chunk in self.bm25.search(query, top_k)]

    def _dense(self, query, top_k):
        return np.argsort(-(self.vectors @ self.embed(query)), kind="stable")[:top_k].tolist()

    def _fused(self, query, top_k):
        scores = {}
        for ranking in (self._lexical(query, top_k), self._dense(query, top_k)):
            for rank, at in enumerate(ranking, 1):
                scores[at] = scores.get(at, 0) + 1 / (FUSION_CONSTANT + rank)
        return sorted(scores, key=lambda at: -scores[at])[:top_k]

    def _max_sim(self, query, text):
        similarity = token_vectors()[tokens(query)] @ token_vectors()[tokens(text)].T
        return float(self.idf[tokens(query)] @ similarity.max(axis=1, initial=0))


class Retriever:
    """`config` may hold any key of DEFAULTS."""

    independent_indexes = True

    def build_index(self, corpus, config):
        return Index(corpus, DEFAULTS | config)

    def retrieve(self, query, index, config):
        return index.search(query, config.get("top_k", DEFAULTS["top_k"]))
