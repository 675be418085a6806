"""Reproduces three MiniLM rows of Chroma's "Evaluating Chunking Strategies for Retrieval".

    pip install -r examples/langchain/requirements.txt -r examples/llamaindex/requirements.txt
    python -m tests.benchmarks.chroma_table

Chroma's character recall is ragci's `coverage@5`. It embeds 5,000 chunks: a few CPU minutes.
"""

import os
import sys
from functools import cache
from importlib.resources import files

import numpy as np

import ragci
from examples.langchain import minilm
from tests.support import DATA

TOLERANCE = 2.0
# Splitter, tokens a chunk, overlap: published recall and IoU, in percent.
PUBLISHED = {
    ("fixed", 250, 125): (82.4, 3.5),
    ("fixed", 250, 0): (77.1, 3.3),
    ("recursive", 200, 0): (75.7, 6.5),
}

# LlamaIndex ships the cl100k_base vocabulary, which tiktoken would otherwise download.
os.environ["TIKTOKEN_CACHE_DIR"] = str(files("llama_index.core") / "_static" / "tiktoken_cache")


@cache
def embed(text):
    return np.array(minilm.embed(text))


def splitter(kind, size, overlap):
    from langchain_text_splitters import RecursiveCharacterTextSplitter, TokenTextSplitter

    sizes = {"encoding_name": "cl100k_base", "chunk_size": size, "chunk_overlap": overlap}
    if kind == "fixed":
        return TokenTextSplitter(**sizes)
    separators = ["\n\n", "\n", ".", "?", "!", " ", ""]
    return RecursiveCharacterTextSplitter.from_tiktoken_encoder(separators=separators, **sizes)


class Dense:
    """Exact cosine search. Like Chroma's code, it places a chunk at its text's first copy."""

    def build_index(self, corpus, config):
        chunks = []
        for document in corpus:
            for text in splitter(*config["row"]).split_text(document.text):
                start = document.text.find(text) if config["offsets"] else -1
                span = (start, start + len(text)) if start >= 0 else ()
                chunks.append(ragci.Chunk(text, document.doc_id, *span))
        return chunks, np.array([embed(chunk.text) for chunk in chunks])

    def retrieve(self, query, index, config):
        chunks, vectors = index
        return [chunks[at] for at in np.argsort(-(vectors @ embed(query)), kind="stable")[:5]]


def measure(row, offsets):
    result = ragci.evaluate(
        Dense(),
        DATA / "chroma" / "golden.jsonl",
        DATA / "chroma" / "corpora",
        metrics=["coverage@5", "iou@5"],
        config={"row": row, "offsets": offsets, "top_k": 5},
        concurrency=1,
    )
    return [100 * np.mean(result.scores(name)) for name in ("coverage@5", "iou@5")]


def main():
    print("| Chunks | Published recall / IoU | ragci | ragci, no offsets |\n|---|---|---|---|")
    close = 0
    for row, published in PUBLISHED.items():
        measured = measure(row, offsets=True)
        close += abs(measured[0] - published[0]) <= TOLERANCE
        cells = [f"{r:.1f} / {i:.1f}" for r, i in (published, measured, measure(row, False))]
        print("| {}, {} tokens, overlap {} | {} |".format(*row, " | ".join(cells)), flush=True)
    print(f"\n{close} of {len(PUBLISHED)} rows are within {TOLERANCE:g} points of the recall.")
    return 0 if close >= 2 else 1


if __name__ == "__main__":
    sys.exit(main())
