"""Groups of scores that are resampled together."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol

import numpy as np

from ragci.stats.resampling import Floats, Integers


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
    for item, own in enumerate(links):
        for link in own:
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
