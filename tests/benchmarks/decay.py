"""How often the origin catches slow decay, and how often it blocks harmless merges.

Scores are real: recall@5 of BM25 variants on Chroma's 472 questions. A history is twenty merges,
each of them recorded. Exits 1 on a missed target.

python -m tests.benchmarks.decay [HISTORIES]
"""

import sys
from dataclasses import replace
from itertools import islice

import numpy as np

from ragci.adapters.builtin import Bm25Index
from ragci.adapters.replies import to_retrieval
from ragci.config.compose import Composer
from ragci.engine.dataset import make_dataset
from ragci.gate.baseline import with_origin
from ragci.gate.pairing import Pairing
from ragci.io.corpus import FolderCorpus, file_names
from ragci.io.files import Root
from ragci.metrics.catalog import builtin_scorers
from ragci.model.golden_file import read_golden
from ragci.model.run import Result, Run, RunInfo
from ragci.model.trace import Trace
from ragci.stats.resampling import TOLERANCE, clusters
from ragci.stats.rule import Paired, Rule, Verdict, compare_family
from tests.support import DATA

MERGES, STEP = 20, 0.005
START = {"chunk_size": 800, "overlap": 0, "language": "en", "k1": 1.2, "b": 0.75}
WORSE = [{"chunk_size": 300}, {"chunk_size": 200}, {"chunk_size": 250, "overlap": 50}]
ALIKE = [{}, {"k1": 0.9}, {"b": 0.55}, {"overlap": 40}, {"chunk_size": 850}, {"chunk_size": 900}]
SETTINGS, NAME = Composer(Root(), [], project={}).checked({}).settings, "recall@5"
GATE = SETTINGS.gate
(SCORER,) = builtin_scorers([NAME], 0.5)


def real_scores(dataset, changes):
    index = Bm25Index(dataset.corpus, START | changes)
    traces = (Trace(to_retrieval(index.search(q.case.question, 5), "")) for q in dataset.questions)
    seen = map(dataset.observe, dataset.questions, traces)
    return np.array([SCORER.score(one)[NAME] for one in seen], dtype=float)


def harmless(rng, alike, groups, share):
    """Each merge gives a share of the groups the scores of a random variant, as at the start."""
    size = groups.max() + 1
    variant = rng.integers(len(alike), size=size)
    for _ in range(MERGES + 1):
        yield alike[variant[groups], np.arange(len(groups))]
        variant = np.where(rng.random(size) < share, rng.integers(len(alike), size=size), variant)


def decaying(rng, alike, worse, groups, share):
    """On top of that, groups move to a worse pipeline at random, with its gains and its losses."""
    scores, order = worse[rng.integers(len(worse))], rng.permutation(groups.max() + 1)
    lost = np.cumsum(np.bincount(groups, alike.mean(0) - scores)[order]) / len(groups)
    assert lost[-1] >= MERGES * STEP
    for merge, others in enumerate(harmless(rng, alike, groups, share)):
        moved = order[: np.argmax(lost >= merge * STEP) + 1] if merge else []
        yield np.where(np.isin(groups, moved), scores, others)


def blocks(history, groups, checked):
    """For each blocked merge, its number and whether only the origin blocked it.

    It applies the gate's test to the bare scores, which is ten times quicker than whole runs. Where
    it is `checked`, each step must agree with what `ragci baseline` does.
    """
    origin = last = next(history)
    for merge, scores in enumerate(history, 1):
        step = verdict(last, scores, groups, GATE.alpha)
        since = verdict(origin, scores, groups, GATE.alpha / 10)
        falls = (scores - last).mean() < -TOLERANCE
        is_blocked = step == Verdict.REGRESSION or (falls and since == Verdict.REGRESSION)
        resets = is_blocked or since == Verdict.IMPROVED
        if checked:
            runs = recorded(last, origin, groups), recorded(scores, scores, groups)
            assert bool(with_origin(Pairing(*runs, SETTINGS))[1]) == resets
        if is_blocked:
            yield merge, step != Verdict.REGRESSION
        origin, last = scores if resets else origin, scores


def verdict(before, after, groups, alpha):
    if abs((after - before).mean()) < GATE.min_effect - TOLERANCE:
        return None
    rule = replace(Rule.of(SETTINGS), alpha=alpha)
    return compare_family([Paired(before, after, groups)], rule)[0].verdict


def recorded(scores, origin, groups):
    rows = enumerate(zip(scores.tolist(), origin.tolist(), groups, strict=True))
    results = [
        Result(str(at), "", group=str(group), scores={NAME: score}, origin={NAME: first})
        for at, (score, first, group) in rows
    ]
    return Run(RunInfo("", "", NAME, SCORER.metrics, {}, {}, {}), results)


def main(histories=500):
    folder = DATA / "chroma/corpora"
    corpus = FolderCorpus(folder, file_names(folder), print)
    dataset = make_dataset(read_golden(DATA / "chroma/golden.jsonl"), corpus)
    groups = clusters(dataset.questions, "group")
    alike, worse = (np.array([real_scores(dataset, c) for c in own]) for own in (ALIKE, WORSE))
    print("Means:", alike.mean(1).round(3), worse.mean(1).round(3))
    is_met = True
    for share in (0.2, 1):
        caught, alarms = [], []
        for seed in range(histories):
            rng, checked = np.random.default_rng(seed), seed < 2
            found = blocks(decaying(rng, alike, worse, groups, share), groups, checked)
            caught += [merge for merge, _ in islice(found, 1)]
            alarms.append([*blocks(harmless(rng, alike, groups, share), groups, checked)])
        by_origin = sum(any(only for _, only in own) for own in alarms)
        print(
            f"{share:.0%} of groups drawn again each merge, {histories} histories. "
            f"Decay: {len(caught)} caught, at merge {np.median(caught):g} (median). "
            f"Harmless: {by_origin} blocked by the origin, {sum(map(bool, alarms))} in all.",
            flush=True,
        )
        is_met &= len(caught) >= 0.99 * histories and by_origin <= 0.05 * histories
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
