"""Renders a view for a CI system: as JUnit XML, and as GitLab's OpenMetrics report."""

import io
import re
from collections import Counter
from urllib.parse import quote
from xml.etree import ElementTree

import msgspec

from ragci.config.settings import flatten
from ragci.report.terminal import print_view
from ragci.report.view import Check, Figure, Questions, View
from ragci.text.wording import aside, printable, shortened

_MOST_QUESTIONS = 500
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
_STATUSES = ("regression", "untrustworthy", "error")


def render_junit(view: View) -> str:
    """A test case fails only where the command does."""
    suite_name = f"ragci {view.command}".strip()
    group = suite_name.replace(" ", ".")
    whole = io.StringIO()
    print_view(view, whole, plain=True)
    cases = [(group, _overall(view), whole.getvalue())]
    cases += [(f"{group}.metrics", check, check.message) for check in view.checks]
    cases += [(f"{group}.questions", check, check.message) for check in _worse_questions(view)]
    outcomes = Counter(check.outcome for _, check, _ in cases)
    totals = {
        "name": suite_name,
        "tests": str(len(cases)),
        "failures": str(outcomes["failure"]),
        "errors": str(outcomes["error"]),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=str(outcomes["skipped"]))
    for classname, check, text in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=classname, name=_xml(check.name))
        if check.outcome != "passed":
            ElementTree.SubElement(case, check.outcome, message=_xml(check.message)).text = _xml(
                text
            )
    if view.status == "ok":
        # A passed case has no message to hold the report.
        ElementTree.SubElement(suite, "system-out").text = _xml(whole.getvalue())
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _overall(view: View) -> Check:
    # The name is the same in every run, so that a host can show the case's history.
    if view.status == "ok":
        return Check("result", "passed", view.title)
    return Check("result", "failure" if view.status == "regression" else "error", view.title)


def _worse_questions(view: View) -> list[Check]:
    if view.status != "regression":
        return []
    lists = (block.rows for block in view.blocks if isinstance(block, Questions))
    worse = [row for rows in lists for row in rows if row.change == "worse"]
    return [
        Check(
            f"question {row.id}: {shortened(' '.join(row.question.split()), 200)}"
            + aside(row.asked_with),
            "failure",
            "; ".join(filter(None, (row.score_change, row.reason))),
        )
        for row in worse[:_MOST_QUESTIONS]
    ]


def _xml(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(text))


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
