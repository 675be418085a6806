"""From a search space to its points."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from ragci.core.errors import InputError
from ragci.core.sweeps import Point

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
