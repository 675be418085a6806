"""What a check reports."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

from ragci.record import SparseRecord

Severity: TypeAlias = Literal["block", "untrusted", "warn", "note"]
"""Worst first: a regression, a result that can't be relied on, one that may merge, and a fact."""
Status: TypeAlias = Literal["ok", "regression", "untrustworthy"]


class Finding(SparseRecord, frozen=True):
    kind: str
    severity: Severity
    message: str
    advice: str = ""
    """What to do about it. It leads to `command`, if there is one."""
    command: str = ""
    questions: tuple[str, ...] = ()
    """The ids of the questions that it rests on, the most telling first."""
    metric: str = ""
    part: str = ""
    """What fell, for `ragci blame`. A part is a slice, a document or a rule's questions."""

    @property
    def is_red(self) -> bool:
        return self.severity in ("block", "untrusted")


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


def status_of(findings: Iterable[Finding]) -> Status:
    severities = {finding.severity for finding in findings}
    if "block" in severities:
        return "regression"
    return "untrustworthy" if "untrusted" in severities else "ok"
