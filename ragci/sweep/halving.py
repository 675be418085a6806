"""Successive halving: the order of the questions, the policies that cut points, and the loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol, TypeAlias

import numpy as np

from ragci.config.settings import SweepSettings
from ragci.stats.resampling import Floats, Integers
from ragci.sweep.records import Rung

STANDARD_ERRORS = 2
# With fewer groups than this, their spread says too little to cut on.
_FEWEST_GROUPS = 5


def shuffled(groups: Integers, strata: Sequence[Mapping[str, str]], seed: int) -> list[int]:
    """A random order in which groups stay together, and every prefix has each stratum's share."""
    members: dict[int, list[int]] = defaultdict(list)
    for at, group in enumerate(groups.tolist()):
        members[group].append(at)
    # A stratum with nearly as many values as groups is an id, and would undo the others' balance.
    names = [
        name
        for name in sorted({name for tags in strata for name in tags})
        if 2 * len({tags.get(name) for tags in strata}) <= len(members)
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


Ask: TypeAlias = Callable[[list[int], int], tuple[list[int], Floats]]
"""Evaluates each configuration on the first `count` questions, skipping those already scored.

Returns those that didn't fail, in the order that settles a tie, and a row of gains for each.
"""
FEWEST_QUESTIONS = 5
"""A budget may shorten the first rung down to this."""
# A last rung that would add less than this share is not worth its own round of jobs.
_STRETCH = 1.25


@dataclass(frozen=True)
class Search:
    rungs: list[Rung]
    entrants: list[list[int]]
    """The configurations in each rung."""
    winner: int | None
    """None where every configuration failed."""


def halve(
    ask: Ask,
    points: list[int],
    groups: Integers,
    policy: Policy,
    budget: int | None = None,
    keep: int | None = None,
) -> Search:
    """`groups` has a number for each question, in the order of asking. `keep` is never dropped."""
    ends, left = rung_ends(groups, policy), math.inf if budget is None else budget
    rungs: list[Rung] = []
    entrants: list[list[int]] = []
    dropped: list[tuple[list[int], int]] = []
    alive, done = points, 0
    while alive:
        room, stop = _affordable(len(alive), done, ends, left)
        if stop <= done:
            return Search(rungs, entrants, alive[0])
        rungs.append(Rung(room, stop, room * (stop - done), len(alive) - room))
        entrants.append(alive[:room])
        dropped.append((alive[room:], done))
        left, done = left - rungs[-1].evaluations, stop
        alive, gains = ask(alive[:room], done)
        # Where all that were left have failed, those that were dropped last get their turn.
        while not alive and dropped:
            alive, done = dropped.pop()
            if alive:
                alive, gains = ask(alive, done)
        if alive:
            order = np.argsort(-gains.mean(axis=1).round(12), kind="stable")
            kept = set(policy.survivors(gains[order], groups[:done], len(groups)))
            ranked = [alive[row] for row in order]
            kept |= {row for row, point in enumerate(ranked) if point == keep}
            dropped.append(([p for row, p in enumerate(ranked) if row not in kept], done))
            alive = [point for row, point in enumerate(ranked) if row in kept]
    return Search(rungs, entrants, None)


def halve_by_index(
    ask: Ask, indexes: Iterable[list[int]], groups: Integers, policy: Policy
) -> Search:
    """Finish with each index's points before the next is built, so that each is built once.

    They race against the best point so far, which has a score for every question and so costs no
    call. The rungs of all these races are added up by where they end.
    """
    best: int | None = None
    entrants: dict[int, list[int]] = {}
    for points in indexes:
        race = halve(ask, points if best is None else [best, *points], groups, policy, keep=best)
        for rung, entered in zip(race.rungs, race.entrants, strict=True):
            entrants.setdefault(rung.questions, []).extend(p for p in entered if p != best)
        best = race.winner
    ends = sorted(entrants)
    rungs = [
        Rung(len(entrants[end]), end, len(entrants[end]) * (end - start))
        for start, end in pairwise([0, *ends])
    ]
    return Search(rungs, [entrants[end] for end in ends], best)


def rung_ends(groups: Integers, policy: Policy) -> list[int]:
    whole, ends, size = group_ends(groups), {len(groups)}, policy.first_rung
    while size * _STRETCH < len(groups):
        ends.add(int(whole[np.searchsorted(whole, size)]))
        size *= policy.growth
    return sorted(ends)


def planned_rungs(
    points: int, groups: Integers, policy: Policy, budget: int | None, decisive: bool
) -> list[Rung]:
    """The fewest rungs that a sweep can take if `decisive`, and otherwise the most."""

    def ask(alive: list[int], stop: int) -> tuple[list[int], Floats]:
        if decisive:
            return alive, -np.outer(alive, np.ones(stop))
        # Large gaps that cancel out leave the most doubt.
        noise = np.random.default_rng(0).normal(0, 1e3, stop)
        return alive, np.outer(alive, noise - noise.mean())

    return halve(ask, list(range(points)), groups, policy, budget).rungs


def _affordable(alive: int, done: int, ends: list[int], left: float) -> tuple[int, int]:
    """How many configurations the next rung takes, and where it ends."""
    end = next((end for end in ends if end > done), done)
    if alive * (ends[-1] - done) <= left:
        return alive, end
    # Half of what is left is saved for the later rungs.
    share = int(left if end == ends[-1] else left // 2)
    if not done:
        return alive, min(end, max(share // alive, FEWEST_QUESTIONS))
    room = min(alive, max(2, share // (end - done)))
    return room, min(end, done + int(left) // room)
