"""What several commands say of a run: its mean, its failures, its variation and its judges."""

from collections.abc import Sequence

from ragci.model.case import Case
from ragci.model.run import Metric, Problem, Run, Summary, Variation
from ragci.report.metric_words import MetricWords
from ragci.report.view import Block, Paragraph
from ragci.text.wording import count, sentence, share, some

_KINDS = {
    "pipeline": "the pipeline failed",
    "stale": "stale passage",
    "judge": "the judge gave no score",
    "scorer": "the metric failed",
}
_CALIBRATION = {"passed": "passed calibration", "failed": "FAILED calibration"}
_MOST_REASONS = 10


def run_findings(summary: Summary, words: MetricWords) -> str:
    """The size and the certainty of a run's primary mean, and its failures."""
    name, total = summary.primary, summary.questions
    estimate, counted = (
        summary.metrics[name],
        f"{count(total, 'question')}, {summary.failed:,} failed",
    )
    if not summary.trustworthy:
        lacking = len({id_ for problem in summary.problems for id_ in problem.ids})
        lacking = lacking if estimate.n else total
        return f"{share(lacking, total, 'question')} have no score, too many to trust the means."
    if estimate.mean is None:
        return counted
    level = words.level(name, estimate.mean)
    if estimate.ci_low is not None and estimate.ci_high is not None:
        low, high = (words.value(name, end) for end in (estimate.ci_low, estimate.ci_high))
        level += f"; on other such questions, likely {low} to {high}"
    return f"{sentence(level)} {counted}."


def problem_paragraphs(
    problems: Sequence[Problem], lead: str = "Unscored", total: int | None = None
) -> list[Block]:
    def counted(ids: Sequence[str]) -> str:
        return share(len(ids), total, "question") if total else count(len(ids), "question")

    blocks: list[Block] = []
    for problem in problems[:_MOST_REASONS]:
        kind = f"{_KINDS[problem.kind]}: " if problem.kind in _KINDS else ""
        text = f"{lead}, {counted(problem.ids)}: {kind}{problem.reason}"
        blocks.append(Paragraph(f"{text}\n  {some(problem.ids)}", "warning"))
    if rest := [id_ for problem in problems[_MOST_REASONS:] for id_ in problem.ids]:
        text = f"{lead}, {counted(rest)} for other reasons\n  {some(rest)}"
        blocks.append(Paragraph(text, "warning"))
    if any(problem.kind == "stale" for problem in problems):
        blocks.append(
            Paragraph(
                "`ragci golden anchor` finds passages that have moved. If a document is gone for "
                "good, delete its questions from the golden set."
            )
        )
    return blocks


def variation_note(found: Variation | None, unsteady: Sequence[str] = ()) -> list[Block]:
    if found is None:
        return []
    trials = f"Over {found.repeats} trials of each question,"
    if not found.varying:
        text = f"{trials} {found.metric} never varied. Is the pipeline steady, or does it cache?"
        return [Paragraph(text)]
    text = (
        f"{trials} the pipeline disagrees with itself on {found.varying:,} of "
        f"{found.questions:,}: two trials get a different {found.metric} "
        f"{found.disagreement:.0%} of the time."
    )
    if unsteady:
        text += f" The {len(unsteady):,} that moved no more than that are not listed as changed."
    return [Paragraph(text)]


def calibration_notes(metrics: Sequence[Metric]) -> list[Block]:
    verdicts: dict[tuple[str, str], dict[str, list[str]]] = {}
    for metric in metrics:
        if metric.judge:
            by_verdict = verdicts.setdefault((metric.judge, metric.settings), {})
            by_verdict.setdefault(metric.calibration or "none", []).append(metric.name)
    return [
        Paragraph(
            f"The judge {judge} (version {version}) "
            + _CALIBRATION.get(verdict, "is not calibrated")
            + (
                "."
                if names == [judge] or list(by_verdict) == ["none"]
                else f" for {', '.join(names)}."
            ),
            "plain" if verdict == "passed" else "warning",
        )
        for (judge, version), by_verdict in verdicts.items()
        for verdict, names in by_verdict.items()
    ]


def marks_words(run: Run) -> bool:
    """Whether the page highlights the words of an answer that no source holds."""
    return any(metric.name == "word_support" for metric in run.info.metrics)


def case_context(case: Case) -> list[tuple[str, str]]:
    """What the pipeline is told besides the question."""
    turns = [(f"Earlier, {turn.role}", turn.content) for turn in case.history]
    return [*((name, str(value)) for name, value in case.inputs.items()), *turns]
