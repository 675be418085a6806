"""What `schemas/config.schema.json` says about each key, for parsing, `--help` and the manual."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from ragci.config.packaged import CONF, SCHEMAS, packaged_config, packaged_default

Schema: TypeAlias = dict[str, Any]


@cache
def config_schema() -> Schema:
    return dict(json.loads((SCHEMAS / "config.schema.json").read_bytes()))


def component_schemas() -> dict[str, Schema]:
    """By `_target_`."""
    rules = config_schema()["$defs"]["Component"]["allOf"]
    return {rule["if"]["properties"]["_target_"]["const"]: rule["then"] for rule in rules}


def leaves(schema: Schema, prefix: str = "") -> Iterator[tuple[str, Schema]]:
    """Each key that holds a value, dotted, with its schema."""
    for name, own in _followed(schema).get("properties", {}).items():
        if "properties" in _followed(own):
            yield from leaves(own, f"{prefix}{name}.")
        elif name != "_target_":
            yield f"{prefix}{name}", own


def types_of(schema: Schema) -> set[str]:
    if "anyOf" in schema:
        return {name for choice in schema["anyOf"] for name in types_of(choice)}
    if "enum" in schema:
        return {"string" if isinstance(value, str) else "other" for value in schema["enum"]}
    return {schema.get("type", "other")} - {"null"}


def type_of_key(key: str) -> str | None:
    """The JSON type that a key must have; None where that is open."""
    fixed, by_name = _known_types()
    if key in fixed or key.startswith(("adapter.index.", "adapter.query.", "hydra.")):
        found = fixed.get(key, set())
    else:
        found = by_name.get(key.rpartition(".")[2], set())
    return next(iter(found)) if len(found) == 1 else None


@cache
def _known_types() -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    # Which component a key belongs to isn't known yet, so its last name stands for it.
    by_name: dict[str, set[str]] = {}
    for component in component_schemas().values():
        for key, schema in leaves(component):
            by_name.setdefault(key.rpartition(".")[2], set()).update(types_of(schema))
    return {key: types_of(schema) for key, schema in leaves(config_schema())}, by_name


def _followed(schema: Schema) -> Schema:
    if "$ref" not in schema:
        return schema
    return dict(config_schema()["$defs"][schema["$ref"].rpartition("/")[2]])


class Key(NamedTuple):
    name: str
    default: str
    meaning: str


def section_keys(section: str) -> dict[str, list[Key]]:
    """By heading: the section, or each option of a group of components. "" is the top level."""
    if not section:
        top = [(key, own) for key, own in leaves(config_schema()) if not (CONF / key).is_dir()]
        return {"": list(_keys([pair for pair in top if "." not in pair[0]], "", "config"))}
    if (CONF / section / "default.yaml").exists():
        schema = config_schema()["properties"][section]
        return {section: list(_keys(list(leaves(schema)), f"{section}.", f"{section}/default"))}
    found = {}
    for path in sorted((CONF / section).glob("*.yaml")):
        file = f"{section}/{path.stem}"
        schema = component_schemas().get(packaged_config(file).get("_target_", ""), {})
        named = f"# @package {section}." in path.read_text(encoding="utf-8")
        prefix = f"{section}.{path.stem}." if named else f"{section}."
        found[f"{section}={path.stem}"] = list(_keys(list(leaves(schema)), prefix, file))
    return found


def _keys(schemas: list[tuple[str, Schema]], prefix: str, file: str) -> Iterator[Key]:
    for key, schema in schemas:
        default: Any = packaged_config(file)
        for name in key.split("."):
            default = (default or {}).get(name)
        yield Key(prefix + key, _shown(packaged_default(default)), schema.get("description", ""))


def _shown(default: object) -> str:
    text = default if isinstance(default, str) else json.dumps(default, separators=(",", ":"))
    return "…" if len(text) > 40 or "\n" in text else text.replace('"', "")
