"""`--help`, overall and for one command."""

import shutil
import textwrap
from collections.abc import Iterable

from ragci.cli.table import COMMANDS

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
