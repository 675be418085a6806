"""The one loop that asks questions and scores the replies.

Runs, gates, sweeps and the Python API all use it. Each chooses what to ask next, and when to stop.
"""

import math
import re
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from operator import attrgetter
from pathlib import PurePath
from typing import Any, NamedTuple

from msgspec.structs import replace

from ragci.adapters.builtin import Builtin
from ragci.adapters.pipeline import Pipeline
from ragci.adapters.replay import Replay
from ragci.config.settings import RunnerSettings
from ragci.engine.dataset import Dataset
from ragci.engine.journal import Recorder
from ragci.engine.parameters import takes
from ragci.engine.project import Project
from ragci.engine.scoring import Scoring
from ragci.errors import InputError, UntrustworthyError
from ragci.io.pool import can_interrupt, concurrently, within
from ragci.llm.calls import REPEAT
from ragci.metrics.answers import ANSWER_RATE
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import ALL
from ragci.model.case import Case, Question
from ragci.model.golden_file import unused_fields
from ragci.model.run import Result
from ragci.model.trace import Observation, Trace
from ragci.record import fingerprint

SHAPING_A_REPLY = ("_target_", "model", "base_url", "max_tokens", "options")
# How SQLite, greenlets and `signal` refuse a thread other than the one that set them up.
_WRONG_THREAD = re.compile(r"\b(same|different|main) thread\b")


@dataclass(eq=False, slots=True)
class Trial:
    """One asking of one question."""

    question: Question
    repeat: int = 0


@dataclass(frozen=True, eq=False)
class Configuration:
    """A pipeline with its parameters, the questions to ask it, and how they are scored."""

    project: Project
    pipeline: Pipeline
    dataset: Dataset
    scoring: Scoring

    def check(self) -> None:
        """Raise for what can be known to fail before any question is asked."""
        primary = self.scoring.metrics[0]
        # These two come along with any answer metric, so the error names another first.
        for metric in sorted(self.scoring.metrics, key=lambda m: m.name in (ANSWER_RATE, "checks")):
            if metric.needs == "answer":
                self.pipeline.require_answers(metric.name)
        has_passages = self.dataset.has_passages
        if primary.needs == "passages" and not (has_passages and self.pipeline.can_retrieve):
            golden = self.project.settings.golden.path
            lacking = "retrieve in the adapter" if has_passages else f"passages in {golden}"
            raise InputError(f"{primary.name} needs {lacking}. Set another metrics.primary.")

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """What the adapter gets as `config`."""
        node = self.project.settings.adapter
        given = node.get("index", {}) | node.get("query", {})
        return self.project.build.arguments("adapter", given)

    @cached_property
    def top_k(self) -> int | None:
        """None where the adapter doesn't take it, so that no report names a setting in vain."""
        return self.parameters.get("top_k") if takes(self.pipeline, "top_k") else None

    @cached_property
    def answers(self) -> bool:
        """Whether the pipeline is asked for answers, and not only for chunks."""
        settings = self.project.settings
        is_wanted = settings.runner.answers and self.pipeline.can_answer
        is_needed = self.scoring.needs_answers or settings.metrics.steps == "cited"
        # A service gives its answer with the chunks if it has one, so that is never demanded.
        is_guarded = self.scoring.optional and not self.pipeline.is_remote
        return bool(is_wanted or is_needed or is_guarded)

    @property
    def takes_any_question(self) -> bool:
        """Whether it can retrieve for questions beyond the golden set. A replay can't."""
        return self.pipeline.searches and not isinstance(self.pipeline.adapter, Replay)

    @property
    def builds(self) -> bool:
        return "build_index" in self.pipeline.methods

    @property
    def independent(self) -> bool:
        """Whether its index survives other builds. That can't be seen, so it must be declared."""
        adapter, told = self.pipeline.adapter, self.project.settings.sweep.independent_indexes
        if told is None:
            told = getattr(adapter, "independent_indexes", type(adapter) is Builtin) is True
        return told or not self.builds

    @cached_property
    def index_key(self) -> str:
        """Equal for configurations that can share an index, as long as the code is the same."""
        settings, corpus = self.project.settings, self.dataset.fingerprints.get("corpus")
        adapter = {key: value for key, value in settings.adapter.items() if key != "query"}
        return fingerprint(adapter, settings.corpus, settings.seed, corpus)

    @cached_property
    def key(self) -> str:
        """Equal for configurations whose traces can stand in for each other, likewise."""
        settings = self.project.settings
        model = [*map(settings.llm.get, SHAPING_A_REPLY)] if self.project.answers_by_model else []
        asked = settings.adapter.get("query"), model, self.answers, settings.metrics.steps
        return fingerprint(self.index_key, *asked)


class _Watched(dict[str, Any]):
    """A config that notes which of its keys are read, with the values that they were given."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self._given = config
        self.read: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        self.read[key] = self._given.get(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read[key] = self._given.get(key)
        return super().get(key, default)


class _Built(NamedTuple):
    handle: object
    config: _Watched
    independent: bool

    def serves(self, config: Mapping[str, Any]) -> bool:
        # A build that read a query-time parameter has baked it in, whatever the adapter declared.
        return all(config.get(name) == value for name, value in self.config.read.items())


class IndexCache:
    """The indexes that were built, and that no later build can have overwritten."""

    def __init__(self, most: int = 1, most_gb: float = math.inf) -> None:
        self._most, self._most_gb = most, most_gb
        self._built: dict[str, _Built] = {}
        self.builds, self.seconds = 0, 0.0
        self.evicted = False
        """Whether a limit has forced an index out."""

    def __contains__(self, key: str) -> bool:
        return key in self._built

    def get(self, configuration: Configuration, config: dict[str, Any]) -> object:
        """The configuration's index, built now unless it was kept."""
        key = configuration.index_key
        if key in self._built and self._built[key].serves(config):
            return self._built[key].handle
        self._make_room(key)
        watched = _Watched(config)
        build = partial(configuration.pipeline.build_index, configuration.dataset.corpus, watched)
        limit = configuration.project.settings.runner.index_timeout
        self.builds += 1
        started = time.perf_counter()
        built = within(limit, lambda: _Built(build(), watched, configuration.independent))
        self.seconds += time.perf_counter() - started
        if built is None:
            raise UntrustworthyError(
                f"The adapter's build_index took more than {limit:g} s. If it needs that long, "
                "raise runner.index_timeout."
            )
        # The same handle again is the same index, overwritten.
        self.keep([k for k, old in self._built.items() if not _same(old.handle, built.handle)])
        self._built[key] = built
        return built.handle

    def keep(self, keys: Collection[str]) -> None:
        self._built = {key: built for key, built in self._built.items() if key in keys}

    def forget_shared(self) -> None:
        """For when a build, here or in another process, may overwrite them."""
        self.keep([key for key, built in self._built.items() if built.independent])

    def _make_room(self, key: str) -> None:
        self._built.pop(key, None)
        self.forget_shared()
        if self._built and (len(self._built) >= self._most or _peak_gb() > self._most_gb):
            # The newest goes: in a cycle through more than fit, the oldest is needed soonest.
            self._built.popitem()
            self.evicted = True


def _same(one: object, other: object) -> bool:
    are_names = isinstance(one, str | PurePath) and type(one) is type(other)
    return one == other if are_names else one is other


def _peak_gb() -> float:
    if sys.platform == "win32":
        return 0.0
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**30 if sys.platform == "darwin" else 2**20)


class Evaluator:
    """Keeps what lasts from one batch of questions to the next: indexes, spending and warnings."""

    def __init__(self, runner: RunnerSettings, indexes: IndexCache | None = None) -> None:
        self.indexes = indexes or IndexCache()
        self.spent = 0.0
        self.max_cost = runner.max_cost
        self._runner = runner
        self._paying = threading.Lock()
        self._checks: dict[Configuration, _RunChecks] = {}
        self._needs_its_thread = False

    def evaluate(
        self,
        configuration: Configuration,
        questions: Iterable[Question],
        recorder: Recorder | None = None,
    ) -> Iterator[tuple[Observation, Result]]:
        """Each question as it is scored. Nothing more is asked once the caller stops reading."""
        checks = self._checks.setdefault(configuration, _RunChecks(configuration))
        repeats = self._runner.repeats
        done: dict[str, list[Observation]] = defaultdict(list)
        trials = [Trial(question, repeat) for question in questions for repeat in range(repeats)]

        def observations() -> Iterator[Observation]:
            for seen in self._observe(configuration, trials, {}, configuration.answers, recorder):
                checks.see(seen)
                id_ = seen.question.case.id
                done[id_].append(seen)
                if len(done[id_]) == repeats:
                    first, *others = sorted(done.pop(id_), key=attrgetter("repeat"))
                    yield replace(first, others=tuple(others))

        return configuration.scoring.scored(observations())

    def ask(
        self,
        configuration: Configuration,
        cases: Iterable[Case],
        query: Mapping[str, Any] | None = None,
        answers: bool = False,
        recorder: Recorder | None = None,
    ) -> Iterator[tuple[Case, Trace]]:
        """Any cases, each asked once and not scored, in the order in which they finish.

        `query` replaces parameters of the pipeline, such as `top_k`. A call that failed on
        every retry has `Trace.error`.
        """
        trials = [Trial(Question(case, "")) for case in cases]
        for seen in self._observe(configuration, trials, query or {}, answers, recorder):
            yield seen.question.case, seen.trace

    def index(self, configuration: Configuration, config: dict[str, Any] | None = None) -> object:
        """The configuration's index, or None if its adapter builds none."""
        config = config or configuration.parameters
        return self.indexes.get(configuration, config) if configuration.builds else None

    def warnings(self, configuration: Configuration) -> list[str]:
        """About its trials since the last call. Raises where their scores would be meaningless."""
        checks = self._checks.pop(configuration, None)
        return list(checks.warnings()) if checks else []

    def _observe(
        self,
        configuration: Configuration,
        trials: Iterable[Trial],
        query: Mapping[str, Any],
        answers: bool,
        recorder: Recorder | None,
    ) -> Iterator[Observation]:
        """The pipeline retries its own failures. Calls that time out are retried here, last."""

        def observed(trial: Trial, trace: Trace) -> Observation:
            # A case from outside the golden set has no key, and nothing to be matched with.
            observe = configuration.dataset.observe if trial.question.key else Observation
            seen = replace(observe(trial.question, trace), repeat=trial.repeat)
            # Before it is judged, so that a judge's outage costs no call to the pipeline.
            if recorder:
                recorder.record(seen)
            return seen

        def ask(trial: Trial) -> Trace:
            if self.max_cost is not None and 0 < self.spent >= self.max_cost:
                raise UntrustworthyError(
                    f"The evaluation is unfinished: the pipeline has spent runner.max_cost "
                    f"(${self._runner.max_cost:g}). To go on from here, add --resume."
                )
            outer = REPEAT.set(trial.repeat)
            try:
                trace = configuration.pipeline.ask(trial.question.case, index, config, answers)
            finally:
                REPEAT.reset(outer)
            with self._paying:
                self.spent += trace.cost_usd or 0
            return trace

        config = {**configuration.parameters, **query}
        waiting = []
        for trial in trials:
            if recorder and (earlier := recorder.earlier(trial.question.case, trial.repeat)):
                yield observed(trial, earlier)
            else:
                waiting.append(trial)
        index = self.index(configuration, config) if waiting else None
        # More than this is an outage, and every retry would take the whole timeout again.
        most_retried = max(1, len(waiting) // 2)
        for _ in range(self._runner.retries + 1):
            asked, waiting = waiting, []
            for trial, trace in self._calls(configuration, ask, asked):
                if trace is None:
                    waiting.append(trial)
                else:
                    yield observed(trial, trace)
            if not 0 < len(waiting) <= most_retried:
                break
        for trial in waiting:
            late = f"timed out after {self._runner.timeout:g} s (runner.timeout)"
            yield observed(trial, Trace(error=late))

    def _calls(
        self, configuration: Configuration, ask: Callable[[Trial], Trace], trials: list[Trial]
    ) -> Iterator[tuple[Trial, Trace | None]]:
        """In worker threads, or else in the one that imported the adapter and built its index."""
        runner = self._runner
        waiting = dict.fromkeys(trials)
        is_serial = runner.concurrency == 1 and not configuration.pipeline.is_remote
        if not (self._needs_its_thread or (is_serial and can_interrupt())):
            for trial, trace in concurrently(ask, trials, runner.concurrency, runner.timeout):
                if trace and trace.error and _WRONG_THREAD.search(trace.error):
                    self._needs_its_thread = True
                    configuration.project.console.note(
                        "The pipeline works only in the thread that built it, so questions are "
                        "asked one at a time."
                    )
                    break
                del waiting[trial]
                yield trial, trace
        for trial in waiting:
            yield trial, within(runner.timeout, partial(ask, trial))


class _RunChecks:
    """Watches a configuration's replies for set-ups that would give a quiet, wrong number."""

    def __init__(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._cuts = [cut for m in configuration.scoring.metrics if (cut := parse_cut(m.name))]
        self._chars: list[int] = []
        """Of all the chunks of each reply that could be matched."""
        self._most_chunks = self._textless = self._split = self._found = 0
        self._doubts: list[tuple[str, str]] = []
        self._returned: set[str | None] = set()

    def see(self, seen: Observation) -> None:
        retrieval, match, targets = seen.trace.retrieval, seen.match, seen.question.targets
        if retrieval is None or match is None:
            return
        self._chars.append(sum(match.chunk_chars))
        self._most_chunks = max(self._most_chunks, len(match.chunk_chars))
        self._doubts += islice(match.doubtful_ids.items(), 1)
        self._found += bool(match.pieces)
        for step in retrieval.steps:
            for chunk in step.chunks:
                self._returned.add(chunk.doc_id)
                if not chunk.text and chunk.char_start is None:
                    self._textless += not all(t.passage.is_whole_document for t in targets)
        if self._cuts and sum(bool(step.chunks) for step in retrieval.steps) > 1:
            size = self._chars[-1] if self._cuts[0].in_chars else len(match.chunk_chars)
            self._split += size > self._cuts[0].size

    def warnings(self) -> Iterator[str]:
        configuration = self._configuration
        cases = [question.case for question in configuration.dataset.questions]
        yield from configuration.pipeline.unused_context(cases, configuration.parameters)
        yield from unused_fields(cases)
        yield from self._about_ids()
        if self._textless:
            yield (
                f"{self._textless:,} chunks have no text and no offsets, so each counts as its "
                "whole document. Return a chunk's text as `text`."
            )
        yield from self._about_cut_offs()
        if self._split:
            yield (
                f"On {self._split:,} of {len(self._chars):,} questions the pipeline searched in "
                f"several steps, and {self._cuts[0]} cuts through them: it sees the first step's "
                f"chunks first. Use {self._cuts[0].measure}@all, or metrics.steps=last or cited."
            )

    def _about_cut_offs(self) -> Iterator[str]:
        top_k = self._configuration.top_k
        setting = "" if top_k is None else f" adapter.query.top_k is {top_k}."
        # One warning for each size, in the name of the first metric that has it.
        short: dict[int, str] = {}
        for cut in self._cuts if self._chars else ():
            if not cut.in_chars and ALL > cut.size > self._most_chunks:
                short.setdefault(cut.size, str(cut))
        for size, name in short.items():
            yield (
                f"{name} looks at {size} chunks, but no question got more than "
                f"{self._most_chunks}.{setting}"
            )
        for budget in sorted({cut.size for cut in self._cuts if cut.in_chars}):
            if unfilled := sum(chars < budget for chars in self._chars):
                yield (
                    f"On {unfilled} of {len(self._chars)} questions the chunks don't fill the "
                    f"budget of {budget} characters, which favours big chunks.{setting}"
                )

    def _about_ids(self) -> Iterator[str]:
        returned = set(filter(None, self._returned))
        if self._doubts:
            labelled, said = min(self._doubts)
            message = (
                f"The pipeline says {said!r} where the golden set says {labelled!r}, so their "
                "chunks can't match. Make the adapter return the golden set's doc_id."
            )
            if self._configuration.dataset.scan is None:
                message += " Or set corpus.path, which shows whether they are one document."
            # One lookalike may be another document. A pattern of them is another spelling.
            is_varied = len(dict(self._doubts)) > 1 or labelled not in returned
            if (len(self._doubts) >= 3 and is_varied) or not self._found:
                raise InputError(message)
            yield message
        elif returned and not self._found:
            wanted = {d for q in self._configuration.dataset.questions for d in q.documents}
            if wanted and wanted.isdisjoint(returned):
                yield (
                    "The pipeline returned no document of the golden set. It has ids such as "
                    f"{min(returned)!r}; the golden set, such as {min(wanted)!r}."
                )
