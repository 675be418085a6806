"""Gathers unscored questions by their reason."""

from collections.abc import Iterable

from ragci.core.runs import Problem
from ragci.core.scores import Unscored


def problems_in(unscored: Iterable[tuple[str, Unscored]]) -> list[Problem]:
    """From pairs of a question's id and why it has no score; the commonest reason first."""
    ids: dict[Unscored, dict[str, None]] = {}
    for question_id, why in unscored:
        ids.setdefault(why, {})[question_id] = None
    problems = [Problem(why.kind, why.reason, list(own)) for why, own in ids.items()]
    return sorted(problems, key=lambda problem: -len(problem.ids))
