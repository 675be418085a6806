"""Installed as `hydra_plugins.ragci_plugins`. Hydra imports it at every start, so it is light."""

from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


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
    def __init__(self, address: str | None, n_workers: int | None, timeout: float) -> None:
        from ragci.sweep.dask_cluster import Cluster

        self._cluster = Cluster(address, n_workers, timeout)

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._job = hydra_context, task_function, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        return self._cluster.launch(*self._job, job_overrides, initial_job_idx)

    def close(self) -> None:
        self._cluster.close()
