"""Finds a golden set's passages in a corpus, and the documents that were renamed since.

A document is known by the passages quoted from it, and else by its name. A label that names only
a document has no quote, so its case keeps a fingerprint of the document: a hash of the whole text,
then hashes of a few sentences that no other document had.
"""

import hashlib
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from posixpath import dirname

from msgspec.structs import replace

from ragci.contract import Document
from ragci.io.corpus import page_starts
from ragci.model.case import FINGERPRINTS, Case, Passage, Place
from ragci.text.folding import FoldedText, fold, letters
from ragci.text.locate import Needles, copies, holds
from ragci.text.names import DocumentNames

# Past this, only the documents that hold a passage are kept. Chunks of the others match by text.
_MOST_KEPT_CHARS = 100_000_000
_PROBE_LETTERS = 48
# Less text than this, about six English words, may stand in an unrelated document by chance.
_TELLING_BYTES = 30
_SENTENCES_KEPT = 6
# A test collection's pooled judgements would be buried under their fingerprints.
_MOST_LABELS = 10
# Stored fingerprints are hashes of these, so this must never change.
_HASHED_SENTENCE = re.compile(r"[^.!?。؟।|#*]{20,}")


class CorpusScan:
    """One pass over a corpus, in a time that doesn't grow with the number of passages."""

    def __init__(
        self, corpus: Iterable[Document], passages: Sequence[Passage], kept_chars: int = 0
    ) -> None:
        named = {passage.doc_id for passage in passages}
        homeless = {p.text: letters(p.text) for p in passages if p.doc_id is None and p.text}
        probes = Needles((wanted[:_PROBE_LETTERS], quote) for quote, wanted in homeless.items())
        self.corpus = corpus
        self._copies: dict[tuple[str | None, str], tuple[Place, ...]] = {}
        self.texts: dict[str, FoldedText] = {}
        """The documents that hold a passage."""
        self.documents: dict[str, FoldedText] = {}
        """Those, and the others among the first `kept_chars` characters."""
        self.homes: dict[str, list[str]] = {}
        """For a passage with no `doc_id`, by its text: the documents in which it occurs."""
        self.renamed: dict[str, str] = {}
        """The id of today for each document that the labels know by another."""
        self.doc_ids: list[str] = []
        self.checksums: list[int] = []
        """Of each document, in the order of `doc_ids`."""
        digest = hashlib.sha256()
        for document in corpus:
            doc_id, text = document.doc_id, FoldedText(document.text)
            content = f"{doc_id}\0{document.text}\0".encode(errors="replace")
            digest.update(content)
            self.doc_ids.append(doc_id)
            self.checksums.append(zlib.crc32(content))
            begun = probes.found_in(text)
            likely = {quote for quote, at in begun if text.letters.startswith(homeless[quote], at)}
            held = [quote for quote in likely if quote in text.text or copies(text, quote)]
            for quote in held:
                self.homes.setdefault(quote, []).append(doc_id)
            kept_chars -= len(document.text)
            if held or doc_id in named:
                self.texts[doc_id] = self.documents[doc_id] = text
            elif kept_chars >= 0:
                # A fresh one, since the search has left a copy of its letters in `text`.
                self.documents[doc_id] = FoldedText(document.text)
        self.fingerprint = digest.hexdigest()[:16]
        self.page_starts = page_starts(corpus)

    @cached_property
    def names(self) -> DocumentNames:
        return DocumentNames(self.corpus, self.doc_ids)

    def home(self, passage: Passage) -> str | None:
        return self.renamed.get(passage.doc_id or "", passage.doc_id)

    def places(self, passage: Passage) -> tuple[Place, ...]:
        """Where it is: at its offsets, elsewhere in its document or, if it names none, in any."""
        home, quote = self.home(passage), passage.text or ""
        if home in self.texts:
            text, start, end = self.texts[home].text, passage.char_start, passage.char_end
            if passage.is_whole_document:
                return (Place(home, 0, len(text)),)
            if start is not None and end and holds(text, start, end, quote or text[start:end]):
                return (Place(home, start, end),)
        if (home, quote) not in self._copies:
            homes = self.homes.get(quote, []) if home is None else {home} & self.texts.keys()
            found = (Place(d, *span) for d in homes for span in copies(self.texts[d], quote))
            self._copies[home, quote] = tuple(found)
        return self._copies[home, quote]

    def text_at(self, place: Place) -> str:
        return self.texts[place.doc_id].text[place.start : place.end]


def scan_corpus(corpus: Iterable[Document], cases: Sequence[Case]) -> CorpusScan:
    """The corpus is read again if the labels name a document that it lacks."""
    passages = [p for case in cases for label in case.required_passages for p in label.options]
    scan = CorpusScan(corpus, passages, _MOST_KEPT_CHARS)
    if renamed := find_renames(cases, corpus, scan.names):
        scan = CorpusScan(corpus, [*passages, *map(Passage, renamed.values())], _MOST_KEPT_CHARS)
        scan.renamed = renamed
    return scan


def homes_of(corpus: Iterable[Document] | None, quotes: Collection[str]) -> dict[str, list[str]]:
    """For those of the quotes that are in the corpus, the documents that have them."""
    return CorpusScan(corpus or (), [Passage(text=q) for q in quotes]).homes if quotes else {}


def find_renames(
    cases: Sequence[Case], corpus: Iterable[Document], names: DocumentNames
) -> dict[str, str]:
    """For a missing document, the one document that the evidence points to."""
    passages = [passage for case in cases for passage in case.every_passage]
    named = {passage.doc_id for passage in passages if passage.doc_id}
    quotes: dict[str, set[str]] = {old: set() for old in sorted(named - names.doc_ids)}
    for passage in passages:
        if passage.doc_id in quotes and passage.text:
            quotes[passage.doc_id].add(passage.text)
    homes = homes_of(corpus, set().union(*quotes.values()))
    by_fingerprint = _votes_by_fingerprint(cases, corpus, quotes)
    folders = set(map(dirname, names.doc_ids if quotes else ()))
    renamed = {}
    for old in quotes:
        # `b/index.md` is no new name for `a/index.md` while `a` exists, or other labels use it.
        unused = [d for d in names.namesakes(old) if d not in named and dirname(old) not in folders]
        # The strongest comes first. Each counts only if it points to one document.
        evidence = (
            [] if "#" in old else [names.same(old)],
            _leaders(by_fingerprint[old]),
            _homes_of_quotes(old, quotes[old], homes, names.namesakes(old)),
            names.likely(old) or _closest_paths(old, unused),
        )
        for found in evidence:
            if len(found) == 1 and found[0]:
                renamed[old] = found[0]
                break
    return renamed


def is_telling(quote: str) -> bool:
    return len(fold(quote).encode()) >= _TELLING_BYTES


def _leaders(votes: Mapping[str, int]) -> list[str]:
    most = max(votes.values(), default=0)
    return [doc_id for doc_id, count in votes.items() if count == most]


def _closest_paths(old: str, doc_ids: Sequence[str]) -> list[str]:
    """After a folder is renamed, the folders inside it tell namesakes apart, or else the depth."""
    ends = [f"/{old.split('/', depth)[-1]}" for depth in range(old.count("/") + 1)]
    shared = {doc_id: sum(map(f"/{doc_id}".endswith, ends)) for doc_id in doc_ids}
    closest = _leaders(shared)
    return [doc_id for doc_id in closest if doc_id.count("/") == old.count("/")] or closest


def _homes_of_quotes(
    old: str, quotes: Collection[str], homes: Mapping[str, list[str]], namesakes: Sequence[str]
) -> list[str]:
    """The documents with most of the quotes. Under another name, half of them must be there."""
    leaders = _leaders(Counter(home for quote in quotes for home in homes.get(quote, ())))
    if same_name := [doc_id for doc_id in leaders if doc_id in namesakes]:
        return _closest_paths(old, same_name)
    held = [quote for quote in quotes if leaders and leaders[0] in homes.get(quote, ())]
    return leaders if 2 * len(held) >= len(quotes) and is_telling("".join(held)) else []


def _votes_by_fingerprint(
    cases: Sequence[Case], corpus: Iterable[Document], missing: Collection[str]
) -> dict[str, dict[str, int]]:
    """For a missing document, those that have its whole text or half of its sentences."""
    known = {old: found.split(".") for old, found in fingerprints(cases).items() if old in missing}
    owners = defaultdict(list)
    for old, hashes in known.items():
        for each in hashes:
            owners[each].append(old)
    votes: dict[str, dict[str, int]] = defaultdict(dict)
    for document in corpus if known else ():
        whole, sentences = _hashes_of(document)
        shared = Counter(old for each in {whole, *sentences} for old in owners.get(each, ()))
        for old, count in shared.items():
            its_whole, *its_sentences = known[old]
            if whole == its_whole or 2 * count >= len(its_sentences):
                votes[old][document.doc_id] = count
    return votes


def fingerprints(cases: Iterable[Case]) -> dict[str, str]:
    """By doc_id."""
    known: dict[str, str] = {}
    for case in cases:
        stored = case.extra.get(FINGERPRINTS)
        if isinstance(stored, dict):
            known.update({doc_id: str(hashes) for doc_id, hashes in stored.items()})
    return known


def _hash(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _hashes_of(document: Document) -> tuple[str, set[str]]:
    """Of its whole text, and of each sentence."""
    folded = fold(document.text)
    return _hash(folded), set(map(_hash, _HASHED_SENTENCE.findall(folded)))


def page_labels(case: Case) -> list[str]:
    return [p.doc_id for p in case.every_passage if p.doc_id and p.is_whole_document]


def with_fingerprints(cases: Sequence[Case], corpus: Iterable[Document]) -> list[Case]:
    """Brought up to date. A document that is gone keeps the one that it had."""
    labels = [ids if len(ids) <= _MOST_LABELS else [] for ids in map(page_labels, cases)]
    named = set().union(*labels)
    known = fingerprints(cases)
    changed: dict[str, tuple[str, set[str]]] = {}
    for document in corpus if named else ():
        if document.doc_id in named:
            whole, sentences = _hashes_of(document)
            if not known.get(document.doc_id, "").startswith(whole):
                changed[document.doc_id] = whole, sentences
    wanted = set().union(*(sentences for _, sentences in changed.values()))
    holders: Counter[str] = Counter()
    for document in corpus if changed else ():
        holders.update(wanted & _hashes_of(document)[1])
    for doc_id, (whole, sentences) in changed.items():
        unique = sorted(sentence for sentence in sentences if holders[sentence] == 1)
        known[doc_id] = ".".join([whole, *unique[:_SENTENCES_KEPT]])
    updated = []
    for case, doc_ids in zip(cases, labels, strict=True):
        extra = case.extra | {FINGERPRINTS: {d: known[d] for d in doc_ids if d in known}}
        if not extra[FINGERPRINTS]:
            del extra[FINGERPRINTS]
        updated.append(replace(case, extra=extra))
    return updated


def fingerprinted_by_baseline(
    cases: Sequence[Case], corpus: Iterable[Document], checksums: Mapping[str, str]
) -> list[Case]:
    """Fingerprint the documents that were renamed before they had one, if a baseline knew them."""
    missing = {old for case in cases for old in page_labels(case) if old in checksums}
    missing -= fingerprints(cases).keys()
    if missing:
        missing -= {document.doc_id for document in corpus}
    found = [
        Document(old, document.text)
        for document in (corpus if missing else ())
        for old in missing
        if _hash(f"{old}\0{document.text}\0") == checksums[old]
    ]
    return with_fingerprints(cases, found) if found else list(cases)
