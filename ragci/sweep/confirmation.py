"""Chooses what to adopt, by the gate's verdict on questions that the search never saw."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ragci.engine.provenance import describe_run
from ragci.gate.pairing import Pairing
from ragci.gate.verdict import findings_of
from ragci.metrics.catalog import full_name
from ragci.model.run import Run
from ragci.stats.rule import Comparison, Verdict
from ragci.sweep.planner import Plan, label, shown
from ragci.sweep.records import Advantage, HoldoutTest
from ragci.sweep.scheduler import Scheduler
from ragci.sweep.search import differing_costs, expense, is_cheaper
from ragci.sweep.worker import Fault, Variant

MOST_TESTS = 3
"""One for a better point, and two for a cheaper one. Each test adds a chance to be lucky."""
_MOST_SCREENED = 30
_NO_FAULT = ("inconclusive", "too_few_questions", "zero_baseline")
"""Findings that may be red, and say nothing against the point."""
_NO_WORSE = (Verdict.PASS, Verdict.IMPROVED)


class Ruling(NamedTuple):
    """What the gate makes of a point, with the current settings as its baseline."""

    primary: Comparison | None
    objections: list[str]
    """Why it would block, distrust the result, or not count a gain."""

    def says(self, *verdicts: Verdict) -> bool:
        return not self.objections and self.primary is not None and self.primary.verdict in verdicts


class Confirmation:
    """`ranked` has the variants of the space that didn't fail, the highest-scoring one first."""

    def __init__(self, plan: Plan, scheduler: Scheduler, ranked: list[Variant]) -> None:
        self._plan, self._scheduler, self._ranked = plan, scheduler, ranked
        self.tests: dict[Variant, HoldoutTest] = {}
        self.notes: list[str] = []
        self.can_stay = True
        """False where the current settings don't work."""
        info = describe_run(plan.project, plan.first.scoring.metrics, {})
        # Both sides are timed in this one job.
        self._info = replace(info, job=info.id)

    def choose(self) -> tuple[Variant, str | None]:
        """The winner, and why it wasn't compared on held-out questions if it wasn't."""
        plan = self._plan
        best, current = self._ranked[0], plan.current
        if isinstance(current, Variant):
            current = self._scheduler.fault(current, plan.searched) or current
        if isinstance(current, Fault):
            self.can_stay = False
            return best, f"the current settings can't be run: {current.reason}"
        self._current = current
        wants_score = plan.settings.sweep.goal == "score"
        if plan.no_holdout:
            winner = best if wants_score else next(iter(self._cheaper()), current)
            return winner, plan.no_holdout
        first = self._highest_scoring() if wants_score else current
        if first != current and self._test(first).advantage == "better":
            return first, None
        for variant in self._cheaper():
            if self._can_afford(variant) and self._test(variant).advantage:
                return variant, None
        if first == current:
            return current, "the winner is the current settings"
        test = self.tests[first]
        return first, None if test.comparison else test.objections[0]

    def _highest_scoring(self) -> Variant:
        """The search's best, unless the gate objects to it and not to another that gains."""
        best, searched = self._ranked[0], self._plan.searched
        objections = [] if best == self._current else self._rule(best, searched).objections
        if not objections:
            return best
        for variant in self._ranked[1:_MOST_SCREENED]:
            ruling = self._rule(variant, searched)
            if not ruling.objections and ruling.primary and ruling.primary.gain > 0:
                passed_over = f"{label(shown(best.point))} scored higher"
                self.notes.append(f"{passed_over}, but the gate objects to it. {objections[0]}")
                return variant
        return best

    def _cheaper(self) -> list[Variant]:
        """Of the cheaper points that were no worse in the search: the cheapest, then the safest."""
        searched = self._plan.searched
        costs = {v: self._scheduler.costs(v, searched) for v in (self._current, *self._ranked)}
        cheaper = [v for v in self._ranked if is_cheaper(costs[v], than=costs[self._current])]
        passed = [v for v in cheaper[:_MOST_SCREENED] if self._rule(v, searched).says(*_NO_WORSE)]
        if not passed:
            return []
        cheapest = min(passed, key=lambda variant: expense(costs[variant]))
        for variant in passed:
            # Of two that differ in nothing else, the quicker one.
            if is_cheaper(costs[variant], than=costs[cheapest]):
                cheapest = variant
        return [cheapest, passed[0]]

    def _can_afford(self, variant: Variant) -> bool:
        budget = self._plan.settings.sweep.budget
        # The budget has room set aside for the first test.
        if budget is None or not self.tests or variant in self.tests:
            return True
        return self._scheduler.evaluations + len(self._plan.held) <= budget

    def _test(self, variant: Variant) -> HoldoutTest:
        if variant not in self.tests:
            self.tests[variant] = self._on_holdout(variant)
        return self.tests[variant]

    def _on_holdout(self, variant: Variant) -> HoldoutTest:
        plan, scheduler, current = self._plan, self._scheduler, self._current
        # Some of the search's questions can block alone, and a dropped point may have missed them.
        cases = [] if plan.settings.sweep.budget else [question.case for question in plan.questions]
        vetoing = [case.id for case in cases if case.must_pass or case.forbidden_documents]
        scheduler.ask("Holdout", [variant, current], list(dict.fromkeys(plan.held + vetoing)))
        test = HoldoutTest(shown(variant.point))
        for name, side in (("current settings", current), ("point", variant)):
            if fault := scheduler.fault(side, plan.held):
                self.can_stay = side != current
                failure = f"the {name} failed on the held-out questions: {fault.reason}"
                return replace(test, objections=[failure])
        # Only held-out questions are evidence for a point, but any question may count against it.
        held = self._rule(variant, plan.held).primary
        overall = self._rule(variant, plan.ids)
        if held is None:
            return replace(test, objections=["no held-out question has a score from both"])
        before, after = scheduler.costs(current, plan.held), scheduler.costs(variant, plan.held)
        advantage: Advantage | None = None
        if held.verdict == Verdict.IMPROVED and overall.says(Verdict.IMPROVED):
            advantage = "better"
        elif held.verdict in _NO_WORSE and overall.says(*_NO_WORSE) and is_cheaper(after, before):
            advantage = "cheaper"
        costs = differing_costs(before, after)
        return HoldoutTest(test.point, held, advantage, costs, overall.objections)

    def _rule(self, variant: Variant, ids: Sequence[str]) -> Ruling:
        """The gate's own decision, on those of the questions that both sides were asked."""
        settings = self._plan.settings
        before = {t.result.id: t.result for t in self._scheduler.trials(self._current, ids)}
        after = [trial.result for trial in self._scheduler.trials(variant, list(before))]
        if not after:
            return Ruling(None, [])
        baseline = Run(self._info, [before[result.id] for result in after])
        run = Run(self._info, after)
        names = [metric.name for metric in self._info.metrics]
        measured = {name for result in run.results for name in result.scores}
        limits = {
            name: limit
            for name, limit in settings.gate.limits.items()
            if full_name(name, names[0], names) in measured
        }
        # As in CI, a point can't gain by failing on the questions that it would miss.
        gate = replace(settings.gate, count_failures=True, baseline_ref=None, limits=limits)
        pairing = Pairing(baseline, run, replace(settings, gate=gate))
        objections = [
            finding.message
            for finding in findings_of(pairing)
            if finding.kind == "costly_gain" or (finding.is_red and finding.kind not in _NO_FAULT)
        ]
        return Ruling(pairing.primary, objections)
