"""Parts of the questions, those on one document or in one slice, and how each part scored."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from msgspec.structs import asdict

from ragci.errors import InputError, did_you_mean
from ragci.model.run import Result
from ragci.record import Record
from ragci.stats.resampling import TOLERANCE, at_least, group_numbers

if TYPE_CHECKING:
    from ragci.gate.pairing import Column

_FEWEST_WORSE = 3
_KEPT_AT_MOST = 0.5
_FALSE_ALARMS = 0.025


class Shift(Record, frozen=True):
    """One metric on some questions that both runs scored. It is described, and not tested."""

    name: str
    metric: str
    before: float
    after: float
    n: int
    better: int
    worse: int


class Collapse(Shift, frozen=True):
    """A part that lost half of its score or more, and fell clearly further than the rest."""

    kind: Literal["document", "stratum"]


def positions_by_name(names: Iterable[Iterable[str]]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for at, of_one in enumerate(names):
        for name in of_one:
            positions.setdefault(name, []).append(at)
    return positions


def slices_of(strata: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in strata.items()]


def expand_slices(wanted: Sequence[str], strata: Iterable[dict[str, str]]) -> list[str]:
    """`gate.slices` as `name=value` pairs. A bare name stands for each of its values."""
    if not wanted:
        return []
    known = sorted({(name, value) for tags in strata for name, value in tags.items()})
    expanded: list[str] = []
    for entry in wanted:
        found = [f"{name}={value}" for name, value in known if entry in (name, f"{name}={value}")]
        if not found:
            names = [f"{name}={value}" if "=" in entry else name for name, value in known]
            raise InputError(
                f"gate.slices: no question has the stratum {entry!r}.{did_you_mean(entry, names)}"
            )
        expanded += found
    return list(dict.fromkeys(expanded))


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
