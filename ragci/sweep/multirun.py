"""`ragci sweep` as a Hydra multirun."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from hydra.types import HydraContext
from omegaconf import DictConfig

from ragci.config.layers import config_errors
from ragci.config.overrides import Override
from ragci.config.packaged import packaged_config
from ragci.config.settings import flatten
from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.io.files import STATE_DIR
from ragci.report.outcome import Outcome
from ragci.samples.stations import write_almanac
from ragci.sweep.planner import SweepPlanner, SweepRequest
from ragci.sweep.records import Point
from ragci.sweep.scheduler import HydraLauncher
from ragci.sweep.space import as_arguments, fixed_pipeline_keys, read_space
from ragci.sweep.worker import Worker

_EXAMPLE = (
    "There is no project here, so this is a bundled example: 144 questions on a made-up almanac "
    "of weather stations, with BM25. For your own data, set corpus.path and golden.path."
)


Step: TypeAlias = Callable[[SweepPlanner, HydraLauncher], Outcome]


@dataclass(frozen=True)
class SweepTask:
    """What Hydra hands to the sweeper as the task. Each batch of jobs gets a task of its own."""

    project: Project
    notes: list[str]
    step: Step

    def __call__(self, config: DictConfig) -> None:
        raise InputError("ragci sweeps with hydra/sweeper=halving, and no other.")


def in_multirun(project: Project, step: Step) -> Outcome:
    """Hydra's sweeper calls `search`, which gives `step` the plan and the launcher."""
    example = _example(project)
    task = SweepTask(example or project, [_EXAMPLE] if example else [], step)
    outcome: Outcome = task.project.composer.multirun(task, "halving")
    return outcome


def search(
    task: object, params: Mapping[str, Any], hydra: HydraContext, config: DictConfig
) -> Outcome:
    """What the sweeper does."""
    if not isinstance(task, SweepTask):
        raise InputError("This sweeper works only inside `ragci sweep`.")
    composer, project = task.project.composer, task.project
    base, spec = composer.config()
    with config_errors():
        space = read_space(composer, base, spec, params)
    if not space and not project.settings.sweep.extrapolate_to:
        raise InputError(
            "There is nothing to sweep. Try `ragci +experiment=chunking`, give a key several "
            "values (adapter.query.top_k=3,5,10), or declare ParamSpecs in the adapter."
        )
    typed = {override.key for override in (*composer.fixed, *composer.swept)}
    written = [Override("", key, "") for key in space if key not in typed]
    if spec.index_time_params or spec.query_time_params:
        for warning in composer.check_parameters(written):
            project.console.warn(warning)
    current = _current(space, project)
    request = SweepRequest(space, current, fixed_pipeline_keys(composer), task.notes)
    worker = Worker(project)
    return task.step(SweepPlanner(worker, request), HydraLauncher(worker, hydra, config))


def _current(space: Mapping[str, Any], project: Project) -> Point:
    values, choices = dict(flatten(project.recorded)), project.composer.choices
    return {key: values.get(key) if "." in key else choices.get(key) for key in space}


def _example(project: Project) -> Project | None:
    """The bundled example, where an experiment is asked for in a folder with no project."""
    composer = project.composer
    golden, keys = project.settings.golden.path, {o.key for o in composer.fixed}
    has_golden = (
        golden != packaged_config("golden/default")["path"] or (project.root / golden).exists()
    )
    swept = {override.key for override in composer.swept}
    if has_golden or project.has_pipeline or "experiment" not in keys or "corpus.path" in swept:
        return None
    corpus, questions = write_almanac(project.root / STATE_DIR / "example")
    paths = as_arguments({"corpus.path": corpus.as_posix(), "golden.path": questions.as_posix()})
    arguments = [*composer.arguments, *paths]
    return Project.open(
        project.root,
        arguments,
        project.console,
        project.cleanup,
        project.load_judges,
        sweeping=True,
    )
