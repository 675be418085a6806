"""The gate: a pure function from two runs and the settings to a decision."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from msgspec.structs import replace

from ragci.config.settings import GateSettings, StatsSettings
from ragci.engine.summary import variation_in
from ragci.gate.declines import with_declines
from ragci.gate.pairing import OUTPUTS, Column, Pairing, expand_slices
from ragci.gate.records import Decision, GainCost, MeanChange, ScoreChange
from ragci.metrics.digests import is_unlabelled
from ragci.model.run import Metric, Result, Run, Unscored, problems_in
from ragci.stats.resampling import TOLERANCE, Floats
from ragci.stats.rule import Comparison, Paired, Rule, Verdict, compare_family
from ragci.text.wording import share

Status: TypeAlias = Literal["ok", "regression", "untrustworthy"]

_MUCH_MORE = 2


def decide(
    baseline: Run,
    run: Run,
    gated: Sequence[Metric],
    gate: GateSettings,
    stats: StatsSettings,
    seed: int,
) -> Decision:
    """`gated` starts with the primary metric, and has passed `why_incomparable`."""
    rule = Rule(gate.alpha, gate.min_effect, stats.resamples, seed)
    pairing = Pairing(baseline, run, stats.cluster, trust_baseline=gate.baseline_ref is not None)
    columns = [pairing.column(metric, gate.count_failures) for metric in gated]
    slices = expand_slices(gate.slices, (r.strata for r in (*baseline.results, *run.results)))
    same_job = run.info.job is not None and run.info.job == baseline.info.job
    barred = {m.name: why for m in gated if (why := _why_barred(m, gate, same_job))}

    def compare(scores: Sequence[Floats]) -> list[Comparison]:
        family = [
            pairing.paired(column, after, slice_name, column.metric.name not in barred)
            for slice_name in (None, *slices)
            for column, after in zip(columns, scores, strict=True)
        ]
        return compare_family([paired for paired in family if len(paired.before)], rule)

    comparisons = compare([column.after for column in columns])
    improved = {c.metric for c in comparisons if c.verdict == Verdict.IMPROVED}
    costs = {m.name: cost for m in gated if m.name in improved and (cost := _cost(pairing, m))}
    comparisons = [
        replace(c, verdict=Verdict.PASS)
        if c.verdict == Verdict.IMPROVED and c.metric in costs
        else c
        for c in comparisons
    ]
    failed = _failed_without_baseline(baseline, run, gated[0])
    failing = _why_failures_count(pairing, columns[0], len(failed), len(run.results), gate, rule)
    primary = next((c for c in comparisons if (c.metric, c.slice) == (gated[0].name, None)), None)
    reasons = []
    if primary and gate.floor is not None and is_past(primary, gate.floor) and not gated[0].timed:
        reasons = [f"{primary.metric} is {primary.candidate:.3f}, past gate.floor={gate.floor:g}."]
        comparisons[0] = replace(primary, verdict=Verdict.REGRESSION, gated=True)
    if _blocks(comparisons):
        verdict = Verdict.REGRESSION
    elif failing and gate.count_failures and primary:
        verdict, reasons = Verdict.REGRESSION, failing
        comparisons[0] = replace(primary, verdict=verdict, gated=True)
    else:
        reasons = _doubts(pairing, columns, comparisons, gate, rule) + failing
        reasons += [
            barred[m.name] for m in gated if m.name in barred and (m.judge or m is gated[0])
        ]
        if not reasons and any(column.missing for column in columns):
            worst = compare([column.worst_case() for column in columns])
            if _blocks(worst) or (gate.floor is not None and is_past(worst[0], gate.floor)):
                lacking = len({at for column in columns for at in column.missing})
                reasons = [
                    f"{share(lacking, len(pairing.before), 'question')} lack a score. Counted as "
                    "misses, the missing questions would block this change."
                ]
        verdict = Verdict.UNTRUSTWORTHY if reasons or primary is None else primary.verdict
    before = pairing.before
    shown = [c.metric for c in comparisons if c.verdict == Verdict.REGRESSION] or [gated[0].name]
    decision = Decision(
        verdict=verdict,
        reasons=reasons,
        comparisons=comparisons,
        other_metrics=_other_metrics(pairing, baseline, run, gated),
        alpha=gate.alpha,
        worse=_worse(pairing, [column for column in columns if column.metric.name in shown]),
        missing=problems_in((before[at].id, why) for c in columns for at, why in c.missing.items()),
        counted_as_misses=problems_in(
            (before[at].id, why) for c in columns for at, why in c.counted_as_misses.items()
        ),
        failed_without_baseline=problems_in(failed.items()),
        crashed=sum(_crash(result) is not None for result in run.results),
        gain_costs=list(costs.values()),
        unscored_in_baseline=[r.id for r in before if any(m.name in r.unscored for m in gated)],
        in_baseline=len(before),
        added=pairing.added,
        asked=len(run.results),
        unasked=run.info.unasked,
        variation=variation_in(run, gated[0].name) or variation_in(baseline, gated[0].name),
        unsteady=[before[at].id for at in sorted(columns[0].unsteady)],
        notes=[
            *(why for why in barred.values() if why not in reasons),
            *_unknown_edits(baseline, gated, comparisons),
        ],
        baseline_id=baseline.info.id,
        run_id=run.info.id,
    )
    return with_declines(decision, pairing, columns, (baseline, run), rule)


def status_of(verdict: Verdict, gate: GateSettings) -> Status:
    if verdict == Verdict.REGRESSION:
        return "regression"
    doubtful = verdict == Verdict.INCONCLUSIVE and gate.on_inconclusive == "untrustworthy"
    return "untrustworthy" if doubtful or verdict == Verdict.UNTRUSTWORTHY else "ok"


def _why_barred(metric: Metric, gate: GateSettings, same_job: bool) -> str | None:
    if metric.timed and not same_job:
        return f"{metric.name} can't block: the baseline was timed in another job."
    if metric.judge and gate.require_calibration and metric.calibration != "passed":
        return (
            f"{metric.name} can't block: gate.require_calibration is on, and this version of its "
            f"judge hasn't passed `ragci judge calibrate judge={metric.judge}"
            + ("`." if metric.name == metric.judge else f" calibrate.metric={metric.name}`.")
        )
    return None


def _cost(pairing: Pairing, metric: Metric) -> GainCost | None:
    """None unless the text that the metric grows with has more than doubled."""
    if (size := metric.grows_with) is None:
        return None
    # A question that got nothing before says nothing of the usual size.
    sizes = [
        (had, size_of(new, size))
        for old, new in zip(pairing.before, pairing.after, strict=True)
        if new and metric.name in new.scores and (had := size_of(old, size))
    ]
    before, after = np.mean(sizes, axis=0).tolist() if sizes else (0, 0)
    return GainCost(metric.name, size, before, after) if after > _MUCH_MORE * before else None


def size_of(result: Result, size: str) -> float:
    """Version 1 has the size of the context only as a score."""
    return result.sizes.get(size) or result.scores.get(f"{size}_chars", 0)


def _crash(result: Result) -> Unscored | None:
    failures = (why for why in result.unscored.values() if why.kind == "pipeline")
    return None if result.scores or result.digests.keys() & OUTPUTS else next(failures, None)


def _failed_without_baseline(baseline: Run, run: Run, primary: Metric) -> dict[str, Unscored]:
    """Questions that are new, or that the primary doesn't apply to. An old failure is no news."""
    known = {old.id for old in baseline.results if primary.name in old.scores or _crash(old)}
    return {new.id: why for new in run.results if new.id not in known and (why := _crash(new))}


def _why_failures_count(
    pairing: Pairing, primary: Column, failed: int, total: int, gate: GateSettings, rule: Rule
) -> list[str]:
    """They weigh as missing questions do, each as a fall from the baseline's mean to 0."""
    if not failed:
        return []
    counted = share(failed, total, "question")
    lead = f"The pipeline failed on {counted}, which the baseline has no score for."
    unscored = (failed + len(primary.missing)) / total
    if unscored > gate.max_missing + TOLERANCE and not gate.count_failures:
        return [f"{lead} At most {gate.max_missing:.0%} of all {total:,} may go unscored."]
    rest = pairing.paired(primary, primary.worst_case(), None, True)
    if rest.lower_is_better or rest.groups is None or not len(rest.before):
        return []
    with_failures = Paired(
        np.append(rest.before, np.full(failed, rest.before.mean())),
        np.append(rest.after, np.zeros(failed)),
        np.append(rest.groups, rest.groups.max() + 1 + np.arange(failed)),
    )
    blocks = _blocks(compare_family([with_failures], rule))
    return [f"{lead} Counted as misses, they block this change."] if blocks else []


def _unknown_edits(
    baseline: Run, gated: Sequence[Metric], comparisons: Sequence[Comparison]
) -> list[str]:
    blocking = {c.metric for c in comparisons if c.verdict == Verdict.REGRESSION}
    return [
        f"The baseline is from an older ragci, and doesn't show whether reference answers were "
        f"edited since. If they were, {metric.name} may have fallen for that reason alone: record "
        "it again with `ragci baseline`, on the unchanged pipeline."
        for metric in gated
        if not baseline.info.labels
        and metric.name in blocking
        and "reference_answer" in metric.reads
    ][:1]


def _blocks(comparisons: Sequence[Comparison]) -> bool:
    return any(c.blocks for c in comparisons)


def is_past(comparison: Comparison, floor: float) -> bool:
    excess = comparison.candidate - floor
    return excess > TOLERANCE if comparison.lower_is_better else excess < -TOLERANCE


def _doubts(
    pairing: Pairing,
    columns: Sequence[Column],
    comparisons: Sequence[Comparison],
    gate: GateSettings,
    rule: Rule,
) -> list[str]:
    total = len(pairing.before)
    if (shared := sum(new is not None for new in pairing.after)) < total / 2:
        return [f"This is another golden set: it has {shared} of the baseline's {total} questions."]
    overall = {c.metric: c for c in comparisons if c.slice is None}
    fewest = rule.groups_to_block([c.groups for c in comparisons])
    doubts = []
    for column in columns:
        name = column.metric.name
        if column.missing_share > gate.max_missing + TOLERANCE:
            doubts.append(
                f"The score for {name} is missing for {len(column.missing):,} of the baseline's "
                f"{np.count_nonzero(~np.isnan(column.before)):,} questions "
                f"({column.missing_share:.1%}); at most {gate.max_missing:.0%} may be."
            )
        elif name not in overall and all(map(is_unlabelled, pairing.before)):
            doubts.append("The questions have no labels to gate on. `ragci diff` shows what moved.")
        elif name not in overall:
            doubts.append(f"No question has a score for {name} in both runs.")
        elif overall[name].verdict == Verdict.UNTRUSTWORTHY:
            doubts.append(
                "There are too few independent questions ever to tell a drop from chance: "
                f"{name} has {overall[name].groups}, and it takes {fewest}. Add questions."
            )
    return doubts


def _worse(pairing: Pairing, columns: Sequence[Column]) -> list[ScoreChange]:
    """The largest drop first; each question once."""
    changes: dict[int, ScoreChange] = {}
    for column in columns:
        dropped = np.flatnonzero(column.gains < -TOLERANCE)
        for at in dropped[np.argsort(column.gains[dropped], kind="stable")].tolist():
            old, new = pairing.before[at], pairing.after[at]
            if new is not None and at not in changes and at not in column.unsteady:
                scores = float(column.before[at]), float(column.after[at])
                changes[at] = ScoreChange(
                    old.id,
                    new.question,
                    column.metric.name,
                    *scores,
                    old.ranks,
                    new.ranks,
                    asked_with=new.asked_with,
                )
    return list(changes.values())


def _other_metrics(
    pairing: Pairing, baseline: Run, run: Run, gated: Sequence[Metric]
) -> list[MeanChange]:
    recorded = {(metric.name, metric.definition) for metric in baseline.info.metrics}
    changes = []
    for metric in run.info.metrics:
        if (metric.name, metric.definition) in recorded and metric not in gated:
            before, after = pairing.scores(metric.name)
            if (both := ~np.isnan(before + after)).any():
                means = float(before[both].mean()), float(after[both].mean())
                changes.append(MeanChange(metric.name, *means, int(both.sum())))
    return changes
