"""How often probes catch one lost document, and how often they block a sound change.

    python -m tests.benchmarks.probes [RETRIEVER ...]

A sound change is any ordered pair of pipelines that index the whole corpus. They differ in
retriever, chunk size, cleaning, ids and top_k. A lost document is filtered out of the results.
"""

import json
import random
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

from ragci.adapters.pipeline import Pipeline
from ragci.contract import Chunk
from ragci.engine.evaluator import Configuration, Evaluator
from ragci.engine.loading import load_dataset, load_scoring
from ragci.engine.probes import probe
from ragci.engine.project import Project
from ragci.gate.rules import compare_reach
from ragci.io.files import Root
from ragci.report.console import QuietConsole
from tests.benchmarks.pipelines import Retriever
from tests.support import DATA, read_jsonl, write_jsonl

INDEXES = [
    {"chunk_size": 400},
    {"chunk_size": 1600, "overlap": 200},
    {"chunk_size": 800, "clean": True},
]
FOOTER = "\n\nCopyright Example Ltd. All rights reserved. Was this page helpful? Tell us below."


def corpora():
    def rows(name):
        found = read_jsonl(DATA / name)
        return [{"doc_id": r.get("doc_id") or r["_id"], "text": r["text"]} for r in found]

    abstracts = rows("scifact/corpus.jsonl")[:100]
    yield "SciFact, 100 abstracts", abstracts
    yield "Cranfield, 100 abstracts", rows("cranfield/corpus.jsonl")[:100]
    yield "XQuAD, 48 articles", rows("xquad/en.corpus.jsonl")
    files = sorted((DATA / "chroma/corpora").iterdir())
    yield "Chroma, 5 long files", [{"doc_id": f.name, "text": f.read_text("utf-8")} for f in files]
    pages = [row | {"text": row["text"] + FOOTER} for row in rows("mtrag/corpus.jsonl")]
    yield "MTRAG, 100 passages with a footer", random.Random(0).sample(pages, 100)
    yield "100 pages from one template", [*map(product_page, range(100))]
    yield "1,500 pages from one template", [*map(product_page, range(1500))]


def product_page(number):
    pick = random.Random(number).choice
    name = f"{pick(['Drill', 'Saw', 'Sander', 'Mixer'])} {pick('XYZ')}{100 + 7 * number}"
    text = (
        f"The {name} weighs {pick(range(2, 9))} kg and needs {pick([110, 230])} volts. "
        f"Rent the {name} for {pick(range(10, 60))} euros a day. Return it clean and dry. "
        "A deposit is due when you collect it."
    )
    return {"doc_id": f"tools/{number}.md", "text": text + FOOTER}


class Variant:
    """One built pipeline, which can lose a document or leave its ids out."""

    def __init__(self, search, top_k, has_ids=True, lost=None):
        self.search, self.top_k, self.has_ids, self.lost = search, top_k, has_ids, lost
        self.calls = 0

    def retrieve(self, query, index, config):
        self.calls += 1
        chunks = [c for c in self.search(query) if c.doc_id != self.lost][: self.top_k]
        return chunks if self.has_ids else [Chunk(chunk.text) for chunk in chunks]


def measure(documents, retrievers):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        write_jsonl(Path(folder, "corpus.jsonl"), documents)
        write_jsonl(Path(folder, "tests/golden.jsonl"), [{"id": "q", "question": "Why?"}])
        arguments = ["corpus.path=corpus.jsonl", "runner.concurrency=1"]
        given = Root(Path(folder)), arguments, QuietConsole(), cleanup
        project = Project.open(*given)
        dataset, scoring = load_dataset(project), load_scoring(project)

        def probed(variant):
            configuration = Configuration(project, Pipeline(variant), dataset, scoring)
            probes = probe(Evaluator(project.settings.runner), configuration)
            return SimpleNamespace(probes=probes, documents=None, calls=variant.calls)

        def blocks(baseline, run):
            return any(f.severity == "block" for f in compare_reach(baseline, run, 0.05))

        sound, caught = {}, {}
        for retriever in retrievers:
            for at, settings in enumerate(INDEXES):
                index = Retriever().build_index(dataset.corpus, settings | {"retriever": retriever})
                search = cache(lambda query, index=index: index.search(query, 30))
                for top_k in (3, 10):
                    has_ids = (at, top_k) != (2, 10)
                    sound[retriever, at, top_k] = probed(Variant(search, top_k, has_ids))
                if at == 2:
                    baseline = sound[retriever, at, 3]
                    doc_ids = list({part.doc_id: None for part in baseline.probes})
                    caught[retriever] = [
                        blocks(baseline, probed(Variant(search, 3, lost=doc_id)))
                        for doc_id in (doc_ids if len(doc_ids) <= 100 else doc_ids[::15])
                    ]
    pairs = list(permutations(sound, 2))
    parts = sum(len(run.probes) for run in sound.values())
    return {
        "caught": {name: f"{sum(found)}/{len(found)}" for name, found in caught.items()},
        "blocked": f"{sum(blocks(sound[a], sound[b]) for a, b in pairs)}/{len(pairs)}",
        "calls a part": round(sum(run.calls for run in sound.values()) / parts, 3),
    }


if __name__ == "__main__":
    for name, documents in corpora():
        figures = measure(documents, sys.argv[1:] or ["bm25", "static", "hybrid"])
        print(name, json.dumps(figures), flush=True)
