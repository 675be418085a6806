"""Axes and coordinates for the plots that the template draws."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ragci.report.view import CURRENT, Change, Chart, Point, Series


class Axis(NamedTuple):
    low: float
    high: float
    log: bool = False
    whole: bool = False
    """Its values are counts, so no tick stands between two."""

    def __call__(self, value: float) -> float:
        """The position of a value, in percent of the axis's length."""
        scale = math.log10 if self.log else float
        share = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return round(100 * share, 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Round values: where each stands, and how it is written."""
        values = self._powers() if self.log else []
        if len(values) < 2:
            rough = (self.high - self.low) / 6
            unit = 10 ** math.floor(math.log10(rough))
            step = next(unit * size for size in (1, 2, 5, 10) if unit * size >= rough)
            steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
            values = [step * at for at in steps]
        return [
            (self(value), short_number(value)) for value in values if not (self.whole and value % 1)
        ]

    def _powers(self) -> list[float]:
        first, last = math.floor(math.log10(self.low)), math.ceil(math.log10(self.high))
        sizes = (1, 2, 5) if last - first <= 3 else (1,)
        powers = range(first, last + 1, math.ceil((last - first + 1) / 9))
        values = (size * 10.0**power for power in powers for size in sizes)
        return [value for value in values if self.low <= value <= self.high]


def short_number(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.5g}{suffix}"
    return f"{value:z.5g}"


def axis_for(values: Iterable[float], log: bool = False) -> Axis:
    """An axis that covers the values, with a margin at both ends."""
    scaled = [math.log10(value) if log else value for value in values] or [0.0]
    low, high = min(scaled), max(scaled)
    margin = 0.06 * (high - low) if high - low > 1e-9 else 0.1 * abs(high) or 0.5
    low, high = low - margin, high + margin
    return Axis(10**low, 10**high, True) if log else Axis(low, high)


def interval_groups(changes: Sequence[Change]) -> list[tuple[Axis, list[Change]]]:
    """Shares have one axis. Each amount, such as latency, has its own unit and so its own axis."""
    groups: dict[str, list[Change]] = {}
    for change in changes:
        groups.setdefault(change.unit, []).append(change)

    def reach(change: Change) -> tuple[float, ...]:
        margin = 2 * change.harm
        return *(change.interval or ()), change.after - change.before, -margin, margin

    return [
        (axis_for(x for change in group for x in reach(change)), group) for group in groups.values()
    ]


def coloured(chart: Chart) -> list[tuple[Series, str]]:
    """Each series with the class of its colour. The current settings lead, always in one colour."""
    others = [series for series in chart.series if series.name != CURRENT]
    current = [(series, "current") for series in chart.series if series.name == CURRENT]
    return current + [(series, f"s{min(at, 6)}") for at, series in enumerate(others, 1)]


def shift_axis(shifts: Sequence[Change]) -> Axis:
    return Axis(0, max(1, *(max(shift.before, shift.after) for shift in shifts)))


def drawable(chart: Chart, points: Iterable[Point]) -> list[Point]:
    return [
        point
        for point in points
        if math.isfinite(point.x + point.y + (point.low or 0) + (point.high or 0))
        and (point.x > 0 or not chart.log_x)
    ]


def chart_axes(chart: Chart) -> tuple[Axis, Axis]:
    points = drawable(chart, (point for series in chart.series for point in series.points))
    heights = (value for p in points for value in (p.y, p.low, p.high) if value is not None)
    across = axis_for((point.x for point in points), chart.log_x)
    return across._replace(whole=all(point.x % 1 == 0 for point in points)), axis_for(heights)


def line(points: Sequence[Point], x: Axis, y: Axis) -> str:
    return " ".join(f"{x(point.x)},{100 - y(point.y):g}" for point in points)


def band(points: Sequence[Point], x: Axis, y: Axis) -> str:
    upper = [Point(p.x, p.high) for p in points if p.low is not None and p.high is not None]
    lower = [Point(p.x, p.low) for p in points if p.low is not None and p.high is not None]
    return line([*upper, *reversed(lower)], x, y) if len(upper) > 1 else ""
