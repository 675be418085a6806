"""Asks a gate's questions in a random order, and stops once the outcome is nearly certain."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.engine.runs import LiveRun
from ragci.engine.scoring import strata_of
from ragci.gate.comparable import limits_of, named_metrics
from ragci.gate.finding import Finding, status_of
from ragci.gate.pairing import Pairing
from ragci.gate.parts import positions_by_name, shift_of, slices_of
from ragci.gate.rescoring import has_new_labels, superseded
from ragci.gate.rules import RULE_LABELS
from ragci.gate.verdict import findings_of
from ragci.metrics.answers import ANSWER_RATE
from ragci.model.case import Question
from ragci.model.run import Result, Run, RunInfo
from ragci.stats.resampling import Floats, Integers, clusters
from ragci.stats.rule import LOOKS

# A little under the 1% that is promised, which leaves room for the rules that have no proof.
WRONG_AT_MOST = 0.008
_OUTDATED = "the baseline must be scored again. `ragci baseline` renews it"


class Bound(NamedTuple):
    """One way in which the full run could block: its mean change falling to `-margin`."""

    changes: Floats
    """Of the questions asked so far, in their random order; each from -1 to 1."""
    total: int
    margin: float
    groups: Integers
    may_block: bool = True
    """False where only the full run can tell that it is missed."""


def looks(total: int, concurrency: int) -> list[int]:
    """After how many questions to look. A batch is large enough to keep the workers busy."""
    step = max(math.ceil(total / LOOKS), concurrency)
    return [*range(step, total, step), total]


def outcome(bounds: Sequence[Bound], max_missing: float) -> Literal["pass", "block"] | None:
    """None while it is in doubt. No question may have failed so far."""
    if any(bound.may_block and has_fallen(bound) for bound in bounds):
        return "block"
    # Had the full run too many failures to be trusted, one would have shown by now.
    unseen = (1 - max_missing) ** min(len(bound.changes) for bound in bounds)
    # Passing needs every bound, so the chance of a wrong pass is no more than for one.
    cleared = unseen <= WRONG_AT_MOST and all(
        wealth(bound) >= 1 / WRONG_AT_MOST for bound in bounds
    )
    return "pass" if cleared else None


def wealth(bound: Bound) -> float:
    """A betting martingale for sampling without replacement, against a drop of `margin` or more.

    Where there is such a drop, Ville's inequality lets it ever reach 1/a with a chance of a.
    """
    changes, number = bound.changes, np.arange(1, len(bound.changes) + 1)
    sums, squares = (np.cumsum(values) - values for values in (changes, changes**2))
    left = np.clip((-bound.margin * bound.total - sums) / (bound.total - number + 1), -0.999, 0.999)
    bets = np.clip(-left * number / (squares + 0.01), 0, 0.9)
    return float(np.exp(min(50, np.log1p(bets * (changes - left) / (1 + left)).sum())))


def has_fallen(bound: Bound) -> bool:
    """Whether the drop is beyond the margin, and spread over enough groups to be significant."""
    asked, total = len(bound.changes), float(bound.changes.sum())
    if not asked:
        return False
    scatter = float((bound.changes**2).sum()) - total**2 / asked + 2
    error = math.sqrt(scatter * (1 - asked / bound.total)) / asked
    by_group = math.sqrt((np.bincount(bound.groups, bound.changes) ** 2).sum())
    return total / asked + 3 * error < -bound.margin and total < -3.5 * by_group


class EarlyStop:
    """A `Schedule` for a run. Afterwards, `findings` say why it went on to the end, if it did."""

    def __init__(self, baseline: Run, source: LiveRun, settings: Settings) -> None:
        self._baseline, self._source, self._settings = baseline, source, settings
        self._goes_on: str | None = None
        self.findings: list[Finding] = []

    def __call__(
        self, info: RunInfo, results: Mapping[str, Result]
    ) -> Iterator[Sequence[Question]]:
        settings, old = self._settings, {result.id: result for result in self._baseline.results}
        by_id = sorted(self._source.questions, key=lambda question: question.case.id)
        order = np.random.default_rng([settings.seed, 4]).permutation(len(by_id))
        questions = [by_id[at] for at in order]
        self._goes_on = self._why_not_at_all(info, old, questions)
        no_pass = self._why_no_early_pass(info)

        def unasked(wanted: Sequence[Question]) -> list[Question]:
            return [question for question in wanted if question.case.id not in results]

        yield [q for q in questions if _is_never_skipped(q, old.get(q.case.id))]
        for end in looks(len(questions), settings.runner.concurrency):
            if self._goes_on or end == len(questions):
                break
            yield unasked(questions[:end])
            found = self._outcome(self._so_far(info, results), questions, end)
            if found == "pass" and not no_pass:
                yield unasked(_in_falling_parts(self._so_far(info, results), questions))
            elif found != "block":
                continue
            if self._agrees(self._so_far(info, results), found):
                return
        why = self._goes_on or no_pass or "the outcome stayed in doubt"
        self.findings = [Finding("early_stop", "note", f"It didn't stop early: {why}.")]
        yield unasked(questions)

    def _so_far(self, info: RunInfo, results: Mapping[str, Result]) -> Pairing:
        unasked = len(self._source.questions) - len(results)
        run = Run(replace(info, unasked=unasked), list(results.values()))
        return Pairing(self._baseline, run, self._settings)

    def _why_not_at_all(
        self, info: RunInfo, old: Mapping[str, Result], questions: Sequence[Question]
    ) -> str | None:
        today = {question.case.id: question.key for question in questions if not question.stale}
        if any(today.get(id_) != result.key for id_, result in old.items()):
            return "some of the baseline's questions were edited or removed, or are stale"
        if superseded(self._baseline.info, info):
            return _OUTDATED
        return None

    def _why_no_early_pass(self, info: RunInfo) -> str | None:
        gate = self._settings.gate
        limited = [limit.metric for limit in limits_of(info, self._settings)]
        if gate.slices:
            return "each of gate.slices needs nearly all its questions before it can pass"
        for metric in (*named_metrics(info, self._settings), *limited):
            if metric.lower_is_better:
                return f"{metric.name} has no upper limit, so any question left could change it"
        if gate.on_inconclusive != "pass":
            return "gate.on_inconclusive depends on the interval of the full run"
        return None

    def _outcome(self, so_far: Pairing, questions: Sequence[Question], end: int) -> str | None:
        """Only the first `end` questions are a random sample, so only they count here."""
        if any(result.unscored for result in so_far.run.results):
            self._goes_on = "a question got no score, and only a full run shows how many don't"
        elif any(has_new_labels(*pair) for pair in so_far.pairs):
            self._goes_on = _OUTDATED
        bounds = [] if self._goes_on else list(self._bounds(so_far, questions, end))
        return outcome(bounds, self._settings.gate.max_missing) if bounds else None

    def _agrees(self, so_far: Pairing, found: str) -> bool:
        """The gate's other checks, such as for edited labels or lost text, must not object."""
        status = status_of(findings_of(so_far))
        if any(column.missing or column.counted_as_misses for column in so_far.columns):
            self._goes_on = "some questions are missing, and only a full run shows how many"
        elif found == "pass" and status != "ok":
            self._goes_on = "the questions so far left a doubt"
        return not self._goes_on and (found == "block") == (status == "regression")

    def _bounds(self, so_far: Pairing, questions: Sequence[Question], end: int) -> Iterator[Bound]:
        """Each gated metric against the baseline and against its origin; declines; each limit."""
        gate, info = self._settings.gate, so_far.run.info
        old = {result.id: result for result in self._baseline.results}
        now = {result.id: result for result in so_far.run.results}
        rows = [old.get(question.case.id) or Result("", "") for question in questions]
        is_trusted = gate.baseline_ref is not None
        tagged = [r if r.id and is_trusted else q for r, q in zip(rows, questions, strict=True)]
        groups = clusters(tagged, self._settings.stats.cluster)[:end]

        def bound(name: str, levels: Sequence[float], margin: float, may_block: bool) -> Bound:
            known = ~np.isnan(levels)
            after = np.array([now[q.case.id].scores.get(name, 0.0) for q in questions[:end]])
            changes = (after - np.array(levels[:end]))[known[:end]]
            return Bound(changes, int(known.sum()), margin, groups[known[:end]], may_block)

        gated = [c.metric.name for c in so_far.columns if not c.metric.lower_is_better]
        on_answers = any(column.metric.needs != "passages" for column in so_far.columns)
        for name in dict.fromkeys([*gated, *([ANSWER_RATE] if on_answers else [])]):
            if any(name in row.scores for row in rows):
                before = [row.scores.get(name, np.nan) for row in rows]
                yield bound(name, before, gate.min_effect, name in gated)
            if any(name in row.origin for row in rows):
                first = [(row.scores | row.origin).get(name, np.nan) for row in rows]
                yield bound(name, first, gate.min_effect, False)
        for metric, value, _ in limits_of(info, self._settings):
            if not metric.lower_is_better:
                is_new = not any(metric.name in row.scores for row in rows)
                levels = [value if is_new or metric.name in r.scores else np.nan for r in rows]
                yield bound(metric.name, levels, 0.0, False)


def _is_never_skipped(question: Question, old: Result | None) -> bool:
    """A question that the baseline lacks, or that has a rule on either side."""
    has_rule = question.case.must_pass or question.case.forbidden_documents
    return old is None or bool(has_rule) or not old.digests.keys().isdisjoint(RULE_LABELS)


def _in_falling_parts(so_far: Pairing, questions: Sequence[Question]) -> list[Question]:
    """The questions of each document and slice that looks as if it may have collapsed."""
    parts = positions_by_name([*r.documents, *slices_of(r.strata)] for r in so_far.tagged)
    shifts = (shift_of(c, name, at) for c in so_far.columns for name, at in parts.items())
    falling = {s.name for s in shifts if s and s.worse and s.after <= s.before / 2}
    return [
        question
        for question in questions
        if not falling.isdisjoint([*question.documents, *slices_of(strata_of(question.case))])
    ]
