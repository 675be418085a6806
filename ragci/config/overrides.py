"""Reads `key=value` arguments, and quotes what Hydra's grammar would misread."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from os.path import exists
from typing import TYPE_CHECKING, Any

from ragci.config.schema import type_of_key
from ragci.errors import InputError

if TYPE_CHECKING:
    from hydra.core.override_parser.types import Override as Parsed

_ARGUMENT = re.compile(r"(\+{0,2}|~)([A-Za-z_][\w./@-]*)(?:=(.*))?", re.DOTALL | re.ASCII)
_SWEEP_FUNCTION = re.compile(r"(choice|range|glob|sort|shuffle|interval|tag|int|float|str)\(.*\)")
# Values that are read without Hydra's parser, whose import would slow every command down.
_PLAIN = re.compile(r"true|false|null|(0|[1-9][0-9]{0,15})(\.[0-9]{1,15})?", re.ASCII)
_WORD = re.compile(r"'[^'\\]*'|(?!(?i:true|false|null|inf|nan)$)[A-Za-z][\w./@-]*", re.ASCII)


@dataclass(frozen=True)
class Override:
    prefix: str
    key: str
    text: str
    """The value, in Hydra's grammar."""
    is_group: bool = False

    @property
    def parsed(self) -> "Parsed":
        return _parse(f"key={self.text}")

    @property
    def is_sweep(self) -> bool:
        return self.prefix != "~" and not _is_plain(self.text) and self.parsed.is_sweep_override()

    @property
    def value(self) -> Any:
        if _WORD.fullmatch(self.text):
            return self.text.strip("'")
        return json.loads(self.text) if _PLAIN.fullmatch(self.text) else self.parsed.value()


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
    if _WORD.fullmatch(f"'{text}'"):
        return f"'{text}'"
    from hydra.core.override_parser.types import Quote, QuotedString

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


def _is_plain(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text) or _WORD.fullmatch(text))


def _parses(text: str) -> bool:
    if _is_plain(text):
        return True
    from hydra.errors import HydraException

    try:
        _parse(f"key={text}")
    except (HydraException, RecursionError):
        return False
    return True


@cache
def _parse(override: str) -> "Parsed":
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create().parse_overrides([override])[0]
