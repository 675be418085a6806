"""`ragci golden export`: a sheet that people can edit, and that imports again without change.

The last column holds, as JSON, whatever the others can't: offsets, provenance, and the exact form
of a value that a cell would alter. Such a value is used only while its cell is unedited.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden.merging import PASSAGES, row_hashes, short_hash
from ragci.golden.records import BadRowError, Provenance, Source
from ragci.golden.sources import cells
from ragci.golden.sources.cases import FLAG_FIELDS, LIST_FIELDS
from ragci.golden.sources.nesting import Rows
from ragci.golden.store import command_line, golden_store
from ragci.io.rows import Row
from ragci.io.tables import as_cell, column_name, table_rows, unguarded, write_table
from ragci.model.case import PAGE, Case
from ragci.model.golden_file import as_turns, case_to_row, read_golden
from ragci.record import Record
from ragci.report.outcome import Outcome
from ragci.report.view import Block, Commands, Paragraph, View
from ragci.text.names import is_file_name
from ragci.text.wording import count, some

REST, VERSION = "ragci", 1
_CHECK, _NOTHING = "#", "-"


class Exported(Record, frozen=True):
    """The result of `golden export`."""

    file: str
    questions: int
    columns: list[str]
    to_review: int
    """Candidates, which the sheet leaves out."""


OUTPUT = Exported


class _Column(NamedTuple):
    field: str
    show: Callable[[Any], str] = str
    read: Callable[[str], Any] = str

    def take(self, part: Row) -> str:
        """The field as a cell. It leaves `part` if the cell alone can give it back."""
        cell = as_cell(self.show(part[self.field])) if self.field in part else ""
        with suppress(BadRowError):
            if cell and self.field != "id" and self.read(cell) == part[self.field]:
                del part[self.field]
        return cell

    def apply(self, part: Row, cell: str) -> None:
        """Put the cell's value in `part`, unless that has the value which the cell shows."""
        if self.field not in part or as_cell(self.show(part[self.field])) != cell:
            part.pop(self.field, None)
            if cell:
                part[self.field] = self.read(cell)


def _json(value: object) -> str:
    """With escapes for the few characters that `as_cell` would change."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\ufffe\uffff]|_(?=x)", lambda found: f"\\u{ord(found[0]):04x}", text)


def _transcript(turns: object) -> str:
    return "\n".join(f"{turn.role}: {turn.content}" for turn in as_turns(turns) or ())


def _lines(items: object) -> str:
    return "\n".join(map(str, items if isinstance(items, list) else [items or ""]))


def _option(text: object, inline: bool = False) -> str:
    """A passage's own `OR` must not read as the start of an alternative."""
    return " or ".join(cells.options_of(as_cell(str(text)), inline))


_COLUMNS = {
    "id": _Column("id"),
    "question": _Column("question"),
    "answer": _Column("reference_answer"),
    "history": _Column("history", _transcript, cells.turns_of),
    **{name: _Column(name, _lines, partial(cells.items_of, column=name)) for name in LIST_FIELDS},
    "inputs": _Column("inputs", _json, cells.parsed),
    **{f: _Column(f, lambda _: "yes", partial(cells.flag_of, column=f)) for f in FLAG_FIELDS},
    "group": _Column("group"),
}
_OF_A_PASSAGE = {
    "document": _Column("doc_id", partial(_option, inline=True)),
    "page": _Column(PAGE, _option, lambda cell: next(iter(cells.pages_of(cell)), cell)),
    "quote": _Column("text", _option),
}
_PASSAGE_HEADING = re.compile(r"(document|page|quote)(?:_?(\d{1,5}))?")


def _heading(name: str, at: int) -> str:
    return f"{name}_{at + 1}" if at else name


def _strata_columns(strata: Row) -> dict[str, _Column]:
    """By heading. A name that a heading would alter or confuse gets `stratum` before it."""
    columns = {}
    for name in strata:
        is_plain = re.fullmatch(r"(?!stratum_)[^\W\d]\w*", name) and name == column_name(name)
        is_free = name not in (*_COLUMNS, REST) and not _PASSAGE_HEADING.fullmatch(name)
        heading = name if is_plain and is_free else f"stratum {as_cell(name)}"
        columns[heading] = _Column(name, lambda tag: tag if isinstance(tag, str) else _json(tag))
    return columns


def _check(passage: Row) -> str:
    return short_hash([passage.get("doc_id"), passage.get("text")])


def sheet_of(cases: Sequence[Case]) -> list[list[str]]:
    """A header, and a row for each case."""
    rows = [_cells(case) for case in cases]
    used = dict.fromkeys(heading for row in rows for heading in row if row[heading])
    used |= dict.fromkeys(("answer", "document", "quote"))
    most = max(1, *(len(case.required_passages) for case in cases))
    passages = [_heading(name, at) for at in range(most) for name in _OF_A_PASSAGE]
    order = dict.fromkeys(["id", "question", "answer", *passages, *_COLUMNS, *used])
    header = [*(name for name in order if name in used and name != REST), REST]
    if len(set(map(column_name, header))) < len(header):
        raise InputError("Two strata's names differ only in case or spacing. Rename one.")
    return [header, *([row.get(name, "") for name in header] for row in rows)]


def _cells(case: Case) -> dict[str, str]:
    rest = json.loads(_json(case_to_row(case)))
    row = {heading: column.take(rest) for heading, column in _COLUMNS.items()}
    for at, passage in enumerate(rest.get(PASSAGES, ())):
        options = [passage, *passage.get("alternatives", ())]
        for part in options:
            if part.keys() - {"doc_id", "text", "grade", "alternatives"}:
                part[_CHECK] = _check(part)
        for name, column in _OF_A_PASSAGE.items():
            if any(parts := [column.take(part) for part in options]):
                row[_heading(name, at)] = "\nOR\n".join(part or _NOTHING for part in parts)
    for heading, column in _strata_columns(case.strata).items():
        # Under a changed heading, only the last column knows the stratum's name.
        strata = rest["strata"] if heading == column.field else dict(case.strata)
        row[heading] = column.take(strata)
    return row | {REST: _json({"version": VERSION, "row": row_hashes(case), "rest": rest})}


def is_export(row: Row) -> bool:
    return "version" in str(row.get(REST))


def read_sheet(source: Source, rows: Rows) -> None:
    for where, row in rows:
        source.add(where, _case, {name: unguarded(str(cell)) for name, cell in row.items()}, source)
    for heading in dict.fromkeys(heading for _, row in rows for heading in row if heading != REST):
        role = heading if heading in _COLUMNS else "strata"
        if of_passage := _PASSAGE_HEADING.fullmatch(heading):
            role = of_passage[1]
        source.columns.setdefault(role, []).append(heading)


def _case(row: dict[str, str], source: Source) -> Row:
    numbers = [int(found[2] or 1) for name in row if (found := _PASSAGE_HEADING.fullmatch(name))]
    try:
        stored = json.loads(row.pop(REST, "{}"))
        if stored.get("version", VERSION) != VERSION:
            raise BadRowError("it was exported by a newer ragci. Upgrade ragci")
        case: Row = stored.get("rest", {})
        # A row that was copied and given another id is a new question.
        if "id" in case and as_cell(str(case["id"])) == row.get("id", ""):
            source.exported.setdefault(case["id"], str(stored.get("row")))
        else:
            case = {}
        for heading, column in _COLUMNS.items():
            column.apply(case, row.pop(heading, ""))
        slots = zip_longest(case.get(PASSAGES, ()), range(max(numbers, default=0)))
        case[PASSAGES] = [p for at, (old, _) in enumerate(slots) for p in _passage(old, row, at)]
        for heading, column in _strata_columns(case.setdefault("strata", {})).items():
            column.apply(case["strata"], row.pop(column_name(heading), ""))
        # The columns that are left are new strata.
        return case | {"strata": case["strata"] | row}
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        raise BadRowError(f"its {REST} cell was edited. Empty the cell") from None


def _passage(stored: Row | None, row: dict[str, str], at: int) -> list[Row]:
    """A passage as its cells now have it; none if they are empty."""
    texts = {name: row.pop(_heading(name, at), "") for name in _OF_A_PASSAGE}
    # `a.md OR b.md` names two documents, but a quote may well have the word.
    is_inline = all(map(is_file_name, cells.options_of(texts["document"], inline=True)))
    split = [cells.options_of(texts[name], is_inline and name == "document") for name in texts]
    has_options = max(map(len, split)) > 1
    passages = []
    earlier = [stored, *stored.pop("alternatives", ())] if stored else []
    for option, its_cells in enumerate(zip_longest(*split, fillvalue="")):
        part = earlier[option] if option < len(earlier) else {}
        for column, cell in zip(_OF_A_PASSAGE.values(), its_cells, strict=True):
            column.apply(part, "" if has_options and cell == _NOTHING else cell)
        # Offsets and marks belong to the quote and document that they were found for.
        if part.pop(_CHECK, None) not in (None, _check(part)):
            part = {key: part[key] for key in ("doc_id", "text", PAGE, "grade") if key in part}
        if part.keys() & {"doc_id", "text"}:
            passages.append(part)
    return cells.any_of(passages)


def execute(project: Project, save: bool = True) -> Outcome:
    store, name = golden_store(project), project.settings.golden.out
    if name is None or (path := project.root / name).suffix.lower() not in (".xlsx", ".csv"):
        raise InputError("Name an xlsx or CSV file: `ragci golden export golden.out=golden.xlsx`.")
    cases = read_golden(store.path)
    if path.exists() and not _is_replaceable(path, cases):
        raise InputError(
            f"golden.out: {path} holds something that {store.path} doesn't. Import it first, "
            "delete it, or name another file."
        )
    rows, waiting = sheet_of(cases), len(store.read().waiting)
    if save:
        write_table(path, rows)
    blocks: list[Block] = [Paragraph(f"Columns: {some(rows[0])}.")]
    if waiting:
        blocks.append(Paragraph(f"It leaves out {waiting:,} that wait for review.", "warning"))
    step = command_line(project, "golden import", f"golden.source={name}")
    blocks += [Paragraph("Edit any column but the last, and then:"), Commands([step])]
    title = f"{'Wrote' if save else 'Would write'} {count(len(cases), 'question')} to {name}"
    return Outcome(Exported(name, len(cases), rows[0], waiting), View(title, "good", blocks))


plan = partial(execute, save=False)


def _is_replaceable(path: Path, cases: Sequence[Case]) -> bool:
    """Whether it is an earlier export, each of whose edits is in the golden set by now."""
    source = Source("", "sheet")
    try:
        read_sheet(source, list(table_rows(path, [REST, *_COLUMNS])))
    except InputError:
        return path.is_file() and not path.stat().st_size
    taken = set(source.exported.values())
    for case in cases:
        provenance = Provenance.of(case)
        taken |= {row_hashes(case), provenance.row, provenance.sheet.partition(":")[2]}
    is_whole = bool(source.exported) and not source.skipped
    return is_whole and all(row_hashes(case) in taken for _, case in source.cases)
