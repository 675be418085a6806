"""The gate's error rates on real pairs of runs. Seeded. Exits 1 where a promise is broken.

Five BM25 pipelines give ten pairs on each set. A pair's questions are reweighted so that the true
change is 0, or a drop of 5 points, and golden sets are drawn from them. Questions that are labelled
by page are drawn a whole page at a time, though the gate counts each of them.

    python -m tests.benchmarks.real_pairs [TRIALS]
"""

import csv
import sys
from itertools import combinations

import numpy as np
from msgspec.structs import replace
from scipy.optimize import brentq
from scipy.special import softmax

from ragci.adapters.builtin import Bm25Index
from ragci.config.packaged import packaged_config
from ragci.contract import Document, RetrievalTrace, Step
from ragci.engine.dataset import make_dataset
from ragci.metrics.catalog import builtin_scorers
from ragci.model.case import Case, Passage
from ragci.model.golden_file import read_golden
from ragci.model.trace import Trace
from ragci.stats.resampling import clusters
from ragci.stats.rule import Paired, Rule, compare_family
from tests.support import DATA, read_jsonl

SIZES = (25, 100, 300)
METRICS = ("recall@5", "ndcg@10")
PIPELINES = [{}, {"chunk_size": 400}, {"chunk_size": 1200}, {"overlap": 150}, {"k1": 0.6, "b": 0.3}]


def documents(path):
    rows = read_jsonl(DATA / path)
    return [Document(row.get("doc_id") or row["_id"], row["text"]) for row in rows]


def by_page(cases, corpus, size):
    """The same questions on pages of about `size` characters, each labelled with its page alone."""
    pages = [
        Document(f"{d.doc_id}/{at // size}", d.text[at : at + size])
        for d in corpus
        for at in range(0, len(d.text), size)
    ]

    def labelled(case):
        first = case.required_passages[0]
        page = Passage(f"{first.doc_id}/{(first.char_start + first.char_end) // 2 // size}")
        return replace(case, required_passages=(page,), group=None)

    return list(map(labelled, cases)), pages


def scifact():
    queries = {row["_id"]: row["text"] for row in read_jsonl(DATA / "scifact/queries.jsonl")}
    relevant = {}
    with (DATA / "scifact/qrels/test.tsv").open(encoding="utf-8") as file:
        for query, doc_id, _ in list(csv.reader(file, delimiter="\t"))[1:]:
            relevant.setdefault(query, []).append(Passage(doc_id))
    cases = [Case(id_, queries[id_], tuple(own)) for id_, own in relevant.items()]
    return cases, documents("scifact/corpus.jsonl")


def sets():
    files = sorted((DATA / "chroma/corpora").iterdir())
    corpus = [Document(file.name, file.read_text(encoding="utf-8")) for file in files]
    chroma = read_golden(DATA / "chroma/golden.jsonl"), corpus
    xquad = read_golden(DATA / "xquad/en.golden.jsonl"), documents("xquad/en.corpus.jsonl")
    yield "Chroma, passages", *chroma
    yield "XQuAD, passages", *xquad
    yield "SciFact, documents", *scifact()
    yield "Chroma, pages", *by_page(*chroma, 8000)
    yield "XQuAD, pages", *by_page(*xquad, 1500)


def scores(dataset, changes):
    index = Bm25Index(dataset.corpus, packaged_config("adapter/builtin")["index"] | changes)
    (scorer,) = builtin_scorers(METRICS, 0.5)
    for question in dataset.questions:
        trace = Trace(RetrievalTrace([Step("", index.search(question.case.question, 10))]))
        found = scorer.score(dataset.observe(question, trace))
        yield [found[metric] for metric in METRICS]


def verdicts(before, after, units, groups, true_change, n, trials):
    """Exponential tilting gives each unit the weight at which the mean change is `true_change`."""
    members = [np.flatnonzero(units == unit) for unit in np.unique(units)]
    excess = np.array([(after[at] - before[at] - true_change).sum() for at in members])
    if not excess.min() < 0 < excess.max():
        return []
    weights = softmax(brentq(lambda t: softmax(t * excess) @ excess, -200, 200) * excess)
    rng, found = np.random.default_rng(n), []
    for trial in range(trials):
        drawn = [members[unit] for unit in rng.choice(len(members), n, p=weights)]
        at = np.concatenate(drawn)[:n]
        # A unit that is drawn twice stands for two units.
        copy = np.repeat(np.arange(n), list(map(len, drawn)))[:n]
        own = np.unique(copy * len(groups) + groups[at], return_inverse=True)[1]
        paired = Paired(before[at], after[at], own, may_differ=True)
        found.append(compare_family([paired], Rule(0.05, 0.02, 1000, trial))[0].verdict)
    return found


def main(trials=100):
    print(f"| Set | Questions a unit | {' | '.join(map(str, SIZES))} | Drop passed, 25 | 100 |")
    broken = False
    for name, cases, corpus in sets():
        dataset = make_dataset(cases, corpus)
        runs = [np.array(list(scores(dataset, changes))).T for changes in PIPELINES]
        pairs = [pair for a, b in combinations(runs, 2) for pair in zip(a, b, strict=True)]
        groups = clusters(dataset.questions, "group")
        units = groups if "passages" in name else clusters(dataset.questions, "document")

        def rates(verdict, change, n, pairs=pairs, units=units, groups=groups):
            found = (verdicts(*pair, units, groups, change, n, trials) for pair in pairs)
            return [own.count(verdict) / trials for own in found if own]

        alarms = [rates("regression", 0, n) for n in SIZES]
        passed = [np.mean(rates("pass", -0.05, n)) for n in SIZES[:2]]
        cells = [f"{np.mean(own):.1%} ({max(own):.0%})" for own in alarms]
        cells += [f"{rate:.1%}" for rate in passed]
        print(f"| {name} | {len(units) / len(set(units)):.1f} | {' | '.join(cells)} |", flush=True)
        broken |= max(map(np.mean, alarms)) > 0.05 or max(passed) > 0.01
    return int(broken)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
