"""`ragci judge calibrate`"""

from ragci.engine.forecasts import estimate_cost
from ragci.engine.project import Project
from ragci.judges.calibration import Calibrator
from ragci.judges.loading import chosen_judge, each_at_once
from ragci.judges.records import Calibration
from ragci.judges.words import calibration_view
from ragci.report.outcome import Outcome, planned
from ragci.text.wording import count

OUTPUT = Calibration


def plan(project: Project) -> Outcome:
    judge, metric = chosen_judge(project)
    calibrator = Calibrator(judge, metric, project.root, project.settings)
    forecasts = (f for probe in calibrator.probes for f in judge.forecast(probe.item, probe.repeat))
    title = f"{judge.name} would be calibrated on {count(len(calibrator.labels), 'answer')}"
    return planned(title, cost=estimate_cost(project, forecasts))


def execute(project: Project) -> Outcome:
    judge, metric = chosen_judge(project)
    calibrator = Calibrator(judge, metric, project.root, project.settings)
    gradings = each_at_once(project, lambda p: judge.grade(p.item, p.repeat), calibrator.probes)
    result = calibrator.conclude(gradings)
    view = calibration_view(result, calibrator, calibrator.save(result), gradings)
    return Outcome(result, view, "ok" if result.verdict == "passed" else "untrustworthy")
