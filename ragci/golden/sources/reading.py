"""Opens a source, and chooses its reader by its fields."""

import json
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ragci.config.settings import Columns, GoldenSettings
from ragci.errors import InputError
from ragci.golden.catalog import Catalog
from ragci.golden.records import Source
from ragci.golden.sheets import REST, read_sheet
from ragci.golden.sources.cases import read_columns
from ragci.golden.sources.cells import case_of
from ragci.golden.sources.nesting import Rows, question_lines, rows_in, search
from ragci.golden.sources.public_sets import (
    beir_qrels,
    has_pairs,
    has_paragraphs,
    looks_like_qrels,
    read_flat_squad,
    read_hotpot,
    read_pairs,
    read_qrels,
    read_squad,
)
from ragci.golden.sources.roles import is_heading, role_of
from ragci.io import rows as files
from ragci.io.corpus import FolderCorpus, file_names
from ragci.io.files import Root
from ragci.io.rows import (
    WORKBOOK_SUFFIXES,
    Row,
    is_json,
    suffix_of,
)
from ragci.io.tables import column_name
from ragci.model.case import Case

_QUESTION_FILES = (
    ".csv",
    ".tsv",
    *WORKBOOK_SUFFIXES,
    ".json",
    ".jsonl",
    ".ndjson",
    ".qrels",
    ".parquet",
)
_OTHER_SPREADSHEETS = (".xls", ".ods", ".numbers")


def read_sources(
    path: Path,
    settings: GoldenSettings,
    warn: Callable[[str], None],
    root: Root,
    catalog: Catalog,
    is_traffic: Callable[[Path], object] = lambda _: False,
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
        is_configured = file.resolve() in {
            (root / p).resolve() for p in (settings.path, settings.topics) if p
        }
        if not is_configured and (
            suffix_of(file) in _QUESTION_FILES or file.name.startswith("qrels")
        ):
            try:
                if is_traffic(file):
                    raise InputError("It holds traffic, which is for review. Import it by itself.")
                sources.append(read(file))
            except InputError as error:
                warn(f"Skipped {file}. {error}")
    if not sources:
        raise InputError(f"golden.source: {path} holds no file of questions that ragci can read.")
    return sources


class Reader(NamedTuple):
    """A layout that needs code of its own. One that only has its own names is a `Preset`."""

    name: str
    fits: Callable[[Row], object]
    """Whether a row, or the whole file, is in this layout."""
    read: Callable[[str, Rows], Source]


def _read_golden_rows(name: str, rows: Rows) -> Source:
    source = Source(name, "ragci")
    for where, row in rows:
        source.add(where, case_of, row)
    fields = dict.fromkeys(column_name(key) for _, row in rows for key in row)
    source.columns = {key: [key] for key in fields if key in Case.__struct_fields__}
    source.left_out = [key for key in fields if key not in source.columns]
    return source


READERS = (
    Reader("sheet", lambda row: str(row.get(REST)).startswith('{"version"'), read_sheet),
    Reader(
        "ragci",
        lambda row: "required_passages" in row or isinstance(row.get("strata"), dict),
        _read_golden_rows,
    ),
    Reader("hotpotqa", lambda row: {"supporting_facts", "context"} <= row.keys(), read_hotpot),
    Reader(
        "squad",
        lambda row: "context" in row and "answer_start" in str(row.get("answers")),
        read_flat_squad,
    ),
)
WHOLE_FILE_READERS = (
    Reader("llamaindex", has_pairs, read_pairs),
    Reader("squad", has_paragraphs, read_squad),
)


def _read_source(
    path: Path, settings: GoldenSettings, warn: Callable[[str], None], catalog: Catalog
) -> Source:
    name, kind, suffix, columns = str(path), settings.format, suffix_of(path), settings.columns
    if suffix in _OTHER_SPREADSHEETS:
        raise InputError(f"ragci doesn't read {suffix} files. Save {path} as xlsx, CSV or JSONL.")
    qrels = beir_qrels(path.parent)
    if qrels and kind in ("auto", "beir") and path.name == "queries.jsonl":
        return read_qrels(qrels, None, catalog)
    if (values := _structured_values(path)) is not None:
        whole = values[0][1] if len(values) == 1 and isinstance(values[0][1], dict) else {}
        for reader in WHOLE_FILE_READERS:
            if kind in ("auto", reader.name) and reader.fits(whole):
                return reader.read(name, [(name, whole)])
        listed = re.match(r"(.+\[\*?\])\.", columns.question or "")
        if listed and (items := search(listed[1], whole)):
            # The paths start at the top of the file, as in `tests[].query`.
            values, paths = [(name, items)], msgspec.structs.astuple(columns)
            columns = Columns(*(path and path.removeprefix(listed[0]) for path in paths))
        rows = _nested_rows(name, values, columns)
    elif kind in ("trec", "beir") or (
        kind == "auto" and suffix not in WORKBOOK_SUFFIXES and looks_like_qrels(path)
    ):
        return read_qrels(path, Path(settings.topics) if settings.topics else None, catalog)
    else:
        rows = _table(path, columns)
    source = _from_rows(name, kind, rows, columns, catalog)
    if source.format == "chroma" and (corpora := path.with_name("corpora")).is_dir():
        source.documents = FolderCorpus(corpora, file_names(corpora), warn)
    return source


def _structured_values(path: Path) -> list[tuple[str, Any]] | None:
    """What a file of JSON, YAML or Parquet holds; None for any other."""
    suffix = suffix_of(path)
    if suffix == ".parquet":
        return list(files.rows(path))
    if suffix in (".yaml", ".yml"):
        return [(str(path), _yaml_value(path))]
    if suffix in (".json", ".jsonl", ".ndjson") or (
        suffix not in (".csv", ".tsv") and is_json(path)
    ):
        return list(files.json_values(path))
    return None


def _table(path: Path, columns: Columns) -> Rows:
    paths = filter(None, msgspec.structs.astuple(columns))
    chosen = {spell(each) for each in paths for spell in (_head, column_name)}
    if suffix_of(path) in (".txt", ".md") and not chosen and (lines := question_lines(path)):
        return lines
    return list(files.table_rows(path, lambda cell: 3 if cell in chosen else is_heading(cell)))


def _head(path: str) -> str:
    """The column at which a path into nested data starts."""
    return column_name(re.split(r"[.\[]", path)[0])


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
    return [row for _, rows in found for row in rows]


def _from_rows(name: str, kind: str, typed: Rows, columns: Columns, catalog: Catalog) -> Source:
    if not typed:
        raise InputError(f"{name} holds no questions.")
    if kind in ("trec", "beir"):
        raise InputError(f"{name} is not a file of qrels. Name that file, or its folder.")
    rows = [(at, {column_name(k).lstrip("_"): v for k, v in row.items()}) for at, row in typed]
    for reader in READERS:
        may_fit = kind == "auto" or reader.name == "sheet"
        if kind == reader.name or (may_fit and any(reader.fits(row) for _, row in rows)):
            return reader.read(name, typed if reader.name in ("sheet", "ragci") else rows)
    return read_columns(name, kind, typed, columns, catalog)


def _yaml_value(path: Path) -> Any:
    """Every scalar stays text, so that `No` and `007` are answers as they were typed."""
    import yaml

    class Loader(yaml.SafeLoader):
        yaml_implicit_resolvers = {
            first: [resolver for resolver in resolvers if resolver[0].endswith(("null", "merge"))]
            for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        }

    with files.open_text(path) as file:
        text = re.sub(r"(?m)^```\w*$", "", file.read())
    try:
        # Aliases can make a short file endless.
        parts = json.JSONEncoder().iterencode(yaml.load(text, Loader))
        return json.loads("".join(islice(parts, 20 * len(text) + 1)))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} can't be read as YAML: {' '.join(str(error).split())}."
        ) from error
