"""`gate.against`: has another process run a commit's pipeline, and scores it as this branch's."""

import os
import secrets
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ragci import __version__
from ragci.config.settings import Steps
from ragci.engine.project import Project
from ragci.engine.provenance import PROGRAM_SUFFIXES, installed_packages
from ragci.engine.questions import question_key
from ragci.engine.recordings import MERGE_BASE_RUN, Recording
from ragci.engine.runs import LiveRun, SavedRun
from ragci.errors import InputError, UntrustworthyError
from ragci.io import git
from ragci.io.checkout import Untracked, modification_times, temporary_checkout
from ragci.io.files import write_text
from ragci.io.pool import busy_lines
from ragci.io.secrets import is_secret, redact
from ragci.metrics.digests import label_digests
from ragci.model.case import Case, Question
from ragci.model.run import Run
from ragci.model.run_file import StoredRun, read_run
from ragci.model.trace import Observation
from ragci.record import Record, fingerprint
from ragci.text.wording import count, some

FINISHED = b"!"
_KEPT_RUNS = 5
_SETTING_UP = ("adapter", "corpus", "golden", "llm", "runner", "seed", "config_dir", "experiment")
_READING_VARIABLES = [f"*{suffix}" for suffix in (*PROGRAM_SUFFIXES, ".yaml", ".yml", ".toml")]
_VOLATILE = ("CI_", "GITHUB_", "GITLAB_", "RUNNER_", "PYTEST_", "_", "PWD", "OLDPWD", "HOSTNAME")


class MergeBaseJob(Record, frozen=True):
    """What `ragci.cli.merge_base` is told. It writes `run.json` and `reply.json` beside this."""

    top: str
    folder: str
    """The project's folder, from the top of the repository."""
    arguments: list[str]
    cases: list[Case]
    answers: bool
    steps: Steps
    call_log: str
    lent: list[str]


class MergeBaseReply(Record, frozen=True):
    refusal: str | None = None
    """Why running both sides would prove nothing."""
    failure: str | None = None
    keys: dict[str, str] = {}
    """Of the questions in the commit's own golden set."""
    definitions: dict[str, str] = {}
    """Of the commit's own metrics and judges."""
    steps: Steps = "all"
    """The commit's own `metrics.steps`."""
    written: list[str] = []
    """Files that the pipeline wrote, such as logs, and so does not depend on."""
    untracked: str = ""
    """The digest of the other files that git doesn't track."""


class MergeBaseRun(NamedTuple):
    recording: Recording
    notes: list[str]
    is_fresh: bool


class MergeBaseError(UntrustworthyError):
    """The other side gave nothing to compare with."""


class MergeBaseRunner:
    def __init__(self, project: Project, source: LiveRun | SavedRun) -> None:
        self._project, self._source, self._top = project, source, git.top_folder(project.root)
        if isinstance(source, LiveRun):
            self._questions, self._answers = source.questions, source.configuration.answers
            self._steps = project.settings.metrics.steps
        else:
            self._questions = [seen.question for seen in source.stored.observations()]
            self._answers, self._steps = source.scoring.needs_answers, source.steps
        self._arguments = [
            argument
            for argument in project.arguments
            if (key := argument.lstrip("+~").partition("=")[0]).partition(".")[0] in _SETTING_UP
            and key not in ("runner.out", "runner.resume")
        ]

    def run(self, commit: str, timed: bool) -> MergeBaseRun:
        """With `timed`, the cache is passed by: times only compare within one job."""
        untracked = Untracked(self._top, self._tracked_corpus(commit))
        path = (
            self._project.root
            / MERGE_BASE_RUN.parent
            / f"{commit[:12]}-{self._signature(commit)}.json"
        )
        cached = None if timed else self._cached(path, untracked)
        stored, reply = cached or self._run(commit, path, untracked)
        run = self._scored(stored, commit)
        scored = StoredRun(run, stored.lines)
        scored.write(latest := self._project.root / MERGE_BASE_RUN)
        self._require_scores(run, commit)
        how = "from the cache" if cached else "just now"
        notes = [f"The baseline is a run of the merge base, {commit[:8]}, {how}."]
        if typed := [a for a in self._project.typed("adapter") if ".query." in a or ".index." in a]:
            notes.append(f"Both sides ran with {' '.join(typed)}, from the command line.")
        if lent := sorted({name.split("/")[0] for name in (*untracked.copied, *untracked.large)}):
            notes.append(f"Both sides had the files that git doesn't track in {some(lent, 5)}.")
        keys = {case.id: labelled_key(case) for case in self._cases}
        if changed := [id_ for id_, key in reply.keys.items() if keys.get(id_) != key]:
            notes.append(
                f"Warning: this branch edits or removes {count(len(changed), 'question')}, and "
                f"both sides ran on its golden set: {some(changed)}"
            )
        ours = {metric.name: metric.definition for metric in run.info.metrics}
        redefined = [n for n, was in reply.definitions.items() if ours.get(n, was) != was]
        if reply.steps != self._steps and not self._project.is_typed("metrics.steps"):
            redefined.append("retrieval metrics (metrics.steps)")
        if redefined:
            notes.append(
                f"Warning: this branch changes the definition of {some(redefined)}, and both "
                "sides were scored by the new one."
            )
        return MergeBaseRun(Recording("the merge base", run, latest, scored), notes, not cached)

    def _tracked_corpus(self, commit: str) -> Path | None:
        root, name = self._project.root, self._project.settings.corpus.path
        return (root.folder / name).resolve() if name and git.has_path(root, commit, name) else None

    def _signature(self, commit: str) -> str:
        """All that the run depends on besides the commit, bar files that git doesn't track."""
        root, source = self._project.root, self._source
        names = {
            n for n, v in os.environ.items() if not (is_secret(n, v) or n.startswith(_VOLATILE))
        }
        read = git.words_at(root, commit, names, *_READING_VARIABLES)
        read |= {name for name in names if "MODEL" in name.upper() or name in str(self._arguments)}
        corpus = None
        if source.dataset and self._tracked_corpus(commit) is None:
            corpus = source.dataset.fingerprints.get("corpus")
        variables = sorted((name, os.environ[name]) for name in read & names)
        versions = __version__, sys.version, installed_packages()
        setup = ascii([self._folder, self._arguments, variables, versions])
        return fingerprint(setup, corpus, self._cases, self._answers, self._steps)

    @cached_property
    def _folder(self) -> str:
        return self._project.root.folder.relative_to(self._top).as_posix()

    @cached_property
    def _cases(self) -> list[Case]:
        return [question.case for question in self._questions]

    def _cached(self, path: Path, untracked: Untracked) -> tuple[StoredRun, MergeBaseReply] | None:
        with suppress(OSError, InputError, msgspec.DecodeError):
            reply = msgspec.json.decode(_reply_path(path).read_bytes(), type=MergeBaseReply)
            if reply.untracked == untracked.digest(reply.written):
                path.touch()
                return read_run(path), reply
        return None

    def _run(
        self, commit: str, path: Path, untracked: Untracked
    ) -> tuple[StoredRun, MergeBaseReply]:
        project = self._project
        job = MergeBaseJob(
            top=str(self._top),
            folder=self._folder,
            arguments=self._arguments,
            cases=self._cases,
            answers=self._answers,
            steps=self._steps,
            call_log=str(project.root.folder / project.settings.log.path),
            lent=[*untracked.copied, *untracked.large],
        )
        with temporary_checkout(untracked, commit) as checkout:
            before = modification_times(checkout)
            reply = self._ask(job, checkout.parent, commit)
            written = [n for n, at in modification_times(checkout).items() if before.get(n) != at]
            reply = replace(reply, written=written, untracked=untracked.digest(written))
            _reply_path(path).unlink(missing_ok=True)
            read_run(checkout.with_name("run.json")).write(path)
        stored = read_run(path)
        # A failure may not recur, so a run with one is made again.
        if not any(w.kind == "pipeline" for r in stored.run.results for w in r.unscored.values()):
            write_text(_reply_path(path), msgspec.json.encode(reply).decode())
        for old in sorted(path.parent.glob("*-*.json"), key=os.path.getmtime)[:-_KEPT_RUNS]:
            _reply_path(old).unlink(missing_ok=True)
            old.unlink(missing_ok=True)
        return stored, reply

    def _ask(self, job: MergeBaseJob, folder: Path, commit: str) -> MergeBaseReply:
        """In a process of its own, since this one has imported the branch's modules."""
        (folder / "job.json").write_bytes(msgspec.json.encode(job))
        path = [str(Path(entry).resolve()) for entry in sys.path]
        start = f"import sys; sys.path[:] = {path!r}; import ragci.cli.merge_base as m; "
        command = [sys.executable, "-B", "-c", f"{start}m.main()", str(folder)]
        ours = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        environment = {name: value for name, value in os.environ.items() if name not in ours}
        with (
            (folder / "log").open("wb") as log,
            self._project.console.progress(f"Merge base {commit[:8]}", len(job.cases)) as advance,
            Popen(
                command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=log, cwd=folder, env=environment
            ) as process,
        ):
            assert process.stdin is not None and process.stdout is not None
            # The secrets in the adapter's settings stay off the disk.
            with suppress(BrokenPipeError):
                process.stdin.write(msgspec.json.encode(self._project.settings.adapter) + b"\n")
            while process.stdout.read(1) not in (FINISHED, b""):
                advance()
        try:
            reply = msgspec.json.decode((folder / "reply.json").read_bytes(), type=MergeBaseReply)
        except OSError:
            said = (folder / "log").read_text("utf-8", "replace")
            why = f"It exited with code {process.returncode}.\n{said[-1000:]}"
            if "Timeout (" in said and (lines := busy_lines(said)):
                why = f"A question timed out (runner.timeout) in code that can't be stopped:{lines}"
            reply = MergeBaseReply(failure=why)
        if reply.refusal:
            raise InputError(f"gate.against: {reply.refusal}")
        if reply.failure:
            problem = redact(reply.failure.replace(f"{folder}/checkout/", "")).strip()
            raise MergeBaseError(f"The merge base, {commit[:8]}, can't be run. {problem}")
        return reply

    def _scored(self, stored: StoredRun, commit: str) -> Run:
        """Chunks were matched to the passages in that commit's documents. The rest is ours."""
        ours: dict[str, Question] = {question.case.id: question for question in self._questions}

        def relabelled(seen: Observation) -> Observation:
            old = seen.question
            question = replace(ours[old.case.id], targets=old.targets, stale=old.stale)
            return replace(seen, question=question, others=tuple(map(relabelled, seen.others)))

        scoring = self._source.scoring
        self._project.calls.run = stored.run.info.id
        results = {r.id: r for r in scoring.results(map(relabelled, stored.observations()))}
        info = replace(
            stored.run.info,
            primary=scoring.primary,
            metrics=scoring.metrics,
            config=stored.run.info.config | self._rule(),
            commit=commit,
            job=secrets.token_hex(8),
            fingerprints={k: v for k, v in stored.run.info.fingerprints.items() if k != "golden"},
        )
        return Run(info, [results[old.id] for old in stored.run.results])

    def _rule(self) -> dict[str, Any]:
        """The thresholds that apply, so that the branch's attempts to change them are listed."""
        rule = msgspec.to_builtins(self._project.settings)
        own = self._project.recorded
        gate = rule["gate"] | {key: own["gate"][key] for key in ("metrics", "slices")}
        metrics = own["metrics"] | {"threshold": rule["metrics"]["threshold"], "steps": self._steps}
        return {"gate": gate, "metrics": metrics, "stats": rule["stats"], "seed": rule["seed"]}

    def _require_scores(self, run: Run, commit: str) -> None:
        """New questions may be about new documents, so stale passages are allowed for more."""
        lacking = [why for r in run.results if (why := r.unscored.get(run.info.primary))]
        failed = [why for why in lacking if why.kind != "stale"]
        total, most = len(run.results), self._project.settings.gate.max_missing
        if len(worst := failed) > most * total or len(worst := lacking) > total / 2:
            raise MergeBaseError(
                f"The merge base, {commit[:8]}, has no score for {len(worst):,} of "
                f"{count(total, 'question')}: {worst[0].reason}"
            )


def labelled_key(case: Case) -> str:
    """It changes with the question, its passages, its conversation or its labels for answers."""
    return fingerprint(question_key(case), label_digests(replace(case, extra={})))


def _reply_path(run: Path) -> Path:
    return run.with_suffix(".inputs")
