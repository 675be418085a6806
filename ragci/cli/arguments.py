"""Sorts the arguments into a command, overrides and switches."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ragci.cli.table import COMMANDS, FLAGS_WITH_A_VALUE, SWITCHES
from ragci.errors import InputError, did_you_mean

_OWN_SWITCHES = ("--help", "--version", "--multirun", "--update-baseline", "--resolve")
_SHORT = {"-h": "--help", "-m": "--multirun", "-c": "--cfg", "-cd": "--config-dir"}
_HYDRAS_OTHER_FLAGS = ("--config-name", "-cn", "--config-path", "-cp", "--info", "--package", "-p")


@dataclass
class Request:
    """Arguments with mistakes are read to the end, since the error must reach their reports."""

    words: str = ""
    overrides: list[str] = field(default_factory=list)
    switches: set[str] = field(default_factory=set)
    mistakes: list[str] = field(default_factory=list)

    def check(self) -> "Request":
        for mistake in (*self.mistakes, *_mistakes_in_words(self.words, self.switches)):
            raise InputError(mistake)
        return self


def parse(arguments: Sequence[str]) -> Request:
    request, rest, metrics = Request(), list(arguments), []
    for argument in arguments:
        if re.search("[\ud800-\udfff]", argument):
            request.mistakes.append(f"The argument {argument!a} is not valid UTF-8.")
    while rest:
        argument = rest.pop(0)
        flag, has_value, value = argument.partition("=")
        flag = _SHORT.get(flag, flag)
        if flag in (*FLAGS_WITH_A_VALUE, "--cfg") and not has_value:
            if not rest or rest[0].startswith("--"):
                request.mistakes.append(f"{flag} needs a value.")
                continue
            value = rest.pop(0)
        if (flag in _OWN_SWITCHES and not has_value) or (flag, value) == ("--cfg", "job"):
            request.switches.add(flag)
        elif argument in SWITCHES:
            request.overrides += SWITCHES[argument]
        elif flag == "--metric":
            metrics.append(value)
        elif flag in FLAGS_WITH_A_VALUE:
            request.overrides += [override.format(value) for override in FLAGS_WITH_A_VALUE[flag]]
        elif flag in (*_HYDRAS_OTHER_FLAGS, "--cfg"):
            request.mistakes.append(
                f"ragci doesn't support Hydra's {argument}. It reads ragci.yaml, takes more config "
                "groups from --config-dir, and shows the result with `--cfg job`."
            )
        elif argument.startswith("-"):
            known = [*_OWN_SWITCHES, *SWITCHES, *FLAGS_WITH_A_VALUE, "--cfg"]
            request.mistakes.append(f"There is no flag {argument}.{did_you_mean(flag, known)}")
        elif has_value or argument.startswith(("+", "~")):
            request.overrides.append(argument)
        else:
            request.words = f"{request.words} {argument}".lstrip()
    request.overrides += [f"metrics.primary={name}" for name in metrics[:1]]
    if len(metrics) > 1:
        request.overrides.append(f"metrics.names=[{','.join(metrics)}]")
    if request.words == "sweep":
        request.overrides = [re.sub(r"^runner\.out=", "sweep.out=", o) for o in request.overrides]
    return request


def _mistakes_in_words(words: str, switches: set[str]) -> Iterator[str]:
    if "--update-baseline" in switches and words != "gate":
        yield "--update-baseline goes with `ragci gate`. Or use `ragci baseline`."
    if "--multirun" in switches and words not in ("", "run", "sweep"):
        yield f"`ragci {words}` can't take -m. To try several settings, use `ragci sweep`."
    family = [f"ragci {name}" for name in COMMANDS if name.startswith(f"{words} ")]
    if not words or words in COMMANDS or (family and "--help" in switches):
        return
    if family:
        yield f"Choose one of: {', '.join(family)}."
    for name, command in COMMANDS.items():
        if words.startswith(f"{name} "):
            extra, example = words.removeprefix(f"{name} "), max(command.examples, key=bool)
            hint = example and f"For example: `ragci {name} {example}`. "
            yield f"`ragci {name}` takes key=value, not {extra!r}. {hint}See `ragci {name} --help`."
    hint = did_you_mean(words, COMMANDS) or " See `ragci --help`."
    yield f"There is no command {words!r}.{hint}"
