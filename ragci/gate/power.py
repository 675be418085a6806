"""`ragci power`: how small a drop a project's golden set can catch."""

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
from ragci.gate.drills import Drill, drill_table, drills_for_power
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


OUTPUT = Power
_USUAL_DROPS = (0.03, 0.05, 0.08, 0.12, 0.2)


def execute(project: Project) -> Outcome:
    reference = reference_for_reading(project)
    project, recording = reference.project, reference.baseline
    settings, wanted = project.settings, project.settings.power
    baseline = recording.run if recording else None
    path = project.root / run_path(project)
    latest = read_run(path) if path.exists() or settings.gate.run else None
    metric = _metric(project, baseline)
    drills, notes = drills_for_power(project, metric, recording, latest)
    sizes = _group_sizes(project, metric, baseline)
    questions = wanted.questions or sum(sizes)
    run = latest.run if latest else None
    scatter, source, doubling = _scatter(project, metric, sizes, baseline, run)
    forecaster = Forecaster(sizes, scatter, Rule.of(settings))
    drops = {
        drop: Detection(
            drop, forecaster.rate(drop, questions), forecaster.questions_needed(drop, wanted.rate)
        )
        for drop in sorted({wanted.drop, *_USUAL_DROPS})
    }
    power = Power(
        metric=metric,
        questions=questions,
        groups=forecaster.groups(questions).total(),
        rate=wanted.rate,
        smallest_drop=forecaster.smallest_drop(questions, wanted.rate),
        drop=wanted.drop,
        detection_rate=drops[wanted.drop].rate,
        questions_needed=drops[wanted.drop].questions_needed,
        drops=list(drops.values()) if questions else [],
        scatter=scatter,
        source=source,
        doubling=doubling,
        min_effect=settings.gate.min_effect,
        drills=drills,
        notes=notes,
    )
    return Outcome(power, _view(power))


def _metric(project: Project, baseline: Run | None) -> str:
    settings, recorded = project.settings, baseline.info.metrics if baseline else ()
    judged = [settings.metrics.primary] if settings.judge else []
    others = [*(metric.name for metric in recorded), *settings.metrics.custom, *judged]
    name = primary_metric(project, others, baseline.info.primary if baseline else None)
    if name in AMOUNTS or any(m.name == name and m.lower_is_better for m in recorded):
        raise InputError(f"`ragci power` is for scores from 0 to 1, and {name} is an amount.")
    return name


def _group_sizes(project: Project, metric: str, baseline: Run | None) -> list[int]:
    """Where there are no questions yet, planned ones are taken to be independent."""
    settings = project.settings
    groups = []
    has_golden = (project.root / settings.golden.path).exists()
    if not has_golden and baseline is not None:
        scored = [result for result in baseline.results if metric in result.scores]
        groups = clusters(scored, settings.stats.cluster).tolist()
    elif has_golden or settings.power.questions is None:
        every = load_dataset(project, may_be_empty=True).questions
        usable = [q for q in every if q.targets and not q.stale] if parse_cut(metric) else every
        groups = clusters(usable or every, settings.stats.cluster).tolist()
    return list(Counter(groups).values()) or ([1] if settings.power.questions else [])


def _scatter(
    project: Project, metric: str, sizes: list[int], baseline: Run | None, latest: Run | None
) -> tuple[Scatter, Literal["runs", "assumed"], Doubling | None]:
    """What the settings state, or else what the runs show, or else the assumption."""
    settings, wanted = project.settings, project.settings.power
    # A stated churn takes the place of all that the runs show.
    runs = [run for run in (latest, baseline) if run] if wanted.churn is None else []
    measured = _measured(project, metric, *runs) if len(runs) == 2 else None
    stated = {name: getattr(wanted, name) for name in ("churn", "correlation")}
    scatter = replace(measured or ASSUMED, **{k: v for k, v in stated.items() if v is not None})
    variation = next(filter(None, (variation_in(run, metric) for run in runs)), None)
    if not (variation and variation.varying):
        return scatter, "runs" if measured else "assumed", None
    repeats = settings.runner.repeats
    recorded = baseline.info.repeats if baseline else repeats
    # What a change itself moves is what is left of the scatter without the trials' noise.
    noise = variation.variance * sum(1 / run.info.repeats for run in runs)
    from_change = max(0.0, measured.churn * measured.step**2 - noise) if measured else 0.0

    def with_trials(before: int, after: int) -> Scatter:
        churn = from_change + variation.variance * (1 / before + 1 / after)
        return Scatter(min(1.0, churn), scatter.correlation)

    now = with_trials(recorded, repeats)
    doubled = with_trials(max(recorded, 2 * repeats), 2 * repeats)
    rule, questions = Rule.of(settings), wanted.questions or sum(sizes)
    more_trials = Forecaster(sizes, doubled, rule).rate(wanted.drop, questions)
    more_questions = Forecaster(sizes, now, rule).rate(wanted.drop, 2 * questions)
    if more_trials > more_questions:
        return now, "runs", Doubling(variation, more_trials, more_questions, "trials")
    return now, "runs", Doubling(variation, more_trials, more_questions, "questions")


def _measured(project: Project, name: str, run: Run, baseline: Run) -> Scatter | None:
    if not any(m.name == name and is_comparable(baseline.info, m) for m in run.info.metrics):
        return None
    pairing = Pairing(baseline, run, project.settings)
    before, after = pairing.scores(name)
    both = ~np.isnan(before + after)
    return scatter_in((after - before)[both], pairing.groups[both])


def _view(power: Power) -> View:
    drills = [*drill_table(power.drills), *map(Paragraph, power.notes)]
    if not power.questions:
        text = "To see what some would catch, run `ragci power power.questions=50`."
        title = "There are no questions with labels yet, so the gate tests reach and not quality"
        return View(title, "plain", [*drills, Paragraph(text)])
    blocked = f"block a drop of {number(power.smallest_drop)} in {power.metric}"
    if power.smallest_drop is None:
        blocked = "can't block any drop"
    often = f"{power.rate:.0%} of the time"
    needs = f"No number of questions is enough: gate.min_effect is {power.min_effect:g}."
    if power.questions_needed:
        needs = f"Blocking it {often} takes about {power.questions_needed:,} questions."
    rows = [
        [number(d.drop), f"{d.rate:.0%}", f"{d.questions_needed:,}" if d.questions_needed else "–"]
        for d in power.drops
    ]
    now = f"A drop of {number(power.drop)} is blocked {power.detection_rate:.0%} of the time."
    blocks: list[Block] = [
        Paragraph(f"{now} {needs}"),
        Table("", ["true drop", "blocked now", f"questions for {power.rate:.0%}"], rows, (0, 1, 2)),
        Paragraph(_grounds(power)),
        *variation_note(power.doubling.variation if power.doubling else None),
        Paragraph(_better_buy(power)),
    ]
    return View(f"{count(power.questions, 'question')} {blocked} {often}", "plain", blocks + drills)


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
