"""Samples the questions of trace exports into candidates for review."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.errors import InputError
from ragci.golden.anchoring import anchor
from ragci.golden.production.duplicates import QuestionIndex, QuestionWords
from ragci.golden.production.exchanges import Asked, Exchange, Exchanges
from ragci.golden.production.masking import masked
from ragci.golden.production.payloads import decoded
from ragci.golden.production.spans import READERS, ROWS_AT, format_of
from ragci.golden.records import EDITED_FROM, Candidate, ImportResult, Remark, Skipped, SourceRead
from ragci.golden.store import GoldenStore
from ragci.golden.suggested import Suggested, with_suggestions
from ragci.io.corpus import file_names
from ragci.io.rows import rows as file_rows
from ragci.io.rows import suffix_of
from ragci.model.case import Case, Passage, Turn
from ragci.model.protocols import Corpus
from ragci.record import fingerprint
from ragci.text.wording import count

_EXPORTS = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".log", ".otlp", "")
_ROWS_TO_TELL, _MOST_LISTED = 20, 1000
_PERSONAL = "These are your users' words, and may be personal. {} Read them before you commit them."
_MASKED = "E-mail addresses and phone numbers are masked, but names and other details are not."


def trace_files(path: Path, kind: str) -> dict[Path, str]:
    """The format of the file, or of each file of the folder, that is an export of traces."""
    if kind not in ("auto", *READERS) or not path.exists():
        return {}
    if not path.is_dir() and kind != "auto":
        return {path: kind}
    files = [path / name for name in file_names(path)] if path.is_dir() else [path]
    return {file: own for file in files if suffix_of(file) in _EXPORTS and (own := _format(file))}


def _format(path: Path) -> str | None:
    with suppress(InputError):
        rows = islice(
            file_rows(path, str.isidentifier, ROWS_AT, lambda where, why: None), _ROWS_TO_TELL
        )
        return next(filter(None, (format_of(row) for _, row in rows)), None)
    return None


@dataclass
class _Sampled:
    exchange: Exchange
    times: int
    is_poor: bool


def import_traces(
    files: dict[Path, str],
    store: GoldenStore,
    corpus: Corpus | None,
    settings: Settings,
    save: bool,
) -> ImportResult:
    """The questions wait for review. With `golden.accept_all` they join the set, with no labels."""
    keys, skipped = settings.golden, _SkippedRows()
    clean: Callable[[str], str] = masked if keys.mask else str
    with closing(Exchanges(_picker(keys.columns.question), clean, settings.seed)) as exchanges:
        sources = [_read(path, kind, exchanges, skipped) for path, kind in files.items()]
        questions = exchanges.questions(lambda where: skipped.add(where, "it has no question"))
        known = store.read().known.values()
        sample, present, left = _sample(questions, known, keys.count, clean)
    if not sample and not present:
        raise InputError(_no_question(files, skipped.listed))
    cases = _cases(sample, corpus, clean)
    with store.editing(save) as golden:
        cases = [case for case in cases if case.id not in golden.known]
        for case in cases:
            golden.candidates[case.id] = Candidate(case)
            if keys.accept_all:
                golden.accept(case)
    notes = [_PERSONAL.format(_MASKED if keys.mask else "Nothing is masked.")]
    if skipped.total > len(skipped.listed):
        notes.append(
            f"{skipped.total:,} were skipped in all; the first {_MOST_LISTED:,} are listed."
        )
    if keys.accept_all and cases:
        notes.append(
            "They have no labels: `ragci diff` compares their results, and they never gate."
        )
    asked = sum(own.times for own in sample)
    return ImportResult(
        sources=sources,
        rows=asked + present + left + skipped.total,
        added=len(cases) * keys.accept_all,
        present=present,
        to_review=len(cases) * (not keys.accept_all),
        duplicates=asked - len(cases),
        not_sampled=left,
        skipped=skipped.listed,
        questions=len(golden.cases),
        passages={},
        remarks=[Remark(_id(own), "sampled", _history_of(own)) for own in sample],
        renamed={},
        notes=notes,
    )


class _SkippedRows:
    def __init__(self) -> None:
        self.listed: list[Skipped] = []
        self.total = 0

    def add(self, where: str, reason: str) -> None:
        self.total += 1
        if self.total <= _MOST_LISTED:
            self.listed.append(Skipped(where, reason))


def _picker(path: str | None) -> Callable[[Any], Any]:
    """`golden.columns.question`, as a field of a span's input or a path into it."""
    if path is None:
        return lambda value: value
    import jmespath

    try:
        expression = jmespath.compile(path if set(path) & set('.["') else f'"{path}"')
    except jmespath.exceptions.JMESPathError as error:
        raise InputError(f"golden.columns.question: {path!r} is not a JMESPath.") from error

    def pick(value: Any) -> Any:
        found = expression.search(value := decoded(value))
        return value | {"question": found} if found and isinstance(value, dict) else value

    return pick


def _read(path: Path, kind: str, exchanges: Exchanges, skipped: _SkippedRows) -> SourceRead:
    rows = 0
    for where, row in file_rows(path, str.isidentifier, ROWS_AT, skipped.add):
        rows += 1
        try:
            for span in READERS[kind](row):
                exchanges.add(where, span)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            skipped.add(where, f"it is not a span as {kind} exports them")
    return SourceRead(str(path), kind, rows)


def _no_question(files: Iterable[Path], skipped: Sequence[Skipped]) -> str:
    first = "".join(f" {row.where}: {row.reason}." for row in skipped[:1])
    return (
        f"No trace of {next(iter(files))} has a question.{first} If the spans' input holds it "
        "under a name of your own, set golden.columns.question to that name. If they have no "
        "input, have the instrumentation record content, which GenAI's doesn't by default."
    )


def _sample(
    questions: Iterable[Asked], known: Iterable[Case], most: int, clean: Callable[[str], str]
) -> tuple[list[_Sampled], int, int]:
    """The sample; and how many traces ask what the set has, and how many something else."""
    seen, of_the_set = QuestionIndex[_Sampled](), _Sampled(Exchange(), 0, False)
    for case in known:
        for question in {case.question, str(case.extra.get(EDITED_FROM, case.question))}:
            turns = [
                Turn(t.role, clean(t.content)) for t in (*case.history, Turn("user", question))
            ]
            seen.add(QuestionWords.of(turns), of_the_set)
    sample: list[_Sampled] = []
    left = 0
    for asked in questions:
        same = seen.find(wording := QuestionWords.of(asked.exchange.turns))
        if same is None and asked.is_inferred:
            same = seen.find(wording._replace(follows=()))
        if same is not None:
            same.times += asked.times
        elif len(sample) < most:
            sample.append(_Sampled(asked.exchange, asked.times, asked.is_poor))
            seen.add(wording, sample[-1])
        else:
            left += asked.times
    return sorted(sample, key=lambda own: (not own.is_poor, -own.times)), of_the_set.times, left


def _id(own: _Sampled) -> str:
    return f"p-{fingerprint(*QuestionWords.of(own.exchange.turns))[:12]}"


def _history_of(own: _Sampled) -> str:
    return f"asked {count(own.times, 'time')}" + ", rated poorly" * own.is_poor


def _cases(
    sample: Sequence[_Sampled], corpus: Corpus | None, clean: Callable[[str], str]
) -> list[Case]:
    retrieved = [Case("", "", own.exchange.chunks) for own in sample]
    cases = []
    for own, anchored in zip(sample, anchor(retrieved, corpus, fresh=True).cases, strict=True):
        passages = []
        for at, chunk in enumerate(own.exchange.chunks):
            if (placed := anchored.placed.get(at)) and placed.how != "unplaced":
                # Its text is now the corpus's own, and so no user's.
                passages.append(replace(placed.passage, extra={}))
            elif chunk.text or corpus is None:
                passages.append(Passage(chunk.doc_id, text=chunk.text and clean(chunk.text)))
        *history, question = own.exchange.turns
        origin = {"origin": "production", "asked": own.times, "trace": own.exchange.trace}
        origin |= {"rated": "poorly"} if own.is_poor else {}
        case = Case(_id(own), question.content, history=tuple(history), provenance=origin)
        note = f"From production: {_history_of(own)}. What it retrieved and answered may be wrong."
        offer = Suggested(tuple(passages), own.exchange.answer or None, note)
        cases.append(with_suggestions(case, offer))
    return cases
