"""Statistical power: how often the gate would block a drop of a given size.

It simulates how many groups move by each amount, and approximates the gate's two tests in closed
form, so the time doesn't grow with the number of questions.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist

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


ASSUMED = Scatter(churn=0.1, correlation=0.3)
"""Until two runs have shown how a change moves the questions."""
MOST_QUESTIONS = 10_000_000
_TRIALS = 4000
_NEWTON_STEPS = 25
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


def scatter_in(changes: Floats, groups: Integers, correlation: float) -> Scatter | None:
    """Estimate it from two runs, or None if too few scores changed. `correlation` is a default."""
    amounts = np.abs(changes)
    if np.count_nonzero(amounts > TOLERANCE) < _FEWEST_CHANGED:
        return None
    # Steps of this size have the changes' mean and variance.
    step = float((amounts**2).sum() / amounts.sum())
    churn = float(amounts.mean() - abs(changes.mean())) / step
    centred = changes - changes.mean()
    sums, sizes = group_totals(centred, groups)
    if (pairs := (sizes * (sizes - 1)).sum()) and centred.var() > TOLERANCE:
        together = ((sums**2).sum() - (centred**2).sum()) / pairs
        correlation = float(np.clip(together / centred.var(), 0, 1))
    return Scatter(churn, correlation, step)


class Forecaster:
    """The primary metric's power, for groups of these `sizes`."""

    def __init__(self, sizes: Sequence[int], scatter: Scatter, rule: Rule) -> None:
        self._sizes = Counter(_rounded(size, 2) for size in sizes)
        self._questions = sum(size * groups for size, groups in self._sizes.items())
        self._scatter, self._rule = scatter, rule

    def rate(self, drop: float, questions: int) -> float:
        rule, groups = self._rule, self._groups(questions)
        if sum(groups.values()) < rule.fewest_groups():
            return 0.0
        up = self._scatter.churn / 2
        step = max(self._scatter.step, min(1.0, drop / max(1 - 2 * up, TOLERANCE)))
        down = min(1.0, up + drop / step)
        up = min(up, max(0.0, down - drop / step))
        rng, drawn = np.random.default_rng(rule.seed), []
        for size, many in groups.items():
            sums, chances = self._outcomes(size, down, up)
            drawn.append((size, sums, rng.multinomial(many, chances, _TRIALS)))
        sizes = np.concatenate([np.full(len(sums), size) for size, sums, _ in drawn])
        sums = np.concatenate([sums for _, sums, _ in drawn])
        counts = np.hstack([counts for _, _, counts in drawn], dtype=float)
        total = counts @ sums
        mean = total / (counts @ sizes)
        variance, skew = (_moment(counts, sums, sizes, mean, order) for order in (2, 3))
        # The bootstrap's upper end, by Cornish and Fisher's expansion, on whole steps.
        z = NormalDist().inv_cdf(1 - rule.alpha / 2)
        reach = z * np.sqrt(variance.clip(0)) + (z * z - 1) * skew / (6 * variance.clip(TOLERANCE))
        large = -mean * step >= rule.min_effect - TOLERANCE
        # Each of the gains that are expected cancels a loss, and both add to the squares.
        squares = (np.abs(total) + 2 * up * questions) * step**2
        is_plain = is_large_loss(-total * step, squares, questions, rule.min_effect)
        suspect = ~is_plain & large & (total + reach + 0.5 < 0) & (total < -1)
        evidence = _sign_flip_z(np.abs(sums), counts[suspect], -total[suspect])
        is_proven = evidence >= NormalDist().inv_cdf(1 - rule.alpha)
        return int(is_plain.sum() + is_proven.sum()) / _TRIALS

    def smallest_drop(self, questions: int, rate: float) -> float | None:
        missed, caught = 0.0, 1.0
        if self.rate(caught, questions) < rate:
            return None
        while caught - missed > 0.0005:
            middle = (missed + caught) / 2
            enough = self.rate(middle, questions) >= rate
            missed, caught = (missed, middle) if enough else (middle, caught)
        return round(caught, 3)

    def questions_needed(self, drop: float, rate: float) -> int | None:
        few, enough = 1, MOST_QUESTIONS
        if drop <= self._rule.min_effect + TOLERANCE or self.rate(drop, enough) < rate:
            return None
        while enough > max(few + 1, few * 1.02):
            middle = max(few + 1, round(math.sqrt(few * enough)))
            few, enough = (few, middle) if self.rate(drop, middle) >= rate else (middle, enough)
        return _rounded(enough, 2, up=True)

    def groups(self, questions: int) -> int:
        return sum(self._groups(questions).values())

    def _groups(self, questions: int) -> dict[int, int]:
        """How many of each size, in the shares that the golden set has."""
        counts, owed = {}, 0.0
        for size, many in sorted(self._sizes.items(), reverse=True):
            owed += size * many * questions / self._questions
            counts[size] = max(0, round(owed / size))
            owed -= size * counts[size]
        return {size: many for size, many in counts.items() if many}

    def _outcomes(self, size: int, down: float, up: float) -> tuple[Floats, Floats]:
        """Each sum of steps that a group can have, and its chance."""
        one, width = np.array([down, max(0.0, 1 - down - up), up]), 2 * size + 1
        chances = np.fft.irfft(np.fft.rfft(one, width) ** size, width)
        chances *= 1 - self._scatter.correlation
        chances[[0, size, -1]] += self._scatter.correlation * one
        likely = chances > 1e-9
        return np.arange(-size, size + 1.0)[likely], chances[likely] / chances[likely].sum()


def _moment(counts: Floats, sums: Floats, sizes: Floats, mean: Floats, order: int) -> Floats:
    """For each trial, the sum over its groups of (sum - size * mean) ** order, multiplied out."""
    powers = np.arange(order + 1)
    terms = counts @ (sums[:, None] ** (order - powers) * sizes[:, None] ** powers)
    return np.asarray((terms * (-mean[:, None]) ** powers) @ [math.comb(order, k) for k in powers])


def _sign_flip_z(amounts: Floats, counts: Floats, totals: Floats) -> Floats:
    """The sign-flip test of each row's whole-number total, as a normal deviate.

    A saddlepoint approximation, which holds where a few large groups move among small ones.
    """
    amounts, kinds = np.unique(amounts, return_inverse=True)
    many = counts @ np.eye(len(amounts))[kinds]
    # Totals lie two apart.
    goal, tilt = totals - 1, np.zeros(len(totals))
    for _ in range(_NEWTON_STEPS):
        lean = np.tanh(np.outer(tilt, amounts))
        variance = (many * (1 - lean**2)) @ amounts**2
        tilt += (step := (goal - (many * lean) @ amounts) / variance)
        if np.abs(step).max(initial=0) < TOLERANCE:
            break
    tilted = np.outer(tilt, amounts)
    cumulant = (many * (np.logaddexp(tilted, -tilted) - math.log(2))).sum(axis=1)
    root = np.sqrt(2 * (tilt * goal - cumulant))
    return np.asarray(root + np.log(np.sinh(tilt) * np.sqrt(variance) / root) / root)


def _rounded(amount: int, digits: int, up: bool = False) -> int:
    unit = int(10 ** max(0, len(str(amount)) - digits))
    return (math.ceil(amount / unit) if up else round(amount / unit)) * unit
