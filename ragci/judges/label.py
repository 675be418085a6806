"""`ragci judge label`: collects people's grades for a random sample of answers."""

import random
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from ragci.engine.project import Project
from ragci.engine.recordings import open_recording, run_path
from ragci.errors import InputError
from ragci.io.files import STATE_DIR, make_folder
from ragci.io.rows import TABLE_SUFFIXES, json_rows, write_rows
from ragci.io.tables import column_name
from ragci.judges.base import Judge, MetricJudge
from ragci.judges.labels import drawn_labels_path, read_labels
from ragci.judges.loading import chosen_judge
from ragci.judges.pairwise import Pairwise, swapped
from ragci.model.formats import Format
from ragci.model.trace import WIN_SCORES, Item, Label, item_of
from ragci.record import Record, fingerprint
from ragci.report.forms import Applied, CommandLine, Conflict, applied_blocks, form_view, user_name
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Commands, Form, Paragraph, View
from ragci.text.wording import count, printable

# The unlabelled answers narrow the corrected mean; past this many they add little.
_MOST_DRAWN = 1000
_SWAPPED = {"A": "B", "B": "A"}
_TEMPLATE_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)


class GradeDecision(Record, frozen=True):
    id: str
    shown: str
    """A hash of the texts as the page showed them."""
    grade: str
    settles: bool = False
    """The page showed two people's grades, and asked for the one that stands."""


class GradesFile(Record, frozen=True):
    metric: str
    scale: list[str]
    decisions: list[GradeDecision]
    reviewer: str = ""


GRADES = Format("grades", 1, GradesFile, "Save it from the page of `ragci judge label`.")


def labels_path(named: str | None, metric: str) -> Path:
    if (path := Path(named or drawn_labels_path(metric))).suffix.lower() in TABLE_SUFFIXES:
        raise InputError(f"`judge label` writes JSONL, not {path}. Set another calibrate.labels.")
    return path


def draw_answers(items: Iterable[Item], judge: Judge, sample: int, seed: int) -> list[Item]:
    """A random sample. It holds no scores, so it serves later versions of the judge too."""
    is_metric = isinstance(judge, MetricJudge)
    if not (
        usable := [i for i in items if not judge.lacking(i) and (is_metric or judge.asks_about(i))]
    ):
        raise InputError(f"The run has no answer that {judge.name} could grade.")
    drawn = random.Random(seed).sample(usable, min(len(usable), max(_MOST_DRAWN, sample)))
    if "context" in judge.reads:
        return drawn
    return [replace(item, context=None, cited=()) for item in drawn]


def task_of(judge: Judge, metric: str) -> list[tuple[str, str]]:
    """What the judge is asked, so that a person answers the same question."""
    if isinstance(judge, MetricJudge):
        return [("Your task", "Choose what is true of the answer.")]
    task = [("Your task", " ".join(_TEMPLATE_TAG.sub("", judge.settings.prompt).split()))]
    criterion = metric.removeprefix(f"{judge.name}_")
    if meaning := getattr(judge.settings, "criteria", {}).get(criterion):
        task.append((f"Grade only this: {criterion}", meaning))
    return task


class Labelling:
    """A labels file, and which of its rows to grade next. Rows are named by their position.

    Besides `human`, a row has `graded_by`. A second opinion goes in `other_grades`, by person, and
    makes the row `disputed` until someone grades it again.
    """

    def __init__(self, path: Path, judge: Judge, metric: str, sample: int, seed: int) -> None:
        self.path, self.metric, self._sample = path, metric, sample
        self.task = task_of(judge, metric)
        self._earlier: dict[int, tuple[dict[str, Any], Label]] = {}
        self._reads, self._pairwise = judge.reads, isinstance(judge, Pairwise)
        self.labels = read_labels(path, judge.levels, self._pairwise)
        self._rows = [row for _, row in json_rows(path)]
        names = list(WIN_SCORES) if self._pairwise else [f"{level:g}" for level in judge.levels]
        self.grades = dict(zip(names, judge.levels.values(), strict=True))
        self._scores = dict(zip(names, judge.levels, strict=True))
        rng = random.Random(seed)
        self._order = rng.sample(range(len(self.labels)), len(self.labels))
        # People favour a position too, so half of the pairs are shown the other way round.
        self._swapped = {at for at in self._order if self._pairwise and rng.random() < 0.5}

    @property
    def labelled(self) -> int:
        return sum(label.human is not None for label in self.labels)

    def queue(self) -> list[int]:
        unlabelled = [at for at in self._order if self.labels[at].human is None]
        disputed = [at for at in self._order if self._rows[at].get("disputed")]
        return [*disputed, *unlabelled[: max(0, self._sample - self.labelled)]]

    def dispute(self, at: int) -> list[tuple[str, str]]:
        """Who gave which grade, as the row is shown."""
        if not self._rows[at].get("disputed"):
            return []
        grades = [(self._grader(at), self._grade_of(at)), *self._others(at).items()]
        said = "; ".join(f"{by} gave {self._as_shown(at, grade)}" for by, grade in grades)
        return [("Conflict", f"{said}. Your grade will stand.")]

    def shown(self, at: int, swap: bool | None = None) -> list[tuple[str, str]]:
        """The texts that the judge reads, each with its heading, and nothing more."""
        swap = at in self._swapped if swap is None else swap
        item, parts = swapped(self.labels[at]) if swap else self.labels[at], []
        if "context" in self._reads:
            parts += [(f"Chunk {n}", text) for n, text in enumerate(item.context or (), 1)]
            parts = parts or [("Chunks", "No text was retrieved.")]
        parts += [(name, str(value)) for name, value in item.inputs.items()]
        parts += [(f"Earlier, {turn.role}", turn.content) for turn in item.history]
        parts.append(("Question", item.question))
        if "reference" in self._reads:
            reference = "There is no answer." if item.unanswerable else "\n".join(item.references)
            parts.append(("Reference", reference))
        for name in sorted(self._reads & {"must_contain", "must_not_contain"}):
            if texts := getattr(item, name):
                parts.append((name.replace("_", " ").capitalize(), "\n".join(texts)))
        if item.answer_b is None:
            return [*parts, ("Answer", item.answer)]
        return [*parts, ("Answer A", item.answer), ("Answer B", item.answer_b)]

    def grade(self, at: int, grade: str, by: str) -> None:
        """Save a grade for the row as it was shown."""
        self._earlier[at] = self._rows[at], self.labels[at]
        self._set(at, self._as_shown(at, grade), by)
        write_rows(self.path, self._rows)

    def take_back(self, at: int) -> None:
        self._rows[at], self.labels[at] = self._earlier.pop(at)
        write_rows(self.path, self._rows)

    def apply(self, paths: Sequence[Path], overrule: bool) -> Applied:
        """Take each grade whose answer is still as it was shown, and has no other grade."""
        applied, before = Applied(), list(self._rows)
        rows = {
            (label.id, fingerprint(self.shown(at, swap))): (at, swap)
            for at, label in enumerate(self.labels)
            for swap in {False, self._pairwise}
        }
        files = {path: self._read(path) for path in paths}
        for path, line in [(name, each) for name in files for each in files[name].decisions]:
            by = files[path].reviewer or path.name
            if (line.id, line.shown) not in rows:
                reason = f"{self.path} doesn't hold the answer that was graded."
                conflict = Conflict(str(path), line.id, "", line.grade, reason, False)
                applied.conflicts.append(conflict)
                continue
            at, swap = rows[line.id, line.shown]
            label, is_disputed = self.labels[at], self._rows[at].get("disputed")
            grade = _SWAPPED.get(line.grade, line.grade) if swap else line.grade
            is_same = label.human == self._scores[grade]
            if label.human is None or (line.settles and is_disputed) or (overrule and not is_same):
                self._set(at, grade, by)
                applied.decisions.append(grade)
            elif is_same or (self._others(at).get(by) == grade and not is_disputed):
                applied.repeated += 1
            else:
                others = self._others(at) | {by: grade}
                self._rows[at] = self._rows[at] | {"other_grades": others, "disputed": True}
                reason = f"It has been graded {self._grade_of(at)} already, by {self._grader(at)}."
                decided = f"{by} gave {grade}"
                conflict = Conflict(str(path), line.id, label.question, decided, reason)
                applied.conflicts.append(conflict)
        if self._rows != before:
            write_rows(self.path, self._rows)
        return applied

    def _as_shown(self, at: int, grade: str) -> str:
        return _SWAPPED.get(grade, grade) if at in self._swapped else grade

    def _grade_of(self, at: int) -> str:
        human = self.labels[at].human
        return next((name for name, score in self._scores.items() if score == human), f"{human}")

    def _grader(self, at: int) -> str:
        return str(self._rows[at].get("graded_by") or "someone")

    def _others(self, at: int) -> dict[str, str]:
        others = self._rows[at].get("other_grades")
        return others if isinstance(others, dict) else {}

    def _read(self, path: Path) -> GradesFile:
        file = GRADES.read(path)
        if (file.metric, file.scale) != (self.metric, list(self.grades)):
            raise InputError(
                f"{path} grades {file.metric} on the scale {', '.join(file.scale)}, and not "
                f"{self.metric} on {', '.join(self.grades)}. Use the command that its page shows."
            )
        for line in file.decisions:
            if line.grade not in self.grades:
                raise InputError(f"{path}: the grade {line.grade!r} of {line.id} is off the scale.")
        return file

    def _set(self, at: int, grade: str, by: str) -> None:
        replaced = ("human", "disputed")
        row = {k: value for k, value in self._rows[at].items() if column_name(k) not in replaced}
        if self.labels[at].human is not None:
            row["other_grades"] = self._others(at) | {self._grader(at): self._grade_of(at)}
        human = grade if self._pairwise else msgspec.json.decode(grade)
        self._rows[at] = row | {"human": human, "graded_by": by}
        self.labels[at] = replace(self.labels[at], human=self._scores[grade])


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
