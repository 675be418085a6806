"""How often an early stop disagrees with the full run, and what share of the questions it asks.

The pairs are BM25 variants on real sets. Pairs on the verdict's edge keep just so many of a real
pair's changes that the drop is one question short of `min_effect`, or one past it.

    python -m tests.benchmarks.early_stop [ORDERS]
"""

import sys
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ragci as api
from ragci.adapters.builtin import Builtin
from ragci.config.packaged import packaged_config
from ragci.gate.early_stop import Bound, looks, outcome
from ragci.stats.resampling import clusters
from ragci.stats.rule import Paired, Rule, compare_family
from tests.support import DATA, ragci

RULE = Rule(alpha=0.05, min_effect=0.02, resamples=2000, seed=0)
VARIANTS = [{}, {"k1": 1.0}, {"b": 0.6}, {"overlap": 100}, {"chunk_size": 600}, {"chunk_size": 200}]


def sets(folder):
    golden, corpus = folder / "squad.jsonl", folder / "squad.corpus.jsonl"
    source = f"golden.source={next((DATA / 'squad2').glob('*.json'))}"
    ragci("golden", "import", source, f"golden.path={golden}", f"corpus.path={corpus}")
    yield DATA / "chroma/golden.jsonl", DATA / "chroma/corpora"
    yield DATA / "xquad/en.golden.jsonl", DATA / "xquad/en.corpus.jsonl"
    yield golden, corpus


def scores_of(golden, corpus):
    usual = packaged_config("adapter/builtin")["index"] | {"top_k": 5}
    for variant in VARIANTS:
        run = api.evaluate(Builtin, golden, corpus, metrics="recall@5", config=usual | variant)
        scored = [result for result in run.results if result.scores]
        yield np.array([result.scores["recall@5"] for result in scored]), clusters(scored, "group")


def stop(changes, groups, rng):
    """Whether it blocks, or None where it runs to the end; and the share asked."""
    order, total = rng.permutation(len(changes)), len(changes)
    for asked in looks(total, 8)[:-1]:
        limit = Bound(changes[order[:asked]], total, RULE.min_effect, groups[order[:asked]])
        if found := outcome([limit], 0.05):
            return found == "block", asked / total
    return None, 1.0


def on_the_edge(changes, rng):
    order = rng.permutation(len(changes))
    past = np.argmax(np.cumsum(changes[order]) <= -RULE.min_effect * len(changes))
    for kept in (past, past + 1):
        yield np.where(np.isin(np.arange(len(changes)), order[:kept]), changes, 0)


def kind_of(changes):
    mean = changes.mean()
    if not changes.any():
        return "No change"
    return "Under 1 point" if abs(mean) < 0.01 else "A drop of over 7" if mean < -0.07 else "Others"


def main(orders=400):
    rng, worst = np.random.default_rng(0), 0
    print("| Questions | Change | Pairs | Share asked | Disagrees | Worst pair |")
    print("|--:|---|--:|--:|--:|--:|")
    with TemporaryDirectory() as folder:
        for files in sets(Path(folder)):
            runs, rows = list(scores_of(*files)), defaultdict(list)
            groups = runs[0][1]
            pairs = [after - before for (before, _), (after, _) in permutations(runs, 2)]
            named = [(kind_of(changes), changes) for changes in [0 * pairs[0], *pairs]]
            drops = [changes for changes in pairs if changes.mean() < -0.03]
            named += [("On the edge", own) for real in drops[:4] for own in on_the_edge(real, rng)]
            for name, changes in named:
                (full,) = compare_family([Paired(0 * changes, changes, groups)], RULE)
                tries = orders * (5 if name == "On the edge" else 1)
                stops = [stop(changes, groups, rng) for _ in range(tries)]
                wrong = [found not in (None, full.verdict == "regression") for found, _ in stops]
                rows[name].append((np.mean([share for _, share in stops]), np.mean(wrong)))
            for name, own in sorted(rows.items()):
                (share, wrong), most = np.mean(own, axis=0), max(rate for _, rate in own)
                rates = f"{share:.0%} | {wrong:.2%} | {most:.2%}"
                print(f"| {len(groups):,} | {name} | {len(own)} | {rates} |")
                worst = max(worst, wrong)
    return worst <= 0.01


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
