"""The golden file: one case a line."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import fields

from ragci.errors import InputError, did_you_mean
from ragci.io.rows import (
    TABLE_SUFFIXES,
    convert_row,
    is_json,
    json_rows,
    suffix_of,
    with_known_spelling,
    write_rows,
)
from ragci.model.case import Case, Passage, Turn
from ragci.model.formats import RowFormat

GOLDEN = RowFormat(1)
"""Version 1 is also rag-ci's format."""
ROLES = {role: role for role in ("user", "assistant", "system", "tool")}
ROLES |= {"human": "user", "customer": "user", "developer": "system", "function": "tool"}
ROLES |= dict.fromkeys(("ai", "agent", "bot", "model"), "assistant")
_FLAGS = dict.fromkeys(("true", "yes", "y", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "0"), False)


def as_turns(value: object) -> tuple[Turn, ...] | None:
    """A conversation from a list of `{role, content}`, or None where it is something else."""
    if not isinstance(value, list | tuple) or not all(isinstance(turn, dict) for turn in value):
        return None
    turns = []
    for turn in value:
        rest = with_known_spelling(turn, ("role", "content"))
        role, content = str(rest.pop("role", "")).strip().lower(), rest.pop("content", None)
        if role not in ROLES or type(content) not in (str, int, float):
            return None
        turns.append(Turn(ROLES[role], str(content), rest))
    return tuple(turns)


def _as_phrases(value: object) -> tuple[str, ...] | None:
    listed = [value] if isinstance(value, str) else value
    if isinstance(listed, list | tuple) and all(type(each) in (str, int, float) for each in listed):
        return tuple(str(each) for each in listed if str(each).strip())
    return None


def _as_answers(value: object) -> tuple[str, ...] | None:
    # A list of numbers under this name is more likely the ids of answers than their text.
    if isinstance(value, list | tuple) and any(isinstance(each, str) for each in value):
        return _as_phrases(value)
    return None


class _Shape(NamedTuple):
    read: Callable[[Any], Any]
    """Gives None for a value of another shape."""
    name: str


_SHAPES: dict[object, _Shape] = {
    tuple[Turn, ...]: _Shape(as_turns, 'a list of {"role": "user" or "assistant", "content": "…"}'),
    tuple[str, ...]: _Shape(_as_phrases, "a list of strings"),
    dict[str, Any]: _Shape(lambda v: v if isinstance(v, dict) else None, '{"name": value}'),
    bool: _Shape(lambda value: _FLAGS.get(str(value).strip().lower()), "true or false"),
}
_CORE_FIELDS = Case.__struct_fields__[: Case.__struct_fields__.index("extra")]
OPTIONAL_FIELDS = {
    field.name: _SHAPES[field.type] for field in fields(Case)[len(_CORE_FIELDS) + 1 :]
} | {"accepted_answers": _Shape(_as_answers, "a list of strings")}
"""A file may use these names for something else, so each counts only in its own shape."""
_CASE_FIELDS = frozenset(Case.__struct_fields__) - {"extra"}
_PASSAGE_FIELDS = frozenset(Passage.__struct_fields__) - {"extra"}


def read_golden(path: Path) -> list[Case]:
    """The cases of a set that is about to be run, so it must exist and hold some."""
    if not path.exists():
        raise InputError(
            f"There is no golden set at {path}. Set golden.path, "
            "or make one with `ragci init` or `ragci golden import`."
        )
    if cases := list(read_cases(path)):
        return cases
    raise InputError(f"{path} holds no questions. Add some with `ragci golden import`.")


def read_cases(path: Path) -> Iterator[Case]:
    if suffix_of(path) in (*TABLE_SUFFIXES, ".parquet", ".yaml", ".yml") and not is_json(path):
        raise InputError(
            f"golden.path: {path} is not JSONL. Leave golden.path out, and make the set with "
            f"`ragci golden import golden.source={shlex.quote(str(path))}`."
        )
    first_seen: dict[str, str] = {}
    for where, row in json_rows(path):
        case = case_from_row(where, row)
        if first_seen.setdefault(case.id, where) != where:
            raise InputError(
                f"{where}: the id {case.id!r} is already used at {first_seen[case.id]}. "
                "Give each case its own."
            )
        yield case


def write_golden(path: Path, cases: Iterable[Case]) -> None:
    write_rows(path, map(case_to_row, cases))


def case_to_row(case: Case) -> dict[str, Any]:
    row = _with_extra_beside(msgspec.to_builtins(case))
    if case.required_passages:
        row["required_passages"] = [passage_to_row(each) for each in case.required_passages]
    if case.history:
        row["history"] = [_with_extra_beside(turn) for turn in row["history"]]
    return row


def passage_to_row(passage: Passage) -> dict[str, Any]:
    row = _with_extra_beside(msgspec.to_builtins(passage))
    if (grade := row.pop("grade", 1)) != 1:
        row["grade"] = int(grade) if grade == int(grade) else grade
    if passage.alternatives:
        row["alternatives"] = [passage_to_row(each) for each in passage.alternatives]
    return row


def _with_extra_beside(row: dict[str, Any]) -> dict[str, Any]:
    extra = row.pop("extra", {})
    return row | {name: value for name, value in extra.items() if name not in row}


def case_from_row(where: str, row: dict[str, Any]) -> Case:
    values = _split_extra(GOLDEN.read(where, row), _CASE_FIELDS)
    passages = values.get("required_passages")
    if isinstance(passages, list):
        values["required_passages"] = [_passage_values(passage) for passage in passages]
    for name in OPTIONAL_FIELDS.keys() & values.keys():
        typed = values.pop(name)
        if (value := OPTIONAL_FIELDS[name].read(typed)) is not None:
            values[name] = value
        elif typed:
            values.setdefault("extra", {})[name] = typed
    case = convert_row(where, values, Case)
    if not case.id.strip() or not case.question.strip():
        raise InputError(f"{where}: a case needs an id and a question.")
    if passages is None:
        _refuse_misspelling(where, case.extra, ["required_passages"])
    for passage in case.required_passages:
        _check_passage(where, passage)
    return case


def _passage_values(row: object) -> object:
    if not isinstance(row, dict):
        return row
    values = _split_extra(row, _PASSAGE_FIELDS)
    if alternatives := values.pop("alternatives", None):
        if isinstance(alternatives, list) and all(isinstance(each, dict) for each in alternatives):
            values["alternatives"] = [_passage_values(each) for each in alternatives]
        else:
            values.setdefault("extra", {})["alternatives"] = alternatives
    return values


def unused_fields(cases: Iterable[Case]) -> list[str]:
    """A warning for each field that looks like one of ragci's, but isn't read as it."""
    ids: defaultdict[str, list[str]] = defaultdict(list)
    for case in cases:
        for name in case.extra:
            ids[name].append(case.id)
        if any("alternatives" in passage.extra for passage in case.required_passages):
            ids["alternatives"].append(case.id)
    return [
        f"`{name}` is not used on {len(users):,} of the cases, such as {users[0]}: {reason}"
        for name, users in ids.items()
        if (reason := _why_unused(name))
    ]


def _why_unused(name: str) -> str | None:
    if name == "alternatives":
        return 'it belongs in a passage, as a list of {"doc_id": "…", "text": "…"}.'
    if shape := OPTIONAL_FIELDS.get(name):
        return f"it is not {shape.name}. Write it so, or give the field another name."
    if hint := did_you_mean(name, list(OPTIONAL_FIELDS), cutoff=0.8):
        return f"ragci doesn't know it.{hint}"
    return None


def _split_extra(row: dict[str, Any], known: frozenset[str]) -> dict[str, Any]:
    if not known.issuperset(row):
        row = with_known_spelling(row, known)
    values = {key: value for key, value in row.items() if key in known and value is not None}
    for name in ("id", "doc_id", "group", "reference_answer"):
        if type(values.get(name)) in (int, float):
            values[name] = str(values[name])
    if len(values) < len(row):
        values["extra"] = {key: value for key, value in row.items() if key not in known}
    return values


def _check_passage(where: str, passage: Passage) -> None:
    start, end = passage.char_start, passage.char_end
    if passage.is_whole_document:
        _refuse_misspelling(where, passage.extra, ["text", "char_start"])
    if passage.text is None and passage.doc_id is None:
        raise InputError(f"{where}: a passage needs a doc_id, its text, or both.")
    if passage.text is not None and not passage.text.strip():
        raise InputError(
            f"{where}: a passage's text is blank. Leave `text` out to mean the whole document."
        )
    if (start is None) != (end is None):
        raise InputError(f"{where}: a passage needs both char_start and char_end, or neither.")
    if start is not None and end is not None and start >= end:
        raise InputError(f"{where}: char_start ({start}) must be less than char_end ({end}).")
    if not -1e6 < passage.grade < 1e6:
        raise InputError(f"{where}: a passage's grade must be a small number, such as 1 or 3.")
    for alternative in passage.alternatives:
        if alternative.alternatives:
            raise InputError(
                f"{where}: an alternative has alternatives of its own. List them all beside it."
            )
        _check_passage(where, alternative)


def _refuse_misspelling(where: str, extra: Iterable[str], absent: list[str]) -> None:
    # Unknown fields are kept, but these would quietly change what the case means.
    for name in extra:
        if hint := did_you_mean(name, absent, cutoff=0.74 if len(name) < 8 else 0.64):
            raise InputError(f"{where}: ragci doesn't know the field {name!r}.{hint}")
