"""`ragci judge label`: the command, its screen, its page and its words."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from ragci.engine.project import Project
from ragci.engine.recordings import open_recording, run_path
from ragci.errors import InputError
from ragci.io.files import STATE_DIR, make_folder
from ragci.io.rows import write_rows
from ragci.judges.base import Judge
from ragci.judges.labelling import GRADES, Labelling, draw_answers, labels_path
from ragci.judges.loading import chosen_judge
from ragci.judges.pairwise import Pairwise
from ragci.model.item import Item, item_of
from ragci.record import Record, fingerprint
from ragci.report.forms import CommandLine, Conflict, applied_blocks, form_view, user_name
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Commands, Form, Paragraph, View
from ragci.text.wording import count, printable


class Labelled(Record, frozen=True):
    """The result of `judge label`."""

    path: str
    labelled: int
    rows: int
    already_applied: int
    conflicts: list[Conflict]


OUTPUT = Labelled


def execute(project: Project) -> Outcome:
    sample, seed = project.settings.calibrate.sample, project.settings.seed
    judge, metric = chosen_judge(project)
    if not judge.answers:
        raise InputError(f"{judge.name} rates results. People rate them with `ragci golden pool`.")
    path = project.root / labels_path(project.settings.calibrate.labels, metric)
    graded = [project.root / name for name in project.settings.review.files]
    _lock(project, path)
    if graded and not path.exists():
        raise InputError(
            f"These grades are of the answers in {path}, which this clone doesn't have. Apply "
            "them where their page was written, or copy that file here."
        )
    if not path.exists():
        write_rows(path, draw_answers(_answers(project, judge), judge, sample, seed))
    elif not graded:
        project.console.note(f"Going on with {path}. For a new draw, set another calibrate.labels.")
    labelling = Labelling(path, judge, metric, sample, seed)
    page = project.typed_reports.get("html")
    applied = labelling.apply(graded, project.settings.review.overrule)
    if not (graded or page):
        _label_in_terminal(labelling)

    def command(word: str, *overrides: str) -> str:
        options = project.typed("judge", "llm", "calibrate")
        return shlex.join(["ragci", "judge", word, *options, *overrides])

    again = partial(command, "label")
    blocks = applied_blocks(applied, again) if graded else []
    if page and labelling.queue():
        view = form_view(_grading_form(labelling, again), page["path"], blocks)
    else:
        title = f"{labelling.labelled:,} of {count(len(labelling.labels), 'answer')} labelled"
        advice = Paragraph(f"They are in {path}. Compare the judge with them:")
        view = View(title, "plain", [*blocks, advice, Commands([command("calibrate")])])
    counts = labelling.labelled, len(labelling.labels), applied.repeated
    return Outcome(Labelled(path.as_posix(), *counts, applied.conflicts), view, applied.status)


def plan(project: Project) -> Outcome:
    calibrate = project.settings.calibrate
    path = labels_path(calibrate.labels, chosen_judge(project)[1]).as_posix()
    return planned(f"{count(calibrate.sample, 'label')} would be collected in {path}", path=path)


def _lock(project: Project, path: Path) -> None:
    make_folder(folder := project.root / STATE_DIR)
    lock = FileLock(folder / f"{fingerprint(str(path.resolve()))}.lock")
    try:
        project.cleanup.enter_context(lock.acquire(0))
    except Timeout as error:
        raise InputError(f"Another `ragci judge label` is writing {path}.") from error


def _answers(project: Project, judge: Judge) -> list[Item]:
    if not isinstance(judge, Pairwise):
        return list(_answers_in(project, run_path(project)).values())
    named = project.settings.compare
    ours = _answers_in(project, named.a or run_path(project))
    theirs = _answers_in(project, named.b or project.settings.gate.baseline)
    pairs = []
    for item, other in ((ours[key], theirs[key]) for key in ours if key in theirs):
        # Sorted, so that the order of the chunks favours neither run.
        chunks = tuple(sorted({*(item.context or ()), *(other.context or ())}))
        pairs.append(replace(item, answer_b=other.answer, context=chunks, cited=()))
    return pairs


def _answers_in(project: Project, name: str) -> dict[tuple[str, str], Item]:
    stored = open_recording(project, name).stored if (project.root / name).exists() else None
    items = ((seen.question, item_of(seen)) for seen in (stored.observations() if stored else ()))
    if answers := {(question.case.id, question.key): item for question, item in items if item}:
        return answers
    command = "baseline" if name == project.settings.gate.baseline else "run"
    raise InputError(f"There are no answers in {name}. Run `ragci {command} runner.answers=true`.")


def _grading_form(labelling: Labelling, command: CommandLine) -> Form:
    header = GRADES.stamp | {"metric": labelling.metric, "scale": list(labelling.grades)}
    items = []
    for at in labelling.queue():
        id_, parts, notes = labelling.labels[at].id, labelling.shown(at), labelling.dispute(at)
        key = fingerprint(header, id_, parts, notes)
        shown = {"shown": fingerprint(parts), "parts": parts, "notes": notes}
        items.append({"key": key, "id": id_, "settles": bool(notes), **shown})
    file = f"grades-{fingerprint(items)[:6]}.json"
    return Form(
        title=f"Grade {count(len(items), 'answer')} for {labelling.metric}",
        instructions="Give each answer the grade that fits it best. You may stop at any time, but "
        "none can be skipped, so that the graded answers stay a fair sample.",
        file=file,
        command=command(f"review.decisions={file}"),
        header=header,
        data={"items": items, "grades": list(labelling.grades.items()), "task": labelling.task},
        script=(files(__package__) / "grading.js").read_text(encoding="utf-8"),
    )


def _label_in_terminal(labelling: Labelling) -> None:
    """No answer can be skipped, or the labelled ones would not be a random sample."""
    queue, done = labelling.queue(), 0
    while done < len(queue):
        at = queue[done]
        parts = [*labelling.shown(at), *labelling.task, *labelling.dispute(at)]
        grade = _ask(f"{labelling.metric}: {done + 1} of {len(queue)}", parts, labelling.grades)
        if grade == "q":
            return
        if grade != "u":
            labelling.grade(at, grade, user_name())
            done += 1
        elif done:
            done -= 1
            labelling.take_back(queue[done])


def _ask(heading: str, parts: Sequence[tuple[str, str]], grades: Mapping[str, str]) -> str:
    """One of `grades`, `u` to undo or `q` to stop. Lines are read, so they may be piped in."""
    console = Console(stderr=True)
    console.print()
    console.rule(Text(printable(heading)))
    for label, text in parts:
        name = Text(printable(label), "bold cyan")
        console.print(name, Text(printable(text)), sep="\n", end="\n\n")
    for grade, meaning in grades.items():
        console.print(Text.assemble((f"{grade:>5}  ", "bold"), printable(meaning)))
    allowed = {grade.casefold(): grade for grade in (*grades, "u", "q")}
    while True:
        console.print(Text(f"Grade ({', '.join(grades)}), u to undo or q to stop: "), end="")
        typed = (sys.stdin.readline() or "q").strip().casefold().replace(",", ".")
        if typed in allowed:
            return allowed[typed]
