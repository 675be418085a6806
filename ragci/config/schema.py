"""What `schemas/config.schema.json` says about each key, and whether a config fits it."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeAlias

import msgspec
from jsonschema import Draft202012Validator

from ragci.config.packaged import SCHEMAS
from ragci.config.settings import Settings, flatten
from ragci.errors import InputError, did_you_mean

Schema: TypeAlias = dict[str, Any]
_valid_sections: set[str] = set()
"""A sweep checks thousands of configs that differ in one section."""


@cache
def config_schema() -> Schema:
    return dict(json.loads((SCHEMAS / "config.schema.json").read_bytes()))


def component_schemas() -> dict[str, Schema]:
    """By `_target_`."""
    rules = config_schema()["$defs"]["Component"]["allOf"]
    return {rule["if"]["properties"]["_target_"]["const"]: rule["then"] for rule in rules}


def validated(config: dict[str, Any]) -> Settings:
    """Raises one error that names everything that is wrong."""
    unseen = dict(section for section in config.items() if repr(section) not in _valid_sections)
    errors = Draft202012Validator(config_schema() | {"required": []}).iter_errors(unseen)
    problems = [text for error in errors for text in _say(error, config)]
    for key, value in flatten(unseen):
        if isinstance(value, float) and not math.isfinite(value):
            problems.append(f"{key}: {value} is not a usable number.")
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    _valid_sections.update(map(repr, unseen.items()))
    try:
        return msgspec.convert(config, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The config can't be used: {error}.") from error


def _say(error: Any, config: dict[str, Any]) -> Iterator[str]:
    where = "".join(f"{part}." for part in error.absolute_path)
    if error.validator == "additionalProperties":
        known = error.schema["properties"]
        unknown = {k: value or None for k, value in error.instance.items() if k not in known}
        wrong = dict(flatten(unknown, where))
        keys = [key for key, _ in flatten(config) if key not in wrong]
        for key in wrong:
            misplaced = [other for other in keys if _last_name(other) == _last_name(key)]
            hint = did_you_mean(key, misplaced, cutoff=0) or did_you_mean(key, keys)
            yield f"There is no setting {key}.{hint or ' `ragci COMMAND --help` lists the keys.'}"
    elif error.validator == "anyOf":
        yield from _say(error.context[0], config)
    elif error.validator == "enum":
        yield f"{where[:-1]}: {error.instance!r} is not one of {', '.join(error.validator_value)}."
    else:
        yield f"{where[:-1] or 'The config'}: {error.message}."


def leaves(schema: Schema, prefix: str = "") -> Iterator[tuple[str, Schema]]:
    """Each key that holds a value, dotted, with its schema."""
    for name, child in _properties(schema).items():
        if _properties(child):
            yield from leaves(child, f"{prefix}{name}.")
        elif name != "_target_":
            yield f"{prefix}{name}", child


def type_of_key(key: str) -> str | None:
    """The JSON type that a key must have; None where that is open."""
    types = _known_types()
    found = types.get(key, set())
    if not found and not key.startswith(("adapter.index.", "adapter.query.", "hydra")):
        found = types.get(f"*.{_last_name(key)}", set())
    return next(iter(found)) if len(found) == 1 else None


@cache
def _known_types() -> dict[str, set[str]]:
    # Which component a key belongs to isn't known yet, so its last name stands for it.
    components = component_schemas().values()
    keys = [(f"*.{_last_name(key)}", leaf) for each in components for key, leaf in leaves(each)]
    types: dict[str, set[str]] = defaultdict(set)
    for key, schema in [*leaves(config_schema()), *keys]:
        for choice in schema.get("anyOf", [schema]):
            types[key] |= {choice.get("type", "string" if "enum" in choice else "other")} - {"null"}
    return types


def _properties(schema: Schema) -> dict[str, Schema]:
    if "$ref" in schema:
        schema = config_schema()["$defs"][schema["$ref"].rpartition("/")[2]]
    return dict(schema.get("properties", {}))


def _last_name(key: str) -> str:
    return key.rpartition(".")[2]
