"""`ragci baseline`"""

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.runs import source_of_run
from ragci.engine.summary import summarise
from ragci.gate.drills import drills_for_baseline
from ragci.gate.power import about_baseline, missed_drills
from ragci.gate.recording import record_baseline
from ragci.gate.run import planned_run, summarised
from ragci.model.run import Summary
from ragci.report.outcome import Outcome
from ragci.report.view import Paragraph
from ragci.stats.rule import Rule

OUTPUT = Summary


def execute(project: Project) -> Outcome:
    gate, source = project.settings.gate, source_of_run(project)
    stored = source.run()
    summary = summarise(stored.run, project.settings.stats.cluster, gate.max_missing)
    if summary.trustworthy:
        moved = record_baseline(project, stored)
        closing = Paragraph(f"The baseline is in {gate.baseline}. Commit that file.", "good")
        weak = about_baseline(stored.run, project.settings.stats.cluster, Rule.of(project.settings))
        summary = replace(summary, warnings=[*summary.warnings, *weak, *moved])
        missed = missed_drills(drills_for_baseline(project, stored, source.dataset))
        return summarised(project, summary, stored, [*missed, closing], "Recorded the baseline.")
    text = f"{gate.baseline} is untouched: at most {gate.max_missing:.0%} may go unscored."
    return summarised(project, summary, stored, [Paragraph(text)], "Refused to record a baseline.")


def plan(project: Project) -> Outcome:
    return planned_run(project, source_of_run(project))
