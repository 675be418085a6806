"""Sends a sweep's jobs through a Hydra launcher, and starts a worker where they arrive."""

import atexit
import os
import secrets
import shutil
import socket
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from hydra.errors import InstantiationException
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from ragci.config.layers import config_errors
from ragci.engine.project import Project
from ragci.errors import InputError, RagciError
from ragci.io.files import Root
from ragci.io.pool import enable_watchdog
from ragci.io.secrets import excerpt
from ragci.report.console import QuietConsole
from ragci.sweep.worker import SWEEPING, Job, Reply, Worker

# A job costs Hydra a tenth of a second, and a few a worker are enough to share the load.
_JOBS_A_WORKER = 8
_workers: dict[str, Worker] = {}
"""By sweep. A process keeps its worker, and so its indexes, from one job to the next."""
# The working folder and the variables belong to the process, and Dask may give it many threads.
_ONE_JOB_AT_A_TIME = threading.RLock()


class LaunchError(Exception):
    """A batch ended without replies, as it does when a worker dies."""


@dataclass
class Task:
    """Hydra's task function. It holds no resolved config, and so no secret."""

    sweep: str
    folder: Path
    arguments: list[str]
    variables: Any
    """`hydra.job.env_set`, as it was written."""
    jobs: list[Job] = field(default_factory=list)

    def __call__(self, config: DictConfig) -> Reply | Exception:
        try:
            with _ONE_JOB_AT_A_TIME, env_override(OmegaConf.create(self.variables)):
                return self._run(self.jobs[config.job])
        except Exception as error:
            # As data: raised, it would abort the batch, or be printed by Hydra.
            return error

    @property
    def ledger(self) -> Path:
        """Through which the workers keep to one cap on the cost of model calls."""
        return self.folder / SWEEPING / f"costs-{self.sweep}" / "ledger.json"

    def _run(self, job: Job) -> Reply:
        worker = _workers.get(self.sweep) or self._start_worker()
        worker.indexes.forget_shared()
        if job.home is None:
            return worker.run(job)
        # Not every launcher can be told where a job goes, so each worker picks out its own, once.
        mine = [job for job in self.jobs if job.home == worker.name and job != worker.last_job]
        return worker.run(mine[0]) if mine else Reply(worker.name)

    def _start_worker(self) -> Worker:
        release_workers()
        # The sweep hears of a stuck worker's end as of any lost job.
        enable_watchdog()
        try:
            os.chdir(self.folder)
            project = Project.open(
                Root(), self.arguments, QuietConsole(), ExitStack(), sweeping=True
            )
        except (OSError, RagciError) as error:
            raise InputError(
                f"A worker on {socket.gethostname()} can't load the project, which it must see "
                f"at {self.folder}: {error}"
            ) from None
        project.calls.run, project.calls.ledger = self.sweep, self.ledger
        return _workers.setdefault(self.sweep, Worker(project))


@atexit.register
def release_workers() -> None:
    """Close the adapters, and forget the code, of sweeps that other processes planned."""
    # Dask calls this on its event loop, which must not wait for another client's job.
    if _ONE_JOB_AT_A_TIME.acquire(blocking=False):
        try:
            while _workers:
                _workers.popitem()[1].project.cleanup.close()
        finally:
            _ONE_JOB_AT_A_TIME.release()


class Launcher:
    def __init__(self, worker: Worker, hydra: HydraContext, config: DictConfig) -> None:
        project = worker.project
        options = config.hydra.launcher
        self._worker, self._hydra, self._config = worker, hydra, config
        project.calls.run = f"sweep-{secrets.token_hex(6)}"
        variables = OmegaConf.to_container(config.hydra.job.env_set)
        self._task = Task(project.calls.run, project.root.folder, project.arguments, variables)
        self._scratch = project.root.folder / SWEEPING / f"jobs-{project.calls.run}"
        self._launched = 0
        self._keep_logs = False
        self.is_parallel = not options._target_.endswith(".BasicLauncher")
        self.keeps_workers = options._target_.endswith((".JoblibLauncher", ".DaskLauncher"))
        """Whether its other processes, and so their indexes, outlive a batch."""
        self.most_jobs = None if self.is_parallel else 1
        if self.keeps_workers and not options.get("address"):
            workers = options.get("n_jobs") or options.get("n_workers") or -1
            self.most_jobs = _JOBS_A_WORKER * (workers if workers > 0 else os.cpu_count() or 1)

    def launch(self, jobs: list[Job]) -> list[Reply]:
        if not self.is_parallel:
            with env_override(self._config.hydra.job.env_set):
                return [*map(self._worker.run, jobs)]
        plugin = self._plugin
        self._task.jobs = jobs
        first = self._launched
        self._launched += len(jobs)
        try:
            returns = plugin.launch([[f"job={at}"] for at in range(len(jobs))], first)
        except RagciError:
            raise
        except Exception as error:
            self._keep_logs = True
            raise LaunchError(excerpt(f"{type(error).__name__}: {error}")) from error
        replies = [returned.return_value for returned in returns]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    @cached_property
    def _plugin(self) -> Any:
        """A launcher composes a config for every job, so it is given one with a single key."""
        hydra = self._config.hydra
        cleanup = self._worker.project.cleanup
        given: Any = OmegaConf.to_container(hydra.sweep)
        if given["dir"].startswith("multirun/"):
            hydra.sweep.dir = self._scratch.as_posix().replace("${", "\\${")
            hydra.sweep.subdir = "."
        quiet = [{f"override hydra/{log}_logging": "none"} for log in ("hydra", "job")]
        sweep = OmegaConf.to_container(hydra.sweep)
        plain = {"output_subdir": None, "sweep": sweep, "job": {"chdir": False}}
        content = {"defaults": ["_self_", *quiet], "job": 0, "hydra": plain}
        ConfigStore.instance().store("ragci_job", content)
        hydra.job.config_name = "ragci_job"
        hydra.overrides.hydra = []
        cleanup.callback(self._tidy_up)
        with config_errors():
            try:
                plugin = Plugins.instance().instantiate_launcher(
                    hydra_context=self._hydra, task_function=self._task, config=self._config
                )
            except InstantiationException as error:
                raise InputError(f"hydra/launcher: {error.__cause__ or error}") from error
        if hasattr(plugin, "close"):
            cleanup.callback(plugin.close)
        return plugin

    def _tidy_up(self) -> None:
        shutil.rmtree(self._task.ledger.parent, ignore_errors=True)
        # After a lost job the launcher's logs stay, but not the pickles, which hold the arguments.
        for pickled in self._scratch.rglob("*.pkl"):
            pickled.unlink(missing_ok=True)
        if not self._keep_logs:
            shutil.rmtree(self._scratch, ignore_errors=True)
