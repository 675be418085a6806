"""What `schemas/config.schema.json` says about each key, and whether a config fits it."""

import json
import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import msgspec
from jsonschema import Draft202012Validator, ValidationError

from ragci.config.packaged import CONF, SCHEMAS, packaged_config
from ragci.config.settings import Settings, flatten
from ragci.errors import InputError, did_you_mean

Schema: TypeAlias = dict[str, Any]
_valid_sections: set[str] = set()
"""A sweep checks thousands of configs that differ in one section."""


@cache
def config_schema() -> Schema:
    return dict(json.loads((SCHEMAS / "config.schema.json").read_bytes()))


def validated(config: dict[str, Any]) -> Settings:
    """Raises one error that names everything that is wrong."""
    unseen = {
        key: value for key, value in config.items() if repr({key: value}) not in _valid_sections
    }
    validator = Draft202012Validator(config_schema() | {"required": []})
    problems = [text for error in validator.iter_errors(unseen) for text in _say(error, config)]
    problems += [
        f"{key}: {value} is not a usable number."
        for key, value in flatten(unseen)
        if isinstance(value, float) and not math.isfinite(value)
    ]
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    _valid_sections.update(repr({key: value}) for key, value in unseen.items())
    try:
        return msgspec.convert(config, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The config can't be used: {error}.") from error


def _say(error: ValidationError, config: dict[str, Any]) -> Iterator[str]:
    path = [str(part) for part in error.absolute_path]
    if error.validator == "additionalProperties":
        assert isinstance(error.schema, dict) and isinstance(error.instance, dict)
        known = error.schema["properties"]
        unknown = {
            name: value or None for name, value in error.instance.items() if name not in known
        }
        for key, _ in flatten(unknown, "".join(f"{part}." for part in path)):
            yield f"There is no setting {key}.{_nearest(key, set(unknown), path, config)}"
    elif error.validator == "anyOf" and error.context:
        yield from _say(error.context[0], config)
    elif error.validator == "enum" and isinstance(error.validator_value, list):
        choices = ", ".join(map(str, error.validator_value))
        yield f"{'.'.join(path)}: {error.instance!r} is not one of {choices}."
    else:
        yield f"{'.'.join(path) or 'The config'}: {error.message}."


def _nearest(key: str, unknown: set[str], path: list[str], config: dict[str, Any]) -> str:
    bad = [[*path, str(name)] for name in unknown]
    keys = [k for k, _ in flatten(config) if k.split(".")[: len(path) + 1] not in bad]
    leaf = key.rpartition(".")[2]
    misplaced = [other for other in keys if other.rpartition(".")[2] == leaf]
    return (
        did_you_mean(key, misplaced, cutoff=0)
        or did_you_mean(key, keys)
        or " `ragci COMMAND --help` lists the keys."
    )


def component_schemas() -> dict[str, Schema]:
    """By `_target_`."""
    rules = config_schema()["$defs"]["Component"]["allOf"]
    return {rule["if"]["properties"]["_target_"]["const"]: rule["then"] for rule in rules}


def leaves(schema: Schema, prefix: str = "") -> Iterator[tuple[str, Schema]]:
    """Each key that holds a value, dotted, with its schema."""
    for name, child in _followed(schema).get("properties", {}).items():
        if "properties" in _followed(child):
            yield from leaves(child, f"{prefix}{name}.")
        elif name != "_target_":
            yield f"{prefix}{name}", child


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
        top = [(key, node) for key, node in leaves(config_schema()) if not (CONF / key).is_dir()]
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
        yield Key(prefix + key, _shown(default), schema.get("description", ""))


def _shown(default: object) -> str:
    """Where a default gives way to the adapter's decorator, the default alone."""
    text = default if isinstance(default, str) else json.dumps(default, separators=(",", ":"))
    text = re.sub(r"\$\{oc\.select:declared\.\w+,([^}]*)\}", r"\1", text)
    return "…" if len(text) > 40 or "\n" in text else text.replace('"', "")
