"""The one loop that asks questions and scores the replies.

Runs, gates, sweeps and the Python API all use it. Each chooses what to ask next, and when to stop.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from ragci.adapters.builtin import Builtin
from ragci.adapters.pipeline import Pipeline, parameters
from ragci.adapters.replay import Replay
from ragci.config.settings import RunnerSettings
from ragci.engine.dataset import Dataset
from ragci.engine.indexes import IndexCache
from ragci.engine.journal import Journal
from ragci.engine.project import Project
from ragci.engine.scoring import Scoring
from ragci.engine.warnings import RunChecks
from ragci.errors import InputError, UntrustworthyError
from ragci.io.pool import concurrently
from ragci.llm.calls import REPEAT
from ragci.model.case import Case, Question
from ragci.model.golden_file import unused_fields
from ragci.model.run import Result
from ragci.model.run_file import decode_observation
from ragci.model.trace import Observation, Trace
from ragci.record import fingerprint

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
SHAPING_A_REPLY = ("_target_", "model", "base_url", "max_tokens", "options")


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
        for metric in self.scoring.metrics:
            if metric.needs == "answer":
                self.pipeline.require_answers(metric.name)
        if primary.needs == "passages" and not self.dataset.has_passages:
            lacking = f"passages in {self.project.settings.golden.path}"
        elif primary.needs == "passages" and not self.pipeline.can_retrieve:
            lacking = "retrieve in the adapter"
        else:
            return
        raise InputError(f"{primary.name} needs {lacking}. Set another metrics.primary.")

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """What the adapter gets as `config`."""
        return self.project.build.arguments("adapter", parameters(self.project.settings.adapter))

    @cached_property
    def answers(self) -> bool:
        """Whether the pipeline is asked for answers, and not only for chunks."""
        wanted = self.project.settings.runner.answers and self.pipeline.can_answer
        return wanted or self.scoring.needs_answers

    @property
    def takes_any_question(self) -> bool:
        """Whether it can retrieve for questions beyond the golden set. A replay can't."""
        return self.pipeline.can_retrieve and not isinstance(self.pipeline.adapter, Replay)

    @property
    def builds(self) -> bool:
        return hasattr(self.pipeline.adapter, "build_index")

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


class Trial(NamedTuple):
    """One asking of one question."""

    question: Question
    repeat: int = 0


class Evaluator:
    """Keeps what lasts from one batch of trials to the next: indexes, spending and warnings."""

    def __init__(self, runner: RunnerSettings, indexes: IndexCache | None = None) -> None:
        self.indexes = indexes or IndexCache()
        self.spent, self.max_cost = 0.0, runner.max_cost
        self._runner, self._paying = runner, threading.Lock()
        self._checks: dict[Configuration, RunChecks] = {}

    def evaluate(
        self,
        configuration: Configuration,
        questions: Iterable[Question],
        recorder: "Recorder | None" = None,
    ) -> Iterator[tuple[Observation, Result]]:
        """Each question once all its trials are scored: the first of them, and their mean."""
        repeats = self._runner.repeats
        trials = [Trial(question, repeat) for question in questions for repeat in range(repeats)]
        waiting: dict[str, list[tuple[Observation, Result]]] = {}
        for seen, result in self.stream(configuration, trials, recorder):
            if repeats == 1:
                yield seen, result
                continue
            (own := waiting.setdefault(result.id, [])).append((seen, result))
            if len(own) == repeats:
                own = sorted(waiting.pop(result.id), key=lambda pair: pair[0].repeat)
                yield own[0][0], configuration.scoring.mean_of([result for _, result in own])

    def stream(
        self,
        configuration: Configuration,
        trials: Collection[Trial],
        recorder: "Recorder | None" = None,
    ) -> Iterator[tuple[Observation, Result]]:
        """Each trial as it is scored. Nothing more is asked once the caller stops reading."""
        dataset, scan = configuration.dataset, configuration.dataset.scan
        if configuration not in self._checks:
            top_k, metrics = configuration.parameters.get("top_k"), configuration.scoring.metrics
            self._checks[configuration] = RunChecks(metrics, top_k, scan)
        checks = self._checks[configuration]

        def observations() -> Iterator[Observation]:
            for trial, trace in self._traces(configuration, trials, recorder):
                checks.see(observation := dataset.observe(trial.question, trace))
                if trial.repeat:
                    observation = replace(observation, repeat=trial.repeat)
                # Before it is judged, so that a judge's outage costs no call to the pipeline.
                if recorder:
                    recorder.record(observation)
                yield observation

        return configuration.scoring.scored(observations())

    def ask(
        self,
        configuration: Configuration,
        cases: Iterable[Case],
        query: Mapping[str, Any] | None = None,
        answers: bool = False,
    ) -> Iterator[tuple[Case, Trace]]:
        """Any cases, each asked once and not scored, in the order in which they finish.

        `query` replaces parameters of the pipeline, such as `top_k`. A call that failed on
        every retry has `Trace.error`.
        """
        config = configuration.parameters | dict(query or {})
        if trials := [Trial(Question(case, "")) for case in cases]:
            ask = partial(
                self._ask, configuration, self.index(configuration, config), config, answers
            )
            for trial, trace in self._with_retries(ask, trials):
                yield trial.question.case, trace

    def index(self, configuration: Configuration, config: dict[str, Any] | None = None) -> object:
        """The configuration's index, built now unless it was kept."""
        if not configuration.builds:
            return None
        build = partial(configuration.pipeline.build_index, configuration.dataset.corpus)
        key, config = configuration.index_key, config or configuration.parameters
        return self.indexes.get(key, config, build, configuration.independent)

    def warnings(self, configuration: Configuration) -> list[str]:
        """About its trials since the last call. Raises where their scores would be meaningless."""
        checks = self._checks.pop(configuration, None)
        if checks is None:
            return []
        cases = [question.case for question in configuration.dataset.questions]
        unused = configuration.pipeline.unused_context(cases, configuration.parameters)
        return [*unused, *unused_fields(cases), *checks.warnings()]

    def _traces(
        self, configuration: Configuration, trials: Collection[Trial], recorder: "Recorder | None"
    ) -> Iterator[tuple[Trial, Trace]]:
        new = []
        for trial in trials:
            if recorder and (earlier := recorder.earlier(trial)):
                yield trial, earlier
            else:
                new.append(trial)
        if new:
            config, answers = configuration.parameters, configuration.answers
            ask = partial(self._ask, configuration, self.index(configuration), config, answers)
            yield from self._with_retries(ask, new)

    def _with_retries(
        self, ask: Callable[[Trial], Trace], trials: Iterable[Trial]
    ) -> Iterator[tuple[Trial, Trace]]:
        """Failures are tried again after all the others."""
        runner = self._runner
        for attempt in range(runner.retries + 1):
            failed = []
            for trial, trace in concurrently(ask, trials, runner.concurrency, runner.timeout):
                trace = trace or Trace(
                    error=f"timed out after {runner.timeout:g} s (runner.timeout)"
                )
                if trace.error and attempt < runner.retries:
                    failed.append(trial)
                else:
                    yield trial, trace
            if not (trials := failed):
                return
            time.sleep(min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE))

    def _ask(
        self,
        configuration: Configuration,
        index: object,
        config: dict[str, Any],
        answers: bool,
        trial: Trial,
    ) -> Trace:
        if self.max_cost is not None and 0 < self.spent >= self.max_cost:
            raise UntrustworthyError(
                f"The evaluation is unfinished: the pipeline has spent runner.max_cost "
                f"(${self._runner.max_cost:g}). To go on from here, add --resume."
            )
        REPEAT.set(trial.repeat)
        trace = configuration.pipeline.ask(trial.question.case, index, config, answers)
        if trace.cost_usd:
            with self._paying:
                self.spent += trace.cost_usd
        return trace


class Recorder:
    """Journals a run's observations. The run file is written from them, and a resume reads them."""

    def __init__(self, journal: Journal[Observation], resume: bool) -> None:
        self._journal = journal
        self._places: dict[tuple[str, int], tuple[int, int]] = {}
        self._earlier: dict[tuple[str, int], tuple[int, int]] = {}
        # Copied into this run's own file, so that no trace has to stay in memory.
        for seen in journal.unread() if resume else ():
            if not (seen.trace.error or seen.trace.masked):
                self._earlier[_request(seen.question), seen.repeat] = journal.append(seen)

    def earlier(self, trial: Trial) -> Trace | None:
        place = (
            self._earlier.get((_request(trial.question), trial.repeat)) if self._earlier else None
        )
        return decode_observation(self._journal.line_at(*place)).trace if place else None

    def has_earlier(self, question: Question, repeats: int) -> bool:
        return all((_request(question), repeat) in self._earlier for repeat in range(repeats))

    def record(self, seen: Observation) -> None:
        self._places[seen.question.case.id, seen.repeat] = self._journal.append(seen)

    def lines(self, ids: Iterable[str], repeats: int) -> Iterator[bytes]:
        """These questions' observations as JSON, each first trial with the others inside it."""
        for id_ in ids:
            first, *others = (self._journal.line_at(*self._places[id_, n]) for n in range(repeats))
            yield b'%s,"others":[%s]}' % (first[:-1], b",".join(others)) if others else first


def _request(question: Question) -> str:
    """A hash of all that the pipeline is told of a question."""
    return fingerprint(question.case.id, question.case.question, question.case.context)
