"""The gate's decision, with the figures behind it."""

from typing import Any, Literal

from ragci.gate.finding import Finding, Status, status_of
from ragci.model.run import LATENCY, Origin, Problem, Variation
from ragci.record import Record
from ragci.report.questions import Cause
from ragci.stats.rule import Comparison, Verdict
from ragci.text.wording import number


class CauseCount(Record, frozen=True):
    cause: Cause
    questions: int


class Shift(Record, frozen=True):
    """One metric on some questions that both runs scored. It is described, and not tested."""

    name: str
    metric: str
    before: float
    after: float
    n: int
    better: int
    worse: int


class Collapse(Shift, frozen=True):
    """A part that lost half of its score or more, and fell clearly further than the rest."""

    kind: Literal["document", "stratum"]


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
    asked_with: str = ""


class MeanChange(Record, frozen=True):
    """A metric that is shown for context and not tested."""

    metric: str
    baseline: float
    candidate: float
    n: int


class GainCost(Record, frozen=True):
    """A gain that came with much more text, and so is not called `improved`."""

    metric: str
    size: Literal["context", "answer"]
    before: float
    after: float
    """Characters a question."""
    at_equal_budget: float | None = None
    """The run's mean when each question gets no more context than it had in the baseline."""


class MovedMean(Record, frozen=True):
    metric: str
    before: float | None
    after: float | None
    """Each baseline's mean over its own questions."""
    delta: float | None
    """On the `n` questions that both have. None where the metric's definition changed."""
    n: int
    lower_is_better: bool

    @property
    def has_moved(self) -> bool:
        return has_moved(self.metric, self.before or 0, self.delta or 0)

    @property
    def is_loss(self) -> bool:
        return self.has_moved and ((self.delta or 0) > 0) == self.lower_is_better


def has_moved(metric: str, before: float, delta: float) -> bool:
    """Enough to be listed. Latency differs on every run, so only what someone would notice is."""
    if metric == LATENCY:
        return abs(delta) >= max(5, 0.2 * before)
    return number(abs(delta)) != number(0)


class DroppedQuestion(Record, frozen=True):
    """A question whose old score no longer holds the pipeline to anything."""

    id: str
    question: str
    fate: str
    """`edited`, `removed`, or the kind of failure that left it without a score."""
    before: float | None
    after: float | None


class BaselineChange(Record, frozen=True):
    """How a branch's baseline differs from the target's."""

    metrics: list[MovedMean]
    """The target's primary first."""
    questions: list[DroppedQuestion]
    added: int
    settings: list[SettingChange]
    new_origin: bool
    questions_before: int
    """All of the target's questions."""
    lost_documents: list[str] = []
    """Those with a part that the target's probes reach, and this branch's don't."""
    outdated: int = 0
    """The target's questions whose scores are by an older method, and can't be scored again."""


class Decay(Record, frozen=True):
    origin: Origin
    comparisons: list[Comparison]
    """With the origin: those that block."""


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
