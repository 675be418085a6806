"""A decision in words."""

from collections.abc import Sequence

import msgspec

from ragci.core.decisions import Comparison, Decision, ScoreChange
from ragci.core.scores import Metric
from ragci.report import verdicts
from ragci.report.run_view import calibration_notes, problem_paragraphs
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.report.wording import count, interval, number, probability, some


def gate_view(decision: Decision, metrics: Sequence[Metric] = ()) -> View:
    blocks: list[Block] = [Paragraph(text) for text in verdicts.explanation(decision)]
    if decision.next_steps:
        blocks.append(Commands(decision.next_steps))
    if decision.comparisons:
        blocks.append(_comparisons(decision))
    blocks += problem_paragraphs(decision.missing, "Missing")
    blocks += problem_paragraphs(decision.counted_as_misses, "Counted as misses")
    if ids := decision.unscored_in_baseline:
        text = f"The baseline has no score for {count(len(ids), 'question')}: {some(ids)}"
        blocks.append(Paragraph(text, "warning"))
    if decision.added:
        added = count(decision.added, "question is", "questions are")
        blocks.append(Paragraph(f"{added} new, and not gated until the next baseline."))
    blocks += calibration_notes(metrics)
    blocks += [Paragraph(note) for note in decision.notes]
    if decision.changed_settings:
        rows = [[c.key, _setting(c.before), _setting(c.after)] for c in decision.changed_settings]
        blocks.append(Table("Changed since the baseline", ["setting", "baseline", "now"], rows))
    if decision.worse:
        blocks.append(_worse(decision.worse))
    moved = [m for m in decision.other_metrics if number(m.baseline) != number(m.candidate)]
    if moved:
        rows = [[m.metric, number(m.baseline), number(m.candidate), f"{m.n:,}"] for m in moved]
        columns = ["metric", "baseline", "now", "n"]
        blocks.append(Table("Also moved (not gated)", columns, rows, (1, 2, 3)))
    return View(verdicts.title(decision), verdicts.TONES[decision.verdict], blocks)


def _comparisons(decision: Decision) -> Table:
    several = len(decision.comparisons) > 1
    columns = ["metric", "baseline", "now", "change", f"{100 - 100 * decision.alpha:g}% interval"]
    columns += ["p (Holm)" if several else "p", "better", "worse", "same"]
    rows = [
        [*_figures(c), *([c.verdict.value if c.gated else "can't block"] if several else [])]
        for c in decision.comparisons
    ]
    return Table("", [*columns, *(["verdict"] if several else [])], rows, tuple(range(1, 9)))


def _figures(c: Comparison) -> list[str]:
    return [
        verdicts.label(c),
        number(c.baseline),
        number(c.candidate),
        number(c.delta, signed=True),
        interval(c.ci_low, c.ci_high, signed=True),
        probability(c.p_value),
        *(f"{amount:,}" for amount in (c.better, c.worse, c.same)),
    ]


def _worse(changes: Sequence[ScoreChange]) -> Table:
    rows = [
        [
            c.id,
            c.question,
            f"{c.metric} {number(c.before)} -> {number(c.after)}",
            f"{_ranks(c.ranks_before)} -> {_ranks(c.ranks_after)}",
        ]
        for c in changes
    ]
    title = f"{count(len(changes), 'question')} got worse"
    return Table(title, ["id", "question", "score", "rank"], rows, (2,), short=10)


def _ranks(ranks: Sequence[int | None]) -> str:
    return ",".join(str(rank or "-") for rank in ranks[:5]) or "-"


def _setting(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
