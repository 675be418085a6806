"""Model calls, put into words: a run's on its page, and those that `ragci judge log` lists."""

import json
from collections.abc import Iterable

from ragci.config.settings import LogSettings
from ragci.llm.calls import Call
from ragci.llm.log import CallListing
from ragci.report.view import Block, Entries, Entry, Paragraph, View, table
from ragci.text.wording import count, number

# Reports are stored and attached to jobs, so they hold only this much of the log.
_MOST_CHARS = 2_000_000


def call_entries(calls: Iterable[Call]) -> list[Block]:
    """Exact prompts and replies, for the HTML report."""
    entries: list[Entry] = []
    room = _MOST_CHARS
    title = "Model calls"
    for entry in map(_entry, calls):
        room -= sum(len(text) for _, text in entry.fields)
        if room < 0:
            title = f"The first {len(entries):,} model calls; `ragci judge log` has them all"
            break
        entries.append(entry)
    return [Entries(title, entries)] if entries else []


def log_view(listing: CallListing, settings: LogSettings, exists: bool, done: bool) -> View:
    """`done` is false in a dry run, which exports and sends nothing."""
    calls, totals = listing.calls, listing.totals
    closing = [] if exists else [f"There is no {settings.path} yet."]
    for target in filter(None, (settings.export, settings.otlp)):
        verb = "Exported" if done else "Would export"
        closing.append(f"{verb} {count(totals.calls, 'call')} to {target}.")
    if settings.call is not None:
        entry = _entry(calls[0])
        texts = [f"\n── {label} ──\n{text}" for label, text in entry.fields]
        return View(f"Call {entry.summary}", "plain", [*map(Paragraph, [*texts, *closing])])
    title = (
        f"{count(totals.calls, 'call')}, {totals.failed:,} failed: {totals.input_tokens:,} tokens "
        f"in, {totals.output_tokens:,} out, ${totals.cost_usd:,.4f}"
    )
    if totals.unpriced:
        title += f" and {totals.unpriced:,} at an unknown price"
    columns = ["id", "prompt" if settings.inconsistent else "UTC", "judge", "version", "question"]
    rows = [
        (
            str(call.id),
            call.key[:8] if settings.inconsistent else call.created_at[:16].replace("T", " "),
            call.judge,
            call.version[:12],
            call.question or "",
            _outcome(call),
            _dollars(call.cost_usd),
            round(call.latency_ms),
        )
        for call in calls
    ]
    if calls:
        shown = f"These are {len(calls):,} of {totals.calls:,} (log.limit)."
        closing.insert(0, f"{shown} To see one in full: ragci judge log log.call={calls[0].id}")
    listed = table("", [*columns, "result", "cost", "ms"], rows)
    return View(title, "plain", [*listed, *map(Paragraph, closing)])


def _entry(call: Call) -> Entry:
    facts = (
        f"{call.model} at {call.endpoint}, with {json.dumps(call.options)}, for version "
        f"{call.version} of {call.judge} in the run {call.run or '–'}. Made at {call.created_at}, "
        f"in {count(call.attempts, 'try', 'tries')} and {call.latency_ms:,.0f} ms: "
        f"{call.input_tokens or 0:,} tokens in, {call.output_tokens or 0:,} out, "
        f"cost {_dollars(call.cost_usd)}."
    )
    fields = [("system", call.prompt.system)]
    fields += [(message.role, message.content) for message in call.prompt.messages]
    fields += [("schema", json.dumps(call.prompt.schema, ensure_ascii=False))]
    fields += [("reply", call.reply), ("call", facts)]
    return Entry(f"{call.id} · {call.judge} · {call.question or ''} · {_outcome(call)}", fields)


def _outcome(call: Call) -> str:
    if len(call.scores) == 1:
        return number(next(iter(call.scores.values())))
    scores = ", ".join(f"{name} {number(value)}" for name, value in call.scores.items())
    return call.error or scores or "ok"


def _dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.4f}"
