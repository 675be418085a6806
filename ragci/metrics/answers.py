"""Answer metrics that need no model."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ragci.metrics.declines import Declines, plain
from ragci.metrics.terms import Quantity, Term, Vocabulary, content_terms, terms
from ragci.model.item import Item, item_of
from ragci.model.run import Explained, Metric, Score, Unscored
from ragci.model.trace import Observation
from ragci.text.locate import Span
from ragci.text.wording import some

ANSWER_RATE = "answer_rate"
SQUAD_METRICS = ("exact_match", "token_f1")
_ARTICLES = frozenset({"a", "an", "the"})
# Chinese, Japanese and Thai don't mark word ends, so each character counts as a token.
_UNSPACED = re.compile("([\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff])")
# So that `60 days` has less than half of `30 days`.
_FIGURE_WEIGHT = 2
_MOST_NAMED = 20
_NO_TEXT = Unscored("pipeline", "the chunks have no text to find the answer's words in")


def answer_recall(item: Item, declines: Declines) -> float | None:
    """The share of the best-matching reference that the answer holds."""
    if item.unanswerable or not item.references:
        return None
    said, asked = Vocabulary([item.answer]), Vocabulary([item.question])
    if declines.of(item) and not any(map(declines, item.references)):
        # `I have no information` is not the answer `no`.
        said.words.discard("no")

    def share(reference: str) -> float:
        keys = {term.key for term in content_terms(reference)}
        if not keys:
            return float(plain(reference) in plain(item.answer))
        # Repeating the question answers nothing.
        new = {k for k in keys if isinstance(k, Quantity) or not asked.has(k, key_is_answer=False)}
        weights = {key: _FIGURE_WEIGHT if isinstance(key, Quantity) else 1 for key in new or keys}
        held = sum(weight for key, weight in weights.items() if said.has(key, key_is_answer=False))
        return held / sum(weights.values())

    return max(map(share, item.references))


def word_support(item: Item, declines: Declines) -> float | Explained | None:
    """The share of the answer's content words and figures that its sources hold."""
    if item.context is None:
        return None
    if declines.of(item):
        return answered(item, declines)
    if not (total := len({term.key for term in content_terms(item.answer)})):
        return 0.0
    if not (missing := _unsupported(item)):
        return 1.0
    words = dict.fromkeys(item.answer[start:end] for start, end in _joined(missing))
    share = 1 - len({term.key for term in missing}) / total
    return Explained(share, f"Not in the retrieved text: {some([*words], _MOST_NAMED)}")


def unsupported_spans(item: Item) -> list[Span]:
    """Where the answer has words that `word_support` found in no source."""
    return _joined(_unsupported(item))


def _unsupported(item: Item) -> list[Term]:
    sources = Vocabulary([*(item.context or ()), item.question, *(t.content for t in item.history)])
    return [t for t in content_terms(item.answer) if not sources.has(t.key, key_is_answer=True)]


def _joined(found: Sequence[Term]) -> list[Span]:
    spans: list[Span] = []
    for start, end in sorted((term.start, term.end) for term in found):
        if spans and start <= spans[-1][1] + 1:
            start, end = spans[-1][0], max(end, spans.pop()[1])
        spans.append((start, end))
    return spans


def checks(item: Item, _: Declines) -> float | Explained | None:
    """1 if the answer has every `must_contain` and no `must_not_contain`."""
    if not item.must_contain and not item.must_not_contain:
        return None
    broken = [f'It lacks "{text}".' for text in item.must_contain if not _has(item.answer, text)]
    broken += [f'It has "{text}".' for text in item.must_not_contain if _has(item.answer, text)]
    return Explained(0.0, " ".join(broken)) if broken else 1.0


def _has(answer: str, phrase: str) -> bool:
    """Whether the phrase is in the answer. `30` is not in `300`, and `$1,577` is in `$1577.00`."""
    text = plain(phrase)
    match list(terms(text)):
        case [Term(Quantity() as figure, 0, end)] if end == len(text) and re.search(r"\d", text):
            if Vocabulary([answer]).has(figure, key_is_answer=False):
                return True
    before = r"(?<!\d)(?<!\d[.,])" * text[:1].isdigit()
    after = r"(?![.,]?\d)" * text[-1:].isdigit()
    pattern = re.compile(before + re.escape(text) + after)
    # Markdown's emphasis may stand in the middle of a phrase.
    return any(pattern.search(plain(form)) for form in (answer, re.sub("[*`]", "", answer)))


def answered(item: Item, declines: Declines) -> float | Explained:
    """1 if it answers an answerable question, or declines an unanswerable one."""
    if declines.of(item) == item.unanswerable:
        return 1.0
    if item.unanswerable:
        return Explained(0.0, "It answers a question that is marked unanswerable.")
    return Explained(0.0, "It declines a question that has an answer.")


def answer_rate(item: Item, declines: Declines) -> float | None:
    return None if item.unanswerable else float(not declines.of(item))


def exact_match(item: Item, _: Declines) -> float | None:
    answer = _tokens(item.answer)
    return max((float(answer == _tokens(text)) for text in item.references), default=None)


def token_f1(item: Item, _: Declines) -> float | None:
    answer = _tokens(item.answer)
    return max((_f1(answer, _tokens(text)) for text in item.references), default=None)


def _tokens(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold()
    text = "".join(letter for letter in text if unicodedata.category(letter)[0] not in "PS")
    tokens = _UNSPACED.sub(r" \1 ", text).split()
    return [token for token in tokens if token not in _ARTICLES] or tokens


def _f1(answer: list[str], reference: list[str]) -> float:
    if not answer or not reference:
        return float(answer == reference)
    return 2 * (Counter(answer) & Counter(reference)).total() / (len(answer) + len(reference))


class AnswerMetric(NamedTuple):
    score: Callable[[Item, Declines], float | Explained | None]
    """None where the metric doesn't apply."""
    reads: tuple[str, ...]
    needs: str
    """What a question must have for the metric to apply."""
    grows_with: Literal["context", "answer"] | None = None


_REFERENCES = ("reference_answer", "accepted_answers")
_CHECKS = ("must_contain", "must_not_contain")
_A_REFERENCE = "reference_answer or accepted_answers"
ANSWER_METRICS = {
    "answer_recall": AnswerMetric(
        answer_recall,
        (*_REFERENCES, "unanswerable"),
        f"{_A_REFERENCE} of an answerable question",
        "answer",
    ),
    "word_support": AnswerMetric(word_support, ("chunks", "unanswerable"), "context", "context"),
    "checks": AnswerMetric(checks, _CHECKS, " or ".join(_CHECKS), "answer"),
    "answered": AnswerMetric(answered, ("unanswerable",), "answer"),
    ANSWER_RATE: AnswerMetric(answer_rate, ("unanswerable",), "answerable question"),
    "exact_match": AnswerMetric(exact_match, _REFERENCES, _A_REFERENCE),
    "token_f1": AnswerMetric(token_f1, _REFERENCES, _A_REFERENCE),
}


class AnswerScorer:
    """`recorded` are the metrics of the run or baseline that the scores will be compared with.

    The first definition of SQuAD's metrics read `reference_answer` alone. It is kept for those.
    """

    def __init__(self, names: Sequence[str], declines: Declines, recorded: Sequence[Metric] = ()):
        self._declines = declines
        self._first = {m.name for m in recorded if m.name in SQUAD_METRICS and m.definition == "1"}
        self.metrics = [self._metric(name) for name in names]

    def _metric(self, name: str) -> Metric:
        _, reads, _, grows_with = ANSWER_METRICS[name]
        if name in self._first:
            return Metric(name, "1", "answer", reads=("reference_answer",))
        phrases = self._declines.definition if "unanswerable" in reads else ""
        definition = "2" if name in SQUAD_METRICS else f"1{phrases}"
        return Metric(name, definition, "answer", reads=reads, grows_with=grows_with)

    def score(self, observation: Observation) -> dict[str, Score]:
        if (item := item_of(observation)) is None:
            return {}
        scores: dict[str, Score] = {}
        for name in (metric.name for metric in self.metrics):
            shown = replace(item, accepted_answers=()) if name in self._first else item
            if (score := ANSWER_METRICS[name].score(shown, self._declines)) is not None:
                scores[name] = score
        retrieval = observation.trace.retrieval
        if "word_support" in scores and retrieval and retrieval.all_chunks and not item.context:
            scores["word_support"] = _NO_TEXT
        return scores
