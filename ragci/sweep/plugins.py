"""Installed as `hydra_plugins.ragci_plugins`. Hydra imports it at every start, so it is light."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from ragci.errors import InputError, UntrustworthyError, missing_extra


class HalvingSweeper(Sweeper):
    """Plans rungs, and sends each through whichever launcher is configured."""

    def __init__(self, params: Mapping[str, Any] | None = None) -> None:
        self._params = params or {}

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context, self.config, self._task = hydra_context, config, task_function

    def sweep(self, arguments: list[str]) -> Any:
        from ragci.sweep.multirun import search

        assert self.hydra_context is not None and self.config is not None
        return search(self._task, self._params, self.hydra_context, self.config)


class DaskLauncher(Launcher):
    """Runs a sweep's jobs as tasks of `dask.distributed`, which repeats those of a lost worker."""

    def __init__(self, address: str | None, n_workers: int | None, timeout: float) -> None:
        try:
            self._dask = import_module("distributed")
        except ImportError:
            raise missing_extra("Dask", "dask") from None
        self._timeout = timeout
        self._open = ExitStack()
        self._addresses: dict[str, str] = {}
        """Where each of the sweep's workers runs, by its name."""
        local = None
        if address is None:
            local = self._dask.LocalCluster(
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
            self._client = self._dask.Client(
                local or address, timeout=timeout, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"there is no Dask scheduler at {address}: {error}") from None
        self._open.callback(self._client.close)

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._task: Any = task_function

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        futures = []
        for overrides in job_overrides:
            config = OmegaConf.from_dotlist(list(overrides))
            # A job prefers the worker that has its indexes.
            home = self._addresses.get(self._task.jobs[config.job].home)
            where = {"workers": [home], "allow_other_workers": True} if home else {}
            futures.append(self._client.submit(self._task, config, pure=False, **where))
        try:
            self._wait_for(futures)
            holders = self._client.who_has(futures)
            replies = self._client.gather(futures)
        finally:
            with suppress(Exception):
                self._client.cancel(futures)
        returns = []
        for future, reply in zip(futures, replies, strict=True):
            if holders.get(future.key) and not isinstance(reply, Exception):
                self._addresses[reply.worker] = holders[future.key][0]
            returned = JobReturn(status=JobStatus.COMPLETED)
            returned.return_value = reply
            returns.append(returned)
        return returns

    def close(self) -> None:
        from ragci.sweep.launcher import release_workers

        # The result stands, whatever has become of the cluster.
        with suppress(Exception):
            self._client.run(release_workers, on_error="ignore", callback_timeout=5)
        self._open.close()

    def _wait_for(self, futures: list[Any]) -> None:
        """Without any worker, Dask would wait for ever."""
        seconds_alone = 0
        while seconds_alone < self._timeout:
            with suppress(TimeoutError), self._client.as_current():
                self._dask.wait(futures, timeout=1)
                return
            seconds_alone = 0 if self._client.nthreads() else seconds_alone + 1
        raise UntrustworthyError(
            f"The sweep is unfinished: the Dask cluster has had no worker for {self._timeout:g} s. "
            "Start some; the same command then goes on from here."
        )
