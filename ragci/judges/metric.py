"""An answer metric that needs no model, in a judge's place, to be compared with people's labels."""

from typing import Any

from ragci.judges.base import Grading, Judge
from ragci.metrics.answers import ANSWER_METRICS, METHOD
from ragci.metrics.declines import Declines
from ragci.model.item import Item
from ragci.model.run import Explained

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
