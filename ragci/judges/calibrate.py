"""`ragci judge calibrate`, and its report."""

from collections.abc import Iterator
from pathlib import Path

from ragci.engine.project import Project
from ragci.engine.runs import estimate_cost
from ragci.judges.base import Judge, MetricJudge
from ragci.judges.calibration import FEWEST_LABELS, STARTER_LABELS, Calibration, Calibrator, Miss
from ragci.judges.loading import (
    CALIBRATION,
    CalibrationVerdict,
    each_at_once,
    passes,
    stored_checks,
    verdict_path,
)
from ragci.judges.pairwise import Pairwise
from ragci.model.trace import WIN_SCORES
from ragci.report.calls import call_entries
from ragci.report.metric_words import percent
from ragci.report.outcome import Outcome, planned
from ragci.report.summary import problem_paragraphs
from ragci.report.view import Block, Check, Entries, Entry, Figure, Paragraph, Table, Tone, View
from ragci.text.answers import without_thinking
from ragci.text.wording import count, interval, number, shortened, some

OUTPUT = Calibration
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


def plan(project: Project) -> Outcome:
    calibrator = Calibrator(project)
    judge, asked = calibrator.judge, [p for p in calibrator.probes if p.item.judge is None]
    forecasts = (each for probe in asked for each in judge.forecast(probe.item, probe.repeat))
    title = f"{judge.name} would be calibrated on {count(len(calibrator.labels), 'answer')}"
    return planned(title, cost=estimate_cost(project, forecasts))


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
    CALIBRATION.write(path := verdict_path(project, judge), CalibrationVerdict(**fields))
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
