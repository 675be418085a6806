"""Statistical power: how often the gate would block a drop of a given size.

It simulates how many groups move by each amount, and works out the gate's two tests on each outcome
from their characteristic functions, so the time doesn't grow with the number of questions.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ragci.record import Record
from ragci.stats.resampling import TOLERANCE, Floats, Integers, group_totals
from ragci.stats.rule import Rule, is_large_loss
from ragci.text.wording import count, number


class Scatter(Record, frozen=True):
    """How questions move when the pipeline changes, apart from the drop itself."""

    churn: float
    """The share of questions whose gains and losses cancel."""
    correlation: float
    """How often a group's questions change as one."""
    step: float = 1.0
    """How far a question moves when it does: 1 from hit to miss, less for a graded score."""


_Value = TypeVar("_Value")
ASSUMED = Scatter(churn=0.1, correlation=0.3)
"""Until two runs have shown how a change moves the questions."""
_ROUND_NUMBERS = sorted({digits * 10**zeros for digits in range(1, 101) for zeros in range(6)})
# A loss of so many standard deviations is significant without a test.
_CLEAR = 4
_TRIALS, _FREQUENCIES = 2000, 64
_FEWEST_CHANGED = 5


def never_blocks(groups: Sequence[str | None], rule: Rule) -> list[str]:
    """Warnings from each question's group: too few of them, or many questions on one passage."""
    sizes, fewest = Counter(filter(None, groups)), rule.fewest_groups()
    if (independent := len(sizes) + groups.count(None)) < fewest:
        joined = f" ({len(groups):,} in all, but those on one passage or in one group count as one)"
        return [
            f"The gate can never block: it has {count(independent, 'independent question')}"
            f"{joined if sizes else ''}, and it takes {fewest}. Add questions on other passages."
        ]
    # The name of a group that ragci made itself starts with ~.
    on_one_passage = Counter({name: size for name, size in sizes.items() if name[0] == "~"})
    return [
        f"{size:,} questions, such as {name[1:]}, share one passage and count as one, so losing "
        "that passage alone can never block."
        for name, size in on_one_passage.most_common(1)
        if size >= max(fewest, len(groups) / 20)
    ]


def too_little_to_lose(
    name: str, scores: Sequence[float], groups: Sequence[int], rule: Rule
) -> list[str]:
    """A warning where even a pipeline that scored 0 on every question would not be blocked."""
    if not scores:
        return []
    above_zero = {group for group, score in zip(groups, scores, strict=True) if score > 0}
    mean = sum(scores) / len(scores)
    if len(above_zero) >= min(rule.fewest_groups(), len(set(groups))) and mean >= rule.min_effect:
        return []
    return [
        f"The gate can never block on {name}: the baseline scores {number(mean)}, which leaves too "
        "little to lose. Check that the pipeline works and that its results match the golden set's "
        "labels, then run `ragci baseline` again."
    ]


def scatter_in(changes: Floats, groups: Integers) -> Scatter | None:
    """Estimate it from two runs, or None if too few scores changed."""
    amounts = np.abs(changes)
    if np.count_nonzero(amounts > TOLERANCE) < _FEWEST_CHANGED:
        return None
    # Steps of this size have the changes' mean and variance.
    step = float((amounts**2).sum() / amounts.sum())
    churn = float(amounts.mean() - abs(changes.mean())) / step
    centred = changes - changes.mean()
    correlation = ASSUMED.correlation
    sums, sizes = group_totals(centred, groups)
    if (pairs := (sizes * (sizes - 1)).sum()) and centred.var() > TOLERANCE:
        together = ((sums**2).sum() - (centred**2).sum()) / pairs
        correlation = float(np.clip(together / centred.var(), 0, 1))
    return Scatter(churn, correlation, step)


class Forecaster:
    """The primary metric's power, for groups of these `sizes`."""

    def __init__(self, sizes: Sequence[int], scatter: Scatter, rule: Rule) -> None:
        self._sizes, self._scatter, self._rule = Counter(sizes), scatter, rule

    def rate(self, drop: float, questions: int) -> float:
        rule, groups, churn = self._rule, self.groups(questions), self._scatter.churn
        if groups.total() < rule.fewest_groups():
            return 0.0
        step = max(self._scatter.step, min(1.0, drop / max(1 - churn, TOLERANCE)))
        down = min(1.0, churn / 2 + drop / step)
        up = max(0.0, down - drop / step)
        sums, counts = self._trials(groups, down, up)
        loss = -counts @ sums
        moved = counts @ abs(sums)
        # The net steps leave out the pairs that cancel within a group.
        pairs = max(0.0, (down + up) * questions - moved.mean()) / 2
        moved += 2 * np.random.default_rng(rule.seed).poisson(pairs, _TRIALS)
        blocked = is_large_loss(loss * step, moved * step**2, questions, rule.min_effect)
        matters = ~blocked & (loss * step / questions >= rule.min_effect - TOLERANCE)
        deviations = loss / np.sqrt(counts @ sums**2 + TOLERANCE)
        is_clear = matters & (deviations > _CLEAR)
        in_doubt = matters & ~is_clear & (deviations > 1)
        proven = _proven(counts[in_doubt], sums, rule.alpha) if in_doubt.any() else 0
        return (int((blocked | is_clear).sum()) + proven) / _TRIALS

    def smallest_drop(self, questions: int, rate: float) -> float | None:
        drops = [thousandths / 1000 for thousandths in range(1, 1001)]
        return _first(drops, lambda drop: self.rate(drop, questions) >= rate)

    def questions_needed(self, drop: float, rate: float) -> int | None:
        if drop <= self._rule.min_effect + TOLERANCE:
            return None
        return _first(_ROUND_NUMBERS, lambda questions: self.rate(drop, questions) >= rate)

    def groups(self, questions: int) -> Counter[int]:
        """How many of each size, in the shares that the golden set has."""
        total, owed = sum(self._sizes.elements()), 0.0
        counts: Counter[int] = Counter()
        for size, many in sorted(self._sizes.items(), reverse=True):
            owed += size * many * questions / total
            counts[size] = max(0, round(owed / size))
            owed -= size * counts[size]
        return +counts

    def _trials(self, groups: Counter[int], down: float, up: float) -> tuple[Integers, Floats]:
        """The net numbers of steps that groups take, and for each trial how many groups do."""
        one = np.array([down, max(0.0, 1 - down - up), up])
        together = self._scatter.correlation
        rng = np.random.default_rng(self._rule.seed)
        counts: dict[int, Floats] = defaultdict(lambda: np.zeros(_TRIALS))
        for size, many in groups.items():
            width = 2 * size + 1
            chances = (1 - together) * np.fft.irfft(np.fft.rfft(one, width) ** size, width)
            chances[[0, size, -1]] += together * one
            likely = np.flatnonzero(chances > TOLERANCE)
            drawn = rng.multinomial(many, chances[likely] / chances[likely].sum(), _TRIALS)
            for steps, column in zip((likely - size).tolist(), drawn.T, strict=True):
                counts[steps] += column
        return np.array(list(counts)), np.column_stack(list(counts.values()))


def _proven(counts: Floats, sums: Integers, alpha: float) -> int:
    """How many of the trials both the sign-flip test and the bootstrap interval call a drop.

    Each test asks how often a resampled total is 0 or more, which Gil-Pelaez's formula gives.
    """
    counts, trials = np.unique(counts, axis=0, return_counts=True)
    sums = sums // np.gcd.reduce(sums)
    half_period = math.ceil(2 * _CLEAR * math.sqrt((counts @ sums**2).max()))
    angles = (np.arange(min(half_period, _FREQUENCIES)) + 0.5) * np.pi / half_period
    # Where a typical trial's function has died away, a frequency adds nothing.
    angles = angles[counts.mean(axis=0) @ np.log(abs(np.cos(np.outer(sums, angles / 2)))) > -6]
    weights = np.exp(0.5j * angles) / (2 * half_period * np.sin(angles / 2))
    waves = np.exp(1j * np.outer(sums, angles))
    groups = counts[0].sum()
    # Unlike `@`, einsum starts no threads, which would cost more than they save.
    flipped = np.exp(np.einsum("ts,sa->ta", counts, np.log((1 + waves) / 2)))
    resampled = np.einsum("ts,sa->ta", counts / groups, waves) ** groups
    p_value, tail = (0.5 + (each * weights).imag.sum(axis=1) for each in (flipped, resampled))
    return int(trials[(p_value <= alpha) & (tail <= alpha / 2)].sum())


def _first(values: Sequence[_Value], is_enough: Callable[[_Value], bool]) -> _Value | None:
    at = bisect_left(values, True, key=is_enough)
    return values[at] if at < len(values) else None
