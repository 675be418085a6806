"""The result of `ragci power`."""

from typing import Literal

from ragci.core.record import Record


class Scatter(Record, frozen=True):
    """How questions move when the pipeline changes, apart from the drop itself."""

    churn: float
    """The share of questions whose gains and losses cancel."""
    correlation: float
    """How often a group's questions change as one."""
    step: float = 1.0
    """How far a question moves when it does: 1 from hit to miss, less for a graded score."""


class Detection(Record, frozen=True):
    drop: float
    rate: float
    """How often these questions block it."""
    questions_needed: int | None
    """To block it at `power.rate`. None where no number is enough."""


class Power(Record, frozen=True, kw_only=True):
    metric: str
    questions: int
    groups: int
    rate: float
    smallest_drop: float | None
    """The smallest that is blocked at `rate`. None where none is."""
    drop: float
    detection_rate: float
    questions_needed: int | None
    """These three are for `power.drop`."""
    drops: list[Detection]
    scatter: Scatter
    source: Literal["runs", "assumed"]
    min_effect: float
