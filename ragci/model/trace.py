"""What a pipeline did with one question, and how that lines up with the question's passages."""

from typing import Literal, TypeAlias

from ragci.contract import Answer, Chunk, RetrievalTrace
from ragci.model.case import Question
from ragci.record import SparseRecord

ChunkText: TypeAlias = Literal["none", "other", "unchecked", "own"]
"""What a chunk holds, from worst to best: nothing or a placeholder, text that is not in its
document, text that can't be told, or its document's own text."""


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
