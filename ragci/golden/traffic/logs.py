"""A plain log of questions: how it differs from a sheet of test cases, and its rows as spans."""

import re
from collections.abc import Iterator, Sequence

from ragci.golden.sources import cells, roles
from ragci.golden.sources.nesting import fields_of
from ragci.golden.traffic.spans import RawSpan, ratings_of, session_of, time_of
from ragci.io.rows import Row

_TIMED_LINE = re.compile(
    rf"\[?({cells.TIME_OF_DAY}(?:Z| ?[+-]\d\d:?\d\d| UTC| [AP]M)?|\d{{10,13}}(?=\s))\]?[\s,;|:-]+"
    r"(?:\[?(?:INFO|DEBUG)\]?[\s:-]+)?(?:(?i:question|query|q)[=:]\s*)?(.+)"
)
_OF_A_TRACE = "(?:context)?(?:trace|span)id|parent(?:span|run|observation)id"
_OF_A_REQUEST = (
    "(?:session|user|visitor|customer|message)id|(?:client)?ip|useragent|useremail|statuscode|"
    f"(?:latency|duration|elapsed|responsetime)(?:ms|s)?|.*tokens|.*feedback|thumbs.*|{roles.REPLY}"
)
_TIMES = "count|frequency|freq|hits|times(?:asked)?|occurrences|searches"
_OF_A_TEST = ("must_contain", "must_not_contain", "unanswerable", "answerable", "must_pass")
_REPEATS_OF_A_LOG = 0.1


def line_as_row(line: str) -> Row:
    timed = _TIMED_LINE.fullmatch(line)
    return {"timestamp": timed[1], "question": timed[2].strip('"')} if timed else {"question": line}


class Log:
    """Takes its columns from the first rows of a file. `question` names the one of questions."""

    def __init__(self, head: Sequence[Row], question: str | None) -> None:
        self._rows = [fields_of(row) for row in head]
        self._columns = list(dict.fromkeys(name for row in self._rows for name in row))
        self._is_named = question is not None
        self.question = question or self._column("question") or self._named("text|search(?:term)?")
        self._history, self._answer = self._column("history"), self._named(roles.REPLY)
        self._answer = self._answer or self._named(f"answer|{roles.GENERATED}")
        self._chunks = self._named(f"{roles.RETRIEVED}|{roles.MAYBE_RETRIEVED}")
        self._times = self._named(_TIMES)
        self._time = next(filter(self._holds_times, self._columns), "")

    def _column(self, role: str) -> str:
        ranks = {name: roles.rank(name, roles.ROLES[role]) for name in self._columns}
        fitting = [name for name, rank in ranks.items() if rank is not None]
        return min(fitting, key=lambda name: ranks[name] or 0, default="")

    def _named(self, pattern: str) -> str:
        return next((name for name in self._columns if roles.is_named(name, pattern)), "")

    def _holds_times(self, name: str) -> bool:
        # A data set's rows say when they were written, and that is no sign of a log.
        if roles.is_named(name, "(?:updated|modified|reviewed|generated).*"):
            return False
        is_named = roles.is_named(name, ".*time.*|ts|date.*|.*at|when")
        values = [str(row[name]) for row in self._rows if name in row]
        pattern = (
            rf"{cells.TIME_OF_DAY}|1\d{{9}}|\d{{4}}-\d\d-\d\d" if is_named else cells.TIME_OF_DAY
        )
        return all(re.match(pattern, value) for value in values)

    def sign(self, is_sampled: bool) -> str | None:
        """What shows that these are users' questions; None where they look like test cases."""
        labels = [name for name in self._columns if _is_label(name)]
        if labels or self._named("datasetid|datasetname|requiredpassages"):
            return None
        if name := self._named(_OF_A_TRACE):
            return f"its column {name}"
        request = self._named(_OF_A_REQUEST)
        if self._time and request:
            return f"its columns {self._time} and {request}"
        if self._answer or self._chunks or self._column("answer") or self._column("document"):
            return None
        if name := self._time or request or self._times:
            return f"its column {name}"
        if self._history or self._column("conversation") or self._column("id"):
            return None
        asked = [str(row[self.question]).casefold() for row in self._rows if self.question in row]
        if len(asked) - len(set(asked)) > max(1, _REPEATS_OF_A_LOG * len(asked)):
            return "its repeats"
        return "golden.count" if is_sampled and asked else None

    def spans(self, row: Row) -> Iterator[RawSpan]:
        fields = fields_of(row)
        named = {roles.leaf(name): value for name, value in fields.items()}
        asked = {"question": fields.get(self.question), "history": fields.get(self._history)}
        yield RawSpan(
            trace="",
            is_root=True,
            start=time_of(fields.get(self._time)),
            kind="step",
            session=session_of(named) or named.get("sessionid", ""),
            ratings=ratings_of(named, {}),
            input=row | asked if self._is_named else asked,
            output={"answer": fields.get(self._answer), "documents": fields.get(self._chunks)},
            times=int(cells.number_of(fields.get(self._times), self._times) or 1),
        )

    @property
    def columns(self) -> dict[str, list[str]]:
        """By what each was read as."""
        read = {"question": self.question, "history": self._history, "count": self._times}
        read |= {"offered answer": self._answer, "offered passages": self._chunks}
        return {role: [name] for role, name in read.items() if name}

    @property
    def left_out(self) -> list[str]:
        return [name for name in self._columns if [name] not in self.columns.values()]


def _is_label(name: str) -> bool:
    """Whether a column says what is right, as no log does."""
    role = roles.role_of(name)
    is_stated = roles.is_named(name, f"{roles.RIGHT}.*|.*(?:quote|evidence|truth).*")
    return role in _OF_A_TEST or (role is not None and is_stated)
