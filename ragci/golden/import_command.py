"""`ragci golden import`, and the words that it shares with `golden anchor`."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from rapidfuzz.distance import Prefix

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden.importing import import_source
from ragci.golden.records import Change, ImportResult, SourceRead
from ragci.golden.store import command_line, golden_store, other_source
from ragci.golden.traffic import FORMATS, LOG
from ragci.model.case import Case
from ragci.report.outcome import Outcome
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.text.wording import count, shortened, some

if TYPE_CHECKING:
    from ragci.llm.model import Model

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
_REMARKS = {
    **{kind: kind.capitalize() for kind in ("unplaced", "approximate", "moved", "repeated")},
    "sampled": "Sampled",
    "proposed": "Proposed",
    "unsupported": "No proposal",
    "failed": "The model failed",
}
_SHOWN, _EXAMPLE_CHARS = 8, 38


def execute(project: Project, save: bool = True) -> Outcome:
    if other_source(project) is None:
        raise InputError(
            "Name the questions to import, in a file other than golden.path: "
            "`ragci golden import golden.source=questions.csv corpus.path=docs`."
        )
    model, warn = proposing_model(project, save), project.console.warn
    is_sampled = project.is_typed("golden.count")
    uncovered = partial(_lands_uncovered, project) if save else None
    result = import_source(
        project.root,
        project.settings,
        warn,
        save,
        model=model,
        is_sampled=is_sampled,
        uncovered=uncovered,
    )
    return import_outcome(project, result, save)


plan = partial(execute, save=False)


def _lands_uncovered(project: Project, cases: Sequence[Case]) -> list[bool]:
    # Only traffic needs the pipeline, which is slow to import.
    from ragci.golden.coverage import lands_uncovered

    return lands_uncovered(project, cases)


def proposing_model(project: Project, save: bool) -> "Model | None":
    if project.settings.golden.propose != "model":
        return None
    if not save:
        project.console.note("A dry run calls no model, so these proposals go by words alone.")
    return project.model() if save else None


def import_outcome(project: Project, result: ImportResult, saved: bool) -> Outcome:
    known = golden_store(project).read().known if result.remarks else {}
    typed = [argument for argument in project.typed("golden") if argument.startswith(_READING)]
    golden = project.settings.golden.path
    prune = command_line(project, "golden import", *typed, "golden.prune=true")
    blocks = [
        *(block for source in result.sources for block in _columns(source)),
        *_tallies(result),
        *_details(result, {id_: case.question for id_, case in known.items()}),
        *_updates(result, golden, not saved, prune),
        *_notes(result, saved),
    ]
    if saved:
        why, words = _next_step(project, result)
        blocks += [Paragraph(f"Next, {why}:"), Commands([command_line(project, words)])]
    else:
        blocks.append(Paragraph("This was a dry run. To write it, leave out dry_run=true."))
    title = f"{golden} {'has' if saved else 'would have'} {count(result.questions, 'question')}"
    view = View(title, "warning" if result.to_review or result.skipped else "good", blocks)
    failed = not result.proposed and any(remark.kind == "failed" for remark in result.remarks)
    return Outcome(result, view, "untrustworthy" if failed else "ok")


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


def _columns(source: SourceRead) -> list[Block]:
    unit = "span" if source.format in FORMATS and source.format != LOG else "row"
    read = f"Read {count(source.rows, unit)} of {source.file} as {source.format}"
    if source.format not in FORMATS:
        read += f": {source.with_answers:,} with answers, "
        read += f"{source.with_passages:,} with passages or documents"
    rows = [
        [column, role, shortened(" ".join(source.examples.get(column, "").split()), _EXAMPLE_CHARS)]
        for role, columns in (source.columns | {"left out": source.left_out}).items()
        for column in columns
    ]
    headings = ["Column", "Read as", "Example"][: 3 if source.examples else 2]
    table = Table("", headings, [row[: len(headings)] for row in rows], (), 5 * _SHOWN)
    return [Paragraph(f"{read}."), *([table] if rows else [])]


def _tallies(result: ImportResult) -> list[Block]:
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
    return [
        Paragraph(f"{title}: {'; '.join(parts)}.")
        for title, amounts in tallies.items()
        if (parts := [f"{amount:,} {words}" for words, amount in amounts.items() if amount])
    ]


def _notes(result: ImportResult, saved: bool) -> Iterator[Block]:
    if result.proposed:
        fate = "wait for review" if result.proposals_waiting else "are marked as proposed"
        yield Paragraph(f"Passages for {count(result.proposed, 'question')} {fate}.")
    if result.documents_written:
        verb = "Wrote" if saved else "Would write"
        yield Paragraph(f"{verb} {count(result.documents_written, 'document')}.")
    if result.relabelled:
        yield Paragraph(
            f"The question or passages of {some(result.relabelled, _SHOWN)} changed. "
            "If you have a baseline, record it again.",
            "warning",
        )
    yield from (Paragraph(note, "warning") for note in result.notes)
    if result.questions and not (result.with_passages or result.proposed or result.to_review):
        yield Paragraph("No question has a passage yet, so retrieval can't be scored.", "warning")
    if result.page_labels:
        blind = (
            f"The labels of {count(result.page_labels, 'question')} name only a document. Any "
            "chunk of it counts as a hit, so the gate can't see a chunk that is cut short or comes "
            "from the wrong part."
        )
        cure = "" if result.without_passage else " Add quotes, or answers for golden.propose=true."
        yield Paragraph(blind + cure, "warning")


def _updates(result: ImportResult, golden: str, dry_run: bool, prune: str) -> list[Block]:
    # A dry run is for seeing all of it first.
    shown = None if dry_run else 2 * _SHOWN
    blocks: list[Block] = []
    if result.changes:
        columns = ["Id", "Field", "Was", "Now"]
        blocks.append(Table("Updated", columns, list(map(_row, result.changes)), (), shown))
    if result.kept:
        columns = ["Id", "Field", "In the source", "Kept"]
        blocks += [
            Table("Kept as reviewed", columns, list(map(_row, result.kept)), (), shown),
            Paragraph(
                f"To take the source's, delete the case's reviewed_at in {golden} and import again."
            ),
        ]
    if result.gone:
        verb = "To be removed" if dry_run else "Removed"
        title = (
            f"{verb}, as gone from the source"
            if result.removed
            else "Gone from the source, and kept"
        )
        rows = [[remark.id, shortened(remark.detail, 100)] for remark in result.gone]
        blocks.append(Table(f"{title} ({len(rows):,})", ["Id", "Question"], rows, (), shown))
        if not result.removed:
            blocks += [Paragraph("To remove them:"), Commands([prune])]
    return blocks


def _row(change: Change) -> list[str]:
    """Long texts are shown from just before their first difference."""
    texts = change.before, change.after
    same = Prefix.similarity(*texts) if max(map(len, texts)) > 60 else 0
    cut = [shortened(f"…{text[same - 20 :]}" if same > 30 else text, 60) for text in texts]
    return [change.id, change.field, *cut]


def _details(result: ImportResult, questions: Mapping[str, str]) -> list[Block]:
    blocks: list[Block] = []
    by_reason = defaultdict(list)
    folder = "".join(result.sources[0].file.rpartition(os.sep)[:2]) if result.sources else ""
    for skipped in result.skipped:
        by_reason[skipped.reason.replace(folder, "")].append(skipped.where.replace(folder, ""))
    if by_reason:
        rows = [[f"{len(at):,}", reason, some(at, 3)] for reason, at in by_reason.items()]
        blocks.append(Table("Skipped", ["Rows", "Why", "Where"], rows, (0,), 2 * _SHOWN))
    if result.renamed:
        rows = [list(pair) for pair in result.renamed.items()]
        blocks.append(Table("Documents under another name", ["Label", "Corpus"], rows, (), _SHOWN))
    for kind, title in _REMARKS.items():
        remarks = [remark for remark in result.remarks if remark.kind == kind]
        if rows := [[r.id, shortened(questions.get(r.id, ""), 80), r.detail] for r in remarks]:
            blocks.append(
                Table(
                    title,
                    ["Id", "Question", "" if kind == "sampled" else "Passage"],
                    rows,
                    (),
                    _SHOWN,
                )
            )
    return blocks
