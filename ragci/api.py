"""ragci from Python. Defaults are those of the command line, and only `Project` loads Hydra."""

import io
import json
import logging
import os
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from ragci.config.packaged import packaged_config, packaged_default, packaged_groups
from ragci.config.settings import Settings
from ragci.errors import InputError, RagciError
from ragci.io.files import Root
from ragci.io.secrets import redact
from ragci.model.run import Estimate, Problem, Result, Run
from ragci.record import Record
from ragci.stats.groups import group_numbers
from ragci.stats.rule import Comparison, Paired, Rule, compare_family

_ONE_COMMAND_AT_A_TIME = threading.RLock()
"""Hydra's state, the import path and the working directory belong to the whole process."""
_LOG = logging.getLogger("ragci")
_LOG.setLevel(_LOG.level or logging.INFO)


class _Fields(dict[str, Any]):
    """A JSON object whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no field {name!r}, only: {', '.join(self)}.")
        return self[name]


class CommandResult:
    """Has the fields of the command's JSON output as attributes. True where `exit_code` is 0."""

    def __init__(self, fields: _Fields, exit_code: int, text: str) -> None:
        vars(self).update(fields)
        self.exit_code, self.text = exit_code, text

    def __bool__(self) -> bool:
        return self.exit_code == 0

    def __repr__(self) -> str:
        return self.text

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Project:
    """A folder's `ragci.yaml` with `key=value` overrides. Each method does what its command does.

    Where the command would print an error, such as for a wrong key, the method raises it.
    """

    def __init__(self, folder: str | os.PathLike[str] = ".", overrides: Iterable[str] = ()) -> None:
        self._root = Root(folder)
        self._overrides = [overrides] if isinstance(overrides, str) else list(overrides)
        if not self._root.folder.is_dir():
            raise InputError(f"There is no folder at {folder}.")

    def run(self, *overrides: str) -> CommandResult:
        return self._command("run", overrides)

    def baseline(self, *overrides: str) -> CommandResult:
        return self._command("baseline", overrides)

    def gate(self, *overrides: str) -> CommandResult:
        return self._command("gate", overrides)

    def accept(self, reason: str, *overrides: str) -> CommandResult:
        return self._command("accept", [*overrides, f"reason={reason}"])

    def _command(self, name: str, overrides: Sequence[str]) -> CommandResult:
        from ragci.cli.arguments import parse
        from ragci.cli.dispatch import dispatch, report_failure
        from ragci.cli.exits import EXIT_CODES
        from ragci.report.console import QuietConsole
        from ragci.report.terminal import print_view

        with _ONE_COMMAND_AT_A_TIME:
            arguments = [name, *self._overrides, *overrides]
            try:
                outcome, _ = dispatch(parse(arguments), QuietConsole(), self._root)
            except Exception as error:
                report_failure(arguments, error, self._root)
                if isinstance(error, RagciError):
                    error.args = (redact(str(error)),)
                raise
        print_view(outcome.view, text := io.StringIO(), plain=True)
        # pytest shortens a repr, but shows the log of a failed test in full.
        _LOG.info("%s", text.getvalue())
        fields = json.loads(msgspec.json.encode(outcome.data), object_hook=_Fields)
        return CommandResult(fields, EXIT_CODES[outcome.status], text.getvalue().strip())


class Evaluation(Record, frozen=True):
    """What `evaluate` returns."""

    metrics: dict[str, Estimate]
    failed: int
    problems: list[Problem]
    warnings: list[str]
    results: list[Result]
    """One a question, in the golden set's order."""

    def scores(self, metric: str) -> list[float]:
        """The scores of the questions that the metric applies to, ready for `compare`.

        Raises where one of them has none, so that a failure can't pass unseen.
        """
        if metric not in self.metrics:
            raise InputError(f"There is no {metric!r} among {', '.join(self.metrics)}.")
        for result in self.results:
            if why := result.unscored.get(metric):
                raise InputError(f"{result.id} has no {metric}: {why.reason}")
        return [result.scores[metric] for result in self.results if metric in result.scores]


def compare(
    baseline_scores: Sequence[float],
    candidate_scores: Sequence[float],
    groups: Sequence[Hashable] | None = None,
    *,
    min_effect: float | None = None,
    alpha: float | None = None,
    seed: int | None = None,
) -> Comparison:
    """Apply the gate's rule to two scores a question, where higher is better.

    Questions with the same label in `groups` are resampled together.
    """
    before, after = (np.asarray(s, dtype=float) for s in (baseline_scores, candidate_scores))
    lengths = {before.size, after.size, before.size if groups is None else len(groups)}
    if before.ndim != 1 or after.ndim != 1 or len(lengths) > 1 or not before.size:
        raise InputError("compare needs sequences of the same length, with at least one score.")
    if not np.isfinite(before).all() or not np.isfinite(after).all():
        raise InputError("compare needs a number for every question, and got None, NaN or inf.")
    rule = Rule.of(_settings(seed, gate={"min_effect": min_effect, "alpha": alpha}))
    paired = Paired(before, after, None if groups is None else group_numbers(groups))
    return compare_family([paired], rule)[0]


def evaluate(
    adapter: object,
    golden: str | os.PathLike[str],
    corpus: str | os.PathLike[str] | None = None,
    *,
    metrics: Iterable[str] | None = None,
    config: Mapping[str, Any] | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    repeats: int | None = None,
) -> Evaluation:
    """Run an adapter object on a golden set. It writes no file, and works inside an event loop.

    The first of `metrics` is the primary. `config` is laid over the adapter's own defaults.
    """
    from ragci.adapters.pipeline import Pipeline, declared_by, first_values
    from ragci.engine import project
    from ragci.engine.components import Components
    from ragci.engine.evaluator import Evaluator
    from ragci.engine.loading import load_configuration
    from ragci.engine.provenance import describe_run
    from ragci.engine.summary import summarise
    from ragci.report.console import CollectingConsole

    spec, root, console = declared_by(adapter), Root(), CollectingConsole()
    names = [metrics] if isinstance(metrics, str) else list(metrics or ())
    primary = names[0] if names else spec.primary_metric
    top_k = packaged_default(packaged_config("adapter/python")["query"]["top_k"])
    # As they are: nothing in them is built, or needs to be JSON.
    parameters = {"top_k": top_k, **first_values(spec), **(config or {}), "_recursive_": False}
    settings = _settings(
        None,
        adapter={"query": parameters},
        golden={"path": os.fspath(golden)},
        corpus={"path": corpus and os.fspath(corpus)},
        metrics={"primary": primary, "names": names[1:] if names else None},
        runner={
            "concurrency": concurrency,
            "timeout": timeout,
            "retries": retries,
            "repeats": repeats,
        },
    )
    with ExitStack() as cleanup:
        pipeline = Pipeline(
            adapter() if isinstance(adapter, type) else adapter,
            settings.runner.timeout,
            retries=settings.runner.retries,
        )
        if isinstance(adapter, type):
            cleanup.callback(pipeline.close)
        own = project.Project(
            root, settings, {}, [], not primary, Components(root, cleanup), console, cleanup
        )
        configuration, evaluator = load_configuration(own, pipeline), Evaluator(settings.runner)
        scored = evaluator.evaluate(configuration, configuration.dataset.questions)
        by_id = {result.id: result for _, result in scored}
    info = describe_run(own, configuration.scoring.metrics, {})
    run = Run(info, [by_id[id_] for id_ in configuration.dataset.by_id])
    summary = summarise(run, settings.stats.cluster, max_missing=0)
    warnings = [*console.warnings, *evaluator.warnings(configuration)]
    return Evaluation(summary.metrics, summary.failed, summary.problems, warnings, run.results)


def _settings(seed: int | None, **sections: dict[str, object]) -> Settings:
    """The packaged defaults, with those of the given keys that aren't None. Needs no Hydra."""
    config = packaged_groups({})
    for group in config.keys() & {"metrics", *sections}:
        given = {key: value for key, value in sections.get(group, {}).items() if value is not None}
        config[group] = {key: packaged_default(own) for key, own in config[group].items()} | given
    config["adapter"] = {"_target_": "", **sections.get("adapter", {})}
    try:
        return msgspec.convert(config | ({} if seed is None else {"seed": seed}), Settings)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error
