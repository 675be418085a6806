"""A thread pool that can give up on a call. The standard one would wait for it at exit."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from ragci.io.watchdog import watch

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")
_CHECK_EVERY = 0.05
_FEWEST_QUEUED = 64
_worker = threading.local()


def restart_clock(allowance: float = 0.0) -> bool:
    """In `work`: count its timeout anew, from `allowance` seconds after now.

    False where nobody waits for its value any more.
    """
    return bool(_worker.restart(allowance)) if hasattr(_worker, "restart") else True


def concurrently(
    work: Callable[[_Item], _Value],
    items: Iterable[_Item],
    concurrency: int,
    timeout: float | None = None,
) -> Iterator[tuple[_Item, _Value | None]]:
    """Each item with its value as it finishes, or with None where it timed out.

    Reads only a little ahead of the consumer. An exception in `work` is raised here.
    """
    waiting: SimpleQueue[tuple[int, _Item] | None] = SimpleQueue()
    finished: SimpleQueue[tuple[_Item, Any, BaseException | None]] = SimpleQueue()
    # Whoever pops a ticket first, its worker or the watch for timeouts, reports it.
    running: dict[int, tuple[list[float], _Item]] = {}
    stopped = threading.Event()

    def serve() -> None:
        ticket, deadline = 0, [0.0]

        def restart(allowance: float) -> bool:
            deadline[0] = time.monotonic() + allowance + (timeout or math.inf)
            return ticket in running and not stopped.is_set()

        _worker.restart = restart
        while (task := waiting.get()) is not None and not stopped.is_set():
            ticket, item = task
            deadline = [time.monotonic() + (timeout or math.inf)]
            running[ticket] = deadline, item
            value, error = None, None
            try:
                watch(timeout)
                value = work(item)
            except BaseException as raised:
                error = raised
                stopped.set()
            watch(None)
            if running.pop(ticket, None) is None and error is None:
                return
            finished.put((item, value if time.monotonic() < deadline[0] else None, error))

    def add_worker() -> None:
        threading.Thread(target=serve, daemon=True, name="ragci-worker").start()

    tasks, pending, next_check = enumerate(items), 0, 0.0
    ahead = max(_FEWEST_QUEUED, 2 * concurrency)
    try:
        while True:
            for task in islice(tasks, ahead - pending):
                if task[0] < concurrency:
                    add_worker()
                waiting.put(task)
                pending += 1
                if not finished.empty():
                    break
            if not pending:
                return
            if (now := time.monotonic()) >= next_check:
                next_check = now + _CHECK_EVERY
                for ticket, (deadline, item) in running.copy().items():
                    if deadline[0] <= now and running.pop(ticket, None) is not None:
                        finished.put((item, None, None))
                        add_worker()
            try:
                item, value, error = finished.get(timeout=_CHECK_EVERY)
            except Empty:
                continue
            if error is not None:
                raise error
            pending -= 1
            yield item, value
    finally:
        stopped.set()
        for _ in range(concurrency):
            waiting.put(None)
