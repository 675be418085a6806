"""The rows of a file of traffic, and how a plain log of questions is told from a test set."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ragci.golden.sources import cells, roles
from ragci.golden.sources.nesting import fields_of, question_lines, rows_in
from ragci.golden.traffic.spans import ROWS_AT, Span, ratings_of, session_of, time_of
from ragci.io.files import suffix_of
from ragci.io.rows import Row, Rows, is_json, json_values, read_lines, rows
from ragci.io.tables import OnError

_TIMED_LINE = re.compile(
    rf"\[?({cells.TIME_OF_DAY}(?:Z| ?[+-]\d\d:?\d\d| UTC| [AP]M)?|\d{{10,13}}(?=\s))\]?[\s,;|:-]+"
    r"(?:\[?(?:INFO|DEBUG)\]?[\s:-]+)?(?:(?i:question|query|q)[=:]\s*)?(.+)"
)
_OF_A_TRACE = "(?:context)?(?:trace|span)id|parent(?:span|run|observation)id"
_OF_A_REQUEST = (
    "(?:session|user|visitor|customer|message)id|(?:client)?ip|useragent|useremail|statuscode|"
    f"(?:latency|duration|elapsed|responsetime)(?:ms|s)?|.*tokens|.*feedback|thumbs.*|{roles.REPLY}"
)
_OF_A_TEST = ("must_contain", "must_not_contain", "unanswerable", "answerable", "must_pass")
_COUNT = "count|frequency|freq|hits|times(?:asked)?|occurrences|searches"
_ROWS_TO_TELL, _REPEATS_OF_A_LOG = 1000, 0.1


def traffic_rows(path: Path, on_error: OnError = lambda where, why: None) -> Rows:
    is_text = suffix_of(path) in (".txt", ".log", ".md", "") and not is_json(path)
    if suffix_of(path) in (".csv", ".tsv"):
        # A table that starts with a time has no header.
        is_text = any(_TIMED_LINE.fullmatch(line) for _, line in islice(read_lines(path), 1))
    lines = question_lines(path, _line_as_row) if is_text else []
    for where, row in lines or rows(path, _is_heading, ROWS_AT, on_error):
        # pandas writes a table column by column, unless it is told otherwise.
        if row and all(isinstance(column, dict) and "0" in column for column in row.values()):
            for index in next(iter(row.values())):
                yield f"{where}:row {index}", {name: row[name].get(index) for name in row}
        else:
            yield where, row


def _line_as_row(line: str) -> Row:
    timed = _TIMED_LINE.fullmatch(line)
    return {"timestamp": timed[1], "question": timed[2].strip('"')} if timed else {"question": line}


def _is_heading(cell: str) -> int:
    return cell.replace(".", "_").isidentifier() + 10 * roles.is_heading(cell)


class Log:
    """Takes its columns from the first rows of a file. `question` names the one of questions."""

    def __init__(self, path: Path, question: str | None) -> None:
        self._path, self._is_named = path, question is not None
        self._head = [fields_of(row) for _, row in islice(self.rows(), _ROWS_TO_TELL)]
        self.names = list(dict.fromkeys(name for row in self._head for name in row))
        self._time = next(filter(self._holds_times, self.names), "")
        self.columns = {
            "question": question or self._named(*roles.ROLES["question"], "text|search(?:term)?"),
            "history": self._named(*roles.ROLES["history"]),
            "count": self._named(_COUNT),
            "offered answer": self._named(roles.REPLY, f"answer|{roles.GENERATED}"),
            "offered passages": self._named(f"{roles.RETRIEVED}|{roles.MAYBE_RETRIEVED}"),
        }

    def rows(self, on_error: OnError = lambda where, why: None) -> Rows:
        """However deep they lie in what the file calls a row."""
        read = json_values if suffix_of(self._path) == ".json" else traffic_rows
        for where, value in read(self._path, on_error):
            if isinstance(value, dict) and {list, dict}.isdisjoint(map(type, value.values())):
                yield where, value
            else:
                yield from rows_in(where, value, lambda key: roles.role_of(key) == "question")

    def spans(self, row: Row) -> Iterator[Span]:
        fields = fields_of(row)
        named = {roles.leaf(name): value for name, value in fields.items()}
        question, history, count, answer, passages = map(fields.get, self.columns.values())
        asked = {"question": question, "history": history}
        yield Span(
            trace="",
            is_root=True,
            start=time_of(fields.get(self._time)),
            kind="step",
            session=session_of(named) or str(named.get("sessionid", "")),
            ratings=ratings_of(named),
            input=row | asked if self._is_named else asked,
            output={"answer": answer, "documents": passages},
            times=int(cells.number_of(count, self.columns["count"]) or 1),
        )

    def sign(self, is_sampled: bool) -> str | None:
        """What shows that these are users' questions; None where they look like test cases."""
        question, history, count, answer, passages = self.columns.values()
        if any(map(_is_label, self.names)) or self._named("datasetid|datasetname|requiredpassages"):
            return None
        if name := self._named(_OF_A_TRACE):
            return f"its column {name}"
        request = self._named(_OF_A_REQUEST)
        if self._time and request:
            return f"its columns {self._time} and {request}"
        if answer or passages or self._named(*roles.ROLES["answer"], *roles.ROLES["document"]):
            return None
        if name := self._time or request or count:
            return f"its column {name}"
        if history or self._named(*roles.ROLES["conversation"], *roles.ROLES["id"]):
            return None
        asked = [str(row[question]).casefold() for row in self._head if question in row]
        if len(asked) - len(set(asked)) > max(1, _REPEATS_OF_A_LOG * len(asked)):
            return "its repeats"
        return "golden.count" if is_sampled and asked else None

    def _named(self, *patterns: str) -> str:
        """The first column that fits the earliest pattern."""
        return next(
            (n for pattern in patterns for n in self.names if roles.is_named(n, pattern)), ""
        )

    def _holds_times(self, name: str) -> bool:
        pattern = cells.TIME_OF_DAY
        if roles.is_named(name, ".*time.*|ts|date.*|.*at|when"):
            pattern += r"|1\d{9}|\d{4}-\d\d-\d\d"
        # A data set's rows say when they were written, and that is no sign of a log.
        is_edit = roles.is_named(name, "(?:updated|modified|reviewed|generated).*")
        return not is_edit and all(re.match(pattern, str(r[name])) for r in self._head if name in r)


def _is_label(name: str) -> bool:
    """Whether a column says what is right, as no log does."""
    role = roles.role_of(name)
    is_stated = roles.is_named(name, f"{roles.RIGHT}.*|.*(?:quote|evidence|truth).*")
    return role in _OF_A_TEST or (role is not None and is_stated)
