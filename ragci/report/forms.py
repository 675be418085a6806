"""The pages of `golden review` and `judge label`, and their results in words."""

from collections.abc import Callable, Sequence

from ragci.gate.change_words import case_context
from ragci.golden.decisions import REVIEW
from ragci.golden.records import provenance_of
from ragci.golden.reviewing import Review, Reviewed
from ragci.golden.suggested import MARK, PROPOSED, suggested
from ragci.judges.labelling import GRADES, Labelling
from ragci.model.case import PAGE, Case, Passage
from ragci.model.golden_file import case_to_row
from ragci.record import fingerprint
from ragci.report.decisions import Applied
from ragci.report.view import Block, Commands, Entries, Entry, Form, Paragraph, View
from ragci.text.wording import count

CommandLine = Callable[..., str]
"""Turns overrides into the line to type."""
_MARKS = {"approximate": "placed approximately", PROPOSED: "proposed by a program"}


def case_notes(case: Case, is_change: bool) -> list[tuple[str, str]]:
    """What a reviewer reads after the question and its answer."""
    notes = {
        "Also accepted": "; ".join(case.accepted_answers),
        "Must contain": "; ".join(case.must_contain),
        "Must not contain": "; ".join(case.must_not_contain),
        "Already in the set": "Rejecting drops this change, and keeps the question." * is_change,
    }
    return [(label, text) for label, text in notes.items() if text]


def origin(case: Case) -> str:
    shown = map(provenance_of(case).get, ("origin", "file", "model", "document"))
    return ", ".join(str(own) for own in shown if own)


def passage_remarks(passage: Passage) -> str:
    page, mark = passage.extra.get(PAGE), _MARKS.get(str(passage.extra.get(MARK)))
    return ", ".join(filter(None, (page and f"page {page}", mark)))


def review_form(review: Review, documents: dict[str, str], command: CommandLine) -> Form:
    items = [
        {
            "key": fingerprint(candidate),
            "case": case_to_row(candidate.case),
            "origin": origin(candidate.case),
            "context": case_context(candidate.case),
            "notes": case_notes(candidate.case, candidate.case.id in review.changes),
            "suggested": suggested(candidate.case),
            "remarks": [passage_remarks(p) for p in candidate.case.required_passages],
            "doubts": candidate.doubts,
        }
        for candidate in review.queue
    ]
    file = f"review-{fingerprint(items)[:6]}.json"
    return Form(
        "review",
        f"Review {count(len(items), 'question')}",
        "Accept a question if its answer is right and its passages support that answer. "
        "Correct it first where you can, and reject it where you can't.",
        file,
        command(f"review.decisions={file}"),
        REVIEW.stamp,
        {"items": items, "documents": list(documents.items())},
    )


def grading_form(labelling: Labelling, command: CommandLine) -> Form:
    shown = [(labelling.labels[at].id, labelling.shown(at)) for at in labelling.queue()]
    header = GRADES.stamp | {"metric": labelling.metric, "scale": list(labelling.grades)}
    items = [
        {"key": fingerprint(header, id_, own), "id": id_, "shown": fingerprint(own), "parts": own}
        for id_, own in shown
    ]
    file = f"grades-{fingerprint(items)[:6]}.json"
    return Form(
        "grading",
        f"Grade {count(len(items), 'answer')} for {labelling.metric}",
        "Give each answer the grade that fits it best. You may stop at any time, but none can be "
        "skipped, so that the graded answers stay a fair sample.",
        file,
        command(f"review.decisions={file}"),
        header,
        {"items": items, "grades": list(labelling.grades.items())},
    )


def form_view(form: Form, page: str, before: Sequence[Block]) -> View:
    advice = (
        f"Send {page} to the person who knows the answers. It opens in any browser, with no "
        f"network, and holds the text that it shows. They send back {form.file}. Then run:"
    )
    return View(form.title, "plain", [*before, Paragraph(advice), Commands([form.command]), form])


def applied_blocks(applied: Applied, again: CommandLine) -> list[Block]:
    """`again` gives the command that applies a file."""
    conflicts = applied.conflicts
    text = f"Applied {count(len(applied.decisions), 'decision')}; {applied.repeated:,} had been "
    text += f"applied already; {count(len(conflicts), 'conflict')}."
    blocks: list[Block] = [Paragraph(text, "warning" if conflicts else "plain")]
    entries = [
        Entry(f"{c.id}  {c.question}", [(c.file, c.decision), ("not applied", c.reason)])
        for c in conflicts
    ]
    blocks += [Entries("Conflicts", entries, len(entries))] if entries else []
    if files := dict.fromkeys(conflict.file for conflict in conflicts if conflict.can_overrule):
        lines = [again(f"review.decisions={file}", "review.overrule=true") for file in files]
        blocks += [Paragraph("What came first was kept. To let a file win:"), Commands(lines)]
    return blocks


def review_view(
    result: Reviewed, path: str, has_source: bool, command: CommandLine, before: Sequence[Block]
) -> View:
    blocks = list(before)
    if result.accepted or result.rejected or result.to_review:
        decided = f"Accepted {result.accepted:,} and rejected {result.rejected:,}"
        step = command("golden review" if result.to_review else "golden check")
        blocks.append(Paragraph(f"{decided}; {result.to_review:,} still to review."))
        blocks += [
            Paragraph("Next:"),
            Commands([step, *[f"{step} report=html"] * bool(result.to_review)]),
        ]
    else:
        blocks.append(Paragraph("No candidate is waiting."))
        if result.questions and not has_source and not before:
            step = command("golden review", f"golden.source={path}")
            advice = "To go through the set's unreviewed questions, in a terminal or a browser:"
            blocks += [Paragraph(advice), Commands([step, f"{step} report=html"])]
    return View(f"{path} has {count(result.questions, 'question')}", "plain", blocks)


def label_view(labelling: Labelling, next_command: str, before: Sequence[Block]) -> View:
    advice = Paragraph(f"They are in {labelling.path}. Compare the judge with them:")
    title = f"{labelling.labelled:,} of {count(len(labelling.labels), 'answer')} labelled"
    return View(title, "plain", [*before, advice, Commands([next_command])])
