"""The questions that users really ask, counted and masked: from traces, or from a plain log."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from ragci.config.settings import Settings
from ragci.errors import InputError
from ragci.golden.duplicates import QuestionIndex, QuestionWords
from ragci.golden.records import BadRowError, Skipped, SourceRead
from ragci.golden.sources.nesting import search
from ragci.golden.traffic.exchanges import Asked as Asked
from ragci.golden.traffic.exchanges import questions_of
from ragci.golden.traffic.logs import Log, traffic_rows
from ragci.golden.traffic.payloads import decoded
from ragci.golden.traffic.spans import EXPORTS, Span, export_of, spans_of
from ragci.io.corpus import file_names
from ragci.io.files import suffix_of
from ragci.io.rows import TABLE_SUFFIXES
from ragci.io.secrets import mask_keys
from ragci.model.case import Case, Turn

LOG = "log"
FORMATS = (*EXPORTS, LOG)
_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".jsonl", ".ndjson", ".parquet", ".log", ".otlp", "")
_ROWS_TO_TELL_AN_EXPORT, _MOST_LISTED = 20, 1000

_LATIN = "0-9A-Za-zÀ-ɏ"
_EMAIL = re.compile(
    rf"(?<![{_LATIN}_.+%-])[{_LATIN}_.+%'-]{{1,64}}(?:@|%40)(?:[{_LATIN}-]+\.)+[A-Za-z]{{2,}}"
)
_NUMBER = re.compile(
    rf"(?<![{_LATIN}+#$€£/_])(?<![{_LATIN}][-.,])\(?[+＋]?"
    rf"\d(?:[ \u00a0]?[-–./()]{{0,2}}[ \u00a0]?\d){{6,}}(?![{_LATIN}])"
)
_OTHER_NUMBER = re.compile(
    r"""(\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./]\d{4})(\D.*)?  # a date
    | \d{1,3}(\.\d{1,3}){3} | \d+\.\d+ | [1-9]\d{0,2}((\.\d{3})+|(\s000)+)  # an address, an amount
    | (19|20)\d\d(\D+(19|20)\d\d)+  # years
    """,
    re.VERBOSE,
)
_SAYS_PHONE = re.compile(r"(?i)(phone|\btel|\bcall|mobile|\bcell|\bfax|whatsapp|\bsms)\D{0,20}$")
_SAYS_OTHER = re.compile(
    r"(?i)\b(order|invoice|ticket|booking|ref(erence)?|tracking|serial|isbn|id|error|code|account)"
    r"(\W+(number|no|nr|is))*\W*$"
)


@dataclass
class Traffic:
    questions: list[Asked] = field(default_factory=list)
    """Poorly rated ones first, then the most asked."""
    known: int = 0
    """How often one of the `known` cases was asked."""
    asked: int = 0
    """How often any question was, also beyond the first `most`."""
    sources: list[SourceRead] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    """The first of them."""
    skipped_in_all: int = 0

    def skip(self, where: str, reason: str) -> None:
        self.skipped_in_all += 1
        if self.skipped_in_all <= _MOST_LISTED:
            self.skipped.append(Skipped(where, reason))


def traffic_sign(path: Path, settings: Settings, is_sampled: bool = False) -> str | None:
    """Why a file or folder is taken for traffic; None where it holds test cases.

    With `is_sampled`, the user has asked for a number of questions.
    """
    if settings.golden.format != "auto" or not path.exists():
        return "golden.format" if settings.golden.format in FORMATS else None
    sign = None
    for file, kind in _formats(path).items():
        if kind != LOG:
            return f"its {kind} fields"
        sign = _sign_of_a_log(file, settings.golden.columns.question, is_sampled)
        # A folder is traffic only if all of its files are.
        if sign is None:
            break
    return sign


def _sign_of_a_log(file: Path, question: str | None, is_sampled: bool) -> str | None:
    if suffix_of(file) == ".log":
        return "its name"
    if suffix_of(file) in _SUFFIXES:
        with suppress(InputError, BadRowError, RecursionError):
            return Log(file, question).sign(is_sampled)
    return None


def _formats(path: Path) -> dict[Path, str]:
    """That of each file. Beside exports, any other file of a folder is no traffic."""
    files, exports = [path], dict[Path, str]()
    if path.is_dir():
        files = [path / name for name in file_names(path) if suffix_of(Path(name)) in _SUFFIXES]
    for file in files:
        with suppress(InputError):
            head = islice(traffic_rows(file), _ROWS_TO_TELL_AN_EXPORT)
            if export := next(filter(None, (export_of(row) for _, row in head)), None):
                exports[file] = export
    return exports or dict.fromkeys(files, LOG)


def read_traffic(
    path: Path, settings: Settings, most: int | None = None, known: Iterable[Case] = ()
) -> Traffic:
    """The questions of a file or folder, less the `known` ones. Any file of questions is a log."""
    if not path.exists():
        raise InputError(f"golden.source: there is no file or folder at {path}.")
    keys, clean, traffic = settings.golden, masking(settings), Traffic()
    is_told = keys.format in FORMATS and not path.is_dir()
    formats = {path: keys.format} if is_told else _formats(path)
    spans = _spans(formats, keys.columns.question, traffic)
    seen = QuestionIndex[Asked]()
    # One record counts the questions that the golden set has already.
    of_the_set = Asked("", (), 0)
    for case in known:
        for question in {case.question, case.edited_from or case.question}:
            turns = (*case.history, Turn("user", question))
            seen.add(QuestionWords.of([Turn(t.role, clean(t.content)) for t in turns]), of_the_set)
    for asked in questions_of(spans, clean, settings.seed, traffic.skip):
        traffic.asked += asked.count
        same = seen.find(asked.wording)
        if same is None and asked.is_inferred:
            same = seen.find(asked.wording._replace(follows=()))
        if same is not None:
            same.count += asked.count
        elif most is None or len(traffic.questions) < most:
            traffic.questions.append(asked)
            seen.add(asked.wording, asked)
    if not traffic.asked:
        first = "".join(f" {row.where}: {row.reason}." for row in traffic.skipped[:1])
        raise InputError(
            f"No trace or row of {path} has a question.{first} If it stands under a name of your "
            "own, set golden.columns.question to that name. If the spans have no input, have the "
            "instrumentation record content, which GenAI's doesn't by default."
        )
    traffic.known = of_the_set.count
    traffic.questions.sort(key=lambda asked: (not asked.poor, -asked.count))
    return traffic


def _spans(formats: dict[Path, str], question: str | None, traffic: Traffic) -> Iterator[Span]:
    """`question` names a field of a span's input, or a path into it."""
    number = 0
    for path, kind in formats.items():
        log = Log(path, question) if kind == LOG else None
        rows = log.rows(traffic.skip) if log else traffic_rows(path, traffic.skip)
        read = log.spans if log else partial(spans_of, export=kind)
        first = number
        for where, row in rows:
            number += 1
            try:
                for span in read(row):
                    span.trace = span.trace or where
                    span.where, span.number = where, number
                    if question and span.kind != "model":
                        span.input = _with_question(decoded(span.input), question)
                    yield span
            except BadRowError as error:
                traffic.skip(where, str(error))
            except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
                traffic.skip(where, f"it is not a span as {kind} exports them")
        columns = {role: [name] for role, name in log.columns.items() if name} if log else {}
        left_out = [name for name in log.names if [name] not in columns.values()] if log else []
        traffic.sources.append(SourceRead(str(path), kind, number - first, columns, left_out))


def _with_question(given: object, path: str) -> object:
    if not isinstance(given, dict):
        return given
    found = given.get(path) or search(path, given) or search(f'"{path}"', given)
    return given | {"question": found} if found else given


def masking(settings: Settings) -> Callable[[str], str]:
    """Keys are masked whatever `golden.mask` says."""
    return masked if settings.golden.mask else mask_keys


def masked(text: str) -> str:
    """Without keys, e-mail addresses and phone numbers."""
    text = mask_keys(text)
    text = _EMAIL.sub("[email]", text) if "@" in text or "%40" in text else text
    return _NUMBER.sub(lambda found: "[phone]" if _is_phone(found) else found[0], text)


def _is_phone(found: re.Match[str]) -> bool:
    number, before = found[0], found.string[max(0, found.start() - 40) : found.start()]
    if "+" in number or "＋" in number:
        return True
    if _OTHER_NUMBER.fullmatch(number) or _SAYS_OTHER.search(before):
        return False
    is_long = sum(map(str.isdigit, number)) >= 9
    return bool(is_long or _SAYS_PHONE.search(before) or re.fullmatch(r"\d{3}-\d{3}[1-9]", number))
