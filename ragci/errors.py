"""Errors and their exit codes. A message says what is wrong, where, and what to do next."""

import difflib
import errno
import traceback
from collections.abc import Iterable

EXIT_CODES = {
    "ok": 0,
    "regression": 1,
    "untrustworthy": 2,
    "usage": 64,
    "crash": 70,
    "interrupted": 130,
}
_BAD_PATH = (
    errno.EACCES,
    errno.EEXIST,
    errno.EISDIR,
    errno.ENAMETOOLONG,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EROFS,
)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class RagciError(Exception):
    """Stops the whole command, wherever it is raised. It never becomes one question's failure."""


class InputError(RagciError, ValueError):
    """Bad usage, config or input."""


class UntrustworthyError(RagciError):
    """There is no result that could be trusted."""


class AdapterError(RagciError):
    """The user's code failed while it was imported, built or indexing."""


class QuestionError(Exception):
    """One question failed, for a reason that needs no traceback."""


class SignalInterrupt(KeyboardInterrupt):
    """Ctrl-C, or a signal such as SIGTERM, whose number is the one argument."""


def failure(error: BaseException) -> tuple[int, str]:
    """The exit code and the message. Only a bug in ragci shows ragci's traceback."""
    if isinstance(error, InputError):
        return EXIT_CODES["usage"], str(error)
    if isinstance(error, UntrustworthyError):
        return EXIT_CODES["untrustworthy"], str(error)
    if isinstance(error, AdapterError):
        return EXIT_CODES["crash"], str(error)
    if isinstance(error, KeyboardInterrupt):
        code = 128 + error.args[0] if type(error) is SignalInterrupt else EXIT_CODES["interrupted"]
        return code, "Interrupted. A run goes on from here with --resume."
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return EXIT_CODES["crash"], "Out of memory. Stored files are unchanged."
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return EXIT_CODES["crash"], f"Can't write: {error.strerror}. Stored files are unchanged."
    if isinstance(error, OSError) and error.errno in _BAD_PATH and error.filename:
        return EXIT_CODES["usage"], f"{error.filename}: {error.strerror}."
    return EXIT_CODES["crash"], f"ragci crashed:\n{''.join(traceback.format_exception(error))}"


def missing_extra(what: str, extra: str) -> InputError:
    # Never `pip install ragci[...]`: that name on PyPI is another project's.
    return InputError(
        f"{what} needs ragci's extra `{extra}`. In ragci's folder, run `pip install '.[{extra}]'`."
    )


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append that names the nearest known name, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff)
    return f" Did you mean {by_folded[nearest[0]]}?" if nearest else ""
