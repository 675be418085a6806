"""`ragci golden coverage`: where real questions land that the golden set doesn't test.

A question lands where its first result lies. The corpus is divided into areas: a document, or a
stretch of a long one. An area is covered if a golden question has a passage in it.
"""

import dataclasses
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from msgspec.structs import replace

from ragci.contract import Answer, Chunk, RetrievalTrace, Step
from ragci.engine.dataset import document_text, locate, make_dataset
from ragci.engine.evaluator import Configuration, Evaluator
from ragci.engine.loading import load_pipeline, load_scoring
from ragci.engine.project import Project
from ragci.errors import InputError, RagciError
from ragci.golden.store import command_line, golden_store
from ragci.golden.traffic import Asked, read_traffic
from ragci.metrics.answers import Declines
from ragci.model.case import Case, Question
from ragci.model.run import Problem, Unscored, problems_in
from ragci.model.trace import Observation, Trace, item_of
from ragci.record import Record
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Block, Chart, Commands, Paragraph, Point, Series, Table, View
from ragci.text.wording import count, shortened

_AREA_CHARS = 8000
# Enough to know each share to about two points.
_MOST_ASKED = 2000
_EXAMPLES, _AREAS_SHOWN, _MOST_DRAWN = 3, 8, 500
_Spot: TypeAlias = tuple[str, int | None, int | None]
"""An area's document and offsets."""


class Area(Record, frozen=True):
    doc_id: str
    share: float
    """Of the traffic."""
    examples: list[str]
    """The most asked first."""
    char_start: int | None
    char_end: int | None
    """Null where the area is its whole document."""


class Coverage(Record, frozen=True):
    """The result of `golden coverage`. Shares are of the traffic on which the pipeline worked."""

    uncovered: float
    """The share that lands where no golden question does."""
    areas: list[Area]
    """Those places, the largest first."""
    empty: float
    """The share that gets no result."""
    declined: float | None
    """The share whose answer declines. Null where there are no answers."""
    unplaced: float
    """The share whose first result lies in no known document."""
    traffic: int
    """Questions in the source, with their repeats."""
    distinct: int
    asked: int
    """The distinct questions that were looked at: all, or a random sample of much traffic."""
    failed: int
    problems: list[Problem]


OUTPUT = Coverage


class _Map:
    """The areas of the corpus, and the pipeline that says in which one a question lands."""

    def __init__(self, project: Project) -> None:
        cases = list(golden_store(project).read().cases.values())
        self._dataset = make_dataset(cases, project.corpus())
        self._evaluator = Evaluator(project.settings.runner)
        self.can_ask = False
        if project.has_pipeline:
            pipeline, scoring = load_pipeline(project), load_scoring(project)
            self._configuration = Configuration(project, pipeline, self._dataset, scoring)
            self.can_ask = self._configuration.takes_any_question

    def golden_questions(self) -> Counter[_Spot]:
        """A question with an answer and no passage tests the area in which it lands."""
        counts = Counter[_Spot]()
        unanchored = []
        for question in self._dataset.questions:
            if question.case.unanswerable:
                continue
            options = [option for target in question.targets for option in target.options]
            places = [(p.doc_id, p.start, p.end) for option in options for p in option.places]
            if self._dataset.corpus is None:
                places = [(option.doc_id, 0, 0) for option in options if option.doc_id]
            counts.update({spot for place in places for spot in self._spots(*place)})
            if question.case.is_labelled and not options:
                unanchored.append(question.case)
        return counts + Counter(filter(None, map(self.landing, self.ask(unanchored))))

    def ask(self, cases: Sequence[Case], answers: bool = False) -> list[Trace]:
        if not (self.can_ask and cases):
            return []
        numbered = [replace(case, id=str(at)) for at, case in enumerate(cases)]
        traces = {}
        with self._configuration.project.console.progress("Questions", len(cases)) as advance:
            for case, trace in self._evaluator.ask(self._configuration, numbered, answers=answers):
                traces[case.id] = trace
                advance()
        return [traces[case.id] for case in numbered]

    def landing(self, trace: Trace) -> _Spot | None:
        if not (chunks := _chunks(trace)):
            return None
        place = locate(self._dataset, chunks[0])
        doc_id = chunks[0].doc_id if self._dataset.corpus is None else place.doc_id
        middle = (place.start + place.end) // 2
        return self._spots(doc_id, middle, middle + 1)[0] if doc_id else None

    def _spots(self, doc_id: str, start: int, end: int) -> list[_Spot]:
        """The areas that this span touches. A long document is divided equally."""
        length = len(document_text(self._dataset, doc_id) or "")
        if (parts := round(length / _AREA_CHARS)) < 2:
            return [(doc_id, None, None)]
        first, last = (min(at * parts // length, parts - 1) for at in (start, end - 1))
        touched = range(first, last + 1)
        return [(doc_id, n * length // parts, (n + 1) * length // parts) for n in touched]


def _chunks(trace: Trace) -> list[Chunk]:
    return trace.whole_retrieval.all_chunks if trace.whole_retrieval else []


def lands_uncovered(project: Project, cases: Sequence[Case]) -> list[bool]:
    """Whether each case lands where no golden question does. False if that can't be told."""
    unknown = [False] * len(cases)
    if not golden_store(project).read().cases:
        return unknown
    try:
        # An import is composed without its adapter, whose code may declare parameters.
        areas = _Map(project.compose(project.root, project.arguments, "if_configured"))
        if not areas.can_ask:
            return unknown
        project.console.note("Asking the pipeline, to prefer questions from uncovered areas.")
        covered = areas.golden_questions()
        spots = map(areas.landing, areas.ask(cases))
        return [spot is not None and spot not in covered for spot in spots]
    except RagciError as error:
        project.console.warn(f"Uncovered areas get no preference, as the pipeline failed: {error}")
        return unknown


def execute(project: Project) -> Outcome:
    traffic, sample = _traffic(project)
    areas, settings = _Map(project), project.settings
    if areas.can_ask:
        traces = areas.ask([asked.case() for asked in sample], bool(settings.runner.answers))
    elif any(asked.retrieved for asked in sample):
        project.console.note("No pipeline can be asked, so the traces' own results are used.")
        traces = [_recorded(asked) for asked in sample]
    else:
        raise InputError(
            "Coverage needs a pipeline that retrieves for any question, or traces that hold what "
            "was retrieved. Set corpus.path for the built-in pipeline, or adapter.file for yours."
        )
    declines = Declines.of_settings(settings.metrics)
    counts, failures = Counter[str](), []
    landed: dict[_Spot, Counter[str]] = defaultdict(Counter)
    for asked, trace in zip(sample, traces, strict=True):
        counts["worked" if trace.error is None else "failed"] += asked.count
        if trace.error is not None:
            failures.append((asked.question, Unscored("pipeline", trace.error)))
            continue
        if spot := areas.landing(trace):
            landed[spot][asked.question] += asked.count
        else:
            counts["unplaced" if _chunks(trace) else "empty"] += asked.count
        # The answer that production gave stands in where the pipeline is not asked for one.
        answered = trace if trace.answer else _recorded(asked)
        if item := item_of(Observation(Question(asked.case(), ""), answered)):
            counts["declined"] += asked.count * declines.of(item)
    golden, total = areas.golden_questions(), max(1, counts["worked"])
    every: dict[_Spot, Area] = {}
    for spot in sorted(landed, key=lambda spot: (-landed[spot].total(), spot)):
        examples = [question for question, _ in landed[spot].most_common(_EXAMPLES)]
        doc_id, start, end = spot
        every[spot] = Area(doc_id, landed[spot].total() / total, examples, start, end)
    uncovered = [area for spot, area in every.items() if spot not in golden]
    result = Coverage(
        uncovered=sum(area.share for area in uncovered),
        areas=uncovered,
        empty=counts["empty"] / total,
        declined=counts["declined"] / total if "declined" in counts else None,
        unplaced=counts["unplaced"] / total,
        traffic=sum(asked.count for asked in traffic),
        distinct=len(traffic),
        asked=len(sample),
        failed=len(failures),
        problems=problems_in(failures),
    )
    points = [Point(golden[s], 100 * area.share, label=_name(area)) for s, area in every.items()]
    unknown = (counts["failed"] + counts["unplaced"]) / (counts["failed"] + counts["worked"])
    view = _view(project, result, points[:_MOST_DRAWN])
    return Outcome(result, view, "ok" if unknown <= settings.gate.max_missing else "untrustworthy")


def plan(project: Project) -> Outcome:
    asked = len(_traffic(project)[1])
    return planned(f"{count(asked, 'question')} would be put to the pipeline", evaluations=asked)


def _traffic(project: Project) -> tuple[list[Asked], list[Asked]]:
    """All of it, and a sample of its rows, in which a question counts as often as it was drawn."""
    if (source := project.settings.golden.source) is None:
        raise InputError("Name your traces, or a log of questions: golden.source=FILE.")
    if not (traffic := read_traffic(project.root / source, project.settings).questions):
        raise InputError(f"{source} holds no questions.")
    if len(traffic) <= _MOST_ASKED:
        return traffic, traffic
    rng, counts = random.Random(project.settings.seed), [asked.count for asked in traffic]
    drawn = Counter(rng.sample(range(len(traffic)), _MOST_ASKED, counts=counts))
    return traffic, [dataclasses.replace(traffic[at], count=n) for at, n in drawn.most_common()]


def _recorded(asked: Asked) -> Trace:
    chunks = [Chunk(each.text or "", each.doc_id) for each in asked.retrieved]
    answer = Answer(asked.answer) if asked.answer else None
    return Trace(RetrievalTrace([Step(asked.question, chunks)]), answer)


def _name(area: Area) -> str:
    if area.char_start is None:
        return area.doc_id
    return f"{area.doc_id}, characters {area.char_start:,}–{area.char_end:,}"


def _view(project: Project, result: Coverage, points: Sequence[Point]) -> View:
    golden = project.settings.golden
    facts = f"{golden.source} has {count(result.traffic, 'question')}, {result.distinct:,} distinct"
    if result.asked < result.distinct:
        facts += f"; the shares are from a random sample of {_MOST_ASKED:,}"
    facts += f". {result.empty:.0%} get no result"
    if result.declined is None:
        facts += ". To count declines too, add runner.answers=true."
    else:
        facts += f", and {result.declined:.0%} are declined."
    blocks: list[Block] = [Paragraph(facts)]
    for problem in result.problems[:3]:
        text = f"Left out: the pipeline failed on {count(len(problem.ids), 'question')}"
        blocks.append(Paragraph(f"{text} ({problem.reason}).", "warning"))
    if result.unplaced:
        text = f"For {result.unplaced:.0%}, the first result lies in no known document. "
        blocks.append(Paragraph(f"{text}Give chunks a doc_id, or set corpus.path.", "warning"))
    kinds = {"covered": [p for p in points if p.x], "uncovered": [p for p in points if not p.x]}
    series = [Series(name, members) for name, members in kinds.items() if members]
    title = "Each area's traffic against its golden questions"
    blocks.append(Chart(title, "golden questions", "% of traffic", series))
    if areas := result.areas[:_MOST_DRAWN]:
        rows = [[_name(a), f"{a.share:.1%}", shortened(a.examples[0], 120)] for a in areas]
        title = f"{count(len(result.areas), 'area')} with no golden question"
        columns, left_out = ["Area", "Traffic", "Most asked"], len(result.areas) - len(rows)
        blocks.append(Table(title, columns, rows, (1,), _AREAS_SHOWN, left_out=left_out))
        sampled = f"golden.source={golden.source}", f"golden.count={golden.count}"
        step = command_line(project, "golden import", *project.typed("adapter"), *sampled)
        blocks += [Paragraph("An import takes questions from those areas first:"), Commands([step])]
    title = f"{result.uncovered:.0%} of the traffic lands where no golden question does"
    return View(title, "warning" if result.uncovered else "good", blocks)
