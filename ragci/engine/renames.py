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
from ragci.text.folding import FoldedText, fold
from ragci.text.locate import QuoteSearch
from ragci.text.names import DocumentNames, folders_agree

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
    if not (missing := named - names.doc_ids):
        return {}
    quotes: dict[str, set[str]] = defaultdict(set)
    for passage in passages:
        if passage.doc_id in missing and passage.text:
            quotes[passage.doc_id or ""].add(passage.text)
    homes = homes_of(corpus, set().union(*quotes.values()))
    by_fingerprint = _homes_by_fingerprint(cases, corpus, missing)
    folders = set(map(dirname, names.doc_ids))
    renamed = {}
    for old in sorted(missing):
        namesakes = names.namesakes(old)
        # `b/index.md` is no new name for `a/index.md` while `a` exists, or other labels use it.
        likely = [doc_id for doc_id in namesakes if folders_agree(old, doc_id)]
        if not likely and dirname(old) not in folders:
            likely = _with_most_of_the_path(old, [d for d in namesakes if d not in named])
        evidence = (
            None if "#" in old else names.same(old),
            by_fingerprint.get(old),
            _home_of_quotes(old, quotes[old], homes, namesakes),
            likely[0] if len(likely) == 1 else None,
        )
        if new := next(filter(None, evidence), None):
            renamed[old] = new
    return renamed


def homes_of(corpus: Iterable[Document], quotes: Collection[str]) -> dict[str, list[str]]:
    """For those of the quotes that are in the corpus, the documents that have them."""
    search, found = QuoteSearch(quotes), defaultdict(list)
    for document in corpus if quotes else ():
        for quote in search.held_by(FoldedText(document.text)):
            found[quote].append(document.doc_id)
    return dict(found)


def is_telling(quote: str) -> bool:
    return len(fold(quote).encode()) >= _TELLING_BYTES


def _with_most_of_the_path(old: str, doc_ids: Sequence[str]) -> list[str]:
    """After a folder is renamed, the folders inside it still tell namesakes apart."""

    def shared(doc_id: str) -> int:
        pairs = zip(old.split("/")[::-1], doc_id.split("/")[::-1], strict=False)
        return next((at for at, (one, other) in enumerate(pairs) if one != other), 0)

    def score(doc_id: str) -> tuple[int, bool]:
        return shared(doc_id), doc_id.count("/") == old.count("/")

    best = max(map(score, doc_ids), default=None)
    return [doc_id for doc_id in doc_ids if score(doc_id) == best]


def _home_of_quotes(
    old: str, quotes: Collection[str], homes: Mapping[str, list[str]], namesakes: Sequence[str]
) -> str | None:
    votes = Counter(home for quote in quotes for home in homes.get(quote, ()))
    most = max(votes.values(), default=0)
    leaders = [doc_id for doc_id, count in votes.items() if count == most]
    if len(both := _with_most_of_the_path(old, [d for d in leaders if d in namesakes])) == 1:
        return both[0]
    if len(leaders) != 1 or 2 * most < len(quotes):
        return None
    held = "".join(quote for quote in quotes if leaders[0] in homes.get(quote, ()))
    return leaders[0] if is_telling(held) else None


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


def _homes_by_fingerprint(
    cases: Sequence[Case], corpus: Iterable[Document], missing: Collection[str]
) -> dict[str, str]:
    """For a missing document, the one that has its whole text, or half of its sentences."""
    known = {old: found.split(".") for old, found in fingerprints(cases).items() if old in missing}
    owners = defaultdict(list)
    for old, hashes in known.items():
        for each in hashes:
            owners[each].append(old)
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for document in corpus if known else ():
        whole, sentences = _hashes_of(document)
        for old in {old for each in (whole, *sentences) for old in owners.get(each, ())}:
            its_whole, *its_sentences = known[old]
            shared = len(sentences.intersection(its_sentences))
            if whole == its_whole or (shared and 2 * shared >= len(its_sentences)):
                votes[old][document.doc_id] = shared + (whole == its_whole)
    leaders = {old: counts.most_common(2) for old, counts in votes.items()}
    return {old: two[0][0] for old, two in leaders.items() if len({n for _, n in two}) == len(two)}


def page_labels(case: Case) -> list[str]:
    options = (option for p in case.required_passages if p.grade > 0 for option in p.options)
    return [option.doc_id for option in options if option.doc_id and option.is_whole_document]


def with_fingerprints(cases: Sequence[Case], corpus: Iterable[Document]) -> list[Case]:
    """Brought up to date. A document that is gone keeps the one that it had."""
    labels = [ids if len(ids) <= _MOST_LABELS else [] for ids in map(page_labels, cases)]
    named, known = {doc_id for doc_ids in labels for doc_id in doc_ids}, fingerprints(cases)
    changed: dict[str, tuple[str, set[str]]] = {}
    for document in corpus if named else ():
        if document.doc_id in named:
            whole, sentences = _hashes_of(document)
            if not known.get(document.doc_id, "").startswith(whole):
                changed[document.doc_id] = whole, sentences
    wanted, holders = set().union(*(hashes for _, hashes in changed.values())), Counter[str]()
    for document in corpus if changed else ():
        holders.update(wanted & _hashes_of(document)[1])
    for doc_id, (whole, sentences) in changed.items():
        unique = sorted(sentence for sentence in sentences if holders[sentence] == 1)
        known[doc_id] = ".".join([whole, *unique[:_SENTENCES_KEPT]])

    def updated(case: Case, doc_ids: list[str]) -> Case:
        extra = case.extra | {
            FINGERPRINTS: {doc_id: known[doc_id] for doc_id in doc_ids if doc_id in known}
        }
        return replace(
            case, extra={name: v for name, v in extra.items() if v or name != FINGERPRINTS}
        )

    return list(map(updated, cases, labels))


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
