"""How often the gate blocks noise, how often it blocks a real drop, and how often a run's
interval holds the true mean. Seeded. Exits 1 where a promise is broken.

    python -m tests.benchmarks.gate_rates [TRIALS]
"""

import math
import sys
from collections import Counter

import numpy as np

from ragci.stats.resampling import share_interval
from ragci.stats.rule import Paired, Rule, compare_family

SIZES = (10, 20, 50, 100, 300, 1000)
ALPHA = 0.05


def binary(rng, n):
    """Each question has its own chance, the same in both runs."""
    chance = rng.beta(2, 0.7, n)
    return [Paired(*(rng.random((2, n)) < chance).astype(float))]


def continuous(rng, n):
    level = rng.beta(3, 2, n)
    return [Paired(*np.clip(level + rng.normal(0, 0.15, (2, n)), 0, 1))]


def grouped(rng, n):
    """A group's questions share a chance in each run, with a correlation of 0.3."""
    groups = np.arange(n) // (5 if n >= 50 else 2)
    spread = 1 / 0.3 - 1
    chance = rng.beta(0.7 * spread, 0.3 * spread, (2, groups[-1] + 1))[:, groups]
    return [Paired(*(rng.random((2, n)) < chance).astype(float), groups)]


def ten_metrics(rng, n):
    """Independent metrics are the hardest case for the family correction."""
    return [binary(rng, n)[0] for _ in range(10)]


def verdicts(make, n, trials, min_effect):
    rng, seen = np.random.default_rng([n, *make.__name__.encode()]), Counter()
    for trial in range(trials):
        found = compare_family(make(rng, n), Rule(ALPHA, min_effect, 10_000, trial))
        blocked = any(c.gated and c.verdict == "regression" for c in found)
        seen["regression" if blocked else str(found[0].verdict)] += 1 / trials
    return seen


def dropping(drop, changing=0.15):
    def draw(rng, n):
        worse, better = (changing + drop) / 2, (changing - drop) / 2
        kind = rng.choice(4, n, p=[worse, better, 0.7, 0.3 - changing])
        before, after = (np.isin(kind, hits).astype(float) for hits in ((0, 2), (1, 2)))
        return [Paired(before, after, may_differ=True)]

    return draw


def coverage(draw, mean, n, trials):
    rng = np.random.default_rng(n)
    intervals = [share_interval(*draw(rng, n)) for _ in range(trials)]
    return np.mean([low <= mean <= high for low, high in intervals])


def in_groups(rng, n):
    paired = grouped(rng, n)[0]
    return paired.before, paired.groups


def table(title, rows):
    print(f"\n| {title} | {' | '.join(f'{n:,}' for n in SIZES)} |\n|---|{'--:|' * len(SIZES)}")
    shown = {}
    for name, rate in rows.items():
        shown[name] = {n: rate(n) for n in SIZES}
        print(f"| {name} | {' | '.join(f'{r:.1%}' for r in shown[name].values())} |", flush=True)
    return shown


def main(trials=2000):
    def blocked(make, min_effect=0.02):
        return lambda n: verdicts(make, n, trials, min_effect)["regression"]

    def holding(draw, mean):
        return lambda n: coverage(draw, mean, n, trials)

    # With no smallest effect, only the test stands between noise and a block.
    noise = {make.__name__: blocked(make, 0) for make in (binary, continuous, grouped, ten_metrics)}
    false_alarms = table("False alarms, min_effect=0", noise)
    drops = {f"{d:.0%} drop": blocked(dropping(d)) for d in (0.03, 0.05, 0.08, 0.12)}
    detection = table("Blocked", drops)
    table(
        "Inconclusive",
        {"no drop": lambda n: verdicts(dropping(0), n, trials, 0.02)["inconclusive"]},
    )
    table(
        "Interval holds the mean",
        {
            "binary, 0.95": holding(lambda rng, n: [(rng.random(n) < 0.95) * 1.0], 0.95),
            "continuous": holding(lambda rng, n: [rng.beta(3, 2, n)], 0.6),
            "small values": holding(lambda rng, n: [rng.beta(1, 19, n)], 0.05),
            "grouped": holding(in_groups, 0.7),
        },
    )
    highest = max(rate for row in false_alarms.values() for rate in row.values())
    allowed = ALPHA + 2 * math.sqrt(ALPHA * (1 - ALPHA) / trials)
    return int(highest > allowed or detection["8% drop"][300] < 0.9)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
