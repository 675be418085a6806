"""The result of `ragci gate`: the verdict, its findings, and the figures behind them."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import convert
from msgspec.structs import replace

from ragci.engine.scoring import variation_in
from ragci.gate.baseline_change import BaselineChange
from ragci.gate.changes import CauseCount, at_equal_budget, cause_counts
from ragci.gate.comparable import is_comparable
from ragci.gate.finding import Finding, Status, status_of
from ragci.gate.pairing import Decay, GainCost, Pairing, crash_of
from ragci.gate.parts import Collapse
from ragci.gate.reference import Reference
from ragci.gate.setting_changes import SettingChange, changed_settings
from ragci.gate.verdict import verdict_of
from ragci.model.run import Problem, Variation, problems_in
from ragci.model.run_file import StoredRun
from ragci.record import Record
from ragci.report.questions import Cause, QuestionChange
from ragci.stats.rule import Comparison, Verdict

_TOLD_BY_COMPARISONS = ("drop", "inconclusive", "improved", "level")


class ScoreChange(Record, frozen=True):
    id: str
    question: str
    metric: str
    before: float
    after: float
    ranks_before: tuple[int | None, ...]
    ranks_after: tuple[int | None, ...]
    cause: Cause | None = None
    detail: str = ""
    asked_with: str = ""


class MeanChange(Record, frozen=True):
    """A metric that is shown for context and not tested."""

    metric: str
    baseline: float
    candidate: float
    n: int


class Decision(Record, frozen=True, kw_only=True):
    """The result of `ragci gate`."""

    verdict: Verdict
    findings: list[Finding]
    """The worst first. It decides the verdict and the exit code."""
    reasons: list[str] = []
    """The messages of the red findings, where the comparisons alone don't say why."""
    next_steps: list[str] = []
    """Commands to type."""
    comparisons: list[Comparison] = []
    """The primary metric first."""
    other_metrics: list[MeanChange] = []
    alpha: float
    worse: list[ScoreChange] = []
    causes: list[CauseCount] = []
    """Of the questions that got worse or lost their score; the commonest first."""
    collapsed: list[Collapse] = []
    missing: list[Problem] = []
    """Baseline questions that this run did not score."""
    counted_as_misses: list[Problem] = []
    """Failures that `gate.count_failures` scored as 0."""
    failed_without_baseline: list[Problem] = []
    """Failures on questions that have no score to be compared with, such as new ones."""
    crashed: int = 0
    """All questions on which the pipeline raised or timed out."""
    gain_costs: list[GainCost] = []
    unscored_in_baseline: list[str] = []
    in_baseline: int = 0
    """The baseline's questions, less any that `gate.early_stop` saved."""
    added: int = 0
    """Questions that the baseline doesn't have."""
    asked: int = 0
    unasked: int = 0
    """Questions that were put to the pipeline, and those that `gate.early_stop` saved."""
    variation: Variation | None = None
    """From this run's trials, or else the baseline's."""
    unsteady: list[str] = []
    """Questions that changed, but no more than they do from trial to trial."""
    changed_settings: list[SettingChange] = []
    acceptance: str | None = None
    """The reason of the acceptance that applies. `comparisons` are then with its baseline."""
    acceptance_refused: str | None = None
    """Why the branch's acceptance doesn't apply."""
    can_accept: bool = False
    """`ragci accept`, the last of `next_steps`, would settle this result."""
    baseline_change: BaselineChange | None = None
    decay: Decay | None = None
    notes: list[str] = []
    """The messages of the other findings."""
    baseline_id: str | None = None
    run_id: str | None = None

    @property
    def status(self) -> Status:
        return status_of(self.findings)


def decision_of(
    findings: list[Finding],
    alpha: float,
    reference: Reference | None = None,
    way_to_accept: str | None = None,
) -> Decision:
    """The part of a decision that needs no run."""
    deciding = [finding for finding in findings if finding.is_red] or findings
    steps = [*(finding.command for finding in deciding), way_to_accept]
    others = [finding for finding in findings if finding.kind not in _TOLD_BY_COMPARISONS]
    return Decision(
        verdict=verdict_of(findings),
        findings=findings,
        reasons=[finding.message for finding in others if finding.is_red],
        notes=[
            f"Warning: {finding.message}" if finding.severity == "warn" else finding.message
            for finding in others
            if not finding.is_red
        ],
        next_steps=list(dict.fromkeys(step for step in steps if step)),
        alpha=alpha,
        can_accept=way_to_accept is not None,
        acceptance_refused=reference.refusal if reference else None,
    )


def with_figures(
    decision: Decision,
    reference: Reference,
    pairing: Pairing,
    stored: StoredRun,
    rows: Sequence[QuestionChange],
) -> Decision:
    baseline, run, before, columns = pairing.baseline, pairing.run, pairing.before, pairing.columns
    primary, names = pairing.named[0].name, [column.metric.name for column in columns]
    project, threshold = reference.project, pairing.settings.metrics.threshold
    scored = {old.id for old in before if primary in old.scores}
    return replace(
        decision,
        comparisons=pairing.comparisons,
        other_metrics=list(_other_metrics(pairing)),
        worse=[
            convert(row, ScoreChange, from_attributes=True) for row in rows if row.change == "worse"
        ],
        causes=cause_counts(rows),
        collapsed=pairing.collapsed,
        missing=pairing.problems(column.missing for column in columns),
        counted_as_misses=pairing.problems(column.counted_as_misses for column in columns),
        failed_without_baseline=problems_in(
            (id_, why) for id_, why in pairing.new_crashes.items() if id_ not in scored
        ),
        crashed=sum(crash_of(result) is not None for result in run.results),
        gain_costs=[
            replace(cost, at_equal_budget=at_equal_budget(baseline, stored, cost.metric, threshold))
            for cost in pairing.gain_costs
        ],
        unscored_in_baseline=[r.id for r in before if not r.unscored.keys().isdisjoint(names)],
        in_baseline=len(before),
        added=len(pairing.added),
        asked=len(run.results),
        unasked=run.info.unasked,
        variation=variation_in(run, primary) or variation_in(baseline, primary),
        unsteady=[before[at].id for column in columns[:1] for at in sorted(column.unsteady)],
        changed_settings=changed_settings(
            baseline.info, stored.run.info, project.recorded, project.root
        ),
        acceptance=reference.acceptance.reason if reference.acceptance else None,
        baseline_change=reference.change,
        decay=pairing.decay,
        baseline_id=baseline.info.id,
        run_id=run.info.id,
    )


def _other_metrics(pairing: Pairing) -> Iterator[MeanChange]:
    gated = [column.metric for column in pairing.columns]
    for metric in pairing.run.info.metrics:
        if is_comparable(pairing.baseline.info, metric) and metric not in gated:
            before, after = pairing.scores(metric.name)
            if (both := ~np.isnan(before + after)).any():
                means = float(before[both].mean()), float(after[both].mean())
                yield MeanChange(metric.name, *means, int(both.sum()))
