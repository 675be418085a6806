"""`ragci judge calibrate`: has a judge grade labelled answers, and says whether to rely on it."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.runs import estimate_cost
from ragci.errors import InputError
from ragci.judges.base import Grading, Judge, MetricJudge
from ragci.judges.labels import drawn_labels_path, read_labels
from ragci.judges.loading import (
    CALIBRATION,
    CalibrationCheck,
    CalibrationVerdict,
    chosen_judge,
    each_at_once,
    passes,
    stored_checks,
    verdict_path,
)
from ragci.judges.pairwise import Pairwise
from ragci.model.run import Explained, Problem, Unscored, problems_in
from ragci.model.trace import WIN_SCORES, Label
from ragci.record import Record
from ragci.report.calls import call_entries
from ragci.report.metric_words import percent
from ragci.report.outcome import Outcome, planned
from ragci.report.summary import problem_paragraphs
from ragci.report.view import Block, Check, Entries, Entry, Figure, Paragraph, Table, Tone, View
from ragci.samples import SAMPLES
from ragci.stats.agreement import Agreement, Range, agreement, corrected_mean
from ragci.stats.resampling import TOLERANCE, share_interval
from ragci.text.answers import without_thinking
from ragci.text.wording import count, interval, number, shortened, some

FEWEST_LABELS = 20
"""With fewer, a kappa passes or fails by luck."""
STARTER_LABELS = SAMPLES / "calibration"
_WORST = 10
_NOT_APPLICABLE = Unscored("judge", "the metric doesn't apply to this answer")
_CHECKS = {
    "scored": "usable replies",
    "known": "known examples",
    "repeats": "repeats",
    "order": "swapped order",
    "people": "people's labels",
    "labels": "enough labels",
}
SHOWN_CHARS, MOST_ENTRIES = 600, 500
_MISSES_SHOWN, _QUESTION_CHARS = 2, 200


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
        scores = np.concatenate([judged, rest])
        found = None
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
            yield self._check_against_people(result.agreement)

    def _check_against_people(self, found: Agreement) -> CalibrationCheck:
        kappa, n, least = found.weighted_kappa, found.n, self._limits.min_kappa
        if kappa.value is None or kappa.ci_low is None:
            finding = f"all {n:,} answers got one grade, which shows nothing; label bad ones too"
            return CalibrationCheck("people", self.metric, False, finding)
        passed = kappa.value >= least - TOLERANCE and kappa.ci_low > TOLERANCE
        finding = (
            f"weighted kappa is {kappa.value:z.2f} on {n:,} labels; it must reach {least:g}, "
            "with its interval above 0"
        )
        return CalibrationCheck("people", self.metric, passed, finding)


def _reversed(label: Label) -> Label:
    context = label.context or ()
    cited = tuple(tuple(len(context) + 1 - n for n in numbers) for numbers in label.cited)
    return replace(label, context=context[::-1], cited=cited)


def plan(project: Project) -> Outcome:
    calibrator = Calibrator(project)
    judge = calibrator.judge
    asked = [probe for probe in calibrator.probes if probe.item.judge is None]
    forecasts = (each for probe in asked for each in judge.forecast(probe.item, probe.repeat))
    title = f"{judge.name} would be calibrated on {count(len(calibrator.labels), 'answer')}"
    return planned(title, cost=estimate_cost(project, forecasts))


OUTPUT = Calibration


def execute(project: Project) -> Outcome:
    calibrator = Calibrator(project)
    gradings = each_at_once(project, calibrator.grade, calibrator.probes)
    judge, result = calibrator.judge, calibrator.conclude(gradings)
    blocks = [*_findings(result, judge), *_statistics(result, judge), *_advice(result, calibrator)]
    if not _lacks_labels(result) and not isinstance(judge, MetricJudge):
        saved = _save(project, judge, result)
        blocks.append(Paragraph(f"The verdict is in {saved}. Commit it, so that CI knows it."))
    blocks += call_entries(call for grading in gradings for call in grading.calls if call.id)
    checks = [
        Check(_CHECKS[check.name], "passed" if check.passed else "failure", check.finding)
        for check in result.checks
    ]
    passed = result.verdict == "passed"
    values = {"passed": float(passed), "kappa": result.kappa}
    figures = [Figure(k, v, {"judge": judge.name}) for k, v in values.items() if v is not None]
    view = View(*_headline(result, judge), blocks, checks, figures)
    return Outcome(result, view, "ok" if passed else "untrustworthy")


def _lacks_labels(result: Calibration) -> bool:
    """Nothing speaks against the judge, and too little for it."""
    return any(check.name == "labels" for check in result.checks)


def _save(project: Project, judge: Judge, result: Calibration) -> Path:
    """Replace the stored checks of the result's metric, and keep those of the others."""
    checks = [c for c in stored_checks(project, judge) if c.metric != result.metric] + result.checks
    fields = {name: getattr(result, name) for name in CalibrationVerdict.__struct_fields__}
    fields |= {"checks": checks, "verdict": "passed" if passes(checks) else "failed"}
    path = verdict_path(project, judge)
    CALIBRATION.write(path, CalibrationVerdict(**fields))
    return path


def _headline(result: Calibration, judge: Judge) -> tuple[str, Tone]:
    name = judge.name if isinstance(judge, MetricJudge) else f"the judge {judge.name}"
    if result.metric != judge.name:
        name += f" for {result.metric}"
    if _lacks_labels(result):
        return f"NOT CALIBRATED: too few labels to tell whether to rely on {name}", "warning"
    if result.verdict == "passed":
        return f"PASSED: {name} met every check", "good"
    return f"FAILED: don't rely on {name}", "bad"


def _findings(result: Calibration, judge: Judge) -> Iterator[Block]:
    version = f"Version {result.judge_version}, with {result.model}"
    yield Paragraph(f"{version}, on {count(result.rows, 'answer')}.", detail=True)
    failed = "too few" if _lacks_labels(result) else "FAILED"
    rows = [[_CHECKS[c.name], "passed" if c.passed else failed, c.finding] for c in result.checks]
    yield Table("", ["check", "result", "finding"], rows)
    yield from problem_paragraphs(result.problems)
    for name, steady in (("a repeat", result.repeats), ("the order", result.order)):
        if steady and steady.changed:
            yield Paragraph(f"Changed with {name}: {some(steady.changed, 10)}.")
    if missed := [_entry(miss, "expected", judge) for miss in result.known_misses[:MOST_ENTRIES]]:
        yield Entries("Known examples that it missed", missed, _MISSES_SHOWN)
    if worst := [_entry(miss, "people", judge) for miss in result.disagreements]:
        yield Entries("The worst disagreements", worst, 0 if missed else _MISSES_SHOWN)


def _statistics(result: Calibration, judge: Judge) -> Iterator[Block]:
    if found := result.agreement:
        statistics = {
            "same grade": found.exact,
            "Cohen's kappa": found.kappa,
            "weighted kappa": found.weighted_kappa,
            "rank correlation": found.spearman,
        }
        rows = [[k, number(s.value), interval(s.ci_low, s.ci_high)] for k, s in statistics.items()]
        title = f"Against {count(found.n, 'label')}"
        yield Table(title, ["", "value", "95% interval"], rows, (1, 2), detail=True)
        levels = [_grade(judge, level / judge.top) for level in judge.levels]
        rows = [[levels[at], *(f"{n:,}" for n in row)] for at, row in enumerate(found.confusion)]
        title = "People's grades by row, the judge's by column"
        yield Table(title, ["", *levels], rows, tuple(range(1, len(levels) + 1)), detail=True)
    judged, human, corrected = result.judge_mean, result.human_mean, result.corrected
    if judged and human and corrected:
        means = {"the judge alone": judged, "the labels alone": human, "corrected": corrected}
        rows = [[name, number(m.mean), interval(m.ci_low, m.ci_high)] for name, m in means.items()]
        header = ["from", "mean", "95% interval"]
        yield Table("The mean score, from 0 to 1", header, rows, (1, 2), detail=True)
        yield Paragraph(
            f"Corrected by the labels, the mean score is {percent(corrected.mean)}; the judge "
            f"alone gives {percent(judged.mean)}. That holds if the labelled answers were drawn "
            "at random."
        )


def _advice(result: Calibration, calibrator: Calibrator) -> Iterator[Block]:
    if result.given:
        yield Paragraph(
            f"{count(result.given, 'row')} came with a `judge` score, which is taken to be "
            "this version's, and wasn't repeated or reordered.",
            detail=True,
        )
    if calibrator.stored:
        yield Paragraph(f"People's labels are the {len(calibrator.stored):,} golden set ratings.")
    if calibrator.source.parent != STARTER_LABELS:
        yield Paragraph(f"The labels are those of {calibrator.source}.", detail=True)
    elif not calibrator.stored:
        advice = "answers, give the same arguments to `ragci judge label`"
        if not calibrator.judge.answers:
            advice = "results, have a person rate some with `ragci golden pool`"
        yield Paragraph(
            "These are ragci's model-labelled starter examples, which only catch a judge that is "
            f"plainly unfit. To test it on your own {advice}."
        )
    if result.agreement and (lacking := FEWEST_LABELS - result.agreement.n) > 0:
        how = "with `ragci golden pool`" if calibrator.stored else f"in {calibrator.source}"
        text = f"Agreement with people is not tested on under {FEWEST_LABELS} labels."
        yield Paragraph(f"{text} Label {lacking} more {how}, and run this again.", "warning")


def _grade(judge: Judge, score: float) -> str:
    """A score from 0 to 1, on the scale on which people label."""
    if isinstance(judge, Pairwise):
        return next((name for name, value in WIN_SCORES.items() if value == score), f"{score:g}")
    return f"{round(score * judge.top, 2):g}"


def _entry(miss: Miss, who: str, judge: Judge) -> Entry:
    grades = f"{who} {_grade(judge, miss.wanted)}, judge {_grade(judge, miss.score)}"
    if not isinstance(judge, Pairwise):
        grades += f" (of {judge.top:g})"
    subject = shortened(" ".join(miss.question.split()), _QUESTION_CHARS) or miss.id
    texts = excerpts(answer=without_thinking(miss.answer), judge=miss.explanation, row=miss.id)
    return Entry(f"{grades}: {subject}", texts)


def excerpts(**texts: str) -> list[tuple[str, str]]:
    return [(label, shortened(text, SHOWN_CHARS)) for label, text in texts.items() if text]
