"""Imports a source into a golden set, or anchors the set again."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.questions import prepare_questions, question_key
from ragci.engine.scan import fingerprinted_by_baseline, page_labels, with_fingerprints
from ragci.errors import InputError, did_you_mean
from ragci.golden import traffic
from ragci.golden.anchoring import Anchoring, anchor
from ragci.golden.merging import FIELDS, PASSAGES, changes, labels_of, merge
from ragci.golden.pairing import Match, sort_rows
from ragci.golden.records import (
    AUTO_GROUP,
    MARK,
    Candidate,
    ImportResult,
    Remark,
    Source,
    has_proposal,
    origin_of,
)
from ragci.golden.sources import reading
from ragci.golden.store import GoldenSet, golden_store
from ragci.golden.traffic.sampling import import_traffic
from ragci.model.case import Case
from ragci.model.golden_file import OPTIONAL_FIELDS, case_to_row, read_golden
from ragci.model.protocols import Corpus
from ragci.record import fingerprint
from ragci.text.folding import fold
from ragci.text.names import DocumentNames
from ragci.text.wording import count, some

_NO_ROW = re.compile("no question|no labels|no document is relevant")


def import_source(project: Project, save: bool, hold_all: bool = False) -> ImportResult:
    """Cases whose passages are all placed join the set, unless `hold_all` sends them to review."""
    root, settings, store = project.root, project.settings, golden_store(project)
    keys, path = settings.golden, root / (settings.golden.source or "")
    if keys.format not in (formats := ["auto", *reading.NAMES, *traffic.FORMATS]):
        hint = did_you_mean(keys.format, formats)
        raise InputError(f"golden.format must be one of {', '.join(formats)}.{hint}")
    corpus = None if reading.is_vacant(root / (settings.corpus.path or "")) else project.corpus()
    # Someone who asks for a number of questions takes a bare list of them for traffic.
    if sign := traffic.traffic_sign(path, settings, project.is_typed("golden.count")):
        if hold_all:
            settings = replace(settings, golden=replace(keys, accept_all=False))
        uncovered = partial(_lands_uncovered, project) if save and not hold_all else None
        return import_traffic(path, sign, store, corpus, settings, save, uncovered)
    is_traffic, warn = partial(traffic.traffic_sign, settings=settings), project.console.warn
    sources = reading.read_sources(path, keys, warn, root, DocumentNames(corpus), is_traffic)
    if not any(source.cases for source in sources):
        why = [f" {row.where}: {row.reason}." for source in sources for row in source.skipped]
        raise InputError(f"No row of {path} gives a question.{''.join(why[:1])}")
    with store.editing(save) as golden:
        corpus, written = reading.corpus_for(project, sources, corpus, save)
        update = _Update(project, golden, corpus, ImportResult(documents_written=written))
        update.take_in(sources, hold_all)
        return update.finish(save)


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
    with (store := golden_store(project)).editing(save) as golden:
        if not golden.known:
            read_golden(store.path)  # Says what to do about a missing or empty set.
        update = _Update(project, golden, corpus, ImportResult())
        cases = fingerprinted_by_baseline(list(golden.cases.values()), corpus, checksums)
        cases += [each.case for each in golden.waiting if each.case.id not in golden.cases]
        for placed in update.place(cases, fresh=False).values():
            golden.settle(placed)
        update.ids = [each.case.id for each in golden.waiting if each.doubts]
        return update.finish(save)


class _Update:
    """One command's changes to a golden set, and its account of them."""

    def __init__(
        self, project: Project, golden: GoldenSet, corpus: Corpus | None, result: ImportResult
    ) -> None:
        self._project, self._golden, self._corpus, self._result = project, golden, corpus, result
        self._accepted, self._known = dict(golden.cases), golden.known
        self.ids: list[str] = []
        """A case's id for each row that is to be counted."""

    def _report(self, **fields: object) -> None:
        self._result = replace(self._result, **fields)

    def place(self, cases: Sequence[Case], fresh: bool) -> dict[str, Candidate]:
        anchoring = anchor(cases, self._corpus, fresh)
        hows = Counter(placed.how for each in anchoring.cases for placed in each.placed.values())
        remarks = list(_remarks(anchoring))
        self._report(passages=dict(hows.most_common()), remarks=remarks, renamed=anchoring.renamed)
        return {each.before.id: each.candidate for each in anchoring.cases}

    def take_in(self, sources: Sequence[Source], hold_all: bool) -> None:
        golden, known = self._golden, self._known
        _join_strata(sources, known)
        rows = sort_rows(sources, known)
        # Review decides what becomes of the accepted cases of a source that it was given.
        matches = [m for m in rows.known if not golden.is_rejected(m.id)]
        matches = [m for m in matches if not (hold_all and m.id in golden.cases)]
        fields = {source.name: _fields_of(source) for source in sources}
        wanted, own = dict(rows.new), {match.id: match for match in matches if match.is_own}
        for id_, row, source, is_own in matches:
            case = wanted.get(id_, known[id_])
            if is_own:
                wanted[id_], kept = merge(case, row, source, fields[source.name])
                self._result.kept.extend(kept)
            else:
                wanted[id_] = _filled(case, row)
        unsure = [case for id_, case in wanted.items() if self._is_unsure(case, own.get(id_))]
        placed = self.place(unsure, fresh=True)
        exported = {id_ for source in sources for id_ in source.exported} - known.keys()
        for id_, candidate in _regrouped(placed, known, exported).items():
            old, match = golden.cases.get(id_), own.get(id_)
            if old and candidate.doubts and labels_of(old) != labels_of(candidate.case):
                # The set keeps the passages that work until review has placed the new ones.
                if match:
                    others = fields[match.source.name] - {PASSAGES}
                    golden.cases[id_], _ = merge(old, match.row, match.source, others)
                queued = golden.candidates.get(id_, candidate)
                if not queued.rejected or labels_of(queued.case) != labels_of(candidate.case):
                    golden.candidates[id_] = replace(candidate, is_update=True)
            else:
                golden.revise(candidate.case, ends_update=match is not None)
                golden.settle(candidate, hold_all)
        for id_ in [id_ for id_ in wanted if id_ not in placed]:
            golden.revise(wanted[id_], ends_update=id_ in own)
        now, self.ids = golden.known, [*rows.new, *(match.id for match in rows.known)]
        made = [each for id_ in wanted if id_ in known for each in changes(known[id_], now[id_])]
        self._report(
            sources=list(map(reading.summary, sources)),
            rows=sum(len(source.cases) + len(source.skipped) for source in sources),
            updated=list(dict.fromkeys(change.id for change in made)),
            changes=made,
            merged=rows.merged,
            skipped=rows.skipped,
            notes=[note for source in sources for note in source.notes],
        )
        left = [now[id_] for id_, match in own.items() if PASSAGES not in fields[match.source.name]]
        if left := [c for c in left if c.relevant and not c.reviewed_at and not has_proposal(c)]:
            self._result.notes.append(
                f"{count(len(left), 'question')} kept passages that this import didn't give. To "
                "drop them, add golden.columns.quote=none."
            )
        self._list_gone([id_ for id_ in rows.gone if not golden.is_rejected(id_)], sources)

    def _is_unsure(self, case: Case, match: Match | None) -> bool:
        """Whether its passages have yet to be looked for in the corpus."""
        old, queued = self._known.get(case.id), self._golden.candidates.get(case.id)
        if old is None or case.required_passages != old.required_passages:
            return True
        if self._corpus is None:
            return False
        if case.id not in self._accepted:
            return bool(queued and queued.doubts)
        # It may first have been imported with no corpus.
        is_source = match and match.source.format not in ("ragci", "sheet") and not case.reviewed_at
        unplaced = (p.char_start is None and MARK not in p.extra for p in case.relevant)
        return bool(is_source) and any(unplaced)

    def _list_gone(self, ids: list[str], sources: Sequence[Source]) -> None:
        self._report(gone=[Remark(id_, "gone", self._known[id_].question) for id_ in ids])
        if not (ids and self._project.settings.golden.prune):
            return
        # A row that was skipped for a slip in one cell has not been deleted.
        unread = [r.where for each in sources for r in each.skipped if not _NO_ROW.search(r.reason)]
        if unread:
            self._result.notes.append(f"Nothing was removed: {some(unread, 3)} could not be read.")
            return
        for id_ in ids:
            self._golden.cases.pop(id_, None)
            self._golden.candidates.pop(id_, None)
        self._report(removed=len(ids))

    def _propose(self, save: bool) -> None:
        from ragci.golden.proposing import queue_proposals

        project, golden, settings = self._project, self._golden, self._project.settings
        if self._corpus is None:
            raise InputError("golden.propose needs the documents. Set corpus.path.")
        if settings.golden.propose == "model" and not save:
            project.console.note("A dry run calls no model, so these proposals go by words alone.")
        model = project.model() if settings.golden.propose == "model" and save else None
        workers = settings.runner.concurrency
        self._result.remarks.extend(queue_proposals(golden, self._corpus, model, workers))
        self._report(proposed=len(proposals := golden.proposals))
        for case in proposals if settings.golden.accept_all else ():
            golden.accept(case)

    def finish(self, save: bool) -> ImportResult:
        """Propose passages if that was asked for, and count what the set now holds."""
        golden, before = self._golden, self._accepted
        if self._project.settings.golden.propose:
            self._propose(save)
        if self._corpus is not None:
            cases = with_fingerprints(list(golden.cases.values()), self._corpus)
            golden.cases = {case.id: case for case in cases}
        now = golden.cases
        queued = {each.case.id for each in golden.waiting if each.doubts or each.case.id not in now}
        present = [i for i in self.ids if i not in queued and (i in before or i not in now)]
        proposed = {case.id for case in golden.proposals} & now.keys()
        changed = [id_ for id_ in before if now.get(id_, before[id_]) != before[id_]]
        unquoted = [c for c in now.values() if c.id not in proposed and not c.unanswerable]
        unquoted = [c for c in unquoted if all(p.is_whole_document for p in c.required_passages)]
        return replace(
            self._result,
            added=len(now.keys() - before.keys()),
            present=len(present),
            to_review=sum(id_ in queued for id_ in self.ids) + len(proposed),
            questions=len(now),
            relabelled=[i for i in changed if question_key(before[i]) != question_key(now[i])],
            proposals_waiting=len(proposed),
            with_passages=sum(bool(case.required_passages) for case in golden.known.values()),
            page_labels=sum(bool(page_labels(case)) for case in unquoted),
            without_passage=sum(bool(c.reference_answer or c.accepted_answers) for c in unquoted),
        )


def _fields_of(source: Source) -> set[str]:
    """The fields that the source speaks of: a column that is missing empties nothing."""
    given = {name for _, case in source.cases for name in case_to_row(case)}
    given |= {"strata", "unanswerable", "multi_hop", *source.emptied}
    return set(FIELDS) if source.exported else given | (source.columns.keys() & OPTIONAL_FIELDS)


def _filled(ours: Case, theirs: Case) -> Case:
    """Give a case that came from another source the passages or answer that it lacks."""
    passages = ours.required_passages or (() if ours.unanswerable else theirs.required_passages)
    answer = ours.reference_answer or theirs.reference_answer
    return replace(ours, required_passages=passages, reference_answer=answer)


def _regrouped(
    placed: dict[str, Candidate], known: Mapping[str, Case], restored: set[str]
) -> dict[str, Candidate]:
    """Imported questions whose passages overlap get one `group`, named after the passage."""
    cases, regrouped = dict(known) | {id_: each.case for id_, each in placed.items()}, dict(placed)
    moved = {i for i in placed if i not in known or labels_of(known[i]) != labels_of(cases[i])}
    ungrouped = [replace(case, group=None) for case in cases.values()] if moved else []
    overlapping = defaultdict(list)
    for question in prepare_questions(ungrouped, None):
        overlapping[question.group, question.group or question.case.id].append(question.case.id)
    for ids in overlapping.values():
        texts = [fold(p.text) for id_ in ids for p in cases[id_].relevant if p.text]
        name = f"{AUTO_GROUP}{fingerprint(min(texts))[:8]}" if texts else None
        # An older member decides. Where it has no group, runs go on joining them by overlap.
        name = next((cases[id_].group for id_ in ids if id_ not in moved), name)
        for case in [cases[id_] for id_ in ids if id_ in moved and id_ not in restored]:
            if origin_of(case) == "imported" and (case.group or AUTO_GROUP).startswith(AUTO_GROUP):
                regrouped[case.id] = replace(placed[case.id], case=replace(case, group=name))
    return regrouped


def _join_strata(sources: Sequence[Source], known: Mapping[str, Case]) -> None:
    """Give values that differ only in letter case or spacing one spelling, and say so."""

    def tags(case: Case) -> list[tuple[str, str]]:
        return [(name, value) for name, value in case.strata.items() if isinstance(value, str)]

    stored = Counter(tag for case in known.values() for tag in tags(case))
    given = Counter(tag for source in sources for _, case in source.cases for tag in tags(case))
    usual: dict[tuple[str, str], str] = {}
    # A spelling that the set has is kept, since baselines hold it.
    for (name, value), _ in [*stored.most_common(), *given.most_common()]:
        usual.setdefault((name, fold(value.casefold())), value)
    for source in sources:
        joined: dict[str, None] = {}
        for _, case in source.cases if stored or not source.exported else ():
            for name, value in [tag for tag in tags(case) if tag not in stored]:
                case.strata[name] = spelling = usual[name, fold(value.casefold())]
                joined |= {f"{name}={value!r} as {spelling!r}": None} if spelling != value else {}
        if joined:
            names = some(list(joined), 5)
            source.notes.append(f"Joined strata that differ only in case or spacing: {names}.")


def _remarks(anchoring: Anchoring) -> Iterator[Remark]:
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
            yield Remark(anchored.before.id, placed.how, detail)
