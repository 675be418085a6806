"""Drills: damages a stored run as pipelines really break, and puts it through the user's gate."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from random import Random
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from ragci.config.settings import GateSettings, Settings
from ragci.contract import Answer, Chunk, Step
from ragci.engine.dataset import Dataset
from ragci.engine.loading import load_dataset, load_scoring
from ragci.engine.project import Project
from ragci.engine.recordings import Recording, run_path
from ragci.errors import InputError
from ragci.gate.pairing import Pairing
from ragci.gate.parts import slices_of
from ragci.gate.records import Decision
from ragci.gate.verdict import decide
from ragci.metrics.catalog import full_name
from ragci.model.run import Metric, Result, Run
from ragci.model.run_file import StoredRun, read_run
from ragci.model.trace import Observation, Trace
from ragci.record import Record
from ragci.report.view import Block, Paragraph
from ragci.stats.resampling import TOLERANCE
from ragci.stats.rule import Verdict
from ragci.text.wording import some

Miss: TypeAlias = Literal["whole_documents", "no_text", "no_score_fell", "too_few", "too_small"]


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
    apply: Callable[[Observation], Trace]
    subject: str | None = None
    lost: Collection[str] = ()
    """The documents whose probes fail too."""


@dataclass(frozen=True)
class Drills:
    run: Run
    """Its metrics are the gated ones and spare ones, which a remedy may add to the gate."""
    observations: Sequence[Observation]
    """In the order of the run's results."""
    score: Callable[[Observation, Result, Trace], Result]
    """From a question's observation and result, its result with a damaged trace."""
    settings: Settings

    @cached_property
    def gated(self) -> list[Metric]:
        return [column.metric for column in Pairing(self.run, self.run, self.settings).columns]

    def all(self, with_remedies: bool) -> list[Drill]:
        return [self._drill(damage, with_remedies) for damage in self._damages()]

    def _drill(self, damage: _Damage, with_remedies: bool) -> Drill:
        results = [
            result
            if seen.trace.error or (trace := damage.apply(seen)) == seen.trace
            else self.score(seen, result, trace)
            for seen, result in zip(self.observations, self.run.results, strict=True)
        ]
        probes = tuple(
            replace(probe, id="", reached=False, missed=(probe.id,))
            if probe.reached and probe.doc_id in damage.lost
            else probe
            for probe in self.run.info.probes
        )
        damaged = Run(replace(self.run.info, probes=probes), results)
        decision = self._decide(damaged, self.settings.gate)
        caught = self._is_caught(decision)
        worse = sum(map(self._is_worse, self.run.results, results))
        drill = Drill(damage.name, decision.verdict, caught, damage.subject, worse)
        if caught or not with_remedies:
            return drill
        remedies = (
            override
            for override, gate in self._remedies(damage, decision)
            if self._is_caught(self._decide(damaged, gate))
        )
        return replace(drill, why_missed=self._why(drill, decision), override=next(remedies, None))

    def _is_worse(self, old: Result, new: Result) -> bool:
        return any(
            (old.scores[m.name] - new.scores[m.name]) * (-1 if m.lower_is_better else 1) > TOLERANCE
            for m in self.gated
            if m.name in old.scores and m.name in new.scores
        )

    def _decide(self, damaged: Run, gate: GateSettings) -> Decision:
        return decide(Pairing(self.run, damaged, replace(self.settings, gate=gate)))

    def _is_caught(self, decision: Decision) -> bool:
        """A finding that stops the undamaged run as well has caught nothing."""
        return any(f.is_red and f.kind not in self._red_anyway for f in decision.findings)

    @cached_property
    def _red_anyway(self) -> set[str]:
        return {f.kind for f in self._decide(self.run, self.settings.gate).findings if f.is_red}

    def _why(self, drill: Drill, decision: Decision) -> Miss:
        if drill.name == "cut_chunks" and any(m.needs == "passages" for m in self.gated):
            passages = [t.passage for seen in self.observations for t in seen.question.targets]
            if 2 * sum(passage.is_whole_document for passage in passages) > len(passages):
                return "whole_documents"
            if not any(result.sizes.get("context") for result in self.run.results):
                return "no_text"
        if not drill.worse:
            return "no_score_fell"
        return (
            "too_small" if 0 < _proven_drop(decision) < self.settings.gate.min_effect else "too_few"
        )

    def _remedies(self, damage: _Damage, decision: Decision) -> Iterator[tuple[str, GateSettings]]:
        gate = self.settings.gate
        if damage.name == "empty_slice" and damage.subject:
            slices = [*dict.fromkeys([*gate.slices, damage.subject.partition("=")[0]])]
            yield f"gate.slices=[{_listed(slices)}]", replace(gate, slices=slices)
        fell = {m.metric for m in decision.other_metrics if m.candidate < m.baseline}
        for metric in self.run.info.metrics:
            if metric.name in fell:
                names = [*gate.metrics, metric.name]
                yield f"gate.metrics=[{_listed(names)}]", replace(gate, metrics=names)
        if 0 < (smaller := math.floor(_proven_drop(decision) * 1000) / 1000) < gate.min_effect:
            yield f"gate.min_effect={smaller:g}", replace(gate, min_effect=smaller)

    def _damages(self) -> Iterator[_Damage]:
        rng = Random(self.settings.seed)
        found = [result for result in self.run.results if any(result.ranks)]
        documents = Counter(doc_id for result in found for doc_id in result.documents)
        documents = documents or Counter(p.doc_id for p in self.run.info.probes if p.reached)
        if (typical := _typical(documents)) is not None:
            lose = _on_chunks(partial(_without, {typical}))
            yield _Damage("lost_document", lose, typical, {typical})
            tenth = set(rng.sample(sorted(documents), math.ceil(len(documents) / 10)))
            yield _Damage("lost_documents", _on_chunks(partial(_without, tenth)), lost=tenth)
        if any(seen.match for seen in self.observations):
            yield _Damage("cut_chunks", _on_chunks(lambda _, chunks: list(map(_cut, chunks))))
            yield _Damage("shuffled_ranks", _on_chunks(lambda _, c: rng.sample(c, len(c))))
            yield _Damage("dropped_top_result", _on_chunks(lambda _, chunks: chunks[1:]))
            name, ids = self._slice(rng)
            emptied = _on_chunks(lambda seen, c: [] if seen.question.case.id in ids else c)
            yield _Damage("empty_slice", emptied, name)
        if answers := [seen.trace.answer for seen in self.observations if seen.trace.answer]:
            yield _Damage("swapped_answers", _on_answer(lambda _: rng.choice(answers)))
            yield _Damage("cut_answers", _on_answer(lambda a: replace(a, text=_start_of(a.text))))
            decline = Answer("I don't know.", declined=True)
            yield _Damage("declined_answers", _on_answer(lambda _: decline))

    def _slice(self, rng: Random) -> tuple[str | None, set[str]]:
        """A slice of the usual size, or a tenth of the questions where there are no strata."""
        results = self.run.results
        sizes = Counter(name for result in results for name in slices_of(result.strata))
        real = {name: size for name, size in sizes.items() if 1 < size < len(results)}
        wanted = set(self.settings.gate.slices)
        gated = {name: size for name, size in real.items() if {name, name.split("=")[0]} & wanted}
        if (name := _typical(gated or real)) is None:
            return None, {r.id for r in rng.sample(results, math.ceil(len(results) / 10))}
        return name, {result.id for result in results if name in slices_of(result.strata)}


def _listed(names: Sequence[str]) -> str:
    """The inside of a list in an override, where anything but a plain word needs quotes."""
    plain = re.compile(r"[A-Za-z_][\w@.-]*", re.ASCII).fullmatch
    return ",".join(name if plain(name) else f'"{name}"' for name in names)


def _proven_drop(decision: Decision) -> float:
    """The largest drop that only its size keeps from blocking."""
    proven = (c for c in decision.comparisons if c.gated and c.p_value <= decision.alpha)
    return max((-c.delta for c in proven if c.ci_high < 0), default=0.0)


def _typical(sizes: dict[str, int]) -> str | None:
    """The name whose size is the median."""
    return sorted(sizes, key=lambda name: (sizes[name], name))[len(sizes) // 2] if sizes else None


def _on_chunks(
    change: Callable[[Observation, list[Chunk]], list[Chunk]],
) -> Callable[[Observation], Trace]:
    def apply(seen: Observation) -> Trace:
        if (retrieval := seen.trace.retrieval) is None:
            return seen.trace
        steps = [Step(step.query, change(seen, step.chunks)) for step in retrieval.steps]
        return replace(seen.trace, retrieval=replace(retrieval, steps=steps))

    return apply


def _on_answer(change: Callable[[Answer], Answer]) -> Callable[[Observation], Trace]:
    return lambda seen: replace(seen.trace, answer=seen.trace.answer and change(seen.trace.answer))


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


_MOST_QUESTIONS = 5_000
_MOST_FOR_A_BASELINE = 2_000
_SPARE_METRICS = ("mrr", "recall", "coverage", "answer_recall")
"""Tried in this order, as additions to a gate that missed a drill."""


def drills_for_power(
    project: Project, primary: str, baseline: Recording | None
) -> tuple[list[Drill], list[str]]:
    """The drills, and notes on what they leave out."""
    stored = baseline.stored if baseline and project.settings.gate.run is None else None
    if stored is None and (path := project.root / run_path(project)).exists():
        stored = read_run(path)
    if stored is None and baseline and not baseline.run.results:
        # Probes need no traces.
        stored = StoredRun(baseline.run, lambda: iter(()))
    if stored is None:
        return [], ["Drills need a stored run. Make one with `ragci run`, then ask again."]
    gated, notes = _gated(project, primary, stored.run), []
    if judged := [m.name for m in stored.run.info.metrics if m.judge and m.name in gated]:
        notes.append(f"Drills call no model, so {', '.join(judged)} took no part in them.")
    if len(stored.run.results) > _MOST_QUESTIONS:
        notes.append(f"The drills used {_MOST_QUESTIONS:,} of the questions, chosen at random.")
    gated = [name for name in gated if name not in judged]
    if gated and all(m.needs == "answer" for m in stored.run.info.metrics if m.name in gated):
        notes.append(
            "A drill that damages chunks leaves the stored answers as they are. In a real run "
            "the answers may get worse too, and this gate may notice that."
        )
    if gated and (drills := _drills(project, stored, gated, None, with_remedies=True)):
        return drills, notes
    absent = f"Drills need a run that has {', '.join(gated)}. Make one with `ragci run`."
    return [], [absent] if gated else notes


def drills_for_baseline(
    project: Project, stored: StoredRun, dataset: Dataset | None
) -> list[Drill]:
    """None where they would be slow, or would need a judge or the user's code to be fair."""
    gated = _gated(project, stored.run.info.primary, stored.run)
    not_ours = {
        *project.settings.metrics.custom,
        *(m.name for m in stored.run.info.metrics if m.judge),
    }
    if len(stored.run.results) > _MOST_FOR_A_BASELINE or not_ours.intersection(gated):
        return []
    return _drills(project, stored, gated, dataset, with_remedies=False)


def _gated(project: Project, primary: str, run: Run) -> list[str]:
    others = [*(metric.name for metric in run.info.metrics), *project.settings.metrics.custom]
    return [primary, *(full_name(name, primary, others) for name in project.settings.gate.metrics)]


def _drills(
    project: Project,
    stored: StoredRun,
    gated: Sequence[str],
    dataset: Dataset | None,
    with_remedies: bool,
) -> list[Drill]:
    settings = project.settings
    has_references = any("reference_answer" in result.digests for result in stored.run.results)
    spare = (
        [*_SPARE_METRICS, *([] if has_references else ["word_support"])] if with_remedies else []
    )
    judged = {metric.name for metric in stored.run.info.metrics if metric.judge}
    limits = {name: value for name, value in settings.gate.limits.items() if name not in judged}
    metrics = replace(
        settings.metrics,
        primary=gated[0],
        names=[*gated, *spare],
        custom={
            name: node
            for name, node in settings.metrics.custom.items()
            if name in (*gated, *limits)
        },
    )
    gate = replace(settings.gate, baseline_ref=None, limits=limits)
    alone = replace(settings, judge={}, metrics=metrics, gate=replace(gate, metrics=[]))
    scoring = load_scoring(
        dataclasses.replace(project, settings=alone, primary_is_default=False),
        saved=stored.run.info.metrics,
    )
    ids = [result.id for result in stored.run.results]
    chosen = Random(settings.seed).sample(ids, min(len(ids), _MOST_QUESTIONS))
    seen = list(stored.observations(set(chosen)))
    if dataset is None:
        # A saved run carries its own questions, so it needs no golden set or corpus.
        with suppress(InputError):
            dataset = load_dataset(project)
    today = dataset or Dataset([each.question for each in seen], None, None)
    observations = [
        today.observe(question, each.trace)
        for each in seen
        if (question := today.by_id.get(each.question.case.id))
        and question.key == each.question.key
    ]

    def score(before: Observation, old: Result, trace: Trace) -> Result:
        # Today's question, since the stored one may lack some of a passage's places.
        damaged = today.observe(today.by_id[old.id], trace)
        part = on_answers if trace.retrieval == before.trace.retrieval else on_chunks
        new, scored = next(part.results([damaged])), {metric.name for metric in part.metrics}
        kept = {name: value for name, value in old.scores.items() if name not in scored}
        return replace(new, scores=kept | new.scores)

    on_answers = scoring.only(lambda metric: metric.needs != "passages")
    on_chunks = scoring.only(lambda metric: metric.needs != "answer" or "chunks" in metric.reads)
    results = list(scoring.results(observations))
    scored = [name for name in gated if any(name in r.scores for r in results)]
    if not scored and not stored.run.info.probes:
        return []
    primary = (scored or gated)[0]
    run = Run(replace(stored.run.info, primary=primary, metrics=scoring.metrics), results)
    gate = replace(gate, metrics=[name for name in gate.metrics if name not in judged])
    return Drills(run, observations, score, replace(settings, gate=gate)).all(with_remedies)


DAMAGE = {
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


def missed_drills(drills: Sequence[Drill]) -> list[Block]:
    """One line, for `ragci baseline`."""
    if not (missed := [DAMAGE[drill.name] for drill in drills if not drill.caught]):
        return []
    text = f"This gate missed {len(missed)} of {len(drills)} drills ({some(missed, 3)})"
    return [Paragraph(f"{text}: see `ragci power`.", "warning")]
