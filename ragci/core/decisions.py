"""What the gate found."""

from enum import StrEnum
from typing import Any

from ragci.core.changes import Cause, CauseCount, Collapse
from ragci.core.record import Record
from ragci.core.runs import Problem


class Verdict(StrEnum):
    PASS = "pass"
    IMPROVED = "improved"
    INCONCLUSIVE = "inconclusive"
    REGRESSION = "regression"
    UNTRUSTWORTHY = "untrustworthy"


class Comparison(Record, frozen=True, kw_only=True):
    """One metric on one slice, question by question against the baseline."""

    metric: str = "score"
    slice: str | None = None
    verdict: Verdict
    baseline: float
    candidate: float
    delta: float
    """Candidate minus baseline, whichever direction is better."""
    ci_low: float
    ci_high: float
    p_value: float
    """One-sided, for a change for the worse, adjusted for the family of gated comparisons."""
    p_unadjusted: float
    p_gain: float
    """The same as `p_value`, for a change for the better."""
    n: int
    groups: int
    better: int
    worse: int
    same: int
    min_effect: float
    """In the metric's own unit."""
    lower_is_better: bool = False
    gated: bool = True
    """False where the comparison is shown but may not block."""
    detectable: float
    """About the smallest drop that these questions would have blocked."""
    questions_needed: int | None = None
    """About how many questions would settle an `inconclusive` verdict."""


class SettingChange(Record, frozen=True):
    key: str
    before: Any
    after: Any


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


class MeanChange(Record, frozen=True):
    """A metric that is shown for context and not tested."""

    metric: str
    baseline: float
    candidate: float
    n: int


class Decision(Record, frozen=True, kw_only=True):
    """The result of `ragci gate`."""

    verdict: Verdict
    reasons: list[str] = []
    """Why, where the comparisons alone don't say."""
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
    unscored_in_baseline: list[str] = []
    added: int = 0
    """Questions that the baseline doesn't have."""
    changed_settings: list[SettingChange] = []
    notes: list[str] = []
    baseline_id: str | None = None
    run_id: str | None = None
