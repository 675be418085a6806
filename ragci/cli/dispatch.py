"""From a request to its command's outcome."""

from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module

from ragci.cli.arguments import Request, parse
from ragci.cli.table import COMMANDS
from ragci.commands.context import Context, Outcome
from ragci.commands.publishing import with_reports, withdraw_reports
from ragci.compose.composer import Composer
from ragci.core.errors import InputError
from ragci.core.protocols import Console
from ragci.report.console import QuietConsole
from ragci.report.view import View


def dispatch(request: Request, console: Console) -> tuple[Outcome, str]:
    """The outcome, and the format in which to print it: text, json or yaml."""
    words = "sweep" if "multirun" in request.switches else request.words
    command = COMMANDS[words or "run"]
    has_experiment = any(o.lstrip("+").startswith("experiment=") for o in request.overrides)
    may_sweep = words == "sweep" or (has_experiment and not words)
    with ExitStack() as cleanup:
        try:
            composer = Composer(request.overrides, console, command.adapter_use, may_sweep)
            context = composer.context(cleanup)
        except Exception as error:
            # A config that can't be read must not leave the last run's green report in place.
            if command.reports and not request.switches:
                withdraw_reports(words or "run", error)
            raise
        if "config" in request.switches:
            return Outcome(context.recorded, View("", "plain", [])), "yaml"
        if "update_baseline" in request.switches:
            words = "baseline"
        if not words:
            has_space = may_sweep and _has_space(composer, context)
            words = "sweep" if has_space or context.settings.sweep.extrapolate_to else "run"
        execute = _command(words, composer)
        outcome = with_reports(execute, context, words) if command.reports else execute(context)
    return outcome, context.settings.format


def _has_space(composer: Composer, context: Context) -> bool:
    if composer.swept and not context.settings.sweep.space:
        raise InputError(f"{composer.swept[0].key} has several values. To try each, add -m.")
    return bool(context.settings.sweep.space)


def _command(words: str, composer: Composer) -> Callable[[Context], Outcome]:
    if words == "demo":
        from ragci.cli.demo import demo

        return lambda _: demo(lambda arguments: dispatch(parse(arguments), QuietConsole())[0])
    if words == "sweep":
        sweep: Callable[..., Outcome] = import_module("ragci.compose.multirun").sweep
        return lambda context: sweep(composer, context)
    module = import_module(f"ragci.commands.{words.replace(' ', '_')}")
    execute: Callable[[Context], Outcome] = module.execute
    return execute
