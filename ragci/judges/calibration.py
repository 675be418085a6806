"""Calibration: has a judge grade labelled answers, and stores whether to rely on it."""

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
from ragci.io.files import Root
from ragci.judges.base import Grading, Judge, MetricJudge
from ragci.judges.labels import drawn_labels_path, read_labels
from ragci.judges.pairwise import Pairwise
from ragci.model.formats import Format
from ragci.model.run import Explained, Problem, Unscored, problems_in
from ragci.model.trace import Label
from ragci.record import Record
from ragci.stats.agreement import Agreement, Range, agreement, corrected_mean
from ragci.stats.resampling import TOLERANCE, share_interval
from ragci.text.wording import count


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


FEWEST_LABELS = 20
"""With fewer, a kappa passes or fails by luck."""
STARTER_LABELS = Path(__file__).parents[1] / "samples" / "calibration"
_WORST = 10
_NOT_APPLICABLE = Unscored("judge", "the metric doesn't apply to this answer")
_OFF_THE_SCALE = Unscored("judge", "its `judge` score is off the scale")


class Probe(NamedTuple):
    """One grading to ask for: a row as it is, the same again, or with its chunks reversed."""

    kind: Literal["first", "repeat", "reordered"]
    row: int
    item: Label
    repeat: int = 0


class Calibrator:
    """Calibrates one metric of a judge. Grade each of `probes`, and then call `conclude`."""

    def __init__(self, judge: Judge, metric: str, project: Project) -> None:
        root, settings = project.root, project.settings
        self.judge, self.metric, self._settings = judge, metric, settings
        self.stored = [] if settings.calibrate.labels else judge.stored_labels(project)
        """People's labels that the judge keeps itself. They join those of `source`."""
        self.source = self._find_labels(root)
        self.labels = [*self._read_labels(), *self.stored]
        self.probes = self._plan_probes()
        self._verdicts = Verdicts(root / settings.calibrate.verdicts, judge.name, judge.version)
        self._first: dict[int, Explained] = {}
        self._again: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._failures: list[tuple[str, Unscored]] = []

    def conclude(self, gradings: Sequence[Grading]) -> Calibration:
        """Run the checks, given a grading for each probe."""
        self._collect(gradings)
        judge, labels, first = self.judge, self.labels, self._first
        known = {n: r.expected_score for n, r in enumerate(labels) if r.expected_score is not None}
        people = {n: r.human / judge.top for n, r in enumerate(labels) if r.human is not None}
        people = {row: value for row, value in people.items() if row in first}
        human = np.array(list(people.values()))
        judged = np.array([first[row].value for row in people])
        rest = np.array([score.value for row, score in first.items() if row not in people])
        scores, found = np.concatenate([judged, rest]), None
        if people:
            rng = np.random.default_rng(self._settings.seed)
            grades = judged * judge.top
            if isinstance(judge, MetricJudge):
                # A metric's 0.5 counts as right.
                grades += TOLERANCE
            found = agreement(human * judge.top, grades, list(judge.levels), rng)
        order = self._spreads("reordered")
        for probe, grading in zip(self.probes, gradings, strict=True):
            if probe.kind == "first" and grading.order_held is not None:
                order[probe.row] = max(float(not grading.order_held), order.get(probe.row, 0))
        steady = {"repeats": self._steady(self._spreads("repeat")), "order": self._steady(order)}
        checks = list(self._checks(known, steady, found))
        # A failed check stands until it is run again, so that an easier one can't undo it.
        redone = {check.name for check in checks}
        earlier = self._verdicts.checks(self.metric)
        checks += [check for check in earlier if not check.passed and check.name not in redone]
        if all(check.passed for check in checks) and not passes(checks):
            needed = f"{FEWEST_LABELS} are needed"
            finding = f"{count(len(people), 'answer')} labelled and graded; {needed}"
            checks.append(CalibrationCheck("labels", self.metric, False, finding))
        return Calibration(
            judge=judge.name,
            judge_version=judge.version,
            model=judge.model_name,
            created_at=datetime.now(UTC).isoformat(timespec="seconds"),
            verdict="passed" if passes(checks) else "failed",
            checks=checks,
            metric=self.metric,
            rows=len(labels),
            given=sum(label.judge is not None for label in labels),
            problems=problems_in(self._failures),
            known_misses=self._misses(known, self._settings.calibrate.tolerance),
            repeats=steady["repeats"],
            order=steady["order"],
            kappa=found.kappa.value if found else None,
            agreement=found,
            disagreements=self._misses(people, 0)[:_WORST],
            judge_mean=Range(float(scores.mean()), *share_interval(scores)) if first else None,
            human_mean=corrected_mean(human, judged, rest[:0]) if len(people) > 1 else None,
            corrected=corrected_mean(human, judged, rest) if len(people) > 1 else None,
        )

    def save(self, result: Calibration) -> Path | None:
        """Store a judge's verdict, unless it failed only because there are too few labels."""
        if result.lacks_labels or isinstance(self.judge, MetricJudge):
            return None
        return self._verdicts.save(result)

    def _find_labels(self, root: Root) -> Path:
        if (named := self._settings.calibrate.labels) is not None:
            return root / named
        drawn = root / drawn_labels_path(self.metric)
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

    def _plan_probes(self) -> list[Probe]:
        limits = self._settings.calibrate
        ungraded = [(row, label) for row, label in enumerate(self.labels) if label.judge is None]
        probes = [Probe("first", row, label) for row, label in ungraded]
        # A row that is scored without a call would count as consistent for nothing.
        asked = [(row, label) for row, label in ungraded if self.judge.asks_about(label)]
        random.Random(self._settings.seed).shuffle(asked)
        for row, label in asked[: limits.probes]:
            probes += [Probe("repeat", row, label, repeat) for repeat in range(1, limits.repeats)]
        if "context" in self.judge.reads:
            turned = [Probe("reordered", row, _reversed(label)) for row, label in asked]
            changed = [p for p in turned if p.item.context != self.labels[p.row].context]
            probes += changed[: limits.probes]
        return probes

    def _collect(self, gradings: Sequence[Grading]) -> None:
        for row, label in enumerate(self.labels):
            if label.judge is not None and min(self.judge.levels) <= label.judge <= self.judge.top:
                self._first[row] = Explained(label.judge / self.judge.top, "")
            elif label.judge is not None:
                self._failures.append((label.id, _OFF_THE_SCALE))
        for probe, grading in zip(self.probes, gradings, strict=True):
            score = grading.scores.get(self.metric, _NOT_APPLICABLE)
            if isinstance(score, Unscored):
                self._failures.append((probe.item.id, score))
            elif probe.kind == "first":
                self._first[probe.row] = score
            else:
                self._again[probe.kind][probe.row].append(score.value)

    def _spreads(self, kind: str) -> dict[int, float]:
        """For each row that was asked again, its highest score minus its lowest."""
        again = {row: scores for row, scores in self._again[kind].items() if row in self._first}
        return {row: float(np.ptp([*each, self._first[row].value])) for row, each in again.items()}

    def _steady(self, spreads: Mapping[int, float]) -> Steadiness | None:
        most, n = self._settings.calibrate.tolerance + TOLERANCE, len(spreads)
        changed = [self.labels[row].id for row in sorted(spreads) if spreads[row] > most]
        identical = sum(spread <= TOLERANCE for spread in spreads.values())
        return Steadiness(n, n - len(changed), identical, changed) if n else None

    def _misses(self, wanted: Mapping[int, float], beyond: float) -> list[Miss]:
        """The rows whose score is further than `beyond` from the wanted one, the worst first."""
        misses = [
            Miss(label.id, label.question, label.answer, value, score.value, score.explanation)
            for row, value in wanted.items()
            if (score := self._first.get(row)) and abs(score.value - value) > beyond + TOLERANCE
            for label in [self.labels[row]]
        ]
        return sorted(misses, key=lambda miss: -round(abs(miss.score - miss.wanted), 9))

    def _checks(
        self,
        known: Mapping[int, float],
        steadiness: Mapping[str, Steadiness | None],
        found: Agreement | None,
    ) -> Iterator[CalibrationCheck]:
        limits = self._settings.calibrate
        metric = self.metric
        most = self._settings.gate.max_missing
        failed = len(self._failures)
        tried = len(self.probes) + sum(label.judge is not None for label in self.labels)
        finding = f"{failed:,} of {tried:,} gradings gave no score; at most {most:.0%} may"
        yield CalibrationCheck("scored", metric, failed <= most * tried + TOLERANCE, finding)
        if known:
            right = len(known.keys() & self._first) - len(self._misses(known, limits.tolerance))
            finding = f"{right:,} of {len(known):,} are within {limits.tolerance:g}; all must be"
            yield CalibrationCheck("known", metric, right == len(known), finding)
        for name in ("repeats", "order"):
            if steady := steadiness[name]:
                yield CalibrationCheck(
                    name,
                    metric,
                    steady.alike >= limits.min_consistency * steady.n - TOLERANCE,
                    f"{steady.alike:,} of {steady.n:,} kept their score to within "
                    f"{limits.tolerance:g} ({steady.identical:,} exactly); "
                    f"{limits.min_consistency:.0%} must",
                )
        if not found or found.n < FEWEST_LABELS:
            return
        kappa, n = found.weighted_kappa, found.n
        if kappa.value is None or kappa.ci_low is None:
            finding = f"all {n:,} answers got one grade, which shows nothing; label bad ones too"
            yield CalibrationCheck("people", metric, False, finding)
        else:
            yield CalibrationCheck(
                "people",
                metric,
                kappa.value >= limits.min_kappa - TOLERANCE and kappa.ci_low > TOLERANCE,
                f"weighted kappa is {kappa.value:z.2f} on {n:,} labels; it must reach "
                f"{limits.min_kappa:g}, with its interval above 0",
            )


def _reversed(label: Label) -> Label:
    context = label.context or ()
    cited = tuple(tuple(len(context) + 1 - n for n in numbers) for numbers in label.cited)
    return replace(label, context=context[::-1], cited=cited)
