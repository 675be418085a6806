"""Writes the files that are derived from the code: `make generated`. A test keeps them current."""

import json
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import get_type_hints

import msgspec

import ragci
from ragci.cli.table import COMMANDS
from ragci.config.packaged import CONF, packaged_config
from ragci.config.settings import Section, Settings
from ragci.config.targets import TARGETS
from ragci.model.case import Case
from ragci.model.formats import Format

ROOT = Path(__file__).parents[1]
DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def modules(package):
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    # The Dask launcher needs an extra.
    return [import_module(module.name) for module in found if "dask" not in module.name]


def schema_of(kind):
    """With the root's own definition at the top, where editors look for it."""
    schema = msgspec.json.schema(kind)
    return DIALECT | schema["$defs"].pop(schema.pop("$ref").rpartition("/")[2]) | schema


def subclasses(kind):
    return [each for child in kind.__subclasses__() for each in (child, *subclasses(child))]


def config_schema():
    (_, *references), definitions = msgspec.json.schema_components([Settings, *TARGETS.values()])
    rules = [
        {
            "if": {"properties": {"_target_": {"const": target}}, "required": ["_target_"]},
            "then": reference,
        }
        for target, reference in zip(TARGETS, references, strict=True)
    ]
    for kind in TARGETS.values():
        definitions[kind.__name__]["properties"]["_target_"] = {"type": "string"}
    for kind in subclasses(Section):
        for name, hint in get_type_hints(kind, include_extras=True).items():
            texts = [mark for mark in getattr(hint, "__metadata__", ()) if isinstance(mark, str)]
            if texts and kind.__name__ in definitions:
                keys = definitions[kind.__name__]["properties"]
                keys[name] = {"description": texts[-1]} | keys[name]
    root = definitions.pop("Settings")
    definitions["Component"] = {"required": ["_target_"], "allOf": rules}
    return DIALECT | root | {"$defs": dict(sorted(definitions.items()))}


def golden_schema():
    schema = schema_of(Case)
    for part in (schema, schema["$defs"]["Passage"]):
        del part["properties"]["extra"]
    # A file may use these names for something else, which is kept and not used.
    for name in Case.__struct_fields__[Case.__struct_fields__.index("history") :]:
        schema["properties"][name] = {"anyOf": [schema["properties"][name], {}]}
    schema["properties"]["ragci_format"] = {"const": 1}
    return schema


def schemas():
    found = {"config": config_schema(), "golden": golden_schema()}
    for module in modules(ragci):
        for stored in vars(module).values():
            if isinstance(stored, Format) and stored.name != "last":
                found[stored.name] = schema = schema_of(stored.body)
                stamp = {key: {"const": value} for key, value in stored.stamp.items()}
                schema["properties"] = stamp | schema["properties"]
                schema["required"] = [*stamp, *schema["required"]]
        found |= {name: schema_of(row) for name, row in getattr(module, "ROWS", {}).items()}
    for words, command in COMMANDS.items():
        if output := getattr(import_module(f"ragci.{command.module}"), "OUTPUT", None):
            found[f"output/{words.replace(' ', '_')}"] = schema_of(output)
    return {
        ROOT / "schemas" / f"{name}.schema.json": json.dumps(schema, indent=1) + "\n"
        for name, schema in found.items()
    }


def with_shared_rows_once(section, tables):
    """Rows that all of a group's options have go in a table of their own."""
    if len(tables) < 2:
        return tables
    first, *others = tables.values()
    shared = [row for row in first if all(row in rows for rows in others)]
    own = {heading: [row for row in rows if row not in shared] for heading, rows in tables.items()}
    return {f"Every {section}": shared} | own


def configuration_page():
    from ragci.cli.arguments import section_keys

    path, marker = ROOT / "docs" / "configuration.md", "<!-- generated: make generated -->"
    lines = [path.read_text(encoding="utf-8").partition(marker)[0] + marker]
    defaults = [entry for entry in packaged_config("config")["defaults"] if isinstance(entry, dict)]
    groups = [name for entry in defaults for name in entry if (CONF / name).is_dir()]
    for section in ("", *groups):
        tables = {
            heading or "General": [f"| `{k.name}` | `{k.default}` | {k.meaning} |" for k in keys]
            for heading, keys in section_keys(section).items()
        }
        for heading, rows in with_shared_rows_once(section, tables).items():
            if rows:
                lines += ["", f"### {heading}", "", "| Key | Default | Meaning |", "|---|---|---|"]
                lines += rows
    return {path: "\n".join(lines) + "\n"}


if __name__ == "__main__":
    for generate in (schemas, configuration_page):
        for path, text in generate().items():
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8", newline="\n")
