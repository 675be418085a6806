"""Builds the scorers that the config names."""

from collections.abc import Sequence

from ragci.commands.context import Context
from ragci.commands.judges import load_judge_scorers
from ragci.core.protocols import Scorer
from ragci.core.scores import Metric
from ragci.metrics.catalog import builtin_scorers, full_name
from ragci.metrics.custom import CustomScorer
from ragci.runner.scoring import Scoring


def load_scoring(
    context: Context, has_retrieval: bool = True, saved: Sequence[Metric] = ()
) -> Scoring:
    """`saved` are a saved run's metrics, its primary first: they may be named as they are."""
    settings = context.settings
    judges = load_judge_scorers(context)
    custom: list[Scorer] = [
        CustomScorer(name, context.build(f"metrics.custom.{name}", node), node)
        for name, node in settings.metrics.custom.items()
    ]
    # Without retrieval, a judge that reads the chunks can't give the default primary.
    by_need = sorted(judges, key=lambda scorer: "context" in scorer.judge.reads)
    judged = [metric.name for judge in by_need for metric in judge.metrics]
    others = [*judged, *settings.metrics.custom, *(metric.name for metric in saved)]
    primary = settings.metrics.primary
    if context.primary_is_default and saved:
        primary = saved[0].name
    elif context.primary_is_default and not has_retrieval:
        primary = judged[0] if judged else "token_f1"
    primary = full_name(primary, primary, others)
    wanted = [primary, *settings.gate.metrics, *settings.metrics.names]
    scorers = builtin_scorers(
        [full_name(name, primary, others) for name in wanted], settings.metrics.threshold
    )
    return Scoring(
        primary,
        [*scorers, *custom],
        settings.metrics.threshold,
        judges,
        settings.runner.concurrency,
    )


def gated_metrics(context: Context, metrics: Sequence[Metric]) -> list[Metric]:
    """The primary, which leads `metrics`, and those of `gate.metrics`."""
    by_name = {metric.name: metric for metric in metrics}
    names = [full_name(name, metrics[0].name, by_name) for name in context.settings.gate.metrics]
    return [by_name[name] for name in dict.fromkeys([metrics[0].name, *names])]
