"""Pairs each row of a source with the case that it was last time, and gives new cases ids."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from rapidfuzz import fuzz, process

from ragci.engine.questions import prepare_questions, question_key, relevant_passages
from ragci.errors import InputError
from ragci.golden.records import AUTO_GROUP, EDITED_FROM, Skipped, Source, origin_of, provenance_of
from ragci.golden.updating import labels_of, remembered, row_hashes, short_hash
from ragci.model.case import Case
from ragci.model.golden_file import case_from_row, case_to_row
from ragci.record import fingerprint
from ragci.text.folding import fold
from ragci.text.wording import some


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


def sort_rows(sources: Sequence[Source], known: Mapping[str, Case]) -> SortedRows:
    result, taken, own_ids = SortedRows(), dict(known), dict[str, None]()
    files = {PurePath(source.name).name for source in sources}
    for source in sources:
        result.skipped += source.skipped
        rows = _distinct_cases(source, result)
        claimed = {match.id for match in result.known if match.is_own}
        own = _own_cases(source, [case for _, case in rows], known, files)
        own = {id_: case for id_, case in own.items() if id_ not in claimed}
        pairs = _pair([case for _, case in rows], own)
        own_ids |= dict.fromkeys(own if source.format != "ragci" else ())
        paired, others = set(pairs.values()), defaultdict[str, list[Case]](list)
        for case in taken.values():
            others[_asked(case)] += [case] if case.id not in paired else []
        for at, (where, case) in enumerate(rows):
            twin = next((other for other in others[_asked(case)] if _agree(case, other)), None)
            key = _key(case)
            id_ = case.id or f"q-{key}"
            if at in pairs:
                result.known.append(MatchedRow(pairs[at], case, source, True))
            elif twin and twin.id in known:
                result.known.append(MatchedRow(twin.id, case, source, False))
            elif twin:
                result.skipped.append(Skipped(where, "it repeats a question of another file"))
            else:
                # Two files may each number their rows from 1.
                while id_ in taken:
                    id_ = f"{id_}-{key[:6]}"
                result.new[id_] = taken[id_] = replace(case, id=id_)
    matched = {match.id for match in result.known}
    result.gone = [id_ for id_ in own_ids if id_ not in matched]
    return result


def _asked(case: Case) -> str:
    """The question with its conversation and inputs."""
    return fingerprint(fold(case.question), case.context)


def _key(case: Case) -> str:
    """What tells a row without an id from the others."""
    return (
        fingerprint(question_key(case), case.context)[:12] if case.context else question_key(case)
    )


def _agree(one: Case, other: Case) -> bool:
    """Whether two cases with the same question have the same passages, or one has none."""
    if not one.required_passages or not other.required_passages:
        return True
    return question_key(one) == question_key(other) or labels_of(one) == labels_of(other)


def _own_cases(
    source: Source, rows: list[Case], known: Mapping[str, Case], files: set[str]
) -> dict[str, Case]:
    """The cases that came from this source, even if it has since been renamed or moved."""
    if source.format == "sheet":
        return dict(known)
    if source.format == "ragci":
        same_id = [(row, known[row.id]) for row in rows if row.id in known]
        return {
            case.id: case
            for row, case in same_id
            if _is_edit(row, case) or fold(row.question) in _wordings(case)
        }
    by_file = defaultdict(list)
    for case in known.values():
        if (origin := provenance_of(case)).get("origin") == "imported":
            by_file[str(origin.get("file")), str(origin.get("folder", ""))].append(case)
    by_question = {_asked(row): row for row in rows}
    path = PurePath(source.name)
    own = dict[str, Case]()
    for (file, folder), cases in by_file.items():
        is_here = file == path.name and folder in (source.folder, "")
        if is_here or file != path.name:
            rivals = ((by_question.get(_asked(case)), case) for case in cases)
            shared = sum(bool(row and _agree(row, case)) for row, case in rivals)
        else:
            unnumbered = [replace(row, id="") for row in rows]
            shared = len(_pair(unnumbered, {case.id: case for case in cases}))
        if is_here or (2 * shared > len(cases) and (file == path.name or file not in files)):
            own |= {case.id: case for case in cases}
    return own


def _wordings(case: Case) -> set[str]:
    """The question as it is, as it was before review, and as it was imported."""
    earlier = case.extra.get(EDITED_FROM, case.question)
    hashes = {(remembered(case) or "").partition(".")[0], short_hash(case.question)}
    return {fold(case.question), fold(str(earlier)), *hashes} - {""}


def _pair(rows: list[Case], own: Mapping[str, Case]) -> dict[int, str]:
    """For rows by position, their case's id. The surest signs are tried first."""
    pairs: dict[int, str] = {}
    free = dict(own)

    def id_of(case: Case) -> str:
        return case.id or f"q-{_key(case)}"

    # The question comes before the id, since a sheet's numbers shift when a row is put in.
    signs: list[Callable[[Case], set[Hashable]]] = [
        lambda case: {(id_of(case), wording) for wording in _wordings(case)},
        lambda case: {remembered(case) or row_hashes(case)},
        lambda case: {(_asked(case), *labels_of(case))},
        lambda case: {(wording, *labels_of(case)) for wording in _wordings(case)},
        lambda case: {(_asked(case), case.reference_answer)},
        lambda case: {_asked(case)},
        lambda case: {*_wordings(case)},
    ]
    for sign in signs:
        index = defaultdict(list)
        for id_, case in free.items():
            for key in sign(case):
                index[key].append(id_)
        for at, row in enumerate(rows):
            if free and at not in pairs:
                found = (id_ for key in sorted(sign(row), key=str) for id_ in index[key])
                if (id_ := next((id_ for id_ in found if id_ in free), "")) in free:
                    pairs[at] = free.pop(id_).id
    for at, row in enumerate(rows):
        # An id that now stands for another question with another answer was merely used again.
        if at not in pairs and (old := free.get(id_of(row))):
            is_same = _support(row, old) >= 0 or _ratio(row.question, old.question) >= 60
            pairs |= {at: free.pop(old.id).id} if is_same else {}
    for _, at, id_ in sorted(_similar(rows, pairs, free), key=lambda found: -found[0]):
        if at not in pairs and id_ in free:
            pairs[at] = free.pop(id_).id
    return pairs


def _similar(
    rows: list[Case], pairs: Mapping[int, str], free: Mapping[str, Case]
) -> Iterator[tuple[float, int, str]]:
    questions = {id_: case.question.casefold() for id_, case in free.items()}
    by_labels = defaultdict(list)
    for case in free.values():
        by_labels[case.reference_answer, *labels_of(case)].append(case.id)
    for at, row in enumerate(rows if free else ()):
        if at not in pairs:
            near = process.extract(row.question.casefold(), questions, scorer=fuzz.ratio, limit=3)
            alike = by_labels[row.reference_answer, *labels_of(row)][:3]
            for id_ in [*(id_ for _, _, id_ in near), *alike]:
                if _is_edit(row, free[id_]):
                    yield (
                        _ratio(row.question, free[id_].question) + 10 * _support(row, free[id_]),
                        at,
                        id_,
                    )


def _ratio(one: str, other: str) -> float:
    return fuzz.ratio(one.casefold(), other.casefold())


def _is_respelt(one: str, other: str, least: float) -> bool:
    return _ratio(one, other) >= least and re.findall(r"\d", one) == re.findall(r"\d", other)


def _support(row: Case, case: Case) -> int:
    """One point for the same answer, and one for the same quotes. A different one costs a point."""
    points = 0
    if (answer := row.reference_answer) and case.reference_answer:
        points += (len(answer) > 3) if _is_respelt(answer, case.reference_answer, 80) else -1
    if row.required_passages and case.required_passages:
        has_quote = any(passage.text for passage in row.required_passages)
        points += has_quote if labels_of(row) == labels_of(case) else -1
    return points


def _is_edit(row: Case, case: Case) -> bool:
    """The more else they share, the more the wording may differ."""
    if (support := _support(row, case)) > 0:
        return _ratio(row.question, case.question) >= (60 if support == 1 else 45)
    words = [set(own.question.casefold().split()) for own in (row, case)]
    # "Fare to Oban?" is not a slip for "Fare to Mull?": each has a word like none of the other's.
    is_swap = all(
        any(len(word) > 3 and all(_ratio(word, w) < 60 for w in other) for word in own - other)
        for own, other in (words, words[::-1])
    )
    return not is_swap and _is_respelt(row.question, case.question, 80 if support == 0 else 88)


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
        if fold(case.question) != fold(earlier.question) or case.context not in (
            {},
            earlier.context,
        ):
            id_ = f"{case.id}-{_key(case)[:6]}"
            if first.setdefault(id_, (where, replace(case, id=id_)))[0] != where:
                result.skipped.append(Skipped(where, f"it repeats {first[id_][0]}"))
        elif case.id and more:
            passages = (*earlier.required_passages, *more)
            first[name] = earlier_at, replace(earlier, required_passages=passages)
            result.merged += 1
        else:
            result.skipped.append(Skipped(where, f"it repeats {earlier_at}"))
    origin = {"origin": "imported", "format": source.format, "file": PurePath(source.name).name}
    origin["folder"] = source.folder
    return [
        (where, case)
        if source.format == "ragci" or case.id in source.exported
        else (where, replace(case, provenance=origin | {"row": row_hashes(case)}))
        for where, case in first.values()
    ]


def join_strata(sources: Sequence[Source], known: Mapping[str, Case]) -> None:
    """Give values that differ only in letter case or spacing one spelling, and say so."""

    def spellings(cases: Iterator[Case]) -> Counter[tuple[str, str]]:
        return Counter(pair for c in cases for pair in c.strata.items() if isinstance(pair[1], str))

    def key(name: str, value: str) -> tuple[str, str]:
        return name, fold(value.casefold())

    files = {PurePath(source.name).name for source in sources}
    given = spellings(case for source in sources for _, case in source.cases)
    stored = spellings(iter(known.values()))
    foreign = spellings(c for c in known.values() if str(provenance_of(c).get("file")) not in files)
    usual: dict[tuple[str, str], str] = {}
    # A spelling that the set has is kept while it is in use, since baselines hold it.
    for name, value in sorted({**given, **foreign}, key=lambda p: (-stored[p], -given[p])):
        usual.setdefault(key(name, value), value)
    for source in sources:
        joined: dict[str, int] = {}
        for at, (where, case) in enumerate(source.cases):
            texts = {name: value for name, value in case.strata.items() if isinstance(value, str)}
            is_stored = case.id in source.exported and all(
                stored[pair] or not stored for pair in texts.items()
            )
            strata = {} if is_stored else {n: usual[key(n, v)] for n, v in texts.items()}
            joined |= {f"{n}={texts[n]!r} as {v!r}": 0 for n, v in strata.items() if v != texts[n]}
            source.cases[at] = where, replace(case, strata=case.strata | strata)
        if joined:
            source.notes.append(
                f"Joined strata that differ only in case or spacing: {some(list(joined), 5)}."
            )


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


def with_groups(new: Sequence[Case], old: Sequence[Case]) -> list[Case]:
    """Imported questions whose passages overlap get one `group`, named after the passage."""
    everyone = [*old, *new]
    ungrouped = [replace(case, group=None) for case in everyone]
    members = defaultdict(list)
    for case, question in zip(everyone, prepare_questions(ungrouped, None), strict=True):
        members[question.group or f"\0{case.id}"].append(case)
    old_ids, names = {case.id for case in old}, dict[str, str | None]()
    for cases in members.values():
        texts = [fold(p.text) for case in cases for p in relevant_passages(case) if p.text]
        name = f"{AUTO_GROUP}{fingerprint(min(texts))[:8]}" if texts else None
        # An older member decides. Where it has no group, runs go on joining them by overlap.
        name = next((case.group for case in cases if case.id in old_ids), name)
        names |= {case.id: name for case in cases}
    return [
        replace(case, group=names[case.id])
        if origin_of(case) == "imported" and not case.group
        else case
        for case in new
    ]
