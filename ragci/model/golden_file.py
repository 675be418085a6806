"""The golden file: one case a line."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ragci.errors import InputError, did_you_mean
from ragci.io.jsonl import convert_row, read_rows, with_known_spelling, write_rows
from ragci.model.case import Case, Passage, Turn
from ragci.model.formats import RowFormat

GOLDEN = RowFormat(1)
"""Version 1 is also rag-ci's format."""
_ROLES = {role: role for role in ("user", "assistant", "system", "tool")}
_ROLES |= {"human": "user", "customer": "user", "developer": "system", "function": "tool"}
_ROLES |= dict.fromkeys(("ai", "agent", "bot", "model"), "assistant")
_PASSAGE_FIELDS = frozenset(Passage.__struct_fields__) - {"extra"}


def as_turns(value: object) -> tuple[Turn, ...] | None:
    """A conversation from a list of `{role, content}`, or None where it is something else."""
    if not isinstance(value, list | tuple) or not all(isinstance(turn, dict) for turn in value):
        return None
    turns = []
    for turn in value:
        turn = with_known_spelling(turn, Turn.__struct_fields__)
        role, content = _ROLES.get(str(turn.get("role")).strip().lower()), turn.get("content")
        if role is None or type(content) not in (str, int, float):
            return None
        turns.append(Turn(role, str(content)))
    return tuple(turns)


def _as_phrases(value: object) -> tuple[str, ...] | None:
    listed = [value] if isinstance(value, str) else value
    if isinstance(listed, list | tuple) and all(type(each) in (str, int, float) for each in listed):
        return tuple(str(each) for each in listed if str(each).strip())
    return None


def _as_answers(value: Any) -> tuple[str, ...] | None:
    # These change scores that a baseline may have, so a flag or a list of ids is not taken.
    has_text = isinstance(value, list | tuple) and any(isinstance(each, str) for each in value)
    return _as_phrases(value) if has_text else None


_ADDED_FIELDS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "history": (as_turns, 'a list of {"role": "user" or "assistant", "content": "…"}'),
    "inputs": (lambda value: value if isinstance(value, dict) else None, '{"name": value}'),
    "accepted_answers": (_as_answers, "a list of strings"),
    "must_contain": (_as_phrases, "a list of strings"),
    "must_not_contain": (_as_phrases, "a list of strings"),
}
"""Older files may use these names for something else, so each counts only in its own shape."""
_CASE_FIELDS = frozenset(Case.__struct_fields__) - {"extra", *_ADDED_FIELDS}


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
    first_seen: dict[str, str] = {}
    for where, row in read_rows(path):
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
    row: dict[str, Any] = msgspec.to_builtins(case)
    passages = row.get("required_passages", ())
    for passage in passages:
        if (grade := passage.pop("grade", 1)) != 1:
            passage["grade"] = int(grade) if grade == int(grade) else grade
    for name, key in _added_keys(case.extra).items():
        # What was typed is written back, unless the field has been given another value since.
        if (_ADDED_FIELDS[name][0](case.extra[key]) or None) == (getattr(case, name) or None):
            row.pop(name, None)
        else:
            del row["extra"][key]
    for part in (row, *passages):
        part.update(part.pop("extra", {}))
    if passages:
        row["required_passages"] = list(passages)
    return row


def case_from_row(where: str, row: dict[str, Any]) -> Case:
    fields = _split_extra(GOLDEN.read(where, row), _CASE_FIELDS)
    passages = fields.get("required_passages")
    if isinstance(passages, list):
        fields["required_passages"] = [
            _split_extra(passage, _PASSAGE_FIELDS) if isinstance(passage, dict) else passage
            for passage in passages
        ]
    for name, key in _added_keys(fields.get("extra", {})).items():
        if value := _ADDED_FIELDS[name][0](fields["extra"][key]):
            fields[name] = value
    case = convert_row(where, fields, Case)
    if not case.id.strip() or not case.question.strip():
        raise InputError(f"{where}: a case needs an id and a question.")
    if passages is None:
        _refuse_misspelling(where, case.extra, ["required_passages"])
    for passage in case.required_passages:
        _check_passage(where, passage)
    return case


def unused_fields(cases: Iterable[Case]) -> list[str]:
    """A warning for each field that has one of ragci's names, but not its shape."""
    ids: dict[str, list[str]] = {}
    for case in cases:
        for name, key in _added_keys(case.extra).items():
            if case.extra[key] and _ADDED_FIELDS[name][0](case.extra[key]) is None:
                ids.setdefault(name, []).append(case.id)
    return [
        f"`{name}` is not used on {len(own):,} of the cases, such as {own[0]}: "
        f"it is not {_ADDED_FIELDS[name][1]}. Write it so, or give the field another name."
        for name, own in ids.items()
    ]


def _added_keys(extra: dict[str, Any]) -> dict[str, str]:
    """How each of the added fields is spelt here."""
    if not extra:
        return {}
    spelt = with_known_spelling({key: key for key in extra}, _ADDED_FIELDS)
    return {name: key for name, key in spelt.items() if name in _ADDED_FIELDS}


def _split_extra(row: dict[str, Any], known: frozenset[str]) -> dict[str, Any]:
    if not known.issuperset(row):
        row = with_known_spelling(row, known)
    fields = {key: value for key, value in row.items() if key in known and value is not None}
    for name in ("id", "doc_id", "group", "reference_answer"):
        if type(fields.get(name)) in (int, float):
            fields[name] = str(fields[name])
    if len(fields) < len(row):
        fields["extra"] = {key: value for key, value in row.items() if key not in known}
    return fields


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


def _refuse_misspelling(where: str, extra: Iterable[str], absent: list[str]) -> None:
    # Unknown fields are kept, but these would quietly change what the case means.
    for name in extra:
        if hint := did_you_mean(name, absent, cutoff=0.74 if len(name) < 8 else 0.64):
            raise InputError(f"{where}: ragci doesn't know the field {name!r}.{hint}")
