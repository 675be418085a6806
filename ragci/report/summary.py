"""What several commands say of a run: its mean, its failures, its variation and its judges."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ragci.model.case import Case
from ragci.model.run import Metric, Problem, Summary, Variation
from ragci.model.trace import Item
from ragci.report.metric_words import MetricWords
from ragci.report.questions import QuestionChange
from ragci.report.view import Block, Paragraph, Tally
from ragci.text.wording import count, sentence, share, some

_KINDS = {
    "pipeline": "the pipeline failed: ",
    "stale": "stale passage: ",
    "judge": "the judge gave no score: ",
    "scorer": "the metric failed: ",
}
_CALIBRATION = {"passed": "passed calibration", "failed": "FAILED calibration"}
_IF_STALE = (
    "`ragci golden anchor` finds passages that have moved. If a document is gone for good, delete "
    "its questions from the golden set."
)
_MOST_REASONS = 10


def run_findings(summary: Summary, words: MetricWords) -> str:
    """The size and the certainty of a run's primary mean, and its failures."""
    name, total = summary.primary, summary.questions
    estimate = summary.metrics[name]
    if not summary.trustworthy:
        ids = {id_ for problem in summary.problems for id_ in problem.ids}
        lacking = share(len(ids) if estimate.n else total, total, "question")
        return f"{lacking} have no score, too many to trust the means."
    counted = f"{count(total, 'question')}, {summary.failed:,} failed"
    if estimate.mean is None:
        return counted
    level = words.level(name, estimate.mean)
    if estimate.ci_low is not None and estimate.ci_high is not None:
        low, high = words.value(name, estimate.ci_low), words.value(name, estimate.ci_high)
        level += f"; on other such questions, likely {low} to {high}"
    return f"{sentence(level)} {counted}."


def cause_tally(lead: str, rows: Iterable[QuestionChange]) -> list[Block]:
    """`lead` counts the questions that have a cause. The causes follow, the commonest first."""
    counts = Counter(row.cause for row in rows if row.cause)
    if not counts:
        return []
    (first, most), *others = counts.most_common()
    if others:
        who = f"{most:,} of the {counts.total():,}"
    else:
        who = "That one" if most == 1 else f"All {most:,}"
    clauses = [f"{who} {first.predicate(most)}"]
    clauses += [f"{amount:,} {cause.predicate(amount)}" for cause, amount in others]
    labelled = [(cause.label, amount) for cause, amount in counts.most_common()]
    return [Tally(f"{lead} {'; '.join(clauses)}.", labelled)]


def problem_paragraphs(
    problems: Sequence[Problem], lead: str = "Unscored", total: int | None = None
) -> list[Block]:
    reasons = [(_KINDS.get(p.kind, "") + p.reason, p.ids) for p in problems[:_MOST_REASONS]]
    if rest := [id_ for problem in problems[_MOST_REASONS:] for id_ in problem.ids]:
        reasons.append(("other reasons", rest))
    blocks: list[Block] = []
    for reason, ids in reasons:
        counted = share(len(ids), total, "question") if total else count(len(ids), "question")
        blocks.append(Paragraph(f"{lead}, {counted}: {reason}\n  {some(ids)}", "warning"))
    if any(problem.kind == "stale" for problem in problems):
        blocks.append(Paragraph(_IF_STALE))
    return blocks


def variation_note(found: Variation | None) -> list[Block]:
    if found is None:
        return []
    text = f"{found.metric} never varied. Is the pipeline steady, or does it cache?"
    if found.varying:
        text = (
            f"the pipeline disagrees with itself on {found.varying:,} of {found.questions:,}: two "
            f"trials get a different {found.metric} {found.disagreement:.0%} of the time."
        )
    return [Paragraph(f"Over {found.repeats} trials of each question, {text}")]


def calibration_notes(metrics: Sequence[Metric]) -> list[Block]:
    """One for each judge, or several where only some of its metrics passed."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for metric in metrics:
        if metric.judge:
            key = metric.judge, metric.settings, metric.calibration or "none"
            groups.setdefault(key, []).append(metric.name)
    blocks: list[Block] = []
    for (judge, version, verdict), names in groups.items():
        text = f"The judge {judge} (version {version}) "
        text += _CALIBRATION.get(verdict, "is not calibrated")
        is_whole = len(names) == sum(metric.judge == judge for metric in metrics)
        text += "." if is_whole else f" for {', '.join(names)}."
        blocks.append(Paragraph(text, "plain" if verdict == "passed" else "warning"))
    return blocks


def case_context(case: Case | Item) -> list[tuple[str, str]]:
    """What the pipeline is told besides the question."""
    turns = [(f"Earlier, {turn.role}", turn.content) for turn in case.history]
    return [*((name, str(value)) for name, value in case.inputs.items()), *turns]
