"""The questions that users really ask, with their counts: from traces, or from a plain log."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from ragci.config.settings import Settings
from ragci.errors import InputError
from ragci.golden.records import BadRowError, Skipped, SourceRead
from ragci.golden.sources import cells, roles
from ragci.golden.sources.nesting import fields_of, question_lines, rows_in, search
from ragci.golden.traffic.exchanges import Counted, Exchanges, QuestionIndex, QuestionWords, masked
from ragci.golden.traffic.payloads import decoded
from ragci.golden.traffic.spans import (
    EXPORTS,
    ROWS_AT,
    RawSpan,
    plain_names,
    ratings_of,
    session_of,
    time_of,
)
from ragci.io import rows as files
from ragci.io.corpus import file_names
from ragci.io.rows import Row, Rows
from ragci.io.secrets import mask_keys
from ragci.io.tables import OnError
from ragci.model.case import Case, Passage, Turn
from ragci.record import fingerprint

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

LOG = "log"
FORMATS = (*(export.name for export in EXPORTS), LOG)
_SUFFIXES = (*files.TABLE_SUFFIXES, ".json", ".jsonl", ".ndjson", ".parquet", ".log", ".otlp", "")
_ROWS_TO_TELL_AN_EXPORT, _ROWS_TO_TELL_A_LOG, _MOST_LISTED = 20, 1000, 1000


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


@dataclass
class Asked:
    """One question with its near-duplicates, as its worst-rated exchange had it."""

    question: str
    history: tuple[Turn, ...]
    count: int
    poor: bool
    """Someone rated its answer poorly."""
    answer: str = ""
    retrieved: tuple[Passage, ...] = ()
    """Unlike the rest, these are not masked."""
    trace: str = ""

    def case(self) -> Case:
        wording = QuestionWords.of([*self.history, Turn("user", self.question)])
        origin: Row = {"origin": "production", "asked": self.count}
        origin |= {"trace": self.trace} if self.trace else {}
        origin |= {"rated": "poorly"} if self.poor else {}
        id_ = f"p-{fingerprint(*wording)[:12]}"
        return Case(id_, self.question, history=self.history, provenance=origin)


@dataclass
class Traffic:
    questions: list[Asked] = field(default_factory=list)
    """Poorly rated ones first, then the most asked."""
    known: int = 0
    """How often one of the `known` cases was asked."""
    left: int = 0
    """How often a question beyond the first `most` was."""
    sources: list[SourceRead] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    """The first of them."""
    skipped_in_all: int = 0

    def skip(self, where: str, reason: str) -> None:
        self.skipped_in_all += 1
        if self.skipped_in_all <= _MOST_LISTED:
            self.skipped.append(Skipped(where, reason))


def masking(settings: Settings) -> Callable[[str], str]:
    """Keys are masked whatever `golden.mask` says."""
    return masked if settings.golden.mask else mask_keys


def traffic_sign(path: Path, settings: Settings, is_sampled: bool = False) -> str | None:
    """Why a file or folder is taken for traffic; None where it holds test cases.

    With `is_sampled`, the user has asked for a number of questions.
    """
    if settings.golden.format != "auto" or not path.exists():
        return "golden.format" if settings.golden.format in FORMATS else None
    found = _files(path)
    if exports := [name for name in (_export(file) for file in found) if name]:
        return f"its {exports[0]} fields"
    signs = [_log_sign(file, settings, is_sampled) for file in found]
    return next(filter(None, signs), None) if not path.is_dir() or all(signs) else None


def read_traffic(
    path: Path, settings: Settings, most: int | None = None, known: Iterable[Case] = ()
) -> Traffic:
    """The questions of a file or folder, less the `known` ones. Any file of questions is a log."""
    if not path.exists():
        raise InputError(f"golden.source: there is no file or folder at {path}.")
    keys, clean, traffic = settings.golden, masking(settings), Traffic()
    # Beside exports, any other file of a folder is no traffic.
    formats = {file: name for file in _files(path) if (name := _export(file))}
    formats = formats or dict.fromkeys(_files(path), LOG)
    if keys.format in FORMATS and not path.is_dir():
        formats = {path: keys.format}
    with closing(Exchanges(_picker(keys.columns.question), clean, settings.seed)) as exchanges:
        for file, name in formats.items():
            traffic.sources.append(_read(file, name, keys.columns.question, exchanges, traffic))
        counted = exchanges.questions(lambda where: traffic.skip(where, "it has no question"))
        _merge_duplicates(counted, known, most, clean, traffic)
    if not traffic.questions and not traffic.known:
        first = "".join(f" {row.where}: {row.reason}." for row in traffic.skipped[:1])
        raise InputError(
            f"No trace or row of {path} has a question.{first} If it stands under a name of your "
            "own, set golden.columns.question to that name. If the spans have no input, have the "
            "instrumentation record content, which GenAI's doesn't by default."
        )
    return traffic


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [path / name for name in file_names(path) if files.suffix_of(Path(name)) in _SUFFIXES]


def _rows(path: Path, on_error: OnError = lambda where, why: None) -> Rows:
    is_text = files.suffix_of(path) in (".txt", ".log", ".md", "") and not files.is_json(path)
    if files.suffix_of(path) in (".csv", ".tsv"):
        # A table that starts with a time has no header.
        is_text = any(
            "timestamp" in line_as_row(line) for _, line in islice(files.read_lines(path), 1)
        )
    if is_text and (lines := question_lines(path, line_as_row)):
        yield from lines
        return
    for where, row in files.rows(path, _is_heading, ROWS_AT, on_error):
        # pandas writes a table column by column, unless it is told otherwise.
        if row and all(isinstance(column, dict) and "0" in column for column in row.values()):
            for index in next(iter(row.values())):
                yield f"{where}:row {index}", {name: row[name].get(index) for name in row}
        else:
            yield where, row


def _is_heading(cell: str) -> int:
    return cell.replace(".", "_").isidentifier() + 10 * roles.is_heading(cell)


def _export(path: Path) -> str | None:
    with suppress(InputError):
        for _, row in islice(_rows(path), _ROWS_TO_TELL_AN_EXPORT):
            fields = plain_names(row)
            names = (export.name for export in EXPORTS if export.fits(fields))
            # Langfuse's data sets name the traces that they were made from.
            if "expectedoutput" not in fields and (name := next(names, None)):
                return name
    return None


def _log_rows(path: Path, on_error: OnError = lambda where, why: None) -> Rows:
    """The rows, however deep they lie in what the file calls a row."""
    if files.suffix_of(path) == ".json":
        values: Iterator[tuple[str, Any]] = files.json_values(path, on_error)
    else:
        values = _rows(path, on_error)
    for where, value in values:
        if isinstance(value, dict) and not any(isinstance(v, list | dict) for v in value.values()):
            yield where, value
        else:
            yield from rows_in(where, value, lambda key: roles.role_of(key) == "question")


def _log(path: Path, question: str | None) -> Log:
    return Log([row for _, row in islice(_log_rows(path), _ROWS_TO_TELL_A_LOG)], question)


def _log_sign(path: Path, settings: Settings, is_sampled: bool) -> str | None:
    if files.suffix_of(path) == ".log":
        return "its name"
    with suppress(InputError, BadRowError, RecursionError):
        if files.suffix_of(path) in _SUFFIXES:
            return _log(path, settings.golden.columns.question).sign(is_sampled)
    return None


def _read(
    path: Path, name: str, question: str | None, exchanges: Exchanges, traffic: Traffic
) -> SourceRead:
    log = _log(path, question) if name == LOG else None
    spans: Callable[[Row], Iterator[RawSpan]]
    spans = log.spans if log else next(each.spans for each in EXPORTS if each.name == name)
    count = 0
    for where, row in (_log_rows if log else _rows)(path, traffic.skip):
        count += 1
        try:
            for span in spans(row):
                exchanges.add(where, span)
        except BadRowError as error:
            traffic.skip(where, str(error))
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            traffic.skip(where, f"it is not a span as {name} exports them")
    if log is None:
        return SourceRead(str(path), name, count)
    return SourceRead(str(path), name, count, log.columns, log.left_out)


def _picker(path: str | None) -> Callable[[Any], Any]:
    """`golden.columns.question`, as a field of a span's input or a path into it."""

    def pick(value: Any) -> Any:
        if path is None or not isinstance(value := decoded(value), dict):
            return value
        found = value.get(path) or search(path, value) or search(f'"{path}"', value)
        return value | {"question": found} if found else value

    return pick


def _merge_duplicates(
    questions: Iterable[Counted],
    known: Iterable[Case],
    most: int | None,
    clean: Callable[[str], str],
    traffic: Traffic,
) -> None:
    seen, of_the_set = QuestionIndex[Asked](), Asked("", (), 0, False)
    for case in known:
        for question in {case.question, case.edited_from or case.question}:
            turns: Sequence[Turn] = (*case.history, Turn("user", question))
            seen.add(QuestionWords.of([Turn(t.role, clean(t.content)) for t in turns]), of_the_set)
    for exchange, times, is_poor, is_inferred in questions:
        same = seen.find(wording := QuestionWords.of(exchange.turns))
        if same is None and is_inferred:
            same = seen.find(wording._replace(follows=()))
        if same is not None:
            same.count += times
        elif most is None or len(traffic.questions) < most:
            *history, last = exchange.turns
            asked = Asked(last.content, tuple(history), times, is_poor)
            asked.answer, asked.retrieved = exchange.answer, exchange.chunks
            asked.trace = exchange.trace
            traffic.questions.append(asked)
            seen.add(wording, asked)
        else:
            traffic.left += times
    traffic.known = of_the_set.count
    traffic.questions.sort(key=lambda asked: (not asked.poor, -asked.count))
