"""One way to call any adapter, sync or async."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from functools import partial
from threading import current_thread, main_thread
from typing import Any

from ragci.adapters.builtin import Builtin
from ragci.adapters.python import Method, describe, user_code, wait_for
from ragci.adapters.replies import to_answer, to_retrieval
from ragci.contract import AdapterSpec, Answer, RetrievalTrace, Step
from ragci.errors import InputError, QuestionError, RagciError, UntrustworthyError
from ragci.io.retries import Retrier, Retry, pause_asked_by
from ragci.model.case import Case
from ragci.model.protocols import Corpus
from ragci.model.trace import Trace, points_to

_ARGUMENTS = ("question", "index", "config")
"""`answer` gets the trace in the index's place."""
_LONGEST_PAUSE = 300


class Responder(ABC):
    """A pipeline outside this process, which gives chunks and answer in one reply."""

    timed = True
    """False where the time of a call says nothing about the pipeline."""

    if_unanswered = ""
    """What to check where a reply has no answer."""

    @abstractmethod
    def respond(self, case: Case, index: Any, config: dict[str, Any]) -> Mapping[str, Any]:
        """`chunks`, `answer` or both, and optionally `cost_usd` and `declined`.

        Raise QuestionError on failure.
        """

    def sends(self, name: str) -> bool:
        """Whether the pipeline is told a case's `history`, or an input such as `inputs.tenant`."""
        return True


def declared_by(adapter: object) -> AdapterSpec:
    return getattr(adapter, "__ragci_spec__", None) or AdapterSpec()


def first_values(spec: AdapterSpec) -> dict[str, Any]:
    return {p.name: p.values[0] for p in (*spec.index_time_params, *spec.query_time_params)}


def parameters(node: Mapping[str, Any]) -> dict[str, Any]:
    """The one `config` dict that an adapter gets, from the `adapter` section of the config."""
    return {**node.get("index", {}), **node.get("query", {})}


def constructor(node: Mapping[str, Any]) -> dict[str, Any]:
    """The rest of that section: what the adapter is built from."""
    return {key: value for key, value in node.items() if key not in ("index", "query")}


class Pipeline:
    def __init__(
        self, adapter: Any, timeout: float | None = None, steps: str = "all", retries: int = 0
    ) -> None:
        """`steps` is `metrics.steps`. A call that raises is made up to `retries` more times."""
        self.adapter, self._timeout, self._steps = adapter, timeout, steps
        self.can_retrieve = isinstance(adapter, Responder) or hasattr(adapter, "retrieve")
        self.can_answer = isinstance(adapter, Responder) or hasattr(adapter, "answer")
        if not self.can_retrieve and not self.can_answer:
            raise InputError(
                f"The adapter {type(adapter).__name__} needs a method "
                "retrieve(query, index, config), answer(query, trace, config), or both."
            )
        if steps == "cited":
            self.require_answers("metrics.steps=cited")
            self.can_retrieve = True
        methods = [name for name in ("retrieve", "answer") if hasattr(adapter, name)]
        self._methods = {name: Method(getattr(adapter, name), _ARGUMENTS) for name in methods}
        self._is_live = not isinstance(adapter, Responder) or adapter.timed
        self._retrier = Retrier(_retry_for, retries if self._is_live else 0)

    def unused_context(self, cases: Collection[Case], config: Mapping[str, Any]) -> list[str]:
        """A warning where the cases have a history or inputs that the pipeline is never told."""
        names = ["history"] if any(case.history for case in cases) else []
        names += dict.fromkeys(f"inputs.{name}" for case in cases for name in case.inputs)
        if isinstance(self.adapter, Responder):
            unused = [name for name in names if not self.adapter.sends(name)]
            advice = f"Put {', '.join(f'${name}' for name in unused)} in adapter.request."
        elif type(self.adapter) is Builtin:
            unused = [n for n in names if n != "history" or config.get("history_turns") is None]
            advice = "The built-in adapter takes no inputs."
            advice = "Set adapter.query.history_turns." if "history" in unused else advice
        else:
            taken = {name for method in self._methods.values() for name in method.context}
            unused = sorted({name.partition(".")[0] for name in names} - taken)
            advice = f"Give its retrieve or answer a parameter named {' and one '.join(unused)}."
        lost = f"The golden set has {', '.join(unused)}, which the adapter doesn't take"
        return [f"{lost}, so those questions arrive alone. {advice}"] if unused else []

    def require_answers(self, metric: str) -> None:
        if not self.can_answer:
            raise InputError(
                f"{metric} needs answers. Give the adapter answer(query, trace, config)."
            )

    def build_index(self, corpus: Corpus | None, config: dict[str, Any]) -> object:
        """The adapter gets `config` itself, and may change it."""
        if not hasattr(self.adapter, "build_index"):
            return None
        build = Method(self.adapter.build_index, ("corpus", "config"))
        lacking = "" if corpus is not None else ", with corpus=None because corpus.path is not set,"
        with user_code(f"The adapter's build_index{lacking}"):
            return wait_for(build(corpus, config), None)

    def ask(self, case: Case, index: object, config: Mapping[str, Any], answers: bool) -> Trace:
        """A failure is part of the trace. Only a RagciError, which ends the command, is raised."""
        try:
            return self._retrier.call(partial(self._trace, case, index, config, answers))
        except RagciError:
            raise
        except BaseException as error:
            # Ctrl-C only ever reaches the main thread.
            if isinstance(error, KeyboardInterrupt) and current_thread() is main_thread():
                raise
            return Trace(error=describe(error))

    def _trace(self, case: Case, index: object, config: Mapping[str, Any], answers: bool) -> Trace:
        call = self._respond if isinstance(self.adapter, Responder) else self._call
        started = time.perf_counter()
        retrieval, answer = call(case, index, dict(config), answers)
        latency_ms = round((time.perf_counter() - started) * 1000, 3) if self._is_live else None
        costs = [
            part.cost_usd for part in (retrieval, answer) if part and part.cost_usd is not None
        ]
        cost_usd = sum(costs) if costs else None
        scored = _to_score(self._steps, case.question, retrieval, answer)
        searched = None if scored is retrieval or scored == retrieval else retrieval
        return Trace(scored, answer, latency_ms, cost_usd, searched=searched)

    def close(self) -> None:
        if callable(close := getattr(self.adapter, "close", None)):
            with user_code("The adapter's close"):
                wait_for(close(), self._timeout)

    def _call(
        self, case: Case, index: object, config: dict[str, Any], answers: bool
    ) -> tuple[RetrievalTrace | None, Answer | None]:
        retrieval, query = None, case.question
        if "retrieve" in self._methods:
            reply = wait_for(
                self._methods["retrieve"](query, index, config, **case.context), self._timeout
            )
            retrieval = to_retrieval(reply, query)
            if not answers:
                return retrieval, None
        # A copy, so that an `answer` that reorders its chunks can't change what is scored.
        given = to_retrieval(retrieval, query) if retrieval else RetrievalTrace()
        reply = wait_for(
            self._methods["answer"](query, given, config, **case.context), self._timeout
        )
        return retrieval, to_answer(reply)

    def _respond(
        self, case: Case, index: object, config: dict[str, Any], answers: bool
    ) -> tuple[RetrievalTrace | None, Answer | None]:
        reply = self.adapter.respond(case, index, config)
        retrieved = reply.get("chunks") is not None or reply.get("steps") is not None
        answer, declined = reply.get("answer"), reply.get("declined")
        if answer is None and declined:
            answer = ""
        if answer is None and (answers or not retrieved):
            lacking = f"answer{self.adapter.if_unanswered}" if answers else "chunks"
            raise QuestionError(f"the reply has no {lacking}")
        if isinstance(answer, str) and not retrieved:
            answer = {**reply, "text": answer}
        elif declined is not None and isinstance(answer, str | dict):
            fields = answer if isinstance(answer, dict) else {"text": answer}
            answer = {"declined": declined, **fields}
        return (
            to_retrieval(reply, case.question) if retrieved else None,
            None if answer is None else to_answer(answer),
        )


def _retry_for(error: BaseException) -> Retry | None:
    if isinstance(error, RagciError):
        return None
    retry = pause_asked_by(error) or Retry()
    if (retry.seconds or 0) > _LONGEST_PAUSE:
        raise UntrustworthyError(
            f"The evaluation is unfinished: the service asks for a wait of {retry.seconds:,.0f} "
            f"seconds ({describe(error)}). To go on from here later, add --resume."
        )
    return retry


def _to_score(
    steps: str, query: str, retrieval: RetrievalTrace | None, answer: Answer | None
) -> RetrievalTrace | None:
    if steps == "last" and retrieval:
        return RetrievalTrace(retrieval.steps[-1:])
    if steps != "cited" or answer is None:
        return retrieval
    cited = answer.cited_chunks
    if retrieval:
        # A citation may be only a quote or an id, and counts only if it was really retrieved.
        chunks = retrieval.all_chunks
        cited = [chunk for citation in cited for chunk in chunks if points_to(citation, chunk)]
    return RetrievalTrace([Step(query, cited)])
