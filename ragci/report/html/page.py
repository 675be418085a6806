"""Renders a view as one HTML file that loads nothing else, with as many traces as fit."""

import base64
import hashlib
import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import accumulate, takewhile
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import jinja2
import msgspec
from markupsafe import Markup
from msgspec.structs import replace

from ragci import __version__
from ragci.contract import Chunk
from ragci.errors import InputError
from ragci.metrics.answers import unsupported_spans
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import ALL, Cut, within_budget
from ragci.model.case import PAGE, Target
from ragci.model.run_file import holds_run, read_observations
from ragci.model.trace import Match, Observation, Piece, item_of
from ragci.report.questions import PAGE_FIELDS, QuestionChange
from ragci.report.summary import case_context
from ragci.report.view import (
    CURRENT,
    Change,
    Chart,
    Commands,
    Form,
    Paragraph,
    Point,
    Questions,
    Series,
    Tally,
    View,
)
from ragci.text import wording
from ragci.text.answers import thinking_spans, without_thinking
from ragci.text.wording import number

_TITLE = re.compile(r"(?:([A-Z][A-Z ]{3,})[:.] )?(.*?\.(?= )|.*)(.*)", re.DOTALL)
"""A verdict, a headline, and the sentences that follow it."""
_SMALLEST_TRACE_BYTES = 200
_BATCH = 2000
_MOST_CHUNKS = 20
_PLAIN_CHARS = 500
_MARKED_CHARS = 3000
_LEAD_CHARS = 240
_ANSWER_CHARS = 4000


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
    environment.globals["wording"] = wording
    for helper in (Axis, Plot, kind, interval_groups, row_batches, trace_data):
        environment.globals[helper.__name__] = helper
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
        margin = 0.06 * (high - low) if high - low > 1e-9 else (0.1 * abs(high) or 0.5)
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
        current = [(series, "current") for series in chart.series if series.name == CURRENT]
        others = [series for series in chart.series if series.name != CURRENT]
        coloured = current + [(series, f"s{min(at, 6)}") for at, series in enumerate(others, 1)]
        self.series = [(_drawable(series, chart.log_x), colour) for series, colour in coloured]
        """Each with the class of its colour. The current settings lead, always in one colour."""
        points = [point for series, _ in self.series for point in series.points]
        self.x = Axis.around([p.x for p in points], chart.log_x, all(p.x % 1 == 0 for p in points))
        self.y = Axis.around([y for p in points for y in (p.y, p.low, p.high) if y is not None])

    def line(self, points: Iterable[Point]) -> str:
        return " ".join(f"{self.x(point.x)},{100 - self.y(point.y):g}" for point in points)

    def band(self, points: Sequence[Point]) -> str:
        upper = [Point(p.x, p.high) for p in points if p.high is not None]
        lower = [Point(p.x, p.low) for p in points if p.low is not None]
        return self.line([*upper, *reversed(lower)]) if len(upper) > 1 else ""


def _drawable(series: Series, log_x: bool) -> Series:
    finite = [p for p in series.points if math.isfinite(p.x + p.y + (p.low or 0) + (p.high or 0))]
    return replace(series, points=[point for point in finite if point.x > 0 or not log_x])


class TextSlice:
    """`text[start:end]` of a text that stands at `offset` in its document, if that is known."""

    def __init__(
        self, text: str, start: int, end: int, doc_id: str | None = None, offset: int | None = None
    ) -> None:
        self.text = text[start:end]
        self.cuts = (start > 0) + 2 * (end < len(text))
        """Bit 1 says that the start is cut off, and bit 2 that the end is."""
        self.key = (doc_id or "", (offset or 0) + start, self.text)


def pooled(data: object) -> tuple[str, msgspec.Raw]:
    """Stores overlapping excerpts once, since questions and runs retrieve much of the same text.

    Returns one string, and the data as JSON in which each excerpt is `[start, length, cuts]` of
    it. Offsets only suggest overlaps. The texts are compared, so a wrong offset loses nothing.
    """
    excerpts: list[TextSlice] = []
    msgspec.json.encode(data, enc_hook=excerpts.append)
    parts, places, size = [], {}, 0
    last_start, last_text = 0, ""
    for key in sorted({excerpt.key for excerpt in excerpts}):
        _, start, text = key
        overlap = last_text[max(0, start - last_start) :]
        if not (text.startswith(overlap) or overlap.startswith(text)):
            overlap = ""
        places[key] = size - _length(overlap), _length(text)
        if rest := text[len(overlap) :]:
            parts.append(rest)
            size += _length(rest)
            last_start, last_text = start, text
    encoded = msgspec.json.encode(data, enc_hook=lambda quote: (*places[quote.key], quote.cuts))
    return "".join(parts), msgspec.Raw(encoded)


def _length(text: str) -> int:
    """As JavaScript counts it."""
    return len(text.encode("utf-16-le")) // 2


def row_batches(block: Questions) -> Iterator[list[list[object]]]:
    """The rows as the page shows them, a few at a time to save memory."""

    def shown(row: QuestionChange) -> list[object]:
        cause = row.cause.label if row.cause else ""
        written = {"before": number(row.before), "after": number(row.after), "cause": cause}
        return [written.get(name, getattr(row, name)) for name in PAGE_FIELDS]

    for at in range(0, len(block.rows), _BATCH):
        yield [*map(shown, block.rows[at : at + _BATCH])]


def trace_data(block: Questions, max_bytes: int) -> dict[str, object]:
    """Each question's chunks. Past `max_bytes`, the least harmed questions lose theirs."""
    metrics = {row.id: row.metric for row in block.rows[: max_bytes // _SMALLEST_TRACE_BYTES]}
    wanted: dict[str, dict[str, object]] = {question_id: {} for question_id in metrics}
    marks = any("word_support" in row.explanations for row in block.rows)
    documents: dict[str | None, int] = {}
    absent: dict[str, str] = {}
    sizes = Counter[str]()
    size = 0
    for side, file in (("after", block.after), ("before", block.before)):
        if file is None or not wanted:
            continue
        try:
            if not holds_run(Path(file.path), file.id):
                raise InputError(f"{file.path} holds another run.")
            for seen in read_observations(Path(file.path), wanted):
                id_ = seen.question.case.id
                trace = _trace(seen, parse_cut(metrics[id_]), documents, marks)
                wanted[id_][side] = trace
                added = len(msgspec.json.encode(trace, enc_hook=attrgetter("text")))
                sizes[id_] += added
                size += added
                while size > max_bytes:
                    size -= sizes[wanted.popitem()[0]]
        except InputError:
            absent[side] = Path(file.path).name
    pool, traces = pooled(list(wanted.values()))
    return {"pool": pool, "traces": traces, "documents": list(documents), "absent": absent}


def _trace(
    seen: Observation, cut: Cut | None, documents: dict[str | None, int], marks: bool
) -> object:
    """`documents` numbers the documents' ids. With `marks`, unsupported words are highlighted."""
    trace, case, targets = seen.trace, seen.question.case, seen.question.targets
    match = seen.match or Match()
    chunks = trace.retrieval.all_chunks if trace.retrieval else []
    counted, last = _counted(match, cut)
    passages = [
        [
            _passage(option, [p for p in counted if (p.target, p.option) == (at, n)])
            for n, option in enumerate(target.options)
        ]
        for at, target in enumerate(targets)
    ]
    shown = []
    for rank, chunk in enumerate(chunks, 1):
        held = [piece for piece in match.pieces if piece.rank == rank]
        # A whole document is no passage to highlight.
        marked = [
            p for p in held if not targets[p.target].options[p.option].passage.is_whole_document
        ]
        if held or rank <= _MOST_CHUNKS:
            document = documents.setdefault(chunk.doc_id, len(documents))
            shown.append((rank, document, int(bool(held)), *_excerpt(chunk, marked)))
    fields: dict[str, object] = {
        "cut": {"last": last, "label": cut.in_words()} if cut and last < len(chunks) else None,
        "reference": " / ".join(filter(None, (case.reference_answer, *case.accepted_answers))),
        "context": case_context(case),
        "error": trace.error,
    }
    if item := item_of(seen):
        # A model's thinking stands apart, so that it can't push the answer out of the excerpt.
        said = without_thinking(item.answer)
        thinking = "".join(item.answer[start:end] for start, end in thinking_spans(item.answer))
        fields["answer"] = TextSlice(said, 0, _ANSWER_CHARS)
        fields["declined"] = item.declined
        if thinking:
            fields["thinking"] = TextSlice(thinking, 0, _ANSWER_CHARS)
        if marks and item.context is not None:
            fields["unsupported"] = unsupported_spans(replace(item, answer=said))
    count = len(chunks) if trace.retrieval else None
    return {"passages": passages, "chunks": shown, "count": count} | _present(fields)


def _counted(match: Match, cut: Cut | None) -> tuple[list[Piece], int]:
    """The pieces that the metric sees, and the last rank that it does."""
    if cut and cut.in_chars:
        whole_chunks = bisect_left(list(accumulate(match.chunk_chars)), cut.size)
        return list(within_budget(match, cut.size)), whole_chunks + 1
    last = cut.size if cut else ALL
    return [piece for piece in match.pieces if piece.rank <= last], last


def _passage(target: Target, pieces: Sequence[Piece]) -> dict[str, object]:
    passage = target.passage
    start = target.places[0].start if target.places else passage.char_start
    text = TextSlice(passage.text or "", 0, _MARKED_CHARS, target.doc_id, start)
    where = {
        "doc": target.doc_id,
        "whole": passage.is_whole_document,
        "page": passage.extra.get(PAGE),
    }
    return {"text": text, "pieces": [(p.start, p.end) for p in pieces]} | _present(where)


def _excerpt(chunk: Chunk, pieces: Sequence[Piece]) -> tuple[TextSlice, list[tuple[int, int]]]:
    """A long chunk is cut down to the stretch around its marks."""
    spans = sorted((p.chunk_offset, p.chunk_offset + p.end - p.start) for p in pieces)
    start, end = 0, _PLAIN_CHARS
    if spans:
        start = max(0, spans[0][0] - _LEAD_CHARS)
        end = min(max(span[1] for span in spans) + _LEAD_CHARS, start + _MARKED_CHARS)
    # An ellipsis stands before an excerpt that doesn't start its chunk.
    shift = (start > 0) - start
    moved = [(first + shift, min(last, end) + shift) for first, last in spans if first < end]
    return TextSlice(chunk.text, start, end, chunk.doc_id, chunk.char_start), moved


def _present(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}
