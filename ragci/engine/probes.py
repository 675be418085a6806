"""Probes find out which parts of the corpus the pipeline can bring back.

A part is a document, or a piece of a long one. Its own sentences are asked as questions, one after
another, until some of its text comes back. That shows what is lost, and says nothing of quality.
Documents and sentences are chosen by a hash of their text, so that other edits don't change them.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice, zip_longest
from posixpath import dirname, splitext
from typing import Any, NamedTuple

from ragci.contract import Chunk, Document
from ragci.engine.dataset import Dataset
from ragci.engine.evaluator import Configuration, Evaluator
from ragci.engine.journal import Recorder
from ragci.engine.provenance import document_checksums, list_documents
from ragci.model.case import Case
from ragci.model.run import DocumentList, Probe, RunInfo
from ragci.model.trace import Trace
from ragci.record import fingerprint
from ragci.text.folding import BLANK, letters, letters_as_written, without_markup
from ragci.text.tokens import chunk_spans, sentence_spans
from ragci.text.wording import count

PART_CHARS, MOST_TRIES = 8_000, 8
_FEWEST_TRIES = 3
_SENTENCE_CHARS, _PASSAGE_CHARS = 300, 600
# In bytes of letters, which weigh scripts about evenly.
_TELLING_BYTES, _FEWEST_BYTES = 40, 12
_MOST_INPUTS, _PILOT = 4, 8


class _Sentence(NamedTuple):
    hash: int
    letters: str
    start: int
    end: int


@dataclass(eq=False)
class _Part:
    doc_id: str
    text: str
    """The whole document, with its markup blanked."""
    start: int
    end: int
    sentences: list[_Sentence]
    questions: list[tuple[str, str]] = field(default_factory=list)
    """One for each try, with the letters of the sentence that it starts with."""
    is_a_copy: bool = False
    """Each of its sentences also stands in another document."""
    missed: dict[str, None] = field(default_factory=dict)
    tries: int = 0
    answered: int = 0
    found_elsewhere: set[int] = field(default_factory=set)
    """The tries whose sentence came back, but not as this part's."""
    reached_by: str | None = None
    chars: int = 0

    def as_probe(self) -> Probe:
        line = self.text.count("\n", 0, self.start) + 1
        if self.reached_by:
            return Probe(self.reached_by, self.doc_id, True, self.tries, line, chars=self.chars)
        failed = 2 * self.answered <= self.tries
        return Probe("", self.doc_id, False, self.tries, line, tuple(self.missed), failed)


def planned_probes(configuration: Configuration) -> int:
    """How many parts would be probed. Most take one call."""
    return len(_chosen_parts(configuration, None))


def sample_probes(configuration: Configuration, most: int) -> list[Case]:
    """A few questions, for a project that has none."""
    parts = _chosen_parts(configuration, None)[:most]
    return [Case(f"probe-{at}", part.questions[0][0]) for at, part in enumerate(parts)]


def probe(
    evaluator: Evaluator,
    configuration: Configuration,
    baseline: RunInfo | None = None,
    recorder: Recorder | None = None,
) -> tuple[Probe, ...]:
    """`baseline` only steers the choice among more documents than `gate.probes`."""
    if not (parts := _chosen_parts(configuration, baseline)):
        return ()
    prober, console = _Prober(evaluator, configuration, recorder), configuration.project.console
    with console.progress("Probes", len(parts)) as advance:
        for batch in (parts[:_PILOT], parts[_PILOT:]):
            for _ in prober.settle(batch):
                advance()
            if not prober.has_had_chunks:
                break
    probes = sorted(map(_Part.as_probe, parts), key=lambda probe: (probe.doc_id, probe.line))
    if failed := sum(probe.failed for probe in probes):
        console.warn(f"{count(failed, 'part')} of the corpus couldn't be probed: {prober.error}")
    return tuple(probes)


def added_documents(old: DocumentList | None, new: DocumentList | None) -> tuple[set[str], bool]:
    """The new documents' ids, and whether those are all."""
    if old is None or new is None:
        return set(), False
    had, has, is_complete = document_checksums(old, new)
    return has.keys() - had.keys(), is_complete


class _Prober:
    def __init__(
        self, evaluator: Evaluator, configuration: Configuration, recorder: Recorder | None
    ) -> None:
        self._evaluator, self._configuration, self._recorder = evaluator, configuration, recorder
        self._inputs = _Inputs(configuration.dataset)
        self.has_had_chunks, self.error = False, ""

    def settle(self, parts: Sequence[_Part]) -> Iterator[_Part]:
        """Each part, once it was reached or has had all its tries."""
        while parts:
            for part in parts:
                part.tries += 1
            for turn in range(_MOST_INPUTS):
                self._ask([part for part in parts if not part.reached_by], turn)
            unsettled = []
            for part in parts:
                if part.reached_by or part.tries == len(part.questions) or not self.has_had_chunks:
                    yield part
                else:
                    unsettled.append(part)
            parts = unsettled

    def _ask(self, parts: Iterable[_Part], turn: int) -> None:
        """Each part's next question, with the inputs whose turn it is."""
        asked: dict[str, tuple[Case, list[_Part]]] = {}
        for part in parts:
            question = part.questions[part.tries - 1][0]
            for inputs in self._inputs.of(part.doc_id)[turn : turn + 1]:
                id_ = f"probe-{fingerprint(letters_as_written(question), inputs)[:10]}"
                asked.setdefault(id_, (Case(id_, question, inputs=inputs), []))[1].append(part)
        cases = [case for case, _ in asked.values()]
        for case, trace in self._evaluator.ask(self._configuration, cases, recorder=self._recorder):
            chunks = self._chunks_of(trace)
            for part in asked[case.id][1]:
                part.answered += chunks is not None and turn == 0
                if self._reaches(part, chunks or []):
                    part.reached_by = case.id.removeprefix("probe-")
                    part.chars = sum(len(chunk.text) for chunk in chunks or ())
                else:
                    part.missed[case.id.removeprefix("probe-")] = None

    def _chunks_of(self, trace: Trace) -> list[Chunk] | None:
        if trace.whole_retrieval is None:
            self.error = self.error or trace.error or "the reply has no chunks"
            return None
        self.has_had_chunks = True
        return trace.whole_retrieval.all_chunks

    def _reaches(self, part: _Part, chunks: Sequence[Chunk]) -> bool:
        """A copy of the part serves as well, so that removing duplicates loses nothing."""
        if any(self._is_from(part, chunk) for chunk in chunks):
            return True
        sentence = part.questions[part.tries - 1][1]
        if not any(sentence in letters(chunk.text) for chunk in chunks):
            return False
        # One sentence may be a quotation, or a footer that is worded a little differently.
        part.found_elsewhere.add(part.tries)
        return part.is_a_copy or 2 * len(part.found_elsewhere) > len(part.questions)

    def _is_from(self, part: _Part, chunk: Chunk) -> bool:
        locator = self._configuration.dataset.locator
        assert locator is not None
        located = locator.locate(chunk)
        if not located.placements:
            # A summary, or text that is cleaned past recognition: only the id can tell.
            return located.doc_id == part.doc_id
        if any(placement.doc_id != part.doc_id for placement in located.placements):
            return False
        spans = ((place.spans[0][0], place.spans[-1][1]) for place in located.placements)
        return any(
            2 * (min(end, part.end) - max(start, part.start))
            >= min(end - start, part.end - part.start)
            for start, end in spans
        )


class _Inputs:
    """A pipeline may filter by a case's inputs, such as a tenant, so probes borrow those."""

    def __init__(self, dataset: Dataset) -> None:
        self._by_key: dict[str, dict[str, Any]] = {}
        self._by_document: dict[str, list[str]] = defaultdict(list)
        uses = Counter[str]()
        if any(question.case.inputs for question in dataset.questions):
            for question in dataset.questions:
                self._by_key[key := fingerprint(question.case.inputs)] = question.case.inputs
                uses[key] += 1
                for doc_id in question.documents:
                    self._by_document[doc_id].append(key)
        self._commonest = sorted(uses, key=lambda key: (-uses[key], key))[:_MOST_INPUTS]

    def of(self, doc_id: str) -> list[dict[str, Any]]:
        """Those of the questions about this document come first."""
        keys = dict.fromkeys([*self._by_document.get(doc_id, ()), *self._commonest])
        return [self._by_key[key] for key in keys] or [{}]


def _chosen_parts(configuration: Configuration, baseline: RunInfo | None) -> list[_Part]:
    """One part of each document, then a second of each, and so on."""
    dataset, most = configuration.dataset, configuration.project.settings.gate.probes
    if not most or dataset.scan is None or not configuration.takes_any_question:
        return []
    by_document = [*map(_parts_of, _chosen_documents(dataset, most, baseline))]
    homes = Counter(
        text
        for parts in by_document
        for text in {sentence.letters for part in parts for sentence in part.sentences}
    )
    in_turns = (part for turn in zip_longest(*by_document) for part in turn if part)
    chosen = list(islice(in_turns, most))
    for part in chosen:
        unique = [sentence for sentence in part.sentences if homes[sentence.letters] == 1]
        # A footer that other documents share would come back from anywhere.
        part.questions, part.is_a_copy = _questions_for(part, unique or part.sentences), not unique
    return chosen


def _chosen_documents(dataset: Dataset, most: int, baseline: RunInfo | None) -> list[Document]:
    """Some new ones, the baseline's, and then the rest.

    Each folder and type of file gets a turn early, since those are what a filter loses.
    """
    ranked = sorted(
        (zlib.crc32(document.text.encode(errors="replace")), document.doc_id)
        for document in _documents(dataset)
    )
    by_kind: dict[tuple[str, str], str] = {}
    for _, doc_id in ranked:
        by_kind.setdefault((dirname(doc_id), splitext(doc_id)[1]), doc_id)
    leaders = set(islice(by_kind.values(), most // 3))
    ids = sorted((doc_id for _, doc_id in ranked), key=lambda doc_id: doc_id not in leaders)
    if baseline and dataset.scan and len(ids) > most:
        added: set[str] = set()
        if baseline.fingerprints.get("corpus") != dataset.scan.fingerprint:
            today = list_documents(dataset.scan.doc_ids, dataset.scan.checksums)
            added, _ = added_documents(baseline.documents, today)
        new = set(islice(filter(added.__contains__, ids), most // 10))
        probed = {probe.doc_id for probe in baseline.probes}
        ids.sort(key=lambda doc_id: (doc_id not in new, doc_id not in probed))
    turns = {doc_id: turn for turn, doc_id in enumerate(ids[:most])}
    chosen = (document for document in _documents(dataset) if document.doc_id in turns)
    return sorted(chosen, key=lambda document: turns[document.doc_id])


def _documents(dataset: Dataset) -> Iterable[Document]:
    """From memory, unless the corpus is very large or `corpus.sample` is set."""
    scan = dataset.scan
    if scan and dataset.corpus is scan.corpus and len(scan.documents) == len(scan.doc_ids):
        return (Document(doc_id, document.text) for doc_id, document in scan.documents.items())
    return dataset.corpus or ()


def _parts_of(document: Document) -> list[_Part]:
    """Those that have words to ask with, in the order of their sentences' lowest hashes."""
    text, parts = without_markup(document.text).replace(BLANK, " "), []
    for start, end in chunk_spans(text, PART_CHARS):
        spans = [(start + a, start + b) for a, b in sentence_spans(text[start:end])]
        sentences = _sentences(text, spans) or _sentences(text, [(start, end)])
        if sentences:
            parts.append(_Part(document.doc_id, text, start, end, sorted(sentences)))
    return sorted(parts, key=lambda part: part.sentences[0].hash)


def _sentences(text: str, spans: Iterable[tuple[int, int]]) -> list[_Sentence]:
    sentences = []
    for start, end in spans:
        if end - start > _SENTENCE_CHARS:
            end = start + next(chunk_spans(text[start:end], _SENTENCE_CHARS), (0, 0))[1]
        kept = letters_as_written(text[start:end])
        if len(encoded := kept.encode()) >= _FEWEST_BYTES:
            sentences.append(_Sentence(zlib.crc32(encoded), kept, start, end))
    return sentences


def _questions_for(part: _Part, sentences: list[_Sentence]) -> list[tuple[str, str]]:
    """Three sentences, then two longer passages, which suit a dense index better, then more.

    A part with few questions repeats them, so that one bad call can't lose it.
    """
    sentences = list({sentence.letters: sentence for sentence in sentences}.values())
    sentences.sort(key=lambda sentence: len(sentence.letters.encode()) < _TELLING_BYTES)
    spans = [(sentence, sentence.end) for sentence in sentences[:MOST_TRIES]]
    for sentence in sentences[:2]:
        passage = next(chunk_spans(part.text[sentence.start : part.end], _PASSAGE_CHARS))
        spans.insert(min(len(spans), _FEWEST_TRIES), (sentence, sentence.start + passage[1]))
    questions = {" ".join(part.text[s.start : end].split()): s.letters for s, end in spans}
    tries = min(max(len(questions), _FEWEST_TRIES), MOST_TRIES)
    return list(islice(cycle(questions.items()), tries))
