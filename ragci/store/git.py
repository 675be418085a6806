"""The little that ragci asks of git."""

import os
import shutil
import subprocess
from pathlib import Path

from ragci.core.errors import InputError


def head() -> tuple[str | None, bool]:
    """The current commit, and whether tracked files differ from it. None outside a checkout."""
    commit = _git("rev-parse", "--verify", "--quiet", "HEAD")
    if commit is None:
        return None, False
    changes = _git("status", "--porcelain", "--untracked-files=no")
    return commit.strip(), bool(changes)


def file_at(ref: str, path: Path) -> str | None:
    """The file's text at a ref; None where the ref doesn't have it."""
    commit = _git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if commit is None:
        raise InputError(
            f"gate.baseline_ref: git doesn't know {ref!r} here. Fetch it first, such as with "
            "`git fetch origin main`."
        )
    return _git("cat-file", "blob", f"{commit.strip()}:./{Path(os.path.relpath(path)).as_posix()}")


def _git(*arguments: str) -> str | None:
    if (git := shutil.which("git")) is None:
        return None
    done = subprocess.run(
        [git, "--no-optional-locks", *arguments],
        capture_output=True,
        encoding="utf-8-sig",
        errors="replace",
        check=False,
    )
    return done.stdout if done.returncode == 0 else None
