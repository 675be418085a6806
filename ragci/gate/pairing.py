"""Pairs a run with its baseline, and accounts for every question that has no partner."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import TYPE_CHECKING, Literal

import numpy as np
from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.engine.scoring import flips_anyway
from ragci.gate.comparable import answer_guards, is_comparable, named_metrics
from ragci.gate.parts import Collapse, collapsed_parts, expand_slices, positions_by_name, slices_of
from ragci.metrics.answers import ANSWER_RATE
from ragci.metrics.digests import PIPELINE_INPUTS, is_unlabelled
from ragci.model.run import LATENCY, Metric, Origin, Problem, Result, Run, Unscored, problems_in
from ragci.model.trace import ChunkText
from ragci.record import Record
from ragci.report.metric_words import MetricWords
from ragci.stats.resampling import TOLERANCE, Floats, Integers, clusters
from ragci.stats.rule import LOOKS, Comparison, Paired, Rule, Verdict, compare_gated, is_large_drop
from ragci.text.commands import command_line

if TYPE_CHECKING:
    from ragci.gate.pool import Pooling
    from ragci.gate.reference import Reference

OUTPUTS = ("chunks", "answer")
STRICTER = 10
"""Every merge is tested against the same origin, so each such test gets a tenth of alpha."""
_MUCH_MORE = 2
_FEWEST_NEAR_MISSES = 3
_POOR: tuple[ChunkText, ...] = ("none", "other")
_REMOVED = Unscored("removed", "no longer in the golden set")
_EDITED = Unscored("edited", "the question or its passages were edited")
_NO_SCORE = Unscored("pipeline", "this run has nothing to score it on")
_UNMATCHED = Unscored("unmatched", "a chunk has nearly the passage's words, but not the same ones")
_LOST_TEXT = Unscored(
    "pipeline",
    "the chunks name the right document but no longer hold its text, as the baseline's did. "
    "Return each chunk's text as `text`",
)


class GainCost(Record, frozen=True):
    """A gain that came with much more text, and so is not called `improved`."""

    metric: str
    size: Literal["context", "answer"]
    before: float
    after: float
    """Characters a question."""
    at_equal_budget: float | None = None
    """The run's mean when each question gets no more context than it had in the baseline."""


class Decay(Record, frozen=True):
    origin: Origin
    comparisons: list[Comparison]
    """With the origin: those that block."""


@dataclass(frozen=True)
class Column:
    """One metric over the baseline's questions. NaN marks a question with no score."""

    metric: Metric
    before: Floats
    after: Floats
    missing: dict[int, Unscored]
    """By position: scored in the baseline, and not in the run."""
    counted_as_misses: dict[int, Unscored]
    identical: bool
    """The pipeline gave this metric exactly what it gave in the baseline."""
    unsteady: frozenset[int] = frozenset()
    """The questions that changed no more than they do from trial to trial."""

    @cached_property
    def gains(self) -> Floats:
        """The changes, turned so that below 0 is worse."""
        return (self.after - self.before) * (-1 if self.metric.lower_is_better else 1)

    @property
    def worse(self) -> list[int]:
        """Positions, the largest loss first."""
        dropped = np.flatnonzero(self.gains < -TOLERANCE)
        ordered = dropped[np.argsort(self.gains[dropped], kind="stable")].tolist()
        return [at for at in ordered if at not in self.unsteady]


@dataclass(eq=False)
class Pairing:
    """All that a check may look at. Each figure is worked out once, when it is first needed."""

    baseline: Run
    run: Run
    settings: Settings
    """With the rule that applies."""
    metrics: Sequence[Metric] | None = None
    """To compare, the primary first. By default, those that the settings gate."""
    reference: "Reference | None" = None
    """Where the baseline came from. None outside `ragci gate`."""
    missing_as_misses: bool = False
    pooling: "Pooling | None" = None
    """What both sides returned, and its ratings. None outside `ragci gate`."""

    def __post_init__(self) -> None:
        self._by_id = {result.id: result for result in self.run.results}
        self.before = list(self.baseline.results)
        if self.run.info.unasked:
            # A gate stops early only where the golden set still has all the baseline's questions.
            self.before = [old for old in self.before if old.id in self._by_id]
        self.rule = Rule.of(self.settings)

    @cached_property
    def after(self) -> list[Result | None]:
        """The partner of each of `before`, without the scores that don't compare with its."""
        found = ((old, self._by_id.get(old.id)) for old in self.before)
        pairs = [(old, new if new and new.key == old.key else None) for old, new in found]
        metrics = self.run.info.metrics
        labels = [name for name in self.run.info.labels if name in self.baseline.info.labels]
        on_chunks = [metric.name for metric in metrics if metric.needs == "passages"]
        doubted = dict.fromkeys(_near_misses(pairs), _UNMATCHED)
        doubted |= dict.fromkeys(_with_lost_text(pairs), _LOST_TEXT)
        after = []
        for at, (old, new) in enumerate(pairs):
            for label in labels if new and old.digests != new.digests else ():
                if new and old.digests.get(label) != new.digests.get(label):
                    edited = [m.name for m in metrics if label in (*m.reads, *PIPELINE_INPUTS)]
                    new = _unscored(new, edited, Unscored("edited", f"{label} was edited"))
            after.append(_unscored(new, on_chunks, doubted[at]) if new and at in doubted else new)
        return after

    @cached_property
    def pairs(self) -> list[tuple[Result, Result]]:
        return [(old, new) for old, new in zip(self.before, self.after, strict=True) if new]

    @cached_property
    def added(self) -> list[Result]:
        known = {old.id for old in self.baseline.results}
        return [result for result in self.run.results if result.id not in known]

    def why_gone(self, old: Result) -> Unscored:
        """For a question that has no partner."""
        return _EDITED if old.id in self._by_id else _REMOVED

    @cached_property
    def tagged(self) -> list[Result]:
        """Whose group and strata are used: with a target the baseline's, which no branch edits."""
        if self.settings.gate.baseline_ref is None:
            return [new or old for old, new in zip(self.before, self.after, strict=True)]
        return [*map(_with_trusted_tags, self.before, self.after)]

    @cached_property
    def groups(self) -> Integers:
        return clusters(self.tagged, self.settings.stats.cluster)

    @cached_property
    def slices(self) -> dict[str, list[int]]:
        return positions_by_name(slices_of(result.strata) for result in self.tagged)

    @cached_property
    def named(self) -> list[Metric]:
        """The metrics that were asked for, the primary first."""
        return list(self.metrics or named_metrics(self.run.info, self.settings))

    @cached_property
    def guards(self) -> list[Metric]:
        """The answer metrics that are gated without being asked for."""
        names = [] if self.metrics else answer_guards(self.run.info)
        if any(self._declining_pays(metric) for metric in self.named):
            names.append(ANSWER_RATE)
        return [m for m in self.run.info.metrics if m.name in names and m not in self.named]

    def _declining_pays(self, metric: Metric) -> bool:
        """An answer that says nothing is perfectly faithful, breaks no rule and costs little."""
        if metric.needs == "passages" or metric.timed:
            return False
        if not (declined := self.scores(ANSWER_RATE)[1] < 1).any():
            return False
        before, after = self.scores(metric.name)
        unanswerable = np.array(["unanswerable" in old.digests for old in self.before])
        earns = metric.lower_is_better or (after[declined] > 0).any()
        return bool(earns or np.nansum((after - before)[unanswerable]) > 0)

    @cached_property
    def columns(self) -> list[Column]:
        """Of the named metrics and the guards, as far as the baseline has them too."""
        metrics = (*self.named, *self.guards)
        return [self.column(m) for m in metrics if is_comparable(self.baseline.info, m)]

    def can_block(self, metric: Metric) -> bool:
        if metric.timed:
            return self.run.info.job is not None and self.run.info.job == self.baseline.info.job
        if metric.judge and self.settings.gate.require_calibration:
            return metric.calibration == "passed"
        return True

    @cached_property
    def words(self) -> MetricWords:
        return MetricWords(self.run.info.metrics, self.settings)

    def command(self, name: str, *overrides: str) -> str:
        """A command to suggest, with the overrides that shaped this run."""
        if self.reference is None:
            return command_line(name, *overrides)
        return self.reference.command(name, *overrides)

    def scores(self, name: str) -> tuple[Floats, Floats]:
        before = [old.scores.get(name, nan) for old in self.before]
        after = [new.scores.get(name, nan) if new else nan for new in self.after]
        return np.array(before, dtype=float), np.array(after, dtype=float)

    def column(self, metric: Metric) -> Column:
        before, after = self.scores(metric.name)
        if metric.name == ANSWER_RATE and metric not in self.named:
            # Nothing says that a question with no labels has an answer, unless it is judged.
            unjudged = np.isnan(self.scores(self.named[0].name)[0])
            before[unjudged & np.array([*map(is_unlabelled, self.before)], dtype=bool)] = nan
        outputs = {"passages": ["chunks"], "answer": ["answer"]}.get(metric.needs, OUTPUTS)
        outputs = [*outputs, *(name for name in metric.reads if name in OUTPUTS)]
        missing, misses = {}, {}
        for at in np.flatnonzero(~np.isnan(before) & np.isnan(after)).tolist():
            old, new = self.before[at], self.after[at]
            why = new.unscored.get(metric.name, _NO_SCORE) if new else self.why_gone(old)
            if self._is_miss(why, same_output(old, new, outputs)) and not metric.lower_is_better:
                # Only the trials that failed count as 0.
                trials = new.trials.get(metric.name, ()) if new else ()
                after[at], misses[at] = sum(trials) / self.run.info.repeats, why
            else:
                missing[at] = why
        changed = np.flatnonzero(np.abs(after - before) > TOLERANCE).tolist()
        identical = not changed and all(
            same_output(self.before[at], self.after[at], outputs)
            for at in np.flatnonzero(~np.isnan(before + after)).tolist()
        )
        unsteady = frozenset(
            at
            for at in changed
            if (new := self.after[at])
            and flips_anyway(self.before[at], new, metric.name, self.baseline.info.repeats)
        )
        return Column(metric, before, after, missing, misses, identical, unsteady)

    def _is_miss(self, why: Unscored, is_same_output: bool) -> bool:
        if self.missing_as_misses:
            # A judge that fails on an unchanged answer hides no drop.
            return why.kind != "judge" or not is_same_output
        return why.kind == "pipeline" and self.settings.gate.count_failures

    def problems(self, by_position: Iterable[Mapping[int, Unscored]]) -> list[Problem]:
        """Columns' questions that have no score, by the reason."""
        return problems_in(
            (self.before[at].id, why) for each in by_position for at, why in each.items()
        )

    def paired(self, column: Column, slice_name: str | None = None) -> Paired:
        both = ~np.isnan(column.gains)
        if slice_name is not None:
            both &= np.isin(np.arange(len(both)), self.slices.get(slice_name, []))
        metric = column.metric
        return Paired(
            column.before[both],
            column.after[both],
            self.groups[both],
            metric.name,
            slice_name,
            metric.lower_is_better,
            self.can_block(metric),
            may_differ=not column.identical,
        )

    def tested(self, rule: Rule) -> list[Comparison]:
        """The statistical test alone, for each column on the whole and on each gated slice."""
        strata = (result.strata for result in (*self.baseline.results, *self.run.results))
        slices = expand_slices(self.settings.gate.slices, strata)
        family = [self.paired(column) for column in self.columns]
        named = [column for column in self.columns if column.metric in self.named]
        family += [self.paired(column, name) for name in slices for column in named]
        return compare_gated(family[0], family[1:], rule) if family else []

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Those of the whole set come first, in the order of the columns."""
        return [self._settled(comparison) for comparison in self._tested]

    @cached_property
    def _tested(self) -> list[Comparison]:
        return self.tested(self.rule)

    def _settled(self, c: Comparison) -> Comparison:
        column = next(column for column in self.columns if column.metric.name == c.metric)
        is_share = c.slice is None and not c.lower_is_better and self.can_block(column.metric)
        if is_share and is_large_drop(column.gains[~np.isnan(column.gains)], c.min_effect):
            return replace(c, verdict=Verdict.REGRESSION, gated=True, questions_needed=None)
        if c.verdict == Verdict.IMPROVED and any(g.metric == c.metric for g in self.gain_costs):
            return replace(c, verdict=Verdict.PASS)
        if self.run.info.unasked:
            # The stop has ruled a drop out. A gain must allow for every look that it took.
            is_lucky = c.verdict == Verdict.IMPROVED and c.p_gain > self.rule.alpha / LOOKS
            if is_lucky or c.verdict == Verdict.INCONCLUSIVE:
                return replace(c, verdict=Verdict.PASS, questions_needed=None)
        return c

    def overall(self, metric: Metric) -> Comparison | None:
        """None where no question has a score on both sides."""
        whole = (c for c in self.comparisons if c.slice is None)
        return next((c for c in whole if c.metric == metric.name), None)

    @property
    def primary(self) -> Comparison | None:
        return self.overall(self.named[0])

    @property
    def blocks(self) -> bool:
        """Whether a drop in the scores blocks."""
        return any(comparison.blocks for comparison in self.comparisons)

    @cached_property
    def since_origin(self) -> list[Comparison]:
        """The test against the scores that the baseline's origin had."""
        first = [replace(r, scores=r.scores | r.origin) for r in self.baseline.results]
        since = dataclasses.replace(self, baseline=Run(self.baseline.info, first))
        return since.tested(dataclasses.replace(self.rule, alpha=self.rule.alpha / STRICTER))

    @cached_property
    def decay(self) -> Decay | None:
        """Drops that each passed and were recorded, but add up. This run must add to them."""
        falling = {(c.metric, c.slice) for c in self.comparisons if c.falls}
        if not falling or self.blocks or not any(result.origin for result in self.before):
            return None
        drops = [c for c in self.since_origin if c.blocks and (c.metric, c.slice) in falling]
        return Decay(self.baseline.info.first, drops) if drops else None

    @cached_property
    def gain_costs(self) -> list[GainCost]:
        """Gains for which the text that the metric grows with has more than doubled."""
        improved = {c.metric for c in self._tested if c.verdict == Verdict.IMPROVED}
        costs = []
        for metric in (column.metric for column in self.columns):
            if metric.name in improved and (size := metric.grows_with):
                before, after = self.mean_sizes(size)
                if after > _MUCH_MORE * before:
                    costs.append(GainCost(metric.name, size, before, after))
        return costs

    def mean_sizes(self, size: str) -> tuple[float, float]:
        """Of the questions, or else the probes. One that got nothing before says nothing."""
        sizes = [
            (old.sizes[size], new.sizes[size])
            for old, new in self.pairs
            if old.sizes.get(size) and size in new.sizes
        ]
        if size == "context" and not sizes:
            had = {probe.id: probe.chars for probe in self.baseline.info.probes if probe.chars}
            sizes = [(had[p.id], p.chars) for p in self.run.info.probes if p.id in had]
        before, after = np.mean(sizes, axis=0).tolist() if sizes else (0.0, 0.0)
        return before, after

    @cached_property
    def median_latencies(self) -> tuple[float, float]:
        timed = [
            (old, new) for old, new in self.pairs if LATENCY in old.scores and LATENCY in new.scores
        ]
        times = [(old.scores[LATENCY], new.scores[LATENCY]) for old, new in timed]
        before, after = np.median(times, axis=0).tolist() if times else (0.0, 0.0)
        return before, after

    @cached_property
    def collapsed(self) -> list[Collapse]:
        """Documents and slices that lost half of a gated score, the largest loss first."""
        documents = positions_by_name(result.documents for result in self.tagged)
        found = [
            collapse
            for column in self.columns
            if self.can_block(column.metric) and not column.metric.lower_is_better
            for collapse in collapsed_parts(column, self.tagged, documents, self.slices)
        ]
        return sorted(found, key=lambda part: (part.after - part.before) * part.n)

    @property
    def telling_columns(self) -> list[Column]:
        """Those on which the gate blocks, or else the primary's."""
        blocking = {c.metric for c in self.comparisons if c.blocks}
        blocking |= {part.metric for part in self.collapsed}
        return [c for c in self.columns if c.metric.name in blocking] or self.columns[:1]

    @cached_property
    def new_crashes(self) -> dict[str, Unscored]:
        """By id. A question on which the pipeline failed in the baseline too is no news."""
        old = {result.id for result in self.baseline.results if crash_of(result)}
        return {r.id: why for r in self.run.results if (why := crash_of(r)) and r.id not in old}


def crash_of(result: Result) -> Unscored | None:
    """Why the pipeline gave nothing for this question."""
    if not result.unscored or result.scores or result.digests.keys() & OUTPUTS:
        return None
    return next((why for why in result.unscored.values() if why.kind == "pipeline"), None)


def same_output(old: Result, new: Result | None, outputs: Sequence[str]) -> bool:
    if new is None or old.digests == new.digests:
        return new is not None
    return all(old.digests.get(name) == new.digests.get(name) for name in outputs)


def _unscored(result: Result, metrics: Sequence[str], why: Unscored) -> Result:
    scores = {name: score for name, score in result.scores.items() if name not in metrics}
    trials = {name: scores for name, scores in result.trials.items() if name not in metrics}
    unscored = dict.fromkeys(metrics, why) | result.unscored
    return replace(result, scores=scores, trials=trials, unscored=unscored)


def _with_trusted_tags(old: Result, new: Result | None) -> Result:
    """The baseline's. A group that ragci made itself holds only while its passages overlap."""
    if new is None or not old.shares_passage:
        return old
    return replace(old, group=f"{old.group}{new.group}" if new.shares_passage else None)


def _near_misses(pairs: Sequence[tuple[Result, Result | None]]) -> list[int]:
    """Where most lost passages nearly came back, the chunks were rewritten, and can't be scored."""
    lost = [
        (at, new)
        for at, (old, new) in enumerate(pairs)
        if new and new.ranks.count(None) > old.ranks.count(None)
    ]
    near = [at for at, new in lost if new.near_miss]
    return near if len(near) >= max(_FEWEST_NEAR_MISSES, len(lost) / 2) else []


def _with_lost_text(pairs: Sequence[tuple[Result, Result | None]]) -> list[int]:
    """The questions that got credit for an id or for offsets, where the baseline had the text."""
    held = Counter(old.chunk_text for old, _ in pairs if old.chunk_text)
    usual: ChunkText | None = held.most_common(1)[0][0] if held else None
    poor = {at: new for at, (_, new) in enumerate(pairs) if new and new.chunk_text in _POOR}

    def is_lost(old: Result, new: Result) -> bool:
        was = old.chunk_text or usual
        return was == "own" or (new.chunk_text == "none" and was not in ("none", None))

    def is_as_before(level: ChunkText) -> bool:
        # Where some chunks never have text, such as images, which questions get them may vary.
        return sum(new.chunk_text == level for new in poor.values()) <= 1.5 * held[level]

    excused = list(filter(is_as_before, _POOR))
    return [
        at
        for at, new in poor.items()
        if new.chunk_text not in excused and is_lost(pairs[at][0], new)
    ]
