"""Opens the stored run or baseline that a setting names."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from ragci.contract import RetrievalTrace, Step
from ragci.engine.dataset import Dataset, chunks_from_places, question_key
from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.io import git
from ragci.io.files import STATE_DIR, read_text
from ragci.model.baseline_file import find_traces, is_baseline, parse_baseline, read_baseline
from ragci.model.run import Run
from ragci.model.run_file import StoredRun, read_run
from ragci.model.trace import Trace
from ragci.text.folding import fold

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


def returned(
    recording: Recording, dataset: Dataset, ids: Collection[str] | None = None
) -> dict[str, Trace]:
    """What it returned for the questions that are still worded the same: by traces, or places."""
    today = dataset.by_id
    ids = today.keys() if ids is None else today.keys() & ids
    traces = {}
    with suppress(InputError):
        if recording.stored:
            for seen in recording.stored.observations(ids):
                then, now = seen.question.case, today[seen.question.case.id].case
                if fold(then.question) == fold(now.question) and then.context == now.context:
                    traces[now.id] = seen.trace
            return traces
    for row in (row for row in recording.run.results if row.id in ids):
        unlabelled = replace(today[row.id].case, required_passages=())
        chunks = [chunk for chunk in chunks_from_places(dataset, row.places) if chunk]
        if chunks and row.key in (today[row.id].key, question_key(unlabelled)):
            traces[row.id] = Trace(RetrievalTrace([Step("", chunks)]))
    return traces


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
