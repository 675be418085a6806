"""`ragci golden review`: the command, its page and its words."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path

from ragci.engine.project import Project
from ragci.golden.decisions import OF_A_PLACE, REVIEW, RULES, Item
from ragci.golden.importing import import_source
from ragci.golden.records import suggested
from ragci.golden.review_screen import (
    RATING_NOTE,
    origin,
    remarks,
    review_in_terminal,
)
from ragci.golden.reviewing import Review, documents_of, opened
from ragci.golden.store import command_line, other_source
from ragci.model.golden_file import passage_to_row
from ragci.record import Record, fingerprint
from ragci.report.forms import Applied, Conflict, applied_blocks, form_view
from ragci.report.outcome import Outcome
from ragci.report.summary import case_context
from ragci.report.view import Block, Commands, Form, Paragraph, View
from ragci.text.wording import count, some


class Reviewed(Record, frozen=True):
    accepted: int
    rejected: int
    """Questions and changes that were turned down, and questions that were removed."""
    to_review: int
    questions: int
    """In the golden set now."""
    edited: int
    """Changed by a decisions file, and still to review."""
    already_applied: int
    conflicts: list[Conflict]


OUTPUT = Reviewed


def execute(project: Project, save: bool = True) -> Outcome:
    settings, golden, warn = project.settings, project.settings.golden, project.console.warn
    if (source := other_source(project)) is not None:
        for row in import_source(project.root, settings, warn, save, hold_all=True).skipped:
            warn(f"Skipped {row.where}: {row.reason}.")
    corpus, page = project.corpus(), project.typed_reports.get("html")
    paths = [project.root / name for name in settings.review.files]
    whole_set = golden.source is not None and source is None
    with opened(project, corpus, save) as review:
        applied = review.apply_files(paths, Path(golden.path).name, settings.review.overrule)
        waiting = [*review.waiting(), *(review.unreviewed(every=True) if whole_set else ())]
        ids = list(dict.fromkeys([*waiting, *review.unreviewed(every=False)]))
        rulings = Counter(applied.decisions)
        if save and golden.accept_all:
            rulings["accepted"] += review.accept_unseen(review.items(dict.fromkeys(waiting)))
    again = partial(command_line, project, "golden review")
    blocks = applied_blocks(applied, again) if paths else []
    if save and ids and page and not golden.accept_all:
        form = review_form(project, review, ids, page["max_trace_bytes"])
        result = _result(review, rulings, applied, whole_set)
        return Outcome(result, form_view(form, page["path"], blocks), applied.status)
    if save and ids and not (paths or golden.accept_all):
        rulings.update(review_in_terminal(project, corpus, ids, required=bool(waiting)))
        with opened(project, corpus, save=False) as review:
            pass
    result = _result(review, rulings, applied, whole_set and not golden.accept_all)
    if not any(conflict.can_overrule for conflict in applied.conflicts):
        blocks += _next_steps(project, result, len(review.unreviewed(every=False)), bool(paths))
    title = f"{golden.path} has {count(result.questions, 'question')}"
    return Outcome(result, View(title, "plain", blocks), applied.status)


def plan(project: Project) -> Outcome:
    project.console.note("Dry run: nothing is saved.")
    return execute(project, save=False)


def _result(review: Review, rulings: Counter[str], applied: Applied, whole_set: bool) -> Reviewed:
    return Reviewed(
        rulings["accepted"],
        rulings["rejected"] + rulings["removed"],
        len({*review.waiting(), *(review.unreviewed(every=True) if whole_set else ())}),
        len(review.golden.cases),
        applied.decisions.count("edited"),
        applied.repeated,
        applied.conflicts,
    )


def _next_steps(project: Project, result: Reviewed, unquoted: int, applied: bool) -> list[Block]:
    review, golden = command_line(project, "golden review"), project.settings.golden
    tally = f"Accepted {result.accepted:,} and rejected {result.rejected:,}; "
    tally += f"{result.to_review:,} still to review."
    if result.to_review:
        return [Paragraph(f"{tally} Next:"), Commands([review, f"{review} report=html"])]
    if result.accepted or result.rejected:
        # A question is gated only once the baseline has it.
        step = "baseline" if project.has_pipeline else "golden check"
        return [Paragraph(f"{tally} Next:"), Commands([command_line(project, step)])]
    if unquoted:
        advice = f"To find a passage for {count(unquoted, 'question')} that lack one:"
    elif result.questions and golden.source is None and not applied:
        advice = "To go through the set's unreviewed questions, in a terminal or a browser:"
        review = command_line(project, "golden review", f"golden.source={golden.path}")
    else:
        return [Paragraph("No candidate is waiting.")]
    text = f"No candidate is waiting. {advice}"
    return [Paragraph(text), Commands([review, f"{review} report=html"])]


def review_form(project: Project, review: Review, ids: Sequence[str], most_chars: int) -> Form:
    items = review.items(ids)
    # The documents that the questions name come first, and the others as far as there is room.
    named = review.texts(documents_of(items))
    documents: dict[str, str] = {}
    in_corpus = 0
    for doc_id, text in named.items():
        if len(text) <= most_chars:
            documents[doc_id], most_chars = text, most_chars - len(text)
    for document in review.corpus or ():
        in_corpus += 1
        if document.doc_id not in named and len(document.text) <= most_chars:
            documents[document.doc_id] = document.text
            most_chars -= len(document.text)
    if large := sorted(named.keys() - documents.keys()):
        project.console.warn(
            f"The page has no room for {some(large)}. Raise report.html.max_trace_bytes."
        )
    shown = [_item_data(item) for item in items]
    file = f"review-{fingerprint(shown)[:6]}.json"
    return Form(
        title=f"Review {count(len(items), 'question')}",
        instructions="Accept a question if its answer is right and its passages support that "
        "answer. Correct it first where you can, and turn it down where you can't.",
        file=file,
        command=command_line(project, "golden review", f"review.decisions={file}"),
        header=REVIEW.stamp | {"golden": Path(project.settings.golden.path).name},
        data={
            "items": shown,
            "documents": list(documents.items()),
            "absent": in_corpus - len(documents),
            "rules": RULES,
            "ofAPlace": OF_A_PLACE,
            "ratingNote": RATING_NOTE,
        },
        script=(files(__package__) / "review.js").read_text(encoding="utf-8"),
    )


def _item_data(item: Item) -> dict[str, object]:
    decision, passages = item.decided("edited"), item.case.required_passages
    return {
        "key": fingerprint(decision),
        "entry": decision,
        "rulings": item.rulings,
        "origin": origin(item),
        "context": case_context(item.case),
        "notes": item.notes,
        "doubts": item.doubts,
        "suggested": suggested(item.case),
        "results": [passage_to_row(result) for result in item.results.values()],
        "remarks": [(each.text, remarks(each)) for p in passages for each in (p, *p.alternatives)],
        "expected": item.expected_words,
    }
