"""Chooses the passages to write from. One seed gives one order, so a run can be resumed."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple, TypeAlias

from ragci.config.settings import Mix
from ragci.contract import Document
from ragci.errors import InputError, did_you_mean
from ragci.record import fingerprint
from ragci.text.chunking import chunk_spans
from ragci.text.tokens import words

Kind: TypeAlias = Literal["single", "multi_hop", "unanswerable"]
_PASSAGE_CHARS, _FEWEST_WORDS = 700, 6
# A word that more passages share than this says nothing about which two belong together.
_MOST_HOLDERS = 20


class Excerpt(NamedTuple):
    doc_id: str
    start: int
    text: str
    stratum: str | None


class Draft(NamedTuple):
    """A question still to be written: its kind, and the passages to write it from."""

    kind: Kind
    excerpts: tuple[Excerpt, ...]

    @property
    def id(self) -> str:
        return f"gen-{fingerprint(self.excerpts[0].text)[:10]}"


def sample(corpus: Iterable[Document], field: str | None, most: int, seed: int) -> list[Excerpt]:
    """Up to `most` passages, spread evenly over strata and over the documents of each."""
    kept: dict[str | None, list[tuple[int, int, Excerpt]]] = defaultdict(list)
    fields: set[str] = set()
    for document in corpus:
        fields.update(document.metadata)
        stratum = _stratum(document, field)
        drawn = [(int(fingerprint(seed, e.text), 16), e) for e in _excerpts(document, stratum)]
        for turn, (draw, excerpt) in enumerate(sorted(drawn)[:most]):
            push = heapq.heappush if len(kept[stratum]) < most else heapq.heappushpop
            push(kept[stratum], (-turn, -draw, excerpt))
    if field is not None and field not in fields:
        raise InputError(
            f"golden.stratify_by: no document has the metadata {field!r}."
            f"{did_you_mean(field, fields)}"
        )
    queues = [
        sorted(kept[s], reverse=True) for s in sorted(kept, key=lambda s: fingerprint(seed, s))
    ]
    in_turns = (entry[2] for turn in zip_longest(*queues) for entry in turn if entry)
    distinct: dict[str, Excerpt] = {}
    for excerpt in in_turns:
        distinct.setdefault(excerpt.text, excerpt)
    return list(distinct.values())[:most]


def plan_drafts(excerpts: Sequence[Excerpt], mix: Mix) -> Iterator[Draft]:
    """One draft for each passage, ordered so that stopping early keeps the shares of `mix`."""
    shares: dict[Kind, float] = {
        "single": 1 - mix.multi_hop - mix.unanswerable,
        "multi_hop": mix.multi_hop,
        "unanswerable": mix.unanswerable,
    }
    if shares["single"] < -1e-9:
        raise InputError("golden.mix: multi_hop and unanswerable add up to more than 1.")
    partners, planned = _Partners(excerpts), Counter[Kind]()
    for at, excerpt in enumerate(excerpts):
        owed = {kind: share * (at + 1) - planned[kind] for kind, share in shares.items()}
        kind = max(owed, key=owed.__getitem__)
        partner = partners.of(at) if kind == "multi_hop" else None
        kind = "single" if kind == "multi_hop" and partner is None else kind
        planned[kind] += 1
        yield Draft(kind, (excerpt,) if partner is None else (excerpt, partner))


def _stratum(document: Document, field: str | None) -> str | None:
    if field is not None:
        value = document.metadata.get(field)
        return None if value is None else str(value)
    folder, slash, _ = document.doc_id.partition("/")
    return folder if slash and not folder.endswith(":") else None


def _excerpts(document: Document, stratum: str | None) -> Iterator[Excerpt]:
    for start, end in chunk_spans(document.text, _PASSAGE_CHARS):
        text = document.text[start:end]
        if sum(not word.isdigit() for word in words(text)) >= _FEWEST_WORDS:
            yield Excerpt(document.doc_id, start, text, stratum)


class _Partners:
    """Finds the passage that shares the rarest words with another."""

    def __init__(self, excerpts: Sequence[Excerpt]) -> None:
        self._excerpts = excerpts
        self._holders: dict[str, list[int]] = defaultdict(list)
        for at, excerpt in enumerate(excerpts):
            for word in set(words(excerpt.text)):
                self._holders[word].append(at)

    def of(self, at: int) -> Excerpt | None:
        excerpt, shared = self._excerpts[at], defaultdict[int, float](float)
        for word in sorted(set(words(excerpt.text))):
            if len(holders := self._holders[word]) <= _MOST_HOLDERS:
                for other in holders:
                    shared[other] += math.log1p(len(self._excerpts) / len(holders))
        # One chunk could hold two neighbours, so a question on both needs no second hop.
        apart = [
            other
            for other in shared
            if self._excerpts[other].doc_id != excerpt.doc_id
            or abs(self._excerpts[other].start - excerpt.start) > 2 * _PASSAGE_CHARS
        ]
        return self._excerpts[max(apart, key=shared.__getitem__)] if apart else None
