"""`ragci sweep` and its dry run, each as a Hydra multirun."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, TypeAlias

from hydra.types import HydraContext
from omegaconf import DictConfig

from ragci.config.layers import config_errors
from ragci.config.overrides import Override
from ragci.config.packaged import packaged_config
from ragci.config.settings import flatten
from ragci.engine.project import Project
from ragci.engine.runs import estimate_cost, forecast_questions
from ragci.errors import InputError
from ragci.io.files import STATE_DIR
from ragci.report.outcome import Outcome
from ragci.report.summary import calibration_notes
from ragci.samples.stations import write_almanac
from ragci.sweep.extrapolation import CURVE_PARTS, RefusedError, sample_of
from ragci.sweep.halving import planned_rungs
from ragci.sweep.planner import SweepPlanner, SweepRequest
from ragci.sweep.records import Point, Standing, SweepPlan, SweepResult
from ragci.sweep.scheduler import HydraLauncher
from ragci.sweep.search import MOST_TESTS, run_sweep
from ragci.sweep.space import as_arguments, fixed_pipeline_keys, read_space, shown
from ragci.sweep.words import plan_view, sweep_view
from ragci.sweep.worker import Worker

OUTPUT = SweepResult
_EXAMPLE = (
    "There is no project here, so this is a bundled example: 144 questions on a made-up almanac "
    "of weather stations, with BM25. For your own data, set corpus.path and golden.path."
)


Step: TypeAlias = Callable[[SweepPlanner, HydraLauncher], Outcome]


@dataclass(frozen=True)
class SweepTask:
    """What Hydra hands to the sweeper as the task. Each batch of jobs gets a task of its own."""

    project: Project
    notes: list[str]
    step: Step

    def __call__(self, config: DictConfig) -> None:
        raise InputError("ragci sweeps with hydra/sweeper=halving, and no other.")


def execute(project: Project) -> Outcome:
    return _multirun(project, _execute)


def plan(project: Project) -> Outcome:
    return _multirun(project, _plan)


def _multirun(project: Project, step: Step) -> Outcome:
    """Hydra's sweeper calls `search`, which gives `step` the plan and the launcher."""
    example = _example(project)
    task = SweepTask(example or project, [_EXAMPLE] if example else [], step)
    outcome: Outcome = task.project.composer.multirun(task, "halving")
    return outcome


def search(
    task: object, params: Mapping[str, Any], hydra: HydraContext, config: DictConfig
) -> Outcome:
    """What the sweeper does."""
    if not isinstance(task, SweepTask):
        raise InputError("This sweeper works only inside `ragci sweep`.")
    composer, project = task.project.composer, task.project
    base, spec = composer.config()
    with config_errors():
        space = read_space(composer, base, spec, params)
    if not space and not project.settings.sweep.extrapolate_to:
        raise InputError(
            "There is nothing to sweep. Try `ragci +experiment=chunking`, give a key several "
            "values (adapter.query.top_k=3,5,10), or declare ParamSpecs in the adapter."
        )
    typed = {override.key for override in (*composer.fixed, *composer.swept)}
    written = [Override("", key, "") for key in space if key not in typed]
    if spec.index_time_params or spec.query_time_params:
        for warning in composer.check_parameters(written):
            project.console.warn(warning)
    current = _current(space, project)
    request = SweepRequest(space, current, fixed_pipeline_keys(composer), task.notes)
    worker = Worker(project)
    return task.step(SweepPlanner(worker, request), HydraLauncher(worker, hydra, config))


def _current(space: Mapping[str, Any], project: Project) -> Point:
    values, choices = dict(flatten(project.recorded)), project.composer.choices
    return {key: values.get(key) if "." in key else choices.get(key) for key in space}


def _example(project: Project) -> Project | None:
    """The bundled example, where an experiment is asked for in a folder with no project."""
    composer = project.composer
    golden, keys = project.settings.golden.path, {o.key for o in composer.fixed}
    has_golden = (
        golden != packaged_config("golden/default")["path"] or (project.root / golden).exists()
    )
    swept = {override.key for override in composer.swept}
    if has_golden or project.has_pipeline or "experiment" not in keys or "corpus.path" in swept:
        return None
    corpus, questions = write_almanac(project.root / STATE_DIR / "example")
    paths = as_arguments({"corpus.path": corpus.as_posix(), "golden.path": questions.as_posix()})
    arguments = [*composer.arguments, *paths]
    return Project.open(
        project.root,
        arguments,
        project.console,
        project.cleanup,
        project.load_judges,
        sweeping=True,
    )


def _execute(planner: SweepPlanner, launcher: HydraLauncher) -> Outcome:
    result = run_sweep(planner, launcher)
    view = sweep_view(result, planner.settings)
    view.blocks.extend(calibration_notes([planner.metric]))
    return Outcome(result, view, "ok" if planner.trustworthy else "untrustworthy")


def _plan(planner: SweepPlanner, launcher: HydraLauncher) -> Outcome:
    is_parallel, sweep = launcher.is_parallel, planner.settings.sweep
    planner.check_order(is_parallel)
    notes = [*planner.request.notes, *planner.index_notes(is_parallel)]
    points, questions = len(planner.variants), len(planner.ids)
    groups, held = planner.groups[: planner.search], questions - planner.search
    most, fewest = (
        planned_rungs(points, groups, planner.policy, planner.search_budget(), decisive)
        for decisive in (False, True)
    )
    # The current settings, and each point that may be tested against them.
    on_holdout = 1 + min(points, MOST_TESTS) if held else 0
    calls = sum(rung.evaluations for rung in most) + planner.reference_questions()
    calls += on_holdout * held
    everyone = [*planner.variants, *filter(None, [planner.reference])]
    builds = len({v.index for v in everyone if planner.worker.configuration(v.point).builds})
    if builds and (planner.takes_turns or is_parallel or builds > sweep.cache_indexes):
        if sweep.order != "indexes":
            builds = max(builds, sum(min(builds, rung.configurations) for rung in most))
        builds += on_holdout + bool(planner.reference)
    if planner.no_holdout:
        notes.append(f"Nothing can be confirmed: {planner.no_holdout}.")
    if sweep.extrapolate_to:
        try:
            sample_of(planner, planner.variants[0], sweep.extrapolate_to)
            calls += (len(CURVE_PARTS) + 1) * questions
            builds += len(CURVE_PARTS)
        except RefusedError as refusal:
            notes.append(f"The extrapolation will be refused: {refusal}.")
    calls = min(calls, sweep.budget or calls)
    described = SweepPlan(
        space={
            key: [shown({key: v})[key] for v in values]
            for key, values in planner.request.space.items()
        },
        metric=planner.metric.name,
        policy=sweep.policy,
        configurations=points,
        invalid=[
            Standing(point=shown(p), status=f.status, reason=f.reason) for p, f in planner.excluded
        ],
        search_questions=planner.search,
        holdout_questions=held,
        rungs=most,
        evaluations=calls,
        fewest_evaluations=sum(rung.evaluations for rung in fewest),
        grid_evaluations=points * questions,
        index_builds=builds,
        notes=[*notes, *planner.pointless_values(), *_model_cost(planner, calls)],
    )
    return Outcome(described, plan_view(described))


def _model_cost(planner: SweepPlanner, calls: int) -> list[str]:
    if planner.metric.needs != "answer":
        return []
    first = planner.worker.configuration(planner.variants[0].point)
    once = list(forecast_questions(first, planner.questions))
    every = islice(
        cycle(once),
        round(len(once) * calls * planner.settings.runner.repeats / len(planner.questions)),
    )
    return [f"At most {estimate_cost(first.project, every).text}"] if once else []
