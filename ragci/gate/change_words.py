"""Changed questions and their causes, in words."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ragci.gate.changes import UNSTEADY
from ragci.gate.records import Cause, Collapse, Diff, QuestionChange, SettingChange
from ragci.model.case import Case
from ragci.report.metric_words import percent
from ragci.report.view import Block, Paragraph, Shifts, Table, Tally
from ragci.text.wording import number, share, shortened, some


class Phrases(NamedTuple):
    label: str
    of_one: str
    of_many: str


def _passive(label: str, predicate: str | None = None) -> Phrases:
    return Phrases(label, f"was {predicate or label}", f"were {predicate or label}")


def _active(label: str, predicate: str | None = None) -> Phrases:
    return Phrases(label, predicate or label, predicate or label)


CAUSES = {
    Cause.FELL_BELOW_K: _active(
        "fell below the cut-off", "had the passage ranked too low to count"
    ),
    Cause.CHUNK_BOUNDARY: _passive("cut by a chunk boundary"),
    Cause.WRONG_PART: _active(
        "right document, wrong part", "got the right document but the wrong part"
    ),
    Cause.DOCUMENT_NOT_RETRIEVED: _active("document not retrieved", "didn't get the document"),
    Cause.PASSAGE_NOT_RETRIEVED: _active("passage not retrieved", "didn't get the passage"),
    Cause.RANKED_LOWER: _passive("ranked lower"),
    Cause.DILUTED: _passive("diluted by other text"),
    Cause.ANCHOR_STALE: _active("passage gone", "lost the passage from the documents"),
    Cause.PIPELINE_FAILED: _active("pipeline failed", "failed in the pipeline"),
    Cause.ANSWERED_BADLY: _passive("retrieved but answered badly"),
    Cause.ANSWER_WORSE: _passive("answered worse"),
    Cause.COST_MORE: _active("cost more", "took more time, context or money"),
    Cause.SCORED_LOWER: _active("scored lower", "scored lower with no passage lost"),
}
_LOSES_THE_SCORE = (Cause.ANCHOR_STALE, Cause.PIPELINE_FAILED)
_MOST_COLLAPSES, _MOST_STRATA = 5, 12
MOST_ROWS = 50
"""Of questions in a table: no text format shows more."""


def tally(diff: Diff, primary: str | None = None, is_gain: bool = False) -> list[Block]:
    """Metrics other than `primary` are named. A gain leads with the questions that got better."""
    if not (causes := diff.causes):
        return []
    total = sum(cause.questions for cause in causes)
    compared = sum(row.before is not None or row.cause is not None for row in diff.questions)
    unscored = [cause.cause in _LOSES_THE_SCORE for cause in causes]
    lost = "lost its score" if total == 1 else "lost their score"
    fate = lost if all(unscored) else f"got worse or {lost}" if any(unscored) else "got worse"
    metrics = dict.fromkeys(row.metric for row in diff.questions if row.cause)
    if primary and list(metrics) != [primary]:
        fate += f" on {' or '.join(metrics)}"
    better = sum(row.change == "better" for row in diff.questions)
    counts = f"{share(total, compared, 'question')} {fate}"
    if is_gain and better > total:
        counts = f"{share(better, compared, 'question')} got better, and {total:,} {fate}"
    elif better:
        counts += f", and {better:,} got better"
    if unsteady := sum(row.detail == UNSTEADY for row in diff.questions):
        counts += f"; {unsteady:,} others moved only as they do from trial to trial"
    if len(causes) > 1:
        why = "; ".join(
            f"{c.questions:,}{f' of the {total:,}' * (c is causes[0])} "
            + _predicate(c.cause, c.questions)
            for c in causes
        )
    else:
        why = (
            f"{'That one' if total == 1 else f'All {total:,}'} {_predicate(causes[0].cause, total)}"
        )
    return [Tally(f"{counts}. {why}.", [(CAUSES[c.cause].label, c.questions) for c in causes])]


def _predicate(cause: Cause, questions: int) -> str:
    return CAUSES[cause].of_one if questions == 1 else CAUSES[cause].of_many


def part_name(part: Collapse) -> str:
    return f"{'slice' if part.kind == 'stratum' else part.kind} {part.name}"


def collapses(collapsed: Sequence[Collapse]) -> list[Block]:
    blocks: list[Block] = [
        Paragraph(
            f"The {part_name(c)} collapsed: {c.worse:,} of its {c.n:,} questions got worse, and "
            f"its {c.metric} fell from {percent(c.before)} to {percent(c.after)}.",
            "warning",
        )
        for c in collapsed[:_MOST_COLLAPSES]
    ]
    if rest := [c.name for c in collapsed[_MOST_COLLAPSES:]]:
        blocks.append(Paragraph(f"Also collapsed: {some(rest)}", "warning"))
    return blocks


def strata(diff: Diff) -> list[Block]:
    if not diff.strata:
        return []
    title = f"{diff.strata[0].metric} by slice (the questions with one tag)"
    if len(diff.strata) > _MOST_STRATA:
        title += f": the {_MOST_STRATA} of {len(diff.strata):,} that lost most"
    return [Shifts(title, sorted(diff.strata, key=lambda s: s.better - s.worse)[:_MOST_STRATA])]


def settings_table(
    title: str, sides: tuple[str, str], changes: Sequence[SettingChange]
) -> list[Block]:
    rows = [
        [change.key, setting_text(change.before), setting_text(change.after)] for change in changes
    ]
    return [Table(title, ["setting", *sides], rows)] if rows else []


def setting_text(value: object) -> str:
    return shortened(value if isinstance(value, str) else msgspec.json.encode(value).decode(), 400)


def rank_change(before: Sequence[int | None], after: Sequence[int | None]) -> str:
    return f"{ranks(before)} -> {ranks(after)}"


def ranks(found: Sequence[int | None]) -> str:
    return ",".join(str(rank or "-") for rank in found[:5]) + ("…" * (len(found) > 5)) or "-"


def cause_label(cause: Cause | None) -> str:
    return CAUSES[cause].label if cause else ""


def score_change(row: QuestionChange) -> str:
    text = f"{row.metric} {number(row.before)} -> {number(row.after)}"
    if row.ranks_before or row.ranks_after:
        text += f", rank {rank_change(row.ranks_before, row.ranks_after)}"
    return text


def reason(row: QuestionChange) -> str:
    return ": ".join(filter(None, (cause_label(row.cause), row.detail)))


def change_in_words(row: QuestionChange) -> str:
    return "; ".join(filter(None, (score_change(row), reason(row))))


def case_context(case: Case) -> list[tuple[str, str]]:
    """What the pipeline is told besides the question."""
    turns = [(f"Earlier, {turn.role}", turn.content) for turn in case.history]
    return [*((name, str(value)) for name, value in case.inputs.items()), *turns]
