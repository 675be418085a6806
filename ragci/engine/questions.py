"""Makes cases ready to score: finds their passages, and gives each its key and group."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from unicodedata import normalize

from msgspec.structs import replace

from ragci.engine.scan import CorpusScan
from ragci.io.documents import page_at
from ragci.model.case import PAGE, Case, Passage, Place, Question, Target
from ragci.record import fingerprint
from ragci.stats.resampling import joined_by
from ragci.text.aligning import stands_alone
from ragci.text.folding import fold, letters

_MOST_BRANCHES = 5


def prepare_questions(cases: Sequence[Case], scan: CorpusScan | None) -> list[Question]:
    labels = [[_target(passage, scan) for passage in case.relevant] for case in cases]
    targets = [_each_once(found) for found in labels]
    return [
        Question(case, question_key(case), group, targets[at], _why_stale(labels[at], scan))
        for at, (case, group) in enumerate(zip(cases, _groups(cases, targets), strict=True))
    ]


def question_key(case: Case) -> str:
    """A hash of the question and its passages' text. Offsets, tags and wrapping don't change it."""
    passages = sorted(
        fold(p.text) if p.text is not None else f"{p.first_doc_id}\0{p.char_start}\0{p.char_end}"
        for p in case.relevant
    )
    return fingerprint(fold(case.question), passages)[:12]


def _each_once(targets: list[Target]) -> tuple[Target, ...]:
    """A passage or document that is labelled twice counts once, with its highest grade."""
    if len(targets) < 2:
        return tuple(targets)
    kept: list[Target] = []
    positions: dict[Hashable, int] = {}
    for target in targets:
        identities = _identities(target)
        at = next((positions[each] for each in identities if each in positions), len(kept))
        positions |= dict.fromkeys(identities, at)
        if at == len(kept):
            kept.append(target)
            continue
        first = kept[at]
        passage = replace(first.passage, grade=max(first.passage.grade, target.passage.grade))
        more = [option for option in target.alternatives if option not in first.alternatives]
        kept[at] = Target(passage, first.places, (*first.alternatives, *more))
    return tuple(kept)


def _identities(target: Target) -> list[Hashable]:
    """Two labels that share one of these are the same."""
    if target.passage.is_whole_document:
        return [normalize("NFC", target.doc_id or "")]
    wanted = letters(target.passage.text or "")
    if stands_alone(wanted):
        return [*target.places[:1], (wanted,)]
    return [*target.places[:1]] or [(target.doc_id, wanted)]


def _target(passage: Passage, scan: CorpusScan | None) -> Target:
    """In a corpus, one that has no places is stale. Then so are all its alternatives."""
    if passage.alternatives:
        options = (replace(p, grade=passage.grade, alternatives=()) for p in passage.options)
        found = [t for option in options if (t := _target(option, scan)).places or not scan]
        return replace(found[0], alternatives=tuple(found[1:])) if found else Target(passage)
    doc_id, start, end = passage.doc_id, passage.char_start, passage.char_end
    if scan is None:
        if doc_id is None or start is None or end is None:
            return Target(passage)
        return Target(passage, (Place(doc_id, start, end),))
    if not (places := scan.places(passage)):
        return Target(passage)
    passage = replace(passage, doc_id=scan.home(passage))
    if passage.is_whole_document:
        return Target(passage, places)
    if start is not None:
        places = (min(places, key=lambda place: abs(place.start - start)),)
    # With its text as it stands today, and its page if it is in a PDF.
    passage = replace(passage, text=scan.text_at(places[0]))
    if page := page_at(scan.page_starts.get(places[0].doc_id, ()), places[0].start):
        passage = replace(passage, extra=passage.extra | {PAGE: page})
    return Target(passage, places)


def _why_stale(targets: Sequence[Target], scan: CorpusScan | None) -> str | None:
    if scan is None or not (lost := [target for target in targets if not target.places]):
        return None
    if (doc_id := scan.home(lost[-1].passage)) is None or doc_id in scan.texts:
        return f"the passage is no longer in {doc_id or 'the corpus'}"
    near = "".join(f", which has {name!r}" for name in scan.names.namesakes(doc_id)[:1])
    return f"the document {doc_id!r} is not in the corpus{near}"


def _groups(cases: Sequence[Case], targets: Sequence[Sequence[Target]]) -> list[str | None]:
    """`group` where it is given. Otherwise one conversation, or one passage, makes a group."""
    links = _conversation_links(cases)
    spans: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
    for at, (case, case_targets) in enumerate(zip(cases, targets, strict=True)):
        if case.group:
            links[at] = []
            continue
        for target in case_targets:
            passage = target.passage
            if passage.is_whole_document:
                # A lost page must count once for each of its questions, or it could never block.
                links[at].append((passage.doc_id, fold(case.question), None))
            elif len(target.places) == 1:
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


def _conversation_links(cases: Sequence[Case]) -> list[list[Hashable]]:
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
