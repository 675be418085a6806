"""`ragci judge calibrate`, and its report."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ragci.engine.project import Project
from ragci.engine.runs import estimate_cost
from ragci.judges.base import Grading, Judge, MetricJudge
from ragci.judges.calibration import (
    FEWEST_LABELS,
    STARTER_LABELS,
    Calibration,
    CalibrationCheck,
    Calibrator,
    Miss,
)
from ragci.judges.loading import chosen_judge, each_at_once
from ragci.judges.pairwise import Pairwise
from ragci.model.trace import WIN_SCORES
from ragci.report.calls import call_entries
from ragci.report.metric_words import percent
from ragci.report.outcome import Outcome, planned
from ragci.report.summary import problem_paragraphs
from ragci.report.view import (
    Block,
    Check,
    Entries,
    Entry,
    Figure,
    Paragraph,
    Table,
    Tone,
    View,
)
from ragci.stats.agreement import Agreement, Range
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
    judge, metric = chosen_judge(project)
    calibrator = Calibrator(judge, metric, project)
    forecasts = (f for probe in calibrator.probes for f in judge.forecast(probe.item, probe.repeat))
    title = f"{judge.name} would be calibrated on {count(len(calibrator.labels), 'answer')}"
    return planned(title, cost=estimate_cost(project, forecasts))


def execute(project: Project) -> Outcome:
    judge, metric = chosen_judge(project)
    calibrator = Calibrator(judge, metric, project)
    gradings = each_at_once(project, lambda p: judge.grade(p.item, p.repeat), calibrator.probes)
    result = calibrator.conclude(gradings)
    view = calibration_view(result, calibrator, calibrator.save(result), gradings)
    return Outcome(result, view, "ok" if result.verdict == "passed" else "untrustworthy")


def calibration_view(
    result: Calibration, calibrator: Calibrator, saved: Path | None, gradings: Sequence[Grading]
) -> View:
    judge = calibrator.judge
    rows = [[_CHECKS[check.name], _outcome(check), check.finding] for check in result.checks]
    blocks: list[Block] = [
        Paragraph(
            f"Version {result.judge_version}, with {result.model}, on "
            f"{count(result.rows, 'answer')}.",
            detail=True,
        ),
        Table("", ["check", "result", "finding"], rows),
        *problem_paragraphs(result.problems),
    ]
    for name, steady in (("a repeat", result.repeats), ("the order", result.order)):
        if steady and steady.changed:
            blocks.append(Paragraph(f"Changed with {name}: {some(steady.changed, 10)}."))
    shown = _MISSES_SHOWN
    for title, who, misses in (
        ("Known examples that it missed", "expected", result.known_misses),
        ("The worst disagreements", "people", result.disagreements),
    ):
        if entries := [_miss_entry(miss, who, judge) for miss in misses[:MOST_ENTRIES]]:
            blocks.append(Entries(title, entries, shown))
            shown = 0
    if result.agreement:
        blocks += _agreement(result.agreement, [_grade(judge, n / judge.top) for n in judge.levels])
    if result.corrected and result.human_mean and result.judge_mean:
        blocks += _means(result.judge_mean, result.human_mean, result.corrected)
    blocks += _next_steps(result, calibrator, saved)
    blocks += call_entries(call for grading in gradings for call in grading.calls if call.id)
    checks = [
        Check(_CHECKS[check.name], "passed" if check.passed else "failure", check.finding)
        for check in result.checks
    ]
    figures = [Figure("passed", float(result.verdict == "passed"), {"judge": result.judge})]
    if result.kappa is not None:
        figures.append(Figure("kappa", result.kappa, {"judge": result.judge}))
    return View(*_headline(result, judge), blocks, checks, figures)


def _outcome(check: CalibrationCheck) -> str:
    if check.passed:
        return "passed"
    return "too few" if check.name == "labels" else "FAILED"


def _headline(result: Calibration, judge: Judge) -> tuple[str, Tone]:
    name = judge.name if isinstance(judge, MetricJudge) else f"the judge {judge.name}"
    if result.metric != judge.name:
        name += f" for {result.metric}"
    if result.lacks_labels:
        return f"NOT CALIBRATED: too few labels to tell whether to rely on {name}", "warning"
    if result.verdict == "passed":
        return f"PASSED: {name} met every check", "good"
    return f"FAILED: don't rely on {name}", "bad"


def _next_steps(result: Calibration, calibrator: Calibrator, saved: Path | None) -> Iterator[Block]:
    if result.given:
        yield Paragraph(
            f"{count(result.given, 'row')} came with a `judge` score, which is taken to be "
            "this version's, and wasn't repeated or reordered.",
            detail=True,
        )
    is_starter = calibrator.source.parent == STARTER_LABELS
    if calibrator.stored:
        yield Paragraph(f"People's labels are the {len(calibrator.stored):,} golden set ratings.")
    elif is_starter:
        advice = "answers, give the same arguments to `ragci judge label`"
        if not calibrator.judge.answers:
            advice = "results, have a person rate some with `ragci golden pool`"
        yield Paragraph(
            "These are ragci's model-labelled starter examples, which only catch a judge that is "
            f"plainly unfit. To test it on your own {advice}."
        )
    if not is_starter:
        yield Paragraph(f"The labels are those of {calibrator.source}.", detail=True)
    if result.agreement and (lacking := FEWEST_LABELS - result.agreement.n) > 0:
        how = "with `ragci golden pool`" if calibrator.stored else f"in {calibrator.source}"
        yield Paragraph(
            f"Agreement with people is not tested on under {FEWEST_LABELS} labels. Label "
            f"{lacking} more {how}, and run this again.",
            "warning",
        )
    if saved:
        yield Paragraph(f"The verdict is in {saved}. Commit it, so that CI knows it.")


def _grade(judge: Judge, score: float) -> str:
    """A score from 0 to 1, on the scale on which people label."""
    if isinstance(judge, Pairwise):
        return next((name for name, value in WIN_SCORES.items() if value == score), f"{score:g}")
    return f"{round(score * judge.top, 2):g}"


def _miss_entry(miss: Miss, who: str, judge: Judge) -> Entry:
    grades = f"{who} {_grade(judge, miss.wanted)}, judge {_grade(judge, miss.score)}"
    if not isinstance(judge, Pairwise):
        grades += f" (of {judge.top:g})"
    subject = shortened(" ".join(miss.question.split()), _QUESTION_CHARS) or miss.id
    texts = excerpts(answer=without_thinking(miss.answer), judge=miss.explanation, row=miss.id)
    return Entry(f"{grades}: {subject}", texts)


def _agreement(found: Agreement, levels: Sequence[str]) -> list[Block]:
    statistics = {
        "same grade": found.exact,
        "Cohen's kappa": found.kappa,
        "weighted kappa": found.weighted_kappa,
        "rank correlation": found.spearman,
    }
    rows = [
        [name, number(s.value), interval(s.ci_low, s.ci_high)] for name, s in statistics.items()
    ]
    counts = [
        [level, *(f"{n:,}" for n in row)]
        for level, row in zip(levels, found.confusion, strict=True)
    ]
    return [
        Table(
            f"Against {count(found.n, 'label')}",
            ["", "value", "95% interval"],
            rows,
            (1, 2),
            detail=True,
        ),
        Table(
            "People's grades by row, the judge's by column",
            ["", *levels],
            counts,
            tuple(range(1, len(levels) + 1)),
            detail=True,
        ),
    ]


def _means(judged: Range, human: Range, corrected: Range) -> list[Block]:
    means = {"the judge alone": judged, "the labels alone": human, "corrected": corrected}
    rows = [[name, number(m.mean), interval(m.ci_low, m.ci_high)] for name, m in means.items()]
    header = ["from", "mean", "95% interval"]
    return [
        Table("The mean score, from 0 to 1", header, rows, (1, 2), detail=True),
        Paragraph(
            f"Corrected by the labels, the mean score is {percent(corrected.mean)}; the judge "
            f"alone gives {percent(judged.mean)}. That holds if the labelled answers were drawn "
            "at random."
        ),
    ]


def excerpts(**texts: str) -> list[tuple[str, str]]:
    return [
        (label, text if len(text) <= SHOWN_CHARS else f"{text[:SHOWN_CHARS]}…")
        for label, text in texts.items()
        if text
    ]
