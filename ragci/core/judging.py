"""What a judge is shown, and what calibrating or comparing with one finds."""

from typing import Literal, TypeAlias

from ragci.core.decisions import Comparison, Verdict
from ragci.core.record import Record, SparseRecord
from ragci.core.runs import Problem

Winner: TypeAlias = Literal["A", "B", "tie"]
WIN_SCORES: dict[Winner, float] = {"B": 0.0, "tie": 0.5, "A": 1.0}


class Item(SparseRecord, frozen=True, kw_only=True):
    """An answer to judge."""

    id: str = ""
    question: str = ""
    answer: str = ""
    answer_b: str | None = None
    """The other answer, for a pairwise judge."""
    context: tuple[str, ...] | None = None
    """None where the pipeline has no retrieval; empty where it retrieved nothing."""
    cited: tuple[tuple[int, ...], ...] = ()
    """For each citation, the numbers from 1 of the chunks in `context` that it points to."""
    reference: str | None = None
    unanswerable: bool = False


class Label(Item, frozen=True, kw_only=True):
    """A row of `calibrate.labels`."""

    human: float | None = None
    judge: float | None = None
    """Both on the judge's own scale. A row that has `judge` costs no call."""
    expected_score: float | None = None
    """From 0 to 1."""


class Range(Record, frozen=True):
    mean: float
    ci_low: float
    ci_high: float


class Statistic(Record, frozen=True):
    """All None where it is undefined, as kappa is when both sides give one grade throughout."""

    value: float | None
    ci_low: float | None
    ci_high: float | None


class Agreement(Record, frozen=True):
    n: int
    exact: Statistic
    kappa: Statistic
    weighted_kappa: Statistic
    """With quadratic weights."""
    spearman: Statistic
    levels: list[float]
    confusion: list[list[int]]
    """People's levels by row, the judge's by column."""


class Steadiness(Record, frozen=True):
    """Of `n` answers that were asked again, how many kept their score."""

    n: int
    alike: int
    identical: int
    changed: list[str]


class Miss(Record, frozen=True):
    """Both scores are from 0 to 1."""

    id: str
    question: str
    answer: str
    wanted: float
    score: float
    explanation: str


class CalibrationCheck(Record, frozen=True):
    name: Literal["scored", "known", "repeats", "order", "people"]
    metric: str
    passed: bool
    finding: str


class CalibrationVerdict(Record, frozen=True, kw_only=True):
    judge: str
    judge_version: str
    model: str
    created_at: str
    verdict: Literal["passed", "failed"]
    checks: list[CalibrationCheck]


class Calibration(CalibrationVerdict, frozen=True, kw_only=True):
    """The result of `ragci judge calibrate`. Scores are from 0 to 1."""

    metric: str
    rows: int
    given: int
    """Rows that came with the judge's score."""
    problems: list[Problem]
    known_misses: list[Miss]
    repeats: Steadiness | None
    order: Steadiness | None
    kappa: float | None
    """Cohen's, unweighted."""
    agreement: Agreement | None
    disagreements: list[Miss]
    judge_mean: Range | None
    human_mean: Range | None
    corrected: Range | None


class PairResult(Record, frozen=True):
    id: str
    winner: Winner
    a_wins: bool
    consistent: bool
    """Both orders gave the same winner."""
    explanation: str


class Contest(Record, frozen=True, kw_only=True):
    """The result of `ragci judge compare`."""

    verdict: Verdict
    """The gate's rule on the win rate against one half. Only `compare.gate` makes it block."""
    reasons: list[str]
    judge: str
    judge_version: str
    a: str
    b: str
    """The two runs' ids."""
    win_rate: Range | None
    """A's, with a tie as half a win."""
    a_wins: int
    b_wins: int
    ties: int
    identical: int
    """Ties that needed no call."""
    flipped: int
    """Ties where the two orders disagreed."""
    comparisons: list[Comparison]
    missing: list[Problem]
    questions: list[PairResult]
