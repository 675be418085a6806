"""`ragci judge label`"""

import shlex
from functools import partial

from ragci.engine.project import Project
from ragci.gate.compare import load_sides, read_answered
from ragci.gate.finding import run_path
from ragci.io.rows import write_rows
from ragci.judges.base import Judge
from ragci.judges.label_screen import label_in_terminal
from ragci.judges.labelling import Labelled, Labelling, draw_answers, labels_path, lock_labels
from ragci.judges.loading import chosen_judge
from ragci.judges.pairwise import Pairwise
from ragci.model.item import Item, item_of
from ragci.report.forms import applied_blocks, form_view, grading_form, label_view
from ragci.report.outcome import Outcome, planned
from ragci.text.wording import count

OUTPUT = Labelled


def execute(project: Project) -> Outcome:
    sample, seed = project.settings.calibrate.sample, project.settings.seed
    judge, metric = chosen_judge(project)
    path = project.root / labels_path(project.settings.calibrate.labels, metric)
    project.cleanup.enter_context(lock_labels(project.root, path))
    files = [project.root / name for name in project.settings.review.files]
    if not path.exists():
        write_rows(path, draw_answers(_answers(project, judge), judge, sample, seed))
    elif not files:
        project.console.note(f"Going on with {path}. For a new draw, set another calibrate.labels.")
    labelling = Labelling(path, judge, metric, sample, seed)
    page = project.typed_reports.get("html")
    applied = labelling.apply(files, project.settings.review.overrule)
    if not (files or page):
        label_in_terminal(labelling)

    def command(word: str, *overrides: str) -> str:
        options = project.typed("judge", "llm", "calibrate")
        return shlex.join(["ragci", "judge", word, *options, *overrides])

    blocks = applied_blocks(applied, partial(command, "label")) if files else []
    if page and labelling.queue():
        view = form_view(grading_form(labelling, partial(command, "label")), page["path"], blocks)
    else:
        view = label_view(labelling, command("calibrate"), blocks)
    counts = labelling.labelled, len(labelling.labels), applied.repeated
    return Outcome(Labelled(path.as_posix(), *counts, applied.conflicts), view)


def plan(project: Project) -> Outcome:
    calibrate = project.settings.calibrate
    path = labels_path(calibrate.labels, chosen_judge(project)[1]).as_posix()
    return planned(f"{count(calibrate.sample, 'label')} would be collected in {path}", path=path)


def _answers(project: Project, judge: Judge) -> list[Item]:
    if isinstance(judge, Pairwise):
        return list(load_sides(project).pairs.values())
    return list(
        filter(None, map(item_of, read_answered(project, run_path(project)).observations()))
    )
