"""Metrics in a reviewer's words, and which of them a report shows."""

from collections.abc import Sequence

from ragci.config.packaged import packaged_config
from ragci.config.settings import Settings
from ragci.metrics.answers import ANSWER_RATE
from ragci.metrics.catalog import full_name, parse_cut
from ragci.model.run import Metric
from ragci.text.wording import number

# For each measure, a sentence that gives its mean, and what it is. `{}` in that is the cut-off.
WORDS = {
    "recall": (
        "the pipeline finds {} of the passages it needs",
        "the share of a question's passages that are found in {}",
    ),
    "all_passages_recall": (
        "the pipeline finds every passage it needs for {} of the questions",
        "the share of questions whose passages are all found in {}",
    ),
    "hit": (
        "the pipeline finds a passage it needs for {} of the questions",
        "the share of questions with a passage found in {}",
    ),
    "mrr": (
        "the ranking of the first needed passage scores {}",
        "1 over the rank of the first passage that is found in {}",
    ),
    "ndcg": (
        "the ranking of the needed passages scores {}",
        "how near the top of {} a question's passages are, where 1 is the best order",
    ),
    "map": (
        "the ranking of the needed passages scores {}",
        "the mean precision at the ranks where a question's passages are found in {}",
    ),
    "precision": (
        "the pipeline gets text it needs from {} of its chunks",
        "the share of {} that add text which the question needs",
    ),
    "coverage": (
        "the pipeline finds {} of the text it needs",
        "the share of the passages' characters that are found in {}",
    ),
    "iou": (
        "the retrieved text overlaps the needed text by {}",
        "the overlap of the passages with {}, as a share of both together",
    ),
    "answer_recall": (
        "the answers hold {} of the reference answers",
        "the share of the reference answer's words and figures that an answer holds",
    ),
    "word_support": (
        "the retrieved text backs {} of the answers' words",
        "the share of an answer's words and figures that its sources hold",
    ),
    "checks": (
        "the answers pass their checks for {} of the questions",
        "the share of answers with every must_contain and no must_not_contain",
    ),
    "answered": (
        "the pipeline rightly answers or declines {} of the questions",
        "the share of questions that are answered if answerable, and declined if not",
    ),
    ANSWER_RATE: (
        "the pipeline answers {} of the answerable questions",
        "the share of answerable questions that are not declined",
    ),
    "exact_match": (
        "the answers match the reference exactly for {} of the questions",
        "the share of answers with the very words of the reference answer",
    ),
    "token_f1": (
        "the answers overlap the reference answers by {}",
        "the overlap of an answer's words with the reference answer's",
    ),
    "latency_ms": ("a question takes {} ms", "the milliseconds that a question takes"),
    "context_chars": (
        "the pipeline retrieves {} characters a question",
        "the characters retrieved for a question",
    ),
    "searches": ("the pipeline searches {} times a question", "the searches made for a question"),
    "cost_usd": ("a question costs ${}", "the dollars that a question costs"),
}
_TELLING = ("ndcg", "coverage", "context_chars", "latency_ms", "cost_usd", "searches")
"""Of the default metrics, those that add something to recall."""


class MetricWords:
    def __init__(self, metrics: Sequence[Metric], settings: Settings) -> None:
        """`metrics` are a run's, the primary first."""
        self.metrics = metrics
        self._metrics = {metric.name: metric for metric in metrics}
        self._judges = {metric.name: metric.judge for metric in metrics if metric.judge}
        names = [*self._metrics][:1] + settings.gate.metrics
        self.gated = [full_name(name, names[0], self._metrics) for name in names]
        defaults = packaged_config("metrics/default")["names"]
        self._unasked = defaults if settings.metrics.names == defaults else ()

    def is_amount(self, name: str) -> bool:
        return name in self._metrics and self._metrics[name].lower_is_better

    def value(self, name: str, value: float) -> str:
        return _trimmed(number(value)) if self.is_amount(name) else percent(value)

    def level(self, name: str, mean: float) -> str:
        """Such as `the pipeline finds 64% of the passages it needs (recall@5)`."""
        value = self.value(name, mean)
        if known := WORDS.get(name.partition("@")[0]):
            return f"{known[0].format(value)} ({name})"
        whose = "the judge's score for" if name in self._judges else "the mean of"
        return f"{whose} {name} is {value}"

    def change(self, name: str, before: float, after: float) -> str:
        was = self.value(name, before)
        direction = "down" if after < before else "up"
        since = "as before" if was == self.value(name, after) else f"{direction} from {was}"
        return f"{self.level(name, after)}, {since}"

    def meaning(self, name: str) -> str:
        """A sentence that defines the metric."""
        lower = ", and lower is better" if self.is_amount(name) else ""
        if known := WORDS.get(name.partition("@")[0]):
            cut = parse_cut(name)
            return f"{name} is {known[1].format(cut and cut.in_words())}{lower}."
        if judge := self._judges.get(name):
            return f"{name} is a model's grade from 0 to 1, by the judge {judge}."
        return f"{name} is this project's own metric{lower}."

    def is_shown(self, name: str) -> bool:
        """Default metrics that mostly repeat recall are left to the JSON output."""
        return self.was_asked_for(name) or name.partition("@")[0] in _TELLING

    def was_asked_for(self, name: str) -> bool:
        return name in self.gated or name.partition("@")[0] not in self._unasked


def percent(share: float) -> str:
    """With the digits that a table gives the same share."""
    return f"{_trimmed(f'{100 * float(number(share)):z.3f}')}%"


def _trimmed(digits: str) -> str:
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits
