"""Pairs each row of a source with the case that it was last time, and gives new cases ids."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace
from rapidfuzz import fuzz

from ragci.engine.questions import question_key
from ragci.golden.merging import labels_of, row_hashes, short_hash
from ragci.golden.records import Provenance, Skipped, Source, with_provenance
from ragci.model.case import Case
from ragci.record import fingerprint
from ragci.text.folding import fold
from ragci.text.tokens import words

_RAREST_TERMS, _COMPARED_BY_A_TERM = 4, 8
"""A term that more cases share tells little, and comparing them all would take quadratic time."""
_LEAST_RATIO = {2: 45, 1: 60, 0: 80, -1: 88, -2: 88}
"""By `_support`: the more else a row and a case share, the more their wording may differ."""


class Match(NamedTuple):
    id: str
    row: Case
    source: Source
    is_own: bool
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
    result, unclaimed, own_ids = SortedRows(), dict(known), []
    files = {(PurePath(source.name).name, source.folder) for source in sources}
    by_question = _index(known.values(), lambda case: [_asked(case)])
    for source in sources:
        distinct = _distinct_rows(source, result)
        rows = [row for _, row in distinct]
        own = _own_cases(source, rows, list(unclaimed.values()), files)
        own_ids += [case.id for case in own if source.format != "ragci"]
        result.restored |= source.exported.keys() - known.keys()
        pairs, new = _pair(rows, own), []
        paired = {unclaimed.pop(id_).id for id_ in pairs.values()}
        for at, (where, row) in enumerate(distinct):
            twins = (case for case in by_question.get(_asked(row), ()) if case.id not in paired)
            if at in pairs:
                result.known.append(Match(pairs[at], row, source, True))
            elif (twin := next((case for case in twins if _agree(row, case)), None)) is None:
                id_ = row.id or f"q-{_key(row)}"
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
    result.gone = [id_ for id_ in dict.fromkeys(own_ids) if id_ not in matched]
    return result


def _distinct_rows(source: Source, result: SortedRows) -> list[tuple[str, Case]]:
    """The source's cases, each once. Rows with one id and question are one case."""
    result.skipped += source.skipped
    first: dict[str, tuple[str, Case]] = {}
    for where, row in source.cases:
        _, same = first.get(row.id, (where, row))
        is_other = fold(row.question) != fold(same.question) or row.context not in (
            {},
            same.context,
        )
        case = replace(row, id=f"{row.id}-{_key(row)[:6]}") if is_other else row
        earlier_at, earlier = first.setdefault(case.id or f"\0{_key(case)}", (where, case))
        more = [p for p in case.required_passages if p not in earlier.required_passages]
        if case.id and more:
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


def _own_cases(
    source: Source, rows: list[Case], cases: list[Case], files: set[tuple[str, str]]
) -> list[Case]:
    """The cases that came from this source, even if it has since been renamed or moved."""
    if source.format == "sheet":
        return cases
    if source.format == "ragci":
        by_id = {row.id: replace(row, id="") for row in rows}
        return [case for case in cases if case.id in by_id and _likeness(by_id[case.id], case)]
    by_file, name, own = defaultdict(list), PurePath(source.name).name, []
    for case in cases:
        if (provenance := Provenance.of(case)).origin == "imported":
            by_file[provenance.file, provenance.folder or source.folder].append(case)
    by_question = {_asked(row): row for row in rows} if by_file.keys() - files else {}
    for (file, folder), group in by_file.items():
        again = [(case, by_question.get(_asked(case))) for case in group] if by_question else []
        shared = sum(file == name or _agree(case, row) for case, row in again if row)
        is_moved = (file, folder) not in files and 2 * shared > len(group)
        own += group if is_moved or (file, folder) == (name, source.folder) else []
    return own


def _pair(rows: list[Case], cases: list[Case]) -> dict[int, str]:
    """For rows by position, their case's id. The most alike go together first."""
    pairs, free = dict[int, str](), {case.id: case for case in cases}
    # Wording counts before ids, which shift when a row is put in.
    for terms_of in (_exact_terms, _loose_terms):
        index, found = _index(free.values(), terms_of), []
        for at, row in enumerate(rows):
            terms = terms_of(row) if free and at not in pairs else ()
            rarest = sorted((index[t] for t in terms if t in index), key=len)[:_RAREST_TERMS]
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
    was_reworded = short_hash(row.question) == _imported_as(case) != short_hash(case.question)
    if was_reworded or _wordings(row) & _wordings(case):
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
    points, new, old = 0, row.reference_answer, case.reference_answer
    if new and old:
        points += len(new) > 3 if _ratio(new, old) >= 80 and _have_same_digits(new, old) else -1
    if row.required_passages and case.required_passages:
        has_quote = any(passage.text for passage in row.required_passages)
        points += has_quote if labels_of(row) == labels_of(case) else -1
    return points


def _is_mended(row: Case, case: Case) -> bool:
    """Whether no word took the place of an unlike one. "To Oban?" is not "To Mull?"."""
    new, old = set(words(row.question)), set(words(case.question))
    is_replaced = all(
        any(
            len(word) > 3 and all(_ratio(word, each) < 60 for each in other) for word in one - other
        )
        for one, other in ((new, old), (old, new))
    )
    return _have_same_digits(row.question, case.question) and not is_replaced
