"""The Dask launcher's work: Hydra jobs as tasks of `dask.distributed`."""

import logging
import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, open_dict

from ragci.errors import InputError, UntrustworthyError, missing_extra
from ragci.sweep.launcher import release_workers

try:
    distributed, cloudpickle = import_module("distributed"), import_module("cloudpickle")
except ImportError:
    raise missing_extra("Dask", "dask") from None

# Hydra's state and the working folder belong to the process, and a worker may have many threads.
_ONE_JOB_AT_A_TIME = threading.Lock()
_CHECK_EVERY = 1


class Cluster:
    def __init__(self, address: str | None, n_workers: int | None, timeout: float) -> None:
        self._timeout, self._open = timeout, ExitStack()
        local = None
        if address is None:
            local = distributed.LocalCluster(
                n_workers=n_workers or os.cpu_count(),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                # Without this the scheduler's status pages listen on every interface.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
                # Dask can't spill an index, so at its limit it would pause the worker for good.
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            self._open.enter_context(local)
        try:
            self._client: Any = distributed.Client(
                local or address, timeout=timeout, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"there is no Dask scheduler at {address}: {error}") from None
        self._open.callback(self._client.close)

    def launch(
        self,
        hydra: HydraContext,
        task: TaskFunction,
        config: DictConfig,
        job_overrides: Sequence[Sequence[str]],
        first: int,
    ) -> list[JobReturn]:
        """Dask itself runs a lost worker's jobs again."""
        # As bytes, so that Dask neither walks through it nor unpickles it on the scheduler.
        shared = cloudpickle.dumps((hydra, task, config, Singleton.get_state()))
        workers, futures = sorted(self._client.nthreads()), []
        for at, overrides in enumerate(job_overrides):
            # A small batch goes to the same workers each time, which have the sweep's indexes.
            wish = {"workers": workers[at : at + 1], "allow_other_workers": True}
            where = wish if len(job_overrides) <= len(workers) else {}
            job = shared, overrides, first + at
            futures.append(self._client.submit(_run, *job, pure=False, **where))
        try:
            self._wait_for(futures)
            return [*map(cloudpickle.loads, self._client.gather(futures))]
        finally:
            with suppress(Exception):
                self._client.cancel(futures)

    def close(self) -> None:
        # The result stands, whatever has become of the cluster.
        with suppress(Exception):
            self._client.run(_release, on_error="ignore", callback_timeout=5)
        self._open.close()

    def _wait_for(self, futures: list[Any]) -> None:
        """Without any worker, Dask would wait for ever."""
        alone = 0
        while alone < self._timeout:
            with suppress(TimeoutError), self._client.as_current():
                distributed.wait(futures, timeout=_CHECK_EVERY)
                return
            alone = 0 if self._client.nthreads() else alone + _CHECK_EVERY
        raise UntrustworthyError(
            f"The sweep is unfinished: the Dask cluster has had no worker for {self._timeout:g} s. "
            "Start some; the same command then goes on from here."
        )


def _run(shared: bytes, overrides: Sequence[str], number: int) -> bytes:
    with _ONE_JOB_AT_A_TIME:
        hydra, task, config, state = cloudpickle.loads(shared)
        setup_globals()
        Singleton.set_state(state)
        job = hydra.config_loader.load_sweep_config(config, list(overrides))
        with open_dict(job):
            job.hydra.job.id = job.hydra.job.num = number
        returned = run_job(task, job, "hydra.sweep.dir", "hydra.sweep.subdir", hydra)
    return bytes(cloudpickle.dumps(returned))


def _release() -> None:
    # Another client's job may be running, and this is called on the worker's event loop.
    if _ONE_JOB_AT_A_TIME.acquire(blocking=False):
        try:
            release_workers()
        finally:
            _ONE_JOB_AT_A_TIME.release()
