"""Prices, and a cap on cost that holds however many calls are under way."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from ragci.core.calls import Prompt
from ragci.core.errors import InputError, UntrustworthyError
from ragci.llm.provider import Provider

# A service adds instructions of its own for a structured reply, and bills them.
_ADDED_TOKENS = 500
_BYTES_A_TOKEN = 3.5


class BudgetSpent(UntrustworthyError):
    """The next call could take the cost past `llm.max_cost`."""


def cost_of(provider: Provider, input_tokens: int, output_tokens: int) -> float | None:
    """None where the model's price is unknown."""
    price = provider.settings.price
    if price.input is not None and price.output is not None:
        return (input_tokens * price.input + output_tokens * price.output) / 1e6
    if price.input is not None or price.output is not None:
        raise InputError("Set both llm.price.input and llm.price.output, or neither.")
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    try:
        found = calc_price(usage, provider.settings.model, provider_id=provider.name)
    except LookupError:
        return None
    return float(found.total_price)


def most_tokens(prompt: Prompt) -> int:
    """No token is shorter than a byte."""
    return len(msgspec.json.encode(prompt)) + _ADDED_TOKENS


def likely_tokens(prompt: Prompt) -> int:
    return round(len(msgspec.json.encode(prompt)) / _BYTES_A_TOKEN)


class Budget:
    """A try reserves the most that it could cost, and pays what it did cost."""

    def __init__(self, cap: float | None) -> None:
        self.cap, self.spent = cap, 0.0
        self._reserved: list[float] = []
        self._changed = threading.Condition()

    @contextmanager
    def reserving(self, most: float) -> Iterator[Callable[[float], None]]:
        """Yields the function that pays."""
        with self._changed:
            while self.cap is not None and self.spent + sum(self._reserved) + most > self.cap:
                if not self._reserved:
                    raise BudgetSpent(
                        f"Stopped at llm.max_cost=${self.cap:g}: ${self.spent:.4f} is spent, and "
                        f"the next call could cost ${most:.4f}. Finished calls are logged and "
                        "won't be paid for again. Raise llm.max_cost, or lower llm.max_tokens."
                    )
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
