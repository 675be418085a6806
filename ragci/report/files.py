"""The reports that are files. Each imports its renderer when it is used."""

import io
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Protocol
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec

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
        self.path, self._max_bytes = Path(path), max_bytes

    def publish(self, view: View) -> None:
        from ragci.report.markdown import render_markdown

        write_text(self.path, render_markdown(view, self._max_bytes))


class Html(FileReport):
    def __init__(self, path: str, max_trace_bytes: int) -> None:
        self.path, self._max_trace_bytes = Path(path), max_trace_bytes

    def publish(self, view: View) -> None:
        from ragci.report.html.page import render_html

        with replacing(self.path) as file:
            file.writelines(part.encode() for part in render_html(view, self._max_trace_bytes))


class JUnit(FileReport):
    def publish(self, view: View) -> None:
        """A test case fails only where the command does."""
        from ragci.report.terminal import print_view

        print_view(view, report := io.StringIO(), plain=True)
        name = f"ragci {view.command}".strip()
        # The first case's name is the same in every run, so that a host can show its history.
        overall = Check("result", "passed" if view.status == "ok" else "error", view.title)
        if view.status == "regression":
            overall = Check("result", "failure", view.title)
        groups = {"": [overall], ".metrics": view.checks, ".questions": _worse_questions(view)}
        outcomes = Counter(check.outcome for checks in groups.values() for check in checks)
        totals = {"name": name, "tests": str(outcomes.total())}
        totals |= {"failures": str(outcomes["failure"]), "errors": str(outcomes["error"])}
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


def _worse_questions(view: View) -> list[Check]:
    lists = [block.rows for block in view.blocks if isinstance(block, Questions)]
    worse = [row for rows in lists for row in rows if row.change == "worse"]
    return [
        Check(f"question {row.id}: {row.heading}", "failure", f"{row.score_change}; {row.reason}")
        for row in worse[:_MOST_QUESTIONS]
        if view.status == "regression"
    ]


class Metrics(FileReport):
    def publish(self, view: View) -> None:
        """OpenMetrics, as GitLab reads it."""
        endings = [Figure(s, view.status == s) for s in ("regression", "untrustworthy", "error")]
        families: dict[str, dict[str, float]] = {}
        for figure in (*endings, *view.figures):
            labels = ",".join(f'{key}="{_one_word(text)}"' for key, text in figure.labels.items())
            samples = families.setdefault(f"ragci_{figure.name}", {})
            samples[labels and f"{{{labels}}}"] = figure.value
        lines = []
        for name, samples in families.items():
            lines.append(f"# TYPE {name} gauge")
            # GitLab compares values as strings, so noise in the last digits would show as a change.
            lines += [f"{name}{labels} {value:.6g}" for labels, value in samples.items()]
        write_text(self.path, "\n".join([*lines, "# EOF\n"]))


def _one_word(text: str) -> str:
    """GitLab ends a metric's name at the first space, inside quotes too."""
    return re.sub(r"[^\w@=./:-]", lambda found: quote(found[0], safe=""), text)
