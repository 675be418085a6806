"""Loads a sweep's points and asks them questions, in whichever process runs a job."""

import dataclasses
import secrets
import socket
import time
from collections.abc import Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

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
from ragci.io.secrets import excerpt
from ragci.metrics.answers import ANSWER_METRICS, ANSWER_RATE
from ragci.metrics.catalog import full_name, parse_cut
from ragci.model.run import Metric, Result, Unscored
from ragci.model.trace import Match, Observation
from ragci.record import Record, SparseRecord, fingerprint
from ragci.sweep.records import COSTS, Point

SWEEPING = STATE_DIR / "sweeping"


@dataclasses.dataclass(frozen=True)
class Variant:
    """A point, ready to send to a worker. Two that must give the same scores are equal."""

    key: str
    point: Point = dataclasses.field(compare=False)
    index: str = dataclasses.field(compare=False)
    """Equal for two variants that can share an index."""
    inputs: str = dataclasses.field(compare=False)
    """A hash of the files that it reads, which a worker must see the same."""
    listed: bool = False
    """Whether its scores come with their ranked chunks."""


class RankedChunks(SparseRecord, frozen=True):
    """One question's ranked chunks, as far as extrapolation needs them."""

    match: Match
    scores: list[float | None]
    distractors: list[bool]
    """Whether each chunk is from a document that no question needs."""


class Trial(SparseRecord, frozen=True, gc=False):
    """How one variant did on one question."""

    result: Result
    """What the gate's checks read."""
    score: float | None = None
    """What the search ranks by: the primary metric, with a wrong decline as 0."""
    unscored: Unscored | None = None
    costs: dict[str, float] = {}
    """Those of COSTS that are known. Context stops at the metric's budget, which `chunks` fill."""
    listing: RankedChunks | None = None


class Fault(NamedTuple):
    status: Literal["failed", "invalid"]
    reason: str

    @classmethod
    def of(cls, error: InputError | AdapterError) -> "Fault":
        """A traceback is cut down to its first and last line."""
        first, *rest = str(error).splitlines() or [""]
        if isinstance(error, InputError):
            return cls("invalid", excerpt(" ".join([first, *rest]), 1000))
        return cls("failed", excerpt(" ".join([first, *rest[-1:]]), 1000))


class Job(Record, frozen=True):
    label: str
    questions: dict[Variant, list[str]]
    journal: str
    """The signature under which scores are written down."""
    max_cost: float | None = None
    home: str | None = None
    """The worker that has its indexes, and that alone may run it."""


class Reply(Record, frozen=True):
    worker: str
    trials: dict[Variant, dict[str, Trial]] = {}
    faults: dict[Variant, Fault] = {}
    warnings: dict[Variant, list[str]] = {}
    effort: dict[str, float] = {}
    """`builds`, and the seconds spent `building` and `asking`."""


class Worker:
    """Loads and evaluates variants, and keeps their indexes from one job to the next."""

    def __init__(self, project: Project) -> None:
        settings = project.settings
        lean = replace(settings, metrics=replace(settings.metrics, names=list(COSTS)))
        self.project = dataclasses.replace(project, settings=lean)
        self.name = secrets.token_hex(6)
        self.indexes = IndexCache(settings.sweep.cache_indexes, settings.sweep.cache_gb)
        self.last_job: Job | None = None
        self.gated: list[Metric] = []
        """Those of the gate's metrics that the sweep measures, the primary first."""
        self.unmeasured: list[str] = []
        """The others, which would cost answers or a judge that the primary doesn't need."""
        self._evaluator = Evaluator(settings.runner, self.indexes)
        self._loaded: dict[str, tuple[Configuration, str]] = {}
        self._pipelines: dict[str, Pipeline] = {}
        self._datasets: dict[str, Dataset] = {}
        self._scoring: Scoring | None = None
        self._journal: Journal[tuple[str, str, Trial]] | None = None

    def variant(self, point: Point, listed: bool = False) -> Variant:
        configuration, inputs = self._load(point)
        key = fingerprint(configuration.key, listed)
        index = configuration.index_key if configuration.builds else key
        return Variant(key, point, index, inputs, listed)

    def configuration(self, point: Point) -> Configuration:
        return self._load(point)[0]

    def journal(self, signature: str) -> Journal[tuple[str, str, Trial]]:
        """Its rows are a variant's key, a question's id and their trial."""
        if self._journal is None:
            self._journal = Journal(self.project.root / SWEEPING, signature, tuple[str, str, Trial])
            self.project.cleanup.callback(self._journal.close)
        return self._journal

    def run(self, job: Job) -> Reply:
        self.last_job = job
        indexes = self.indexes
        journal = self.journal(job.journal)
        reply = Reply(self.name)
        started, builds, seconds = time.perf_counter(), indexes.builds, indexes.seconds
        if indexes.evicted:
            # Room is short, so the indexes of points that are out of the race make way.
            indexes.keep({variant.index for variant in job.questions})
        self._evaluator.spent = 0.0
        self._evaluator.max_cost = job.max_cost
        total = sum(map(len, job.questions.values()))
        with self.project.console.progress(job.label, total) as advance:
            # What is built goes first, before another build takes its place.
            for variant in sorted(job.questions, key=lambda v: (v.index not in indexes, v.index)):
                for trial in self._ask(variant, job.questions[variant], reply):
                    reply.trials.setdefault(variant, {})[trial.result.id] = trial
                    # A failure isn't written, so a resumed sweep tries that question again.
                    if trial.unscored is None:
                        journal.append((variant.key, trial.result.id, trial))
                    advance()
        building = indexes.seconds - seconds
        asking = time.perf_counter() - started - building
        reply.effort.update(builds=indexes.builds - builds, building=building, asking=asking)
        return reply

    def _ask(self, variant: Variant, ids: list[str], reply: Reply) -> Iterator[Trial]:
        """The variant's fault or warnings are added to `reply`."""
        configuration, inputs = self._load(variant.point)
        if inputs != variant.inputs:
            raise UntrustworthyError(
                f"A worker on {socket.gethostname()} sees another golden set, corpus or adapter "
                f"file in {self.project.root.folder} than the sweep began with."
            )
        try:
            self._evaluator.index(configuration)
        except (InputError, AdapterError) as error:
            reply.faults[variant] = Fault.of(error)
            return
        questions = [configuration.dataset.by_id[id_] for id_ in ids]
        for seen, result in self._evaluator.evaluate(configuration, questions):
            yield self._trial(result, seen, configuration.dataset, variant.listed)
        try:
            reply.warnings[variant] = self._evaluator.warnings(configuration)
        except InputError as error:
            reply.faults[variant] = Fault.of(error)

    def _load(self, point: Point) -> tuple[Configuration, str]:
        """With a hash of its files. Points share a pipeline, a dataset and scorers if they can."""
        if repr(point) in self._loaded:
            return self._loaded[repr(point)]
        base = self.project.settings
        swept = self.project.composer.checked(point).settings if point else base
        settings = replace(base, adapter=swept.adapter, corpus=swept.corpus, llm=swept.llm)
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
        files = map(file_digest, named_files(project.root, constructor(settings.adapter)))
        inputs = fingerprint(dataset.fingerprints, list(files))
        self._loaded[repr(point)] = Configuration(project, pipeline, dataset, self._scoring), inputs
        return self._loaded[repr(point)]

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

    def _trial(self, result: Result, seen: Observation, dataset: Dataset, listed: bool) -> Trial:
        primary = self.gated[0]
        score = result.scores.get(primary.name)
        if score and zeroes_declines(primary):
            score *= result.scores.get(ANSWER_RATE, 1)
        costs = {name: result.scores[name] for name in COSTS if name in result.scores}
        listing = None
        if seen.match and seen.trace.retrieval:
            ranked = seen.trace.retrieval.all_chunks
            cut = parse_cut(primary.name)
            if cut and cut.in_chars and "context_chars" in costs:
                costs["context_chars"] = min(costs["context_chars"], cut.size)
                costs["chunks"] = _chunks_read(primary, seen.match)
            if listed and dataset.scan:
                needed = dataset.scan.texts
                distractors = [c.doc_id is not None and c.doc_id not in needed for c in ranked]
                listing = RankedChunks(seen.match, [chunk.score for chunk in ranked], distractors)
            if self.project.settings.runner.repeats == 1:
                # Two points that agree on all that the metrics read can't differ by luck.
                metrics = [metric for metric in self.gated if not metric.lower_is_better]
                read = max(_chunks_read(metric, seen.match) for metric in metrics or [primary])
                digest = fingerprint([chunk.identity() for chunk in ranked[:read]])[:8]
                result = replace(result, digests=result.digests | {"chunks": digest})
        return Trial(result, score, result.unscored.get(primary.name), costs, listing)


def zeroes_declines(metric: Metric) -> bool:
    """Whether a wrong decline must be set to 0, since it could win on this metric."""
    built_in = ANSWER_METRICS.get(metric.name)
    is_safe = built_in is not None and built_in.reads == metric.reads and metric.name != "checks"
    return metric.needs == "answer" and not metric.lower_is_better and not is_safe


def _chunks_read(metric: Metric, match: Match) -> int:
    """How many of the retrieved chunks the metric looks at."""
    sizes, cut = match.chunk_chars, parse_cut(metric.name)
    if cut and cut.in_chars:
        return sum(start < cut.size for start in [0, *accumulate(sizes)][:-1])
    return min(len(sizes), cut.size) if cut else len(sizes)
