"""`ragci golden pool` starts here, because one of its sides is the gate's baseline."""

from ragci.engine.evaluator import Evaluator
from ragci.engine.loading import load_configuration, load_dataset
from ragci.engine.project import Project
from ragci.engine.recordings import open_recording, run_path
from ragci.errors import InputError
from ragci.gate.pool import returned
from ragci.gate.reference import reference_for_reading
from ragci.golden.pool import Pool, Side
from ragci.golden.pool_command import Pooled, plan_pooling, pool_sides
from ragci.judges.ratings import Ratings
from ragci.model.case import Case
from ragci.report.outcome import Outcome
from ragci.text.wording import count

OUTPUT = Pooled


def execute(project: Project) -> Outcome:
    return pool_sides(project, *_sides(project))


def plan(project: Project) -> Outcome:
    return plan_pooling(project, *_sides(project))


def _sides(project: Project) -> tuple[Pool, list[Side]]:
    dataset, name = load_dataset(project), run_path(project)
    settings = project.settings
    has_run = (project.root / name).exists() or project.settings.gate.run
    run = open_recording(project, name) if has_run else None
    baseline = reference_for_reading(project).baseline
    latest = returned(run, dataset) if run else {}
    unasked = [each.case for each in dataset.questions if each.case.id not in latest]
    if unasked and project.has_pipeline and not (settings.gate.run or settings.dry_run):
        latest |= _ask(project, unasked)
    elif run is None and not project.has_pipeline:
        raise InputError(f"There is no run at {name}. Make one with `ragci run`.")
    elif unasked:
        project.console.warn(f"Left out: {count(len(unasked), 'question')} that {name} lacks.")
    recording = baseline or run
    primary = recording.run.info.primary if recording else project.settings.metrics.primary
    pool = Pool(project, dataset, Ratings(project.root, project.settings.golden.path), primary)
    earlier = returned(baseline, dataset) if baseline else {}
    if baseline and baseline.run.results and not earlier:
        project.console.warn(
            f"{baseline.name} doesn't say what its pipeline returned, so only the latest run is "
            "rated. For a gate to use new labels, run `ragci baseline` on its commit."
        )
    return pool, [latest, earlier]


def _ask(project: Project, cases: list[Case]) -> Side:
    """What the pipeline returns for questions that are newer than the latest run."""
    traces, evaluator = {}, Evaluator(project.settings.runner)
    with project.console.progress("Questions", len(cases)) as advance:
        for case, trace in evaluator.ask(load_configuration(project), cases):
            traces[case.id] = trace
            advance()
    if errors := [trace.error for trace in traces.values() if trace.error]:
        failed = count(len(errors), "question")
        project.console.warn(f"The pipeline failed on {failed}, such as with: {errors[0]}")
    return traces
