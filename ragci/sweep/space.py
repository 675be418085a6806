"""Reads a sweep's search space, and writes a point back as an experiment or as a label."""

import math
import re
from collections.abc import Mapping
from itertools import islice, product
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import QuotedString
from msgspec import json
from omegaconf import OmegaConf

from ragci.config.layers import nested
from ragci.config.overrides import Override, read_override
from ragci.config.settings import Settings, flatten
from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.io.files import write_text
from ragci.io.secrets import hidden, remember_config
from ragci.sweep.records import Point

_MOST_POINTS = 5_000
_OF_THE_PIPELINE = re.compile(r"(adapter|llm)(\..+)?|corpus\.path|experiment")


def read_space(project: Project, params: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The config's space and the command line's, or else the adapter's own.

    On the command line several values replace a key's, and one value pins it.
    """
    composer, space = project.composer, {}
    config, spec = composer.config()
    written: Any = OmegaConf.to_container(config.sweep.space)
    for key, values in flatten({**params, **written}):
        if isinstance(values, str):
            values = _values(read_override(f"{key}={values}", sweeping=True))
        if values is not None:
            space[key.lstrip("+")] = values if isinstance(values, list) else [values]
    swept = {override.key: _values(override) for override in composer.swept}
    kinds = {"index": spec.index_time_params, "query": spec.query_time_params}
    declared = {f"adapter.{kind}.{p.name}": list(p.values) for kind in kinds for p in kinds[kind]}
    space = space | swept or dict(declared)
    for override in composer.fixed:
        if override.key in space and override.prefix == "~":
            del space[override.key]
        elif override.key in space and override.key not in swept:
            space[override.key] = [override.value]
    for key, values in space.items():
        _check_axis(key, values, project.settings)
    if declared:
        untyped = [key for key in space if not project.is_typed(key)]
        for warning in composer.check_parameters(untyped):
            project.console.warn(warning)
    return space


def _check_axis(key: str, values: list[Any], settings: Settings) -> None:
    if not values:
        raise InputError(f"{key} has no values to try.")
    if not _OF_THE_PIPELINE.fullmatch(key):
        raise InputError(
            f"{key} can't be swept. A sweep compares pipelines by one measure, so it varies "
            "adapter, adapter.*, corpus.path, experiment and llm.*."
        )
    for name, judge in settings.judge.items():
        if key == "llm.model" and not judge.get("model"):
            raise InputError(
                f"llm.model can't be swept while the judge {name} uses it too. Give the judge "
                f"a model of its own: judge.{name}.model={settings.llm['model']}."
            )
        if key.startswith("llm") and key != "llm.model":
            raise InputError(f"{key} can't be swept, because the judge {name} uses it too.")


def _values(override: Override) -> list[Any]:
    if not override.is_sweep:
        return [override.value]
    if override.parsed.is_interval_sweep() or override.text.startswith("glob("):
        raise InputError(f"{override.key}: list the values, as a,b,c or range(start,stop,step).")
    try:
        return [*map(_plain, islice(override.parsed.sweep_iterator(), _MOST_POINTS + 1))]
    except ValueError as error:
        raise InputError(f"{override.key}={override.text}: {error}.") from error


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def grid(space: Mapping[str, list[Any]]) -> list[Point]:
    if math.prod(map(len, space.values())) > _MOST_POINTS:
        raise InputError(
            f"A sweep may have {_MOST_POINTS:,} configurations, and {' x '.join(space)} has more. "
            "Take coarser steps, then sweep again around the winner."
        )
    return [dict(zip(space, values, strict=True)) for values in product(*space.values())]


def current_point(project: Project, keys: Mapping[str, Any]) -> Point:
    values, choices = dict(flatten(project.recorded)), project.composer.choices
    return shown({key: values.get(key) if "." in key else choices.get(key) for key in keys})


def to_adopt(project: Project, winner: Point) -> Point:
    """The winner, with the parameters that the command line set for every point."""
    kinds, fixed = ("adapter.index.", "adapter.query."), project.composer.fixed
    return {o.key: o.value for o in fixed if o.key.startswith(kinds) and o.prefix != "~"} | winner


def shown(point: Point) -> Point:
    """Without secrets."""
    remember_config(point)
    return dict(hidden(point))


def write_experiment(path: Path, point: Point) -> None:
    """A secret is written as `???`, so that Hydra asks for it and no pipeline gets asterisks."""
    safe = {key: value if value == point[key] else "???" for key, value in shown(point).items()}
    content = nested({key: value for key, value in safe.items() if "." in key})
    # A group's choice goes in `defaults`, where it can stand beside keys of that group.
    if choices := [{key: value} for key, value in point.items() if "." not in key]:
        content = {"defaults": choices} | content
    write_text(path, f"# @package _global_\n{OmegaConf.to_yaml(content)}")


def label(point: Point) -> str:
    settings = [f"{name}={value}" for name, value in in_brief(point).items()]
    return " ".join(settings) or "the current settings"


def in_brief(point: Point) -> dict[str, str]:
    """Each value as text, by the shortest names that tell the keys apart."""
    names = [key.rpartition(".")[2] if key.count(".") > 1 else key for key in point]
    values = [v if isinstance(v, str) else json.encode(v).decode() for v in point.values()]
    return dict(zip(names if len(set(names)) == len(names) else point, values, strict=True))
