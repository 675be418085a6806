"""`ragci run`"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from ragci.engine.probes import planned_probes
from ragci.engine.project import Project
from ragci.engine.recordings import run_path
from ragci.engine.runs import LiveRun, SavedRun, estimate_run
from ragci.engine.scoring import summarise
from ragci.gate.causes import Cause, failures, named
from ragci.gate.reach import describe_reach
from ragci.metrics.answers import ANSWER_METRICS
from ragci.model.run import Estimate, Run, Summary
from ragci.model.run_file import StoredRun
from ragci.report.metric_words import MetricWords
from ragci.report.outcome import Outcome, planned
from ragci.report.summary import (
    calibration_notes,
    marks_words,
    problem_paragraphs,
    run_findings,
    variation_note,
)
from ragci.report.view import (
    Block,
    Figure,
    Paragraph,
    QuestionRow,
    Questions,
    RunFile,
    Table,
    Tally,
    Tone,
    View,
)
from ragci.text.wording import count, interval, number, share

OUTPUT = Summary
_WORST_SLICES = 3


def execute(project: Project) -> Outcome:
    settings, stored = project.settings, _source(project).run()
    if settings.gate.run is not None:
        stored.write(project.root / settings.runner.out)
    summary = summarise(stored.run, settings.stats.cluster, settings.gate.max_missing)
    saved = Paragraph(f"Saved to {settings.runner.out}.")
    return summarised(project, summary, stored, [saved], explains=True)


def plan(project: Project) -> Outcome:
    return planned_run(project, _source(project))


def summarised(
    project: Project,
    summary: Summary,
    stored: StoredRun,
    closing: Sequence[Block],
    decision: str = "",
    explains: bool = False,
) -> Outcome:
    """`decision` says what became of the run. With `explains`, it ends with the causes."""
    status: Literal["ok", "untrustworthy"] = "ok" if summary.trustworthy else "untrustworthy"
    if probes := stored.run.info.probes:
        if not summary.questions:
            reach_only = Paragraph("There are no questions, so this tested reach, and not quality.")
            view = View(
                f"{decision} {describe_reach(probes)}".strip(), "plain", [reach_only, *closing]
            )
            return Outcome(summary, view, status, stored)
        is_whole = all(probe.reached for probe in probes)
        closing = [Paragraph(describe_reach(probes), detail=is_whole), *closing]
    causes = {
        failure.result.id: (failure.metric.name, *named(failure.diagnosis, failure.seen)[:2])
        for failure in (failures(stored, project.settings.metrics.threshold) if explains else ())
    }
    closing = [*closing, *_tally([cause for _, cause, _ in causes.values()], summary.questions)]
    closing.append(run_questions(stored.run, run_file(project, stored), causes))
    view = run_view(
        summary, MetricWords(stored.run.info.metrics, project.settings), closing, decision
    )
    return Outcome(summary, view, status, stored)


def run_file(project: Project, stored: StoredRun) -> RunFile:
    return RunFile(str(project.root / run_path(project)), stored.run.info.id)


def run_questions(
    run: Run, file: RunFile, causes: Mapping[str, tuple[str, Cause, str]]
) -> Questions:
    """`causes` have the metric, cause and detail of each failing question. Those come first."""
    primary, rows = run.info.primary, []
    for result in run.results:
        metric, cause, detail = causes.get(result.id, (primary, None, ""))
        why = result.unscored.get(metric)
        rows.append(
            QuestionRow(
                result.id,
                result.question,
                "unscored" if why else "same",
                metric,
                None,
                result.scores.get(metric),
                (),
                result.ranks,
                cause.label if cause else "",
                detail or (why.reason if why else ""),
                result.explanations,
                result.documents,
                result.strata,
                result.asked_with,
            )
        )
    sign = -1 if run.info.metrics[0].lower_is_better else 1
    rows.sort(
        key=lambda row: (
            row.change == "same",
            not row.cause,
            row.after is None,
            sign * (row.after or 0),
        )
    )
    return Questions(rows, file, marks_words=marks_words(run))


def _tally(causes: Sequence[Cause], questions: int) -> list[Block]:
    if not (counts := Counter(causes).most_common()):
        return []
    why = "; ".join(f"{amount:,} {cause.predicate(amount)}" for cause, amount in counts)
    text = (
        f"{share(len(causes), questions, 'question')} fail{'s' if len(causes) == 1 else ''}: {why}."
    )
    return [
        Tally(text, [(cause.label, amount) for cause, amount in counts]),
        Paragraph("`ragci explain` finds out why, and what to fix first."),
    ]


def planned_run(project: Project, source: LiveRun | SavedRun) -> Outcome:
    calls, cost = estimate_run(project, source)
    names = [metric.name for metric in source.metrics]
    lines = [f"Metrics: {', '.join(names)}."]
    if calls and cost:
        lines.insert(0, "This assumes answers of a usual length, and none of them in the log.")
    title = f"{count(calls, 'question')} would be put to the pipeline"
    probes = 0
    if isinstance(source, LiveRun) and source.asks_probes:
        probes = planned_probes(source.configuration)
    if probes:
        title += f", and probes of {count(probes, 'part')} of the corpus at about one call each"
    fields = {"evaluations": calls, "probes": probes, "metric_names": names}
    return planned(title, [*map(Paragraph, lines)], cost, **fields)


def _source(project: Project) -> LiveRun | SavedRun:
    saved = project.settings.gate.run
    return LiveRun(project) if saved is None else SavedRun(project, saved, retry=True)


def run_view(
    summary: Summary, words: MetricWords, closing: Sequence[Block] = (), decision: str = ""
) -> View:
    """`decision` is a sentence that says what became of the run."""
    name, total = summary.primary, summary.questions
    primary = summary.metrics[name]
    has_scores = bool(primary.n) or summary.unlabelled < total
    scored = {
        name: estimate for name, estimate in summary.metrics.items() if has_scores or estimate.n
    }
    shown = _telling(scored, words)
    blocks: list[Block] = [
        _estimates("", "metric", [(n, n, estimate) for n, estimate in shown], words)
    ]
    if has_scores:
        legend = f"{words.meaning(name)} The true mean is likely within the 95% interval."
        if hidden := len(scored) - len(shown):
            legend += (
                f" format=json has {hidden} more of the {len(scored)} metrics; name any in "
                "metrics.names to see it here."
            )
        blocks.append(Paragraph(legend, detail=True))
    if summary.slices and has_scores:
        slices = [(tag, name, estimates[name]) for tag, estimates in summary.slices.items()]
        slices.sort(key=lambda row: row[2].mean or 0, reverse=words.is_amount(name))
        title = f"{name} by slice (the questions with one tag), the worst first"
        blocks.append(_estimates(title, "slice", slices, words, _WORST_SLICES))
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


def _telling(estimates: Mapping[str, Estimate], words: MetricWords) -> list[tuple[str, Estimate]]:
    """Leaves out a default metric that repeats another, and one search for every question."""
    shown: list[tuple[str, Estimate]] = []
    for name, estimate in estimates.items():
        is_dull = any(estimate == other for _, other in shown) or (name, estimate.mean) == (
            "searches",
            1,
        )
        if words.was_asked_for(name) or (words.is_shown(name) and not is_dull):
            shown.append((name, estimate))
    return shown


def _estimates(
    title: str,
    heading: str,
    rows: Sequence[tuple[str, str, Estimate]],
    words: MetricWords,
    short: int = 30,
) -> Table:
    """Each row has a label, a metric's name and its estimate."""
    columns = [heading, "mean", "95% interval", "scored", "unscored"]
    cells = [[label, *_cells(estimate)] for label, _, estimate in rows]
    ranges = [None if words.is_amount(name) else _range(estimate) for _, name, estimate in rows]
    return Table(title, columns, cells, (1, 2, 3, 4), short, ranges=ranges if any(ranges) else [])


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
