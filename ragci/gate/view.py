"""A gate's report: the verdict, why, and the next step. The page adds the statistics."""

import shlex
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from ragci.engine.project import Project
from ragci.gate import change_words, words
from ragci.gate.baseline_change import FATES, fates
from ragci.gate.finding import Finding
from ragci.gate.pairing import STRICTER, Pairing
from ragci.gate.pool import label_table
from ragci.gate.records import BaselineChange, Decision, Diff, MovedMean, ScoreChange, has_moved
from ragci.golden.records import origin_of
from ragci.metrics.answers import ANSWER_RATE
from ragci.metrics.digests import is_unlabelled
from ragci.model.golden_file import read_cases
from ragci.model.run import Run
from ragci.report.metric_words import MetricWords
from ragci.report.summary import calibration_notes, problem_paragraphs, variation_note
from ragci.report.view import (
    Block,
    Check,
    Commands,
    Figure,
    Paragraph,
    Questions,
    Table,
    Tone,
    View,
    rank_change,
)
from ragci.stats.rule import Comparison, Verdict
from ragci.text.wording import (
    aside,
    count,
    interval,
    number,
    probability,
    share,
    shortened,
    some,
)

_QUESTION_CHARS = 110
_MOST_NAMED = 3
_ENOUGH_QUESTIONS = 100
_ALWAYS_SHOWN = ("context_chars", "cost_usd")
_ON_THE_PRIMARY = ("level", "improved", "inconclusive")
_ONLY_ON_PAGES = ("reference", "small_set")
_CI_FILES = (".gitlab/ragci.yml", ".github/actions/ragci/action.yml")


def gate_view(decision: Decision, pairing: Pairing, diff: Diff, questions: Questions) -> View:
    metric_words, is_red = pairing.words, decision.status != "ok"
    title, told = _opening(decision)
    blocks: list[Block] = []
    if decision.acceptance is not None:
        blocks.append(Paragraph(f"Reason: {decision.acceptance}"))
    blocks += _findings(decision, told)
    if decision.acceptance is not None:
        blocks += change_blocks(decision.baseline_change, metric_words)
    if decision.verdict == Verdict.ACCEPTED:
        blocks += change_words.tally(diff, metric_words.gated[0])
    elif not decision.decay and decision.worse:
        blocks += change_words.tally(diff, metric_words.gated[0], not is_red)
    blocks += _unscored(decision)
    if decision.worse:
        blocks.append(_worse(decision.worse, decision.status == "regression"))
    blocks += change_words.settings_table(
        "Changed since the baseline", ("baseline", "now"), decision.changed_settings
    )
    blocks += [_paragraph(f) for f in decision.findings if f not in told and not _is_news(f)]
    blocks += label_table(pairing)
    blocks += calibration_notes(pairing.run.info.metrics)
    blocks += _next_steps(decision, pairing)
    if decision.acceptance is None:
        blocks += change_blocks(decision.baseline_change, metric_words, is_detail=True)
    blocks += [*_statistics(decision, metric_words), *change_words.strata(diff), questions]
    blocks += _also_moved(decision, metric_words)
    return View(title, _tone(decision), blocks, _checks(decision, pairing), _figures(decision))


def undecided_view(decision: Decision) -> View:
    title, told = _opening(decision)
    blocks = [_paragraph(finding) for finding in decision.findings if finding not in told]
    return View(title, "warning", [*blocks, *_advice(decision)])


def _opening(decision: Decision) -> tuple[str, list[Finding]]:
    """The title, and the findings that it tells."""
    verdict, findings = decision.verdict, decision.findings
    lead = findings[0]
    if verdict == Verdict.REGRESSION:
        beyond = ", as this is beyond what was accepted" if decision.acceptance else ""
        action = f"Don't merge{beyond}."
    elif verdict == Verdict.UNTRUSTWORTHY:
        action = "Don't merge yet, as this result can't be relied on."
    elif lead.is_red:
        action = "Don't merge until a drop is ruled out."
    else:
        # A result that may merge leads with its size, and its warnings follow.
        leading = ("accepted", *_ON_THE_PRIMARY, "reach_only")
        lead = next((f for kind in leading for f in findings if f.kind == kind), lead)
        if any(f.severity == "warn" and f.kind != "unrecorded_gain" for f in findings):
            action = "Not blocked, but look before you merge."
        else:
            action = "OK to merge as intended." if decision.acceptance else "OK to merge."
    return f"{verdict.upper()}: {action} {lead.message}", [lead]


def _tone(decision: Decision) -> Tone:
    worst = decision.findings[0].severity
    if worst == "untrusted":
        return "warning"
    return "plain" if worst == "warn" else words.TONES[decision.verdict]


def _is_news(finding: Finding) -> bool:
    return finding.severity != "note" or finding.kind in _ON_THE_PRIMARY


def _findings(decision: Decision, told: Sequence[Finding]) -> list[Block]:
    """The size of the change is left out where it can't be relied on, or was accepted."""
    is_moot = decision.verdict in (Verdict.UNTRUSTWORTHY, Verdict.ACCEPTED)
    return [
        _paragraph(finding)
        for finding in decision.findings
        if finding not in told and _is_news(finding)
        if not (is_moot and finding.kind in _ON_THE_PRIMARY)
    ]


def _paragraph(finding: Finding) -> Paragraph:
    if finding.severity == "note":
        return Paragraph(finding.message, detail=finding.kind in _ONLY_ON_PAGES)
    return Paragraph(finding.message, "bad" if finding.severity == "block" else "warning")


def _advice(decision: Decision) -> list[Block]:
    """For the findings that decide the exit code: each way to green, and then accepting."""
    deciding = [f for f in decision.findings if f.is_red] or decision.findings
    blocks: list[Block] = []
    for advice, command in dict.fromkeys((f.advice, f.command) for f in deciding):
        if command and Commands([command]) in blocks:
            continue
        blocks += [Paragraph(advice)] if advice else []
        blocks += [Commands([command])] if command else []
    if decision.can_accept:
        text = "If this change is intended, accept it and commit .ragci/:"
        blocks += [Paragraph(text), Commands(decision.next_steps[-1:])]
    return blocks


def _next_steps(decision: Decision, pairing: Pairing) -> list[Block]:
    assert pairing.reference is not None
    project, target, blocks = pairing.reference.project, pairing.reference.target, _advice(decision)
    if decision.worse and decision.status == "regression":
        key = "against" if pairing.reference.runs_both else "baseline_ref"
        typed = [f"gate.{key}={target.ref}"] if target else []
        typed += [a for a in project.typed("gate") if a.startswith(("gate.baseline=", "gate.run="))]
        worst = decision.worse[0]
        hint = (
            f"`{shlex.join(['ragci', 'diff', *typed])}` shows what came back for each, such as "
            f"{worst.id}: “{shortened(worst.question, _QUESTION_CHARS)}”"
        )
        keys = [change.key for change in decision.changed_settings]
        if sum(key.startswith(("adapter.", "corpus.", "llm.", "file ")) for key in keys) > 1:
            hint += " `ragci blame` finds which change did it."
        blocks.insert(0, Paragraph(hint, text_only=True))
    return blocks or (next_step(project, pairing.run) if decision.status == "ok" else [])


def next_step(project: Project, run: Run) -> list[Block]:
    """The one thing that would make the gate stronger: a sheet, then traffic, then CI."""
    labelled = sum(not is_unlabelled(result) for result in run.results) + run.info.unasked
    gate = project.settings.gate
    folders = (project.root.folder, *project.root.folder.parents)
    has_ci = any((folder / name).exists() for folder in folders for name in _CI_FILES)
    if not labelled:
        text = (
            "Next, to test quality, put questions and their answers into a sheet, and ragci "
            "proposes their passages: "
            "`ragci golden import golden.source=questions.csv golden.propose=true`"
        )
    elif labelled < _ENOUGH_QUESTIONS and not _has_traffic(project):
        text = (
            f"Next, since {count(labelled, 'question')} can show only a large drop, add some from "
            "a log of real ones: `ragci golden import golden.source=questions.log`"
        )
    elif not (has_ci or gate.baseline_ref or gate.against):
        host = "github" if (project.root.repository / ".github").is_dir() else "gitlab"
        text = f"Next, gate every change in CI, on GitLab or GitHub: `ragci init init.ci={host}`"
    else:
        return []
    return [Paragraph(text, text_only=True)]


def _has_traffic(project: Project) -> bool:
    path = project.root / project.settings.golden.path
    return path.is_file() and any(origin_of(case) == "production" for case in read_cases(path))


def _unscored(decision: Decision) -> list[Block]:
    asked, known = decision.asked, decision.in_baseline
    blocks = variation_note(decision.variation, decision.unsteady)
    blocks += problem_paragraphs(decision.missing, "Missing", known)
    blocks += problem_paragraphs(decision.counted_as_misses, "Counted as misses", known)
    blocks += problem_paragraphs(
        decision.failed_without_baseline, "Failed, with no baseline score", asked
    )
    if ids := decision.unscored_in_baseline:
        text = f"The baseline has no score for {share(len(ids), known, 'question')}: {some(ids, 5)}"
        blocks.append(Paragraph(text, "warning"))
    return blocks


def _statistics(decision: Decision, metric_words: MetricWords) -> list[Block]:
    comparisons, verdict, title = decision.comparisons, decision.verdict, ""
    if not comparisons:
        return []
    meanings = " ".join(map(metric_words.meaning, dict.fromkeys(c.metric for c in comparisons)))
    if verdict == Verdict.ACCEPTED and not any(c.better + c.worse for c in comparisons):
        # The run is the accepted baseline's over again, and the baselines' table has its means.
        return [Paragraph(meanings, detail=True)]
    blocks: list[Block] = []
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
    return [*blocks, Paragraph(f"{meanings} {_rule(decision)}", detail=True)]


def _rule(decision: Decision) -> str:
    c = decision.comparisons[0]
    text = (
        "The true change is likely within the interval, and p is how often chance alone would "
        "give one as large. "
    )
    if decision.unasked:
        return (
            f"{text}The figures are for the {decision.asked:,} questions that were asked, and a "
            "stop makes their intervals and p-values too hopeful. A loss among the other "
            f"{decision.unasked:,} isn't shown, and this run can't become a baseline."
        )
    text += (
        f"This test blocks a {words.loss(c)} in {c.metric} of {words.span(c, c.min_effect)} or "
        f"more (gate.min_effect), if p is at most {decision.alpha:g} and the interval leaves out 0."
    )
    if (others := sum(c.gated for c in decision.comparisons[1:])) > 0:
        text += f" The p of the other {count(others, 'comparison')} allows for their number."
    return text


def _compared(
    title: str, comparisons: list[Comparison], alpha: float, verdict: Verdict
) -> list[Block]:
    level = f"{100 - 100 * alpha:g}% interval"
    columns = ["metric", "baseline", "now", "change", level, "p", "better", "worse", "same", "of"]
    comparisons = change_words.most_telling(comparisons)
    rows = [_cells(c) for c in comparisons]
    if len(comparisons) > 1 and verdict != Verdict.UNTRUSTWORTHY:
        columns.append("verdict")
        for row, c in zip(rows, comparisons, strict=True):
            row.append(words.standing(c, verdict)[0])
    table = Table(title, columns, rows, tuple(range(1, 10)), short=8, detail=True)
    if verdict == Verdict.UNTRUSTWORTHY:
        # The test didn't decide this result, so its plot would only mislead.
        return [table]
    title = f"{title or 'Change'}, with its {level}"
    return [change_words.intervals(title, comparisons, verdict), table]


def _cells(c: Comparison) -> list[str]:
    return [
        words.label(c),
        number(c.baseline),
        number(c.candidate),
        number(c.delta, signed=True),
        interval(c.ci_low, c.ci_high, signed=True),
        probability(words.p_of(c)),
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
            *([rank_change(c.ranks_before, c.ranks_after)] if has_ranks else []),
            c.cause.label if c.cause else "",
        ]

    columns = ["id", "question", "score" if len(metrics) > 1 else metrics[0]]
    return Table(
        "Questions that got worse",
        [*columns, *(["passage ranks"] if has_ranks else []), "cause"],
        [row(change) for change in changes[: change_words.MOST_ROWS]],
        (2, 3) if has_ranks else (2,),
        short=10,
        aside=not is_regression,
        text_only=True,
        left_out=max(0, len(changes) - change_words.MOST_ROWS),
        detail=True,
    )


def _also_moved(decision: Decision, metric_words: MetricWords) -> list[Block]:
    rows = [
        [
            m.metric,
            number(m.baseline),
            number(m.candidate),
            number(m.candidate - m.baseline, signed=True),
            f"{m.n:,}",
        ]
        for m in decision.other_metrics
        if metric_words.is_shown(m.metric)
        if has_moved(m.metric, m.baseline, m.candidate - m.baseline)
    ]
    columns = ["metric", "baseline", "now", "change", "questions"]
    table = Table("Also moved (not gated)", columns, rows, (1, 2, 3, 4), aside=True, detail=True)
    return [table] if rows else []


def _checks(decision: Decision, pairing: Pairing) -> list[Check]:
    """For JUnit. Where the gate can't vouch for the run, no comparison has passed."""
    checks = []
    for c in decision.comparisons:
        name, message = words.label(c), words.outcome(c, pairing)
        if not c.gated or decision.status == "untrustworthy":
            checks.append(Check(name, "skipped", message))
        else:
            checks.append(Check(name, "failure" if c.blocks else "passed", message))
    return checks + [
        Check(f.kind, "failure" if f.severity == "block" else "error", f.message)
        for f in decision.findings
        if f.is_red and f.kind not in ("drop", "more_declines", "inconclusive")
    ]


def _figures(decision: Decision) -> list[Figure]:
    figures = []
    for c in decision.comparisons:
        labels = {"metric": c.metric} | ({"slice": c.slice} if c.slice else {})
        figures += [Figure("mean", c.candidate, labels), Figure("change", c.delta, labels)]
    figures += [Figure("mean", m.candidate, {"metric": m.metric}) for m in decision.other_metrics]
    figures += [Figure("cause", c.questions, {"cause": c.cause.value}) for c in decision.causes]
    missing = {id_ for problem in decision.missing for id_ in problem.ids}
    return [*figures, Figure("worse", len(decision.worse)), Figure("missing", len(missing))]


def change_blocks(
    change: BaselineChange | None, metric_words: MetricWords, is_detail: bool = False
) -> list[Block]:
    """How a branch's baseline differs from the target's."""
    if change is None:
        return []
    shown, blocks = _shown(change, metric_words), list[Block]()
    if not is_detail and not change.outdated:
        lost = [mean for mean in shown if mean.is_loss]
        gained = [mean for mean in shown if mean.has_moved and not mean.is_loss]
        blocks.append(Paragraph(f"Given up: {_in_words(lost, metric_words)}."))
        blocks.append(Paragraph(f"Gained: {_in_words(gained, metric_words)}."))
    if change.questions:
        text = f"Questions: {fates(change)}."
        if had := [question.before for question in change.questions if question.before is not None]:
            text += f" Their {change.metrics[0].metric} had been {number(fmean(had))}."
        blocks.append(Paragraph(text, detail=is_detail))
    if change.added:
        text = f"The new baseline adds {count(change.added, 'question')}."
        blocks.append(Paragraph(text, detail=is_detail))
    if shown and (not is_detail or any(mean.has_moved for mean in shown)):
        rows = [
            [m.metric, number(m.before), number(m.after), number(m.delta, signed=True), f"{m.n:,}"]
            for m in shown
        ]
        columns = ["metric", "target", "this branch", "change", "shared questions"]
        title = "The baseline's means"
        blocks.append(Table(title, columns, rows, (1, 2, 3, 4), aside=is_detail, detail=True))
    blocks += change_words.settings_table(
        "The baseline's settings", ("target", "this branch"), change.settings
    )
    if change.questions and change.metrics:
        rows = [
            [
                *(q.id, shortened(q.question, _QUESTION_CHARS), FATES.get(q.fate, q.fate)),
                *(number(q.before), number(q.after)),
            ]
            for q in sorted(change.questions, key=lambda question: question.before or 0)
        ]
        columns = ["id", "question", "what", f"{change.metrics[0].metric} before", "now"]
        title = "Questions whose old score no longer counts"
        blocks.append(Table(title, columns, rows, (3, 4), short=20, detail=True))
    return blocks


def change_lines(change: BaselineChange | None, metric_words: MetricWords) -> list[str]:
    """The same for the acceptance file, which holds no question's text."""
    if change is None:
        return ["The target had no baseline."]
    means = _shown(change, metric_words)
    lines = [f"{m.metric}: {number(m.before)} -> {number(m.after)}" for m in means]
    for c in change.settings[: change_words.MOST_ROWS]:
        sides = (shortened(change_words.setting_text(value), 60) for value in (c.before, c.after))
        lines.append(f"{c.key}: {' -> '.join(sides)}")
    for fate in Counter(question.fate for question in change.questions):
        ids = [question.id for question in change.questions if question.fate == fate]
        lines.append(f"{FATES.get(fate, fate)}, {count(len(ids), 'question')}: {some(ids)}")
    return [*lines, *([f"added, {count(change.added, 'question')}"] if change.added else [])]


def _shown(change: BaselineChange, metric_words: MetricWords) -> list[MovedMean]:
    return [
        m
        for m in change.metrics
        if m is change.metrics[0]
        or m.metric in _ALWAYS_SHOWN
        or (metric_words.is_shown(m.metric) and m.has_moved)
        or (metric_words.was_asked_for(m.metric) and m.delta is None)
    ]


def _in_words(means: Sequence[MovedMean], metric_words: MetricWords) -> str:
    """The watched metrics, and then cost and context, before the rest."""
    watched = *metric_words.gated, ANSWER_RATE
    ordered = sorted(means, key=lambda m: (m.metric not in watched, not m.lower_is_better))
    changes = [f"{mean.metric} {number(mean.delta, signed=True)}" for mean in ordered]
    return some(changes, _MOST_NAMED) or "nothing on the questions that both have"
