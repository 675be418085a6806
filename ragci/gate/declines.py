"""Declining is not improving: blocks a change that declines more of the answerable questions.

An answer that says nothing is perfectly faithful, breaks no rule and costs little. So wherever
declining earns something on a gated metric, `answer_rate` is tested too.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ragci.gate.pairing import Column, Pairing, same_output
from ragci.gate.records import Decision
from ragci.metrics.answers import ANSWER_RATE
from ragci.metrics.digests import is_unlabelled
from ragci.model.run import Run
from ragci.stats.resampling import TOLERANCE, Floats
from ragci.stats.rule import Comparison, Paired, Rule, Verdict, compare_family
from ragci.text.wording import count, some

_GOOD = (Verdict.PASS, Verdict.IMPROVED)


def with_declines(
    decision: Decision,
    pairing: Pairing,
    columns: Sequence[Column],
    runs: tuple[Run, Run],
    rule: Rule,
) -> Decision:
    """The decision, changed if its gated metrics hide a rise in declines."""
    before, after = pairing.scores(ANSWER_RATE)
    unanswerable = np.array(["unanswerable" in result.digests for result in pairing.before])
    column = next((c for c in columns if _declining_pays(c, after < 1, unanswerable)), None)
    if column is None or decision.verdict == Verdict.REGRESSION:
        return decision
    name, worst = column.metric.name, before
    definitions = [[m.definition for m in r.info.metrics if m.name == ANSWER_RATE] for r in runs]
    if unrecorded := definitions[0] != definitions[1]:
        before, worst = _guessed(pairing, column, after)
    # A question with no labels gates only where a gated metric scores it.
    after[np.isnan(column.before) & np.array([*map(is_unlabelled, pairing.before)])] = np.nan
    if (found := _compare(pairing, before, after, rule)) is None:
        return decision
    if found.verdict == Verdict.REGRESSION:
        ids = [pairing.before[at].id for at in np.flatnonzero(after < before).tolist()]
        reason = (
            f"The pipeline now declines {count(len(ids), 'answerable question')} that it answered "
            f"before, of {found.n:,}: {some(ids)}. Declining is not improving, however it scores "
            f"on {name}."
        )
        return _changed(decision, Verdict.REGRESSION, reason, found)
    if unrecorded and (feared := _compare(pairing, worst, after, rule)):
        reason = (
            f"The pipeline declines {count(int((after < 1).sum()), 'answerable question')}, which "
            f"{name} doesn't hold against it, and the baseline doesn't record which it declined. "
            "On the baseline's commit, run `ragci baseline` again."
        )
        if feared.verdict == Verdict.REGRESSION:
            return _changed(decision, Verdict.UNTRUSTWORTHY, reason)
        decision = replace(decision, notes=[*decision.notes, f"Warning: {reason}"])
    if found.delta <= -max(rule.min_effect, TOLERANCE) and decision.verdict in _GOOD:
        reason = (
            f"The pipeline answers {found.candidate:.0%} of the answerable questions, down from "
            f"{found.baseline:.0%}. That may be chance, but {name} would not show it."
        )
        return _changed(decision, Verdict.INCONCLUSIVE, reason, found)
    return decision


def _declining_pays(
    column: Column, declined: NDArray[np.bool_], unanswerable: NDArray[np.bool_]
) -> bool:
    if column.metric.needs == "passages" or column.metric.timed or not declined.any():
        return False
    earned = column.metric.lower_is_better or (column.after[declined] > 0).any()
    return bool(earned or np.nansum(column.gains[unanswerable]) > 0)


def _guessed(pairing: Pairing, column: Column, after: Floats) -> tuple[Floats, Floats]:
    """The baseline's `answer_rate` where it has none: the lowest it can be, and a likely highest.

    A question that scored otherwise than a decline does now was answered.
    """
    declined, known = after < 1, ~np.isnan(column.before)
    like_a_decline = np.isin(column.before.round(6), column.after[declined].round(6))
    lowest = np.where(known, ~like_a_decline, np.nan)
    pairs = zip(pairing.before, pairing.after, strict=True)
    unchanged = like_a_decline & np.array([same_output(*pair, ["answer"]) for pair in pairs])
    # Nobody records a baseline that declines most questions.
    if declined.sum() > np.count_nonzero(~np.isnan(after)) / 2:
        unchanged[:] = False
    return lowest, np.where(known, np.where(unchanged, after, 1), np.nan)


def _compare(pairing: Pairing, before: Floats, after: Floats, rule: Rule) -> Comparison | None:
    both = ~np.isnan(before + after)
    paired = Paired(before[both], after[both], pairing.groups[both], ANSWER_RATE)
    return compare_family([paired], rule)[0] if both.any() else None


def _changed(decision: Decision, verdict: Verdict, reason: str, *more: Comparison) -> Decision:
    comparisons = [
        replace(c, verdict=Verdict.PASS) if c.verdict == Verdict.IMPROVED else c
        for c in decision.comparisons
        if not more or (c.metric, c.slice) != (ANSWER_RATE, None)
    ]
    return replace(
        decision,
        verdict=verdict,
        reasons=[reason, *decision.reasons],
        comparisons=[*comparisons, *more],
        other_metrics=[m for m in decision.other_metrics if not more or m.metric != ANSWER_RATE],
    )
