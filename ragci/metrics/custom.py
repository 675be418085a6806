"""A user's own metric: a class with `score(case, trace)`."""

import inspect
import math
from typing import Any

from ragci.core.errors import InputError
from ragci.core.record import fingerprint
from ragci.core.scores import Metric, Score, Unscored
from ragci.core.secrets import redact
from ragci.core.traces import Observation


class CustomScorer:
    def __init__(self, name: str, metric: Any, config: object) -> None:
        if not callable(getattr(metric, "score", None)):
            raise InputError(f"metrics.custom.{name} needs a method score(case, trace).")
        self._name, self._metric = name, metric
        self._is_amount = bool(getattr(metric, "lower_is_better", False))
        definition = fingerprint(inspect.getsource(type(metric)), config)
        if getattr(metric, "needs_answer", False):
            self.metrics = [Metric(name, definition, "answer", self._is_amount)]
        else:
            self.metrics = [Metric(name, definition, "nothing", self._is_amount)]

    def score(self, observation: Observation) -> dict[str, Score]:
        try:
            value = self._metric.score(observation.question.case, observation.trace)
            if value is None:
                return {}
            value = float(value)
        except (Exception, SystemExit) as error:
            return {self._name: Unscored("scorer", redact(f"{type(error).__name__}: {error}"))}
        if not math.isfinite(value) or not (self._is_amount or 0 <= value <= 1):
            return {self._name: Unscored("scorer", f"{self._name} gave {value}, off its scale")}
        return {self._name: value}
