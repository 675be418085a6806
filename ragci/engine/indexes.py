"""The indexes that one process keeps from one batch of trials to the next."""

import math
import sys
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any


class Watched(dict[str, Any]):
    """A config that notes which of its keys are read."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)


@dataclass(frozen=True)
class _Built:
    index: object
    config: Mapping[str, Any]
    watched: Watched
    independent: bool

    def serves(self, config: Mapping[str, Any]) -> bool:
        # A build that read a query-time parameter has baked it in, whatever the adapter declared.
        return all(config.get(key) == self.config.get(key) for key in self.watched.read)


class IndexCache:
    def __init__(self, most: int = 1, most_gb: float = math.inf) -> None:
        self._most, self._most_gb = most, most_gb
        self._built: dict[str, _Built] = {}
        self.builds, self.seconds = 0, 0.0
        self.evicted = False
        """Whether a limit has forced an index out."""

    def __contains__(self, key: str) -> bool:
        return key in self._built

    def get(
        self,
        key: str,
        config: Mapping[str, Any],
        build: Callable[[Watched], object],
        independent: bool,
    ) -> object:
        """An index that isn't `independent` counts as overwritten by the next build."""
        if key in self._built and self._built[key].serves(config):
            return self._built[key].index
        self._make_room(key)
        watched = Watched(config)
        self.builds += 1
        started = time.perf_counter()
        index = build(watched)
        self.seconds += time.perf_counter() - started
        # The same handle again is the same index, overwritten.
        self.keep([k for k, built in self._built.items() if not _same(built.index, index)])
        self._built[key] = _Built(index, config, watched, independent)
        return index

    def keep(self, keys: Collection[str]) -> None:
        self._built = {key: built for key, built in self._built.items() if key in keys}

    def forget_shared(self) -> None:
        """For when a build, here or in another process, may overwrite them."""
        self.keep([key for key, built in self._built.items() if built.independent])

    def _make_room(self, key: str) -> None:
        self._built.pop(key, None)
        self.forget_shared()
        if self._built and (len(self._built) >= self._most or _peak_gb() > self._most_gb):
            # The newest goes: in a cycle through more than fit, the oldest is needed soonest.
            self._built.popitem()
            self.evicted = True


def _same(one: object, other: object) -> bool:
    return one is other or (
        isinstance(one, str | PurePath) and type(one) is type(other) and one == other
    )


def _peak_gb() -> float:
    if sys.platform == "win32":
        return 0.0
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**30 if sys.platform == "darwin" else 2**20)
