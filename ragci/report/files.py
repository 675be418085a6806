"""The reports that are files. Each imports its renderer when it is used."""

import io
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Protocol
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec

from ragci.config.settings import flatten
from ragci.io.files import replacing, write_text
from ragci.model.formats import Format
from ragci.report.view import Check, Ending, Figure, Questions, View
from ragci.text.wording import printable

_MOST_QUESTIONS = 500
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
_RESULT = (
    "What `format=json` prints: see output/COMMAND.schema.json. "
    "With the status `error`, it has only `error`, the message."
)


class ReportFile(msgspec.Struct):
    command: str
    status: Ending
    title: str
    created_at: str
    result: Annotated[dict[str, Any], msgspec.Meta(description=_RESULT)]


REPORT = Format("report", 1, ReportFile, "Write it again with `ragci report report=json`.")


class Report(Protocol):
    def publish(self, view: View) -> None:
        """Write the view to a file, or send it where the config says."""


class FileReport:
    def __init__(self, path: str) -> None:
        self.path = Path(path)


class Json(FileReport):
    def publish(self, view: View) -> None:
        body = ReportFile(view.command, view.status, view.title, view.created_at, view.result)
        REPORT.write(self.path, body)


class Markdown(FileReport):
    def __init__(self, path: str, max_bytes: int) -> None:
        super().__init__(path)
        self._max_bytes = max_bytes

    def publish(self, view: View) -> None:
        from ragci.report.markdown import render_markdown

        write_text(self.path, render_markdown(view, self._max_bytes))


class Html(FileReport):
    def __init__(self, path: str, max_trace_bytes: int) -> None:
        super().__init__(path)
        self._max_trace_bytes = max_trace_bytes

    def publish(self, view: View) -> None:
        from ragci.report.html.page import render_html

        with replacing(self.path) as file:
            file.writelines(part.encode() for part in render_html(view, self._max_trace_bytes))


class JUnit(FileReport):
    def publish(self, view: View) -> None:
        """A test case fails only where the command does."""
        from ragci.report.terminal import print_view

        report = io.StringIO()
        print_view(view, report, plain=True)
        name = f"ragci {view.command}".strip()
        overall = _overall(view)
        groups = {"": [overall], ".metrics": view.checks, ".questions": _worse_questions(view)}
        outcomes = Counter(check.outcome for checks in groups.values() for check in checks)
        totals = {
            "name": name,
            "tests": str(outcomes.total()),
            "failures": str(outcomes["failure"]),
            "errors": str(outcomes["error"]),
        }
        root = Element("testsuites", totals)
        suite = SubElement(root, "testsuite", totals, skipped=str(outcomes["skipped"]))
        for group, checks in groups.items():
            classname = name.replace(" ", ".") + group
            for check in checks:
                case = SubElement(suite, "testcase", classname=classname, name=check.name)
                if check.outcome != "passed":
                    text = report.getvalue() if check is overall else check.message
                    SubElement(case, check.outcome, message=check.message).text = text
        if view.status == "ok":
            # A passed case has no message to hold the report.
            SubElement(suite, "system-out").text = report.getvalue()
        indent(root)
        xml = _NOT_IN_XML.sub("\ufffd", printable(tostring(root, "unicode")))
        write_text(self.path, f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}\n')


def _overall(view: View) -> Check:
    """Its name is the same in every run, so that a host can show its history."""
    if view.status == "ok":
        return Check("result", "passed", view.title)
    return Check("result", "failure" if view.status == "regression" else "error", view.title)


def _worse_questions(view: View) -> list[Check]:
    if view.status != "regression":
        return []
    lists = [block.rows for block in view.blocks if isinstance(block, Questions)]
    worse = [row for rows in lists for row in rows if row.change == "worse"]
    return [
        Check(f"question {row.id}: {row.heading}", "failure", f"{row.score_change}; {row.reason}")
        for row in worse[:_MOST_QUESTIONS]
    ]


class Metrics(FileReport):
    def publish(self, view: View) -> None:
        """OpenMetrics, as GitLab reads it."""
        endings = ("regression", "untrustworthy", "error")
        figures = [Figure(ending, view.status == ending) for ending in endings]
        figures += view.figures or _numbers_in_result(view)
        families: dict[str, dict[str, float]] = {}
        for figure in figures:
            name = "ragci_" + re.sub(r"\W+", "_", figure.name, flags=re.ASCII)
            families.setdefault(name, {})[_labels(figure)] = figure.value
        lines = []
        for name, samples in families.items():
            lines.append(f"# TYPE {name} gauge")
            lines += [f"{name}{labels} {_number(value)}" for labels, value in samples.items()]
        write_text(self.path, "\n".join([*lines, "# EOF\n"]))


def _numbers_in_result(view: View) -> list[Figure]:
    result = msgspec.to_builtins(view.result or {}, str_keys=True)
    numbers = [(key, value) for key, value in flatten(result) if isinstance(value, int | float)]
    return [Figure(view.command, value, {"key": key}) for key, value in numbers]


def _number(value: float) -> str:
    """GitLab compares values as strings, so noise in the last digits would show as a change."""
    return str(int(value)) if value % 1 == 0 else f"{value:.6g}"


def _labels(figure: Figure) -> str:
    pairs = [f'{name}="{_one_word(text)}"' for name, text in figure.labels.items()]
    return f"{{{','.join(pairs)}}}" if pairs else ""


def _one_word(text: str) -> str:
    """GitLab ends a metric's name at the first space, inside quotes too."""
    return re.sub(r"[^\w@=./:-]", lambda found: quote(found[0], safe=""), text)
