"""A judge as one of a run's scorers."""

from collections.abc import Mapping

from ragci.judges.base import Judge
from ragci.metrics.answers import ANSWER_RATE
from ragci.model.item import item_of
from ragci.model.run import Metric, Score, Unscored
from ragci.model.trace import Observation

_LACKING = {"context": "retrieved text", "reference": "a reference_answer"}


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
