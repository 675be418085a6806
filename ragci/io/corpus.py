"""Corpora: a folder of documents, one document, or files of many, as rows or in TREC's markup."""

import html
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ragci.contract import Document
from ragci.errors import InputError
from ragci.io.documents import READERS, TextCache, UnreadableError, read_document
from ragci.io.files import STATE_DIR, Root, open_bytes, suffix_of
from ragci.io.rows import TABLE_SUFFIXES, Row, Rows, convert_row, rows
from ragci.io.tables import column_name
from ragci.record import fingerprint
from ragci.text.wording import some

if TYPE_CHECKING:
    from ragci.config.settings import CorpusSettings

Warn: TypeAlias = Callable[[str], None]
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
_ABOUT_A_FOLDER = ("readme", "license", "licence")
_NO_DOCUMENT = "holds no document that corpus.include and corpus.exclude let through."
_TREC_START = re.compile(rb"(?is)(?:\xef\xbb\xbf)?\s*<DOC>.*<DOCNO>")
_TREC_NOT_TEXT = r"(?is)<(DOC(?:NO|OLDNO|ID|HDR)|FILEID|PROFILE|script|style)\b.*?</\1>|<!--.*?-->"


def open_corpus(
    settings: "CorpusSettings", warn: Warn, root: Root | None = None, save: bool = True
) -> Iterable[Document] | None:
    """The whole corpus, before `corpus.sample`. With `save`, extracted text is cached."""
    if settings.path is None:
        return None
    root = root or Root()
    path = root / settings.path
    cache = TextCache(root / STATE_DIR / "text", save)
    if not path.exists():
        raise InputError(f"corpus.path: there is no file or folder at {path}.")
    wanted = Selection(settings.include, settings.exclude)
    columns = {"id": settings.columns.id, "text": settings.columns.text}
    if not path.is_dir():
        if _is_document(path.name) and not _is_trec(path):
            return FolderCorpus(path.parent, [path.name], warn, cache)
        return RowCorpus(path, wanted=wanted, columns=columns)
    names = file_names(path, wanted)
    if not (parts := _collection_files(path, names)):
        return FolderCorpus(path, names, warn, cache)
    _warn_of_skipped(path, set(names) - set(parts), "part of its collection", warn)
    return RowCorpus(*(path / name for name in parts), columns=columns)


def _is_document(name: str) -> bool:
    return Path(name).suffix.lower() in READERS


def _collection_files(folder: Path, names: Sequence[str]) -> list[str]:
    """The files of a TREC collection, or Parquet shards that have no documents beside them."""
    documents = (name for name in names if _is_document(name))
    first = next((name for name in documents if Path(name).stem.lower() not in _ABOUT_A_FOLDER), "")
    # One document tells, so that a large folder of ordinary ones isn't read twice.
    if first and not _is_trec(folder / first):
        return []
    trec = [name for name in names if _is_trec(folder / name)]
    return trec or [name for name in names if name.lower().endswith(".parquet")]


def _warn_of_skipped(root: Path, names: Collection[str], what: str, warn: Warn) -> None:
    if listed := some(sorted(names), 50):
        warn(f"Skipped files of {root} that aren't {what}: {listed}. corpus.exclude silences this.")


def page_starts(corpus: Iterable[Document]) -> Mapping[str, list[int]]:
    """By doc_id, for the PDFs that have been read so far."""
    return corpus.page_starts if isinstance(corpus, FolderCorpus) else {}


class Selection:
    """Says whether a doc_id passes `corpus.include` and `corpus.exclude`."""

    def __init__(self, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> None:
        self._include = _matcher("include", include) if include else lambda _: True
        self._exclude = _matcher("exclude", exclude) if exclude else lambda _: False

    def __call__(self, doc_id: str) -> bool:
        return self._include(doc_id) and not self._exclude(doc_id)


def _matcher(key: str, patterns: Sequence[str]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(line.removeprefix("./") for line in patterns).match_file
    except ValueError as error:
        raise InputError(f"corpus.{key}: {error}.") from error


def file_names(root: Path, wanted: Callable[[str], bool] = bool) -> list[str]:
    """The relative POSIX path of every wanted file that isn't hidden, in order.

    A file that a link to a folder leads to as well is listed once, by its real path.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"Can't read {error.filename}: {error.strerror}.")

    names: dict[tuple[str, str], str] = {}
    # Links wait until the real folders are done. Each is followed once, so a cycle ends.
    tops, followed = [root], set()
    for top in tops:
        for folder, folders, files in os.walk(top, onerror=refuse):
            real = os.path.realpath(folder)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for link in filter(Path.is_symlink, (Path(folder, name) for name in folders)):
                leads_up = Path(real).is_relative_to(link.resolve())
                if not leads_up and (real, link.name) not in followed:
                    followed.add((real, link.name))
                    tops.append(link)
            prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
            for name in files:
                # `~$` starts the lock file of a document that is open in Word.
                if not name.startswith((".", "~$")) and wanted(prefix + name):
                    names.setdefault((real, name), prefix + name)
    return sorted(names.values())


class FolderCorpus:
    """One document a file. One that can't be read is named once, and left out."""

    def __init__(
        self, root: Path, names: Sequence[str], warn: Warn, cache: TextCache | None = None
    ) -> None:
        self._root, self._warn, self._cache = root, warn, cache
        self.page_starts: dict[str, list[int]] = {}
        self._names = dict.fromkeys(filter(_is_document, names))
        if not self._names:
            advice = f"Documents end in {', '.join(READERS)}. For JSONL, name the file itself."
            raise InputError(f"corpus.path: {root} {_NO_DOCUMENT} {advice}")
        _warn_of_skipped(root, set(names) - set(self._names), "documents", warn)

    def __iter__(self) -> Iterator[Document]:
        for name in list(self._names):
            path = self._root / name
            try:
                if name.encode(errors="replace").decode() != name:
                    raise UnreadableError(f"The name {name!a} is not UTF-8. Rename the file.")
                if not path.is_file():
                    raise UnreadableError(f"{path} is not a file, or is a broken link.")
                text, starts = read_document(path, self._cache)
            except UnreadableError as error:
                self._names.pop(name, None)
                self._warn(f"Skipped a document. {error}")
                continue
            if starts:
                self.page_starts[name] = starts
            yield Document(name, text, {"source": name})
        if not self._names:
            raise InputError(f"corpus.path: no document in {self._root} can be read.")


@dataclass(eq=False)
class SampledCorpus:
    """The needed documents, and a share of the others. A smaller share is a subset of a larger."""

    whole: Iterable[Document]
    needed: Collection[str]
    share: float
    seed: int

    def __iter__(self) -> Iterator[Document]:
        for document in self.whole:
            draw = int(fingerprint(self.seed, document.doc_id), 16) / 16**16
            if draw < self.share or document.doc_id in self.needed:
                yield document


class RowCorpus:
    """One document a row. `columns` names the field of its `id` or `text`, or a path to it."""

    def __init__(
        self,
        *paths: Path,
        wanted: Callable[[str], bool] = lambda _: True,
        columns: Mapping[str, str | None] = {},
    ) -> None:
        self._paths, self._wanted = paths, wanted
        self._columns = {role: name for role, name in columns.items() if name}

    def __iter__(self) -> Iterator[Document]:
        seen: set[str] = set()
        known = ["doc_id", *_NAMES["text"], *_NAMES["id"], *self._columns.values()]
        for path in self._paths:
            is_table = suffix_of(path) in TABLE_SUFFIXES
            found = _trec_rows(path) if _is_trec(path) else rows(path, known, _LISTS)
            for where, row in found:
                # A table's cell is text, and a document's metadata is an object.
                document = self._document(where, row | {"metadata": None} if is_table else row)
                if document.doc_id in seen:
                    raise InputError(
                        f"{where}: the doc_id {document.doc_id!r} is used twice. If another field "
                        "tells the documents apart, name it with corpus.columns.id."
                    )
                if self._wanted(document.doc_id):
                    seen.add(document.doc_id)
                    yield document
        if not seen:
            raise InputError(f"corpus.path: {self._paths[0]} {_NO_DOCUMENT}")

    def _document(self, where: str, row: Row) -> Document:
        row = {column_name(key): value for key, value in row.items()} | row
        doc_id, text = self._field(where, row, "id"), self._field(where, row, "text")
        if isinstance(text, list) and all(isinstance(part, str) for part in text):
            text = "\n\n".join(text)
        is_beir = "_id" in row and "doc_id" not in row and "text" not in self._columns
        if is_beir and row.get("title") and isinstance(text, str):
            # BEIR's published scores are for the title and text together.
            text = f"{row['title']}\n\n{text}"
        metadata = row.get("metadata") or {}
        if isinstance(metadata, dict):
            metadata = {name: row[name] for name in ("title", "url") if row.get(name)} | metadata
        doc_id = str(doc_id) if type(doc_id) is int else doc_id
        return convert_row(where, {"doc_id": doc_id, "text": text, "metadata": metadata}, Document)

    def _field(self, where: str, row: Row, role: str) -> Any:
        """The column or JMESPath that was named, or else a usual name, also inside `metadata`."""
        named = self._columns.get(role)
        values = _values_at(named, row) if named else _usual_values(role, row)
        for value in values:
            if value is not None:
                return value
        problem = f"has nothing at {named!r}" if named else f"has no {_NAMES[role][0]}"
        raise InputError(
            f"{where}: the row {problem}; its fields are {', '.join(list(row)[:12])}. "
            f"Name the right one, or a JMESPath into it, with corpus.columns.{role}."
        )


def _values_at(named: str, row: Row) -> Iterator[Any]:
    yield row.get(named)
    yield row.get(column_name(named))
    import jmespath

    with suppress(jmespath.exceptions.JMESPathError):
        yield jmespath.search(named, row)


def _usual_values(role: str, row: Row) -> Iterator[Any]:
    for fields in (row, row.get("metadata"), row.get("meta")):
        if isinstance(fields, dict):
            yield from map(fields.get, _NAMES[role])


def _is_trec(path: Path) -> bool:
    with suppress(InputError), open_bytes(path) as file:
        return _TREC_START.match(file.read(1000)) is not None
    return False


def _trec_rows(path: Path) -> Rows:
    pending = ""
    with open_bytes(path) as file:
        for number, line in enumerate(file, 1):
            # The old collections have stray bytes of other encodings.
            pending += line.decode(errors="replace")
            if b"</doc>" not in line.lower():
                continue
            *bodies, pending = re.split("(?i)</doc>", pending)
            for body in bodies:
                if not (found := re.search("(?is)<DOC>(.*?<DOCNO>(.*?)</DOCNO>.*)", body)):
                    raise InputError(f"{path}:{number}: the document has no <DOCNO>.")
                text = re.sub(r"</?[A-Za-z][^<>]*>", "\n", re.sub(_TREC_NOT_TEXT, "", found[1]))
                text = re.sub(r"\s*\n\s*\n\s*", "\n\n", re.sub("\r\n?", "\n", html.unescape(text)))
                yield f"{path}:{number}", {"doc_id": found[2].strip(), "text": text.strip()}
    if "<doc>" in pending.lower():
        raise InputError(f"{path} ends in the middle of a document: its last <DOC> has no </DOC>.")
