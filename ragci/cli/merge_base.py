"""The process that runs the other side of `gate.against`, in a temporary checkout."""

import dataclasses
import json
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import reduce
from importlib.metadata import distributions
from operator import getitem
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import msgspec
from msgspec.structs import replace

import ragci
from ragci.cli.exits import failure
from ragci.config.settings import Node, flatten
from ragci.engine.loading import load_scoring
from ragci.engine.project import Project
from ragci.engine.provenance import named_files
from ragci.engine.runs import LiveRun
from ragci.errors import InputError, RagciError
from ragci.gate.against import FINISHED, MergeBaseJob, MergeBaseReply, labelled_key
from ragci.io.files import Root
from ragci.io.pool import enable_watchdog
from ragci.judges.loading import load_judge_scorers
from ragci.model.case import Case
from ragci.model.golden_file import read_golden, write_golden
from ragci.model.protocols import Corpus
from ragci.model.run import Metric
from ragci.report.console import QuietConsole

_INSTEAD = "Compare with a recorded baseline instead, with gate.baseline_ref."
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".jar", ".sh", ".rb", ".php", ".dll")


class SameSideError(RagciError):
    """This side would run what the branch runs."""


class PipedConsole(QuietConsole):
    """Tells the parent process of each finished question with one byte."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        return nullcontext(self._advance)

    def _advance(self) -> None:
        os.write(self._pipe, b".")


class OtherSide:
    def __init__(self, folder: Path, console: PipedConsole, cleanup: ExitStack) -> None:
        self._job = msgspec.json.decode((folder / "job.json").read_bytes(), type=MergeBaseJob)
        self._folder, self._console, self._cleanup = folder, console, cleanup
        self._top, self._copy = Path(self._job.top), folder / "checkout"
        self._root = Root(self._copy / self._job.folder)
        self._installed: set[Path] = set()
        """The files of packages that were installed from the user's checkout."""

    def run(self, branch_adapter: Node) -> MergeBaseReply:
        if not self._root.folder.is_dir():
            raise InputError(f"It has no folder {self._job.folder}.")
        os.chdir(self._root.folder)
        self._redirect_imports()
        project = self._project()
        self._refuse_the_same_pipeline(project.settings.adapter, branch_adapter)
        own: dict[str, Case] = {}
        with suppress(InputError):
            own = {case.id: case for case in read_golden(self._root / project.settings.golden.path)}
        source = LiveRun(self._only_asking(project, own))
        self._refuse_the_branchs_modules()
        source.run()
        self._refuse_the_branchs_modules()
        metrics: tuple[Metric, ...] = ()
        with suppress(RagciError):
            metrics = load_scoring(project).metrics
        return MergeBaseReply(
            keys={id_: labelled_key(case) for id_, case in own.items()},
            definitions={metric.name: metric.definition for metric in metrics},
            steps=project.settings.metrics.steps,
        )

    def _project(self) -> Project:
        """A path that leads into the user's checkout, or out of the repository, is made right."""
        given = self._root, [*self._job.arguments, "gate.run=null"], self._console, self._cleanup
        written = Project.open(*given, load_judge_scorers, "never")
        settings, recorded = written.settings, dict(flatten(written.recorded))
        paths = flatten({"adapter": settings.adapter, "corpus": {"path": settings.corpus.path}})
        moved = {key: new for key, value in paths if (new := self._moved(value)) != value}
        project = Project.open(*given, load_judge_scorers, point=moved)
        for key in moved:
            *sections, name = key.split(".")
            reduce(getitem, sections, project.recorded)[name] = recorded[key]
        return project

    def _moved(self, value: Any) -> Any:
        if not isinstance(value, str):
            return [*map(self._moved, value)] if isinstance(value, list) else value
        original = os.path.normpath(self._top / self._job.folder / value)
        if value.startswith("..") and not Path(original).is_relative_to(self._top):
            return original if os.path.exists(original) else value  # noqa: PTH110 (long text)
        return " ".join(self._in_copy(word) or word for word in value.split(" "))

    def _in_copy(self, name: str) -> str | None:
        """The commit's own version of a file or folder of the user's checkout."""
        if not Path(name).is_relative_to(self._top):
            return None
        inner = Path(name).relative_to(self._top)
        copy = self._copy / inner
        is_tracked = inner.as_posix() not in self._job.lent and copy.resolve() == copy
        return str(copy) if is_tracked and os.path.exists(copy) else None  # noqa: PTH110

    def _redirect_imports(self) -> None:
        """PYTHONPATH and installed packages may point at the branch's code."""
        homes = [*sys.path, *map(str, self._package_homes())]
        copies = [*dict.fromkeys(filter(None, map(self._in_copy, homes)))]
        sys.path[:] = [*copies, *(entry for entry in sys.path if not self._in_copy(entry))]
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        others = [entry for entry in inherited if entry and not self._in_copy(entry)]
        os.environ["PYTHONPATH"] = os.pathsep.join([*copies, *others])

    def _package_homes(self) -> Iterator[Path]:
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable__"):
                yield from (Path(to).parent for to in getattr(module, "MAPPING", {}).values())
        for package in distributions():
            source = json.loads(package.read_text("direct_url.json") or "{}")
            home = Path(url2pathname(urlsplit(source.get("url", "")).path))
            if "dir_info" in source and package.name != "ragci" and self._in_copy(str(home)):
                self._installed |= {Path(str(file.locate())) for file in package.files or ()}
                yield from (home / "src", home)

    def _refuse_the_branchs_modules(self) -> None:
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(file, str) or name.startswith(("__editable__", "_editable")):
                continue
            is_ragci = Path(file).is_relative_to(Path(ragci.__file__).parent)
            if not is_ragci and (self._in_copy(file) or Path(file) in self._installed):
                raise SameSideError(
                    f"the merge base imported {file}, which is this branch's code. Import it by a "
                    "path that starts at `__file__`, or put its folder on PYTHONPATH."
                )

    def _refuse_the_same_pipeline(self, adapter: Node, branchs: Node) -> None:
        if (service := _service(adapter)) and service == _service(branchs):
            raise SameSideError(
                "both sides would call the same deployed service, so they could never differ. "
                f"{_INSTEAD}"
            )
        key = "command" if "command" in adapter else "path"
        if not adapter["_target_"].startswith("ragci.") or adapter.get(key) != branchs.get(key):
            return
        files = named_files(self._root, {key: adapter.get(key)})
        inside = {f: f.relative_to(self._copy) for f in files if f.is_relative_to(self._copy)}
        if any(name.as_posix() not in self._job.lent for name in inside.values()):
            return
        for file in files:
            is_built = file in inside or any(
                file.is_relative_to(self._top / name) for name in self._job.lent
            )
            is_program = file.suffix in _SCRIPTS or os.access(file, os.X_OK)
            if key == "path" or (is_built and is_program):
                raise SameSideError(
                    f"both sides would use {file.name}, which git doesn't track, so they could "
                    f"never differ. {_INSTEAD}"
                )

    def _only_asking(self, project: Project, own: dict[str, Case]) -> Project:
        """It asks the branch's questions, and leaves all scoring to the branch."""
        settings, golden = project.settings, self._folder / "golden.jsonl"
        corpus = project.corpus()
        write_golden(golden, _as_anchored(self._job.cases, own, corpus))
        settings = replace(
            settings,
            judge={},
            golden=replace(settings.golden, path=str(golden)),
            metrics=replace(
                settings.metrics, primary="latency_ms", names=[], custom={}, steps=self._job.steps
            ),
            gate=replace(settings.gate, metrics=[]),
            log=replace(settings.log, path=self._job.call_log),
            runner=replace(
                settings.runner, answers=self._job.answers, out=str(self._folder / "run.json")
            ),
        )
        # They are applied. One may be for a parameter that only the branch's adapter reads.
        project.composer.arguments.clear()
        return dataclasses.replace(project, settings=settings, primary_is_default=False)


def _as_anchored(cases: list[Case], own: dict[str, Case], corpus: Corpus | None) -> Iterator[Case]:
    """Where the branch renamed or edited a document, this commit knows where the passage was."""
    needs_ids = any(p.text is None for case in cases for p in case.required_passages)
    doc_ids = {document.doc_id for document in corpus} if corpus and needs_ids else None
    for case in cases:
        new, old = case.required_passages, own.get(case.id, case).required_passages
        is_same = [(p.text, p.grade) for p in new] == [(p.text, p.grade) for p in old]
        unquoted = [p.doc_id for p in new if p.text is None]
        is_renamed = doc_ids is not None and not doc_ids.issuperset(unquoted)
        yield (
            replace(case, required_passages=old)
            if is_same and (is_renamed or not unquoted)
            else case
        )


def _service(adapter: Node) -> tuple[str, ...] | None:
    if not isinstance(url := adapter.get("url"), str):
        return None
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(":80").removesuffix(":443")
    return host.replace("127.0.0.1", "localhost"), parts.path.rstrip("/")


def main() -> None:
    folder, parent, pipe = Path(sys.argv[1]), os.fdopen(os.dup(0), "rb", 0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    branch_adapter, finished = msgspec.json.decode(parent.readline()), threading.Event()

    def end_with_the_parent() -> None:
        parent.read()
        if not finished.is_set():
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)

    threading.Thread(target=end_with_the_parent, daemon=True).start()
    enable_watchdog()
    try:
        with ExitStack() as cleanup:
            reply = OtherSide(folder, PipedConsole(pipe), cleanup).run(branch_adapter)
    except SameSideError as error:
        reply = MergeBaseReply(refusal=str(error))
    except BaseException as error:
        reply = MergeBaseReply(failure=failure(error)[1])
    try:
        (folder / "reply.json").write_bytes(msgspec.json.encode(reply))
        finished.set()
        os.write(pipe, FINISHED)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
