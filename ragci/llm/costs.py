"""Prices, and a cap on cost that holds however many calls are under way."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ragci.errors import InputError, UntrustworthyError
from ragci.io.files import make_folder, replacing
from ragci.llm.calls import Prompt
from ragci.llm.provider import Provider

# A service adds instructions of its own for a structured reply, and bills them.
_ADDED_TOKENS = 500
_BYTES_A_TOKEN = 3.5


class BudgetSpent(UntrustworthyError):
    """The next call could take the cost past `llm.max_cost`."""

    def __str__(self) -> str:
        cap, spent, most = self.args
        return (
            f"Stopped at llm.max_cost=${cap:g}: ${spent:.4f} is spent, and the next call could "
            f"cost ${most:.4f}. Finished calls are logged and won't be paid for again. Raise "
            "llm.max_cost, or lower llm.max_tokens."
        )


def cost_of(
    provider: Provider, input_tokens: int, output_tokens: int, read: int = 0, written: int = 0
) -> float | None:
    """The cost of a call in US dollars, or None if the model's price is unknown.

    `read` and `written` are the input tokens that came from the service's cache, or went into it.
    """
    price = provider.settings.price
    if price.input is not None and price.output is not None:
        return (input_tokens * price.input + output_tokens * price.output) / 1e6
    if price.input is not None or price.output is not None:
        raise InputError("Set both llm.price.input and llm.price.output, or neither.")
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=max(input_tokens, read + written),
        output_tokens=output_tokens,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
    try:
        found = calc_price(usage, provider.settings.model, provider_id=provider.name)
    except LookupError:
        return None
    return float(found.total_price)


def most_tokens(prompt: Prompt) -> int:
    """An upper bound on a prompt's tokens: no token is shorter than a byte."""
    return len(msgspec.json.encode(prompt)) + _ADDED_TOKENS


def likely_tokens(prompt: Prompt) -> int:
    return round(len(msgspec.json.encode(prompt)) / _BYTES_A_TOKEN)


class Budget:
    """Caps spending: each request first reserves its highest possible cost, then pays its real."""

    def __init__(self, cap: float | None) -> None:
        self.cap, self.spent = cap, 0.0
        self._reserved: list[float] = []
        self._changed = threading.Condition()

    @contextmanager
    def reserving(self, most: float) -> Iterator[Callable[[float], None]]:
        """Wait until `most` dollars are free, and yield a function that records the real cost."""
        with self._changed:
            while self.cap is not None and self.spent + sum(self._reserved) + most > self.cap:
                if not self._reserved:
                    raise BudgetSpent(self.cap, self.spent, most)
                self._changed.wait()
            self._reserved.append(most)
        paid: list[float] = []
        try:
            yield paid.append
        finally:
            with self._changed:
                self._reserved.remove(most)
                self.spent += sum(paid)
                self._changed.notify_all()


class SharedBudget(Budget):
    """A budget that processes share through a file. A dead process's reservation is spent."""

    def __init__(self, cap: float, ledger: Path, timeout: float) -> None:
        super().__init__(cap)
        self._cap, self._ledger, self._timeout = cap, ledger, timeout

    @contextmanager
    def reserving(self, most: float) -> Iterator[Callable[[float], None]]:
        name, paid = secrets.token_hex(8), list[float]()
        while not self._reserve(name, most):
            time.sleep(0.05)
        try:
            yield paid.append
        finally:
            with self._entries() as entries:
                entries.pop(name, None)
                entries["paid"] = entries.get("paid", (0, 0))[0] + sum(paid), 0

    def _reserve(self, name: str, most: float) -> bool:
        with self._entries() as entries:
            taken = sum(dollars for dollars, _ in entries.values())
            if taken + most <= self._cap:
                entries[name] = most, time.time() + self._timeout
            elif all(ends < time.time() for _, ends in entries.values()):
                raise BudgetSpent(self._cap, taken, most)
            return name in entries

    @contextmanager
    def _entries(self) -> Iterator[dict[str, tuple[float, float]]]:
        """Lock the file and yield its reservations: dollars, and the time when each expires."""
        from filelock import FileLock

        make_folder(self._ledger.parent)
        with FileLock(self._ledger.with_suffix(".lock")):
            stored = self._ledger.read_bytes() if self._ledger.exists() else b"{}"
            entries = msgspec.json.decode(stored)
            yield entries
            if (changed := msgspec.json.encode(entries)) != stored:
                with replacing(self._ledger) as file:
                    file.write(changed)
