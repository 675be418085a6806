"""The one way to a verdict: every check looks at the pairing, and the worst finding decides."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from ragci.engine.scoring import variation_in
from ragci.gate import checks, lock, pool, reach, rules
from ragci.gate.comparable import is_comparable
from ragci.gate.finding import Finding, worst_first
from ragci.gate.pairing import Pairing, crash_of
from ragci.gate.records import Decision, MeanChange, ScoreChange
from ragci.model.run import problems_in
from ragci.stats.rule import Verdict

Check: TypeAlias = Callable[[Pairing], Iterator[Finding]]
AskAgain: TypeAlias = Callable[[list[str]], Pairing]
"""Puts these questions to the pipeline once more, and gives the pairing with the new results."""

CHECKS: list[Check] = [
    # Among findings of one severity, the earlier check's leads the report.
    checks.check_comparable,
    checks.check_outdated,
    checks.check_failures,
    rules.check_corpus,
    lock.check_acceptance,
    checks.check_drops,
    pool.check_one_sided,
    pool.check_unrated,
    pool.check_new_labels,
    reach.check_reach,
    checks.check_untested,
    checks.check_decay,
    checks.check_collapse,
    rules.check_thin_chunks,
    checks.check_answers,
    checks.check_missing,
    rules.check_rules_kept,
    checks.check_can_block,
    checks.check_costly_gain,
    lock.check_recorded_scores,
    lock.check_recorded_questions,
    lock.check_baseline_change,
    lock.check_unrecorded_gain,
    lock.check_reference,
    checks.check_run,
]
RULES: list[Check] = [
    # One flaky call can break these, so the gate asks their questions again before they block.
    rules.check_forbidden,
    rules.check_must_pass,
    rules.check_limits,
    rules.check_growth,
    rules.check_latency,
]
_MENDED_BY_RECORDING = ("stale_baseline", "unrecorded_questions")
_MOST_ASKED_AGAIN = 20
"""For each rule. Where more questions break it, one flaky call is not the cause."""


def findings_of(pairing: Pairing, ask_again: AskAgain | None = None) -> list[Finding]:
    """What all the checks find, the worst first."""
    found = [finding for check in CHECKS for finding in check(pairing)]
    return worst_first([*_broken_rules(pairing, ask_again), *found])


def _broken_rules(pairing: Pairing, ask_again: AskAgain | None) -> Iterator[Finding]:
    first = [finding for rule in RULES for finding in rule(pairing)]
    blocking = [finding for finding in first if finding.severity == "block"]
    ids = list(dict.fromkeys(id_ for f in blocking for id_ in f.questions[:_MOST_ASKED_AGAIN]))
    if not (ids and ask_again):
        yield from first
        return
    again = ask_again(ids)
    second = {finding.kind: finding for rule in RULES for finding in rule(again)}
    for finding in first:
        if finding not in blocking:
            yield finding
        elif finding.kind in second:
            yield second[finding.kind]
        else:
            message = f"{finding.message} That didn't happen when it was asked again."
            yield replace(finding, severity="warn", message=message, advice="")


def decide(pairing: Pairing, ask_again: AskAgain | None = None) -> Decision:
    """The verdict, with its findings and the figures behind them."""
    acceptance = pairing.reference.acceptance if pairing.reference else None
    reason = acceptance.reason if acceptance else None
    decision = conclude(findings_of(pairing, ask_again), pairing.rule.alpha, reason)
    return _with_figures(decision, pairing)


def conclude(found: Iterable[Finding], alpha: float, acceptance: str | None = None) -> Decision:
    """The decision that follows from these findings alone."""
    findings = worst_first(found)
    if any(f.is_red and f.kind not in _MENDED_BY_RECORDING for f in findings):
        # Recording would then make a broken run the baseline, or leave the result red.
        findings = [
            replace(f, advice="", command="") if f.kind in _MENDED_BY_RECORDING else f
            for f in findings
        ]
    deciding = [finding for finding in findings if finding.is_red] or findings
    told_by_comparisons = ("drop", "inconclusive", "improved", "level")
    others = [finding for finding in findings if finding.kind not in told_by_comparisons]
    return Decision(
        verdict=_verdict(findings, acceptance is not None),
        findings=findings,
        reasons=[finding.message for finding in others if finding.is_red],
        notes=[
            f"Warning: {finding.message}" if finding.severity == "warn" else finding.message
            for finding in others
            if not finding.is_red
        ],
        next_steps=list(dict.fromkeys(finding.command for finding in deciding if finding.command)),
        alpha=alpha,
        acceptance=acceptance,
    )


def _verdict(findings: Sequence[Finding], is_accepted: bool) -> Verdict:
    kinds = {finding.kind for finding in findings}
    red = [finding for finding in findings if finding.is_red]
    if red and red[0].severity == "block":
        return Verdict.REGRESSION
    if any(finding.kind != "inconclusive" for finding in red):
        return Verdict.UNTRUSTWORTHY
    if is_accepted and not red:
        return Verdict.ACCEPTED
    if "inconclusive" in kinds:
        return Verdict.INCONCLUSIVE
    has_improved = "improved" in kinds and "one_sided_labels" not in kinds
    return Verdict.IMPROVED if has_improved else Verdict.PASS


def _with_figures(decision: Decision, pairing: Pairing) -> Decision:
    baseline, run, before, columns = pairing.baseline, pairing.run, pairing.before, pairing.columns
    primary, names = pairing.named[0].name, [column.metric.name for column in columns]
    scored = {old.id for old in before if primary in old.scores}
    return replace(
        decision,
        comparisons=pairing.comparisons,
        other_metrics=list(_other_metrics(pairing)),
        worse=_worse(pairing),
        collapsed=pairing.collapsed,
        missing=problems_in((before[at].id, why) for c in columns for at, why in c.missing.items()),
        counted_as_misses=problems_in(
            (before[at].id, why) for c in columns for at, why in c.counted_as_misses.items()
        ),
        failed_without_baseline=problems_in(
            (id_, why) for id_, why in pairing.new_crashes.items() if id_ not in scored
        ),
        crashed=sum(crash_of(result) is not None for result in run.results),
        gain_costs=pairing.gain_costs,
        unscored_in_baseline=[r.id for r in before if not r.unscored.keys().isdisjoint(names)],
        in_baseline=len(before),
        added=len(pairing.added),
        asked=len(run.results),
        unasked=run.info.unasked,
        variation=variation_in(run, primary) or variation_in(baseline, primary),
        unsteady=[before[at].id for column in columns[:1] for at in sorted(column.unsteady)],
        acceptance_refused=pairing.reference.refusal if pairing.reference else None,
        baseline_change=pairing.reference.change if pairing.reference else None,
        decay=pairing.decay,
        baseline_id=baseline.info.id,
        run_id=run.info.id,
    )


def _worse(pairing: Pairing) -> list[ScoreChange]:
    """The largest drop first; each question once."""
    changes: dict[int, ScoreChange] = {}
    for column in pairing.telling_columns:
        for at in column.worse:
            old, new = pairing.before[at], pairing.after[at]
            if new is not None and at not in changes:
                changes[at] = ScoreChange(
                    old.id,
                    new.question,
                    column.metric.name,
                    float(column.before[at]),
                    float(column.after[at]),
                    old.ranks,
                    new.ranks,
                    asked_with=new.asked_with,
                )
    return list(changes.values())


def _other_metrics(pairing: Pairing) -> Iterator[MeanChange]:
    gated = [column.metric for column in pairing.columns]
    for metric in pairing.run.info.metrics:
        if is_comparable(pairing.baseline.info, metric) and metric not in gated:
            before, after = pairing.scores(metric.name)
            if (both := ~np.isnan(before + after)).any():
                means = float(before[both].mean()), float(after[both].mean())
                yield MeanChange(metric.name, *means, int(both.sum()))
