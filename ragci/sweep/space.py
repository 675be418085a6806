"""Reads a sweep's search space, and writes a point back as arguments or as an experiment."""

import json
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import QuotedString
from omegaconf import DictConfig, OmegaConf

from ragci.config.compose import Composer
from ragci.config.overrides import Override, quoted, read_override
from ragci.config.settings import flatten
from ragci.contract import AdapterSpec
from ragci.errors import InputError
from ragci.io.files import write_text
from ragci.io.secrets import hidden, remember_config
from ragci.sweep.planner import MOST_POINTS
from ragci.sweep.records import Point

_OF_THE_PIPELINE = re.compile(r"(adapter|llm)(\..+)?|corpus\.path|experiment")
_PLAIN_WORD = re.compile(r"(?!(null|true|false|inf|nan)$)[a-z_][\w./-]*", re.IGNORECASE | re.ASCII)


def read_space(
    composer: Composer, config: DictConfig, spec: AdapterSpec, params: Mapping[str, Any]
) -> dict[str, list[Any]]:
    """The config's space and the command line's, or else the adapter's own.

    On the command line several values replace a key's, and one value pins it.
    """
    written: Any = OmegaConf.to_container(config.sweep.space)
    space = {
        key.lstrip("+"): _written_values(composer, key, values)
        for key, values in flatten({**params, **written})
        if values is not None
    }
    space |= {override.key: _values(override) for override in composer.swept}
    if not space:
        kinds = {"index": spec.index_time_params, "query": spec.query_time_params}
        space = {f"adapter.{k}.{p.name}": list(p.values) for k in kinds for p in kinds[k]}
    for override in composer.fixed:
        if override.key in space and override.prefix == "~":
            del space[override.key]
        elif override.key in space and override.key not in {o.key for o in composer.swept}:
            space[override.key] = [override.value]
    for key, values in space.items():
        if not values:
            raise InputError(f"{key} has no values to try.")
        if not _OF_THE_PIPELINE.fullmatch(key):
            raise InputError(
                f"{key} can't be swept. A sweep compares pipelines by one measure, so it varies "
                "adapter, adapter.*, corpus.path, experiment and llm.*."
            )
        for name, judge in config.judge.items():
            if key == "llm.model" and not judge.get("model"):
                raise InputError(
                    f"llm.model can't be swept while the judge {name} uses it too. Give the judge "
                    f"a model of its own: judge.{name}.model={config.llm.model}."
                )
            if key.startswith("llm") and key != "llm.model":
                raise InputError(f"{key} can't be swept, because the judge {name} uses it too.")
    return space


def fixed_pipeline_keys(composer: Composer) -> Point:
    """What must be adopted along with the winner."""
    kinds = ("adapter.index.", "adapter.query.")
    return {o.key: o.value for o in composer.fixed if o.key.startswith(kinds) and o.prefix != "~"}


def shown(point: Point) -> Point:
    remember_config(point)
    return dict(hidden(point))


def as_arguments(point: Point) -> list[str]:
    return [f"{key}={_in_grammar(value)}" for key, value in point.items()]


class _Dumper(yaml.SafeDumper):
    """OmegaConf reads more bare words as numbers than YAML does, such as 1e3."""


def _text(dumper: yaml.SafeDumper, value: str) -> yaml.ScalarNode:
    style = None if value.isidentifier() else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)


_Dumper.add_representer(str, _text)


def write_experiment(path: Path, point: Point) -> None:
    """A secret is written as `???`, so that Hydra asks for it and no pipeline gets asterisks."""
    content: dict[str, Any] = {}
    # A group's choice goes in `defaults`, where it can stand beside keys of that group.
    if choices := [{key: value} for key, value in point.items() if "." not in key]:
        content["defaults"] = choices
    for key, value in shown(point).items():
        *sections, name = key.split(".")
        holder = content
        for section in sections:
            holder = holder.setdefault(section, {})
        if sections:
            holder[name] = value if value == point[key] else "???"
    body = yaml.dump(content, Dumper=_Dumper, allow_unicode=True, sort_keys=False)
    write_text(path, f"# @package _global_\n{body}")


def _in_grammar(value: Any) -> str:
    if isinstance(value, str):
        return value if _PLAIN_WORD.fullmatch(value) else quoted(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_in_grammar, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_in_grammar(item)}' for key, item in value.items())}}}"
    return json.dumps(value)


def _written_values(composer: Composer, key: str, values: Any) -> list[Any]:
    """A list, one value, or text as on the command line."""
    if isinstance(values, str):
        return _values(read_override(f"{key}={values}", composer.groups.names, sweeping=True))
    return values if isinstance(values, list) else [values]


def _values(override: Override) -> list[Any]:
    if not override.is_sweep:
        return [override.value]
    parsed = override.parsed
    if parsed.is_interval_sweep() or override.text.startswith("glob("):
        raise InputError(
            f"{override.key}={override.text}: list the values, as a,b,c or range(start,stop,step)."
        )
    try:
        return [_plain(value) for value in islice(parsed.sweep_iterator(), MOST_POINTS + 1)]
    except ValueError as error:
        raise InputError(f"{override.key}={override.text}: {error}.") from error


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value
