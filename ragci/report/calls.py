"""Model calls, put into words."""

import json
from collections.abc import Iterable, Sequence

from ragci.config.settings import LogSettings
from ragci.llm.calls import Call
from ragci.llm.log import CallListing
from ragci.report.view import Block, Entries, Entry, Paragraph, Table, Tone, View
from ragci.text.wording import count, number

# Reports are stored and attached to jobs, so they hold only this much of the log.
_MOST_CHARS = 2_000_000


def call_entries(calls: Iterable[Call]) -> list[Block]:
    """Exact prompts and replies, for the HTML report."""
    entries: list[Entry] = []
    room, title = _MOST_CHARS, "Model calls"
    for call in calls:
        fields = _exchange(call)
        if (room := room - sum(len(text) for _, text in fields)) < 0:
            title = f"The first {len(entries):,} model calls; `ragci judge log` has them all"
            break
        summary = f"{call.id} · {call.judge} · {call.question or ''} · {_outcome(call)}"
        entries.append(Entry(summary, fields))
    return [Entries(title, entries)] if entries else []


def log_view(listing: CallListing, settings: LogSettings, exists: bool, done: bool) -> View:
    """`done` is false in a dry run, which exports and sends nothing."""
    calls, totals, by_key = listing.calls, listing.totals, settings.inconsistent
    closing: list[Block] = [] if exists else [Paragraph(f"There is no {settings.path} yet.")]
    verbs = ("Wrote", "Sent") if done else ("Would write", "Would send")
    for verb, target in zip(verbs, (settings.export, settings.otlp), strict=True):
        if target is not None:
            closing.append(Paragraph(f"{verb} {count(totals.calls, 'call')} to {target}."))
    if settings.call is not None:
        return _call_view(calls[0], closing)
    title = (
        f"{count(totals.calls, 'call')}, {totals.failed:,} failed: {totals.input_tokens:,} tokens "
        f"in, {totals.output_tokens:,} out, ${totals.cost_usd:,.4f}"
    )
    if totals.unpriced:
        title += f" and {totals.unpriced:,} at an unknown price"
    rows = [
        [
            str(call.id),
            call.key[:8] if by_key else call.created_at[:16].replace("T", " "),
            call.judge,
            call.version[:12],
            call.question or "",
            _outcome(call),
            _dollars(call.cost_usd),
            f"{call.latency_ms:,.0f}",
        ]
        for call in calls
    ]
    columns = ["id", "prompt" if by_key else "UTC", "judge", "version", "question", "result"]
    blocks: list[Block] = [Table("", [*columns, "cost", "ms"], rows, (0, 6, 7))] if rows else []
    if len(calls) < totals.calls:
        blocks.append(Paragraph(f"{totals.calls - len(calls):,} more are past log.limit."))
    if calls:
        blocks.append(Paragraph(f"To see one in full: ragci judge log log.call={calls[0].id}"))
    return View(title, "plain", [*blocks, *closing])


def _call_view(call: Call, closing: Sequence[Block]) -> View:
    facts = {
        "judge": f"{call.judge} {call.version}",
        "model": f"{call.model} at {call.endpoint}, with {json.dumps(call.options)}",
        "made": f"{call.created_at}, in {count(call.attempts, 'try', 'tries')}",
        "run": call.run or "–",
        "question": call.question or "–",
        "tokens": f"{call.input_tokens or 0:,} in, {call.output_tokens or 0:,} out",
        "cost": _dollars(call.cost_usd),
        "latency": f"{call.latency_ms:,.0f} ms",
    }
    blocks: list[Block] = [Paragraph(f"{name}: {text}") for name, text in facts.items()]
    for label, text in _exchange(call):
        blocks += [Paragraph(f"\n── {label} ──", "good"), Paragraph(text)]
    tone: Tone = "warning" if call.error else "plain"
    return View(f"Call {call.id}: {_outcome(call)}", tone, [*blocks, *closing])


def _exchange(call: Call) -> list[tuple[str, str]]:
    return [
        ("system", call.prompt.system),
        *((message.role, message.content) for message in call.prompt.messages),
        ("schema", json.dumps(call.prompt.schema, ensure_ascii=False)),
        ("reply", call.reply),
    ]


def _outcome(call: Call) -> str:
    scores = [f"{name} {number(value)}" for name, value in call.scores.items()]
    if len(scores) == 1:
        return number(next(iter(call.scores.values())))
    return call.error or ", ".join(scores) or "ok"


def _dollars(cost: float | None) -> str:
    return "–" if cost is None else f"${cost:.4f}"
