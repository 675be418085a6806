"""The golden set and the corpus, loaded and checked against each other.

A chunk's place in the corpus holds no text, so a baseline can keep it.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

from msgspec.structs import replace
from pathspec import GitIgnoreSpec

from ragci.contract import Chunk
from ragci.engine.questions import prepare_questions
from ragci.engine.scan import CorpusScan, scan_corpus
from ragci.metrics.locating import Locator
from ragci.metrics.matching import Matcher
from ragci.model.case import Case, Question
from ragci.model.protocols import Corpus
from ragci.model.run import ChunkPlace, Result
from ragci.model.trace import Observation, Trace
from ragci.record import fingerprint
from ragci.text.names import DocumentNames


@dataclass(frozen=True)
class Dataset:
    questions: list[Question]
    corpus: Corpus | None
    scan: CorpusScan | None

    def observe(self, question: Question, trace: Trace) -> Observation:
        seen = self._matcher.observe(question, trace)
        if patterns := question.case.forbidden_documents:
            return replace(seen, forbidden=self._forbidden(patterns, trace))
        return seen

    def observe_again(self, seen: Observation, question: Question) -> Observation:
        """A stored observation with all its trials, matched to the question as it is today."""
        others = tuple(self.observe_again(other, question) for other in seen.others)
        return replace(self.observe(question, seen.trace), repeat=seen.repeat, others=others)

    def _forbidden(self, patterns: Sequence[str], trace: Trace) -> tuple[str, ...] | None:
        """None where there are results, or only an answer, and none has a known document."""
        spec = GitIgnoreSpec.from_lines(normalize("NFC", pattern) for pattern in patterns)
        chunks = trace.whole_retrieval.all_chunks if trace.whole_retrieval else []
        chunks = [*chunks, *(trace.answer.cited_chunks if trace.answer else ())]
        homes = [found for chunk in chunks if (found := self._homes(chunk))]
        if not homes and (chunks or trace.whole_retrieval is None):
            return None if chunks or not (trace.answer and trace.answer.declined) else ()
        # Text that a permitted document has too is no leak.
        leaks = (found[0] for found in homes if all(_is_matched(spec, home) for home in found))
        return tuple(dict.fromkeys(leaks))

    def _homes(self, chunk: Chunk) -> list[str]:
        """The documents that a chunk may be from."""
        located = self.locator.locate(chunk) if self.locator else None
        if located and located.placements and not (located.rest and chunk.doc_id):
            return [placement.doc_id for placement in located.placements]
        doc_id = chunk.doc_id or (located and located.doc_id)
        return [doc_id] if doc_id else []

    @cached_property
    def locator(self) -> Locator | None:
        return Locator(self.scan.documents, self.scan.names) if self.scan else None

    @cached_property
    def _matcher(self) -> Matcher:
        if self.scan:
            return Matcher(self.scan.names, self.locator)
        options = (option for q in self.questions for t in q.targets for option in t.options)
        return Matcher(DocumentNames(None, filter(None, (option.doc_id for option in options))))

    @property
    def has_passages(self) -> bool:
        return any(question.targets for question in self.questions)

    @property
    def has_labels(self) -> bool:
        return any(question.case.is_labelled for question in self.questions)

    @cached_property
    def by_id(self) -> dict[str, Question]:
        return {question.case.id: question for question in self.questions}

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        golden = fingerprint(sorted((q.case.id, q.key) for q in self.questions))
        return {"golden": golden} | ({"corpus": self.scan.fingerprint} if self.scan else {})


def _is_matched(spec: GitIgnoreSpec, doc_id: str) -> bool:
    name = normalize("NFC", doc_id).replace("\\", "/")
    parts = name.partition("#")[0].split("/")
    # Nothing says where an absolute path or a URL starts within the corpus.
    starts = range(len(parts)) if not parts[0] or parts[0].endswith(":") else [0]
    return spec.match_file(name) or any(spec.match_file("/".join(parts[at:])) for at in starts)


def make_dataset(cases: Sequence[Case], corpus: Corpus | None) -> Dataset:
    scan = None if corpus is None else scan_corpus(corpus, cases)
    return Dataset(prepare_questions(cases, scan), corpus, scan)


def locate(dataset: Dataset, chunk: Chunk) -> ChunkPlace:
    """The place of any chunk: cleaned or not, with or without offsets or a `doc_id`.

    It is empty where the chunk's text is not the corpus's, and then has a `doc_id` only if the
    chunk's own names a document. A chunk with nothing but an id is its whole document.
    """
    if dataset.locator is None:
        return ChunkPlace(None, 0, 0)
    located = dataset.locator.locate(chunk)
    if not located.placements:
        return ChunkPlace(located.doc_id, 0, 0)
    doc_id, spans = located.placements[0].doc_id, located.placements[0].spans
    text = dataset.locator.documents[doc_id].text
    start, end = (min(max(0, at), len(text)) for at in (spans[0][0], spans[-1][1]))
    return ChunkPlace(doc_id, start, end, _checksum(text[start:end]))


def with_places(dataset: Dataset, result: Result, trace: Trace) -> Result:
    """The result with the place of each retrieved chunk, in order of rank."""
    if dataset.locator is None or trace.retrieval is None:
        return result
    places = tuple(locate(dataset, chunk) for chunk in trace.retrieval.all_chunks)
    return replace(result, places=places)


def chunks_from_places(dataset: Dataset, places: Sequence[ChunkPlace]) -> list[Chunk | None]:
    """The corpus's text at each place. None where the place is empty, or its text has changed."""
    chunks: list[Chunk | None] = []
    for place in places:
        text = (document_text(dataset, place.doc_id or "") or "")[place.start : place.end]
        is_same = text and _checksum(text) == place.checksum
        chunks.append(Chunk(text, place.doc_id, place.start, place.end) if is_same else None)
    return chunks


def document_text(dataset: Dataset, doc_id: str) -> str | None:
    document = dataset.scan.documents.get(doc_id) if dataset.scan else None
    return document.text if document else None


def _checksum(text: str) -> int:
    # Five digits, since a baseline holds one for each chunk.
    return zlib.crc32(text.encode(errors="replace")) & 0xFFFF
