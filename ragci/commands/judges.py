"""Builds the judges that `judge` names. A command without any imports none of their code."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ragci.commands.context import Context
from ragci.commands.models import load_model
from ragci.core.errors import InputError, did_you_mean
from ragci.core.scores import Metric
from ragci.metrics.answers import AGREEMENTS
from ragci.metrics.retrieval import MEASURES
from ragci.metrics.usage import AMOUNTS
from ragci.runner.pool import concurrently
from ragci.store.packaged import CONF, packaged_config

if TYPE_CHECKING:
    from ragci.judges.base import Judge
    from ragci.judges.scorer import JudgeScorer

_Task = TypeVar("_Task")
_Value = TypeVar("_Value")


def load_judges(context: Context) -> list["Judge"]:
    judges = [load_judge(context, name, node) for name, node in context.settings.judge.items()]
    taken = [*AGREEMENTS, *AMOUNTS, *MEASURES, *context.settings.metrics.custom]
    for judge in judges:
        for name in set(judge.metric_names).intersection(taken):
            raise InputError(f"{judge.key}: there is a metric {name} already. Rename the judge.")
        taken += judge.metric_names
    return judges


def load_judge(context: Context, name: str, node: dict[str, Any]) -> "Judge":
    """Keys with no `_target_` change the packaged judge of that name, or make a new rubric."""
    from ragci.judges.base import Judge

    if not re.fullmatch(r"[^\W\d][\w-]*", name):
        raise InputError(f"judge.{name}: name a judge with letters, digits, `_` and `-`.")
    if "_target_" not in node:
        packaged = (CONF / "judge" / f"{name}.yaml").is_file()
        base = packaged_config(f"judge/{name}" if packaged else "judge/helpfulness")
        node = (base if packaged else {"_target_": base["_target_"]}) | node
    if "name" in node:
        raise InputError(f"There is no setting judge.{name}.name: its file or key names a judge.")
    judge = context.build(f"judge.{name}", node, name=name, load_model=partial(load_model, context))
    if not isinstance(judge, Judge):
        raise InputError(f"judge.{name}: {node['_target_']} must extend ragci.judges.base.Judge.")
    return judge


def load_judge_scorers(context: Context) -> list["JudgeScorer"]:
    if not context.settings.judge:
        return []
    from ragci.judges.pairwise import Pairwise
    from ragci.judges.scorer import JudgeScorer

    judges = [judge for judge in load_judges(context) if not isinstance(judge, Pairwise)]
    if not judges:
        context.console.warn("A pairwise judge scores no single run. Use `ragci judge compare`.")
    scorers = [JudgeScorer(judge, metrics_of(context, judge)) for judge in judges]

    @context.cleanup.callback
    def warn_of_idle_judges() -> None:
        for warning in filter(None, (scorer.warning() for scorer in scorers)):
            context.console.warn(warning)

    return scorers


def metrics_of(context: Context, judge: "Judge") -> list[Metric]:
    from ragci.store.calibrations import read_verdict, verdict_path

    found = read_verdict(
        verdict_path(context.settings.calibrate.verdicts, judge.name, judge.version)
    )
    return [
        Metric(
            name,
            judge.version,
            "answer",
            judge=judge.name,
            calibration=found.verdict if found else "none",
        )
        for name in judge.metric_names
    ]


def chosen_judge(context: Context) -> tuple["Judge", str]:
    """The one judge and metric to calibrate or label for."""
    judges, wanted = load_judges(context), context.settings.calibrate.metric
    if not judges:
        raise InputError("Name the judge, such as judge=helpfulness.")
    if wanted is None and len(judges) == 1:
        return judges[0], judges[0].metric_names[0]
    known = {name: judge for judge in judges for name in judge.metric_names}
    known = {judge.name: judge for judge in judges} | known
    if wanted not in known:
        problem = f"No judge gives {wanted!r}" if wanted else "There are several judges"
        raise InputError(
            f"{problem}.{did_you_mean(wanted or '', known)} "
            f"Set calibrate.metric to one of: {', '.join(known)}."
        )
    judge = known[wanted]
    return judge, wanted if wanted in judge.metric_names else judge.metric_names[0]


def each_at_once(
    context: Context, work: Callable[[_Task], _Value], tasks: Sequence[_Task]
) -> list[_Value]:
    """In the order of the tasks."""
    values: dict[int, Any] = {}
    concurrency = context.settings.runner.concurrency
    with context.console.progress("Judging", len(tasks)) as advance:
        for at, value in concurrently(lambda at: work(tasks[at]), range(len(tasks)), concurrency):
            values[at] = value
            advance()
    return [values[at] for at in range(len(tasks))]
