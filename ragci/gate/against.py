"""Has another process run a commit's pipeline, and scores that run as this branch's."""

import dataclasses
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from ragci import __version__
from ragci.engine.project import Project
from ragci.engine.provenance import PROGRAM_SUFFIXES, installed_packages
from ragci.engine.recordings import MERGE_BASE_RUN, Recording
from ragci.engine.runs import LiveRun, SavedRun
from ragci.errors import InputError, RagciError, UntrustworthyError
from ragci.gate.merge_base import FINISH, RUN, Job, Reply, SameSideError
from ragci.io import git
from ragci.io.checkout import Checkout
from ragci.io.files import write_text
from ragci.io.pool import busy_lines
from ragci.io.secrets import is_secret, redact
from ragci.model.case import Case, Question
from ragci.model.run import Run, RunInfo
from ragci.model.run_file import StoredRun, read_run
from ragci.model.trace import Observation
from ragci.record import fingerprint
from ragci.text.commands import key_of
from ragci.text.wording import count

_KEPT_RUNS = 5
_SETTING_UP = ("adapter", "corpus", "golden", "llm", "runner", "seed", "config_dir", "experiment")
_READING_VARIABLES = [f"*{suffix}" for suffix in (*PROGRAM_SUFFIXES, ".yaml", ".yml", ".toml")]
_VOLATILE = ("CI_", "GITHUB_", "GITLAB_", "RUNNER_", "PYTEST_", "_", "PWD", "OLDPWD", "HOSTNAME")
_OF_THIS_CHECKOUT = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class MergeBaseError(UntrustworthyError):
    """The other side gave nothing to compare with."""


class MergeBase:
    """A commit's run on the source's questions: made when this is built, or from the cache."""

    def __init__(
        self,
        project: Project,
        source: LiveRun | SavedRun,
        commit: str,
        only: Sequence[Question] = (),
    ) -> None:
        """With `only`, it asks those in place of the source's questions and probes."""
        self._project, self._source, self.commit = project, source, commit
        if isinstance(source, LiveRun):
            questions = only or source.questions
            answers = source.configuration.answers
            steps = project.settings.metrics.steps
        else:
            questions = [seen.question for seen in source.stored.observations()]
            answers = source.scoring.needs_answers
            steps = source.steps
        self.job = dataclasses.replace(
            _job(project, commit, [question.case for question in questions], answers),
            steps=steps,
            probes=0 if only else project.settings.gate.probes,
            branch_adapter=project.settings.adapter,
        )
        path = project.root / MERGE_BASE_RUN.with_name(f"{commit[:12]}-{self._signature()}.json")
        cached = self._cached(path)
        stored, self.reply = cached or self._run(path)
        self.was_cached = cached is not None
        scored = StoredRun(self._scored(stored, questions), stored.lines)
        if not only:
            path = project.root / MERGE_BASE_RUN
            scored.write(path)
            self._require_scores(scored.run)
        self.recording = Recording("the merge base", scored.run, path, scored)

    def _signature(self) -> str:
        """All that the run depends on besides the commit, bar files that git doesn't track."""
        job, dataset = self.job, self._source.dataset
        names = {
            n for n, v in os.environ.items() if not (is_secret(n, v) or n.startswith(_VOLATILE))
        }
        # Only the variables that the commit may read count, or no two CI jobs would share a run.
        read = git.words_at(self._project.root, self.commit, names, *_READING_VARIABLES) & names
        read |= {name for name in names if "MODEL" in name.upper() or name in str(job.arguments)}
        # A tracked corpus is part of the commit.
        corpus = dataset.fingerprints.get("corpus") if dataset and not job.checkout.corpus else None
        variables = sorted((name, os.environ[name]) for name in read)
        versions = __version__, sys.version, installed_packages()
        setup = ascii([job.folder, job.arguments, variables, versions])
        return fingerprint(setup, corpus, job.cases, job.answers, job.steps, job.probes)

    def _cached(self, path: Path) -> tuple[StoredRun, Reply] | None:
        with suppress(OSError, InputError, msgspec.DecodeError):
            reply = msgspec.json.decode(path.with_suffix(".reply").read_bytes(), type=Reply)
            if reply.untracked == self.job.checkout.digest(reply.written):
                path.touch()
                return read_run(path), reply
        return None

    def _run(self, path: Path) -> tuple[StoredRun, Reply]:
        path.with_suffix(".reply").unlink(missing_ok=True)
        with _whole_run(self._project, self.job, f"Merge base {self.commit[:8]}") as (made, reply):
            made.write(path)
        # A failure may not recur, so a run with one is made again.
        failures = [why.kind == "pipeline" for r in made.run.results for why in r.unscored.values()]
        if not any(failures) and not any(probe.failed for probe in made.run.info.probes):
            reply = replace(reply, untracked=self.job.checkout.digest(reply.written))
            write_text(path.with_suffix(".reply"), msgspec.json.encode(reply).decode())
        for old in sorted(path.parent.glob("*-*.json"), key=os.path.getmtime)[:-_KEPT_RUNS]:
            for file in old.parent.glob(f"{old.stem}.*"):
                file.unlink(missing_ok=True)
        return read_run(path), reply

    def _scored(self, stored: StoredRun, questions: Sequence[Question]) -> Run:
        """Chunks were matched to the passages in that commit's documents. The rest is ours."""

        def relabelled(seen: Observation) -> Observation:
            old = seen.question
            question = replace(ours[old.case.id], targets=old.targets, stale=old.stale)
            return replace(seen, question=question, others=tuple(map(relabelled, seen.others)))

        ours = {question.case.id: question for question in questions}
        scoring, theirs = self._source.scoring, stored.run.info
        self._project.calls.run = theirs.id
        results = {r.id: r for r in scoring.results(map(relabelled, stored.observations()))}
        info = replace(
            theirs,
            primary=scoring.primary,
            metrics=scoring.metrics,
            config=theirs.config | self._rule(),
            commit=self.commit,
            job=None,
            fingerprints={k: v for k, v in theirs.fingerprints.items() if k != "golden"},
        )
        return Run(info, [results[old.id] for old in stored.run.results])

    def _rule(self) -> dict[str, Any]:
        """The thresholds that apply, so that the branch's attempts to change them are listed."""
        rule, written = msgspec.to_builtins(self._project.settings), self._project.recorded
        gate = rule["gate"] | {key: written["gate"][key] for key in ("metrics", "slices")}
        scoring = {"threshold": rule["metrics"]["threshold"], "steps": self.job.steps}
        metrics = written["metrics"] | scoring
        return {"gate": gate, "metrics": metrics, "stats": rule["stats"], "seed": rule["seed"]}

    def _require_scores(self, run: Run) -> None:
        """New questions may be about new documents, so stale passages are allowed for more."""
        lacking = [why for r in run.results if (why := r.unscored.get(run.info.primary))]
        failed = [why for why in lacking if why.kind != "stale"]
        for unscored, most in ((failed, self._project.settings.gate.max_missing), (lacking, 0.5)):
            if len(unscored) > most * len(run.results):
                raise MergeBaseError(
                    f"The merge base, {self.commit[:8]}, has no score for {len(unscored):,} of "
                    f"{count(len(run.results), 'question')}: {unscored[0].reason}"
                )


def ask_in_checkout(
    project: Project,
    commit: str,
    cases: Sequence[Case],
    answers: bool,
    files: Mapping[str, bytes | None] | None = None,
    point: Mapping[str, Any] | None = None,
) -> tuple[RunInfo, list[Observation]]:
    """What a commit's pipeline gives for these cases, with this command's overrides.

    `files`, by their path from the top of the repository, are written over the commit's, or removed
    where None. `point` holds settings that take the place of the commit's.
    """
    job = _job(project, commit, list(cases), answers)
    job.point = dict(point or {})
    job.checkout.edits = dict(files or {})
    with _whole_run(project, job, "Questions") as (stored, _):
        return stored.run.info, list(stored.observations())


def _job(project: Project, commit: str, cases: list[Case], answers: bool) -> Job:
    root, settings = project.root, project.settings
    top = git.top_folder(root)
    name = settings.corpus.path
    corpus = (root.folder / name).resolve() if name and git.has_path(root, commit, name) else None
    return Job(
        checkout=Checkout(top, commit, corpus),
        folder=root.folder.relative_to(top).as_posix(),
        arguments=[
            argument
            for argument in project.arguments
            if key_of(argument).partition(".")[0] in _SETTING_UP
            if key_of(argument) not in ("runner.out", "runner.resume")
        ],
        cases=cases,
        answers=answers,
        steps=settings.metrics.steps,
        call_log=str(root.folder / settings.log.path),
    )


@contextmanager
def _whole_run(project: Project, job: Job, label: str) -> Iterator[tuple[StoredRun, Reply]]:
    """The run's file lasts as long as this context."""
    with other_side(job) as side:
        with project.console.progress(label, len(job.cases)) as advance:
            reply = side.run(advance)
        # The adapter's `close` may write files too.
        side.finish()
        stored = read_run(job.checkout.folder.with_name("run.json"))
        yield stored, replace(reply, written=job.checkout.written())


@contextmanager
def other_side(job: Job) -> Iterator["_OtherSide"]:
    with job.checkout.made() as folder, tempfile.TemporaryFile(dir=folder.parent) as log:
        side = _OtherSide(job, log)
        try:
            yield side
            side.finish()
        finally:
            side.stop()


class _OtherSide:
    """`ragci.gate.merge_base` in a process of its own, since this one has the branch's modules."""

    def __init__(self, job: Job, log: IO[bytes]) -> None:
        self._checkout, self._log = job.checkout, log
        path = [str(Path(entry).resolve()) for entry in sys.path]
        start = f"import sys; sys.path[:] = {path!r}; import ragci.gate.merge_base as m; m.main()"
        self._process: Any = Popen(
            [sys.executable, "-B", "-c", start],
            stdin=PIPE,
            stdout=PIPE,
            stderr=log,
            cwd=job.checkout.folder.parent,
            env={name: v for name, v in os.environ.items() if name not in _OF_THIS_CHECKOUT},
        )
        self._send(job)

    def run(self, advance: Callable[[], None]) -> Reply:
        self._send(RUN)
        while not isinstance(reply := self._receive(), Reply):
            advance()
        return reply

    def latencies(self, ids: list[str]) -> dict[str, float]:
        self._send(ids)
        return dict(self._receive())

    def finish(self) -> None:
        """Let it close its pipeline."""
        self._send(FINISH)
        self._process.stdout.close()
        self._process.wait()

    def stop(self) -> None:
        # The pipeline may have taken over the signal, and a fork may keep the pipe open. So both.
        self._process.terminate()
        self._process.stdout.close()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.wait()

    def _send(self, message: object) -> None:
        # If it has ended, reading its reply will say why.
        with suppress(BrokenPipeError):
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def _receive(self) -> Any:
        try:
            message = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            message = RagciError(self._why_it_ended())
        if isinstance(message, SameSideError):
            raise InputError(f"gate.against: {message}")
        if isinstance(message, RagciError):
            problem = redact(str(message).replace(f"{self._checkout.folder}/", "")).strip()
            commit = self._checkout.commit[:8]
            raise MergeBaseError(f"The merge base, {commit}, can't be run. {problem}")
        return message

    def _why_it_ended(self) -> str:
        # After output that is no reply, it is still running until its input ends.
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        code = self._process.wait()
        self._log.seek(0)
        said = self._log.read().decode(errors="replace")
        if "Timeout (" in said and (lines := busy_lines(said)):
            return f"It timed out in code that can't be stopped:{lines}"
        # Secrets go before the last cut, which could leave half of one unrecognised.
        return f"It exited with code {code}.\n{redact(said[-10_000:])[-1000:]}"
