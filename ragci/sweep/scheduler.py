"""Turns "ask these configurations these questions" into jobs, and gathers what comes back."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Protocol

from msgspec.structs import replace

from ragci.errors import InputError
from ragci.sweep.records import Fault, Job, JobResult, TrialScore, Variant
from ragci.sweep.worker import TrialLog, Worker
from ragci.text.wording import count


class LaunchError(Exception):
    """A batch ended without replies, as it does when a worker dies."""


class Launcher(Protocol):
    @property
    def is_parallel(self) -> bool:
        """False where jobs run in this process, one after the other."""

    @property
    def keeps_workers(self) -> bool:
        """Whether its other processes, and so their indexes, outlive a batch."""

    @property
    def most_jobs(self) -> int | None:
        """The most jobs that a batch is worth splitting into, where that is known."""

    def launch(self, jobs: Sequence[Job]) -> list[JobResult]: ...


class Scheduler:
    def __init__(self, worker: Worker, launcher: Launcher, log: TrialLog) -> None:
        self.is_parallel = launcher.is_parallel
        self._worker, self._launcher, self.log = worker, launcher, log
        self._earlier = {key: set(trials) for key, trials in log.trials.items()}
        self._asked: dict[str, set[str]] = {}
        self._homes: dict[str, str | None] = {}
        self._spent = 0.0
        self.faults: dict[str, Fault] = {}
        self.warnings: dict[str, list[str]] = {}
        self.index_builds, self.build_seconds, self.asking_seconds = 0, 0.0, 0.0

    @property
    def evaluations(self) -> int:
        return sum(map(len, self._asked.values()))

    @property
    def resumed(self) -> int:
        return sum(len(ids & self._earlier.get(key, set())) for key, ids in self._asked.items())

    def trials(self, variant: Variant, questions: Sequence[str]) -> list[TrialScore]:
        """The variant's scores on those of the questions that this sweep has asked it."""
        asked, trials = self._asked.get(variant.key, ()), self.log.trials[variant.key]
        return [trials[id_] for id_ in questions if id_ in asked]

    def ask(
        self,
        label: str,
        variants: Sequence[Variant],
        questions: Sequence[str],
        keep: Collection[Variant],
    ) -> None:
        """Ask each variant the questions that it has no score for. Keep the indexes of `keep`."""
        trials = self.log.trials
        todo = self._unfinished(variants, questions)
        new = [id_ for id_ in questions if any(id_ not in trials[t.key] for t in todo)]
        wanted = sorted({variant.index for variant in (*variants, *keep)})
        cap = self._worker.project.settings.runner.max_cost

        def job(own: list[Variant], home: str | None = None) -> Job:
            share = None if cap is None else (cap - self._spent) * len(own) / len(todo)
            return Job(label, own, new, wanted, self.log.journal.signature, share, home)

        if todo and self._launcher.is_parallel:
            what = f"{count(len(todo), 'configuration')}, {count(len(new), 'question')}"
            self._worker.project.console.note(f"{label}: {what}")
        # First where the indexes are. What that leaves undone is built again, anywhere.
        if homes := self._by_home(todo):
            with suppress(LaunchError):
                self._take(self._launcher.launch([job(own, at) for at, own in homes.items()]), todo)
            self.log.catch_up()
        left = [
            variant for variant in self._unfinished(todo, new) if variant.key not in self.faults
        ]
        if left:
            self._take(self._launch([job(own) for own in self._packed(left)]), left)
        for variant in variants:
            asked, own = self._asked.setdefault(variant.key, set()), trials[variant.key]
            fresh = (own.keys() & questions) - asked
            asked |= fresh
            paid = fresh - self._earlier.get(variant.key, set())
            self._spent += sum(own[id_].cost_usd or 0 for id_ in paid)

    def _unfinished(self, variants: Sequence[Variant], questions: Sequence[str]) -> list[Variant]:
        wanted = set(questions)
        return [
            variant for variant in variants if not self.log.trials[variant.key].keys() >= wanted
        ]

    def _take(self, replies: Sequence[JobResult], variants: Sequence[Variant]) -> None:
        self.log.catch_up()
        indexes = {variant.key: variant.index for variant in variants}
        for reply in replies:
            for key, own in reply.trials.items():
                self.log.add(key, own)
                self._homes[indexes[key]] = reply.worker
            self.faults |= reply.faults
            self.warnings |= reply.warnings
            self.index_builds += reply.index_builds
            self.build_seconds += reply.build_seconds
            self.asking_seconds += reply.asking_seconds

    def _by_home(self, variants: Sequence[Variant]) -> dict[str, list[Variant]]:
        homes: dict[str, list[Variant]] = {}
        for variant in variants if self._launcher.keeps_workers else ():
            configuration = self._worker.configuration(variant.point)
            if (
                configuration.builds
                and configuration.independent
                and (home := self._homes.get(variant.index))
            ):
                homes.setdefault(home, []).append(variant)
        return homes

    def _packed(self, variants: Sequence[Variant]) -> list[list[Variant]]:
        """Variants that share an index, or whose indexes may overwrite each other, share a job."""
        jobs: dict[str | None, list[Variant]] = {}
        for variant in variants:
            alone = (
                self._launcher.is_parallel and self._worker.configuration(variant.point).independent
            )
            jobs.setdefault(variant.index if alone else None, []).append(variant)
        parts = list(jobs.values())
        most = min(len(parts), self._launcher.most_jobs or len(parts))
        return [[variant for part in parts[at::most] for variant in part] for at in range(most)]

    def _launch(self, jobs: Sequence[Job], is_retry: bool = False) -> list[JobResult]:
        """A configuration that kills its worker must not end the sweep, so it is singled out."""
        try:
            return self._launcher.launch(jobs)
        except LaunchError as error:
            reason = str(error)
        try:
            self._launcher.launch([replace(jobs[0], variants=[])])
        except LaunchError as error:
            raise InputError(f"hydra/launcher can't run a job: {error}") from error
        self.log.catch_up()
        left = []
        for job in jobs:
            if variants := self._unfinished(job.variants, job.questions):
                left.append(replace(job, variants=variants))
        # One death may be the machine's doing.
        if is_retry and len(jobs) == len(jobs[0].variants) == 1:
            return (
                [JobResult(faults={jobs[0].variants[0].key: Fault("failed", reason)})]
                if left
                else []
            )
        self._worker.project.console.warn(f"Trying the unfinished jobs again after: {reason}")
        if len(left) > 1:
            batches = [left[: len(left) // 2], left[len(left) // 2 :]]
        else:
            batches = [
                [replace(job, variants=[variant])] for job in left for variant in job.variants
            ]
        return [reply for batch in batches for reply in self._launch(batch, is_retry=True)]
