"""What `ragci sweep` would do."""

from itertools import cycle, islice

from ragci.engine.forecasts import estimate_cost, forecast_questions
from ragci.sweep.extrapolation import CURVE_PARTS, RefusedError
from ragci.sweep.halving import planned_rungs
from ragci.sweep.planner import SweepPlanner
from ragci.sweep.projection import sample_of
from ragci.sweep.records import Standing, SweepPlan, Variant


def describe_plan(planner: SweepPlanner, is_parallel: bool) -> SweepPlan:
    shown = planner.request.shown
    notes = [*planner.request.notes, *planner.index_notes(is_parallel)]
    sweep, points, questions = planner.settings.sweep, len(planner.variants), len(planner.ids)
    groups, held = planner.groups[: planner.search], questions - planner.search
    most, fewest = (
        planned_rungs(points, groups, planner.policy, planner.search_budget(), decisive)
        for decisive in (False, True)
    )
    calls = sum(rung.evaluations for rung in most) + 2 * held
    indexes = {t.index for t in planner.variants if planner.worker.configuration(t.point).builds}
    builds, current = len(indexes), planner.current
    if planner.takes_turns or is_parallel or len(indexes) > sweep.cache_indexes:
        builds = sum(min(len(indexes), rung.configurations) for rung in most)
        builds += 2 * bool(held and indexes)
    elif held and indexes and isinstance(current, Variant) and current.index not in indexes:
        builds += 1
    if planner.by_index(is_parallel):
        once = len(indexes) + 2 * bool(held)
        builds = once if sweep.order == "indexes" else max(builds, once)
    if planner.no_holdout:
        notes = [*notes, f"Nothing can be confirmed: {planner.no_holdout}."]
    if sweep.extrapolate_to:
        try:
            sample_of(planner, planner.variants[0], sweep.extrapolate_to)
            calls += (len(CURVE_PARTS) + 1) * questions
            builds += len(CURVE_PARTS)
        except RefusedError as refusal:
            notes = [*notes, f"The extrapolation will be refused: {refusal}."]
    calls = min(calls, sweep.budget or calls)
    return SweepPlan(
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
