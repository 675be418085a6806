"""What the calls to a model would cost, for dry runs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ragci.engine.evaluator import Configuration
from ragci.engine.project import Project
from ragci.engine.runs import LiveRun, SavedRun
from ragci.model.case import Question
from ragci.model.protocols import Scorer
from ragci.model.trace import Item, item_of
from ragci.text.wording import count

if TYPE_CHECKING:
    from ragci.judges.base import JudgeScorer
    from ragci.llm.model import Forecast

_ANSWER_CHARS, _CHUNK_CHARS, _CHUNKS = 500, 800, 10


def estimate_run(project: Project, source: LiveRun | SavedRun) -> tuple[int, "CostEstimate | None"]:
    """How many questions the pipeline would be asked, and what any model calls would cost."""
    judges = source.scoring.judges
    if isinstance(source, SavedRun):
        items = filter(None, map(item_of, source.stored.observations(source.to_score)))
        forecasts = (forecast for item in items for forecast in _judging(judges, item))
        return 0, estimate_cost(project, forecasts) if judges else None
    questions = [*source.questions] * project.settings.runner.repeats
    calls, configuration = len(questions), source.configuration
    if not (configuration.answers and (judges or project.answers_by_model)):
        return calls, None
    return calls, estimate_cost(project, forecast_questions(configuration, questions))


def forecast_questions(
    configuration: Configuration, questions: Iterable[Question]
) -> Iterator["Forecast"]:
    """The answers don't exist yet, so text of a usual length stands in for them."""
    from ragci.llm.answering import ANSWERING, answer_prompt

    project, retrieves = configuration.project, configuration.pipeline.can_retrieve
    adapter = project.settings.adapter
    size = _whole(adapter.get("index", {}).get("chunk_size"), _CHUNK_CHARS)
    chunks = ("x" * size,) * _whole(adapter.get("query", {}).get("top_k"), _CHUNKS)
    writer = project.model() if project.answers_by_model else None
    for case in (question.case for question in questions):
        item = Item(
            question=case.question,
            answer="x" * _ANSWER_CHARS,
            context=chunks if retrieves else None,
            reference=case.reference_answer or None,
            unanswerable=case.unanswerable,
        )
        yield from _judging(configuration.scoring.judges, item)
        if writer is not None:
            yield writer.forecast(answer_prompt(case.question, chunks), ANSWERING)


class CostEstimate(NamedTuple):
    fields: dict[str, Any]
    """For `format=json`."""
    text: str
    over_cap: bool


def estimate_cost(project: Project, forecasts: Iterable["Forecast"]) -> CostEstimate:
    every = list(forecasts)
    new = [forecast for forecast in every if not forecast.cached]
    priced = all(forecast.likely_usd is not None for forecast in new)
    likely = sum(forecast.likely_usd or 0 for forecast in new)
    most = sum(forecast.most_usd or 0 for forecast in new)
    text, cap = count(len(new), "model call"), project.settings.llm.get("max_cost")
    if not priced:
        text += ", at an unknown price: set llm.price.input and llm.price.output."
    else:
        text += f": about ${likely:,.4f}, or ${most:,.2f} if every reply reached llm.max_tokens."
    if len(every) > len(new):
        text += f" {len(every) - len(new):,} more would come from the log."
    if over := cap is not None and likely > cap:
        text += f" llm.max_cost=${cap:g} would stop it early."
    fields = {
        "model_calls": len(new),
        "cached_calls": len(every) - len(new),
        "estimated_cost_usd": likely if priced else None,
    }
    return CostEstimate(fields, text, over)


def _judging(scorers: Sequence[Scorer], item: Item) -> Iterator["Forecast"]:
    for scorer in scorers:
        judge = cast("JudgeScorer", scorer).judge
        if not judge.lacking(item):
            yield from judge.forecast(item)


def _whole(value: object, usual: int) -> int:
    return min(value, 100 * usual) if isinstance(value, int) and value > 0 else usual
