"""`ragci golden coverage`: where real questions land that the golden set doesn't test.

A question lands where its first result lies. The corpus is divided into areas: a document, or a
stretch of a long one. An area is covered if a golden question has a passage in it.
"""

import dataclasses
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ragci.contract import Answer, Chunk, RetrievalTrace, Step
from ragci.engine.dataset import Dataset, document_text, locate, make_dataset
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


class _Spot(NamedTuple):
    doc_id: str
    start: int | None = None
    end: int | None = None


class Area(Record, frozen=True):
    doc_id: str
    share: float
    """Of the traffic."""
    examples: list[str]
    """The most asked first."""
    char_start: int | None
    char_end: int | None
    """Null where the area is its whole document."""


class Coverage(Record, frozen=True, kw_only=True):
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
    """The areas of the corpus, and how many golden questions each has."""

    def __init__(self, project: Project) -> None:
        cases = list(golden_store(project).read().cases.values())
        self.dataset = make_dataset(cases, project.corpus())
        self._evaluator = Evaluator(project.settings.runner)
        self.configuration = _configuration(project, self.dataset)

    def golden_questions(self) -> Counter[_Spot]:
        """A question with an answer and no passage tests the area in which it lands."""
        questions = [each for each in self.dataset.questions if not each.case.unanswerable]
        counts = Counter(spot for each in questions for spot in set(self._labelled_spots(each)))
        unanchored = [each.case for each in questions if each.case.is_labelled and not each.targets]
        counts.update(filter(None, map(self.landing, self.ask(unanchored))))
        return counts

    def ask(self, cases: Sequence[Case], answers: bool = False) -> list[Trace]:
        if self.configuration is None or not cases:
            return []
        numbered = [replace(case, id=str(at)) for at, case in enumerate(cases)]
        traces = {}
        with self.configuration.project.console.progress("Questions", len(cases)) as advance:
            for case, trace in self._evaluator.ask(self.configuration, numbered, answers=answers):
                traces[case.id] = trace
                advance()
        return [traces[case.id] for case in numbered]

    def landing(self, trace: Trace) -> _Spot | None:
        if not (chunks := _chunks(trace)):
            return None
        if self.dataset.corpus is None:
            return _Spot(chunks[0].doc_id) if chunks[0].doc_id else None
        place = locate(self.dataset, chunks[0])
        if place.doc_id is None:
            return None
        middle = (place.start + place.end) // 2
        return next(self._spots(place.doc_id, middle, middle + 1), None)

    def _labelled_spots(self, question: Question) -> Iterator[_Spot]:
        for option in (each for target in question.targets for each in target.options):
            if self.dataset.corpus is None and option.doc_id:
                yield _Spot(option.doc_id)
            else:
                for place in option.places:
                    yield from self._spots(place.doc_id, place.start, place.end)

    def _spots(self, doc_id: str, start: int, end: int) -> Iterator[_Spot]:
        """The areas that this span touches. A long document is divided equally."""
        length = len(document_text(self.dataset, doc_id) or "")
        if (parts := round(length / _AREA_CHARS)) < 2:
            yield _Spot(doc_id)
            return
        for part in range(start * parts // length, min(parts, (end - 1) * parts // length + 1)):
            yield _Spot(doc_id, part * length // parts, (part + 1) * length // parts)


def _configuration(project: Project, dataset: Dataset) -> Configuration | None:
    """The pipeline, if it retrieves for any question that it is given."""
    if not project.has_pipeline:
        return None
    pipeline = load_pipeline(project)
    configuration = Configuration(project, pipeline, dataset, load_scoring(project))
    return configuration if configuration.takes_any_question else None


def _chunks(trace: Trace) -> list[Chunk]:
    return trace.whole_retrieval.all_chunks if trace.whole_retrieval else []


def lands_uncovered(project: Project, cases: Sequence[Case]) -> list[bool]:
    """Whether each case lands where no golden question does. False if that can't be told."""
    unknown = [False] * len(cases)
    if not golden_store(project).read().cases:
        return unknown
    try:
        # An import is composed without its adapter, whose code may declare parameters.
        opening = project.root, project.arguments, project.console, project.cleanup
        areas = _Map(Project.open(*opening, project.load_judges, "if_configured"))
        if areas.configuration is None:
            return unknown
        project.console.note("Asking the pipeline, to prefer questions from uncovered areas.")
        covered = areas.golden_questions()
        spots = map(areas.landing, areas.ask(cases))
    except RagciError as error:
        project.console.warn(f"Uncovered areas get no preference, as the pipeline failed: {error}")
        return unknown
    return [spot is not None and spot not in covered for spot in spots]


def execute(project: Project) -> Outcome:
    traffic = _traffic(project)
    sample, areas = _sample(traffic, project.settings.seed), _Map(project)
    if areas.configuration is not None:
        answers = bool(project.settings.runner.answers)
        traces = areas.ask([asked.case() for asked in sample], answers)
    elif any(asked.retrieved for asked in sample):
        project.console.note("No pipeline can be asked, so the traces' own results are used.")
        traces = [_recorded(asked) for asked in sample]
    else:
        raise InputError(
            "Coverage needs a pipeline that retrieves for any question, or traces that hold what "
            "was retrieved. Set corpus.path for the built-in pipeline, or adapter.file for yours."
        )
    golden, declines = areas.golden_questions(), Declines.of_settings(project.settings.metrics)
    landed: dict[_Spot, list[Asked]] = defaultdict(list)
    counts, failures = Counter[str](), []
    for asked, trace in zip(sample, traces, strict=True):
        if trace.error is not None:
            counts["failed"] += asked.count
            failures.append((asked.question, Unscored("pipeline", trace.error)))
            continue
        counts["worked"] += asked.count
        if spot := areas.landing(trace):
            landed[spot].append(asked)
        else:
            counts["unplaced" if _chunks(trace) else "empty"] += asked.count
        # The answer that production gave stands in where the pipeline is not asked for one.
        answered = trace if trace.answer else _recorded(asked)
        if item := item_of(Observation(Question(asked.case(), ""), answered)):
            counts["answered"] += asked.count
            counts["declined"] += asked.count * declines.of(item)
    total = max(1, counts["worked"])
    shares = {spot: sum(each.count for each in asked) / total for spot, asked in landed.items()}
    spots = sorted(shares, key=lambda spot: (-shares[spot], spot.doc_id, spot.start))
    result = Coverage(
        uncovered=sum(shares[spot] for spot in spots if spot not in golden),
        areas=[
            Area(spot.doc_id, shares[spot], _examples(landed[spot]), spot.start, spot.end)
            for spot in spots
            if spot not in golden
        ],
        empty=counts["empty"] / total,
        declined=counts["declined"] / total if counts["answered"] else None,
        unplaced=counts["unplaced"] / total,
        traffic=sum(asked.count for asked in traffic),
        distinct=len(traffic),
        asked=len(sample),
        failed=len(failures),
        problems=problems_in(failures),
    )
    unknown = (counts["failed"] + counts["unplaced"]) / (counts["failed"] + counts["worked"])
    is_trusted = unknown <= project.settings.gate.max_missing
    chart = _chart({spot: shares[spot] for spot in spots[:_MOST_DRAWN]}, golden)
    return Outcome(result, _view(project, result, chart), "ok" if is_trusted else "untrustworthy")


def plan(project: Project) -> Outcome:
    asked = len(_sample(_traffic(project), project.settings.seed))
    return planned(f"{count(asked, 'question')} would be put to the pipeline", evaluations=asked)


def _traffic(project: Project) -> list[Asked]:
    if (source := project.settings.golden.source) is None:
        raise InputError("Name your traces, or a log of questions: golden.source=FILE.")
    if not (questions := read_traffic(project.root / source, project.settings).questions):
        raise InputError(f"{source} holds no questions.")
    return list(questions)


def _sample(traffic: list[Asked], seed: int) -> list[Asked]:
    """A sample of the traffic's rows, so that a question counts as often as it was drawn."""
    if len(traffic) <= _MOST_ASKED:
        return traffic
    counts = [asked.count for asked in traffic]
    drawn = Counter(random.Random(seed).sample(range(len(traffic)), _MOST_ASKED, counts=counts))
    return [dataclasses.replace(traffic[at], count=times) for at, times in drawn.most_common()]


def _recorded(asked: Asked) -> Trace:
    chunks = [Chunk(each.text or "", each.doc_id) for each in asked.retrieved]
    answer = Answer(asked.answer) if asked.answer else None
    return Trace(RetrievalTrace([Step(asked.question, chunks)]), answer)


def _examples(questions: Sequence[Asked]) -> list[str]:
    return [each.question for each in sorted(questions, key=lambda q: -q.count)[:_EXAMPLES]]


def _name(doc_id: str, start: int | None, end: int | None) -> str:
    return doc_id if start is None else f"{doc_id}, characters {start:,}–{end:,}"


def _chart(shares: dict[_Spot, float], golden: Counter[_Spot]) -> Chart:
    points = [
        Point(golden[spot], 100 * share, label=_name(*spot)) for spot, share in shares.items()
    ]
    series = [
        Series("covered", [point for point in points if point.x]),
        Series("uncovered", [point for point in points if not point.x]),
    ]
    title = "Each area's traffic against its golden questions"
    return Chart(
        title, "golden questions", "% of traffic", [each for each in series if each.points]
    )


def _view(project: Project, result: Coverage, chart: Chart) -> View:
    source = project.settings.golden.source
    facts = f"{source} has {count(result.traffic, 'question')}, {result.distinct:,} distinct"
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
    blocks.append(chart)
    if result.areas:
        sampled = f"golden.source={source}", f"golden.count={project.settings.golden.count}"
        step = command_line(project, "golden import", *project.typed("adapter"), *sampled)
        rows = [
            [
                _name(area.doc_id, area.char_start, area.char_end),
                f"{area.share:.1%}",
                shortened(area.examples[0], 120),
            ]
            for area in result.areas[:_MOST_DRAWN]
        ]
        title = f"{count(len(result.areas), 'area')} with no golden question"
        columns, left_out = ["Area", "Traffic", "Most asked"], len(result.areas) - len(rows)
        blocks += [
            Table(title, columns, rows, (1,), _AREAS_SHOWN, left_out=left_out),
            Paragraph("An import takes its questions from those areas first:"),
            Commands([step]),
        ]
    title = f"{result.uncovered:.0%} of the traffic lands where no golden question does"
    return View(title, "warning" if result.uncovered else "good", blocks)
