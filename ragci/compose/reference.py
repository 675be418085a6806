"""Each config key with its default and meaning, for `--help` and the manual. Needs no Hydra."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ragci.compose.schema import Schema, component_schemas, config_schema, leaves
from ragci.store.packaged import CONF, packaged_config, packaged_default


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
