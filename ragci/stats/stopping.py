"""When a gate may stop asking: once the outcome of the full run is nearly certain."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ragci.stats.resampling import Floats, Integers

# A little under the 1% that is promised, which leaves room for the rules that have no proof.
WRONG_AT_MOST = 0.008
LOOKS = 50


class Limit(NamedTuple):
    """One way in which the full run could block: its mean change falling to `-margin`."""

    changes: Floats
    """Of the questions asked so far, in their random order; each from -1 to 1."""
    total: int
    margin: float
    groups: Integers
    may_block: bool = True
    """False where only the full run can tell that it is missed."""


def looks(total: int, concurrency: int) -> list[int]:
    """After how many questions to look. A batch is large enough to keep the workers busy."""
    step = max(math.ceil(total / LOOKS), concurrency)
    return [*range(step, total, step), total]


def outcome(limits: Sequence[Limit], max_missing: float) -> Literal["pass", "block"] | None:
    """None while it is in doubt. No question may have failed so far."""
    if any(limit.may_block and has_fallen(limit) for limit in limits):
        return "block"
    # Had the full run too many failures to be trusted, one would have shown by now.
    unseen = (1 - max_missing) ** min(len(limit.changes) for limit in limits)
    # Passing needs every limit, so the chance of a wrong pass is no more than for one.
    cleared = unseen <= WRONG_AT_MOST and all(
        wealth(limit) >= 1 / WRONG_AT_MOST for limit in limits
    )
    return "pass" if cleared else None


def wealth(limit: Limit) -> float:
    """A betting martingale for sampling without replacement, against a drop of `margin` or more.

    Where there is such a drop, Ville's inequality lets it ever reach 1/a with a chance of a.
    """
    changes, number = limit.changes, np.arange(1, len(limit.changes) + 1)
    sums, squares = (np.cumsum(own) - own for own in (changes, changes**2))
    left = np.clip((-limit.margin * limit.total - sums) / (limit.total - number + 1), -0.999, 0.999)
    bets = np.clip(-left * number / (squares + 0.01), 0, 0.9)
    return float(np.exp(min(50, np.log1p(bets * (changes - left) / (1 + left)).sum())))


def has_fallen(limit: Limit) -> bool:
    """Whether the drop is beyond the margin, and spread over enough groups to be significant."""
    asked, total = len(limit.changes), float(limit.changes.sum())
    if not asked:
        return False
    scatter = float((limit.changes**2).sum()) - total**2 / asked + 2
    error = math.sqrt(scatter * (1 - asked / limit.total)) / asked
    by_group = math.sqrt((np.bincount(limit.groups, limit.changes) ** 2).sum())
    return total / asked + 3 * error < -limit.margin and total < -3.5 * by_group
