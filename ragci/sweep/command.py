"""`ragci sweep`, and its dry run."""

from itertools import cycle, islice

from ragci.engine.forecasts import estimate_cost, forecast_questions
from ragci.engine.project import Project
from ragci.report.outcome import Outcome
from ragci.report.summary import calibration_notes
from ragci.sweep.confirmation import MOST_TESTS
from ragci.sweep.extrapolation import CURVE_PARTS, RefusedError, sample_of
from ragci.sweep.halving import planned_rungs
from ragci.sweep.multirun import in_multirun
from ragci.sweep.planner import SweepPlanner
from ragci.sweep.records import Standing, SweepPlan, SweepResult
from ragci.sweep.scheduler import HydraLauncher
from ragci.sweep.search import run_sweep
from ragci.sweep.space import shown
from ragci.sweep.words import plan_view, sweep_view

OUTPUT = SweepResult


def execute(project: Project) -> Outcome:
    return in_multirun(project, _execute)


def plan(project: Project) -> Outcome:
    return in_multirun(project, _plan)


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
