"""Finds the rows in any JSON, and the fields in any row."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from ragci.errors import InputError
from ragci.golden.sources import cells, roles
from ragci.golden.sources.cells import is_conversation, is_question, parsed
from ragci.golden.sources.roles import is_named, role_of
from ragci.io.rows import Row, read_lines
from ragci.io.tables import FENCE, column_name

Rows: TypeAlias = list[tuple[str, Row]]
"""(`file:line`, row) pairs."""
_DEEPEST = 8
_JSON_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/nrt])*"'
_BULLET = re.compile(r"\A(?:[-*•]|\d{1,4}[.)])\s+")
_TURNS = "turns|conversation|dialog|dialogue|exchanges"
_NOT_ASKED = f".*history|{roles.OUTPUT}"
"""Messages under such a name don't end with the question."""


def question_lines(
    path: Path, as_row: Callable[[str], Row] = lambda line: {"question": line}
) -> Rows:
    """The rows of a text file with one question a line; none if it is anything else."""
    lines = list(read_lines(path))
    fences = [at for at, (_, line) in enumerate(lines) if FENCE.fullmatch(line)]
    # What a model says around its list stands outside the fence.
    if len(fences) > 1:
        lines = lines[fences[0] : fences[-1]]
    lines = [(at, line) for at, line in lines if not FENCE.fullmatch(line) and line[:2] != "# "]
    rows = [(where, as_row(_BULLET.sub("", line))) for where, line in lines]
    is_asked = [is_question(row["question"]) or len(row) > 1 for _, row in rows]
    if rows and not is_asked[0]:
        first_cells = re.split(r"[,;|\t]", lines[0][1])[:20]
        if any(map(roles.is_heading, first_cells)):
            return []
    is_tabbed = 2 * sum(is_asked) <= len(rows) and any("\t" in line for _, line in lines)
    return [] if is_tabbed else rows


def rows_in(where: str, value: object, names_question: Callable[[str], bool]) -> Rows:
    """The rows of a list, of columns, or of objects by id, however deep they lie.

    Rows that stand inside another object also get that object's plain fields.
    """

    def asks(value: object) -> bool:
        """Whether there is a question anywhere in it."""
        if isinstance(value, dict):
            return any(
                (names_question(key) and part) or _is_chat(key, part) or asks(_renamed(key, part))
                for key, part in value.items()
            )
        return isinstance(value, list) and any(map(asks, value))

    def parts(value: Row) -> Row:
        """The fields that hold rows; none if the object is itself one."""
        asked = [k for k, v in value.items() if isinstance(v, str) or is_conversation(v)]
        asked = list(filter(names_question, asked))
        if any(is_named(key, "question|query|(?:user)?input") for key in asked):
            return {}
        inner = {key: _renamed(key, part) for key, part in value.items()}
        inner = {k: v for k, v in inner.items() if asks(v) and not is_named(k, ".*history")}
        # A reply has messages too, but beside a request it is no row.
        inner = {k: v for k, v in inner.items() if not is_named(k, roles.REPLY)} or inner
        by_id = len(inner) == len(value) > 1 and not any(is_named(k, roles.WRAPPER) for k in inner)
        # A prompt beside several rows is their template, and beside one it is the question.
        if asked and not any(isinstance(v, list) and len(v) > 1 for v in inner.values()):
            return {}
        return inner if by_id or any(map(holds_rows, inner.values())) else {}

    def holds_rows(part: Row | list[Any]) -> bool:
        if isinstance(part, list):
            return not is_conversation(part)
        return bool(parts(part) or _table(where, part, names_question))

    def walk(where: str, value: object, shared: Row) -> Iterator[tuple[str, Row]]:
        if isinstance(value, list):
            for number, item in enumerate(value, 1):
                yield from walk(f"{where}:item {number}", _as_row(item), shared)
        elif not isinstance(value, dict):
            yield where, shared | {"question": value if isinstance(value, str) else None}
        elif inner := parts(value):
            shared = shared | _inherited(value)
            for key, part in inner.items():
                at, inherited = where, dict(shared)
                if len(inner) > 1:
                    at = f"{where}:{key}"
                    inherited["section" if holds_rows(part) else "id"] = key
                if is_named(key, _TURNS):
                    inherited["conversation_id"] = at
                yield from walk(at, part, inherited)
        elif table := _table(where, value, names_question):
            yield from walk(where, table, shared)
        else:
            yield where, shared | value

    if isinstance(value, dict) and "prompts" in value:
        # Beside test cases, prompts are the templates that they fill in.
        rest = {key: part for key, part in value.items() if key != "prompts"}
        value = rest if "tests" in rest or parts(rest) else value
    if isinstance(value, dict) and value and all(map(is_question, value)):
        value = [_answered(question, answer) for question, answer in value.items()]
    elif isinstance(value, dict) and not asks(value):
        # The longest list of objects is likely the rows, whose fields a message can then name.
        lists = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        value = max(lists, key=len) if lists else _table(where, value, lambda _: True) or value
    return list(walk(where, value, {}))


def _as_row(item: object) -> object:
    """A list in a row's place may be a conversation, more rows, or a question and its answer."""
    if is_conversation(item):
        return {"messages": item}
    if not isinstance(item, list) or cells.objects_in(item):
        return item
    # The cells of any other row with no names are not a question each.
    return _answered(*item) if len(item) == 2 and is_question(item[0]) else {}


def _answered(question: str, answer: object) -> Row:
    return {"question": question} | (answer if isinstance(answer, dict) else {"answer": answer})


def _is_chat(name: str, value: object) -> bool:
    """Whether it holds messages that end with the question, whatever it is called."""
    return is_conversation(parsed(value)) and not is_named(name, _NOT_ASKED)


def _renamed(key: str, items: Any) -> Any:
    """The rows of `"questions": [{"text": …}]` and `"turns": [{"user": …}]`, with usual names."""
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return items
    if is_conversation(items) or any(role_of(k) == "question" for item in items[:1] for k in item):
        return items
    if is_named(key, _TURNS):
        names = {"user": "question", "assistant": "answer"}
    elif role_of(key) == "question" and key.lower().endswith("s"):
        names = {"text": "question"}
    else:
        return items
    return [{names.get(k, k): v for k, v in item.items()} for item in items]


def _inherited(value: Row) -> Row:
    """The fields that describe the rows inside. A file's own id, name or version does not."""

    def is_inherited(key: str, field: object) -> bool:
        role = role_of(key)
        if isinstance(field, dict | list):
            # A list of documents, or of objects, is the whole corpus.
            is_text = isinstance(field, list) and all(isinstance(item, str) for item in field)
            return is_text and (role == "quote" or (role == "document" and len(field) == 1))
        is_about_file = is_named(key, f"name|description|.*version|{roles.BOOKKEEPING}")
        return role in ("quote", "document", "page", "conversation") or not (role or is_about_file)

    return {key: field for key, field in value.items() if is_inherited(key, field)}


def _table(where: str, value: Row, names_question: Callable[[str], bool]) -> list[Row]:
    """The rows of an object that holds a table column by column, as pandas and ragas write it."""
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        names = list(map(str, value["columns"]))
        rows = [row for row in value["data"] if isinstance(row, list)]
        return [dict(zip(names, row, strict=False)) for row in rows]
    asked = [value[key] for key in value if names_question(key)]
    if not asked or any(isinstance(each, str) for each in asked):
        return []
    questions = asked[0]
    if isinstance(questions, dict):
        # pandas writes each column as an object, by the rows' numbers.
        is_frame = all(isinstance(c, dict) and c.keys() & questions.keys() for c in value.values())
        if not is_frame or any(role_of(key) or key == "text" for key in questions):
            return []
        return [{key: value[key].get(at) for key in value} for at in questions]
    if not isinstance(questions, list) or any(isinstance(q, dict | list) for q in questions):
        return []
    columns = {key: column for key, column in value.items() if isinstance(column, list)}
    for key, column in columns.items():
        if questions and len(column) != len(questions) and role_of(key):
            raise InputError(
                f"{where}: {key} has {len(column):,} items for {len(questions):,} questions, so "
                "they can't be paired. Give it one for each question."
            )
    columns = {key: column for key, column in columns.items() if len(column) == len(questions)}
    shared = _inherited(value)
    return [shared | row for row in cells.transposed(columns)]


def fields_of(row: Row) -> Row:
    """The row's values by path, such as `inputs.question`, with tools' own encodings undone."""
    fields = dict(_flattened(row, "", 0))
    return fields | _assertions(fields) | _keyed_sentences(fields) | _last_turn(fields)


def _flattened(row: Row, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        name, inner = column_name(key), parsed(value)
        name = name if name.startswith("_expected") else name.lstrip("_")
        if name in ("input", "expectedoutput") and re.fullmatch(_JSON_STRING, str(value)):
            # Langfuse writes each cell as JSON, even a plain text.
            value = json.loads(value)
        if isinstance(inner, dict) and depth < _DEEPEST and _holds_fields(name, inner):
            yield from _flattened(inner, f"{prefix}{name}.", depth + 1)
        elif name and value not in (None, "", [], {}):
            yield prefix + name, value


def _holds_fields(name: str, inner: Row, depth: int = 0) -> bool:
    """Whether an object's fields are the row's. Otherwise the object is one value."""
    if is_named(name, roles.WRAPPER):
        return True
    if not is_named(name, _NOT_ASKED) and any(map(_is_chat, inner, inner.values())):
        return True
    held = set(map(role_of, inner)) - {None, "id"}
    if role := role_of(name):
        return role in ("question", "answer") and bool(held)
    if is_named(name, roles.OUTPUT) or depth > 2:
        return False
    below = (_holds_fields("", v, depth + 1) for v in inner.values() if isinstance(v, dict))
    # An object with only a quote, a document or a page describes one passage.
    of_row = held & {"answer", "must_contain", "must_not_contain"}
    return "question" in held or bool(of_row and not depth) or any(below)


def _last_turn(fields: Row) -> Row:
    """A conversation in the question's place: its last user turn, and what stands around it."""
    named = [path for path in fields if role_of(path) == "question"]
    asked = named or [path for path in fields if _is_chat(path, fields[path])]
    if not asked or not all(is_conversation(parsed(fields[path])) for path in asked):
        return {}
    turns = cells.turns_of(fields[asked[0]])
    last = max((at for at, turn in enumerate(turns) if turn["role"] == "user"), default=None)
    if last is None:
        return {}
    found: Row = {asked[0]: None}
    found[named[0] if named else "question"] = turns[last]["content"]
    if last > 0 and "history" not in fields:
        found["history"] = turns[:last]
    if last < len(turns) - 1 and "answer" not in fields:
        found["answer"] = turns[-1]["content"]
    return found


def _assertions(fields: Row) -> Row:
    """promptfoo's `assert` list or `__expected` columns, as an answer and strings to check."""
    listed = cells.objects_in(fields.get("assert") or fields.get("assertions"))
    checks = [(str(check.get("type")), check.get("value")) for check in listed]
    for name, cell in fields.items():
        if name.startswith("_expected") and isinstance(cell, str):
            typed = re.fullmatch(r"([a-z][a-z-]+)(?:\([\d.]+\))?:\s*(.*)", cell, re.DOTALL)
            checks.append((typed[1], typed[2]) if typed else ("equals", cell))
    found: Row = {}
    for kind, value in checks:
        if kind in ("equals", "similar", "factuality", "model-graded-factuality"):
            found.setdefault("expected_answer", value)
        elif re.fullmatch(r"i?contains(-all|-any)?|not-i?contains(-any)?", kind):
            if isinstance(value, str) and kind.endswith(("-all", "-any")):
                # A phrase that holds a comma stands in quotation marks.
                parts = next(csv.reader([" ".join(value.splitlines())], skipinitialspace=True), [])
                value = [part.strip() for part in parts]
            name = "accepted_answers" if kind.endswith("-any") else "must_contain"
            name = "must_not_contain" if kind.startswith("not-") else name
            found.setdefault(name, []).extend(value if isinstance(value, list) else [value])
    return found


def _keyed_sentences(fields: Row) -> Row:
    """RAGBench lists every sentence under a key, and names the relevant ones by their keys."""
    if "documents_sentences" not in fields:
        return {}
    keys = cells.loose_strings(fields.get("all_relevant_sentence_keys"))
    pairs = search("documents_sentences[]", fields) or []
    pairs = [pair for pair in pairs if isinstance(pair, list) and len(pair) == 2]
    return {"relevant_sentences": [sentence for key, sentence in pairs if key in keys]}


class _AnySpelling(dict[str, Any]):
    """A row for JMESPath, whose cells may hold JSON and whose headings were respelt."""

    def get(self, key: str, default: Any = None) -> Any:
        return parsed(super().get(key, super().get(column_name(key))), lists=True)


def search(path: str, row: Row) -> Any:
    """What a JMESPath finds in a row; None if it finds nothing, or is no JMESPath."""
    import jmespath

    try:
        return jmespath.search(path, _AnySpelling(row))
    except (jmespath.exceptions.JMESPathError, TypeError, ValueError):
        return None
