"""What trials buy for a pipeline that varies: BM25 on XQuAD, with words dropped from each query.

python -m tests.benchmarks.repeats
"""

import random

import numpy as np

import ragci
from ragci.adapters.builtin import Builtin
from ragci.config.packaged import packaged_config
from tests.support import DATA

QUESTIONS, POOL, SIMULATIONS = 62, 24, 1000


class Rewriting(Builtin):
    def __init__(self, dropped):
        super().__init__()
        self.dropped, self.rng = dropped, random.Random(0)

    def retrieve(self, query, index, config):
        kept = [word for word in query.split() if self.rng.random() >= self.dropped]
        return index.search(" ".join(kept), 5)


def chances(dropped):
    """How often each question's passage is found."""
    files = DATA / "xquad/en.golden.jsonl", DATA / "xquad/en.corpus.jsonl"
    config = packaged_config("adapter/builtin")["index"]
    keys = {"metrics": "hit@5", "config": config, "repeats": POOL, "concurrency": 1}
    return np.array(ragci.evaluate(Rewriting(dropped), *files, **keys).scores("hit@5"))


def blocked(before, after, trials, questions, rng):
    def once():
        chosen = rng.choice(len(before), questions, replace=False)
        means = (rng.binomial(trials, side[chosen]) / trials for side in (before, after))
        return ragci.compare(*means).verdict == "regression"

    return np.mean([once() for _ in range(SIMULATIONS)])


if __name__ == "__main__":
    rng, usual, worse = np.random.default_rng(0), chances(0.3), chances(0.45)
    print(f"The true drop is {usual.mean() - worse.mean():.3f}.\n")
    print("| Questions | Trials | The drop is blocked | No change is blocked |\n|--:|--:|--:|--:|")
    for size, trials in ((1, 1), (1, 4), (4, 1)):
        rates = [blocked(usual, own, trials, size * QUESTIONS, rng) for own in (worse, usual)]
        print(f"| {size * QUESTIONS} | {trials} | {rates[0]:.0%} | {rates[1]:.1%} |")
