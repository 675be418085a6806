"""What a sweep found, or a dry run expects: the fields of their JSON."""

from typing import Any, Literal, TypeAlias

from ragci.model.formats import Format
from ragci.model.run import Problem
from ragci.record import Record, SparseRecord
from ragci.stats.rule import Comparison

Point: TypeAlias = dict[str, Any]
"""One configuration: a value for each swept key."""
Advantage: TypeAlias = Literal["better", "cheaper"]
Status: TypeAlias = Literal[
    "winner", "best", "tied", "beaten", "dropped", "outside", "failed", "invalid"
]
COSTS = ("cost_usd", "context_chars", "latency_ms")
"""What a question costs, in the order in which they decide which of two points is cheaper."""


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
    status: Status
    """`best` scored highest, where another is the winner. `tied` and `beaten` are finalists, and
    `dropped` left earlier. `outside` is the current settings, if the space lacks them."""
    current: bool = False
    frontier: bool = False
    """No other point scores as well for less, or better for the same cost."""
    reason: str | None = None
    n: int = 0
    unscored: int = 0
    mean: float | None = None
    delta: float | None = None
    """Its score minus the highest-scoring point's, on the questions that both have."""
    margin: float | None = None
    """Two standard errors of `delta`."""
    estimate: float | None = None
    """That point's mean plus `delta`. Unlike `mean`, it compares between all points."""
    latency_ms: float | None = None
    """The median. The other amounts are means."""
    context_chars: float | None = None
    cost_usd: float | None = None
    chunks: float | None = None
    means_by_rung: list[tuple[int, float]] = []
    """Questions asked, and the mean so far."""

    @property
    def costs(self) -> dict[str, float]:
        return {name: cost for name in COSTS if (cost := getattr(self, name)) is not None}


class HoldoutTest(Record, frozen=True):
    """One point against the current settings, on questions that the search never saw."""

    point: Point
    comparison: Comparison | None = None
    advantage: Advantage | None = None
    """None where the test showed neither."""
    costs: dict[str, tuple[float, float]] = {}
    """The costs that really differ: the current settings', and the point's."""
    objections: list[str] = []
    """What the gate holds against the point, or why it couldn't be tested."""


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
    """On held-out questions the gate found the winner better, or no worse and it is cheaper."""
    advantage: Advantage | None = None
    """Which of the two."""
    evaluations: int
    """Questions put to the pipeline, with those of an interrupted sweep that were reused."""
    grid_evaluations: int
    """Every configuration of the space that could be built, times every question."""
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
    tests: list[HoldoutTest] = []
    """Every point that was put to the held-out questions."""
    search_questions: int
    holdout_questions: int
    resumed: int = 0
    rungs: list[Rung]
    standings: list[Standing]
    """The winner; those it can't be told from, cheapest first; then the others, best first."""
    problems: list[Problem] = []
    notes: list[str] = []
    warnings: list[str] = []


SWEEP = Format("sweep", 1, SweepResult, "Make a new one with `ragci sweep`.")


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
