"""Pairs each row of a source with the case that it was last time, and gives new cases ids.

One rule pairs them: of the rows and cases that are alike enough, the most alike go together first.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from rapidfuzz import fuzz

from ragci.engine.questions import question_key
from ragci.errors import InputError
from ragci.golden.merging import labels_of, row_hashes, short_hash
from ragci.golden.records import Provenance, Skipped, Source, with_provenance
from ragci.model.case import Case
from ragci.model.golden_file import case_from_row, case_to_row
from ragci.record import fingerprint
from ragci.text.folding import fold
from ragci.text.tokens import words

_RAREST_TERMS = 4
_COMPARED_BY_A_KEY = 8
"""A key that more cases share tells little, and comparing them all would take quadratic time."""


class MatchedRow(NamedTuple):
    id: str
    row: Case
    source: Source
    is_own: bool
    """The case came from this source, so the row may change it."""


@dataclass
class SortedRows:
    new: dict[str, Case] = field(default_factory=dict)
    known: list[MatchedRow] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    """Cases of these sources that no row gives any more."""
    merged: int = 0
    skipped: list[Skipped] = field(default_factory=list)


class _Traits:
    """What a row or a case is recognised by."""

    def __init__(self, case: Case, is_row: bool = False) -> None:
        self.case, self._is_row = case, is_row
        self.asked = fingerprint(fold(case.question), case.context)
        """The question with its conversation and inputs."""
        self.labels = tuple(labels_of(case))

    @cached_property
    def id(self) -> str:
        return self.case.id or f"q-{_key(self.case)}"

    @cached_property
    def wordings(self) -> set[str]:
        """The question as it is, as it was before review, and as it was imported."""
        question = self.case.question
        earlier = self.case.edited_from or question
        now, imported = short_hash(question), (Provenance.of(self.case).row or "").partition(".")[0]
        # Short hashes collide in a large set, so only a case that was reworded goes by one.
        hashed = now if self._is_row else imported if imported != now else ""
        return {fold(question), fold(earlier), hashed} - {""}

    @property
    def exact_keys(self) -> list[Hashable]:
        same_wording = [(wording, self.labels) for wording in self.wordings]
        return [
            ("id", self.id),
            (self.asked, self.labels),
            self.asked,
            *same_wording,
            *self.wordings,
        ]

    @cached_property
    def loose_keys(self) -> list[Hashable]:
        """Its words and pairs of words, its answer and its passages."""
        asked, answer = words(self.case.question), self.case.reference_answer
        return [(answer, self.labels), ("answer", answer), self.labels, *asked, *pairwise(asked)]

    def agrees_with(self, other: "_Traits") -> bool:
        """Whether the two have the same passages, or one has none."""
        if not self.labels or not other.labels or self.labels == other.labels:
            return True
        return question_key(self.case) == question_key(other.case)


def sort_rows(sources: Sequence[Source], known: Mapping[str, Case]) -> SortedRows:
    result, taken, own_ids = SortedRows(), set(known), dict[str, None]()
    files = {PurePath(source.name).name for source in sources}
    cases = [_Traits(case) for case in known.values()]
    by_question = _index((traits, [traits.asked]) for traits in cases)
    for source in sources:
        result.skipped += source.skipped
        distinct = _distinct_cases(source, result)
        rows = [_Traits(case, is_row=True) for _, case in distinct]
        claimed = {match.id for match in result.known if match.is_own}
        imported = [c for c in _own_cases(source, rows, cases, files) if c.id not in claimed]
        pairs = _pair(rows, imported)
        paired, new = set(pairs.values()), []
        own_ids |= dict.fromkeys(case.id for case in imported if source.format != "ragci")
        for at, ((where, case), row) in enumerate(zip(distinct, rows, strict=True)):
            twins = (c for c in by_question.get(row.asked, ()) if c.id not in paired)
            if at in pairs:
                result.known.append(MatchedRow(pairs[at], case, source, True))
            elif (twin := next(filter(row.agrees_with, twins), None)) is None:
                id_ = row.id
                # Two files may each number their rows from 1.
                while id_ in taken:
                    id_ = f"{id_}-{_key(case)[:6]}"
                taken.add(id_)
                result.new[id_] = replace(case, id=id_)
                row.id = id_
                new.append(row)
            elif twin.id in known:
                result.known.append(MatchedRow(twin.id, case, source, False))
            else:
                result.skipped.append(Skipped(where, "it repeats a question of another file"))
        for row in new:
            by_question.setdefault(row.asked, []).append(row)
    matched = {match.id for match in result.known}
    result.gone = [id_ for id_ in own_ids if id_ not in matched]
    return result


def _key(case: Case) -> str:
    """What tells a row without an id from the others."""
    key = question_key(case)
    return fingerprint(key, case.context)[:12] if case.context else key


def _index(entries: Iterable[tuple[_Traits, Iterable[Hashable]]]) -> dict[Hashable, list[_Traits]]:
    index = defaultdict(list)
    for traits, keys in entries:
        for key in set(keys):
            index[key].append(traits)
    return dict(index)


def _own_cases(
    source: Source, rows: list[_Traits], cases: list[_Traits], files: set[str]
) -> list[_Traits]:
    """The cases that came from this source, even if it has since been renamed or moved."""
    if source.format == "sheet":
        return cases
    if source.format == "ragci":
        by_id = {row.case.id: row for row in rows}
        return [c for c in cases if c.id in by_id and _likeness(by_id[c.id], c, by_id=False)]
    by_file, name, imported = defaultdict(list), PurePath(source.name).name, []
    for case in cases:
        if (provenance := Provenance.of(case.case)).origin == "imported":
            by_file[provenance.file, provenance.folder].append(case)
    by_question = {row.asked: row for row in rows}
    for (file, folder), group in by_file.items():
        if file == name and folder in (source.folder, None):
            shared = len(group)
        elif file == name:
            shared = len(_pair(rows, group, by_id=False))
        else:
            rivals = [c for c in group if c.asked in by_question and file not in files]
            shared = sum(case.agrees_with(by_question[case.asked]) for case in rivals)
        imported += group if 2 * shared > len(group) else []
    return imported


def _pair(rows: list[_Traits], cases: list[_Traits], by_id: bool = True) -> dict[int, str]:
    """For rows by position, their case's id."""
    pairs: dict[int, str] = {}
    free = {case.id: case for case in cases}
    # Most rows are worded as they were, and only the others need the index of words.
    for is_loose in (False, True):
        index = _index(
            (case, case.exact_keys + case.loose_keys if is_loose else case.exact_keys)
            for case in free.values()
        )
        found = []
        for at, row in enumerate(rows if free else ()):
            for case in _candidates(row, index, is_loose) if at not in pairs else ():
                likeness = _likeness(row, case, by_id)
                if likeness and (is_loose or likeness.has_same_wording):
                    found.append((likeness, at, case.id))
        for _, at, id_ in sorted(found, key=lambda each: each[0], reverse=True):
            if at not in pairs and id_ in free:
                pairs[at] = free.pop(id_).id
    return pairs


def _candidates(
    row: _Traits, index: Mapping[Hashable, list[_Traits]], is_loose: bool
) -> Iterable[_Traits]:
    lists = [index[key] for key in row.exact_keys if key in index]
    if is_loose:
        shared = (index[key] for key in row.loose_keys if key in index)
        lists += sorted(shared, key=len)[:_RAREST_TERMS]
    found = {case.id: case for cases in lists for case in cases[:_COMPARED_BY_A_KEY]}
    return [found[id_] for id_ in sorted(found)]


class _Likeness(NamedTuple):
    """Sorts the surest pairs last. Wording counts before ids, which shift when a row is put in."""

    has_same_wording: bool
    has_same_id_too: bool
    has_same_context: bool
    points: float


def _likeness(row: _Traits, case: _Traits, by_id: bool) -> _Likeness | None:
    """None where the row asks something else. The more they share, the more wording may differ."""
    has_same_wording = not row.wordings.isdisjoint(case.wordings)
    has_same_id = by_id and row.id == case.id
    ratio, support = _ratio(row.case.question, case.case.question), _support(row, case)
    if has_same_wording:
        is_alike = True
    elif has_same_id:
        # An id that now stands for another question with another answer was merely used again.
        is_alike = support >= 0 or ratio >= 60
    elif support > 0:
        is_alike = ratio >= (60 if support == 1 else 45)
    else:
        is_alike = _is_slip(row.case.question, case.case.question, 80 if support == 0 else 88)
    if not is_alike:
        return None
    points = ratio + 20 * support + (20 if has_same_id else 0)
    has_same_context = has_same_wording and row.case.context == case.case.context
    return _Likeness(has_same_wording, has_same_wording and has_same_id, has_same_context, points)


def _ratio(one: str, other: str) -> float:
    return fuzz.ratio(one.casefold(), other.casefold())


def _is_respelt(one: str, other: str, least: float) -> bool:
    return _ratio(one, other) >= least and re.findall(r"\d", one) == re.findall(r"\d", other)


def _support(row: _Traits, case: _Traits) -> int:
    """One point for the same answer, and one for the same quotes. A different one costs a point."""
    points = 0
    if (answer := row.case.reference_answer) and case.case.reference_answer:
        points += (len(answer) > 3) if _is_respelt(answer, case.case.reference_answer, 80) else -1
    if row.labels and case.labels:
        has_quote = any(passage.text for passage in row.case.required_passages)
        points += has_quote if row.labels == case.labels else -1
    return points


def _is_slip(one: str, other: str, least: float) -> bool:
    """Whether one question is the other with slips mended. "To Oban?" is not "To Mull?"."""

    def has_a_new_word(text: str, before: str) -> bool:
        old = set(before.casefold().split())
        new = [word for word in text.casefold().split() if len(word) > 3 and word not in old]
        return any(all(_ratio(word, each) < 60 for each in old) for word in new)

    return _is_respelt(one, other, least) and not (
        has_a_new_word(one, other) and has_a_new_word(other, one)
    )


def _distinct_cases(source: Source, result: SortedRows) -> list[tuple[str, Case]]:
    """The source's valid cases, each once. Rows with one id and question are one case."""
    first: dict[str, tuple[str, Case]] = {}
    for where, case in source.cases:
        if problem := _problem(case):
            result.skipped.append(Skipped(where, problem))
            continue
        name = case.id or f"\0{_key(case)}"
        if name not in first:
            first[name] = where, case
            continue
        earlier_at, earlier = first[name]
        more = [p for p in case.required_passages if p not in earlier.required_passages]
        has_same_context = not case.context or case.context == earlier.context
        if fold(case.question) != fold(earlier.question) or not has_same_context:
            id_ = f"{case.id}-{_key(case)[:6]}"
            if first.setdefault(id_, (where, replace(case, id=id_)))[0] != where:
                result.skipped.append(Skipped(where, f"it repeats {first[id_][0]}"))
        elif case.id and more:
            passages = (*earlier.required_passages, *more)
            first[name] = earlier_at, replace(earlier, required_passages=passages)
            result.merged += 1
        else:
            result.skipped.append(Skipped(where, f"it repeats {earlier_at}"))
    origin = Provenance("imported", source.format, PurePath(source.name).name, source.folder)
    return [
        (where, case)
        if source.format == "ragci" or case.id in source.exported
        else (where, with_provenance(case, replace(origin, row=row_hashes(case))))
        for where, case in first.values()
    ]


def _problem(case: Case) -> str | None:
    """Why the golden file could not be read again with this case in it."""
    try:
        row = case_to_row(replace(case, id=case.id or "?"))
        case_from_row("", msgspec.json.decode(msgspec.json.encode(row)))
    except InputError as error:
        return str(error).strip(": .")
    except (ValueError, TypeError, RecursionError, OverflowError):
        return "it holds a value that JSON can't store"
    return None
