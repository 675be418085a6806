"""Pairs each row of a source with the case that it was last time, and merges the two by field.

An imported case remembers a short hash of each field of its row. That tells a change to the
source, which is taken, from a change to the golden set, which is kept.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import PurePath
from typing import Any, NamedTuple

from msgspec.structs import replace
from rapidfuzz import fuzz

from ragci.engine.dataset import question_key
from ragci.golden.records import (
    AUTO_GROUP,
    Change,
    Provenance,
    Skipped,
    Source,
    is_proposed,
    with_provenance,
)
from ragci.golden.sources.cells import objects_in
from ragci.golden.sources.roles import leaf
from ragci.model.case import PAGE, Case, Passage
from ragci.model.golden_file import OPTIONAL_FIELDS, case_from_row, case_to_row
from ragci.record import fingerprint
from ragci.text.folding import fold
from ragci.text.names import bare_name
from ragci.text.tokens import words

PASSAGES = "required_passages"
_FIRST_FIELDS = (
    *("question", PASSAGES, "reference_answer", "strata", "source_fields", "history", "inputs"),
    *("accepted_answers", "must_contain", "must_not_contain", "unanswerable", "group", "multi_hop"),
)
FIELDS = tuple(dict.fromkeys([*_FIRST_FIELDS, *OPTIONAL_FIELDS]))
"""Stored hashes are in this order, so a new field goes at the end."""
_DIGITS = 6
_RAREST_TERMS, _COMPARED_BY_A_TERM = 4, 8
"""A term that more cases share tells little, and comparing them all would take quadratic time."""
_LEAST_RATIO = {2: 45, 1: 60, 0: 80, -1: 88, -2: 88}
"""By `_support`: the more else a row and a case share, the more their wording may differ."""


class Match(NamedTuple):
    id: str
    row: Case
    source: Source
    may_update: bool
    """The case came from this source, so the row may change it."""


@dataclass
class SortedRows:
    new: dict[str, Case] = field(default_factory=dict)
    known: list[Match] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    """Cases of these sources that no row gives any more."""
    restored: set[str] = field(default_factory=set)
    """New cases that come back from an export, just as they were."""
    merged: int = 0
    skipped: list[Skipped] = field(default_factory=list)


def sort_rows(sources: Sequence[Source], known: Mapping[str, Case]) -> SortedRows:
    """Which rows are new, which are known cases, and which cases have lost their row."""
    result = SortedRows()
    unclaimed = dict(known)
    earlier_ids = []
    files = {(PurePath(source.name).name, source.folder) for source in sources}
    by_question = _index(known.values(), lambda case: [_asked(case)])
    for source in sources:
        distinct = _distinct_rows(source, result)
        rows = [row for _, row in distinct]
        earlier = _earlier_cases(source, rows, list(unclaimed.values()), files)
        earlier_ids += [case.id for case in earlier if source.format != "ragci"]
        result.restored |= source.exported.keys() - known.keys()
        pairs = _pair(rows, earlier)
        paired = set(pairs.values())
        for id_ in paired:
            del unclaimed[id_]
        new = []
        for at, (where, row) in enumerate(distinct):
            twins = (case for case in by_question.get(_asked(row), ()) if case.id not in paired)
            if at in pairs:
                result.known.append(Match(pairs[at], row, source, True))
            elif (twin := next((case for case in twins if _agree(row, case)), None)) is None:
                id_ = row.id
                # Two files may each number their rows from 1.
                while id_ in known or id_ in result.new:
                    id_ = f"{id_}-{_key(row)[:6]}"
                result.new[id_] = replace(row, id=id_)
                new.append(result.new[id_])
            elif twin.id in known:
                result.known.append(Match(twin.id, row, source, False))
            else:
                result.skipped.append(Skipped(where, "it repeats a question of another file"))
        for case in new:
            by_question[_asked(case)].append(case)
    matched = {match.id for match in result.known}
    result.gone = [id_ for id_ in dict.fromkeys(earlier_ids) if id_ not in matched]
    return result


def _distinct_rows(source: Source, result: SortedRows) -> list[tuple[str, Case]]:
    """The source's cases, each once and with an id. Rows with one id and question are one case."""
    result.skipped += source.skipped
    first: dict[str, tuple[str, Case]] = {}
    for where, row in source.cases:
        case = row if row.id else replace(row, id=f"q-{_key(row)}")
        _, same = first.get(case.id, (where, case))
        has_other_context = case.context and case.context != same.context
        if has_other_context or fold(case.question) != fold(same.question):
            case = replace(case, id=f"{case.id}-{_key(case)[:6]}")
        earlier_at, earlier = first.setdefault(case.id, (where, case))
        more = [p for p in case.required_passages if p not in earlier.required_passages]
        if row.id and more:
            passages = (*earlier.required_passages, *more)
            first[case.id] = earlier_at, replace(earlier, required_passages=passages)
            result.merged += 1
        elif earlier is not case:
            result.skipped.append(Skipped(where, f"it repeats {earlier_at}"))
    origin = Provenance("imported", source.format, PurePath(source.name).name, source.folder)
    for name, (where, case) in first.items():
        if source.format != "ragci" and case.id not in source.exported:
            first[name] = where, with_provenance(case, replace(origin, row=row_hashes(case)))
    return list(first.values())


def has_made_up_id(row: Case) -> bool:
    return row.id == f"q-{_key(row)}"


def _asked(case: Case) -> str:
    """The question with its conversation and inputs."""
    return fingerprint(fold(case.question), case.context)


def _key(case: Case) -> str:
    """What tells a row without an id from the others."""
    key = question_key(case)
    return fingerprint(key, case.context)[:12] if case.context else key


def _agree(one: Case, other: Case) -> bool:
    """Whether the two have the same passages, or one has none."""
    if not one.required_passages or not other.required_passages:
        return True
    return labels_of(one) == labels_of(other) or question_key(one) == question_key(other)


def _index(
    cases: Iterable[Case], keys_of: Callable[[Case], Iterable[Hashable]]
) -> dict[Hashable, list[Case]]:
    index: dict[Hashable, list[Case]] = defaultdict(list)
    for case in cases:
        for key in set(keys_of(case)):
            index[key].append(case)
    return index


def _earlier_cases(
    source: Source, rows: list[Case], cases: list[Case], files: set[tuple[str, str]]
) -> list[Case]:
    """The cases that came from this source, even if it has since been renamed or moved."""
    if source.format == "sheet":
        return cases
    if source.format == "ragci":
        by_id = {row.id: replace(row, id="") for row in rows}
        return [case for case in cases if case.id in by_id and _likeness(by_id[case.id], case)]
    name = PurePath(source.name).name
    by_file = defaultdict(list)
    for case in cases:
        if (provenance := Provenance.of(case)).origin == "imported":
            by_file[provenance.file, provenance.folder or source.folder].append(case)
    by_question = {_asked(row): row for row in rows} if by_file.keys() - files else {}
    earlier = []
    for (file, folder), group in by_file.items():
        if (file, folder) == (name, source.folder):
            shared = len(group)
        elif (file, folder) in files:
            shared = 0  # That file is being imported too.
        elif file == name:
            # Two files may each number their rows from 1, so ids show nothing here.
            shared = len(_pair([replace(row, id="") for row in rows], group))
        else:
            again = [(case, by_question.get(_asked(case))) for case in group]
            shared = sum(_agree(case, row) for case, row in again if row)
        if 2 * shared > len(group):
            earlier += group
    return earlier


def _pair(rows: list[Case], cases: list[Case]) -> dict[int, str]:
    """For rows by position, their case's id. The most alike go together first."""
    pairs: dict[int, str] = {}
    free = {case.id: case for case in cases}
    # Wording counts before ids, which shift when a row is put in.
    for terms_of in (_exact_terms, _loose_terms):
        if not free:
            break
        index = _index(free.values(), terms_of)
        found = []
        for at, row in enumerate(rows):
            if at in pairs:
                continue
            sharing = [index[term] for term in terms_of(row) if term in index]
            rarest = sorted(sharing, key=len)[:_RAREST_TERMS]
            alike = {case.id: case for each in rarest for case in each[:_COMPARED_BY_A_TERM]}
            found += [(_likeness(row, alike[id_]), at, id_) for id_ in sorted(alike)]
        for likeness, at, id_ in sorted(found, key=lambda each: -each[0]):
            if likeness and at not in pairs and id_ in free:
                pairs[at] = free.pop(id_).id
    return pairs


def _wordings(case: Case) -> set[str]:
    """The question as it is, and as it was before review."""
    return {fold(case.question), fold(case.edited_from or case.question)}


def _exact_terms(case: Case) -> list[Hashable]:
    others = [case.id, labels_of(case), _asked(case), None]
    return [(wording, other) for wording in _wordings(case) for other in others]


def _loose_terms(case: Case) -> list[Hashable]:
    asked, answer, labels = words(case.question), case.reference_answer, labels_of(case)
    names = [("id", case.id), ("imported as", _imported_as(case))]
    return [*names, (answer, labels), ("answer", answer), labels, *asked, *pairwise(asked)]


def _imported_as(case: Case) -> str:
    return Provenance.of(case).row.partition(".")[0]


def _likeness(row: Case, case: Case) -> float:
    """0 where the row asks something else."""
    support, has_same_id = _support(row, case), row.id == case.id
    # Short hashes collide in a large set, so only a case that was reworded goes by one.
    was_reworded = _imported_as(case) != short_hash(case.question)
    is_as_imported = was_reworded and _imported_as(case) == short_hash(row.question)
    if is_as_imported or _wordings(row) & _wordings(case):
        # The same wording beats any other likeness. Then come the id and the conversation.
        return 1000 + 100 * has_same_id + 10 * (row.context == case.context) + support
    ratio = _ratio(row.question, case.question)
    if has_same_id:
        # An id that now stands for another question with another answer was merely used again.
        is_alike = support >= 0 or ratio >= 60
    else:
        is_alike = ratio >= _LEAST_RATIO[support] and (support > 0 or _is_mended(row, case))
    return 100 + ratio + 20 * (support + has_same_id) if is_alike else 0


def _ratio(one: str, other: str) -> float:
    return fuzz.ratio(one.casefold(), other.casefold())


def _have_same_digits(one: str, other: str) -> bool:
    return re.findall(r"\d", one) == re.findall(r"\d", other)


def _support(row: Case, case: Case) -> int:
    """One point for the same answer, and one for the same quotes. A different one costs a point."""
    points = 0
    new, old = row.reference_answer, case.reference_answer
    if new and old:
        if _ratio(new, old) < 80 or not _have_same_digits(new, old):
            points -= 1
        elif len(new) > 3:  # Many questions share a "Yes".
            points += 1
    if row.required_passages and case.required_passages:
        if labels_of(row) != labels_of(case):
            points -= 1
        elif any(passage.text for passage in row.required_passages):
            points += 1
    return points


def _is_mended(row: Case, case: Case) -> bool:
    """Whether no word took the place of an unlike one. "To Oban?" is not "To Mull?"."""

    def has_an_unlike_word(these: set[str], others: set[str]) -> bool:
        added = [word for word in these - others if len(word) > 3]
        return any(all(_ratio(word, other) < 60 for other in others) for word in added)

    new, old = set(words(row.question)), set(words(case.question))
    is_replaced = has_an_unlike_word(new, old) and has_an_unlike_word(old, new)
    return _have_same_digits(row.question, case.question) and not is_replaced


def labels_of(case: Case) -> tuple[tuple[str, float, str], ...]:
    """Its passages as a source would give them: the same before and after anchoring."""
    labels = []
    for passage in case.required_passages:
        options = "\n".join([_label(passage), *sorted(map(_label, passage.alternatives))])
        page = "" if passage.text else str(passage.extra.get(PAGE))
        labels.append((options, float(passage.grade), page))
    return tuple(sorted(labels))


def _label(passage: Passage) -> str:
    quote = passage.extra.get("quoted") or passage.text
    return fold(str(quote)) if quote else f"\0{bare_name(str(passage.first_doc_id))}"


def short_hash(value: object) -> str:
    return fingerprint(value)[:_DIGITS] if value else ""


def _hashes(case: Case) -> dict[str, str]:
    row = case_to_row(case)
    # The first half outlasts anchoring. The second shows that a source moved a quote.
    places = [(passage.doc_id, passage.char_start) for passage in case.required_passages]
    hashes = {name: short_hash(row.get(name)) for name in FIELDS}
    hashes[PASSAGES] = short_hash(labels_of(case)) + short_hash(places)
    return hashes | {"group": ""} if str(case.group).startswith(AUTO_GROUP) else hashes


def row_hashes(case: Case) -> str:
    return ".".join(_hashes(case).values()).rstrip(".")


def merge(ours: Case, theirs: Case, source: Source, skip: str = "") -> tuple[Case, list[Change]]:
    """The case with the row's changes, and those that review overrules. `skip` names a field."""
    last = Provenance.of(ours)
    exported = source.exported.get(theirs.id)
    # What the case remembers of another source says nothing about a row typed into an export.
    is_foreign = source.format == "ragci" or (source.format == "sheet" and last.format != "sheet")
    if exported:
        stamp, _, edited = last.sheet.partition(":")
        stored = edited if stamp == short_hash(exported) else exported
    elif is_foreign and Provenance.of(theirs).format != last.format:
        stored = ""
    else:
        stored = last.row
    # `base` has the hashes of the row as it was last taken in.
    if stored:
        base = dict.fromkeys(FIELDS, "") | dict(zip(FIELDS, stored.split("."), strict=False))
    else:
        base = _assumed_base(ours, theirs, source)

    kept = []
    now, new = _hashes(ours), _hashes(theirs)
    row, given = case_to_row(ours), case_to_row(theirs)
    for name in FIELDS:
        if name == skip or name not in source.fields or new[name] == base[name]:
            continue
        is_edited = now[name][:_DIGITS] != base[name][:_DIGITS]
        if name == "strata" and is_edited:
            # Strata that were added by hand have no column, and stay.
            columns = set(map(leaf, chain(source.left_out, *source.columns.values())))
            row[name] = {k: v for k, v in ours.strata.items() if k not in columns} | theirs.strata
        elif is_edited and ours.reviewed_at and name != "source_fields":
            if now[name][:_DIGITS] != new[name][:_DIGITS]:
                kept.append(Change(ours.id, name, shown(given.get(name)), shown(row.get(name))))
                continue
        elif name == PASSAGES:
            row[name] = list(map(case_to_row, _with_known_places(theirs, ours, is_edited)))
        else:
            row[name] = given.get(name)
        base[name] = new[name]
        if not row.get(name):
            row.pop(name, None)

    case = case_from_row("", row)
    taken = ".".join(base.values()).rstrip(".")
    if taken == stored or (not stored and (is_foreign or case == ours)):
        return case, kept
    if exported:
        return with_provenance(case, Provenance(sheet=f"{short_hash(exported)}:{taken}")), kept
    origin = Provenance() if is_foreign else Provenance.of(theirs)
    return with_provenance(case, replace(origin, row=taken)), kept


def _assumed_base(ours: Case, theirs: Case, source: Source) -> dict[str, str]:
    """With no hashes, a row can fill or change a field. It empties one only if told to."""
    now, new = _hashes(ours), _hashes(theirs)
    base = {name: "?" if now[name] and new[name] != now[name] else now[name] for name in FIELDS}
    base |= {name: "" for name in FIELDS if not new[name] and name != "strata"}
    base["question"] = short_hash(ours.edited_from or ours.question)
    has_quotes = [any(p.text for p in case.required_passages) for case in (ours, theirs)]
    if labels_of(ours) == labels_of(theirs) or has_quotes == [True, False]:
        base[PASSAGES] = new[PASSAGES]
    return base | {name: now[name] for name in source.emptied & now.keys() if not ours.reviewed_at}


def _with_known_places(theirs: Case, ours: Case, is_edited: bool) -> Iterator[Passage]:
    """The row's passages. A known quote keeps its place, and a document its proposed passages.

    Where the case was edited since the last import, it keeps the alternatives that it was given.
    """
    known = {_label(option): option for each in ours.required_passages for option in each.options}
    proposed = list(filter(is_proposed, ours.required_passages))

    def placed(new: Passage) -> Passage:
        old = known.get(_label(new), new)
        is_same = old.text and new.doc_id in (None, old.doc_id) and new.char_start is None
        return replace(old if is_same else new, grade=new.grade, alternatives=())

    for new in theirs.required_passages:
        earlier = known.get(_label(new), new).alternatives if is_edited else ()
        others = {_label(other): placed(other) for other in (*earlier, *new.alternatives)}
        same = [p for p in proposed if bare_name(str(p.doc_id)) == bare_name(str(new.doc_id))]
        if same and new.is_whole_document and PAGE not in new.extra and not new.alternatives:
            yield from (replace(passage, grade=new.grade) for passage in same)
        else:
            yield replace(placed(new), alternatives=tuple(others.values()))


def changes(before: Case, after: Case) -> Iterator[Change]:
    rows = case_to_row(before), case_to_row(after)
    homes = [
        [(p.doc_id, p.grade, p.extra.get(PAGE)) for p in case.required_passages]
        for case in (before, after)
    ]
    for name in FIELDS:
        old, new = (shown(row.get(name)) for row in rows)
        is_derived = name == "group" and (new or old).startswith(AUTO_GROUP)
        if (old != new and not is_derived) or (name == PASSAGES and homes[0] != homes[1]):
            yield Change(before.id, name, old, new)


def shown(value: Any) -> str:
    """A field of a golden file's row, or a cell, in a few words."""
    if isinstance(value, dict):
        return ", ".join(f"{key}={inner}" for key, inner in value.items())
    if not isinstance(value, list | tuple):
        return str(value or "")
    return " | ".join(map(_shown_item, value))


def _shown_item(item: Any) -> str:
    if not isinstance(item, dict):
        return str(item)
    text = item.get("text") or item.get("doc_id") or item.get("content") or shown(item)
    return " OR ".join([str(text), *map(_shown_item, objects_in(item.get("alternatives")))])
