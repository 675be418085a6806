"""`ragci explain`"""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from ragci.engine.evaluator import Configuration
from ragci.engine.project import Project
from ragci.engine.runs import LiveRun, SavedRun
from ragci.engine.scoring import Scoring, summarise
from ragci.errors import InputError
from ragci.explain.experiments import MOST_CALLS, Experiments, Inquiry
from ragci.explain.fixes import cause_groups
from ragci.explain.words import Explanation, FailingQuestion, explain_view
from ragci.gate.causes import ABSENT, failures, named, yardsticks
from ragci.gate.run import planned_run
from ragci.metrics.answers import ANSWER_RATE, GUARDS, Declines
from ragci.metrics.catalog import builtin_scorers
from ragci.model.run import Run
from ragci.model.run_file import StoredRun
from ragci.report.outcome import Outcome
from ragci.report.questions import Cause
from ragci.report.view import Paragraph
from ragci.text.wording import count

OUTPUT = Explanation


def execute(project: Project) -> Outcome:
    settings, (source, live) = project.settings, _sources(project)
    stored = _with_answers_scored(source.run(), project)
    summary = summarise(stored.run, settings.stats.cluster, settings.gate.max_missing)
    inquiries = [*map(Inquiry.of, failures(stored, settings.metrics.threshold))]
    top_k = None
    if live:
        experiments = Experiments(_scoring_answers(live.configuration), live.evaluator, stored)
        experiments.conduct(inquiries)
        top_k = experiments.top_k
    for inquiry in inquiries:
        inquiry.untold = inquiry.untold or _untold(inquiry)
    names = [metric.name for metric in yardsticks(stored.run.info.metrics)]
    checked = [
        r for r in stored.run.results if any(n in r.scores or n in r.unscored for n in names)
    ]
    if not checked:
        raise InputError(_NO_LABELS.format(settings.golden.path))
    untold = Counter(inquiry.untold for inquiry in inquiries if inquiry.untold)
    notes = [f"For {count(n, 'question')}, it can't tell {text}." for text, n in untold.items()]
    if live and _has_unasked_answers(live.configuration, stored.run):
        notes.append("`ragci explain runner.answers=true` also explains wrong answers.")
    explanation = Explanation(
        causes=cause_groups(
            inquiries, _weights(stored.run, inquiries, len(checked)), top_k, settings
        ),
        metric=names[0],
        questions=len(checked),
        failing=[*map(_described, inquiries)],
        extra_calls=sum(inquiry.calls for inquiry in inquiries),
        notes=notes,
        run_id=stored.run.info.id,
    )
    view = explain_view(explanation, summary, stored.run, project)
    return Outcome(explanation, view, "ok" if summary.trustworthy else "untrustworthy", stored)


def plan(project: Project) -> Outcome:
    source, live = _sources(project)
    outcome, failing = planned_run(project, source), 0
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


_NO_LABELS = (
    "No question in {} has a passage or an answer to fail on. "
    "`ragci golden pool` has their results rated."
)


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
    if cause in (Cause.ANSWER_WRONG, Cause.DECLINED) and not (
        seen.match or inquiry.case.unanswerable
    ):
        lacking = "chunks" if seen.question.targets else "labelled passages"
        return f"whether retrieval is the cause: there are no {lacking}"
    return ""


def _answer_scoring(project: Project, known: Sequence[str]) -> Scoring:
    """The metrics that say whether an answer is right, besides the known ones."""
    metrics = project.settings.metrics
    names = [name for name in (*GUARDS, ANSWER_RATE) if name not in known]
    scorers = builtin_scorers(names, metrics.threshold, Declines.of_settings(metrics))
    return Scoring("", scorers, metrics.threshold)


def _scoring_answers(configuration: Configuration) -> Configuration:
    scoring = configuration.scoring
    more = _answer_scoring(configuration.project, [metric.name for metric in scoring.metrics])
    scoring = dataclasses.replace(scoring, scorers=[*scoring.scorers, *more.scorers])
    return dataclasses.replace(configuration, scoring=scoring)


def _with_answers_scored(stored: StoredRun, project: Project) -> StoredRun:
    """Answers that the pipeline gave are explained, whether or not a metric asked for them."""
    info, results = stored.run.info, stored.run.results
    scoring = _answer_scoring(project, [metric.name for metric in info.metrics])
    if not scoring.metrics or not any("answer" in result.digests for result in results):
        return stored
    results = [
        replace(
            old, scores=new.scores | old.scores, explanations=new.explanations | old.explanations
        )
        for old, new in zip(results, scoring.results(stored.observations()), strict=True)
    ]
    info = replace(info, metrics=(*info.metrics, *scoring.metrics))
    return StoredRun(Run(info, results), stored.lines)


def _has_unasked_answers(configuration: Configuration, run: Run) -> bool:
    adapter, cases = configuration.pipeline.adapter, configuration.dataset.questions
    return (
        hasattr(adapter, "answer")
        and not any("answer" in result.digests for result in run.results)
        and not configuration.answers
        and any(question.case.reference_answer or question.case.must_contain for question in cases)
    )


def _weights(run: Run, inquiries: Sequence[Inquiry], checked: int) -> dict[str, float]:
    """A question's share of the primary's mean. One that isn't in that mean has an equal share."""
    primary = run.info.primary
    scored = sum(primary in result.scores for result in run.results)
    return {
        inquiry.case.id: 1 / (scored if primary in inquiry.failure.result.scores else checked)
        for inquiry in inquiries
    }


def _described(inquiry: Inquiry) -> FailingQuestion:
    result, metric = inquiry.failure.result, inquiry.failure.metric
    cause, detail, _ = named(inquiry.diagnosis, inquiry.seen)
    if inquiry.is_right_with_passage:
        detail += "; the answer is right only when given the labelled passage"
    score = result.scores.get(metric.name)
    return FailingQuestion(
        result.id, result.question, metric.name, score, cause, detail, inquiry.untold
    )
