"""Questions that say the same as each other, or as their passage."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ragci.stats.groups import joined_by
from ragci.text.tokens import words

_ALIKE = 0.8
_RUN = 3
# Questions from one template would otherwise each be compared with all the others.
_MOST_COMPARED = 200


class Wording(NamedTuple):
    words: frozenset[str]
    numbers: frozenset[str]

    @classmethod
    def of(cls, question: str) -> "Wording":
        own = frozenset(words(question))
        return cls(own, frozenset(w for w in own if any(map(str.isdigit, w))))

    def resembles(self, other: "Wording") -> bool:
        """Four words in five are shared, and no number differs."""
        if self.numbers != other.numbers or not self.words:
            return False
        return len(self.words & other.words) >= _ALIKE * len(self.words | other.words)


def equal_questions(questions: Sequence[str]) -> list[list[int]]:
    """Sets of positions whose questions differ only in case, spacing and final punctuation."""
    return _sets([[" ".join(q.casefold().split()).rstrip("?？؟.。! ")] for q in questions])


def similar_questions(questions: Sequence[str]) -> list[list[int]]:
    wordings = [Wording.of(question) for question in questions]
    frequency = Counter(word for wording in wordings for word in wording.words)
    holders: dict[Hashable, list[int]] = defaultdict(list)
    links: list[list[Hashable]] = [[at] for at in range(len(questions))]
    for at, wording in enumerate(wordings):
        # Two sets that are this alike must share one of their rarest few words.
        rarest = sorted(wording.words, key=lambda word: (frequency[word], word))
        few = rarest[: len(rarest) - math.ceil(_ALIKE * len(rarest) - 1e-9) + 1]
        keys = [(word, wording.numbers) for word in few]
        others = {other for key in keys for other in holders[key][-_MOST_COMPARED:]}
        links[at] += [other for other in others if wording.resembles(wordings[other])]
        for key in keys:
            holders[key].append(at)
    return _sets(links)


def _sets(links: Sequence[Sequence[Hashable]]) -> list[list[int]]:
    members = defaultdict(list)
    for at, number in enumerate(joined_by(links).tolist()):
        members[number].append(at)
    return [own for own in members.values() if len(own) > 1]


def word_runs(text: str) -> set[tuple[str, ...]]:
    own = words(text)
    return set(zip(*(own[at:] for at in range(_RUN)), strict=False))


def copied_share(question: str, runs: Sequence[set[tuple[str, ...]]]) -> float:
    """The share of the question's words that stand in a run of three which a passage also has."""
    own = words(question)
    starts = [at for at in range(len(own)) if any(tuple(own[at : at + _RUN]) in r for r in runs)]
    return len({at + step for at in starts for step in range(_RUN)}) / max(1, len(own))
