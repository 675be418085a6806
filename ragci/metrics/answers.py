"""Answer metrics that need no model, and what counts as declining to answer."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from ragci.config.settings import MetricsSettings
from ragci.io.secrets import masked
from ragci.model.run import Explained, Metric, Score, Unscored
from ragci.model.trace import Item, Observation, item_of
from ragci.record import fingerprint
from ragci.text.answers import as_said, blanked, spans_aside, without_thinking
from ragci.text.folding import BLANK, Span, plain, without_markup
from ragci.text.wording import some

_NOT = r"(?: not|n't|not)"
_SOURCE = r"(?:documents?|context|passages?|sources?|texts?|information|knowledge base|results)"
_BUILT_IN = (
    rf"\bi(?: \w+ly)? (?:do|did){_NOT}(?: \w+ly)? (?:know|have|see|find|possess)\b",
    rf"\bi(?: \w+ly)? (?:can?|could|won|will){_NOT}(?: \w+ly| be able to)? "
    r"(?:answer|help(?! but)|assist|find|provide|say|tell|determine|give|locate|explain|confirm"
    r"|advise|do that)",
    rf"\bwe (?:do|can?|could){_NOT} (?:know|answer|(?:have|find) (?:\w+ ){{0,2}}information)",
    r"\bi(?: am|'m| was)(?: un|(?: not|n't) )(?:able|sure|aware|certain)\b",
    r"\b(?:i have|there is|there's|i found) no (?:\w+ ){0,2}(?:information|idea|mention|answer)",
    rf"\b{_SOURCE}(?: \w+){{0,2}} (?:does|do|did){_NOT}(?: \w+ly| seem to)? "
    r"(?:contain|mention|say|answer|specify|provide|include|state|cover|address)",
    rf"\b(?:not|isn't)(?: \w+ly)?(?: \w+ed| found| available)? in the(?: \w+){{0,2}} {_SOURCE}",
    r"\b(?:not enough|insufficient|no relevant) (?:information|context|documents?|results)\b",
    r"\bcannot be (?:answered|determined)\b|\bunable to (?:answer|find|help|assist)\b",
    r"^\W*(?:sorry\W+)?(?:no (?:answer|information|results?|documents?)\b[\w ]{0,16}|unanswerable"
    r"|sorry|empty response|not found|n/a|(?:don't|do not) know|no idea)\W*$",
    r"\b(?:weiß ich nicht|ich weiß (?:es )?nicht|keine informationen|nicht beantworten)",
    r"\b(?:je ne sais pas|je n'ai pas (?:d'|cette |trouvé)|je ne peux pas (?:répondre|vous aider))",
    r"\b(?:no lo sé|no tengo (?:esa )?información|no puedo (?:responder|ayudar))",
    r"\b(?:não sei|não tenho (?:essa )?informaç|não posso (?:responder|ajudar)|я не знаю)",
    r"我不知道|无法回答|無法回答|没有相关信息|わかりません|分かりません|お答えできません",
    r"لا أعرف|لا أعلم",
)
_BUT = r"\b(?:but|however|although|though|nevertheless|that said)\b"
_CLAUSE_END = re.compile(rf"[.!?؟](?= )|。|{_BUT}")
_COURTESY = re.compile(
    r"^\W*$|\b(?:sorry|apolog|unfortunately|afraid|thank|hi\b|hello|question|searched|leid|désolé"
    r"|siento|desculp|извин)|抱歉|对不起|申し訳|すみません|عذر|آسف"
)
_OFFER = re.compile(
    r"\b(?:you (?:can|could|may|might)|if you|please|contact|try|check|feel free|recommend|suggest"
    r"|happy|glad|help|only)\b"
)
# `If the bot is unable to answer` is about declining, and doesn't decline.
_CONDITION = re.compile(r"(?:\b(?:if|when|whenever)\b|如果)[^,，:;]*\Z")
_MOST_OTHER_CHARS = 100

METHOD = 4
"""Raised with any change to how answers are scored."""
ANSWER_RATE = "answer_rate"
_ARTICLES = frozenset({"a", "an", "the"})
# Chinese, Japanese and Thai don't mark word ends, so each character counts as a token.
_UNSPACED = re.compile("([\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff])")
_MARK_OR_ADDRESS = re.compile(r"[][【†/]|[^\W\d]\.[a-z]{2}|\(\w+:")
# What markup leaves behind, Markdown's escapes, and hyphens at line ends.
_UNREAD = re.compile(rf"{BLANK}|\\(?=[^\w\s])|(?<=[^\W\d])-\n")
_NO_TEXT = Unscored("pipeline", "the chunks have no text to find the answer's words in")


class Declines:
    """Tells whether a text declines. Any answer that holds one of `phrases` does."""

    def __init__(self, phrases: Sequence[str] = (), built_in: bool = True) -> None:
        self._phrases, self._built_in = sorted(set(filter(None, map(plain, phrases)))), built_in
        is_default = built_in and not self._phrases
        self.definition = "" if is_default else f";{fingerprint(self._phrases, built_in)[:8]}"
        """Added to the definition of a metric that looks for declines."""

    @classmethod
    def of_settings(cls, settings: MetricsSettings) -> "Declines":
        return cls(settings.decline_phrases, settings.built_in_declines)

    def of(self, item: Item) -> bool:
        """The adapter's own mark counts before the text. An empty answer always declines."""
        is_marked = item.declined is not None and item.said.strip()
        return bool(item.declined) if is_marked else self(item.said)

    def __call__(self, answer: str) -> bool:
        text = plain(answer)
        if not text.strip(" .…") or any(phrase in text for phrase in self._phrases):
            return True
        found = re.search("|".join(_BUILT_IN), text[:600]) if self._built_in else None
        if found is None or text[1 : found.start()].endswith(('"', "“")):
            return False
        before, after = text[: found.start()], text[found.end() :]
        *earlier, clause = _CLAUSE_END.split(before)
        if _CONDITION.search(clause) and not _COURTESY.search(clause):
            return False
        if not all(map(_COURTESY.search, earlier)) or before.startswith(("although", "while")):
            return False
        # Anything after a `but`, or a long sequel, is an answer after all. An offer of help is not.
        _, *later = _CLAUSE_END.split(after)
        buts = (after[but.end() :][:40] for but in re.finditer(_BUT, after))
        others = (each for each in later if not (_OFFER.search(each) or _COURTESY.search(each)))
        return all(map(_OFFER.search, buts)) and sum(map(len, others)) <= _MOST_OTHER_CHARS


def answer_recall(item: Item, declines: Declines) -> float | None:
    """The share of the best-matching reference that the answer holds."""
    if item.unanswerable or not item.references:
        return None
    from ragci.metrics.recall import Reply
    from ragci.metrics.terms import NO

    reply = Reply(as_said(item.answer, " ".join(item.references), addresses=False), item.question)
    if NO in reply.said.words and declines.of(item) and not any(map(declines, item.references)):
        # `I have no information` is not the answer `no`.
        reply.said.words.discard(NO)
    best = 0.0
    for reference in item.references:
        best = max(best, reply.recall(as_said(reference, reference)))
        if best == 1:
            break
    return best


def word_support(item: Item, declines: Declines) -> float | Explained | None:
    """The share of the answer's content words and figures that its sources hold."""
    if item.context is None:
        return None
    if declines.of(item):
        return answered(item, declines)
    share, spans = _support(item)
    # The pieces of a key could not be recognised later.
    answer = masked(item.answer)
    words = list(dict.fromkeys(answer[start:end] for start, end in spans))
    return Explained(share, f"Not in the retrieved text: {some(words)}") if words else share


def unsupported_spans(item: Item) -> list[Span]:
    """Where the answer, as it was written, has words that `word_support` found in no source."""
    return _support(item)[1]


def _support(item: Item) -> tuple[float, list[Span]]:
    from ragci.metrics.terms import Vocabulary, content_terms
    from ragci.metrics.values import notation_of

    notation = notation_of(item.said, notation_of(item.question))
    said = content_terms(blanked(item.answer, spans_aside(item.answer, addresses=False)), notation)
    if not said:
        return 0.0, []
    chunks = item.context or ()
    as_read = (_UNREAD.sub("", without_markup(chunk)) for chunk in chunks)
    texts = {*chunks, *as_read, item.question, *(turn.content for turn in item.history)}
    sources = Vocabulary.of(texts, notation)
    missing = [term for term in said if not sources.has(term.key, key_is_answer=True)]
    spans: list[Span] = []
    for start, end in sorted((term.start, term.end) for term in missing):
        if spans and start <= spans[-1][1] + 1:
            spans[-1] = spans[-1][0], max(spans[-1][1], end)
        else:
            spans.append((start, end))
    return 1 - len({term.key for term in missing}) / len({term.key for term in said}), spans


def checks(item: Item, _: Declines) -> float | Explained | None:
    """1 if the answer has every `must_contain` and no `must_not_contain`."""
    if not item.must_contain and not item.must_not_contain:
        return None
    broken = [f'It lacks "{text}".' for text in item.must_contain if not _has(item.answer, text)]
    broken += [f'It has "{text}".' for text in item.must_not_contain if _has(item.answer, text)]
    return Explained(0.0, " ".join(broken)) if broken else 1.0


def _has(answer: str, phrase: str) -> bool:
    """Whether the phrase is in the answer. `30` is not in `300`, and `$1,577` is in `$1577.00`."""
    from ragci.metrics.terms import has_value

    text = plain(phrase)
    # A check may be about the citations, or about the thinking that must not show.
    if without_thinking(f"{phrase} ").strip() == phrase.strip():
        answer = without_thinking(answer) if _MARK_OR_ADDRESS.search(text) else as_said(answer)
    before = r"(?<!\d)(?<!\d[.,])" if text[:1].isdigit() else ""
    after = r"(?![.,]?\d)" if text[-1:].isdigit() else ""
    pattern = re.compile(before + re.escape(text) + after)
    # Markdown's emphasis may stand in the middle of a phrase.
    forms = answer, re.sub("[*`]", "", answer)
    return any(pattern.search(plain(form)) for form in forms) or has_value(answer, text)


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
    answer = _tokens(item.answer, item)
    return max((float(answer == _tokens(text, item)) for text in item.references), default=None)


def token_f1(item: Item, _: Declines) -> float | None:
    answer = _tokens(item.answer, item)
    return max((_f1(answer, _tokens(text, item)) for text in item.references), default=None)


def _tokens(text: str, item: Item) -> list[str]:
    text = as_said(text, " ".join(item.references))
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
GUARDS = ("answer_recall", "checks", "answered")
"""Gated without being asked for, where a user's adapter answers and the cases have their labels."""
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
    def __init__(self, names: Sequence[str], declines: Declines) -> None:
        self._declines = declines
        self.metrics = [self._metric(name) for name in names]

    def _metric(self, name: str) -> Metric:
        _, reads, _, grows_with = ANSWER_METRICS[name]
        phrases = self._declines.definition if "unanswerable" in reads else ""
        return Metric(name, f"{METHOD}{phrases}", "answer", reads=reads, grows_with=grows_with)

    def score(self, observation: Observation) -> dict[str, Score]:
        if (item := item_of(observation)) is None:
            return {}
        scores: dict[str, Score] = {}
        for name in (metric.name for metric in self.metrics):
            if (score := ANSWER_METRICS[name].score(item, self._declines)) is not None:
                scores[name] = score
        retrieval = observation.trace.retrieval
        if "word_support" in scores and retrieval and retrieval.all_chunks and not item.context:
            scores["word_support"] = _NO_TEXT
        return scores
