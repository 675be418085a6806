"""Pairs a run with its baseline, and accounts for every question that has no partner."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ragci.engine.summary import flips_anyway
from ragci.errors import InputError, did_you_mean
from ragci.metrics.digests import PIPELINE_INPUTS
from ragci.model.run import Metric, Result, Run, Unscored
from ragci.model.trace import ChunkText
from ragci.stats.groups import clusters
from ragci.stats.resampling import TOLERANCE, Floats, Integers
from ragci.stats.rule import Paired

OUTPUTS = ("chunks", "answer")
_POOR: tuple[ChunkText, ...] = ("none", "other")
_REMOVED = Unscored("removed", "no longer in the golden set")
_EDITED = Unscored("edited", "the question or its passages were edited")
_NO_SCORE = Unscored("pipeline", "this run has nothing to score it on")
_LOST_TEXT = Unscored(
    "pipeline",
    "the chunks name the right document but no longer hold its text, as the baseline's did. "
    "Return each chunk's text as `text`",
)


@dataclass(frozen=True)
class Column:
    """One metric over the baseline's questions. NaN marks a question with no score."""

    metric: Metric
    before: Floats
    after: Floats
    missing: dict[int, Unscored]
    """By position: scored in the baseline, and not in the run."""
    counted_as_misses: dict[int, Unscored]
    at_risk: dict[int, float]
    """The lowest score of each missing question, bar a judge's failures on unchanged answers."""
    identical: bool
    """The pipeline gave this metric exactly what it gave in the baseline."""
    unsteady: frozenset[int] = frozenset()
    """The questions that changed no more than they do from trial to trial."""

    @property
    def gains(self) -> Floats:
        return (self.after - self.before) * (-1 if self.metric.lower_is_better else 1)

    @property
    def missing_share(self) -> float:
        return len(self.missing) / max(1, int(np.count_nonzero(~np.isnan(self.before))))

    def worst_case(self) -> Floats:
        """The run's scores with missing questions at 0, where 0 would mean anything."""
        after = self.after.copy()
        if not self.metric.lower_is_better:
            after[list(self.at_risk)] = list(self.at_risk.values())
        return after


class Pairing:
    """With `trust_baseline`, groups and strata come from the baseline: a branch can't edit them."""

    def __init__(self, baseline: Run, run: Run, cluster: str, trust_baseline: bool = False) -> None:
        by_id = {result.id: result for result in run.results}
        if run.info.unasked:
            # A gate stops early only where the golden set still has all the baseline's questions.
            baseline = Run(baseline.info, [old for old in baseline.results if old.id in by_id])
        self._repeats, self._run_repeats = baseline.info.repeats, run.info.repeats
        self._same_id = [by_id.get(result.id) for result in baseline.results]
        pairs = [
            (old, new if new and new.key == old.key else None)
            for old, new in zip(baseline.results, self._same_id, strict=True)
        ]
        labels = [name for name in run.info.labels if name in baseline.info.labels]
        metrics, lost_text = run.info.metrics, _with_lost_text(pairs)
        on_chunks = [metric.name for metric in metrics if metric.needs == "passages"]
        self.before, self.after = list(baseline.results), [new for _, new in pairs]
        for at, (old, new) in enumerate(pairs):
            if new is None:
                continue
            if new.coincidence and same_output(old, new, ["chunks"]):
                # Version 1 gave credit for these same chunks, by mistake.
                right = {name: new.scores[name] for name in on_chunks if name in new.scores}
                self.before[at] = replace(old, scores=old.scores | right, ranks=new.ranks)
            for label in labels if old.digests != new.digests else ():
                if old.digests.get(label) != new.digests.get(label):
                    edited = [m.name for m in metrics if label in (*m.reads, *PIPELINE_INPUTS)]
                    new = _unscored(new, edited, Unscored("edited", f"{label} was edited"))
            self.after[at] = _unscored(new, on_chunks, _LOST_TEXT) if at in lost_text else new
        self.added = len(by_id) - sum(new is not None for new in self._same_id)
        self.labelled = [
            _trusted(old, new) if trust_baseline or new is None else new
            for old, new in zip(self.before, self.after, strict=True)
        ]
        """For each pair, the result whose group and strata are used."""
        self._cluster = cluster

    @cached_property
    def groups(self) -> Integers:
        return clusters(self.labelled, self._cluster)

    def scores(self, name: str) -> tuple[Floats, Floats]:
        before, after = ([own.get(name, nan) for own in side] for side in self._scores)
        return np.array(before, dtype=float), np.array(after, dtype=float)

    @cached_property
    def _scores(self) -> list[list[dict[str, float]]]:
        return [[own.scores if own else {} for own in side] for side in (self.before, self.after)]

    def column(self, metric: Metric, count_failures: bool) -> Column:
        before, after = self.scores(metric.name)
        missing, misses = {}, {}
        for at in np.flatnonzero(~np.isnan(before) & np.isnan(after)).tolist():
            new = self.after[at]
            gone = _EDITED if self._same_id[at] else _REMOVED
            why = new.unscored.get(metric.name, _NO_SCORE) if new else gone
            if count_failures and why.kind == "pipeline" and not metric.lower_is_better:
                after[at], misses[at] = self._lowest(at, metric), why
            else:
                missing[at] = why
        outputs = {"passages": ["chunks"], "answer": ["answer"]}.get(metric.needs, OUTPUTS)
        outputs = [*outputs, *(name for name in metric.reads if name in OUTPUTS)]
        at_risk = {
            at: self._lowest(at, metric)
            for at, why in missing.items()
            if why.kind != "judge" or not _same_digests(self.before[at], self.after[at], outputs)
        }
        identical = not (np.abs(after - before) > TOLERANCE).any() and all(
            same_output(self.before[at], self.after[at], outputs)
            for at in np.flatnonzero(~np.isnan(before + after)).tolist()
        )
        unsteady = frozenset(
            at
            for at in np.flatnonzero(np.abs(after - before) > TOLERANCE).tolist()
            if (new := self.after[at])
            and flips_anyway(self.before[at], new, metric.name, self._repeats)
        )
        return Column(metric, before, after, missing, misses, at_risk, identical, unsteady)

    def _lowest(self, at: int, metric: Metric) -> float:
        """An unscored question's mean, with 0 for the trials that failed and no others."""
        new = self.after[at]
        return sum(new.trials.get(metric.name, ())) / self._run_repeats if new else 0.0

    def members(self, slice_name: str) -> NDArray[np.bool_]:
        members = np.zeros(len(self.before), dtype=bool)
        members[self._slices.get(slice_name, [])] = True
        return members

    @cached_property
    def _slices(self) -> dict[str, list[int]]:
        return positions_by_name(slices_of(result.strata) for result in self.labelled)

    def paired(self, column: Column, after: Floats, slice_name: str | None, gated: bool) -> Paired:
        both = ~np.isnan(column.before) & ~np.isnan(after)
        if slice_name is not None:
            both &= self.members(slice_name)
        metric = column.metric
        return Paired(
            column.before[both],
            after[both],
            self.groups[both],
            metric.name,
            slice_name,
            metric.lower_is_better,
            gated,
            may_differ=not column.identical,
        )


def same_output(old: Result, new: Result | None, outputs: Sequence[str]) -> bool:
    """Version 1 has no digests, so there the size of the context stands in for them."""
    if new is None or not old.digests.keys().isdisjoint(OUTPUTS):
        return _same_digests(old, new, outputs)
    return old.scores.get("context_chars") == new.scores.get("context_chars")


def _same_digests(old: Result, new: Result | None, names: Sequence[str]) -> bool:
    if new is None or old.digests == new.digests:
        return new is not None
    return all(old.digests.get(name) == new.digests.get(name) for name in names)


def _unscored(result: Result, metrics: Sequence[str], why: Unscored) -> Result:
    scores = {name: score for name, score in result.scores.items() if name not in metrics}
    trials = {name: own for name, own in result.trials.items() if name not in metrics}
    unscored = dict.fromkeys(metrics, why) | result.unscored
    return replace(result, scores=scores, trials=trials, unscored=unscored)


def _trusted(old: Result, new: Result | None) -> Result:
    """The baseline's tags. A group that ragci made itself holds only while its passages overlap.

    Version 1 also grouped questions that share no more than a document.
    """
    if not (old.group or "").startswith("~"):
        return old
    if new is None:
        return old if old.sizes else replace(old, group=None)
    return replace(old, group=f"{old.group}{new.group}" if (new.group or " ")[0] == "~" else None)


def _with_lost_text(pairs: Sequence[tuple[Result, Result | None]]) -> set[int]:
    """The questions that got credit for an id or for offsets, where the baseline had the text."""
    held = Counter(old.chunk_text for old, _ in pairs if old.chunk_text)
    usual: ChunkText | None = held.most_common(1)[0][0] if held else None
    poor = {at: new for at, (_, new) in enumerate(pairs) if new and new.chunk_text in _POOR}

    def lost(old: Result, new: Result) -> bool:
        if was := old.chunk_text or usual:
            return was == "own" or (new.chunk_text == "none" and was != "none")
        # Version 1 recorded only how much text there was.
        had, has = (result.scores.get("context_chars", 0) for result in (old, new))
        return had not in (0, has) if new.chunk_text == "none" else has < had / 4

    def is_as_before(level: ChunkText) -> bool:
        # Where some chunks never have text, such as images, which questions get them may vary.
        return sum(new.chunk_text == level for new in poor.values()) <= 1.5 * held[level]

    excused = list(filter(is_as_before, _POOR))
    return {
        at for at, new in poor.items() if new.chunk_text not in excused and lost(pairs[at][0], new)
    }


def positions_by_name(names: Iterable[Iterable[str]]) -> dict[str, list[int]]:
    parts: dict[str, list[int]] = {}
    for at, own in enumerate(names):
        for name in own:
            parts.setdefault(name, []).append(at)
    return parts


def slices_of(strata: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in strata.items()]


def expand_slices(wanted: Sequence[str], strata: Iterable[dict[str, str]]) -> list[str]:
    """`gate.slices` as `name=value` pairs. A bare name stands for each of its values."""
    if not wanted:
        return []
    known = sorted({(name, value) for own in strata for name, value in own.items()})
    expanded: list[str] = []
    for entry in wanted:
        found = [f"{name}={value}" for name, value in known if entry in (name, f"{name}={value}")]
        if not found:
            names = [f"{name}={value}" if "=" in entry else name for name, value in known]
            raise InputError(
                f"gate.slices: no question has the stratum {entry!r}.{did_you_mean(entry, names)}"
            )
        expanded += found
    return list(dict.fromkeys(expanded))
