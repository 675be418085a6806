"""The reports that are files, with JUnit XML and GitLab's OpenMetrics for CI systems.

Markdown and HTML import their renderers when they are used.
"""

import io
import re
from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol
from urllib.parse import quote
from xml.etree import ElementTree

import msgspec
from msgspec import Meta

from ragci.config.settings import flatten
from ragci.io.files import replacing, write_text
from ragci.model.formats import Format
from ragci.report.terminal import print_view
from ragci.report.view import Check, Figure, Questions, View
from ragci.text.wording import aside, printable, shortened

_MOST_QUESTIONS = 500
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
_STATUSES = ("regression", "untrustworthy", "error")


class ReportFile(msgspec.Struct):
    command: str
    status: Literal["ok", "regression", "untrustworthy", "error"]
    title: str
    created_at: str
    result: Annotated[
        dict[str, Any],
        Meta(
            description="What `format=json` prints: see output/COMMAND.schema.json. "
            "With the status `error`, it has only `error`, the message."
        ),
    ]


REPORT = Format("report", 1, ReportFile, "Write it again with `ragci report report=json`.")


class Report(Protocol):
    def publish(self, view: View) -> None:
        """Write the view to a file, or send it where the config says."""


class FileReport(ABC):
    def __init__(self, path: str) -> None:
        self.path = Path(path)

    @abstractmethod
    def publish(self, view: View) -> None: ...


class Markdown(FileReport):
    def __init__(self, path: str, max_bytes: int) -> None:
        super().__init__(path)
        self._max_bytes = max_bytes

    def publish(self, view: View) -> None:
        from ragci.report.markdown import render_markdown

        write_text(self.path, render_markdown(view, self._max_bytes))


class JUnit(FileReport):
    def publish(self, view: View) -> None:
        write_text(self.path, render_junit(view))


class Metrics(FileReport):
    def publish(self, view: View) -> None:
        write_text(self.path, render_metrics(view))


class Json(FileReport):
    def publish(self, view: View) -> None:
        body = ReportFile(view.command, view.status, view.title, view.created_at, view.result)
        REPORT.write(self.path, body)


class Html(FileReport):
    def __init__(self, path: str, max_trace_bytes: int) -> None:
        super().__init__(path)
        self._max_trace_bytes = max_trace_bytes

    def publish(self, view: View) -> None:
        from ragci.report.html.page import render_html

        with replacing(self.path) as file:
            file.writelines(part.encode() for part in render_html(view, self._max_trace_bytes))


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
