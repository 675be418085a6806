"""Groups of scores, the interval of their mean, and the bootstrap and sign-flip test over them.

Most questions don't change and the rest change by a few distinct amounts. So both resampling
methods draw how often each distinct value occurs where that is cheaper than drawing each group.
Memory stays bounded.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from statistics import NormalDist
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]

TOLERANCE = 1e-9
EXACT_UP_TO = 20
_CELLS_A_BATCH = 500_000
# One binomial draw costs about as much as this many uniform ones.
_BINOMIAL_COST = 12

# From this many groups, twice the highest score seen stands in for the top of the scale.
_GROUPS_TO_TRUST_THE_RANGE = 30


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


class Grouped(Protocol):
    """A question, or its result."""

    @property
    def group(self) -> str | None: ...

    @property
    def documents(self) -> Sequence[str]: ...


def group_numbers(labels: Iterable[Hashable]) -> Integers:
    """A number for each label. None is a group of one."""
    numbers: dict[Hashable, int] = {}
    keys = (object() if label is None else label for label in labels)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def joined_by(links: Sequence[Iterable[Hashable]]) -> Integers:
    """A number for each item, equal for items that share a link, directly or through others."""
    parent = list(range(len(links)))

    def root(item: int) -> int:
        while parent[item] != item:
            parent[item] = parent[parent[item]]
            item = parent[item]
        return item

    first_with: dict[Hashable, int] = {}
    for item, item_links in enumerate(links):
        for link in item_links:
            parent[root(item)] = root(first_with.setdefault(link, item))
    return np.array([root(item) for item in range(len(links))], dtype=np.int64)


def group_totals(values: Floats, groups: Integers | None) -> tuple[Floats, Floats]:
    """Each group's sum and size."""
    if groups is None:
        return values, np.ones(len(values))
    sizes = np.bincount(groups).astype(np.float64)
    return np.bincount(groups, values).astype(np.float64)[sizes > 0], sizes[sizes > 0]


def standard_error(sums: Floats, sizes: Floats) -> float:
    """Of the mean over all items, where only whole groups are independent."""
    if len(sums) < 2:
        return 0.0
    residuals = sums - sizes * sums.sum() / sizes.sum()
    return float(np.sqrt((residuals**2).sum() * len(sums) / (len(sums) - 1)) / sizes.sum())


def clusters(results: Sequence[Grouped], cluster: str) -> Integers:
    """A number for each result, by `stats.cluster`."""
    if cluster == "group":
        return group_numbers(result.group for result in results)
    return joined_by([[*r.documents, *([(r.group,)] if r.group else [])] for r in results])


def share_interval(
    scores: Floats, groups: Integers | None = None, alpha: float = 0.05
) -> tuple[float, float]:
    """Wilson's interval for scores from 0 to 1, with an effective sample size.

    Pseudo-scores at both ends of the scale keep it from collapsing when all scores are alike.
    For independent scores of 0 and 1 it is exactly Wilson's.
    """
    z = NormalDist().inv_cdf(1 - alpha / 2)
    sums, sizes = group_totals(scores, groups)
    top = 1.0
    if len(sums) >= _GROUPS_TO_TRUST_THE_RANGE and scores.max() > 0:
        top = min(1.0, 2 * float(scores.max()))
    scores, sums = scores / top, sums / top
    pseudo = z * z / 2
    centre = (scores.sum() + pseudo) / (len(scores) + 2 * pseudo)
    ends = pseudo * (centre**2 + (1 - centre) ** 2)
    typical_size = (sizes**2).sum() / sizes.sum()
    alone = ((scores - centre) ** 2).sum() + ends
    together = ((sums - sizes * centre) ** 2).sum() + ends * typical_size
    variance = max(alone, together) / (len(scores) + 2 * pseudo)
    low, high = _wilson(float(scores.mean()), len(scores) * centre * (1 - centre) / variance, z)
    return low * top, high * top


def amount_interval(
    amounts: Floats, groups: Integers | None = None, alpha: float = 0.05
) -> tuple[float, float] | None:
    """Student's interval for amounts such as latency; None for a single group."""
    from scipy.special import stdtrit

    sums, sizes = group_totals(amounts, groups)
    if len(sums) < 2:
        return None
    mean = float(amounts.mean())
    reach = float(stdtrit(len(sums) - 1, 1 - alpha / 2)) * standard_error(sums, sizes)
    return max(mean - reach, 0.0 if np.all(amounts >= 0) else -math.inf), mean + reach


def _wilson(mean: float, n: float, z: float) -> tuple[float, float]:
    centre = (mean + z * z / (2 * n)) / (1 + z * z / n)
    reach = z * math.sqrt(max(0.0, mean * (1 - mean)) / n + z * z / (4 * n * n)) / (1 + z * z / n)
    return float(max(0.0, min(mean, centre - reach))), float(min(1.0, max(mean, centre + reach)))
