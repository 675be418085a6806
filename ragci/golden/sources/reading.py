"""Opens a source, and chooses its format by its fields. An importer is one entry of `FORMATS`."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from ragci.config.settings import Columns, GoldenSettings
from ragci.contract import Document
from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden import sheets
from ragci.golden.records import Source
from ragci.golden.sources import public_sets, roles
from ragci.golden.sources.cases import read_columns
from ragci.golden.sources.cells import parsed
from ragci.golden.sources.layout import Layout
from ragci.golden.sources.nesting import Rows, question_lines, rows_in, search
from ragci.golden.traffic import traffic_sign
from ragci.io import rows as files
from ragci.io.corpus import FolderCorpus, file_names
from ragci.io.documents import READERS
from ragci.io.files import open_text, suffix_of
from ragci.io.rows import Row
from ragci.io.tables import WORKBOOK_SUFFIXES, column_name, table_rows
from ragci.model.case import Case
from ragci.model.protocols import Corpus
from ragci.record import fingerprint
from ragci.text.names import DocumentNames

_JSON = (".json", ".jsonl", ".ndjson")
_QUESTION_FILES = (*_JSON, *WORKBOOK_SUFFIXES, ".csv", ".tsv", ".qrels", ".parquet")
_KEEP_DOCUMENTS = "The source has documents. To keep them, add corpus.path=tests/corpus.jsonl."
_UNCHECKED = "With no corpus.path the quotes are unchecked. Runs compare them with chunks' text."
QRELS = ("trec", "beir")


class Format(NamedTuple):
    name: str
    fits: Callable[[Row], object]
    """It is given one row that has every column of the file."""
    prefers: str = ""
    """The columns that it takes before any other."""
    read: Callable[[Source, Rows], None] | None = None
    """For a layout that needs code of its own."""


def _has(*choices: str) -> Callable[[Row], bool]:
    return lambda row: any(row.keys() >= set(columns.split()) for columns in choices)


def _is_squad(row: Row) -> bool:
    is_nested = isinstance(row.get("data"), list) and any(
        isinstance(article, dict) and "paragraphs" in article for article in row["data"]
    )
    return is_nested or ("context" in row and "answer_start" in str(row.get("answers")))


def _read_golden_rows(source: Source, rows: Rows) -> None:
    for where, row in rows:
        source.add(where, dict, row)
    fields = dict.fromkeys(column_name(key) for _, row in rows for key in row)
    source.columns = {key: [key] for key in fields if key in Case.__struct_fields__}
    source.left_out = [key for key in fields if key not in source.columns]


FORMATS = (
    # An export is read as one whatever `golden.format` says.
    Format("sheet", sheets.is_export, read=sheets.read_sheet),
    Format(
        "ragci",
        lambda row: "required_passages" in row or isinstance(row.get("strata"), dict),
        read=_read_golden_rows,
    ),
    Format("hotpotqa", _has("supporting_facts context"), read=public_sets.read_hotpot),
    Format("squad", _is_squad, read=public_sets.read_squad),
    Format("llamaindex", public_sets.has_pairs, read=public_sets.read_pairs),
    Format("chroma", _has("references corpus_id"), "question references corpus_id"),
    Format(
        "llamaindex", _has("query reference_contexts"), "query reference_answer reference_contexts"
    ),
    Format(
        "deepeval",
        lambda row: isinstance(parsed(row.get("input")), str) and "question" not in row,
        "input expected_output context",
    ),
    Format(
        "ragas",
        _has(
            *("user_input", "question reference_contexts", "question ground_truth_context"),
            *("question contexts", "question ground_truths", "question evolution_type"),
        ),
        "user_input question reference ground_truth ground_truths reference_contexts",
    ),
    Format("table", lambda _: True),
)

NAMES = list(dict.fromkeys([*(each.name for each in FORMATS), *QRELS]))


def read_sources(project: Project, path: Path, corpus: Corpus | None) -> list[Source]:
    """Read a file or a BEIR folder, or each file of questions in any other folder."""
    if not path.exists():
        raise InputError(f"golden.source: there is no file or folder at {path}.")
    catalog = DocumentNames(corpus)
    if not path.is_dir():
        return [_read_file(project, path, catalog)]
    if qrels := public_sets.beir_qrels(path):
        return [_read_file(project, qrels, catalog)]
    keys = project.settings.golden
    sources = []
    configured = {(project.root / name).resolve() for name in (keys.path, keys.topics) if name}
    for file in (path / name for name in file_names(path)):
        may_ask = suffix_of(file) in _QUESTION_FILES or file.name.startswith("qrels")
        if may_ask and file.resolve() not in configured:
            try:
                if traffic_sign(file, project.settings):
                    raise InputError("It holds traffic, which is for review. Import it by itself.")
                sources.append(_read_file(project, file, catalog))
            except InputError as error:
                project.console.warn(f"Skipped {file}. {error}")
    if not sources:
        raise InputError(f"golden.source: {path} holds no file of questions that ragci can read.")
    return sources


def _read_file(project: Project, path: Path, catalog: DocumentNames) -> Source:
    keys, root = project.settings.golden, project.root
    if suffix_of(path) in (".xls", ".ods", ".numbers"):
        raise InputError(f"ragci doesn't read files such as {path}. Save it as xlsx, CSV or JSONL.")
    if path.name == "queries.jsonl" and keys.format in ("auto", "beir"):
        path = public_sets.beir_qrels(path.parent) or path
    if keys.format in QRELS or (keys.format == "auto" and public_sets.looks_like_qrels(path)):
        topics = root / keys.topics if keys.topics else None
        source = public_sets.read_qrels(path, topics, catalog.corpus)
    else:
        source = read_rows(path, keys, catalog)
    if source.format == "chroma" and (corpora := path.with_name("corpora")).is_dir():
        source.documents = FolderCorpus(corpora, file_names(corpora), project.console.warn)
    folder = path.resolve().parent
    if folder.is_relative_to(root.folder):
        source.folder = folder.relative_to(root.folder).as_posix()
    else:
        # Of a folder elsewhere, no more is stored than tells two of BEIR's `qrels` apart.
        source.folder = "/".join(folder.parts[-2 if folder.name == "qrels" else -1 :])
    return source


def read_rows(path: Path, keys: GoldenSettings, catalog: DocumentNames) -> Source:
    """By the first format that fits, among those that `golden.format` allows."""
    values, columns = _structured_values(path), keys.columns
    if values is None:
        rows = _table_rows(path, columns)
    else:
        rows, columns = _nested_rows(str(path), values, columns)
    if not rows:
        raise InputError(f"{path} holds no questions.")
    sample = _first_values(rows)
    allowed = [each for each in FORMATS if keys.format in ("auto", each.name) or each is FORMATS[0]]
    chosen = next((each for each in allowed if each.fits(sample)), allowed[-1])
    source = Source(str(path), chosen.name, examples=sample)
    if chosen.read:
        chosen.read(source, rows)
    else:
        layout = Layout(str(path), rows, columns, chosen.prefers, catalog)
        read_columns(source, [where for where, _ in rows], layout)
    return source


def _first_values(rows: Rows) -> Row:
    """One row that has every column, with the first value that isn't empty."""
    sample: Row = {}
    for _, row in rows:
        for key, value in row.items():
            if sample.get(key) in (None, "", "[]", [], {}):
                sample[key] = value
    sample = {column_name(key): value for key, value in sample.items()}
    # ragas may nest a row in `eval_sample`.
    nested = sample.get("eval_sample")
    return sample | nested if isinstance(nested, dict) else sample


def _structured_values(path: Path) -> list[tuple[str, Any]] | None:
    """What a file of JSON, YAML or Parquet holds; None for any other."""
    suffix = suffix_of(path)
    if suffix == ".parquet":
        return list(files.rows(path))
    if suffix in (".yaml", ".yml"):
        return [(str(path), _yaml_value(path))]
    is_json = suffix in _JSON or (suffix not in (".csv", ".tsv") and files.is_json(path))
    return list(files.json_values(path)) if is_json else None


def _table_rows(path: Path, columns: Columns) -> Rows:
    chosen = {name for each in astuple(columns) if each for name in _first_columns(each)}
    if suffix_of(path) in (".txt", ".md") and not chosen and (lines := question_lines(path)):
        return lines
    return list(table_rows(path, lambda cell: 3 if cell in chosen else roles.is_heading(cell)))


def _first_columns(path: str) -> tuple[str, str]:
    """The column that a key names, and the one at which it starts if it is a path."""
    return column_name(path), column_name(re.split(r"[.\[]", path)[0])


def _nested_rows(name: str, values: list[tuple[str, Any]], keys: Columns) -> tuple[Rows, Columns]:
    """The rows, and the keys as paths into one of them."""
    if len(values) == 1:
        # Line numbers mean little in a file that is one value.
        whole = values[0][1]
        values = [(name, whole)]
        if isinstance(whole, dict) and (_is_squad(whole) or public_sets.has_pairs(whole)):
            return values, keys
        listed = re.match(r"(.+\[\*?\])\.", keys.question or "")
        if listed and isinstance(whole, dict) and (items := search(listed[1], whole)):
            # The paths start at the top of the file, as in `tests[].query`.
            values = [(name, items)]
            keys = Columns(*(path and path.removeprefix(listed[0]) for path in astuple(keys)))

    def names_question(key: str) -> bool:
        if keys.question is None:
            return roles.role_of(key) == "question"
        return column_name(key) in _first_columns(keys.question)

    try:
        found = [rows_in(where, value, names_question) for where, value in values]
    except RecursionError:
        raise InputError(f"{name} is nested too deeply.") from None
    return list(chain(*found)), keys


def _yaml_value(path: Path) -> Any:
    """Every scalar stays text, so that `No` and `007` are answers as they were typed."""
    import yaml

    class Loader(yaml.SafeLoader):
        yaml_implicit_resolvers = {
            first: [resolver for resolver in resolvers if resolver[0].endswith(("null", "merge"))]
            for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        }

    with open_text(path) as file:
        text = re.sub(r"(?m)^```\w*$", "", file.read())
    try:
        # Aliases can make a short file endless.
        parts = json.JSONEncoder().iterencode(yaml.load(text, Loader))
        return msgspec.json.decode("".join(islice(parts, 20 * len(text) + 1)))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} can't be read as YAML: {reason}.") from error


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


class _Carried:
    """The documents that came with the sources. Of two with one id, the first is kept."""

    def __init__(self, parts: list[Corpus]) -> None:
        self._parts = parts
        self.ids: set[str] = set()
        """Those of the latest pass over the documents."""

    def __iter__(self) -> Iterator[Document]:
        self.ids = seen = set()
        for document in chain(*self._parts):
            if document.doc_id not in seen:
                seen.add(document.doc_id)
                yield document


def corpus_for(
    project: Project, sources: list[Source], existing: Corpus | None, save: bool
) -> tuple[Corpus | None, int]:
    """The corpus to anchor in, and how many of the sources' own documents were written to it."""
    root, settings = project.root, project.settings
    parts = [source.documents for source in sources if source.documents is not None]
    if settings.corpus.path is None:
        passages = [p for s in sources for _, case in s.cases for p in case.required_passages]
        if parts or any(passage.text for passage in passages):
            sources[-1].notes.append(_KEEP_DOCUMENTS if parts else _UNCHECKED)
        return _Carried(parts) if parts and any(p.doc_id for p in passages) else None, 0
    path, origin = root / settings.corpus.path, root / (settings.golden.source or "")
    if existing is None and not parts and origin.is_dir():
        names = [name for name in file_names(origin) if Path(name).suffix.lower() in READERS]
        parts = [FolderCorpus(origin, names, project.console.warn)] if names else []
    carried = _Carried(parts)
    if existing is None and parts:
        if not save:
            return carried, sum(1 for _ in carried)
        write = files.write_rows if suffix_of(path) in _JSON else _write_folder
        write(path, carried)
    if parts and path.is_dir():
        held = set(file_names(path))
        for source in sources:
            source.cases = [(where, _in_folder(case, held)) for where, case in source.cases]
    return existing or project.corpus(), len(carried.ids)


def _in_folder(case: Case, held: set[str]) -> Case:
    passages = [
        replace(p, doc_id=_file_name(p.doc_id)) if p.doc_id and _file_name(p.doc_id) in held else p
        for p in case.required_passages
    ]
    return replace(case, required_passages=tuple(passages))


def _file_name(doc_id: str) -> str:
    """What a document is called, and so its id, in a folder that ragci wrote."""
    if re.fullmatch(r"\w[\w (),.'&+-]{0,59}", doc_id):
        return doc_id if doc_id.endswith((".txt", ".md")) else f"{doc_id}.txt"
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', doc_id)[:50]}-{fingerprint(doc_id)[:8]}.txt"


def _write_folder(path: Path, documents: Corpus) -> None:
    """Whole or not at all."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".tmp", f".{path.name}.", path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.mkdir()
        for document in documents:
            file = draft / _file_name(document.doc_id)
            if file.exists():
                raise InputError(
                    f"Two documents would both be named {file.name}. "
                    "Give corpus.path a name that ends in .jsonl."
                )
            file.write_bytes(document.text.encode())
        if path.exists():
            path.rmdir()
        draft.rename(path)
