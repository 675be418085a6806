"""Successive halving: the order of the questions, and which points go on to the next rung."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Generic, TypeVar

import numpy as np

from ragci.stats.resampling import Floats, Integers, group_totals, standard_error
from ragci.sweep.records import Rung

_Point = TypeVar("_Point")
FEWEST_QUESTIONS = 5
"""A budget may shorten the first rung down to this."""
# With fewer groups than this, their spread says too little to cut on.
_FEWEST_GROUPS = 5
# A last rung that would add less than this share is not worth its own round of jobs.
_STRETCH = 1.25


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


def margin_of(gaps: Floats, groups: Integers) -> float:
    """Two standard errors. The floor is for points that agree on a few questions by chance."""
    return 2 * math.hypot(standard_error(*group_totals(gaps, groups)), 1 / len(gaps))


@dataclass(frozen=True)
class Policy:
    name: str
    first_rung: int
    eta: int
    tolerance: float
    """`guarded` drops a point once it is unlikely to beat the leader by this much."""

    def rung_ends(self, groups: Integers) -> list[int]:
        """How many questions have been asked after each rung. No rung splits a group."""
        whole = group_ends(groups)
        ends = {len(groups)}
        size = self.first_rung
        while self.name != "grid" and size * _STRETCH < len(groups):
            ends.add(int(whole[np.searchsorted(whole, size)]))
            size *= 2 if self.name == "guarded" else self.eta
        return sorted(ends)

    def keeps(self, gains: Floats, groups: Integers, questions: int) -> list[bool]:
        """For each row of `gains`, the best first, on the first of the search's `questions`."""
        if self.name != "guarded":
            # Two stay to the end, so that the winner has a rival.
            return [row < max(2, len(gains) / self.eta) for row in range(len(gains))]
        if len(group_ends(groups)) < _FEWEST_GROUPS:
            return [True] * len(gains)
        # The questions already asked are certain, so only the share that is left adds doubt.
        doubt = math.sqrt(1 - len(groups) / questions)
        hopes = [gaps.mean() + doubt * margin_of(gaps, groups) for gaps in gains[1:] - gains[0]]
        return [True, *(hope >= self.tolerance for hope in hopes)]


class Race(Generic[_Point]):
    """Chooses what to ask next. `groups` has a number for each question, in the order of asking."""

    def __init__(self, policy: Policy, groups: Integers, budget: float = math.inf) -> None:
        self._policy, self._groups, self._calls_left = policy, groups, budget
        self.ends = policy.rung_ends(groups)
        self.entrants: dict[int, list[_Point]] = defaultdict(list)
        """By the number of questions at which their rung ends."""
        self._cut_by_budget: Counter[int] = Counter()

    def run(
        self,
        ask: Callable[[list[_Point], int], dict[_Point, Floats]],
        points: list[_Point],
        champion: _Point | None = None,
    ) -> _Point | None:
        """The best point, or None if all failed.

        `ask` gives the gains of the points that didn't fail on so many questions, in the order that
        settles a tie. A `champion` won an earlier heat, so it costs no call and is never dropped.
        """
        dropped: list[tuple[list[_Point], int]] = []
        alive = points if champion is None else [champion, *points]
        done = 0
        while True:
            room, stop = self._affordable(len(alive), done)
            if stop <= done:
                return alive[0]
            self.entrants[stop] += [point for point in alive[:room] if point != champion]
            self._cut_by_budget[stop] += len(alive) - room
            self._calls_left -= room * (stop - done)
            dropped.append((alive[room:], done))
            gains = ask(alive[:room], stop)
            done = stop
            # Where all that were left have failed, those that were dropped last get their turn.
            while not gains and dropped:
                alive, done = dropped.pop()
                gains = ask(alive, done) if alive else {}
            if not gains:
                return None
            ranked = sorted(gains, key=lambda point: -gains[point].mean().round(12))
            rows = np.array([gains[point] for point in ranked])
            keeps = self._policy.keeps(rows, self._groups[:done], len(self._groups))
            kept = {*compress(ranked, keeps), champion}
            dropped.append(([point for point in ranked if point not in kept], done))
            alive = [point for point in ranked if point in kept]

    def rungs(self) -> list[Rung]:
        """Those of all heats, added up by where they end."""
        sizes = {end: len(points) for end, points in self.entrants.items()}
        return [
            Rung(sizes[end], end, sizes[end] * (end - start), self._cut_by_budget[end])
            for start, end in pairwise([0, *sorted(sizes)])
        ]

    def _affordable(self, alive: int, done: int) -> tuple[int, int]:
        """How many points the next rung takes, and where it ends."""
        left, last = self._calls_left, self.ends[-1]
        end = next((end for end in self.ends if end > done), done)
        if alive * (last - done) <= left:
            return alive, end
        # Half of what is left is saved for the later rungs.
        share = int(left if end == last else left // 2)
        if not done:
            return alive, min(end, max(share // alive, FEWEST_QUESTIONS))
        room = min(alive, max(2, share // (end - done)))
        return room, min(end, done + int(left) // room)
