"""Reading text, and writing files that are whole or not there at all."""

import glob
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

from ragci.errors import InputError

STATE_DIR = Path(".ragci")
CONFLICT_MARK = "<<<<<<< "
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
        try:
            yield file
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a new file that takes the place of `path` only once it is complete."""
    if path.is_dir():
        raise InputError(f"Can't write {path}: it is a folder.")
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb", buffering=1 << 18) as file:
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
