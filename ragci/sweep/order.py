"""The points of a search space, and the order in which they are asked their questions."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from ragci.errors import InputError
from ragci.stats.resampling import Integers
from ragci.sweep.records import Point


def shuffled(groups: Integers, strata: Sequence[Mapping[str, str]], seed: int) -> list[int]:
    """A random order in which groups stay together, and every prefix has each stratum's share."""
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


MOST_POINTS = 5_000


def grid(space: Mapping[str, Sequence[Any]]) -> list[Point]:
    if math.prod(map(len, space.values())) > MOST_POINTS:
        sizes = " x ".join(
            f"{'over ' if len(values) > MOST_POINTS else ''}{min(len(values), MOST_POINTS):,} {key}"
            for key, values in space.items()
        )
        raise InputError(
            f"A sweep may have {MOST_POINTS:,} configurations, and this one has {sizes}. "
            "Take coarser steps, then sweep again around the winner."
        )
    return [dict(zip(space, values, strict=True)) for values in product(*space.values())]


def why_invalid(parameters: Mapping[str, Any]) -> str | None:
    """Checked for every adapter, because a chunker given this may never return."""
    size = parameters.get("chunk_size")
    for name in ("overlap", "chunk_overlap"):
        overlap = parameters.get(name)
        if (
            isinstance(size, int | float)
            and isinstance(overlap, int | float)
            and overlap >= size > 0
        ):
            return f"{name} ({overlap}) must be less than chunk_size ({size})"
    return None
