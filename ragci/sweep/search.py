"""Runs a sweep: the rungs, the confirmation on held-out questions, and the result."""

from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from ragci.errors import InputError
from ragci.io.files import write_text
from ragci.model.formats import Format
from ragci.model.run import problems_in
from ragci.stats.resampling import Floats
from ragci.stats.rule import Comparison, Verdict
from ragci.sweep import standings as ranking
from ragci.sweep.halving import Search, halve, halve_by_index, rung_ends
from ragci.sweep.planner import SweepPlanner, none_left
from ragci.sweep.projection import extrapolate
from ragci.sweep.records import Fault, Point, Standing, SweepResult, TrialScore, Variant, label
from ragci.sweep.scheduler import Launcher, Scheduler
from ragci.text.wording import count

# Seconds. Below this, the order must not hang on the machine's mood.
_QUICK_BUILD = 0.05


def run_sweep(planner: SweepPlanner, launcher: Launcher) -> SweepResult:
    """Also saves the result, and the winner as an experiment file."""
    worker, request, files = planner.worker, planner.request, planner.settings.sweep
    console, root = worker.project.console, worker.project.root
    for path in (root / files.out, root / files.winner_out):
        if path.is_dir():
            raise InputError(f"Can't write {path}: it is a folder.")
    log = worker.log(planner.signature())
    if not files.resume:
        log.journal.forget_earlier()
    log.catch_up()
    if log.trials:
        console.note("Resuming an interrupted sweep; sweep.resume=false starts anew.")
    advice = planner.index_notes(launcher.is_parallel)
    if launcher.is_parallel and advice:
        console.warn(advice[0])
    result = _Sweep(planner, Scheduler(worker, launcher, log)).result([*request.notes, *advice])
    SWEEP.write(root / files.out, result)
    write_experiment(root / files.winner_out, request.shown(request.fixed) | result.winner)
    log.journal.finished = True
    return result


class _Sweep:
    def __init__(self, planner: SweepPlanner, scheduler: Scheduler) -> None:
        self._planner, self._scheduler, self._shown = planner, scheduler, planner.request.shown
        self._current = planner.current if isinstance(planner.current, Variant) else None

    def result(self, notes: list[str]) -> SweepResult:
        request = self._planner.request
        planner, scheduler, settings = self._planner, self._scheduler, self._planner.settings
        indexes, groups = planner.by_index(scheduler.is_parallel), planner.groups[: planner.search]
        if by_index := bool(indexes) and self._builds_dominate(indexes[0]):
            search = halve_by_index(self._ask, indexes, groups, planner.policy)
            notes = request.notes
        else:
            everyone = list(range(len(planner.variants)))
            search = halve(self._ask, everyone, groups, planner.policy, planner.search_budget())
        if search.winner is None:
            # What made them all fail may be mended outside the project, so nothing is reused.
            scheduler.log.journal.finished = True
            raise none_left(list(scheduler.faults.values()))
        winner = planner.variants[search.winner]
        standings = self._standings(search, winner)
        holdout = self._holdout(winner)
        target = settings.sweep.extrapolate_to
        extrapolation = None if target is None else extrapolate(planner, scheduler, winner, target)
        unscored = [
            (id_, trial.unscored)
            for id_ in planner.ids
            for trial in scheduler.trials(winner, [id_])
            if trial.unscored
        ]
        built = sum(bool(self._trials(variant)) for variant in planner.variants)
        return SweepResult(
            winner=self._shown(winner.point),
            confirmed=isinstance(holdout, Comparison) and holdout.verdict == Verdict.IMPROVED,
            evaluations=scheduler.evaluations,
            grid_evaluations=built * len(planner.ids),
            index_builds=scheduler.index_builds,
            build_seconds=round(scheduler.build_seconds, 3),
            asking_seconds=round(scheduler.asking_seconds, 3),
            order="indexes" if by_index else "rungs",
            extrapolation=extrapolation,
            metric=planner.metric.name,
            lower_is_better=planner.metric.lower_is_better,
            policy=settings.sweep.policy,
            seed=settings.seed,
            current=self._shown(request.current),
            overrides=request.as_arguments(self._shown(request.fixed | winner.point)),
            holdout=holdout if isinstance(holdout, Comparison) else None,
            untested=holdout if isinstance(holdout, str) else None,
            search_questions=planner.search,
            holdout_questions=len(planner.ids) - planner.search,
            resumed=scheduler.resumed,
            rungs=search.rungs,
            standings=standings,
            problems=[*planner.problems, *problems_in(unscored)],
            notes=notes,
            warnings=self._warnings(winner, by_index),
        )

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
        return scheduler.build_seconds > max(_QUICK_BUILD, a_question * planner.search / 4)

    def _trials(self, variant: Variant) -> list[TrialScore]:
        return self._scheduler.trials(variant, self._planner.ids[: self._planner.search])

    def _is_current(self, variant: Variant) -> bool:
        return self._current is not None and variant.key == self._current.key

    def _ask(self, alive: list[int], stop: int) -> tuple[list[int], Floats]:
        planner, scheduler = self._planner, self._scheduler
        variants = [planner.variants[at] for at in sorted(alive)]
        keep = [self._current] if self._current else []
        scheduler.ask(f"Rung of {stop:,} questions", variants, planner.ids[:stop], keep)
        rows = {}
        for at in alive:
            variant, limit = planner.variants[at], planner.settings.gate.max_missing
            if variant.key in scheduler.faults:
                continue
            trials = self._trials(variant)
            if reason := ranking.why_failed(trials, planner.search, limit):
                scheduler.faults[variant.key] = Fault("failed", reason)
            else:
                rows[at] = trials[:stop]
        order = sorted(
            rows,
            key=lambda at: (
                ranking.expense(rows[at]),
                not self._is_current(planner.variants[at]),
                at,
            ),
        )
        if not order:
            return [], np.empty((0, stop))
        return order, ranking.gains_of([rows[at] for at in order], planner.metric)

    def _standings(self, search: Search, winner: Variant) -> list[Standing]:
        planner, faults = self._planner, self._scheduler.faults
        ends = sorted({rung.questions for rung in search.rungs})
        finalists = next((own for own in reversed(search.entrants) if len(own) > 1), [])
        standings = []
        for at, variant in enumerate(planner.variants):
            trials = self._trials(variant)
            own = ranking.standing(self._shown(variant.point), trials, ends)
            if variant is winner:
                own = replace(own, status="winner")
            elif fault := faults.get(variant.key):
                own = replace(own, status=fault.status, reason=fault.reason)
            else:
                own = ranking.against_winner(
                    own,
                    trials,
                    self._trials(winner),
                    planner.groups,
                    planner.metric,
                    at in finalists,
                    planner.rule.min_effect / 2,
                )
            standings.append(replace(own, current=self._is_current(variant)))
        standings += [
            Standing(point=self._shown(point), status=fault.status, reason=fault.reason)
            for point, fault in planner.excluded
        ]
        return ranking.in_order(standings, planner.metric)

    def _holdout(self, winner: Variant) -> Comparison | str:
        """The comparison with the current settings, or why there is none."""
        planner, scheduler, current = self._planner, self._scheduler, self._planner.current
        if self._is_current(winner):
            return "the winner is the current settings"
        if planner.no_holdout:
            return planner.no_holdout
        if isinstance(current, Variant):
            current = scheduler.faults.get(current.key, current)
        if isinstance(current, Fault):
            return f"the current settings can't be run: {current.reason}"
        held = planner.ids[planner.search :]
        scheduler.ask("Holdout", [winner, current], held, [])
        before, after = scheduler.trials(current, held), scheduler.trials(winner, held)
        for name, variant, trials in (
            ("current settings", current, before),
            ("winner", winner, after),
        ):
            fault, limit = scheduler.faults.get(variant.key), planner.settings.gate.max_missing
            if reason := fault.reason if fault else ranking.why_failed(trials, len(held), limit):
                return f"the {name} failed on the held-out questions: {reason}"
        comparison = ranking.on_holdout(
            before, after, planner.groups[planner.search :], planner.metric, planner.rule
        )
        return comparison or "no held-out question has a score from both"

    def _warnings(self, winner: Variant, by_index: bool) -> list[str]:
        planner, scheduler = self._planner, self._scheduler
        warnings = [*planner.pointless_values(), *scheduler.warnings.get(winner.key, ())]
        # A short list is the point of a sweep over top_k, but an unfilled budget biases any,
        # and declines change an answer metric's scores.
        short = [t for t in planner.variants if t is not winner and scheduler.warnings.get(t.key)]
        if short and (planner.metric.name.endswith("chars") or planner.metric.needs == "answer"):
            others = f" and {count(len(short) - 1, 'other')}" if short[1:] else ""
            where = f"{label(self._shown(short[0].point))}{others}"
            warnings.append(f"{where}: {scheduler.warnings[short[0].key][-1]}")
        sound = [variant for variant in planner.variants if variant.key not in scheduler.faults]
        for key in ranking.idle_keys([t.point for t in sound], [self._trials(t) for t in sound]):
            warnings.append(f"{key} changed no score and no context. Does the adapter read it?")
        if planner.worker.indexes.evicted and not by_index:
            warnings.append(
                "Not every index could be kept. Raise sweep.cache_indexes or sweep.cache_gb to "
                "build each once."
            )
        if planner.not_applicable:
            skipped = count(planner.not_applicable, "question")
            warnings.append(
                f"{planner.metric.name} doesn't apply to {skipped}, so they weren't asked."
            )
        if not planner.trustworthy:
            warnings.append("Too many passages are stale for this result to be trusted.")
        return warnings


SWEEP = Format("sweep", 1, SweepResult, "Make a new one with `ragci sweep`.")


def write_experiment(path: Path, point: Point) -> None:
    import yaml

    content: dict[str, Any] = {}
    # A group's choice goes in `defaults`, where it can stand beside keys of that group.
    if choices := [{key: value} for key, value in point.items() if "." not in key]:
        content["defaults"] = choices
    for key, value in point.items():
        *sections, name = key.split(".")
        holder = content
        for section in sections:
            holder = holder.setdefault(section, {})
        if sections:
            holder[name] = value

    class Dumper(yaml.SafeDumper):
        """OmegaConf reads more bare words as numbers than YAML does, such as 1e3."""

    def text(dumper: yaml.SafeDumper, value: str) -> yaml.ScalarNode:
        style = None if value.isidentifier() else '"'
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    Dumper.add_representer(str, text)
    body = yaml.dump(content, Dumper=Dumper, allow_unicode=True, sort_keys=False)
    write_text(path, f"# @package _global_\n{body}")
