"""Errors that reach the user as a message. Each says what is wrong, where, and what to do next."""

import difflib
from collections.abc import Iterable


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
