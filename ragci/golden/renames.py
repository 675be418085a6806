"""Works out what has become of the documents that a golden set names and the corpus lacks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath

from ragci.text.folding import fold
from ragci.text.names import lookalikes

# Less text than this, about six English words, may stand in an unrelated document by chance.
_CONVINCING_BYTES = 30


def is_convincing(quote: str) -> bool:
    return len(fold(quote).encode()) >= _CONVINCING_BYTES


def namesakes(missing: Collection[str], doc_ids: Sequence[str]) -> dict[str, list[str]]:
    """The documents whose id differs from a missing one only in folder, extension or case."""
    if not missing:
        return {}
    family_of = dict(lookalikes([*missing, *doc_ids], missing))
    members = defaultdict(list)
    for doc_id in doc_ids:
        if doc_id in family_of:
            members[family_of[doc_id]].append(doc_id)
    return {doc_id: members[family_of[doc_id]] for doc_id in missing}


def new_name(
    old: str,
    quotes: Collection[str],
    homes: Mapping[str, list[str]],
    same_name: Sequence[str],
    named: Collection[str],
) -> str | None:
    """The one document that the evidence points to: its quotes first, then its name."""
    votes = Counter(home for quote in quotes for home in homes.get(quote, ()))
    most = max(votes.values(), default=0)
    leaders = [doc_id for doc_id, count in votes.items() if count == most]
    if len(both := [doc_id for doc_id in leaders if doc_id in same_name]) == 1:
        return both[0]
    if len(leaders) == 1 and 2 * most >= len(quotes):
        held = "".join(quote for quote in quotes if leaders[0] in homes.get(quote, ()))
        if is_convincing(held):
            return leaders[0]
    # `b/index.md` is no new name for `a/index.md` while other questions already use it.
    likely = [doc_id for doc_id in same_name if _same_folders(old, doc_id)]
    likely = likely or [doc_id for doc_id in same_name if doc_id not in named]
    return likely[0] if len(likely) == 1 else None


def _same_folders(one: str, other: str) -> bool:
    folders = [
        PurePosixPath(name.replace("\\", "/").casefold()).parts[-2::-1] for name in (one, other)
    ]
    return all(a == b for a, b in zip(*folders, strict=False))
