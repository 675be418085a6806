"""Finds a pipeline, an index or a service that would serve both sides of `gate.against`.

Most pipelines read untracked files and call services, for models and keys. What matters is where
their chunks come from, so files are searched for the ids and the words of some of those.
"""

import mmap
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from ragci.config.settings import Node
from ragci.contract import Chunk
from ragci.engine.probes import planned_probes
from ragci.engine.project import Project
from ragci.engine.provenance import named_files
from ragci.engine.runs import LiveRun
from ragci.io.checkout import Checkout
from ragci.io.documents import READERS
from ragci.io.reads import Reads
from ragci.model.run_file import StoredRun
from ragci.record import Record

INSTEAD = "Compare with a recorded baseline instead, with gate.baseline_ref."
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".jar", ".sh", ".rb", ".php", ".dll")
# JSON, pickle and SQLite all store such text as it is.
_PLAIN_WORDS = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ._-]{1,40}")
# Unlike `billing` or `12`, such an id is in no model's vocabulary.
_DISTINCTIVE_ID = re.compile(rb"(?=.*[A-Za-z])(?=.*[^A-Za-z]).{4,}")
_NAMED_AS_AN_INDEX = re.compile(r"(?<!safetensors\.)(?<!bin\.)index", re.I)
_SAMPLED_QUESTIONS, _SAMPLED_PROBES, _SAMPLED_CHUNKS = 50, 5, 20


def same_pipeline(project: Project, branchs: Node, checkout: Checkout) -> str | None:
    """What both sides would do, where the settings alone show that they can't differ."""
    adapter = project.settings.adapter
    if isinstance(adapter.get("url"), str) and _service(adapter) == _service(branchs):
        return "call the same deployed service"
    key = "command" if "command" in adapter else "path"
    if not adapter["_target_"].startswith("ragci.") or adapter.get(key) != branchs.get(key):
        return None
    files = named_files(project.root, {key: adapter.get(key)})
    untracked = [file for file in files if checkout.is_lent(file)]
    if any(file.is_relative_to(checkout.folder) and file not in untracked for file in files):
        return None
    programs = [f for f in untracked if f.suffix in _SCRIPTS or os.access(f, os.X_OK)]
    shared = files if key == "path" else programs
    return f"use {shared[0].name}, which git doesn't track" if shared else None


def _service(adapter: Node) -> tuple[str, str]:
    parts = urlsplit(str(adapter.get("url")))
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(":80").removesuffix(":443")
    return host.replace("127.0.0.1", "localhost"), parts.path.rstrip("/")


class Sources(Record, frozen=True):
    """What the merge base's chunks may come from, besides its commit."""

    found: list[str] = []
    """Untracked files, or else addresses."""
    left: dict[str, int] = {}
    """Indexes that it built outside its checkout, each with its time of writing."""

    def shared_with(self, branch: Reads) -> list[str]:
        """An index that was left is shared if the branch opened it, and didn't build it anew."""
        opened = {Path(name).resolve() for name in branch.read | branch.databases}
        reused = [
            name
            for name, written in self.left.items()
            if (file := Path(name)) in opened
            if file.is_file() and file.stat().st_mtime_ns == written
        ]
        return sorted({*self.found, *reused})


def shared_sources(source: LiveRun, stored: StoredRun, checkout: Checkout) -> Sources:
    project = source.configuration.project
    if project.is_builtin or project.settings.adapter.keys() & {"url", "path"}:
        return Sources()
    sample = _some_chunks(source, stored)
    reads = project.build.reads
    corpus = (project.root.folder / (project.settings.corpus.path or os.devnull)).resolve()
    named = [checkout.folder / name for name in (*checkout.copied, *checkout.large)]
    lent = {f.resolve() for path in named for f in (path, *path.rglob("*")) if f.is_file()}
    opened = {Path(name).resolve() for name in reads.read | reads.databases}
    opened = {file for file in opened if "site-packages" not in file.parts and file.is_file()}

    def may_be_a_document(file: Path) -> bool:
        is_committed = file.is_relative_to(checkout.folder) and file not in lent
        is_named_so = file.suffix in READERS or file.is_relative_to(corpus)
        return is_named_so or (is_committed and not checkout.is_new(file))

    names = [PurePosixPath(chunk.doc_id) for chunk in sample if chunk.doc_id]
    texts = _needles(chunk.text for chunk in sample)
    ids = _needles(name.name for name in names)
    documents = set(filter(may_be_a_document, opened))
    opens_one = {name.stem for name in names} & {file.stem for file in documents}
    reads_documents = reads.reads_corpus or opens_one or _hold_most(documents, texts or ids)
    builds_its_own = reads_documents or reads.starts_programs

    def is_an_index(file: Path) -> bool:
        if file.suffix in (".log", ".py", ".pyc") or may_be_a_document(file):
            return False
        if file in lent and _NAMED_AS_AN_INDEX.search(file.name):
            return True
        # Beside documents, a file with their words and not their ids is a cache of embeddings.
        if _hold_most([file], texts):
            return not reads_documents or _hold_most([file], ids)
        are_telling = not texts or all(map(_DISTINCTIVE_ID.match, ids))
        return are_telling and _hold_most([file], ids)

    # C libraries and other programs open files unseen.
    unseen = {file for file in lent if not reads_documents or file.suffix == ".faiss"}
    written = {Path(name).resolve() for name in reads.written if Path(name).is_file()}
    built = {f for f in opened | unseen | written if builds_its_own and checkout.is_new(f)}
    found = [checkout.name_of(f) for f in sorted((opened | unseen) - built) if is_an_index(f)]
    outside = sorted(file for file in built if not file.is_relative_to(checkout.folder))
    return Sources(
        found if found or builds_its_own or not sample else sorted(reads.addresses),
        {str(file): file.stat().st_mtime_ns for file in outside if is_an_index(file)},
    )


def _some_chunks(source: LiveRun, stored: StoredRun) -> list[Chunk]:
    """Each of another document. A project with no questions is asked a few probes."""
    traces = [seen.trace for seen in islice(stored.observations(), _SAMPLED_QUESTIONS)]
    if not traces:
        cases = planned_probes(source.configuration)[:_SAMPLED_PROBES]
        traces = [trace for _, trace in source.evaluator.ask(source.configuration, cases)]
    chunks = (c for t in traces if t.whole_retrieval for c in t.whole_retrieval.all_chunks)
    return list({chunk.doc_id or chunk.text: chunk for chunk in chunks}.values())[:_SAMPLED_CHUNKS]


def _needles(texts: Iterable[str]) -> set[bytes]:
    found = (max(_PLAIN_WORDS.findall(text), key=len, default=text[:8]) for text in texts)
    return {needle.encode(errors="replace") for needle in found if needle}


def _hold_most(files: Iterable[Path], needles: set[bytes]) -> bool:
    missing = set(needles)
    for file in files:
        # An empty file can't be mapped.
        with suppress(OSError, ValueError), file.open("rb") as opened:
            content = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
            missing = {needle for needle in missing if content.find(needle) < 0}
    return 4 * len(missing) < len(needles)
