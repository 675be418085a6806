"""A temporary checkout of a commit, with the files beside it that git doesn't track."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import file_digest
from itertools import islice
from pathlib import Path

from ragci.io import git
from ragci.io.files import STATE_DIR, Root
from ragci.record import fingerprint

_PREFIX, _ABANDONED_AFTER_SECONDS = "ragci-against-", 24 * 3600
_MOST_FILES, _MOST_BYTES, _LONGEST_POINTER = 20_000, 500_000_000, 1024
_LITTER = {
    *(STATE_DIR.name, ".git", "__pycache__", ".DS_Store", ".coverage", ".idea", ".vscode"),
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".gitlab-ci-local"),
}
_NEVER_READ = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".psd", ".mp4", ".mov", ".ttf", ".woff2")
# No hook runs, and LFS files stay pointers, since their filter may not be installed.
_PLAIN_CHECKOUT = (
    *("core.splitIndex=false", "core.sparseCheckout=false", f"core.hooksPath={os.devnull}"),
    *("filter.lfs.smudge=", "filter.lfs.process=", "filter.lfs.required=false"),
)


class Checkout:
    """A commit, and what its pipeline may need that no commit holds, such as `.env` and data.

    That is copied, so that the other side can't write to it. Packages and very large folders are
    linked. New Python files, and new documents in `corpus`, are the branch's own and stay behind.
    """

    folder: Path
    """Its top, once it is `made`. The parent folder is for other files, and is removed with it."""

    def __init__(self, top: Path, commit: str, corpus: Path | None) -> None:
        self.top, self.commit, self.corpus = top, commit, corpus
        self.edits: dict[str, bytes | None] = {}
        """Files to write over the commit's, or with None to remove."""
        self.copied: set[str] = set()
        self.large: set[str] = set()
        self._packages: set[str] = set()
        entries, new = git.untracked(Root(top))
        for entry in (name.rstrip("/") for name in entries):
            files = set(islice(self._files(top, entry), _MOST_FILES + 1))
            size = sum((top / file).stat().st_size for file in files)
            if len(files) > _MOST_FILES or size > _MOST_BYTES:
                self.large.add(entry)
            else:
                self.copied |= files
        for name in new:
            if name.endswith(".py") or (corpus and (top / name).is_relative_to(corpus)):
                self.copied.discard(name)

    def digest(self, but: Collection[str]) -> str:
        """Of the copied files' contents, and of the large ones' sizes and times."""
        parts: list[object] = []
        for name in sorted(self.copied.difference(but)):
            with suppress(OSError), (self.top / name).open("rb") as file:
                parts.append((name, file_digest(file, "sha256").hexdigest()))
        for name in (name for entry in sorted(self.large) for name in self._files(self.top, entry)):
            stat = (self.top / name).stat()
            parts.append((name, stat.st_size, stat.st_mtime_ns))
        return fingerprint(ascii(parts))

    @contextmanager
    def made(self) -> Iterator[Path]:
        _remove_abandoned_checkouts()
        with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as parent:
            self.folder = Path(parent, "checkout").resolve()
            export(Root(self.top), self.commit, self.folder)
            self._lend()
            self._edit()
            # Code often finds the top of its repository by this name.
            (self.folder / ".git").mkdir()
            self._made_at = time.time()
            yield self.folder

    def is_new(self, file: Path) -> bool:
        """Whether it was written since the checkout was made."""
        return self._made_at < file.stat().st_mtime <= time.time()

    def written(self) -> list[str]:
        """The copies that the pipeline has written to, and the files that it has added."""
        names = (n for entry in self.folder.iterdir() for n in self._files(self.folder, entry.name))
        return [name for name in names if self.is_new(self.folder / name)]

    def name_of(self, file: Path) -> str:
        """A file's path from the top of this checkout or of the user's, or else its whole path."""
        for top in (self.folder, self.top):
            if file.is_relative_to(top):
                return file.relative_to(top).as_posix()
        return file.as_posix()

    def is_lent(self, file: Path) -> bool:
        name = Path(self.name_of(file))
        return name.as_posix() in self.copied or any(map(name.is_relative_to, self.large))

    def version_of(self, name: str) -> str | None:
        """The commit's own version of a file or folder of the user's checkout."""
        if not Path(name).is_relative_to(self.top):
            return None
        copy = self.folder / Path(name).relative_to(self.top)
        is_tracked = not self.is_lent(copy) and copy.resolve() == copy
        return str(copy) if is_tracked and os.path.exists(copy) else None  # noqa: PTH110 (long text)

    def _lend(self) -> None:
        for name in (*self.large, *self._packages, *self.copied):
            # The commit's own version of a file wins, and one that can't be read is left out.
            if not os.path.lexists(copy := self.folder / name):
                with suppress(OSError):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    if name in self.copied:
                        shutil.copy2(self.top / name, copy)
                    else:
                        copy.symlink_to(self.top / name)

    def _edit(self) -> None:
        for name, content in self.edits.items():
            # A linked folder is the user's own.
            if (file := self.folder / name).parent.resolve().is_relative_to(self.folder):
                file.unlink(missing_ok=True)
                if content is not None:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(content)

    def _files(self, top: Path, name: str) -> Iterator[str]:
        """Those under a name. Folders of packages, and links to folders, are noted instead."""
        path = top / name
        with suppress(OSError):
            if not _LITTER.isdisjoint(name.split("/")):
                return
            if path.is_file():
                yield name
            elif path.is_symlink() or _holds_packages(path):
                self._packages.add(name)
            else:
                for inner in sorted(path.iterdir()):
                    yield from self._files(top, f"{name}/{inner.name}")


def export(top: Root, commit: str, folder: Path, *patterns: str) -> None:
    """Write a commit's files into a folder: all with their submodules, or those with such names.

    It uses an index of its own, so that the repository is unharmed even if it is killed.
    """
    options = [part for setting in _PLAIN_CHECKOUT for part in ("-c", setting)]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        run = partial(git.run, top, *options, variables={"GIT_INDEX_FILE": f"{scratch}/index"})
        try:
            run("read-tree", commit)
            listing = os.fsdecode(run("ls-files", "-z", "--stage", "--", *patterns))
            entries = re.findall(r"(\d+) (\w+) 0\t([^\0]+)\0", listing)
            chosen = ("-z", "--stdin") if patterns else ("--all",)
            names = "".join(f"{name}\0" for _, _, name in entries)
            run("checkout-index", f"--prefix={folder}/", *chosen, given=names)
        except git.GitError as error:
            where = f"{commit[:8]} of {top.folder.name}"
            raise git.GitError(f"Can't check out {where}. {error}") from error
    for mode, id_, name in entries:
        file, original = folder / name, top.folder / name
        # One that the working tree has only as a pointer too is of no use to the pipeline.
        if mode.startswith("100") and _is_pointer(file) and not _is_pointer(original):
            try:
                file.write_bytes(git.through_lfs(top, name, file.read_bytes()))
            except git.GitError:
                if not name.lower().endswith(_NEVER_READ):
                    raise
        elif mode == "160000" and not patterns and (original / ".git").exists():
            _fetch(Root(original), id_)
            export(Root(original), id_, file)


def _remove_abandoned_checkouts() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(folder)


def _holds_packages(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    return folder.name == "node_modules" or any((folder / mark).exists() for mark in marks)


def _is_pointer(file: Path) -> bool:
    is_small = file.is_file() and file.stat().st_size < _LONGEST_POINTER
    return is_small and git.LFS_POINTER.match(file.read_bytes()) is not None


def _fetch(submodule: Root, commit: str) -> None:
    """A shallow clone has only the commit that the branch uses."""
    try:
        if git.commit_of(submodule, commit) is None:
            depth = ["--depth=1"] if git.is_shallow(submodule) else []
            git.run(submodule, "fetch", "--quiet", "--no-tags", *depth, "origin", commit)
    except git.GitError as error:
        raise git.GitError(
            f"The submodule {submodule.folder.name} lacks commit {commit[:8]}. {error} Clone "
            "submodules in full: GIT_SUBMODULE_DEPTH: 0 on GitLab, or fetch-depth: 0 on GitHub."
        ) from error
