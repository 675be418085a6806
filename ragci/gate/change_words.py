"""Changed questions and their causes, in words."""

from collections.abc import Sequence

import msgspec

from ragci.gate.causes import CAUSE_OF_FAILURE
from ragci.gate.records import Collapse, Diff, QuestionChange, SettingChange
from ragci.gate.words import label, standing
from ragci.report.metric_words import percent
from ragci.report.view import (
    Block,
    Change,
    Changes,
    Paragraph,
    QuestionRow,
    Table,
    Tally,
    Tone,
)
from ragci.stats.rule import Comparison, Verdict
from ragci.text.wording import count, share, shortened, some

_MOST_COLLAPSES, _MOST_STRATA, _MOST_INTERVALS = 5, 12, 5
UNSTEADY = "it varies by itself"
MOST_ROWS = 50
"""Of questions in a table: no text format shows more."""


def tally(diff: Diff, primary: str | None = None, is_gain: bool = False) -> list[Block]:
    """Metrics other than `primary` are named. A gain leads with the questions that got better."""
    if not (causes := diff.causes):
        return []
    total = sum(cause.questions for cause in causes)
    compared = sum(row.before is not None or row.cause is not None for row in diff.questions)
    unscored = [cause.cause in CAUSE_OF_FAILURE.values() for cause in causes]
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
        amounts = [f"{c.questions:,}" for c in causes]
        amounts[0] += f" of the {total:,}"
        why = "; ".join(
            f"{amount} {c.cause.predicate(c.questions)}"
            for amount, c in zip(amounts, causes, strict=True)
        )
    else:
        why = f"{'That one' if total == 1 else f'All {total:,}'} {causes[0].cause.predicate(total)}"
    return [Tally(f"{counts}. {why}.", [(c.cause.label, c.questions) for c in causes])]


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
    """The slices whose means suffered most, the worst first."""
    if not (shifts := diff.strata):
        return []
    title = f"{shifts[0].metric} by slice (the questions with one tag)"
    if len(shifts) > _MOST_STRATA:
        title += f": the {_MOST_STRATA} of {len(shifts):,} that lost most"
    # The counts show which way is better: a latency gets worse as it rises.
    sign = -1 if sum((s.after - s.before) * (s.better - s.worse) for s in shifts) < 0 else 1
    gains = {shift.name: round(sign * (shift.after - shift.before), 9) for shift in shifts}
    rows = [
        Change(s.name, s.before, s.after, _tone(gains[s.name]), count(s.n, "question"))
        for s in sorted(shifts, key=lambda s: (gains[s.name], -s.n))[:_MOST_STRATA]
    ]
    return [Changes(title, rows)]


def _tone(gain: float) -> Tone:
    return "bad" if gain < 0 else "good" if gain else "plain"


def most_telling(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """The whole set first, then the slices that block, and then the most harmed."""
    return sorted(
        comparisons,
        key=lambda c: (1, c.verdict != Verdict.REGRESSION, c.gain) if c.slice else (0, False, 0),
    )


def intervals(
    title: str, comparisons: Sequence[Comparison], whole: Verdict | None = None
) -> Changes:
    """`whole` is the verdict on the result as a whole."""
    slices = sum(bool(c.slice) for c in comparisons)
    if slices > _MOST_INTERVALS:
        title += f": the worst {_MOST_INTERVALS} of {slices:,} slices"
    rows = []
    for c in most_telling(comparisons)[: len(comparisons) - slices + _MOST_INTERVALS]:
        remark, tone = standing(c, whole)
        harm, unit = (c.min_effect, c.metric) if c.lower_is_better else (-c.min_effect, "")
        ends = c.ci_low, c.ci_high
        rows.append(Change(label(c), c.baseline, c.candidate, tone, remark, ends, harm, unit))
    return Changes(title, rows)


def settings_table(
    title: str, sides: tuple[str, str], changes: Sequence[SettingChange]
) -> list[Block]:
    rows = [
        [change.key, setting_text(change.before), setting_text(change.after)] for change in changes
    ]
    return [Table(title, ["setting", *sides], rows)] if rows else []


def setting_text(value: object) -> str:
    return shortened(value if isinstance(value, str) else msgspec.json.encode(value).decode(), 400)


def question_row(row: QuestionChange) -> QuestionRow:
    return QuestionRow(
        row.id,
        row.question,
        row.change,
        row.metric,
        row.before,
        row.after,
        row.ranks_before,
        row.ranks_after,
        row.cause.label if row.cause else "",
        row.detail,
        row.explanations,
        row.documents,
        row.strata,
        row.asked_with,
    )
