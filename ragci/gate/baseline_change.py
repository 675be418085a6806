"""How a branch's baseline differs from the target's: what it gives up, and what it gains."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from ragci.config.settings import role_of
from ragci.engine.project import Project
from ragci.gate.checks import check_outdated
from ragci.gate.comparable import is_comparable
from ragci.gate.pairing import Pairing
from ragci.gate.rules import no_longer_reached
from ragci.gate.setting_changes import (
    OF_THE_RULE,
    SettingChange,
    changed_settings,
    setting_text,
    settings_table,
)
from ragci.metrics.answers import ANSWER_RATE, GUARDS
from ragci.model.run import LATENCY, Result, Run
from ragci.record import Record
from ragci.report.metric_words import MetricWords
from ragci.report.view import Block, Paragraph, table
from ragci.stats.resampling import TOLERANCE
from ragci.text.wording import count, number, sentence, shortened, some

_FATES = {
    "pipeline": "pipeline failed",
    "stale": "passage is gone",
    "judge": "judge gave no score",
    "scorer": "metric failed",
    "unmatched": "chunks were rewritten",
}
_WATCHED = (ANSWER_RATE, *GUARDS)
"""The gate watches these without their being named in `gate.metrics`."""
_MOST_NAMED = 3
_QUESTION_CHARS = 110


class MovedMean(Record, frozen=True):
    metric: str
    before: float | None
    after: float | None
    """Each baseline's mean over its own questions."""
    delta: float | None
    """On the `n` questions that both have. None where the metric's definition changed."""
    n: int
    lower_is_better: bool

    @property
    def has_moved(self) -> bool:
        return has_moved(self.metric, self.before or 0, self.delta or 0)

    @property
    def is_loss(self) -> bool:
        return self.has_moved and ((self.delta or 0) > 0) == self.lower_is_better


def has_moved(metric: str, before: float, delta: float) -> bool:
    """Enough to be listed. Latency differs on every run, so only what someone would notice is."""
    if metric == LATENCY:
        return abs(delta) >= max(5, 0.2 * before)
    return number(abs(delta)) != number(0)


class DroppedQuestion(Record, frozen=True):
    """A question whose old score no longer holds the pipeline to anything."""

    id: str
    question: str
    fate: str
    """`edited`, `removed`, or the kind of failure that left it without a score."""
    before: float | None
    after: float | None


class BaselineChange(Record, frozen=True):
    """How a branch's baseline differs from the target's."""

    metrics: list[MovedMean]
    """The target's primary first."""
    questions: list[DroppedQuestion]
    added: int
    settings: list[SettingChange]
    new_origin: bool
    questions_before: int
    """All of the target's questions."""
    lost_documents: list[str] = []
    """Those with a part that the target's probes reach, and this branch's don't."""
    outdated: int = 0
    """The target's questions whose scores are by an older method, and can't be scored again."""


def compare_baselines(
    old: Run, new: Run, project: Project, questions: Mapping[str, str]
) -> BaselineChange:
    """`questions` gives the text by id, which baselines lack."""
    pairing, primary = Pairing(old, new, project.settings), old.info.primary
    return BaselineChange(
        metrics=list(_moved_means(pairing)),
        questions=list(_dropped_questions(pairing, questions)),
        added=len(pairing.added),
        settings=_changed_settings(old, new, project),
        new_origin=old.info.first.run_id != new.info.first.run_id
        or any(_origins_differ(*pair, primary) for pair in pairing.pairs),
        questions_before=len(old.results),
        lost_documents=sorted({probe.doc_id for probe in no_longer_reached(old.info, new.info)}),
        outdated=sum(len(finding.questions) for finding in check_outdated(pairing)),
    )


def _moved_means(pairing: Pairing) -> Iterator[MovedMean]:
    old, new = pairing.baseline, pairing.run
    metrics = {metric.name: metric for metric in (*old.info.metrics, *new.info.metrics)}
    for name in dict.fromkeys([old.info.primary, new.info.primary, *metrics]):
        was, now = _mean_score(old, name), _mean_score(new, name)
        if was is None and now is None:
            continue
        metric, changes = metrics[name], []
        if is_comparable(old.info, metric) and is_comparable(new.info, metric):
            before, after = pairing.scores(name)
            changes = (after - before)[~np.isnan(after - before)].tolist()
        delta = fmean(changes) if changes else None
        yield MovedMean(name, was, now, delta, len(changes), metric.lower_is_better)


def _mean_score(run: Run, metric: str) -> float | None:
    scores = [result.scores[metric] for result in run.results if metric in result.scores]
    return fmean(scores) if scores else None


def _dropped_questions(pairing: Pairing, texts: Mapping[str, str]) -> Iterator[DroppedQuestion]:
    primary = pairing.baseline.info.primary
    now = {result.id: result.scores.get(primary) for result in pairing.run.results}
    for old, new in zip(pairing.before, pairing.after, strict=True):
        lost = [why for name, why in new.unscored.items() if name in old.scores] if new else []
        if new is None or lost:
            fate = (lost[0] if lost else pairing.why_gone(old)).kind
            scores = old.scores.get(primary), now.get(old.id)
            yield DroppedQuestion(old.id, texts.get(old.id, ""), fate, *scores)


def _changed_settings(old: Run, new: Run, project: Project) -> list[SettingChange]:
    primaries = old.info.primary, new.info.primary
    definitions = {metric.name: metric.definition for metric in old.info.metrics}
    changes = []
    if old.info.primary != new.info.primary:
        changes.append(SettingChange("metrics.primary", *primaries))
    changes += changed_settings(old.info, new.info, new.info.config, project.root)
    for metric in new.info.metrics:
        was = definitions.get(metric.name, metric.definition)
        if was != metric.definition and (metric.judge or metric.name in primaries):
            changes.append(SettingChange(f"definition of {metric.name}", was, metric.definition))
    return changes


def _origins_differ(old: Result, new: Result, metric: str) -> bool:
    was, now = ((result.scores | result.origin).get(metric) for result in (old, new))
    return was is not None and now is not None and abs(was - now) > TOLERANCE


def what_changed(change: BaselineChange | None, words: MetricWords) -> str:
    """The first watched loss, or else the primary's means; then the questions and the rule."""
    if change is None:
        return "The target had nothing to compare with."
    gated = [mean for mean in change.metrics if mean.metric in words.gated]
    parts = [
        words.change(mean.metric, mean.before, mean.after)
        for mean in (*watched_losses(change, words), *change.metrics[:1], *gated)
        if mean.before is not None and mean.after is not None
    ][:1]
    if change.outdated:
        # The means are then over other questions on each side.
        parts = [
            f"what it gives up is unknown, as the target's scores for "
            f"{count(change.outdated, 'question')} can't be renewed without its traces"
        ]
    if lost := change.lost_documents:
        parts.append(f"it gives up {count(len(lost), 'document')}: {some(lost, _MOST_NAMED)}")
    parts = parts or ["the metrics were replaced" if change.metrics else "it has no scores"]
    if change.questions:
        parts.append(f"the questions changed: {_fates(change)}")
    if rules := changed_rules(change):
        parts.append(f"it changes {some(rules, _MOST_NAMED)} for later merges")
    return " ".join(map(sentence, parts))


def _fates(change: BaselineChange) -> str:
    counted = Counter(_FATES.get(question.fate, question.fate) for question in change.questions)
    counts = ", ".join(f"{n:,} {fate}" for fate, n in counted.items())
    return f"{counts}, of the target's {change.questions_before:,}"


def watched_losses(change: BaselineChange, words: MetricWords) -> list[MovedMean]:
    """What was given up on either side's gated metrics, or in the answers."""
    watched = *(mean.metric for mean in change.metrics[:1]), *words.gated, *_WATCHED
    losses = {mean.metric: mean for mean in change.metrics if mean.is_loss}
    return [losses[name] for name in dict.fromkeys(watched) if name in losses]


def changed_rules(change: BaselineChange) -> list[str]:
    keys = (setting.key for setting in change.settings)
    return [key for key in keys if key == "metrics.primary" or role_of(key) in OF_THE_RULE]


def change_blocks(change: BaselineChange | None, words: MetricWords) -> Iterator[Block]:
    """How a branch's baseline differs from the target's."""
    if change is None:
        return
    means = _shown_means(change, words)
    sides = ["target", "this branch"]
    watched = *words.gated, *_WATCHED
    moved = [mean for mean in means if mean.has_moved]
    moved.sort(key=lambda mean: (mean.metric not in watched, not mean.lower_is_better))
    if not change.outdated:
        yield _listed("Given up", [mean for mean in moved if mean.is_loss])
        yield _listed("Gained", [mean for mean in moved if not mean.is_loss])
    if change.questions:
        had = [question.before for question in change.questions if question.before is not None]
        score = f" Their {change.metrics[0].metric} had been {number(fmean(had))}." if had else ""
        yield Paragraph(f"Questions: {_fates(change)}.{score}")
    if change.added:
        yield Paragraph(f"The new baseline adds {count(change.added, 'question')}.")
    rows = [(m.metric, m.before, m.after, number(m.delta, signed=True), m.n) for m in means]
    columns = ["metric", *sides, "change", "shared questions"]
    yield from table("The baseline's means", columns, rows, detail=True)
    yield from settings_table("The baseline's settings", change.settings, sides)
    dropped = [
        (
            q.id,
            shortened(q.question, _QUESTION_CHARS),
            _FATES.get(q.fate, q.fate),
            q.before,
            q.after,
        )
        for q in sorted(change.questions, key=lambda question: question.before or 0)
    ]
    primary = change.metrics[0].metric if change.metrics else "score"
    title = "Questions whose old score no longer counts"
    columns = ["id", "question", "what", f"{primary} before", "now"]
    yield from table(title, columns, dropped, short=20, detail=True)


def _listed(lead: str, means: Sequence[MovedMean]) -> Paragraph:
    parts = [f"{mean.metric} {number(mean.delta, signed=True)}" for mean in means]
    return Paragraph(
        f"{lead}: {some(parts, _MOST_NAMED) or 'nothing on the questions that both have'}."
    )


def change_lines(change: BaselineChange | None, words: MetricWords) -> list[str]:
    """The same for the acceptance file, which holds no question's text."""
    if change is None:
        return ["The target had no baseline."]
    means = _shown_means(change, words)
    lines = [f"{m.metric}: {number(m.before)} -> {number(m.after)}" for m in means]
    for c in change.settings:
        lines.append(f"{c.key}: {setting_text(c.before, 60)} -> {setting_text(c.after, 60)}")
    for fate in dict.fromkeys(question.fate for question in change.questions):
        ids = [question.id for question in change.questions if question.fate == fate]
        lines.append(f"{_FATES.get(fate, fate)}, {count(len(ids), 'question')}: {some(ids)}")
    if change.added:
        lines.append(f"added, {count(change.added, 'question')}")
    return lines


def _shown_means(change: BaselineChange, words: MetricWords) -> list[MovedMean]:
    return [
        m
        for m in change.metrics
        if m.metric in (change.metrics[0].metric, "context_chars", "cost_usd")
        or (words.is_shown(m.metric) and m.has_moved)
        or (words.was_asked_for(m.metric) and m.delta is None)
    ]
