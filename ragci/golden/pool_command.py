"""`ragci golden pool`, once its sides are known: what it stores, and its words."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.runs import estimate_cost
from ragci.golden.decisions import every_passage
from ragci.golden.pool import Pool, Side, with_labels
from ragci.golden.review import review_form
from ragci.golden.review_screen import review_in_terminal
from ragci.golden.reviewing import Review, opened
from ragci.golden.store import command_line
from ragci.judges.ratings import blank_rating, located, ratings_path
from ragci.model.case import Passage
from ragci.model.run import Problem, Unscored, problems_in
from ragci.record import Record
from ragci.report.forms import form_view
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Block, Commands, Entries, Entry, Paragraph, View
from ragci.text.wording import count, some

_LABELS_SHOWN = 3


class NewLabel(Record, frozen=True):
    id: str
    question: str
    doc_id: str | None
    quote: str
    labelled_by: str


class Pooled(Record, frozen=True, kw_only=True):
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


def pool_sides(project: Project, pool: Pool, sides: Sequence[Side]) -> Outcome:
    golden, corpus = project.settings.golden, pool.dataset.corpus
    by_model, page = golden.propose == "model", project.typed_reports.get("html")
    missed = len(pool.tasks(sides))
    if pool.unplaced:
        project.console.warn(
            f"The results of {count(len(pool.unplaced), 'missed question')} can't be rated, since "
            "their text was not found. Set corpus.path to the pipeline's documents, and return "
            "each chunk's original text, or its doc_id with its offsets."
        )
    try:
        if by_model:
            pool.rate_by_model(sides)
        else:
            pool.rate_by_reference(sides)
    finally:
        # What has been paid for is kept, even where the cap on cost ends the command.
        with opened(project, corpus) as review:
            for rating in pool.made:
                review.ratings.add(rating)
    with opened(project, corpus) as review:
        _queue_for_a_person(review, pool, sides)
        before, labels = dict(review.golden.cases), _waiting_labels(review)
        if golden.accept_all:
            _accept_labels(review, by_model)
        ids = review.waiting_for_ratings()
    is_for_a_person = ids and not (by_model or golden.accept_all or page)
    if is_for_a_person and sys.stdin.isatty():
        review_in_terminal(project, corpus, ids, required=False)
        with opened(project, corpus, save=False) as review:
            ids = review.waiting_for_ratings()
    result = Pooled(
        questions=len(review.golden.cases),
        missed=missed,
        rated=len(pool.made),
        labels=labels,
        accepted=sum(
            len(every_passage(case)) > len(every_passage(before.get(id_)))
            for id_, case in review.golden.cases.items()
        ),
        to_review=len(ids),
        problems=problems_in((id_, Unscored("judge", why)) for id_, why in pool.failures.items()),
    )
    view = _view(project, result)
    if page and ids:
        form = review_form(project, review, ids, page["max_trace_bytes"])
        view = form_view(form, page["path"], view.blocks[:-2])
    is_broken = len(pool.failures) > project.settings.gate.max_missing * missed
    return Outcome(result, view, "untrustworthy" if is_broken else "ok")


def plan_pooling(project: Project, pool: Pool, sides: Sequence[Side]) -> Outcome:
    tasks, by_model = pool.tasks(sides), project.settings.golden.propose == "model"
    results = sum(len(task.results) for task in tasks)
    cost = estimate_cost(project, pool.forecasts(sides)) if by_model else None
    title = f"{count(results, 'result')} of {count(len(tasks), 'question')} would be rated"
    return planned(title, cost=cost, missed=len(tasks), results=results)


def _queue_for_a_person(review: Review, pool: Pool, sides: Sequence[Side]) -> None:
    """What is still unrated waits for review, in place of what earlier runs left waiting."""
    ratings = review.ratings
    for id_ in sides[0].keys() & ratings.by_id.keys():
        rated = {key: each for key, each in ratings.by_id[id_].items() if each.rater != "nobody"}
        ratings.by_id[id_] = {
            key: each if each.quote else replace(each, waiting=False) for key, each in rated.items()
        }
    for case, results in pool.tasks(sides):
        for blank in (blank_rating(case, result) for result in results):
            known = ratings.by_id.get(case.id, {}).get(blank.key, blank)
            ratings.add(replace(known, waiting=True))


def _waiting_labels(review: Review) -> list[NewLabel]:
    names = {"model": "model-labelled", "reference": "holds the reference answer"}
    return [
        NewLabel(case.id, case.question, each.doc_id, each.quote, names[each.rater])
        for case in review.golden.cases.values()
        for each in review.ratings.of(case)
        if each.quote and each.waiting and each.rater in names
    ]


def _accept_labels(review: Review, only_the_models: bool) -> None:
    """Accept the quotes, and leave the rest of what waits for review alone."""
    quoted = {
        id_: [
            rating
            for rating in review.ratings.of(case, "model" if only_the_models else "reference")
            if rating.quote and rating.waiting
        ]
        for id_, case in review.golden.cases.items()
    }
    texts = review.texts(Passage(each.doc_id) for ratings in quoted.values() for each in ratings)
    for id_, ratings in quoted.items():
        review.golden.cases[id_] = with_labels(review.golden.cases[id_], located(ratings, texts))
        for rating in ratings:
            review.ratings.add(replace(rating, waiting=False))


def _view(project: Project, result: Pooled) -> View:
    """Its last two blocks say what to do next."""
    golden = project.settings.golden
    title = f"{result.missed:,} of {count(result.questions, 'question')} had unrated results"
    blocks: list[Block] = []
    if result.labels:
        entries = [
            Entry(f"{each.id}  {each.question}", [(each.doc_id or "quote", each.quote)])
            for each in result.labels
        ]
        kinds = " or ".join(sorted({each.labelled_by for each in result.labels}))
        blocks.append(
            Entries(f"{count(len(entries), 'new label')} ({kinds})", entries, _LABELS_SHOWN)
        )
    for problem in result.problems:
        text = f"The model gave no rating for {some(problem.ids, 5)}: {problem.reason}."
        blocks.append(Paragraph(text, "warning"))
    if result.accepted:
        blocks.append(Paragraph(f"{count(result.accepted, 'question')} gained a label."))
    if result.to_review:
        review = command_line(project, "golden review")
        lines = [review, f"{review} report=html"]
        advice = f"{count(result.to_review, 'question')} to review, in a terminal or a browser"
        if golden.propose != "model":
            advice += ", or by a model"
            same = project.typed("gate", "adapter")
            lines.append(command_line(project, "golden pool", *same, "golden.propose=model"))
        return View(title, "plain", [*blocks, Paragraph(f"{advice}:"), Commands(lines)])
    if result.missed or result.accepted:
        ratings = ratings_path(Path(golden.path)).as_posix()
        advice = f"Commit {golden.path} and {ratings}. No acceptance is needed. Next:"
        gate = shlex.join(["ragci", "gate", *project.typed("gate", "adapter", "corpus")])
        return View(title, "plain", [*blocks, Paragraph(advice), Commands([gate])])
    return View(title, "plain", [Paragraph("Nothing waits to be rated.")])
