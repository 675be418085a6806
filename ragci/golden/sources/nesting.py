"""Finds the rows in any JSON, and the fields in any row."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from ragci.errors import InputError
from ragci.golden.sources.cells import is_conversation, is_question, parsed, transposed, turns_of
from ragci.golden.sources.roles import (
    BOOKKEEPING,
    OUTPUT,
    REPLY,
    WRAPPER,
    is_heading,
    is_named,
    role_of,
    spellings,
)
from ragci.io.rows import Row, read_lines
from ragci.io.tables import FENCE, column_name

Rows: TypeAlias = list[tuple[str, Row]]
"""(`file:line`, row) pairs."""
_DEEPEST = 8
_JSON_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/nrt])*"'
_BULLET = re.compile(r"\A(?:[-*•]|\d{1,4}[.)])\s+")
_TURNS = "turns|conversation|dialog|dialogue|exchanges"


def question_lines(
    path: Path, as_row: Callable[[str], Row] = lambda line: {"question": line}
) -> Rows:
    """The rows of a text file with one question a line; none if it is anything else."""
    lines = list(read_lines(path))
    fences = [at for at, (_, line) in enumerate(lines) if FENCE.fullmatch(line)]
    # What a model says around its list stands outside the fence.
    lines = lines[fences[0] : fences[-1]] if len(fences) > 1 else lines
    rows = [
        (where, as_row(_BULLET.sub("", line)))
        for where, line in lines
        if not FENCE.fullmatch(line) and not line.startswith("# ")
    ]
    has_header = rows and any(map(is_heading, re.split(r"[,;|\t]", rows[0][1]["question"])[:20]))
    is_asked = [is_question(row["question"]) or len(row) > 1 for _, row in rows]
    if has_header and not is_asked[0]:
        return []
    return (
        rows if 2 * sum(is_asked) > len(rows) or not any("\t" in line for _, line in lines) else []
    )


def rows_in(where: str, value: object, names_question: Callable[[str], bool]) -> Rows:
    """The rows of a list, of columns, or of objects by id, however deep they lie.

    Rows that stand inside another object also get that object's plain fields.
    """

    def unnamed(key: str, items: object) -> list[object]:
        """The rows of `"questions": [{"text": …}]` and of `"turns": [{"user": …}]`."""
        if not isinstance(items, list) or is_conversation(items):
            return []
        rows = [item for item in items if isinstance(item, dict)]
        fields = {name for row in rows for name in row}
        is_listed = names_question(key) and key.lower().endswith("s")
        if not (is_listed or ("user" in fields and is_named(key, _TURNS))):
            return []
        known = {"text": "question"} if is_listed else {"user": "question", "assistant": "answer"}
        is_named_already = "question" in map(role_of, fields)
        return [{known.get(k, str(k)): row[k] for k in row} for row in rows if not is_named_already]

    def asks(value: object, depth: int = 0) -> bool:
        if not isinstance(value, dict | list) or depth > _DEEPEST:
            return False
        named = isinstance(value, dict) and any(
            (names_question(key) and part) or _is_chat(key, part) or unnamed(key, part)
            for key, part in value.items()
        )
        return named or any(asks(inner, depth + 1) for inner in _values(value))

    def walk(where: str, value: object, shared: Row) -> Iterator[tuple[str, Row]]:
        if isinstance(value, list):
            for number, item in enumerate(map(_as_row, value), 1):
                yield from walk(f"{where}:item {number}", item, shared)
        elif not isinstance(value, dict):
            yield where, shared | {"question": value if isinstance(value, str) else None}
        elif "prompts" in value and ("tests" in value or parts(_without(value, "prompts"))):
            # Beside test cases, prompts are the templates that they fill in.
            yield from walk(where, _without(value, "prompts"), shared)
        elif (table := _table(where, value, names_question)) is not None:
            yield from walk(where, table, shared)
        elif not (inner := parts(value)):
            yield where, shared | value
        else:
            shared = shared | {k: v for k, v in value.items() if _is_inherited(k, v)}
            for key, part in inner.items():
                is_row = isinstance(part, dict) and not parts(part)
                label = {"id" if is_row else "section": key} if len(inner) > 1 else {}
                at = f"{where}:{key}" if label else where
                talk = {"conversation_id": at} if is_named(key, _TURNS) else {}
                yield from walk(at, part, shared | label | talk)

    def parts(value: Row) -> Row:
        """The fields that hold rows; none if the object is itself one."""
        inner = {key: part for key, part in value.items() if asks(part)}
        inner |= {key: rows for key in value if (rows := unnamed(key, value[key]))}
        for key, part in value.items():
            is_own = names_question(key) and (isinstance(part, str) or is_conversation(part))
            if is_own and not any(
                isinstance(rows, list) and len(rows) > 1 for rows in inner.values()
            ):
                return {}
            if is_own and spellings(key)[0] in ("question", "query", "userinput", "input"):
                return {}
        inner = {k: v for k, v in inner.items() if not is_named(k, ".*history")}
        # A reply has messages too, but beside a request it is no row.
        inner = {k: v for k, v in inner.items() if not is_named(k, REPLY)} or inner
        holds_rows = any(isinstance(v, list) and not is_conversation(v) for v in inner.values())
        by_id = len(inner) == len(value) > 1 and not any(is_named(k, WRAPPER) for k in inner)
        deeper = any(
            isinstance(v, dict) and (parts(v) or _table(where, v, names_question))
            for v in inner.values()
        )
        return inner if holds_rows or by_id or deeper else {}

    if isinstance(value, dict) and value and all(map(is_question, value)):
        value = [
            {"question": q} | (a if isinstance(a, dict) else {"answer": a})
            for q, a in value.items()
        ]
    elif isinstance(value, dict) and not asks(value):
        # The longest list of objects is likely the rows, whose fields a message can then name.
        lists = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        is_frame = _table(where, value, lambda _: True) if not lists else None
        value = is_frame or max(lists, key=len, default=value)
    return list(walk(where, value, {}))


def _without(value: Row, key: str) -> Row:
    return {name: field for name, field in value.items() if name != key}


def _is_chat(name: str, value: object) -> bool:
    """Whether it holds messages that end with the question, whatever it is called."""
    return is_conversation(parsed(value)) and not is_named(name, f".*history|{OUTPUT}")


def _as_row(item: object) -> object:
    """A list in a row's place may be a conversation, or a question and its answer."""
    if is_conversation(item):
        return {"messages": item}
    if not isinstance(item, list) or any(isinstance(inner, dict) for inner in item):
        return item
    return (
        dict(zip(("question", "answer"), item, strict=True))
        if len(item) == 2 and is_question(item[0])
        else {}
    )


def _values(value: Row | list[Any]) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value


def _is_inherited(key: str, value: object) -> bool:
    # A file's own id, name or version says nothing about one question.
    role = role_of(key)
    if isinstance(value, dict | list):
        # A list of documents, or of objects, is the whole corpus.
        is_text = isinstance(value, list) and all(isinstance(item, str) for item in value)
        return is_text and (role == "quote" or (role == "document" and len(value) == 1))
    is_about_file = is_named(key, f"name|description|.*version|{BOOKKEEPING}")
    return role in ("quote", "document", "page", "conversation") or not (role or is_about_file)


def _table(where: str, value: Row, names_question: Callable[[str], bool]) -> list[Row] | None:
    """The rows of an object that holds a table column by column, as pandas and ragas write it."""
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        rows = [row for row in value["data"] if isinstance(row, list)]
        return [dict(zip(map(str, value["columns"]), row, strict=False)) for row in rows]
    asked = [value[key] for key in value if names_question(key)]
    if not asked or not isinstance(asked[0], dict | list) or not asked[0]:
        return None
    questions = asked[0]
    if any(isinstance(question, dict | list) for question in _values(questions)):
        return None
    if isinstance(questions, dict):
        if any(role_of(key) or key == "text" for key in questions) or not all(
            isinstance(column, dict) and column.keys() & questions.keys()
            for column in value.values()
        ):
            return None
        return [{key: value[key].get(index) for key in value} for index in questions]
    if any(isinstance(question, str) for question in asked):
        return None
    for key, column in value.items():
        if isinstance(column, list) and len(column) != len(questions) and role_of(key):
            raise InputError(
                f"{where}: {key} has {len(column):,} items for {len(questions):,} questions, so "
                "they can't be paired. Give it one for each question."
            )
    shared = {key: field for key, field in value.items() if _is_inherited(key, field)}
    columns = {k: v for k, v in value.items() if isinstance(v, list) and len(v) == len(questions)}
    return [shared | row for row in transposed(columns)]


def fields_of(row: Row) -> Row:
    """The row's values by path, such as `inputs.question`, with tools' own encodings undone."""
    fields = dict(_flattened(row, "", 0))
    return fields | _assertions(fields) | _keyed_sentences(fields) | _last_turn(fields)


def _flattened(row: Row, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        name = column_name(str(key))
        name = name if name.startswith("_expected") else name.lstrip("_")
        inner = parsed(value)
        if name in ("input", "expectedoutput") and re.fullmatch(_JSON_STRING, str(value)):
            # Langfuse writes each cell as JSON, even a plain text.
            value = json.loads(value)
        if isinstance(inner, dict) and depth < _DEEPEST and _holds_fields(name, inner):
            yield from _flattened(inner, f"{prefix}{name}.", depth + 1)
        elif name and value not in (None, "", [], {}):
            yield prefix + name, value


def _holds_fields(name: str, inner: Row, depth: int = 0) -> bool:
    if is_named(name, WRAPPER) or (
        not is_named(name, f".*history|{OUTPUT}") and any(map(_is_chat, inner, inner.values()))
    ):
        return True
    roles = {role_of(str(key)) for key in inner} - {None, "id"}
    if (role := role_of(name)) is not None:
        return role in ("question", "answer") and bool(roles)
    if is_named(name, OUTPUT) or depth > 2:
        return False
    below = (_holds_fields("", v, depth + 1) for v in inner.values() if isinstance(v, dict))
    # An object with only a quote, a document or a page describes one passage.
    of_row = roles & {"answer", "must_contain", "must_not_contain"}
    return "question" in roles or bool(of_row and not depth) or any(below)


def _last_turn(fields: Row) -> Row:
    """A conversation in the question's place: its last user turn, and what stands around it."""
    named = [path for path in fields if role_of(path) == "question"]
    asked = named or [path for path in fields if _is_chat(path, fields[path])]
    if not asked or not all(is_conversation(parsed(fields[path])) for path in asked):
        return {}
    turns = turns_of(fields[asked[0]])
    last = max((at for at, turn in enumerate(turns) if turn["role"] == "user"), default=None)
    if last is None:
        return {}
    around: Row = {"history": turns[:last]} if last else {}
    around |= {"answer": turns[-1]["content"]} if turns[last + 1 :] else {}
    question = {asked[0]: None} | {named[0] if named else "question": turns[last]["content"]}
    return question | {name: value for name, value in around.items() if name not in fields}


def _assertions(fields: Row) -> Row:
    """promptfoo's `assert` list or `__expected` columns, as an answer and strings to check."""
    listed = fields.get("assert") or fields.get("assertions")
    checks = [
        (str(check.get("type")), check.get("value"))
        for check in (listed if isinstance(listed, list) else ())
        if isinstance(check, dict)
    ]
    for name, cell in fields.items():
        if re.fullmatch(r"_expected\d*", name) and isinstance(cell, str):
            typed = re.fullmatch(r"([a-z][a-z-]+)(?:\([\d.]+\))?:\s*(.*)", cell, re.DOTALL)
            checks.append((typed[1], typed[2]) if typed else ("equals", cell))
    found: Row = {}
    for kind, value in checks:
        if kind in ("equals", "similar", "factuality", "model-graded-factuality"):
            found.setdefault("expected_answer", value)
        elif re.fullmatch(r"i?contains(-all|-any)?|not-i?contains(-any)?", kind):
            if isinstance(value, str) and kind.endswith(("-all", "-any")):
                # A phrase that holds a comma stands in quotation marks.
                parts = next(csv.reader([value.replace("\n", " ")], skipinitialspace=True), [])
                value = [part.strip() for part in parts]
            name = "accepted_answers" if kind.endswith("-any") else "must_contain"
            name = "must_not_contain" if kind.startswith("not-") else name
            found.setdefault(name, []).extend(value if isinstance(value, list) else [value])
    return found


def _keyed_sentences(fields: Row) -> Row:
    """RAGBench lists every sentence under a key, and names the relevant ones by their keys."""
    keys = parsed(fields.get("all_relevant_sentence_keys"), lists=True)
    documents = parsed(fields.get("documents_sentences"), lists=True)
    if not isinstance(keys, list) or not isinstance(documents, list):
        return {"relevant_sentences": []} if documents else {}
    pairs = [
        pair
        for pairs_of_row in documents
        if isinstance(pairs_of_row, list)
        for pair in pairs_of_row
    ]
    sentences = [p[1] for p in pairs if isinstance(p, list) and len(p) == 2 and p[0] in keys]
    return {"relevant_sentences": sentences}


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
