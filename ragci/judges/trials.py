"""The questions that calibration puts to a judge: each row once, and some again or reordered."""

import random
from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ragci.core.judging import Label
from ragci.core.settings.judging import CalibrateSettings
from ragci.judges.base import Judge


class Trial(NamedTuple):
    kind: Literal["first", "repeat", "reordered"]
    row: int
    item: Label
    repeat: int = 0


def plan_trials(
    judge: Judge, labels: Sequence[Label], settings: CalibrateSettings, seed: int
) -> list[Trial]:
    open_rows = [(row, label) for row, label in enumerate(labels) if label.judge is None]
    trials = [Trial("first", row, label) for row, label in open_rows]
    # A row that is settled without a call would count as consistent for nothing.
    probes = [(row, label) for row, label in open_rows if judge.asks_about(label)]
    random.Random(seed).shuffle(probes)
    for row, label in probes[: settings.probes]:
        trials += [Trial("repeat", row, label, repeat) for repeat in range(1, settings.repeats)]
    if "context" in judge.reads:
        turned = [(row, _reversed(label)) for row, label in probes]
        changed = [(row, label) for row, label in turned if label.context != labels[row].context]
        trials += [Trial("reordered", row, label) for row, label in changed[: settings.probes]]
    return trials


def _reversed(label: Label) -> Label:
    context = label.context or ()
    cited = tuple(tuple(len(context) + 1 - n for n in numbers) for numbers in label.cited)
    return replace(label, context=context[::-1], cited=cited)
