"""Reading text, and writing files that are whole or not there at all."""

import bz2
import glob
import gzip
import lzma
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TextIO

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
COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MAX_LINE_CHARS = 64_000_000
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
def open_bytes(path: Path) -> Iterator[BufferedReader]:
    """Decompressed, where the name says so. What goes wrong becomes a message."""
    try:
        with path.open("rb") as file:
            if file.peek().startswith(b"version https://git-lfs"):
                raise InputError(
                    f"{path} is a Git LFS pointer, not the file. "
                    "Install git-lfs and run `git lfs pull`."
                )
            # A run is saved as plain JSON under any name.
            decompress = None if file.peek()[:1] == b"{" else COMPRESSIONS.get(path.suffix.lower())
            yield decompress(file) if decompress else file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Can't read {path}: {getattr(error, 'strerror', 0) or error}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """UTF-8, with or without a BOM, and with any line endings."""
    with open_bytes(path) as file, TextIOWrapper(file, "utf-8-sig", errors) as text:
        if b"\0" in file.peek(4)[:4]:
            raise UnicodeError("UTF-16")
        yield text


def text_lines(path: Path, errors: str = "strict") -> Iterator[str]:
    """The lines of a file of rows. One that is too long or in a merge conflict is refused."""
    with open_text(path, errors) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARS), ""), 1):
            if len(line) == MAX_LINE_CHARS:
                refuse(f"{path}:{number}", f"a line may hold {MAX_LINE_CHARS:,} characters")
            if line.startswith(CONFLICT_MARK):
                refuse(f"{path}:{number}", "the file has a merge conflict. Resolve it first")
            # Files that were joined with `cat` have a BOM at each seam.
            yield line.lstrip("\ufeff")


def refuse(where: str, why: str) -> NoReturn:
    raise InputError(f"{where}: {why}.")


def suffix_of(path: Path) -> str:
    """`.csv` for `Set.CSV` and for `set.csv.gz`."""
    is_compressed = path.suffix.lower() in COMPRESSIONS
    return (Path(path.stem) if is_compressed else path).suffix.lower()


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
    # A killed command leaves its draft behind. A recent one may be another command's.
    for draft in target.parent.glob(f".{glob.escape(target.name)}.*.tmp"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _DRAFT_LIFE_SECONDS:
                draft.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
