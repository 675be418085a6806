"""Keeps the fingerprints by which a label that names only a document follows a rename."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from ragci.contract import Document
from ragci.engine.questions import relevant_passages
from ragci.engine.renames import fingerprints, hashes_of, text_hash
from ragci.model.case import FINGERPRINTS, Case
from ragci.model.protocols import Corpus

_SENTENCES_KEPT = 6
# A test collection's pooled judgements would be buried under their fingerprints.
_MOST_LABELS = 10


def page_labels(case: Case) -> list[str]:
    options = (option for passage in relevant_passages(case) for option in passage.options)
    return [option.doc_id for option in options if option.doc_id and option.is_whole_document]


def with_fingerprints(cases: Sequence[Case], corpus: Corpus) -> list[Case]:
    """Brought up to date. A document that is gone keeps the one that it had."""
    labels = [own if len(own := page_labels(case)) <= _MOST_LABELS else [] for case in cases]
    named, known = {doc_id for own in labels for doc_id in own}, fingerprints(cases)
    changed: dict[str, tuple[str, set[str]]] = {}
    for document in corpus if named else ():
        if document.doc_id in named:
            whole, sentences = hashes_of(document)
            if not known.get(document.doc_id, "").startswith(whole):
                changed[document.doc_id] = whole, sentences
    wanted, holders = set().union(*(own for _, own in changed.values())), Counter[str]()
    for document in corpus if changed else ():
        holders.update(wanted & hashes_of(document)[1])
    for doc_id, (whole, sentences) in changed.items():
        unique = sorted(sentence for sentence in sentences if holders[sentence] == 1)
        known[doc_id] = ".".join([whole, *unique[:_SENTENCES_KEPT]])

    def updated(case: Case, own: list[str]) -> Case:
        extra = case.extra | {
            FINGERPRINTS: {doc_id: known[doc_id] for doc_id in own if doc_id in known}
        }
        return replace(
            case, extra={name: v for name, v in extra.items() if v or name != FINGERPRINTS}
        )

    return list(map(updated, cases, labels))


def homes_by_answer(
    cases: Sequence[Case], corpus: Corpus, missing: Collection[str]
) -> dict[str, str]:
    """For labels with no fingerprint: the one document, named by none, that has their answers."""
    from ragci.golden.evidence import Claim, EvidenceIndex

    claims, known = defaultdict(list), fingerprints(cases)
    for case in cases:
        for old in page_labels(case):
            if case.reference_answer and old in missing and old not in known:
                claims[old].append(Claim(case.question, case.reference_answer))
    if not claims:
        return {}
    index = EvidenceIndex(corpus, [claim for own in claims.values() for claim in own])
    named, homes = {p.doc_id for case in cases for p in case.required_passages}, {}
    for old, own in claims.items():
        found = [
            e for claim in own for e in index.find(claim, None, 1) if e.fits and e.support > 0.7
        ]
        for new, votes in Counter(evidence.place.doc_id for evidence in found).most_common(1):
            if 2 * votes > len(own) and new not in named:
                homes[old] = new
    return homes


def fingerprinted_by_baseline(
    cases: Sequence[Case], corpus: Corpus, checksums: Mapping[str, str]
) -> list[Case]:
    """Fingerprint the documents that were renamed before they had one, if a baseline knew them."""
    missing = {old for case in cases for old in page_labels(case) if old in checksums}
    missing -= fingerprints(cases).keys()
    missing -= {document.doc_id for document in corpus} if missing else set()
    found = [
        Document(old, document.text)
        for document in (corpus if missing else ())
        for old in missing
        if text_hash(f"{old}\0{document.text}\0") == checksums[old]
    ]
    return with_fingerprints(cases, found) if found else list(cases)
