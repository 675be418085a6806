"""A gate's report: the opening, what got worse and why, and then the statistics."""

from collections.abc import Sequence

from ragci.config.settings import Settings
from ragci.gate import bar_words as bar
from ragci.gate import change_words as change_view
from ragci.gate import words as verdicts
from ragci.gate.finding import MERGE_BASE_RUN
from ragci.gate.origin import STRICTER
from ragci.gate.records import Cause, Decision, Diff, MeanChange, ScoreChange
from ragci.model.run import Metric
from ragci.report.metric_words import MetricWords
from ragci.report.summary import calibration_notes, problem_paragraphs, variation_note
from ragci.report.view import (
    Block,
    Check,
    Commands,
    Ending,
    Figure,
    Intervals,
    Paragraph,
    Questions,
    Table,
    View,
)
from ragci.stats.rule import Comparison, Verdict
from ragci.text.wording import (
    aside,
    interval,
    number,
    probability,
    sentence,
    share,
    shortened,
    some,
)

_QUESTION_CHARS = 110


def gate_view(
    decision: Decision,
    status: Ending,
    settings: Settings,
    metrics: Sequence[Metric] = (),
    diff: Diff | None = None,
    questions: Questions | None = None,
    ran_both: bool = False,
) -> View:
    """`settings` have the thresholds that applied. With `ran_both`, there was no baseline."""
    words, is_regression = MetricWords(metrics, settings), status == "regression"
    found = verdicts.opening(decision, words, status != "ok")
    found, lead = bar.with_bar(found, decision, words)
    title = found.title(decision.verdict)
    alarms = [*_crashes(decision, title), *change_view.collapses(decision.collapsed)]
    said = [block for block in lead if isinstance(block, Paragraph)]
    blocks = [*said[:1], *alarms, *said[1:]]
    why: list[Block] = [Paragraph(text) for text in found.details]
    advice = bar.advice(decision, words)
    if steps := decision.next_steps[: -1 if advice else None]:
        why.append(Commands(steps))
    tally = []
    only_crashes = decision.crashed and all(
        c.cause == Cause.PIPELINE_FAILED for c in decision.causes
    )
    if diff and not decision.decay and not only_crashes:
        tally = change_view.tally(diff, words.gated[0], status == "ok")
    # Where nothing blocks, the few questions that moved are not the news.
    blocks += [*tally, *why] if is_regression and not decision.reasons else [*why, *tally]
    blocks += [*advice, *(block for block in lead if not isinstance(block, Paragraph))]
    statistics, caveats = _statistics(decision, words), _caveats(decision, metrics)
    is_in_doubt = decision.verdict == Verdict.UNTRUSTWORTHY
    if is_in_doubt or any(verdicts.is_untested(c, decision) for c in decision.comparisons):
        # The test didn't decide this result, so its plot would only mislead.
        blocks += [*caveats, *(b for b in statistics if not isinstance(b, Intervals))]
    else:
        blocks += [*statistics, *caveats]
    blocks += change_view.settings_table(
        "Changed since the baseline", ("baseline", "now"), decision.changed_settings
    )
    blocks += change_view.strata(diff) if diff else []
    blocks += [questions] if questions else []
    if decision.worse:
        blocks.append(_worse(decision.worse, is_regression))
    if moved := [m for m in decision.other_metrics if words.is_shown(m.metric) and _moved(m)]:
        blocks.append(_also_moved(moved))
    if decision.worse and is_regression:
        before = f" diff.before={MERGE_BASE_RUN.as_posix()}" if ran_both else ""
        hint = f"`ragci diff{before}` shows each question's passage, and what came back instead."
        keys = [change.key for change in decision.changed_settings if " " not in change.key]
        if sum(key.startswith(("adapter.", "corpus.", "llm.")) for key in keys) > 1:
            hint += " `ragci blame` finds which changed setting did it."
        blocks.append(Paragraph(hint, text_only=True))
    checks = [_check(c, decision, words, status) for c in decision.comparisons]
    for c in decision.decay.comparisons if decision.decay else ():
        message = sentence(verdicts.size(c, words))
        checks.append(Check(f"{verdicts.label(c)} since the origin", "failure", message))
    return View(title, found.tone, blocks, checks, _figures(decision))


def _crashes(decision: Decision, title: str) -> list[Block]:
    failed = f"failed on {share(decision.crashed, decision.asked, 'question')}"
    if not decision.crashed or failed in title:
        return []
    counted = ", which count as misses" if decision.counted_as_misses else ""
    return [Paragraph(f"The pipeline {failed}{counted}.", "warning")]


def _caveats(decision: Decision, metrics: Sequence[Metric]) -> list[Block]:
    blocks = variation_note(decision.variation, decision.unsteady)
    asked, known = decision.asked, decision.in_baseline
    if decision.unasked:
        text = (
            f"The figures are for the {asked:,} questions that were asked, and a stop makes their "
            f"intervals and p-values too hopeful. A loss among the other {decision.unasked:,} "
            "isn't shown, and this run can't become a baseline."
        )
        blocks.insert(0, Paragraph(text))
    blocks += problem_paragraphs(decision.missing, "Missing", known)
    blocks += problem_paragraphs(decision.counted_as_misses, "Counted as misses", known)
    blocks += problem_paragraphs(
        decision.failed_without_baseline, "Failed, with no baseline score", asked
    )
    if ids := decision.unscored_in_baseline:
        text = f"The baseline has no score for {share(len(ids), known, 'question')}: {some(ids)}"
        blocks.append(Paragraph(text, "warning"))
    if added := decision.added:
        new = f"{share(added, asked, 'question')} {'is' if added == 1 else 'are'} new"
        blocks.append(Paragraph(f"{new}. New scores count from the next baseline on."))
    notes = [
        Paragraph(n, "warning" if n.startswith("Warning") else "plain") for n in decision.notes
    ]
    return [*blocks, *calibration_notes(metrics), *notes]


def _statistics(decision: Decision, words: MetricWords) -> list[Block]:
    comparisons, verdict, title = decision.comparisons, decision.verdict, ""
    if not comparisons:
        return []
    blocks: list[Block] = []
    if verdict == Verdict.ACCEPTED and not any(c.better + c.worse for c in comparisons):
        # The run is the accepted baseline's over again, and the baselines' table has its means.
        return [Paragraph(_meanings(decision, words))]
    if decision.decay:
        since = decision.decay.comparisons
        blocks += _compared("Since the origin", since, decision.alpha / STRICTER, verdict)
        title = "This change alone"
    elif verdict == Verdict.UNTRUSTWORTHY:
        title = "The scores that exist, which settle nothing"
    elif decision.acceptance is not None:
        title = "This run against the accepted baseline"
    elif decision.baseline_change:
        title = "This run against the target's side"
    blocks += _compared(title, comparisons, decision.alpha, verdict)
    return [*blocks, Paragraph(f"{_meanings(decision, words)} {_rule(decision, words)}")]


def _meanings(decision: Decision, words: MetricWords) -> str:
    return " ".join(map(words.meaning, dict.fromkeys(c.metric for c in decision.comparisons)))


def _rule(decision: Decision, words: MetricWords) -> str:
    c, gated = verdicts.deciding(decision), sum(c.gated for c in decision.comparisons)
    text = (
        "The true change is likely within the interval, and p is how often chance alone would "
        "give one as large" + (f", allowing for {gated} comparisons." if gated > 1 else ".")
    )
    if decision.reasons or decision.unasked or decision.verdict == Verdict.UNTRUSTWORTHY:
        return text
    return (
        f"{text} A merge is blocked by a {verdicts.loss(c)} in {c.metric} of "
        f"{verdicts.span(c, c.min_effect)} or more (gate.min_effect), if p is at most "
        f"{decision.alpha:g} and the interval leaves out 0."
    )


def _compared(
    title: str, comparisons: list[Comparison], alpha: float, verdict: Verdict
) -> list[Block]:
    level = f"{100 - 100 * alpha:g}% interval"
    columns = ["metric", "baseline", "now", "change", level, "p", "better", "worse", "same", "of"]
    rows = [_cells(c) for c in comparisons]
    if len(comparisons) > 1 and verdict != Verdict.UNTRUSTWORTHY:
        columns.append("verdict")
        for row, c in zip(rows, comparisons, strict=True):
            row.append(verdicts.standing(c, verdict)[0])
    drawn = Intervals(f"{title or 'Change'}, with its {level}", comparisons, verdict)
    return [drawn, Table(title, columns, rows, tuple(range(1, 10)))]


def _cells(c: Comparison) -> list[str]:
    return [
        verdicts.label(c),
        number(c.baseline),
        number(c.candidate),
        number(c.delta, signed=True),
        interval(c.ci_low, c.ci_high, signed=True),
        probability(verdicts.p_of(c)),
        *(f"{amount:,}" for amount in (c.better, c.worse, c.same, c.n)),
    ]


def _worse(changes: Sequence[ScoreChange], is_regression: bool) -> Table:
    metrics = list(dict.fromkeys(change.metric for change in changes))
    has_ranks = any(change.ranks_before or change.ranks_after for change in changes)

    def row(c: ScoreChange) -> list[str]:
        score = f"{number(c.before)} -> {number(c.after)}"
        return [
            c.id,
            shortened(c.question, _QUESTION_CHARS) + aside(c.asked_with),
            f"{c.metric} {score}" if len(metrics) > 1 else score,
            *([change_view.rank_change(c.ranks_before, c.ranks_after)] if has_ranks else []),
            change_view.cause_label(c.cause),
        ]

    columns = ["id", "question", "score" if len(metrics) > 1 else metrics[0]]
    return Table(
        "Questions that got worse",
        [*columns, *(["passage ranks"] if has_ranks else []), "cause"],
        [row(change) for change in changes[: change_view.MOST_ROWS]],
        (2, 3) if has_ranks else (2,),
        short=10 if is_regression else 3,
        aside=not is_regression,
        text_only=True,
        left_out=max(0, len(changes) - change_view.MOST_ROWS),
    )


def _moved(change: MeanChange) -> bool:
    if change.metric == "latency_ms":
        # It differs on every run, so only a change that someone would notice is listed.
        return abs(change.candidate - change.baseline) >= max(5, 0.2 * change.baseline)
    return number(change.baseline) != number(change.candidate)


def _also_moved(moved: Sequence[MeanChange]) -> Table:
    rows = [
        [
            m.metric,
            number(m.baseline),
            number(m.candidate),
            number(m.candidate - m.baseline, signed=True),
            f"{m.n:,}",
        ]
        for m in moved
    ]
    columns = ["metric", "baseline", "now", "change", "questions"]
    return Table("Also moved (not gated)", columns, rows, (1, 2, 3, 4), aside=True)


def _check(c: Comparison, decision: Decision, words: MetricWords, status: Ending) -> Check:
    """Where the gate can't vouch for the run, no comparison has passed."""
    findings = verdicts.findings(c, decision, words)
    name, message = verdicts.label(c), " ".join(map(sentence, findings))
    if not c.gated or status == "untrustworthy":
        return Check(name, "skipped", message)
    return Check(name, "failure" if c.verdict == Verdict.REGRESSION else "passed", message)


def _figures(decision: Decision) -> list[Figure]:
    figures = []
    for c in decision.comparisons:
        labels = {"metric": c.metric} | ({"slice": c.slice} if c.slice else {})
        figures += [Figure("mean", c.candidate, labels), Figure("change", c.delta, labels)]
    figures += [Figure("mean", m.candidate, {"metric": m.metric}) for m in decision.other_metrics]
    figures += [Figure("cause", c.questions, {"cause": c.cause.value}) for c in decision.causes]
    missing = {id_ for problem in decision.missing for id_ in problem.ids}
    return [*figures, Figure("worse", len(decision.worse)), Figure("missing", len(missing))]
