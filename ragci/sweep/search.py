"""Races a sweep's variants, and derives each one's standing from the table of scores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import TypeAlias, get_args

import numpy as np
from msgspec.structs import replace

from ragci.errors import InputError, UntrustworthyError
from ragci.stats.resampling import Floats
from ragci.sweep.halving import margin_of
from ragci.sweep.planner import Plan, none_left
from ragci.sweep.records import Standing, Status
from ragci.sweep.scheduler import Scheduler
from ragci.sweep.worker import Trial, Variant

Costs: TypeAlias = Mapping[str, float]
# A share, and an amount. Latency differs on every run, so it needs most.
_REAL_DIFFERENCE = {"cost_usd": (0.05, 0.0), "context_chars": (0.05, 0.0), "latency_ms": (0.2, 5.0)}
# A quicker build never changes the order, which would otherwise depend on noise in the timing.
_QUICK_BUILD_SECONDS = 0.05


class Search:
    def __init__(self, plan: Plan, scheduler: Scheduler) -> None:
        self._plan, self._scheduler = plan, scheduler
        self._places = {variant: at for at, variant in enumerate(plan.variants)}
        self.race = plan.race()
        self.by_index = False
        """Whether it finishes with one index before the next."""

    def run(self) -> dict[Variant, Standing]:
        """The standings, by merit: the highest-scoring variant's is the first."""
        plan, scheduler = self._plan, self._scheduler
        progress = scheduler.resume()
        scheduler.ask("Current settings", plan.outside, plan.ids[: plan.outside_questions])
        best = None
        for heat in self._heats(progress):
            best = self.race.run(self._gains, heat, best)
        if best is None:
            # What made them all fail may be mended outside the project, so nothing is reused.
            scheduler.finish()
            faults = [*filter(None, (scheduler.fault(v, plan.searched) for v in plan.variants))]
            is_input = all(fault.status == "invalid" for fault in faults)
            kind = InputError if is_input else UntrustworthyError
            raise none_left(kind, (fault.reason for fault in faults))
        rungs = [self.race.entrants[end] for end in sorted(self.race.entrants, reverse=True)]
        finalists = set(next((entrants for entrants in rungs if len(entrants) > 1), []))
        standings = {v: self._standing(v, best, v in finalists) for v in plan.measured}
        order = sorted(standings, key=lambda v: (v != best, -merit(standings[v], plan)))
        return {variant: standings[variant] for variant in order}

    def idle_keys(self, variants: Sequence[Variant]) -> Iterator[str]:
        """Swept keys that changed neither a score nor a context: the adapter may not read them."""
        rows = [self._scheduler.trials(variant, self._plan.searched) for variant in variants]
        shared = min(map(len, rows))
        outcomes = [tuple((t.score, expense(t.costs)) for t in row[:shared]) for row in rows]
        for key in self._plan.space:
            # The outcomes of the points that differ in this key alone.
            alike = defaultdict(list)
            for variant, outcome in zip(variants, outcomes, strict=True):
                alike[repr(variant.point | {key: None})].append(outcome)
            varied = [each for each in alike.values() if len(each) > 1]
            if varied and all(len(set(each)) == 1 for each in varied):
                yield key

    def _heats(self, progress: list[int]) -> list[list[Variant]]:
        """All variants at once, or those of one index before the next, the current one first."""
        plan, sweep = self._plan, self._plan.settings.sweep
        indexes = defaultdict(list)
        for variant in plan.variants:
            indexes[variant.index].append(variant)
        current = plan.current.index if isinstance(plan.current, Variant) else None
        heats = sorted(indexes.values(), key=lambda heat: heat[0].index != current)
        rebuilds = plan.first.builds and (plan.takes_turns or len(heats) > sweep.cache_indexes)
        self.by_index = sweep.order == "indexes"
        if sweep.order == "auto" and plan.may_go_by_index and rebuilds:
            self.by_index = self._builds_dominate(heats[0], progress)
        return heats if self.by_index else [plan.variants]

    def _builds_dominate(self, heat: list[Variant], progress: list[int]) -> bool:
        """Judged by the first rung of one index, which either order needs."""
        first = self.race.ends[0]
        if any(progress):
            # A resumed sweep goes on in the order that it began with.
            return min(progress) < first < max(progress)
        self._gains(heat, first)
        effort = self._scheduler.effort
        a_question = effort["asking"] / max(1, self._scheduler.evaluations)
        a_build = effort["building"] / max(1, effort["builds"])
        return a_build > max(_QUICK_BUILD_SECONDS, a_question * len(self._plan.searched) / 4)

    def _gains(self, alive: list[Variant], stop: int) -> dict[Variant, Floats]:
        """Higher is better, and amounts are relative to the best mean. They only serve to rank.

        Failing on a question must not pay, so it ranks as a miss. A judge's failure ranks as the
        others' mean on that question. A tie goes to the cheaper, and then to the current settings.
        """
        plan, scheduler = self._plan, self._scheduler
        ids = plan.ids[:stop]
        alive = sorted(alive, key=self._places.__getitem__)
        scheduler.ask(f"Rung of {stop:,} questions", alive, ids)
        alive = [variant for variant in alive if not scheduler.fault(variant, plan.searched)]
        if not alive:
            return {}
        alive.sort(key=lambda v: (expense(scheduler.costs(v, ids)), v != plan.current))
        rows = [scheduler.trials(variant, ids) for variant in alive]
        scores = np.array([scores_of(row) for row in rows])
        absent, known = np.isnan(scores), np.nan_to_num(scores)
        usual = known.sum(axis=0) / np.maximum(1, (~absent).sum(axis=0))
        worst = known.max(axis=0) if plan.metric.lower_is_better else 0.0
        failed = [[_pipeline_failed(trial) for trial in row] for row in rows]
        scores = np.where(failed, worst, np.where(absent, usual, scores))
        if plan.metric.lower_is_better:
            scores = -scores / (np.abs(scores.mean(axis=1)).min() or 1.0)
        return dict(zip(alive, scores, strict=True))

    def _standing(self, variant: Variant, best: Variant, is_finalist: bool) -> Standing:
        plan, scheduler = self._plan, self._scheduler
        trials = scheduler.trials(variant, plan.searched)
        ends = [end for end in sorted(self.race.entrants) if end <= len(trials)]
        means = [(end, _mean(trials[:end])) for end in ends]
        standing = Standing(
            point=plan.label_of(variant),
            status="outside" if variant in plan.outside else "dropped",
            current=variant == plan.current,
            n=sum(trial.score is not None for trial in trials),
            unscored=sum(trial.unscored is not None for trial in trials),
            mean=_mean(trials),
            means_by_rung=[(end, mean) for end, mean in means if mean is not None],
        )
        standing = replace(standing, **scheduler.costs(variant, plan.searched))
        if fault := scheduler.fault(variant, plan.searched):
            return replace(standing, status=fault.status, reason=fault.reason)
        if variant == best:
            return replace(standing, status="best", estimate=standing.mean)
        return self._against(standing, trials, scheduler.trials(best, plan.searched), is_finalist)

    def _against(
        self, standing: Standing, trials: list[Trial], best: list[Trial], is_finalist: bool
    ) -> Standing:
        """With its gap to the highest-scoring point, and the status that follows from that."""
        plan = self._plan
        shared = min(len(trials), len(best))
        theirs = scores_of(best[:shared])
        gaps = scores_of(trials[:shared]) - theirs
        both = ~np.isnan(gaps)
        if not both.any():
            return standing
        unit = (abs(float(theirs[both].mean())) or 1.0) if plan.metric.lower_is_better else 1.0
        margin = unit * margin_of(gaps[both] / unit, plan.groups[:shared][both])
        delta = float(gaps[both].mean())
        estimate = max(0.0, (_mean(best) or 0) + delta)
        standing = replace(standing, delta=delta, margin=margin, estimate=estimate)
        # The policy also drops what merely equals the leader, and that may well be cheaper.
        behind = -merit(standing, plan)
        is_tied = behind <= margin and (is_finalist or behind < plan.policy.tolerance * unit)
        if standing.status == "outside" or not (is_tied or is_finalist):
            return standing
        return replace(standing, status="tied" if is_tied else "beaten")


def in_order(standings: Iterable[Standing], plan: Plan) -> list[Standing]:
    """With the frontier marked: the winner, the tied by their cost, the others by their gap."""
    ranked = sorted(standings, key=lambda s: (-merit(s, plan), expense(s.costs)))
    frontier: list[Costs] = []
    for at, standing in enumerate(ranked):
        if standing.estimate is not None and all(_saves(standing.costs, c) for c in frontier):
            frontier.append(standing.costs)
            ranked[at] = replace(standing, frontier=True)

    def place(standing: Standing) -> tuple[int, bool, tuple[float, float]]:
        by_cost = standing.status == "tied" and standing.frontier
        cost = expense(standing.costs if by_cost else {})
        return get_args(Status).index(standing.status), not by_cost, cost

    return sorted(ranked, key=place)


def merit(standing: Standing, plan: Plan) -> float:
    """Higher is better, and 0 is the highest-scoring point's."""
    return round((standing.delta or 0) * (-1 if plan.metric.lower_is_better else 1), 12)


def expense(costs: Costs) -> tuple[float, float]:
    """Orders points by cost. Latency is left out, so that a seed always gives the same winner."""
    return costs.get("cost_usd", 0), costs.get("context_chars", 0)


def differing_costs(before: Costs, after: Costs) -> dict[str, tuple[float, float]]:
    """The costs that really differ, the one that decides first."""
    return {
        name: (before[name], after[name])
        for name, (share, amount) in _REAL_DIFFERENCE.items()
        if name in before and name in after
        if abs(before[name] - after[name]) > max(amount, share * max(before[name], after[name]))
    }


def is_cheaper(costs: Costs, than: Costs) -> bool:
    before, after = next(iter(differing_costs(than, costs).values()), (0, 0))
    return after < before


def _saves(costs: Costs, other: Costs) -> bool:
    """Whether any of the costs is really lower than the other's."""
    return any(after < before for before, after in differing_costs(other, costs).values())


def scores_of(trials: Iterable[Trial]) -> Floats:
    """NaN where there is none."""
    return np.array([trial.score for trial in trials], dtype=np.float64)


def _mean(trials: Iterable[Trial]) -> float | None:
    scores = [trial.score for trial in trials if trial.score is not None]
    return fmean(scores) if scores else None


def _pipeline_failed(trial: Trial) -> bool:
    return trial.unscored is not None and trial.unscored.kind in ("pipeline", "stale")
