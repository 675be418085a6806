from pathlib import Path

import pytest

from tests.support import DATA, needs_data, ragci, write

pytestmark = needs_data
NO_OFFSETS = """
from ragci import Chunk
from ragci.adapters.builtin import Bm25Index

class Rag:
    def build_index(self, corpus, config):
        return Bm25Index(corpus, {"chunk_size": 500, "overlap": 0, "k1": 1.2, "b": 0.75} | config)

    def retrieve(self, query, index, config):
        return [Chunk(chunk.text, chunk.doc_id) for chunk in index.search(query, 10)]
"""


def xquad(language):
    return [f"{part}.path={DATA}/xquad/{language}.{part}.jsonl" for part in ("golden", "corpus")]


@pytest.mark.slow
def test_the_gate_on_the_chroma_set():
    chroma = [f"golden.path={DATA}/chroma/golden.jsonl", f"corpus.path={DATA}/chroma/corpora"]
    assert ragci("baseline", *chroma, "adapter.index.chunk_size=800").code == 0
    assert Path(".ragci/baseline.json").stat().st_size <= 750 * 472
    assert ragci("gate", *chroma).code == 0
    blocked = ragci("gate", *chroma, "adapter.index.chunk_size=200")
    assert blocked.code == 1
    assert ragci("gate", *xquad("en")).code == 2


@pytest.mark.parametrize("language", ["en", "ar", "zh"])
@pytest.mark.slow
def test_xquad_with_and_without_offsets(language):
    keys = [*xquad(language), f"adapter.index.language={language}", "format=json"]
    builtin = ragci("run", *keys, "adapter.index.chunk_size=500").json["metrics"]
    bare = ragci("run", *keys, f"adapter.file={write('rag.py', NO_OFFSETS)}").json["metrics"]
    assert builtin["recall@5"]["mean"] >= 0.9
    del builtin["latency_ms"], bare["latency_ms"]
    assert bare == builtin
