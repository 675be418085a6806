"""Adds a source's new rows to a golden set, updates the cases of its old ones, and counts both."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from msgspec.structs import replace

from ragci.engine.questions import prepare_questions, question_key, relevant_passages
from ragci.golden.anchoring import Anchored, Anchoring, anchor
from ragci.golden.merging import FIELDS, changes, fill, labels_of, merge, shown, with_passages_of
from ragci.golden.pairing import MatchedRow, sort_rows
from ragci.golden.records import (
    AUTO_GROUP,
    GENERATED,
    MARK,
    UPDATE,
    Candidate,
    Change,
    ImportResult,
    Provenance,
    Remark,
    Source,
    SourceRead,
    has_proposal,
    origin_of,
)
from ragci.golden.sources.roles import FIELD_OF, leaf
from ragci.golden.store import GoldenSet
from ragci.io.rows import Row
from ragci.model.case import PAGE, Case
from ragci.model.golden_file import OPTIONAL_FIELDS, case_to_row
from ragci.model.protocols import Corpus
from ragci.record import fingerprint
from ragci.text.folding import fold
from ragci.text.wording import count, shortened, some

_NO_ROW = re.compile("no question|no labels|no document is relevant")


def add_sources(
    golden: GoldenSet, sources: Sequence[Source], corpus: Corpus | None, hold_all: bool, prune: bool
) -> ImportResult:
    known, accepted = golden.known, set(golden.cases)
    _join_strata(sources, known)
    rows = sort_rows(sources, known)
    # Review decides what becomes of the accepted cases of a source that it was given.
    matches = [m for m in rows.known if not golden.is_rejected(m.id)]
    matches = [m for m in matches if not (hold_all and m.id in accepted)]
    wanted, kept = _merged(matches, known)
    unsure = {m.id for m in matches if corpus and _needs_anchoring(golden, wanted[m.id], m.source)}
    anchoring = anchor(
        [*rows.new.values(), *(wanted[i] for i in wanted if i in unsure)], corpus, True
    )
    placed = {id_: Candidate(case) for id_, case in wanted.items()}
    placed |= {anchored.before.id: anchored.candidate for anchored in anchoring.cases}
    as_exported = {id_ for source in sources for id_ in source.exported}
    _regroup(placed, known, as_exported)
    for id_, candidate in placed.items():
        _store(golden, candidate, hold_all, is_anchored=id_ in unsure)
    gone = [id_ for id_ in rows.gone if not golden.is_rejected(id_)]
    notes = [*(note for source in sources for note in source.notes), *_notes(matches, golden)]
    # A row that was skipped for a slip in one cell has not been deleted.
    unread = [s.where for source in sources for s in source.skipped if not _NO_ROW.search(s.reason)]
    if prune and gone and unread:
        notes.append(f"Nothing was removed, since {some(unread, 3)} could not be read.")
        prune = False
    for id_ in gone if prune else ():
        golden.cases.pop(id_, None)
        golden.candidates.pop(id_, None)
    now = golden.known
    made = [change for id_ in wanted for change in changes(known[id_], now[id_])]
    added = len(golden.cases.keys() - accepted)
    queued = {c.case.id for c in golden.waiting if c.case.id not in golden.cases or c.doubts}
    present = sum(
        (m.id in accepted and m.id not in queued) or golden.is_rejected(m.id) for m in rows.known
    )
    read = [_summary(source) for source in sources]
    return replace(
        result_of(golden, anchoring, len(rows.new) + len(rows.known) - added - present),
        sources=read,
        rows=sum(source.rows for source in read),
        added=added,
        present=present,
        updated=list(dict.fromkeys(change.id for change in made)),
        changes=made,
        kept=kept,
        gone=[Remark(id_, "gone", known[id_].question) for id_ in gone],
        removed=len(gone) if prune else 0,
        relabelled=[
            i for i in wanted if i in accepted and question_key(known[i]) != question_key(now[i])
        ],
        merged=rows.merged,
        skipped=rows.skipped,
        notes=notes,
    )


def _notes(matches: list[MatchedRow], golden: GoldenSet) -> Iterator[str]:
    """What an update leaves as it is, though the source now reads otherwise."""
    updates = [match for match in matches if match.is_own]
    if other := [match for match in updates if match.row.id not in ("", match.id)]:
        yield (
            f"{count(len(other), 'question')} kept an id other than the source's, since baselines "
            f"go by ids: its {other[0].row.id} is {other[0].id}."
        )
    if not any(match.row.required_passages or match.source.exported for match in updates):
        cases = [golden.cases[match.id] for match in updates if match.id in golden.cases]
        if left := [
            c for c in cases if c.required_passages and not (c.reviewed_at or has_proposal(c))
        ]:
            yield (
                f"{count(len(left), 'question')} kept passages that this import didn't give. To "
                "drop them, add golden.columns.quote=none."
            )


def _merged(
    matches: list[MatchedRow], known: dict[str, Case]
) -> tuple[dict[str, Case], list[Change]]:
    """Each matched case as its row would have it, and the changes that review stands against."""
    filled: dict[str, set[str]] = defaultdict(lambda: {"strata", "unanswerable", "multi_hop"})
    for _, row, source, _ in matches:
        filled[source.name].update(FIELDS if source.exported else case_to_row(row), source.emptied)
        filled[source.name].update(source.columns.keys() & OPTIONAL_FIELDS)
    wanted, kept = {}, []
    for id_, row, source, is_own in matches:
        if is_own:
            wanted[id_], kept_edits = merge(known[id_], row, source, filled[source.name])
            kept += kept_edits
        else:
            wanted[id_] = fill(wanted.get(id_, known[id_]), row)
    return wanted, kept


def _needs_anchoring(golden: GoldenSet, case: Case, source: Source) -> bool:
    queued, accepted = golden.candidates.get(case.id), golden.cases.get(case.id)
    if accepted is None:
        return bool(queued and (queued.doubts or queued.case != case))
    # It may first have been imported with no corpus.
    is_unchecked = (
        not case.reviewed_at
        and source.format not in ("ragci", "sheet")
        and any(p.char_start is None and MARK not in p.extra for p in relevant_passages(case))
    )
    return is_unchecked or case.required_passages != accepted.required_passages


def _regroup(placed: dict[str, Candidate], known: dict[str, Case], as_exported: set[str]) -> None:
    """Give the cases whose passages are new the group of the cases that they overlap."""
    moved = {
        id_: replace(case, group=None)
        if id_ in known and str(case.group).startswith(AUTO_GROUP)
        else case
        for id_, case in ((id_, candidate.case) for id_, candidate in placed.items())
        if (labels_of(known[id_]) != labels_of(case) if id_ in known else id_ not in as_exported)
    }
    older = [case for id_, case in known.items() if id_ not in moved]
    for case in _with_groups(list(moved.values()), older) if moved else ():
        placed[case.id] = replace(placed[case.id], case=case)


def _with_groups(new: Sequence[Case], old: Sequence[Case]) -> list[Case]:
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


def _join_strata(sources: Sequence[Source], known: Mapping[str, Case]) -> None:
    """Give values that differ only in letter case or spacing one spelling, and say so."""

    def spellings(cases: Iterator[Case]) -> Counter[tuple[str, str]]:
        return Counter(pair for c in cases for pair in c.strata.items() if isinstance(pair[1], str))

    def key(name: str, value: str) -> tuple[str, str]:
        return name, fold(value.casefold())

    files = {PurePath(source.name).name for source in sources}
    given = spellings(case for source in sources for _, case in source.cases)
    stored = spellings(iter(known.values()))
    foreign = spellings(c for c in known.values() if Provenance.of(c).file not in files)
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


def _store(golden: GoldenSet, candidate: Candidate, hold_all: bool, is_anchored: bool) -> None:
    case = candidate.case
    queued, accepted = golden.candidates.get(case.id), golden.cases.get(case.id)
    if accepted is None:
        is_waiting = queued and (not queued.doubts or origin_of(case) == GENERATED)
        if (
            queued
            and queued.doubts
            and not is_anchored
            and case.required_passages == queued.case.required_passages
        ):
            golden.candidates[case.id] = replace(queued, case=case)
        elif candidate.doubts or hold_all or is_waiting:
            golden.candidates[case.id] = candidate
        else:
            golden.accept(case)
    elif candidate.doubts and labels_of(case) != labels_of(accepted):
        # The set keeps the passages that work until review has placed the new ones.
        golden.cases[case.id] = with_passages_of(accepted, case)
        if not (queued and queued.rejected and labels_of(queued.case) == labels_of(case)):
            update = replace(case, extra=case.extra | {UPDATE: True})
            golden.candidates[case.id] = replace(candidate, case=update)
    else:
        golden.cases[case.id] = case
        if candidate.doubts:
            golden.candidates[case.id] = candidate
        elif queued and (
            UPDATE in queued.case.extra
            or (is_anchored and queued.doubts)
            or labels_of(case) != labels_of(accepted)
        ):
            del golden.candidates[case.id]
        elif queued and not queued.rejected and case != accepted:
            proposed = queued.case.required_passages
            golden.candidates[case.id] = replace(
                queued, case=replace(case, required_passages=proposed)
            )


def _summary(source: Source) -> SourceRead:
    rows = [case_to_row(case) for _, case in source.cases]
    return SourceRead(
        source.name,
        source.format,
        len(source.cases) + len(source.skipped),
        source.columns,
        source.left_out,
        sum(bool(row.get("reference_answer") or row.get("accepted_answers")) for row in rows),
        sum("required_passages" in row for row in rows),
        {
            column: shortened(
                next(filter(None, (_made_of(row, role, column) for row in rows)), ""), 200
            )
            for role, columns in (source.columns | {"source_fields": source.left_out}).items()
            for column in columns
        },
    )


def _made_of(row: Row, role: str, column: str) -> str:
    """What one column gave a golden file's row."""
    if key := {"quote": "text", "document": "doc_id", "page": PAGE}.get(role):
        passages = row.get("required_passages", ())
        number = re.search(r"_(\d+)$", column)
        options = [[p, *p.get("alternatives", ())] for p in passages]
        options = options[max(int(number[1]) - 1, 0) :][:1] if number else options
        texts = (" OR ".join(str(p[key]) for p in each if key in p) for each in options)
        return " | ".join(filter(None, texts))
    if role in ("strata", "source_fields", "assertions", "inputs") and column != role:
        values = row.get("source_fields" if role == "assertions" else role, row)
        return str(values.get(column, values.get(leaf(column), "")))
    return shown(row, FIELD_OF.get(role, role))


def result_of(golden: GoldenSet, anchoring: Anchoring, to_review: int) -> ImportResult:
    placed = Counter(p.how for anchored in anchoring.cases for p in anchored.placed.values())
    return ImportResult(
        to_review=to_review,
        questions=len(golden.cases),
        passages={str(how): count for how, count in placed.most_common()},
        remarks=[r for anchored in anchoring.cases for r in _remarks(anchored, anchoring.renamed)],
        renamed=anchoring.renamed,
    )


def _remarks(anchored: Anchored, renamed: dict[str, str]) -> Iterator[Remark]:
    for at, placed in anchored.placed.items():
        old, new = anchored.before.required_passages[at], placed.passage
        if placed.how == "unplaced":
            detail = placed.reason
        elif placed.how == "repeated":
            detail = f"the quote occurs {placed.copies} times in {new.doc_id or 'the corpus'}"
        elif placed.how == "approximate":
            detail = f"{min(new.extra['similarity'], 0.99):.0%} like a passage of {new.doc_id}"
        elif placed.how == "moved" and renamed.get(old.doc_id or "") != new.doc_id:
            detail = f"the quote is in {new.doc_id}, not in {old.doc_id}"
        else:
            continue
        yield Remark(anchored.before.id, placed.how, detail)
