"""What a judge is shown of an observation."""

from ragci.contract import Chunk
from ragci.core.judging import Item
from ragci.core.traces import Observation


def item_of(observation: Observation) -> Item | None:
    """None where there is no answer."""
    case, trace = observation.question.case, observation.trace
    if trace.answer is None:
        return None
    citations = list({chunk.identity(): chunk for chunk in trace.answer.cited_chunks}.values())
    # A pipeline that only answers may still show its sources.
    chunks = trace.retrieval.all_chunks if trace.retrieval else citations
    chunks = [chunk for chunk in chunks if chunk.text.strip()]
    return Item(
        id=case.id,
        question=case.question,
        answer=trace.answer.text,
        context=tuple(chunk.text for chunk in chunks) if trace.retrieval or chunks else None,
        cited=tuple(
            tuple(n for n, chunk in enumerate(chunks, 1) if _points_to(citation, chunk))
            for citation in citations
        ),
        reference=case.reference_answer or None,
        unanswerable=case.unanswerable,
    )


def _points_to(citation: Chunk, chunk: Chunk) -> bool:
    """A citation is a chunk, a quote from one, or just its document."""
    if citation.doc_id and chunk.doc_id and citation.doc_id != chunk.doc_id:
        return False
    if quote := "".join(citation.text.split()):
        return quote in "".join(chunk.text.split())
    return citation.doc_id is not None and citation.doc_id == chunk.doc_id
