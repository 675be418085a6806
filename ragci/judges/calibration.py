"""Calibration: has a judge grade labelled answers, and checks whether to rely on it."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.judges.base import Grading, MetricJudge
from ragci.judges.labels import drawn_labels_path, read_labels
from ragci.judges.loading import (
    CalibrationCheck,
    CalibrationVerdict,
    chosen_judge,
    passes,
    stored_checks,
)
from ragci.judges.pairwise import Pairwise
from ragci.model.run import Explained, Problem, Unscored, problems_in
from ragci.model.trace import Label
from ragci.record import Record
from ragci.samples import SAMPLES
from ragci.stats.agreement import Agreement, Range, agreement, corrected_mean
from ragci.stats.resampling import TOLERANCE, share_interval
from ragci.text.wording import count

FEWEST_LABELS = 20
"""With fewer, a kappa passes or fails by luck."""
STARTER_LABELS = SAMPLES / "calibration"
_WORST = 10
_NOT_APPLICABLE = Unscored("judge", "the metric doesn't apply to this answer")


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


class Probe(NamedTuple):
    """One grading to ask for: a row as it is, the same again, or with its chunks reversed."""

    kind: Literal["first", "repeats", "order"]
    row: int
    item: Label
    repeat: int = 0


class Calibrator:
    """Calibrates one metric of a judge. `grade` each of `probes`, and then call `conclude`."""

    def __init__(self, project: Project) -> None:
        self.judge, self.metric = chosen_judge(project)
        self._project, self._limits = project, project.settings.calibrate
        self.stored = [] if self._limits.labels else self.judge.stored_labels(project)
        """People's labels that the judge keeps itself. They join those of `source`."""
        self.source = self._find_labels()
        self.labels = [*self._read_labels(), *self.stored]
        self.probes = list(self._probes())
        self._earlier = stored_checks(project, self.judge)

    def grade(self, probe: Probe) -> Grading:
        """A row that comes with the judge's score takes no call."""
        judge, given = self.judge, probe.item.judge
        if given is None:
            return judge.grade(probe.item, probe.repeat)
        if min(judge.levels) <= given <= judge.top:
            return Grading({self.metric: Explained(given / judge.top, "")})
        return Grading({self.metric: Unscored("judge", "its `judge` score is off the scale")})

    def conclude(self, gradings: Sequence[Grading]) -> Calibration:
        """Run the checks, given a grading for each probe."""
        judge, labels = self.judge, self.labels
        first: dict[int, Explained] = {}
        moves: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        failures = []
        for probe, grading in zip(self.probes, gradings, strict=True):
            score = grading.scores.get(self.metric, _NOT_APPLICABLE)
            if isinstance(score, Unscored):
                failures.append((probe.item.id, score))
            elif probe.kind == "first":
                first[probe.row] = score
                if grading.order_held is not None:
                    moves["order"][probe.row].append(float(not grading.order_held))
            elif probe.row in first:
                moves[probe.kind][probe.row].append(score.value - first[probe.row].value)
        known = {n: r.expected_score for n, r in enumerate(labels) if r.expected_score is not None}
        people = {n: grade / judge.top for n in first if (grade := labels[n].human) is not None}
        human = np.array(list(people.values()))
        judged = np.array([first[row].value for row in people])
        rest = np.array([score.value for row, score in first.items() if row not in people])
        scores, found = np.concatenate([judged, rest]), None
        if people:
            # A metric's 0.5 counts as right.
            grades = judged * judge.top + (TOLERANCE if isinstance(judge, MetricJudge) else 0)
            rng = np.random.default_rng(self._project.settings.seed)
            found = agreement(human * judge.top, grades, list(judge.levels), rng)
        result = Calibration(
            judge=judge.name,
            judge_version=judge.version,
            model=judge.model_name,
            created_at=datetime.now(UTC).isoformat(timespec="seconds"),
            verdict="failed",
            checks=[],
            metric=self.metric,
            rows=len(labels),
            given=sum(label.judge is not None for label in labels),
            problems=problems_in(failures),
            known_misses=self._misses(first, known, self._limits.tolerance),
            repeats=self._steadiness(moves["repeats"]),
            order=self._steadiness(moves["order"]),
            kappa=found.kappa.value if found else None,
            agreement=found,
            disagreements=self._misses(first, people, 0)[:_WORST],
            judge_mean=Range(float(scores.mean()), *share_interval(scores)) if first else None,
            human_mean=corrected_mean(human, judged, rest[:0]) if len(people) > 1 else None,
            corrected=corrected_mean(human, judged, rest) if len(people) > 1 else None,
        )
        right = len(known.keys() & first) - len(result.known_misses)
        checks = list(self._checks(result, len(failures), right, len(known)))
        # A failed check stands until it is run again, so that an easier one can't undo it.
        redone = {check.name for check in checks}
        failed_before = [c for c in self._earlier if c.metric == self.metric and not c.passed]
        checks += [check for check in failed_before if check.name not in redone]
        if all(check.passed for check in checks) and not passes(checks):
            graded = f"{count(len(people), 'answer')} labelled and graded"
            finding = f"{graded}; {FEWEST_LABELS} are needed"
            checks.append(CalibrationCheck("labels", self.metric, False, finding))
        return replace(result, checks=checks, verdict="passed" if passes(checks) else "failed")

    def _find_labels(self) -> Path:
        if self._limits.labels is not None:
            return self._project.root / self._limits.labels
        drawn = self._project.root / drawn_labels_path(self.metric)
        for path in filter(Path.is_file, (drawn, STARTER_LABELS / drawn.name)):
            return path
        raise InputError(
            f"There are no known examples for {self.metric}. Collect labels with the same "
            "arguments to `ragci judge label`, or set calibrate.labels to rows of question, "
            "answer, and human or expected_score."
        )

    def _read_labels(self) -> list[Label]:
        judge, path = self.judge, self.source
        labels = read_labels(path, judge.levels, isinstance(judge, Pairwise), bool(judge.answers))
        for label in labels:
            if label.judge is None and (lacking := judge.lacking(label)):
                raise InputError(
                    f"{path}: the row {label.id} has no {lacking}, which {judge.name} reads."
                )
        if all(label.human is None and label.expected_score is None for label in labels):
            raise InputError(
                f"No row of {path} has a `human` or an `expected_score`. "
                "`ragci judge label` collects labels."
            )
        return labels

    def _probes(self) -> Iterator[Probe]:
        limits, rows = self._limits, list(enumerate(self.labels))
        yield from (Probe("first", row, label) for row, label in rows)
        # A row that is scored without a call would count as consistent for nothing.
        asked = [(n, row) for n, row in rows if row.judge is None and self.judge.asks_about(row)]
        random.Random(self._project.settings.seed).shuffle(asked)
        for row, label in asked[: limits.probes]:
            yield from (Probe("repeats", row, label, n) for n in range(1, limits.repeats))
        if "context" in self.judge.reads:
            turned = [Probe("order", row, _reversed(label)) for row, label in asked]
            changed = [p for p in turned if p.item.context != self.labels[p.row].context]
            yield from changed[: limits.probes]

    def _steadiness(self, moves: Mapping[int, list[float]]) -> Steadiness | None:
        """`moves` are, by row, how far each later score is from the first."""
        spreads = {row: max(0, *moves[row]) - min(0, *moves[row]) for row in sorted(moves)}
        most, n = self._limits.tolerance + TOLERANCE, len(spreads)
        changed = [self.labels[row].id for row, spread in spreads.items() if spread > most]
        identical = sum(spread <= TOLERANCE for spread in spreads.values())
        return Steadiness(n, n - len(changed), identical, changed) if n else None

    def _misses(
        self, scores: Mapping[int, Explained], wanted: Mapping[int, float], beyond: float
    ) -> list[Miss]:
        """The rows whose score is further than `beyond` from the wanted one, the worst first."""
        misses = []
        for row, value in wanted.items():
            label, score = self.labels[row], scores.get(row)
            if score and abs(score.value - value) > beyond + TOLERANCE:
                texts = label.id, label.question, label.answer
                misses.append(Miss(*texts, value, score.value, score.explanation))
        return sorted(misses, key=lambda miss: -round(abs(miss.score - miss.wanted), 9))

    def _checks(
        self, result: Calibration, failed: int, right: int, known: int
    ) -> Iterator[CalibrationCheck]:
        limits, metric, tried = self._limits, self.metric, len(self.probes)
        most = self._project.settings.gate.max_missing
        finding = f"{failed:,} of {tried:,} gradings gave no score; at most {most:.0%} may"
        yield CalibrationCheck("scored", metric, failed <= most * tried + TOLERANCE, finding)
        if known:
            finding = f"{right:,} of {known:,} are within {limits.tolerance:g}; all must be"
            yield CalibrationCheck("known", metric, right == known, finding)
        for name in ("repeats", "order"):
            if steady := getattr(result, name):
                finding = (
                    f"{steady.alike:,} of {steady.n:,} kept their score to within "
                    f"{limits.tolerance:g} ({steady.identical:,} exactly); "
                    f"{limits.min_consistency:.0%} must"
                )
                passed = steady.alike >= limits.min_consistency * steady.n - TOLERANCE
                yield CalibrationCheck(name, metric, passed, finding)
        if result.agreement and result.agreement.n >= FEWEST_LABELS:
            kappa, n, passed = result.agreement.weighted_kappa, result.agreement.n, False
            finding = f"all {n:,} answers got one grade, which shows nothing; label bad ones too"
            if kappa.value is not None and kappa.ci_low is not None:
                passed = kappa.value >= limits.min_kappa - TOLERANCE and kappa.ci_low > TOLERANCE
                finding = (
                    f"weighted kappa is {kappa.value:z.2f} on {n:,} labels; it must reach "
                    f"{limits.min_kappa:g}, with its interval above 0"
                )
            yield CalibrationCheck("people", metric, passed, finding)


def _reversed(label: Label) -> Label:
    context = label.context or ()
    cited = tuple(tuple(len(context) + 1 - n for n in numbers) for numbers in label.cited)
    return replace(label, context=context[::-1], cited=cited)
