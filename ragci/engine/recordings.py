"""Opens the stored run or baseline that a setting names."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ragci.engine.project import Project
from ragci.io import git
from ragci.io.files import STATE_DIR, read_text
from ragci.model.baseline_file import find_traces, is_baseline, parse_baseline, read_baseline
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
        return Recording(name, read_baseline(path), find_traces(project.root, name))
    stored = read_run(path)
    return Recording(name, stored.run, path, stored)


def stored_baseline(project: Project) -> Recording | None:
    """The baseline in the working tree."""
    return baseline_in(project, baseline_text(project))


def baseline_text(project: Project) -> str | None:
    path = project.root / project.settings.gate.baseline
    if not path.exists():
        return None
    if (text := read_text(path)).startswith("version https://git-lfs"):
        return git.through_lfs(project.root, project.settings.gate.baseline, text.encode()).decode()
    return text


def baseline_in(project: Project, text: str | None, name: str | None = None) -> Recording | None:
    """From a baseline file's text, which may be that of another commit."""
    traces = find_traces(project.root, project.settings.gate.baseline)
    name = name or project.settings.gate.baseline
    return None if text is None else Recording(name, parse_baseline(text, name), traces)


def run_path(project: Project) -> str:
    """The file that holds the run which a command makes or uses."""
    return project.settings.gate.run or project.settings.runner.out
