"""The one way to a verdict: every check looks at the pairing, and the worst finding decides."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from msgspec.structs import replace

from ragci.gate import checks, lock, pool, rules
from ragci.gate.finding import Finding, status_of, worst_first
from ragci.gate.pairing import Pairing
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
    rules.check_reach,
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
    findings = worst_first([*_broken_rules(pairing, ask_again), *found])
    if all(f.kind in _MENDED_BY_RECORDING for f in findings if f.is_red):
        return findings
    # Recording would then make a broken run the baseline, or leave the result red.
    return [
        replace(f, advice="", command="") if f.kind in _MENDED_BY_RECORDING else f for f in findings
    ]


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


def verdict_of(findings: Sequence[Finding]) -> Verdict:
    kinds = {finding.kind for finding in findings}
    red = {finding.kind for finding in findings if finding.is_red}
    if status_of(findings) == "regression":
        return Verdict.REGRESSION
    if red - {"inconclusive"}:
        return Verdict.UNTRUSTWORTHY
    if "accepted" in kinds and not red:
        return Verdict.ACCEPTED
    if "inconclusive" in kinds:
        return Verdict.INCONCLUSIVE
    has_improved = "improved" in kinds and "one_sided_labels" not in kinds
    return Verdict.IMPROVED if has_improved else Verdict.PASS
