"""`ragci golden import`, and the words that it shares with `golden anchor`."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from rapidfuzz.distance import Prefix

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden.importing import import_source
from ragci.golden.records import Change, ImportResult, SourceRead
from ragci.golden.store import command_line, golden_store, other_source
from ragci.golden.traffic import FORMATS, LOG
from ragci.report.outcome import Outcome
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.text.wording import count, shortened, some

OUTPUT = ImportResult
_READING = ("golden.source", "golden.format", "golden.columns", "golden.topics")
_PLACEMENTS = {
    "unchanged": "where they were",
    "exact": "found as written",
    "whitespace": "found, ignoring whitespace and Unicode form",
    "repaired": "offsets repaired from the text",
    "moved": "moved to another document",
    "repeated": "found more than once, where any copy counts",
    "approximate": "found approximately, and marked so",
    "unplaced": "not placed",
}
_REMARKS = {"unsupported": "No proposal", "failed": "The model failed"}
_SHOWN = 8


def execute(project: Project, save: bool = True) -> Outcome:
    if other_source(project) is None:
        raise InputError(
            "Name the questions to import, in a file other than golden.path: "
            "`ragci golden import golden.source=questions.csv corpus.path=docs`."
        )
    return import_outcome(project, import_source(project, save), save)


plan = partial(execute, save=False)


def import_outcome(project: Project, result: ImportResult, saved: bool) -> Outcome:
    blocks = [block for source in result.sources for block in _columns(source)]
    blocks += [*_tallies(result), *_details(project, result), *_updates(project, result, saved)]
    blocks += _notes(result, saved)
    if saved:
        why, words = _next_step(project, result)
        blocks += [Paragraph(f"Next, {why}:"), Commands([command_line(project, words)])]
    else:
        blocks.append(Paragraph("This was a dry run. To write it, leave out dry_run=true."))
    holds = f"{'has' if saved else 'would have'} {count(result.questions, 'question')}"
    failed = not result.proposed and any(remark.kind == "failed" for remark in result.remarks)
    title = f"{project.settings.golden.path} {holds}"
    view = View(title, "warning" if result.to_review or result.skipped else "good", blocks)
    return Outcome(result, view, "untrustworthy" if failed else "ok")


def _table(title: str, headings: list[str], rows: list[list[str]], most: int | None) -> list[Block]:
    return [Table(title, headings, rows, (), most)] if rows else []


def _columns(source: SourceRead) -> list[Block]:
    unit = "span" if source.format in FORMATS and source.format != LOG else "row"
    read = f"Read {count(source.rows, unit)} of {source.file} as {source.format}"
    if source.format not in FORMATS:
        read += f": {source.with_answers:,} with answers, "
        read += f"{source.with_passages:,} with passages or documents"
    rows = [
        [column, role, shortened(" ".join(source.examples.get(column, "").split()), 38)]
        for role, columns in (source.columns | {"left out": source.left_out}).items()
        for column in columns
    ]
    headings = ["Column", "Read as", "Example" if source.examples else ""]
    return [Paragraph(f"{read}."), *_table("", headings, rows, 5 * _SHOWN)]


def _tallies(result: ImportResult) -> Iterator[Block]:
    waiting = {remark.id for remark in result.remarks if remark.kind == "unplaced"}
    updated = min(result.present, len(set(result.updated) - waiting))
    fates = {
        "added": result.added,
        "already there": result.present - updated,
        "updated": updated,
        "waiting for review": result.to_review - result.proposals_waiting,
        "joined to a row with the same id": result.merged,
        "repeats of those": result.duplicates,
        "left out by golden.count": result.not_sampled,
        "skipped": len(result.skipped),
    }
    places = {words: result.passages.get(name, 0) for name, words in _PLACEMENTS.items()}
    is_traced = any(source.format in FORMATS and source.format != LOG for source in result.sources)
    tallies = {"Traces" if is_traced else "Rows": fates} if result.sources else {}
    tallies["Passages or documents" if result.page_labels else "Passages"] = places
    for title, amounts in tallies.items():
        if parts := [f"{amount:,} {words}" for words, amount in amounts.items() if amount]:
            yield Paragraph(f"{title}: {'; '.join(parts)}.")


def _details(project: Project, result: ImportResult) -> Iterator[Block]:
    by_reason, by_kind = defaultdict(list), defaultdict(list)
    folder = "".join(result.sources[0].file.rpartition(os.sep)[:2]) if result.sources else ""
    for skipped in result.skipped:
        by_reason[skipped.reason.replace(folder, "")].append(skipped.where.replace(folder, ""))
    rows = [[f"{len(places):,}", reason, some(places, 3)] for reason, places in by_reason.items()]
    yield from _table("Skipped", ["Rows", "Why", "Where"], rows, 2 * _SHOWN)
    rows = [list(pair) for pair in result.renamed.items()]
    yield from _table("Documents under another name", ["Label", "Corpus"], rows, _SHOWN)
    known = golden_store(project).read().known if result.remarks else {}
    for remark in result.remarks:
        question = known[remark.id].question if remark.id in known else ""
        by_kind[remark.kind].append([remark.id, shortened(question, 80), remark.detail])
    for kind, rows in sorted(by_kind.items(), reverse=True):
        headings = ["Id", "Question", "" if kind == "sampled" else "Passage"]
        yield from _table(_REMARKS.get(kind, kind.capitalize()), headings, rows, _SHOWN)


def _updates(project: Project, result: ImportResult, saved: bool) -> Iterator[Block]:
    # A dry run is for seeing all of it first.
    most = 2 * _SHOWN if saved else None
    golden = project.settings.golden.path
    rows = list(map(_row, result.changes))
    yield from _table("Updated", ["Id", "Field", "Was", "Now"], rows, most)
    if rows := list(map(_row, result.kept)):
        yield Table("Kept as reviewed", ["Id", "Field", "In the source", "Kept"], rows, (), most)
        yield Paragraph(
            f"To take the source's, delete the case's reviewed_at in {golden} and import again."
        )
    if rows := [[remark.id, shortened(remark.detail, 100)] for remark in result.gone]:
        fate = "kept"
        if result.removed:
            fate = "removed" if saved else "to be removed"
        title = f"Gone from the source, and {fate} ({len(rows):,})"
        yield Table(title, ["Id", "Question"], rows, (), most)
    if result.gone and not result.removed:
        typed = project.typed(*_READING)
        yield Paragraph("To remove them:")
        yield Commands([command_line(project, "golden import", *typed, "golden.prune=true")])


def _row(change: Change) -> list[str]:
    """Long texts are shown from just before their first difference."""
    texts = change.before, change.after
    same = Prefix.similarity(*texts) if max(map(len, texts)) > 60 else 0
    cut = [shortened(f"…{text[same - 20 :]}" if same > 30 else text, 60) for text in texts]
    return [change.id, change.field, *cut]


def _notes(result: ImportResult, saved: bool) -> Iterator[Block]:
    if result.proposed:
        fate = "wait for review" if result.proposals_waiting else "are marked as proposed"
        yield Paragraph(f"Passages for {count(result.proposed, 'question')} {fate}.")
    if result.documents_written:
        verb = "Wrote" if saved else "Would write"
        yield Paragraph(f"{verb} {count(result.documents_written, 'document')}.")
    warnings = list(result.notes)
    if result.relabelled:
        warnings.append(
            f"The question or passages of {some(result.relabelled, _SHOWN)} changed. "
            "If you have a baseline, record it again."
        )
    if result.questions and not (result.with_passages or result.proposed or result.to_review):
        warnings.append("No question has a passage yet, so retrieval can't be scored.")
    if result.page_labels:
        cure = "" if result.without_passage else " Add quotes, or answers for golden.propose=true."
        warnings.append(
            f"The labels of {count(result.page_labels, 'question')} name only a document. Any "
            "chunk of it counts as a hit, so the gate can't see a chunk that is cut short or comes "
            f"from the wrong part.{cure}"
        )
    yield from (Paragraph(warning, "warning") for warning in warnings)


def _next_step(project: Project, result: ImportResult) -> tuple[str, str]:
    """What would now do most for the set, and its command."""
    settings = project.settings
    if result.to_review:
        return f"review {count(result.to_review, 'question')}", "golden review"
    if result.without_passage and settings.corpus.path and not settings.golden.propose:
        answers = count(result.without_passage, "answer")
        return f"have passages proposed for {answers}", "golden anchor golden.propose=true"
    if not project.has_pipeline:
        return "see what the set can show", "golden check"
    has_changed = result.added or result.updated or result.removed or result.relabelled
    if has_changed or not (project.root / settings.gate.baseline).exists():
        return "record how the pipeline does on these questions", "baseline"
    return "compare the pipeline with its baseline", "gate"
