"""What a question cost in time, context and money."""

from collections.abc import Callable, Sequence

from ragci.model.run import Metric, Score
from ragci.model.trace import Observation


def _context_chars(observation: Observation) -> float | None:
    if (retrieval := observation.trace.whole_retrieval) is None:
        return None
    chars = [len(chunk.text) for chunk in retrieval.all_chunks]
    # A TREC run names documents and has no text to count.
    return None if chars and not any(chars) else sum(chars)


def _searches(observation: Observation) -> float | None:
    retrieval = observation.trace.whole_retrieval
    return None if retrieval is None else len(retrieval.steps)


AMOUNTS: dict[str, Callable[[Observation], float | None]] = {
    "latency_ms": lambda observation: observation.trace.latency_ms,
    "context_chars": _context_chars,
    "searches": _searches,
    "cost_usd": lambda observation: observation.trace.cost_usd,
}


class UsageScorer:
    def __init__(self, names: Sequence[str]) -> None:
        self.metrics = [
            Metric(name, "1", lower_is_better=True, timed=name == "latency_ms") for name in names
        ]

    def score(self, observation: Observation) -> dict[str, Score]:
        return {
            metric.name: float(amount)
            for metric in self.metrics
            if (amount := AMOUNTS[metric.name](observation)) is not None
        }
