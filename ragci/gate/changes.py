"""Compares two runs question by question. Only the traces of changed questions are decoded."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from math import isnan

from msgspec.structs import replace

from ragci.contract import Chunk, RetrievalTrace, Step
from ragci.engine.dataset import Dataset, chunks_from_places
from ragci.engine.loading import load_dataset
from ragci.engine.project import Project
from ragci.engine.recordings import Recording
from ragci.errors import InputError
from ragci.gate.causes import CAUSE_OF_FAILURE, find_cause, new_decline, worst_trial
from ragci.gate.change_words import UNSTEADY, question_row
from ragci.gate.pairing import Column, Pairing
from ragci.gate.parts import shift_of
from ragci.gate.records import (
    CauseCount,
    Diff,
    Direction,
    QuestionChange,
    Quote,
)
from ragci.io.files import STATE_DIR
from ragci.io.secrets import masked_json
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import RetrievalScorer, within_budget
from ragci.model.case import PAGE
from ragci.model.run import Result, Run, Score
from ragci.model.run_file import StoredRun, holds_run
from ragci.model.trace import Observation, Trace
from ragci.report.summary import marks_words
from ragci.report.view import Questions, RunFile
from ragci.stats.resampling import TOLERANCE
from ragci.text.answers import without_thinking

_ORDER: tuple[Direction, ...] = ("worse", "unscored", "better", "added", "same")
_REBUILT, _MOST_REBUILT = STATE_DIR / "before.json", 1000
_GONE = "(The corpus doesn't have this chunk's text now.)"


def compare_runs(pairing: Pairing, after: StoredRun, quote: bool = False) -> Diff:
    """Each question is reported under the first of the telling metrics on which it got worse."""
    columns, threshold = pairing.telling_columns, pairing.settings.metrics.threshold
    metrics = [column.metric for column in columns]
    rows = _rows(pairing, columns, after.run)
    worse = {row.id for row in rows.values() if row.change == "worse" and row.cause is None}
    wanted = worse | {row.id for row in rows.values() if quote and row.change == "better"}
    by_name = {metric.name: metric for metric in metrics}
    pairs = {
        old.id: (old, new)
        for old, new in zip(pairing.before, pairing.after, strict=True)
        if new is not None and old.id in wanted
    }
    for seen in after.observations(wanted) if wanted else ():
        row, target = rows[seen.question.case.id], None
        if row.id in worse:
            seen = worst_trial(seen, pairs[row.id][1], row.metric)
            cause, detail, target = find_cause(by_name[row.metric], *pairs[row.id], seen, threshold)
            row = replace(row, cause=cause, detail=detail)
        rows[row.id] = _with_quotes(row, seen, target) if quote else row

    shifts = (shift_of(columns[0], name, pairing.slices[name]) for name in sorted(pairing.slices))
    causes = Counter(row.cause for row in rows.values() if row.cause)
    return Diff(
        before_id=pairing.baseline.info.id,
        after_id=after.run.info.id,
        overall=shift_of(columns[0], "all", range(len(pairing.before))),
        causes=[CauseCount(*counted) for counted in causes.most_common()],
        collapsed=pairing.collapsed,
        strata=[shift for shift in shifts if shift],
        questions=sorted(rows.values(), key=_place),
    )


def question_list(
    project: Project,
    diff: Diff,
    before: Recording,
    after: Recording,
    sides: tuple[str, str],
    dataset: Dataset | None = None,
) -> Questions:
    """The page's list. `dataset` saves reading the corpus again, where that is needed."""
    earlier = RunFile(str(before.traces), diff.before_id)
    if not holds_run(before.traces, diff.before_id):
        with suppress(InputError, OSError):
            earlier = _rebuilt(project, diff, before.run, dataset) or earlier
    return Questions(
        [*map(question_row, diff.questions)],
        RunFile(str(after.traces), diff.after_id),
        earlier,
        sides,
        marks_words(after.run),
    )


def _rebuilt(
    project: Project, diff: Diff, baseline: Run, dataset: Dataset | None
) -> RunFile | None:
    """A fresh clone has no traces of the baseline, but it has their places, and the corpus."""
    has_page = "html" in project.settings.report
    ids = {row.id for row in diff.questions[:_MOST_REBUILT] if has_page or row.change != "same"}
    if not (results := [row for row in baseline.results if row.id in ids and row.places]):
        return None
    today = dataset or load_dataset(project)
    results = [result for result in results if result.id in today.by_id]

    def line(result: Result) -> bytes:
        texts = zip(chunks_from_places(today, result.places), result.places, strict=True)
        chunks = [chunk or Chunk(_GONE, place.doc_id, place.start) for chunk, place in texts]
        trace = Trace(RetrievalTrace([Step("", chunks)]))
        return masked_json(today.observe(today.by_id[result.id], trace))

    StoredRun(Run(baseline.info, results), lambda: map(line, results)).write(
        project.root / _REBUILT
    )
    return RunFile(str(project.root / _REBUILT), baseline.info.id, is_rebuilt=True)


def at_equal_budget(before: Run, after: StoredRun, metric: str, threshold: float) -> float | None:
    """The later run's mean when each question's chunks are cut to the size they had before."""
    cut = parse_cut(metric)
    budgets = {
        old.id: old.sizes.get("context", 0) for old in before.results if metric in old.scores
    }
    scores: list[Score] = []
    for seen in after.observations(budgets) if cut else ():
        if cut and seen.match:
            pieces = within_budget(seen.match, budgets[seen.question.case.id])
            match = replace(seen.match, pieces=tuple(pieces))
            scores += RetrievalScorer([cut], threshold).score(replace(seen, match=match)).values()
    values = [score for score in scores if isinstance(score, float)]
    return sum(values) / len(values) if values else None


def _rows(pairing: Pairing, columns: Sequence[Column], run: Run) -> dict[str, QuestionChange]:
    unpaired = {result.id: result for result in run.results}
    scores = [(c, c.before.tolist(), c.after.tolist()) for c in columns]
    rows = {}
    for at, (old, new) in enumerate(zip(pairing.before, pairing.after, strict=True)):
        question = unpaired.pop(old.id, old).question
        told = [_row(c, at, was[at], now[at], old, new, question) for c, was, now in scores]
        rows[old.id] = next((row for row in told if row.change == "worse"), told[0])
    name = columns[0].metric.name
    for new in unpaired.values():
        rows[new.id] = QuestionChange(
            new.id,
            new.question,
            name,
            "added",
            after=new.scores.get(name),
            ranks_after=new.ranks,
            explanations=new.explanations,
            documents=new.documents,
            strata=new.strata,
            asked_with=new.asked_with,
        )
    return rows


def _row(
    column: Column, at: int, was: float, now: float, old: Result, new: Result | None, question: str
) -> QuestionChange:
    gain = (now - was) * (-1 if column.metric.lower_is_better else 1)
    change: Direction = "worse" if gain < -TOLERANCE else "better" if gain > TOLERANCE else "same"
    if at in column.missing:
        change = "unscored"
    elif isnan(was) and not isnan(now):
        change = "added"
    elif at in column.unsteady:
        change = "same"
    failure = column.missing.get(at) or column.counted_as_misses.get(at)
    detail = UNSTEADY if at in column.unsteady else new_decline(old, new)
    return QuestionChange(
        old.id,
        question,
        column.metric.name,
        change,
        None if isnan(was) else was,
        None if isnan(now) else now,
        old.ranks,
        new.ranks if new else (),
        CAUSE_OF_FAILURE.get(failure.kind) if failure and change != "same" else None,
        failure.reason if failure else detail,
        new.explanations if new else {},
        (new or old).documents,
        (new or old).strata,
        asked_with=(new or old).asked_with,
    )


def _place(row: QuestionChange) -> tuple[int, float]:
    size = 0.0 if row.before is None or row.after is None else abs(row.after - row.before)
    return _ORDER.index(row.change), -round(size, 9)


def _with_quotes(row: QuestionChange, seen: Observation, target: int | None) -> QuestionChange:
    targets, trace = seen.question.targets, seen.trace
    passage = instead = None
    if targets:
        moved = targets[_most_moved(row) if target is None else target]
        passage = Quote.of(moved.passage.text or "", moved.doc_id)
        if isinstance(page := moved.passage.extra.get(PAGE), int):
            passage = replace(passage, page=page)
    if target is not None and trace.retrieval and seen.match:
        relevant = {piece.rank for piece in seen.match.pieces}
        ranked = enumerate(trace.retrieval.all_chunks, 1)
        if chunk := next((chunk for rank, chunk in ranked if rank not in relevant), None):
            instead = Quote.of(chunk.text, chunk.doc_id)
    answer = Quote.of(without_thinking(trace.answer.text)) if trace.answer else None
    return replace(row, passage=passage, instead=instead, answer=answer)


def _most_moved(row: QuestionChange) -> int:
    pairs = zip(row.ranks_before, row.ranks_after, strict=False)
    moves = [abs((1 / now if now else 0) - (1 / was if was else 0)) for was, now in pairs]
    return moves.index(max(moves)) if moves else 0
