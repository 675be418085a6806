"""Which configurations go on to the next rung. A policy sees only numbers."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ragci.core.settings.sweep import SweepSettings
from ragci.stats.resampling import Floats, Integers
from ragci.sweep.order import group_ends

STANDARD_ERRORS = 2
# With fewer groups than this, their spread says too little to cut on.
_FEWEST_GROUPS = 5


class Policy(Protocol):
    @property
    def first_rung(self) -> float: ...

    @property
    def growth(self) -> int: ...

    def survivors(self, gains: Floats, groups: Integers, questions: int) -> list[int]:
        """Rows of `gains`, which has one a configuration, best first, and higher is better.

        Its columns are the first of the search's `questions`.
        """


@dataclass(frozen=True)
class Guarded:
    """Drops a configuration once it is unlikely to beat the leader by `tolerance`."""

    first_rung: float
    tolerance: float
    growth: int = 2

    def survivors(self, gains: Floats, groups: Integers, questions: int) -> list[int]:
        if len(group_ends(groups)) < _FEWEST_GROUPS:
            return list(range(len(gains)))
        gaps = gains - gains[0]
        # The questions already asked are certain, so only the share that is left adds doubt.
        doubt = standard_errors(gaps, groups) * math.sqrt(1 - len(groups) / questions)
        hopeful = gaps.mean(axis=1) + STANDARD_ERRORS * doubt >= self.tolerance
        return [0, *(np.flatnonzero(hopeful[1:]) + 1).tolist()]


@dataclass(frozen=True)
class Classic:
    """Keeps the best 1/growth, and two to the end, so that the winner has a rival."""

    first_rung: float
    growth: int

    def survivors(self, gains: Floats, groups: Integers, questions: int) -> list[int]:
        return list(range(min(len(gains), max(2, math.ceil(len(gains) / self.growth)))))


def policy_of(settings: SweepSettings, min_effect: float) -> Policy:
    if settings.policy == "guarded":
        return Guarded(settings.first_rung, min_effect / 2)
    if settings.policy == "classic":
        return Classic(settings.first_rung, settings.eta)
    # The full grid is one rung with every question.
    return Classic(math.inf, settings.eta)


def standard_errors(gaps: Floats, groups: Integers) -> Floats:
    """Of each row's mean, where a group's columns stand together.

    The 1/m keeps two configurations that agree on a few questions from looking certainly equal.
    """
    asked, ends = len(groups), group_ends(groups)
    centred = gaps - gaps.mean(axis=1, keepdims=True)
    residuals = np.add.reduceat(centred, np.append(0, ends[:-1]), axis=1)
    variance = (residuals**2).sum(axis=1) / asked * len(ends) / max(1, len(ends) - 1)
    return np.asarray(np.sqrt((variance + 1 / asked) / asked))
