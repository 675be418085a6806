"""Drills: damages a stored run as pipelines really break, and puts it through the user's gate."""

import dataclasses
import math
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from msgspec.structs import replace

from ragci.contract import Answer, Chunk, Step
from ragci.engine.dataset import Dataset
from ragci.engine.loading import load_dataset, load_scoring
from ragci.engine.project import Project
from ragci.engine.recordings import Recording
from ragci.errors import InputError
from ragci.gate.finding import Finding
from ragci.gate.pairing import Pairing
from ragci.gate.parts import slices_of
from ragci.gate.verdict import findings_of, verdict_of
from ragci.metrics.catalog import full_name
from ragci.model.run import Run
from ragci.model.run_file import StoredRun
from ragci.model.trace import Observation, Trace
from ragci.record import Record
from ragci.report.view import Block, Paragraph, Table
from ragci.stats.resampling import TOLERANCE
from ragci.stats.rule import Verdict
from ragci.text.commands import override
from ragci.text.wording import aside, some

Miss: TypeAlias = Literal["whole_documents", "no_text", "no_score_fell", "too_few", "too_small"]
_MOST_QUESTIONS, _MOST_FOR_A_BASELINE = 5_000, 2_000
_SPARE_METRICS = ("mrr", "recall", "coverage", "answer_recall")
"""Tried in this order, as additions to a gate that missed a drill."""
_IN_WORDS = {
    "lost_document": "one document is lost",
    "lost_documents": "a tenth of the documents are lost",
    "cut_chunks": "chunks are cut short",
    "shuffled_ranks": "ranks are shuffled",
    "dropped_top_result": "the top result is dropped",
    "empty_slice": "one slice gets nothing",
    "swapped_answers": "answers are swapped",
    "cut_answers": "answers are cut short",
    "declined_answers": "every question is declined",
}


class Drill(Record, frozen=True):
    name: str
    verdict: Verdict
    """What the gate says of the damaged run."""
    caught: bool
    subject: str | None
    """The document or the slice that was damaged."""
    worse: int
    """Questions that got worse on a gated metric."""
    why_missed: Miss | None = None
    override: str | None = None
    """A setting with which the gate was seen to catch it."""


class _Damage(NamedTuple):
    name: str
    chunks: Callable[[Observation, list[Chunk]], list[Chunk]] | None = None
    answer: Callable[[Answer], Answer] | None = None
    subject: str | None = None
    lost: Collection[str] = ()
    """The documents whose probes fail too."""

    def apply(self, seen: Observation) -> Trace:
        trace = seen.trace
        if self.chunks and trace.retrieval and not trace.error:
            steps = [Step(s.query, self.chunks(seen, s.chunks)) for s in trace.retrieval.steps]
            return replace(trace, retrieval=replace(trace.retrieval, steps=steps))
        if self.answer and trace.answer and not trace.error:
            return replace(trace, answer=self.answer(trace.answer))
        return trace


def drills_for_power(
    project: Project, primary: str, baseline: Recording | None, latest: StoredRun | None
) -> tuple[list[Drill], list[str]]:
    """The drills, and notes on what they leave out."""
    stored = (baseline.stored if baseline and not project.settings.gate.run else None) or latest
    if stored is None and baseline and not baseline.run.results:
        # Probes need no traces.
        stored = StoredRun(baseline.run, lambda: iter(()))
    if stored is None:
        return [], ["Drills need a stored run. Make one with `ragci run`, then ask again."]
    gated, judged = _gated(project, primary, stored.run)
    notes = []
    if judged:
        notes.append(f"Drills call no model, so {', '.join(judged)} took no part in them.")
    if not gated:
        return [], notes
    if len(stored.run.results) > _MOST_QUESTIONS:
        notes.append(f"The drills used {_MOST_QUESTIONS:,} of the questions, chosen at random.")
    if all(metric.needs == "answer" for metric in stored.run.info.metrics if metric.name in gated):
        notes.append(
            "A drill that damages chunks leaves the stored answers as they are. In a real run "
            "the answers may get worse too, and this gate may notice that."
        )
    dataset = None
    # A saved run carries its own questions, so it needs no golden set or corpus.
    with suppress(InputError):
        dataset = load_dataset(project)
    has_references = any("reference_answer" in result.digests for result in stored.run.results)
    spare = _SPARE_METRICS if has_references else (*_SPARE_METRICS, "word_support")
    if drills := _Drills(project, stored, dataset, gated, spare).conduct():
        return drills, notes
    return [], [f"Drills need a run that has {', '.join(gated)}. Make one with `ragci run`."]


def missed_drills(project: Project, stored: StoredRun, dataset: Dataset | None) -> Iterator[Block]:
    """One line for `ragci baseline`, unless that is slow, or takes a judge or the user's code."""
    gated, judged = _gated(project, stored.run.info.primary, stored.run)
    is_custom = any(name in project.settings.metrics.custom for name in gated)
    if judged or is_custom or len(stored.run.results) > _MOST_FOR_A_BASELINE:
        return
    drills = _Drills(project, stored, dataset, gated, spare=()).conduct()
    if missed := [_IN_WORDS[drill.name] for drill in drills if not drill.caught]:
        text = f"This gate missed {len(missed)} of {len(drills)} drills ({some(missed, 3)})"
        yield Paragraph(f"{text}: see `ragci power`.", "warning")


def drill_table(drills: Sequence[Drill]) -> Iterator[Block]:
    rows = [
        [
            _in_words(drill),
            "caught" if drill.caught else "missed",
            f"{drill.worse:,}",
            _advice(drill),
        ]
        for drill in drills
    ]
    if rows:
        caught = sum(drill.caught for drill in drills)
        title = f"Drills: your gate catches {caught} of {len(rows)} kinds of damage"
        yield Table(title, ["if", "the gate", "worse", "what would catch it"], rows, (2,))


def _in_words(drill: Drill) -> str:
    if drill.name == "empty_slice" and drill.subject is None:
        return "a tenth of the questions get nothing"
    return _IN_WORDS[drill.name] + aside(drill.subject or "")


def _advice(drill: Drill) -> str:
    setting = shlex.quote(drill.override) if drill.override else ""
    match drill.why_missed:
        case "whole_documents":
            advice = "Your labels are whole pages, so a cut chunk still counts: add passages"
            return f"{advice}, or set {setting}" if setting else advice
        case _ if setting:
            return f"Set {setting}"
        case "no_text":
            return "The chunks have no text or offsets to check: return each chunk's text"
        case "too_small":
            return "The drop is real, but under gate.min_effect: lower that"
        case "too_few":
            where = " on each document" if drill.name.startswith("lost_") else ""
            return f"Too few independent questions got worse to prove it: add questions{where}"
        case "no_score_fell" if drill.name.endswith("_answers"):
            return "No gated metric noticed: add reference answers, and gate on an answer metric"
        case "no_score_fell":
            return "No gated metric noticed: add a retrieval metric to gate.metrics, or questions"
    return ""


def _gated(project: Project, primary: str, run: Run) -> tuple[list[str], list[str]]:
    """The gated metrics that need no judge, and those that do."""
    others = [*(metric.name for metric in run.info.metrics), *project.settings.metrics.custom]
    names = [primary, *(full_name(name, primary, others) for name in project.settings.gate.metrics)]
    judged = [metric.name for metric in run.info.metrics if metric.judge and metric.name in names]
    return [name for name in names if name not in judged], judged


class _Drills:
    """Scores the run again, on the `gated` metrics and on `spare` ones that a remedy may add."""

    def __init__(
        self,
        project: Project,
        stored: StoredRun,
        dataset: Dataset | None,
        gated: list[str],
        spare: Sequence[str],
    ) -> None:
        settings, info = project.settings, stored.run.info
        judged = {metric.name for metric in info.metrics if metric.judge}
        limits = {name: value for name, value in settings.gate.limits.items() if name not in judged}
        custom = {n: node for n, node in settings.metrics.custom.items() if n in (*gated, *limits)}
        metrics = replace(settings.metrics, primary=gated[0], names=[*gated, *spare], custom=custom)
        gate = replace(settings.gate, baseline_ref=None, limits=limits, metrics=[])
        alone = replace(settings, judge={}, metrics=metrics, gate=gate)
        project = dataclasses.replace(project, settings=alone, primary_is_default=False)
        self._scoring = load_scoring(project, saved=info.metrics)
        self._wants_remedies = bool(spare)
        self._gated_judges = [name for name in settings.gate.metrics if name in judged]
        others = [name for name in settings.gate.metrics if name not in judged]
        self._settings = replace(settings, gate=replace(gate, metrics=others))
        ids = [result.id for result in stored.run.results]
        chosen = Random(settings.seed).sample(ids, min(len(ids), _MOST_QUESTIONS))
        saved = list(stored.observations(set(chosen)))
        # Today's questions, since the stored ones may lack some of a passage's places.
        self._dataset = dataset or Dataset([seen.question for seen in saved], None, None)
        self._observations = [
            self._dataset.observe(question, seen.trace)
            for seen in saved
            if (question := self._dataset.by_id.get(seen.question.case.id))
            and question.key == seen.question.key
        ]
        results = list(self._scoring.results(self._observations))
        self._scored = [name for name in gated if any(name in r.scores for r in results)]
        info = replace(info, primary=(self._scored or gated)[0], metrics=self._scoring.metrics)
        self._run = Run(info, results)

    def conduct(self) -> list[Drill]:
        if not (self._scored or self._run.info.probes):
            return []
        # A finding that stops the undamaged run as well has caught nothing.
        undamaged = findings_of(self._pairing(self._run))
        red_anyway = {finding.kind for finding in undamaged if finding.is_red}
        return [self._drill(damage, red_anyway) for damage in self._damages()]

    def _drill(self, damage: _Damage, red_anyway: set[str]) -> Drill:
        def is_caught(findings: list[Finding]) -> bool:
            return any(finding.is_red and finding.kind not in red_anyway for finding in findings)

        pairing = self._pairing(self._damaged(damage))
        findings = findings_of(pairing)
        verdict = verdict_of(findings)
        worse = np.any([column.gains < -TOLERANCE for column in pairing.columns], axis=0)
        drill = Drill(damage.name, verdict, is_caught(findings), damage.subject, int(worse.sum()))
        if drill.caught or not self._wants_remedies:
            return drill
        drill = replace(drill, why_missed=self._why_missed(drill, pairing))
        for key, value in self._remedies(damage, pairing):
            if is_caught(findings_of(self._pairing(pairing.run, **{key: value}))):
                if key == "metrics":
                    # The setting replaces the whole list, so the gated judges must stay in it.
                    value = [*self._gated_judges, *value]
                return replace(drill, override=override(f"gate.{key}", value))
        return drill

    def _damaged(self, damage: _Damage) -> Run:
        # Only the metrics that read what is damaged are scored again.
        if damage.answer:
            scoring = self._scoring.only(lambda metric: metric.needs != "passages")
        else:
            scoring = self._scoring.only(lambda m: m.needs != "answer" or "chunks" in m.reads)
        names = {metric.name for metric in scoring.metrics}
        results = list(self._run.results)
        for at, seen in enumerate(self._observations):
            if (trace := damage.apply(seen)) != seen.trace:
                old = results[at]
                damaged = self._dataset.observe(self._dataset.by_id[old.id], trace)
                new = next(scoring.results([damaged]))
                kept = {name: score for name, score in old.scores.items() if name not in names}
                results[at] = replace(new, scores=kept | new.scores)
        probes = tuple(
            replace(probe, id="", reached=False, missed=(probe.id,))
            if probe.reached and probe.doc_id in damage.lost
            else probe
            for probe in self._run.info.probes
        )
        return Run(replace(self._run.info, probes=probes), results)

    def _pairing(self, run: Run, **gate_keys: Any) -> Pairing:
        gate = replace(self._settings.gate, **gate_keys)
        return Pairing(self._run, run, replace(self._settings, gate=gate))

    def _why_missed(self, drill: Drill, pairing: Pairing) -> Miss:
        on_passages = any(column.metric.needs == "passages" for column in pairing.columns)
        if drill.name == "cut_chunks" and on_passages:
            passages = [t.passage for seen in self._observations for t in seen.question.targets]
            if 2 * sum(passage.is_whole_document for passage in passages) > len(passages):
                return "whole_documents"
            if not any(result.sizes.get("context") for result in self._run.results):
                return "no_text"
        if not drill.worse:
            return "no_score_fell"
        return "too_small" if _small_drop(pairing) else "too_few"

    def _remedies(self, damage: _Damage, pairing: Pairing) -> Iterator[tuple[str, Any]]:
        """Keys of `gate`, each with a value to try."""
        gate, gated = self._settings.gate, [column.metric for column in pairing.columns]
        if damage.name == "empty_slice" and damage.subject:
            yield "slices", [*dict.fromkeys([*gate.slices, damage.subject.partition("=")[0]])]
        for metric in self._run.info.metrics:
            before, after = pairing.scores(metric.name)
            if metric not in gated and np.nansum(after - before) < 0:
                yield "metrics", [*gate.metrics, metric.name]
        if drop := _small_drop(pairing):
            yield "min_effect", drop

    def _damages(self) -> Iterator[_Damage]:
        rng, run = Random(self._settings.seed), self._run
        documents = Counter(doc_id for r in run.results if any(r.ranks) for doc_id in r.documents)
        documents = documents or Counter(p.doc_id for p in run.info.probes if p.reached)
        if documents:
            one = _typical(documents)
            tenth = set(rng.sample(sorted(documents), math.ceil(len(documents) / 10)))
            yield _Damage("lost_document", partial(_without, {one}), subject=one, lost={one})
            yield _Damage("lost_documents", partial(_without, tenth), lost=tenth)
        if any(seen.match for seen in self._observations):
            yield _Damage("cut_chunks", lambda _, chunks: [*map(_cut, chunks)])
            yield _Damage("shuffled_ranks", lambda _, chunks: rng.sample(chunks, len(chunks)))
            yield _Damage("dropped_top_result", lambda _, chunks: chunks[1:])
            yield self._empty_slice(rng)
        if answers := [seen.trace.answer for seen in self._observations if seen.trace.answer]:
            decline = Answer("I don't know.", declined=True)
            yield _Damage("swapped_answers", answer=lambda _: rng.choice(answers))
            yield _Damage("cut_answers", answer=lambda old: replace(old, text=_start_of(old.text)))
            yield _Damage("declined_answers", answer=lambda _: decline)

    def _empty_slice(self, rng: Random) -> _Damage:
        """A slice of the usual size, or a tenth of the questions where there are no strata."""
        results, wanted = self._run.results, set(self._settings.gate.slices)
        sizes = Counter(name for result in results for name in slices_of(result.strata))
        real = {name: size for name, size in sizes.items() if 1 < size < len(results)}
        gated = {name: size for name, size in real.items() if {name, name.split("=")[0]} & wanted}
        name = _typical(gated or real) if real else None
        members = [result for result in results if name in slices_of(result.strata)]
        ids = {result.id for result in members or rng.sample(results, math.ceil(len(results) / 10))}

        def emptied(seen: Observation, chunks: list[Chunk]) -> list[Chunk]:
            return [] if seen.question.case.id in ids else chunks

        return _Damage("empty_slice", emptied, subject=name)


def _small_drop(pairing: Pairing) -> float:
    """The largest drop that only its size keeps from blocking, rounded down; or 0."""
    proven = (c for c in pairing.comparisons if c.gated and c.p_value <= pairing.rule.alpha)
    drop = max((-c.delta for c in proven if c.ci_high < 0), default=0.0)
    return math.floor(drop * 1000) / 1000 if drop < pairing.rule.min_effect else 0


def _typical(sizes: dict[str, int]) -> str:
    """The name whose size is the median."""
    return sorted(sizes, key=lambda name: (sizes[name], name))[len(sizes) // 2]


def _without(lost: Collection[str], seen: Observation, chunks: list[Chunk]) -> list[Chunk]:
    """A chunk with no doc_id is known to be from a lost document by the passage that it holds."""
    gone = []
    if seen.match and seen.trace.retrieval and any(chunk.doc_id is None for chunk in chunks):
        ranked, targets = seen.trace.retrieval.all_chunks, seen.question.targets
        gone = [ranked[p.rank - 1] for p in seen.match.pieces if targets[p.target].doc_id in lost]
    return [chunk for chunk in chunks if chunk.doc_id not in lost and chunk not in gone]


def _start_of(text: str) -> str:
    return text[: math.ceil(len(text) / 4)]


def _cut(chunk: Chunk) -> Chunk:
    start, end = chunk.char_start, chunk.char_end
    if start is not None and end is not None:
        end = start + math.ceil((end - start) / 4)
    return replace(chunk, text=_start_of(chunk.text), char_end=end)
