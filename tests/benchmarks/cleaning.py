"""How many questions change their scores when BM25's chunks are cleaned, on the Chroma set and on
XQuAD, with and without offsets and a corpus.

python -m tests.benchmarks.cleaning [--sets chroma en ar zh] [--questions 100]
"""

import argparse
import time

from ragci.adapters.builtin import Bm25Index
from ragci.contract import Chunk, Document, RetrievalTrace, Step
from ragci.engine.dataset import make_dataset
from ragci.engine.scoring import Scoring
from ragci.metrics.catalog import builtin_scorers
from ragci.model.golden_file import read_golden
from ragci.model.trace import Trace
from tests.metrics.cleaning import CLEANINGS
from tests.support import DATA, read_jsonl

RANKED = [f"{name}@5" for name in ("recall", "mrr", "ndcg", "map", "precision")]
NAMES = [*RANKED, "coverage@5", "iou@5", "recall@1000chars"]
SCORING = Scoring(NAMES[0], builtin_scorers(NAMES, 0.5), 0.5)


def public_set(name):
    """The cases, the documents and their language."""
    if name == "chroma":
        files = sorted((DATA / "chroma/corpora").iterdir())
        documents = [Document(file.name, file.read_text(encoding="utf-8")) for file in files]
        return read_golden(DATA / "chroma/golden.jsonl"), documents, "en"
    rows = read_jsonl(DATA / f"xquad/{name}.corpus.jsonl")
    documents = [Document(row["doc_id"], row["text"]) for row in rows]
    return read_golden(DATA / f"xquad/{name}.golden.jsonl"), documents, name


def retrieved(cases, documents, language, size=500):
    config = {"language": language, "chunk_size": size, "overlap": 0, "k1": 1.2, "b": 0.75}
    index = Bm25Index(documents, config)
    return [index.search(case.question, 5) for case in cases]


def results(dataset, chunks, clean, offsets):
    for question, own in zip(dataset.questions, chunks, strict=True):
        asked = question.case.question
        cleaned = [
            Chunk(clean(c.text, asked), c.doc_id, *((c.char_start, c.char_end) if offsets else ()))
            for c in own
        ]
        seen = dataset.observe(question, Trace(RetrievalTrace([Step(asked, cleaned)])))
        yield from SCORING.results([seen])


def changed(before, after, names):
    return [
        old.id
        for old, new in zip(before, after, strict=True)
        if any(abs(old.scores[name] - new.scores[name]) > 1e-9 for name in names)
    ]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--sets", nargs="+", default=["chroma", "en", "ar", "zh"])
    parser.add_argument("--questions", type=int, default=10_000)
    arguments = parser.parse_args()
    print("| Set | Corpus | Offsets | Changed: by rank | by characters | Where | CPU |")
    for name in arguments.sets:
        cases, documents, language = public_set(name)
        cases = cases[:: max(1, len(cases) // arguments.questions)]
        chunks = retrieved(cases, documents, language)
        for corpus in (documents, None):
            dataset = make_dataset(cases, corpus)
            for offsets in (True, False):
                started = time.process_time()
                before = list(results(dataset, chunks, lambda text, _: text, offsets))
                ranks, others, where = 0, 0, {}
                for cleaning, clean in CLEANINGS.items():
                    after = list(results(dataset, chunks, clean, offsets))
                    ids, more = changed(before, after, RANKED), changed(before, after, NAMES)
                    ranks, others = ranks + len(ids), others + len(more)
                    where |= {cleaning: (ids[:2], len(more))} if ids or (more and corpus) else {}
                total = len(cases) * len(CLEANINGS)
                print(
                    f"| {name} | {bool(corpus)} | {offsets} | {ranks} of {total} | {others} "
                    f"| {where} | {time.process_time() - started:.1f} s |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
