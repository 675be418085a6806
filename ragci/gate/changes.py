"""Compares two runs question by question. Only the traces of changed questions are decoded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import isnan
from statistics import fmean

from msgspec.structs import replace

from ragci.contract import Chunk, RetrievalTrace, Step
from ragci.engine.dataset import Dataset, chunks_from_places
from ragci.engine.loading import load_dataset
from ragci.engine.project import Project
from ragci.engine.recordings import Recording
from ragci.errors import InputError
from ragci.gate.causes import CAUSE_OF_FAILURE, find_cause, worst_trial
from ragci.gate.pairing import Column, Pairing
from ragci.gate.parts import Shift, shift_of
from ragci.io.files import STATE_DIR
from ragci.io.secrets import masked_json
from ragci.metrics.answers import ANSWER_RATE
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import RetrievalScorer, within_budget
from ragci.model.case import PAGE
from ragci.model.run import Metric, Result, Run
from ragci.model.run_file import StoredRun, holds_run
from ragci.model.trace import Observation, Trace
from ragci.record import Record
from ragci.report.questions import Cause, Direction, QuestionChange, Quote
from ragci.report.summary import cause_tally
from ragci.report.view import Block, Change, Changes, RunFile, Tone
from ragci.stats.resampling import TOLERANCE
from ragci.text.answers import without_thinking
from ragci.text.wording import count, share

_ORDER: tuple[Direction, ...] = ("worse", "unscored", "better", "added", "same")
_REBUILT = STATE_DIR / "before.json"
_MOST_REBUILT = 1000
_MOST_SLICES = 12
_GONE = "(The corpus doesn't have this chunk's text now.)"
_UNSTEADY = "it varies by itself"


class CauseCount(Record, frozen=True):
    cause: Cause
    questions: int


def compare_questions(
    pairing: Pairing, stored: StoredRun, quote: bool = False
) -> list[QuestionChange]:
    """Each is told on the first telling metric on which it got worse.

    The worse come first: metric by metric, as their units differ, and the largest drop first.
    """
    columns, threshold = pairing.telling_columns, pairing.settings.metrics.threshold
    worse_on = {at: column for column in reversed(columns) for at in column.worse}
    asked = {result.id: result for result in stored.run.results}
    rows: dict[str, QuestionChange] = {}
    to_read: dict[str, tuple[Metric, Result, Result]] = {}
    for at, (old, new) in enumerate(zip(pairing.before, pairing.after, strict=True)):
        column = worse_on.get(at, columns[0])
        # A question that was edited or removed has no partner, and is shown in its latest words.
        latest = asked.pop(old.id, old)
        row = _row(column, at, old, new or replace(latest, ranks=()))
        rows[old.id] = row
        is_quoted = quote and row.change == "better"
        if new and (is_quoted or (row.change == "worse" and row.cause is None)):
            to_read[old.id] = column.metric, old, new
    for added in asked.values():
        rows[added.id] = QuestionChange.of(added, columns[0].metric.name, "added")
    for seen in stored.observations(to_read) if to_read else ():
        row, target = rows[seen.question.case.id], None
        if row.change == "worse":
            metric, old, new = to_read[row.id]
            seen = worst_trial(seen, new, metric.name)
            cause, detail, target = find_cause(metric, old, new, seen, threshold)
            row = replace(row, cause=cause, detail=detail)
        rows[row.id] = _with_quotes(row, seen, target) if quote else row
    names = [column.metric.name for column in columns]
    return sorted(rows.values(), key=lambda row: _place(row, names))


def _row(column: Column, at: int, old: Result, new: Result) -> QuestionChange:
    was, now, gain = float(column.before[at]), float(column.after[at]), float(column.gains[at])
    change: Direction = "same"
    if at in column.missing:
        change = "unscored"
    elif isnan(was) and not isnan(now):
        change = "added"
    elif abs(gain) > TOLERANCE and at not in column.unsteady:
        change = "worse" if gain < 0 else "better"
    failure = column.missing.get(at) or column.counted_as_misses.get(at)
    detail = ""
    if failure:
        detail = failure.reason
    elif at in column.unsteady:
        detail = _UNSTEADY
    elif new.scores.get(ANSWER_RATE, 1) < old.scores.get(ANSWER_RATE, 0):
        detail = "it now declines to answer"
    return replace(
        QuestionChange.of(new, column.metric.name, change),
        before=None if isnan(was) else was,
        after=None if isnan(now) else now,
        ranks_before=old.ranks,
        cause=CAUSE_OF_FAILURE.get(failure.kind) if failure and change != "same" else None,
        detail=detail,
    )


def _place(row: QuestionChange, metrics: list[str]) -> tuple[int, int, float]:
    size = 0.0 if row.before is None or row.after is None else abs(row.after - row.before)
    return _ORDER.index(row.change), metrics.index(row.metric), -round(size, 9)


def _with_quotes(row: QuestionChange, seen: Observation, target: int | None) -> QuestionChange:
    targets, trace = seen.question.targets, seen.trace
    if target is not None and trace.retrieval and seen.match:
        hits = {piece.rank for piece in seen.match.pieces}
        others = (c for rank, c in enumerate(trace.retrieval.all_chunks, 1) if rank not in hits)
        row = replace(row, instead=next((Quote.of(c.text, c.doc_id) for c in others), None))
    if targets:
        moved = targets[_most_moved(row) if target is None else target]
        text, page = moved.passage.text or "", moved.passage.extra.get(PAGE)
        row = replace(row, passage=Quote.of(text, moved.doc_id, page))
    answer = Quote.of(without_thinking(trace.answer.text)) if trace.answer else None
    return replace(row, answer=answer)


def _most_moved(row: QuestionChange) -> int:
    """The passage whose reciprocal rank changed most."""
    pairs = zip(row.ranks_before, row.ranks_after, strict=False)
    moves = [abs((1 / now if now else 0) - (1 / was if was else 0)) for was, now in pairs]
    return moves.index(max(moves)) if moves else 0


def cause_counts(rows: Sequence[QuestionChange]) -> list[CauseCount]:
    counts = Counter(row.cause for row in rows if row.cause)
    return [CauseCount(cause, questions) for cause, questions in counts.most_common()]


def tally(
    rows: Sequence[QuestionChange], primary: str, may_lead_with_gains: bool = False, lead: str = ""
) -> list[Block]:
    """How many got worse, and why. Metrics other than `primary` are named."""
    harmed = [row for row in rows if row.cause]
    fates = {"lost the score" if row.change == "unscored" else "got worse" for row in harmed}
    fate = " or ".join(sorted(fates))
    if (metrics := {row.metric for row in harmed}) != {primary}:
        fate += f" on {' or '.join(sorted(metrics))}"
    compared = sum(row.before is not None or row.cause is not None for row in rows)
    better = sum(row.change == "better" for row in rows)
    text = f"{share(len(harmed), compared, 'question')} {fate}"
    if may_lead_with_gains and better > len(harmed):
        text = f"{share(better, compared, 'question')} got better, and {len(harmed):,} {fate}"
    elif better:
        text += f", and {better:,} got better"
    if unsteady := sum(row.detail == _UNSTEADY for row in rows):
        text += f"; {unsteady:,} others moved only as they do from trial to trial"
    return cause_tally(f"{lead}{text}.", rows)


def slice_shifts(pairing: Pairing) -> list[Shift]:
    column, slices = pairing.telling_columns[0], pairing.slices
    return [*filter(None, (shift_of(column, name, slices[name]) for name in sorted(slices)))]


def slice_plot(pairing: Pairing) -> Iterator[Block]:
    """The slices whose means suffered most, the worst first."""
    metric, shifts = pairing.telling_columns[0].metric, slice_shifts(pairing)
    sign = -1 if metric.lower_is_better else 1
    gains = {shift.name: round(sign * (shift.after - shift.before), 9) for shift in shifts}
    rows = []
    for s in sorted(shifts, key=lambda s: (gains[s.name], -s.n))[:_MOST_SLICES]:
        rows.append(Change(s.name, s.before, s.after, _tone(gains[s.name]), count(s.n, "question")))
    title = f"{metric.name} by slice (the questions with one tag)"
    if len(rows) < len(shifts):
        title += f": the {len(rows)} of {len(shifts):,} that lost most"
    if rows:
        yield Changes(title, rows)


def _tone(gain: float) -> Tone:
    if gain == 0:
        return "plain"
    return "good" if gain > 0 else "bad"


def earlier_traces(
    project: Project, before: Recording, rows: Sequence[QuestionChange], dataset: Dataset | None
) -> RunFile:
    """A fresh clone has no traces of the baseline, but it has their places, and the corpus."""
    info = before.run.info
    has_page = "html" in project.settings.report
    ids = {row.id for row in rows[:_MOST_REBUILT] if has_page or row.change != "same"}
    placed = [result for result in before.run.results if result.id in ids and result.places]
    if placed and not holds_run(before.traces, info.id):
        with suppress(InputError, OSError):
            today = dataset or load_dataset(project)
            placed = [result for result in placed if result.id in today.by_id]
            lines = (masked_json(_from_places(today, result)) for result in placed)
            StoredRun(Run(info, placed), lambda: lines).write(project.root / _REBUILT)
            return RunFile(str(project.root / _REBUILT), info.id, is_rebuilt=True)
    return RunFile(str(before.traces), info.id)


def _from_places(dataset: Dataset, result: Result) -> Observation:
    found = zip(chunks_from_places(dataset, result.places), result.places, strict=True)
    chunks = [chunk or Chunk(_GONE, place.doc_id, place.start) for chunk, place in found]
    return dataset.observe(dataset.by_id[result.id], Trace(RetrievalTrace([Step("", chunks)])))


def at_equal_budget(before: Run, after: StoredRun, metric: str, threshold: float) -> float | None:
    """The later run's mean when each question's chunks are cut to the size they had before."""
    if (cut := parse_cut(metric)) is None:
        return None
    budgets = {r.id: r.sizes.get("context", 0) for r in before.results if metric in r.scores}
    scorer = RetrievalScorer([cut], threshold)
    scores: list[float] = []
    for seen in after.observations(budgets):
        if seen.match:
            pieces = tuple(within_budget(seen.match, budgets[seen.question.case.id]))
            scored = scorer.score(replace(seen, match=replace(seen.match, pieces=pieces)))
            scores += [score for score in scored.values() if isinstance(score, float)]
    return fmean(scores) if scores else None
