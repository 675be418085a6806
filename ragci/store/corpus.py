"""Corpora: a folder of documents, or JSONL."""

from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from ragci.contract import Document
from ragci.core.errors import InputError
from ragci.core.protocols import Corpus
from ragci.core.record import fingerprint
from ragci.core.settings.golden import CorpusSettings
from ragci.store.files import read_text
from ragci.store.jsonl import convert_row, read_rows, with_known_spelling

_TEXT_SUFFIXES = (".txt", ".md", ".markdown")


def open_corpus(settings: CorpusSettings, warn: Callable[[str], None]) -> Corpus | None:
    """The whole corpus, before `corpus.sample`; None where none is configured."""
    if settings.path is None:
        return None
    path = Path(settings.path)
    if not path.exists():
        raise InputError(f"corpus.path: there is no file or folder at {path}.")
    return FolderCorpus(path, warn) if path.is_dir() else JsonlCorpus(path)


class FolderCorpus:
    def __init__(self, root: Path, warn: Callable[[str], None]) -> None:
        names = sorted(
            path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()
        )
        names = [name for name in names if "/." not in f"/{name}"]
        self._root = root
        self._names = [name for name in names if name.lower().endswith(_TEXT_SUFFIXES)]
        if not self._names:
            raise InputError(f"corpus.path: {root} holds no .txt or .md file.")
        if skipped := sorted(set(names) - set(self._names)):
            warn(f"Skipped {len(skipped)} files of {root}: {', '.join(skipped[:10])}.")

    def __iter__(self) -> Iterator[Document]:
        for name in self._names:
            yield Document(name, read_text(self._root / name), {"source": name})


class JsonlCorpus:
    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[Document]:
        seen: set[str] = set()
        for where, row in read_rows(self._path):
            row = with_known_spelling(row, Document.__struct_fields__)
            if type(row.get("doc_id")) is int:
                row["doc_id"] = str(row["doc_id"])
            document = convert_row(where, {**row, "metadata": row.get("metadata") or {}}, Document)
            if document.doc_id in seen:
                raise InputError(f"{where}: the doc_id {document.doc_id!r} is used twice.")
            seen.add(document.doc_id)
            yield document
        if not seen:
            raise InputError(f"corpus.path: {self._path} holds no documents.")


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
