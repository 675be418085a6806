"""Corpora: a folder of documents, one document, or files of many.

A file of many is JSONL, JSON, CSV, Parquet or TREC's `<DOC>` markup.
"""

import html
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ragci.contract import Document
from ragci.errors import InputError
from ragci.io.documents import READERS, TextCache, UnreadableError, read_document
from ragci.io.files import STATE_DIR, Root
from ragci.io.rows import TABLE_SUFFIXES, Rows, convert_row, open_bytes, rows, suffix_of
from ragci.io.tables import column_name
from ragci.record import fingerprint

_NAMED_IN_A_WARNING = 50
_ABOUT_A_FOLDER = ("readme", "license", "licence")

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


class CorpusSource(Protocol):
    """The `corpus` settings that say what to read."""

    @property
    def path(self) -> str | None: ...
    @property
    def include(self) -> Sequence[str]: ...
    @property
    def exclude(self) -> Sequence[str]: ...
    @property
    def columns(self) -> Any: ...


def open_corpus(
    settings: CorpusSource,
    warn: Callable[[str], None],
    root: Root | None = None,
    save: bool = True,
) -> Iterable[Document] | None:
    """The whole corpus, before `corpus.sample`; None where none is configured.

    Without `save`, the text of its documents is not added to the cache.
    """
    if settings.path is None:
        return None
    root = root or Root()
    path, cache = root / settings.path, TextCache(root / STATE_DIR / "text", save)
    if not path.exists():
        raise InputError(f"corpus.path: there is no file or folder at {path}.")
    wanted = Selection(settings.include, settings.exclude)
    columns = Columns(settings.columns.id, settings.columns.text)
    if not path.is_dir():
        if path.suffix.lower() in READERS and not is_trec(path):
            return FolderCorpus(path.parent, [path.name], warn, cache)
        return RowCorpus(path, wanted=wanted, columns=columns)
    names = file_names(path, wanted)
    if not (parts := _collection_files(path, names)):
        return FolderCorpus(path, names, warn, cache)
    _warn_of_skipped(path, set(names) - set(parts), "part of its collection", warn)
    return RowCorpus(*(path / name for name in parts), columns=columns)


def _collection_files(folder: Path, names: Sequence[str]) -> list[str]:
    """The files of a TREC collection, or Parquet shards that have no documents beside them."""
    documents = [name for name in names if Path(name).suffix.lower() in READERS]
    others = sorted(set(names) - set(documents))
    documents = [name for name in documents if Path(name).stem.lower() not in _ABOUT_A_FOLDER]
    if documents and not is_trec(folder / documents[0]):
        return []
    trec = [name for name in (*documents, *others) if is_trec(folder / name)]
    return trec or [name for name in others if name.lower().endswith(".parquet")]


def _warn_of_skipped(
    root: Path, names: Collection[str], what: str, warn: Callable[[str], None]
) -> None:
    if names:
        listed = ", ".join(sorted(names)[:_NAMED_IN_A_WARNING])
        more = len(names) - _NAMED_IN_A_WARNING
        listed += f" and {more:,} more" if more > 0 else ""
        warn(
            f"Skipped files of {root} that are not {what}: {listed}. corpus.exclude silences this."
        )


def page_starts(corpus: Iterable[Document]) -> Mapping[str, list[int]]:
    """By doc_id, for the PDFs that have been read so far."""
    return corpus.page_starts if isinstance(corpus, FolderCorpus) else {}


class Selection:
    """Says whether a doc_id passes `corpus.include` and `corpus.exclude`."""

    def __init__(self, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> None:
        self._include, self._exclude = _patterns("include", include), _patterns("exclude", exclude)

    def __call__(self, doc_id: str) -> bool:
        included = self._include is None or self._include.match_file(doc_id)
        return included and not (self._exclude is not None and self._exclude.match_file(doc_id))


def _patterns(key: str, patterns: Sequence[str]) -> Any:
    if not patterns:
        return None
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(pattern.removeprefix("./") for pattern in patterns)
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
            for name in folders:
                if (link := Path(folder, name)).is_symlink() and (real, name) not in followed:
                    followed.add((real, name))
                    tops += [] if Path(real).is_relative_to(link.resolve()) else [link]
            prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
            # `~$` starts the lock file of a document that is open in Word.
            for name in files:
                if not name.startswith((".", "~$")) and wanted(prefix + name):
                    names.setdefault((real, name), prefix + name)
    return sorted(names.values())


class FolderCorpus:
    def __init__(
        self,
        root: Path,
        names: Sequence[str],
        warn: Callable[[str], None],
        cache: TextCache | None = None,
    ) -> None:
        self._root, self._warn, self._cache = root, warn, cache
        self.page_starts: dict[str, list[int]] = {}
        self._names = [name for name in names if Path(name).suffix.lower() in READERS]
        self._unreadable: set[str] = set()
        if not self._names:
            raise InputError(
                f"corpus.path: {root} holds no document ({', '.join(READERS)}) that "
                "corpus.include and corpus.exclude let through. For JSONL, name the file itself."
            )
        _warn_of_skipped(root, set(names) - set(self._names), "documents", warn)

    def __iter__(self) -> Iterator[Document]:
        for name in self._names:
            if name not in self._unreadable and (text := self._read(name)) is not None:
                yield Document(name, text, {"source": name})
        if len(self._unreadable) == len(self._names):
            raise InputError(f"corpus.path: no document in {self._root} can be read.")

    def _read(self, name: str) -> str | None:
        path = self._root / name
        try:
            if name.encode(errors="replace").decode() != name:
                raise UnreadableError(f"The name {name!a} is not UTF-8. Rename the file.")
            if not path.is_file():
                raise UnreadableError(f"{path} is not a file, or is a broken link.")
            text, starts = read_document(path, self._cache)
        except UnreadableError as error:
            self._unreadable.add(name)
            self._warn(f"Skipped a document. {error}")
            return None
        if starts:
            self.page_starts[name] = starts
        return text


class SampledCorpus:
    """The needed documents, and a share of the others. A smaller share is a subset of a larger."""

    def __init__(
        self, whole: Iterable[Document], needed: Collection[str], share: float, seed: int
    ) -> None:
        self.whole, self.needed, self.share, self.seed = whole, needed, share, seed

    def __iter__(self) -> Iterator[Document]:
        for document in self.whole:
            draw = int(fingerprint(self.seed, document.doc_id), 16) / 16**16
            if draw < self.share or document.doc_id in self.needed:
                yield document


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
        usual = (mapping.get(name) for mapping in (fields, *nested) for name in _NAMES[role])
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
