"""`calibrate.labels`: answers with what people, or the judge, made of them."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ragci.errors import InputError
from ragci.io.files import STATE_DIR
from ragci.io.rows import TABLE_SUFFIXES, convert_row, json_rows, suffix_of, table_rows
from ragci.io.tables import column_name
from ragci.model.formats import RowFormat
from ragci.model.golden_file import as_turns
from ragci.model.trace import WIN_SCORES, Label

LABELS = RowFormat(1)
ROWS = {"label": Label}
_SCORES = ("human", "judge", "expected_score")
_TEXTS = ("id", "question", "answer", "answer_b", "reference")
_LISTS = ("context", "accepted_answers", "must_contain", "must_not_contain")
_YES_OR_NO = dict.fromkeys(("yes", "true", "right", "correct"), 1.0)
_YES_OR_NO |= dict.fromkeys(("no", "false", "wrong", "incorrect"), 0.0)
_ALIASES = {"reference_answer": "reference", "answer_a": "answer", "contexts": "context"}
_WINNERS = {winner.casefold(): score for winner, score in WIN_SCORES.items()}
_NO_LABEL = ("", "-", "–", "—", "n/a", "na", "#n/a", "nan", "null", "none")
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")


def item_fields(row: dict[str, Any]) -> dict[str, Any]:
    """Give each field of a row its standard name and type."""
    named = {column_name(str(key)): value for key, value in row.items() if value is not None}
    fields = {_ALIASES.get(key, key): value for key, value in named.items()}
    fields |= {k: str(fields[k]) for k in _TEXTS if type(fields.get(k)) in (int, float)}
    for name in fields.keys() & {*_LISTS, "history"}:
        # A spreadsheet's cell holds a list as JSON, or one text alone.
        if isinstance(cell := fields[name], str | int | float):
            fields[name] = [str(cell)]
            with suppress(msgspec.DecodeError, RecursionError):
                kind = list[dict[str, Any]] if name == "history" else list[str]
                fields[name] = msgspec.json.decode(str(cell), type=kind)
        if isinstance(listed := fields[name], list):
            fields[name] = [each for each in listed if not isinstance(each, str) or each.strip()]
    # Older files may use these two names for something else.
    if turns := as_turns(fields.pop("history", None)):
        fields["history"] = msgspec.to_builtins(turns)
    with suppress(msgspec.DecodeError, RecursionError, TypeError):
        inputs = fields.pop("inputs", None)
        fields["inputs"] = (
            inputs if type(inputs) is dict else msgspec.json.decode(inputs, type=dict)
        )
    return fields


def read_labels(
    path: Path, levels: Collection[float], pairwise: bool = False, needs_answers: bool = True
) -> list[Label]:
    """Read a label file. A `judge` score off the scale is kept, to count against the judge."""
    labels: dict[str, Label] = {}
    for where, row in _rows(path):
        fields = LABELS.read(where, row)
        for name in fields.keys() & set(_SCORES):
            fields[name] = _score(where, name, fields[name], pairwise, max(levels) == 1)
        for name in ("unanswerable", "declined"):
            if isinstance(flag := fields.get(name), str):
                fields[name] = {"yes": True, "no": False}.get(flag.casefold(), flag)
        label = convert_row(where, {"id": where} | fields, Label)
        for name, scale in (("human", levels), ("expected_score", (0, 1))):
            value = getattr(label, name)
            if value is not None and not min(scale) <= value <= max(scale):
                raise InputError(
                    f"{where}: {name} is {value:g}, but its scale runs from {min(scale):g} to "
                    f"{max(scale):g}."
                )
        for name in ("question", "answer") if needs_answers else ("question",):
            if label.judge is None and name not in fields:
                raise InputError(
                    f"{where} has no {name}, and no `judge` score in place of a call. "
                    f"It has: {', '.join(fields)}."
                )
        if label.id in labels:
            raise InputError(f"{where}: the id {label.id!r} is used twice. Give each row its own.")
        labels[label.id] = label
    if not labels:
        raise InputError(f"{path} has no rows.")
    return list(labels.values())


def _rows(path: Path) -> list[tuple[str, dict[str, Any]]]:
    if suffix_of(path) not in TABLE_SUFFIXES:
        return [(where, item_fields(row)) for where, row in json_rows(path)]
    cells = table_rows(path, [*_TEXTS, *_SCORES, *_LISTS, *_ALIASES])
    rows = [(where, item_fields(row)) for where, row in cells]
    # In a column that other rows fill, an empty cell is an empty answer or an empty retrieval.
    empty = {"answer": "", "context": []}
    blanks = {name: value for name, value in empty.items() if any(name in r for _, r in rows)}
    return [(where, blanks | row) for where, row in rows]


def _score(where: str, name: str, value: object, pairwise: bool, up_to_1: bool) -> float | None:
    text = str(value).strip().casefold()
    if text in _NO_LABEL:
        return None
    if pairwise and text in _WINNERS:
        return _WINNERS[text]
    if pairwise and name != "expected_score":
        # Elsewhere 1 and 2 often mean the first and the second answer.
        raise InputError(f"{where}: {name} is {value!r}. Write A, B or tie.")
    if up_to_1 and text in _YES_OR_NO:
        return _YES_OR_NO[text]
    percent = name == "expected_score" and text.endswith("%")
    text = text.removesuffix("%").strip() if percent else text
    if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text.replace(",", "."))):
        raise InputError(f"{where}: {name} is {value!r}, which is not a number.")
    return number / 100 if percent else number


def drawn_labels_path(metric: str) -> Path:
    """Where `judge label` writes, unless `calibrate.labels` says otherwise."""
    return STATE_DIR / "labels" / f"{metric}.jsonl"
