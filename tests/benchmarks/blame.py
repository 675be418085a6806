"""How often blame names a culprit planted among harmless settings. Exits 1 on a missed target.

python -m tests.benchmarks.blame
"""

import sys
from functools import cache

import numpy as np

from ragci.adapters.builtin import Bm25Index
from ragci.adapters.replies import to_retrieval
from ragci.engine.dataset import make_dataset
from ragci.explain.blame_search import Reverts, sample_size
from ragci.io.corpus import FolderCorpus, RowCorpus, file_names
from ragci.metrics.catalog import builtin_scorers
from ragci.model.golden_file import read_golden
from ragci.model.trace import Trace
from ragci.stats.resampling import clusters
from ragci.stats.rule import Paired, Rule, Verdict, compare_family
from tests.support import DATA

SAMPLES = 10
BASELINE = {"chunk_size": 800, "overlap": 0, "language": "en", "k1": 1.2, "b": 0.75, "top_k": 5}
HARMLESS = {"chunk_size": 900, "overlap": 40, "k1": 0.9, "b": 0.55, "top_k": 10}
PLANTED = [("chunk_size", 150), ("top_k", 2), ("language", "zz"), ("k1", 30), ("b", 0)]


def measure(golden, corpus):
    """One row for each blocked gate: named first, the only culprit, interval held, and calls."""
    dataset = make_dataset(read_golden(golden), corpus)
    (scorer,), groups = builtin_scorers(["recall@5"], 0.5), clusters(dataset.questions, "group")

    @cache
    def retrieved(index):
        built = Bm25Index(corpus, dict(index))
        return [built.search(question.case.question, 5) for question in dataset.questions]

    @cache
    def scored(index, top_k):
        traces = (Trace(to_retrieval(chunks[:top_k], "")) for chunks in retrieved(index))
        seen = map(dataset.observe, dataset.questions, traces)
        return np.array([scorer.score(one)["recall@5"] for one in seen], dtype=float)

    def scores(changes):
        *index, (_, top_k) = (BASELINE | changes).items()
        return scored(tuple(index), min(top_k, 5))

    for culprit, value in PLANTED:
        for seed in range(3 * SAMPLES):
            rng, rule = np.random.default_rng(seed), Rule(0.05, 0.02, 2000, seed)
            others = rng.choice([key for key in HARMLESS if key != culprit], 2 + seed % 3, False)
            changes = {key: HARMLESS[key] for key in others.tolist()} | {culprit: value}
            paired, calls = Paired(scores({}), scores(changes), groups), []
            if compare_family([paired], rule)[0].verdict != Verdict.REGRESSION:
                continue

            def reverted(keys, at, changes=changes, calls=calls):
                calls.append(len(at))
                return scores({k: v for k, v in changes.items() if k not in keys})[at]

            size = len(paired.after)
            sample = sample_size(size, len(changes), 2)
            blame = Reverts(paired, sample, reverted, rule).blame(list(changes))
            truth = (
                paired.after - scores({k: v for k, v in changes.items() if k != culprit})
            ).mean()
            (planted,) = [effect for effect in blame.settings if effect.key == culprit]
            held = planted.ci_low <= truth <= planted.ci_high
            drop = (paired.before - paired.after).mean()
            yield (
                blame.settings[0] is planted,
                blame.culprits == [culprit],
                held,
                sum(calls) / size,
                drop,
            )


def main():
    corpora = DATA / "chroma/corpora"
    sets = {
        "Chroma": (
            DATA / "chroma/golden.jsonl",
            list(FolderCorpus(corpora, file_names(corpora), print)),
        ),
        "XQuAD": (
            DATA / "xquad/en.golden.jsonl",
            list(RowCorpus(DATA / "xquad/en.corpus.jsonl")),
        ),
    }
    print("| Set | Gates | Drops | Listed first | Only culprit | Interval held | Calls, in runs |")
    met = True
    for name, files in sets.items():
        first, only, held, calls, drops = np.array(list(measure(*files))).T
        shares = " | ".join(f"{column.mean():.0%}" for column in (first, only, held))
        spent = f"{calls.mean():.2f}, at most {calls.max():.3f}"
        print(
            f"| {name} | {len(first)} | {drops.min():.2f} to {drops.max():.2f}",
            shares,
            f"{spent} |",
            sep=" | ",
            flush=True,
        )
        met &= first.mean() >= 0.95 and calls.max() < 2
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
