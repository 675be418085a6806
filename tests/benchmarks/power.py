"""`power`'s predicted detection rate against the gate's own rule on simulated runs.

python -m tests.benchmarks.power
"""

import sys
from itertools import product

import numpy as np

from ragci.stats.power import Forecaster, Scatter
from ragci.stats.rule import Paired, Rule, compare_family, is_large_drop

SCATTERS = {
    "independent": ([1], Scatter(0.1, 0)),
    "no churn": ([1], Scatter(0, 0)),
    "groups of five": ([5], Scatter(0.1, 0.3)),
    "mixed groups, graded": ([1, 1, 2, 6], Scatter(0.2, 0.5, 0.5)),
}


def rates(pattern, scatter, questions, drop, trials):
    """Predicted, and simulated."""
    sizes = pattern * (questions // sum(pattern))
    groups, rng = np.repeat(range(len(sizes)), sizes), np.random.default_rng(questions)
    down, up = scatter.churn / 2 + drop / scatter.step, scatter.churn / 2
    blocked = 0
    for trial in range(trials):
        alone, together = (
            rng.choice([-1, 0, 1], n, p=[down, 1 - down - up, up])
            for n in (len(groups), len(sizes))
        )
        as_one = rng.random(len(sizes)) < scatter.correlation
        changes = scatter.step * np.where(as_one[groups], together[groups], alone)
        paired = Paired(np.maximum(-changes, 0), np.maximum(changes, 0), groups)
        verdict = compare_family([paired], Rule(0.05, 0.02, 2000, trial))[0].verdict
        blocked += verdict == "regression" or is_large_drop(changes, 0.02)
    forecaster = Forecaster(sizes, scatter, Rule(0.05, 0.02, 2000, 0))
    return forecaster.rate(drop, len(groups)), blocked / trials


if __name__ == "__main__":
    gaps = []
    for name, n, drop in product(SCATTERS, (30, 100, 300, 1000), (0.03, 0.05, 0.1, 0.2)):
        predicted, simulated = rates(*SCATTERS[name], n, drop, 1000)
        gaps.append(abs(predicted - simulated))
        print(f"| {name} | {n} | {drop} | {predicted:.1%} | {simulated:.1%} |", flush=True)
    print(f"Over {len(gaps)} settings the gap is {np.mean(gaps):.1%}, at most {max(gaps):.1%}.")
    sys.exit(int(max(gaps) > 0.05))
