"""From a request to its command's outcome."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from types import SimpleNamespace
from typing import Any, TextIO

import msgspec
from omegaconf import DictConfig, OmegaConf

from ragci.cli.arguments import Request, output_arguments, parse
from ragci.cli.table import COMMANDS
from ragci.config.compose import Composer, complete_reports
from ragci.config.packaged import CONF, packaged_config
from ragci.engine.components import Components
from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.io.files import Root
from ragci.model.protocols import Console
from ragci.report import files
from ragci.report.console import QuietConsole
from ragci.report.outcome import Outcome, run_command
from ragci.report.publishing import publish_error
from ragci.report.terminal import print_view
from ragci.report.view import View


def dispatch(request: Request, console: Console, root: Root | None = None) -> tuple[Outcome, str]:
    """The outcome, and the format in which to print it: text, json or yaml."""
    words = "sweep" if "multirun" in request.switches else request.words
    command = COMMANDS[words or "run"]
    has_experiment = any(o.lstrip("+").startswith("experiment=") for o in request.overrides)
    may_sweep = words == "sweep" or (has_experiment and not words)
    with ExitStack() as cleanup:
        composer = Composer(
            root or Root(), request.overrides, console, cleanup, command.adapter_use, may_sweep
        )
        project = composer.project()
        if "config" in request.switches:
            shown = composer.resolved() if "resolve" in request.switches else project.recorded
            return Outcome(shown, View("", "plain", [])), "yaml"
        if "resolve" in request.switches:
            console.warn("--resolve has no effect without `--cfg job`.")
        if "update_baseline" in request.switches:
            words = "baseline"
        if not words:
            has_space = may_sweep and _has_space(composer, project)
            words = "sweep" if has_space or project.settings.sweep.extrapolate_to else "run"
        if ignored := composer.ignored_hydra_keys(words == "sweep"):
            console.warn(
                f"`ragci {words}` ignores {', '.join(ignored)}. Only a sweep has a launcher and a "
                "sweeper; a run sets its pace with runner.concurrency and its file with runner.out."
            )
        outcome = run_command(words, project, _steps(words, composer), command.reports)
    return outcome, project.settings.format


def report_failure(arguments: Sequence[str], error: BaseException, root: Root | None = None) -> str:
    """Put the error in place of the command's earlier reports, and return its output format.

    The arguments or the config may be what failed, so only what concerns the output is read.
    """
    root, (words, overrides) = root or Root(), output_arguments(arguments)
    config: dict[str, Any] = {}
    with ExitStack() as cleanup:
        for tried in (overrides, [o for o in overrides if "experiment=" not in o]):
            with suppress(Exception):
                composed, _ = Composer(root, tried, QuietConsole(), cleanup, "never").config()
                config = {key: _resolved(composed, key) for key in ("format", "report")}
                break
        complete_reports(config)
        named = config.get("report") or {}
        nodes = {
            file.stem: packaged_config(f"report/{file.stem}") for file in CONF.glob("report/*")
        }
        paths = filter(None, (re.fullmatch(r"\+*report\.(\w+)\.path=(.+)", o) for o in overrides))
        typed = [nodes[p[1]] | {"path": p[2]} for p in paths if p[1] in nodes]
        reports = []
        for node in [*named.values(), *typed, *(() if config else nodes.values())]:
            with suppress(Exception):
                if node["_target_"].startswith(files.__name__):
                    report = Components(root, cleanup)("report", node)
                    reports += [report] if report.path.exists() else []
    if words is not None:
        publish_error(root, words, error, reports)
    formats = [o.partition("=")[2] for o in overrides if o.lstrip("+").startswith("format=")]
    return str([config.get("format"), *formats][-1])


def _resolved(config: DictConfig, key: str) -> Any:
    return OmegaConf.to_container(config[key], resolve=True) if key == "report" else config[key]


def _has_space(composer: Composer, project: Project) -> bool:
    if composer.swept and not project.settings.sweep.space:
        raise InputError(f"{composer.swept[0].key} has several values. To try each, add -m.")
    return bool(project.settings.sweep.space)


def _steps(words: str, composer: Composer) -> object:
    """The two commands that need more than a project."""
    if words == "demo":
        from ragci.cli.demo import demo

        return SimpleNamespace(
            execute=lambda _: demo(
                lambda words, root: dispatch(parse(words), QuietConsole(), root)[0]
            )
        )
    if words == "sweep":
        return import_module("ragci.sweep.multirun").SweepCommand(composer)
    return import_module(f"ragci.{COMMANDS[words].module}")


def print_outcome(outcome: Outcome, style: str, out: TextIO) -> None:
    if style == "json":
        # Written as ASCII, it reads the same in any console encoding.
        print(json.dumps(msgspec.json.decode(msgspec.json.encode(outcome.data))), file=out)
    elif style == "yaml":
        import yaml

        yaml.safe_dump(outcome.data, out, allow_unicode=True, sort_keys=False)
    else:
        print_view(outcome.view, out)
    out.flush()
