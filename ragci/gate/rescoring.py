"""Scores a baseline again where ragci's method has changed, or its questions have more labels.

What the baseline's pipeline returned is taken from its traces; else from its chunks' places in the
corpus; else from the run, where that returned the same. A score that none of these can renew is
marked `outdated`, so a change of method or of labels is never taken for a change of the pipeline.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from ragci.contract import RetrievalTrace, Step
from ragci.engine.dataset import Dataset, chunks_from_places, question_key
from ragci.engine.loading import load_dataset, load_scoring
from ragci.engine.project import Project
from ragci.engine.recordings import Recording
from ragci.engine.scoring import Scoring
from ragci.errors import InputError
from ragci.gate.comparable import named_metrics
from ragci.gate.pairing import OUTPUTS, same_output
from ragci.metrics.answers import ANSWER_RATE, GUARDS
from ragci.model.run import Metric, Result, Run, RunInfo, Unscored
from ragci.model.trace import Observation, Trace
from ragci.stats.resampling import TOLERANCE

ALTERNATIVES = "alternatives"
_BY_METHOD = Unscored("outdated", "come from an older ragci, which scored in another way")
_BY_LABELS = Unscored("outdated", "come from before their passages had these alternatives")


def superseded(baseline: RunInfo, run: RunInfo) -> list[Metric]:
    recorded = {metric.name: metric for metric in baseline.metrics}
    return [m for m in run.metrics if m.name in recorded and m.supersedes(recorded[m.name])]


def has_new_labels(old: Result, new: Result) -> bool:
    """Whether the question has other alternatives now, or perhaps its first passages."""
    if old.key == new.key:
        return old.digests.get(ALTERNATIVES) != new.digests.get(ALTERNATIVES)
    return bool(new.ranks) and not (old.ranks or old.documents)


class Rescorer:
    """Brings baselines to one run's method and labels. It loads nothing until one needs that."""

    def __init__(
        self,
        project: Project,
        run: Run,
        dataset: Dataset | None = None,
        scoring: Scoring | None = None,
    ) -> None:
        self._project, self._run = project, run
        self._given_dataset, self._given_scoring = dataset, scoring

    @cached_property
    def _dataset(self) -> Dataset:
        with suppress(InputError):
            return self._given_dataset or load_dataset(self._project)
        return Dataset([], None, None)

    @cached_property
    def _scoring(self) -> Scoring:
        return self._given_scoring or load_scoring(self._project, saved=self._run.info.metrics)

    @cached_property
    def _now(self) -> dict[str, Result]:
        return {result.id: result for result in self._run.results}

    def __call__(self, baseline: Recording) -> Run:
        old, info = baseline.run, self._run.info
        gated = named_metrics(info, self._project.settings)
        # A judge costs money, so it grades again only where it may block.
        renewed = [m for m in superseded(old.info, info) if m in gated or not m.judge]
        rows = {row.id: row for row in old.results if row.id in self._now}
        relabelled = {id_ for id_, row in rows.items() if self._is_relabelled(row)}
        if not renewed and not relabelled:
            return old
        known = {metric.name: metric for metric in old.info.metrics}
        traces = self._traces(baseline) if rows else None
        if renewed and traces:
            renewed += [
                m for m in info.metrics if m.name in (*GUARDS, ANSWER_RATE) and m.name not in known
            ]
        known |= {metric.name: metric for metric in renewed}
        on_chunks = [m for m in info.metrics if m.needs == "passages" and known.get(m.name) == m]
        wanted = {
            id_: [*dict.fromkeys([*renewed, *(on_chunks if id_ in relabelled else ())])]
            for id_, row in rows.items()
            if id_ in relabelled or (renewed and row.key == self._now[id_].key)
        }
        again = self._scored(wanted, rows, traces)
        results = [
            self._renewed(row, again.get(row.id), wanted[row.id], renewed, traces is not None)
            if row.id in wanted
            else row
            for row in old.results
        ]
        labels = info.labels if renewed and traces else old.info.labels
        return Run(replace(old.info, metrics=tuple(known.values()), labels=labels), results)

    def _is_relabelled(self, row: Result) -> bool:
        if not has_new_labels(row, new := self._now[row.id]):
            return False
        if row.key == new.key:
            return True
        today = self._dataset.by_id.get(row.id)
        return bool(today and question_key(replace(today.case, required_passages=())) == row.key)

    @staticmethod
    def _traces(baseline: Recording) -> Callable[[Collection[str]], Iterator[Observation]] | None:
        # The gate needs only the baseline, so damaged traces don't stop it.
        with suppress(InputError):
            return baseline.stored.observations if baseline.stored else None
        return None

    def _scored(
        self,
        wanted: dict[str, list[Metric]],
        rows: dict[str, Result],
        traces: Callable[[Collection[str]], Iterator[Observation]] | None,
    ) -> dict[str, Result]:
        if not wanted:
            return {}
        names = {metric.name for metrics in wanted.values() for metric in metrics}
        if traces is None:
            placed = filter(None, (self._from_places(rows[id_]) for id_ in wanted))
            scoring = self._scoring.only(lambda m: m.name in names and m.needs == "passages")
            return {result.id: result for result in scoring.results(placed)}
        # The run's own grades stand for an answer that hasn't changed.
        same = {id_ for id_ in wanted if same_output(rows[id_], self._now[id_], OUTPUTS)}
        scored: dict[str, Result] = {}
        for ids, with_judges in ((same, False), (wanted.keys() - same, True)):
            scoring = self._scoring.only(lambda m: m.name in names)
            scoring = scoring if with_judges else dataclasses.replace(scoring, judges=())
            observations = map(self._seen_today, traces(ids)) if ids else ()
            scored |= {result.id: result for result in scoring.results(observations)}
        return scored

    def _seen_today(self, seen: Observation) -> Observation:
        """With today's passages. Its other labels stay, so that an edit to one is still seen."""
        question = seen.question
        if (today := self._dataset.by_id.get(question.case.id)) and not today.stale:
            case = replace(question.case, required_passages=today.case.required_passages)
            question = replace(today, case=case)
        return self._dataset.observe_again(seen, question)

    def _from_places(self, row: Result) -> Observation | None:
        today = self._dataset.by_id.get(row.id)
        if today is None or not row.places or row.trials:
            return None
        chunks = [chunk for chunk in chunks_from_places(self._dataset, row.places) if chunk]
        if len(chunks) < len(row.places):
            return None
        return self._dataset.observe(today, Trace(RetrievalTrace([Step("", chunks)])))

    def _renewed(
        self,
        row: Result,
        again: Result | None,
        metrics: Sequence[Metric],
        by_method: Sequence[Metric],
        is_whole: bool,
    ) -> Result:
        """`is_whole`: `again` is from the baseline's traces, and not only from its places."""
        now = self._now[row.id]
        if row.key != now.key and again is None and not same_output(row, now, ["chunks"]):
            return row
        scores, unscored, trials = dict(row.scores), dict(row.unscored), dict(row.trials)
        for metric in metrics:
            name, source = metric.name, again
            if again is None or not (name in again.scores or name in again.unscored):
                source = now if _stands_in(now, row, metric) else None
            if source and name in source.scores:
                is_lower = source.scores[name] < scores.get(name, 0) - TOLERANCE
                if is_lower and metric not in by_method and name == self._run.info.primary:
                    # An alternative that the baseline found was taken away, which is an edit.
                    return row
                scores[name] = source.scores[name]
                trials.pop(name, None)
                trials |= {name: source.trials[name]} if name in source.trials else {}
            elif name in scores and name in now.scores:
                del scores[name]
                unscored[name] = _BY_METHOD if metric in by_method else _BY_LABELS
        digests = {key: value for key, value in row.digests.items() if key != ALTERNATIVES}
        digests |= {key: now.digests[key] for key in (ALTERNATIVES,) if key in now.digests}
        origin = {k: v for k, v in row.origin.items() if k not in {m.name for m in by_method}}
        row = replace(row, scores=scores, unscored=unscored, trials=trials, origin=origin)
        if again and is_whole:
            row = replace(row, sizes=again.sizes | row.sizes, chunk_text=again.chunk_text)
            digests = again.digests | digests
        elif _has_same_size(row, now):
            digests |= {key: now.digests[key] for key in OUTPUTS if key in now.digests}
        shown = again or (
            now if same_output(replace(row, digests=digests), now, ["chunks"]) else row
        )
        return replace(
            row,
            key=now.key,
            digests=digests,
            ranks=shown.ranks,
            documents=now.documents,
            group=now.group if row.group is None or row.shares_passage else row.group,
        )


def _stands_in(now: Result, row: Result, metric: Metric) -> bool:
    """Whether the run returned what the baseline did, as far as this metric can tell."""
    if metric.needs != "passages":
        labels = [name for name in metric.reads if name not in OUTPUTS]
        return same_output(row, now, [*OUTPUTS, *labels])
    # The digest covers the chunks' text, and a lower score may come from their ids or offsets.
    is_lower = now.scores.get(metric.name, 0) < row.scores.get(metric.name, 0) - TOLERANCE
    is_same = same_output(row, now, ["chunks"]) or _has_same_size(row, now)
    return is_same and not (is_lower and row.ranks != now.ranks)


def _has_same_size(row: Result, now: Result) -> bool:
    """All that is known of the chunks of a baseline that has no digests."""
    return "chunks" not in row.digests and row.sizes.get("context", -1) == now.sizes.get("context")
