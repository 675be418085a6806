"""Words for `golden import` and `golden anchor`."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from rapidfuzz.distance import Prefix

from ragci.config.settings import Settings
from ragci.golden.production.spans import READERS
from ragci.golden.records import Change, Exported, ImportResult, SourceRead
from ragci.model.case import Case
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.text.wording import count, shortened, some

_PLACEMENTS = {
    "unchanged": "where they were",
    "exact": "found as written",
    "whitespace": "found, ignoring whitespace and Unicode form",
    "repaired": "offsets repaired from the text",
    "moved": "moved to another document",
    "repeated": "found more than once: any copy counts until offsets pin one",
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
_SHOWN = 8


def import_view(
    result: ImportResult,
    golden: str,
    dry_run: bool,
    command: Callable[..., str],
    cases: Mapping[str, Case],
    has_pipeline: bool,
    hints: Sequence[Block],
) -> View:
    """`command` turns words into a line to type, and `cases` are by id."""
    blocks = [block for source in result.sources for block in _mapping(source)]
    if result.sources:
        waiting = {remark.id for remark in result.remarks if remark.kind == "unplaced"}
        updated = min(result.present, len(set(result.updated) - waiting))
        fates = {
            "added": result.added,
            "already there": result.present - updated,
            "updated": updated,
            "waiting for review": result.to_review - result.proposals_waiting,
            "joined to a row with the same id": result.merged,
            "ask the same as one of those": result.duplicates,
            "left out by golden.count": result.not_sampled,
            "skipped": len(result.skipped),
        }
        blocks.append(_counts("Traces" if _is_export(result.sources[0]) else "Rows", fates))
    if result.passages:
        how = {words: result.passages.get(name, 0) for name, words in _PLACEMENTS.items()}
        blocks.append(_counts("Passages or documents" if result.page_labels else "Passages", how))
    blocks += _details(result, {id_: case.question for id_, case in cases.items()})
    blocks += _updates(result, golden, dry_run, command)
    if result.proposed:
        fate = "wait for review" if result.proposals_waiting else "are marked as proposed"
        blocks.append(Paragraph(f"Passages for {count(result.proposed, 'question')} {fate}."))
    if result.documents_written:
        verb = "Would write" if dry_run else "Wrote"
        blocks.append(Paragraph(f"{verb} {count(result.documents_written, 'document')}."))
    if result.relabelled:
        blocks.append(
            Paragraph(
                f"The question or passages of {some(result.relabelled, _SHOWN)} changed. "
                "If you have a baseline, record it again.",
                "warning",
            )
        )
    blocks += [Paragraph(note, "warning") for note in result.notes]
    blocks += hints
    if result.to_review:
        blocks.append(Paragraph(f"To review: {count(result.to_review, 'question')}.", "warning"))
    steps = ["golden review"] if result.to_review else []
    if result.added or result.updated or result.removed:
        steps += ["golden check", "baseline"] if has_pipeline else ["golden check"]
    if dry_run:
        blocks.append(Paragraph("This was a dry run: nothing was written."))
    elif steps:
        blocks += [Paragraph("Next:"), Commands([command(words) for words in steps])]
    title = f"{golden} {'would have' if dry_run else 'has'} {count(result.questions, 'question')}"
    return View(title, "warning" if result.to_review or result.skipped else "good", blocks)


def label_hints(
    result: ImportResult, settings: Settings, command: Callable[..., str]
) -> list[Block]:
    """What page labels can't see, and how to get passages for them."""
    blocks: list[Block] = []
    if result.page_labels:
        blind = (
            f"The labels of {count(result.page_labels, 'question')} name only a document. Any "
            "chunk of it counts as a hit, so the gate can't see a chunk that is cut short or comes "
            "from the wrong part."
        )
        cure = " Add quotes, or answers for golden.propose=true." * (not result.without_passage)
        blocks.append(Paragraph(blind + cure, "warning"))
    if result.without_passage and not settings.golden.propose:
        offer = f"To have passages proposed for {count(result.without_passage, 'answer')}"
        offer += ":" if settings.corpus.path else ", set corpus.path and run:"
        blocks += [Paragraph(offer), Commands([command("golden anchor golden.propose=true")])]
    return blocks


def export_view(result: Exported, dry_run: bool, next_step: str) -> View:
    verb = "Would write" if dry_run else "Wrote"
    title = f"{verb} {count(result.questions, 'question')} to {result.file}"
    blocks: list[Block] = [Paragraph(f"Columns: {some(result.columns)}.")]
    if result.to_review:
        blocks.append(
            Paragraph(f"It leaves out {result.to_review:,} that wait for review.", "warning")
        )
    blocks += [Paragraph("Edit any column but the last, and then:"), Commands([next_step])]
    return View(title, "good", blocks)


def _is_export(source: SourceRead) -> bool:
    return source.format in READERS


def _mapping(source: SourceRead) -> list[Block]:
    if _is_export(source):
        return [
            Paragraph(f"Read {count(source.rows, 'span')} of {source.file} as {source.format}.")
        ]
    read = (
        f"Read {count(source.rows, 'row')} of {source.file} as {source.format}: "
        f"{source.with_answers:,} with answers, "
        f"{source.with_passages:,} with passages or documents."
    )
    roles = source.columns | {"left out": source.left_out}
    rows = [[role, some(columns)] for role, columns in roles.items() if columns]
    return [Paragraph(read), *([Table("", ["Read as", "Column"], rows)] if rows else [])]


def _updates(
    result: ImportResult, golden: str, dry_run: bool, command: Callable[..., str]
) -> list[Block]:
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
            step = command("golden import", "golden.prune=true")
            blocks += [Paragraph("To remove them:"), Commands([step])]
    return blocks


def _row(change: Change) -> list[str]:
    """Long texts are shown from just before their first difference."""
    texts = change.before, change.after
    same = Prefix.similarity(*texts) if max(map(len, texts)) > 60 else 0
    cut = [shortened(f"…{text[same - 20 :]}" if same > 30 else text, 60) for text in texts]
    return [change.id, change.field, *cut]


def _counts(title: str, amounts: dict[str, int]) -> Table:
    rows = [[f"{amount:,}", words] for words, amount in amounts.items() if amount]
    return Table("", [title, ""], rows, (0,))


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
