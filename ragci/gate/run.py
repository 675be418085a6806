"""`ragci run`"""

from collections.abc import Sequence

from ragci.engine.forecasts import estimate_run
from ragci.engine.project import Project
from ragci.engine.recordings import run_path
from ragci.engine.runs import LiveRun, SavedRun
from ragci.engine.summary import summarise
from ragci.model.run import Summary
from ragci.model.run_file import StoredRun
from ragci.report.metric_words import MetricWords
from ragci.report.outcome import Outcome, planned
from ragci.report.summary import run_questions, run_view
from ragci.report.view import Block, Paragraph, RunFile
from ragci.text.wording import count

OUTPUT = Summary


def execute(project: Project) -> Outcome:
    settings, stored = project.settings, _source(project).run()
    if settings.gate.run is not None:
        stored.write(project.root / settings.runner.out)
    summary = summarise(stored.run, settings.stats.cluster, settings.gate.max_missing)
    return summarised(project, summary, stored, [Paragraph(f"Saved to {settings.runner.out}.")])


def plan(project: Project) -> Outcome:
    return planned_run(project, _source(project))


def summarised(
    project: Project,
    summary: Summary,
    stored: StoredRun,
    closing: Sequence[Block],
    decision: str = "",
) -> Outcome:
    file = RunFile(str(project.root / run_path(project)), stored.run.info.id)
    words = MetricWords(stored.run.info.metrics, project.settings)
    view = run_view(summary, words, [*closing, run_questions(stored.run, file)], decision)
    return Outcome(summary, view, "ok" if summary.trustworthy else "untrustworthy", stored)


def planned_run(project: Project, source: LiveRun | SavedRun) -> Outcome:
    calls, cost = estimate_run(project, source)
    names = [metric.name for metric in source.metrics]
    lines = [f"Metrics: {', '.join(names)}."]
    if calls and cost:
        lines.insert(0, "This assumes answers of a usual length, and none of them in the log.")
    title = f"{count(calls, 'question')} would be put to the pipeline"
    return planned(title, [*map(Paragraph, lines)], cost, evaluations=calls, metric_names=names)


def _source(project: Project) -> LiveRun | SavedRun:
    saved = project.settings.gate.run
    return LiveRun(project) if saved is None else SavedRun(project, saved, retry=True)
