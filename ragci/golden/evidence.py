"""Finds the few sentences of a corpus that best support an answer, with no model.

Each run of three sentences is scored by the rare words and word pairs that it shares with the
answer, and by those that the text around it shares. The question only tells such runs apart.
"""

import math
import re
from array import array
from collections.abc import Iterable, Iterator, Set
from itertools import compress, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ragci.adapters.builtin import Analyzer
from ragci.contract import Document
from ragci.model.case import Place
from ragci.text.folding import Span
from ragci.text.tokens import chunk_spans, sentence_spans

Integers: TypeAlias = NDArray[np.int64]
Words: TypeAlias = dict[int, set[str]]
"""By a sentence's number: which of a claim's words it holds."""

_APART = 1 << 32
_MOST_HOLDERS, _SAMPLED_SENTENCES = 200, 5000
_SHORTEST_SENTENCE, _LONGEST_SENTENCE = 20, 300
_RUN, _AROUND = 3, 3
_PAIR_WEIGHT, _QUESTION_WEIGHT, _AROUND_WEIGHT = 0.5, 0.4, 0.7
_STEM_LETTERS = 6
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
        self._digits = {
            stem: str(number)
            for number, word in enumerate(_NUMBER_WORDS.split())
            for stem in self._analyzer.terms(word)
        }
        wanted = {term for claim in claims for text in claim for term in self._terms(text)}
        self._numbers = {term: number for number, term in enumerate(wanted)}
        self._homes: list[str] = []
        self._ranges: dict[str, range] = {}
        spans, keys, sampled = array("q"), array("q"), 0
        # Empty sentences around each document keep a run from reaching into the next.
        gap = _RUN + _AROUND
        for document in corpus:
            is_needed = named is None or document.doc_id in named
            if not is_needed and sampled > _SAMPLED_SENTENCES:
                continue
            spans.extend([0, 0] * gap)
            self._homes += [""] * gap
            first = len(self._homes)
            for start, end in short_sentences(document.text):
                held = wanted.intersection(self._terms(document.text[start:end]))
                keys.extend([self._numbers[term] * _APART + len(self._homes) for term in held])
                spans.extend((start, end))
                self._homes.append(document.doc_id)
            self._ranges[document.doc_id] = range(first, len(self._homes))
            sampled += len(self._homes) - first
        self._spans = np.array([*spans, *[0, 0] * gap]).reshape(-1, 2)
        # One sorted array of word and sentence, so that one search serves all of a claim's words.
        self._keys = np.sort(np.array([*keys, len(wanted) * _APART], np.int64))
        self._counts = np.bincount(self._keys // _APART).tolist()
        self._size = max(100, sampled)

    def _terms(self, text: str) -> list[str]:
        """Word stems, and each pair of neighbours."""
        stems = [
            self._digits.get(term, term[:_STEM_LETTERS])
            if term.isalpha()
            else term.lstrip("0") or "0"
            for term in self._analyzer.terms(text)
        ]
        return [*stems, *map(" ".join, pairwise(stems))]

    def _weights(self, text: str) -> dict[str, float]:
        """From 1 for a word that one sentence has at most, to 0 for one that all have."""
        return {
            term: (1 - math.log(max(1, self._count(term)), self._size + 1))
            * (_PAIR_WEIGHT if " " in term else 1)
            for term in self._terms(text)
        }

    def _count(self, term: str) -> int:
        return int(self._counts[self._numbers[term]]) if term in self._numbers else 0

    def find(self, claim: Claim, within: Place | None, most: int) -> list[Evidence]:
        """The best places first. None overlaps another."""
        asked = self._weights(claim.question)
        stated = _LIST_NUMBER.sub("", claim.answer)
        # A question that is answered by yes or no states the fact itself.
        answer = asked if _YES_OR_NO.fullmatch(claim.answer) else self._weights(stated)
        weights = {term: weight * _QUESTION_WEIGHT for term, weight in asked.items()} | answer
        terms = [term for term in weights if self._count(term)]
        origins = np.array([self._numbers[term] * _APART for term in terms], np.int64)[:, None]
        sentences = self._sentences(within)
        starts = self._likely_starts(origins, sentences)
        vector = np.array([weights[term] for term in terms])
        near = vector @ self._has(origins, starts, starts + _RUN, sentences)
        wide = vector @ self._has(origins, starts - _AROUND, starts + _RUN + _AROUND, sentences)
        scores = (near + _AROUND_WEIGHT * wide).round(9)
        found: list[Evidence] = []
        while len(found) < most and scores.any():
            at = int(starts[scores.argmax()])
            scores[abs(starts - at) < _RUN] = 0
            around = np.arange(at - _AROUND, at + _RUN + _AROUND)
            has = self._has(origins, around, around + 1, range(len(self._spans))).T.tolist()
            words = {n: set(compress(terms, row)) for n, row in enumerate(has, at - _AROUND)}
            run = range(max(at, sentences.start), min(at + _RUN, sentences.stop))
            run = _trimmed(words, run, weights, _added(answer, asked))
            support, fits = _judged(words, run, asked, answer, len(sentences), within is not None)
            start, end = int(self._spans[run[0], 0]), int(self._spans[run[-1], 1])
            found.append(Evidence(Place(self._homes[run[0]], start, end), support, fits))
        return found

    def _likely_starts(self, origins: Integers, sentences: range) -> Integers:
        """The runs that hold the rarest words. A common word would cost the whole corpus."""
        firsts, lasts = self._keys.searchsorted(
            origins + np.array([sentences.start, sentences.stop])
        ).T
        holders: set[int] = set()
        for term in np.argsort(lasts - firsts, kind="stable").tolist():
            count = lasts[term] - firsts[term]
            if holders and len(holders) + count > _MOST_HOLDERS:
                break
            keys = self._keys[firsts[term] : firsts[term] + min(count, _MOST_HOLDERS)]
            holders.update((keys % _APART).tolist())
        return np.unique(np.array(list(holders), np.int64)[:, None] - np.arange(_RUN))

    def _has(
        self, origins: Integers, starts: Integers, ends: Integers, sentences: range
    ) -> NDArray[np.bool_]:
        """For each word and each range of sentences, whether one of them holds the word."""
        following = self._keys[
            self._keys.searchsorted(origins + np.maximum(starts, sentences.start))
        ]
        return np.less(following, origins + np.minimum(ends, sentences.stop))

    def _sentences(self, within: Place | None) -> range:
        if within is None:
            return range(len(self._homes))
        in_document = self._ranges.get(within.doc_id, range(0))
        starts, ends = self._spans[in_document.start : in_document.stop].T
        first, last = ends.searchsorted(within.start, "right"), starts.searchsorted(within.end)
        return in_document[first:last]


def _held(words: Words, run: range, terms: dict[str, float]) -> float:
    there = set().union(*(words.get(sentence, ()) for sentence in run))
    return sum([weight for term, weight in terms.items() if term in there])


def _trimmed(words: Words, run: range, *wanted: dict[str, float]) -> range:
    """Without the sentences at its ends that add next to nothing."""
    needed = [(terms, 0.9 * _held(words, run, terms)) for terms in wanted]
    while len(run) > 1:
        shorter = max(run[:-1], run[1:], key=lambda part: _held(words, part, wanted[0]))
        if any(_held(words, shorter, terms) < least for terms, least in needed):
            break
        run = shorter
    return run


def _judged(
    words: Words,
    run: range,
    asked: dict[str, float],
    answer: dict[str, float],
    searched: int,
    is_named: bool,
) -> tuple[float, bool]:
    """The run's support for the answer, and whether that is enough to propose it."""
    added, topic = _added(answer, asked), _added(asked, {})
    length, held = sum(added.values()), _held(words, run, answer)
    support = _held(words, run, added) / (length or 1)
    around = range(run.start - _AROUND, run.stop + _AROUND)
    is_on_topic = is_named or _held(words, around, topic) >= 0.2 * sum(topic.values())
    holds_most = support >= (0.35 if is_named else 0.5)
    # No few sentences hold most of a long answer. Chance grows with it, and with the search.
    by_chance = 0.13 * math.log(1 + searched) * math.sqrt(min(length, _LONGEST_ANSWER))
    stated = _added(answer, {})
    # An answer may repeat its question, and add little but filler.
    is_restated = _held(words, run, stated) >= 0.4 * sum(stated.values())
    holds_much = held >= _TOO_MUCH_FOR_CHANCE and (
        is_restated or (held >= by_chance and length > _SHORT_ANSWER) or holds_most
    )
    numbers = {term: weight for term, weight in added.items() if term.isdigit()}
    lacks_the_number = length <= _SHORT_ANSWER and numbers and not _held(words, run, numbers)
    fits = (holds_much or (holds_most and is_on_topic)) and support > 0 and not lacks_the_number
    return round(support, 2), fits


def _added(answer: dict[str, float], asked: dict[str, float]) -> dict[str, float]:
    """The single words that only the answer has, or all of them if it adds none."""
    words = {term: weight for term, weight in answer.items() if " " not in term}
    return {term: weight for term, weight in words.items() if term not in asked} or words


def short_sentences(text: str) -> Iterator[Span]:
    """The text's sentences, with a long one cut into parts."""
    for start, end in sentence_spans(text, _SHORTEST_SENTENCE):
        for first, last in chunk_spans(text[start:end], _LONGEST_SENTENCE):
            piece = text[start + first : start + last]
            yield start + last - len(piece.lstrip()), start + first + len(piece.rstrip())
