"""The golden set and the corpus, loaded and checked against each other.

A chunk's place in the corpus holds no text, so a baseline can keep it.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

from msgspec.structs import replace
from pathspec import GitIgnoreSpec

from ragci.contract import Chunk
from ragci.engine.scan import CorpusScan, scan_corpus
from ragci.io.documents import page_at
from ragci.metrics.locating import Locator
from ragci.metrics.matching import Matcher
from ragci.model.case import PAGE, Case, Passage, Place, Question, Target
from ragci.model.protocols import Corpus
from ragci.model.run import ChunkPlace, Result
from ragci.model.trace import Observation, Trace
from ragci.record import fingerprint
from ragci.stats.resampling import joined_by
from ragci.text.aligning import stands_alone
from ragci.text.folding import fold, letters
from ragci.text.names import DocumentNames

_MOST_BRANCHES = 5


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


def prepare_questions(cases: Sequence[Case], scan: CorpusScan | None) -> list[Question]:
    labels = [[_target(passage, scan) for passage in case.relevant] for case in cases]
    targets = [_each_once(found) for found in labels]
    return [
        Question(case, question_key(case), group, targets[at], _why_stale(labels[at], scan))
        for at, (case, group) in enumerate(zip(cases, _groups(cases, targets), strict=True))
    ]


def question_key(case: Case) -> str:
    """A hash of the question and its passages' text. Offsets, tags and wrapping don't change it."""
    passages = sorted(
        fold(p.text) if p.text is not None else f"{p.first_doc_id}\0{p.char_start}\0{p.char_end}"
        for p in case.relevant
    )
    return fingerprint(fold(case.question), passages)[:12]


def _each_once(targets: list[Target]) -> tuple[Target, ...]:
    """A passage or document that is labelled twice counts once, with its highest grade."""
    if len(targets) < 2:
        return tuple(targets)
    kept: list[Target] = []
    positions: dict[Hashable, int] = {}
    for target in targets:
        identities = _identities(target)
        at = next((positions[each] for each in identities if each in positions), len(kept))
        positions |= dict.fromkeys(identities, at)
        if at == len(kept):
            kept.append(target)
            continue
        first = kept[at]
        passage = replace(first.passage, grade=max(first.passage.grade, target.passage.grade))
        more = [option for option in target.alternatives if option not in first.alternatives]
        kept[at] = Target(passage, first.places, (*first.alternatives, *more))
    return tuple(kept)


def _identities(target: Target) -> list[Hashable]:
    """Two labels that share one of these are the same."""
    if target.passage.is_whole_document:
        return [normalize("NFC", target.doc_id or "")]
    wanted = letters(target.passage.text or "")
    if stands_alone(wanted):
        return [*target.places[:1], (wanted,)]
    return [*target.places[:1]] or [(target.doc_id, wanted)]


def _target(passage: Passage, scan: CorpusScan | None) -> Target:
    """In a corpus, one that has no places is stale. Then so are all its alternatives."""
    if passage.alternatives:
        options = (replace(p, grade=passage.grade, alternatives=()) for p in passage.options)
        found = [t for option in options if (t := _target(option, scan)).places or not scan]
        return replace(found[0], alternatives=tuple(found[1:])) if found else Target(passage)
    doc_id, start, end = passage.doc_id, passage.char_start, passage.char_end
    if scan is None:
        if doc_id is None or start is None or end is None:
            return Target(passage)
        return Target(passage, (Place(doc_id, start, end),))
    if not (places := scan.places(passage)):
        return Target(passage)
    passage = replace(passage, doc_id=scan.home(passage))
    if passage.is_whole_document:
        return Target(passage, places)
    if start is not None:
        places = (min(places, key=lambda place: abs(place.start - start)),)
    # With its text as it stands today, and its page if it is in a PDF.
    passage = replace(passage, text=scan.text_at(places[0]))
    if page := page_at(scan.page_starts.get(places[0].doc_id, ()), places[0].start):
        passage = replace(passage, extra=passage.extra | {PAGE: page})
    return Target(passage, places)


def _why_stale(targets: Sequence[Target], scan: CorpusScan | None) -> str | None:
    if scan is None or not (lost := [target for target in targets if not target.places]):
        return None
    if (doc_id := scan.home(lost[-1].passage)) is None or doc_id in scan.texts:
        return f"the passage is no longer in {doc_id or 'the corpus'}"
    near = "".join(f", which has {name!r}" for name in scan.names.namesakes(doc_id)[:1])
    return f"the document {doc_id!r} is not in the corpus{near}"


def _groups(cases: Sequence[Case], targets: Sequence[Sequence[Target]]) -> list[str | None]:
    """`group` where it is given. Otherwise one conversation, or one passage, makes a group."""
    links = _conversation_links(cases)
    spans: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
    for at, (case, case_targets) in enumerate(zip(cases, targets, strict=True)):
        if case.group:
            links[at] = []
            continue
        for target in case_targets:
            passage = target.passage
            if passage.is_whole_document:
                # A lost page must count once for each of its questions, or it could never block.
                links[at].append((passage.doc_id, fold(case.question), None))
            elif len(target.places) == 1:
                place = target.places[0]
                spans[place.doc_id].append((place.start, place.end, at))
            elif passage.text is not None:
                links[at].append((passage.doc_id, fold(passage.text)))
    for doc_id, in_document in spans.items():
        stretch, reached = 0, 0
        for start, end, at in sorted(in_document):
            stretch = stretch if start < reached else start
            reached = max(reached, end)
            links[at].append((doc_id, stretch))
    numbers = joined_by(links).tolist()
    sizes = Counter(numbers)
    names: dict[int, str] = {}
    for case, number in zip(cases, numbers, strict=True):
        if sizes[number] > 1:
            names[number] = min(names.get(number, f"~{case.id}"), f"~{case.id}")
    return [case.group or names.get(n) for case, n in zip(cases, numbers, strict=True)]


def _conversation_links(cases: Sequence[Case]) -> list[list[Hashable]]:
    """For each case, keys that it shares with the earlier and later turns of its conversation.

    An earlier turn is a case whose questions so far begin this one's history.
    """
    if not any(case.history for case in cases):
        return [[] for _ in cases]
    paths = []
    for case in cases:
        asked = [*(turn.content for turn in case.history if turn.role == "user"), case.question]
        path = [fingerprint(case.inputs)]
        for question in asked:
            path.append(fingerprint(path[-1], fold(question)))
        paths.append(path[1:])
    branches = defaultdict(set)
    for path in paths:
        branches[path[0]].update(path[1:2])
    # An opening such as "Hello" would join every conversation, and one group can never block.
    turns = {p[-1] for p in paths if len(p) > 1 or 0 < len(branches[p[0]]) <= _MOST_BRANCHES}
    return [[key for key in path if key in turns] for path in paths]
