"""Sorts the arguments into a command, overrides and switches, and explains them in `--help`."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ragci.cli.table import COMMANDS, FLAGS_WITH_A_VALUE, SWITCHES
from ragci.errors import InputError, did_you_mean

_OWN_SWITCHES = {
    "-h": "help",
    "--help": "help",
    "--version": "version",
    "-m": "multirun",
    "--multirun": "multirun",
    "--update-baseline": "update_baseline",
    "--resolve": "resolve",
}
_CONFIG_FLAGS = ("--cfg", "-c")
_HYDRAS_OTHER_FLAGS = ("--config-name", "-cn", "--config-path", "-cp", "--info", "--package", "-p")
_OVERVIEW = """\
ragci blocks a change to a RAG pipeline only when a drop is real and large enough to matter.

Usage: ragci [COMMAND] [key=value ...]
With no command it runs; given -m or an experiment with a search space, it sweeps."""
_FIRST_DAY = ("demo", "init", "golden import", "baseline", "gate", "accept")
_OPTIONS = (
    ("key=value", "Set a config key. Wins over ragci.yaml."),
    ("+experiment=NAME", "Apply a named set of keys, such as chunking."),
    ("format=json", "Print one JSON object."),
    ("report=html", "Also write a page. There are markdown, junit and json too."),
    ("--dry-run", "Say what the command would do and cost, and stop."),
    ("--resume", "Go on with a run that was interrupted."),
    ("-m", "Sweep over keys that have several values: key=a,b,c"),
    ("--cfg job", "Show the composed config, and stop."),
    ("COMMAND --help", "Show a command's keys."),
    ("--version", "Show the version."),
)
_EXITS = (
    "Exit codes: 0 pass, 1 regression, 2 the result can't be trusted,\n"
    "64 bad usage or input, 70 crash, 130 interrupted."
)


@dataclass
class Request:
    words: str = ""
    overrides: list[str] = field(default_factory=list)
    switches: set[str] = field(default_factory=set)


def parse(arguments: Sequence[str]) -> Request:
    request, words, metrics = Request(), [], []
    rest = iter(arguments)
    for argument in rest:
        if not argument.isprintable() and any("\ud800" <= c <= "\udfff" for c in argument):
            raise InputError(f"The argument {argument!a} is not valid UTF-8.")
        flag = argument.partition("=")[0]
        if argument in _OWN_SWITCHES:
            request.switches.add(_OWN_SWITCHES[argument])
        elif argument in SWITCHES:
            request.overrides += SWITCHES[argument]
        elif flag in _CONFIG_FLAGS:
            if _value(argument, rest) != "job":
                raise InputError("Write `--cfg job` to see the composed config.")
            request.switches.add("config")
        elif flag == "--metric":
            metrics.append(_value(argument, rest))
        elif flag in FLAGS_WITH_A_VALUE:
            value = _value(argument, rest)
            request.overrides += [override.format(value) for override in FLAGS_WITH_A_VALUE[flag]]
        elif flag in _HYDRAS_OTHER_FLAGS:
            raise InputError(
                f"ragci doesn't support Hydra's {flag}. It reads ragci.yaml, takes more config "
                "groups from --config-dir, and shows the result with `--cfg job`."
            )
        elif argument.startswith("-"):
            known = [*_OWN_SWITCHES, *SWITCHES, *FLAGS_WITH_A_VALUE, *_CONFIG_FLAGS]
            raise InputError(f"There is no flag {argument}.{did_you_mean(flag, known)}")
        elif "=" in argument or argument.startswith(("+", "~")):
            request.overrides.append(argument)
        else:
            words.append(argument)
    request.overrides += [f"metrics.primary={name}" for name in metrics[:1]]
    if len(metrics) > 1:
        request.overrides.append(f"metrics.names=[{','.join(metrics)}]")
    request.words = " ".join(words)
    _check_words(request)
    if request.words == "sweep":
        request.overrides = [re.sub(r"^runner\.out=", "sweep.out=", o) for o in request.overrides]
    return request


def output_arguments(arguments: Sequence[str]) -> tuple[str | None, list[str]]:
    """From arguments that may be wrong: the command if it has reports, and the output's keys."""
    joined = " ".join(argument for argument in arguments if argument.isalpha())
    named = [name for name in COMMANDS if f" {name} " in f" {joined} "]
    words = min(named, key=joined.find, default="run")
    asked = words != "report" and any(re.match(r"\+*report[.=]", typed) for typed in arguments)
    writes = (COMMANDS[words].reports or asked) and set(arguments).isdisjoint(_CONFIG_FLAGS)
    overrides = []
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        flag, _, value = argument.partition("=")
        overrides += [to.format(value or following) for to in FLAGS_WITH_A_VALUE.get(flag, ())]
        overrides.append(argument)
    wanted = re.compile(r"\+*(report|format|config_dir|experiment)[.=]")
    return words if writes else None, [*filter(wanted.match, overrides)]


def _value(argument: str, rest: Iterator[str]) -> str:
    flag, has_value, value = argument.partition("=")
    if has_value:
        return value
    if (following := next(rest, None)) is None or following.startswith("--"):
        raise InputError(f"{flag} needs a value.")
    return following


def _check_words(request: Request) -> None:
    words = request.words
    if "update_baseline" in request.switches and words != "gate":
        raise InputError("--update-baseline goes with `ragci gate`. Or use `ragci baseline`.")
    if "multirun" in request.switches and words not in ("", "run", "sweep"):
        raise InputError(
            f"`ragci {words}` can't take -m. To try several settings, use `ragci sweep`."
        )
    if not words or words in COMMANDS:
        return
    if family := [name for name in COMMANDS if name.startswith(f"{words} ")]:
        if "help" not in request.switches:
            raise InputError(f"Choose one of: {', '.join(f'ragci {name}' for name in family)}.")
    elif command := next((name for name in COMMANDS if words.startswith(f"{name} ")), None):
        example = next(filter(None, COMMANDS[command].examples), "")
        hint = f"For example: `ragci {command} {example}`. " if example else ""
        raise InputError(
            f"`ragci {command}` takes key=value, not {words.removeprefix(command).strip()!r}. "
            f"{hint}See `ragci {command} --help`."
        )
    else:
        hint = did_you_mean(words, COMMANDS) or " See `ragci --help`."
        raise InputError(f"There is no command {words!r}.{hint}")


def help_text(words: str) -> str:
    if words in COMMANDS:
        return _for_command(words)
    commands = {name: c.summary for name, c in COMMANDS.items() if name.startswith(words)}
    first = [(name, commands.pop(name)) for name in _FIRST_DAY if not words and name in commands]
    parts = [_OVERVIEW, *([_listing("Start with", first)] if first else [])]
    parts.append(_listing("More commands" if first else "Commands", commands.items()))
    return "\n\n".join([*parts, _listing("Options", _OPTIONS), _EXITS])


def _for_command(words: str) -> str:
    from ragci.config.schema import section_keys

    command = COMMANDS[words]
    usage = [f"  ragci {words} {example}".rstrip() for example in command.examples or [""]]
    parts = [command.summary, "\n".join(["Examples:", *usage])]
    for section in (*command.sections, ""):
        for heading, keys in section_keys(section).items():
            rows = [(f"{key.name}={key.default}", key.meaning) for key in keys]
            parts.append(_listing(heading or "general", rows))
    return "\n\n".join([*parts, _EXITS])


def _listing(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    rows = list(rows)
    indent = min(40, max((len(name) for name, _ in rows), default=0) + 4)
    width = max(indent + 30, shutil.get_terminal_size((100, 0)).columns)
    lines = [f"{heading}:"]
    for name, meaning in rows:
        first, *rest = textwrap.wrap(meaning, width - indent) or [""]
        lines.append(f"  {name}  ".ljust(indent) + first)
        lines += [" " * indent + line for line in rest]
    return "\n".join(lines)
