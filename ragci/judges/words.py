"""The results of `judge calibrate`, put into words."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ragci.judges.base import Grading
from ragci.judges.calibration import FEWEST_LABELS, STARTER_LABELS, Calibrator
from ragci.judges.metric import MetricJudge
from ragci.judges.pairwise import Pairwise
from ragci.judges.records import Calibration, Miss
from ragci.model.item import WIN_SCORES
from ragci.report.calls import call_entries
from ragci.report.summary import problem_paragraphs
from ragci.report.view import (
    Block,
    Check,
    Entries,
    Entry,
    Figure,
    Paragraph,
    Table,
    View,
)
from ragci.stats.agreement import Agreement, Range
from ragci.text.wording import count, interval, number, some

_CHECKS = {
    "scored": "usable replies",
    "known": "known examples",
    "repeats": "repeats",
    "order": "swapped order",
    "people": "people's labels",
}
SHOWN_CHARS, MOST_ENTRIES = 600, 500


def calibration_view(
    result: Calibration, calibrator: Calibrator, saved: Path | None, gradings: Sequence[Grading]
) -> View:
    passed, judge = result.verdict == "passed", calibrator.judge
    levels = list(WIN_SCORES) if isinstance(judge, Pairwise) else [f"{n:g}" for n in judge.levels]
    rows = [[_CHECKS[c.name], "passed" if c.passed else "FAILED", c.finding] for c in result.checks]
    blocks: list[Block] = [
        Paragraph(
            f"Version {result.judge_version}, with {result.model}, on "
            f"{count(result.rows, 'answer')}. Scores are {result.metric}, from 0 to 1."
        ),
        Table("", ["check", "result", "finding"], rows),
        *problem_paragraphs(result.problems),
    ]
    for name, steady in (("a repeat", result.repeats), ("the order", result.order)):
        if steady and steady.changed:
            blocks.append(Paragraph(f"Changed with {name}: {some(steady.changed, 10)}."))
    blocks += _misses("Known examples that it missed", "expected", result.known_misses)
    if result.agreement:
        blocks += _agreement(result.agreement, levels)
    if result.corrected and result.human_mean and result.judge_mean:
        blocks += _means(result.judge_mean, result.human_mean, result.corrected)
    blocks += _misses("The worst disagreements", "people", result.disagreements)
    checks = [
        Check(name, "passed" if outcome == "passed" else "failure", finding)
        for name, outcome, finding in rows
    ]
    figures = [Figure("passed", float(passed), {"judge": result.judge})]
    if result.kappa is not None:
        figures.append(Figure("kappa", result.kappa, {"judge": result.judge}))
    blocks += _caveats(result, calibrator.source)
    if saved:
        blocks.append(Paragraph(f"The verdict is in {saved}. Commit it, so that CI knows it."))
    blocks += call_entries(call for grading in gradings for call in grading.calls if call.id)
    name = f"the judge {judge.name}" + (f" for {result.metric}" * (result.metric != judge.name))
    name = judge.name if isinstance(judge, MetricJudge) else name
    title = f"PASSED: {name} met every check" if passed else f"FAILED: don't rely on {name}"
    return View(title, "good" if passed else "bad", blocks, checks, figures)


def _caveats(result: Calibration, source: Path) -> Iterator[Block]:
    yield Paragraph(
        "These are ragci's model-labelled starter examples, which only catch a judge that is "
        "plainly unfit. To test it on your own answers: ragci judge label"
        if source.parent == STARTER_LABELS
        else f"The labels are those of {source}."
    )
    if result.agreement and result.agreement.n < FEWEST_LABELS:
        few = f"It takes {FEWEST_LABELS} labels to pass on agreement with people, not "
        yield Paragraph(f"{few}{result.agreement.n}.", "warning")
    if result.given:
        yield Paragraph(
            f"{count(result.given, 'row')} came with a `judge` score, which is taken to be "
            "this version's, and wasn't repeated or reordered."
        )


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
        Table(f"Against {count(found.n, 'label')}", ["", "value", "95% interval"], rows, (1, 2)),
        Table(
            "People's grades by row, the judge's by column",
            ["", *levels],
            counts,
            tuple(range(1, len(levels) + 1)),
        ),
    ]


def _means(judged: Range, human: Range, corrected: Range) -> list[Block]:
    means = {"the judge alone": judged, "the labels alone": human, "corrected": corrected}
    rows = [[name, number(m.mean), interval(m.ci_low, m.ci_high)] for name, m in means.items()]
    return [
        Table("The mean score", ["from", "mean", "95% interval"], rows, (1, 2)),
        Paragraph("The corrected mean holds only if the labelled answers were drawn at random."),
    ]


def _misses(title: str, source: str, misses: Sequence[Miss]) -> list[Block]:
    entries = [
        Entry(
            f"{miss.id}: {source} {number(miss.wanted)}, judge {number(miss.score)}",
            excerpts(question=miss.question, answer=miss.answer, judge=miss.explanation),
        )
        for miss in misses[:MOST_ENTRIES]
    ]
    return [Entries(title, entries, short=5)] if entries else []


def excerpts(**texts: str) -> list[tuple[str, str]]:
    return [
        (label, text if len(text) <= SHOWN_CHARS else f"{text[:SHOWN_CHARS]}…")
        for label, text in texts.items()
        if text
    ]
