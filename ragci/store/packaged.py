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
    """One file of `conf/`, such as `gate/default`, read without Hydra."""
    import yaml

    return dict(yaml.safe_load((CONF / f"{name}.yaml").read_bytes()))


def packaged_default(value: Any) -> Any:
    """Where a default gives way to the adapter's decorator, the default alone."""
    import yaml

    if isinstance(value, str) and value.startswith("${oc.select:declared."):
        return yaml.safe_load(value.partition(",")[2].removesuffix("}"))
    return value
