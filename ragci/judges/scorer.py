"""A judge in a metric's place, to score a run, and a metric in a judge's, to be calibrated."""

from collections.abc import Mapping
from typing import Any

from ragci.judges.base import Grading, Judge
from ragci.metrics.answers import ANSWER_METRICS, ANSWER_RATE, METHOD
from ragci.metrics.declines import Declines
from ragci.model.item import Item, item_of
from ragci.model.run import Explained, Metric, Score, Unscored
from ragci.model.trace import Observation

_LACKING = {"context": "retrieved text", "reference": "a reference_answer"}


_SUPPORT = {
    0: "The chunks and the conversation support none of it.",
    0.25: "About a quarter.",
    0.5: "About half.",
    0.75: "About three quarters.",
    1: "All of it.",
}
_RIGHT = {0: "It is wrong.", 1: "It is right."}
_LEVELS: dict[str, dict[Any, str]] = {
    "word_support": _SUPPORT,
    "answered": {0: "It declines though it should answer, or the reverse.", 1: "It does not."},
    "answer_rate": {0: "It declines.", 1: "It gives an answer."},
}
_SHOWN = {"reference_answer": "reference", "chunks": "context"}


class JudgeScorer:
    def __init__(self, judge: Judge, metrics: list[Metric]) -> None:
        self.judge, self.metrics = judge, metrics
        self._lacking: set[str | None] = set()

    def score(self, observation: Observation) -> Mapping[str, Score]:
        if (item := item_of(observation)) is None:
            return dict.fromkeys(self.judge.metric_names, Unscored("pipeline", "it has no answer"))
        self._lacking.add(lacking := self.judge.lacking(item))
        if lacking:
            return {}
        grading = self.judge.grade(item)
        # The judge also knows a decline in words that no phrase matches.
        is_wrong = grading.declined and not item.unanswerable
        return {**grading.scores, ANSWER_RATE: 0.0} if is_wrong else grading.scores

    def warning(self) -> str | None:
        """Warn if the judge applied to no question, since its metric would vanish unnoticed."""
        if not self._lacking or None in self._lacking:
            return None
        needs = " and ".join(text for name, text in _LACKING.items() if name in self._lacking)
        return f"The judge {self.judge.name} scored nothing: it needs {needs}."


class MetricJudge(Judge):
    def __init__(self, name: str, declines: Declines) -> None:
        self.name, self.metric_names, self.version = name, [name], f"{METHOD}{declines.definition}"
        self._metric, self._declines = ANSWER_METRICS[name], declines
        self.levels = _LEVELS.get(name, _RIGHT)
        self.reads = {_SHOWN.get(label, label) for label in self._metric.reads}

    @property
    def model_name(self) -> str:
        return "no model"

    def set_up(self) -> str:
        return ""

    def read(self, verdict: dict[str, Any], item: Item) -> dict[str, Explained]:
        if (score := self._metric.score(item, self._declines)) is None:
            return {}
        return {self.name: score if isinstance(score, Explained) else Explained(score, "")}

    def grade(self, item: Item, repeat: int = 0) -> Grading:
        return Grading(self.read({}, item))

    def lacking(self, item: Item) -> str | None:
        return None if self.read({}, item) else self._metric.needs

    def asks_about(self, item: Item) -> bool:
        return False
