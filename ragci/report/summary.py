"""A run's summary in words."""

from collections.abc import Mapping, Sequence

from ragci.gate.records import QuestionChange
from ragci.metrics.answers import ANSWER_METRICS
from ragci.model.run import Estimate, Metric, Problem, Run, Summary, Variation
from ragci.report.metric_words import MetricWords
from ragci.report.view import Block, Figure, Paragraph, Questions, RunFile, Table, Tone, View
from ragci.text.wording import count, interval, number, sentence, share, some

_KINDS = {
    "pipeline": "the pipeline failed",
    "stale": "stale passage",
    "judge": "the judge gave no score",
    "scorer": "the metric failed",
}
_CALIBRATION = {"passed": "passed calibration", "failed": "FAILED calibration"}
_MOST_REASONS = 10


def run_view(
    summary: Summary, words: MetricWords, closing: Sequence[Block] = (), decision: str = ""
) -> View:
    """`decision` is a sentence that says what became of the run."""
    name, total = summary.primary, summary.questions
    primary = summary.metrics[name]
    has_scores = bool(primary.n) or summary.unlabelled < total
    scored = {name: own for name, own in summary.metrics.items() if has_scores or own.n}
    shown = _telling(scored, words)
    blocks: list[Block] = [_estimates("", "metric", [(n, n, own) for n, own in shown], words)]
    if has_scores:
        legend = f"{words.meaning(name)} The true mean is likely within the 95% interval."
        if hidden := len(scored) - len(shown):
            legend += (
                f" format=json has {hidden} more of the {len(scored)} metrics; name any in "
                "metrics.names to see it here."
            )
        blocks.append(Paragraph(legend))
    if summary.slices and has_scores:
        slices = [(tag, name, own[name]) for tag, own in summary.slices.items()]
        slices.sort(key=lambda row: row[2].mean or 0, reverse=words.is_amount(name))
        title = f"{name} by slice (the questions with one tag), the worst first"
        blocks.append(_estimates(title, "slice", slices, words))
    if not has_scores:
        text = (
            "The questions have no labels. `ragci diff` ranks them by how far their results moved."
        )
        blocks.append(Paragraph(text))
    elif without := total - primary.n - primary.unscored:
        text = f"{name} doesn't apply to {share(without, total, 'question')}."
        if own_needs := ANSWER_METRICS.get(name):
            text += f" It needs the {own_needs.needs}."
        blocks.append(Paragraph(text))
    blocks += [*variation_note(summary.variation), *calibration_notes(words.metrics)]
    blocks += problem_paragraphs(summary.problems, total=total)
    blocks += [Paragraph(f"Warning: {warning}", "warning") for warning in summary.warnings]
    tone: Tone = "plain" if summary.trustworthy else "warning"
    if not summary.trustworthy:
        decision = decision or "Don't rely on this run."
    title = " ".join(filter(None, [decision, run_findings(summary, words)]))
    return View(title, tone, [*blocks, *closing], figures=_figures(summary))


def run_findings(summary: Summary, words: MetricWords) -> str:
    """The size and the certainty of a run's primary mean, and its failures."""
    name, total = summary.primary, summary.questions
    own, counted = summary.metrics[name], f"{count(total, 'question')}, {summary.failed:,} failed"
    if not summary.trustworthy:
        lacking = len({id_ for problem in summary.problems for id_ in problem.ids})
        lacking = lacking if own.n else total
        return f"{share(lacking, total, 'question')} have no score, too many to trust the means."
    if own.mean is None:
        return counted
    level = words.level(name, own.mean)
    if own.ci_low is not None and own.ci_high is not None:
        low, high = (words.value(name, end) for end in (own.ci_low, own.ci_high))
        level += f"; on other such questions, likely {low} to {high}"
    return f"{sentence(level)} {counted}."


def _telling(estimates: Mapping[str, Estimate], words: MetricWords) -> list[tuple[str, Estimate]]:
    """Leaves out a default metric that repeats another, and one search for every question."""
    shown: list[tuple[str, Estimate]] = []
    for name, own in estimates.items():
        is_dull = any(own == other for _, other in shown) or (name, own.mean) == ("searches", 1)
        if words.was_asked_for(name) or (words.is_shown(name) and not is_dull):
            shown.append((name, own))
    return shown


def _estimates(
    title: str, heading: str, rows: Sequence[tuple[str, str, Estimate]], words: MetricWords
) -> Table:
    """Each row has a label, a metric's name and its estimate."""
    columns = [heading, "mean", "95% interval", "scored", "unscored"]
    cells = [[label, *_cells(own)] for label, _, own in rows]
    ranges = [None if words.is_amount(name) else _range(own) for _, name, own in rows]
    return Table(title, columns, cells, (1, 2, 3, 4), 30, ranges=ranges if any(ranges) else [])


def run_questions(run: Run, file: RunFile) -> Questions:
    """Those without a score first, and then the worst."""
    name = run.info.primary
    rows = [
        QuestionChange(
            result.id,
            result.question,
            name,
            "unscored" if name in result.unscored else "same",
            after=result.scores.get(name),
            ranks_after=result.ranks,
            detail=result.unscored[name].reason if name in result.unscored else "",
            explanations=result.explanations,
            documents=result.documents,
            strata=result.strata,
        )
        for result in run.results
    ]
    sign = -1 if any(m.lower_is_better for m in run.info.metrics if m.name == name) else 1
    rows.sort(key=lambda row: (row.change == "same", row.after is None, sign * (row.after or 0)))
    return Questions(rows, file)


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
            own = verdicts.setdefault((metric.judge, metric.definition), {})
            own.setdefault(metric.calibration or "none", []).append(metric.name)
    return [
        Paragraph(
            f"The judge {judge} (version {version}) "
            + _CALIBRATION.get(verdict, "is not calibrated")
            + ("." if names == [judge] or list(own) == ["none"] else f" for {', '.join(names)}."),
            "plain" if verdict == "passed" else "warning",
        )
        for (judge, version), own in verdicts.items()
        for verdict, names in own.items()
    ]


def _figures(summary: Summary) -> list[Figure]:
    means = [
        Figure("mean", estimate.mean, {"metric": name})
        for name, estimate in summary.metrics.items()
        if estimate.mean is not None
    ]
    primary = summary.metrics[summary.primary]
    return [*means, Figure("scored", primary.n), Figure("unscored", primary.unscored)]


def _range(estimate: Estimate) -> tuple[float, float, float] | None:
    if estimate.ci_low is None or estimate.mean is None or estimate.ci_high is None:
        return None
    return estimate.ci_low, estimate.mean, estimate.ci_high


def _cells(estimate: Estimate) -> list[str]:
    return [
        number(estimate.mean),
        interval(estimate.ci_low, estimate.ci_high),
        f"{estimate.n:,}",
        f"{estimate.unscored:,}",
    ]
