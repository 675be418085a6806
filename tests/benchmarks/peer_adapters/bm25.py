"""BM25 over the folder in $BENCHMARK_CORPUS, written so that both tools can run it."""

import math
import os
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from ragci.contract import Chunk, ParamSpec, RetrievalTrace, Step, adapter

WORD = re.compile(r"\w+")


@adapter(
    index_time_params=[
        ParamSpec(name="chunk_size", values=[800, 200, 400, 1600]),
        ParamSpec(name="overlap", values=[0, 50, 100]),
    ],
    query_time_params=[ParamSpec(name="top_k", values=[10, 3, 5])],
    primary_metric="recall@10",
)
class Bm25:
    def build_index(self, corpus, config):
        size, overlap = config.get("chunk_size", 800), config.get("overlap", 0)
        chunks, lengths, postings = [], [], defaultdict(list)
        for path in sorted(Path(os.environ["BENCHMARK_CORPUS"]).iterdir()):
            text = path.read_text(encoding="utf-8")
            for start in range(0, len(text), size - overlap):
                piece = text[start : start + size]
                words = WORD.findall(piece.lower())
                for word, count in Counter(words).items():
                    postings[word].append((len(chunks), count))
                chunks.append((path.name, start, piece))
                lengths.append(len(words))
        return chunks, 1.2 * (0.25 + 0.75 * np.array(lengths) / np.mean(lengths)), postings, {}

    def retrieve(self, query, index, config):
        chunks, norms, postings, weighted = index
        scores = np.zeros(len(chunks))
        for word in WORD.findall(query.lower()):
            if word not in weighted and word in postings:
                at, counts = np.array(postings[word]).T
                rarity = math.log(1 + (len(chunks) - len(at) + 0.5) / (len(at) + 0.5))
                weighted[word] = at, rarity * counts / (counts + norms[at])
            if word in weighted:
                scores[weighted[word][0]] += weighted[word][1]
        best = [chunks[at] for at in np.argsort(-scores, kind="stable")[: config["top_k"]]]
        found = [
            Chunk(text=text, doc_id=name, char_start=start, char_end=start + len(text))
            for name, start, text in best
        ]
        return RetrievalTrace(steps=[Step(query=query, chunks=found)])
