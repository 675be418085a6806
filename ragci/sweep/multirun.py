"""`ragci sweep` and its dry run, each as a Hydra multirun."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np
from hydra.types import HydraContext
from msgspec.structs import replace
from omegaconf import DictConfig

from ragci.config.layers import config_errors
from ragci.config.packaged import packaged_config
from ragci.engine.project import Project
from ragci.engine.runs import estimate_cost, forecast_questions
from ragci.errors import InputError
from ragci.io.files import STATE_DIR
from ragci.io.secrets import masked
from ragci.metrics.answers import ANSWER_RATE
from ragci.model.run import problems_in
from ragci.report.outcome import Outcome
from ragci.report.summary import calibration_notes
from ragci.samples.stations import write_almanac
from ragci.stats.resampling import Floats
from ragci.sweep.confirmation import MOST_TESTS, Confirmation
from ragci.sweep.extrapolation import CURVE_PARTS, RefusedError, Sample, extrapolate
from ragci.sweep.launcher import Launcher
from ragci.sweep.planner import (
    Plan,
    current_point,
    label,
    read_space,
    shown,
    to_adopt,
    write_experiment,
)
from ragci.sweep.records import SWEEP, Rung, SweepPlan, SweepResult
from ragci.sweep.scheduler import Scheduler
from ragci.sweep.search import Search, in_order
from ragci.sweep.words import plan_view, sweep_view
from ragci.sweep.worker import Variant, Worker, zeroes_declines
from ragci.text.commands import override
from ragci.text.wording import count

OUTPUT = SweepResult
_EXAMPLE = (
    "There is no project here, so this is a bundled example: 144 questions on a made-up almanac "
    "of weather stations, with BM25. For your own data, set corpus.path and golden.path."
)


@dataclass(frozen=True)
class SweepTask:
    """What Hydra hands to the sweeper in place of a task function."""

    project: Project
    notes: list[str]


def execute(project: Project) -> Outcome:
    example = _example(project)
    task = SweepTask(example or project, [_EXAMPLE] if example else [])
    outcome: Outcome = task.project.composer.multirun(task, "halving")
    return outcome


plan = execute
"""A dry run goes through Hydra's sweeper too, so `search` tells the two apart."""


def search(
    task: object, params: Mapping[str, Any], hydra: HydraContext, config: DictConfig
) -> Outcome:
    """What the sweeper does."""
    if not isinstance(task, SweepTask):
        raise InputError("This sweeper works only inside `ragci sweep`.")
    with config_errors():
        space = read_space(task.project, params)
    if not space and not task.project.settings.sweep.extrapolate_to:
        raise InputError(
            "There is nothing to sweep. Try `ragci +experiment=chunking`, give a key several "
            "values (adapter.query.top_k=3,5,10), or declare ParamSpecs in the adapter."
        )
    worker = Worker(task.project)
    launcher = Launcher(worker, hydra, config)
    planned = Plan(worker, space, launcher.is_parallel)
    if task.project.settings.dry_run:
        return _forecast(planned, task.notes)
    return _sweep(planned, launcher, task.notes)


def _example(project: Project) -> Project | None:
    """The bundled example, where an experiment is asked for in a folder with no project."""
    root, golden = project.root, project.settings.golden.path
    has_golden = golden != packaged_config("golden/default")["path"] or (root / golden).exists()
    has_pipeline = project.has_pipeline or project.is_typed("corpus.path")
    if has_golden or has_pipeline or not project.is_typed("experiment"):
        return None
    corpus, questions = (path.as_posix() for path in write_almanac(root / STATE_DIR / "example"))
    paths = override("corpus.path", corpus), override("golden.path", questions)
    return project.compose(root, [*project.arguments, *paths], "always")


def _sweep(plan: Plan, launcher: Launcher, notes: list[str]) -> Outcome:
    """Also saves the result, and the winner as an experiment file."""
    project, sweep = plan.project, plan.settings.sweep
    for path in (project.root / sweep.out, project.root / sweep.winner_out):
        if path.is_dir():
            raise InputError(f"Can't write {path}: it is a folder.")
    if plan.is_parallel:
        for advice in plan.index_advice():
            project.console.warn(advice)
    scheduler = Scheduler(plan, launcher)
    search = Search(plan, scheduler)
    standings = search.run()
    ranked = [v for v in standings if v not in plan.outside and not standings[v].reason]
    confirmation = Confirmation(plan, scheduler, ranked)
    winner, untested = confirmation.choose()
    standings[winner] = replace(standings[winner], status="winner")
    test = confirmation.tests.get(winner)
    target = sweep.extrapolate_to
    extrapolation = extrapolate(plan, scheduler, winner, target) if target else None
    unscored = {t.result.id: t.unscored for t in scheduler.trials(winner, plan.ids) if t.unscored}
    built = sum(bool(scheduler.trials(variant, plan.searched)) for variant in plan.variants)
    adopted = to_adopt(project, winner.point)
    result = SweepResult(
        winner=standings[winner].point,
        confirmed=bool(test and test.advantage),
        advantage=test.advantage if test else None,
        evaluations=scheduler.evaluations,
        grid_evaluations=built * len(plan.ids),
        index_builds=int(scheduler.effort["builds"]),
        build_seconds=round(scheduler.effort["building"], 3),
        asking_seconds=round(scheduler.effort["asking"], 3),
        order="indexes" if search.by_index else "rungs",
        extrapolation=extrapolation,
        metric=plan.metric.name,
        lower_is_better=plan.metric.lower_is_better,
        policy=sweep.policy,
        seed=plan.settings.seed,
        current=current_point(project, plan.space),
        overrides=[override(key, value) for key, value in shown(adopted).items()],
        holdout=test.comparison if test else None,
        untested=untested,
        tests=list(confirmation.tests.values()),
        search_questions=len(plan.searched),
        holdout_questions=len(plan.held),
        resumed=scheduler.resumed,
        rungs=search.race.rungs(),
        standings=in_order([*standings.values(), *plan.invalid], plan),
        problems=problems_in([*plan.stale.items(), *unscored.items()]),
        notes=[*notes, *confirmation.notes, *([] if search.by_index else plan.index_advice())],
        warnings=list(_warnings(plan, scheduler, search, ranked, winner)),
    )
    SWEEP.write(project.root / sweep.out, masked(result))
    write_experiment(project.root / sweep.winner_out, adopted)
    scheduler.finish()
    # Without a holdout, the user has chosen to do without proof.
    is_offered = result.confirmed or not confirmation.can_stay or not sweep.holdout
    view = sweep_view(result, plan.settings, is_offered)
    view.blocks.extend(calibration_notes([plan.metric]))
    return Outcome(result, view, "ok" if plan.trustworthy else "untrustworthy")


def _warnings(
    plan: Plan, scheduler: Scheduler, search: Search, ranked: list[Variant], winner: Variant
) -> Iterator[str]:
    metric = plan.metric
    yield from plan.pointless_values()
    yield from scheduler.warnings.get(winner, ())
    if cut := sum(rung.cut_by_budget for rung in search.race.rungs()):
        yield f"sweep.budget cut {count(cut, 'configuration')} that the policy would have kept."
    # A short list is the point of a sweep over top_k, but an unfilled budget biases any.
    warned = [v for v in plan.variants if v != winner and scheduler.warnings.get(v)]
    if warned and (metric.name.endswith("chars") or metric.needs == "answer"):
        others = f" and {count(len(warned) - 1, 'other')}" if warned[1:] else ""
        yield f"{label(shown(warned[0].point))}{others}: {scheduler.warnings[warned[0]][-1]}"
    trials = (trial for variant in ranked for trial in scheduler.trials(variant, plan.ids))
    if zeroes_declines(metric) and any(t.result.scores.get(ANSWER_RATE, 1) < 1 for t in trials):
        yield "Some points declined answerable questions, and a sweep scores those as 0."
    for key in search.idle_keys(ranked):
        yield f"{key} changed no score and no context. Does the adapter read it?"
    if plan.worker.indexes.evicted and not search.by_index:
        yield "Not every index could be kept. Raise sweep.cache_indexes or sweep.cache_gb."
    if unmeasured := ", ".join(plan.worker.unmeasured):
        yield f"A sweep doesn't pay for {unmeasured}, so run the gate before you adopt a point."
    if plan.not_applicable:
        skipped = count(plan.not_applicable, "question")
        yield f"{metric.name} doesn't apply to {skipped}, so they weren't asked."
    if not plan.trustworthy:
        yield "Too many passages are stale for this result to be trusted."


def _forecast(plan: Plan, notes: list[str]) -> Outcome:
    sweep = plan.settings.sweep
    points, questions = len(plan.variants), len(plan.ids)
    notes = [*notes, *plan.index_advice()]
    most = _rungs_with(plan, _cancelling_gaps)
    fewest = _rungs_with(plan, lambda questions: -np.ones(questions))
    # The current settings, and each point that may be tested against them.
    tested = 1 + min(points, MOST_TESTS) if plan.held else 0
    calls = sum(r.evaluations for r in most) + plan.outside_questions + tested * len(plan.held)
    builds = len({v.index for v in plan.measured if plan.worker.configuration(v.point).builds})
    if builds and (plan.takes_turns or plan.is_parallel or builds > sweep.cache_indexes):
        if sweep.order != "indexes":
            builds = max(builds, sum(min(builds, rung.configurations) for rung in most))
        builds += tested + len(plan.outside)
    if plan.no_holdout:
        notes.append(f"Nothing can be confirmed: {plan.no_holdout}.")
    if sweep.extrapolate_to:
        try:
            Sample(plan, plan.variants[0], sweep.extrapolate_to)
            calls += (len(CURVE_PARTS) + 1) * questions
            builds += len(CURVE_PARTS)
        except RefusedError as refusal:
            notes.append(f"The extrapolation will be refused: {refusal}.")
    notes += plan.pointless_values()
    calls = min(calls, sweep.budget or calls)
    if plan.metric.needs == "answer":
        notes += _model_cost(plan, calls)
    described = SweepPlan(
        space={key: [shown({key: v})[key] for v in values] for key, values in plan.space.items()},
        metric=plan.metric.name,
        policy=sweep.policy,
        configurations=points,
        invalid=plan.invalid,
        search_questions=len(plan.searched),
        holdout_questions=len(plan.held),
        rungs=most,
        evaluations=calls,
        fewest_evaluations=sum(rung.evaluations for rung in fewest),
        grid_evaluations=points * questions,
        index_builds=builds,
        notes=notes,
    )
    return Outcome(described, plan_view(described))


def _model_cost(plan: Plan, calls: int) -> Iterator[str]:
    """Scales the model calls of one pass over the questions up to the sweep's `calls`."""
    if once := list(forecast_questions(plan.first, plan.questions)):
        total = round(len(once) * calls * plan.settings.runner.repeats / len(plan.ids))
        yield f"At most {estimate_cost(plan.first.project, islice(cycle(once), total)).text}"


def _rungs_with(plan: Plan, gaps: Callable[[int], Floats]) -> list[Rung]:
    """The rungs of a race in which each point differs from the one before by these gaps."""
    race = plan.race()
    race.run(lambda alive, n: {v: at * gaps(n) for at, v in enumerate(alive)}, plan.variants)
    return race.rungs()


def _cancelling_gaps(questions: int) -> Floats:
    """Large gaps that cancel out leave the most doubt."""
    noise = np.random.default_rng(0).normal(0, 1e3, questions)
    return noise - float(noise.mean())
