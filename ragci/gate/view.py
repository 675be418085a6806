"""A gate's report: the verdict, why, and the next step. The page adds the statistics."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import msgspec

from ragci.engine.dataset import Dataset
from ragci.engine.project import Project
from ragci.gate import words
from ragci.gate.baseline_change import FATES, fates
from ragci.gate.changes import compare_questions, earlier_traces, slice_plot, tally
from ragci.gate.finding import Finding
from ragci.gate.pairing import STRICTER, Pairing
from ragci.gate.pool import label_table
from ragci.gate.records import BaselineChange, Decision, MovedMean, SettingChange, has_moved
from ragci.gate.run import run_file
from ragci.golden.records import origin_of
from ragci.metrics.answers import ANSWER_RATE
from ragci.metrics.digests import is_unlabelled
from ragci.model.golden_file import read_cases
from ragci.model.run import Run
from ragci.model.run_file import StoredRun
from ragci.report import view
from ragci.report.metric_words import MetricWords
from ragci.report.questions import QuestionChange
from ragci.report.summary import calibration_notes, problem_paragraphs, variation_note
from ragci.report.view import Block, Check, Commands, Figure, Paragraph, Table, View
from ragci.stats.rule import Comparison, Verdict
from ragci.text.wording import count, interval, number, probability, share, shortened, some

_MOST_ROWS, _MOST_INTERVALS, _ENOUGH_QUESTIONS = 50, 5, 100
_ALWAYS_SHOWN = ("context_chars", "cost_usd")
_ON_THE_PRIMARY = ("level", "improved", "inconclusive")
_ONLY_ON_PAGES = ("reference", "small_set")
_CI_FILES = (".gitlab/ragci.yml", ".github/actions/ragci/action.yml")


def gate_view(
    decision: Decision,
    pairing: Pairing,
    stored: StoredRun,
    rows: list[QuestionChange],
    dataset: Dataset | None,
) -> View:
    """`dataset` saves reading the corpus again, where the baseline's chunks must come from it."""
    reference, metric_words, shown = pairing.reference, pairing.words, pairing
    assert reference is not None and reference.baseline is not None
    before, side = reference.baseline, "Accepted" if decision.acceptance else "Baseline"
    if decision.verdict == Verdict.ACCEPTED and reference.replaced:
        # The run is the accepted one over again. What a reviewer needs to see is what was given up.
        given_up = Pairing(reference.replaced.run, pairing.run, pairing.settings)
        if given_up.columns:
            shown, before, side = given_up, reference.replaced, "Target"
            rows = compare_questions(given_up, stored)
    title, news, notes = _opening(decision)
    worse = [row for row in rows if row.change == "worse"]
    blocks: list[Block] = news
    if decision.acceptance is not None:
        blocks.insert(0, Paragraph(f"Reason: {decision.acceptance}"))
        blocks += change_blocks(decision.baseline_change, metric_words)
    if worse and not decision.decay:
        blocks += tally(
            rows, metric_words.gated[0], decision.status != "ok" or shown is not pairing
        )
    blocks += _unscored(decision)
    blocks += _worse_table(worse, decision.status == "regression")
    blocks += settings_table("Changed since the baseline", decision.changed_settings)
    blocks += [*notes, *label_table(pairing), *calibration_notes(pairing.run.info.metrics)]
    steps = [*_ways_to_look(decision, pairing), *_advice(decision)]
    blocks += steps or (
        next_step(reference.project, pairing.run) if decision.status == "ok" else []
    )
    if decision.acceptance is None:
        changed = change_blocks(decision.baseline_change, metric_words, is_accepted=False)
        blocks += [msgspec.structs.replace(block, detail=True) for block in changed]
    blocks += [*_statistics(decision, metric_words), *slice_plot(shown)]
    earlier = earlier_traces(reference.project, before, rows, dataset)
    blocks.append(
        view.Questions(rows, run_file(reference.project, stored.run), earlier, (side, "Now"))
    )
    moved = [
        MovedMean(m.metric, m.baseline, m.candidate, m.candidate - m.baseline, m.n, False)
        for m in decision.other_metrics
        if metric_words.is_shown(m.metric)
        if has_moved(m.metric, m.baseline, m.candidate - m.baseline)
    ]
    blocks += _means_table("Also moved (not gated)", ("baseline", "now"), moved, aside=True)
    tones: dict[str, view.Tone] = {"untrusted": "warning", "warn": "plain"}
    tone = tones.get(decision.findings[0].severity, words.TONES[decision.verdict])
    return View(title, tone, blocks, [*_checks(decision, pairing)], [*_figures(decision)])


def undecided_view(decision: Decision) -> View:
    title, news, notes = _opening(decision)
    return View(title, "warning", [*news, *notes, *_advice(decision)])


def _opening(decision: Decision) -> tuple[str, list[Block], list[Block]]:
    """The title, which tells one finding; the others that matter; and the mere notes."""
    verdict, findings, lead = decision.verdict, decision.findings, decision.findings[0]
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
        action = "OK to merge as intended." if decision.acceptance else "OK to merge."
        if any(f.severity == "warn" and f.kind != "unrecorded_gain" for f in findings):
            action = "Not blocked, but look before you merge."
    # The size of the change is left out where it can't be relied on, or was accepted.
    moot = _ON_THE_PRIMARY if verdict in (Verdict.UNTRUSTWORTHY, Verdict.ACCEPTED) else ()
    rest = [finding for finding in findings if finding != lead and finding.kind not in moot]
    notes = [f for f in rest if f.severity == "note" and f.kind not in _ON_THE_PRIMARY]
    news = [_paragraph(finding) for finding in rest if finding not in notes]
    return f"{verdict.upper()}: {action} {lead.message}", news, [*map(_paragraph, notes)]


def _paragraph(finding: Finding) -> Block:
    if finding.severity == "note":
        return Paragraph(finding.message, detail=finding.kind in _ONLY_ON_PAGES)
    return Paragraph(finding.message, "bad" if finding.severity == "block" else "warning")


def _advice(decision: Decision) -> list[Block]:
    """For the findings that decide the exit code: each way to green, and then accepting."""
    deciding = [f for f in decision.findings if f.is_red] or decision.findings
    blocks: list[Block] = []
    for advice, command in dict.fromkeys((f.advice, f.command) for f in deciding):
        if Commands([command]) not in blocks:
            blocks += [Paragraph(advice)] if advice else []
            blocks += [Commands([command])] if command else []
    if decision.can_accept:
        text = "If this change is intended, accept it and commit .ragci/:"
        blocks += [Paragraph(text), Commands(decision.next_steps[-1:])]
    return blocks


def _ways_to_look(decision: Decision, pairing: Pairing) -> Iterator[Block]:
    if decision.worse and decision.status == "regression" and (reference := pairing.reference):
        key, worst = "against" if reference.runs_both else "baseline_ref", decision.worse[0]
        target = [f"gate.{key}={reference.target.ref}"] if reference.target else []
        diff = reference.project.suggest("diff", *target, repeat=("gate.baseline", "gate.run"))
        hint = f"`{diff}` shows what came back for each, such as {worst.id}: "
        hint += f"“{shortened(worst.question, 110)}”"
        keys = [change.key for change in decision.changed_settings]
        if sum(key.startswith(("adapter.", "corpus.", "llm.", "file ")) for key in keys) > 1:
            hint += " `ragci blame` finds which change did it."
        yield Paragraph(hint, text_only=True)


def next_step(project: Project, run: Run) -> list[Block]:
    """The one thing that would make the gate stronger: a sheet, then traffic, then CI."""
    labelled = sum(not is_unlabelled(result) for result in run.results) + run.info.unasked
    gate, root, golden = project.settings.gate, project.root, project.settings.golden.path
    origins = (
        (origin_of(case) for case in read_cases(root / golden)) if (root / golden).is_file() else ()
    )
    ci_files = (top / name for top in (root.folder, *root.folder.parents) for name in _CI_FILES)
    if not labelled:
        text = (
            "Next, to test quality, put questions and their answers into a sheet, and ragci "
            "proposes their passages: "
            "`ragci golden import golden.source=questions.csv golden.propose=true`"
        )
    elif labelled < _ENOUGH_QUESTIONS and "production" not in origins:
        text = (
            f"Next, since {count(labelled, 'question')} can show only a large drop, add some from "
            "a log of real ones: `ragci golden import golden.source=questions.log`"
        )
    elif gate.baseline_ref or gate.against or any(file.exists() for file in ci_files):
        return []
    else:
        host = "github" if (root.repository / ".github").is_dir() else "gitlab"
        text = f"Next, gate every change in CI, on GitLab or GitHub: `ragci init init.ci={host}`"
    return [Paragraph(text, text_only=True)]


def _unscored(decision: Decision) -> Iterator[Block]:
    known, new = decision.in_baseline, decision.failed_without_baseline
    yield from variation_note(decision.variation)
    yield from problem_paragraphs(decision.missing, "Missing", known)
    yield from problem_paragraphs(decision.counted_as_misses, "Counted as misses", known)
    yield from problem_paragraphs(new, "Failed, with no baseline score", decision.asked)
    if ids := decision.unscored_in_baseline:
        text = f"The baseline has no score for {share(len(ids), known, 'question')}: {some(ids, 5)}"
        yield Paragraph(text, "warning")


def _worse_table(worse: Sequence[QuestionChange], is_regression: bool) -> list[Block]:
    rows = [
        [q.id, q.heading, q.scores, q.metric, q.ranks, q.cause.label if q.cause else ""]
        for q in worse[:_MOST_ROWS]
    ]
    columns = ["id", "question", "score", "metric", "passage ranks", "cause"]
    title, rest = "Questions that got worse", len(worse) - len(rows)
    table = Table(
        title, columns, rows, (2, 4), 10, rest, not is_regression, text_only=True, detail=True
    )
    return [table] if rows else []


def settings_table(
    title: str, changes: Sequence[SettingChange], sides: tuple[str, str] = ("baseline", "now")
) -> list[Block]:
    rows = [[c.key, setting_text(c.before), setting_text(c.after)] for c in changes]
    return [Table(title, ["setting", *sides], rows)] if rows else []


def setting_text(value: object, most: int = 400) -> str:
    return shortened(value if isinstance(value, str) else msgspec.json.encode(value).decode(), most)


def _means_table(
    title: str, sides: tuple[str, str], means: Sequence[MovedMean], aside: bool
) -> list[Block]:
    rows = [
        [m.metric, number(m.before), number(m.after), number(m.delta, signed=True), f"{m.n:,}"]
        for m in means
    ]
    columns = ["metric", *sides, "change", "shared questions"]
    return [Table(title, columns, rows, (1, 2, 3, 4), aside=aside, detail=True)] if rows else []


def _statistics(decision: Decision, metric_words: MetricWords) -> Iterator[Block]:
    comparisons, verdict, title = decision.comparisons, decision.verdict, ""
    if not comparisons:
        return
    text = " ".join(map(metric_words.meaning, dict.fromkeys(c.metric for c in comparisons)))
    if verdict == Verdict.ACCEPTED and not any(c.better + c.worse for c in comparisons):
        # The run is the accepted baseline's over again, and the baselines' table has its means.
        yield Paragraph(text, detail=True)
        return
    if decision.decay:
        since = decision.decay.comparisons
        yield from compared("Since the origin", since, decision.alpha / STRICTER, verdict)
        title = "This change alone"
    elif verdict == Verdict.UNTRUSTWORTHY:
        title = "The scores that exist, which settle nothing"
    elif decision.baseline_change:
        title = f"This run against the {'accepted baseline' if decision.acceptance else 'target'}"
    yield from compared(title, comparisons, decision.alpha, verdict)
    c = comparisons[0]
    text += (
        " The true change is likely within the interval, and p is how often chance alone would "
        "give one as large. "
    )
    if decision.unasked:
        text += (
            f"The figures are for the {decision.asked:,} questions that were asked, and a stop "
            "makes their intervals and p-values too hopeful. A loss among the other "
            f"{decision.unasked:,} isn't shown, and this run can't become a baseline."
        )
    else:
        text += (
            f"This test blocks a {words.loss(c)} in {c.metric} of {words.span(c, c.min_effect)} or "
            f"more (gate.min_effect), if p is at most {decision.alpha:g} and the interval leaves "
            "out 0. The p of any other comparison allows for their number."
        )
    yield Paragraph(text, detail=True)


def compared(
    title: str, comparisons: Sequence[Comparison], alpha: float, verdict: Verdict
) -> Iterator[Block]:
    """Their plot and their table. `verdict` is that on the result as a whole."""
    level = f"{100 - 100 * alpha:g}% interval"
    columns = ["metric", "baseline", "now", "change", level, "p", "better", "worse", "same", "of"]
    # Where the test didn't decide the result, its plot and its labels would only mislead.
    if verdict != Verdict.UNTRUSTWORTHY:
        yield intervals(f"{title or 'Change'}, with its {level}", comparisons, verdict)
        columns += ["verdict"] if len(comparisons) > 1 else []
    rows = [
        [
            *(words.label(c), number(c.baseline), number(c.candidate), number(c.delta, True)),
            *(interval(c.ci_low, c.ci_high, signed=True), probability(words.p_of(c))),
            *(f"{amount:,}" for amount in (c.better, c.worse, c.same, c.n)),
            words.standing(c, verdict)[0],
        ][: len(columns)]
        for c in sorted(comparisons, key=_most_telling)
    ]
    yield Table(title, columns, rows, tuple(range(1, 10)), short=8, detail=True)


def intervals(
    title: str, comparisons: Sequence[Comparison], whole: Verdict | None = None
) -> view.Changes:
    """`whole` is the verdict on the result as a whole."""
    slices, rows = sum(bool(c.slice) for c in comparisons), []
    if slices > _MOST_INTERVALS:
        title += f": the worst {_MOST_INTERVALS} of {slices:,} slices"
    for c in sorted(comparisons, key=_most_telling)[: len(comparisons) - slices + _MOST_INTERVALS]:
        (remark, tone), ends = words.standing(c, whole), (c.ci_low, c.ci_high)
        harm, unit = (c.min_effect, c.metric) if c.lower_is_better else (-c.min_effect, "")
        rows.append(
            view.Change(words.label(c), c.baseline, c.candidate, tone, remark, ends, harm, unit)
        )
    return view.Changes(title, rows)


def _most_telling(c: Comparison) -> tuple[float, ...]:
    """The whole set first, then the slices that block, and then the most harmed."""
    return (c.verdict != Verdict.REGRESSION, c.gain) if c.slice else ()


def _checks(decision: Decision, pairing: Pairing) -> Iterator[Check]:
    """For JUnit. Where the gate can't vouch for the run, no comparison has passed."""
    for c in decision.comparisons:
        name, message = words.label(c), words.outcome(c, pairing)
        if not c.gated or decision.status == "untrustworthy":
            yield Check(name, "skipped", message)
        else:
            yield Check(name, "failure" if c.blocks else "passed", message)
    for f in decision.findings:
        if f.is_red and f.kind not in ("drop", "more_declines", "inconclusive"):
            yield Check(f.kind, "failure" if f.severity == "block" else "error", f.message)


def _figures(decision: Decision) -> Iterator[Figure]:
    for c in decision.comparisons:
        labels = {"metric": c.metric} | ({"slice": c.slice} if c.slice else {})
        yield from (Figure("mean", c.candidate, labels), Figure("change", c.delta, labels))
    yield from (Figure("mean", m.candidate, {"metric": m.metric}) for m in decision.other_metrics)
    yield from (Figure("cause", c.questions, {"cause": c.cause.value}) for c in decision.causes)
    yield Figure("worse", len(decision.worse))
    yield Figure("missing", len({id_ for problem in decision.missing for id_ in problem.ids}))


def change_blocks(
    change: BaselineChange | None, metric_words: MetricWords, is_accepted: bool = True
) -> Iterator[Block]:
    """How a branch's baseline differs from the target's."""
    if change is None:
        return
    means, sides = _shown_means(change, metric_words), ("target", "this branch")
    watched = *metric_words.gated, ANSWER_RATE
    moved = [mean for mean in means if mean.has_moved]
    moved.sort(key=lambda mean: (mean.metric not in watched, not mean.lower_is_better))
    for lead, is_loss in (("Given up", True), ("Gained", False)):
        parts = [
            f"{m.metric} {number(m.delta, signed=True)}" for m in moved if m.is_loss == is_loss
        ]
        if is_accepted and not change.outdated:
            yield Paragraph(
                f"{lead}: {some(parts, 3) or 'nothing on the questions that both have'}."
            )
    if change.questions:
        had = [question.before for question in change.questions if question.before is not None]
        score = f" Their {change.metrics[0].metric} had been {number(fmean(had))}." if had else ""
        yield Paragraph(f"Questions: {fates(change)}.{score}")
    if change.added:
        yield Paragraph(f"The new baseline adds {count(change.added, 'question')}.")
    if is_accepted or moved:
        yield from _means_table("The baseline's means", sides, means, aside=not is_accepted)
    yield from settings_table("The baseline's settings", change.settings, sides)
    rows = [
        [
            q.id,
            shortened(q.question, 110),
            FATES.get(q.fate, q.fate),
            *map(number, (q.before, q.after)),
        ]
        for q in sorted(change.questions, key=lambda question: question.before or 0)
    ]
    if rows and change.metrics:
        columns = ["id", "question", "what", f"{change.metrics[0].metric} before", "now"]
        title = "Questions whose old score no longer counts"
        yield Table(title, columns, rows, (3, 4), short=20, detail=True)


def change_lines(change: BaselineChange | None, metric_words: MetricWords) -> list[str]:
    """The same for the acceptance file, which holds no question's text."""
    if change is None:
        return ["The target had no baseline."]
    means = _shown_means(change, metric_words)
    lines = [f"{m.metric}: {number(m.before)} -> {number(m.after)}" for m in means]
    for c in change.settings[:_MOST_ROWS]:
        lines.append(f"{c.key}: {setting_text(c.before, 60)} -> {setting_text(c.after, 60)}")
    for fate in dict.fromkeys(question.fate for question in change.questions):
        ids = [question.id for question in change.questions if question.fate == fate]
        lines.append(f"{FATES.get(fate, fate)}, {count(len(ids), 'question')}: {some(ids)}")
    return [*lines, *([f"added, {count(change.added, 'question')}"] if change.added else [])]


def _shown_means(change: BaselineChange, metric_words: MetricWords) -> list[MovedMean]:
    return [
        m
        for m in change.metrics
        if m.metric in (change.metrics[0].metric, *_ALWAYS_SHOWN)
        or (metric_words.is_shown(m.metric) and m.has_moved)
        or (metric_words.was_asked_for(m.metric) and m.delta is None)
    ]
