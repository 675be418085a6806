"""`ragci diff`: compares two stored runs question by question."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from ragci.engine.loading import primary_metric
from ragci.engine.project import Project
from ragci.engine.recordings import Recording, open_recording, run_path
from ragci.engine.scoring import Scoring
from ragci.errors import InputError
from ragci.gate import change_words as change_view
from ragci.gate.changes import compare_runs, question_list
from ragci.gate.checks import check_outdated
from ragci.gate.comparable import changed_settings
from ragci.gate.movement import movements, unlabelled_pairs
from ragci.gate.pairing import Pairing
from ragci.gate.records import Diff, Movement, QuestionChange, Quote, SettingChange
from ragci.gate.reference import Reference, reference_for_reading
from ragci.gate.rescoring import Rescorer
from ragci.io import git
from ragci.metrics.answers import Declines
from ragci.metrics.catalog import builtin_scorers
from ragci.model.protocols import Scorer
from ragci.model.run import Metric, Run
from ragci.model.run_file import StoredRun
from ragci.report.metric_words import MetricWords
from ragci.report.outcome import Outcome
from ragci.report.summary import calibration_notes
from ragci.report.view import Block, Commands, Entries, Entry, Figure, Paragraph, Questions, View
from ragci.text.wording import aside, sentence, share, shortened


def diff_runs(project: Project) -> tuple[Diff, Metric, Recording, Recording]:
    """The diff, its metric, and the earlier and the later side."""
    named = project.settings.diff
    if named.after is None and not (project.root / run_path(project)).exists():
        raise InputError(f"There is no run at {run_path(project)}. Make one with `ragci run`.")
    after = open_recording(project, named.after or run_path(project))
    reference = None if named.before else _reference(project, after.run)
    before = reference.baseline if reference else open_recording(project, str(named.before))
    if before is None:
        raise InputError(
            f"There is no baseline at {reference and reference.name}. Record one with "
            "`ragci baseline`, or name a run: diff.before=FILE."
        )
    settings = reference.project.settings if reference else project.settings
    project = dataclasses.replace(
        project, settings=replace(settings, metrics=project.settings.metrics)
    )
    earlier = Rescorer(project, after.run)(before)
    metric = _metric(project, earlier, after.run)
    earlier = earlier if _has(earlier, metric) else _scored(project, before, metric).run
    later = _scored(project, after, metric)
    # Unless a metric is named, the diff is on those that the gate blocked on.
    is_the_gates = project.primary_is_default and metric.name == later.run.info.primary
    pairing = Pairing(earlier, later.run, settings, None if is_the_gates else [metric])
    diff = compare_runs(pairing, later, quote=True)
    if outdated := next(check_outdated(pairing), None):
        # The questions that are left are those that didn't change, so their mean would mislead.
        ids = set(outdated.questions)
        rows = [row for row in diff.questions if row.id not in ids]
        diff = replace(diff, overall=None, strata=[], questions=rows, outdated=outdated)
    if pairs := unlabelled_pairs(earlier, later.run, metric.name):
        diff = replace(diff, unlabelled=len(pairs), moved=movements(pairs, before.stored, later))
    name = reference.name if reference and not reference.runs_both else before.name
    name = "the accepted baseline" if reference and reference.acceptance else name
    return diff, pairing.telling_columns[0].metric, dataclasses.replace(before, name=name), after


def _reference(project: Project, run: Run) -> Reference:
    """Where no target is set, it is that of the gate which made the run."""
    gate, then = project.settings.gate, run.info.config.get("gate", {})
    keys = ("baseline_ref", "against")
    is_set = any(getattr(gate, key) or project.is_typed(f"gate.{key}") for key in keys)
    refs = {key: then[key] for key in keys if then.get(key)}
    if not is_set and refs and all(git.commit_of(project.root, ref) for ref in refs.values()):
        settings = replace(project.settings, gate=replace(gate, **refs))
        project = dataclasses.replace(project, settings=settings)
    return reference_for_reading(project)


def _metric(project: Project, before: Run, after: Run) -> Metric:
    saved = {metric.name: metric for metric in (*before.info.metrics, *after.info.metrics)}
    name = primary_metric(project, saved, after.info.primary)
    if name in saved and _has(before, saved[name]) and _has(after, saved[name]):
        return saved[name]
    # A diff calls no judge and no user's code, so it can only add a metric of ragci's own.
    scorers = _scorers(project, name, before.info.metrics)
    if not scorers:
        raise InputError(
            f"The two runs don't share one definition of {name}. Set another metrics.primary, or "
            "score one again with `ragci run gate.run=FILE runner.out=FILE`."
        )
    return scorers[0].metrics[0]


def _scorers(project: Project, name: str, recorded: Sequence[Metric]) -> list[Scorer]:
    metrics = project.settings.metrics
    return builtin_scorers([name], metrics.threshold, Declines.of_settings(metrics))


def _has(run: Run, metric: Metric) -> bool:
    return any((m.name, m.definition) == (metric.name, metric.definition) for m in run.info.metrics)


def _scored(project: Project, side: Recording, metric: Metric) -> StoredRun:
    if (stored := side.stored) is None:
        raise InputError(
            f"This diff on {metric.name} needs the chunks of {side.name}, and {side.traces} is "
            "absent or from another baseline. Record the baseline again, or name a run."
        )
    if _has(stored.run, metric):
        return stored
    scorers = _scorers(project, metric.name, [metric])
    scoring = Scoring(metric.name, scorers, project.settings.metrics.threshold)
    results = list(scoring.results(stored.observations()))
    return StoredRun(Run(replace(stored.run.info, metrics=scoring.metrics), results), stored.lines)


_SECTIONS = {"worse": "got worse", "unscored": "lost the score", "better": "got better"}
_QUOTED_CHARS = 200


def diff_view(
    diff: Diff,
    questions: Questions,
    names: tuple[str, str],
    settings: Sequence[SettingChange],
    limit: int | None,
    words: MetricWords,
) -> View:
    changes: Counter[str] = Counter(row.change for row in diff.questions)
    changes["same"] -= diff.unlabelled
    counts = [f"{changes[kind]:,} {kind}" for kind in ("worse", "better", "same")]
    counts = counts if diff.overall or not diff.unlabelled else []
    counts += [f"{changes[kind]:,} {kind}" for kind in ("unscored", "added") if changes[kind]]
    counts += [f"{diff.unlabelled:,} with no labels"] if diff.unlabelled else []
    whole, total = diff.overall, len(diff.questions)
    meaning = f" {words.meaning(whole.metric)}" if whole else ""
    blocks: list[Block] = [
        *change_view.collapses(diff.collapsed),
        *change_view.tally(diff),
        Paragraph(f"From {names[0]} to {names[1]}: {', '.join(counts)}, of {total:,}.{meaning}"),
        *change_view.settings_table("Changed settings", ("before", "after"), settings),
        *change_view.strata(diff),
        questions,
    ]
    is_cut = False
    for kind, fate in _SECTIONS.items():
        if rows := [row for row in diff.questions if row.change == kind]:
            shown = [_entry(row) for row in rows[:limit]]
            title = f"{share(len(rows), total, 'question')} {fate}"
            blocks.append(Entries(title, shown, len(shown), True, len(rows) - len(shown)))
            is_cut |= len(shown) < len(rows)
    moved = f"{share(len(diff.moved), diff.unlabelled, 'question')} with no labels moved"
    if diff.moved:
        shown = [_moved_entry(row) for row in diff.moved[:limit]]
        rest = len(diff.moved) - len(shown)
        blocks.append(Entries(f"{moved}, the furthest first", shown, len(shown), False, rest))
        is_cut |= rest > 0
    if is_cut:
        hint = "`ragci diff diff.limit=null` prints all; `ragci diff report=html` writes a page."
        blocks.append(Paragraph(hint, text_only=True))
    title = moved if diff.unlabelled else "No question has a score in both runs"
    if whole is not None:
        title = sentence(words.change(whole.metric, whole.before, whole.after))
        if whole.better or whole.worse:
            title += " Only `ragci gate` tests whether that is chance, and may block a merge."
    if diff.outdated:
        title = diff.outdated.message
        blocks += [Paragraph(diff.outdated.advice), Commands([diff.outdated.command])]
    figures = [Figure("questions", changes[kind], {"change": kind}) for kind in _SECTIONS]
    return View(title, "plain" if whole or diff.unlabelled else "warning", blocks, figures=figures)


def _entry(row: QuestionChange) -> Entry:
    said = row.explanations.get(row.metric, "")
    fields = [
        ("score", change_view.question_row(row).score_change),
        ("cause", change_view.question_row(row).reason),
        ("passage", _quoted(row.passage, "the whole document")),
        ("instead", _quoted(row.instead, "")),
        ("answer", _quoted(row.answer, "(empty)")),
        ("why", said if said != row.detail else ""),
    ]
    return Entry(
        f"{row.id}  {row.question}{aside(row.asked_with)}", [field for field in fields if field[1]]
    )


def _moved_entry(row: Movement) -> Entry:
    unknown = "by how much takes the earlier run's traces, which are absent"
    fields = [
        ("moved", unknown if row.moved is None else f"{row.moved:.0%}"),
        ("failed", row.failure),
        ("lost", _quoted(row.lost, "")),
        ("gained", _quoted(row.gained, "")),
        *zip(
            ("answer was", "answer is"), (_quoted(a, "(empty)") for a in row.answers), strict=False
        ),
    ]
    return Entry(f"{row.id}  {row.question}", [field for field in fields if field[1]])


def _quoted(quote: Quote | None, if_empty: str) -> str:
    if quote is None:
        return ""
    text = shortened(" ".join(quote.text.split()), _QUOTED_CHARS) or if_empty
    home = f"{quote.doc_id}, page {quote.page}" if quote.page else quote.doc_id
    return ": ".join(filter(None, (home, text)))


OUTPUT = Diff


def execute(project: Project) -> Outcome:
    diff, metric, before, after = diff_runs(project)
    questions = question_list(project, diff, before, after, ("Before", "After"))
    changes = changed_settings(before.run.info, after.run.info, {}, project.root)
    names, limit = (before.name, after.name), project.settings.diff.limit
    words = MetricWords([metric], project.settings)
    view = diff_view(diff, questions, names, changes, limit, words)
    view = replace(view, blocks=[*view.blocks, *calibration_notes([metric])])
    changed = [row for row in diff.questions if row.change != "same"]
    return Outcome(replace(diff, questions=changed), view)
