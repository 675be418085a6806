"""Checks a composed config before anything is built, and reports all its errors together."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from ragci.config.schema import config_schema
from ragci.config.settings import Settings, flatten
from ragci.config.targets import component_types
from ragci.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from jsonschema import ValidationError


def validate(config: dict[str, Any]) -> None:
    problems = []
    # The schema says more of what is wrong, but is slow to load.
    if not _fits_its_types(config):
        from jsonschema import Draft202012Validator

        errors = Draft202012Validator(config_schema()).iter_errors(config)
        problems = [text for error in errors for text in _say(error, config)]
    problems += [
        f"{key}: {value} is not a usable number."
        for key, value in flatten(config)
        if isinstance(value, float) and not math.isfinite(value)
    ]
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))


def _fits_its_types(config: dict[str, Any]) -> bool:
    try:
        own = msgspec.convert(config, Settings)
        for node in (own.adapter, own.llm, *own.report.values(), *own.metrics.custom.values()):
            if kind := component_types().get(node["_target_"]):
                msgspec.convert(node, kind)
    except (msgspec.ValidationError, KeyError, TypeError):
        return False
    return True


def _say(error: "ValidationError", config: dict[str, Any]) -> Iterator[str]:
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
