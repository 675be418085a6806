"""`calibrate.labels`: answers with what people, or the judge, made of them."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ragci.errors import InputError
from ragci.io.files import STATE_DIR, suffix_of
from ragci.io.rows import TABLE_SUFFIXES, convert_row, rows
from ragci.io.tables import column_name
from ragci.model.formats import RowFormat
from ragci.model.golden_file import as_turns
from ragci.model.trace import WIN_SCORES, Label

LABELS = RowFormat(1)
ROWS = {"label": Label}
_SCORES = ("human", "judge", "expected_score")
_TEXTS = ("id", "question", "answer", "answer_b", "reference")
_LISTS = ("context", "accepted_answers", "must_contain", "must_not_contain")
_ALIASES = {"reference_answer": "reference", "answer_a": "answer", "contexts": "context"}
_YES_OR_NO = dict.fromkeys(("yes", "true", "right", "correct"), True)
_YES_OR_NO |= dict.fromkeys(("no", "false", "wrong", "incorrect"), False)
_WINNERS = {winner.casefold(): score for winner, score in WIN_SCORES.items()}
_NO_LABEL = ("", "-", "–", "—", "n/a", "na", "#n/a", "nan", "null", "none")
_NUMBER = re.compile(r"[+-]?([0-9]{1,15}([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,2})?")


def item_fields(row: dict[str, Any]) -> dict[str, Any]:
    """Give each field of a row its standard name and type."""
    named = {column_name(str(key)): value for key, value in row.items() if value is not None}
    fields = {_ALIASES.get(key, key): value for key, value in named.items()}
    return {name: _typed(name, value) for name, value in fields.items()}


def _typed(name: str, value: Any) -> Any:
    """A spreadsheet's cell holds a list or an object as JSON, or one text alone."""
    if name in ("history", "inputs"):
        with suppress(msgspec.DecodeError, RecursionError, TypeError):
            value = msgspec.json.decode(value)
        # A file may use these two names for something else.
        if name == "history":
            return msgspec.to_builtins(as_turns(value) or [])
        return value if isinstance(value, dict) else {}
    if name in _LISTS and isinstance(value, str | int | float):
        try:
            value = msgspec.json.decode(str(value), type=list[str])
        except (msgspec.DecodeError, RecursionError):
            value = [str(value)]
    if name in _LISTS and isinstance(value, list):
        return [each for each in value if str(each).strip()]
    if name in ("unanswerable", "declined"):
        return _YES_OR_NO.get(str(value).casefold(), value)
    return str(value) if name in _TEXTS and type(value) in (int, float) else value


def read_labels(
    path: Path, levels: Collection[float], pairwise: bool = False, needs_answers: bool = True
) -> list[Label]:
    """Read a label file. A `judge` score off the scale is kept, to count against the judge."""
    known = *_TEXTS, *_SCORES, *_LISTS, *_ALIASES
    read = [(where, LABELS.read(where, item_fields(row))) for where, row in rows(path, known)]
    # In a column that other rows fill, an empty cell is an empty answer or an empty retrieval.
    empty = {"answer": "", "context": []} if suffix_of(path) in TABLE_SUFFIXES else {}
    blanks = {name: value for name, value in empty.items() if any(name in row for _, row in read)}
    labels: dict[str, Label] = {}
    for where, row in read:
        fields = {"id": where} | blanks | row
        for name in fields.keys() & set(_SCORES):
            fields[name] = _score(f"{where}: {name}", name, fields[name], levels, pairwise)
        label = convert_row(where, fields, Label)
        for name in ("question", "answer") if needs_answers else ("question",):
            if label.judge is None and name not in fields:
                raise InputError(
                    f"{where} has no {name}, and no `judge` score in place of a call. "
                    f"It has: {', '.join(row)}."
                )
        if label.id in labels:
            raise InputError(f"{where}: the id {label.id!r} is used twice. Give each row its own.")
        labels[label.id] = label
    if not labels:
        raise InputError(f"{path} has no rows.")
    return list(labels.values())


def _score(
    where: str, name: str, value: object, levels: Collection[float], pairwise: bool
) -> float | None:
    text, is_expected = str(value).strip().casefold(), name == "expected_score"
    if text in _NO_LABEL:
        return None
    if pairwise and text in _WINNERS:
        return _WINNERS[text]
    if pairwise and not is_expected:
        # Elsewhere 1 and 2 often mean the first and the second answer.
        raise InputError(f"{where} is {value!r}. Write A, B or tie.")
    if max(levels) == 1 and text in _YES_OR_NO:
        return float(_YES_OR_NO[text])
    digits = text.removesuffix("%").strip() if is_expected else text
    if not _NUMBER.fullmatch(digits):
        raise InputError(f"{where} is {value!r}, which is not a number.")
    number = float(digits.replace(",", ".")) / (1 if digits == text else 100)
    low, high = (0, 1) if is_expected else (min(levels), max(levels))
    if name != "judge" and not low <= number <= high:
        raise InputError(f"{where} is {number:g}, but its scale runs from {low:g} to {high:g}.")
    return number


def drawn_labels_path(metric: str) -> Path:
    """Where `judge label` writes, unless `calibrate.labels` says otherwise."""
    return STATE_DIR / "labels" / f"{metric}.jsonl"
