"""Calls a model, with a cache of logged replies, retries, and a cap on cost.

The cap holds however many calls are under way.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from ragci.errors import InputError, RagciError, UntrustworthyError
from ragci.io.files import make_folder, replacing
from ragci.io.pool import restart_clock
from ragci.io.retries import Retrier, Retry
from ragci.io.secrets import HIDDEN, redact, without_credentials
from ragci.llm.calls import BadReply, Call, CallLog, Prompt, Purpose, parse_reply
from ragci.llm.provider import CallFailed, Provider, Reply
from ragci.record import fingerprint

# A service adds instructions of its own for a structured reply, and bills them.
_ADDED_TOKENS = 500
_BYTES_A_TOKEN = 3.5

Reader: TypeAlias = Callable[[dict[str, Any]], Mapping[str, float]]
"""From a reply that fits its schema to the scores to log. It may raise BadReply."""

_RETRIES, _TRIES_TO_CONNECT = 7, 3
_SECONDS_TO_FINISH = 1.0
# For a service whose thinking llm.max_tokens doesn't limit.
_MARGIN_OVER_THE_LONGEST = 1.5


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
        """Gives replies that have just been paid for a moment to reach the log."""
        self.closed, ends = True, time.monotonic() + _SECONDS_TO_FINISH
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
        address = without_credentials(provider.endpoint)
        # An address that is itself secret is logged by its hash. Older logs have it in full.
        self._endpoint = address if redact(address) == address else HIDDEN + fingerprint(address)
        self._endpoints = (self._endpoint, address)
        self._lock = threading.Lock()
        self._asking: WeakValueDictionary[tuple[str, int], threading.Lock] = WeakValueDictionary()
        self._prepared = self._reached = False
        deadline = self._settings.deadline
        self._retrier = Retrier(_retry_for, _RETRIES, deadline, deadline, self._announce)
        self._first_call = threading.Lock()
        self._longest_reply: int | None = None
        self._fatal: RagciError | None = None

    def ask(self, prompt: Prompt, purpose: Purpose, read: Reader = lambda _: {}) -> Call:
        """Return the logged or new call, with `error` set if it failed. Fatal errors are raised."""
        key, account = self._key(prompt, purpose), self.account
        with self._lock:
            asking = self._asking.setdefault((key, purpose.repeat), threading.Lock())
        with asking:
            call = self._logged(key, purpose.repeat)
            if call is None:
                call = self._blank(key, prompt, purpose)
                if self._settings.offline:
                    return replace(call, error="it is not in the call log, and llm.offline is set")
                account.under_way.add(threading.get_ident())
                try:
                    made = account.log.add(self._make(call, read))
                    account.made.append(made.cost_usd)
                finally:
                    account.under_way.discard(threading.get_ident())
                # Another process may have asked the same meanwhile. The first reply stands.
                call = self._logged(key, purpose.repeat) or made
                if call.id == made.id:
                    return made
            else:
                account.reused.append(call.id)
        account.log.note_use(call, account.run(), purpose.question)
        return call

    def forecast(self, prompt: Prompt, purpose: Purpose, reply_tokens: int = 200) -> Forecast:
        if self._logged(self._key(prompt, purpose), purpose.repeat):
            return Forecast(True, 0.0, 0.0)
        reply_tokens = min(reply_tokens, self._settings.max_tokens)
        likely = cost_of(self.provider, likely_tokens(prompt), reply_tokens)
        return Forecast(False, likely, self._most(prompt))

    def _key(self, prompt: Prompt, purpose: Purpose) -> str:
        parts = self.identity, self._settings.max_tokens, purpose.version, prompt
        return fingerprint(*parts) + fingerprint(parts)

    def _logged(self, key: str, repeat: int) -> Call | None:
        """Find a logged reply from the same server: two may give one name to different models."""
        calls = self.account.log.with_key(key, repeat)
        whole = [call for call in calls if call.error is None]
        usable = [call for call in whole if call.endpoint in self._endpoints]
        if self._settings.offline:
            usable = usable or whole or calls[-1:]
        return usable[0] if usable else None

    def _blank(self, key: str, prompt: Prompt, purpose: Purpose) -> Call:
        return Call(
            created_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
            key=key,
            repeat=purpose.repeat,
            judge=purpose.judge,
            version=purpose.version,
            run=self.account.run(),
            question=purpose.question,
            provider=self.provider.name,
            endpoint=self._endpoint,
            model=self.name,
            options={"max_tokens": self._settings.max_tokens, **self._settings.options},
            prompt=prompt,
        )

    def _make(self, call: Call, read: Reader) -> Call:
        try:
            self._prepare()
            call = self._with_retries(call)
        except RagciError as error:
            self._fatal = error
            raise
        if call.error is not None:
            return call
        try:
            verdict = parse_reply(call.reply, call.prompt.schema)
            return replace(call, verdict=verdict, scores=dict(read(verdict)))
        except BadReply as error:
            return replace(call, error=str(error))

    def _prepare(self) -> None:
        with self._lock:
            if self._prepared:
                return
            self.provider.prepare()
            if cost_of(self.provider, 1, 1) is None and self.account.budget.cap is not None:
                raise InputError(
                    f"llm.max_cost needs the price of {self.name}, which ragci doesn't know. "
                    "Set llm.price.input and llm.price.output, in US dollars a million tokens."
                )
            self._prepared = True

    def _with_retries(self, call: Call) -> Call:
        attempts = 0

        def attempt() -> tuple[Reply, float | None, float]:
            nonlocal attempts
            attempts += 1
            try:
                return self._try(call.prompt)
            except CallFailed as failure:
                self._reached |= not failure.unreachable
                # A server that never took a connection has more likely a wrong address.
                failure.transient &= self._reached or attempts < _TRIES_TO_CONNECT
                raise

        try:
            reply, cost, seconds = self._retrier.call(attempt)
        except CallFailed as failure:
            if not self._reached:
                raise UntrustworthyError(
                    f"Can't reach {self._endpoint} ({failure}). Check llm.base_url."
                ) from failure
            reason = redact(str(failure))
            if (failure.retry_after or 0) > self._settings.deadline:
                reason += ". It asks to wait for over llm.deadline"
            return replace(call, attempts=attempts, error=reason)
        self._reached = True
        return replace(
            call,
            attempts=attempts,
            reply=reply.text,
            error=reply.problem,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cost_usd=cost,
            latency_ms=round(seconds * 1000, 1),
        )

    def _announce(self, seconds: float) -> None:
        self.account.note(f"Waiting {seconds:.0f} s, as {self._endpoint} asks.")

    def _try(self, prompt: Prompt) -> tuple[Reply, float | None, float]:
        # Under a cap, one reply must first show whether llm.max_tokens bounds what is billed.
        if self.account.budget.cap is not None and self._longest_reply is None:
            restart_clock(self._settings.timeout)
            with self._first_call:
                if self._longest_reply is None:
                    return self._send(prompt)
                restart_clock()
        return self._send(prompt)

    def _send(self, prompt: Prompt) -> tuple[Reply, float | None, float]:
        most = self._most(prompt) or 0.0
        with self.account.budget.reserving(most) as pay:
            if self._fatal is not None:
                raise self._fatal
            if self.account.closed:
                raise UntrustworthyError("The command has ended.")
            started = time.perf_counter()
            try:
                reply = self.provider.send(prompt)
            except CallFailed as failure:
                pay(most if failure.maybe_billed else 0.0)
                raise
            seconds, cost = time.perf_counter() - started, None
            if reply.input_tokens is not None and reply.output_tokens is not None:
                cached = reply.cache_read_tokens, reply.cache_write_tokens
                cost = cost_of(self.provider, reply.input_tokens, reply.output_tokens, *cached)
            with self._lock:
                self._longest_reply = max(self._longest_reply or 0, reply.output_tokens or 0)
            pay(most if cost is None else cost)
        return reply, cost, seconds

    def _most(self, prompt: Prompt) -> float | None:
        """The highest possible cost: the longest reply, and a prompt written to the cache."""
        tokens, output = most_tokens(prompt), self._settings.max_tokens
        if self._longest_reply and self._longest_reply > output:
            output = round(self._longest_reply * _MARGIN_OVER_THE_LONGEST)
        return cost_of(self.provider, tokens, output, written=tokens)


def _retry_for(error: BaseException) -> Retry | None:
    if not isinstance(error, CallFailed) or not error.transient:
        return None
    return Retry(busy=error.retry_after is not None, seconds=error.retry_after)
