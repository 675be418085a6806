"""The process that runs a commit's pipeline in a temporary checkout, for `gate.against`.

It reads a `Job` from stdin, so that the secrets in it stay off the disk, and then requests, up to
FINISH. For RUN it writes None for each finished question, and a `Reply` last. For a list of ids it
writes their latencies. An error takes the place of either. All of these are pickled.
"""

import dataclasses
import json
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import reduce
from importlib.metadata import distributions
from operator import getitem
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn
from urllib.parse import urlsplit
from urllib.request import url2pathname

from msgspec.structs import replace

import ragci
from ragci.adapters.pipeline import constructor
from ragci.config.settings import Node, Steps, flatten
from ragci.engine.dataset import question_key
from ragci.engine.loading import load_scoring
from ragci.engine.project import Project
from ragci.engine.runs import LiveRun
from ragci.errors import InputError, RagciError
from ragci.gate.shared_index import INSTEAD, Sources, same_pipeline, shared_sources
from ragci.golden.pool import with_fewer_labels
from ragci.io.checkout import Checkout
from ragci.io.files import Root
from ragci.io.pool import enable_watchdog
from ragci.io.secrets import redact
from ragci.metrics.digests import label_digests
from ragci.model.case import ANSWER_LABELS, Case
from ragci.model.golden_file import read_golden, write_golden
from ragci.model.run import LATENCY
from ragci.record import Record, fingerprint
from ragci.report.console import QuietConsole
from ragci.text.commands import key_of

RUN, FINISH = "run", "finish"


@dataclasses.dataclass
class Job:
    checkout: Checkout
    folder: str
    """The project's folder, from the top of the repository."""
    arguments: list[str]
    cases: list[Case]
    answers: bool
    steps: Steps
    call_log: str
    probes: int = 0
    point: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Settings that take the place of the commit's."""
    branch_adapter: Node | None = None
    """For a comparison with the branch: the commit keeps its own pipeline, which must differ."""


class Reply(Record, frozen=True):
    keys: dict[str, str]
    """Of the questions in the commit's own golden set."""
    edited: list[Case]
    """Those of them that the branch doesn't have as they were, nor with only more labels."""
    definitions: dict[str, str]
    """Of the commit's own metrics and judges."""
    steps: Steps
    """The commit's own `metrics.steps`."""
    gates_answers: bool
    """Whether the commit's own gate would look at answers by default."""
    withheld: list[str]
    """The keys of the overrides that only the branch got."""
    sources: Sources
    written: list[str] = []
    """Files that the pipeline wrote, such as logs, and so does not depend on."""
    untracked: str = ""
    """The digest of the other files that git doesn't track."""


class SameSideError(RagciError):
    """This side would run what the branch runs."""


def labelled_key(case: Case) -> str:
    """It changes with the question, its passages, its conversation or its labels for answers."""
    return fingerprint(question_key(case), label_digests(replace(case, extra={})))


def latencies(source: LiveRun, ids: Sequence[str]) -> dict[str, float]:
    """Both sides are timed through this, so that ragci's own work weighs on them alike."""
    cases = [source.dataset.by_id[id_].case for id_ in ids]
    asked = source.evaluator.ask(source.configuration, cases, answers=source.configuration.answers)
    return {case.id: trace.latency_ms for case, trace in asked if trace.latency_ms is not None}


class _Parent(QuietConsole):
    """The pipes to the parent process. The pipeline gets an empty stdin, and prints to stderr."""

    def __init__(self) -> None:
        self._folder = Path.cwd()
        self._pid = os.getpid()
        self.requests = SimpleQueue[Any]()
        self._in = os.fdopen(os.dup(0), "rb")
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        # The supervisor of a killed parent sends this. Without one, only the pipe's end tells.
        signal.signal(signal.SIGTERM, self._abandon)
        threading.Thread(target=self._listen, daemon=True).start()

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        return nullcontext(lambda: self.send(None))

    def send(self, message: object) -> None:
        try:
            pickle.dump(message, self._out)
            self._out.flush()
        except OSError:
            self._abandon()

    def _listen(self) -> None:
        try:
            while True:
                self.requests.put(pickle.load(self._in))
        finally:
            self._abandon()

    def _abandon(self, *_: object) -> NoReturn:
        """A killed parent can't remove the checkout. The pipeline's own forks just end."""
        if os.getpid() == self._pid:
            shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)


class _Side:
    """The commit's project, set up to ask the job's questions."""

    def __init__(self, job: Job, parent: _Parent, cleanup: ExitStack) -> None:
        self._job, self._parent, self._cleanup = job, parent, cleanup
        self._checkout = job.checkout
        self._root = Root(job.checkout.folder / job.folder)
        if not self._root.folder.is_dir():
            raise InputError(f"It has no folder {job.folder}.")
        os.chdir(self._root.folder)
        self._installed = self._redirect_imports()
        self._project, self._withheld = self._as_committed()
        self._cases: dict[str, Case] = {}
        with suppress(InputError):
            golden = self._root / self._project.settings.golden.path
            self._cases = {case.id: case for case in read_golden(golden)}
        self.source = LiveRun(self._only_asking())
        self._refuse_the_branchs_modules()

    def run(self) -> Reply:
        job, project = self._job, self._project
        stored = self.source.run()
        self._refuse_the_branchs_modules()
        definitions = {}
        with suppress(RagciError):
            definitions = {m.name: m.definition for m in load_scoring(project).metrics}
        keys = {id_: labelled_key(case) for id_, case in self._cases.items()}
        kept = set(map(labelled_key, job.cases))
        if not kept.issuperset(keys.values()):
            # A question that has only gained labels is not edited.
            kept.update(labelled_key(old) for new in job.cases for old in with_fewer_labels(new))
        return Reply(
            keys=keys,
            edited=[case for id_, case in self._cases.items() if keys[id_] not in kept],
            definitions=definitions,
            steps=project.settings.metrics.steps,
            gates_answers=self._gates_answers(),
            withheld=self._withheld,
            sources=(
                shared_sources(self.source, stored, job.checkout)
                if job.branch_adapter
                else Sources()
            ),
        )

    def _gates_answers(self) -> bool:
        if self._project.is_builtin or self._project.settings.runner.answers is False:
            return False
        labels = (getattr(case, name) for case in self._cases.values() for name in ANSWER_LABELS)
        return self.source.configuration.pipeline.can_answer and any(labels)

    def _as_committed(self) -> tuple[Project, list[str]]:
        """An override of the pipeline describes the branch, and would hide itself on both sides.

        A commit that names no adapter still takes the one that the command line names.
        """
        typed, branch_adapter = self._job.arguments, self._job.branch_adapter
        if branch_adapter is None:
            return self._opened(typed), []
        arguments = [a for a in typed if key_of(a).partition(".")[0] != "adapter"]
        if (written := self._written(arguments)).is_builtin:
            parameters: tuple[str, ...] = ("adapter.index", "adapter.query")
            if written.answers_by_model and "llm" not in map(key_of, typed):
                parameters += ("llm.model",)
            arguments = [a for a in typed if not key_of(a).startswith(parameters)]
        project = self._opened(arguments)
        withheld = [key_of(argument) for argument in typed if argument not in arguments]
        plain = [argument for argument in arguments if key_of(argument) != "experiment"]
        if plain != arguments and self._restore_parameters(project, plain):
            withheld.append("experiment")
        if shared := same_pipeline(project, branch_adapter, self._checkout):
            raise SameSideError(f"both sides would {shared}, so they could never differ. {INSTEAD}")
        return project, withheld

    def _restore_parameters(self, project: Project, plain: list[str]) -> bool:
        """Undo an experiment's parameters, unless it brings its own adapter. True if any were."""
        try:
            committed = self._opened(plain)
        except InputError:
            return False
        adapter, kept = project.settings.adapter, committed.settings.adapter
        if kept == adapter or constructor(kept) != constructor(adapter):
            return False
        project.recorded["adapter"] = committed.recorded["adapter"]
        adapter.clear()
        adapter.update(kept)
        return True

    def _written(self, arguments: list[str]) -> Project:
        """As its files describe it. None of its code is imported."""
        arguments = [*arguments, "gate.run=null"]
        return Project.open(
            self._root, arguments, self._parent, self._cleanup, "never", point=self._job.point
        )

    def _opened(self, arguments: list[str]) -> Project:
        """A path that leads into the user's checkout, or out of the repository, is made right."""
        written = self._written(arguments)
        settings, recorded = written.settings, dict(flatten(written.recorded))
        paths = flatten({"adapter": settings.adapter, "corpus": {"path": settings.corpus.path}})
        moved = {key: new for key, value in paths if (new := self._moved(value)) != value}
        point = self._job.point | moved
        project = Project.open(
            self._root, written.arguments, self._parent, self._cleanup, point=point
        )
        # They are applied. One may be for a parameter that only the branch's adapter reads.
        project.composer.arguments.clear()
        # The run records the paths as they were written, or they would count as changed settings.
        for key in moved:
            *sections, name = key.split(".")
            reduce(getitem, sections, project.recorded)[name] = recorded[key]
        return project

    def _moved(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._moved(each) for each in value]
        if not isinstance(value, str):
            return value
        original = os.path.normpath(self._checkout.top / self._job.folder / value)
        if value.startswith("..") and not Path(original).is_relative_to(self._checkout.top):
            return original if os.path.exists(original) else value  # noqa: PTH110 (long text)
        return " ".join(self._checkout.version_of(word) or word for word in value.split(" "))

    def _redirect_imports(self) -> set[Path]:
        """PYTHONPATH and installed packages may point at the branch's code.

        Returns the files of the packages that were installed from the user's checkout.
        """
        version_of = self._checkout.version_of
        homes = list(sys.path)
        installed: set[Path] = set()
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable__"):
                homes += [str(Path(to).parent) for to in getattr(module, "MAPPING", {}).values()]
        for package in distributions():
            source = json.loads(package.read_text("direct_url.json") or "{}")
            home = url2pathname(urlsplit(source.get("url", "")).path)
            if "dir_info" in source and package.name != "ragci" and version_of(home):
                installed |= {Path(str(file.locate())) for file in package.files or ()}
                homes += [f"{home}/src", home]
        copies = [*dict.fromkeys(filter(None, map(version_of, homes)))]
        sys.path[:] = [*copies, *(entry for entry in sys.path if not version_of(entry))]
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        others = [entry for entry in inherited if entry and not version_of(entry)]
        os.environ["PYTHONPATH"] = os.pathsep.join([*copies, *others])
        return installed

    def _refuse_the_branchs_modules(self) -> None:
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(file, str) or name.startswith(("__editable__", "_editable")):
                continue
            is_ragci = Path(file).is_relative_to(Path(ragci.__file__).parent)
            if not is_ragci and (self._checkout.version_of(file) or Path(file) in self._installed):
                raise SameSideError(
                    f"the merge base imported {file}, which is this branch's code. Import it by a "
                    "path that starts at `__file__`, or put its folder on PYTHONPATH."
                )

    def _only_asking(self) -> Project:
        """It asks the branch's questions, and leaves all scoring to the branch."""
        job, settings = self._job, self._project.settings
        beside = self._checkout.folder.parent
        write_golden(beside / "golden.jsonl", self._as_anchored())
        settings = replace(
            settings,
            judge={},
            golden=replace(settings.golden, path=str(beside / "golden.jsonl")),
            metrics=replace(
                settings.metrics, primary=LATENCY, names=[], custom={}, steps=job.steps
            ),
            gate=replace(settings.gate, metrics=[], limits={}, probes=job.probes),
            log=replace(settings.log, path=job.call_log),
            runner=replace(settings.runner, answers=job.answers, out=str(beside / "run.json")),
        )
        return dataclasses.replace(self._project, settings=settings, primary_is_default=False)

    def _as_anchored(self) -> Iterator[Case]:
        """Where the branch renamed or edited a document, this commit knows where a passage was."""
        cases = self._job.cases
        corpus = self._project.corpus()
        named = {p.doc_id for case in cases for p in case.required_passages if p.text is None}
        absent = named - {document.doc_id for document in corpus} if corpus and named else set()
        for case in cases:
            new = case.required_passages
            old = self._cases.get(case.id, case).required_passages
            is_same = [(p.text, p.grade) for p in new] == [(p.text, p.grade) for p in old]
            unquoted = {p.doc_id for p in new if p.text is None}
            is_moved = is_same and (not unquoted or unquoted & absent)
            yield replace(case, required_passages=old) if is_moved else case


def main() -> None:
    parent = _Parent()
    enable_watchdog()
    try:
        with ExitStack() as cleanup:
            side = _Side(parent.requests.get(), parent, cleanup)
            while (request := parent.requests.get()) != FINISH:
                parent.send(side.run() if request == RUN else latencies(side.source, request))
    except SameSideError as error:
        parent.send(error)
    # Only this process knows the secrets that the commit's settings name.
    except RagciError as error:
        parent.send(RagciError(redact(str(error))))
    except BaseException:
        parent.send(RagciError(redact(traceback.format_exc())))
    # A thread that the pipeline left running must not keep the parent waiting.
    os._exit(0)
