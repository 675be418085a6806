"""The result of `ragci explain`, and its report."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import mode

from ragci.engine.project import Project
from ragci.explain.experiments import Inquiry
from ragci.gate.causes import ABSENT
from ragci.gate.run import run_questions
from ragci.model.run import Result, Run, Summary
from ragci.record import Record
from ragci.report.metric_words import MetricWords
from ragci.report.questions import Cause
from ragci.report.view import Block, Figure, Loss, Losses, Paragraph, Table, View
from ragci.text.wording import count, sentence, share, shortened, some

_STAGES = {
    "ran without an error": (Cause.FAILED,),
    "has a sound label": (Cause.ANCHOR_STALE, Cause.LABEL_DOUBTFUL),
    "is indexed": (Cause.NOT_INDEXED,),
    "is found by the search": (Cause.WORDING, *ABSENT),
    "is ranked high enough": (Cause.RANKED_LOW,),
    "comes back whole": (Cause.CUT_BY_BOUNDARY,),
    "is answered": (Cause.DECLINED,),
    "is answered rightly": (Cause.ANSWER_WRONG, Cause.SCORED_LOWER),
}
_OF_ANSWERS = ("is answered", "is answered rightly")
_MOST_PARTS = 8
_FIXES = {
    Cause.CUT_BY_BOUNDARY: "Try larger or overlapping chunks: `ragci +experiment=chunking`.",
    Cause.WORDING: "Try hybrid search, rewriting the query, or a stronger embedding model.",
    Cause.RANKED_LOW: "Try a reranker: the passages come back, but not first.",
    Cause.ANCHOR_STALE: "`ragci golden anchor` finds passages that have moved.",
    Cause.LABEL_DOUBTFUL: "What came back may be right too. Rate it with `ragci golden pool`.",
    Cause.DECLINED: "Loosen the prompt's or the threshold's rule for declining.",
    Cause.ANSWER_WRONG: "Change the prompt or the model that answers; better retrieval won't help.",
    Cause.SCORED_LOWER: "Read these questions: no passage is missing.",
} | dict.fromkeys(ABSENT, "Check that the passages are indexed; try hybrid search or a reranker.")


class CauseGroup(Record, frozen=True):
    cause: Cause
    questions: list[str]
    """Their ids."""
    gain: float
    """What `setting` wins, or without one `at_most`. 0.02 is 2 points."""
    fix: str
    setting: str | None
    """An override that was tried on the failing questions."""
    at_most: float
    """What would be won if none of these questions failed."""
    metrics: list[str]
    """Those on which the questions fail."""


class FailingQuestion(Record, frozen=True):
    id: str
    question: str
    metric: str
    score: float | None
    cause: Cause
    detail: str
    untold: str
    """What no experiment could tell apart, and why. Empty where the cause is settled."""


class Explanation(Record, frozen=True, kw_only=True):
    """The result of `ragci explain`."""

    causes: list[CauseGroup]
    """The largest `gain` first."""
    metric: str
    """The primary, or recall where no question can fail on that."""
    questions: int
    """Those with a label to fail on."""
    failing: list[FailingQuestion]
    extra_calls: int
    """To the pipeline, besides the run's own."""
    notes: list[str]
    run_id: str


def fix_for(cause: Cause, members: Sequence[Inquiry], project: Project) -> str:
    """What to try, where no setting was seen to help."""
    if cause == Cause.FAILED:
        error = mode(inquiry.diagnosis.detail for inquiry in members)
        return f"Mend the pipeline's commonest error: {shortened(error, 100)}"
    if cause == Cause.NOT_INDEXED:
        homes = Counter(inquiry.target.doc_id or "their documents" for inquiry in members)
        return f"Index all of {some([doc_id for doc_id, _ in homes.most_common()], 3)}."
    if cause == Cause.RANKED_LOW and (depths := [d for inquiry in members for d in inquiry.depths]):
        return f"Try a reranker over the first {max(depths)} results."
    has_chunk_size = "chunk_size" in project.settings.adapter.get("index", {})
    if cause == Cause.CUT_BY_BOUNDARY and not has_chunk_size:
        return "Try larger or overlapping chunks, or return each with its neighbours."
    if cause == Cause.LABEL_DOUBTFUL and all(inquiry.seen.question.stale for inquiry in members):
        return _FIXES[Cause.ANCHOR_STALE]
    if cause == Cause.ANSWER_WRONG and any(inquiry.untold for inquiry in members):
        return "Read what came back: if it holds the answer, change the prompt or the model."
    return _FIXES[cause]


def explain_view(explanation: Explanation, summary: Summary, run: Run, project: Project) -> View:
    settings = project.settings
    words, failing = MetricWords(run.info.metrics, settings), explanation.failing
    title = f"All {count(explanation.questions, 'question')} pass."
    if failing:
        verb = "fails" if len(failing) == 1 else "fail"
        title = f"{share(len(failing), explanation.questions, 'question')} {verb}."
    estimate = summary.metrics.get(explanation.metric)
    if not summary.trustworthy:
        title += " Too many have no score to trust the means."
    elif estimate and estimate.mean is not None:
        title += f" {sentence(words.level(explanation.metric, estimate.mean))}"
    blocks: list[Block] = []
    if failing:
        ids = {question.id for question in failing}
        blocks += [
            _causes(explanation),
            Paragraph(_legend(explanation, words), detail=True),
            _funnel(explanation, any(metric.needs == "answer" for metric in run.info.metrics)),
            *_worst("documents", run.results, ids, lambda r: r.documents, "document="),
            *_worst("slices", run.results, ids, lambda r: map("=".join, r.strata.items()), ""),
        ]
    blocks += map(Paragraph, explanation.notes)
    blocks += [Paragraph(f"Warning: {warning}", "warning") for warning in summary.warnings]
    if failing and "html" not in settings.report:
        hint = "`ragci report report=html` writes a page with every question and its chunks."
        blocks.append(Paragraph(hint, text_only=True))
    causes = {
        q.id: (q.metric, q.cause, q.detail + (f". It can't tell {q.untold}." if q.untold else ""))
        for q in failing
    }
    blocks.append(run_questions(project, run, causes))
    figures = [Figure("failing", len(failing))]
    figures += [Figure("cause", len(g.questions), {"cause": g.cause}) for g in explanation.causes]
    return View(title, "plain" if summary.trustworthy else "warning", blocks, figures=figures)


def _causes(explanation: Explanation) -> Table:
    rows = [
        [
            group.cause.label,
            f"{len(group.questions):,}",
            f"{'+' if group.setting else 'up to '}{100 * group.gain:.1f}",
            group.fix,
            shortened(group.questions[0], 24),
        ]
        for group in explanation.causes
    ]
    columns = ["cause", "questions", "points", "what to try", "such as"]
    return Table("What to fix first", columns, rows, (1, 2))


def _legend(explanation: Explanation, words: MetricWords) -> str:
    metrics = dict.fromkeys(name for group in explanation.causes for name in group.metrics)
    return (
        "Points are what mending a cause would add to the mean, out of 100. A figure with a plus "
        "was measured, by asking the failing questions with that setting. The causes took "
        f"{count(explanation.extra_calls, 'more call')} to the pipeline. "
        + " ".join(map(words.meaning, metrics))
    )


def _funnel(explanation: Explanation, has_answers: bool) -> Losses:
    sizes = {group.cause: len(group.questions) for group in explanation.causes}
    left, rows = explanation.questions, []
    for stage, causes in _STAGES.items():
        lost = sum(sizes.get(cause, 0) for cause in causes)
        if lost or has_answers or stage not in _OF_ANSWERS:
            commonest = max(causes, key=lambda cause: sizes.get(cause, 0))
            rows.append(Loss(stage, lost, left, f"cause={commonest.label}"))
        left -= lost
    return Losses(f"Where the questions are lost: {left:,} get through", rows)


def _worst(
    kind: str,
    results: Sequence[Result],
    failing: set[str],
    parts_of: Callable[[Result], Iterable[str]],
    prefix: str,
) -> list[Block]:
    sizes = Counter(part for result in results for part in parts_of(result))
    lost = Counter(part for result in results if result.id in failing for part in parts_of(result))
    if len(sizes) < 2 or not lost:
        return []
    # By how many more fail than would at the overall rate, so that neither size nor luck leads.
    rate = len(failing) / len(results)
    worst = sorted(lost, key=lambda part: rate * sizes[part] - lost[part])[:_MOST_PARTS]
    rows = [Loss(part, lost[part], sizes[part], prefix + part) for part in worst]
    return [Losses(f"The worst {kind}, of {len(sizes):,}", rows)]
