"""The `conf/` and `schemas/` folders: inside the package in a wheel, beside it in a checkout."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).resolve().parents[1]


def _folder(name: str) -> Path:
    in_wheel = _PACKAGE / f"_{name}"
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / name


CONF = _folder("conf")
SCHEMAS = _folder("schemas")


@cache
def packaged_config(name: str) -> dict[str, Any]:
    """One file of `conf/`, such as `gate/default`, read without Hydra."""
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return dict(yaml.load((CONF / f"{name}.yaml").read_bytes(), loader))


def packaged_groups(choices: Mapping[str, Any]) -> dict[str, Any]:
    """`conf/config.yaml` with these options of its groups, as Hydra would compose it."""
    top = packaged_config("config")
    config = {key: value for key, value in top.items() if key not in ("defaults", "hydra")}
    usual = [item for entry in top["defaults"] if isinstance(entry, dict) for item in entry.items()]
    for group, option in ((g, choices.get(g, own)) for g, own in usual if (CONF / g).is_dir()):
        if isinstance(config.get(group), dict):
            names = [option] if isinstance(option, str) else option
            config[group] = {name: packaged_config(f"{group}/{name}") for name in names}
        else:
            config[group] = packaged_config(f"{group}/{option}")
    return config


def packaged_default(value: Any) -> Any:
    """Where a default gives way to the adapter's decorator, the default alone."""
    import yaml

    if isinstance(value, str) and value.startswith("${oc.select:declared."):
        return yaml.safe_load(value.partition(",")[2].removesuffix("}"))
    return value
