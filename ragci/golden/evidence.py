"""Finds the few sentences of a corpus that best support an answer, with no model.

Each run of three sentences is scored by the rare words and word pairs that it shares with the
answer, and by those that the text around it shares. The question only tells such runs apart.
"""

import math
import re
from array import array
from collections.abc import Iterable, Iterator, Set
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ragci.adapters.builtin import Analyzer
from ragci.contract import Document
from ragci.model.case import Place
from ragci.text.folding import Span
from ragci.text.tokens import chunk_spans, sentence_spans

Array: TypeAlias = NDArray[Any]
_APART = 1 << 32
"""A key is a term's number times this, plus the number of a sentence that holds the term."""
_MOST_HOLDERS, _SAMPLED_SENTENCES = 200, 5000
_SHORTEST_SENTENCE, _LONGEST_SENTENCE, _STEM_LETTERS = 20, 300, 6
_RUN, _AROUND = 3, 3
_PAIR_WEIGHT, _QUESTION_WEIGHT, _AROUND_WEIGHT = 0.5, 0.4, 0.7
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_LIST_NUMBER = re.compile(r"(?m)^\s*\d\d?\. |(?<!\S)\d\d?\) ")
_YES_OR_NO = re.compile(r"\W*(yes|no|true|false)\W*", re.IGNORECASE)
# Amounts of evidence are in words that only one sentence of the corpus has.
_TOO_MUCH_FOR_CHANCE, _SHORT_ANSWER, _LONGEST_ANSWER = 3, 6, 50


class Claim(NamedTuple):
    question: str
    answer: str


class Evidence(NamedTuple):
    place: Place
    support: float
    """The share of what the answer adds to the question that the place holds, by rarity."""
    fits: bool


class EvidenceIndex:
    """For each word of the claims, the sentences that hold it. It keeps no text.

    Where only the `named` documents will be searched, a sample of the others tells a word's rarity.
    """

    def __init__(
        self, corpus: Iterable[Document], claims: Iterable[Claim], named: Set[str] | None = None
    ) -> None:
        self._analyzer = Analyzer("en")
        spelt = enumerate(map(self._analyzer.terms, _NUMBER_WORDS.split()))
        self._digits = {stem: str(number) for number, stems in spelt for stem in stems}
        wanted = {term for claim in claims for text in _texts(claim) for term in self._terms(text)}
        self._numbers = {term: number for number, term in enumerate(wanted)}
        self._homes: list[str] = []
        self._ranges: dict[str, range] = {}
        spans, keys, sampled = array("q"), array("q"), 0
        for document in corpus:
            is_searched = named is None or document.doc_id in named
            if not is_searched and sampled > _SAMPLED_SENTENCES:
                continue
            # Empty sentences before each document keep a run from reaching into the next.
            spans.extend([0, 0] * (_RUN + _AROUND))
            self._homes += [""] * (_RUN + _AROUND)
            first = len(self._homes)
            for start, end in short_sentences(document.text):
                held = wanted.intersection(self._terms(document.text[start:end]))
                keys.extend([self._numbers[term] * _APART + len(self._homes) for term in held])
                spans.extend((start, end))
                self._homes.append(document.doc_id)
            self._ranges[document.doc_id] = range(first, len(self._homes))
            sampled += len(self._homes) - first
        self._spans = np.array(spans).reshape(-1, 2)
        # One sorted array of word and sentence, so that one search serves all of a claim's words.
        self._keys = np.sort(np.array([*keys, len(wanted) * _APART], np.int64))
        counts = np.bincount(self._keys // _APART).clip(1)
        # From 1 for a term that one sentence has at most, to 0 for one that all have.
        self._rarity = 1 - np.log(counts) / math.log(max(100, sampled) + 1)

    def _terms(self, text: str) -> list[str]:
        """Word stems, and each pair of neighbours."""
        stems = [
            self._digits.get(t, t[:_STEM_LETTERS]) if t.isalpha() else t.lstrip("0") or "0"
            for t in self._analyzer.terms(text)
        ]
        return [*stems, *map(" ".join, pairwise(stems))]

    def find(self, claim: Claim, within: Place | None, most: int) -> list[Evidence]:
        """The best places first. None overlaps another."""
        asked, stated = (dict.fromkeys(self._terms(text)) for text in _texts(claim))
        terms, sentences = list(asked | stated), self._sentences(within)
        numbers = np.array([self._numbers[term] for term in terms], np.int64)
        weights = _Weights(terms, self._rarity[numbers], asked.keys(), stated.keys())
        origins = numbers[:, None] * _APART

        def has(starts: Array, ends: Array) -> Array:
            """For each term and each range of sentences, whether one of them holds the term."""
            following = self._keys.searchsorted(origins + np.maximum(starts, sentences.start))
            return np.array(self._keys[following] < origins + np.minimum(ends, sentences.stop))

        starts = self._likely_starts(origins, sentences)
        near, wide = has(starts, starts + _RUN), has(starts - _AROUND, starts + _RUN + _AROUND)
        scores = (weights.search @ near + _AROUND_WEIGHT * weights.search @ wide).round(9)
        found: list[Evidence] = []
        while len(found) < most and scores.any():
            at = int(starts[scores.argmax()])
            scores[abs(starts - at) < _RUN] = 0
            run = np.arange(max(at, sentences.start), min(at + _RUN, sentences.stop))
            run = run[weights.needed(has(run, run + 1))]
            margins = np.array([0, _AROUND])
            held, around = has(run[0] - margins, run[-1] + 1 + margins).T
            support, fits = weights.judge(held, around, len(sentences), within is not None)
            start, end = int(self._spans[run[0], 0]), int(self._spans[run[-1], 1])
            found.append(Evidence(Place(self._homes[run[0]], start, end), support, fits))
        return found

    def _likely_starts(self, origins: Array, sentences: range) -> Array:
        """The runs that hold the rarest words. A common word would cost the whole corpus."""
        bounds = self._keys.searchsorted(origins + np.array([sentences.start, sentences.stop]))
        holders: set[int] = set()
        for first, last in sorted(bounds.tolist(), key=lambda pair: pair[1] - pair[0]):
            if holders and len(holders) + last - first > _MOST_HOLDERS:
                break
            holders.update((self._keys[first:last][:_MOST_HOLDERS] % _APART).tolist())
        return np.unique(np.array(list(holders), np.int64)[:, None] - np.arange(_RUN))

    def _sentences(self, within: Place | None) -> range:
        if within is None:
            return range(len(self._homes))
        in_document = self._ranges.get(within.doc_id, range(0))
        starts, ends = self._spans[in_document.start : in_document.stop].T
        first, last = ends.searchsorted(within.start, "right"), starts.searchsorted(within.end)
        return in_document[first:last]


class _Weights:
    """What each term of a claim is worth to each part of it. A term that it lacks is worth 0."""

    def __init__(self, terms: list[str], rarity: Array, asked: Set[str], stated: Set[str]) -> None:
        facts = [(t in asked, t in stated, " " not in t, t.isdigit()) for t in terms]
        in_question, in_answer, is_word, is_number = np.array(facts, bool).reshape(-1, 4).T
        rarity = rarity * np.where(is_word, 1, _PAIR_WEIGHT)
        self.search = rarity * np.where(in_answer, 1, _QUESTION_WEIGHT)
        self._answer, self._topic = rarity * in_answer, rarity * (in_question & is_word)
        self._stated = self._answer * is_word
        added = self._stated * ~in_question
        self._added = added if added.any() else self._stated
        self._numbers = self._added * is_number

    def needed(self, has: Array) -> slice:
        """The sentences of a run, without those at its ends that add next to nothing."""
        wanted = np.array([self.search, self._added])
        least = 0.9 * wanted @ has.any(1)
        first, last = 0, has.shape[1]
        while last - first > 1:
            parts = slice(first, last - 1), slice(first + 1, last)
            shorter = max(parts, key=lambda part: self.search @ has[:, part].any(1))
            if (wanted @ has[:, shorter].any(1) < least).any():
                break
            first, last = shorter.start, shorter.stop
        return slice(first, last)

    def judge(
        self, held: Array, around: Array, searched: int, is_named: bool
    ) -> tuple[float, bool]:
        """A run's support for the answer, and whether that is enough to propose it."""
        length, amount = self._added.sum(), self._answer @ held
        support = self._added @ held / (length or 1)
        is_on_topic = is_named or self._topic @ around >= 0.2 * self._topic.sum()
        holds_most = support >= (0.35 if is_named else 0.5)
        # No few sentences hold most of a long answer. Chance grows with it, and with the search.
        by_chance = 0.13 * math.log(1 + searched) * math.sqrt(min(length, _LONGEST_ANSWER))
        # An answer may repeat its question, and add little but filler.
        is_restated = self._stated @ held >= 0.4 * self._stated.sum()
        holds_much = is_restated or holds_most or (amount >= by_chance and length > _SHORT_ANSWER)
        fits = (holds_much and amount >= _TOO_MUCH_FOR_CHANCE) or (holds_most and is_on_topic)
        lacks_number = length <= _SHORT_ANSWER and self._numbers.any() and not self._numbers @ held
        return round(float(support), 2), bool(fits and support > 0 and not lacks_number)


def _texts(claim: Claim) -> tuple[str, str]:
    """What is asked and what is stated. A yes-or-no question states the fact itself."""
    if _YES_OR_NO.fullmatch(claim.answer):
        return claim.question, claim.question
    return claim.question, _LIST_NUMBER.sub("", claim.answer)


def short_sentences(text: str) -> Iterator[Span]:
    """The text's sentences, with a long one cut into parts."""
    for start, end in sentence_spans(text, _SHORTEST_SENTENCE):
        for first, last in chunk_spans(text[start:end], _LONGEST_SENTENCE):
            piece = text[start + first : start + last]
            yield start + last - len(piece.lstrip()), start + first + len(piece.rstrip())
