"""`ragci explain`: why questions fail today, and what to fix first."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import mode

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.runs import LiveRun, SavedRun
from ragci.engine.scoring import Scoring, summarise
from ragci.errors import InputError
from ragci.explain.experiments import MOST_CALLS, Experiments, Inquiry
from ragci.gate.causes import ABSENT, failures, named, yardsticks
from ragci.gate.run import planned_run, run_questions
from ragci.metrics.answers import ANSWER_RATE, GUARDS, Declines
from ragci.metrics.catalog import builtin_scorers
from ragci.model.protocols import Scorer
from ragci.model.run import Metric, Result, Run, Summary
from ragci.model.run_file import StoredRun
from ragci.record import Record
from ragci.report.metric_words import MetricWords
from ragci.report.outcome import Outcome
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
# A pipeline can usually afford this many results without a reranker.
_NEAR = 10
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
_NO_LABELS = (
    "No question in {} has a passage or an answer to fail on. "
    "`ragci golden pool` has their results rated."
)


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
    if cause == Cause.RANKED_LOW and any(inquiry.depths for inquiry in members):
        depths = [max(inquiry.depths) for inquiry in members if inquiry.depths]
        fix = f"Try a reranker over the first {max(depths)} results."
        near = sum(depth <= _NEAR for depth in depths)
        if 0 < near < len(depths):
            fix += f" For {count(near, 'question')}, the first {_NEAR} would do."
        return fix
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


OUTPUT = Explanation


def execute(project: Project) -> Outcome:
    settings = project.settings
    source, live = _sources(project)
    stored = _with_answers_scored(source.run(), project)
    run = stored.run
    names = [metric.name for metric in yardsticks(run.info.metrics)]
    checked = sum(any(n in r.scores or n in r.unscored for n in names) for r in run.results)
    if not checked:
        raise InputError(_NO_LABELS.format(settings.golden.path))
    inquiries = [Inquiry(*failure) for failure in failures(stored, settings.metrics.threshold)]
    top_k = None
    if live:
        scoring = live.configuration.scoring
        scorers = [*scoring.scorers, *_answer_scorers(project, scoring.metrics)]
        scoring = dataclasses.replace(scoring, scorers=scorers)
        configuration = dataclasses.replace(live.configuration, scoring=scoring)
        experiments = Experiments(configuration, live.evaluator, stored)
        experiments.conduct(inquiries)
        top_k = experiments.larger_top_k
    for inquiry in inquiries:
        inquiry.untold = inquiry.untold or _untold(inquiry)
    untold = Counter(inquiry.untold for inquiry in inquiries if inquiry.untold)
    notes = [f"For {count(n, 'question')}, it can't tell {text}." for text, n in untold.items()]
    if live and not _has_answers(run) and _could_answer(live):
        notes.append("`ragci explain runner.answers=true` also explains wrong answers.")
    explanation = Explanation(
        causes=sorted(_groups(project, run, inquiries, checked, top_k), key=lambda g: -g.gain),
        metric=names[0],
        questions=checked,
        failing=[*map(_described, inquiries)],
        extra_calls=sum(inquiry.calls for inquiry in inquiries),
        notes=notes,
        run_id=run.info.id,
    )
    summary = summarise(run, settings.stats.cluster, settings.gate.max_missing)
    view = explain_view(explanation, summary, run, project)
    return Outcome(explanation, view, "ok" if summary.trustworthy else "untrustworthy", stored)


def plan(project: Project) -> Outcome:
    source, live = _sources(project)
    outcome = planned_run(project, source)
    failing = 0
    if live and isinstance(source, SavedRun):
        failing = sum(1 for _ in failures(source.stored, project.settings.metrics.threshold))
    elif live:
        failing = len(live.questions)
    text = (
        f"Each question that fails would be asked up to {MOST_CALLS} more times: at most "
        f"{count(MOST_CALLS * failing, 'more call')}. Up to two of a question's write an answer, "
        "where answers are scored."
    )
    assert isinstance(outcome.data, dict)
    view = replace(outcome.view, blocks=[*outcome.view.blocks, Paragraph(text)])
    return Outcome(outcome.data | {"extra_calls_at_most": MOST_CALLS * failing}, view)


def _sources(project: Project) -> tuple[LiveRun | SavedRun, LiveRun | None]:
    """The run to explain, and the pipeline to experiment on. Neither asks probes."""
    if (saved := project.settings.gate.run) is not None:
        live = LiveRun(project, probes=False) if project.has_pipeline else None
        return SavedRun(project, saved), live
    live = LiveRun(project, probes=False)
    if not live.dataset.has_labels and not project.settings.judge:
        raise InputError(_NO_LABELS.format(project.settings.golden.path))
    return live, live


def _untold(inquiry: Inquiry) -> str:
    """What is left open where no experiment was made."""
    cause, seen = inquiry.diagnosis.cause, inquiry.seen
    if cause in ABSENT:
        return "why the passage is missing: the pipeline wasn't asked again"
    is_told = seen.match or seen.question.case.unanswerable
    if cause in (Cause.ANSWER_WRONG, Cause.DECLINED) and not is_told:
        lacking = "chunks" if seen.question.targets else "labelled passages"
        return f"whether retrieval is the cause: there are no {lacking}"
    return ""


def _answer_scorers(project: Project, known: Sequence[Metric]) -> Sequence[Scorer]:
    """For the metrics that say whether an answer is right, besides the known ones."""
    metrics = project.settings.metrics
    names = [name for name in (*GUARDS, ANSWER_RATE) if all(m.name != name for m in known)]
    return builtin_scorers(names, metrics.threshold, Declines.of_settings(metrics))


def _with_answers_scored(stored: StoredRun, project: Project) -> StoredRun:
    """Answers that the pipeline gave are explained, whether or not a metric asked for them."""
    info, threshold = stored.run.info, project.settings.metrics.threshold
    scoring = Scoring("", _answer_scorers(project, info.metrics), threshold)
    if not scoring.metrics or not _has_answers(stored.run):
        return stored
    results = [
        replace(
            old, scores=new.scores | old.scores, explanations=new.explanations | old.explanations
        )
        for old, new in zip(stored.run.results, scoring.results(stored.observations()), strict=True)
    ]
    info = replace(info, metrics=(*info.metrics, *scoring.metrics))
    return StoredRun(Run(info, results), stored.lines)


def _has_answers(run: Run) -> bool:
    return any("answer" in result.digests for result in run.results)


def _could_answer(live: LiveRun) -> bool:
    """Whether answers weren't asked for, though there are labels to score them on."""
    is_labelled = any(q.case.reference_answer or q.case.must_contain for q in live.questions)
    can_answer = hasattr(live.configuration.pipeline.adapter, "answer")
    return is_labelled and can_answer and not live.configuration.answers


def _groups(
    project: Project, run: Run, inquiries: Sequence[Inquiry], checked: int, top_k: int | None
) -> Iterator[CauseGroup]:
    """The failing questions by cause, with what mending each would win."""
    scored = sum(run.info.primary in result.scores for result in run.results)

    def gain(inquiry: Inquiry, score: float) -> float:
        """A question that isn't in the primary's mean has an equal share of all."""
        questions = scored if run.info.primary in inquiry.result.scores else checked
        return (score - inquiry.score) / questions

    tried = [gain(i, i.with_setting) for i in inquiries if i.with_setting is not None]
    measured = round(sum(tried), 6)
    for cause in Cause:
        if not (members := [inquiry for inquiry in inquiries if inquiry.diagnosis.cause == cause]):
            continue
        at_most = round(sum(gain(inquiry, inquiry.with_passage or 1) for inquiry in members), 6)
        ids = [inquiry.result.id for inquiry in members]
        metrics = list(dict.fromkeys(inquiry.metric.name for inquiry in members))
        if cause == Cause.RANKED_LOW and measured > 0:
            setting = f"adapter.query.top_k={top_k}"
            fix = f"Set {setting} and check it with `ragci gate`."
            if at_most > measured:
                fix += " A reranker could win the rest."
            yield CauseGroup(cause, ids, measured, fix, setting, max(measured, at_most), metrics)
        else:
            fix = fix_for(cause, members, project)
            yield CauseGroup(cause, ids, at_most, fix, None, at_most, metrics)


def _described(inquiry: Inquiry) -> FailingQuestion:
    result, metric = inquiry.result, inquiry.metric.name
    cause, detail, _ = named(inquiry.diagnosis, inquiry.seen)
    if inquiry.with_passage:
        detail += "; the answer is right only when given the labelled passage"
    score = result.scores.get(metric)
    return FailingQuestion(result.id, result.question, metric, score, cause, detail, inquiry.untold)
