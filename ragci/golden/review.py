"""`ragci golden review`"""

from functools import partial

from ragci.engine.project import Project
from ragci.golden.decisions import apply_decisions
from ragci.golden.files import command_line, golden_store, other_source
from ragci.golden.importing import import_source
from ragci.golden.review_screen import review_in_terminal
from ragci.golden.reviewing import Review, Reviewed
from ragci.report.decisions import Applied
from ragci.report.forms import applied_blocks, form_view, review_form, review_view
from ragci.report.outcome import Outcome
from ragci.text.wording import some

OUTPUT = Reviewed


def execute(project: Project, save: bool = True) -> Outcome:
    settings, golden, warn = project.settings, project.settings.golden, project.console.warn
    if (source := other_source(project)) is not None:
        for row in import_source(project.root, settings, warn, save, hold_all=True).skipped:
            warn(f"Skipped {row.where}: {row.reason}.")
    store, corpus, applied = golden_store(project), project.corpus(), Applied()
    if files := [project.root / name for name in settings.review.files]:
        with store.editing(save) as cases:
            applied = apply_decisions(cases, corpus, files, settings.review.overrule)
    has_source, page = golden.source is not None, project.typed_reports.get("html")
    review = Review(store, corpus, has_source and source is None)
    if save and golden.accept_all:
        review.accept_all()
    elif save and review.queue and not (files or page):
        review_in_terminal(review)
    result, command = review.result(applied), partial(command_line, project)
    again = partial(command, "golden review")
    blocks = applied_blocks(applied, again) if files else []
    if save and page and review.queue and not golden.accept_all:
        documents = review.documents(page["max_trace_bytes"])
        if large := sorted(review.texts.keys() - documents.keys()):
            warn(f"The page has no room for {some(large)}. Raise report.html.max_trace_bytes.")
        form = review_form(review, documents, again)
        return Outcome(result, form_view(form, page["path"], blocks))
    return Outcome(result, review_view(result, golden.path, has_source, command, blocks))


def plan(project: Project) -> Outcome:
    project.console.note("Dry run: nothing is saved.")
    return execute(project, save=False)
