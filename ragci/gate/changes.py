"""Compares two runs question by question. Only the traces of changed questions are decoded."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import exp, isnan, lgamma
from typing import Literal

import numpy as np
from msgspec.structs import asdict, replace

from ragci.gate.causes import find_cause, new_decline
from ragci.gate.decide import size_of
from ragci.gate.pairing import Column, Pairing, positions_by_name, slices_of
from ragci.gate.records import (
    Cause,
    CauseCount,
    Collapse,
    Diff,
    Direction,
    QuestionChange,
    Quote,
    Shift,
)
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import RetrievalScorer, within_budget
from ragci.model.case import PAGE
from ragci.model.run import Metric, Result, Run, Score
from ragci.model.run_file import StoredRun
from ragci.model.trace import Observation
from ragci.stats.resampling import TOLERANCE

_CAUSE_OF_FAILURE = {"pipeline": Cause.PIPELINE_FAILED, "stale": Cause.ANCHOR_STALE}
_ORDER: tuple[Direction, ...] = ("worse", "unscored", "better", "added", "same")
UNSTEADY = "it varies by itself"


def compare_runs(
    before: Run,
    after: StoredRun,
    metrics: Sequence[Metric],
    threshold: float,
    *,
    count_failures: bool = False,
    trust_baseline: bool = False,
    quote: bool = False,
) -> Diff:
    """Each question is reported under the first of `metrics` on which it got worse."""
    pairing = Pairing(before, after.run, "group", trust_baseline)
    columns = [pairing.column(metric, count_failures) for metric in metrics]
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
            # The trial that shows the loss best.
            if len(scores := pairs[row.id][1].trials.get(row.metric, ())) == len(seen.others) + 1:
                seen = (seen, *seen.others)[scores.index(min(scores))]
            cause, detail, target = find_cause(by_name[row.metric], *pairs[row.id], seen, threshold)
            row = replace(row, cause=cause, detail=detail)
        rows[row.id] = _with_quotes(row, seen, target) if quote else row

    parts = [Parts(column) for column in columns]
    documents = positions_by_name(result.documents for result in pairing.labelled)
    strata = positions_by_name(slices_of(result.strata) for result in pairing.labelled)
    collapsed = [
        collapse
        for own in parts
        for collapse in (*own.collapsed("document", documents), *own.collapsed("stratum", strata))
    ]
    shifts = (parts[0].shift(name, strata[name]) for name in sorted(strata))
    causes = Counter(row.cause for row in rows.values() if row.cause)
    return Diff(
        before_id=before.info.id,
        after_id=after.run.info.id,
        overall=parts[0].shift("all", range(len(pairing.before))),
        causes=[CauseCount(*counted) for counted in causes.most_common()],
        collapsed=sorted(collapsed, key=lambda c: (c.after - c.before) * c.n),
        strata=[shift for shift in shifts if shift],
        questions=sorted(rows.values(), key=_place),
    )


def at_equal_budget(before: Run, after: StoredRun, metric: str, threshold: float) -> float | None:
    """The later run's mean when each question's chunks are cut to the size they had before."""
    cut = parse_cut(metric)
    budgets = {
        old.id: int(size_of(old, "context")) for old in before.results if metric in old.scores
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
        _CAUSE_OF_FAILURE.get(failure.kind) if failure and change != "same" else None,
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
        own = targets[_most_moved(row) if target is None else target]
        passage = Quote.of(own.passage.text or "", own.doc_id)
        if isinstance(page := own.passage.extra.get(PAGE), int):
            passage = replace(passage, page=page)
    if target is not None and trace.retrieval and seen.match:
        relevant = {piece.rank for piece in seen.match.pieces}
        ranked = enumerate(trace.retrieval.all_chunks, 1)
        if chunk := next((chunk for rank, chunk in ranked if rank not in relevant), None):
            instead = Quote.of(chunk.text, chunk.doc_id)
    answer = Quote.of(trace.answer.text) if trace.answer else None
    return replace(row, passage=passage, instead=instead, answer=answer)


def _most_moved(row: QuestionChange) -> int:
    pairs = zip(row.ranks_before, row.ranks_after, strict=False)
    moves = [abs((1 / now if now else 0) - (1 / was if was else 0)) for was, now in pairs]
    return moves.index(max(moves)) if moves else 0


_FEWEST_WORSE = 3
_KEPT_AT_MOST = 0.5
_FALSE_ALARMS = 0.05


class Parts:
    """One metric on parts of the questions. A part is a list of positions in the column."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._gains = column.gains
        self._paired = ~np.isnan(self._gains)

    def shift(self, name: str, positions: Sequence[int]) -> Shift | None:
        at = np.asarray(positions, dtype=int)
        if not len(at := at[self._paired[at]]):
            return None
        column, gains = self._column, self._gains[at]
        means = float(column.before[at].mean()), float(column.after[at].mean())
        better, worse = int((gains > TOLERANCE).sum()), int((gains < -TOLERANCE).sum())
        return Shift(name, column.metric.name, *means, len(at), better, worse)

    def collapsed(
        self, kind: Literal["document", "stratum"], parts: Mapping[str, Sequence[int]]
    ) -> list[Collapse]:
        """Parts that lost half of their score, and more than chance explains (Fisher's test)."""
        if self._column.metric.lower_is_better:
            return []
        is_worse = self._gains < -TOLERANCE
        could_fall = self._paired & (self._column.before > TOLERANCE)
        all_worse, all_could = int(is_worse.sum()), int(could_fall.sum())
        candidates = {name: list(at) for name, at in parts.items() if len(at) >= _FEWEST_WORSE}
        found = []
        for name, at in candidates.items():
            if is_worse[at].sum() < _FEWEST_WORSE or (shift := self.shift(name, at)) is None:
                continue
            if shift.after <= _KEPT_AT_MOST * shift.before + TOLERANCE:
                chance = at_least(shift.worse, int(could_fall[at].sum()), all_worse, all_could)
                if chance * len(candidates) <= _FALSE_ALARMS:
                    found.append(Collapse(**asdict(shift), kind=kind))
        return found


def at_least(hits: int, drawn: int, marked: int, total: int) -> float:
    """The hypergeometric upper tail. Importing SciPy for it would slow every gate down."""

    def log_choose(n: int, k: int) -> float:
        return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)

    ways = log_choose(total, drawn)
    return sum(
        exp(log_choose(marked, k) + log_choose(total - marked, drawn - k) - ways)
        for k in range(max(hits, drawn - total + marked), min(drawn, marked) + 1)
    )
