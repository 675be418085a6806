"""Asks a gate's questions in a random order, and stops once the outcome is nearly certain."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.gate.decide import decide
from ragci.gate.records import Decision
from ragci.gate.stopping import Limit, has_fallen, looks, outcome
from ragci.metrics.answers import ANSWER_RATE
from ragci.model.case import Question
from ragci.model.run import Metric, Result, Run, RunInfo
from ragci.stats.groups import clusters
from ragci.stats.rule import Verdict


class EarlyStop:
    """A `Schedule` for a run. Afterwards, `conclude` words what became of it."""

    def __init__(
        self,
        baseline: Run,
        gated: Sequence[Metric],
        questions: Sequence[Question],
        settings: Settings,
    ) -> None:
        self._baseline, self._gated, self._settings = baseline, gated, settings
        order = np.random.default_rng([settings.seed, 4]).permutation(len(questions))
        by_id = sorted(questions, key=lambda question: question.case.id)
        self._questions = [by_id[at] for at in order]
        old = {result.id: result for result in baseline.results}
        self._before = [old.get(question.case.id) for question in self._questions]
        trusted = settings.gate.baseline_ref is not None
        labelled = [
            b if b and trusted else q for b, q in zip(self._before, self._questions, strict=True)
        ]
        self._groups = clusters(labelled, settings.stats.cluster)
        self._goes_on = self._why_not_at_all()
        self._no_pass = self._why_no_early_pass()
        self._gains: set[str] = set()

    def __call__(
        self, info: RunInfo, results: Mapping[str, Result]
    ) -> Iterator[Sequence[Question]]:
        done, questions = 0, self._questions
        for end in looks(len(questions), self._settings.runner.concurrency):
            if self._goes_on or self._is_settled(
                info, [results[q.case.id] for q in questions[:done]]
            ):
                break
            yield questions[done:end]
            done = end
        if self._goes_on:
            yield questions[done:]

    def conclude(self, decision: Decision) -> Decision:
        """The usual rule is for a fixed number of questions, so a stop's own verdict stands."""
        if not decision.unasked:
            why = self._goes_on or self._no_pass or "the outcome stayed in doubt"
            return replace(decision, notes=[*decision.notes, f"It didn't stop early: {why}."])
        if decision.verdict == Verdict.REGRESSION:
            return decision
        comparisons = [
            c
            if c.verdict == Verdict.IMPROVED and c.metric in self._gains
            else replace(c, verdict=Verdict.PASS, questions_needed=None)
            for c in decision.comparisons
        ]
        return replace(decision, verdict=comparisons[0].verdict, comparisons=comparisons)

    def _why_not_at_all(self) -> str | None:
        pairs = zip(self._before, self._questions, strict=True)
        same = sum(old is not None and old.key == new.key and not new.stale for old, new in pairs)
        if same < len(self._baseline.results):
            return "some of the baseline's questions were edited or removed, or are stale"
        return None

    def _why_no_early_pass(self) -> str | None:
        gate = self._settings.gate
        if gate.slices:
            return "each of gate.slices needs nearly all its questions before it can pass"
        if amounts := [metric.name for metric in self._gated if metric.lower_is_better]:
            return f"{amounts[0]} has no upper limit, so any question left could change it"
        if gate.on_inconclusive != "pass":
            return "gate.on_inconclusive depends on the interval of the full run"
        recorded = [metric.name for metric in self._baseline.info.metrics]
        if any(metric.needs == "answer" for metric in self._gated) and ANSWER_RATE not in recorded:
            return "the baseline doesn't record which questions it declined"
        return None

    def _is_settled(self, info: RunInfo, asked: Sequence[Result]) -> bool:
        if not asked:
            return False
        if any(result.unscored for result in asked):
            self._goes_on = "a question got no score, and only a full run shows how many don't"
            return False
        settings, limits = self._settings, self._limits(asked)
        found = outcome(list(limits.values()), settings.gate.max_missing) if limits else None
        if found is None or (found == "pass" and self._no_pass):
            return False
        # The gate's other checks, such as for edited labels or lost text, must agree.
        so_far = Run(replace(info, unasked=len(self._questions) - len(asked)), list(asked))
        seen = decide(
            self._baseline, so_far, self._gated, settings.gate, settings.stats, settings.seed
        )
        if seen.missing or seen.counted_as_misses:
            self._goes_on = "some questions are missing, and only a full run shows how many"
        elif found == "pass" and (seen.reasons or seen.verdict == Verdict.REGRESSION):
            self._goes_on = "the questions so far left a doubt"
        self._gains = {
            n for n, limit in limits.items() if has_fallen(limit._replace(changes=-limit.changes))
        }
        return not self._goes_on and (found == "block") == (seen.verdict == Verdict.REGRESSION)

    def _limits(self, asked: Sequence[Result]) -> dict[str, Limit]:
        """Each gated metric against the baseline and against its origin; the floor; declines."""
        gate, limits = self._settings.gate, {}
        gated = [metric.name for metric in self._gated if not metric.lower_is_better]
        on_answers = any(metric.needs != "passages" for metric in self._gated)
        for name in dict.fromkeys([*gated, *[ANSWER_RATE] * on_answers]):
            before = np.array(
                [old.scores.get(name, np.nan) if old else np.nan for old in self._before]
            )
            origin = np.array(
                [old.origin.get(name, np.nan) if old else np.nan for old in self._before]
            )
            after = np.array([result.scores.get(name, 0.0) for result in asked])
            known = ~np.isnan(before)
            levels = {name: (before, gate.min_effect)}
            if not np.isnan(origin).all():
                levels[f"{name} origin"] = (
                    np.where(np.isnan(origin), before, origin),
                    gate.min_effect,
                )
            if gate.floor is not None and name == self._gated[0].name:
                levels[f"{name} floor"] = np.full(len(before), gate.floor), 0.0
            for key, (level, margin) in levels.items() if known.any() else ():
                so_far = known[: len(asked)]
                changes = (after - level[: len(asked)])[so_far]
                groups = self._groups[: len(asked)][so_far]
                limits[key] = Limit(
                    changes, int(known.sum()), margin, groups, may_block=key in gated
                )
        return limits
