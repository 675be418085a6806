"""How far a judge agrees with people, and the judge's mean corrected by their labels."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ragci.record import Record
from ragci.stats.resampling import TOLERANCE, Floats, share_interval


class Range(Record, frozen=True):
    mean: float
    ci_low: float
    ci_high: float


class Statistic(Record, frozen=True):
    """All None where it is undefined, as kappa is when both sides give one grade throughout."""

    value: float | None
    ci_low: float | None
    ci_high: float | None


class Agreement(Record, frozen=True):
    n: int
    exact: Statistic
    kappa: Statistic
    weighted_kappa: Statistic
    """With quadratic weights."""
    spearman: Statistic
    levels: list[float]
    confusion: list[list[int]]
    """People's levels by row, the judge's by column."""


_RESAMPLES = 2000


def agreement(
    first: Floats, second: Floats, levels: Sequence[float], rng: np.random.Generator
) -> Agreement:
    """A grade between levels counts as the nearest. The 95% intervals are bootstrapped."""
    values, size = np.array(levels, dtype=float), len(levels)
    rows, columns = (np.abs(g[:, None] - values).argmin(axis=1) for g in (first, second))
    table = np.bincount(rows * size + columns, minlength=size * size)
    # Resampling the items is drawing the table's cells.
    tables = np.vstack([table, rng.multinomial(len(first), table / len(first), _RESAMPLES)])
    shares = tables.reshape(-1, size, size) / len(first)

    def estimated(statistic: Callable[[Floats], Floats]) -> Statistic:
        with np.errstate(divide="ignore", invalid="ignore"):
            found = statistic(shares)
        if not np.isfinite(found[0]):
            return Statistic(None, None, None)
        low, high = np.quantile(found[np.isfinite(found)], [0.025, 0.975])
        return Statistic(float(found[0]), float(low), float(high))

    same = (rows == columns).astype(float)
    return Agreement(
        n=len(first),
        exact=Statistic(float(same.mean()), *share_interval(same)),
        kappa=estimated(lambda shares: _kappa(shares, 1 - np.eye(size))),
        weighted_kappa=estimated(lambda shares: _kappa(shares, (values[:, None] - values) ** 2)),
        spearman=estimated(_spearman),
        levels=list(levels),
        confusion=table.reshape(size, size).tolist(),
    )


def _kappa(shares: Floats, penalties: Floats) -> Floats:
    by_chance = shares.sum(axis=2)[:, :, None] * shares.sum(axis=1)[:, None, :]
    seen, expected = ((table * penalties).sum(axis=(1, 2)) for table in (shares, by_chance))
    return np.asarray(1 - seen / expected)


def _spearman(shares: Floats) -> Floats:
    """Pearson's correlation of mid-ranks."""
    margins = shares.sum(axis=2), shares.sum(axis=1)
    ranks = [(margin.cumsum(axis=1) - margin / 2 - 0.5).round(12) for margin in margins]
    spreads = [(margin * rank**2).sum(axis=1) for margin, rank in zip(margins, ranks, strict=True)]
    together = np.einsum("rij,ri,rj->r", shares, *ranks)
    return np.asarray(np.clip(together / np.sqrt(spreads[0] * spreads[1]), -1, 1))


def corrected_mean(truth: Floats, predicted: Floats, unlabelled: Floats) -> Range:
    """The mean of the truth with its 95% interval, by PPI++ (Angelopoulos et al., 2023).

    `truth` and `predicted` are of a random subset, and `unlabelled` the predictions for the rest.
    The predictions get the weight that makes the interval narrowest, so a useless judge gets none.
    """
    from scipy.special import stdtrit

    n, rest = len(truth), len(unlabelled)
    spread = float(np.concatenate([predicted, unlabelled]).var(ddof=1))
    weight = 0.0
    if rest and spread > TOLERANCE:
        weight = float(np.clip(np.cov(truth, predicted)[0, 1] / (spread * (1 + n / rest)), 0, 1))
    errors = truth - weight * predicted
    # A few labels may all agree with the judge by luck, so allow for one that wouldn't.
    mean, variance = float(errors.mean()), max(float(errors.var(ddof=1)), 1 / n) / n
    if weight:
        mean += weight * float(unlabelled.mean())
        variance += weight**2 * spread / rest
    reach = float(stdtrit(n - 1, 0.975)) * math.sqrt(variance)
    return Range(*(min(1.0, max(0.0, value)) for value in (mean, mean - reach, mean + reach)))
