"""The golden file: one case a line."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import fields

from ragci.errors import InputError, did_you_mean
from ragci.io.files import suffix_of
from ragci.io.rows import (
    TABLE_SUFFIXES,
    Row,
    convert_row,
    is_json,
    json_rows,
    with_known_spelling,
    write_rows,
)
from ragci.model.case import REVIEW_NOTES, Case, Passage, Turn
from ragci.model.formats import RowFormat

GOLDEN = RowFormat(1)
"""Version 1 is also rag-ci's format."""
ROLES = {role: role for role in ("user", "assistant", "system", "tool")}
ROLES |= {"human": "user", "customer": "user", "developer": "system", "function": "tool"}
ROLES |= dict.fromkeys(("ai", "agent", "bot", "model"), "assistant")
FLAGS = dict.fromkeys(("true", "yes", "y", "1"), True)
FLAGS |= dict.fromkeys(("false", "no", "n", "0"), False)


def _is_list_of(value: Any, *types: type) -> bool:
    return isinstance(value, list | tuple) and all(type(item) in types for item in value)


def as_turns(value: Any) -> tuple[Turn, ...] | None:
    """A conversation from a list of `{role, content}`, or None where it is something else."""
    if not _is_list_of(value, dict):
        return None
    turns = []
    for turn in value:
        rest = with_known_spelling(turn, ("role", "content"))
        role, content = str(rest.pop("role", "")).strip().lower(), rest.pop("content", None)
        if role not in ROLES or type(content) not in (str, int, float):
            return None
        turns.append(Turn(ROLES[role], str(content), rest))
    return tuple(turns)


def _as_phrases(value: Any) -> list[str] | None:
    items = [value] if isinstance(value, str) else value
    is_phrases = _is_list_of(items, str, int, float)
    return [str(item) for item in items if str(item).strip()] if is_phrases else None


def _as_answers(value: Any) -> list[str] | None:
    # A list of numbers under this name is more likely the ids of answers than their text.
    return None if isinstance(value, str) or _is_list_of(value, int, float) else _as_phrases(value)


def _as_passages(value: Any) -> list[Row] | None:
    return [_values(row, _PASSAGE_FIELDS) for row in value] if _is_list_of(value, dict) else None


_SHAPES: dict[object, tuple[Callable[[Any], Any], str]] = {
    tuple[Turn, ...]: (as_turns, 'a list of {"role": "user" or "assistant", "content": "…"}'),
    tuple[str, ...]: (_as_phrases, "a list of strings"),
    dict[str, Any]: (lambda value: value if isinstance(value, dict) else None, '{"name": value}'),
    bool: (lambda value: FLAGS.get(str(value).strip().lower()), "true or false"),
    str | None: (lambda value: value if isinstance(value, str) else None, "text"),
}
"""By a field's type: a reader that gives None for a value of another shape, and the shape."""
_SHAPED = {
    field.name: _SHAPES[field.type]
    for field in fields(Case)[Case.__struct_fields__.index("extra") + 1 :]
}
"""A file may use these names for something else, so each counts only in its own shape."""
OPTIONAL_FIELDS = [name for name in _SHAPED if name not in REVIEW_NOTES]
_SHAPED["accepted_answers"] = _as_answers, "a list of strings"
_SHAPED["alternatives"] = _as_passages, 'a list of {"doc_id": "…", "text": "…"} inside a passage'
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
    others = (*TABLE_SUFFIXES, ".parquet", ".yaml", ".yml")
    if suffix_of(path) in others and not is_json(path):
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


def case_to_row(record: Case | Passage) -> Row:
    return _with_extra_beside(msgspec.to_builtins(record))


def _with_extra_beside(row: Row) -> Row:
    for name in row.keys() & ("required_passages", "alternatives", "history"):
        row[name] = [_with_extra_beside(item) for item in row[name]]
    extra, grade = row.pop("extra", {}), row.pop("grade", 1)
    row |= {name: value for name, value in extra.items() if name not in row}
    return row if grade == 1 else row | {"grade": int(grade) if grade == int(grade) else grade}


def case_from_row(where: str, row: Row) -> Case:
    values = _values(GOLDEN.read(where, row), _CASE_FIELDS)
    if "required_passages" not in values:
        _refuse_misspelling(where, values.get("extra", ()), ["required_passages"])
    elif passages := _as_passages(values["required_passages"]):
        values["required_passages"] = passages
    case = convert_row(where, values, Case)
    if not case.id.strip() or not case.question.strip():
        raise InputError(f"{where}: a case needs an id and a question.")
    for passage in (option for each in case.required_passages for option in each.options):
        if passage.is_whole_document:
            _refuse_misspelling(where, passage.extra, ["text", "char_start"])
        if problem := _problem(passage):
            raise InputError(f"{where}: {problem}.")
    return case


def _values(row: Row, known: frozenset[str]) -> Row:
    """The fields of a record. What it doesn't know, or not in that shape, goes under `extra`."""
    values, extra = {}, {}
    for name, typed in (row if row.keys() <= known else with_known_spelling(row, known)).items():
        value = _SHAPED[name][0](typed) if name in known and name in _SHAPED else typed
        if name not in known or (typed and value is None):
            extra[name] = typed
        elif name in ("id", "doc_id", "group", "reference_answer") and type(value) in (int, float):
            values[name] = str(value)
        elif value is not None:
            values[name] = value
    return values | {"extra": extra} if extra else values


def _problem(passage: Passage) -> str | None:
    start, end = passage.char_start, passage.char_end
    if passage.text is None and passage.doc_id is None:
        return "a passage needs a doc_id, its text, or both"
    if passage.text is not None and not passage.text.strip():
        return "a passage's text is blank. Leave `text` out to mean the whole document"
    if (start is None) != (end is None):
        return "a passage needs both char_start and char_end, or neither"
    if start is not None and end is not None and start >= end:
        return f"char_start ({start}) must be less than char_end ({end})"
    if not -1e6 < passage.grade < 1e6:
        return "a passage's grade must be a small number, such as 1 or 3"
    if any(other.alternatives for other in passage.alternatives):
        return "an alternative has alternatives of its own. List them all beside it"
    return None


def _refuse_misspelling(where: str, extra: Iterable[str], absent: list[str]) -> None:
    # Unknown fields are kept, but these would quietly change what the case means.
    for name in extra:
        if hint := did_you_mean(name, absent, cutoff=0.74 if len(name) < 8 else 0.64):
            raise InputError(f"{where}: ragci doesn't know the field {name!r}.{hint}")


def unused_fields(cases: Iterable[Case]) -> list[str]:
    """A warning for each field that looks like one of ragci's, but isn't read as it."""
    ids, warnings = defaultdict(list), []
    for case in cases:
        misshapen = ["alternatives" for p in case.required_passages if "alternatives" in p.extra]
        for name in dict.fromkeys([*case.extra, *misshapen]):
            ids[name].append(case.id)
    for name, users in ids.items():
        unused = f"`{name}` is not used on {len(users):,} of the cases, such as {users[0]}"
        if name in _SHAPED and name not in REVIEW_NOTES:
            warnings.append(f"{unused}: it is not {_SHAPED[name][1]}. Write it so, or rename it.")
        elif hint := did_you_mean(name, OPTIONAL_FIELDS, cutoff=0.8):
            warnings.append(f"{unused}: ragci doesn't know it.{hint}")
    return warnings
