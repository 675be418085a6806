"""Renders a view as JUnit XML. A test case fails only where the command does."""

import io
import re
from collections import Counter
from xml.etree import ElementTree

from ragci.report.terminal import print_view
from ragci.report.view import Check, Questions, View
from ragci.text.wording import aside, printable, shortened

_MOST_QUESTIONS = 500
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def render_junit(view: View) -> str:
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
