"""What the `golden` commands share: their files, and the commands that they suggest."""

import shlex
from pathlib import Path

from ragci.config.packaged import packaged_config
from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden.store import GoldenStore
from ragci.model.protocols import Corpus


def golden_store(project: Project) -> GoldenStore:
    return GoldenStore(project.root, project.settings.golden.path)


def required_corpus(project: Project, command: str) -> Corpus:
    if (corpus := project.corpus()) is None:
        raise InputError(f"`ragci {command}` needs the documents. Set corpus.path.")
    return corpus


def other_source(project: Project) -> Path | None:
    """`golden.source`, unless that is the golden set itself."""
    golden = project.settings.golden
    path = project.root / (golden.source or golden.path)
    return None if path.resolve() == (project.root / golden.path).resolve() else path


def command_line(project: Project, words: str, *overrides: str) -> str:
    """A command on the same golden set and corpus."""
    golden, corpus = project.settings.golden.path, project.settings.corpus.path
    same = [] if golden == packaged_config("golden/default")["path"] else [f"golden.path={golden}"]
    same += [] if corpus is None else [f"corpus.path={corpus}"]
    same += [own for own in project.typed("corpus") if "corpus.path=" not in own]
    return shlex.join(["ragci", *words.split(), *same, *overrides])
