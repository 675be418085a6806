"""`ragci judge label`: collects people's grades for a random sample of answers.

Besides `human`, a row of the labels file has `graded_by`. A second opinion goes in `other_grades`,
by person, and makes the row `disputed` until someone grades it again.
"""

import random
import re
import sys
from collections.abc import Sequence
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
from ragci.model.trace import WIN_SCORES, Item, item_of
from ragci.record import Record, fingerprint
from ragci.report.forms import Applied, Conflict, page_view, show, user_name
from ragci.report.outcome import Outcome, planned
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
    path, files = project.root / name, [project.root / file for file in settings.review.files]
    make_folder(folder := project.root / STATE_DIR)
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
    labels = _Labels(path, judge, metric, settings.seed)
    applied = labels.apply(files, settings.review.overrule)
    queue = labels.queue(settings.calibrate.sample)
    if not (files or page):
        labels.grade_in_terminal(queue)
    suggest = partial(project.suggest, repeat=("judge", "llm", "calibrate"))
    again = partial(suggest, "judge label")
    blocks = applied.blocks(again) if files else []
    if page and queue:
        script = Path(__file__).with_name("grades.js")
        title = f"Grade {count(len(queue), 'answer')} for {metric}"
        content = labels.header, labels.page_data(queue)
        view = page_view(script, title, _INSTRUCTIONS, *content, again, blocks, page["path"])
    else:
        blocks.append(Paragraph(f"They are in {path}. Compare the judge with them:"))
        blocks.append(Commands([suggest("judge calibrate")]))
        view = View(f"{share(labels.graded, len(labels.rows), 'answer')} labelled", "plain", blocks)
    counts = labels.graded, len(labels.rows), applied.repeated
    return Outcome(Labelled(path.as_posix(), *counts, applied.conflicts), view, applied.status)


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


class _Labels:
    """A labels file. Its rows are named by their position."""

    def __init__(self, path: Path, judge: Judge, metric: str, seed: int) -> None:
        self._path, self._judge, self._metric = path, judge, metric
        self._is_pairwise = isinstance(judge, Pairwise)
        self._items = read_labels(path, judge.levels, self._is_pairwise)
        self.rows = [row for _, row in json_rows(path)]
        names = list(WIN_SCORES) if self._is_pairwise else [f"{n:g}" for n in judge.levels]
        self._scale = dict(zip(names, judge.levels.values(), strict=True))
        self.header: dict[str, object] = GRADES.stamp | {"metric": metric, "scale": names}
        named: dict[float | None, str] = dict(zip([None, *judge.levels], ["", *names], strict=True))
        self._grades = [named.get(item.human, f"{item.human}") for item in self._items]
        rng = random.Random(seed)
        self._order = rng.sample(range(len(self.rows)), len(self.rows))
        # People favour a position too, so half of the pairs are shown the other way round.
        self._swapped = {at for at in self._order if self._is_pairwise and rng.random() < 0.5}

    @property
    def graded(self) -> int:
        return sum(map(bool, self._grades))

    def queue(self, wanted: int) -> list[int]:
        ungraded = [at for at in self._order if not self._grades[at]]
        disputed = [at for at in self._order if self.rows[at].get("disputed")]
        return [*disputed, *ungraded[: max(0, wanted - self.graded)]]

    def page_data(self, queue: Sequence[int]) -> dict[str, object]:
        items = []
        for at in queue:
            parts, notes = self._parts(at, at in self._swapped), self._notes(at)
            entry = {"id": self._items[at].id, "shown": fingerprint(parts), "settles": bool(notes)}
            key = fingerprint(self.header, entry["id"], parts, notes)
            items.append({"key": key, "parts": parts, "notes": notes, **entry})
        return {"items": items, "grades": list(self._scale.items()), "task": self._task()}

    def grade_in_terminal(self, queue: Sequence[int]) -> None:
        """Lines are read, so they may be piped in. Skipping would spoil the random sample."""
        grades = {grade.casefold(): grade for grade in self._scale}
        earlier: list[tuple[dict[str, Any], str]] = []
        while len(earlier) < len(queue):
            at, typed = queue[len(earlier)], ""
            heading = f"{len(earlier) + 1} of {len(queue)}", self._metric
            parts = [*self._parts(at, at in self._swapped), *self._task(), *self._notes(at)]
            parts = [(f"\n{label}", text) for label, text in parts]
            show([heading, *parts, ("",), *self._scale.items()], clear=True)
            while typed not in (*grades, "u", "q"):
                show([(f"\nGrade ({', '.join(self._scale)}), u to undo or q to stop:",)])
                typed = (sys.stdin.readline() or "q").strip().casefold().replace(",", ".")
            if typed == "q":
                return
            if typed != "u":
                earlier.append((self.rows[at], self._grades[at]))
                self._set(at, _unswapped(grades[typed], at in self._swapped), user_name())
            elif earlier:
                at = queue[len(earlier) - 1]
                self.rows[at], self._grades[at] = earlier.pop()
            write_rows(self._path, self.rows)

    def apply(self, paths: Sequence[Path], overrule: bool) -> Applied:
        """Take each grade whose answer is still as it was shown, and has no other grade."""
        applied, before = Applied(), list(self.rows)
        shown = {
            (item.id, fingerprint(self._parts(at, swap))): (at, swap)
            for at, item in enumerate(self._items)
            for swap in {False, self._is_pairwise}
        }
        for path in paths:
            file = self._read(path)
            by = file.reviewer or path.name
            for line in file.decisions:
                conflict = partial(Conflict, str(path), line.id)
                if (line.id, line.shown) not in shown:
                    reason = f"{self._path} doesn't hold the answer that was graded."
                    applied.conflicts.append(conflict("", line.grade, reason, False))
                    continue
                at, swap = shown[line.id, line.shown]
                row, old, new = self.rows[at], self._grades[at], _unswapped(line.grade, swap)
                if not old or (line.settles and row.get("disputed")) or (overrule and new != old):
                    self._set(at, new, by)
                    applied.decisions.append(new)
                elif new == old or (_others(row).get(by) == new and not row.get("disputed")):
                    applied.repeated += 1
                else:
                    others = _others(row) | {by: new}
                    self.rows[at] = row | {"other_grades": others, "disputed": True}
                    reason = f"It has been graded {old} already, by {_grader(row)}."
                    question = self._items[at].question
                    applied.conflicts.append(conflict(question, f"{by} gave {new}", reason))
        if self.rows != before:
            write_rows(self._path, self.rows)
        return applied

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

    def _set(self, at: int, grade: str, by: str) -> None:
        row = {
            k: v for k, v in self.rows[at].items() if column_name(k) not in ("human", "disputed")
        }
        if self._grades[at]:
            row["other_grades"] = _others(row) | {_grader(row): self._grades[at]}
        human = grade if self._is_pairwise else msgspec.json.decode(grade)
        self.rows[at], self._grades[at] = row | {"human": human, "graded_by": by}, grade

    def _parts(self, at: int, swap: bool) -> list[tuple[str, str]]:
        """The texts that the judge reads, each with its heading, and nothing more."""
        item, reads = swapped(self._items[at]) if swap else self._items[at], self._judge.reads
        parts = []
        if "context" in reads:
            parts += [(f"Chunk {n}", text) for n, text in enumerate(item.context or (), 1)]
            parts = parts or [("Chunks", "No text was retrieved.")]
        parts += [(name, str(value)) for name, value in item.inputs.items()]
        parts += [(f"Earlier, {turn.role}", turn.content) for turn in item.history]
        parts.append(("Question", item.question))
        if "reference" in reads:
            reference = "There is no answer." if item.unanswerable else "\n".join(item.references)
            parts.append(("Reference", reference))
        for name in sorted(reads & {"must_contain", "must_not_contain"}):
            if texts := getattr(item, name):
                parts.append((name.replace("_", " ").capitalize(), "\n".join(texts)))
        if item.answer_b is None:
            return [*parts, ("Answer", item.answer)]
        return [*parts, ("Answer A", item.answer), ("Answer B", item.answer_b)]

    def _task(self) -> list[tuple[str, str]]:
        """What the judge is asked, so that a person answers the same question."""
        judge = self._judge
        if isinstance(judge, MetricJudge):
            return [("Your task", "Choose what is true of the answer.")]
        task = [("Your task", " ".join(_TEMPLATE_TAG.sub("", judge.settings.prompt).split()))]
        criterion = self._metric.removeprefix(f"{judge.name}_")
        if meaning := getattr(judge.settings, "criteria", {}).get(criterion):
            task.append((f"Grade only this: {criterion}", meaning))
        return task

    def _notes(self, at: int) -> list[tuple[str, str]]:
        """Who gave a disputed row which grade."""
        row, swap = self.rows[at], at in self._swapped
        grades = [(_grader(row), self._grades[at]), *_others(row).items()]
        said = "; ".join(f"{by} gave {_unswapped(grade, swap)}" for by, grade in grades)
        return [("Conflict", f"{said}. Your grade will stand.")] if row.get("disputed") else []


def _unswapped(grade: str, swap: bool) -> str:
    return {"A": "B", "B": "A"}.get(grade, grade) if swap else grade


def _grader(row: dict[str, Any]) -> str:
    return str(row.get("graded_by") or "someone")


def _others(row: dict[str, Any]) -> dict[str, str]:
    others = row.get("other_grades")
    return others if isinstance(others, dict) else {}
