"""Finds the few sentences of a corpus that best support an answer, with no model.

Each run of three sentences is scored by the rare words and word pairs that it shares with the
answer, and by those that the text around it shares. The question only tells such runs apart.
"""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ragci.adapters.builtin import Analyzer
from ragci.contract import Document
from ragci.model.case import Place
from ragci.text.chunking import chunk_spans
from ragci.text.folding import Span
from ragci.text.tokens import sentence_spans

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
    """For each word of the claims, the sentences that hold it. It keeps no text."""

    def __init__(self, corpus: Iterable[Document], claims: Iterable[Claim]) -> None:
        self._analyzer = Analyzer("en")
        self._digits = {
            stem: str(number)
            for number, word in enumerate(_NUMBER_WORDS.split())
            for stem in self._analyzer.terms(word)
        }
        wanted = {term for claim in claims for text in claim for term in self._terms(text)}
        holders: dict[str, array[int]] = defaultdict(lambda: array("i"))
        self._homes: list[str] = []
        self._ranges: dict[str, range] = {}
        spans = array("q")
        # Empty sentences around each document keep a run from reaching into the next.
        gap = _RUN + _AROUND
        for document in corpus:
            spans.extend([0, 0] * gap)
            self._homes += [""] * gap
            first = len(self._homes)
            for start, end in short_sentences(document.text):
                for term in wanted.intersection(self._terms(document.text[start:end])):
                    holders[term].append(len(self._homes))
                spans.extend((start, end))
                self._homes.append(document.doc_id)
            self._ranges[document.doc_id] = range(first, len(self._homes))
        self._spans = np.array([*spans, *[0, 0] * gap]).reshape(-1, 2)
        self._holders = {term: np.array(own) for term, own in holders.items()}
        self._size = max(100, sum(map(len, self._ranges.values())))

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
            term: (1 - math.log(len(self._holders.get(term, [0])), self._size + 1))
            * (_PAIR_WEIGHT if " " in term else 1)
            for term in self._terms(text)
        }

    def find(self, claim: Claim, within: Place | None, most: int) -> list[Evidence]:
        """The best places first. None overlaps another."""
        asked = self._weights(claim.question)
        stated = _LIST_NUMBER.sub("", claim.answer)
        # A question that is answered by yes or no states the fact itself.
        answer = asked if _YES_OR_NO.fullmatch(claim.answer) else self._weights(stated)
        weights = {term: weight * _QUESTION_WEIGHT for term, weight in asked.items()} | answer
        sentences = self._sentences(within)
        near, wide = np.zeros(len(self._spans)), np.zeros(len(self._spans))
        for term, weight in weights.items():
            if (own := self._holders.get(term)) is not None:
                own = own[(own >= sentences.start) & (own < sentences.stop), None]
                # A position that is named twice gains the weight once.
                near[own - np.arange(_RUN)] += weight
                wide[own - np.arange(-_AROUND, _RUN + _AROUND)] += weight
        scores = np.where(near > 0, near + _AROUND_WEIGHT * wide, 0)
        found: list[Evidence] = []
        while len(found) < most and scores[at := int(scores.argmax())] > 0:
            scores[at - _RUN + 1 : at + _RUN] = 0
            run = range(max(at, sentences.start), min(at + _RUN, sentences.stop))
            run = self._trimmed(run, weights, _added(answer, asked))
            found.append(self._evidence(run, asked, answer, len(sentences), within is not None))
        return found

    def _sentences(self, within: Place | None) -> range:
        if within is None:
            return range(len(self._homes))
        own = self._ranges.get(within.doc_id, range(0))
        starts, ends = self._spans[own.start : own.stop].T
        first, last = ends.searchsorted(within.start, "right"), starts.searchsorted(within.end)
        return own[first:last]

    def _held(self, run: range, terms: dict[str, float]) -> float:
        return sum(
            weight
            for term, weight in terms.items()
            if (own := self._holders.get(term)) is not None
            and own.searchsorted(run.start) < own.searchsorted(run.stop)
        )

    def _trimmed(self, run: range, *wanted: dict[str, float]) -> range:
        """Without the sentences at its ends that add next to nothing."""
        needed = [(terms, 0.9 * self._held(run, terms)) for terms in wanted]
        while len(run) > 1:
            shorter = max(run[:-1], run[1:], key=lambda part: self._held(part, wanted[0]))
            if any(self._held(shorter, terms) < least for terms, least in needed):
                break
            run = shorter
        return run

    def _evidence(
        self,
        run: range,
        asked: dict[str, float],
        answer: dict[str, float],
        searched: int,
        is_named: bool,
    ) -> Evidence:
        added, topic = _added(answer, asked), _added(asked, {})
        length, held = sum(added.values()), self._held(run, answer)
        support = self._held(run, added) / (length or 1)
        around = range(run.start - _AROUND, run.stop + _AROUND)
        is_on_topic = is_named or self._held(around, topic) >= 0.2 * sum(topic.values())
        holds_most = support >= (0.35 if is_named else 0.5)
        # No few sentences hold most of a long answer. Chance grows with it, and with the search.
        by_chance = 0.13 * math.log(1 + searched) * math.sqrt(min(length, _LONGEST_ANSWER))
        words = _added(answer, {})
        # An answer may repeat its question, and add little but filler.
        is_restated = self._held(run, words) >= 0.4 * sum(words.values())
        holds_much = held >= _TOO_MUCH_FOR_CHANCE and (
            is_restated or (held >= by_chance and length > _SHORT_ANSWER) or holds_most
        )
        numbers = {term: weight for term, weight in added.items() if term.isdigit()}
        lacks_the_number = length <= _SHORT_ANSWER and numbers and not self._held(run, numbers)
        fits = (holds_much or (holds_most and is_on_topic)) and support > 0 and not lacks_the_number
        start, end = int(self._spans[run[0], 0]), int(self._spans[run[-1], 1])
        return Evidence(Place(self._homes[run[0]], start, end), round(support, 2), fits)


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
