"""Opens a source, and chooses its reader by its fields."""

import json
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from ragci.config.settings import Columns, GoldenSettings
from ragci.errors import InputError
from ragci.golden.catalog import Catalog
from ragci.golden.records import Source
from ragci.golden.sheets import REST, read_sheet
from ragci.golden.sources.cells import case_of, is_question
from ragci.golden.sources.names import role_of
from ragci.golden.sources.nesting import Rows, rows_in, search
from ragci.golden.sources.qrels import beir_qrels, looks_like_qrels, read_qrels
from ragci.golden.sources.reading_sets import read_flat_squad, read_hotpot, read_pairs, read_squad
from ragci.golden.sources.rows import read_rows_as
from ragci.io.corpus import FolderCorpus, file_names
from ragci.io.files import Root, read_text
from ragci.io.rows import is_json, json_values, read_lines, suffix_of, table_rows
from ragci.io.rows import rows as file_rows
from ragci.io.tables import column_name
from ragci.model.case import Case

_WORKBOOKS = (".xlsx", ".xlsm")
_QUESTION_FILES = (".csv", ".tsv", *_WORKBOOKS, ".json", ".jsonl", ".ndjson", ".qrels", ".parquet")
_OTHER_SPREADSHEETS = (".xls", ".ods", ".numbers")
_GAP = re.compile(r"[\s\ufeff]*")


def read_sources(
    path: Path, settings: GoldenSettings, warn: Callable[[str], None], root: Root, catalog: Catalog
) -> list[Source]:
    """Read a file or a BEIR folder, or each file of questions in any other folder."""
    if not path.exists():
        raise InputError(f"golden.source: there is no file or folder at {path}.")
    if settings.topics:
        settings = msgspec.structs.replace(settings, topics=str(root / settings.topics))

    def read(file: Path) -> Source:
        source = _read_source(file, settings, warn, catalog)
        folder = Path(source.name).resolve().parent
        is_inside = folder.is_relative_to(root.folder)
        # Of a folder elsewhere, no more is stored than tells two of BEIR's `qrels` apart.
        outside = "/".join(folder.parts[-2 if folder.name == "qrels" else -1 :])
        source.folder = folder.relative_to(root.folder).as_posix() if is_inside else outside
        return source

    if file := beir_qrels(path) if path.is_dir() else path:
        return [read(file)]
    sources = []
    for name in file_names(path):
        file = path / name
        own = file.resolve() in {
            (root / p).resolve() for p in (settings.path, settings.topics) if p
        }
        if not own and (suffix_of(file) in _QUESTION_FILES or file.name.startswith("qrels")):
            try:
                sources.append(read(file))
            except InputError as error:
                warn(f"Skipped {file}. {error}")
    if not sources:
        raise InputError(f"golden.source: {path} holds no file of questions that ragci can read.")
    return sources


def _read_source(
    path: Path, settings: GoldenSettings, warn: Callable[[str], None], catalog: Catalog
) -> Source:
    name, kind, suffix = str(path), settings.format, suffix_of(path)
    if suffix in _OTHER_SPREADSHEETS:
        raise InputError(f"ragci doesn't read {suffix} files. Save {path} as xlsx, CSV or JSONL.")
    if suffix == ".parquet":
        rows = _nested_rows(name, list(file_rows(path)), settings.columns)
    elif (
        suffix in (".yaml", ".yml")
        or suffix in (".json", ".jsonl", ".ndjson")
        or (suffix not in (".csv", ".tsv") and is_json(path))
    ):
        qrels = beir_qrels(path.parent)
        if qrels and kind in ("auto", "beir") and path.name == "queries.jsonl":
            return read_qrels(qrels, None, catalog)
        values = (
            [(name, _yaml_value(path))] if suffix in (".yaml", ".yml") else list(json_values(path))
        )
        whole = values[0][1] if len(values) == 1 else None
        if isinstance(whole, dict) and kind in ("auto", "llamaindex") and _has_pairs(whole):
            return read_pairs(name, whole)
        if isinstance(whole, dict) and kind in ("auto", "squad") and _has_paragraphs(whole):
            return read_squad(name, whole)
        listed = re.match(r"(.+\[\*?\])\.", settings.columns.question or "")
        if listed and isinstance(whole, dict) and (items := search(listed[1], whole)):
            # The paths start at the top of the file, as in `tests[].query`.
            values = [(name, items)]
            paths = msgspec.structs.astuple(settings.columns)
            columns = Columns(*(path and path.removeprefix(listed[0]) for path in paths))
            settings = msgspec.structs.replace(settings, columns=columns)
        rows = _nested_rows(name, values, settings.columns)
    elif kind in ("trec", "beir") or (
        kind == "auto" and suffix not in _WORKBOOKS and looks_like_qrels(path)
    ):
        return read_qrels(path, Path(settings.topics) if settings.topics else None, catalog)
    elif suffix == ".txt" and (lines := _one_a_line(path)):
        rows = lines
    else:
        chosen = {
            spell(own)
            for own in msgspec.structs.astuple(settings.columns)
            if own
            for spell in (_head, column_name)
        }
        rows = list(table_rows(path, lambda cell: 3 * (cell in chosen) or _is_heading(cell)))
    source = _from_rows(name, rows, settings, catalog)
    if source.format == "chroma" and (corpora := path.with_name("corpora")).is_dir():
        source.documents = FolderCorpus(corpora, file_names(corpora), warn)
    return source


def _one_a_line(path: Path) -> Rows:
    """The rows of a text file of nothing but questions."""
    lines = list(read_lines(path))
    asked = [is_question(line) for _, line in lines]
    is_list = 2 * sum(asked) > len(asked) and asked[0]
    return [(where, {"question": line}) for where, line in lines] if is_list else []


def _head(path: str) -> str:
    """The column at which a path into nested data starts."""
    return column_name(re.split(r"[.\[]", path)[0])


def _is_heading(cell: str) -> bool:
    return 1 < len(cell) < 60 and cell[-1] not in "?.!" and role_of(cell) is not None


def _nested_rows(name: str, values: list[tuple[str, Any]], columns: Columns) -> Rows:
    def names_question(key: str) -> bool:
        if columns.question is None:
            return role_of(key) == "question"
        return column_name(key) in (column_name(columns.question), _head(columns.question))

    try:
        found = [(where, rows_in(where, value, names_question)) for where, value in values]
    except RecursionError:
        raise InputError(f"{name} is nested too deeply.") from None
    if len(found) == 1:
        # Line numbers mean little in a file that is one value.
        return [(at.replace(f"{found[0][0]}:", f"{name}:", 1), row) for at, row in found[0][1]]
    return [row for _, own in found for row in own]


def _from_rows(name: str, typed: Rows, settings: GoldenSettings, catalog: Catalog) -> Source:
    if not typed:
        raise InputError(f"{name} holds no questions.")
    rows = [(at, {column_name(k).lstrip("_"): v for k, v in row.items()}) for at, row in typed]
    kind = _format_of(rows) if settings.format == "auto" else settings.format
    if any(str(row.get(REST)).startswith('{"version"') for _, row in rows):
        return read_sheet(name, typed)
    if kind in ("trec", "beir"):
        raise InputError(f"{name} is not a file of qrels. Name that file, or its folder.")
    if kind == "ragci":
        source = Source(name, kind)
        for where, row in typed:
            source.add(where, case_of, row)
        fields = dict.fromkeys(key for _, row in rows for key in row)
        source.columns = {key: [key] for key in fields if key in Case.__struct_fields__}
        source.left_out = [key for key in fields if key not in source.columns]
    elif kind in ("hotpotqa", "squad"):
        source = (read_hotpot if kind == "hotpotqa" else read_flat_squad)(name, rows)
    else:
        source = read_rows_as(name, kind, typed, settings.columns, catalog)
    return source


def _format_of(rows: Rows) -> str:
    names = {key for _, row in rows for key in row}
    if "required_passages" in names or any(isinstance(r.get("strata"), dict) for _, r in rows):
        return "ragci"
    if {"supporting_facts", "context"} <= names:
        return "hotpotqa"
    if "context" in names and "answer_start" in str(rows[0][1].get("answers")):
        return "squad"
    return "auto"


def _has_pairs(whole: dict[str, Any]) -> bool:
    return "relevant_docs" in whole and isinstance(whole.get("queries"), dict)


def _has_paragraphs(whole: dict[str, Any]) -> bool:
    data = whole.get("data")
    return isinstance(data, list) and any(isinstance(a, dict) and "paragraphs" in a for a in data)


def _yaml_value(path: Path) -> Any:
    """Every scalar stays text, so that `No` and `007` are answers as they were typed."""
    import yaml

    class Loader(yaml.SafeLoader):
        yaml_implicit_resolvers = {
            first: [own for own in resolvers if own[0].endswith(("null", "merge"))]
            for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        }

    text = read_text(path)
    try:
        # Aliases can make a short file endless.
        parts = json.JSONEncoder().iterencode(yaml.load(text, Loader))
        return json.loads("".join(islice(parts, 20 * len(text) + 1)))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} can't be read as YAML: {' '.join(str(error).split())}."
        ) from error
