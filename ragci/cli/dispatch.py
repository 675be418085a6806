"""From a request to its command's outcome, or to the reports of its failure."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

from omegaconf import OmegaConf

from ragci.cli.arguments import Request
from ragci.cli.table import COMMANDS
from ragci.config.compose import Composer
from ragci.config.packaged import CONF
from ragci.engine.components import Components
from ragci.engine.project import Project
from ragci.errors import EXIT_CODES, InputError
from ragci.io.files import Root
from ragci.model.protocols import Console
from ragci.report import files
from ragci.report.outcome import Outcome, publish_error, run_command
from ragci.report.view import View
from ragci.text.commands import key_of

_CHECKS = ("gate", "baseline", "accept", "golden check", "judge calibrate", "judge compare")
"""Commands whose exit code 0 says that something was checked or recorded."""
_OF_THE_OUTPUT = ("report", "format", "config_dir", "experiment")


def dispatch(request: Request, console: Console, root: Root) -> tuple[Outcome, str]:
    """The outcome, and the format in which to print it: text, json or yaml."""
    switches, overrides = request.check().switches, request.overrides
    words = "sweep" if "--multirun" in switches else request.words
    command = COMMANDS[words or "run"]
    may_sweep = words == "sweep" or (not words and "experiment" in map(key_of, overrides))
    with ExitStack() as cleanup:
        project = Project.open(root, overrides, console, cleanup, command.adapter_use, may_sweep)
        if "--cfg" in switches:
            shown = project.composer.resolved() if "--resolve" in switches else project.recorded
            return Outcome(shown, View("", "plain", [])), "yaml"
        if "--resolve" in switches:
            console.warn("--resolve has no effect without `--cfg job`.")
        if "--update-baseline" in switches:
            words = "baseline"
        words = words or _implied_command(project, may_sweep)
        # A branch can edit its config files, so they must not turn a check into a no-op.
        if project.settings.dry_run and words in _CHECKS and not project.is_typed("dry_run"):
            raise InputError(
                f"A config file sets dry_run, so `ragci {words}` would do nothing and exit 0. "
                "Remove it from ragci.yaml or the experiment. For one dry run, type --dry-run."
            )
        if ignored := project.composer.ignored_hydra_keys(words == "sweep"):
            console.warn(
                f"`ragci {words}` ignores {', '.join(ignored)}. Only a sweep has a launcher and a "
                "sweeper; a run sets its pace with runner.concurrency and its file with runner.out."
            )
        module = import_module(f"ragci.{COMMANDS[words].module}")
        return run_command(words, project, module, command.reports), project.settings.format


def exit_code(outcome: Outcome) -> int:
    return EXIT_CODES[outcome.status] or outcome.warn_code


def _implied_command(project: Project, may_sweep: bool) -> str:
    sweep, swept = project.settings.sweep, project.composer.swept
    if swept and not sweep.space:
        raise InputError(f"{swept[0].key} has several values. To try each, add -m.")
    return "sweep" if (may_sweep and sweep.space) or sweep.extrapolate_to else "run"


def report_failure(request: Request, error: BaseException, root: Root) -> str:
    """Put the error in place of the command's earlier reports, and return its output format.

    The arguments or the config may be what failed, so only what concerns the output is read.
    """
    overrides = [o for o in request.overrides if key_of(o).partition(".")[0] in _OF_THE_OUTPUT]
    style, nodes = next(_output_settings(root, overrides), ("text", {}))
    named = [name for name in COMMANDS if f" {name} " in f" {request.words} "]
    words = min(named, key=request.words.find, default="run")
    is_asked = words != "report" and any(key_of(o).startswith("report") for o in overrides)
    if (COMMANDS[words].reports or is_asked) and "--cfg" not in request.switches:
        reports = []
        for node in nodes.values():
            with suppress(Exception):
                if node["_target_"].startswith(files.__name__):
                    reports.append(Components(root, ExitStack())("report", node))
        publish_error(root, words, error, [report for report in reports if report.path.exists()])
    return style


def _output_settings(root: Root, overrides: list[str]) -> Iterator[tuple[str, Any]]:
    """`format` and `report`, unchecked, from less and less of what the user gave."""
    plain = [override for override in overrides if key_of(override) != "experiment"]
    paths = [override for override in overrides if key_of(override).endswith(".path")]
    every_report = {"report": [file.stem for file in (CONF / "report").iterdir()]}
    for arguments, project in ((overrides, None), (plain, None), (paths, every_report)):
        with suppress(Exception):
            config, _ = Composer(root, arguments, project=project).config()
            reports: Any = OmegaConf.to_container(config.report, resolve=True)
            yield config.format, dict(reports)
