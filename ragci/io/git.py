"""What ragci asks of git. Nothing here changes a branch, the index or the working tree.

What only describes a run gives no answer where git fails. What a verdict rests on raises GitError.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from ragci.errors import UntrustworthyError
from ragci.io.files import Root

_USUAL_TARGETS = ("main", "master", "trunk", "develop")
_ABSENT = re.compile(
    "not a git repository|does not exist|but not in|outside repository|valid object name", re.I
)
LFS_POINTER = re.compile(rb"version https://git-lfs\S+\s+(?:ext-.*\s+)*oid sha256:([0-9a-f]{64})")


class GitError(UntrustworthyError):
    """git failed. The message has its own words, which often name the cure."""


class FileCommit(NamedTuple):
    commit: str
    date: str
    subject: str
    path: str
    """The file's name in that commit, from the project's folder."""


def run(
    root: Root, *arguments: str, given: str = "", variables: Mapping[str, str] | None = None
) -> bytes:
    if (git := shutil.which("git")) is None:
        raise GitError("This needs git, which is not installed.")
    done = subprocess.run(
        [git, "--no-optional-locks", "-c", "log.showSignature=false", *arguments],
        cwd=root.folder,
        env={**os.environ, "LANGUAGE": "en", "GIT_TERMINAL_PROMPT": "0", **(variables or {})},
        input=given.encode(errors="replace"),
        capture_output=True,
    )
    if done.returncode:
        said = " ".join(_text(done.stderr).removeprefix("fatal: ").split())
        raise GitError(said and f"git says: {said}")
    return done.stdout


def head(root: Root) -> tuple[str | None, bool]:
    """The current commit, and whether tracked files differ from it. None outside a checkout."""
    commit = commit_of(root, "HEAD")
    return commit, bool(commit and _git(root, "status", "--porcelain", "--untracked-files=no"))


def problem(root: Root) -> str | None:
    """Why git refuses the repository, as it does when another user owns it."""
    try:
        if shutil.which("git"):
            _found(root, "rev-parse", "--git-dir")
    except GitError as error:
        return str(error)
    return None


def working_tree(root: Root) -> tuple[str | None, list[Path], list[Path]]:
    """The current commit, the tracked files that differ from it, and the untracked ones."""
    top, _, commit = _git(root, "rev-parse", "--show-toplevel", "HEAD").rpartition("\n")
    if not top:
        return None, [], []
    lines = _names(root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    changed = [Path(top, line[3:]) for line in lines if not line.startswith("?")]
    return commit, changed, [Path(top, line[3:]) for line in lines if line.startswith("?")]


def commit_of(root: Root, ref: str) -> str | None:
    arguments = "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"
    # HEAD only describes a run, so git's refusal is no error there.
    if ref == "HEAD":
        return _git(root, *arguments) or None
    return _text(_found(root, *arguments) or b"").strip() or None


def merge_base(root: Root, *commits: str) -> str | None:
    """The latest ancestor that HEAD shares with any of the commits.

    During a merge, the files are already those of both parents, so both count as HEAD.
    """
    ours, merged = (_git(root, "merge-base", head, *commits) for head in ("HEAD", "MERGE_HEAD"))
    if ours and merged and _git(root, "merge-base", ours, merged) == ours:
        return merged
    return ours or None


def is_shallow(root: Root) -> bool:
    return _git(root, "rev-parse", "--is-shallow-repository") == "true"


def top_folder(root: Root) -> Path:
    return Path(_git(root, "rev-parse", "--show-toplevel") or root.folder).resolve()


def likely_targets(root: Root) -> list[str]:
    """The branches that the current one may be merged into: those with a usual name, if any."""
    listing = "--format=%(HEAD)%(refname)\t%(symref)\t%(upstream)"
    names, usual, current = {}, set(_USUAL_TARGETS), None
    for row in _git(root, "for-each-ref", listing, "refs/heads", "refs/remotes").splitlines():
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
    if ref == "HEAD" and commit_of(root, ref) is None:
        return None
    content = _found(root, "cat-file", "blob", f"{ref}:./{_relative(root, name)}")
    return None if content is None else _text(through_lfs(root, name, content))


def through_lfs(root: Root, name: str | Path, content: bytes) -> bytes:
    """The content, or what it stands for if it is a Git LFS pointer.

    Images for CI often lack git-lfs, so its store and the working tree are tried first.
    """
    if (pointer := LFS_POINTER.match(content)) is None:
        return content
    oid = pointer[1].decode()
    store = root.folder / (_git(root, "rev-parse", "--git-common-dir") or ".git") / "lfs/objects"
    for file in (root.folder / name, store / oid[:2] / oid[2:4] / oid):
        if file.is_file() and sha256(found := file.read_bytes()).hexdigest() == oid:
            return found
    with suppress(GitError):
        found = run(root, "lfs", "smudge", "--", str(name), given=_text(content))
        if sha256(found).hexdigest() == oid:
            return found
    raise GitError(
        f"{name} is kept in Git LFS, and the version that is needed isn't here. Install git-lfs, "
        "such as with `apt-get install git-lfs`, so that it can be fetched."
    )


def content_at(root: Root, commit: str, name: str) -> bytes | None:
    """The file's bytes as a checkout would write them. An empty `commit` is the index."""
    with suppress(GitError):
        blob = f"{commit}:./{_relative(root, name)}"
        return run(root, "cat-file", "--filters", "--end-of-options", blob)
    return None


def recent_versions(root: Root, name: str) -> Iterator[str]:
    """The index, and then the latest commits of any branch that changed the file."""
    yield ""
    yield from _git(root, "log", "--all", "-30", "--format=%H", "--", f":(literal){name}").split()


def changed_since(root: Root, commit: str) -> set[str]:
    """The tracked files that now differ from a commit's, from the project's folder."""
    top = top_folder(root)
    options = "--name-only", "-z", "--no-renames", "--end-of-options"
    return {_relative(root, top / n) for n in _names(Root(top), "diff", *options, commit, "--")}


def ignored_files(root: Root, files: Iterable[Path | str]) -> set[Path]:
    given = "".join(f"{file}\0" for file in files)
    return set(map(Path, _names(root, "check-ignore", "-z", "--stdin", given=given)))


def has_path(root: Root, commit: str, name: str | Path) -> bool:
    return bool(_git(root, "cat-file", "-t", f"{commit}:./{_relative(root, name)}"))


def words_at(root: Root, commit: str, words: Iterable[str], *patterns: str) -> set[str]:
    """Those of the words that occur in the commit's files with such names, in any folder."""
    options = ["-IFhow", "--no-line-number", "--no-column", "--no-color"]
    options += [part for word in words for part in ("-e", word)]
    return set(_git(root, "grep", *options, commit, "--", *(f":/{p}" for p in patterns)).split())


def commits_changing(root: Root, span: str, name: str) -> list[str]:
    """Those in a range of commits that changed the file, the newest first."""
    return _git(root, "log", "--format=%H", "--end-of-options", span, "--", name).split()


def default_branches(root: Root) -> list[str]:
    """The remote's default branch, or the likely names where git doesn't know it."""
    if known := _git(root, "symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD"):
        return [known.removeprefix("origin/")]
    local = _git(root, "branch", "--format=%(refname:short)").split()
    return sorted({"main", "master", *(local if len(local) == 1 else ())})


def changes_of(root: Root, name: str | Path) -> Iterator[FileCommit]:
    """The commits that changed a file, the newest first, back through the file's earlier names."""
    start, path, top = "HEAD", _relative(root, name), top_folder(root)
    while log := _git(root, "log", "--topo-order", "--format=%H %cI %s", start, "--", path):
        for line in log.split("\n"):
            commit, date, subject = f"{line} ".split(" ", 2)
            yield FileCommit(commit, date, subject.strip(), path)
        renames = ("diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status")
        pairs = re.findall(r"R\d+\0([^\0]+)\0([^\0]+)", _git(Root(top), *renames, commit))
        was = {_relative(root, top / new): old for old, new in pairs}
        if path not in was:
            return
        start, path = f"{commit}^", _relative(root, top / was[path])


def untracked(top: Root) -> tuple[list[str], list[str]]:
    """All that git doesn't track, a whole folder as one entry; and the files it doesn't ignore."""
    others = "ls-files", "-z", "--others"
    return _names(top, *others, "--directory"), _names(top, *others, "--exclude-standard")


def _branch_name(ref: str) -> str:
    return re.sub(r"^refs/(heads|remotes/[^/]+)/", "", ref)


def _relative(root: Root, name: str | Path) -> str:
    return Path(os.path.relpath(root.folder / name, root.folder)).as_posix()


def _git(root: Root, *arguments: str, given: str = "") -> str:
    """Empty after any failure."""
    with suppress(GitError):
        return _text(run(root, *arguments, given=given)).rstrip("\n")
    return ""


def _names(root: Root, *arguments: str, given: str = "") -> list[str]:
    return [name for name in _git(root, *arguments, given=given).split("\0") if name]


def _found(root: Root, *arguments: str) -> bytes | None:
    """None only where what was asked for doesn't exist."""
    try:
        return run(root, *arguments)
    except GitError as error:
        if str(error) and not _ABSENT.search(str(error)):
            raise
        return None


def _text(output: bytes) -> str:
    return output.decode("utf-8-sig", "replace").replace("\r\n", "\n")
