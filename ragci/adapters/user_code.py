"""Says what went wrong in code that isn't ragci's."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ragci.errors import AdapterError, QuestionError, RagciError
from ragci.io.secrets import redact

_PACKAGE = str(Path(__file__).parents[1])
_LONGEST_REASON = 500


def describe(error: BaseException) -> str:
    """One line: the exception, and the last line of the user's own code that it passed."""
    if isinstance(error, QuestionError):
        return _short(str(error))
    frames = _foreign_frames(error)
    own = [frame for frame in frames if "/lib/python" not in Path(frame.filename).as_posix()]
    where = "".join(f" ({Path(f.filename).name}:{f.lineno})" for f in (own or frames)[-1:])
    return _short(f"{type(error).__name__}: {error}") + where


@contextmanager
def user_code(doing: str) -> Iterator[None]:
    """Turns any failure, `sys.exit` too, into an AdapterError with the user's traceback."""
    try:
        yield
    except (RagciError, KeyboardInterrupt):
        raise
    except BaseException as error:
        lines = traceback.format_list(_foreign_frames(error))
        lines += traceback.format_exception_only(error)
        raise AdapterError(f"{doing} failed:\n{''.join(lines).rstrip()}") from error


def _foreign_frames(error: BaseException) -> list[traceback.FrameSummary]:
    ours = (_PACKAGE, "<frozen")
    frames = traceback.extract_tb(error.__traceback__)
    return [f for f in frames if not f.filename.startswith(ours) and f.name != "__exit__"]


def _short(text: str) -> str:
    return " ".join(redact(text).split())[:_LONGEST_REASON].encode(errors="replace").decode()
