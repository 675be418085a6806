"""How close a sweep comes to the full grid's best, for what share of its calls, and how often it
confirms a winner among equals, or a cheaper point that is worse.
Exits 1 where a target is missed.

    python -m tests.benchmarks.sweep_policy [grids] [equals] [cheaper]
"""

import sys
from contextlib import chdir
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ragci.adapters.builtin import Bm25Index
from ragci.config.packaged import packaged_config
from ragci.contract import RetrievalTrace, Step
from ragci.engine.dataset import make_dataset
from ragci.engine.scoring import strata_of
from ragci.io.corpus import FolderCorpus, RowCorpus, file_names
from ragci.metrics.catalog import builtin_scorers
from ragci.model.golden_file import read_golden
from ragci.model.trace import Trace
from ragci.stats.resampling import clusters
from ragci.sweep.halving import Policy, Race, shuffled
from tests.support import DATA, numbered_cases, ragci, write, write_jsonl

SEEDS = 300
SETS = {
    "Chroma": (DATA / "chroma/golden.jsonl", DATA / "chroma/corpora"),
    "XQuAD": (DATA / "xquad/en.golden.jsonl", DATA / "xquad/en.corpus.jsonl"),
}
INDEXES = {"chunk_size": [200, 400, 600, 800, 1200, 1600], "overlap": [0, 50, 100, 150]}
TOP_K = {"recall@5": [1, 3, 5], "coverage@2000chars": [3, 5, 10]}
POLICIES = {"guarded": "guarded", "by index": "guarded", "classic": "classic"}
EQUAL = """
import random
def retrieve(query, index, config):
    hit = random.Random(f"{query} {config}").random() < 0.6
    return [{"doc_id": f"d{query.split()[1]}" if hit else "other", "text": "text"}]
"""
# With fewer than 10 chunks, each question is lost with the chance `loss`.
LOSSY = """
import random
def retrieve(query, index, config):
    draw = random.Random(f"{query} {config['salt']}").random()
    hit = draw < 0.8 - config["loss"] * (config["top_k"] < 10)
    first = {"doc_id": f"d{query.split()[1]}" if hit else "other", "text": "text"}
    return [first, *({"doc_id": f"x{n}", "text": "text"} for n in range(config["top_k"] - 1))]
"""


def full_grid(golden, corpus):
    """The questions, and for each metric a row of scores for each of its 72 points."""
    documents = FolderCorpus(corpus, file_names(corpus), print) if corpus.is_dir() else None
    dataset = make_dataset(read_golden(golden), documents or RowCorpus(corpus))
    questions = sorted(dataset.questions, key=lambda question: question.case.id)
    (scorer,), rows = builtin_scorers(TOP_K, 0.5), {metric: [] for metric in TOP_K}
    for values in product(*INDEXES.values()):
        config = packaged_config("adapter/builtin")["index"] | dict(
            zip(INDEXES, values, strict=True)
        )
        index = Bm25Index(dataset.corpus, config)
        found = [index.search(question.case.question, 10) for question in questions]
        for metric, top_k in ((metric, k) for metric, ks in TOP_K.items() for k in ks):
            traces = (Trace(RetrievalTrace([Step("", chunks[:top_k])])) for chunks in found)
            seen = map(dataset.observe, questions, traces)
            rows[metric].append([scorer.score(one)[metric] for one in seen])
    return questions, {metric: np.array(own) for metric, own in rows.items()}


def replayed(questions, scores, name, seed):
    """The sweep's own loop on known scores: the winner's gap to the best, and the calls' share."""
    groups = clusters(questions, "group")
    order = shuffled(groups, [strata_of(question.case) for question in questions], seed)
    asked = scores[:, order]
    race, winner = Race(Policy(POLICIES[name], 32, 3, 0.01), groups[order]), None
    heats = [list(range(72))]
    if name == "by index":
        heats = np.random.default_rng(seed).permutation(np.arange(72).reshape(24, 3)).tolist()
    for heat in heats:
        winner = race.run(lambda alive, n: {at: asked[at, :n] for at in alive}, heat, winner)
    means = scores.mean(axis=1)
    calls = sum(rung.evaluations for rung in race.rungs())
    return means.max() - means[winner], calls / scores.size


def real_sweep(golden, corpus, metric):
    space = {f"adapter.index.{name}": values for name, values in INDEXES.items()}
    space["adapter.query.top_k"] = TOP_K[metric]
    arguments = [f"{key}={','.join(map(str, values))}" for key, values in space.items()]
    paths = f"golden.path={golden}", f"corpus.path={corpus}"
    done = ragci("-m", *arguments, *paths, f"--metric={metric}", "sweep.holdout=0", "format=json")
    return done.json


def grids():
    print("| Set, metric | Policy | Within 0.02 | Calls | Seed 0 for real |\n|---|---|--:|--:|---|")
    met = True
    for name, files in SETS.items():
        questions, by_metric = full_grid(*files)
        for (metric, scores), policy in product(by_metric.items(), POLICIES):
            runs = [replayed(questions, scores, policy, seed) for seed in range(SEEDS)]
            gaps, shares = np.array(runs).T
            close, check = (gaps <= 0.02).mean(), ""
            if policy == "guarded":
                real = real_sweep(*files, metric)
                share = real["evaluations"] / real["grid_evaluations"]
                check = f"{share:.1%} (replayed {shares[0]:.1%}), {real['index_builds']} builds"
                met &= close >= 0.95 and shares.mean() <= 0.3 and real["index_builds"] == 24
            print(f"| {name}, {metric} | {policy} | {close:.1%} | {shares.mean():.1%} | {check} |")
    return met


def equals(seeds=200):
    write_jsonl("tests/golden.jsonl", numbered_cases(300))
    write("rag.py", EQUAL)
    sweep = "-m", "adapter.file=rag.py", "+adapter.query.kind=range(12)", "format=json"
    confirmed = {0.3: 0, 0: 0}
    for seed, holdout in product(range(seeds), confirmed):
        if holdout or seed < 20:
            own = f"+adapter.query.salt={seed}", f"seed={seed}", f"sweep.holdout={holdout}"
            write("ragci.yaml", "adapter: {file: rag.py, query: {kind: 0}}")
            confirmed[holdout] += ragci(*sweep, *own).json["confirmed"]
    print(f"12 equal configurations: confirmed in {confirmed[0.3]} of {seeds} seeds.")
    print(f"With no holdout: in {confirmed[0]} of 20.")
    return confirmed[0.3] <= 0.05 * seeds and not confirmed[0]


def cheaper(seeds=40):
    write_jsonl("tests/golden.jsonl", numbered_cases(400))
    write("rag.py", LOSSY)
    sweep = "-m", "adapter.query.top_k=2,10", "runner.concurrency=1", "format=json"
    adopted = {0: 0, 0.03: 0}
    for seed, loss in product(range(seeds), adopted):
        if loss or seed < 5:
            write("ragci.yaml", f"adapter: {{file: rag.py, query: {{salt: {seed}, loss: {loss}}}}}")
            adopted[loss] += ragci(*sweep, f"seed={seed}").json["confirmed"]
    print(f"A cheaper point that is 3 points worse: adopted in {adopted[0.03]} of {seeds} seeds.")
    print(f"One that is as good: in {adopted[0]} of 5.")
    return adopted[0.03] <= 0.05 * seeds and adopted[0] == 5


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(Path(folder)):
        results = [globals()[name]() for name in sys.argv[1:] or ("grids", "equals", "cheaper")]
    sys.exit(not all(results))
