"""From a request to its command's outcome."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any, TextIO

import msgspec
import yaml
from omegaconf import OmegaConf

from ragci.cli.arguments import Request, output_arguments
from ragci.cli.table import COMMANDS
from ragci.config.compose import Composer
from ragci.config.packaged import CONF, packaged_config
from ragci.engine.components import Components
from ragci.engine.project import Project
from ragci.errors import EXIT_CODES, InputError
from ragci.io.files import Root
from ragci.judges.loading import load_judge_scorers
from ragci.model.protocols import Console
from ragci.report import files
from ragci.report.outcome import Outcome, publish_error, run_command
from ragci.report.terminal import print_view
from ragci.report.view import View

_RELIED_ON_BY_CI = (
    "gate",
    "baseline",
    "accept",
    "golden check",
    "judge calibrate",
    "judge compare",
)
"""Commands whose exit code 0 says that something was checked or recorded."""


def dispatch(request: Request, console: Console, root: Root | None = None) -> tuple[Outcome, str]:
    """The outcome, and the format in which to print it: text, json or yaml."""
    words = "sweep" if "multirun" in request.switches else request.words
    command = COMMANDS[words or "run"]
    has_experiment = any(o.lstrip("+").startswith("experiment=") for o in request.overrides)
    may_sweep = words == "sweep" or (has_experiment and not words)
    with ExitStack() as cleanup:
        project = Project.open(
            root or Root(),
            request.overrides,
            console,
            cleanup,
            load_judge_scorers,
            command.adapter_use,
            may_sweep,
        )
        if "config" in request.switches:
            is_resolved = "resolve" in request.switches
            shown = project.composer.resolved() if is_resolved else project.recorded
            return Outcome(shown, View("", "plain", [])), "yaml"
        if "resolve" in request.switches:
            console.warn("--resolve has no effect without `--cfg job`.")
        if "update_baseline" in request.switches:
            words = "baseline"
        words = words or _implied_command(project, may_sweep)
        _check_what_files_set(project, words)
        module = import_module(f"ragci.{COMMANDS[words].module}")
        outcome = run_command(words, project, module, command.reports)
    return outcome, project.settings.format


def _implied_command(project: Project, may_sweep: bool) -> str:
    sweep, swept = project.settings.sweep, project.composer.swept
    if swept and not sweep.space:
        raise InputError(f"{swept[0].key} has several values. To try each, add -m.")
    return "sweep" if (may_sweep and sweep.space) or sweep.extrapolate_to else "run"


def _check_what_files_set(project: Project, words: str) -> None:
    """A branch can edit its config files, so they must not turn a check into a no-op."""
    if project.settings.dry_run and words in _RELIED_ON_BY_CI and not project.is_typed("dry_run"):
        raise InputError(
            f"A config file sets dry_run, so `ragci {words}` would do nothing and exit 0. Remove "
            "it from ragci.yaml or the experiment. For one dry run, type --dry-run."
        )
    if ignored := project.composer.ignored_hydra_keys(words == "sweep"):
        project.console.warn(
            f"`ragci {words}` ignores {', '.join(ignored)}. Only a sweep has a launcher and a "
            "sweeper; a run sets its pace with runner.concurrency and its file with runner.out."
        )


def report_failure(arguments: Sequence[str], error: BaseException, root: Root | None = None) -> str:
    """Put the error in place of the command's earlier reports, and return its output format.

    The arguments or the config may be what failed, so only what concerns the output is read.
    """
    root, (words, overrides) = root or Root(), output_arguments(arguments)
    config = _output_config(root, overrides)
    packaged = {file.stem: packaged_config(f"report/{file.stem}") for file in CONF.glob("report/*")}
    nodes = list(config.get("report", packaged).values())
    for override in overrides:
        if (typed := re.fullmatch(r"\+*report\.(\w+)\.path=(.+)", override)) and not config:
            nodes.append(packaged.get(typed[1], {}) | {"path": typed[2]})
    reports = []
    for node in nodes:
        with suppress(Exception):
            if node["_target_"].startswith(files.__name__):
                report = Components(root, ExitStack())("report", node)
                reports += [report] if report.path.exists() else []
    if words is not None:
        publish_error(root, words, error, reports)
    formats = [o.partition("=")[2] for o in overrides if o.lstrip("+").startswith("format=")]
    return str([config.get("format"), *formats][-1])


def _output_config(root: Root, overrides: list[str]) -> dict[str, Any]:
    """`format` and `report`, unchecked. Empty where even those can't be composed."""
    for tried in (overrides, [o for o in overrides if "experiment=" not in o]):
        with suppress(Exception):
            config, _ = Composer(root, tried).config()
            reports: Any = OmegaConf.to_container(config.report, resolve=True)
            return {"format": config.format, "report": dict(reports)}
    return {}


def exit_code(outcome: Outcome) -> int:
    return EXIT_CODES[outcome.status] or outcome.warn_code


def print_outcome(outcome: Outcome, style: str, out: TextIO) -> None:
    if style == "json":
        # Written as ASCII, it reads the same in any console encoding.
        print(json.dumps(msgspec.json.decode(msgspec.json.encode(outcome.data))), file=out)
    elif style == "yaml":
        yaml.safe_dump(outcome.data, out, allow_unicode=True, sort_keys=False)
    else:
        print_view(outcome.view, out)
    out.flush()
