"""`ragci diff`: compares two stored runs question by question."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import log2
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from ragci.contract import Chunk
from ragci.engine.loading import primary_metric
from ragci.engine.project import Project
from ragci.engine.recordings import Recording, open_recording, run_path
from ragci.engine.scoring import Scoring
from ragci.errors import InputError
from ragci.gate import changes, words
from ragci.gate.changes import CauseCount
from ragci.gate.checks import check_outdated
from ragci.gate.comparable import is_comparable
from ragci.gate.finding import Finding
from ragci.gate.pairing import OUTPUTS, Pairing, same_output
from ragci.gate.parts import Collapse, Shift, shift_of
from ragci.gate.reference import Reference, reference_for_reading
from ragci.gate.rescoring import Rescorer
from ragci.gate.setting_changes import changed_settings, settings_table
from ragci.io import git
from ragci.metrics.answers import Declines
from ragci.metrics.catalog import builtin_scorers
from ragci.metrics.digests import PIPELINE_INPUTS, is_unlabelled
from ragci.model.run import Run
from ragci.model.run_file import StoredRun
from ragci.model.trace import Observation
from ragci.record import Record, SparseRecord
from ragci.report.outcome import Outcome
from ragci.report.questions import QuestionChange, Quote
from ragci.report.summary import calibration_notes
from ragci.report.view import (
    Block,
    Entries,
    Entry,
    Figure,
    Paragraph,
    Questions,
    RunFile,
    Tone,
    View,
)
from ragci.text import tokens
from ragci.text.answers import without_thinking
from ragci.text.wording import aside, sentence, share, some

_SECTIONS = {"worse": "got worse", "unscored": "lost the score", "better": "got better"}
_MOST_COLLAPSES = 5


class Movement(SparseRecord, frozen=True):
    """How the results of a question with no labels changed. Nothing says for better or worse."""

    id: str
    question: str
    moved: float | None
    """From 0 to 1. None where the earlier run's traces are absent."""
    lost: Quote | None = None
    gained: Quote | None = None
    """The best chunk that only the earlier run has, and that only the later one has."""
    answers: tuple[Quote, ...] = ()
    """Before and after, where they differ."""
    failure: str = ""


class Diff(Record, frozen=True, kw_only=True):
    """The result of `ragci diff`."""

    before_id: str
    after_id: str
    overall: Shift | None
    """None where no question has a score in both runs."""
    causes: list[CauseCount]
    """Of the questions that got worse or lost their score; the commonest first."""
    collapsed: list[Collapse]
    strata: list[Shift]
    questions: list[QuestionChange]
    """Those that changed, the largest drop first."""
    unlabelled: int = 0
    """Questions of both runs that have no labels, and so no score."""
    moved: list[Movement] = []
    """Those of them whose results changed, the furthest first."""
    outdated: Finding | None = None
    """Where scores by an older method can't be renewed. Those questions are left out."""


OUTPUT = Diff


def execute(project: Project) -> Outcome:
    project, before, after = _sides(project)
    pairing, later = _paired(project, before, after)
    outdated = next(check_outdated(pairing), None)
    left_out = set(outdated.questions if outdated else ())
    rows = changes.compare_questions(pairing, later, quote=True)
    rows = [row for row in rows if row.id not in left_out]
    column = pairing.telling_columns[0]
    unlabelled, moved = _movements(pairing, before, later)
    diff = Diff(
        before_id=before.run.info.id,
        after_id=after.run.info.id,
        # Beside outdated scores, the others are those that didn't change, so their mean misleads.
        overall=None if outdated else shift_of(column, "all", range(len(pairing.before))),
        causes=changes.cause_counts(rows),
        collapsed=pairing.collapsed,
        strata=[] if outdated else changes.slice_shifts(pairing),
        questions=[row for row in rows if row.change != "same"],
        unlabelled=unlabelled,
        moved=moved,
        outdated=outdated,
    )
    counts = Counter[str](row.change for row in rows)
    counted = f"{_counted(counts, unlabelled)}, of {len(rows):,}" if rows else "no questions"
    settings = changed_settings(before.run.info, after.run.info, {}, project.root)
    earlier = changes.earlier_traces(project, before, rows, None)
    blocks = [
        *_collapses(diff.collapsed),
        *changes.tally(rows, column.metric.name),
        Paragraph(f"From {before.name} to {after.name}: {counted}."),
        Paragraph(pairing.words.meaning(column.metric.name), detail=True),
        *settings_table("Changed settings", settings, ("before", "after")),
        *(changes.slice_plot(pairing) if diff.strata else ()),
        Questions(rows, RunFile(str(after.traces), diff.after_id), earlier, ("Before", "After")),
        *_lists(diff, len(rows), project.settings.diff.limit),
        *calibration_notes([column.metric]),
    ]
    figures = [Figure("questions", counts[kind], {"change": kind}) for kind in _SECTIONS]
    tone: Tone = "plain" if diff.overall or unlabelled else "warning"
    return Outcome(diff, View(_title(diff, pairing), tone, blocks, figures=figures))


def _sides(project: Project) -> tuple[Project, Recording, Recording]:
    """The project with the rule that applies, and the earlier and the later run."""
    named = project.settings.diff
    if named.after is None and not (project.root / run_path(project)).exists():
        raise InputError(f"There is no run at {run_path(project)}. Make one with `ragci run`.")
    after = open_recording(project, named.after or run_path(project))
    if named.before:
        return project, open_recording(project, named.before), after
    reference = _reference(project, after.run)
    if (before := reference.baseline) is None:
        raise InputError(
            f"There is no baseline at {reference.name}. Record one with `ragci baseline`, or name "
            "a run: diff.before=FILE."
        )
    if reference.acceptance:
        before = dataclasses.replace(before, name="the accepted baseline")
    settings = replace(reference.project.settings, metrics=project.settings.metrics)
    return dataclasses.replace(project, settings=settings), before, after


def _reference(project: Project, run: Run) -> Reference:
    """Where no target is set, it is that of the gate which made the run."""
    gate, keys = project.settings.gate, ("baseline_ref", "against")
    then = run.info.config.get("gate", {})
    is_set = any(getattr(gate, key) or project.is_typed(f"gate.{key}") for key in keys)
    refs = {key: then[key] for key in keys if then.get(key)}
    if not is_set and all(git.commit_of(project.root, ref) for ref in refs.values()):
        settings = replace(project.settings, gate=replace(gate, **refs))
        project = dataclasses.replace(project, settings=settings)
    return reference_for_reading(project)


def _paired(project: Project, before: Recording, after: Recording) -> tuple[Pairing, StoredRun]:
    """On the metric that is named, or else on those that the gate blocks on."""
    earlier, settings = Rescorer(project, after.run)(before), project.settings
    saved = [metric.name for metric in (*earlier.info.metrics, *after.run.info.metrics)]
    name = primary_metric(project, saved, after.run.info.primary)
    later = _traces(after, name)
    shared = [
        m for m in later.run.info.metrics if m.name == name and is_comparable(earlier.info, m)
    ]
    if shared:
        is_the_gates = name == later.run.info.primary and not project.is_typed("metrics.primary")
        return Pairing(earlier, later.run, settings, None if is_the_gates else shared), later
    # A diff calls no judge and no user's code, so it can only add a metric of ragci's own.
    threshold, declines = settings.metrics.threshold, Declines.of_settings(settings.metrics)
    if not (scorers := builtin_scorers([name], threshold, declines)):
        raise InputError(
            f"The two runs don't share one definition of {name}. Set another metrics.primary, or "
            "score one again with `ragci run gate.run=FILE runner.out=FILE`."
        )
    scoring = Scoring(name, scorers, threshold)
    # A baseline that has the metric needs no traces, which a fresh clone lacks.
    if not is_comparable(earlier.info, scoring.metrics[0]):
        earlier = _scored(_traces(before, name), scoring)
    scored = _scored(later, scoring)
    return Pairing(earlier, scored, settings, scoring.metrics[:1]), StoredRun(scored, later.lines)


def _scored(stored: StoredRun, scoring: Scoring) -> Run:
    info = replace(stored.run.info, metrics=scoring.metrics)
    return Run(info, list(scoring.results(stored.observations())))


def _traces(side: Recording, metric: str) -> StoredRun:
    if side.stored is None:
        raise InputError(
            f"This diff on {metric} needs the chunks of {side.name}, and {side.traces} is absent "
            "or from another baseline. Record the baseline again, or name a run."
        )
    return side.stored


def _movements(pairing: Pairing, before: Recording, later: StoredRun) -> tuple[int, list[Movement]]:
    """How many questions have no labels and no score, and those that moved, the furthest first."""
    metric = pairing.named[0].name
    pairs = [
        (old, new)
        for old, new in pairing.pairs
        if is_unlabelled(new) and metric not in (*old.scores, *new.scores)
        if same_output(old, new, PIPELINE_INPUTS)
    ]
    changed = {new.id: new for old, new in pairs if not same_output(old, new, OUTPUTS)}
    if not changed or before.stored is None:
        return len(pairs), [Movement(new.id, new.question, None) for new in changed.values()]
    earlier = {seen.question.case.id: seen for seen in before.stored.observations(changed)}
    found = [_movement(earlier[new.question.case.id], new) for new in later.observations(changed)]
    return len(pairs), sorted((m for m in found if m.moved), key=lambda m: -(m.moved or 0))


def _movement(old: Observation, new: Observation) -> Movement:
    case, was, now = new.question.case, old.trace, new.trace
    if now.error or was.error:
        failure = f"now: {now.error}" if now.error else f"before: {was.error}"
        return Movement(case.id, case.question, 1.0, failure=failure)
    had, has = (trace.retrieval.all_chunks if trace.retrieval else [] for trace in (was, now))
    distances = [_distance(_content(had), _content(has))] if had or has else []
    answers: tuple[Quote, ...] = ()
    if was.answer and now.answer:
        texts = without_thinking(was.answer.text), without_thinking(now.answer.text)
        distances.append(_distance(*(dict.fromkeys(tokens.words(text), 1.0) for text in texts)))
        answers = tuple(Quote.of(text) for text in texts if distances[-1])
    moved = round(fmean(distances or [0]), 4)
    return Movement(case.id, case.question, moved, _only_in(had, has), _only_in(has, had), answers)


def _content(chunks: Iterable[Chunk]) -> dict[Hashable, float]:
    """Runs of three words, weighted by rank, so that cutting the same text anew moves little."""
    weights: dict[Hashable, float] = {}
    for rank, chunk in enumerate(chunks, 1):
        said = tokens.words(chunk.text)
        runs: list[Hashable] = [*zip(said, said[1:], said[2:], strict=False)]
        for run in runs or [(chunk.doc_id, *said)]:
            weights.setdefault(run, 1 / log2(rank + 1))
    return weights


def _distance(one: Mapping[Any, float], other: Mapping[Any, float]) -> float:
    """The weighted Jaccard distance."""
    pairs = [(one.get(key, 0), other.get(key, 0)) for key in {**one, **other}]
    return 1 - sum(map(min, pairs)) / sum(map(max, pairs)) if pairs else 0


def _only_in(chunks: Sequence[Chunk], others: Sequence[Chunk]) -> Quote | None:
    known = {(chunk.doc_id, chunk.text) for chunk in others}
    new = (chunk for chunk in chunks if (chunk.doc_id, chunk.text) not in known)
    return next((Quote.of(chunk.text, chunk.doc_id) for chunk in new), None)


def _title(diff: Diff, pairing: Pairing) -> str:
    if diff.outdated:
        return f"{diff.outdated.message} {diff.outdated.advice} `{diff.outdated.command}`"
    if whole := diff.overall:
        title = sentence(pairing.words.change(whole.metric, whole.before, whole.after))
        caveat = " Only `ragci gate` tests whether that is chance, and may block a merge."
        return title + caveat if whole.better or whole.worse else title
    return _moved_title(diff) if diff.unlabelled else "No question has a score in both runs"


def _counted(counts: Counter[str], unlabelled: int) -> str:
    amounts = {kind: counts[kind] for kind in ("worse", "better", "same", "unscored", "added")}
    # A question with no labels has no score to change, so it was counted as the same.
    amounts["same"] -= unlabelled
    amounts["with no labels"] = unlabelled
    always = ("worse", "better", "same") if counts.total() > unlabelled else ()
    return ", ".join(f"{n:,} {kind}" for kind, n in amounts.items() if n or kind in always)


def _collapses(parts: Sequence[Collapse]) -> list[Block]:
    texts = [words.collapse(part) for part in parts[:_MOST_COLLAPSES]]
    if rest := [part.name for part in parts[_MOST_COLLAPSES:]]:
        texts.append(f"Also collapsed: {some(rest)}.")
    return [Paragraph(text, "warning") for text in texts]


def _moved_title(diff: Diff) -> str:
    return f"{share(len(diff.moved), diff.unlabelled, 'question')} with no labels moved"


def _lists(diff: Diff, total: int, limit: int | None) -> list[Block]:
    lists = []
    for kind, fate in _SECTIONS.items():
        rows = [row for row in diff.questions if row.change == kind]
        title = f"{share(len(rows), total, 'question')} {fate}"
        shown = [_changed_entry(row) for row in rows[:limit]]
        lists.append(Entries(title, shown, len(shown), len(rows) - len(shown), text_only=True))
    shown = [_moved_entry(row) for row in diff.moved[:limit]]
    lists.append(Entries(_moved_title(diff), shown, len(shown), len(diff.moved) - len(shown)))
    blocks: list[Block] = [each for each in lists if each.entries]
    if any(each.left_out for each in lists):
        hint = "`ragci diff diff.limit=null` prints all; `ragci diff report=html` writes a page."
        blocks.append(Paragraph(hint, text_only=True))
    return blocks


def _changed_entry(row: QuestionChange) -> Entry:
    said = row.explanations.get(row.metric)
    is_whole = row.passage is not None and not row.passage.text
    return Entry.of(
        f"{row.id}  {row.question}{aside(row.asked_with)}",
        score=row.score_change,
        cause=row.reason,
        passage=f"{row.passage}: the whole document" if is_whole else row.passage,
        instead=row.instead,
        answer=row.answer,
        why=None if said == row.detail else said,
    )


def _moved_entry(row: Movement) -> Entry:
    unknown = "by how much takes the earlier run's traces, which are absent"
    return Entry.of(
        f"{row.id}  {row.question}",
        moved=unknown if row.moved is None else f"{row.moved:.0%}",
        failed=row.failure,
        lost=row.lost,
        gained=row.gained,
        answer=" -> ".join(map(str, row.answers)),
    )
