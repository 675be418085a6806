"""Sorts the arguments into a command, overrides and switches, and answers `--help`."""

import json
import re
import shutil
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ragci.cli.table import COMMANDS, FLAGS_WITH_A_VALUE, SWITCHES
from ragci.config.packaged import CONF, packaged_config
from ragci.errors import InputError, did_you_mean

_OWN_SWITCHES = ("--help", "--version", "--multirun", "--update-baseline", "--resolve")
_SHORT = {"-h": "--help", "-m": "--multirun", "-c": "--cfg", "-cd": "--config-dir"}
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
    """Arguments with mistakes are read to the end, since the error must reach their reports."""

    words: str = ""
    overrides: list[str] = field(default_factory=list)
    switches: set[str] = field(default_factory=set)
    mistakes: list[str] = field(default_factory=list)

    def check(self) -> "Request":
        """Raises the first mistake."""
        if mistakes := [*self.mistakes, *_mistakes_in_words(self.words, self.switches)]:
            raise InputError(mistakes[0])
        return self


def parse(arguments: Sequence[str]) -> Request:
    request = Request()
    for argument in arguments:
        if re.search("[\ud800-\udfff]", argument):
            request.mistakes.append(f"The argument {argument!a} is not valid UTF-8.")
    rest = list(arguments)
    metrics = []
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
        elif flag == "--cfg":
            request.mistakes.append("Write `--cfg job` to see the composed config.")
        elif flag in _HYDRAS_OTHER_FLAGS:
            request.mistakes.append(
                f"ragci doesn't support Hydra's {flag}. It reads ragci.yaml, takes more config "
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
            extra = words.removeprefix(f"{name} ")
            example = next(filter(None, command.examples), "")
            hint = f"For example: `ragci {name} {example}`. " if example else ""
            yield f"`ragci {name}` takes key=value, not {extra!r}. {hint}See `ragci {name} --help`."
    hint = did_you_mean(words, COMMANDS) or " See `ragci --help`."
    yield f"There is no command {words!r}.{hint}"


class Key(NamedTuple):
    name: str
    default: str
    meaning: str


def help_text(words: str) -> str:
    if command := COMMANDS.get(words):
        examples = [f"  ragci {words} {example}".rstrip() for example in command.examples]
        parts = [command.summary, "\n".join(["Examples:", *examples])]
        for section in (*command.sections, ""):
            for heading, keys in section_keys(section).items():
                rows = [(f"{key.name}={key.default}", key.meaning) for key in keys]
                parts.append(_listing(heading or "general", rows))
        return "\n\n".join([*parts, _EXITS])
    commands = {name: c.summary for name, c in COMMANDS.items() if name.startswith(words)}
    parts = [_OVERVIEW]
    if not words:
        parts.append(_listing("Start with", [(name, commands.pop(name)) for name in _FIRST_DAY]))
    parts.append(_listing("Commands" if words else "More commands", commands.items()))
    return "\n\n".join([*parts, _listing("Options", _OPTIONS), _EXITS])


def section_keys(section: str) -> dict[str, list[Key]]:
    """By heading: the section, or each option of a group of components. "" is the top level."""
    from ragci.config.schema import component_schemas, config_schema, leaves

    def keys(schema: dict[str, Any], file: str, prefix: str) -> list[Key]:
        return [
            Key(prefix + key, _default(file, key), leaf.get("description", ""))
            for key, leaf in leaves(schema)
        ]

    sections, components = config_schema()["properties"], component_schemas()
    if not section:
        top = {key: node for key, node in sections.items() if not (CONF / key).is_dir()}
        return {"": keys({"properties": top}, "config", "")}
    if (CONF / section / "default.yaml").exists():
        return {section: keys(sections[section], f"{section}/default", f"{section}.")}
    found = {}
    for name in sorted(path.stem for path in (CONF / section).glob("*.yaml")):
        schema = components.get(packaged_config(f"{section}/{name}").get("_target_", ""), {})
        prefix = f"{section}.{name}." if section in ("judge", "report") else f"{section}."
        found[f"{section}={name}"] = keys(schema, f"{section}/{name}", prefix)
    return found


def _default(file: str, key: str) -> str:
    value: Any = packaged_config(file)
    for name in key.split("."):
        value = (value or {}).get(name)
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return "…" if len(text) > 40 or "\n" in text else text.replace('"', "")


def _listing(heading: str, rows: Collection[tuple[str, str]]) -> str:
    indent = min(40, max((len(name) for name, _ in rows), default=0) + 4)
    width = max(indent + 30, shutil.get_terminal_size((100, 0)).columns)
    lines = [f"{heading}:"]
    for name, meaning in rows:
        wrapped = f"\n{' ' * indent}".join(textwrap.wrap(meaning, width - indent))
        lines.append(f"  {name}  ".ljust(indent) + wrapped)
    return "\n".join(lines)
