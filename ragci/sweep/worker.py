"""Loads a sweep's configurations and asks them questions, in whichever process runs a job."""

import dataclasses
import secrets
import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from msgspec.structs import replace

from ragci.adapters.pipeline import Pipeline, constructor
from ragci.engine.dataset import Dataset
from ragci.engine.evaluator import Configuration, Evaluator, IndexCache
from ragci.engine.journal import Journal
from ragci.engine.loading import load_dataset, load_pipeline, load_scoring
from ragci.engine.project import Project
from ragci.engine.provenance import file_digest, named_files
from ragci.engine.scoring import Scoring
from ragci.errors import AdapterError, InputError, UntrustworthyError
from ragci.io.files import STATE_DIR
from ragci.io.secrets import redact
from ragci.metrics.answers import ANSWER_METRICS, ANSWER_RATE
from ragci.metrics.catalog import full_name, parse_cut
from ragci.model.run import Metric, Result
from ragci.model.trace import Observation
from ragci.record import fingerprint
from ragci.sweep.records import (
    COSTS,
    Fault,
    Job,
    JobResult,
    Point,
    RankedChunks,
    TrialScore,
    Variant,
)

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
    """Loads and evaluates variants."""

    def __init__(self, project: Project) -> None:
        settings = project.settings
        lean = replace(settings, metrics=replace(settings.metrics, names=list(COSTS)))
        self.project = dataclasses.replace(project, settings=lean)
        self.name = secrets.token_hex(6)
        self.indexes = IndexCache(settings.sweep.cache_indexes, settings.sweep.cache_gb)
        self.gated: list[Metric] = []
        """Those of the gate's metrics that the sweep measures, the primary first."""
        self.unmeasured: list[str] = []
        """The others, which would cost answers or a judge that the primary doesn't need."""
        self._evaluator = Evaluator(settings.runner, self.indexes)
        self._configurations: dict[str, Configuration] = {}
        self._pipelines: dict[str, Pipeline] = {}
        self._datasets: dict[str, Dataset] = {}
        self._inputs: dict[Configuration, str] = {}
        self._log: TrialLog | None = None
        self._scoring: Scoring | None = None

    def configuration(self, point: Point) -> Configuration:
        if (name := repr(point)) not in self._configurations:
            self._configurations[name] = self._load(point)
        return self._configurations[name]

    def variant(self, point: Point, listed: bool = False) -> Variant:
        configuration = self.configuration(point)
        key = fingerprint(configuration.key, listed)
        index = configuration.index_key if configuration.builds else key
        return Variant(point, key, index, self._inputs[configuration], listed)

    def log(self, signature: str) -> TrialLog:
        if self._log is None:
            folder = self.project.root / SWEEPING
            self._log = TrialLog(Journal(folder, signature, tuple[str, str, TrialScore]))
            self.project.cleanup.callback(self._log.journal.close)
        return self._log

    def run(self, job: Job) -> JobResult:
        started, builds, building = time.perf_counter(), self.indexes.builds, self.indexes.seconds
        log = self.log(job.journal) if job.journal else None
        if log:
            log.catch_up()
        if self.indexes.evicted:
            self.indexes.keep(set(job.wanted_indexes))
        self._evaluator.spent, self._evaluator.max_cost = 0.0, job.max_cost
        found = JobResult(worker=self.name)
        for variant in job.variants:
            known = log.trials[variant.key] if log else {}
            found.trials[variant.key] = {id_: known[id_] for id_ in job.questions if id_ in known}
        total = sum(len(job.questions) - len(trials) for trials in found.trials.values())
        # What is built goes first, before another build takes its place.
        variants = sorted(job.variants, key=lambda v: (v.index not in self.indexes, v.index))
        with self.project.console.progress(job.label, total) as advance:
            for variant in variants:
                for id_, trial in self._ask(variant, job.questions, found):
                    found.trials[variant.key][id_] = trial
                    if log:
                        log.add(variant.key, {id_: trial})
                    advance()
        building = self.indexes.seconds - building
        return replace(
            found,
            index_builds=self.indexes.builds - builds,
            build_seconds=building,
            asking_seconds=time.perf_counter() - started - building,
        )

    def _ask(
        self, variant: Variant, ids: list[str], found: JobResult
    ) -> Iterator[tuple[str, TrialScore]]:
        """The questions that `found` lacks. The variant's fault or warnings are added to it."""
        if not (ids := [id_ for id_ in ids if id_ not in found.trials[variant.key]]):
            return
        configuration = self.configuration(variant.point)
        if self._inputs[configuration] != variant.inputs:
            raise UntrustworthyError(
                f"A worker on {socket.gethostname()} sees another golden set, corpus or adapter "
                f"file in {self.project.root.folder} than the sweep began with."
            )
        try:
            self._evaluator.index(configuration)
        except (InputError, AdapterError) as error:
            found.faults[variant.key] = fault_of(error)
            return
        questions, declined = [configuration.dataset.by_id[id_] for id_ in ids], False
        for seen, result in self._evaluator.evaluate(configuration, questions):
            declined |= result.scores.get(ANSWER_RATE, 1) < 1
            yield result.id, self._trial_score(result, seen, configuration, variant.listed)
        try:
            found.warnings[variant.key] = warnings = self._evaluator.warnings(configuration)
        except InputError as error:
            found.faults[variant.key] = fault_of(error)
            return
        if declined and _counts_declines(self.gated[0]):
            warnings.append(_DECLINED)

    def _load(self, point: Point) -> Configuration:
        """Variants share their pipeline, their dataset and their scorers where they can."""
        swept = self.project.composer.checked(point).settings if point else self.project.settings
        settings = replace(
            self.project.settings, adapter=swept.adapter, corpus=swept.corpus, llm=swept.llm
        )
        project = dataclasses.replace(self.project, settings=settings)
        built_from = fingerprint(constructor(settings.adapter), settings.llm)
        if built_from not in self._pipelines:
            self._pipelines[built_from] = load_pipeline(project)
        if (corpus := fingerprint(settings.corpus)) not in self._datasets:
            self._datasets[corpus] = load_dataset(project)
        pipeline, dataset = self._pipelines[built_from], self._datasets[corpus]
        if self._scoring is None:
            self._scoring = self._lean_scoring(dataset.has_passages and pipeline.can_retrieve)
        if self.gated[0].needs == "passages" and not project.is_typed("runner.answers"):
            settings = replace(settings, runner=replace(settings.runner, answers=False))
            project = dataclasses.replace(project, settings=settings)
        loaded = Configuration(project, pipeline, dataset, self._scoring)
        files = map(file_digest, named_files(project.root, constructor(settings.adapter)))
        self._inputs[loaded] = fingerprint(dataset.fingerprints, list(files))
        return loaded

    def _lean_scoring(self, has_retrieval: bool) -> Scoring:
        """The primary metric, and what the gate reads besides as long as that costs nothing."""
        scoring, settings = load_scoring(self.project, has_retrieval), self.project.settings
        primary, names = scoring.metrics[0], [metric.name for metric in scoring.metrics]
        named = [primary.name, *settings.gate.metrics, *settings.gate.limits]
        gated = {full_name(name, primary.name, names) for name in named}

        def is_wanted(metric: Metric) -> bool:
            is_paid = metric.judge or (metric.needs == "answer" and primary.needs != "answer")
            is_unread = metric.name in settings.metrics.custom and metric.name not in gated
            return metric is primary or not (is_paid or is_unread)

        scoring = scoring.only(is_wanted)
        self.gated = [metric for metric in scoring.metrics if metric.name in gated]
        self.unmeasured = sorted(gated - {metric.name for metric in self.gated})
        return scoring

    def _trial_score(
        self, result: Result, seen: Observation, configuration: Configuration, listed: bool
    ) -> TrialScore:
        primary, scan = self.gated[0], configuration.dataset.scan
        score = result.scores.get(primary.name)
        if score and _counts_declines(primary):
            score *= result.scores.get(ANSWER_RATE, 1)
        costs = {name: result.scores[name] for name in COSTS if name in result.scores}
        cut, chunks, listing = parse_cut(primary.name), None, None
        if seen.match and seen.trace.retrieval:
            ranked = seen.trace.retrieval.all_chunks
            if cut and cut.in_chars and "context_chars" in costs:
                costs["context_chars"] = min(costs["context_chars"], cut.size)
                chunks = _chunks_read(primary, seen)
            if listed and scan:
                distractors = [c.doc_id is not None and c.doc_id not in scan.texts for c in ranked]
                listing = RankedChunks(seen.match, [chunk.score for chunk in ranked], distractors)
            if self.project.settings.runner.repeats == 1:
                # Two points that agree on all that the metrics read can't differ by luck.
                scores = [metric for metric in self.gated if not metric.lower_is_better]
                read = ranked[: max(_chunks_read(metric, seen) for metric in scores or [primary])]
                digest = fingerprint([chunk.identity() for chunk in read])[:8]
                result = replace(result, digests=result.digests | {"chunks": digest})
        return TrialScore(result, score, result.unscored.get(primary.name), costs, chunks, listing)


def fault_of(error: InputError | AdapterError) -> Fault:
    """A traceback is cut down to its first and last line."""
    first, *rest = redact(str(error)).splitlines() or [""]
    if isinstance(error, InputError):
        return Fault("invalid", " ".join([first, *rest]))
    return Fault("failed", " ".join([first, *rest[-1:]]))


def _counts_declines(metric: Metric) -> bool:
    """Whether a wrong decline must be set to 0, since it could win on this metric."""
    built_in = ANSWER_METRICS.get(metric.name)
    is_safe = built_in is not None and built_in.reads == metric.reads and metric.name != "checks"
    return metric.needs == "answer" and not metric.lower_is_better and not is_safe


def _chunks_read(metric: Metric, seen: Observation) -> int:
    """How many of the retrieved chunks the metric looks at."""
    sizes, cut = seen.match.chunk_chars if seen.match else (), parse_cut(metric.name)
    if cut is None:
        return len(sizes)
    if not cut.in_chars:
        return min(len(sizes), cut.size)
    return sum(start < cut.size for start in [0, *accumulate(sizes)][:-1])
