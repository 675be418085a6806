"""Collects people's grades for a random sample of answers."""

import random
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from ragci.errors import InputError
from ragci.io.files import STATE_DIR, Root
from ragci.io.rows import TABLE_SUFFIXES, json_rows, write_rows
from ragci.io.tables import column_name
from ragci.judges.base import Judge
from ragci.judges.labels import drawn_labels_path, read_labels
from ragci.judges.metric import MetricJudge
from ragci.judges.pairwise import Pairwise, swapped
from ragci.model.formats import Format
from ragci.model.item import WIN_SCORES, Item
from ragci.record import Record, fingerprint
from ragci.report.decisions import Applied, Conflict

# The unlabelled answers narrow the corrected mean; past this many they add little.
_MOST_DRAWN = 1000
_SWAPPED = {"A": "B", "B": "A"}


class Labelled(Record, frozen=True):
    """The result of `judge label`."""

    path: str
    labelled: int
    rows: int
    already_applied: int
    conflicts: list[Conflict]


class GradeDecision(Record, frozen=True):
    id: str
    shown: str
    """A hash of the texts as the page showed them."""
    grade: str


class GradesFile(Record, frozen=True):
    metric: str
    scale: list[str]
    decisions: list[GradeDecision]


GRADES = Format("grades", 1, GradesFile, "Save it from the page of `ragci judge label`.")


def labels_path(named: str | None, metric: str) -> Path:
    if (path := Path(named or drawn_labels_path(metric))).suffix.lower() in TABLE_SUFFIXES:
        raise InputError(f"`judge label` writes JSONL, not {path}. Set another calibrate.labels.")
    return path


def lock_labels(root: Root, path: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(root / STATE_DIR / f"{fingerprint(str(path.resolve()))}.lock").acquire(0)
    except Timeout as error:
        raise InputError(f"Another `ragci judge label` is writing {path}.") from error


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


class Labelling:
    """A labels file, and which of its rows to grade next. Rows are named by their position."""

    def __init__(self, path: Path, judge: Judge, metric: str, sample: int, seed: int) -> None:
        self.path, self.metric, self._sample = path, metric, sample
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
        return unlabelled[: max(0, self._sample - self.labelled)]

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

    def grade(self, at: int, grade: str | None) -> None:
        """Save a grade for the row as it was shown. None takes a grade back."""
        self._set(at, _SWAPPED.get(grade, grade) if grade and at in self._swapped else grade)
        write_rows(self.path, self._rows)

    def apply(self, paths: Sequence[Path], overrule: bool) -> Applied:
        """Take each grade whose answer is still as it was shown, and has no other grade."""
        applied = Applied()
        rows = {
            (label.id, fingerprint(self.shown(at, swap))): (at, swap)
            for at, label in enumerate(self.labels)
            for swap in {False, self._pairwise}
        }
        for path, own in [(file, line) for file in paths for line in self._read(file)]:
            if (own.id, own.shown) not in rows:
                reason = f"{self.path} doesn't hold the answer that was graded."
                applied.conflicts.append(Conflict(str(path), own.id, "", own.grade, reason, False))
                continue
            at, swap = rows[own.id, own.shown]
            label = self.labels[at]
            grade = _SWAPPED.get(own.grade, own.grade) if swap else own.grade
            if label.human == self._scores[grade]:
                applied.repeated += 1
            elif label.human is None or overrule:
                self._set(at, grade)
                applied.decisions.append(grade)
            else:
                names = {score: name for name, score in self._scores.items()}
                reason = f"It has been graded {names.get(label.human, label.human)} already."
                applied.conflicts.append(Conflict(str(path), own.id, label.question, grade, reason))
        if applied.decisions:
            write_rows(self.path, self._rows)
        return applied

    def _read(self, path: Path) -> list[GradeDecision]:
        file = GRADES.read(path)
        if (file.metric, file.scale) != (self.metric, list(self.grades)):
            raise InputError(
                f"{path} grades {file.metric} on the scale {', '.join(file.scale)}, and not "
                f"{self.metric} on {', '.join(self.grades)}. Use the command that its page shows."
            )
        for own in file.decisions:
            if own.grade not in self.grades:
                raise InputError(f"{path}: the grade {own.grade!r} of {own.id} is off the scale.")
        return file.decisions

    def _set(self, at: int, grade: str | None) -> None:
        row = {key: value for key, value in self._rows[at].items() if column_name(key) != "human"}
        if grade is not None:
            row["human"] = grade if self._pairwise else msgspec.json.decode(grade)
        self._rows[at] = row
        self.labels[at] = replace(self.labels[at], human=self._scores.get(grade or ""))
