"""Probes find out which parts of the corpus the pipeline can bring back.

A part is a document, or a piece of a long one. Its own sentences are asked as questions, one after
another, until some of its text comes back. That shows what is lost, and says nothing of quality.
Documents and sentences are chosen by a hash of their text, so that other edits don't change them.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice, zip_longest
from posixpath import dirname, splitext
from typing import Any, NamedTuple

from ragci.contract import Chunk, Document
from ragci.engine.dataset import Dataset
from ragci.engine.evaluator import Configuration, Evaluator
from ragci.engine.journal import Recorder
from ragci.engine.provenance import document_checksums, list_documents
from ragci.metrics.locating import Locator
from ragci.model.case import Case
from ragci.model.run import DocumentList, Probe, RunInfo
from ragci.record import fingerprint
from ragci.text.folding import BLANK, letters, letters_as_written, without_markup
from ragci.text.tokens import chunk_spans, sentence_spans
from ragci.text.wording import count

_PART_CHARS, _SENTENCE_CHARS, _PASSAGE_CHARS = 8_000, 300, 600
_FEWEST_TRIES, _MOST_TRIES, _MOST_INPUTS, _PILOT = 3, 8, 4, 8
# In bytes of letters, which weigh scripts about evenly.
_TELLING_BYTES, _FEWEST_BYTES = 40, 12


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
    found_elsewhere: set[int] = field(default_factory=set)
    """The tries whose sentence came back, but not as this part's."""
    tries: int = 0
    answered: int = 0
    reached: Probe | None = None

    def hear(self, id_: str, chunks: Sequence[Chunk], locator: Locator) -> None:
        """Take the reply to this try. A copy serves as well, so removing duplicates is no loss."""
        is_reached = any(self._holds(chunk, locator) for chunk in chunks)
        sentence = self.questions[self.tries - 1][1]
        if not is_reached and any(sentence in letters(chunk.text) for chunk in chunks):
            # One sentence may be a quotation, or a footer that is worded a little differently.
            self.found_elsewhere.add(self.tries)
            is_reached = self.is_a_copy or 2 * len(self.found_elsewhere) > len(self.questions)
        self.missed[id_] = None
        if is_reached:
            chars = sum(len(chunk.text) for chunk in chunks)
            self.reached = Probe(id_, self.doc_id, True, self.tries, self._line, chars=chars)

    def as_probe(self) -> Probe:
        missed = tuple(self.missed)
        failed = 2 * self.answered <= self.tries
        return self.reached or Probe("", self.doc_id, False, self.tries, self._line, missed, failed)

    @property
    def _line(self) -> int:
        return self.text.count("\n", 0, self.start) + 1

    def _holds(self, chunk: Chunk, locator: Locator) -> bool:
        located = locator.locate(chunk)
        if not located.placements:
            # A summary, or text that is cleaned past recognition: only the id can tell.
            return located.doc_id == self.doc_id
        if any(place.doc_id != self.doc_id for place in located.placements):
            return False
        for place in located.placements:
            start, end = place.spans[0][0], place.spans[-1][1]
            # They share at least half of the shorter one.
            shared = min(end, self.end) - max(start, self.start)
            if 2 * shared >= min(end - start, self.end - self.start):
                return True
        return False


def planned_probes(configuration: Configuration) -> list[Case]:
    """The first question about each part that would be probed. Most take no other."""
    parts = _chosen_parts(configuration, None)
    return [Case(f"probe-{at}", part.questions[0][0]) for at, part in enumerate(parts)]


def probe(
    evaluator: Evaluator,
    configuration: Configuration,
    baseline: RunInfo | None = None,
    recorder: Recorder | None = None,
) -> tuple[Probe, ...]:
    """`baseline` only steers the choice among more documents than `gate.probes`."""
    parts = _chosen_parts(configuration, baseline)
    if not parts or not (locator := configuration.dataset.locator):
        return ()
    console = configuration.project.console
    inputs_of = _inputs_by_document(configuration.dataset)
    errors: list[str] = []

    def ask(waiting: list[_Part], turn: int) -> None:
        """Each part's question of this try, with the inputs whose turn it is."""
        cases: dict[str, Case] = {}
        askers = defaultdict(list)
        for part in (part for part in waiting if not part.reached):
            question = part.questions[part.tries - 1][0]
            for inputs in inputs_of(part.doc_id)[turn : turn + 1]:
                id_ = f"probe-{fingerprint(letters_as_written(question), inputs)[:10]}"
                cases.setdefault(id_, Case(id_, question, inputs=inputs))
                askers[id_].append(part)
        for case, trace in evaluator.ask(configuration, cases.values(), recorder=recorder):
            chunks = trace.whole_retrieval.all_chunks if trace.whole_retrieval else None
            if chunks is None:
                errors.append(trace.error or "the reply has no chunks")
            for part in askers[case.id]:
                part.answered += chunks is not None and turn == 0
                part.hear(case.id.removeprefix("probe-"), chunks or [], locator)

    with console.progress("Probes", len(parts)) as advance:
        for waiting in (parts[:_PILOT], parts[_PILOT:]):
            # A pipeline that gives no chunks for the first few isn't asked any further.
            while waiting and (not errors or any(p.answered or p.reached for p in parts)):
                for part in waiting:
                    part.tries += 1
                for turn in range(_MOST_INPUTS):
                    ask(waiting, turn)
                unsettled = [p for p in waiting if not p.reached and p.tries < len(p.questions)]
                for _ in range(len(waiting) - len(unsettled)):
                    advance()
                waiting = unsettled
    probes = sorted(map(_Part.as_probe, parts), key=lambda probe: (probe.doc_id, probe.line))
    if failed := sum(probe.failed for probe in probes):
        console.warn(f"{count(failed, 'part')} of the corpus couldn't be probed: {errors[0]}")
    return tuple(probes)


def added_documents(old: DocumentList | None, new: DocumentList | None) -> tuple[set[str], bool]:
    """The new documents' ids, and whether those are all."""
    if old is None or new is None:
        return set(), False
    had, has, is_complete = document_checksums(old, new)
    return has.keys() - had.keys(), is_complete


def _inputs_by_document(dataset: Dataset) -> Callable[[str], list[dict[str, Any]]]:
    """A pipeline may filter by a case's inputs, such as a tenant, so probes borrow those.

    Those of the questions about a document come first, and then the commonest.
    """
    questions = dataset.questions if any(q.case.inputs for q in dataset.questions) else []
    keys = [fingerprint(question.case.inputs) for question in questions]
    inputs, by_document = {}, defaultdict(list)
    for key, question in zip(keys, questions, strict=True):
        inputs[key] = question.case.inputs
        for doc_id in question.documents:
            by_document[doc_id].append(key)
    commonest = [key for key, _ in Counter(sorted(keys)).most_common(_MOST_INPUTS)]

    def inputs_of(doc_id: str) -> list[dict[str, Any]]:
        return [inputs[key] for key in dict.fromkeys(by_document[doc_id] + commonest)] or [{}]

    return inputs_of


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
    for start, end in chunk_spans(text, _PART_CHARS):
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
    spans = [(sentence, sentence.end) for sentence in sentences[:_MOST_TRIES]]
    for sentence in sentences[:2]:
        passage = next(chunk_spans(part.text[sentence.start : part.end], _PASSAGE_CHARS))
        spans.insert(_FEWEST_TRIES, (sentence, sentence.start + passage[1]))
    questions = {" ".join(part.text[s.start : end].split()): s.letters for s, end in spans}
    tries = min(max(len(questions), _FEWEST_TRIES), _MOST_TRIES)
    return list(islice(cycle(questions.items()), tries))
