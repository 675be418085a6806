"""Renders a view as one HTML file that loads nothing else, with the coordinates of its plots."""

import base64
import hashlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from itertools import takewhile
from typing import NamedTuple

import jinja2
import msgspec
from markupsafe import Markup

from ragci import __version__
from ragci.report.html.traces import row_batches, trace_data
from ragci.report.view import (
    CURRENT,
    Change,
    Chart,
    Commands,
    Form,
    Paragraph,
    Point,
    Series,
    Tally,
    View,
)
from ragci.text import wording

_TITLE = re.compile(r"(?:([A-Z][A-Z ]{3,})[:.] )?(.*?\.(?= )|.*)(.*)", re.DOTALL)
"""A verdict, a headline, and the sentences that follow it."""


def render_html(view: View, max_trace_bytes: int) -> Iterator[str]:
    """In parts, so that a large page is never in memory whole."""
    for form in view.blocks:
        if isinstance(form, Form):
            script = _assets("form.js") + form.script
            return _render("form.html", script, ("form.css",), title=form.title, form=form)
    blocks = [block for block in view.blocks if not block.text_only]
    opening = [*takewhile(lambda block: isinstance(block, Paragraph | Commands | Tally), blocks)]
    return _render(
        "page.html",
        _assets("page.js"),
        (),
        title=view.title,
        view=view,
        view_heading=_TITLE.findall(view.title)[0],
        lead=[block for block in opening if not isinstance(block, Tally)],
        blocks=[block for block in opening if isinstance(block, Tally)] + blocks[len(opening) :],
        max_trace_bytes=max_trace_bytes,
    )


def _render(template: str, script: str, styles: Sequence[str], **values: object) -> Iterator[str]:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_assets),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: wording.printable(value) if type(value) is str else value,
    )
    environment.filters["data"] = _as_script_data
    helpers = Axis, Plot, kind, interval_groups, row_batches, trace_data
    environment.globals |= {helper.__name__: helper for helper in helpers} | {"wording": wording}
    script = _assets("text.js") + script
    return environment.get_template(template).generate(
        style=Markup(_assets("page.css", *styles)),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
        version=__version__,
        **values,
    )


def _assets(*names: str) -> str:
    return "".join((files(__package__) / name).read_text(encoding="utf-8") for name in names)


def _as_script_data(value: object) -> Markup:
    """JSON with no `<` in it can neither close its script element nor open a comment."""
    return Markup(msgspec.json.encode(value).replace(b"<", b"\\u003c").decode())


def kind(block: object) -> str:
    return type(block).__name__


class Axis(NamedTuple):
    low: float
    high: float
    log: bool = False
    """`low` and `high` are then exponents."""
    whole: bool = False
    """Its values are counts, so no tick stands between two."""

    @classmethod
    def around(cls, values: Sequence[float], log: bool = False, whole: bool = False) -> "Axis":
        scaled = [math.log10(value) if log else value for value in values] or [0.0]
        low, high = min(scaled), max(scaled)
        margin = 0.06 * (high - low) if high - low > 1e-9 else 0.1 * abs(high) or 0.5
        return cls(low - margin, high + margin, log, whole)

    def __call__(self, value: float) -> float:
        """The position of a value, in percent of the axis's length."""
        scaled = math.log10(value) if self.log else value
        return round(100 * (scaled - self.low) / (self.high - self.low), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Round values: where each stands, and how it is written. The page hides any that touch."""
        low, high = (10**self.low, 10**self.high) if self.log else (self.low, self.high)
        if self.log and high > 5 * low:
            powers = range(math.floor(self.low), math.ceil(self.high))
            values = [size * 10.0**power for power in powers for size in (1, 2, 5)]
        else:
            unit = 10 ** math.floor(math.log10((high - low) / 6))
            step = next(unit * size for size in (1, 2, 5, 10) if 6 * unit * size >= high - low)
            values = [step * at for at in range(math.ceil(low / step), math.floor(high / step) + 1)]
        shown = (v for v in values if low <= v <= high and not (self.whole and v % 1))
        return [(self(value), f"{value:z,.10g}") for value in shown]


def interval_groups(changes: Sequence[Change]) -> Iterator[tuple[Axis, list[Change]]]:
    """Shares have one axis. Each amount, such as latency, has its own unit and so its own axis."""
    for unit in dict.fromkeys(change.unit for change in changes):
        group = [change for change in changes if change.unit == unit]
        reach = [(*(c.interval or ()), c.after - c.before, -2 * c.harm, 2 * c.harm) for c in group]
        yield Axis.around([value for values in reach for value in values]), group


class Plot:
    """What can be drawn of a chart, on axes that cover it."""

    def __init__(self, chart: Chart) -> None:
        self.series: list[tuple[Series, str]] = []
        """Each with the class of its colour. The current settings lead, always in one colour."""
        ordered = sorted(chart.series, key=lambda series: series.name != CURRENT)
        first = int(all(series.name != CURRENT for series in ordered))
        for at, series in enumerate(ordered, first):
            finite = (
                p for p in series.points if math.isfinite(p.x + p.y + (p.low or 0) + (p.high or 0))
            )
            drawn = Series(
                series.name, [p for p in finite if p.x > 0 or not chart.log_x], series.joined
            )
            self.series.append((drawn, f"s{min(at, 6)}" if at else "current"))
        points = [point for series, _ in self.series for point in series.points]
        self.x = Axis.around([p.x for p in points], chart.log_x, all(p.x % 1 == 0 for p in points))
        self.y = Axis.around([y for p in points for y in (p.y, p.low, p.high) if y is not None])

    def line(self, points: Iterable[Point]) -> str:
        return " ".join(f"{self.x(point.x)},{100 - self.y(point.y):g}" for point in points)

    def band(self, points: Sequence[Point]) -> str:
        upper = [Point(p.x, p.high) for p in points if p.high is not None]
        lower = [Point(p.x, p.low) for p in points if p.low is not None]
        return self.line([*upper, *reversed(lower)]) if len(upper) > 1 else ""
