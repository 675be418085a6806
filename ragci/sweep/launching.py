"""Sends a sweep's jobs through a Hydra launcher, and runs them on the other side."""

import atexit
import os
import secrets
import shutil
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import InstantiationException
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from ragci.config.compose import Composer
from ragci.config.layers import config_errors
from ragci.engine.project import Project
from ragci.errors import InputError, RagciError
from ragci.io.files import Root
from ragci.io.pool import enable_watchdog
from ragci.io.secrets import redact
from ragci.judges.loading import load_judge_scorers
from ragci.report.console import QuietConsole
from ragci.sweep.records import Job, JobResult
from ragci.sweep.scheduler import LaunchError
from ragci.sweep.worker import SWEEPING, Worker

_JOB_CONFIG = "ragci_job"
_LONGEST_REASON = 300
_JOBS_A_WORKER = 8
_workers: dict[str, Worker] = {}
"""By sweep. A process keeps its worker, and so its indexes, from one job to the next."""


def make_worker(composer: Composer, project: Project) -> Worker:
    return Worker(project, lambda point: composer.checked(point).settings)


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
            own = [job for job in self.jobs.values() if job.home == worker.name]
            return worker.run(own[0]) if own else JobResult()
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
            _workers[self.sweep] = make_worker(project.composer, project)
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
        own: Any = OmegaConf.to_container(config.hydra)
        self._scratch = None
        if own["sweep"]["dir"].startswith("multirun/"):
            self._scratch = self._root.folder / SWEEPING / f"jobs-{self._sweep}"
            own["sweep"] = {"dir": self._scratch.as_posix().replace("${", "\\${"), "subdir": "."}
            config.hydra.sweep.dir = own["sweep"]["dir"]
        job = {"chdir": False, "env_set": own["job"]["env_set"]}
        quiet = [{f"override hydra/{log}_logging": "none"} for log in ("hydra", "job")]
        hydra = {"output_subdir": None, "sweep": own["sweep"], "job": job}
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
