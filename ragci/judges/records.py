"""The results of calibrating a judge, and the file that keeps its verdicts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ragci.model.formats import Format
from ragci.model.run import Problem
from ragci.record import Record
from ragci.stats.agreement import Agreement, Range


class Steadiness(Record, frozen=True):
    """Of `n` answers that were asked again, how many kept their score."""

    n: int
    alike: int
    identical: int
    changed: list[str]


class Miss(Record, frozen=True):
    """An answer whose score is not the one wanted. Both are from 0 to 1."""

    id: str
    question: str
    answer: str
    wanted: float
    score: float
    explanation: str


class CalibrationCheck(Record, frozen=True):
    name: Literal["scored", "known", "repeats", "order", "people", "labels"]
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

    @property
    def lacks_labels(self) -> bool:
        """Nothing speaks against the judge, and too little for it."""
        return any(check.name == "labels" for check in self.checks)


CALIBRATION = Format(
    "calibration", 1, CalibrationVerdict, "Delete it, and run `ragci judge calibrate` again."
)


def passes(checks: Sequence[CalibrationCheck]) -> bool:
    """Every check must pass, and one of them must compare the scores with known ones."""
    return all(c.passed for c in checks) and any(c.name in ("known", "people") for c in checks)


class Verdicts:
    """The file of one version of a judge. Each metric's verdict follows from its own checks."""

    def __init__(self, folder: Path, judge: str, version: str) -> None:
        self._path = folder / f"{judge}-{version}.json"
        self._checks = CALIBRATION.read(self._path).checks if self._path.exists() else []

    def checks(self, metric: str) -> list[CalibrationCheck]:
        return [check for check in self._checks if check.metric == metric]

    def of(self, metric: str) -> Literal["passed", "failed", "none"]:
        checks = self.checks(metric)
        return "none" if not checks else "passed" if passes(checks) else "failed"

    def save(self, result: Calibration) -> Path:
        """Replace the checks of the result's metric, and keep those of the others."""
        checks = [check for check in self._checks if check.metric != result.metric] + result.checks
        fields = {name: getattr(result, name) for name in CalibrationVerdict.__struct_fields__}
        fields |= {"checks": checks, "verdict": "passed" if passes(checks) else "failed"}
        CALIBRATION.write(self._path, CalibrationVerdict(**fields))
        return self._path
