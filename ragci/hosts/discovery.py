"""Finds a repository's documents among its code, for `ragci init`."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ragci.io import git
from ragci.io.corpus import Selection
from ragci.io.documents import READERS
from ragci.io.files import Root

_TOP = PurePosixPath()
_USUAL_CORPUS = PurePosixPath("tests/corpus")
_FEWEST_LOOSE = 3
"""Beside a folder of documents, fewer loose files than this are somebody's notes."""
_INSTALLED = ("node_modules", "site-packages", "__pycache__", "_build", "_site", "htmlcov")
_FOR_DOCUMENTS = ("doc", "docs", "documents", "documentation", "corpus", "kb", "knowledge_base")
_TABLES = ("corpus.jsonl", "corpus.csv", "corpus.parquet", "documents.jsonl", "docs.jsonl")
_FOR_CODE = (
    *("build", "dist", "out", "target", "vendor", "third_party", "coverage", "logs", "licenses"),
    *("test", "tests", "testdata", "fixtures", "templates", "static", "prompts", "requirements"),
)
_CODE = (
    *(".py", ".ipynb", ".js", ".jsx", ".mjs", ".ts", ".tsx", ".vue", ".go", ".rs", ".java", ".kt"),
    *(".scala", ".c", ".h", ".cc", ".cpp", ".cs", ".rb", ".php", ".swift", ".sh", ".sql", ".tf"),
)
# These two are gitignore patterns, for a file's name in lower case.
_FOR_TOOLS = ("*requirements*.txt", "constraints*.txt", "cmakelists.txt", "robots.txt")
_ABOUT_THE_REPOSITORY = (
    *("readme*", "license*", "licence*", "copying*", "notice.*", "authors.*", "contributors.*"),
    *("changelog*", "changes.*", "contributing.*", "code_of_conduct.*", "todo.*", "runtime.txt"),
    *("agents.md", "claude.md", "gemini.md", "*prompt*.txt"),
)


class Documents(NamedTuple):
    """The `corpus` settings that select them."""

    path: str
    include: list[str]
    exclude: list[str]


def find_documents(root: Root) -> Documents | None:
    """Those that git would commit, or else those that it ignores."""
    files, installed = _walk(root.folder)
    ignored = git.ignored_files(root, map(Path, files))
    places = _places([file for file in files if Path(file) not in ignored]) or _places(files)
    if not places:
        tables = sorted(str(file) for file in files if file.name.lower() in _TABLES)
        return Documents(tables[0], [], []) if tables else None
    folders = sorted(set(places.values()))
    path = PurePosixPath(os.path.commonpath(folders))
    include = [f"{_pattern(folder, path)}/" for folder in folders if folder != path]
    # A pattern for loose files also takes in those that are added later.
    include += sorted({f"/*{file.suffix}" for file, place in places.items() if place == _TOP})
    is_included, exclude = Selection(include), set()
    for folder in installed:
        if folder.is_relative_to(path) and is_included(f"{folder.relative_to(path)}/"):
            exclude.add(f"{_pattern(folder, path)}/")
    is_for_tools = Selection(_FOR_TOOLS)
    for file in files:
        if not file.is_relative_to(path) or not is_included(str(file.relative_to(path))):
            continue
        if file.suffix.lower() not in READERS:
            # Otherwise every run would warn that they were skipped.
            exclude.add(f"*{_escaped(file.suffix)}" if file.suffix else _pattern(file, path))
        elif is_for_tools(file.name.lower()) or (file.parent == _TOP and file not in places):
            exclude.add(_pattern(file, path))
    return Documents(str(path), include, sorted(exclude))


def _pattern(file: PurePosixPath, corpus: PurePosixPath) -> str:
    return f"/{_escaped(str(file.relative_to(corpus)))}"


def _escaped(name: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", name)


def _walk(top: Path) -> tuple[list[PurePosixPath], list[PurePosixPath]]:
    """The files that aren't hidden, and the folders that a tool has filled, which are left out."""
    files, installed = [], []
    for folder, folders, names in os.walk(top):
        here = PurePosixPath(Path(folder).relative_to(top).as_posix())
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        if here != _TOP and (is_environment or here.name in _INSTALLED):
            installed.append(here)
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [here / name for name in names if not name.startswith((".", "~$"))]
    return files, installed


def _places(files: list[PurePosixPath]) -> dict[PurePosixPath, PurePosixPath]:
    """For each document, the folder of documents that it is in. A loose one's is the top."""
    documents = list(_documents(files))
    if usual := [file for file in documents if file.is_relative_to(_USUAL_CORPUS)]:
        return dict.fromkeys(usual, _USUAL_CORPUS)
    held = Counter(folder for file in documents for folder in file.parents)
    programs = [file for file in files if file.suffix in _CODE]
    code = Counter(folder for file in programs for folder in file.parents)
    # These hold more programs than documents themselves, whatever lies below them.
    packages = Counter(file.parent for file in programs) - Counter(f.parent for f in documents)
    places = {}
    for file in documents:
        folders = file.parents[-2::-1]
        for folder, inner in zip(folders, (*folders[1:], file), strict=False):
            name = folder.name.lower()
            if name in _FOR_CODE or name.endswith(".egg-info"):
                break
            # A folder that only leads to another one is passed over for it.
            is_mostly_documents = held[folder] > max(code[folder], held[inner])
            if name in _FOR_DOCUMENTS or (is_mostly_documents and folder not in packages):
                places[file] = folder
                break
    loose = [file for file in documents if file.parent == _TOP]
    if code[_TOP]:
        # A page beside code is its user interface.
        loose = [file for file in loose if file.suffix not in (".html", ".htm")]
    if not places or len(loose) >= _FEWEST_LOOSE:
        places |= dict.fromkeys(loose, _TOP)
    return places


def _documents(files: list[PurePosixPath]) -> Iterator[PurePosixPath]:
    is_document = Selection(exclude=(*_FOR_TOOLS, *_ABOUT_THE_REPOSITORY))
    for file in files:
        # In lower case, security.md is as likely to be a page about security.
        is_policy = file.name == "SECURITY.md"
        if file.suffix.lower() in READERS and is_document(file.name.lower()) and not is_policy:
            yield file
