"""Records a run's source files and documents, so that a later run can name what changed."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from ragci.engine.evaluator import Configuration
from ragci.engine.project import Project
from ragci.engine.provenance import PROGRAM_SUFFIXES, file_digest, files_under, named_files
from ragci.gate.sources import list_documents
from ragci.io.files import Root
from ragci.model.run import RunInfo

_TEMPLATE = re.compile(r"\.(j2|jinja2?|prompt|sql)$|prompt.*(?<!readme)\.(txt|md|ya?ml|json)$")
_TEST = re.compile(r"(^|/)(tests?/|test_|conftest)|[._]test\.")
_MOST_FILES, _MOST_BYTES, _DIGITS = 300, 1_000_000, 8


def with_sources(info: RunInfo, configuration: Configuration) -> RunInfo:
    """For the end of a run, when the pipeline has imported all that it needs."""
    project, scan = configuration.project, configuration.dataset.scan
    here = project.root.folder
    names = (
        Path(os.path.relpath(file, here)).as_posix()
        for file in _pipeline_files(project)
        if file.is_relative_to(project.root.repository)
        if file.is_file() and file.stat().st_size <= _MOST_BYTES
    )
    kept = sorted(islice(filter(str.isprintable, dict.fromkeys(names)), _MOST_FILES))
    files = {name: (file_digest(here / name) or "")[:_DIGITS] for name in kept}
    return replace(
        info, files=files, documents=scan and list_documents(scan.doc_ids, scan.checksums)
    )


def is_unchanged(root: Root, info: RunInfo) -> bool:
    """Whether the run's source files are still as they were."""
    own = {str(info.config["adapter"].get("file")): info.fingerprints.get("adapter.file", "")}
    return all(
        (file_digest(root / name) or "").startswith(d) for name, d in (info.files | own).items()
    )


def _pipeline_files(project: Project) -> Iterator[Path]:
    """What the settings name and Python imported, and then what such code usually reads."""
    root, adapter = project.root, project.settings.adapter
    yield from (named := named_files(root, adapter))
    yield from (imported := sorted(file.resolve() for file in project.build.imported().values()))
    # What another process imports can't be seen, so all the code beside its program counts.
    folders = {f.parent for f in named if f.name.endswith(PROGRAM_SUFFIXES)} or {root.folder}
    if not (is_command := "command" in adapter) and not imported:
        return
    corpus = (root.folder / (project.settings.corpus.path or ".ragci")).resolve()
    for folder in sorted(folders if is_command else folders | {root.folder}):
        for file in sorted(files_under(folder, skipped=corpus)):
            name = file.relative_to(folder).as_posix().lower()
            wanted = _TEMPLATE.search(name) or (is_command and name.endswith(PROGRAM_SUFFIXES))
            if wanted and not _TEST.search(name):
                yield file
