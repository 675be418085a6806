"""One metric on a part of the questions: those on one document, or in one slice."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from msgspec.structs import asdict

from ragci.gate.records import Collapse, Shift
from ragci.model.run import Result
from ragci.stats.resampling import TOLERANCE, at_least, group_numbers

if TYPE_CHECKING:
    from ragci.gate.pairing import Column

_FEWEST_WORSE = 3
_KEPT_AT_MOST = 0.5
_FALSE_ALARMS = 0.025


def shift_of(column: "Column", name: str, positions: Sequence[int]) -> Shift | None:
    at = np.asarray(positions, dtype=int)
    if not len(at := at[~np.isnan(column.gains[at])]):
        return None
    gains = column.gains[at]
    means = float(column.before[at].mean()), float(column.after[at].mean())
    better, worse = int((gains > TOLERANCE).sum()), int((gains < -TOLERANCE).sum())
    return Shift(name, column.metric.name, *means, len(at), better, worse)


def collapsed_parts(
    column: "Column",
    results: Sequence[Result],
    documents: Mapping[str, Sequence[int]],
    slices: Mapping[str, Sequence[int]],
) -> Iterator[Collapse]:
    """Parts that lost half of their score, and more than chance explains (Fisher's exact test)."""
    is_worse = column.gains < -TOLERANCE
    if is_worse.sum() < _FEWEST_WORSE:
        return
    could_fall = ~np.isnan(column.gains) & (column.before > TOLERANCE)
    # Questions on one passage fall together, so they count once.
    units = group_numbers(result.group if result.shares_passage else None for result in results)
    all_worse, all_could = len(set(units[is_worse])), len(set(units[could_fall]))
    kinds: dict[Literal["document", "stratum"], Mapping[str, Sequence[int]]]
    kinds = {"document": documents, "stratum": slices}
    for kind, parts in kinds.items():
        candidates = {name: list(at) for name, at in parts.items() if len(at) >= _FEWEST_WORSE}
        for name, at in candidates.items():
            worse = len(set(units[at][is_worse[at]]))
            shift = shift_of(column, name, at) if worse >= _FEWEST_WORSE else None
            if shift and shift.after <= _KEPT_AT_MOST * shift.before + TOLERANCE:
                could = len(set(units[at][could_fall[at]]))
                if at_least(worse, could, all_worse, all_could) * len(candidates) <= _FALSE_ALARMS:
                    yield Collapse(**asdict(shift), kind=kind)
