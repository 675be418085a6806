"""A gate's report: the verdict, why, and the next step. The page adds the statistics."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ragci.engine.dataset import Dataset
from ragci.engine.project import Project
from ragci.gate import changes, words
from ragci.gate.baseline_change import change_blocks, has_moved
from ragci.gate.decision import Decision
from ragci.gate.finding import Finding
from ragci.gate.pairing import STRICTER, Pairing
from ragci.gate.pool import label_table
from ragci.gate.run import run_file
from ragci.gate.setting_changes import settings_table
from ragci.golden.records import origin_of
from ragci.metrics.digests import is_unlabelled
from ragci.model.golden_file import read_cases
from ragci.model.run import Run
from ragci.model.run_file import StoredRun
from ragci.report import view
from ragci.report.metric_words import MetricWords
from ragci.report.questions import QuestionChange
from ragci.report.summary import calibration_notes, problem_paragraphs, variation_note
from ragci.report.view import Block, Check, Commands, Figure, Paragraph, View, table
from ragci.stats.rule import Comparison, Verdict
from ragci.text.wording import count, interval, number, probability, share, shortened, some

_MOST_WORSE = 50
_MOST_INTERVALS = 5
_ENOUGH_QUESTIONS = 100
_QUESTION_CHARS = 110
_ON_THE_PRIMARY = ("level", "improved", "inconclusive")
_ONLY_ON_PAGES = ("reference", "small_set")
_TOLD_BY_COMPARISONS = ("drop", "more_declines", "inconclusive")
_CI_FILES = (".gitlab/ragci.yml", ".github/actions/ragci/action.yml")
_REVERTIBLE = ("adapter.", "corpus.", "llm.", "file ")
_SIDES = ("gate.baseline", "gate.baseline_ref", "gate.against", "gate.run")


def gate_view(
    decision: Decision,
    pairing: Pairing,
    stored: StoredRun,
    rows: list[QuestionChange],
    dataset: Dataset | None,
) -> View:
    """`dataset` saves reading the corpus again, where the baseline's chunks must come from it."""
    reference = pairing.reference
    assert reference is not None and reference.baseline is not None
    project, metric_words = reference.project, pairing.words
    shown, before = pairing, reference.baseline
    side = "Accepted" if decision.acceptance else "Baseline"
    if decision.verdict == Verdict.ACCEPTED and reference.replaced:
        # The run is the accepted one over again. What a reviewer needs to see is what was given up.
        given_up = Pairing(reference.replaced.run, pairing.run, pairing.settings)
        if given_up.columns:
            shown, before, side = given_up, reference.replaced, "Target"
            rows = changes.compare_questions(given_up, stored)
    title, findings = _opening(decision)
    worse = [row for row in rows if row.change == "worse"]
    baseline_change = list(change_blocks(decision.baseline_change, metric_words))

    blocks: list[Block] = []
    if decision.acceptance:
        blocks.append(Paragraph(f"Reason: {decision.acceptance}"))
    blocks += [_paragraph(finding) for finding in findings if _is_news(finding)]
    if decision.acceptance:
        blocks += baseline_change
    if worse and not decision.decay:
        may_lead_with_gains = decision.status == "ok" and decision.verdict != Verdict.ACCEPTED
        lead = "" if shown is pairing else "In what was accepted, "
        blocks += changes.tally(rows, metric_words.gated[0], may_lead_with_gains, lead)
    blocks += _unscored(decision)
    blocks += _worse_table(worse, is_aside=decision.status != "regression")
    blocks += settings_table("Changed since the baseline", decision.changed_settings)
    blocks += [_paragraph(finding) for finding in findings if not _is_news(finding)]
    blocks += label_table(pairing)
    blocks += calibration_notes(pairing.run.info.metrics)
    blocks += _next_steps(decision, project, pairing.run)
    if not decision.acceptance:
        blocks += [replace(block, detail=True) for block in baseline_change]
    blocks += _statistics(decision, metric_words)
    blocks += changes.slice_plot(shown)
    earlier = changes.earlier_traces(project, before, rows, dataset)
    blocks.append(view.Questions(rows, run_file(project, stored.run), earlier, (side, "Now")))
    blocks += _also_moved(decision, metric_words)
    checks = list(_checks(decision, pairing))
    return View(title, _tone(decision), blocks, checks, list(_figures(decision)))


def undecided_view(decision: Decision) -> View:
    title, findings = _opening(decision)
    return View(title, "warning", [*map(_paragraph, findings), *_advice(decision)])


def _opening(decision: Decision) -> tuple[str, list[Finding]]:
    """The title, which tells one finding, and the other findings to show."""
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
        leading = ("accepted", "no_baseline", *_ON_THE_PRIMARY, "reach_only")
        lead = next((f for kind in leading for f in findings if f.kind == kind), lead)
        action = "OK to merge as intended." if decision.acceptance else "OK to merge."
        if any(f.severity == "warn" and f.kind != "unrecorded_gain" for f in findings):
            action = "Not blocked, but look before you merge."
    # The size of the change is left out where it can't be relied on, was accepted, or is unknown.
    is_alone = any(finding.kind == "no_baseline" for finding in findings)
    is_moot = is_alone or verdict in (Verdict.UNTRUSTWORTHY, Verdict.ACCEPTED)
    moot = _ON_THE_PRIMARY if is_moot else ()
    others = [finding for finding in findings if finding != lead and finding.kind not in moot]
    return f"{verdict.upper()}: {action} {lead.message}", others


def _tone(decision: Decision) -> view.Tone:
    worst = decision.findings[0].severity
    if worst == "untrusted":
        return "warning"
    return "plain" if worst == "warn" else words.TONES[decision.verdict]


def _is_news(finding: Finding) -> bool:
    """These follow the title. Other notes wait until the report has said what changed."""
    return finding.severity != "note" or finding.kind in _ON_THE_PRIMARY


def _paragraph(finding: Finding) -> Paragraph:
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


def _next_steps(decision: Decision, project: Project, run: Run) -> list[Block]:
    if decision.status == "ok":
        return _advice(decision) or next_step(project, run)
    if decision.status != "regression" or not decision.worse:
        return _advice(decision)
    worst = decision.worse[0]
    hint = (
        f"`{project.suggest('diff', repeat=_SIDES)}` shows what came back for each, such as "
        f"{worst.id}: “{shortened(worst.question, _QUESTION_CHARS)}”"
    )
    if sum(change.key.startswith(_REVERTIBLE) for change in decision.changed_settings) > 1:
        hint += " `ragci blame` finds which change did it."
    return [Paragraph(hint, text_only=True), *_advice(decision)]


def next_step(project: Project, run: Run) -> list[Block]:
    """The one thing that would make the gate stronger: a sheet, then traffic, then CI."""
    labelled = sum(not is_unlabelled(result) for result in run.results) + run.info.unasked
    gate, root = project.settings.gate, project.root
    ci_files = (top / name for top in (root.folder, *root.folder.parents) for name in _CI_FILES)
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
    elif gate.baseline_ref or gate.against or any(file.exists() for file in ci_files):
        return []
    else:
        host = "github" if (root.repository / ".github").is_dir() else "gitlab"
        text = f"Next, gate every change in CI, on GitLab or GitHub: `ragci init init.ci={host}`"
    return [Paragraph(text, text_only=True)]


def _has_traffic(project: Project) -> bool:
    path = project.root / project.settings.golden.path
    return path.is_file() and any(origin_of(case) == "production" for case in read_cases(path))


def _unscored(decision: Decision) -> Iterator[Block]:
    known, new = decision.in_baseline, decision.failed_without_baseline
    yield from variation_note(decision.variation)
    yield from problem_paragraphs(decision.missing, "Missing", known)
    yield from problem_paragraphs(decision.counted_as_misses, "Counted as misses", known)
    yield from problem_paragraphs(new, "Failed, with no baseline score", decision.asked)
    if ids := decision.unscored_in_baseline:
        text = f"The baseline has no score for {share(len(ids), known, 'question')}: {some(ids, 5)}"
        yield Paragraph(text, "warning")


def _worse_table(worse: Sequence[QuestionChange], is_aside: bool) -> list[Block]:
    columns = ["id", "question", "score", "metric", "passage ranks", "cause"]
    rows = [
        (q.id, q.heading, q.scores, q.metric, q.ranks, q.cause.label if q.cause else "")
        for q in worse[:_MOST_WORSE]
    ]
    return table(
        "Questions that got worse",
        columns,
        rows,
        short=10,
        left_out=len(worse) - len(rows),
        aside=is_aside,
        text_only=True,
        detail=True,
    )


def _also_moved(decision: Decision, metric_words: MetricWords) -> list[Block]:
    rows = [
        (m.metric, m.baseline, m.candidate, number(m.candidate - m.baseline, signed=True), m.n)
        for m in decision.other_metrics
        if metric_words.is_shown(m.metric)
        if has_moved(m.metric, m.baseline, m.candidate - m.baseline)
    ]
    columns = ["metric", "baseline", "now", "change", "questions"]
    return table("Also moved (not gated)", columns, rows, aside=True, detail=True)


def _statistics(decision: Decision, metric_words: MetricWords) -> Iterator[Block]:
    comparisons, verdict, alpha = decision.comparisons, decision.verdict, decision.alpha
    if decay := decision.decay:
        yield from compared("Since the origin", decay.comparisons, alpha / STRICTER, verdict)
    text = " ".join(map(metric_words.meaning, dict.fromkeys(c.metric for c in comparisons)))
    # An accepted run is usually its baseline's over again, and the baselines' table has its means.
    if comparisons and (verdict != Verdict.ACCEPTED or any(c.same < c.n for c in comparisons)):
        title = "Against the accepted baseline" if decision.acceptance else "This change"
        if verdict == Verdict.UNTRUSTWORTHY:
            title = "The scores that exist, which settle nothing"
        yield from compared(title, comparisons, alpha, verdict)
        text += f" {_rule(comparisons, alpha)}"
    if decision.unasked:
        text += (
            f" The figures are for the {decision.asked:,} questions that were asked, and a stop "
            "makes their intervals and p-values too hopeful. A loss among the other "
            f"{decision.unasked:,} isn't shown, and this run can't become a baseline."
        )
    if text:
        yield Paragraph(text, detail=True)


def _rule(comparisons: Sequence[Comparison], alpha: float) -> str:
    c = comparisons[0]
    text = (
        "The true change is likely within the interval, and p is how often chance alone would "
        f"give one as large. This test blocks a {words.loss(c)} in {c.metric} of "
        f"{words.span(c, c.min_effect)} or more (gate.min_effect), if p is at most {alpha:g} "
        "and the interval leaves out 0."
    )
    if others := sum(other.gated for other in comparisons[1:]):
        text += f" The p of the other {count(others, 'comparison')} allows for their number."
    return text


def compared(
    title: str, comparisons: Sequence[Comparison], alpha: float, verdict: Verdict
) -> Iterator[Block]:
    """Their plot and their table. `verdict` is that on the result as a whole."""
    level = f"{100 - 100 * alpha:g}% interval"
    # Where the test didn't decide the result, its plot would only mislead.
    if verdict != Verdict.UNTRUSTWORTHY:
        yield intervals(f"{title}, with its {level}", comparisons, verdict)
    columns = ["metric", "baseline", "now", "change", level, "p", "better", "worse", "same", "of"]
    rows = [
        (
            words.label(c),
            c.baseline,
            c.candidate,
            number(c.delta, signed=True),
            interval(c.ci_low, c.ci_high, signed=True),
            probability(words.p_of(c)),
            c.better,
            c.worse,
            c.same,
            c.n,
            words.standing(c, verdict)[0] if len(comparisons) > 1 else "",
        )
        for c in sorted(comparisons, key=_most_telling)
    ]
    yield from table(title, [*columns, "verdict"], rows, short=8, detail=True)


def intervals(
    title: str, comparisons: Sequence[Comparison], whole: Verdict | None = None
) -> view.Changes:
    """`whole` is the verdict on the result as a whole."""
    slices = sum(bool(c.slice) for c in comparisons)
    if slices > _MOST_INTERVALS:
        title += f": the worst {_MOST_INTERVALS} of {slices:,} slices"
    most = len(comparisons) - slices + _MOST_INTERVALS
    rows = []
    for c in sorted(comparisons, key=_most_telling)[:most]:
        remark, tone = words.standing(c, whole)
        harm, unit = (c.min_effect, c.metric) if c.lower_is_better else (-c.min_effect, "")
        name, ends = words.label(c), (c.ci_low, c.ci_high)
        rows.append(view.Change(name, c.baseline, c.candidate, tone, remark, ends, harm, unit))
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
    for finding in decision.findings:
        if finding.is_red and finding.kind not in _TOLD_BY_COMPARISONS:
            blocks = finding.severity == "block"
            yield Check(finding.kind, "failure" if blocks else "error", finding.message)


def _figures(decision: Decision) -> Iterator[Figure]:
    for c in decision.comparisons:
        labels = {"metric": c.metric} | ({"slice": c.slice} if c.slice else {})
        yield Figure("mean", c.candidate, labels)
        yield Figure("change", c.delta, labels)
    yield from (Figure("mean", m.candidate, {"metric": m.metric}) for m in decision.other_metrics)
    yield from (Figure("cause", c.questions, {"cause": c.cause.value}) for c in decision.causes)
    yield Figure("worse", len(decision.worse))
    yield Figure("missing", len({id_ for problem in decision.missing for id_ in problem.ids}))
