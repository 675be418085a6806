"""What ragci asks of git. Nothing here writes to the repository."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ragci.errors import UntrustworthyError
from ragci.io.files import Root

_USUAL_TARGETS = ("main", "master", "trunk", "develop")


class FileCommit(NamedTuple):
    commit: str
    date: str
    subject: str
    path: str
    """The file's name in that commit, from the project's folder."""


def head(root: Root) -> tuple[str | None, bool]:
    """The current commit, and whether tracked files differ from it. None outside a checkout."""
    if (commit := commit_of(root, "HEAD")) is None:
        return None, False
    return commit, bool(_git(root, "status", "--porcelain", "--untracked-files=no"))


def working_tree(root: Root) -> tuple[str | None, list[Path], list[Path]]:
    """The current commit, the tracked files that differ from it, and the untracked ones."""
    if (found := _git(root, "rev-parse", "--show-toplevel", "HEAD")) is None:
        return None, [], []
    top, _, commit = found.strip().rpartition("\n")
    status = _git(root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    files = [(line[0] == "?", Path(top, line[3:])) for line in (status or "").split("\0") if line]
    return commit, [f for new, f in files if not new], [f for new, f in files if new]


def commit_of(root: Root, ref: str) -> str | None:
    return _line(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def merge_base(root: Root, *commits: str) -> str | None:
    """The latest ancestor that HEAD shares with any of the commits."""
    return _line(root, "merge-base", "HEAD", *commits)


def is_shallow(root: Root) -> bool:
    return _line(root, "rev-parse", "--is-shallow-repository") == "true"


def top_folder(root: Root) -> Path:
    return Path(_line(root, "rev-parse", "--show-toplevel") or root.folder).resolve()


def likely_targets(root: Root) -> list[str]:
    """The branches that the current one may be merged into: those with a usual name, if any."""
    listing = "--format=%(HEAD)%(refname)\t%(symref)\t%(upstream)"
    rows = (_git(root, "for-each-ref", listing, "refs/heads", "refs/remotes") or "").splitlines()
    names, usual, current = {}, set(_USUAL_TARGETS), None
    for row in rows:
        ref, default, upstream = row[1:].split("\t")
        if default:
            usual.add(_branch_name(default))
        elif row[0] != "*":
            names[ref] = _branch_name(ref)
        elif (current := _branch_name(ref)) != _branch_name(upstream):
            usual.add(_branch_name(upstream))
    found = [ref for ref, name in names.items() if name in usual]
    if not found and current not in usual:
        found = [ref for ref, name in names.items() if name != current]
    return [ref.split("/", 2)[2] for ref in found]


def file_at(root: Root, ref: str, name: str | Path) -> str | None:
    """The file's text at a ref; None where the ref doesn't have it."""
    return _git(root, "cat-file", "blob", f"{ref}:./{_relative(root, name)}")


def content_at(root: Root, commit: str, name: str) -> bytes | None:
    """The file's bytes as a checkout would write them. An empty `commit` is the index."""
    blob = f"{commit}:./{_relative(root, name)}"
    return _run(root, "cat-file", "--filters", "--end-of-options", blob)


def recent_versions(root: Root, name: str) -> Iterator[str]:
    """The index, and then the latest commits of any branch that changed the file."""
    yield ""
    log = _git(root, "--literal-pathspecs", "log", "--all", "-30", "--format=%H", "--", name)
    yield from (log or "").split()


def changed_since(root: Root, commit: str) -> set[str]:
    """The tracked files that now differ from a commit's, from the project's folder."""
    top = top_folder(root)
    options = "--name-only", "-z", "--no-renames", "--end-of-options"
    names = _git(Root(top), "diff", *options, commit, "--") or ""
    return {_relative(root, top / name) for name in names.split("\0") if name}


def ignored_files(root: Root, files: Iterable[Path]) -> set[Path]:
    names = _git(root, "check-ignore", "-z", "--stdin", given="".join(f"{f}\0" for f in files))
    return {Path(name) for name in (names or "").split("\0") if name}


def has_path(root: Root, commit: str, name: str | Path) -> bool:
    return _git(root, "cat-file", "-e", f"{commit}:./{_relative(root, name)}") is not None


def words_at(root: Root, commit: str, words: Iterable[str], *patterns: str) -> set[str]:
    """Those of the words that occur in the commit's files with such names, in any folder."""
    wanted = [part for word in words for part in ("-e", word)]
    files = [f":/{pattern}" for pattern in patterns]
    options = ("-IFhow", "--no-line-number", "--no-column", "--no-color")
    return set((_git(root, "grep", *options, *wanted, commit, "--", *files) or "").split())


def last_change(root: Root, ref: str, name: str) -> str | None:
    """The latest commit up to a ref that changed the file."""
    return _line(root, "log", "-1", "--format=%H", "--end-of-options", ref, "--", name)


def default_branches(root: Root) -> list[str]:
    """The remote's default branch, or the likely names where git doesn't know it."""
    if known := _git(root, "symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD"):
        return [known.strip().removeprefix("origin/")]
    local = (_git(root, "branch", "--format=%(refname:short)") or "").split()
    return sorted({"main", "master", *(local if len(local) == 1 else ())})


def changes_of(root: Root, name: str | Path) -> Iterator[FileCommit]:
    """The commits that changed a file, the newest first, back through the file's earlier names."""
    start, path = "HEAD", _relative(root, name)
    while log := _git(root, "log", "--topo-order", "--format=%H %cI %s", start, "--", path):
        for line in log.rstrip("\n").split("\n"):
            commit, date, subject = f"{line} ".split(" ", 2)
            yield FileCommit(commit, date, subject.strip(), path)
        renames = ("diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status")
        top = top_folder(root)
        pairs = re.findall(r"R\d+\0([^\0]+)\0([^\0]+)", _git(Root(top), *renames, commit) or "")
        was = {_relative(root, top / new): old for old, new in pairs}
        if path not in was:
            return
        start, path = f"{commit}^", _relative(root, top / was[path])


def ignored(root: Root, names: Iterable[str]) -> list[str]:
    return [name for name in names if _git(root, "check-ignore", "--", name)]


def untracked(top: Root) -> tuple[list[str], set[str]]:
    """All that git doesn't track, a whole folder as one entry; and the files it doesn't ignore."""
    entries, new = (
        [*filter(None, (_git(top, "ls-files", "-z", "--others", option) or "").split("\0"))]
        for option in ("--directory", "--exclude-standard")
    )
    return entries, set(new)


def export(top: Root, commit: str, folder: Path, *patterns: str) -> None:
    """Write a commit's files into a folder: all with their submodules, or those with such names.

    It uses an index of its own, so that nothing in the repository is written, even if it is killed.
    """
    with tempfile.TemporaryDirectory() as scratch:
        settings = ("splitIndex=false", "sparseCheckout=false", f"hooksPath={scratch}")
        options = [part for setting in settings for part in ("-c", f"core.{setting}")]

        def run(*arguments: str, given: str = "") -> str:
            done = _git(top, *options, *arguments, index=Path(scratch, "index"), given=given)
            if done is None:
                raise UntrustworthyError(f"git can't check out {commit[:8]} of {top.folder.name}.")
            return done

        folder.mkdir(parents=True, exist_ok=True)
        run("read-tree", commit)
        chosen = ("-z", "--stdin") if patterns else ("--all",)
        names = run("ls-files", "-z", "--", *patterns) if patterns else ""
        run("checkout-index", f"--prefix={folder}/", *chosen, given=names)
        entries = "" if patterns else run("ls-files", "-z", "--stage")
    for inner, name in re.findall(r"(?:^|\0)160000 (\w+) 0\t([^\0]+)", entries):
        if (top.folder / name / ".git").exists():
            export(Root(top.folder / name), inner, folder / name)


def _branch_name(ref: str) -> str:
    return re.sub(r"^refs/(heads|remotes/[^/]+)/", "", ref)


def _relative(root: Root, name: str | Path) -> str:
    return Path(os.path.relpath(root.folder / name, root.folder)).as_posix()


def _line(root: Root, *arguments: str) -> str | None:
    return (_git(root, *arguments) or "").strip() or None


def _git(root: Root, *arguments: str, index: Path | None = None, given: str = "") -> str | None:
    output = _run(root, *arguments, index=index, given=given)
    return None if output is None else output.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _run(root: Root, *arguments: str, index: Path | None = None, given: str = "") -> bytes | None:
    if (git := shutil.which("git")) is None:
        return None
    done = subprocess.run(
        [git, "--no-optional-locks", "-c", "log.showSignature=false", *arguments],
        cwd=root.folder,
        env=os.environ | {"GIT_INDEX_FILE": str(index)} if index else None,
        input=given.encode(errors="replace"),
        capture_output=True,
        check=False,
    )
    return done.stdout if done.returncode == 0 else None
