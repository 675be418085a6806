"""Runs a sweep: the rungs, the choice of what to adopt, and the result."""

import numpy as np
from msgspec.structs import replace

from ragci.errors import InputError
from ragci.io.secrets import masked
from ragci.model.run import problems_in
from ragci.stats.resampling import Floats
from ragci.sweep import standings as ranking
from ragci.sweep.confirmation import Confirmation
from ragci.sweep.extrapolation import extrapolate
from ragci.sweep.halving import Search, halve, halve_by_index, rung_ends
from ragci.sweep.planner import SweepPlanner, none_left
from ragci.sweep.records import SWEEP, Fault, Standing, SweepResult, TrialScore, Variant, label
from ragci.sweep.scheduler import HydraLauncher, Scheduler
from ragci.sweep.space import as_arguments, shown, write_experiment
from ragci.text.wording import count

# A quicker build never changes the order, which would otherwise depend on noise in the timing.
_QUICK_BUILD_SECONDS = 0.05


def run_sweep(planner: SweepPlanner, launcher: HydraLauncher) -> SweepResult:
    """Also saves the result, and the winner as an experiment file."""
    worker, settings = planner.worker, planner.settings.sweep
    console, root = worker.project.console, worker.project.root
    for path in (root / settings.out, root / settings.winner_out):
        if path.is_dir():
            raise InputError(f"Can't write {path}: it is a folder.")
    planner.check_order(launcher.is_parallel)
    log = worker.log(planner.signature())
    if not settings.resume:
        log.journal.forget_earlier()
    log.catch_up()
    scheduler = Scheduler(worker, launcher, log)
    if log.trials:
        if scheduler.check_earlier([*planner.variants, *filter(None, [planner.reference])]):
            console.note("Resuming an interrupted sweep; sweep.resume=false starts anew.")
        else:
            console.note("Starting anew: the pipeline has changed since the interrupted sweep.")
    for advice in planner.index_notes(True) if launcher.is_parallel else ():
        console.warn(advice)
    result, winner = _Sweep(planner, scheduler).run()
    SWEEP.write(root / settings.out, masked(result))
    write_experiment(root / settings.winner_out, planner.request.fixed | winner.point)
    log.journal.finished = True
    return result


class _Sweep:
    def __init__(self, planner: SweepPlanner, scheduler: Scheduler) -> None:
        self._planner, self._scheduler = planner, scheduler
        self._current = [planner.current] if isinstance(planner.current, Variant) else []
        self._by_index = False

    def run(self) -> tuple[SweepResult, Variant]:
        planner, scheduler, settings = self._planner, self._scheduler, self._planner.settings
        search = self._race()
        if search.winner is None:
            # What made them all fail may be mended outside the project, so nothing is reused.
            scheduler.log.journal.finished = True
            raise none_left([scheduler.faults[variant.key] for variant in planner.variants])
        standings = self._standings(search, planner.variants[search.winner])
        scored = [(v, standings[v.key]) for v in planner.variants if not standings[v.key].reason]
        is_amount = planner.metric.lower_is_better
        scored.sort(key=lambda pair: (pair[1].status != "best", -ranking.merit(pair[1], is_amount)))
        confirmation = Confirmation(planner, scheduler, scored)
        winner, test, untested = confirmation.choose()
        standings[winner.key] = replace(standings[winner.key], status="winner")
        excluded = [
            Standing(point=shown(point), status=fault.status, reason=fault.reason)
            for point, fault in planner.excluded
        ]
        target = settings.sweep.extrapolate_to
        extrapolation = None if target is None else extrapolate(planner, scheduler, winner, target)
        unscored = [
            (trial.result.id, trial.unscored)
            for trial in scheduler.trials(winner, planner.ids)
            if trial.unscored
        ]
        built = sum(bool(self._trials(variant)) for variant in planner.variants)
        advice = [] if self._by_index else planner.index_notes(scheduler.is_parallel)
        result = SweepResult(
            winner=standings[winner.key].point,
            confirmed=bool(test and test.advantage),
            advantage=test.advantage if test else None,
            evaluations=scheduler.evaluations,
            grid_evaluations=built * len(planner.ids),
            index_builds=scheduler.index_builds,
            build_seconds=round(scheduler.build_seconds, 3),
            asking_seconds=round(scheduler.asking_seconds, 3),
            order="indexes" if self._by_index else "rungs",
            extrapolation=extrapolation,
            metric=planner.metric.name,
            lower_is_better=is_amount,
            policy=settings.sweep.policy,
            seed=settings.seed,
            current=shown(planner.request.current),
            overrides=as_arguments(shown(planner.request.fixed | winner.point)),
            holdout=test.comparison if test else None,
            untested=untested,
            tests=list(confirmation.tests.values()),
            search_questions=planner.search,
            holdout_questions=len(planner.ids) - planner.search,
            resumed=scheduler.resumed,
            rungs=search.rungs,
            standings=ranking.in_order([*standings.values(), *excluded], planner.metric),
            problems=[*planner.problems, *problems_in(unscored)],
            notes=[*planner.request.notes, *confirmation.notes, *advice],
            warnings=self._warnings(winner, search),
        )
        return result, winner

    def _race(self) -> Search:
        planner, scheduler = self._planner, self._scheduler
        indexes, groups = planner.by_index(scheduler.is_parallel), planner.groups[: planner.search]
        if planner.reference and (asked := planner.reference_questions()):
            scheduler.ask("Current settings", [planner.reference], planner.ids[:asked], [])
            self._note_failure(planner.reference, asked)
        self._by_index = bool(indexes) and self._builds_dominate(indexes[0])
        if self._by_index:
            return halve_by_index(self._ask, indexes, groups, planner.policy)
        everyone = list(range(len(planner.variants)))
        return halve(self._ask, everyone, groups, planner.policy, planner.search_budget())

    def _builds_dominate(self, first_index: list[int]) -> bool:
        """Judged by the first rung of one index, which either order needs."""
        planner, scheduler = self._planner, self._scheduler
        if planner.settings.sweep.order == "indexes":
            return True
        first = rung_ends(planner.groups[: planner.search], planner.policy)[0]
        earlier = [len(scheduler.log.trials[variant.key]) for variant in planner.variants]
        self._ask(first_index, first)
        if any(earlier):
            # A resumed sweep goes on in the order that it began with.
            return max(earlier) > first and min(earlier) < first
        a_question = scheduler.asking_seconds / max(1, scheduler.evaluations)
        a_build = scheduler.build_seconds / max(1, scheduler.index_builds)
        return a_build > max(_QUICK_BUILD_SECONDS, a_question * planner.search / 4)

    def _trials(self, variant: Variant) -> list[TrialScore]:
        return self._scheduler.trials(variant, self._planner.ids[: self._planner.search])

    def _note_failure(self, variant: Variant, questions: int) -> None:
        limit, faults = self._planner.settings.gate.max_missing, self._scheduler.faults
        if reason := ranking.why_failed(self._trials(variant), questions, limit):
            faults.setdefault(variant.key, Fault("failed", reason))

    def _ask(self, alive: list[int], stop: int) -> tuple[list[int], Floats]:
        planner, scheduler, variants = self._planner, self._scheduler, self._planner.variants
        asked = [variants[at] for at in sorted(alive)]
        scheduler.ask(f"Rung of {stop:,} questions", asked, planner.ids[:stop], self._current)
        for variant in asked:
            self._note_failure(variant, planner.search)
        rows = {
            at: self._trials(variants[at])[:stop]
            for at in alive
            if variants[at].key not in scheduler.faults
        }
        if not rows:
            return [], np.empty((0, stop))

        def preference(at: int) -> tuple[object, ...]:
            cost = ranking.expense(ranking.costs_of(rows[at]))
            return cost, variants[at] is not planner.current, at

        order = sorted(rows, key=preference)
        return order, ranking.gains_of([rows[at] for at in order], planner.metric)

    def _standings(self, search: Search, best: Variant) -> dict[str, Standing]:
        """By the variant's key."""
        planner, faults = self._planner, self._scheduler.faults
        ends = sorted({rung.questions for rung in search.rungs})
        finalists = next((rung for rung in reversed(search.entrants) if len(rung) > 1), [])
        best_trials, standings = self._trials(best), {}
        for at, variant in enumerate([*planner.variants, *filter(None, [planner.reference])]):
            trials, is_current = self._trials(variant), variant is planner.current
            point = planner.request.current if variant is planner.reference else variant.point
            standing = replace(ranking.standing_of(shown(point), trials, ends), current=is_current)
            if fault := faults.get(variant.key):
                standing = replace(standing, status=fault.status, reason=fault.reason)
            elif variant is best:
                standing = replace(standing, status="best", estimate=standing.mean)
            else:
                standing = ranking.against_best(
                    standing,
                    trials,
                    best_trials,
                    planner.groups,
                    planner.metric,
                    at in finalists,
                    planner.rule.min_effect / 2,
                )
                if variant is planner.reference:
                    standing = replace(standing, status="outside")
            standings[variant.key] = standing
        return standings

    def _warnings(self, winner: Variant, search: Search) -> list[str]:
        planner, scheduler = self._planner, self._scheduler
        warnings = [*planner.pointless_values(), *scheduler.warnings.get(winner.key, ())]
        if cut := sum(rung.cut_by_budget for rung in search.rungs):
            forced = count(cut, "configuration")
            warnings.append(f"sweep.budget cut {forced} that the policy would have kept.")
        # A short list is the point of a sweep over top_k, but an unfilled budget biases any,
        # and declines change an answer metric's scores.
        short = [v for v in planner.variants if v is not winner and scheduler.warnings.get(v.key)]
        if short and (planner.metric.name.endswith("chars") or planner.metric.needs == "answer"):
            others = f" and {count(len(short) - 1, 'other')}" if short[1:] else ""
            where = f"{label(shown(short[0].point))}{others}"
            warnings.append(f"{where}: {scheduler.warnings[short[0].key][-1]}")
        sound = [variant for variant in planner.variants if variant.key not in scheduler.faults]
        for key in ranking.idle_keys([v.point for v in sound], [self._trials(v) for v in sound]):
            warnings.append(f"{key} changed no score and no context. Does the adapter read it?")
        if planner.worker.indexes.evicted and not self._by_index:
            warnings.append(
                "Not every index could be kept. Raise sweep.cache_indexes or sweep.cache_gb to "
                "build each once."
            )
        if unmeasured := planner.worker.unmeasured:
            warnings.append(
                f"The gate also checks {', '.join(unmeasured)}, which a sweep doesn't pay for. "
                "Run it before you adopt a point."
            )
        if planner.not_applicable:
            skipped = count(planner.not_applicable, "question")
            warnings.append(
                f"{planner.metric.name} doesn't apply to {skipped}, so they weren't asked."
            )
        if not planner.trustworthy:
            warnings.append("Too many passages are stale for this result to be trusted.")
        return warnings
