"""`ragci golden export`: a sheet that people can edit, and that imports again without change.

The last column holds, as JSON, whatever the others can't: offsets, provenance, and the exact form
of a value that a cell would alter. Such a value is used only while its cell is unedited.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden.merging import imported_rows, row_hashes, short_hash
from ragci.golden.records import BadRowError, Exported, Source
from ragci.golden.sources.cells import (
    any_of,
    case_of,
    flag_of,
    items_of,
    options_of,
    pages_of,
    parsed,
    turns_of,
)
from ragci.golden.sources.nesting import Rows
from ragci.golden.store import GoldenStore, command_line, golden_store
from ragci.io.files import Root
from ragci.io.rows import Row, table_rows
from ragci.io.tables import as_cell, column_name, unguarded, write_table
from ragci.model.case import PAGE, Case
from ragci.model.golden_file import OPTIONAL_FIELDS, as_turns, case_to_row, read_golden
from ragci.report.outcome import Outcome
from ragci.report.view import Block, Commands, Paragraph, View
from ragci.text.names import is_file_name
from ragci.text.wording import count, some

OUTPUT = Exported
REST = "ragci"
VERSION = 1
_CHECK = "#"
_PLAIN = Case("", "")
_OR, _NOTHING = "\nOR\n", "-"


class _Column(NamedTuple):
    field: str
    show: Callable[[Any], str] = str
    read: Callable[[str], Any] = str


def _json(value: object) -> str:
    """With escapes for the few characters that `as_cell` would change."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\ufffe\uffff]|_(?=x)", lambda found: f"\\u{ord(found[0]):04x}", text)


def _transcript(turns: object) -> str:
    return "\n".join(f"{turn.role}: {turn.content}" for turn in as_turns(turns) or ())


def _lines(items: object) -> str:
    return "\n".join(map(str, items if isinstance(items, list) else [items or ""]))


_COLUMNS = {
    "id": _Column("id"),
    "question": _Column("question"),
    "answer": _Column("reference_answer"),
    **{
        name: _Column(name, _lines, lambda cell: items_of(cell, "list"))
        for name in OPTIONAL_FIELDS
        if getattr(_PLAIN, name) == ()
    },
    "history": _Column("history", _transcript, turns_of),
    "inputs": _Column("inputs", _json, parsed),
    **{
        name: _Column(name, lambda _: "yes", partial(flag_of, column=name))
        for name in Case.__struct_fields__
        if getattr(_PLAIN, name) is False
    },
    "group": _Column("group"),
}
_OF_A_PASSAGE = {
    "document": _Column("doc_id"),
    "page": _Column(PAGE, str, lambda cell: next(iter(pages_of(cell)), cell)),
    "quote": _Column("text"),
}
_PASSAGE_HEADING = re.compile(r"(document|page|quote)(?:_?(\d{1,5}))?")
_ALWAYS = ("id", "question", "answer", "document", "quote")


def sheet_of(cases: Sequence[Case]) -> list[list[str]]:
    """A header, and a row for each case."""
    rows = [_cells(case) for case in cases]
    used = dict.fromkeys(heading for row in rows for heading in row)
    most = max((len(case.required_passages) for case in cases), default=0)
    passages = [_heading(name, at) for at in range(max(1, most)) for name in _OF_A_PASSAGE]
    known = [*list(_COLUMNS)[:3], *passages, *list(_COLUMNS)[3:]]
    header = [name for name in known if name in used or name in _ALWAYS]
    header += [*(name for name in used if name not in {*known, REST}), REST]
    if len(set(map(column_name, header))) < len(header):
        raise InputError("Two strata's names differ only in case or spacing. Rename one.")
    return [header, *([row.get(name, "") for name in header] for row in rows)]


def _heading(name: str, at: int) -> str:
    return f"{name}_{at + 1}" if at else name


def _stratum_heading(name: str) -> str:
    is_plain = (
        re.fullmatch(r"[^\W\d]\w*", name) and name == column_name(name) and name[:8] != "stratum_"
    )
    is_free = name not in (*_COLUMNS, REST) and not _PASSAGE_HEADING.fullmatch(name)
    return name if is_plain and is_free else f"stratum {as_cell(name)}"


def _places(row: Row) -> Iterator[tuple[str, Row, _Column]]:
    """Each heading, with the part of a golden file's row that it shows.

    `quote_2/1` is the first alternative to the second quote, which shares that quote's cell.
    """
    yield from ((heading, row, column) for heading, column in _COLUMNS.items())
    for at, passage in enumerate(row.get("required_passages", ())):
        for option, part in enumerate([passage, *passage.get("alternatives", ())]):
            for name, column in _OF_A_PASSAGE.items():
                yield _heading(name, at) + (f"/{option}" if option else ""), part, column
    for name in list(row.get("strata", ())):
        yield _stratum_heading(name), row["strata"], _Column(name, _label)


def _label(value: object) -> str:
    return value if isinstance(value, str) else _json(value)


def _cells(case: Case) -> dict[str, str]:
    rest, cells = json.loads(_json(case_to_row(case))), {}
    for passage in rest.get("required_passages", ()):
        for part in (passage, *passage.get("alternatives", ())):
            if part.keys() - {"doc_id", "text", "grade", "alternatives"}:
                part[_CHECK] = _check(part)
    for heading, part, column in _places(rest):
        if column.field in part:
            cells[heading] = cell = _shown(column, part[column.field])
            is_exact = cell and _read(column, cell) == part[column.field]
            if is_exact and heading != "id" and not heading.startswith("stratum "):
                del part[column.field]
    for at, passage in enumerate(case.required_passages):
        for heading in (_heading(name, at) for name in _OF_A_PASSAGE if passage.alternatives):
            others = [f"{heading}/{option + 1}" for option in range(len(passage.alternatives))]
            if any(parts := [cells.pop(name, "") for name in (heading, *others)]):
                cells[heading] = _OR.join(part or _NOTHING for part in parts)
    return cells | {REST: _json({"version": VERSION, "row": row_hashes(case), "rest": rest})}


def _shown(column: _Column, value: object) -> str:
    cell = as_cell(column.show(value))
    # A passage's own line `OR` must not read as the start of an alternative.
    return " or ".join(options_of(cell, inline=False)) if column in _OF_A_PASSAGE.values() else cell


def _has_inline_or(heading: str, cells: dict[str, str]) -> bool:
    """`a.md OR b.md` names two documents, but a quote may well have the word."""
    parts = options_of(cells.get(heading, ""), inline=True)
    return heading.startswith("document") and all(map(is_file_name, parts))


def _split_options(cells: dict[str, str], passages: list[Row]) -> None:
    """Give each alternative in a passage's cells a heading, and a place in the passage."""
    for at, passage in enumerate(passages):
        headings = [_heading(name, at) for name in _OF_A_PASSAGE]
        options = {
            heading: options_of(cells.get(heading, ""), _has_inline_or(heading, cells))
            for heading in headings
        }
        most = max(map(len, options.values()))
        others = passage.pop("alternatives", [])[: most - 1]
        if most == 1:
            continue
        passage["alternatives"] = others + [{} for _ in range(most - 1 - len(others))]
        for heading, parts in options.items():
            # One document beside several quotes is the first one's. The others are looked for.
            for option, part in enumerate(parts):
                name = f"{heading}/{option}" if option else heading
                cells[name] = "" if part == _NOTHING else part


def _read(column: _Column, cell: str) -> Any:
    try:
        return column.read(cell)
    except BadRowError:
        return None


def read_sheet(name: str, rows: Rows) -> Source:
    source = Source(name, "sheet")
    for where, row in rows:
        source.add(where, _case, {k: unguarded(str(cell)) for k, cell in row.items()}, source)
    headings = list(dict.fromkeys(heading for _, row in rows for heading in row))
    source.headings = set(headings)
    for heading in (heading for heading in headings if heading != REST):
        of_passage = _PASSAGE_HEADING.fullmatch(heading)
        role = of_passage[1] if of_passage else heading if heading in _COLUMNS else "strata"
        source.columns.setdefault(role, []).append(heading)
    return source


def _case(cells: dict[str, str], source: Source) -> Case:
    stored = parsed(cells.pop(REST, "{}"))
    if not isinstance(stored, dict) or not isinstance(row := stored.get("rest", {}), dict):
        raise BadRowError(f"its {REST} cell was edited. Empty the cell")
    if stored.get("version", VERSION) != VERSION:
        raise BadRowError("it was exported by a newer ragci. Upgrade ragci")
    # A row that was copied and given another id is a new question.
    if not (is_exported := "id" in row and as_cell(str(row["id"])) == cells.get("id", "")):
        row = {}
    passages = row.setdefault("required_passages", [])
    numbers = [int(found[2] or 1) for name in cells if (found := _PASSAGE_HEADING.fullmatch(name))]
    try:
        passages += [{} for _ in range(max(numbers, default=0) - len(passages))]
        _split_options(cells, passages)
        for heading, part, column in _places(row):
            cell = cells.pop(column_name(heading), "")
            if column.field not in part or _shown(column, part[column.field]) != cell:
                part.pop(column.field, None)
                part |= {column.field: column.read(cell)} if cell else {}
        row["strata"] = row.get("strata", {}) | cells
        row["required_passages"] = [each for passage in passages for each in _as_edited(passage)]
    except (TypeError, AttributeError, KeyError):
        raise BadRowError(f"its {REST} cell was edited. Empty the cell") from None
    if "question" not in row:
        raise BadRowError("it has no question")
    case = case_of(row)
    if is_exported:
        source.exported.setdefault(case.id, str(stored.get("row")))
    return case


def _as_edited(passage: Row) -> list[Row]:
    """Offsets and marks belong to the quote and document that they were found for."""
    options = []
    for part in (passage, *passage.pop("alternatives", ())):
        if part.pop(_CHECK, None) not in (None, _check(part)):
            part = {key: part[key] for key in ("doc_id", "text", PAGE, "grade") if key in part}
        options += [part] if part.keys() & {"doc_id", "text"} else []
    return any_of(options)


def _check(passage: Row) -> str:
    return short_hash([passage.get("doc_id"), passage.get("text")])


def execute(project: Project, save: bool = True) -> Outcome:
    result = _export(golden_store(project), project.root, project.settings.golden.out, save)
    blocks: list[Block] = [Paragraph(f"Columns: {some(result.columns)}.")]
    if result.to_review:
        left_out = f"It leaves out {result.to_review:,} that wait for review."
        blocks.append(Paragraph(left_out, "warning"))
    step = command_line(project, "golden import", f"golden.source={result.file}")
    blocks += [Paragraph("Edit any column but the last, and then:"), Commands([step])]
    verb = "Wrote" if save else "Would write"
    title = f"{verb} {count(result.questions, 'question')} to {result.file}"
    return Outcome(result, View(title, "good", blocks))


plan = partial(execute, save=False)


def _export(store: GoldenStore, root: Root, name: str | None, save: bool) -> Exported:
    if name is None or (path := root / name).suffix.lower() not in (".xlsx", ".csv"):
        raise InputError("Name an xlsx or CSV file: `ragci golden export golden.out=golden.xlsx`.")
    cases = read_golden(store.path)
    if path.exists() and not _is_replaceable(path, cases):
        raise InputError(
            f"golden.out: {path} holds something that {store.path} doesn't. Import it first, "
            "delete it, or name another file."
        )
    rows = sheet_of(cases)
    if save:
        write_table(path, rows)
    return Exported(name, len(cases), rows[0], len(store.read().waiting))


def _is_replaceable(path: Path, cases: Sequence[Case]) -> bool:
    """Whether it is an earlier export, each of whose edits is in the golden set by now."""
    try:
        source = read_sheet("", list(table_rows(path, [REST, *_COLUMNS])))
    except InputError:
        return path.is_file() and not path.stat().st_size
    taken = {row_id for case in cases for row_id in imported_rows(case)}
    rows = [(row_hashes(case), source.exported.get(case.id)) for _, case in source.cases]
    is_export = source.exported and not source.skipped
    return bool(is_export) and all(now == then or now in taken for now, then in rows)
