"""Renders a view as GitLab's metrics report, in the OpenMetrics text format."""

import re
from urllib.parse import quote

import msgspec

from ragci.config.settings import flatten
from ragci.report.view import Figure, View

_STATUSES = ("regression", "untrustworthy", "error")


def render_metrics(view: View) -> str:
    figures = [Figure(status, float(view.status == status)) for status in _STATUSES]
    figures += view.figures or _numbers_in_result(view)
    families: dict[str, dict[str, float]] = {}
    for figure in figures:
        name = "ragci_" + re.sub(r"\W+", "_", figure.name, flags=re.ASCII)
        families.setdefault(name, {})[_labels(figure)] = figure.value
    lines = []
    for name, samples in families.items():
        lines.append(f"# TYPE {name} gauge")
        lines += [f"{name}{labels} {_number(value)}" for labels, value in samples.items()]
    return "\n".join([*lines, "# EOF\n"])


def _number(value: float) -> str:
    # GitLab compares values as strings, so noise in the last digits would show as a change.
    return str(int(value)) if value % 1 == 0 else f"{value:.6g}"


def _labels(figure: Figure) -> str:
    pairs = [f'{name}="{_one_word(value)}"' for name, value in figure.labels.items()]
    return f"{{{','.join(pairs)}}}" if pairs else ""


def _one_word(text: str) -> str:
    """GitLab ends a metric's name at the first space, inside quotes too."""
    return re.sub(r"[^\w@=./:-]", lambda found: quote(found[0], safe=""), text)


def _numbers_in_result(view: View) -> list[Figure]:
    result = msgspec.to_builtins(view.result, str_keys=True)
    return [
        Figure(view.command or "result", float(value), {"key": key})
        for key, value in flatten(result if isinstance(result, dict) else {})
        if isinstance(value, int | float)
    ]
