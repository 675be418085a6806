"""Finds the stored run or baseline that a setting names."""

from ragci.engine.project import Project
from ragci.engine.recordings import MERGE_BASE_RUN as MERGE_BASE_RUN
from ragci.engine.recordings import Recording as Recording
from ragci.engine.recordings import baseline_in as baseline_in
from ragci.engine.recordings import open_recording as open_recording
from ragci.engine.recordings import run_path as run_path
from ragci.gate.target import find_target, own_baseline


def find_baseline(project: Project) -> Recording | None:
    """The gate's baseline: its file, or with a target, that file as it was at the merge base."""
    if (target := find_target(project)) is None:
        return baseline_in(project, own_baseline(project))
    if project.settings.gate.against and (project.root / MERGE_BASE_RUN).exists():
        latest = open_recording(project, str(MERGE_BASE_RUN))
        if latest.run.info.commit == target.base:
            return latest
    # A branch may be older than the target's first baseline.
    text = target.at_tip and (target.at_base or target.at_tip)
    return baseline_in(project, text, baseline_name(project))


def baseline_name(project: Project) -> str:
    gate = project.settings.gate
    ref = gate.baseline_ref or gate.against
    return f"{gate.baseline} on {ref}" if ref else gate.baseline
