"""One way to call any adapter, sync or async."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from functools import partial
from threading import current_thread, main_thread
from typing import Any

from ragci.adapters.builtin import Builtin
from ragci.adapters.python import ROLES, Method, describe, user_code, wait_for
from ragci.adapters.replies import to_answer, to_retrieval
from ragci.contract import AdapterSpec, Answer, RetrievalTrace, Step
from ragci.errors import InputError, QuestionError, RagciError, UntrustworthyError
from ragci.io.retries import Retrier, Retry, pause_asked_by
from ragci.model.case import Case
from ragci.model.protocols import Corpus
from ragci.model.trace import Trace, points_to

_LONGEST_PAUSE = 300
_Reply = tuple[RetrievalTrace | None, Answer | None]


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


def constructor(node: Mapping[str, Any]) -> dict[str, Any]:
    """The `adapter` section without its parameters: what the adapter is built from."""
    return {key: value for key, value in node.items() if key not in ("index", "query")}


class Pipeline:
    def __init__(
        self, adapter: Any, timeout: float | None = None, steps: str = "all", retries: int = 0
    ) -> None:
        """`steps` is `metrics.steps`. A call that raises is made up to `retries` more times."""
        self.adapter, self._timeout, self._steps = adapter, timeout, steps
        self.methods = {n: Method(getattr(adapter, n), n) for n in ROLES if hasattr(adapter, n)}
        self.is_remote = isinstance(adapter, Responder)
        self.searches = self.is_remote or "retrieve" in self.methods
        self.can_retrieve = self.searches or steps == "cited"
        self.can_answer = self.is_remote or "answer" in self.methods
        if not self.searches and not self.can_answer:
            raise InputError(
                f"The adapter {type(adapter).__name__} needs a method "
                "retrieve(query, index, config), answer(query, trace, config), or both."
            )
        if steps == "cited":
            self.require_answers("metrics.steps=cited")
        self._is_live = not self.is_remote or adapter.timed
        self._retrier = Retrier(_retry_for, retries if self._is_live else 0)

    def unused_context(self, cases: Collection[Case], config: Mapping[str, Any]) -> list[str]:
        """A warning where the cases have a history or inputs that the pipeline is never told."""
        names = ["history"] if any(case.history for case in cases) else []
        names += dict.fromkeys(f"inputs.{name}" for case in cases for name in case.inputs)
        if self.is_remote:
            unused = [name for name in names if not self.adapter.sends(name)]
            advice = f"Put {', '.join(f'${name}' for name in unused)} in adapter.request."
        elif type(self.adapter) is Builtin:
            unused = [n for n in names if n != "history" or config.get("history_turns") is None]
            advice = "The built-in adapter takes only a history, with adapter.query.history_turns."
        else:
            taken = {name for method in self.methods.values() for name in method.context}
            unused = sorted({name.partition(".")[0] for name in names} - taken)
            advice = f"Give its retrieve or answer a parameter named {' and one '.join(unused)}."
        lost = f"The golden set has {', '.join(unused)}, which the adapter doesn't take"
        return [f"{lost}, so those questions arrive alone. {advice}"] if unused else []

    def require_answers(self, metric: str) -> None:
        if not self.can_answer:
            advice = "Give the adapter answer(query, trace, config)."
            raise InputError(f"{metric} needs answers. {advice}")

    def build_index(self, corpus: Corpus | None, config: dict[str, Any]) -> object:
        """The adapter gets `config` itself, and may change it."""
        lacking = "" if corpus is not None else ", with corpus=None because corpus.path is not set,"
        with user_code(f"The adapter's build_index{lacking}"):
            return wait_for(self.methods["build_index"](corpus, config), None)

    def ask(self, case: Case, index: object, config: Mapping[str, Any], answers: bool) -> Trace:
        """A failure is part of the trace. Only a RagciError, which ends the command, is raised."""
        try:
            return self._retrier.call(partial(self._trace, case, index, config, answers))
        except BaseException as error:
            # Ctrl-C only ever reaches the main thread.
            is_ctrl_c = isinstance(error, KeyboardInterrupt) and current_thread() is main_thread()
            if is_ctrl_c or isinstance(error, RagciError):
                raise
            return Trace(error=describe(error))

    def close(self) -> None:
        if callable(close := getattr(self.adapter, "close", None)):
            with user_code("The adapter's close"):
                wait_for(close(), self._timeout)

    def _trace(self, case: Case, index: object, config: Mapping[str, Any], answers: bool) -> Trace:
        call = self._respond if self.is_remote else self._call
        started = time.perf_counter()
        retrieval, answer = call(case, index, dict(config), answers)
        latency_ms = round((time.perf_counter() - started) * 1000, 3) if self._is_live else None
        costs = [p.cost_usd for p in (retrieval, answer) if p and p.cost_usd is not None]
        scored = _to_score(self._steps, case.question, retrieval, answer)
        searched = None if scored == retrieval else retrieval
        return Trace(scored, answer, latency_ms, sum(costs) if costs else None, searched=searched)

    def _call(self, case: Case, index: object, config: dict[str, Any], answers: bool) -> _Reply:
        def call(name: str, given: object) -> Any:
            reply = self.methods[name](case.question, given, config, **case.context)
            return wait_for(reply, self._timeout)

        if not self.searches:
            return None, to_answer(call("answer", RetrievalTrace()))
        retrieval = to_retrieval(call("retrieve", index), case.question)
        if not answers:
            return retrieval, None
        # A copy, so that an `answer` that reorders its chunks can't change what is scored.
        return retrieval, to_answer(call("answer", to_retrieval(retrieval, case.question)))

    def _respond(self, case: Case, index: object, config: dict[str, Any], answers: bool) -> _Reply:
        reply = self.adapter.respond(case, index, config)
        retrieved = reply.get("chunks") is not None or reply.get("steps") is not None
        retrieval = to_retrieval(reply, case.question) if retrieved else None
        answer, declined = reply.get("answer"), reply.get("declined")
        if answer is None and not declined:
            if answers or not retrieved:
                lacking = f"answer{self.adapter.if_unanswered}" if answers else "chunks"
                raise QuestionError(f"the reply has no {lacking}")
            return retrieval, None
        if isinstance(answer, str | None):
            # The reply's cost counts once: with its chunks, if it has any.
            fields = {} if retrieved else reply
            answer = {**fields, "text": answer or ""}
        if isinstance(answer, dict):
            answer = {"declined": declined, **answer}
        return retrieval, to_answer(answer)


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
    """The part of the retrieval that `metrics.steps` chooses."""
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
