"""Corpora: a folder of documents, one document, or files of many."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from ragci.contract import Document
from ragci.errors import InputError
from ragci.io.corpus_rows import Columns, RowCorpus, is_trec
from ragci.io.documents import READERS, TextCache, UnreadableError, read_document
from ragci.io.files import STATE_DIR, Root
from ragci.record import fingerprint

_NAMED_IN_A_WARNING = 50
_ABOUT_A_FOLDER = ("readme", "license", "licence")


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
