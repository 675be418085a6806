"""Fills `$question` and its like into a request. A value is never read as a template again."""

import json
from collections.abc import Callable, Mapping
from string import Template
from typing import Any
from urllib.parse import quote

from ragci.core.errors import InputError, did_you_mean


def names_in(template: Any) -> set[str]:
    if isinstance(template, str):
        return set(Template(template).get_identifiers())
    if isinstance(template, dict | list):
        parts = template.values() if isinstance(template, dict) else template
        return {name for part in parts for name in names_in(part)}
    return set()


def check_names(used: set[str], values: Mapping[str, Any]) -> None:
    for name in sorted(used - values.keys()):
        known = [f"${known}" for known in values]
        raise InputError(
            f"adapter.request or adapter.url uses ${name}, but there is only {', '.join(known)}."
            f"{did_you_mean(f'${name}', known)} Add it under adapter.query, or write $$ for a $."
        )


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    """A string that is one placeholder takes its value's type, so `$top_k` stays a number."""
    if isinstance(template, dict):
        return {key: filled(part, values) for key, part in template.items()}
    if isinstance(template, list):
        return [filled(part, values) for part in template]
    if not isinstance(template, str):
        return template
    if template.startswith("$") and template[1:] in values:
        return values[template[1:]]
    return _substituted(template, values, as_text)


def filled_url(template: str, values: Mapping[str, Any]) -> str:
    return _substituted(template, values, lambda value: quote(as_text(value), safe=""))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _substituted(text: str, values: Mapping[str, Any], spell: Callable[[Any], str]) -> str:
    template = Template(text)
    return template.safe_substitute({n: spell(values[n]) for n in template.get_identifiers()})
