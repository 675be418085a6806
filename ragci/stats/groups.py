"""Groups of scores that are resampled together, and the interval of their mean."""

import math
from collections.abc import Hashable, Iterable, Sequence
from statistics import NormalDist
from typing import Protocol

import numpy as np

from ragci.stats.resampling import Floats, Integers

# From this many groups, twice the highest score seen stands in for the top of the scale.
_GROUPS_TO_TRUST_THE_RANGE = 30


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
