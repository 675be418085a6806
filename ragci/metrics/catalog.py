"""From metric names to the scorers that compute them."""

import inspect
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal

from ragci.errors import InputError, did_you_mean
from ragci.io.secrets import redact
from ragci.metrics.answers import ANSWER_METRICS, AnswerScorer
from ragci.metrics.declines import Declines
from ragci.metrics.digests import LABELS
from ragci.metrics.retrieval import ALL, MEASURES, TAKE_A_BUDGET, Cut, RetrievalScorer
from ragci.metrics.usage import AMOUNTS, UsageScorer
from ragci.model.protocols import Scorer
from ragci.model.run import Metric, Score, Unscored
from ragci.model.trace import Observation
from ragci.record import fingerprint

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
    recorded: Sequence[Metric] = (),
) -> list[Scorer]:
    """Scorers for those of the full names that ragci computes itself."""
    names = list(dict.fromkeys(names))
    scorers: list[Scorer] = [
        RetrievalScorer([cut for name in names if (cut := parse_cut(name))], threshold),
        AnswerScorer(
            [name for name in names if name in ANSWER_METRICS], declines or Declines(), recorded
        ),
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


class CustomScorer:
    """Wraps a user's own metric: a class with `score(case, trace)`."""

    def __init__(self, name: str, metric: Any, config: object) -> None:
        if not callable(getattr(metric, "score", None)):
            raise InputError(f"metrics.custom.{name} needs a method score(case, trace).")
        self._name, self._metric = name, metric
        self._is_amount = bool(getattr(metric, "lower_is_better", False))
        definition = fingerprint(inspect.getsource(type(metric)), config)
        # It gets the whole case, so it may read any label that its file mentions.
        words = re.findall(r"\w+", "".join(inspect.findsource(type(metric))[0]))
        reads = tuple(label for label in LABELS if label in words)
        needs: Literal["answer", "nothing"] = (
            "answer" if getattr(metric, "needs_answer", False) else "nothing"
        )
        self.metrics = [Metric(name, definition, needs, self._is_amount, reads=reads)]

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
