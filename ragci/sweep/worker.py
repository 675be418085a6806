"""Runs a sweep's jobs, in the process that planned them or in any other."""

import dataclasses
import secrets
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import accumulate

from msgspec.structs import replace

from ragci.adapters.pipeline import Pipeline, constructor
from ragci.config.settings import Settings
from ragci.engine.dataset import Dataset
from ragci.engine.evaluator import Configuration, Evaluator
from ragci.engine.indexes import IndexCache
from ragci.engine.journal import Journal
from ragci.engine.loading import load_dataset, load_pipeline, load_scoring
from ragci.engine.project import Project
from ragci.engine.provenance import file_digest, named_files
from ragci.engine.scoring import Scoring
from ragci.errors import AdapterError, InputError, UntrustworthyError
from ragci.io.files import STATE_DIR
from ragci.io.secrets import redact
from ragci.metrics.answers import ANSWER_METRICS, ANSWER_RATE
from ragci.metrics.catalog import parse_cut
from ragci.metrics.usage import AMOUNTS
from ragci.model.run import Metric, Result
from ragci.model.trace import Observation
from ragci.record import fingerprint
from ragci.sweep.records import Fault, Job, JobResult, Point, RankedChunks, TrialScore, Variant

SWEEPING = STATE_DIR / "sweeping"
_DECLINED = "It declined answerable questions, and a sweep scores those as 0."


class TrialLog:
    """Scores by variant and question, shared between a sweep's processes through a journal."""

    def __init__(self, journal: Journal[tuple[str, str, TrialScore]]) -> None:
        self.journal = journal
        self.trials: dict[str, dict[str, TrialScore]] = defaultdict(dict)

    def catch_up(self) -> None:
        for variant, question, trial in self.journal.unread():
            self.trials[variant].setdefault(question, trial)

    def add(self, variant: str, trials: Mapping[str, TrialScore]) -> None:
        for question, trial in trials.items():
            is_new = self.trials[variant].setdefault(question, trial) is trial
            # A failure isn't written, so a resumed sweep tries that question again.
            if is_new and trial.unscored is None:
                self.journal.append((variant, question, trial))


class Worker:
    """Loads and evaluates variants. `compose` gives the settings with a point applied."""

    def __init__(self, project: Project, compose: Callable[[Point], Settings]) -> None:
        settings = project.settings
        lean = replace(
            settings,
            metrics=replace(settings.metrics, names=list(AMOUNTS)),
            gate=replace(settings.gate, metrics=[]),
        )
        self.project, self._compose = dataclasses.replace(project, settings=lean), compose
        self.name = secrets.token_hex(6)
        self.indexes = IndexCache(settings.sweep.cache_indexes, settings.sweep.cache_gb)
        self._evaluator = Evaluator(settings.runner, self.indexes)
        self._configurations: dict[str, Configuration] = {}
        self._pipelines: dict[str, Pipeline] = {}
        self._datasets: dict[str, Dataset] = {}
        self._inputs: dict[Configuration, str] = {}
        self._log: TrialLog | None = None
        self._scoring: Scoring | None = None

    def configuration(self, point: Point) -> Configuration:
        if (name := repr(point)) not in self._configurations:
            own = self._compose(point) if point else self.project.settings
            settings = replace(
                self.project.settings, adapter=own.adapter, corpus=own.corpus, llm=own.llm
            )
            self._configurations[name] = self._load(
                dataclasses.replace(self.project, settings=settings)
            )
        return self._configurations[name]

    def variant(self, point: Point, listed: bool = False) -> Variant:
        own = self.configuration(point)
        key = fingerprint(own.key, listed)
        return Variant(point, key, own.index_key if own.builds else key, self._inputs[own], listed)

    def log(self, signature: str) -> TrialLog:
        if self._log is None:
            folder = self.project.root / SWEEPING
            self._log = TrialLog(Journal(folder, signature, tuple[str, str, TrialScore]))
            self.project.cleanup.callback(self._log.journal.close)
        return self._log

    def run(self, job: Job) -> JobResult:
        log, evaluator, builds = self.log(job.journal), self._evaluator, self.indexes.builds
        started, building = time.perf_counter(), self.indexes.seconds
        log.catch_up()
        self.indexes.keep(set(job.wanted_indexes))
        evaluator.spent, evaluator.max_cost = 0.0, job.max_cost
        faults: dict[str, Fault] = {}
        warnings: dict[str, list[str]] = {}
        # What is built goes first, before another build takes its place.
        variants = sorted(job.variants, key=lambda v: (v.index not in self.indexes, v.index))
        todo = {v.key: [q for q in job.questions if q not in log.trials[v.key]] for v in variants}
        with self.project.console.progress(job.label, sum(map(len, todo.values()))) as advance:
            for variant in (variant for variant in variants if todo[variant.key]):
                own = self._as_planned(variant)
                try:
                    evaluator.index(own)
                except (InputError, AdapterError) as error:
                    faults[variant.key] = fault_of(error)
                    continue
                questions = [own.dataset.by_id[id_] for id_ in todo[variant.key]]
                declined = False
                for seen, result in evaluator.evaluate(own, questions):
                    declined |= result.scores.get(ANSWER_RATE, 1) < 1
                    log.add(variant.key, {result.id: _trial_score(result, seen, own, variant)})
                    advance()
                try:
                    zeroed = declined and _counts_declines(own.scoring.metrics[0])
                    warnings[variant.key] = [*evaluator.warnings(own), *[_DECLINED] * zeroed]
                except InputError as error:
                    faults[variant.key] = fault_of(error)
        scored = {
            key: {q: t[q] for q in job.questions if q in t}
            for key in todo
            for t in [log.trials[key]]
        }
        builds, building = self.indexes.builds - builds, self.indexes.seconds - building
        asking = time.perf_counter() - started - building
        return JobResult(scored, faults, warnings, builds, self.name, building, asking)

    def _load(self, project: Project) -> Configuration:
        """Variants share their pipeline, their dataset and their scorers where they can."""
        settings = project.settings
        if (
            built_from := fingerprint(constructor(settings.adapter), settings.llm)
        ) not in self._pipelines:
            self._pipelines[built_from] = load_pipeline(project)
        if (corpus := fingerprint(settings.corpus)) not in self._datasets:
            self._datasets[corpus] = load_dataset(project)
        pipeline, dataset = self._pipelines[built_from], self._datasets[corpus]
        if self._scoring is None:
            self._scoring = _deciding(
                load_scoring(self.project, dataset.has_passages and pipeline.can_retrieve)
            )
        loaded = Configuration(project, pipeline, dataset, self._scoring)
        files = map(file_digest, named_files(project.root, constructor(settings.adapter)))
        self._inputs[loaded] = fingerprint(dataset.fingerprints, list(files))
        return loaded

    def _as_planned(self, variant: Variant) -> Configuration:
        if self._inputs[own := self.configuration(variant.point)] != variant.inputs:
            raise UntrustworthyError(
                f"A worker on {socket.gethostname()} sees another golden set, corpus or adapter "
                f"file in {self.project.root.folder} than the sweep began with."
            )
        return own


def fault_of(error: InputError | AdapterError) -> Fault:
    """A traceback is cut down to its first and last line."""
    first, *rest = redact(str(error)).splitlines() or [""]
    if isinstance(error, InputError):
        return Fault("invalid", " ".join([first, *rest]))
    return Fault("failed", " ".join([first, *rest[-1:]]))


def _deciding(scoring: Scoring) -> Scoring:
    """Only the primary metric and the amounts, so that no judge is paid for that doesn't decide."""
    wanted = {scoring.primary, ANSWER_RATE, *AMOUNTS}
    return scoring.only(lambda metric: metric.name in wanted)


def _counts_declines(metric: Metric) -> bool:
    """Whether a wrong decline must be set to 0, since it could win on this metric."""
    own = ANSWER_METRICS.get(metric.name)
    is_safe = own is not None and own.reads == metric.reads and metric.name != "checks"
    return metric.needs == "answer" and not metric.lower_is_better and not is_safe


def _trial_score(
    result: Result, seen: Observation, own: Configuration, variant: Variant
) -> TrialScore:
    scores, primary, scan = result.scores, own.scoring.primary, own.dataset.scan
    context_chars, cut = scores.get("context_chars"), parse_cut(primary)
    chunks = listing = None
    if cut and cut.in_chars and seen.match and context_chars is not None:
        starts = [0, *accumulate(seen.match.chunk_chars)][:-1]
        context_chars, chunks = min(context_chars, cut.size), sum(at < cut.size for at in starts)
    if variant.listed and seen.match and seen.trace.retrieval and scan:
        ranked = seen.trace.retrieval.all_chunks
        distractors = [c.doc_id is not None and c.doc_id not in scan.texts for c in ranked]
        listing = RankedChunks(seen.match, [chunk.score for chunk in ranked], distractors)
    latency, cost = scores.get("latency_ms"), scores.get("cost_usd")
    score, unscored = scores.get(primary), result.unscored.get(primary)
    if score and _counts_declines(own.scoring.metrics[0]):
        score *= scores.get(ANSWER_RATE, 1)
    return TrialScore(score, unscored, latency, context_chars, cost, chunks, listing)
