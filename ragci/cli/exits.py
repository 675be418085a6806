"""The one map from outcomes to exit codes."""

import errno

from ragci.errors import AdapterError, InputError, UntrustworthyError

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
    import traceback

    return EXIT_CODES["crash"], f"ragci crashed:\n{''.join(traceback.format_exception(error))}"
