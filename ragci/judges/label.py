"""`ragci judge label`: collects people's grades for a random sample of answers.

Besides `human`, a row of the labels file has `graded_by`. A second opinion goes in `other_grades`,
by person, and makes the row `disputed` until someone grades it again.
"""

import random
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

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
from ragci.report.forms import Applied, Conflict, page_view, show, user_name
from ragci.report.outcome import Outcome, planned
from ragci.report.summary import case_context
from ragci.report.view import Commands, Paragraph, View
from ragci.text.wording import count, share

# The unlabelled answers narrow the corrected mean; past this many they add little.
_MOST_DRAWN = 1000
_TEMPLATE_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)
_INSTRUCTIONS = (
    "Give each answer the grade that fits it best. You may stop at any time, but none can be "
    "skipped, so that the graded answers stay a fair sample."
)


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


class Labelled(Record, frozen=True):
    """The result of `judge label`."""

    path: str
    labelled: int
    rows: int
    already_applied: int
    conflicts: list[Conflict]


GRADES = Format("grades", 1, GradesFile, "Save it from the page of `ragci judge label`.")
OUTPUT = Labelled


def execute(project: Project) -> Outcome:
    settings, page = project.settings, project.typed_reports.get("html")
    judge, metric, name = _chosen(project)
    path = project.root / name
    files = [project.root / file for file in settings.review.files]
    folder = project.root / STATE_DIR
    make_folder(folder)
    try:
        lock = FileLock(folder / f"{fingerprint(str(path.resolve()))}.lock")
        project.cleanup.enter_context(lock.acquire(0))
    except Timeout as error:
        raise InputError(f"Another `ragci judge label` is writing {path}.") from error
    if files and not path.exists():
        raise InputError(
            f"These grades are of the answers in {path}, which this clone doesn't have. Apply "
            "them where their page was written, or copy that file here."
        )
    if not path.exists():
        write_rows(path, _draw(project, judge))
    elif not files:
        project.console.note(f"Going on with {path}. For a new draw, set another calibrate.labels.")
    labels, applied = _Labelling(path, judge, metric, settings.seed), Applied()
    for file in files:
        labels.apply_file(file, settings.review.overrule, applied)
    if applied.decisions or applied.conflicts:
        labels.save()
    queue = labels.queue(settings.calibrate.sample)
    if not (files or page):
        labels.grade_in_terminal(queue)
    suggest = partial(project.suggest, repeat=("judge", "llm", "calibrate"))
    again = partial(suggest, "judge label")
    blocks = applied.blocks(again) if files else []
    if page and queue:
        script = Path(__file__).with_name("grades.js")
        title = f"Grade {count(len(queue), 'answer')} for {metric}"
        header, data = labels.header, labels.page_data(queue)
        view = page_view(script, title, _INSTRUCTIONS, header, data, again, blocks, page["path"])
    else:
        blocks.append(Paragraph(f"They are in {path}. Compare the judge with them:"))
        blocks.append(Commands([suggest("judge calibrate")]))
        title = f"{share(labels.graded, len(labels.answers), 'answer')} labelled"
        view = View(title, "plain", blocks)
    result = Labelled(
        path=path.as_posix(),
        labelled=labels.graded,
        rows=len(labels.answers),
        already_applied=applied.repeated,
        conflicts=applied.conflicts,
    )
    return Outcome(result, view, applied.status)


def plan(project: Project) -> Outcome:
    path, wanted = _chosen(project)[2].as_posix(), project.settings.calibrate.sample
    return planned(f"{count(wanted, 'label')} would be collected in {path}", path=path)


def _chosen(project: Project) -> tuple[Judge, str, Path]:
    """The judge, its metric, and their labels file."""
    judge, metric = chosen_judge(project)
    path = Path(project.settings.calibrate.labels or drawn_labels_path(metric))
    if not judge.answers:
        raise InputError(f"{judge.name} rates results. People rate them with `ragci golden pool`.")
    if path.suffix.lower() in TABLE_SUFFIXES:
        raise InputError(f"`judge label` writes JSONL, not {path}. Set another calibrate.labels.")
    return judge, metric, path


def _draw(project: Project, judge: Judge) -> list[Item]:
    """A random sample. It holds no scores, so it serves later versions of the judge too."""
    settings = project.settings
    if isinstance(judge, Pairwise):
        ours = _answers_in(project, settings.compare.a or run_path(project))
        theirs = _answers_in(project, settings.compare.b or settings.gate.baseline)
        items = [_paired(ours[key], theirs[key]) for key in ours if key in theirs]
    else:
        items = list(_answers_in(project, run_path(project)).values())
    items = [item for item in items if not judge.lacking(item)]
    items = [item for item in items if isinstance(judge, MetricJudge) or judge.asks_about(item)]
    if not items:
        raise InputError(f"The run has no answer that {judge.name} could grade.")
    size = min(len(items), max(_MOST_DRAWN, settings.calibrate.sample))
    drawn = random.Random(settings.seed).sample(items, size)
    if "context" in judge.reads:
        return drawn
    return [replace(item, context=None, cited=()) for item in drawn]


def _paired(item: Item, other: Item) -> Item:
    # Sorted, so that the order of the chunks favours neither run.
    chunks = tuple(sorted({*(item.context or ()), *(other.context or ())}))
    return replace(item, answer_b=other.answer, context=chunks, cited=())


def _answers_in(project: Project, name: str) -> dict[tuple[str, str], Item]:
    stored = open_recording(project, name).stored if (project.root / name).exists() else None
    items = ((seen.question, item_of(seen)) for seen in (stored.observations() if stored else ()))
    if answers := {(question.case.id, question.key): item for question, item in items if item}:
        return answers
    command = "baseline" if name == project.settings.gate.baseline else "run"
    raise InputError(f"There are no answers in {name}. Run `ragci {command} runner.answers=true`.")


@dataclass
class _Answer:
    """One row of a labels file."""

    label: Label
    row: dict[str, Any]
    grade: str
    """Empty until someone has graded it."""
    is_swapped: bool = False
    """Its two answers are shown the other way round."""

    @property
    def grader(self) -> str:
        return str(self.row.get("graded_by") or "someone")

    @property
    def others(self) -> dict[str, str]:
        others = self.row.get("other_grades")
        return others if isinstance(others, dict) else {}

    @property
    def dispute(self) -> list[tuple[str, str]]:
        """Who gave which grade, if that is unsettled."""
        grades = [(self.grader, self.grade), *self.others.items()]
        said = "; ".join(f"{by} gave {_turned(grade, self.is_swapped)}" for by, grade in grades)
        return [("Conflict", f"{said}. Your grade will stand.")] if self.row.get("disputed") else []

    def give(self, grade: str, by: str) -> None:
        row = {k: v for k, v in self.row.items() if column_name(k) not in ("human", "disputed")}
        if self.grade:
            row["other_grades"] = self.others | {self.grader: self.grade}
        human = grade if grade in WIN_SCORES else msgspec.json.decode(grade)
        self.row, self.grade = row | {"human": human, "graded_by": by}, grade


class _Labelling:
    """A labels file, on the scale of one metric."""

    def __init__(self, path: Path, judge: Judge, metric: str, seed: int) -> None:
        self._path, self._judge, self._metric = path, judge, metric
        is_pairwise = isinstance(judge, Pairwise)
        names = list(WIN_SCORES) if is_pairwise else [f"{level:g}" for level in judge.levels]
        self._scale = dict(zip(names, judge.levels.values(), strict=True))
        self.header: dict[str, object] = GRADES.stamp | {"metric": metric, "scale": names}
        grades: dict[object, str] = dict(zip(judge.levels, names, strict=True))
        grades[None] = ""
        rows = zip(read_labels(path, judge.levels, is_pairwise), json_rows(path), strict=True)
        self.answers = [
            _Answer(label, row, grades.get(label.human, str(label.human)))
            for label, (_, row) in rows
        ]
        rng = random.Random(seed)
        self._shuffled = rng.sample(self.answers, len(self.answers))
        for answer in self._shuffled:
            # People favour a position too, so half of the pairs are shown the other way round.
            answer.is_swapped = is_pairwise and rng.random() < 0.5

    @property
    def graded(self) -> int:
        return sum(bool(answer.grade) for answer in self.answers)

    def queue(self, wanted: int) -> list[_Answer]:
        disputed = [answer for answer in self._shuffled if answer.dispute]
        ungraded = [answer for answer in self._shuffled if not answer.grade]
        return disputed + ungraded[: max(0, wanted - self.graded)]

    def page_data(self, queue: Sequence[_Answer]) -> dict[str, object]:
        items = []
        for answer in queue:
            parts, notes = _parts(self._judge, answer.label, answer.is_swapped), answer.dispute
            key = fingerprint(self.header, answer.label.id, parts, notes)
            entry = {"id": answer.label.id, "shown": fingerprint(parts), "settles": bool(notes)}
            items.append({"key": key, "parts": parts, "notes": notes, **entry})
        task = _task(self._judge, self._metric)
        return {"items": items, "grades": list(self._scale.items()), "task": task}

    def grade_in_terminal(self, queue: Sequence[_Answer]) -> None:
        """No answer can be skipped, or the graded ones would not be a random sample."""
        earlier: list[tuple[_Answer, dict[str, Any], str]] = []
        while len(earlier) < len(queue):
            answer = queue[len(earlier)]
            grade = self._ask(answer, f"{len(earlier) + 1} of {len(queue)}")
            if grade == "q":
                return
            if grade != "u":
                earlier.append((answer, answer.row, answer.grade))
                answer.give(_turned(grade, answer.is_swapped), user_name())
            elif earlier:
                answer, row, grade = earlier.pop()
                answer.row, answer.grade = row, grade
            self.save()

    def _ask(self, answer: _Answer, heading: str) -> str:
        """A grade, `u` to undo or `q` to stop. Lines are read, so they may be piped in."""
        parts = _parts(self._judge, answer.label, answer.is_swapped)
        parts += _task(self._judge, self._metric) + answer.dispute
        spaced = [(label, f"{text}\n") for label, text in [(heading, self._metric), *parts]]
        show([*spaced, *self._scale.items()], clear=True)
        allowed = {grade.casefold(): grade for grade in (*self._scale, "u", "q")}
        while True:
            show([(f"\nGrade ({', '.join(self._scale)}), u to undo or q to stop:",)])
            typed = (sys.stdin.readline() or "q").strip().casefold().replace(",", ".")
            if typed in allowed:
                return allowed[typed]

    def apply_file(self, path: Path, overrule: bool, applied: Applied) -> None:
        """Take each grade whose answer is still as it was shown, and has no other grade."""
        file = self._read(path)
        by = file.reviewer or path.name
        shown = {
            (answer.label.id, fingerprint(_parts(self._judge, answer.label, swap))): (answer, swap)
            for answer in self.answers
            for swap in {False, isinstance(self._judge, Pairwise)}
        }
        for line in file.decisions:
            conflict = partial(Conflict, str(path), line.id)
            if (line.id, line.shown) not in shown:
                reason = f"{self._path} doesn't hold the answer that was graded."
                applied.conflicts.append(conflict("", line.grade, reason, False))
                continue
            answer, swap = shown[line.id, line.shown]
            old, new = answer.grade, _turned(line.grade, swap)
            if not old or (line.settles and answer.dispute) or (overrule and new != old):
                answer.give(new, by)
                applied.decisions.append(new)
            elif new == old or (answer.others.get(by) == new and not answer.dispute):
                applied.repeated += 1
            else:
                answer.row |= {"other_grades": answer.others | {by: new}, "disputed": True}
                reason = f"It has been graded {old} already, by {answer.grader}."
                applied.conflicts.append(
                    conflict(answer.label.question, f"{by} gave {new}", reason)
                )

    def _read(self, path: Path) -> GradesFile:
        file = GRADES.read(path)
        if (file.metric, file.scale) != (self._metric, list(self._scale)):
            raise InputError(
                f"{path} grades {file.metric} on the scale {', '.join(file.scale)}, and not "
                f"{self._metric} on {', '.join(self._scale)}. Use the command that its page shows."
            )
        for line in file.decisions:
            if line.grade not in self._scale:
                raise InputError(f"{path}: the grade {line.grade!r} of {line.id} is off the scale.")
        return file

    def save(self) -> None:
        write_rows(self._path, [answer.row for answer in self.answers])


def _parts(judge: Judge, item: Item, swap: bool) -> list[tuple[str, str]]:
    """The texts that the judge reads, each with its heading, and nothing more."""
    if swap:
        item = swapped(item)
    parts = []
    if "context" in judge.reads:
        parts += [(f"Chunk {n}", text) for n, text in enumerate(item.context or (), 1)]
        parts = parts or [("Chunks", "No text was retrieved.")]
    parts += [*case_context(item), ("Question", item.question)]
    if "reference" in judge.reads:
        reference = "There is no answer." if item.unanswerable else "\n".join(item.references)
        parts.append(("Reference", reference))
    for name in sorted(judge.reads & {"must_contain", "must_not_contain"}):
        if texts := getattr(item, name):
            parts.append((name.replace("_", " ").capitalize(), "\n".join(texts)))
    if item.answer_b is None:
        return [*parts, ("Answer", item.answer)]
    return [*parts, ("Answer A", item.answer), ("Answer B", item.answer_b)]


def _task(judge: Judge, metric: str) -> list[tuple[str, str]]:
    """What the judge is asked, so that a person answers the same question."""
    if isinstance(judge, MetricJudge):
        return [("Your task", "Choose what is true of the answer.")]
    task = [("Your task", " ".join(_TEMPLATE_TAG.sub("", judge.settings.prompt).split()))]
    criterion = metric.removeprefix(f"{judge.name}_")
    if meaning := getattr(judge.settings, "criteria", {}).get(criterion):
        task.append((f"Grade only this: {criterion}", meaning))
    return task


def _turned(grade: str, swap: bool) -> str:
    """The same verdict on a pair whose two answers have changed places."""
    return {"A": "B", "B": "A"}.get(grade, grade) if swap else grade
