"""Reads `key=value` arguments. Hydra's grammar parses the values, once they have their quotes."""

import re
from functools import cache
from os.path import exists
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as Parsed
from hydra.errors import HydraException

from ragci.config.packaged import GROUPS
from ragci.config.schema import type_of_key
from ragci.errors import InputError
from ragci.text.commands import in_grammar

_ARGUMENT = re.compile(r"(\+{0,2}|~)([A-Za-z_][\w./@-]*)(?:=(.*))?", re.DOTALL | re.ASCII)
_SWEEP_FUNCTION = re.compile(r"(choice|range|glob|sort|shuffle|interval|tag|int|float|str)\(.*\)")


class Override(NamedTuple):
    prefix: str
    key: str
    text: str
    """The value, in Hydra's grammar."""

    @property
    def parsed(self) -> Parsed:
        if (parsed := _parse(self.text)) is None:
            raise InputError(f"Can't read {self.key}={self.text}. Write a sweep as range(2,9,2).")
        return parsed

    @property
    def is_sweep(self) -> bool:
        return self.prefix != "~" and self.parsed.is_sweep_override()

    @property
    def value(self) -> Any:
        return None if self.prefix == "~" else self.parsed.value()


def read_override(argument: str, sweeping: bool) -> Override:
    """Only a command that is `sweeping` admits several values."""
    parts = _ARGUMENT.fullmatch(argument)
    if parts is None or (parts[3] is None and parts[1] != "~"):
        raise InputError(f"{argument!r} is not an override. Write key=value, such as seed=1.")
    prefix, key, raw = parts.groups("")
    if key == "reason":
        # Prose, such as a merge request's title, in which `${...}` is only text.
        raw = re.sub(r"(\\*)\$\{", r"\1\1\\${", raw)
    wanted = None if key in GROUPS else type_of_key(key)
    override = Override(prefix, key, _with_quotes(raw, wanted, sweeping))
    if override.is_sweep and not sweeping:
        raise InputError(
            f"{argument} gives several values. To try each, use `ragci sweep` or -m; "
            f"for one list, write {key}=[{raw}]."
        )
    return override


def _with_quotes(raw: str, wanted: str | None, sweeping: bool) -> str:
    """Add the quotes that the grammar needs. `wanted` is the key's JSON type, where it has one."""
    is_quoted = raw.startswith(("'", '"')) and raw.endswith(raw[0])
    if (is_quoted or raw == "null" or raw.startswith("${")) and _parse(raw):
        return raw
    if sweeping and _SWEEP_FUNCTION.fullmatch(raw):
        return raw
    if wanted == "string":
        # `Path.exists` would raise on long text.
        is_one_value = not sweeping or exists(raw) or "://" in raw  # noqa: PTH110
        return in_grammar(raw) if is_one_value else ",".join(map(in_grammar, raw.split(",")))
    if wanted == "array" and not raw.startswith("["):
        raw = f"[{raw}]"
    is_prose = wanted is None and not sweeping and ", " in raw and raw[0] not in "[{"
    if _parse(raw) and not is_prose:
        return raw
    if raw.startswith("[") and raw.endswith("]"):
        return f"[{_each_quoted(raw[1:-1])}]"
    return _each_quoted(raw) if sweeping else in_grammar(raw)


def _each_quoted(items: str) -> str:
    stripped = (item.strip() for item in items.split(","))
    return ",".join(item if _parse(item) else in_grammar(item) for item in stripped)


@cache
def _parse(text: str) -> Parsed | None:
    try:
        return OverridesParser.create().parse_overrides([f"key={text}"])[0]
    except (HydraException, RecursionError):
        return None
