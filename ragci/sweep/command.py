"""`ragci sweep`. Hydra's sweeper calls it, with a launcher and the search space."""

from msgspec.structs import replace

from ragci.report.outcome import Outcome
from ragci.report.summary import calibration_notes
from ragci.report.view import Paragraph
from ragci.sweep.plan import describe_plan
from ragci.sweep.planner import SweepPlanner
from ragci.sweep.records import SweepResult
from ragci.sweep.scheduler import Launcher
from ragci.sweep.search import run_sweep
from ragci.sweep.words import plan_view, sweep_view

OUTPUT = SweepResult


def execute(planner: SweepPlanner, launcher: Launcher) -> Outcome:
    result = run_sweep(planner, launcher)
    view = sweep_view(result, planner.settings.sweep)
    if (repeats := planner.settings.runner.repeats) > 1:
        view.blocks.append(Paragraph(f"Each of those calls stands for {repeats} trials."))
    view = replace(view, blocks=[*view.blocks, *calibration_notes([planner.metric])])
    return Outcome(result, view, "ok" if planner.trustworthy else "untrustworthy")


def plan(planner: SweepPlanner, launcher: Launcher) -> Outcome:
    described = describe_plan(planner, launcher.is_parallel)
    return Outcome(described, plan_view(described))
