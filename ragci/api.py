"""ragci from Python. Defaults are those of the command line."""

import io
import logging
import os
import threading
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, Literal, Protocol, TypeVar, cast

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from ragci.adapters.pipeline import declared_by, first_values
from ragci.cli.arguments import parse
from ragci.cli.dispatch import dispatch, exit_code, report_failure
from ragci.config.settings import Settings
from ragci.engine.evaluator import Evaluator
from ragci.engine.loading import as_pipeline, load_configuration
from ragci.engine.project import Project as LoadedProject
from ragci.engine.provenance import describe_run
from ragci.engine.scoring import summarise
from ragci.errors import InputError, RagciError
from ragci.gate.accept import Accepted
from ragci.gate.decision import Decision
from ragci.io.files import Root
from ragci.io.secrets import holds_secret, masked, redact
from ragci.model.case import Case
from ragci.model.run import Estimate, Problem, Result, Run, Summary
from ragci.model.trace import Trace
from ragci.record import Record
from ragci.report.console import CollectingConsole, QuietConsole
from ragci.report.terminal import print_view
from ragci.stats.resampling import group_numbers
from ragci.stats.rule import Comparison, Paired, Rule, compare_family

_ONE_COMMAND_AT_A_TIME = threading.RLock()
"""Hydra's state, the import path and the working directory belong to the whole process."""
_LOG = logging.getLogger("ragci")
_LOG.setLevel(_LOG.level or logging.INFO)


class _Printed:
    """True where the exit code is 0. pytest and notebooks show it as the command would print it."""

    __slots__ = ()
    exit_code: int
    text: str

    def __bool__(self) -> bool:
        return self.exit_code == 0

    def __repr__(self) -> str:
        return self.text


class RunResult(_Printed, Summary, frozen=True, kw_only=True):
    """What `Project.run` and `Project.baseline` return."""

    exit_code: int
    text: str


class GateResult(_Printed, Decision, frozen=True, kw_only=True):
    """What `Project.gate` returns."""

    exit_code: int
    text: str


class AcceptResult(_Printed, Accepted, frozen=True, kw_only=True):
    """What `Project.accept` returns."""

    exit_code: int
    text: str


class Plan(_Printed, SimpleNamespace):
    """What `Project.plan` returns. Its other attributes are those of the dry run's JSON."""


class CustomMetric(Protocol):
    """It may also have the attributes `lower_is_better` and `needs_answer`."""

    def score(self, case: Case, trace: Trace, /) -> float | None: ...


_Result = TypeVar("_Result", bound=_Printed)


@contextmanager
def _errors_without_secrets() -> Iterator[None]:
    try:
        yield
    except RagciError as error:
        if not holds_secret("".join(traceback.format_exception(error))):
            raise
        # Python and pytest would also print the error that caused it.
        error.args = (redact(str(error)),)
        raise error from None


class Project:
    """A folder's `ragci.yaml` with `key=value` overrides. Each method does what its command does.

    Where the command would print an error, such as for a wrong key, the method raises it.
    """

    def __init__(self, folder: str | os.PathLike[str] = ".", overrides: Iterable[str] = ()) -> None:
        self._root = Root(folder)
        self._overrides = _listed(overrides)
        if not self._root.folder.is_dir():
            raise InputError(f"There is no folder at {folder}.")

    def run(self, *overrides: str) -> RunResult:
        return self._command("run", overrides, RunResult)

    def baseline(self, *overrides: str) -> RunResult:
        return self._command("baseline", overrides, RunResult)

    def gate(self, *overrides: str) -> GateResult:
        return self._command("gate", overrides, GateResult)

    def accept(self, reason: str, *overrides: str) -> AcceptResult:
        return self._command("accept", [*overrides, f"reason={reason}"], AcceptResult)

    def plan(self, command: Literal["run", "baseline", "gate", "accept"], *overrides: str) -> Plan:
        """What the command would do and cost, as with `--dry-run`."""
        return self._command(command, [*overrides, "dry_run=true"], Plan)

    def _command(self, name: str, overrides: Sequence[str], kind: type[_Result]) -> _Result:
        with _ONE_COMMAND_AT_A_TIME, _errors_without_secrets():
            request = parse([name, *self._overrides, *overrides])
            try:
                outcome, _ = dispatch(request, QuietConsole(), self._root)
            except Exception as error:
                report_failure(request, error, self._root)
                raise
        text = io.StringIO()
        print_view(outcome.view, text, plain=True)
        # pytest shortens a repr, but shows the log of a failed test in full.
        _LOG.info("%s", text.getvalue())
        printed = {"exit_code": exit_code(outcome), "text": text.getvalue().strip()}
        if isinstance(outcome.data, msgspec.Struct):
            return kind(**asdict(outcome.data) | printed)
        return cast(_Result, Plan(**msgspec.to_builtins(outcome.data) | printed))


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
    settings = _rule_settings(min_effect, alpha)
    rule = Rule.of(settings if seed is None else replace(settings, seed=seed))
    paired = Paired(before, after, None if groups is None else group_numbers(groups))
    return compare_family([paired], rule)[0]


@lru_cache
def _rule_settings(min_effect: float | None, alpha: float | None) -> Settings:
    return _open({"gate.min_effect": min_effect, "gate.alpha": alpha}, [], ExitStack()).settings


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
    judges: Iterable[str] | Mapping[str, Mapping[str, Any]] = (),
    custom_metrics: Mapping[str, CustomMetric | Callable[[Case, Trace], float | None]]
    | None = None,
    overrides: Iterable[str] = (),
) -> Evaluation:
    """Run an adapter object on a golden set. It reads no `ragci.yaml`, and writes no file.

    The first of `metrics` is the primary. `config` is laid over the adapter's own defaults.
    `judges` are packaged judges' names, or each judge's keys by its name. `custom_metrics` are
    functions of a case and a trace, or objects with such a method `score`.
    `overrides` set any other key, such as `llm=openai`.
    """
    spec = declared_by(adapter)
    names = _listed(metrics or ())
    custom_metrics = custom_metrics or {}
    has_functions = not all(hasattr(metric, "score") for metric in custom_metrics.values())
    keys: dict[str, object] = {
        "metrics.primary": names[0] if names else spec.primary_metric,
        "metrics.names": names[1:] if names else None,
        "runner.concurrency": concurrency,
        "runner.timeout": timeout,
        "runner.retries": retries,
        "runner.repeats": repeats,
        "golden.path": _literal(golden),
        "corpus.path": corpus and _literal(corpus),
        "adapter": "python",
        # A function can't say whether it reads the answer.
        "runner.answers": (has_functions and hasattr(adapter, "answer")) or None,
    }
    if isinstance(judges, Mapping):
        keys |= {f"judge.{name}": dict(node) for name, node in judges.items()}
    else:
        keys["judge"] = _listed(judges) or None
    with _errors_without_secrets(), ExitStack() as cleanup:
        log = {"path": f"{cleanup.enter_context(TemporaryDirectory())}/calls.db"}
        project = _open(keys, _listed(overrides), cleanup, log=log)
        # As they are: nothing in them is built, or needs to be JSON.
        parameters = {**first_values(spec), **(config or {}), "_recursive_": False}
        project.settings.adapter["query"] |= parameters
        for name, metric in custom_metrics.items():
            project.settings.metrics.custom[name] = {}
            scorer = metric if hasattr(metric, "score") else SimpleNamespace(score=metric)
            project.build.given[f"metrics.custom.{name}"] = scorer
        return _evaluated(project, adapter)


def _evaluated(project: LoadedProject, adapter: object) -> Evaluation:
    built = adapter() if isinstance(adapter, type) else adapter
    pipeline = as_pipeline(project, built)
    if built is not adapter:
        project.cleanup.callback(pipeline.close)
    configuration = load_configuration(project, pipeline)
    evaluator = Evaluator(project.settings.runner)
    scored = evaluator.evaluate(configuration, configuration.dataset.questions)
    by_id = {result.id: result for _, result in scored}
    results = [by_id[id_] for id_ in configuration.dataset.by_id]
    info = describe_run(project, configuration.scoring.metrics, {})
    summary = summarise(Run(info, results), project.settings.stats.cluster, max_missing=0)
    console = cast(CollectingConsole, project.console)
    warnings = [*console.warnings, *evaluator.warnings(configuration)]
    return masked(Evaluation(summary.metrics, summary.failed, summary.problems, warnings, results))


def _open(
    keys: Mapping[str, object], overrides: list[str], cleanup: ExitStack, **content: object
) -> LoadedProject:
    """A project with no files. NumPy's numbers become Python's, since a config holds no others."""
    given = {key: value for key, value in keys.items() if value is not None}
    point = {k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}
    with _ONE_COMMAND_AT_A_TIME:
        return LoadedProject.open(
            Root(), overrides, CollectingConsole(), cleanup, "never", point=point, content=content
        )


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _literal(path: str | os.PathLike[str]) -> str:
    return os.fspath(path).replace("${", "\\${")
