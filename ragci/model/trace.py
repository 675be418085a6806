"""What a pipeline did with one question: beside the question's passages, and as a judge sees it."""

from typing import Any, Literal, TypeAlias

from ragci.contract import Answer, Chunk, RetrievalTrace
from ragci.model.case import Question, Turn
from ragci.record import SparseRecord
from ragci.text.answers import as_said

ChunkText: TypeAlias = Literal["none", "other", "unchecked", "own"]
"""What a chunk holds, from worst to best: nothing or a placeholder, text that is not in its
document, text that can't be told, or its document's own text."""

Winner: TypeAlias = Literal["A", "B", "tie"]
WIN_SCORES: dict[Winner, float] = {"B": 0.0, "tie": 0.5, "A": 1.0}


class Trace(SparseRecord, frozen=True):
    retrieval: RetrievalTrace | None = None
    """None where the pipeline only answers, or failed."""
    answer: Answer | None = None
    latency_ms: float | None = None
    cost_usd: float | None = None
    """What the pipeline reported for retrieval and answer together."""
    error: str | None = None
    searched: RetrievalTrace | None = None
    """Every search, where `metrics.steps` has left only a part in `retrieval`."""
    masked: bool = False
    """A secret was hidden when it was stored, so its text is no longer all the pipeline's."""

    @property
    def whole_retrieval(self) -> RetrievalTrace | None:
        return self.searched or self.retrieval


def points_to(citation: Chunk, chunk: Chunk) -> bool:
    """A citation is a chunk, a quote from one, or just its document."""
    if citation.doc_id and chunk.doc_id and citation.doc_id != chunk.doc_id:
        return False
    if quote := "".join(citation.text.split()):
        return quote in "".join(chunk.text.split())
    return citation.doc_id is not None and citation.doc_id == chunk.doc_id


class Piece(SparseRecord, frozen=True, array_like=True, gc=False):
    """The part of one passage that one chunk holds."""

    rank: int
    """The chunk's rank, from 1."""
    target: int
    """Which of the question's targets."""
    start: int
    end: int
    """`start` and `end` count from the first character of the passage, or of its alternative."""
    chunk_offset: int
    """Where the piece begins in the chunk, as it was before any cleaning."""
    option: int = 0
    """Which of the target's `options` it is a part of: 0 for the passage itself."""


class Match(SparseRecord, frozen=True):
    """Every retrieval metric follows from this, with no need for the corpus."""

    chunk_chars: tuple[int, ...] = ()
    target_chars: tuple[int, ...] = ()
    """0 for a whole document whose length is unknown."""
    pieces: tuple[Piece, ...] = ()
    """In order of rank."""
    impossible: str | None = None
    """Why these chunks could never match, so that 0 would say nothing of the retrieval."""
    chunk_text: ChunkText | None = None
    """What the chunks that count as relevant hold. None where no chunk counts."""
    doubtful_ids: dict[str, str] = {}
    """For a document that wasn't found, a returned id that may be another spelling of it."""
    near_miss: bool = False
    """A passage was missed, but a chunk that isn't the corpus's text has most of its words."""


class Observation(SparseRecord, frozen=True):
    """All that a scorer may look at. Runs store these, so they can be scored again."""

    question: Question
    trace: Trace
    match: Match | None = None
    """None where there is no retrieval, no passage, or a stale one."""
    forbidden: tuple[str, ...] | None = ()
    """The case's `forbidden_documents` that came back. None where that can't be told."""
    repeat: int = 0
    others: "tuple[Observation, ...]" = ()
    """In a run with `runner.repeats`, the first trial of a question holds the later ones."""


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
