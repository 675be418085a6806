"""Which questions rise and fall together."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from ragci.core.cases import Case, Target
from ragci.stats.groups import joined_by
from ragci.text.folding import fold


def group_names(cases: Sequence[Case], targets: Sequence[Sequence[Target]]) -> list[str | None]:
    """`group` where it is given. Otherwise questions with overlapping passages share a name."""
    links: list[list[Hashable]] = [[] for _ in cases]
    spans: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
    for at, (case, own) in enumerate(zip(cases, targets, strict=True)):
        if case.group:
            continue
        # Sharing just one document would chain a pooled test collection into a single group.
        if documents := frozenset(t.passage.doc_id for t in own if t.passage.is_whole_document):
            links[at].append(documents)
        for target in own:
            passage = target.passage
            if len(target.places) == 1 and not passage.is_whole_document:
                place = target.places[0]
                spans[place.doc_id].append((place.start, place.end, at))
            elif passage.text is not None:
                links[at].append((passage.doc_id, fold(passage.text)))
    for doc_id, in_document in spans.items():
        stretch, reached = 0, 0
        for start, end, at in sorted(in_document):
            stretch = stretch if start < reached else start
            reached = max(reached, end)
            links[at].append((doc_id, stretch))
    numbers = joined_by(links).tolist()
    sizes = Counter(numbers)
    names: dict[int, str] = {}
    for case, number in zip(cases, numbers, strict=True):
        if sizes[number] > 1:
            names[number] = min(names.get(number, f"~{case.id}"), f"~{case.id}")
    return [case.group or names.get(n) for case, n in zip(cases, numbers, strict=True)]
