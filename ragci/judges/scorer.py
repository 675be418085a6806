"""A judge as one of a run's scorers."""

from collections.abc import Mapping

from ragci.core.scores import Metric, Score, Unscored
from ragci.core.traces import Observation
from ragci.judges.base import Judge
from ragci.judges.items import item_of

_LACKING = {"context": "retrieved text", "reference": "a reference_answer"}


class JudgeScorer:
    def __init__(self, judge: Judge, metrics: list[Metric]) -> None:
        self.judge, self.metrics = judge, metrics
        self._lacking: set[str | None] = set()

    def score(self, observation: Observation) -> Mapping[str, Score]:
        if (item := item_of(observation)) is None:
            return dict.fromkeys(self.judge.metric_names, Unscored("pipeline", "it has no answer"))
        self._lacking.add(lacking := self.judge.lacking(item))
        return {} if lacking else self.judge.grade(item).scores

    def warning(self) -> str | None:
        """A metric that applies to no question would otherwise vanish from the results."""
        if not self._lacking or None in self._lacking:
            return None
        needs = " and ".join(text for name, text in _LACKING.items() if name in self._lacking)
        return f"The judge {self.judge.name} scored nothing: it needs {needs}."
