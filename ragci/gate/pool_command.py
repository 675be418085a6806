"""`ragci golden pool`. It lies beside the gate, because one of its sides is the gate's baseline."""

import sys

from msgspec.structs import replace

from ragci.engine.evaluator import Evaluator
from ragci.engine.loading import load_configuration, load_dataset
from ragci.engine.project import Project
from ragci.engine.recordings import open_recording, returned, run_path
from ragci.engine.runs import estimate_cost
from ragci.errors import InputError
from ragci.gate.reference import reference_for_reading
from ragci.golden.pool import Pool, Side, new_passages
from ragci.golden.review import Session, review_page
from ragci.golden.reviewing import Review
from ragci.golden.store import command_line
from ragci.judges.rater import RaterKind, Rating, Ratings
from ragci.model.run import Problem, Unscored, problems_in
from ragci.record import Record
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Block, Commands, Entries, Entry, Paragraph, View
from ragci.text.wording import count, share, some

_LABELS_SHOWN = 3
_FOUND_BY = {"model": "model-labelled", "reference": "holds the reference answer"}


class NewLabel(Record, frozen=True):
    id: str
    question: str
    doc_id: str | None
    quote: str
    labelled_by: str


class Pooled(Record, frozen=True):
    """The result of `golden pool`."""

    questions: int
    missed: int
    """Questions that a side missed, or that have no passage, with results that nobody had rated."""
    rated: int
    """Results that the model, or the search for the reference answer, rated now."""
    labels: list[NewLabel]
    """The quotes that they found now, or that still waited for review."""
    accepted: int
    """Questions that gained a label in the golden file."""
    to_review: int
    problems: list[Problem]
    """Questions on which the model gave no rating. They wait for a person."""


OUTPUT = Pooled


def execute(project: Project) -> Outcome:
    pool, sides = _sides(project)
    golden, page = project.settings.golden, "html" in project.typed_reports
    review = Review(project, pool.dataset.corpus)
    missed = len(pool.tasks(sides))
    if pool.unplaced:
        project.console.warn(
            f"The results of {count(len(pool.unplaced), 'missed question')} can't be rated, since "
            "their text was not found. Set corpus.path to the pipeline's documents, and return "
            "each chunk's original text, or its doc_id with its offsets."
        )
    rater: RaterKind = "model" if golden.propose == "model" else "reference"
    rate = pool.rate_by_model if rater == "model" else pool.rate_by_reference
    try:
        rate(sides)
    finally:
        # What has been paid for is kept, even where the cap on cost ends the command.
        with review.editing():
            review.ratings.add(*pool.made)
    with review.editing():
        before, ratings = dict(review.golden.cases), review.ratings
        _queue_for_a_person(ratings, pool, sides)
        labels = [
            NewLabel(case.id, case.question, each.doc_id, each.quote, _FOUND_BY[each.rater])
            for case in before.values()
            for each in ratings.quotes(case)
            if each.rater in _FOUND_BY
        ]
        if golden.accept_all:
            for case in before.values():
                review.golden.cases[case.id] = pool.labelled(case, rater)
                ratings.add(*(replace(each, waiting=False) for each in ratings.quotes(case, rater)))
    is_for_a_person = rater != "model" and not (golden.accept_all or page) and sys.stdin.isatty()
    if is_for_a_person and (ids := review.waiting_for_ratings()):
        Session(review, ids).run()
    ids, cases = review.waiting_for_ratings(), review.golden.cases
    result = Pooled(
        questions=len(cases),
        missed=missed,
        rated=len(pool.made),
        labels=labels,
        accepted=sum(bool(new_passages(before.get(id_), case)) for id_, case in cases.items()),
        to_review=len(ids),
        problems=problems_in((id_, Unscored("judge", why)) for id_, why in pool.failures.items()),
    )
    if page and ids:
        view = review_page(review, ids, _findings(result))
    else:
        title = f"{share(missed, len(cases), 'question')} had unrated results"
        view = View(title, "plain", [*_findings(result), *_next_steps(pool, result)])
    is_broken = len(pool.failures) > project.settings.gate.max_missing * missed
    return Outcome(result, view, "untrustworthy" if is_broken else "ok")


def plan(project: Project) -> Outcome:
    pool, sides = _sides(project)
    tasks = pool.tasks(sides)
    cost = None
    if project.settings.golden.propose == "model":
        pool.take_labels("model")
        # One call for each side that misses is the most that it takes.
        requests = [pool.request(*task) for side in sides for task in pool.tasks([side])]
        cost = estimate_cost(project, [pool.rater.model.forecast(*each) for each in requests])
    results = sum(len(unrated) for _, unrated in tasks)
    title = f"{count(results, 'result')} of {count(len(tasks), 'question')} would be rated"
    return planned(title, cost=cost, missed=len(tasks), results=results)


def _sides(project: Project) -> tuple[Pool, list[Side]]:
    """The latest run's side, and the baseline's. The pipeline is asked what the run lacks."""
    dataset, name, settings = load_dataset(project), run_path(project), project.settings
    has_run = (project.root / name).exists() or settings.gate.run
    run = open_recording(project, name) if has_run else None
    baseline, warn = reference_for_reading(project).baseline, project.console.warn
    latest = returned(run, dataset) if run else {}
    unasked = [each.case for each in dataset.questions if each.case.id not in latest]
    if unasked and project.has_pipeline and not (settings.gate.run or settings.dry_run):
        with project.console.progress("Questions", len(unasked)) as advance:
            for case, trace in Evaluator(settings.runner).ask(load_configuration(project), unasked):
                latest[case.id] = trace
                advance()
        if errors := [trace.error for trace in latest.values() if trace.error]:
            warn(f"The pipeline failed on {count(len(errors), 'question')}: {errors[0]}")
    elif run is None and not project.has_pipeline:
        raise InputError(f"There is no run at {name}. Make one with `ragci run`.")
    elif unasked:
        warn(f"Left out: {count(len(unasked), 'question')} that {name} lacks.")
    earlier = returned(baseline, dataset) if baseline else {}
    if baseline and baseline.run.results and not earlier:
        warn(
            f"{baseline.name} doesn't say what its pipeline returned, so only the latest run is "
            "rated. For a gate to use new labels, run `ragci baseline` on its commit."
        )
    recording = baseline or run
    primary = recording.run.info.primary if recording else settings.metrics.primary
    return Pool(project, dataset, primary), [latest, earlier]


def _queue_for_a_person(ratings: Ratings, pool: Pool, sides: list[Side]) -> None:
    """What is still unrated waits for review, in place of what earlier runs left waiting."""
    for id_ in sides[0].keys() & ratings.by_id.keys():
        rated = [each for each in ratings.by_id.pop(id_).values() if each.rater != "nobody"]
        ratings.add(*(each if each.quote else replace(each, waiting=False) for each in rated))
    for case, results in pool.tasks(sides):
        for blank in (Rating.of(case, result) for result in results):
            known = ratings.by_id.get(case.id, {}).get(blank.key, blank)
            ratings.add(replace(known, waiting=True))


def _findings(result: Pooled) -> list[Block]:
    blocks: list[Block] = []
    if result.labels:
        entries = [
            Entry(f"{each.id}  {each.question}", [(each.doc_id or "quote", each.quote)])
            for each in result.labels
        ]
        kinds = " or ".join(sorted({each.labelled_by for each in result.labels}))
        title = f"{count(len(entries), 'new label')} ({kinds})"
        blocks.append(Entries(title, entries, _LABELS_SHOWN))
    for problem in result.problems:
        text = f"The model gave no rating for {some(problem.ids, 5)}: {problem.reason}."
        blocks.append(Paragraph(text, "warning"))
    if result.accepted:
        blocks.append(Paragraph(f"{count(result.accepted, 'question')} gained a label."))
    return blocks


def _next_steps(pool: Pool, result: Pooled) -> list[Block]:
    project, golden = pool.project, pool.project.settings.golden
    same = "gate", "adapter", "corpus", "golden.path"
    if result.to_review:
        review = command_line(project, "golden review")
        lines = [review, f"{review} report=html"]
        if golden.propose != "model":
            lines.append(project.suggest("golden pool", "golden.propose=model", repeat=same))
        return [Paragraph(f"{count(result.to_review, 'question')} to review:"), Commands(lines)]
    if result.missed or result.accepted:
        advice = f"Commit {golden.path} and {pool.ratings.path}. No acceptance is needed. Next:"
        return [Paragraph(advice), Commands([project.suggest("gate", repeat=same)])]
    return [Paragraph("Nothing waits to be rated.")]
