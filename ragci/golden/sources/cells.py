"""Values as people and other tools squeeze them into one cell."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from ragci.golden.records import BadRowError
from ragci.io.rows import Row
from ragci.model.golden_file import FLAGS, ROLES
from ragci.text.names import SUFFIX, DocumentNames, is_file_name

TIME_OF_DAY = r"\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}[T ,:]+\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_STRING = r"""(?:'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+")"""
_PRINTED_LIST = re.compile(rf"\s*+\[\s*+(?:(?:{_STRING}|\.\.\.)\s*+,?\s*+)*+\]\s*+")
_CUT_OFF_LIST = re.compile(rf"\[\s*+{_STRING}[\s,]++['\"]|\[['\"][^\]]{{200}}[^\]]*+$")
_FLAGS = FLAGS | {"1.0": True, "x": True, "✓": True, "0.0": False}
_CONTENT = ("content", "text", "value", "answer", "message", "output", "parts", "data")
_SPEAKERS = ROLES | {"q": "user", "a": "assistant", "gpt": "assistant"}
_SIDES = _SPEAKERS | dict.fromkeys(("question", "query", "input", "inputs"), "user")
_SIDES |= dict.fromkeys(("answer", "response", "output", "outputs"), "assistant")


def is_question(text: object) -> bool:
    return isinstance(text, str) and text.rstrip().endswith(("?", "？", "؟"))


def is_blank(value: object) -> bool:
    """Whether it is what people type in a cell of quotes or documents to say that there is none."""
    return str(value).strip().lower() in ("", "-", "–", "—", "n/a", "none", "nan", "null")


def as_flag(value: object) -> bool | None:
    return _FLAGS.get(str(value).strip().lower())


def flag_of(value: object, column: str) -> bool:
    if as_flag(value) is None and not is_blank(value):
        raise BadRowError(f"its {column} is {str(value)[:20]!r}, not yes or no")
    return bool(as_flag(value))


def text_of(value: object, column: str) -> str | None:
    """Text as typed; None where there is none."""
    if isinstance(value, list | dict):
        raise BadRowError(f"its {column} is not text")
    text = value if isinstance(value, str) else json.dumps(value)
    return text if value is not None and text.strip() else None


def number_of(value: object, column: str) -> float | None:
    if (text := text_of(value, column)) is None:
        return None
    if not re.fullmatch(r"[+-]?\d{1,15}([.,]\d{1,2}|\.\d+)?", text.strip()):
        raise BadRowError(f"its {column} is {text[:20]!r}, not a number")
    return float(text.replace(",", "."))


def parsed(value: object, lists: bool = False) -> Any:
    """The objects that a cell holds as JSON or as Python prints them; any other value as it is."""
    start = r"\s*[\[{]" if lists else r"\s*(\[\s*)?\{"
    if isinstance(value, str) and re.match(start, value) and value.rstrip().endswith(("}", "]")):
        for load in (json.loads, _python_value):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                # Through JSON, tuples become lists and keys text.
                encoded = json.dumps(load(value), ensure_ascii=False).encode()
                return json.loads(encoded, parse_constant=lambda _: None)
    return value


def _python_value(text: str) -> Any:
    # NumPy prints no commas, and Python would join two strings that have none between them.
    if _PRINTED_LIST.fullmatch(text):
        text = "[" + ",".join(re.findall(rf"{_STRING}|\.\.\.", text)) + "]"
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text.strip().replace("}\n {", "}, {"))


def transposed(columns: dict[str, list[Any]]) -> list[Row]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]


def objects_in(value: object) -> list[Row]:
    """The objects in a cell: one, a list of them, or a list for each of their fields."""
    value = parsed(value)
    if isinstance(value, list):
        return [each for item in value if not isinstance(item, str) for each in objects_in(item)]
    if not isinstance(value, dict):
        return []
    if all(type(grade) in (int, float) for grade in value.values()):
        return [{"doc_id": doc_id, "grade": grade} for doc_id, grade in value.items()]
    is_columns = all(isinstance(column, list) for column in value.values())
    return transposed(value) if is_columns else [value]


def strings_of(value: object, column: str) -> list[str]:
    """The texts in a list, in lists of lists, or in a cell where a list was printed."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        is_printed = _PRINTED_LIST.fullmatch(value) or _CUT_OFF_LIST.match(value)
        if is_printed or column == "document" or re.match(r"\[\s*\[", value):
            value = parsed(value, lists=True)
        if is_printed and isinstance(value, str):
            raise BadRowError(f"its {column} is a list that is cut off, or has items left out")
    texts: list[str | None] = []
    for item in value if isinstance(value, list) else [value]:
        texts += strings_of(item, column) if isinstance(item, list) else [text_of(item, column)]
    return [text for text in texts if text]


def loose_strings(value: object) -> list[str]:
    """`strings_of`, for a look at a column that may hold anything."""
    with suppress(BadRowError):
        return [] if objects_in(value) else strings_of(value, "")
    return []


def items_of(value: object, column: str, separator: str = "\n") -> list[str]:
    """A list, which a cell may also hold one item a line, or on one line with a separator."""
    items = strings_of(value, column)
    if not isinstance(value, str) or items != [value]:
        return items
    # In a regular expression, `|` separates no items.
    by_line = re.search(r"\n|\\|\([^)]*\|", value.strip())
    parts = re.split("\n" if by_line else separator, value)
    return [part.strip() for part in parts if part.strip()]


def options_of(value: object, inline: bool) -> list[Any]:
    """A cell's parts between `OR`s. Unless `inline`, an `OR` stands on a line of its own."""
    if not isinstance(value, str) or _PRINTED_LIST.fullmatch(value):
        return [value]
    return re.split(r"(?<=\S)\s+OR\s+" if inline else r"(?<=\S)[^\S\n]*\n\s*OR[^\S\n]*\n\s*", value)


def any_of(passages: list[Row]) -> list[Row]:
    """One passage, with all the others as its alternatives."""
    flat = [each for passage in passages for each in (passage, *passage.pop("alternatives", ()))]
    return [flat[0] | {"alternatives": flat[1:]}] if len(flat) > 1 else flat


def texts_in(value: object, column: str, plural: bool = False) -> list[str]:
    """A question or answers, out of whatever list, object or message they were wrapped in."""
    inner = parsed(value, lists=plural)
    if not isinstance(inner, dict | list):
        return strings_of(value if _PRINTED_LIST.fullmatch(str(value)) else [value], column)
    texts = []
    for item in inner if isinstance(inner, list) else [inner]:
        if isinstance(item, list):
            texts += texts_in(item, column)
            continue
        if not isinstance(item, dict):
            texts += strings_of([item], column)
            continue
        fields = {key.lower(): field for key, field in item.items() if field is not None}
        if key := next((key for key in _CONTENT if key in fields), None):
            texts += texts_in([fields[key], fields.get("aliases")], column)
        elif column == "question":
            raise BadRowError(f"its question is an object with {', '.join(item)}")
        elif isinstance(value, str):
            return [value]  # The answer itself is JSON.
        else:
            texts.append(json.dumps(item, ensure_ascii=False))
    return texts


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and any(
        isinstance(turn, dict) and _speaker(turn) and turn.keys() & _CONTENT for turn in value
    )


def _speaker(turn: Row) -> str | None:
    said = (str(turn.get(key)).lower() for key in ("role", "speaker", "from", "type", "sender"))
    return next((_SPEAKERS[word] for word in said if word in _SPEAKERS), None)


def turns_of(value: object) -> list[dict[str, str]]:
    """Messages, pairs of question and answer, or a transcript with lines such as `User: Hello`."""
    items = parsed(value, lists=True) or []
    if isinstance(items, str):
        first, *parts = re.split(rf"(?im)^({'|'.join(_SPEAKERS)}) ?: ?", items)
        items = [first, *zip(parts[::2], parts[1::2], strict=True)]
    turns: list[tuple[str, Any]] = []
    for item in items if isinstance(items, list) else [items]:
        if isinstance(item, dict):
            turns += _turns_in(item)
        elif isinstance(item, list | tuple) and len(item) == 2:
            if speaker := _SPEAKERS.get(str(item[0]).lower()):
                turns.append((speaker, item[1]))
            else:
                turns += [("user", item[0]), ("assistant", item[1])]
        elif str(item).strip():
            turns.append(("assistant" if turns and turns[-1][0] == "user" else "user", item))
    texts = [(role, "\n".join(texts_in([said], "history")).strip()) for role, said in turns]
    return [{"role": role, "content": text} for role, text in texts if text]


def _turns_in(item: Row) -> list[tuple[str, Any]]:
    """One message, or both sides of an exchange such as `{"question": …, "answer": …}`."""
    if speaker := _speaker(item):
        return [(speaker, item if item.get("content", "") is not None else None)]
    if not (sides := [(_SIDES[key.lower()], item[key]) for key in item if key.lower() in _SIDES]):
        raise BadRowError("its history is not a list of {role, content}")
    return [
        (role, [*said.values()][:1] if isinstance(said, dict) else said) for role, said in sides
    ]


def pages_of(value: object) -> list[int]:
    """The pages in `7`, `p. 7`, `7-9` or `[7, 12]`; none if it is anything else."""
    # Printed numbers such as F-11 say nothing about the place in the file.
    text = re.sub(r"(?i:\b(?:pages?|pp?|pg|and)\b\.?)|\.0\b|['\"\[\]]|\b[A-Z]-\d+", " ", str(value))
    if not re.fullmatch(r"[\d\s,;|&–-]{1,200}", text) or re.search(r"\d{6}", text):
        return []
    ranges = [(int(a), int(b or a)) for a, b in re.findall(r"(\d+)(?:\s*[-–]\s*(\d+))?", text)]
    return [page for first, last in ranges for page in range(first, min(last, first + 50) + 1)]


def document_names(names: list[str], catalog: DocumentNames) -> list[tuple[str, list[int]]]:
    """Each document among a cell's texts, with its pages: `a.md; b.pdf#page=3`."""
    names = [name.strip() for name in names if not is_blank(name) or catalog.is_id(name)]
    listed = re.sub(rf"(?i)({SUFFIX}) (?:and|&) ", r"\1;", names[0]) if len(names) == 1 else ""
    if re.search(r"[\n;|,]", listed) and not catalog.is_id(names[0]):
        for separator in ("\n", "[;|]", r",(?!\s*(?:pages?|pp?)\b|\s*\d)"):
            parts = [_paged(p.strip(), catalog) for p in re.split(separator, listed) if p.strip()]
            known = (is_file_name(name) or catalog.meaning(name) for name, _ in parts)
            if len(parts) > 1 and (separator == "\n" or all(known)):
                return parts
    return [_paged(name, catalog) for name in names]


def _paged(name: str, catalog: DocumentNames) -> tuple[str, list[int]]:
    """A name without the page, section or chunk that follows it."""
    found = re.fullmatch(rf"(?i)(.{{1,300}}?{SUFFIX})[\s,:(#_]+(.{{1,200}})", name)
    found = found or re.fullmatch(r"(?i)(.{1,300}?)[\s,(]+((?:pages?|pp?)\b[\W\d]+)", name)
    if found is None or catalog.is_id(name) or re.search(f"(?i){SUFFIX}", found[2]):
        return name, []
    # After any other file's name, bare numbers are lines.
    has_pages = found[1].lower().endswith(".pdf") or re.match("[Pp]", found[2])
    pages = pages_of(re.sub("[=()]", " ", found[2])) if has_pages else []
    is_whole = not pages and (catalog.corpus is None or catalog.fitting(name))
    return (name, []) if is_whole else (found[1], pages)
