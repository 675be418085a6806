"""The gate's rule: block a drop only when it is both significant and large enough."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from ragci.record import Record
from ragci.stats.resampling import (
    TOLERANCE,
    Floats,
    Integers,
    bootstrap_interval,
    group_totals,
    holm,
    sign_flip_test,
    standard_error,
)

if TYPE_CHECKING:
    from ragci.config.settings import Settings

LOOKS = 50
"""How often a gate that may stop early looks at the scores so far."""
SHARING = 2
"""The comparisons besides the primary's share this fraction of alpha: one half."""
_POWER = 0.8
# From this many groups, a drop of 5 points leaves every score unchanged under 1% of the time.
_SMALL_SET = 100


class Verdict(StrEnum):
    PASS = "pass"
    IMPROVED = "improved"
    INCONCLUSIVE = "inconclusive"
    REGRESSION = "regression"
    UNTRUSTWORTHY = "untrustworthy"
    ACCEPTED = "accepted"


class Comparison(Record, frozen=True, kw_only=True):
    """One metric on one slice, question by question against the baseline."""

    metric: str = "score"
    slice: str | None = None
    verdict: Verdict
    baseline: float
    candidate: float
    delta: float
    """Candidate minus baseline, whichever direction is better."""
    ci_low: float
    ci_high: float
    p_value: float
    """One-sided, for a change for the worse, adjusted for the family of gated comparisons."""
    p_unadjusted: float
    p_gain: float
    """The same as `p_value`, for a change for the better."""
    n: int
    groups: int
    better: int
    worse: int
    same: int
    min_effect: float
    """In the metric's own unit."""
    lower_is_better: bool = False
    gated: bool = True
    """False where the comparison is shown but may not block."""
    detectable: float
    """About the smallest drop that these questions would have blocked."""
    questions_needed: int | None = None
    """About how many questions would settle an `inconclusive` verdict."""

    @property
    def gain(self) -> float:
        """The change, turned so that below 0 is worse."""
        return -self.delta if self.lower_is_better else self.delta

    @property
    def falls(self) -> bool:
        return self.gain < -TOLERANCE

    @property
    def blocks(self) -> bool:
        return self.gated and self.verdict == Verdict.REGRESSION


@dataclass(frozen=True)
class Rule:
    alpha: float
    min_effect: float
    resamples: int
    seed: int

    @classmethod
    def of(cls, settings: "Settings") -> "Rule":
        gate = settings.gate
        return cls(gate.alpha, gate.min_effect, settings.stats.resamples, settings.seed)

    def fewest_groups(self, family: int = 1) -> int:
        """How many groups must get worse, with none better, for the test to reach alpha."""
        return math.ceil(math.log2(max(family, 1) / self.alpha) - TOLERANCE)

    def groups_to_block(self, groups: Sequence[int], sharing: int = 1) -> int:
        """How many groups a comparison needs to take part, in a family of these sizes.

        Tarone's method: one that could never pass Holm's test doesn't raise the bar for the rest.
        """
        fewest = self.fewest_groups(sharing)
        while self.fewest_groups(sharing * sum(size >= fewest for size in groups)) > fewest:
            fewest += 1
        return fewest


@dataclass(frozen=True)
class Paired:
    """Two scores for each of one or more questions."""

    before: Floats
    after: Floats
    groups: Integers | None = None
    metric: str = "score"
    slice: str | None = None
    lower_is_better: bool = False
    gated: bool = True
    may_differ: bool = False
    """The two sides aren't known to give the same results, so equal scores may be luck."""


def is_large_drop(gains: Floats, min_effect: float) -> bool:
    """A drop in a share that blocks without proof, since few or grouped questions can't give one.

    It is a tenth of the questions and two more, and clear of the gains that came with it.
    """
    return bool(is_large_loss(-gains.sum(), (gains**2).sum(), len(gains), min_effect))


def is_large_loss(loss: Any, squares: Any, questions: int, min_effect: float) -> Any:
    """The same from the net loss and the changes' sum of squares, for numbers or arrays."""
    least = max(0.1 * questions + 2, min_effect * questions) - TOLERANCE
    return (loss >= least) & (loss >= 1.7 * np.sqrt(squares))


def compare_gated(primary: Paired, others: Sequence[Paired], rule: Rule) -> list[Comparison]:
    """The primary is tested as if it were alone, so gating more never weakens it.

    Its interval must lie below zero, so it spends about half of alpha. The others share the rest.
    """
    return [*compare_family([primary], rule), *compare_family(others, rule, SHARING)]


def compare_family(family: Sequence[Paired], rule: Rule, sharing: int = 1) -> list[Comparison]:
    """Holds the chance of any false alarm among the gated pairs to `alpha / sharing`.

    A pair with no scores is left out.
    """
    tests = [_Test(paired, rule) for paired in family if len(paired.before)]
    fewest = rule.groups_to_block([test.groups for test in tests if test.paired.gated], sharing)
    gated = [test for test in tests if test.paired.gated and test.groups >= fewest]
    p_values = {test: test.p_values(max(1, len(gated)) * sharing) for test in tests}
    worse = dict(zip(gated, holm([sharing * p_values[test][0] for test in gated]), strict=True))
    better = dict(zip(gated, holm([sharing * p_values[test][1] for test in gated]), strict=True))
    return [
        test.comparison(
            p_values[test][0],
            worse.get(test, p_values[test][0]),
            better.get(test, p_values[test][1]),
            len(gated) * sharing if test in worse else 1,
            test.groups >= (fewest if test.paired.gated else rule.fewest_groups()),
        )
        for test in tests
    ]


class _Test:
    """Works on gains, so that below 0 is worse for every metric."""

    def __init__(self, paired: Paired, rule: Rule) -> None:
        self.paired, self.rule = paired, rule
        self.sign = -1.0 if paired.lower_is_better else 1.0
        gains = self.sign * (paired.after - paired.before)
        self.gains = np.where(np.abs(gains) > TOLERANCE, gains, 0.0)
        self.gain = float(self.gains.mean())
        sums, self.sizes = group_totals(self.gains, paired.groups)
        # Rounding lets equal amounts be counted as one distinct value.
        self.sums = sums.round(12)
        self.groups = len(sums)
        scale = abs(float(paired.before.mean())) if paired.lower_is_better else 1.0
        self.min_effect = rule.min_effect * scale

    def p_values(self, family: int) -> tuple[float, float]:
        # Enough draws that Monte Carlo's smallest p-value stays well under the strictest bar.
        draws = max(self.rule.resamples, math.ceil(10 * family / self.rule.alpha))
        return sign_flip_test(self.sums, draws, np.random.default_rng([self.rule.seed, 1]))

    def comparison(
        self, p_raw: float, p_worse: float, p_better: float, family: int, can_block: bool
    ) -> Comparison:
        rule, paired = self.rule, self.paired
        rng = np.random.default_rng([rule.seed, 0])
        low, high = bootstrap_interval(self.sums, self.sizes, rule.alpha, rule.resamples, rng)
        large = abs(self.gain) >= self.min_effect - TOLERANCE
        if not can_block:
            verdict = Verdict.UNTRUSTWORTHY
        elif large and high < -TOLERANCE and p_worse <= rule.alpha:
            verdict = Verdict.REGRESSION
        elif large and low > TOLERANCE and p_better <= rule.alpha:
            verdict = Verdict.IMPROVED
        elif low < -self.min_effect - TOLERANCE:
            verdict = Verdict.INCONCLUSIVE
        elif (wider := self._small_set_interval(rng)) and wider[0] < -self.min_effect - TOLERANCE:
            verdict, (low, high) = Verdict.INCONCLUSIVE, wider
        else:
            verdict = Verdict.PASS
        low, high = sorted((self.sign * low + 0.0, self.sign * high + 0.0))
        return Comparison(
            metric=paired.metric,
            slice=paired.slice,
            verdict=verdict,
            baseline=float(paired.before.mean()),
            candidate=float(paired.after.mean()),
            delta=self.sign * self.gain + 0.0,
            ci_low=low,
            ci_high=high,
            p_value=p_worse,
            p_unadjusted=p_raw,
            p_gain=p_better,
            n=len(self.gains),
            groups=self.groups,
            better=int((self.gains > 0).sum()),
            worse=int((self.gains < 0).sum()),
            same=int((self.gains == 0).sum()),
            min_effect=self.min_effect,
            lower_is_better=paired.lower_is_better,
            gated=paired.gated and verdict != Verdict.UNTRUSTWORTHY,
            detectable=self._detectable(family),
            questions_needed=self._needed(family) if verdict == Verdict.INCONCLUSIVE else None,
        )

    def _small_set_interval(self, rng: np.random.Generator) -> tuple[float, float] | None:
        """The interval with two pseudo-changes, +1 and -1: a small set can miss a real change."""
        if self.groups >= _SMALL_SET or self.paired.lower_is_better or not self.paired.may_differ:
            return None
        size = self.sizes.mean()
        sums, sizes = np.append(self.sums, [size, -size]), np.append(self.sizes, [size, size])
        return bootstrap_interval(sums, sizes, self.rule.alpha, self.rule.resamples, rng)

    def _noise(self, family: int) -> float:
        """The minimum detectable effect at 80% power, from the standard error of the changes."""
        bar = min(self.rule.alpha / 2, self.rule.alpha / family)
        z = NormalDist().inv_cdf(1 - bar) + NormalDist().inv_cdf(_POWER)
        return z * standard_error(self.sums, self.sizes)

    def _detectable(self, family: int) -> float:
        if self.paired.lower_is_better:
            return max(self.min_effect, self._noise(family))
        lost_outright = self.rule.fewest_groups(family) / self.groups
        return min(1.0, max(self.min_effect, self._noise(family), lost_outright))

    def _needed(self, family: int) -> int:
        """Enough to prove the drop seen, or to rule out `min_effect` where it is smaller."""
        drop = -self.gain
        gap = drop if drop >= self.min_effect - TOLERANCE else self.min_effect - drop
        growth = (self._noise(family) / max(gap, self.min_effect / 2, 1e-3)) ** 2
        changed = max(1, int(np.count_nonzero(self.sums)))
        needed = len(self.gains) * max(growth, self.rule.fewest_groups(family) / changed, 1.25)
        if drop < self.min_effect - TOLERANCE and self.paired.may_differ:
            no_longer_small = len(self.gains) * _SMALL_SET / self.groups
            needed = max(needed if self.sums.any() else 0, no_longer_small)
        step = 10 ** max(0, int(math.log10(needed)) - 1)
        return int(math.ceil(needed / step) * step)
