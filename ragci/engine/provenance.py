"""Where a run came from: when, on which commit, and from what code and documents.

A later run can then name what changed. A small corpus is recorded as a checksum for each document.
A large one is recorded as an invertible Bloom lookup table, which has a fixed size: each document
is added to four of its cells. Subtracting two tables cancels the unchanged documents, and about 40
changed ones can be read from the rest.
"""

import os
import platform
import re
import secrets
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2b
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ragci import __version__
from ragci.config.settings import Node
from ragci.engine.evaluator import Configuration
from ragci.engine.project import Project
from ragci.io import git
from ragci.io.files import STATE_DIR, Root
from ragci.metrics.digests import LABELS
from ragci.model.run import DocumentList, Metric, RunInfo
from ragci.record import fingerprint

_JOB_VARIABLES = (
    ("RAGCI_JOB_ID",),
    ("CI_JOB_ID",),
    ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB", "RUNNER_NAME"),
)
PROGRAM_SUFFIXES = (
    *(".py", ".js", ".cjs", ".mjs", ".ts", ".go", ".rs", ".java", ".kt", ".cs", ".c", ".cpp"),
    *(".rb", ".php", ".sh"),
)
_SOURCE_SUFFIXES = (
    *PROGRAM_SUFFIXES,
    *(".sql", ".j2", ".jinja", ".prompt", ".yml", ".yaml", ".toml", ".ini", ".env"),
)
_MOST_FOLDERS = 5_000

_TEMPLATE = re.compile(r"\.(j2|jinja2?|prompt|sql)$|prompt.*(?<!readme)\.(txt|md|ya?ml|json)$")
_TEST = re.compile(r"(^|/)(tests?/|test_|conftest)|[._]test\.")
_INSTALLED = {"site-packages", "dist-packages", "node_modules", "__pycache__", ".git"}
_MOST_FILES, _MOST_BYTES = 300, 20_000_000
DIGITS = 8
"""How much of a file's digest a run keeps."""
_MOST_CHECKSUMS, _NAME_BYTES = 500, 100
_ROWS, _COLUMNS = 4, 32


def describe_run(
    project: Project, metrics: tuple[Metric, ...], fingerprints: dict[str, str]
) -> RunInfo:
    """`metrics` start with the primary."""
    now = datetime.now(UTC)
    commit, dirty = git.head(project.root)
    if commit is None and (problem := git.problem(project.root)):
        project.console.warn(f"The run can't name its commit. {problem}")
    job = next((names for names in _JOB_VARIABLES if os.environ.get(names[0])), None)
    versions = {"ragci": __version__, "python": platform.python_version(), "numpy": np.__version__}
    return RunInfo(
        id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        created_at=now.isoformat(timespec="seconds"),
        primary=metrics[0].name,
        metrics=metrics,
        config=project.recorded,
        fingerprints=fingerprints,
        versions=versions,
        commit=commit,
        dirty=dirty,
        job=fingerprint([os.environ.get(name) for name in job]) if job else None,
        labels=LABELS,
        repeats=project.settings.runner.repeats,
    )


def resume_signature(project: Project, adapters: Iterable[Node], work: object) -> str:
    """Equal for two commands only where the second may reuse the first one's unfinished `work`.

    Nothing shows from outside which files a pipeline reads, so this covers all that it might: the
    commit, uncommitted changes, source files, installed packages and variables that name a model.
    """
    root, settings = project.root, project.settings
    named = {file for adapter in adapters for file in named_files(root, adapter)}
    folders = {root.folder, *(f.parent for f in named if f.name.endswith(_SOURCE_SUFFIXES))}
    commit, changed, untracked = git.working_tree(root)
    if commit:
        # There, git has said what is new.
        folders.remove(root.folder)
    for folder in folders:
        untracked += _files_under(folder)
    files = {*named, *filter(Path.is_file, project.build.imported().values()), *changed}
    files |= {file for file in untracked if file.name.endswith(_SOURCE_SUFFIXES)}
    # What these say of the pipeline is in `work`, and a higher cap on cost must not lose it.
    inputs = [root.folder / name for name in ("ragci.yaml", "ragci.yml", settings.golden.path)]
    files -= {f for f in files - named if f in inputs or f.is_relative_to(root.folder / STATE_DIR)}
    models = sorted(item for item in os.environ.items() if "MODEL" in item[0].upper())
    digests = [(str(file), file_digest(file)) for file in sorted(files)]
    return fingerprint(work, commit, ascii([digests, models, installed_packages()]))


def installed_packages() -> list[str]:
    return sorted(p.name for p in Path(np.__file__).parents[1].glob("*.dist-info"))


def file_digest(file: Path) -> str | None:
    with suppress(OSError):
        return content_digest(file.read_bytes()) if file.is_file() else None
    return None


def content_digest(content: bytes) -> str:
    """The same whichever line endings git checked the file out with."""
    return fingerprint(content.replace(b"\r\n", b"\n"))


def named_files(root: Root, adapter: Node) -> list[Path]:
    """The files that an adapter's settings name: its code, its results or its program."""
    command = adapter.get("command") or []
    with suppress(ValueError):
        command = shlex.split(command) if isinstance(command, str) else command
    names = [*command, *adapter.values(), *adapter.get("index", {}).values()]
    names += adapter.get("query", {}).values()
    paths = [root.folder / name for name in names if isinstance(name, str)]
    return [path.resolve() for path in paths if os.path.isfile(path)]  # noqa: PTH113 (long text)


def with_sources(info: RunInfo, configuration: Configuration) -> RunInfo:
    """For the end of a run, when the pipeline has read all that it needs."""
    root, scan = configuration.project.root, configuration.dataset.scan
    names = dict.fromkeys(
        Path(os.path.relpath(file, root.folder)).as_posix()
        for file in _pipeline_files(configuration.project)
        if file.is_relative_to(root.repository)
        if file.is_file() and file.stat().st_size <= _MOST_BYTES
    )
    kept = sorted(islice(filter(str.isprintable, names), _MOST_FILES))
    files = {name: (file_digest(root.folder / name) or "")[:DIGITS] for name in kept}
    documents = scan and list_documents(scan.doc_ids, scan.checksums)
    return replace(info, files=files, documents=documents)


def is_unchanged(root: Root, info: RunInfo) -> bool:
    """Whether the run's source files are still as they were."""
    adapter = {str(info.config["adapter"].get("file")): info.fingerprints.get("adapter.file", "")}
    digests = (info.files | adapter).items()
    return all((file_digest(root / name) or "").startswith(digest) for name, digest in digests)


def _pipeline_files(project: Project) -> Iterator[Path]:
    """What the settings name, what Python imported, and what that code read."""
    root, settings = project.root, project.settings
    yield from (named := named_files(root, settings.adapter))
    yield from sorted(file.resolve() for file in project.build.imported().values())
    paths = STATE_DIR, settings.golden.path, settings.corpus.path or STATE_DIR
    elsewhere = {(root.folder / path).resolve() for path in paths} - {root.folder}
    read = {
        file
        for file in project.build.reads.inputs()
        if file.is_relative_to(root.repository) and not file.name.startswith(".env")
        if _INSTALLED.isdisjoint(file.relative_to(root.repository).parts)
        if not any(map(file.is_relative_to, elsewhere))
    }
    if read:
        read -= git.ignored_files(root, read)
    # Files in crowded folders come last, so that documents can't push a settings file out.
    crowds = Counter(file.parent for file in read)
    yield from sorted(read, key=lambda file: (crowds[file.parent], file))
    if "command" not in settings.adapter:
        return
    # What another process reads can't be seen, so the code and templates beside its program count.
    folders = {f.parent for f in named if f.name.endswith(PROGRAM_SUFFIXES)} or {root.folder}
    for folder in sorted(folders):
        for file in sorted(_files_under(folder, elsewhere)):
            name = file.relative_to(folder).as_posix().lower()
            is_source = name.endswith(PROGRAM_SUFFIXES) or _TEMPLATE.search(name)
            if is_source and not _TEST.search(name):
                yield file


def _files_under(top: Path, skipped: Collection[Path] = ()) -> Iterator[Path]:
    """Leaves out hidden folders, installed packages and the folders in `skipped`."""
    for folder, folders, files in islice(os.walk(top), _MOST_FOLDERS):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _INSTALLED)
        if "pyvenv.cfg" in files or (Path(folder) in skipped and Path(folder) != top):
            folders.clear()
        else:
            yield from (Path(folder, name) for name in files)


def list_documents(doc_ids: Sequence[str], checksums: Iterable[int]) -> DocumentList:
    pairs = zip(doc_ids, checksums, strict=True)
    listed = DocumentList(len(doc_ids), {doc_id: f"{checksum:08x}" for doc_id, checksum in pairs})
    if listed.count <= _MOST_CHECKSUMS:
        return listed
    return DocumentList(listed.count, table=tuple(map(_to_bytes, _cells(listed))))


def document_checksums(
    old: DocumentList, new: DocumentList
) -> tuple[dict[str, str], dict[str, str], bool]:
    """Each side's checksums, at least of the documents that differ, and whether that is all."""
    if not (old.table or new.table):
        return old.checksums, new.checksums, True
    cells = [b - a for a, b in zip(_cells(old), _cells(new), strict=True)]
    before, after = dict[str, str](), dict[str, str]()
    # Take out the documents that are alone in a cell, which leaves others alone in theirs.
    unread = list(range(len(cells)))
    for at in islice(unread, len(cells) ** 2):
        cell = cells[at]
        content = _to_bytes(abs(cell))[_ROWS:]
        number, places = _entry(content)
        if number == abs(cell) and at in places:
            text = content.decode(errors="replace")
            checksum, doc_id = text[:8], text[8:]
            side = after if cell > 0 else before
            side[doc_id] = checksum
            for place in places:
                cells[place] -= cell
            unread += places
    return before, after, not any(cells)


def _cells(documents: DocumentList) -> list[int]:
    if len(documents.table) == _ROWS * _COLUMNS:
        return [int.from_bytes(cell, "little") for cell in documents.table]
    cells = [0] * (_ROWS * _COLUMNS)
    for doc_id, checksum in documents.checksums.items():
        number, places = _entry(checksum.encode() + doc_id.encode(errors="replace")[-_NAME_BYTES:])
        for place in places:
            cells[place] += number
    return cells


def _entry(content: bytes) -> tuple[int, list[int]]:
    """The content as a number that starts with its own hash, and the cells that it goes into."""
    digest = blake2b(content, digest_size=_ROWS).digest()
    places = [row * _COLUMNS + byte % _COLUMNS for row, byte in enumerate(digest)]
    return int.from_bytes(digest + content, "little"), places


def _to_bytes(number: int) -> bytes:
    return number.to_bytes((number.bit_length() + 7) // 8, "little")
