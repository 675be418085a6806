"""Calls a model, with a cache of logged replies, retries, and a cap on cost."""

import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from ragci.errors import InputError, RagciError, UntrustworthyError
from ragci.io.files import make_folder, write_text
from ragci.io.pool import restart_clock
from ragci.io.retries import Retrier, Retry
from ragci.io.secrets import HIDDEN, excerpt, holds_secret, without_credentials
from ragci.llm.calls import BadReply, Call, Prompt, Purpose, parse_reply
from ragci.llm.log import CallLog
from ragci.llm.provider import CallFailed, Provider
from ragci.record import fingerprint

Reader: TypeAlias = Callable[[dict[str, Any]], Mapping[str, float]]
"""From a reply that fits its schema to the scores to log. It may raise BadReply."""

_RETRIES, _TRIES_TO_CONNECT = 7, 3
_BYTES_A_TOKEN = 3.5
# A service adds instructions of its own for a structured reply, and bills them.
_ADDED_TOKENS = 500
# Where `llm.max_tokens` doesn't limit thinking: what any model may write, and what this one will.
_MOST_OF_ANY_MODEL, _MARGIN_OVER_THE_LONGEST = 128_000, 1.5


class BudgetSpent(UntrustworthyError):
    """The next call could take the cost past `llm.max_cost`."""


class Budget:
    """Caps spending: a request first reserves its highest possible cost, then pays its real one.

    Processes share one through a `ledger` file. What a dead process reserved counts as spent once
    `timeout` has passed.
    """

    def __init__(self, cap: float | None, ledger: Path | None = None, timeout: float = 0) -> None:
        self.cap = cap
        self._ledger = None if cap is None else ledger
        self._timeout = timeout if ledger else math.inf
        self._lock = threading.Lock()
        self._stored = {"paid": (0.0, 0.0)}

    def reserve(self, ticket: str, most: float, ceiling: float) -> bool:
        """Set a call's `ceiling` aside. False if it has to wait for calls that are under way.

        Where the cap has no room for the ceiling, the call runs alone if there is room for `most`.
        """
        assert self.cap is not None
        with self._entries() as entries:
            taken = sum(dollars for dollars, _ in entries.values())
            is_alone = all(ends < time.time() for _, ends in entries.values())
            if is_alone and taken + most > self.cap:
                raise BudgetSpent(
                    f"Stopped at llm.max_cost=${self.cap:g}: ${taken:.4f} is spent, and the next "
                    f"call could cost ${most:.4f}. Finished calls are logged and won't be paid for "
                    "again. Raise llm.max_cost, or lower llm.max_tokens."
                )
            if is_alone or taken + ceiling <= self.cap:
                entries[ticket] = ceiling, time.time() + self._timeout
            return ticket in entries

    def pay(self, ticket: str, dollars: float) -> None:
        with self._entries() as entries:
            entries.pop(ticket, None)
            entries["paid"] = entries["paid"][0] + dollars, 0

    @contextmanager
    def _entries(self) -> Iterator[dict[str, tuple[float, float]]]:
        """By ticket, the dollars that are taken and the time until which their call may run."""
        with self._lock:
            if self._ledger is None:
                yield self._stored
                return
            from filelock import FileLock

            make_folder(self._ledger.parent)
            with FileLock(self._ledger.with_suffix(".lock")):
                if self._ledger.exists():
                    self._stored = msgspec.json.decode(self._ledger.read_bytes())
                entries = dict(self._stored)
                yield entries
                if entries != self._stored:
                    write_text(self._ledger, msgspec.json.encode(entries).decode())


@dataclass
class Account:
    """The call log, the budget and the tally of calls that all models of one command share."""

    log: CallLog
    budget: Budget
    run: Callable[[], str | None] = lambda: None
    """The run that calls are logged under."""
    note: Callable[[str], None] = lambda _: None
    """Tells the user of a long wait."""
    made: list[float | None] = field(default_factory=list)
    """The cost of each call that went out."""
    reused: list[int] = field(default_factory=list)
    under_way: set[int] = field(default_factory=set)
    """The threads whose call is not logged yet."""
    closed: bool = False

    def close(self) -> None:
        """Gives replies that have just been paid for a second to reach the log."""
        self.closed = True
        ends = time.monotonic() + 1
        while self.under_way and time.monotonic() < ends:
            time.sleep(0.01)
        self.log.close()


class Forecast(NamedTuple):
    cached: bool
    likely_usd: float | None
    most_usd: float | None


class Model:
    """A provider with caching, retries and a budget. It is safe to call from many threads."""

    def __init__(self, provider: Provider, account: Account) -> None:
        self.provider, self.account, self._settings = provider, account, provider.settings
        self.name = self._settings.model
        self.identity = fingerprint(provider.name, self.name, self._settings.options)
        """A hash of the provider, the model and its options."""
        # An address that is itself secret is logged by its hash. Older logs have it in full.
        address = self._address = without_credentials(provider.endpoint)
        self._endpoint = HIDDEN + fingerprint(address) if holds_secret(address) else address
        self._lock = threading.Lock()
        self._asking: WeakValueDictionary[tuple[str, int], threading.Lock] = WeakValueDictionary()
        self._is_prepared = self._was_reached = self._thinks_apart = self._said_why_slow = False
        self._longest_reply: int | None = None
        self._fatal: RagciError | None = None
        deadline = self._settings.deadline
        self._retrier = Retrier(_retry_for, _RETRIES, deadline, deadline, self._announce)

    def ask(self, prompt: Prompt, purpose: Purpose, read: Reader = lambda _: {}) -> Call:
        """Return the logged or new call, with `error` set if it failed. Fatal errors are raised."""
        blank, account = self._blank(prompt, purpose), self.account
        with self._lock:
            same_prompt = self._asking.setdefault((blank.key, blank.repeat), threading.Lock())
        with same_prompt:
            if call := self._logged(blank):
                account.reused.append(call.id)
            elif self._settings.offline:
                return replace(blank, error="it is not in the call log, and llm.offline is set")
            else:
                account.under_way.add(threading.get_ident())
                try:
                    self._prepare()
                    call = account.log.add(_with_verdict(self._with_retries(blank), read))
                    account.made.append(call.cost_usd)
                    account.log.note_use(call, blank.run, purpose.question)
                except RagciError as error:
                    self._fatal = error
                    raise
                finally:
                    account.under_way.discard(threading.get_ident())
                # Another process may have asked the same meanwhile. The first reply stands.
                first = self._logged(blank)
                if first is None or first.id == call.id:
                    return call
                call = first
        account.log.note_use(call, blank.run, purpose.question)
        return call

    def forecast(self, prompt: Prompt, purpose: Purpose, reply_tokens: int = 200) -> Forecast:
        if self._logged(self._blank(prompt, purpose)):
            return Forecast(True, 0.0, 0.0)
        limit, size = self._settings.max_tokens, len(msgspec.json.encode(prompt))
        likely = self._cost(round(size / _BYTES_A_TOKEN), min(reply_tokens, limit))
        return Forecast(False, likely, self._most(prompt, limit))

    def _blank(self, prompt: Prompt, purpose: Purpose) -> Call:
        parts = self.identity, self._settings.max_tokens, purpose.version, prompt
        return Call(
            **msgspec.structs.asdict(purpose),
            created_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
            key=fingerprint(*parts) + fingerprint(parts),
            run=self.account.run(),
            provider=self.provider.name,
            endpoint=self._endpoint,
            model=self.name,
            options={"max_tokens": self._settings.max_tokens, **self._settings.options},
            prompt=prompt,
        )

    def _logged(self, blank: Call) -> Call | None:
        """A logged reply from the same server: two may give one name to different models."""
        calls = self.account.log.with_key(blank.key, blank.repeat)
        whole = [call for call in calls if call.error is None]
        usable = [call for call in whole if call.endpoint in (self._endpoint, self._address)]
        if self._settings.offline:
            usable = usable or whole or calls[-1:]
        return usable[0] if usable else None

    def _prepare(self) -> None:
        with self._lock:
            if self._is_prepared:
                return
            self.provider.prepare()
            if self._cost(1, 1) is None and self.account.budget.cap is not None:
                raise InputError(
                    f"llm.max_cost needs the price of {self.name}, which ragci doesn't know. "
                    "Set llm.price.input and llm.price.output, in US dollars a million tokens."
                )
            self._is_prepared = True

    def _with_retries(self, call: Call) -> Call:
        def attempt() -> Call:
            nonlocal call
            call = replace(call, attempts=call.attempts + 1)
            return self._send(call)

        try:
            return self._retrier.call(attempt)
        except CallFailed as failure:
            reason = excerpt(str(failure), 400)
            if not self._was_reached:
                message = f"Can't reach {self._endpoint} ({reason}). Check llm.base_url."
                raise UntrustworthyError(message) from failure
            if (failure.retry_after or 0) > self._settings.deadline:
                reason += ". It asks to wait for over llm.deadline"
            return replace(call, error=reason)

    def _announce(self, seconds: float) -> None:
        self.account.note(f"Waiting {seconds:.0f} s, as {self._endpoint} asks.")

    def _send(self, call: Call) -> Call:
        ticket = secrets.token_hex(8)
        most = self._reserve(ticket, call.prompt)
        owed = 0.0
        try:
            if self._fatal is not None:
                raise self._fatal
            if self.account.closed:
                raise UntrustworthyError("The command has ended.")
            started = time.perf_counter()
            reply = self.provider.send(call.prompt)
            seconds = time.perf_counter() - started
            cost = None
            if reply.input_tokens is not None and reply.output_tokens is not None:
                cached = reply.cache_read_tokens, reply.cache_write_tokens
                cost = self._cost(reply.input_tokens, reply.output_tokens, *cached)
            with self._lock:
                self._was_reached = True
                self._thinks_apart |= reply.thinks_apart
                self._longest_reply = max(self._longest_reply or 0, reply.output_tokens or 0)
            owed = most if cost is None else cost
        except CallFailed as failure:
            owed = most if failure.maybe_billed else 0.0
            self._was_reached |= not failure.unreachable
            # A server that never took a connection has more likely a wrong address.
            failure.transient &= self._was_reached or call.attempts < _TRIES_TO_CONNECT
            raise
        finally:
            self.account.budget.pay(ticket, owed)
        return replace(
            call,
            reply=reply.text,
            error=reply.problem,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cost_usd=cost,
            latency_ms=round(seconds * 1000, 1),
        )

    def _reserve(self, ticket: str, prompt: Prompt) -> float:
        """Wait for room under the cap, and return what to pay if the real cost stays unknown."""
        budget = self.account.budget
        if budget.cap is None:
            return 0.0
        price = cache(lambda reply_tokens: self._most(prompt, reply_tokens) or 0.0)
        while True:
            most, ceiling = map(price, self._reply_bounds())
            if budget.reserve(ticket, most, ceiling):
                return most
            if ceiling > most and self._longest_reply is not None:
                self._say_why_slow(ceiling)
            time.sleep(0.02)
            restart_clock()

    def _reply_bounds(self) -> tuple[int, int]:
        """The most tokens that a reply should have, and the most that it could.

        They are the same once replies have shown that `llm.max_tokens` limits what is billed.
        """
        limit, longest = self._settings.max_tokens, self._longest_reply
        if longest is not None and longest <= limit and not self._thinks_apart:
            return limit, limit
        most = max(limit, round((longest or 0) * _MARGIN_OVER_THE_LONGEST))
        return most, max(most, _MOST_OF_ANY_MODEL)

    def _say_why_slow(self, ceiling: float) -> None:
        with self._lock:
            if self._said_why_slow:
                return
            self._said_why_slow = True
        self.account.note(
            f"{self.name} may think past llm.max_tokens, so calls wait for each other unless "
            f"llm.max_cost has ${ceiling:.2f} to spare for each. A higher cap is faster."
        )

    def _most(self, prompt: Prompt, reply_tokens: int) -> float | None:
        """No token is shorter than a byte, and the whole prompt may be written to the cache."""
        tokens = len(msgspec.json.encode(prompt)) + _ADDED_TOKENS
        return self._cost(tokens, reply_tokens, written=tokens)

    def _cost(self, prompt: int, reply: int, read: int = 0, written: int = 0) -> float | None:
        """US dollars for these tokens, or None. `read` and `written` are of the service's cache."""
        price = self._settings.price
        if price.input is not None and price.output is not None:
            return (prompt * price.input + reply * price.output) / 1e6
        if price.input is not None or price.output is not None:
            raise InputError("Set both llm.price.input and llm.price.output, or neither.")
        from genai_prices import Usage, calc_price

        usage = Usage(
            input_tokens=max(prompt, read + written),
            output_tokens=reply,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
        try:
            return float(calc_price(usage, self.name, provider_id=self.provider.name).total_price)
        except LookupError:
            return None


def _with_verdict(call: Call, read: Reader) -> Call:
    if call.error is not None:
        return call
    try:
        verdict = parse_reply(call.reply, call.prompt.schema)
        return replace(call, verdict=verdict, scores=dict(read(verdict)))
    except BadReply as error:
        return replace(call, error=str(error))


def _retry_for(error: BaseException) -> Retry | None:
    if not isinstance(error, CallFailed) or not error.transient:
        return None
    return Retry(busy=error.retry_after is not None, seconds=error.retry_after)
