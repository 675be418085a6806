"""`ragci run`, and the report on one run that other commands share."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from ragci.engine.probes import planned_probes
from ragci.engine.project import Project
from ragci.engine.recordings import run_path
from ragci.engine.runs import LiveRun, SavedRun, estimate_run
from ragci.engine.scoring import summarise
from ragci.gate.causes import failures, named
from ragci.gate.rules import describe_reach
from ragci.metrics.answers import ANSWER_METRICS
from ragci.model.run import Estimate, Run, Summary
from ragci.model.run_file import StoredRun
from ragci.report.metric_words import MetricWords
from ragci.report.outcome import Outcome, planned
from ragci.report.questions import Cause, QuestionChange
from ragci.report.summary import (
    calibration_notes,
    cause_tally,
    problem_paragraphs,
    run_findings,
    variation_note,
)
from ragci.report.view import Block, Figure, Paragraph, Questions, RunFile, Tone, View, table
from ragci.text.wording import count, interval, share

OUTPUT = Summary
_LEGEND = "The true mean is likely within the 95% interval. format=json has every metric."
_SLICES = "The last rows are slices, each the questions with one tag. The worst come first."
_ROWS_ON_A_SCREEN = 10
_REACH_ONLY = "There are no questions, so this tested reach, and not quality."
_NO_LABELS = "The questions have no labels. `ragci diff` ranks them by how far their results moved."


def execute(project: Project) -> Outcome:
    settings, stored = project.settings, _source(project).run()
    if settings.gate.run is not None:
        stored.write(project.root / settings.runner.out)
    summary = summarise(stored.run, settings.stats.cluster, settings.gate.max_missing)
    causes = {
        failure.result.id: (failure.metric.name, *named(failure.diagnosis, failure.seen)[:2])
        for failure in failures(stored, settings.metrics.threshold)
    }
    questions = run_questions(project, stored.run, causes)
    closing: list[Block] = [Paragraph(f"Saved to {settings.runner.out}.")]
    if causes:
        failing = share(len(causes), summary.questions, "question")
        closing += cause_tally(f"{failing} fail{'' if len(causes) > 1 else 's'}.", questions.rows)
        closing.append(Paragraph("`ragci explain` finds out why, and what to fix first."))
    return summarised(project, summary, stored, closing, questions=questions)


def plan(project: Project) -> Outcome:
    return planned_run(project, _source(project))


def _source(project: Project) -> LiveRun | SavedRun:
    saved = project.settings.gate.run
    return LiveRun(project) if saved is None else SavedRun(project, saved, retry=True)


def planned_run(project: Project, source: LiveRun | SavedRun) -> Outcome:
    calls, cost = estimate_run(project, source)
    names = [metric.name for metric in source.metrics]
    blocks = [Paragraph(f"Metrics: {', '.join(names)}.")]
    if calls and cost:
        blocks.insert(0, Paragraph("This assumes answers of a usual length, and none in the log."))
    title = f"{count(calls, 'question')} would be put to the pipeline"
    probes = 0
    if isinstance(source, LiveRun) and source.asks_probes:
        probes = len(planned_probes(source.configuration))
    if probes:
        title += f", and probes of {count(probes, 'part')} of the corpus at about one call each"
    return planned(title, blocks, cost, evaluations=calls, probes=probes, metric_names=names)


def run_questions(
    project: Project, run: Run, causes: Mapping[str, tuple[str, Cause, str]]
) -> Questions:
    """`causes` have the metric, cause and detail of each failing question. Those come first."""
    rows = []
    for result in run.results:
        metric, cause, detail = causes.get(result.id, (run.info.primary, None, ""))
        if why := result.unscored.get(metric):
            detail = detail or why.reason
        row = QuestionChange.of(result, metric, "unscored" if why else "same")
        rows.append(replace(row, cause=cause, detail=detail))
    sign = -1 if run.info.metrics[0].lower_is_better else 1
    rows.sort(key=lambda row: (row.after is None, sign * (row.after or 0)))
    rows.sort(key=lambda row: (row.change == "same", row.cause is None))
    return Questions(rows, run_file(project, run))


def run_file(project: Project, run: Run) -> RunFile:
    return RunFile(str(project.root / run_path(project)), run.info.id)


def summarised(
    project: Project,
    summary: Summary,
    stored: StoredRun,
    closing: Sequence[Block],
    decision: str = "",
    questions: Questions | None = None,
) -> Outcome:
    """`decision` is a sentence that says what became of the run."""
    words = MetricWords(stored.run.info.metrics, project.settings)
    probes = stored.run.info.probes
    if probes and not summary.questions:
        title = describe_reach(probes)
        blocks = [Paragraph(_REACH_ONLY), *closing]
    else:
        title = run_findings(summary, words)
        blocks = [
            *_means(summary, words),
            *variation_note(summary.variation),
            *calibration_notes(words.metrics),
            *problem_paragraphs(summary.problems, total=summary.questions),
            *(Paragraph(f"Warning: {warning}", "warning") for warning in summary.warnings),
        ]
        if probes:
            blocks.append(Paragraph(describe_reach(probes), detail=all(p.reached for p in probes)))
        blocks += [*closing, questions or run_questions(project, stored.run, {})]
    if not summary.trustworthy:
        decision = decision or "Don't rely on this run."
    tone: Tone = "plain" if summary.trustworthy else "warning"
    view = View(f"{decision} {title}".strip(), tone, blocks, figures=[*_figures(summary)])
    return Outcome(summary, view, "ok" if summary.trustworthy else "untrustworthy", stored)


def _means(summary: Summary, words: MetricWords) -> Iterator[Block]:
    name, total = summary.primary, summary.questions
    primary = summary.metrics[name]
    has_labels = bool(primary.n) or summary.unlabelled < total
    means = [(metric, e) for metric, e in _telling(summary, words).items() if has_labels or e.n]
    slices = [(f"{name} on {tag}", each[name]) for tag, each in summary.slices.items()]
    slices.sort(key=lambda row: row[1].mean or 0, reverse=words.is_amount(name))
    rows = [
        (label, e.mean, interval(e.ci_low, e.ci_high), e.n, e.unscored)
        for label, e in (means + slices if has_labels else means)
    ]
    columns = ["metric", "mean", "95% interval", "scored", "unscored"]
    # However many metrics there are, a terminal shows the two worst slices.
    yield from table("", columns, rows, short=max(_ROWS_ON_A_SCREEN, len(means) + 2))
    if not has_labels:
        yield Paragraph(_NO_LABELS)
        return
    legend = f"{words.meaning(name)} {_LEGEND}"
    yield Paragraph(f"{legend} {_SLICES}" if slices else legend, detail=True)
    if without := total - primary.n - primary.unscored:
        needs = f" It needs the {ANSWER_METRICS[name].needs}." if name in ANSWER_METRICS else ""
        yield Paragraph(f"{name} doesn't apply to {share(without, total, 'question')}.{needs}")


def _telling(summary: Summary, words: MetricWords) -> dict[str, Estimate]:
    """Leaves out a default metric that repeats another, and one search for every question."""
    shown: dict[str, Estimate] = {}
    for metric, estimate in summary.metrics.items():
        is_dull = estimate in shown.values() or (metric, estimate.mean) == ("searches", 1)
        if words.was_asked_for(metric) or (words.is_shown(metric) and not is_dull):
            shown[metric] = estimate
    return shown


def _figures(summary: Summary) -> Iterator[Figure]:
    for name, estimate in summary.metrics.items():
        if estimate.mean is not None:
            yield Figure("mean", estimate.mean, {"metric": name})
    yield Figure("scored", summary.metrics[summary.primary].n)
    yield Figure("unscored", summary.metrics[summary.primary].unscored)
