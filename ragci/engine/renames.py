"""Works out what has become of the documents that a golden set names and the corpus lacks.

A document is known by the passages quoted from it, and else by its name. A label that names only
a document has no quote, so its case keeps a fingerprint of the document: a hash of the whole text,
then hashes of a few sentences that no other document had.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from posixpath import dirname

from msgspec.structs import replace

from ragci.contract import Document
from ragci.model.case import FINGERPRINTS, Case
from ragci.text.folding import fold
from ragci.text.locate import homes_of
from ragci.text.names import DocumentNames

# Less text than this, about six English words, may stand in an unrelated document by chance.
_TELLING_BYTES = 30
_SENTENCES_KEPT = 6
# A test collection's pooled judgements would be buried under their fingerprints.
_MOST_LABELS = 10
# Stored fingerprints are hashes of these, so this must never change.
_HASHED_SENTENCE = re.compile(r"[^.!?。؟।|#*]{20,}")


def find_renames(
    cases: Sequence[Case], corpus: Iterable[Document], names: DocumentNames
) -> dict[str, str]:
    """For a missing document, the one document that the evidence points to."""
    passages = [p for case in cases for label in case.required_passages for p in label.options]
    named = {passage.doc_id for passage in passages if passage.doc_id and passage.grade > 0}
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
        evidence = (
            [] if "#" in old else [names.same(old)],
            _leaders(by_fingerprint[old]),
            _homes_of_quotes(old, quotes[old], homes, names.namesakes(old)),
            names.likely(old) or _closest_paths(old, unused),
        )
        if new := next((found[0] for found in evidence if len(found) == 1 and found[0]), None):
            renamed[old] = new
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
    return _leaders({d: d.count("/") == old.count("/") for d in _leaders(shared)})


def _homes_of_quotes(
    old: str, quotes: Collection[str], homes: Mapping[str, list[str]], namesakes: Sequence[str]
) -> list[str]:
    """The documents with most of the quotes. Under another name, half of them must be there."""
    leaders = _leaders(Counter(home for quote in quotes for home in homes.get(quote, ())))
    if both := _closest_paths(old, [doc_id for doc_id in leaders if doc_id in namesakes]):
        return both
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
        for old, count in Counter(
            o for h in {whole, *sentences} for o in owners.get(h, ())
        ).items():
            if whole == known[old][0] or 2 * count >= len(known[old]) - 1:
                votes[old][document.doc_id] = count
    return votes


def fingerprints(cases: Iterable[Case]) -> dict[str, str]:
    """By doc_id."""
    stored = (found for case in cases if isinstance(found := case.extra.get(FINGERPRINTS), dict))
    return {doc_id: str(hashes) for found in stored for doc_id, hashes in found.items()}


def _hash(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _hashes_of(document: Document) -> tuple[str, set[str]]:
    """Of its whole text, and of each sentence."""
    folded = fold(document.text)
    return _hash(folded), set(map(_hash, _HASHED_SENTENCE.findall(folded)))


def page_labels(case: Case) -> list[str]:
    options = (option for p in case.required_passages if p.grade > 0 for option in p.options)
    return [option.doc_id for option in options if option.doc_id and option.is_whole_document]


def with_fingerprints(cases: Sequence[Case], corpus: Iterable[Document]) -> list[Case]:
    """Brought up to date. A document that is gone keeps the one that it had."""
    labels = [ids if len(ids) <= _MOST_LABELS else [] for ids in map(page_labels, cases)]
    named, known = set().union(*labels), fingerprints(cases)
    today = {d.doc_id: _hashes_of(d) for d in (corpus if named else ()) if d.doc_id in named}
    changed = {d: found for d, found in today.items() if not known.get(d, "").startswith(found[0])}
    wanted = set().union(*(sentences for _, sentences in changed.values()))
    holders = Counter(h for d in (corpus if changed else ()) for h in wanted & _hashes_of(d)[1])
    for doc_id, (whole, sentences) in changed.items():
        unique = sorted(sentence for sentence in sentences if holders[sentence] == 1)
        known[doc_id] = ".".join([whole, *unique[:_SENTENCES_KEPT]])
    updated = []
    for case, doc_ids in zip(cases, labels, strict=True):
        extra = case.extra | {FINGERPRINTS: {d: known[d] for d in doc_ids if d in known}}
        updated.append(
            replace(case, extra={k: v for k, v in extra.items() if v or k != FINGERPRINTS})
        )
    return updated


def fingerprinted_by_baseline(
    cases: Sequence[Case], corpus: Iterable[Document], checksums: Mapping[str, str]
) -> list[Case]:
    """Fingerprint the documents that were renamed before they had one, if a baseline knew them."""
    missing = {old for case in cases for old in page_labels(case) if old in checksums}
    missing -= fingerprints(cases).keys()
    missing -= {document.doc_id for document in corpus} if missing else set()
    found = [
        Document(old, document.text)
        for document in (corpus if missing else ())
        for old in missing
        if _hash(f"{old}\0{document.text}\0") == checksums[old]
    ]
    return with_fingerprints(cases, found) if found else list(cases)
