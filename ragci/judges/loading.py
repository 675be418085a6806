"""Builds the judges that `judge` names. A command without any imports none of their code."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ragci.config.packaged import CONF, packaged_config
from ragci.engine.project import Project
from ragci.errors import InputError, did_you_mean
from ragci.io.pool import concurrently
from ragci.metrics.answers import ANSWER_METRICS, Declines
from ragci.model.run import Metric

if TYPE_CHECKING:
    from ragci.judges.base import Judge, JudgeScorer

_METHOD = 2
"""Raised when judges are shown an answer in another way."""
_Task = TypeVar("_Task")
_Value = TypeVar("_Value")


def load_judges(project: Project) -> list["Judge"]:
    return [load_judge(project, name, node) for name, node in project.settings.judge.items()]


def load_judge(project: Project, name: str, node: dict[str, Any]) -> "Judge":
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
    judge = project.build(f"judge.{name}", node, name=name, load_model=project.model)
    if not isinstance(judge, Judge):
        raise InputError(f"judge.{name}: {node['_target_']} must extend ragci.judges.base.Judge.")
    return judge


def load_judge_scorers(project: Project) -> list["JudgeScorer"]:
    if not project.settings.judge:
        return []
    from ragci.judges.base import JudgeScorer
    from ragci.judges.pairwise import Pairwise

    judges = [judge for judge in load_judges(project) if not isinstance(judge, Pairwise)]
    if not judges:
        project.console.warn("A pairwise judge scores no single run. Use `ragci judge compare`.")
    scorers = [JudgeScorer(judge, metrics_of(project, judge)) for judge in judges]

    @project.cleanup.callback
    def warn_of_idle_judges() -> None:
        for warning in filter(None, (scorer.warning() for scorer in scorers)):
            project.console.warn(warning)

    return scorers


_READ_AS = {
    "reference": ("reference_answer", "accepted_answers", "unanswerable"),
    "context": ("chunks",),
}
"""From the variables of a judge's prompt to `Metric.reads`."""


def metrics_of(project: Project, judge: "Judge") -> list[Metric]:
    from ragci.judges.calibration import Verdicts

    name, version = judge.name, judge.version
    verdicts = Verdicts(project.root / project.settings.calibrate.verdicts, name, version)
    reads = tuple(label for read in sorted(judge.reads) for label in _READ_AS.get(read, ()))
    return [
        Metric(
            metric,
            f"{_METHOD};{version}",
            "answer",
            judge=name,
            calibration=verdicts.of(metric),
            reads=reads,
        )
        for metric in judge.metric_names
    ]


def chosen_judge(project: Project) -> tuple["Judge", str]:
    """The judge and metric to calibrate or label for. An answer metric is its own judge."""
    judges, wanted = load_judges(project), project.settings.calibrate.metric
    metrics = project.settings.metrics
    name = wanted or ("" if judges else metrics.primary)
    if name in ANSWER_METRICS and not any(name in judge.metric_names for judge in judges):
        from ragci.judges.base import MetricJudge

        return MetricJudge(name, Declines.of_settings(metrics)), name
    if not judges:
        raise InputError(
            "Name a judge, such as judge=helpfulness, or set calibrate.metric to one of: "
            f"{', '.join(ANSWER_METRICS)}."
        )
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
    project: Project, work: Callable[[_Task], _Value], tasks: Sequence[_Task]
) -> list[_Value]:
    """Run `work` on the tasks concurrently, and return the values in the tasks' order."""
    values: dict[int, Any] = {}
    concurrency = project.settings.runner.concurrency
    with project.console.progress("Judging", len(tasks)) as advance:
        for at, value in concurrently(lambda at: work(tasks[at]), range(len(tasks)), concurrency):
            values[at] = value
            advance()
    return [values[at] for at in range(len(tasks))]
