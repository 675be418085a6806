"""What a result remembers of its observation, so that a baseline can do without the text."""

import zlib

from msgspec import to_builtins
from msgspec.structs import fields

from ragci.contract import Chunk, RetrievalTrace
from ragci.model.case import ANSWER_LABELS, FINGERPRINTS, REVIEW_NOTES, Case, Passage, Turn
from ragci.model.run import NANODOLLARS, Result
from ragci.model.trace import Observation
from ragci.record import fingerprint
from ragci.text.answers import as_said
from ragci.text.folding import fold

# The first three pair two runs already, and the rest are tags that change no score.
_NOT_LABELS = (
    *("id", "question", "required_passages"),
    *("group", "strata", "multi_hop", "provenance", "reviewed_at", *REVIEW_NOTES),
)
_FIELDS = [field.name for field in fields(Case) if field.name not in _NOT_LABELS]
LABELS = (*_FIELDS, "grades", "alternatives")
"""What a metric may read of a case. A field that is added to `Case` joins by itself."""
PIPELINE_INPUTS = ("history", "inputs")
"""Editing one of these changes the question for every metric."""
_IN_EXTRA = (*PIPELINE_INPUTS, "accepted_answers", "must_contain", "must_not_contain")
"""Stored baselines count these fields in the digest of `extra`."""


def label_digests(case: Case) -> dict[str, str]:
    values = {name: value for name in _FIELDS if (value := getattr(case, name))}
    notes = {name: note for name in REVIEW_NOTES if (note := getattr(case, name))}
    if values or notes:
        values["history"] = [Turn(turn.role, turn.content) for turn in case.history]
        values["extra"] = {name: v for name, v in case.extra.items() if name != FINGERPRINTS}
        values["extra"] |= notes | {n: to_builtins(values[n]) for n in _IN_EXTRA if values.get(n)}
    if graded := [p for p in case.required_passages if 0 < p.grade != 1]:
        values["grades"] = sorted((_identity(p), p.grade * 1.0) for p in graded)
    if open_ended := [p for p in case.required_passages if p.alternatives and p.grade > 0]:
        values["alternatives"] = sorted(
            (_identity(p), sorted(map(_identity, p.alternatives))) for p in open_ended
        )
    return {name: _digest(value) for name, value in values.items() if value}


def _identity(passage: Passage) -> str:
    return fold(passage.text or passage.first_doc_id or "")


def is_unlabelled(result: Result) -> bool:
    """`Case.is_labelled`, as far as a result tells."""
    return not (result.documents or result.ranks or result.digests.keys() & ANSWER_LABELS)


def digests_of(observation: Observation) -> dict[str, str]:
    digests, trace = label_digests(observation.question.case), observation.trace
    if trace.retrieval:
        # A checksum, since this runs over all retrieved text.
        texts = [chunk.text or repr(chunk.identity()) for chunk in _chunks(trace.retrieval)]
        digests["chunks"] = f"{zlib.crc32(chr(0).join(texts).encode(errors='replace')):08x}"
    if trace.answer:
        cited = [chunk.text or chunk.doc_id for chunk in trace.answer.cited_chunks]
        digests["answer"] = _digest([trace.answer.text, cited, trace.answer.declined])
    return digests


def sizes_of(observation: Observation) -> dict[str, int]:
    sizes, trace = {}, observation.trace
    if trace.retrieval:
        sizes["context"] = sum(
            [
                len(c.text) or (c.char_end or 0) - (c.char_start or 0)
                for c in _chunks(trace.retrieval)
            ]
        )
    if trace.answer:
        sizes["answer"] = len(as_said(trace.answer.text))
    if trace.cost_usd:
        sizes["cost"] = round(trace.cost_usd * NANODOLLARS)
    return sizes


def chunk_chars_of(observation: Observation) -> int | None:
    """The chunks' mean length, where no label is a passage that would show it."""
    targets, retrieval = observation.question.targets, observation.trace.retrieval
    if not retrieval or not targets or not all(t.passage.is_whole_document for t in targets):
        return None
    lengths = [len(chunk.text) for chunk in _chunks(retrieval)]
    return sum(lengths) // len(lengths) if lengths else None


def _chunks(retrieval: RetrievalTrace) -> list[Chunk]:
    return retrieval.steps[0].chunks if len(retrieval.steps) == 1 else retrieval.all_chunks


def _digest(value: object) -> str:
    return fingerprint(" ".join(value.split()) if isinstance(value, str) else value)[:8]
