"""Moving the bar, in words: acceptances, changed baselines and slow decay."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from ragci.config.settings import Role, role_of
from ragci.gate import words as verdicts
from ragci.gate.change_words import MOST_ROWS, setting_text, settings_table
from ragci.gate.decide import is_past
from ragci.gate.recording import Accepted
from ragci.gate.records import BaselineChange, Decision, MovedMean
from ragci.gate.words import Opening
from ragci.metrics.answers import ANSWER_RATE
from ragci.report.metric_words import MetricWords
from ragci.report.summary import problem_paragraphs, run_findings
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.stats.rule import Verdict
from ragci.text.wording import count, movement, number, sentence, share, shortened, some

_FATES = {
    "pipeline": "pipeline failed",
    "stale": "passage is gone",
    "judge": "judge gave no score",
    "scorer": "metric failed",
}
_ALWAYS_SHOWN = ("context_chars", "cost_usd")
_MOST_NAMED = 3
_REPLACED = "the metrics were replaced"


def with_bar(found: Opening, decision: Decision, words: MetricWords) -> tuple[Opening, list[Block]]:
    """The opening, given what the branch does to the bar, and the blocks that then come first."""
    change, is_open = decision.baseline_change, found.tone in ("good", "plain")
    lead: list[Block] = []
    if decision.acceptance is not None:
        lead = [Paragraph(f"Reason: {decision.acceptance}"), *_change_blocks(change, words)]
        if decision.verdict == Verdict.ACCEPTED:
            findings = [*_findings(change, words), "this run is within what was accepted"]
            action = "OK to merge as intended" if found.tone == "good" else found.action
            found = found._replace(action=action, findings=findings)
        else:
            text = "This run is compared with the baseline that the branch accepted."
            lead[0] = Paragraph(f"{text} The reason for that: {decision.acceptance}")
        if decision.verdict == Verdict.REGRESSION:
            found = found._replace(action="don't merge, as this is beyond what was accepted")
    elif change:
        moved = _headline(change, words)
        means = f"{moved[0]} {movement(*moved[1:])}" if moved else _REPLACED
        text = f"This branch changes the baseline with no acceptance that applies: {means}."
        if change.new_origin:
            text += " It also resets the origin that slow decay is measured from."
        if rules := _rules(change):
            text += f" It changes {some(rules)} for later merges."
        is_lower = bool(_watched_losses(change, words))
        lead = [Paragraph(text, "warning" if is_lower or rules or change.questions else "plain")]
        if is_open and is_lower:
            own = " ".join(map(sentence, found.findings))
            lead.append(
                Paragraph(f"This run, against the target's baseline: {own[0].lower()}{own[1:]}")
            )
            first, *rest = _findings(change, words)
            found = found.but("the branch lowers the baseline")
            found = found._replace(findings=[f"in the new one, {first}", *rest])
        elif is_open and rules:
            found = found.but("the branch changes the gate's rule")
        lead += _change_blocks(change, words, brief=True)
    if decision.acceptance_refused:
        text = f"This branch's acceptance doesn't apply. {decision.acceptance_refused}"
        lead.insert(min(1, len(lead)), Paragraph(text, "warning"))
    if decay := decision.decay:
        c, origin = decay.comparisons[0], decay.origin
        findings = [f"{verdicts.size(c, words)} at the origin", verdicts.not_chance(c)]
        found = Opening("don't merge, as small drops have added up", findings, [], "bad")
        commit = f" on {origin.commit[:8]}" if origin.commit else ""
        text = (
            f"The origin is the baseline of {origin.created_at[:10]}{commit}. Since then, "
            f"{share(c.worse, c.n, 'question')} got worse and {c.better:,} better. This change "
            "alone would not block, but it adds to that. `ragci history` shows each step."
        )
        lead.append(Paragraph(text))
    return found, lead


def accept_view(accepted: Accepted, target: str | None, words: MetricWords) -> View:
    change = accepted.baseline_change
    blocks: list[Block] = [Paragraph(f"Reason: {accepted.reason}"), *_change_blocks(change, words)]
    blocks += problem_paragraphs(accepted.problems, total=accepted.questions)
    blocks += [Paragraph(f"Warning: {warning}", "warning") for warning in accepted.warnings]
    if target:
        text = f"This holds against the baseline on {target}."
        blocks.append(Paragraph(f"{text} For another target branch, set gate.baseline_ref."))
    files = ", ".join(accepted.files)
    blocks.append(Paragraph(f"Commit {files} and .ragci/.gitignore with the change.", "good"))
    findings = _findings(change, words) if change else [run_findings(accepted, words)]
    found = " ".join(map(sentence, findings))
    return View(f"Accepted: this run is the new baseline. {found}", "good", blocks)


def change_lines(change: BaselineChange | None, words: MetricWords) -> list[str]:
    """For the acceptance file, which holds no question's text."""
    if change is None:
        return ["The target had no baseline."]
    lines = [f"{m.metric}: {number(m.before)} -> {number(m.after)}" for m in _shown(change, words)]
    lines += [
        f"{c.key}: {' -> '.join(shortened(setting_text(v), 60) for v in (c.before, c.after))}"
        for c in change.settings[:MOST_ROWS]
    ]
    for fate in Counter(question.fate for question in change.questions):
        ids = [question.id for question in change.questions if question.fate == fate]
        lines.append(f"{_FATES.get(fate, fate)}, {count(len(ids), 'question')}: {some(ids)}")
    return [*lines, *([f"added, {count(change.added, 'question')}"] if change.added else [])]


def _watched_losses(change: BaselineChange, words: MetricWords) -> list[MovedMean]:
    """What was given up on either side's gated metrics, or by declining more."""
    watched = *(mean.metric for mean in change.metrics[:1]), *words.gated, ANSWER_RATE
    return [mean for mean in _given_up(change) if mean.metric in watched]


def _headline(change: BaselineChange, words: MetricWords) -> tuple[str, float, float] | None:
    """The name and both means of the first watched loss, or else of the primary."""
    for mean in (*_watched_losses(change, words), *change.metrics[:2]):
        if mean.before is not None and mean.after is not None:
            return mean.metric, mean.before, mean.after
    return None


def _findings(change: BaselineChange | None, words: MetricWords) -> list[str]:
    if change is None:
        return ["the target had nothing to compare with"]
    moved = _headline(change, words)
    findings = [words.change(*moved) if moved else _REPLACED]
    if change.questions:
        findings.append(f"the questions changed: {_fates(change)}")
    if rules := _rules(change):
        findings.append(f"it changes {some(rules, _MOST_NAMED)} for later merges")
    return findings


def _rules(change: BaselineChange) -> list[str]:
    return [c.key for c in change.settings if role_of(c.key) in (Role.RULE, Role.STRICT)]


def _fates(change: BaselineChange) -> str:
    fates = Counter(_FATES.get(question.fate, question.fate) for question in change.questions)
    counts = ", ".join(f"{n:,} {fate}" for fate, n in fates.items())
    return f"{counts}, of the target's {change.questions_before:,}"


def _change_blocks(
    change: BaselineChange | None, words: MetricWords, brief: bool = False
) -> list[Block]:
    if change is None:
        return []
    blocks: list[Block] = []
    shown = _shown(change, words)
    if not brief:
        lost = [mean for mean in shown if mean in _given_up(change)]
        gained = [mean for mean in shown if _is_moved(mean) and mean not in lost]
        blocks.append(Paragraph(f"Given up: {_in_words(lost, words)}."))
        blocks.append(Paragraph(f"Gained: {_in_words(gained, words)}."))
    if change.questions:
        text = f"Questions: {_fates(change)}."
        if had := [question.before for question in change.questions if question.before is not None]:
            text += f" Their {change.metrics[0].metric} had been {number(fmean(had))}."
        blocks.append(Paragraph(text))
    rows = [
        [m.metric, number(m.before), number(m.after), number(m.delta, signed=True), f"{m.n:,}"]
        for m in shown
    ]
    columns = ["metric", "target", "this branch", "change", "shared questions"]
    if not brief or any(map(_is_moved, shown)):
        blocks.append(Table("The baseline's means", columns, rows, (1, 2, 3, 4), aside=brief))
    blocks += settings_table("The baseline's settings", ("target", "this branch"), change.settings)
    if questions := sorted(change.questions, key=lambda question: question.before or 0):
        rows = [
            [
                *(q.id, shortened(q.question, 110), _FATES.get(q.fate, q.fate)),
                *(number(q.before), number(q.after)),
            ]
            for q in questions
        ]
        columns = ["id", "question", "what", f"{change.metrics[0].metric} before", "now"]
        title = "Questions whose old score no longer counts"
        blocks.append(Table(title, columns, rows, (3, 4), short=20))
    if change.added:
        blocks.append(Paragraph(f"The new baseline adds {count(change.added, 'question')}."))
    return blocks


def _is_moved(mean: MovedMean) -> bool:
    if mean.metric == "latency_ms":
        # It differs on every run, and the two were seldom timed on one machine.
        return abs(mean.delta or 0) >= max(5, 0.2 * (mean.before or 0))
    return mean.delta is not None and number(abs(mean.delta)) != number(0)


def _given_up(change: BaselineChange) -> list[MovedMean]:
    return [m for m in change.metrics if _is_moved(m) and ((m.delta or 0) > 0) == m.lower_is_better]


def _shown(change: BaselineChange, words: MetricWords) -> list[MovedMean]:
    return [
        m
        for m in change.metrics
        if m is change.metrics[0]
        or m.metric in _ALWAYS_SHOWN
        or (words.is_shown(m.metric) and _is_moved(m))
        or (words.was_asked_for(m.metric) and m.delta is None)
    ]


def _in_words(means: Sequence[MovedMean], words: MetricWords) -> str:
    """The watched metrics, and then cost and context, before the rest."""
    watched = *words.gated, ANSWER_RATE
    ordered = sorted(means, key=lambda m: (m.metric not in watched, not m.lower_is_better))
    changes = [f"{mean.metric} {number(mean.delta, signed=True)}" for mean in ordered]
    return some(changes, _MOST_NAMED) or "nothing on the questions that both have"


def advice(decision: Decision, words: MetricWords) -> list[Block]:
    """The last of the next steps, where it moves the bar."""
    if decision.can_accept:
        floor, primary = words.floor, decision.comparisons[:1]
        under = floor is not None and any(is_past(c, floor) for c in primary)
        first = "change gate.floor in ragci.yaml, " * under
        text = (
            f"If this change is intended, {first}accept it and commit .ragci/. The manual accept "
            "job in CI does the same."
        )
    elif decision.next_steps and decision.verdict != Verdict.UNTRUSTWORTHY:
        text = (
            "The pipeline is clearly better than the baseline. Record it and commit that, or the "
            "gain can be lost again unseen."
        )
    else:
        return []
    return [Paragraph(text), Commands(decision.next_steps[-1:])]
