"""Reading text, and writing files that are whole or not there at all."""

import glob
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from ragci.errors import InputError

STATE_DIR = Path(".ragci")
CONFLICT_MARK = "<<<<<<< "
IGNORE_RULES = """\
# Only the baseline and its acceptance belong in git, and the verdicts of `ragci judge calibrate`.
*
!baseline.json
!baseline.acceptance.json
!calibration/
!calibration/*.json
"""
"""They ignore their own file until `let_git_see`: git won't check out over an untracked one."""
_LFS_POINTER = b"version https://git-lfs"
_DRAFT_LIFE_SECONDS = 3600


class Root:
    """A project's folder. `root / name` stays right if the working directory changes."""

    def __init__(self, folder: str | os.PathLike[str] = ".") -> None:
        self.folder = Path(folder).resolve()

    @property
    def repository(self) -> Path:
        """The top of the git repository that holds the project, or else its own folder."""
        folders = (self.folder, *self.folder.parents)
        return next((folder for folder in folders if (folder / ".git").exists()), self.folder)

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        # Relative where that is the same file, so that messages and reports name no machine's path.
        return Path(name) if Path.cwd() == self.folder else self.folder / name


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[TextIO]:
    """Open a user's UTF-8 file, with or without a BOM. What goes wrong becomes a message."""
    try:
        file = path.open(encoding="utf-8-sig", newline=newline)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    with file:
        if cast(BufferedReader, file.buffer).peek(len(_LFS_POINTER)).startswith(_LFS_POINTER):
            raise InputError(
                f"{path} is a Git LFS pointer, not the file. "
                "Install git-lfs and run `git lfs pull`."
            )
        try:
            yield file
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def make_folder(folder: Path) -> None:
    """Make a folder to write in. `.ragci/` holds chunks and answers, so it gets ignore rules."""
    folder.mkdir(parents=True, exist_ok=True)
    for state in (folder, *folder.parents):
        if state.name == STATE_DIR.name:
            with suppress(FileExistsError), (state / ".gitignore").open("xb") as file:
                file.write(IGNORE_RULES.encode())
            break


def let_git_see(root: Root, names: list[str]) -> None:
    """Except these files from the ignore rules of `.ragci/`, along with the rules themselves."""
    path, folder = root / STATE_DIR / ".gitignore", root.folder / STATE_DIR
    make_folder(path.parent)
    before = read_text(path).splitlines()
    rules = ["!.gitignore"]
    for file in ((root.folder / name).resolve() for name in names):
        if file.is_relative_to(folder):
            inner = file.relative_to(folder)
            rules += [f"!{parent.as_posix()}/" for parent in inner.parents[-2::-1]]
            rules.append(f"!{inner.as_posix()}")
    if missing := [rule for rule in dict.fromkeys(rules) if rule not in before]:
        write_text(path, "\n".join([*before, *missing]) + "\n")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a new file that takes the place of `path` only once it is complete."""
    if path.is_dir():
        raise InputError(f"Can't write {path}: it is a folder.")
    target = path.resolve()
    make_folder(target.parent)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb", buffering=1 << 18) as file:
            # Before any content, so that a private file is never open to others.
            with suppress(OSError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    _remove_abandoned_drafts(target)


def _remove_abandoned_drafts(target: Path) -> None:
    """A killed command leaves its draft behind. A recent one may be another command's."""
    for draft in target.parent.glob(f".{glob.escape(target.name)}.*.tmp"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _DRAFT_LIFE_SECONDS:
                draft.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
