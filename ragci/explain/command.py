"""`ragci explain`"""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.runs import LiveRun, SavedRun
from ragci.engine.scoring import Scoring, summarise
from ragci.errors import InputError
from ragci.explain.experiments import MOST_CALLS, Experiments, Inquiry
from ragci.explain.words import CauseGroup, Explanation, FailingQuestion, explain_view, fix_for
from ragci.gate.causes import ABSENT, failures, named, yardsticks
from ragci.gate.run import planned_run
from ragci.metrics.answers import ANSWER_RATE, GUARDS, Declines
from ragci.metrics.catalog import builtin_scorers
from ragci.model.protocols import Scorer
from ragci.model.run import Metric, Run
from ragci.model.run_file import StoredRun
from ragci.report.outcome import Outcome
from ragci.report.questions import Cause
from ragci.report.view import Paragraph
from ragci.text.wording import count

OUTPUT = Explanation
_NO_LABELS = (
    "No question in {} has a passage or an answer to fail on. "
    "`ragci golden pool` has their results rated."
)


def execute(project: Project) -> Outcome:
    settings, (source, live) = project.settings, _sources(project)
    stored = _with_answers_scored(source.run(), project)
    run, names = stored.run, [metric.name for metric in yardsticks(stored.run.info.metrics)]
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

    measured = round(
        sum(gain(i, i.with_setting) for i in inquiries if i.with_setting is not None), 6
    )
    for cause in Cause:
        if not (members := [inquiry for inquiry in inquiries if inquiry.diagnosis.cause == cause]):
            continue
        at_most = round(sum(gain(inquiry, inquiry.with_passage or 1) for inquiry in members), 6)
        ids = [inquiry.result.id for inquiry in members]
        metrics = list(dict.fromkeys(inquiry.metric.name for inquiry in members))
        if cause == Cause.RANKED_LOW and measured > 0:
            setting = f"adapter.query.top_k={top_k}"
            fix = f"Set {setting} and check it with `ragci gate`."
            fix += " A reranker could win the rest." if at_most > measured else ""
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
