"""`--help`, from the table of commands, the config's schema and the defaults in `conf/`."""

import json
import shutil
import textwrap
from collections.abc import Collection
from typing import Any, NamedTuple

from ragci.cli.table import COMMANDS
from ragci.config.packaged import CONF, packaged_config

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
