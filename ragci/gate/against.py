"""`gate.against`: has another process run a commit's pipeline, and scores it as this branch's."""

import dataclasses
import os
import random
import secrets
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from statistics import median
from subprocess import PIPE, Popen
from typing import Any

import msgspec
from msgspec.structs import replace

from ragci import __version__
from ragci.engine.project import Project
from ragci.engine.provenance import PROGRAM_SUFFIXES, installed_packages
from ragci.engine.recordings import MERGE_BASE_RUN, Recording
from ragci.engine.runs import LiveRun, SavedRun
from ragci.errors import InputError, UntrustworthyError
from ragci.gate.checks import answers_lost
from ragci.gate.comparable import answer_guards, named_metrics
from ragci.gate.finding import Finding
from ragci.gate.merge_base import INSTEAD, Job, Reply, labelled_key, latencies
from ragci.golden.pool import with_fewer_labels
from ragci.io import git
from ragci.io.checkout import Untracked, modification_times, temporary_checkout
from ragci.io.files import write_text
from ragci.io.pool import busy_lines
from ragci.io.secrets import is_secret, redact
from ragci.model.case import Case, Question
from ragci.model.run import LATENCY, Run, RunInfo
from ragci.model.run_file import StoredRun, read_run
from ragci.model.trace import Observation
from ragci.record import fingerprint
from ragci.text.commands import key_of
from ragci.text.wording import count, some

_KEPT_RUNS = 5
_SETTING_UP = ("adapter", "corpus", "golden", "llm", "runner", "seed", "config_dir", "experiment")
_READING_VARIABLES = [f"*{suffix}" for suffix in (*PROGRAM_SUFFIXES, ".yaml", ".yml", ".toml")]
_VOLATILE = ("CI_", "GITHUB_", "GITLAB_", "RUNNER_", "PYTEST_", "_", "PWD", "OLDPWD", "HOSTNAME")
_PROSE = (".md", ".rst", ".txt", ".adoc")
_TIMING_ROUNDS, _TIMING_SECONDS, _SLOW_MS = 3, 30, 100


class MergeBaseError(UntrustworthyError):
    """The other side gave nothing to compare with."""


class MergeBaseRunner:
    def __init__(
        self, project: Project, source: LiveRun | SavedRun, only: Sequence[Question] = ()
    ) -> None:
        """With `only`, it asks those in place of the source's questions and probes."""
        self.project, self.source = project, source
        if isinstance(source, LiveRun):
            questions, answers = only or source.questions, source.configuration.answers
            steps = project.settings.metrics.steps
        else:
            questions = [seen.question for seen in source.stored.observations()]
            answers, steps = source.scoring.needs_answers, source.steps
        self._questions = {question.case.id: question for question in questions}
        job = _job(project, [question.case for question in questions], answers)
        adapter, probes = project.settings.adapter, 0 if only else project.settings.gate.probes
        self.job = replace(job, steps=steps, probes=probes, branch_adapter=adapter)

    def run(self, commit: str) -> "MergeBaseRun":
        scored, reply, was_cached = self.ask(commit)
        scored.write(latest := self.project.root / MERGE_BASE_RUN)
        self._require_scores(scored.run, commit)
        recording = Recording("the merge base", scored.run, latest, scored)
        return MergeBaseRun(self, commit, recording, reply, was_cached)

    def ask(self, commit: str) -> tuple[StoredRun, Reply, bool]:
        """The scored run, what else the commit told, and whether both are from the cache."""
        untracked = _untracked(self.project, commit)
        name = f"{commit[:12]}-{self._signature(commit, untracked)}.json"
        path = self.project.root / MERGE_BASE_RUN.parent / name
        cached = self._cached(path, untracked)
        stored, reply = cached or self._run(commit, path, untracked)
        return StoredRun(self._scored(stored, commit), stored.lines), reply, bool(cached)

    def _signature(self, commit: str, untracked: Untracked) -> str:
        """All that the run depends on besides the commit, bar files that git doesn't track."""
        job, dataset = self.job, self.source.dataset
        names = {
            n for n, v in os.environ.items() if not (is_secret(n, v) or n.startswith(_VOLATILE))
        }
        read = git.words_at(self.project.root, commit, names, *_READING_VARIABLES)
        read |= {name for name in names if "MODEL" in name.upper() or name in str(job.arguments)}
        corpus = dataset.fingerprints.get("corpus") if dataset and not untracked.corpus else None
        variables = sorted((name, os.environ[name]) for name in read & names)
        versions = __version__, sys.version, installed_packages()
        setup = ascii([job.folder, job.arguments, variables, versions])
        return fingerprint(setup, corpus, job.cases, job.answers, job.steps, job.probes)

    def _cached(self, path: Path, untracked: Untracked) -> tuple[StoredRun, Reply] | None:
        with suppress(OSError, InputError, msgspec.DecodeError):
            reply = msgspec.json.decode(_reply_path(path).read_bytes(), type=Reply)
            if reply.untracked == untracked.digest(reply.written):
                path.touch()
                return read_run(path), reply
        return None

    def _run(self, commit: str, path: Path, untracked: Untracked) -> tuple[StoredRun, Reply]:
        with temporary_checkout(untracked, commit) as checkout:
            before = modification_times(checkout)
            with _other_side(self.job, untracked, checkout, commit) as side:
                reply = side.finish(self.project, f"Merge base {commit[:8]}")
            written = [n for n, at in modification_times(checkout).items() if before.get(n) != at]
            reply = replace(reply, written=written, untracked=untracked.digest(written))
            _reply_path(path).unlink(missing_ok=True)
            read_run(checkout.with_name("run.json")).write(path)
        run = (stored := read_run(path)).run
        # A failure may not recur, so a run with one is made again.
        failures = (why.kind == "pipeline" for r in run.results for why in r.unscored.values())
        if not any(failures) and not any(probe.failed for probe in run.info.probes):
            write_text(_reply_path(path), msgspec.json.encode(reply).decode())
        for old in sorted(path.parent.glob("*-*.json"), key=os.path.getmtime)[:-_KEPT_RUNS]:
            _reply_path(old).unlink(missing_ok=True)
            old.unlink(missing_ok=True)
        return stored, reply

    def _scored(self, stored: StoredRun, commit: str) -> Run:
        """Chunks were matched to the passages in that commit's documents. The rest is ours."""

        def relabelled(seen: Observation) -> Observation:
            old = seen.question
            question = replace(self._questions[old.case.id], targets=old.targets, stale=old.stale)
            return replace(seen, question=question, others=tuple(map(relabelled, seen.others)))

        scoring = self.source.scoring
        self.project.calls.run = stored.run.info.id
        results = {r.id: r for r in scoring.results(map(relabelled, stored.observations()))}
        info = replace(
            stored.run.info,
            primary=scoring.primary,
            metrics=scoring.metrics,
            config=stored.run.info.config | self._rule(),
            commit=commit,
            job=None,
            fingerprints={k: v for k, v in stored.run.info.fingerprints.items() if k != "golden"},
        )
        return Run(info, [results[old.id] for old in stored.run.results])

    def _rule(self) -> dict[str, Any]:
        """The thresholds that apply, so that the branch's attempts to change them are listed."""
        rule, written = msgspec.to_builtins(self.project.settings), self.project.recorded
        gate = rule["gate"] | {key: written["gate"][key] for key in ("metrics", "slices")}
        scoring = {"threshold": rule["metrics"]["threshold"], "steps": self.job.steps}
        metrics = written["metrics"] | scoring
        return {"gate": gate, "metrics": metrics, "stats": rule["stats"], "seed": rule["seed"]}

    def _require_scores(self, run: Run, commit: str) -> None:
        """New questions may be about new documents, so stale passages are allowed for more."""
        lacking = [why for r in run.results if (why := r.unscored.get(run.info.primary))]
        failed = [why for why in lacking if why.kind != "stale"]
        total = len(run.results)
        for unscored, most in ((failed, self.project.settings.gate.max_missing), (lacking, 0.5)):
            if len(unscored) > most * total:
                raise MergeBaseError(
                    f"The merge base, {commit[:8]}, has no score for {len(unscored):,} of "
                    f"{count(total, 'question')}: {unscored[0].reason}"
                )


@dataclasses.dataclass(frozen=True)
class MergeBaseRun:
    runner: MergeBaseRunner
    commit: str
    recording: Recording
    reply: Reply
    was_cached: bool

    def timed_beside(self, run: Run) -> tuple[Recording, Run]:
        """Both runs with latencies that compare, even on a machine whose load comes and goes.

        Each question goes to one side and at once to the other, in random order. Noise only ever
        adds time, so a question's latency is the least of a few rounds.
        """
        project, source, baseline = self.runner.project, self.runner.source, self.recording.run
        was = {r.id: r.scores[LATENCY] for r in baseline.results if LATENCY in r.scores}
        ids = [r.id for r in run.results if LATENCY in r.scores and r.id in was]
        if not ids or not isinstance(source, LiveRun):
            return self.recording, run
        # Quick calls would only queue for Python's global lock.
        size = project.settings.runner.concurrency if median(was.values()) > _SLOW_MS else 1
        blocks = [ids[at : at + size] for at in range(0, len(ids), size)]
        job, untracked = replace(self.runner.job, only_times=True), _untracked(project, self.commit)
        with (
            temporary_checkout(untracked, self.commit) as checkout,
            _other_side(job, untracked, checkout, self.commit) as side,
        ):
            sides = side.latencies, partial(latencies, source.evaluator, source.configuration)
            before, after = _least_times(project, sides, blocks)
            side.send([])
            side.receive()
        timed, job_id = before.keys() & after.keys(), secrets.token_hex(8)

        def with_times(old: Run, times: dict[str, float]) -> Run:
            results = [
                replace(r, scores=r.scores | {LATENCY: times[r.id]}) if r.id in timed else r
                for r in old.results
            ]
            return Run(replace(old.info, job=job_id), results)

        return dataclasses.replace(self.recording, run=with_times(baseline, before)), with_times(
            run, after
        )

    def findings(self, run: Run) -> Iterator[Finding]:
        """How the two sides came about, and what that leaves untested."""
        project, job, reply = self.runner.project, self.runner.job, self.reply
        how = "from the cache" if self.was_cached else "just now"
        message = f"The baseline is a run of the merge base, {self.commit[:8]}, {how}."
        yield Finding("merge_base", "note", message)
        if reply.shared:
            yield self._about_sharing(run)
        named = named_metrics(run.info, project.settings)
        if reply.gates_answers and not (
            answer_guards(run.info) or any(metric.needs == "answer" for metric in named)
        ):
            yield answers_lost("The merge base gates answers")
        if reply.withheld:
            yield Finding(
                "branch_only_overrides",
                "warn",
                f"The command line sets {some(reply.withheld, 5)} for this branch only. The merge "
                "base ran as it was committed.",
                advice="To give both sides a setting, commit it to ragci.yaml on the target.",
            )
        # A question that has only gained labels is not edited.
        unedited = {
            case.id
            for case in job.cases
            if any(
                labelled_key(version) == reply.keys.get(case.id)
                for version in chain([case], with_fewer_labels(case))
            )
        }
        if edited := [id_ for id_ in reply.keys if id_ not in unedited]:
            yield Finding(
                "questions_edited",
                "warn",
                f"This branch edits or removes {count(len(edited), 'question')}, and both sides "
                f"ran on its golden set: {some(edited)}.",
            )
        ours = {metric.name: metric.definition for metric in run.info.metrics}
        redefined = [name for name, was in reply.definitions.items() if ours.get(name, was) != was]
        if reply.steps != job.steps and not project.is_typed("metrics.steps"):
            redefined.append("retrieval metrics (metrics.steps)")
        if redefined:
            yield Finding(
                "metrics_edited",
                "warn",
                f"This branch changes the definition of {some(redefined)}, and both sides were "
                "scored by the new one.",
            )

    def _about_sharing(self, run: Run) -> Finding:
        """A change that went into a shared index or service shows on both sides, or on neither."""
        baseline, changed = self.recording.run, self._changed_files(run)
        chunks = {result.id: result.digests.get("chunks") for result in baseline.results}
        is_same = all(chunks.get(r.id) == r.digests.get("chunks") for r in run.results)
        read = baseline.info.files.keys() | run.info.files.keys() | {"ragci.yaml", "ragci.yml"}
        untested = sorted(changed if is_same else changed - read)
        message = f"Both sides got their chunks from {some(self.reply.shared, 3)}"
        message += ", which is part of neither commit."
        if untested:
            message += f" So a drop that comes from {some(untested, 3)} would not show."
        advice = f"{INSTEAD} Or have the adapter's build_index make the index anew on each run."
        return Finding("shared_index", "untrusted" if untested else "warn", message, advice=advice)

    def _changed_files(self, run: Run) -> set[str]:
        """From the project's folder, without ragci's own files and prose that is no document."""
        root, settings = self.runner.project.root, self.runner.project.settings
        new = (os.path.relpath(file, root.folder) for file in git.working_tree(root)[2])
        names = git.changed_since(root, self.commit)
        names |= {Path(name).as_posix() for name in new if name.endswith(PROGRAM_SUFFIXES)}
        documents = [doc_id for result in run.results for doc_id in result.documents]
        stems = {PurePosixPath(doc_id).stem for doc_id in documents}
        corpus = root.folder / (settings.corpus.path or os.devnull)

        def matters(name: str) -> bool:
            if name == settings.golden.path or name.startswith(".ragci/"):
                return False
            is_prose = name.endswith(_PROSE) and "requirements" not in name
            in_corpus = Path(os.path.normpath(root.folder / name)).is_relative_to(corpus.resolve())
            return not is_prose or in_corpus or PurePosixPath(name).stem in stems

        return set(filter(matters, names))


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
    job = replace(_job(project, list(cases), answers), point=dict(point or {}))
    untracked = _untracked(project, commit)
    with temporary_checkout(untracked, commit, files or {}) as checkout:
        with _other_side(job, untracked, checkout, commit) as side:
            side.finish(project, "Questions")
        stored = read_run(checkout.with_name("run.json"))
        return stored.run.info, list(stored.observations())


def _job(project: Project, cases: list[Case], answers: bool) -> Job:
    top, settings = git.top_folder(project.root), project.settings
    return Job(
        top=str(top),
        folder=project.root.folder.relative_to(top).as_posix(),
        arguments=[
            argument
            for argument in project.arguments
            if key_of(argument).partition(".")[0] in _SETTING_UP
            if key_of(argument) not in ("runner.out", "runner.resume")
        ],
        cases=cases,
        answers=answers,
        steps=settings.metrics.steps,
        call_log=str(project.root.folder / settings.log.path),
    )


def _untracked(project: Project, commit: str) -> Untracked:
    root, name = project.root, project.settings.corpus.path
    corpus = (root.folder / name).resolve() if name and git.has_path(root, commit, name) else None
    return Untracked(git.top_folder(root), corpus)


def _least_times(
    project: Project,
    sides: Sequence[Callable[[Sequence[str]], list[float | None]]],
    blocks: Sequence[Sequence[str]],
) -> list[dict[str, float]]:
    least: list[dict[str, float]] = [{} for _ in sides]
    order = random.Random(project.settings.seed)
    deadline = time.monotonic() + _TIMING_SECONDS
    for _ in range(_TIMING_ROUNDS):
        with project.console.progress("Timing both sides", len(blocks)) as advance:
            for ids in blocks:
                for side in order.sample(range(len(sides)), len(sides)):
                    for id_, ms in zip(ids, sides[side](ids), strict=True):
                        if ms is not None:
                            least[side][id_] = min(ms, least[side].get(id_, ms))
                advance()
        if time.monotonic() > deadline:
            break
    return least


class _OtherSide:
    """The parent's end of `ragci.gate.merge_base`."""

    def __init__(self, process: "Popen[bytes]", job: Job, folder: Path, commit: str) -> None:
        self._process, self._job, self._folder, self._commit = process, job, folder, commit
        self.send(job)

    def send(self, message: object) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode(message) + b"\n")
            self._process.stdin.flush()

    def latencies(self, ids: Sequence[str]) -> list[float | None]:
        self.send(ids)
        times = self.receive()
        assert isinstance(times, list)
        return times

    def finish(self, project: Project, label: str) -> Reply:
        with project.console.progress(label, len(self._job.cases)) as advance:
            while not isinstance(reply := self.receive(), Reply):
                advance()
        return reply

    def receive(self) -> Reply | list[float | None] | None:
        assert self._process.stdout is not None
        message: Reply | list[float | None] | None
        try:
            line = self._process.stdout.readline()
            message = msgspec.json.decode(line, type=Reply | list[float | None] | None)
        except msgspec.DecodeError:
            message = Reply(failure=self._why_it_ended())
        if isinstance(message, Reply) and message.refusal:
            raise InputError(f"gate.against: {message.refusal}")
        if isinstance(message, Reply) and message.failure:
            problem = redact(message.failure.replace(f"{self._folder}/checkout/", "")).strip()
            raise MergeBaseError(f"The merge base, {self._commit[:8]}, can't be run. {problem}")
        return message

    def _why_it_ended(self) -> str:
        code, said = self._process.wait(), (self._folder / "log").read_text("utf-8", "replace")
        if "Timeout (" in said and (lines := busy_lines(said)):
            return f"It timed out in code that can't be stopped:{lines}"
        return f"It exited with code {code}.\n{said[-1000:]}"


@contextmanager
def _other_side(
    job: Job, untracked: Untracked, checkout: Path, commit: str
) -> Iterator[_OtherSide]:
    """A process of its own, since this one has imported the branch's modules."""
    folder, path = checkout.parent, [str(Path(entry).resolve()) for entry in sys.path]
    start = f"import sys; sys.path[:] = {path!r}; import ragci.gate.merge_base as m; m.main()"
    command = [sys.executable, "-B", "-c", start, str(folder)]
    ours = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    job = replace(job, lent=[*untracked.copied, *untracked.large])
    with (folder / "log").open("wb") as log:
        process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=log, cwd=folder, env=environment)
    try:
        yield _OtherSide(process, job, folder, commit)
    finally:
        # It ends when its stdin is closed.
        assert process.stdin is not None and process.stdout is not None
        with suppress(BrokenPipeError):
            process.stdin.close()
        process.stdout.close()
        process.wait()


def _reply_path(run: Path) -> Path:
    return run.with_suffix(".inputs")
