"""A temporary checkout of a commit, with the files beside it that git doesn't track."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import file_digest
from itertools import islice
from pathlib import Path

from ragci.io import git
from ragci.io.files import STATE_DIR, Root
from ragci.record import fingerprint

_PREFIX, _ABANDONED_AFTER_SECONDS = "ragci-against-", 24 * 3600
_MOST_FILES, _MOST_BYTES = 20_000, 500_000_000
_LITTER = {
    *(STATE_DIR.name, ".git", "__pycache__", ".DS_Store", ".coverage", ".idea", ".vscode"),
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".gitlab-ci-local"),
}
_LONGEST_POINTER = 1024
_NEVER_READ = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".psd", ".mp4", ".mov", ".ttf", ".woff2")
# No hook runs, and LFS files stay pointers, since their filter may not be installed.
_PLAIN_CHECKOUT = (
    *("core.splitIndex=false", "core.sparseCheckout=false", f"core.hooksPath={os.devnull}"),
    *("filter.lfs.smudge=", "filter.lfs.process=", "filter.lfs.required=false"),
)


class Untracked:
    """What a pipeline may need that no commit holds, such as `.env`, data and installed packages.

    It is copied, so that the other side can't write to it. Packages and very large folders are
    linked. New Python files, and new documents in `corpus`, are the branch's own and stay behind.
    """

    def __init__(self, top: Path, corpus: Path | None) -> None:
        self.top, self.corpus = top, corpus
        self.copied: list[str] = []
        self.large: list[str] = []
        self.packages: list[str] = []
        entries, new = git.untracked(Root(top))
        for entry in (name.rstrip("/") for name in entries):
            if _LITTER.intersection(Path(entry).parts):
                continue
            packages: list[str] = []
            files = list(islice(self._files(entry, packages), _MOST_FILES + 1))
            if len(files) > _MOST_FILES or sum(self._size(f) for f in files) > _MOST_BYTES:
                self.large.append(entry)
                continue
            self.packages += packages
            self.copied += [
                name
                for name in files
                if name not in new
                or not (name.endswith(".py") or (corpus and (top / name).is_relative_to(corpus)))
            ]

    def digest(self, but: Collection[str]) -> str:
        """Of the copied files' contents, and of the large ones' sizes and times."""
        parts: list[object] = []
        for name in sorted(set(self.copied) - set(but)):
            with suppress(OSError), (self.top / name).open("rb") as file:
                parts.append((name, file_digest(file, "sha256").hexdigest()))
        for name in (name for entry in self.large for name in self._files(entry, [])):
            stat = (self.top / name).stat()
            parts.append((name, stat.st_size, stat.st_mtime_ns))
        return fingerprint(ascii(parts))

    def lend(self, folder: Path) -> None:
        for name in (*self.packages, *self.large, *self.copied):
            # The commit's own version of a file wins, and one that can't be read is left out.
            with suppress(OSError):
                if not os.path.lexists(copy := folder / name):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    source = self.top / name
                    if source.is_dir() or name in self.large:
                        copy.symlink_to(source)
                    else:
                        shutil.copy2(source, copy)

    def _files(self, name: str, packages: list[str]) -> Iterator[str]:
        path = self.top / name
        with suppress(OSError):
            if path.is_file():
                yield name
            elif path.is_symlink() or _holds_packages(path):
                packages.append(name)
            elif path.is_dir():
                for inner in sorted({file.name for file in path.iterdir()} - _LITTER):
                    yield from self._files(f"{name}/{inner}", packages)

    def _size(self, name: str) -> int:
        return (self.top / name).stat().st_size


@contextmanager
def temporary_checkout(
    untracked: Untracked, commit: str, edits: Mapping[str, bytes | None] | None = None
) -> Iterator[Path]:
    """The top of the checkout. Its parent folder is for other files, and is removed with it.

    `edits` are files to write over it, or with None to remove.
    """
    for abandoned in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if time.time() - abandoned.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as parent:
        folder = Path(parent, "checkout").resolve()
        export(Root(untracked.top), commit, folder)
        untracked.lend(folder)
        for name, content in (edits or {}).items():
            # A linked folder is the user's own.
            if (file := folder / name).parent.resolve().is_relative_to(folder):
                file.unlink(missing_ok=True)
                if content is not None:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(content)
        # Code often finds the top of its repository by this name.
        (folder / ".git").mkdir()
        yield folder


def export(top: Root, commit: str, folder: Path, *patterns: str) -> None:
    """Write a commit's files into a folder: all with their submodules, or those with such names.

    It uses an index of its own, so that the repository is unharmed even if it is killed.
    """
    options = [part for setting in _PLAIN_CHECKOUT for part in ("-c", setting)]
    with tempfile.TemporaryDirectory() as scratch:

        def run(*arguments: str, given: str = "") -> str:
            index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
            try:
                return os.fsdecode(git.run(top, *options, *arguments, given=given, variables=index))
            except git.GitError as error:
                where = f"{commit[:8]} of {top.folder.name}"
                raise git.GitError(f"Can't check out {where}. {error}") from error

        folder.mkdir(parents=True, exist_ok=True)
        run("read-tree", commit)
        listing = run("ls-files", "-z", "--stage", "--", *patterns)
        entries = re.findall(r"(\d+) (\w+) 0\t([^\0]+)\0", listing)
        chosen = ("-z", "--stdin") if patterns else ("--all",)
        names = "".join(f"{name}\0" for _, _, name in entries)
        run("checkout-index", f"--prefix={folder}/", *chosen, given=names)
    for mode, id_, name in entries:
        if mode.startswith("100"):
            _fill_in_lfs_file(top, name, folder / name)
        elif mode == "160000" and not patterns and (top.folder / name / ".git").exists():
            _export_submodule(Root(top.folder / name), id_, folder / name)


def _fill_in_lfs_file(top: Root, name: str, file: Path) -> None:
    """One that the working tree has only as a pointer too is of no use to the pipeline."""
    if not _is_pointer(file) or _is_pointer(top.folder / name):
        return
    try:
        file.write_bytes(git.through_lfs(top, name, file.read_bytes()))
    except git.GitError:
        if not name.lower().endswith(_NEVER_READ):
            raise


def _is_pointer(file: Path) -> bool:
    is_small = file.is_file() and file.stat().st_size < _LONGEST_POINTER
    return is_small and git.is_lfs_pointer(file.read_bytes())


def _export_submodule(submodule: Root, commit: str, folder: Path) -> None:
    """A shallow clone has only the commit that the branch uses, so another is fetched."""
    if git.commit_of(submodule, commit) is None:
        depth = ["--depth=1"] if git.is_shallow(submodule) else []
        try:
            git.run(submodule, "fetch", "--quiet", "--no-tags", *depth, "origin", commit)
        except git.GitError as error:
            raise git.GitError(
                f"The submodule {submodule.folder.name} lacks commit {commit[:8]}. {error} "
                "Clone submodules in full: GIT_SUBMODULE_DEPTH: 0 on GitLab, or fetch-depth: 0 on "
                "GitHub."
            ) from error
    export(submodule, commit, folder)


def modification_times(folder: Path) -> dict[str, int]:
    return {
        path.relative_to(folder).as_posix(): path.lstat().st_mtime_ns
        for parent, _, names in os.walk(folder)
        for path in (Path(parent, name) for name in names)
        if not _LITTER.intersection(path.relative_to(folder).parts)
    }


def _holds_packages(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    return folder.name == "node_modules" or any((folder / mark).exists() for mark in marks)
