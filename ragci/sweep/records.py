"""What a sweep asks of its workers, and what it found."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import msgspec

from ragci.model.run import Problem, Unscored
from ragci.model.trace import Match
from ragci.record import Record, SparseRecord
from ragci.stats.rule import Comparison

Point: TypeAlias = dict[str, Any]
"""One configuration: a value for each swept key."""


class RankedChunks(SparseRecord, frozen=True):
    """One question's ranked chunks, as far as extrapolation needs them."""

    match: Match
    scores: list[float | None]
    distractors: list[bool]
    """Whether each chunk is from a document that no question needs."""


class TrialScore(SparseRecord, frozen=True, gc=False):
    """How one configuration did on one question."""

    score: float | None = None
    unscored: Unscored | None = None
    latency_ms: float | None = None
    context_chars: float | None = None
    """No more than the metric's budget, where it has one."""
    cost_usd: float | None = None
    chunks: int | None = None
    """How many make up that context."""
    listing: RankedChunks | None = None


class Variant(Record, frozen=True):
    """A configuration, ready to send to a worker."""

    point: Point
    key: str
    """Equal for two variants that must give the same scores."""
    index: str
    """Equal for two variants that can share an index."""
    inputs: str
    """A hash of the files that it reads, which a worker must see the same."""
    listed: bool = False
    """Whether its scores come with their ranked chunks."""


class Job(Record, frozen=True):
    label: str
    variants: list[Variant]
    questions: list[str]
    wanted_indexes: list[str]
    """Those that may be needed again. A worker lets go of the others."""
    journal: str
    max_cost: float | None = None
    home: str | None = None
    """The worker that has its indexes, and that alone may run it."""


class Fault(Record, frozen=True):
    status: Literal["failed", "invalid"]
    reason: str


class JobResult(Record, frozen=True):
    """What a job gave, by the variants' keys."""

    trials: dict[str, dict[str, TrialScore]] = {}
    faults: dict[str, Fault] = {}
    warnings: dict[str, list[str]] = {}
    index_builds: int = 0
    worker: str | None = None
    build_seconds: float = 0.0
    asking_seconds: float = 0.0


class Rung(Record, frozen=True):
    configurations: int
    questions: int
    """How many each of them has been asked by the end of this rung."""
    evaluations: int
    cut_by_budget: int = 0
    """Configurations that the policy would have let into this rung."""


class Standing(Record, frozen=True, kw_only=True):
    """How one configuration did on the questions of the search."""

    point: Point
    status: Literal["winner", "tied", "beaten", "dropped", "failed", "invalid"]
    """`tied` and `beaten` are finalists; `dropped` left the search earlier."""
    current: bool = False
    reason: str | None = None
    n: int = 0
    unscored: int = 0
    mean: float | None = None
    delta: float | None = None
    """Its score minus the winner's, on the questions that both have a score for."""
    margin: float | None = None
    """Two standard errors of `delta`."""
    latency_ms: float | None = None
    """The median. The other amounts are means."""
    context_chars: float | None = None
    cost_usd: float | None = None
    chunks: float | None = None
    means_by_rung: list[tuple[int, float]] = []
    """Questions asked, and the mean so far."""


class PoolScore(Record, frozen=True):
    documents: int
    estimate: float
    low: float
    high: float


class Backtest(Record, frozen=True):
    """The same method, from a part of the sample to the whole sample."""

    from_documents: int
    predicted: float
    measured: float


class Extrapolation(SparseRecord, frozen=True):
    """Either `refused`, or the rest."""

    refused: str | None = None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    documents: int | None = None
    method: Literal["score_tail", "pool_curve"] | None = None
    backtest: Backtest | None = None
    measured: list[PoolScore] = []
    curve: list[PoolScore] = []


class SweepResult(Record, frozen=True, kw_only=True):
    """The result of `ragci sweep`."""

    winner: Point
    confirmed: bool
    """The winner beat the current settings on held-out questions, by the gate's rule."""
    evaluations: int
    """Questions put to the pipeline, with those of an interrupted sweep that were reused."""
    grid_evaluations: int
    """Every configuration that could be built, times every question."""
    index_builds: int
    build_seconds: float = 0.0
    asking_seconds: float = 0.0
    """Both are summed over the workers."""
    order: Literal["rungs", "indexes"] = "rungs"
    extrapolation: Extrapolation | None = None
    metric: str
    lower_is_better: bool = False
    policy: str
    seed: int
    current: Point
    overrides: list[str]
    """The winner, as arguments."""
    holdout: Comparison | None = None
    """The current settings are its baseline, and the winner its candidate."""
    untested: str | None = None
    """Why there is no such comparison."""
    search_questions: int
    holdout_questions: int
    resumed: int = 0
    rungs: list[Rung]
    standings: list[Standing]
    """The winner; those it can't be told from, cheapest first; then the others, best first."""
    problems: list[Problem] = []
    notes: list[str] = []
    warnings: list[str] = []


class SweepPlan(Record, frozen=True, kw_only=True):
    """A dry run. Each figure is the most that the sweep can take."""

    dry_run: bool = True
    space: dict[str, list[Any]]
    metric: str
    policy: str
    configurations: int
    invalid: list[Standing]
    search_questions: int
    holdout_questions: int
    rungs: list[Rung]
    evaluations: int
    fewest_evaluations: int
    grid_evaluations: int
    index_builds: int
    notes: list[str]


def label(point: Point) -> str:
    names = short_names(list(point))
    settings = [
        f"{name}={value_text(value)}" for name, value in zip(names, point.values(), strict=True)
    ]
    return " ".join(settings) or "the current settings"


def short_names(keys: Sequence[str]) -> list[str]:
    names = [key.rpartition(".")[2] if key.count(".") > 1 else key for key in keys]
    return names if len(set(names)) == len(names) else list(keys)


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
