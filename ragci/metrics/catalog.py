"""From metric names to the scorers that compute them, and what a question cost."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence

from ragci.errors import InputError, did_you_mean
from ragci.metrics.answers import ANSWER_METRICS, AnswerScorer
from ragci.metrics.declines import Declines
from ragci.metrics.retrieval import ALL, MEASURES, TAKE_A_BUDGET, Cut, RetrievalScorer
from ragci.model.protocols import Scorer
from ragci.model.run import Metric, Score
from ragci.model.trace import Observation

_NAME = re.compile(r"([a-z_]+)@(?:([1-9][0-9]{0,8})(chars)?|all)")
_K_WHERE_THE_PRIMARY_HAS_NONE = 5
# As in rag-ci, whose adapters may declare just `mrr`.
_K_OF_A_BARE_PRIMARY = 10


def parse_cut(name: str) -> Cut | None:
    parts = _NAME.fullmatch(name.strip().lower())
    if not parts or parts[1] not in MEASURES:
        return None
    return Cut(parts[1], int(parts[2] or ALL), bool(parts[3]))


def full_name(name: str, primary: str, others: Collection[str]) -> str:
    """Spell a metric's name in full, with its cut-off. `others` are judged and custom metrics."""
    plain = name.strip().lower()
    if name in others:
        return name
    if plain in AMOUNTS or plain in ANSWER_METRICS or plain in others:
        return plain
    if plain in MEASURES and name == primary:
        return str(Cut(plain, _K_OF_A_BARE_PRIMARY))
    if plain in MEASURES:
        like = parse_cut(primary)
        if like and (not like.in_chars or plain in TAKE_A_BUDGET):
            return str(like._replace(measure=plain))
        return str(Cut(plain, _K_WHERE_THE_PRIMARY_HAS_NONE))
    if (cut := parse_cut(name)) is None:
        raise InputError(f"There is no metric {name!r}.{_hint(plain, others)}")
    if cut.in_chars and cut.measure not in TAKE_A_BUDGET:
        raise InputError(
            f"{name}: only {', '.join(TAKE_A_BUDGET)} take a budget in characters. "
            f"Give {cut.measure} a number of chunks."
        )
    return str(cut)


def builtin_scorers(
    names: Iterable[str],
    threshold: float,
    declines: Declines | None = None,
) -> list[Scorer]:
    """Scorers for those of the full names that ragci computes itself."""
    names = list(dict.fromkeys(names))
    scorers: list[Scorer] = [
        RetrievalScorer([cut for name in names if (cut := parse_cut(name))], threshold),
        AnswerScorer([name for name in names if name in ANSWER_METRICS], declines or Declines()),
        UsageScorer([name for name in names if name in AMOUNTS]),
    ]
    return [scorer for scorer in scorers if scorer.metrics]


def _hint(name: str, others: Iterable[str]) -> str:
    size = re.search(r"([1-9][0-9]*(chars)?|(?<=@)all)$", name)
    cut_off = size[0] if size else _K_WHERE_THE_PRIMARY_HAS_NONE
    known = [*(f"{measure}@{cut_off}" for measure in MEASURES), *AMOUNTS, *ANSWER_METRICS, *others]
    return did_you_mean(name, known, 0.7) or (
        f" There are {', '.join(known)}. A judge's metric needs its judge: judge=NAME."
    )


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
