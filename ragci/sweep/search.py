"""Runs a sweep's rungs, and chooses what to adopt by the gate's verdict on held-out questions."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ragci.engine.provenance import describe_run
from ragci.errors import InputError
from ragci.gate.pairing import Pairing
from ragci.gate.verdict import decide
from ragci.io.secrets import masked
from ragci.metrics.catalog import full_name
from ragci.model.run import Run, problems_in
from ragci.stats.resampling import Floats
from ragci.stats.rule import Comparison, Verdict
from ragci.sweep import standings as ranking
from ragci.sweep.extrapolation import extrapolate
from ragci.sweep.halving import Search, halve, halve_by_index, rung_ends
from ragci.sweep.planner import SweepPlanner, none_left
from ragci.sweep.records import (
    SWEEP,
    Advantage,
    Fault,
    HoldoutTest,
    Standing,
    SweepResult,
    TrialScore,
    Variant,
    label,
)
from ragci.sweep.scheduler import HydraLauncher, Scheduler
from ragci.sweep.space import as_arguments, shown, write_experiment
from ragci.sweep.standings import (
    costs_in,
    costs_of,
    differing_costs,
    expense,
    is_cheaper,
    merit,
    why_failed,
)
from ragci.text.wording import count

# A quicker build never changes the order, which would otherwise depend on noise in the timing.
_QUICK_BUILD_SECONDS = 0.05

MOST_TESTS = 3
"""One for a better point, and two for a cheaper one. Each test adds a chance to be lucky."""
_MOST_SCREENED = 30
_NO_FAULT = ("inconclusive", "too_few_questions", "zero_baseline")
"""Findings that may be red, and say nothing against the point."""
_NO_WORSE = (Verdict.PASS, Verdict.IMPROVED)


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


class Choice(NamedTuple):
    winner: Variant
    test: HoldoutTest | None = None
    """The winner's."""
    untested: str | None = None


class Ruling(NamedTuple):
    """What the gate makes of a point, with the current settings as its baseline."""

    primary: Comparison | None
    objections: list[str]
    """Why it would block, distrust the result, or not count a gain."""

    def says(self, *verdicts: Verdict) -> bool:
        return not self.objections and self.primary is not None and self.primary.verdict in verdicts


class Confirmation:
    """`scored` has the points of the space that didn't fail, the highest-scoring one first."""

    def __init__(
        self,
        planner: SweepPlanner,
        scheduler: Scheduler,
        scored: Sequence[tuple[Variant, Standing]],
    ) -> None:
        self._planner, self._scheduler, self._scored = planner, scheduler, scored
        self._searched, self._held = planner.ids[: planner.search], planner.ids[planner.search :]
        self.tests: dict[str, HoldoutTest] = {}
        """By the variant's key."""
        self.notes: list[str] = []
        configuration = planner.worker.configuration(scored[0][0].point)
        info = describe_run(planner.worker.project, configuration.scoring.metrics, {})
        # Both sides are timed in this one job.
        self._info = replace(info, job=info.id)

    def choose(self) -> Choice:
        planner, best = self._planner, self._scored[0][0]
        current = planner.current
        if isinstance(current, Variant):
            current = self._scheduler.faults.get(current.key, current)
        if isinstance(current, Fault):
            return Choice(best, untested=f"the current settings can't be run: {current.reason}")
        wants_score = planner.settings.sweep.goal == "score"
        if planner.no_holdout:
            winner = best if wants_score else next(iter(self._cheaper(current)), current)
            return Choice(winner, untested=planner.no_holdout)
        first = self._highest_scoring(current) if wants_score else current
        if first is not current and self._test(first, current).advantage == "better":
            return Choice(first, self.tests[first.key])
        for variant in self._cheaper(current):
            if self._can_afford(variant) and self._test(variant, current).advantage:
                return Choice(variant, self.tests[variant.key])
        if first is current:
            return Choice(current, untested="the winner is the current settings")
        test = self.tests[first.key]
        return Choice(first, test, None if test.comparison else test.objections[0])

    def _highest_scoring(self, current: Variant) -> Variant:
        """The search's best, unless the gate objects to it and not to another that gains."""
        best = self._scored[0][0]
        if best is current or not (ruling := self._rule(current, best, self._searched)).objections:
            return best
        for variant, _ in islice(self._scored, 1, _MOST_SCREENED):
            other = self._rule(current, variant, self._searched)
            if not other.objections and other.primary and other.primary.gain > 0:
                self.notes.append(
                    f"{label(shown(best.point))} scored higher, but the gate objects to it. "
                    f"{ruling.objections[0]}"
                )
                return variant
        return best

    def _cheaper(self, current: Variant) -> list[Variant]:
        """Of the cheaper points that were no worse in the search: the cheapest, then the safest."""
        is_amount = self._planner.metric.lower_is_better
        costs = costs_of(self._scheduler.trials(current, self._searched))
        cheaper = [pair for pair in self._scored if is_cheaper(costs_in(pair[1]), than=costs)]
        passed = [
            (variant, standing)
            for variant, standing in cheaper[:_MOST_SCREENED]
            if self._rule(current, variant, self._searched).says(*_NO_WORSE)
        ]
        if not passed:
            return []
        cheapest = min(passed, key=lambda pair: expense(costs_in(pair[1])))
        for pair in passed:
            # Of two that differ in nothing else, the quicker one.
            if is_cheaper(costs_in(pair[1]), than=costs_in(cheapest[1])):
                cheapest = pair
        safest = max(passed, key=lambda pair: merit(pair[1], is_amount))
        return [cheapest[0]] if safest is cheapest else [cheapest[0], safest[0]]

    def _can_afford(self, variant: Variant) -> bool:
        budget = self._planner.settings.sweep.budget
        # The budget has room set aside for the first test.
        if budget is None or not self.tests or variant.key in self.tests:
            return True
        return self._scheduler.evaluations + len(self._held) <= budget

    def _test(self, variant: Variant, current: Variant) -> HoldoutTest:
        if variant.key not in self.tests:
            self.tests[variant.key] = self._on_holdout(variant, current)
        return self.tests[variant.key]

    def _on_holdout(self, variant: Variant, current: Variant) -> HoldoutTest:
        planner, scheduler, point = self._planner, self._scheduler, shown(variant.point)
        scheduler.ask("Holdout", [variant, current], self._held + self._vetoing(), [])
        for failure in self._failures(variant, current):
            return HoldoutTest(point, objections=[failure])
        # Only held-out questions are evidence for a point, but any question may count against it.
        held = self._rule(current, variant, self._held)
        overall = self._rule(current, variant, planner.ids)
        if held.primary is None:
            return HoldoutTest(point, objections=["no held-out question has a score from both"])
        before, after = (costs_of(scheduler.trials(v, self._held)) for v in (current, variant))
        advantage: Advantage | None = None
        if held.primary.verdict == Verdict.IMPROVED and overall.says(Verdict.IMPROVED):
            advantage = "better"
        elif held.primary.verdict in _NO_WORSE and overall.says(*_NO_WORSE):
            advantage = "cheaper" if is_cheaper(after, than=before) else None
        costs = differing_costs(before, after)
        return HoldoutTest(point, held.primary, advantage, costs, overall.objections)

    def _vetoing(self) -> list[str]:
        """The search's questions that can block alone, which a dropped point may have missed."""
        if self._planner.settings.sweep.budget is not None:
            return []
        cases = (question.case for question in self._planner.questions[: self._planner.search])
        return [case.id for case in cases if case.must_pass or case.forbidden_documents]

    def _failures(self, variant: Variant, current: Variant) -> Iterator[str]:
        limit = self._planner.settings.gate.max_missing
        for name, side in (("current settings", current), ("point", variant)):
            fault = self._scheduler.faults.get(side.key)
            trials = self._scheduler.trials(side, self._held)
            if reason := fault.reason if fault else why_failed(trials, len(self._held), limit):
                yield f"the {name} failed on the held-out questions: {reason}"

    def _rule(self, current: Variant, variant: Variant, ids: Sequence[str]) -> Ruling:
        """The gate's own decision, on those of the questions that both were asked."""
        planner = self._planner
        before, after = (
            {trial.result.id: trial.result for trial in self._scheduler.trials(side, ids)}
            for side in (current, variant)
        )
        shared = [id_ for id_ in before if id_ in after]
        if not shared:
            return Ruling(None, [])
        baseline, run = (Run(self._info, [side[id_] for id_ in shared]) for side in (before, after))
        settings, names = planner.settings, [metric.name for metric in self._info.metrics]
        measured = {name for result in run.results for name in result.scores}
        limits = {
            name: limit
            for name, limit in settings.gate.limits.items()
            if full_name(name, planner.metric.name, names) in measured
        }
        # As in CI, a point can't gain by failing on the questions that it would miss.
        gate = replace(settings.gate, count_failures=True, baseline_ref=None, limits=limits)
        pairing = Pairing(baseline, run, replace(settings, gate=gate))
        objections = [
            finding.message
            for finding in decide(pairing).findings
            if finding.kind == "costly_gain" or (finding.is_red and finding.kind not in _NO_FAULT)
        ]
        return Ruling(pairing.primary, objections)
