"""Corpora with many documents in a file: JSONL, JSON, CSV, Parquet or TREC's `<DOC>` markup."""

import html
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ragci.contract import Document
from ragci.errors import InputError
from ragci.io.rows import TABLE_SUFFIXES, Rows, convert_row, open_bytes, rows, suffix_of
from ragci.io.tables import column_name

_NAMES = {
    "id": (
        *("doc_id", "_id", "id", "docid", "docno", "document_id", "id_", "pid", "passage_id"),
        *("chunk_id", "uid", "uuid", "url", "file_name", "filename", "path", "source", "title"),
    ),
    "text": (
        *("text", "contents", "content", "page_content", "body", "passage", "document"),
        *("markdown", "context", "abstract"),
    ),
}
_LISTS = [f"{name}.item" for name in ("documents", "docs", "corpus", "passages", "data", "rows")]
_STARTS_AS_TREC = re.compile(rb"(?:\xef\xbb\xbf)?\s*<DOC>.*<DOCNO>", re.IGNORECASE | re.DOTALL)
_TREC_DOCUMENT = re.compile(r"<DOC>(.*?)</DOC>", re.IGNORECASE | re.DOTALL)
_TREC_NUMBER = re.compile(r"<DOCNO>(.*?)</DOCNO>", re.IGNORECASE | re.DOTALL)
_TREC_NOT_TEXT = re.compile(
    r"<(DOCNO|DOCOLDNO|DOCID|DOCHDR|FILEID|PROFILE|script|style)\b.*?</\1>|<!--.*?-->",
    re.IGNORECASE | re.DOTALL,
)


class Columns(NamedTuple):
    """The fields that `corpus.columns` names."""

    id: str | None = None
    text: str | None = None


class RowCorpus:
    def __init__(
        self,
        *paths: Path,
        wanted: Callable[[str], bool] = lambda _: True,
        columns: Columns | None = None,
    ) -> None:
        self._paths, self._wanted = paths, wanted
        self._columns = columns or Columns()

    def __iter__(self) -> Iterator[Document]:
        seen: set[str] = set()
        for where, row in (pair for path in self._paths for pair in _rows(path, self._columns)):
            document = _document(where, row, self._columns)
            if document.doc_id in seen:
                raise InputError(
                    f"{where}: the doc_id {document.doc_id!r} is used twice. If another field "
                    "tells the documents apart, name it with corpus.columns.id."
                )
            if self._wanted(document.doc_id):
                seen.add(document.doc_id)
                yield document
        if not seen:
            raise InputError(
                f"corpus.path: {self._paths[0]} holds no document that corpus.include and "
                "corpus.exclude let through."
            )


def is_trec(path: Path) -> bool:
    try:
        with open_bytes(path) as file:
            return _STARTS_AS_TREC.match(file.read(1000)) is not None
    except InputError:
        return False


def _rows(path: Path, columns: Columns) -> Rows:
    if is_trec(path):
        return _trec_rows(path)
    known = [*_NAMES["id"][:1], *_NAMES["text"], *_NAMES["id"][1:], columns.id, columns.text]
    found = rows(path, list(filter(None, known)), _LISTS)
    if suffix_of(path) in TABLE_SUFFIXES:
        return ((where, row | {"metadata": None}) for where, row in found)
    return found


def _trec_rows(path: Path) -> Rows:
    lines: list[bytes] = []
    with open_bytes(path) as file:
        for number, line in enumerate(file, 1):
            lines.append(line)
            if b"</doc>" not in line.lower():
                continue
            # The old collections have stray bytes of other encodings.
            text = b"".join(lines).decode(errors="replace")
            for body in _TREC_DOCUMENT.findall(text):
                if not (found := _TREC_NUMBER.search(body)):
                    raise InputError(f"{path}:{number}: the document has no <DOCNO>.")
                shown = re.sub(r"</?[A-Za-z][^<>]*>", "\n", _TREC_NOT_TEXT.sub("", body))
                shown = re.sub(
                    r"\s*\n\s*\n\s*", "\n\n", re.sub("\r\n?", "\n", html.unescape(shown))
                )
                yield f"{path}:{number}", {"doc_id": found[1].strip(), "text": shown.strip()}
            lines = [re.split(b"(?i)</doc>", line)[-1]]
    if b"<doc>" in b"".join(lines).lower():
        raise InputError(f"{path} ends in the middle of a document: its last <DOC> has no </DOC>.")


def _document(where: str, row: dict[str, Any], columns: Columns) -> Document:
    fields = {key if key in ("_id", "id_") else column_name(key): v for key, v in row.items()} | row
    doc_id = _field(where, row, fields, "id", columns.id)
    text = _field(where, row, fields, "text", columns.text)
    if isinstance(text, list) and all(isinstance(part, str) for part in text):
        text = "\n\n".join(text)
    is_beir = "_id" in fields and "doc_id" not in fields and columns.text is None
    if is_beir and fields.get("title") and isinstance(text, str):
        # BEIR's published scores are for the title and text together.
        text = f"{fields['title']}\n\n{text}"
    metadata = fields.get("metadata") or {}
    if isinstance(metadata, dict):
        metadata = {name: fields[name] for name in ("title", "url") if fields.get(name)} | metadata
    doc_id = str(doc_id) if type(doc_id) is int else doc_id
    return convert_row(where, {"doc_id": doc_id, "text": text, "metadata": metadata}, Document)


def _field(
    where: str, row: dict[str, Any], fields: dict[str, Any], role: str, named: str | None
) -> Any:
    """The column or JMESPath that was named. Else the first usual name, also inside `metadata`."""
    if named is not None:
        value = fields.get(named, fields.get(column_name(named)))
        value = _search(role, named, fields) if value is None else value
    else:
        nested = [fields[key] for key in ("metadata", "meta") if isinstance(fields.get(key), dict)]
        usual = (own.get(name) for own in (fields, *nested) for name in _NAMES[role])
        value = next((value for value in usual if value is not None), None)
    if value is None:
        problem = f"has nothing at {named!r}" if named else f"has no {_NAMES[role][0]}"
        raise InputError(
            f"{where}: the row {problem}; its fields are {', '.join(list(row)[:12])}. "
            f"Name the right one, or a path into it, with corpus.columns.{role}."
        )
    return value


def _search(role: str, path: str, row: dict[str, Any]) -> Any:
    import jmespath

    try:
        return jmespath.search(path, row)
    except jmespath.exceptions.JMESPathError as error:
        raise InputError(
            f"corpus.columns.{role}: {path!r} is no column and no JMESPath."
        ) from error
