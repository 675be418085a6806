"""Finds the stored run or baseline that a setting names."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ragci.engine.project import Project
from ragci.gate.target import find_target, own_baseline
from ragci.io.files import STATE_DIR
from ragci.model.baseline_file import is_baseline, parse_baseline, read_baseline, traces_path
from ragci.model.run import Run
from ragci.model.run_file import StoredRun, read_run

MERGE_BASE_RUN = STATE_DIR / "against" / "latest.json"
"""The other side of the last `gate.against`, beside the cache of such runs."""


@dataclass(frozen=True)
class Recording:
    """A run or a baseline. A baseline holds only scores, and has its traces in a second file."""

    name: str
    run: Run
    traces: Path
    _read: StoredRun | None = None

    @cached_property
    def stored(self) -> StoredRun | None:
        """The run with its traces. None where they are absent, or another baseline's."""
        stored = self._read or (read_run(self.traces) if self.traces.is_file() else None)
        return stored if stored and stored.run.info.id == self.run.info.id else None


def open_recording(project: Project, name: str) -> Recording:
    if is_baseline(path := project.root / name):
        return Recording(name, read_baseline(path), traces_path(path))
    stored = read_run(path)
    return Recording(name, stored.run, path, stored)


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


def baseline_in(project: Project, text: str | None, name: str | None = None) -> Recording | None:
    path = project.root / project.settings.gate.baseline
    name = name or project.settings.gate.baseline
    return None if text is None else Recording(name, parse_baseline(text, name), traces_path(path))


def baseline_name(project: Project) -> str:
    gate = project.settings.gate
    ref = gate.baseline_ref or gate.against
    return f"{gate.baseline} on {ref}" if ref else gate.baseline


def run_path(project: Project) -> str:
    """The file that holds the run which a command makes or uses."""
    return project.settings.gate.run or project.settings.runner.out
