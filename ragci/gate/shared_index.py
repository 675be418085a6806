"""Finds an index or a service that would serve both sides of `gate.against`.

Most pipelines read untracked files and call services, for models and keys. What matters is where
their chunks come from, so files are searched for the ids and the words of some of those.
"""

import mmap
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ragci.contract import Chunk
from ragci.io.documents import READERS
from ragci.io.reads import Reads

# JSON, pickle and SQLite all store such text as it is.
_PLAIN_WORDS = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ._-]{1,40}")
# Unlike `billing` or `12`, such an id is in no model's vocabulary.
_DISTINCTIVE_ID = re.compile(rb"(?=.*[A-Za-z])(?=.*[^A-Za-z]).{4,}")
_NAMED_AS_AN_INDEX = re.compile(r"(?<!safetensors\.)(?<!bin\.)index", re.I)
_NO_INDEX = (".log", ".py", ".pyc", *READERS)
_SAMPLE = 20


@dataclass(frozen=True)
class Origins:
    """What is known of where a pipeline in a temporary checkout got its data."""

    reads: Reads
    checkout: Path
    lent: Collection[Path]
    """The untracked files that the checkout was given."""
    corpus: Path | None
    started_at: float

    def shared(self, chunks: Iterable[Chunk]) -> list[str]:
        """The untracked files, or else the addresses, from which these chunks may come."""
        sample = list({chunk.doc_id or chunk.text: chunk for chunk in chunks}.values())[:_SAMPLE]
        names = [PurePosixPath(chunk.doc_id) for chunk in sample if chunk.doc_id]
        texts, ids = _needles(chunk.text for chunk in sample), _needles(n.name for n in names)
        opened = {Path(name).resolve() for name in self.reads.read | self.reads.databases}
        opened = {file for file in opened if "site-packages" not in file.parts and file.is_file()}
        documents = set(filter(self._may_be_a_document, opened))
        reads_documents = (
            self.reads.reads_corpus
            or not {name.stem for name in names}.isdisjoint(file.stem for file in documents)
            or _hold_most(documents, texts or ids)
        )
        builds_its_own = reads_documents or self.reads.starts_programs

        def is_an_index(file: Path) -> bool:
            if file.suffix in _NO_INDEX or self._may_be_a_document(file):
                return False
            if builds_its_own and file.stat().st_mtime > self.started_at:
                return False
            if file in self.lent and _NAMED_AS_AN_INDEX.search(file.name):
                return True
            # Beside documents, a file with their words and not their ids is a cache of embeddings.
            if _hold_most([file], texts):
                return not reads_documents or _hold_most([file], ids)
            is_telling = not texts or all(map(_DISTINCTIVE_ID.match, ids))
            return is_telling and _hold_most([file], ids)

        # C libraries and other programs open files unseen.
        unseen = (f for f in self.lent if not reads_documents or f.suffix == ".faiss")
        shared = [str(file) for file in sorted({*opened, *unseen}) if is_an_index(file)]
        return shared if shared or builds_its_own or not sample else sorted(self.reads.addresses)

    def _may_be_a_document(self, file: Path) -> bool:
        if file.suffix in READERS or (self.corpus and file.is_relative_to(self.corpus)):
            return True
        is_old = file.stat().st_mtime <= self.started_at
        return is_old and file.is_relative_to(self.checkout) and file not in self.lent


def _needles(texts: Iterable[str]) -> set[bytes]:
    found = (max(_PLAIN_WORDS.findall(text), key=len, default=text[:8]) for text in texts)
    return {needle.encode(errors="replace") for needle in found if needle}


def _hold_most(files: Iterable[Path], needles: set[bytes]) -> bool:
    missing = set(needles)
    for file in files:
        # An empty file can't be mapped.
        with (
            suppress(OSError, ValueError),
            file.open("rb") as opened,
            mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            missing = {needle for needle in missing if content.find(needle) < 0}
    return 4 * len(missing) < len(needles)
