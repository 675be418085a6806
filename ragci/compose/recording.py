"""The form of a config that may be stored or shown."""

from typing import Any

from ragci.core.secrets import HIDDEN, is_secret_name, redact, remember


def without_secrets(raw: Any, resolved: Any, name: str = "") -> Any:
    """Variables keep their names, and a secret that was typed in is hidden."""
    if isinstance(raw, dict) and isinstance(resolved, dict):
        return {key: without_secrets(raw[key], value, str(key)) for key, value in resolved.items()}
    if isinstance(raw, list) and isinstance(resolved, list):
        return [without_secrets(*pair, name) for pair in zip(raw, resolved, strict=True)]
    is_secret = is_secret_name(name) and isinstance(resolved, str) and name != "key"
    if is_secret:
        remember(resolved)
    if isinstance(raw, str) and "${" in raw:
        may_hide_a_secret = "oc.env" in raw or not isinstance(resolved, int | float | None)
        if may_hide_a_secret and not raw.startswith("${oc.select:declared."):
            return redact(raw)
    if is_secret:
        return HIDDEN
    return redact(resolved) if isinstance(resolved, str) else resolved
