"""The unit of resampling for a run's results."""

from collections.abc import Sequence

from ragci.core.cases import Question
from ragci.core.runs import Result
from ragci.stats.groups import group_numbers, joined_by
from ragci.stats.resampling import Integers


def clusters(results: Sequence[Result | Question], cluster: str) -> Integers:
    """A number for each result, by `stats.cluster`."""
    if cluster == "group":
        return group_numbers(result.group for result in results)
    return joined_by([[*r.documents, *([(r.group,)] if r.group else [])] for r in results])
