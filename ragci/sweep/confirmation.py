"""Chooses what to adopt, by putting a sweep's candidates to the gate on held-out questions."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from ragci.engine.provenance import describe_run
from ragci.gate.pairing import Pairing
from ragci.gate.verdict import decide
from ragci.metrics.catalog import full_name
from ragci.model.run import Run
from ragci.stats.rule import Comparison, Verdict
from ragci.sweep.planner import SweepPlanner
from ragci.sweep.records import Advantage, Fault, HoldoutTest, Standing, Variant, label
from ragci.sweep.scheduler import Scheduler
from ragci.sweep.space import shown
from ragci.sweep.standings import (
    costs_in,
    costs_of,
    differing_costs,
    expense,
    is_cheaper,
    merit,
    why_failed,
)

MOST_TESTS = 3
"""One for a better point, and two for a cheaper one. Each test adds a chance to be lucky."""
_MOST_SCREENED = 30
_NO_FAULT = ("inconclusive", "too_few_questions", "zero_baseline")
"""Findings that may be red, and say nothing against the point."""
_NO_WORSE = (Verdict.PASS, Verdict.IMPROVED)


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
