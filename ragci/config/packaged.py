"""The `conf/` and `schemas/` folders: inside the package in a wheel, beside it in a checkout."""

from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).resolve().parents[1]
CONF, SCHEMAS, CI_TEMPLATES = _PACKAGE / "_conf", _PACKAGE / "_schemas", _PACKAGE / "_ci"
if not CONF.is_dir():
    CONF, SCHEMAS = _PACKAGE.parent / "conf", _PACKAGE.parent / "schemas"
    CI_TEMPLATES = _PACKAGE.parent
GROUPS = {folder.name for folder in CONF.iterdir() if folder.is_dir()} - {"hydra"}


@cache
def packaged_config(name: str) -> dict[str, Any]:
    """One file of `conf/`, such as `gate/default`, for the default of a key."""
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return dict(yaml.load((CONF / f"{name}.yaml").read_bytes(), loader))
