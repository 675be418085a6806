"""The bootstrap and the sign-flip test, over groups, in bounded memory.

Most questions don't change and the rest change by a few distinct amounts. So both methods draw
how often each distinct value occurs where that is cheaper than drawing each group.
"""

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]

TOLERANCE = 1e-9
EXACT_UP_TO = 20
_CELLS_A_BATCH = 500_000
# One binomial draw costs about as much as this many uniform ones.
_BINOMIAL_COST = 12


def bootstrap_interval(
    sums: Floats, sizes: Floats, alpha: float, resamples: int, rng: np.random.Generator
) -> tuple[float, float]:
    """The percentile interval of a mean, from each group's sum and size."""
    groups = len(sums)
    # One complex number holds both, so one pass sorts, draws and adds them.
    kinds, counts = np.unique(sums + 1j * sizes, return_counts=True)
    if len(kinds) * _BINOMIAL_COST < groups:
        totals = [
            (rng.multinomial(groups, counts / groups, batch) * kinds).sum(axis=1)
            for batch in _batches(resamples, len(kinds))
        ]
    else:
        ordered = np.repeat(kinds, counts)
        totals = [
            ordered.take(rng.integers(groups, size=(batch, groups))).sum(axis=1)
            for batch in _batches(resamples, groups)
        ]
    drawn = np.concatenate(totals)
    means = np.sort(drawn.real / drawn.imag)
    tail = int(alpha / 2 * (resamples - 1))
    return float(means[tail]), float(means[-1 - tail])


def sign_flip_test(sums: Floats, resamples: int, rng: np.random.Generator) -> tuple[float, float]:
    """One-sided p-values for a total this low, and this high, if each group's sign were random.

    Exact where few groups changed. Otherwise Monte Carlo, counting the observed signs as one
    more draw, so that p is never 0.
    """
    changed = sums[np.abs(sums) > TOLERANCE]
    amounts, counts = np.unique(np.abs(changed), return_counts=True)
    observed = changed.sum()
    if len(changed) <= EXACT_UP_TO:
        totals, weights = _every_total(amounts, counts)
    else:
        totals = np.append(_random_totals(amounts, counts, resamples, rng), observed)
        weights = np.ones(len(totals))
    slack = TOLERANCE * max(1.0, float(amounts @ counts) / 1000)
    low, high = weights[totals <= observed + slack], weights[totals >= observed - slack]
    return float(low.sum() / weights.sum()), float(high.sum() / weights.sum())


def holm(p_values: list[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    adjusted, highest = list(p_values), 0.0
    for step, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - step) * p_values[at])
        adjusted[at] = min(1.0, highest)
    return adjusted


def _every_total(amounts: Floats, counts: Integers) -> tuple[Floats, Floats]:
    totals, weights = np.zeros(1), np.ones(1)
    for amount, count in zip(amounts.tolist(), counts.tolist(), strict=True):
        totals = np.add.outer(amount * np.arange(-count, count + 1, 2), totals).ravel()
        weights = np.outer([math.comb(count, up) for up in range(count + 1)], weights).ravel()
    return totals, weights


def _random_totals(
    amounts: Floats, counts: Integers, resamples: int, rng: np.random.Generator
) -> Floats:
    groups = int(counts.sum())
    if len(amounts) * _BINOMIAL_COST < groups:
        upward = [
            rng.binomial(counts, 0.5, (batch, len(amounts))) @ amounts
            for batch in _batches(resamples, len(amounts))
        ]
    else:
        each = np.repeat(amounts, counts)
        upward = [
            rng.integers(0, 2, (batch, groups), dtype=bool) @ each
            for batch in _batches(resamples, groups)
        ]
    return np.asarray(2 * np.concatenate(upward) - amounts @ counts)


def _batches(resamples: int, width: int) -> Iterator[int]:
    size = max(1, _CELLS_A_BATCH // width)
    return (min(size, resamples - done) for done in range(0, resamples, size))


def at_least(hits: int, drawn: int, marked: int, total: int) -> float:
    """The hypergeometric upper tail. Importing SciPy for it would slow every gate down."""

    def log_choose(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    ways = log_choose(total, drawn)
    return sum(
        math.exp(log_choose(marked, k) + log_choose(total - marked, drawn - k) - ways)
        for k in range(max(hits, drawn - total + marked), min(drawn, marked) + 1)
    )
