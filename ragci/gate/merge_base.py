"""The process that runs a commit's pipeline in a temporary checkout, for `gate.against`.

It reads a `Job` from stdin, so that the secrets in it stay off the disk. On stdout it writes a line
of JSON for each finished question, and a `Reply` last.
"""

import dataclasses
import json
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial, reduce
from importlib.metadata import distributions
from itertools import islice
from operator import getitem
from pathlib import Path
from queue import SimpleQueue
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import msgspec
from msgspec.structs import replace

import ragci
from ragci.adapters.pipeline import constructor
from ragci.config.settings import Node, Steps, flatten
from ragci.engine.evaluator import Configuration, Evaluator
from ragci.engine.loading import load_scoring
from ragci.engine.probes import sample_probes
from ragci.engine.project import Project
from ragci.engine.provenance import named_files
from ragci.engine.questions import question_key
from ragci.engine.runs import LiveRun
from ragci.errors import InputError, RagciError
from ragci.gate.shared_index import Origins
from ragci.io.files import Root
from ragci.io.pool import enable_watchdog
from ragci.judges.loading import load_judge_scorers
from ragci.metrics.digests import label_digests
from ragci.model.case import ANSWER_LABELS, Case
from ragci.model.golden_file import read_golden, write_golden
from ragci.model.protocols import Corpus
from ragci.model.run import Metric
from ragci.model.run_file import StoredRun
from ragci.record import Record, fingerprint
from ragci.report.console import QuietConsole
from ragci.text.commands import key_of

INSTEAD = "Compare with a recorded baseline instead, with gate.baseline_ref."
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".jar", ".sh", ".rb", ".php", ".dll")
_SAMPLED_QUESTIONS, _SAMPLED_PROBES = 50, 5


class Job(Record, frozen=True, kw_only=True):
    top: str
    folder: str
    """The project's folder, from the top of the repository."""
    arguments: list[str]
    cases: list[Case]
    answers: bool
    steps: Steps
    call_log: str
    probes: int = 0
    point: dict[str, Any] = {}
    """Settings that take the place of the commit's."""
    branch_adapter: Node | None = None
    """For a comparison with the branch: the commit keeps its own pipeline, which must differ."""
    lent: list[str] = []
    """The files and folders that git doesn't track."""
    only_times: bool = False
    """It makes no run, but answers each line of case ids on stdin with their latencies."""


class Reply(Record, frozen=True):
    refusal: str | None = None
    """Why running both sides would prove nothing."""
    failure: str | None = None
    keys: dict[str, str] = {}
    """Of the questions in the commit's own golden set."""
    removed: list[Case] = []
    """Those of them that the branch no longer asks, or no longer holds to their rules."""
    definitions: dict[str, str] = {}
    """Of the commit's own metrics and judges."""
    steps: Steps = "all"
    """The commit's own `metrics.steps`."""
    gates_answers: bool = False
    """Whether the commit's own gate would look at answers by default."""
    withheld: list[str] = []
    """The keys of the overrides that only the branch got."""
    shared: list[str] = []
    """The files and addresses outside the commit from which its chunks may come."""
    written: list[str] = []
    """Files that the pipeline wrote, such as logs, and so does not depend on."""
    untracked: str = ""
    """The digest of the other files that git doesn't track."""


def labelled_key(case: Case) -> str:
    """It changes with the question, its passages, its conversation or its labels for answers."""
    return fingerprint(question_key(case), label_digests(replace(case, extra={})))


def _removed(at_commit: Iterable[Case], branchs: Sequence[Case]) -> list[Case]:
    """By what is asked, since ids may be given anew."""

    def asking(case: Case) -> str:
        return fingerprint(case.question, case.context)

    def rules(case: Case) -> set[str]:
        return {*case.forbidden_documents, *(["must pass"] if case.must_pass else [])}

    kept: dict[str, set[str]] = {}
    for case in branchs:
        kept.setdefault(asking(case), set()).update(rules(case))
    return [
        case for case in at_commit if asking(case) not in kept or rules(case) - kept[asking(case)]
    ]


def latencies(
    evaluator: Evaluator, configuration: Configuration, ids: Sequence[str]
) -> list[float | None]:
    """Both sides are timed through this, so that ragci's own work weighs on them alike."""
    cases = [configuration.dataset.by_id[id_].case for id_ in ids]
    traces = evaluator.ask(configuration, cases, answers=configuration.answers)
    by_id = {case.id: trace.latency_ms for case, trace in traces}
    return [by_id[id_] for id_ in ids]


class _SameSideError(RagciError):
    """This side would run what the branch runs."""


class _Parent(QuietConsole):
    """The pipes to the parent process. The pipeline gets an empty stdin, and prints to stderr."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._is_finished = folder, False
        self._in, self._out = os.fdopen(os.dup(0), "rb", 0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.lines = SimpleQueue[bytes]()
        threading.Thread(target=self._listen, daemon=True).start()
        # The supervisor of a killed parent sends this. The pipeline's own forks just end.
        signal.signal(signal.SIGTERM, lambda *_: self._abandon())
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                after_in_child=partial(signal.signal, signal.SIGTERM, signal.SIG_DFL)
            )

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        return nullcontext(lambda: self.send(None))

    def send(self, message: Reply | list[float | None] | None) -> None:
        self._is_finished = isinstance(message, Reply)
        data = msgspec.json.encode(message) + b"\n"
        try:
            while data:
                data = data[os.write(self._out, data) :]
        except OSError:
            self._abandon()

    def _listen(self) -> None:
        # Unbuffered, since a buffer's lock would stop the interpreter from ending.
        pending = b""
        while data := self._in.read(1 << 20):
            *lines, pending = (pending + data).split(b"\n")
            for line in lines:
                self.lines.put(line)
        if not self._is_finished:
            self._abandon()
        os._exit(0)

    def _abandon(self) -> None:
        """The parent was killed, and can't remove the checkout."""
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)


class _Side:
    def __init__(self, job: Job, folder: Path, parent: _Parent, cleanup: ExitStack) -> None:
        self._job, self._folder, self._parent, self._cleanup = job, folder, parent, cleanup
        self._top, self._copy = Path(job.top), folder / "checkout"
        self._root = Root(self._copy / job.folder)
        self._installed: set[Path] = set()
        """The files of packages that were installed from the user's checkout."""

    def run(self) -> Reply:
        job = self._job
        if not self._root.folder.is_dir():
            raise InputError(f"It has no folder {job.folder}.")
        os.chdir(self._root.folder)
        self._redirect_imports()
        started_at = time.time()
        project, withheld = self._own_project()
        cases: dict[str, Case] = {}
        with suppress(InputError):
            cases = {c.id: c for c in read_golden(self._root / project.settings.golden.path)}
        source = LiveRun(self._only_asking(project, cases))
        self._refuse_the_branchs_modules()
        if job.only_times:
            while ids := json.loads(self._parent.lines.get()):
                self._parent.send(latencies(source.evaluator, source.configuration, ids))
            return Reply()
        stored = source.run()
        self._refuse_the_branchs_modules()
        metrics: tuple[Metric, ...] = ()
        with suppress(RagciError):
            metrics = load_scoring(project).metrics
        can_answer = source.configuration.pipeline.can_answer
        can_answer &= project.settings.runner.answers is not False
        has_labels = any(getattr(case, name) for case in cases.values() for name in ANSWER_LABELS)
        return Reply(
            keys={id_: labelled_key(case) for id_, case in cases.items()},
            removed=_removed(cases.values(), job.cases),
            definitions={metric.name: metric.definition for metric in metrics},
            steps=project.settings.metrics.steps,
            gates_answers=can_answer and has_labels and not project.is_builtin,
            withheld=withheld,
            shared=self._shared(source, stored, started_at) if job.branch_adapter else [],
        )

    def _own_project(self) -> tuple[Project, list[str]]:
        """An override of the pipeline describes the branch, and would hide itself on both sides.

        A commit that names no adapter still takes the one that the command line names.
        """
        typed, branch_adapter = self._job.arguments, self._job.branch_adapter
        if branch_adapter is None:
            return self._project(typed), []
        arguments = [a for a in typed if key_of(a).partition(".")[0] != "adapter"]
        if (written := self._written(arguments)).is_builtin:
            parameters: tuple[str, ...] = ("adapter.index", "adapter.query")
            if written.answers_by_model and "llm" not in map(key_of, typed):
                parameters += ("llm.model",)
            arguments = [a for a in typed if not key_of(a).startswith(parameters)]
        project = self._project(arguments)
        withheld = [key_of(argument) for argument in typed if argument not in arguments]
        if (plain := [a for a in arguments if key_of(a) != "experiment"]) != arguments:
            with suppress(InputError):
                committed, adapter = self._project(plain), project.settings.adapter
                if constructor(kept := committed.settings.adapter) == constructor(adapter):
                    withheld += ["experiment"] if kept != adapter else []
                    project = dataclasses.replace(
                        project,
                        settings=replace(project.settings, adapter=kept),
                        recorded=project.recorded | {"adapter": committed.recorded["adapter"]},
                    )
        self._refuse_the_same_pipeline(project.settings.adapter, branch_adapter)
        return project, withheld

    def _written(self, arguments: list[str]) -> Project:
        given = self._root, [*arguments, "gate.run=null"], self._parent, self._cleanup
        return Project.open(*given, load_judge_scorers, "never", point=self._job.point)

    def _project(self, arguments: list[str]) -> Project:
        """A path that leads into the user's checkout, or out of the repository, is made right."""
        written = self._written(arguments)
        settings, recorded = written.settings, dict(flatten(written.recorded))
        paths = flatten({"adapter": settings.adapter, "corpus": {"path": settings.corpus.path}})
        moved = {key: new for key, value in paths if (new := self._moved(value)) != value}
        given = self._root, written.arguments, self._parent, self._cleanup
        project = Project.open(*given, load_judge_scorers, point=self._job.point | moved)
        # They are applied. One may be for a parameter that only the branch's adapter reads.
        project.composer.arguments.clear()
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
                raise _SameSideError(
                    f"the merge base imported {file}, which is this branch's code. Import it by a "
                    "path that starts at `__file__`, or put its folder on PYTHONPATH."
                )

    def _refuse_the_same_pipeline(self, adapter: Node, branchs: Node) -> None:
        if (service := _service(adapter)) and service == _service(branchs):
            raise _SameSideError(
                "both sides would call the same deployed service, so they could never differ. "
                f"{INSTEAD}"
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
                raise _SameSideError(
                    f"both sides would use {file.name}, which git doesn't track, so they could "
                    f"never differ. {INSTEAD}"
                )

    def _shared(self, source: LiveRun, stored: StoredRun, started_at: float) -> list[str]:
        project = source.configuration.project
        if project.is_builtin or project.settings.adapter.keys() & {"url", "path"}:
            return []
        named = [self._copy / name for name in self._job.lent]
        lent = {f.resolve() for path in named for f in (path, *path.rglob("*")) if f.is_file()}
        corpus = project.settings.corpus.path
        origins = Origins(
            project.build.reads,
            self._copy,
            lent,
            (self._root.folder / corpus).resolve() if corpus else None,
            started_at,
        )
        traces = [seen.trace for seen in islice(stored.observations(), _SAMPLED_QUESTIONS)]
        if not traces:
            cases = sample_probes(source.configuration, _SAMPLED_PROBES)
            traces = [trace for _, trace in source.evaluator.ask(source.configuration, cases)]
        chunks = (c for t in traces if t.whole_retrieval for c in t.whole_retrieval.all_chunks)
        return [
            name.removeprefix(f"{self._copy}/").removeprefix(f"{self._top}/")
            for name in origins.shared(chunks)
        ]

    def _only_asking(self, project: Project, at_commit: dict[str, Case]) -> Project:
        """It asks the branch's questions, and leaves all scoring to the branch."""
        job, settings, golden = self._job, project.settings, self._folder / "golden.jsonl"
        write_golden(golden, _as_anchored(job.cases, at_commit, project.corpus()))
        settings = replace(
            settings,
            judge={},
            golden=replace(settings.golden, path=str(golden)),
            metrics=replace(
                settings.metrics, primary="latency_ms", names=[], custom={}, steps=job.steps
            ),
            gate=replace(settings.gate, metrics=[], limits={}, probes=job.probes),
            log=replace(settings.log, path=job.call_log),
            runner=replace(
                settings.runner, answers=job.answers, out=str(self._folder / "run.json")
            ),
        )
        return dataclasses.replace(project, settings=settings, primary_is_default=False)


def _as_anchored(
    cases: list[Case], at_commit: dict[str, Case], corpus: Corpus | None
) -> Iterator[Case]:
    """Where the branch renamed or edited a document, this commit knows where the passage was."""
    needs_ids = any(p.text is None for case in cases for p in case.required_passages)
    doc_ids = {document.doc_id for document in corpus} if corpus and needs_ids else None
    for case in cases:
        new, old = case.required_passages, at_commit.get(case.id, case).required_passages
        is_same = [(p.text, p.grade) for p in new] == [(p.text, p.grade) for p in old]
        unquoted = [p.doc_id for p in new if p.text is None]
        is_renamed = doc_ids is not None and not doc_ids.issuperset(unquoted)
        if is_same and (is_renamed or not unquoted):
            yield replace(case, required_passages=old)
        else:
            yield case


def _service(adapter: Node) -> tuple[str, ...] | None:
    if not isinstance(url := adapter.get("url"), str):
        return None
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(":80").removesuffix(":443")
    return host.replace("127.0.0.1", "localhost"), parts.path.rstrip("/")


def main() -> None:
    folder = Path(sys.argv[1])
    parent = _Parent(folder)
    job = msgspec.json.decode(parent.lines.get(), type=Job)
    enable_watchdog()
    try:
        with ExitStack() as cleanup:
            reply = _Side(job, folder, parent, cleanup).run()
    except _SameSideError as error:
        reply = Reply(refusal=str(error))
    except RagciError as error:
        reply = Reply(failure=str(error))
    except BaseException:
        reply = Reply(failure=traceback.format_exc())
    parent.send(reply)
