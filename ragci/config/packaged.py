"""The `conf/` and `schemas/` folders: inside the package in a wheel, beside it in a checkout."""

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
    """One file of `conf/`, such as `gate/default`, for the default of a key."""
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return dict(yaml.load((CONF / f"{name}.yaml").read_bytes(), loader))
