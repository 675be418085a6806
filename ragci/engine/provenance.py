"""Where a run came from: when, on which commit, and from what code."""

import os
import platform
import secrets
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import numpy as np

from ragci import __version__
from ragci.config.settings import Node
from ragci.engine.project import Project
from ragci.io import git
from ragci.io.files import STATE_DIR, Root
from ragci.metrics.digests import LABELS
from ragci.model.run import Metric, RunInfo
from ragci.record import fingerprint

_JOB_VARIABLES = (
    ("RAGCI_JOB_ID",),
    ("CI_JOB_ID",),
    ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB", "RUNNER_NAME"),
)
PROGRAM_SUFFIXES = (
    *(".py", ".js", ".cjs", ".mjs", ".ts", ".go", ".rs", ".java", ".kt", ".cs", ".c", ".cpp"),
    *(".rb", ".php", ".sh"),
)
_SOURCE_SUFFIXES = (
    *PROGRAM_SUFFIXES,
    *(".sql", ".j2", ".jinja", ".prompt", ".yml", ".yaml", ".toml", ".ini", ".env"),
)
_MOST_FOLDERS = 5_000


def describe_run(
    project: Project, metrics: tuple[Metric, ...], fingerprints: dict[str, str]
) -> RunInfo:
    """`metrics` start with the primary."""
    now = datetime.now(UTC)
    commit, dirty = git.head(project.root)
    if commit is None and (problem := git.problem(project.root)):
        project.console.warn(f"The run can't name its commit. {problem}")
    job = next((names for names in _JOB_VARIABLES if os.environ.get(names[0])), None)
    return RunInfo(
        id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        created_at=now.isoformat(timespec="seconds"),
        primary=metrics[0].name,
        metrics=metrics,
        config=project.recorded,
        fingerprints=fingerprints,
        versions={
            "ragci": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
        },
        commit=commit,
        dirty=dirty,
        job=fingerprint([os.environ.get(name) for name in job]) if job else None,
        labels=LABELS,
        repeats=project.settings.runner.repeats,
    )


def resume_signature(project: Project, adapters: Iterable[Node], work: object) -> str:
    """Equal for two commands only where the second may reuse the first one's unfinished `work`.

    Nothing shows from outside which files a pipeline reads, so this covers all that it might: the
    commit, uncommitted changes, source files, installed packages and variables that name a model.
    """
    root, settings = project.root, project.settings
    named = {file for adapter in adapters for file in named_files(root, adapter)}
    folders = {root.folder, *(f.parent for f in named if f.name.endswith(_SOURCE_SUFFIXES))}
    commit, changed, untracked = git.working_tree(root)
    files = {*named, *filter(Path.is_file, project.build.imported().values()), *changed}
    files |= {file for file in untracked if file.name.endswith(_SOURCE_SUFFIXES)}
    for folder in folders - {root.folder} if commit else folders:
        files.update(file for file in files_under(folder) if file.name.endswith(_SOURCE_SUFFIXES))
    # What these say of the pipeline is in `work`, and a higher cap on cost must not lose it.
    own = [root.folder / name for name in ("ragci.yaml", "ragci.yml", settings.golden.path)]
    files -= {f for f in files - named if f in own or f.is_relative_to(root.folder / STATE_DIR)}
    models = sorted(item for item in os.environ.items() if "MODEL" in item[0].upper())
    digests = [(str(file), file_digest(file)) for file in sorted(files)]
    return fingerprint(work, commit, ascii([digests, models, installed_packages()]))


def installed_packages() -> list[str]:
    return sorted(p.name for p in Path(np.__file__).parents[1].glob("*.dist-info"))


def file_digest(file: Path) -> str | None:
    with suppress(OSError):
        return content_digest(file.read_bytes()) if file.is_file() else None
    return None


def content_digest(content: bytes) -> str:
    """The same whichever line endings git checked the file out with."""
    return fingerprint(content.replace(b"\r\n", b"\n"))


def named_files(root: Root, adapter: Node) -> list[Path]:
    """The files that an adapter's settings name: its code, its results or its program."""
    command = adapter.get("command") or []
    with suppress(ValueError):
        command = shlex.split(command) if isinstance(command, str) else command
    names = [*command, *adapter.values(), *adapter.get("index", {}).values()]
    names += adapter.get("query", {}).values()
    paths = [root.folder / name for name in names if isinstance(name, str)]
    return [path.resolve() for path in paths if os.path.isfile(path)]  # noqa: PTH113 (long text)


def files_under(top: Path, skipped: Path | None = None) -> Iterator[Path]:
    """Leaves out hidden folders, installed packages and the folder `skipped`."""
    for folder, folders, files in islice(os.walk(top), _MOST_FOLDERS):
        if "pyvenv.cfg" in files or (Path(folder) == skipped != top):
            folders.clear()
            continue
        caches = ("node_modules", "__pycache__")
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in caches)
        yield from (Path(folder, name) for name in files)
