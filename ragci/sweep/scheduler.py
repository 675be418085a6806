"""Packs a sweep's questions into jobs, sends them through a Hydra launcher, and runs them."""

import atexit
import os
import secrets
import shutil
import socket
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import InstantiationException
from hydra.types import HydraContext
from msgspec.structs import replace
from omegaconf import DictConfig, OmegaConf

from ragci.config.layers import config_errors
from ragci.engine.project import Project
from ragci.errors import InputError, RagciError
from ragci.io.files import Root
from ragci.io.pool import enable_watchdog
from ragci.io.secrets import redact
from ragci.judges.loading import load_judge_scorers
from ragci.report.console import QuietConsole
from ragci.sweep.records import Fault, Job, JobResult, TrialScore, Variant
from ragci.sweep.worker import SWEEPING, TrialLog, Worker
from ragci.text.wording import count

_JOB_CONFIG = "ragci_job"
_LONGEST_REASON = 300
_JOBS_A_WORKER = 8
_ASKED_AGAIN = 8
_workers: dict[str, Worker] = {}
"""By sweep. A process keeps its worker, and so its indexes, from one job to the next."""


class LaunchError(Exception):
    """A batch ended without replies, as it does when a worker dies."""


@dataclass(frozen=True)
class BatchTask:
    """Hydra's task function for one batch. It holds no resolved config, and so no secret."""

    sweep: str
    folder: str
    arguments: list[str]
    jobs: dict[str, Job]
    is_remote: bool

    def __call__(self, config: DictConfig) -> JobResult | Exception:
        try:
            if self.sweep not in _workers:
                self._start_worker()
            worker = _workers[self.sweep]
            if self.is_remote:
                worker.indexes.forget_shared()
            job = self.jobs[config.job]
            if job.home is None:
                return worker.run(job)
            # A launcher can't be told where a job goes, so each worker picks out its own.
            mine = [job for job in self.jobs.values() if job.home == worker.name]
            return worker.run(mine[0]) if mine else JobResult()
        except Exception as error:
            # As data: raised, it would abort the batch, or be printed by Hydra.
            return error

    def _start_worker(self) -> None:
        release_workers()
        # The sweep hears of a stuck worker's end as of any lost job.
        enable_watchdog()
        try:
            os.chdir(self.folder)
            project = Project.open(
                Root(),
                self.arguments,
                QuietConsole(),
                ExitStack(),
                load_judge_scorers,
                sweeping=True,
            )
            project.calls.run, project.calls.ledger = self.sweep, _ledger(project.root, self.sweep)
            _workers[self.sweep] = Worker(project)
        except (OSError, RagciError) as error:
            raise InputError(
                f"A worker on {socket.gethostname()} can't load the project, which it must see "
                f"at {self.folder}: {error}"
            ) from None


def _ledger(root: Root, sweep: str) -> Path:
    return root.folder / SWEEPING / f"costs-{sweep}" / "ledger.json"


def release_workers() -> None:
    """Close the adapters, and forget the code, of sweeps that other processes planned."""
    while _workers:
        _workers.popitem()[1].project.cleanup.close()


atexit.register(release_workers)


def _most_jobs(launcher: DictConfig) -> int | None:
    """A job costs Hydra a tenth of a second, and a few a worker are enough to share the load."""
    if launcher.get("address"):
        return None
    workers = int(launcher.get("n_jobs") or launcher.get("n_workers") or -1)
    return _JOBS_A_WORKER * (workers if workers > 0 else os.cpu_count() or 1)


class HydraLauncher:
    def __init__(self, worker: Worker, hydra: HydraContext, config: DictConfig) -> None:
        self._root = worker.project.root
        self._arguments = worker.project.arguments
        self._hydra = hydra
        self._sweep = worker.project.calls.run = f"sweep-{secrets.token_hex(6)}"
        kind = config.hydra.launcher._target_.rpartition(".")[2]
        self.is_parallel = kind != "BasicLauncher"
        self.keeps_workers = kind in ("JoblibLauncher", "DaskLauncher")
        """Whether its other processes, and so their indexes, outlive a batch."""
        self.most_jobs = _most_jobs(config.hydra.launcher) if self.keeps_workers else None
        # Hydra takes a tenth of a second a job, for nothing unless it has variables to set.
        wraps = self.is_parallel or config.hydra.job.env_set or config.hydra.callbacks
        self._direct = None if wraps else worker
        self._config = self._job_config(config)
        self._cleanup, self._launched, self._keep_logs = worker.project.cleanup, 0, False
        self._launcher: Any = None
        if not self.is_parallel:
            _workers[self._sweep] = worker
            self._cleanup.callback(_workers.pop, self._sweep)

    def launch(self, jobs: Sequence[Job]) -> list[JobResult]:
        if self._direct is not None:
            return [*map(self._direct.run, jobs)]
        # A job is named after its index, so a launcher can send it where that was built.
        named = {f"i{job.variants[0].index if job.variants else 0}": job for job in jobs}
        task = BatchTask(
            self._sweep, str(self._root.folder), self._arguments, named, self.is_parallel
        )
        launcher = self._set_up(task)
        first, self._launched = self._launched, self._launched + len(jobs)
        try:
            returns = launcher.launch([[f"job={name}"] for name in named], initial_job_idx=first)
        except RagciError:
            raise
        except Exception as error:
            if not self.is_parallel:
                raise
            self._keep_logs = True
            reason = " ".join(redact(f"{type(error).__name__}: {error}").split())
            raise LaunchError(reason[:_LONGEST_REASON]) from error
        results = [returned.return_value for returned in returns]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def _set_up(self, task: BatchTask) -> Any:
        given = {"hydra_context": self._hydra, "task_function": task, "config": self._config}
        if self._launcher is not None:
            self._launcher.setup(**given)
            return self._launcher
        self._cleanup.callback(self._tidy_up)
        with config_errors():
            try:
                self._launcher = Plugins.instance().instantiate_launcher(**given)  # type: ignore[arg-type]
            except InstantiationException as error:
                raise InputError(f"hydra/launcher: {error.__cause__ or error}") from error
        if close := getattr(self._launcher, "close", None):
            self._cleanup.callback(close)
        return self._launcher

    def _job_config(self, config: DictConfig) -> DictConfig:
        """A launcher composes a config for every job, so that is one with a single key.

        The worker composes the real one, once.
        """
        given: Any = OmegaConf.to_container(config.hydra)
        self._scratch = None
        if given["sweep"]["dir"].startswith("multirun/"):
            self._scratch = self._root.folder / SWEEPING / f"jobs-{self._sweep}"
            given["sweep"] = {"dir": self._scratch.as_posix().replace("${", "\\${"), "subdir": "."}
            config.hydra.sweep.dir = given["sweep"]["dir"]
        job = {"chdir": False, "env_set": given["job"]["env_set"]}
        quiet = [{f"override hydra/{log}_logging": "none"} for log in ("hydra", "job")]
        hydra = {"output_subdir": None, "sweep": given["sweep"], "job": job}
        content = {"defaults": ["_self_", *quiet], "job": "", "hydra": hydra}
        ConfigStore.instance().store(_JOB_CONFIG, content)
        config.hydra.job.config_name = _JOB_CONFIG
        config.hydra.overrides.hydra = []
        return config

    def _tidy_up(self) -> None:
        shutil.rmtree(_ledger(self._root, self._sweep).parent, ignore_errors=True)
        if self._scratch is None:
            return
        # After a lost job the launcher's logs stay, but not the pickles, which hold the arguments.
        for pickled in self._scratch.rglob("*.pkl"):
            pickled.unlink(missing_ok=True)
        if not self._keep_logs:
            shutil.rmtree(self._scratch, ignore_errors=True)


class Scheduler:
    def __init__(self, worker: Worker, launcher: HydraLauncher, log: TrialLog) -> None:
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

        def job(batch: list[Variant], home: str | None = None) -> Job:
            share = None if cap is None else (cap - self._spent) * len(batch) / len(todo)
            return Job(label, batch, new, wanted, self.log.journal.signature, share, home)

        if todo and self._launcher.is_parallel:
            what = f"{count(len(todo), 'configuration')}, {count(len(new), 'question')}"
            self._worker.project.console.note(f"{label}: {what}")
        # First where the indexes are. What that leaves undone is built again, anywhere.
        if homes := self._by_home(todo):
            with suppress(LaunchError):
                self._take(
                    self._launcher.launch([job(batch, at) for at, batch in homes.items()]), todo
                )
            self.log.catch_up()
        left = [
            variant for variant in self._unfinished(todo, new) if variant.key not in self.faults
        ]
        if left:
            self._take(self._launch([job(batch) for batch in self._packed(left)]), left)
        for variant in variants:
            asked, known = self._asked.setdefault(variant.key, set()), trials[variant.key]
            fresh = (known.keys() & questions) - asked
            asked |= fresh
            paid = fresh - self._earlier.get(variant.key, set())
            self._spent += sum(known[id_].costs.get("cost_usd", 0) for id_ in paid)

    def check_earlier(self, variants: Sequence[Variant]) -> bool:
        """Ask a few of an interrupted sweep's questions again, and forget its work if they differ.

        A service or an index may have changed in ways that no file shows.
        """
        variant = max(variants, key=lambda variant: len(self.log.trials[variant.key]))
        earlier = dict(islice(self.log.trials[variant.key].items(), _ASKED_AGAIN))
        job = Job("Checking the earlier work", [variant], [*earlier], [variant.index], None)
        replies = []
        with suppress(LaunchError):
            replies = self._launcher.launch([job])
        now = {id_: trial for reply in replies for id_, trial in reply.trials[variant.key].items()}
        self._take([replace(reply, trials={}, faults={}) for reply in replies], [variant])
        if all(id_ in now and _is_alike(trial, now[id_]) for id_, trial in earlier.items()):
            self._earlier[variant.key] -= earlier.keys()
            return True
        self.log.journal.forget_earlier()
        self.log.trials.clear()
        self._earlier.clear()
        return False

    def _unfinished(self, variants: Sequence[Variant], questions: Sequence[str]) -> list[Variant]:
        wanted = set(questions)
        return [
            variant for variant in variants if not self.log.trials[variant.key].keys() >= wanted
        ]

    def _take(self, replies: Sequence[JobResult], variants: Sequence[Variant]) -> None:
        self.log.catch_up()
        indexes = {variant.key: variant.index for variant in variants}
        for reply in replies:
            for key, trials in reply.trials.items():
                self.log.add(key, trials)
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


def _is_alike(earlier: TrialScore, now: TrialScore) -> bool:
    """Only chunks are compared, because a model words its answer anew each time."""
    return earlier.result.digests.get("chunks") == now.result.digests.get("chunks")
