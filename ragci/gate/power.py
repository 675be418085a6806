"""`ragci power`: how small a drop a project's golden set can catch."""

import shlex
from collections import Counter
from typing import Literal

import numpy as np
from msgspec.structs import replace

from ragci.engine.loading import load_dataset, primary_metric
from ragci.engine.project import Project
from ragci.engine.recordings import run_path
from ragci.engine.scoring import variation_in
from ragci.errors import InputError
from ragci.gate.comparable import is_comparable
from ragci.gate.drills import DAMAGE, Drill, drills_for_power
from ragci.gate.pairing import Pairing
from ragci.gate.reference import reference_for_reading
from ragci.metrics.catalog import AMOUNTS, parse_cut
from ragci.model.run import Run, Variation
from ragci.model.run_file import read_run
from ragci.record import Record
from ragci.report.outcome import Outcome
from ragci.report.summary import variation_note
from ragci.report.view import Block, Paragraph, Table, View
from ragci.stats.power import ASSUMED, Forecaster, Scatter, scatter_in
from ragci.stats.resampling import clusters
from ragci.stats.rule import Rule
from ragci.text.wording import count, number


class Detection(Record, frozen=True):
    drop: float
    rate: float
    """How often these questions block it."""
    questions_needed: int | None
    """To block it at `power.rate`. None where no number is enough."""


class Doubling(Record, frozen=True):
    """How often `power.drop` would be blocked for twice the calls, spent in either way."""

    variation: Variation
    more_trials: float
    more_questions: float
    better_buy: Literal["trials", "questions"]


class Power(Record, frozen=True, kw_only=True):
    metric: str
    questions: int
    groups: int
    rate: float
    smallest_drop: float | None
    """The smallest that is blocked at `rate`. None where none is."""
    drop: float
    detection_rate: float
    questions_needed: int | None
    """These three are for `power.drop`."""
    drops: list[Detection]
    scatter: Scatter
    source: Literal["runs", "assumed"]
    min_effect: float
    doubling: Doubling | None = None
    """None until a run with `runner.repeats` has shown how much the pipeline varies."""
    drills: list[Drill] = []
    notes: list[str] = []
    """What the drills leave out, or why there are none."""


_USUAL_DROPS = (0.03, 0.05, 0.08, 0.12, 0.2)


def estimate_power(project: Project) -> Power:
    reference = reference_for_reading(project)
    project, found = reference.project, reference.baseline
    settings, wanted = project.settings, project.settings.power
    baseline = found.run if found else None
    metric = _metric(project, baseline)
    drills, notes = drills_for_power(project, metric, found)
    if not (sizes := _group_sizes(project, metric, baseline)):
        return Power(
            metric=metric,
            questions=0,
            groups=0,
            rate=wanted.rate,
            smallest_drop=None,
            drop=wanted.drop,
            detection_rate=0.0,
            questions_needed=None,
            drops=[],
            scatter=ASSUMED,
            source="assumed",
            min_effect=settings.gate.min_effect,
            drills=drills,
            notes=notes,
        )
    path = project.root / run_path(project)
    latest = read_run(path).run if path.exists() or settings.gate.run else None
    measured = _measured(project, metric, baseline, latest) if wanted.churn is None else None
    stated = {name: getattr(wanted, name) for name in ("churn", "correlation")}
    scatter = replace(measured or ASSUMED, **{k: v for k, v in stated.items() if v is not None})
    rule, questions, doubling = Rule.of(settings), wanted.questions or sum(sizes), None
    shown = filter(None, (variation_in(run, metric) for run in (latest, baseline) if run))
    if (variation := next(shown, None)) and variation.varying and wanted.churn is None:
        repeats = settings.runner.repeats
        recorded = baseline.info.repeats if baseline else repeats
        # What a change itself moves is what is left of the scatter without the trials' noise.
        seen = _noise(variation, recorded, latest.info.repeats if latest else repeats)
        from_change = max(0.0, measured.churn * measured.step**2 - seen) if measured else 0.0

        def with_trials(*sides: int) -> Scatter:
            return Scatter(min(1.0, from_change + _noise(variation, *sides)), scatter.correlation)

        scatter = with_trials(recorded, repeats)
        doubled = with_trials(max(recorded, 2 * repeats), 2 * repeats)
        more_trials = Forecaster(sizes, doubled, rule).rate(wanted.drop, questions)
        more_questions = Forecaster(sizes, scatter, rule).rate(wanted.drop, 2 * questions)
        better: Literal["trials", "questions"] = (
            "trials" if more_trials > more_questions else "questions"
        )
        doubling = Doubling(variation, more_trials, more_questions, better)
    forecaster = Forecaster(sizes, scatter, rule)
    drops = {
        drop: Detection(
            drop, forecaster.rate(drop, questions), forecaster.questions_needed(drop, wanted.rate)
        )
        for drop in sorted({wanted.drop, *_USUAL_DROPS})
    }
    return Power(
        metric=metric,
        questions=questions,
        groups=forecaster.groups(questions),
        rate=wanted.rate,
        smallest_drop=forecaster.smallest_drop(questions, wanted.rate),
        drop=wanted.drop,
        detection_rate=drops[wanted.drop].rate,
        questions_needed=drops[wanted.drop].questions_needed,
        drops=list(drops.values()),
        scatter=scatter,
        source="runs" if measured or doubling else "assumed",
        doubling=doubling,
        min_effect=settings.gate.min_effect,
        drills=drills,
        notes=notes,
    )


def _metric(project: Project, baseline: Run | None) -> str:
    settings, recorded = project.settings, baseline.info.metrics if baseline else ()
    judged = [settings.metrics.primary] if settings.judge else []
    others = [*(metric.name for metric in recorded), *settings.metrics.custom, *judged]
    name = primary_metric(project, others, baseline.info.primary if baseline else None)
    if name in AMOUNTS or any(m.name == name and m.lower_is_better for m in recorded):
        raise InputError(f"`ragci power` is for scores from 0 to 1, and {name} is an amount.")
    return name


def _group_sizes(project: Project, metric: str, baseline: Run | None) -> list[int]:
    settings, cluster = project.settings, project.settings.stats.cluster
    has_golden = (project.root / settings.golden.path).exists()
    if not has_golden and baseline is not None:
        groups = clusters([r for r in baseline.results if metric in r.scores], cluster)
    elif has_golden or settings.power.questions is None:
        every = load_dataset(project, may_be_empty=True).questions
        usable = [q for q in every if q.targets and not q.stale] if parse_cut(metric) else every
        groups = clusters(usable or every, cluster)
    else:
        return [1]
    if not len(groups) and settings.power.questions is None:
        return []
    return list(Counter(groups.tolist()).values()) or [1]


def _noise(variation: Variation, *repeats: int) -> float:
    """The variance of a question's change that comes from the two sides' trials alone."""
    return variation.variance * sum(1 / trials for trials in repeats)


def _measured(project: Project, name: str, baseline: Run | None, run: Run | None) -> Scatter | None:
    if baseline is None or run is None:
        return None
    metrics = [metric for metric in run.info.metrics if metric.name == name]
    if not metrics or not is_comparable(baseline.info, metrics[0]):
        return None
    pairing = Pairing(baseline, run, project.settings)
    before, after = pairing.scores(name)
    both = ~np.isnan(before + after)
    return scatter_in((after - before)[both], pairing.groups[both], ASSUMED.correlation)


def power_view(power: Power) -> View:
    if not power.questions:
        text = "To see what some would catch, run `ragci power power.questions=50`."
        title = "There are no questions with labels yet, so the gate tests reach and not quality"
        return View(title, "plain", [*_drill_blocks(power), Paragraph(text)])
    questions, often = count(power.questions, "question"), f"{power.rate:.0%} of the time"
    title = f"{questions} can't block any drop {often}"
    if power.smallest_drop is not None:
        title = f"{questions} block a drop of {number(power.smallest_drop)} in {power.metric}"
        title += f" {often}"
    needs = f"Blocking it {often} takes about {power.questions_needed or 0:,} questions."
    if power.questions_needed is None:
        needs = f"No number of questions is enough: gate.min_effect is {power.min_effect:g}."
    rows = [
        [number(d.drop), f"{d.rate:.0%}", f"{d.questions_needed:,}" if d.questions_needed else "–"]
        for d in power.drops
    ]
    blocks: list[Block] = [
        Paragraph(
            f"A drop of {number(power.drop)} is blocked {power.detection_rate:.0%} of the time. "
            + needs
        ),
        Table("", ["true drop", "blocked now", f"questions for {power.rate:.0%}"], rows, (0, 1, 2)),
        Paragraph(_grounds(power)),
        *variation_note(power.doubling.variation if power.doubling else None),
        Paragraph(_better_buy(power)),
    ]
    return View(title, "plain", [*blocks, *_drill_blocks(power)])


def _drill_blocks(power: Power) -> list[Block]:
    blocks: list[Block] = []
    if power.drills:
        caught = f"Drills: your gate catches {sum(d.caught for d in power.drills)} of "
        rows = [
            [_damage(d), "caught" if d.caught else "missed", f"{d.worse:,}", _advice(d)]
            for d in power.drills
        ]
        columns = ["if", "the gate", "worse", "what would catch it"]
        blocks.append(Table(f"{caught}{len(rows)} kinds of damage", columns, rows, (2,)))
    return [*blocks, *map(Paragraph, power.notes)]


def _damage(drill: Drill) -> str:
    if drill.name == "empty_slice" and drill.subject is None:
        return "a tenth of the questions get nothing"
    return DAMAGE[drill.name] + (f" ({drill.subject})" if drill.subject else "")


def _advice(drill: Drill) -> str:
    override = drill.override
    if override and '"' in override:
        override = shlex.quote(override)
    if drill.why_missed == "whole_documents":
        other = f", or set {override}" if override else ""
        return f"Your labels are whole pages, so a cut chunk still counts: add passages{other}"
    if drill.caught or override:
        return f"Set {override}" if override else ""
    if drill.why_missed == "no_text":
        return "The chunks have no text or offsets to check: return each chunk's text"
    if drill.why_missed == "too_small":
        return "The drop is real, but under gate.min_effect: lower that"
    if drill.why_missed == "too_few":
        where = " on each document" if drill.name.startswith("lost_") else ""
        return f"Too few independent questions got worse to prove it: add questions{where}"
    if drill.name.endswith("_answers"):
        return "No gated metric noticed: add reference answers, and gate on an answer metric"
    return "No gated metric noticed: add a retrieval metric to gate.metrics, and more questions"


def _better_buy(power: Power) -> str:
    if (found := power.doubling) is None:
        return (
            "If the pipeline varies from run to run, `ragci run runner.repeats=4` measures that, "
            "and this command then says whether more trials or more questions are the better buy."
        )
    return (
        f"More {found.better_buy} are the better buy. For twice the calls, a drop of "
        f"{number(power.drop)} is blocked {found.more_questions:.0%} of the time with twice the "
        f"questions, and {found.more_trials:.0%} with twice the trials (runner.repeats), which "
        "need no new labels."
    )


def _grounds(power: Power) -> str:
    scatter = power.scatter
    text = f"besides the drop, {scatter.churn:.0%} of the questions move up or down"
    text += f" by about {number(scatter.step)}" if scatter.step < 1 else " between hit and miss"
    if power.groups < power.questions:
        text += (
            f", and each of the {power.groups:,} groups moves as one "
            f"{scatter.correlation:.0%} of the time"
        )
    if power.source == "runs":
        return f"From the baseline and the latest run: {text}."
    return (
        f"Assumed: {text}. Set power.churn and power.correlation, or leave them unset and run "
        "`ragci gate` on a typical change first, to measure them."
    )


OUTPUT = Power


def execute(project: Project) -> Outcome:
    power = estimate_power(project)
    return Outcome(power, power_view(power))
