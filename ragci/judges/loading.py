"""Builds the judges that `judge` names, with the stored verdicts of their calibration."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from ragci.config.packaged import CONF, packaged_config
from ragci.engine.project import Project
from ragci.errors import InputError, did_you_mean
from ragci.io.pool import concurrently
from ragci.judges.base import Judge, JudgeScorer, MetricJudge
from ragci.metrics.answers import ANSWER_METRICS, Declines
from ragci.model.formats import Format
from ragci.model.run import Metric
from ragci.record import Record

_METHOD = 2
"""Raised when judges are shown an answer in another way."""
_READ_AS = {
    "reference": ("reference_answer", "accepted_answers", "unanswerable"),
    "context": ("chunks",),
}
"""From the variables of a judge's prompt to `Metric.reads`."""
_Task = TypeVar("_Task")


class CalibrationCheck(Record, frozen=True):
    name: Literal["scored", "known", "repeats", "order", "people", "labels"]
    metric: str
    passed: bool
    finding: str


class CalibrationVerdict(Record, frozen=True, kw_only=True):
    judge: str
    judge_version: str
    model: str
    created_at: str
    verdict: Literal["passed", "failed"]
    checks: list[CalibrationCheck]


CALIBRATION = Format(
    "calibration", 1, CalibrationVerdict, "Delete it, and run `ragci judge calibrate` again."
)


def load_judges(project: Project) -> list[Judge]:
    return [load_judge(project, name, node) for name, node in project.settings.judge.items()]


def load_judge(project: Project, name: str, node: dict[str, Any]) -> Judge:
    """Keys with no `_target_` change the packaged judge of that name, or make a new rubric."""
    if not re.fullmatch(r"[^\W\d][\w-]*", name):
        raise InputError(f"judge.{name}: name a judge with letters, digits, `_` and `-`.")
    if "name" in node:
        raise InputError(f"There is no setting judge.{name}.name: its file or key names a judge.")
    if "_target_" not in node and (CONF / "judge" / f"{name}.yaml").is_file():
        node = packaged_config(f"judge/{name}") | node
    node = {"_target_": "ragci.judges.rubric.Rubric"} | node
    judge = project.build(f"judge.{name}", node, name=name, load_model=project.model)
    if not isinstance(judge, Judge):
        raise InputError(f"judge.{name}: {node['_target_']} must extend ragci.judges.base.Judge.")
    return judge


def load_judge_scorers(project: Project) -> list[JudgeScorer]:
    judges = [judge for judge in load_judges(project) if "answer_b" not in judge.answers]
    if not judges:
        project.console.warn("A pairwise judge scores no single run. Use `ragci judge compare`.")
    scorers = [JudgeScorer(judge, metrics_of(project, judge)) for judge in judges]
    for scorer in scorers:
        project.cleanup.callback(scorer.warn_if_idle, project.console.warn)
    return scorers


def chosen_judge(project: Project) -> tuple[Judge, str]:
    """The judge and metric to calibrate or label for. An answer metric is its own judge."""
    judges, settings = load_judges(project), project.settings
    known = {judge.name: (judge, judge.metric_names[0]) for judge in judges}
    known |= {name: (judge, name) for judge in judges for name in judge.metric_names}
    wanted = settings.calibrate.metric or ""
    if not wanted and len(judges) <= 1:
        wanted = judges[0].name if judges else settings.metrics.primary
    if wanted in known:
        return known[wanted]
    if wanted in ANSWER_METRICS:
        return MetricJudge(wanted, Declines.of_settings(settings.metrics)), wanted
    problem = f"No judge gives {wanted!r}." if wanted else "There are several judges."
    if not judges:
        problem = "Name a judge, such as judge=helpfulness, or an answer metric."
    raise InputError(
        f"{problem}{did_you_mean(wanted, known)} "
        f"Set calibrate.metric to one of: {', '.join(known or ANSWER_METRICS)}."
    )


def metrics_of(project: Project, judge: Judge) -> list[Metric]:
    """Each metric's calibration follows from its own checks."""
    reads = tuple(label for read in sorted(judge.reads) for label in _READ_AS.get(read, ()))
    stored = stored_checks(project, judge)

    def verdict(metric: str) -> Literal["passed", "failed", "none"]:
        checks = [check for check in stored if check.metric == metric]
        if not checks:
            return "none"
        return "passed" if passes(checks) else "failed"

    definition = f"{_METHOD};{judge.version}"
    return [
        Metric(name, definition, "answer", judge=judge.name, calibration=verdict(name), reads=reads)
        for name in judge.metric_names
    ]


def verdict_path(project: Project, judge: Judge) -> Path:
    return project.root / project.settings.calibrate.verdicts / f"{judge.name}-{judge.version}.json"


def stored_checks(project: Project, judge: Judge) -> list[CalibrationCheck]:
    path = verdict_path(project, judge)
    return CALIBRATION.read(path).checks if path.exists() else []


def passes(checks: Sequence[CalibrationCheck]) -> bool:
    """Every check must pass, and one of them must compare the scores with known ones."""
    return all(c.passed for c in checks) and any(c.name in ("known", "people") for c in checks)


def each_at_once(
    project: Project, work: Callable[[_Task], Any], tasks: Sequence[_Task]
) -> list[Any]:
    """Run `work` on the tasks concurrently, and return the values in the tasks' order."""
    values: list[Any] = [None] * len(tasks)
    concurrency = project.settings.runner.concurrency
    with project.console.progress("Judging", len(tasks)) as advance:
        for at, value in concurrently(lambda at: work(tasks[at]), range(len(tasks)), concurrency):
            values[at] = value
            advance()
    return values
