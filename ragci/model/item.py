"""An answer as a judge or an answer metric sees it, with or without its labels."""

from typing import Any, Literal, TypeAlias

from ragci.model.case import Turn
from ragci.model.trace import Observation, points_to
from ragci.record import SparseRecord
from ragci.text.answers import as_said

Winner: TypeAlias = Literal["A", "B", "tie"]
WIN_SCORES: dict[Winner, float] = {"B": 0.0, "tie": 0.5, "A": 1.0}


class Item(SparseRecord, frozen=True, kw_only=True):
    """An answer to judge."""

    id: str = ""
    question: str = ""
    answer: str = ""
    """As it was written."""
    answer_b: str | None = None
    """The other answer, for a pairwise judge."""
    context: tuple[str, ...] | None = None
    """None where the pipeline has no retrieval; empty where it retrieved nothing."""
    cited: tuple[tuple[int, ...], ...] = ()
    """For each citation, the numbers from 1 of the chunks in `context` that it points to."""
    reference: str | None = None
    unanswerable: bool = False
    history: tuple[Turn, ...] = ()
    inputs: dict[str, Any] = {}
    accepted_answers: tuple[str, ...] = ()
    must_contain: tuple[str, ...] = ()
    must_not_contain: tuple[str, ...] = ()
    declined: bool | None = None
    """As the adapter marked the answer."""

    @property
    def said(self) -> str:
        """The answer without thinking and citation marks, as it is scored."""
        return as_said(self.answer, " ".join(self.references))

    @property
    def said_b(self) -> str:
        return as_said(self.answer_b or "", " ".join(self.references))

    @property
    def references(self) -> list[str]:
        return [text for text in (self.reference, *self.accepted_answers) if text]


class Label(Item, frozen=True, kw_only=True):
    """A row of `calibrate.labels`."""

    human: float | None = None
    judge: float | None = None
    """`human` and `judge` are on the judge's own scale. A row that has `judge` costs no call."""
    expected_score: float | None = None
    """From 0 to 1."""


def item_of(observation: Observation) -> Item | None:
    """What a judge is shown of an observation, or None if it has no answer."""
    case, trace = observation.question.case, observation.trace
    if trace.answer is None:
        return None
    citations = list({chunk.identity(): chunk for chunk in trace.answer.cited_chunks}.values())
    # A pipeline that only answers may still show its sources.
    chunks = trace.whole_retrieval.all_chunks if trace.whole_retrieval else citations
    chunks = [chunk for chunk in chunks if chunk.text.strip()]
    return Item(
        id=case.id,
        question=case.question,
        answer=trace.answer.text,
        context=tuple(chunk.text for chunk in chunks) if trace.retrieval or chunks else None,
        cited=tuple(
            tuple(n for n, chunk in enumerate(chunks, 1) if points_to(citation, chunk))
            for citation in citations
        ),
        reference=case.reference_answer or None,
        unanswerable=case.unanswerable,
        history=case.history,
        inputs=case.inputs,
        accepted_answers=case.accepted_answers,
        must_contain=case.must_contain,
        must_not_contain=case.must_not_contain,
        declined=trace.answer.declined,
    )
