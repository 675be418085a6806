"""Imports a source into a golden set, or anchors the set again."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import PurePath

from msgspec.structs import replace

from ragci.engine.dataset import prepare_questions, question_key
from ragci.engine.project import Project
from ragci.engine.scan import fingerprinted_by_baseline, page_labels, with_fingerprints
from ragci.errors import InputError, did_you_mean
from ragci.golden import traffic
from ragci.golden.anchoring import Anchoring, anchor
from ragci.golden.merging import (
    PASSAGES,
    Match,
    SortedRows,
    changes,
    has_made_up_id,
    labels_of,
    merge,
    shown,
    sort_rows,
)
from ragci.golden.records import (
    AUTO_GROUP,
    MARK,
    Candidate,
    ImportResult,
    Provenance,
    Remark,
    Source,
    SourceRead,
    has_proposal,
    origin_of,
)
from ragci.golden.sources import reading
from ragci.golden.sources.roles import FIELD_OF
from ragci.golden.store import GoldenSet, golden_store
from ragci.golden.traffic.sampling import import_traffic
from ragci.model.case import Case
from ragci.model.golden_file import case_to_row, read_golden
from ragci.model.protocols import Corpus
from ragci.record import fingerprint
from ragci.text.folding import fold
from ragci.text.wording import count, shortened, some

_NO_ROW = re.compile("no question|no labels|no document is relevant")


def import_source(project: Project, save: bool, hold_all: bool = False) -> ImportResult:
    """Cases whose passages are all placed join the set, unless `hold_all` sends them to review."""
    root, settings = project.root, project.settings
    keys = settings.golden
    path = root / (keys.source or "")
    store = golden_store(project)
    formats = ["auto", *reading.NAMES, *traffic.FORMATS]
    if keys.format not in formats:
        hint = did_you_mean(keys.format, formats)
        raise InputError(f"golden.format must be one of {', '.join(formats)}.{hint}")
    corpus = None if reading.is_vacant(root / (settings.corpus.path or "")) else project.corpus()
    # Someone who asks for a number of questions takes a bare list of them for traffic.
    if sign := traffic.traffic_sign(path, settings, project.is_typed("golden.count")):
        if hold_all:
            settings = replace(settings, golden=replace(keys, accept_all=False))
        uncovered = partial(_lands_uncovered, project) if save and not hold_all else None
        return import_traffic(path, sign, store, corpus, settings, save, uncovered)
    sources = reading.read_sources(project, path, corpus)
    if not any(source.cases for source in sources):
        why = [f" {row.where}: {row.reason}." for source in sources for row in source.skipped]
        raise InputError(f"No row of {path} gives a question.{''.join(why[:1])}")
    with store.editing(save) as golden:
        corpus, written = reading.corpus_for(project, sources, corpus, save)
        before = dict(golden.cases)
        result = ImportResult(documents_written=written)
        _join_strata(sources, golden.known)
        rows = sort_rows(sources, golden.known)
        _take_in(golden, rows, corpus, hold_all, result)
        _list_gone(golden, rows.gone, sources, keys.prune, result)
        _complete(project, golden, corpus, save, result)
    _count(golden, before, [*rows.new, *(match.id for match in rows.known)], result)
    result.sources = list(map(_summary, sources))
    result.rows = sum(source.rows for source in result.sources)
    result.merged, result.skipped = rows.merged, rows.skipped
    result.notes[:0] = [note for source in sources for note in source.notes]
    return result


def _lands_uncovered(project: Project, cases: Sequence[Case]) -> list[bool]:
    # Only traffic needs the pipeline, which is slow to import.
    from ragci.golden.coverage import lands_uncovered

    return lands_uncovered(project, cases)


def anchor_again(
    project: Project, corpus: Corpus, save: bool, checksums: Mapping[str, str]
) -> ImportResult:
    """Find every passage in today's documents. A stale case stays in the set until review.

    `checksums` are of the documents as the baseline saw them.
    """
    store = golden_store(project)
    with store.editing(save) as golden:
        if not golden.known:
            read_golden(store.path)  # Says what to do about a missing or empty set.
        before = dict(golden.cases)
        result = ImportResult()
        cases = fingerprinted_by_baseline(list(before.values()), corpus, checksums)
        cases += [each.case for each in golden.waiting if each.case.id not in before]
        for placed in _placed(anchor(cases, corpus, fresh=False), result).values():
            golden.settle(placed)
        _complete(project, golden, corpus, save, result)
    _count(golden, before, [each.case.id for each in golden.waiting if each.doubts], result)
    return result


def _take_in(
    golden: GoldenSet, rows: SortedRows, corpus: Corpus | None, hold_all: bool, result: ImportResult
) -> None:
    """Merge each row into its case, anchor what is new, and accept or queue the outcome."""
    known = golden.known
    wanted = dict(rows.new)
    updates: dict[str, Match] = {}
    for match in rows.known:
        # Review decides what becomes of the accepted cases of a source that it was given.
        if golden.is_rejected(match.id) or (hold_all and match.id in golden.cases):
            continue
        case = wanted.get(match.id, known[match.id])
        if match.may_update:
            wanted[match.id], kept = merge(case, match.row, match.source)
            updates[match.id] = match
            result.kept += kept
        else:
            wanted[match.id] = _filled(case, match.row)
    unsure = [
        case for id_, case in wanted.items() if _is_unsure(golden, case, corpus, updates.get(id_))
    ]
    placed = _placed(anchor(unsure, corpus, fresh=True), result)
    placed = _regrouped(placed, known, rows.restored)
    for id_, case in wanted.items():
        old, new = golden.cases.get(id_), placed.get(id_)
        if old and new and new.doubts and labels_of(old) != labels_of(new.case):
            # The set keeps the passages that work until review has placed the new ones.
            if update := updates.get(id_):
                golden.cases[id_], _ = merge(old, update.row, update.source, skip=PASSAGES)
            queued = golden.candidates.get(id_, new)
            if not queued.rejected or labels_of(queued.case) != labels_of(new.case):
                golden.candidates[id_] = replace(new, is_update=True)
            continue
        golden.revise(new.case if new else case, ends_update=id_ in updates)
        if new:
            golden.settle(new, hold_all)
    now = golden.known
    result.changes = [each for i in wanted if i in known for each in changes(known[i], now[i])]
    result.updated = list(dict.fromkeys(change.id for change in result.changes))
    result.notes += _left_as_it_was(list(updates.values()), now)


def _left_as_it_was(updates: list[Match], known: Mapping[str, Case]) -> Iterator[str]:
    """Notes on what stays in the set, though the source now reads otherwise."""
    if other := [m for m in updates if m.row.id != m.id and not has_made_up_id(m.row)]:
        yield (
            f"{count(len(other), 'question')} kept an id other than the source's, since baselines "
            f"go by ids: its {other[0].row.id} is {other[0].id}."
        )
    unspoken = [known[match.id] for match in updates if PASSAGES not in match.source.fields]
    if kept := [c for c in unspoken if c.relevant and not c.reviewed_at and not has_proposal(c)]:
        yield (
            f"{count(len(kept), 'question')} kept passages that this import didn't give. To drop "
            "them, add golden.columns.quote=none."
        )


def _is_unsure(golden: GoldenSet, case: Case, corpus: Corpus | None, match: Match | None) -> bool:
    """Whether its passages have yet to be looked for in the corpus."""
    queued = golden.candidates.get(case.id)
    old = golden.cases.get(case.id) or (queued.case if queued else None)
    if old is None or case.required_passages != old.required_passages:
        return True
    if case.id not in golden.cases:
        return bool(corpus and queued and queued.doubts)
    # It may first have been imported with no corpus.
    if not corpus or not match or match.source.format in ("ragci", "sheet") or case.reviewed_at:
        return False
    return any(p.char_start is None and MARK not in p.extra for p in case.relevant)


def _list_gone(
    golden: GoldenSet, ids: list[str], sources: list[Source], prune: bool, result: ImportResult
) -> None:
    known = golden.known
    result.gone = [Remark(i, "gone", known[i].question) for i in ids if not golden.is_rejected(i)]
    # A row that was skipped for a slip in one cell has not been deleted.
    unread = [
        row.where for each in sources for row in each.skipped if not _NO_ROW.search(row.reason)
    ]
    if prune and result.gone and unread:
        result.notes.append(f"Nothing was removed, since {some(unread, 3)} could not be read.")
    elif prune:
        result.removed = len(result.gone)
        for remark in result.gone:
            golden.cases.pop(remark.id, None)
            golden.candidates.pop(remark.id, None)


def _complete(
    project: Project, golden: GoldenSet, corpus: Corpus | None, save: bool, result: ImportResult
) -> None:
    """Propose passages if that was asked for, and see to the page labels that remain."""
    keys = project.settings.golden
    if keys.propose:
        from ragci.golden.proposing import queue_proposals

        if corpus is None:
            raise InputError("golden.propose needs the documents. Set corpus.path.")
        if keys.propose == "model" and not save:
            project.console.note("A dry run calls no model, so these proposals go by words alone.")
        model = project.model() if keys.propose == "model" and save else None
        result.remarks += queue_proposals(
            golden, corpus, model, project.settings.runner.concurrency
        )
        result.proposed = len(golden.proposals)
        if keys.accept_all:
            for case in golden.proposals:
                golden.accept(case)
    if corpus is not None:
        golden.cases = {c.id: c for c in with_fingerprints(list(golden.cases.values()), corpus)}


def _count(
    golden: GoldenSet, before: dict[str, Case], ids: list[str], result: ImportResult
) -> None:
    """What the set now holds. `ids` has a case's id for each row that is to be counted."""
    now = golden.cases
    queued = {each.case.id for each in golden.waiting if each.doubts or each.case.id not in now}
    proposed = {case.id for case in golden.proposals} & now.keys()
    changed = [id_ for id_ in before if now.get(id_, before[id_]) != before[id_]]
    unquoted = [c for c in now.values() if c.id not in proposed and not c.unanswerable]
    unquoted = [c for c in unquoted if all(p.is_whole_document for p in c.required_passages)]
    result.questions = len(now)
    result.added = len(now.keys() - before.keys())
    # A row that is neither in the set nor queued was rejected earlier.
    result.present = sum(i not in queued and (i in before or i not in now) for i in ids)
    result.to_review = sum(id_ in queued for id_ in ids) + len(proposed)
    result.proposals_waiting = len(proposed)
    result.relabelled = [i for i in changed if question_key(before[i]) != question_key(now[i])]
    result.with_passages = sum(bool(case.required_passages) for case in golden.known.values())
    result.page_labels = sum(bool(page_labels(case)) for case in unquoted)
    result.without_passage = sum(bool(c.reference_answer or c.accepted_answers) for c in unquoted)


def _summary(source: Source) -> SourceRead:
    cases = [case for _, case in source.cases]
    return SourceRead(
        source.name,
        source.format,
        len(cases) + len(source.skipped),
        source.columns,
        source.left_out,
        with_answers=sum(bool(case.reference_answer or case.accepted_answers) for case in cases),
        with_passages=sum(bool(case.required_passages) for case in cases),
        examples={
            column: shortened(_example(source, role, column), 200)
            for role, columns in (source.columns | {"left out": source.left_out}).items()
            for column in columns
        },
    )


def _example(source: Source, role: str, column: str) -> str:
    """The column's first value. Where the source is no table, what its first case got of it."""
    if column in source.examples or not source.cases:
        return shown(source.examples.get(column))
    _, case = source.cases[0]
    if role == "document":
        return shown([passage.doc_id for passage in case.required_passages])
    return shown(case_to_row(case).get(FIELD_OF.get(role, role)))


def _filled(ours: Case, theirs: Case) -> Case:
    """Give a case that came from another source the passages or answer that it lacks."""
    passages = ours.required_passages or (() if ours.unanswerable else theirs.required_passages)
    answer = ours.reference_answer or theirs.reference_answer
    return replace(ours, required_passages=passages, reference_answer=answer)


def _regrouped(
    placed: dict[str, Candidate], known: Mapping[str, Case], restored: set[str]
) -> dict[str, Candidate]:
    """Imported questions whose passages overlap get one `group`, named after the passage."""
    cases = dict(known) | {id_: each.case for id_, each in placed.items()}
    moved = {i for i in placed if i not in known or labels_of(known[i]) != labels_of(cases[i])}
    if not moved:
        return placed

    def takes_group(case: Case) -> bool:
        if case.id not in moved or case.id in restored or origin_of(case) != "imported":
            return False
        return not case.group or (case.id in known and case.group.startswith(AUTO_GROUP))

    overlapping = defaultdict(list)
    for question in prepare_questions([replace(c, group=None) for c in cases.values()], None):
        # A question that overlaps no other has no group, and stands under its own id.
        key = ("group", question.group) if question.group else ("id", question.case.id)
        overlapping[key].append(cases[question.case.id])
    regrouped = dict(placed)
    for members in overlapping.values():
        texts = [fold(p.text) for case in members for p in case.relevant if p.text]
        name = f"{AUTO_GROUP}{fingerprint(min(texts))[:8]}" if texts else None
        # An older member decides. Where it has no group, runs go on joining them by overlap.
        name = next((case.group for case in members if case.id not in moved), name)
        for case in filter(takes_group, members):
            regrouped[case.id] = replace(placed[case.id], case=replace(case, group=name))
    return regrouped


def _join_strata(sources: Sequence[Source], known: Mapping[str, Case]) -> None:
    """Give values that differ only in letter case or spacing one spelling, and say so."""

    def tags(case: Case) -> list[tuple[str, str]]:
        return [(name, value) for name, value in case.strata.items() if isinstance(value, str)]

    files = {PurePath(source.name).name for source in sources}
    stored = Counter(tag for case in known.values() for tag in tags(case))
    given = Counter(tag for source in sources for _, case in source.cases for tag in tags(case))
    others = [case for case in known.values() if Provenance.of(case).file not in files]
    in_use = [*given, *(tag for case in others for tag in tags(case))]
    usual: dict[tuple[str, str], str] = {}
    # A spelling that the set has is kept while it is in use, since baselines hold it.
    for name, value in sorted(dict.fromkeys(in_use), key=lambda tag: (-stored[tag], -given[tag])):
        usual.setdefault((name, fold(value.casefold())), value)
    for source in sources:
        if source.exported and not stored:
            continue  # An export comes back to an empty set just as it was.
        joined = []
        for _, case in source.cases:
            for name, value in tags(case):
                spelling = usual[name, fold(value.casefold())]
                is_as_exported = case.id in source.exported and (name, value) in stored
                if spelling != value and not is_as_exported:
                    case.strata[name] = spelling
                    joined.append(f"{name}={value!r} as {spelling!r}")
        if joined:
            names = some(list(dict.fromkeys(joined)), 5)
            source.notes.append(f"Joined strata that differ only in case or spacing: {names}.")


def _placed(anchoring: Anchoring, result: ImportResult) -> dict[str, Candidate]:
    """The anchored cases by id. What became of their passages goes into the result."""
    hows = Counter(placed.how for each in anchoring.cases for placed in each.placed.values())
    result.passages = {str(how): times for how, times in hows.most_common()}
    result.renamed = anchoring.renamed
    for anchored in anchoring.cases:
        for at, placed in anchored.placed.items():
            old, new = anchored.before.required_passages[at], placed.passage
            if placed.how == "unplaced":
                detail = placed.reason
            elif placed.how == "repeated":
                detail = f"the quote occurs {placed.copies} times in {new.doc_id or 'the corpus'}"
            elif placed.how == "approximate":
                detail = f"{min(new.extra['similarity'], 0.99):.0%} like a passage of {new.doc_id}"
            elif placed.how == "moved" and anchoring.renamed.get(old.doc_id or "") != new.doc_id:
                detail = f"the quote is in {new.doc_id}, not in {old.doc_id}"
            else:
                continue
            result.remarks.append(Remark(anchored.before.id, placed.how, detail))
    return {each.before.id: each.candidate for each in anchoring.cases}
