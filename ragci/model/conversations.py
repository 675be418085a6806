"""Finds the cases that are turns of one conversation."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from ragci.model.case import Case
from ragci.record import fingerprint
from ragci.text.folding import fold

_MOST_BRANCHES = 5


def conversation_links(cases: Sequence[Case]) -> list[list[Hashable]]:
    """For each case, keys that it shares with the earlier and later turns of its conversation.

    An earlier turn is a case whose questions so far begin this one's history.
    """
    if not any(case.history for case in cases):
        return [[] for _ in cases]
    paths = []
    for case in cases:
        asked = [*(turn.content for turn in case.history if turn.role == "user"), case.question]
        path = [fingerprint(case.inputs)]
        for question in asked:
            path.append(fingerprint(path[-1], fold(question)))
        paths.append(path[1:])
    branches = defaultdict(set)
    for path in paths:
        branches[path[0]].update(path[1:2])
    # An opening such as "Hello" would join every conversation, and one group can never block.
    turns = {p[-1] for p in paths if len(p) > 1 or 0 < len(branches[p[0]]) <= _MOST_BRANCHES}
    return [[key for key in path if key in turns] for path in paths]
