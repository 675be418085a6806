"""Reads `key=value` arguments, and quotes what Hydra's grammar would misread."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from os.path import exists
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as Parsed
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from ragci.config.schema import type_of_key
from ragci.errors import InputError

_ARGUMENT = re.compile(r"(\+{0,2}|~)([A-Za-z_][\w./@-]*)(?:=(.*))?", re.DOTALL | re.ASCII)
_SWEEP_FUNCTION = re.compile(r"(choice|range|glob|sort|shuffle|interval|tag|int|float|str)\(.*\)")


@dataclass(frozen=True)
class Override:
    prefix: str
    key: str
    text: str
    """The value, in Hydra's grammar."""
    is_group: bool = False

    @property
    def argument(self) -> str:
        return f"{self.prefix}{self.key}={self.text}"

    @property
    def parsed(self) -> Parsed:
        return _parse(self.text)

    @property
    def is_sweep(self) -> bool:
        return self.prefix != "~" and self.parsed.is_sweep_override()

    @property
    def value(self) -> Any:
        return None if self.prefix == "~" else self.parsed.value()


def read_override(argument: str, groups: Collection[str], sweeping: bool) -> Override:
    parts = _ARGUMENT.fullmatch(argument)
    if parts is None or (parts[3] is None and parts[1] != "~"):
        raise InputError(f"{argument!r} is not an override. Write key=value, such as seed=1.")
    prefix, key, raw = parts[1], parts[2], parts[3] or ""
    is_group = key in groups or key.startswith("hydra/")
    if key == "reason":
        # Prose, such as a merge request's title, in which `${...}` is only text.
        raw = re.sub(r"(\\*)\$\{", r"\1\1\\${", raw)
    wanted = None if is_group else type_of_key(key)
    override = Override(prefix, key, _in_grammar(raw, wanted, sweeping), is_group)
    if override.is_sweep and not sweeping:
        raise InputError(
            f"{argument} gives several values. To try each, use `ragci sweep` or -m; "
            f"for one list, write {key}=[{raw}]."
        )
    return override


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _in_grammar(raw: str, wanted: str | None, sweeping: bool) -> str:
    already_quoted = len(raw) > 1 and raw[0] == raw[-1] and raw[0] in "'\""
    if raw == "null" or ((already_quoted or raw.startswith("${")) and _parses(raw)):
        return raw
    if wanted == "array" and not raw.startswith("["):
        raw = f"[{raw}]"
    if wanted == "string":
        if not sweeping or exists(raw) or "://" in raw:  # noqa: PTH110 (Path raises on long text)
            return quoted(raw)
        if not _SWEEP_FUNCTION.fullmatch(raw):
            return ",".join(map(quoted, raw.split(",")))
    is_prose = wanted is None and not sweeping and ", " in raw and raw[0] not in "[{"
    if is_prose:
        return quoted(raw)
    if _parses(raw):
        return raw
    if raw.startswith("[") and raw.endswith("]"):
        return f"[{_each_quoted(raw[1:-1])}]"
    if sweeping and _SWEEP_FUNCTION.fullmatch(raw):
        raise InputError(f"Can't read the sweep {raw}. Write it like range(200,900,200).")
    return _each_quoted(raw) if sweeping else quoted(raw)


def _each_quoted(items: str) -> str:
    stripped = (item.strip() for item in items.split(","))
    return ",".join(item if _parses(item) else quoted(item) for item in stripped)


def _parses(text: str) -> bool:
    try:
        _parse(text)
    except (HydraException, RecursionError):
        return False
    return True


@cache
def _parse(text: str) -> Parsed:
    return OverridesParser.create().parse_overrides([f"key={text}"])[0]
