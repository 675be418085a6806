"""Values as other tools squeeze them into one cell."""

import ast
import json
import re
import warnings
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from ragci.golden.catalog import Catalog
from ragci.golden.records import BadRowError
from ragci.model.case import Case
from ragci.model.golden_file import case_from_row
from ragci.text.names import SUFFIX, is_file_name

_STRING = r"""(?:'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+")"""
# Python puts commas between the strings, and NumPy doesn't.
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_STRING}|\.\.\.)\s*+,?\s*+)*+\]")
_TABLE_RULE = re.compile(r"[ \t]*+\|?(?:[ \t]*+:?-++:?[ \t]*+\|)++(?:[ \t]*+:?-++:?)?[ \t]*+")
TIME_OF_DAY = r"\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}[T ,:]+\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_YES, _NO = ("true", "yes", "y", "1", "1.0", "x", "✓"), ("false", "no", "n", "0", "0.0", "")
_CONTENT = ("content", "text", "value", "answer", "message", "output", "parts")
_SPEAKERS = dict.fromkeys(("user", "human", "customer", "q"), "user")
_SPEAKERS |= {"system": "system", "tool": "tool"}
_SPEAKERS |= dict.fromkeys(("assistant", "ai", "agent", "bot", "gpt", "model", "a"), "assistant")
_SIDES = _SPEAKERS | dict.fromkeys(("question", "query", "input", "inputs"), "user")
_SIDES |= dict.fromkeys(("answer", "response", "output", "outputs"), "assistant")


def text_of(value: object, column: str) -> str | None:
    """Text as typed; None where there is none."""
    if isinstance(value, list | dict):
        raise BadRowError(f"its {column} is not text")
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise BadRowError(f"its {column} has a \\u escape that is half of a character")
    return text if text.strip() else None


def is_question(text: object) -> bool:
    return isinstance(text, str) and text.rstrip().endswith(("?", "？", "؟"))


def is_blank(text: str) -> bool:
    """Whether it is what people type in a cell of quotes or documents to say that there is none."""
    return text.strip().lower() in ("", "-", "–", "—", "n/a", "none", "nan", "null")


def is_flag(value: object) -> bool:
    return str(value).strip().lower() in (*_YES, *_NO)


def is_yes(value: object) -> bool:
    return str(value).strip().lower() in _YES


def flag_of(value: object, column: str) -> bool:
    word = (text_of(value, column) or "").strip().lower()
    if word not in (*_YES, *_NO) and not is_blank(word):
        raise BadRowError(f"its {column} is {word[:20]!r}, not yes or no")
    return word in _YES


def number_of(value: object, column: str) -> float | None:
    if (text := text_of(value, column)) is None:
        return None
    if not re.fullmatch(r"[+-]?\d{1,15}([.,]\d{1,2}|\.\d+)?", text.strip()):
        raise BadRowError(f"its {column} is {text[:20]!r}, not a number")
    return float(text.replace(",", "."))


def structure_of(value: object, column: str) -> Any:
    """Lists and objects, which a CSV holds as JSON or as Python prints them."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    return _literal(value, column)


def parsed(value: object, lists: bool = False) -> Any:
    """The objects that a cell holds as JSON or as Python prints them; any other value as it is."""
    start = r"\s*(\{|\[)" if lists else r"\s*(\[\s*)?\{"
    if isinstance(value, str) and re.match(start, value) and value.rstrip().endswith(("}", "]")):
        with suppress(BadRowError, TypeError, ValueError, RecursionError):
            # NumPy prints no comma between objects.
            found = structure_of(re.sub(r"\}\n \{", "}, {", value.strip()), "")
            # Through JSON, tuples become lists and keys text.
            return json.loads(
                json.dumps(found, ensure_ascii=False).encode(), parse_constant=lambda _: None
            )
    return value


def transposed(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]


def objects_in(value: object) -> list[dict[str, Any]]:
    """The objects in a cell: one, a list of them, or a list for each of their fields."""
    value = parsed(value)
    if isinstance(value, list):
        return [
            item for inner in value if isinstance(inner, dict | list) for item in objects_in(inner)
        ]
    if not isinstance(value, dict) or not value:
        return []
    if all(type(grade) in (int, float) for grade in value.values()):
        return [{"doc_id": doc_id, "grade": grade} for doc_id, grade in value.items()]
    is_columns = all(isinstance(column, list) for column in value.values())
    return transposed(value) if is_columns else [value]


def strings_of(value: object, column: str) -> list[str]:
    """The texts in a list, in lists of lists, or in a cell where a list was printed."""
    if isinstance(value, str):
        is_nested = re.match(r"\[\s*\[", value) and isinstance(parsed(value, lists=True), list)
        value = parsed(value, lists=True) if is_nested else _listed(value, column)
    if not isinstance(value, list):
        value = [value]
    nested = (strings_of(i, column) if isinstance(i, list) else [text_of(i, column)] for i in value)
    return [text for texts in nested for text in texts if text is not None]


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
    if not isinstance(value, str) or is_printed_list(value):
        return [value]
    return re.split(r"(?<=\S)\s+OR\s+" if inline else r"(?<=\S)[^\S\n]*\n\s*OR[^\S\n]*\n\s*", value)


def texts_in(value: object, column: str, plural: bool = False) -> list[str]:
    """A question or answers, out of whatever list, object or message they were wrapped in."""
    inner = parsed(value, lists=plural)
    if isinstance(inner, dict):
        inner = {str(key).lower(): field for key, field in inner.items()}
        if keys := [key for key in (*_CONTENT, "data") if inner.get(key) is not None]:
            return texts_in([inner[keys[0]], inner.get("aliases")], column)
        if column == "question":
            raise BadRowError(f"its question is an object with {', '.join(inner)}")
        return [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
    if isinstance(inner, list):
        if isinstance(value, str) and any(
            isinstance(i, dict) and not i.keys() & _CONTENT for i in inner
        ):
            return [value]
        wrapped = (texts_in(i, column) if isinstance(i, dict | list) else [i] for i in inner)
        return strings_of(list(wrapped), column)
    is_list = isinstance(value, str) and is_printed_list(value)
    return strings_of(value if is_list else [value], column)


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and any(
        isinstance(turn, dict) and _speaker(turn) and turn.keys() & {*_CONTENT, "data"}
        for turn in value
    )


def _speaker(turn: dict[str, Any]) -> str | None:
    said = (str(turn.get(key)).lower() for key in ("role", "speaker", "from", "type", "sender"))
    return next((_SPEAKERS[word] for word in said if word in _SPEAKERS), None)


def turns_of(value: object) -> list[dict[str, str]]:
    """Messages, pairs of question and answer, or a transcript with lines such as `User: Hello`."""
    value = parsed(value, lists=True)
    if isinstance(value, str):
        parts = re.split(rf"(?im)^({'|'.join(_SPEAKERS)}) ?: ?", value)
        value = [parts[0], *([*pair] for pair in zip(parts[1::2], parts[2::2], strict=True))]
    turns: list[tuple[str, object]] = []
    if not isinstance(value, list):
        value = [] if value is None else [value]
    for item in value:
        if isinstance(item, dict) and (speaker := _speaker(item)):
            turns.append((speaker, item if item.get("content", "") is not None else None))
        elif isinstance(item, dict):
            if not (sides := [key for key in item if str(key).lower() in _SIDES]):
                raise BadRowError("its history is not a list of {role, content}")
            for key in sides:
                said = item[key]
                said = next(iter(said.values()), None) if isinstance(said, dict) else said
                turns.append((_SIDES[key.lower()], said))
        elif isinstance(item, list | tuple) and len(item) == 2:
            speaker = _SPEAKERS.get(str(item[0]).lower())
            turns += (
                [(speaker, item[1])] if speaker else zip(("user", "assistant"), item, strict=True)
            )
        elif str(item).strip():
            turns.append(("assistant" if turns and turns[-1][0] == "user" else "user", item))
    texts = [(role, "\n".join(texts_in([said], "history")).strip()) for role, said in turns]
    return [{"role": role, "content": text} for role, text in texts if text]


def pages_of(value: object) -> list[int]:
    """The pages in `7`, `p. 7`, `7-9` or `[7, 12]`; none if it is anything else."""
    text = re.sub(r"(?i)\b(?:pages?|pp?|pg|and)\b\.?|\.0\b|['\"\[\]]", " ", str(value))
    # Printed numbers such as F-11 say nothing about the place in the file.
    text = re.sub(r"\b[A-Z]-\d+", " ", text)
    if not re.fullmatch(r"[\d\s,;|&–-]{1,200}", text) or re.search(r"\d{6}", text):
        return []
    ranges = [(int(a), int(b or a)) for a, b in re.findall(r"(\d+)(?:\s*[-–]\s*(\d+))?", text)]
    return [page for first, last in ranges for page in range(first, min(last, first + 50) + 1)]


def document_names(
    value: object, catalog: Catalog, loosely: bool = False
) -> list[tuple[str, list[int]]]:
    """Each document that a cell names, with its pages: `a.md; b.pdf#page=3`."""
    names = [
        name.strip()
        for name in (loose_strings(value) if loosely else strings_of(value, "document"))
    ]
    names = [name for name in names if not is_blank(name) or catalog.is_id(name)]
    paged = partial(_paged, catalog)
    listed = re.sub(rf"(?i)({SUFFIX}) (?:and|&) ", r"\1;", names[0]) if len(names) == 1 else ""
    if re.search(r"[\n;|,]", listed) and not catalog.is_id(names[0]):
        for separator in ("\n", "[;|]", r",(?!\s*(?:pages?|pp?)\b|\s*\d)"):
            parts = [part.strip() for part in re.split(separator, listed) if part.strip()]
            known = (is_file_name(n) or catalog.meaning(n) for n, _ in map(paged, parts))
            if len(parts) > 1 and (separator == "\n" or all(known)):
                names = parts
                break
    return list(map(paged, names))


def _paged(catalog: Catalog, name: str) -> tuple[str, list[int]]:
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


def any_of(passages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One passage, with all the others as its alternatives."""
    flat = [each for passage in passages for each in (passage, *passage.get("alternatives", ()))]
    flat = [{k: v for k, v in each.items() if k != "alternatives"} for each in flat]
    return [flat[0] | {"alternatives": flat[1:]}] if len(flat) > 1 else flat


def case_of(row: dict[str, Any]) -> Case:
    """A case from the fields of a golden file's row, which may still lack its id."""
    case = case_from_row("", {"id": "?"} | row)
    return replace(case, id="") if case.id == "?" else case


def is_printed_list(cell: str) -> bool:
    return _PRINTED_LIST.fullmatch(cell.strip()) is not None


def _listed(cell: str, column: str) -> list[Any]:
    if not is_printed_list(cell):
        if re.match(rf"\[\s*+{_STRING}[\s,]++['\"]|\[['\"][^\]]{{200}}[^\]]*+$", cell):
            raise BadRowError(f"its {column} starts as a list and is cut off")
        is_ids = column == "document" and re.fullmatch(r"\[[\d, ]+\]", cell)
        return re.findall(r"\d+", cell) if is_ids else [cell]
    with suppress(ValueError):
        return list(json.loads(cell))
    items = re.findall(rf"{_STRING}|\.\.\.", cell)
    if "..." in items:
        raise BadRowError(f"its {column} was printed with items left out (...)")
    return [_literal(item, column) for item in items]


def _literal(text: str, column: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise BadRowError(f"its {column} is not a list that ragci can read") from None


def split_at_pipes(cell: str) -> list[str]:
    """DeepEval joins contexts with a bare `|`. Those of a table, or between spaces, are text."""
    kept = _pipes_of_tables(cell)
    cuts = [
        found.start()
        for found in re.finditer(r"(?<=\S)\|(?!$)|(?<!^)\|(?=\S)", cell)
        if found.start() not in kept
    ]
    return [cell[a + 1 : b] for a, b in zip([-1, *cuts], [*cuts, len(cell)], strict=True)]


def _pipes_of_tables(cell: str) -> set[int]:
    kept: set[int] = set()
    above: list[int] = []
    width = 0
    for line in re.finditer(r".*\n?", cell):
        pipes = [line.start() + at for at, letter in enumerate(line[0]) if letter == "|"]
        if _TABLE_RULE.fullmatch(line[0].rstrip()):
            width = len(pipes)
            kept.update(above[-width:], pipes)
        else:
            kept.update(pipes[:width] if len(pipes) >= width else ())
            # A pipe more than the table is wide ends the context, and the table with it.
            width = width if len(pipes) == width else 0
        above = pipes
    return kept
