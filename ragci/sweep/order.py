"""The order in which a sweep asks its questions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ragci.stats.resampling import Integers


def shuffled(groups: Integers, strata: Sequence[Mapping[str, str]], seed: int) -> list[int]:
    """Positions, such that groups stay together and every prefix has each stratum's share."""
    members: dict[int, list[int]] = defaultdict(list)
    for at, group in enumerate(groups.tolist()):
        members[group].append(at)
    # A stratum with nearly as many values as groups is an id, and would undo the others' balance.
    names = [
        name
        for name in sorted({name for own in strata for name in own})
        if 2 * len({own.get(name) for own in strata}) <= len(members)
    ]
    cells: dict[tuple[str | None, ...], list[list[int]]] = defaultdict(list)
    for group in members.values():
        cells[tuple(strata[group[0]].get(name) for name in names)].append(group)
    rng = np.random.default_rng([seed, 2])
    placed: list[tuple[float, list[int]]] = []
    for cell in cells.values():
        # Each cell's groups are spread evenly over the whole order, from a random start.
        places = (rng.permutation(len(cell)) + rng.random()) / len(cell)
        placed += zip(places.tolist(), cell, strict=True)
    return [at for _, group in sorted(placed) for at in group]


def group_ends(groups: Integers) -> Integers:
    """The length of each prefix that splits no group."""
    return np.append(np.flatnonzero(np.diff(groups)) + 1, len(groups))


def search_size(groups: Integers, held_out: float) -> int:
    """How many questions the search gets, where at most `held_out` are kept from it."""
    ends = group_ends(groups)
    return int(ends[np.searchsorted(ends, len(groups) - held_out - 1e-9)])
