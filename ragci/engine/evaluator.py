"""The one loop that asks questions and scores the replies.

Runs, gates, sweeps and the Python API all use it. Each chooses what to ask next, and when to stop.
"""

import math
import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePath
from typing import Any

from msgspec.structs import replace

from ragci.adapters.builtin import Builtin
from ragci.adapters.pipeline import Pipeline, Responder, parameters
from ragci.adapters.replay import Replay
from ragci.config.settings import RunnerSettings
from ragci.engine.dataset import Dataset
from ragci.engine.journal import Recorder, Trial
from ragci.engine.parameters import takes
from ragci.engine.project import Project
from ragci.engine.scoring import Scoring
from ragci.engine.warnings import RunChecks
from ragci.errors import InputError, UntrustworthyError
from ragci.io.pool import TimeLimitError, can_interrupt, concurrently, one_by_one, within
from ragci.llm.calls import REPEAT
from ragci.metrics.answers import ANSWER_RATE
from ragci.model.case import Case, Question
from ragci.model.golden_file import unused_fields
from ragci.model.run import Result
from ragci.model.trace import Observation, Trace
from ragci.record import fingerprint

_MOST_ASKED_AGAIN = 20
# How SQLite, greenlets and `signal` refuse a thread other than the one that set them up.
_WRONG_THREAD = re.compile(r"\b(same|different|main) thread\b")
SHAPING_A_REPLY = ("_target_", "model", "base_url", "max_tokens", "options")


class Watched(dict[str, Any]):
    """A config that notes which of its keys are read."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)


@dataclass(frozen=True)
class _Built:
    index: object
    config: Mapping[str, Any]
    watched: Watched
    independent: bool

    def serves(self, config: Mapping[str, Any]) -> bool:
        # A build that read a query-time parameter has baked it in, whatever the adapter declared.
        return all(config.get(key) == self.config.get(key) for key in self.watched.read)


class IndexCache:
    def __init__(self, most: int = 1, most_gb: float = math.inf) -> None:
        self._most, self._most_gb = most, most_gb
        self._built: dict[str, _Built] = {}
        self.builds, self.seconds = 0, 0.0
        self.evicted = False
        """Whether a limit has forced an index out."""

    def __contains__(self, key: str) -> bool:
        return key in self._built

    def get(
        self,
        key: str,
        config: Mapping[str, Any],
        build: Callable[[Watched], object],
        independent: bool,
    ) -> object:
        """An index that isn't `independent` counts as overwritten by the next build."""
        if key in self._built and self._built[key].serves(config):
            return self._built[key].index
        self._make_room(key)
        watched = Watched(config)
        self.builds += 1
        started = time.perf_counter()
        index = build(watched)
        self.seconds += time.perf_counter() - started
        # The same handle again is the same index, overwritten.
        self.keep([k for k, built in self._built.items() if not _same(built.index, index)])
        self._built[key] = _Built(index, config, watched, independent)
        return index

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
    return one is other or (
        isinstance(one, str | PurePath) and type(one) is type(other) and one == other
    )


def _peak_gb() -> float:
    if sys.platform == "win32":
        return 0.0
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**30 if sys.platform == "darwin" else 2**20)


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
    def top_k(self) -> int | None:
        """None where the adapter doesn't take it, so that no report names a setting in vain."""
        return self.parameters.get("top_k") if takes(self.pipeline, "top_k") else None

    @cached_property
    def answers(self) -> bool:
        """Whether the pipeline is asked for answers, and not only for chunks."""
        settings = self.project.settings
        wanted = settings.runner.answers and self.pipeline.can_answer
        # A service gives its answer with the chunks if it has one, so that is never demanded.
        is_guarded = self.scoring.optional and not isinstance(self.pipeline.adapter, Responder)
        return (
            bool(wanted or is_guarded or self.scoring.needs_answers)
            or settings.metrics.steps == "cited"
        )

    @property
    def takes_any_question(self) -> bool:
        """Whether it can retrieve for questions beyond the golden set. A replay can't."""
        adapter = self.pipeline.adapter
        retrieves = isinstance(adapter, Responder) or hasattr(adapter, "retrieve")
        return retrieves and not isinstance(adapter, Replay)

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


class Evaluator:
    """Keeps what lasts from one batch of trials to the next: indexes, spending and warnings."""

    def __init__(self, runner: RunnerSettings, indexes: IndexCache | None = None) -> None:
        self.indexes = indexes or IndexCache()
        self.spent, self.max_cost = 0.0, runner.max_cost
        self._runner, self._paying = runner, threading.Lock()
        self._checks: dict[Configuration, RunChecks] = {}
        self._needs_its_thread = False

    def evaluate(
        self,
        configuration: Configuration,
        questions: Iterable[Question],
        recorder: Recorder | None = None,
    ) -> Iterator[tuple[Observation, Result]]:
        """Each question once all its trials are scored: the first of them, and their mean."""
        repeats = self._runner.repeats
        trials = [Trial(question, repeat) for question in questions for repeat in range(repeats)]
        waiting: dict[str, list[tuple[Observation, Result]]] = {}
        for seen, result in self.stream(configuration, trials, recorder):
            if repeats == 1:
                yield seen, result
                continue
            waiting.setdefault(result.id, []).append((seen, result))
            if len(waiting[result.id]) == repeats:
                done = sorted(waiting.pop(result.id), key=lambda pair: pair[0].repeat)
                yield done[0][0], configuration.scoring.mean_of([result for _, result in done])

    def stream(
        self,
        configuration: Configuration,
        trials: Collection[Trial],
        recorder: Recorder | None = None,
    ) -> Iterator[tuple[Observation, Result]]:
        """Each trial as it is scored. Nothing more is asked once the caller stops reading."""
        dataset, scan = configuration.dataset, configuration.dataset.scan
        if configuration not in self._checks:
            metrics = configuration.scoring.metrics
            self._checks[configuration] = RunChecks(metrics, configuration.top_k, scan)
        checks = self._checks[configuration]

        def observations() -> Iterator[Observation]:
            config, answers = configuration.parameters, configuration.answers
            for trial, trace in self._traces(configuration, trials, config, answers, recorder):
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
        recorder: Recorder | None = None,
    ) -> Iterator[tuple[Case, Trace]]:
        """Any cases, each asked once and not scored, in the order in which they finish.

        `query` replaces parameters of the pipeline, such as `top_k`. A call that failed on
        every retry has `Trace.error`.
        """
        config = configuration.parameters | dict(query or {})
        trials = [Trial(Question(case, "")) for case in cases]
        for trial, trace in self._traces(configuration, trials, config, answers, recorder):
            if recorder:
                recorder.record(Observation(trial.question, trace))
            yield trial.question.case, trace

    def resume(self, configuration: Configuration, recorder: Recorder) -> None:
        """Let the recorder reuse unfinished work, if the pipeline still replies as it did.

        The code and the settings are the same, but a service or an index may have changed. So
        some finished questions are asked again, for at most half of the cap on cost.
        """
        recorder.read_earlier()
        repeats, console = self._runner.repeats, configuration.project.console
        finished = [q for q in configuration.dataset.questions if recorder.has_earlier(q, repeats)]
        step = max(2, math.ceil(len(finished) / _MOST_ASKED_AGAIN))
        sample: list[Observation] = []
        cost = 0.0
        for question in finished[::step]:
            if trace := recorder.earlier(Trial(question)):
                cost += trace.cost_usd or 0
                if not sample or self.max_cost is None or cost <= self.max_cost / 2:
                    sample.append(configuration.dataset.observe(question, trace))
        if self._replies_differently(configuration, sample):
            recorder.forget_earlier()
            console.note("Resumed: 0 questions, since the pipeline no longer replies as it did.")
        else:
            console.note(
                f"Resumed: {len(finished):,} questions were finished with this code and these "
                "settings."
            )

    def index(self, configuration: Configuration, config: dict[str, Any] | None = None) -> object:
        """The configuration's index, built now unless it was kept."""
        if not configuration.builds:
            return None
        limit = self._runner.index_timeout

        def build(watched: dict[str, Any]) -> object:
            corpus = configuration.dataset.corpus
            try:
                return within(limit, partial(configuration.pipeline.build_index, corpus, watched))
            except TimeLimitError:
                raise UntrustworthyError(
                    f"The adapter's build_index took more than {limit:g} s. If it needs that "
                    "long, raise runner.index_timeout."
                ) from None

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

    def _replies_differently(self, configuration: Configuration, sample: list[Observation]) -> bool:
        """Whether two new replies to a question agree on something in which the old one differs.

        One new reply would prove nothing of a pipeline that varies by itself.
        """
        scoring = configuration.scoring.only(lambda metric: not metric.judge)
        amounts = {metric.name for metric in scoring.metrics if metric.lower_is_better}

        def traits(observations: Iterable[Observation]) -> dict[tuple[str, str], object]:
            return {
                (result.id, name): value
                for result in scoring.results(observations)
                for name, value in (*result.digests.items(), *result.scores.items())
                if name not in amounts
            }

        def ask_again(ids: Collection[str]) -> dict[tuple[str, str], object]:
            dataset = configuration.dataset
            cases = [dataset.by_id[id_].case for id_ in ids]
            replies = list(self.ask(configuration, cases, answers=configuration.answers))
            errors = [trace.error for _, trace in replies if trace.error]
            if len(errors) > max(1, len(replies) / 2):
                raise UntrustworthyError(
                    f"The pipeline now fails on questions that it had answered: {errors[0]}. "
                    "Mend it and add --resume again, or leave that out to start anew."
                )
            answered = [(case, trace) for case, trace in replies if not trace.error]
            return traits(dataset.observe(dataset.by_id[c.id], trace) for c, trace in answered)

        old, new = traits(sample), ask_again([seen.question.case.id for seen in sample])
        changed = {key: value for key, value in new.items() if old.get(key) != value}
        confirmed = ask_again(sorted({id_ for id_, _ in changed}))
        return any(confirmed.get(key) == value for key, value in changed.items())

    def _traces(
        self,
        configuration: Configuration,
        trials: Collection[Trial],
        config: dict[str, Any],
        answers: bool,
        recorder: Recorder | None,
    ) -> Iterator[tuple[Trial, Trace]]:
        """The pipeline retries its own failures. Calls that time out are retried here, last."""
        waiting = []
        for trial in trials:
            if recorder and (earlier := recorder.earlier(trial)):
                yield trial, earlier
            else:
                waiting.append(trial)
        if not waiting:
            return
        ask = partial(self._ask, configuration, self.index(configuration, config), config, answers)
        # More than this is an outage, and every retry would take the whole timeout again.
        most_retried = max(1, len(waiting) // 2)
        for _ in range(self._runner.retries + 1):
            late = []
            for trial, trace in self._calls(configuration, ask, waiting):
                if trace is None:
                    late.append(trial)
                else:
                    yield trial, trace
            waiting = late
            if not 0 < len(late) <= most_retried:
                break
        for trial in waiting:
            yield trial, Trace(error=f"timed out after {self._runner.timeout:g} s (runner.timeout)")

    def _calls(
        self, configuration: Configuration, ask: Callable[[Trial], Trace], trials: list[Trial]
    ) -> Iterator[tuple[Trial, Trace | None]]:
        """In worker threads, or else in the one that imported the adapter and built its index."""
        runner, waiting = self._runner, {id(trial): trial for trial in trials}
        in_this_process = not isinstance(configuration.pipeline.adapter, Responder)
        is_serial = runner.concurrency == 1 and in_this_process and can_interrupt()
        if not (is_serial or self._needs_its_thread):
            for trial, trace in concurrently(ask, trials, runner.concurrency, runner.timeout):
                if trace and trace.error and _WRONG_THREAD.search(trace.error):
                    self._needs_its_thread = True
                    configuration.project.console.note(
                        "The pipeline works only in the thread that built it, so questions are "
                        "asked one at a time."
                    )
                    break
                yield waiting.pop(id(trial)), trace
        yield from one_by_one(ask, waiting.values(), runner.timeout)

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
        outer = REPEAT.set(trial.repeat)
        try:
            trace = configuration.pipeline.ask(trial.question.case, index, config, answers)
        finally:
            REPEAT.reset(outer)
        if trace.cost_usd:
            with self._paying:
                self.spent += trace.cost_usd
        return trace
