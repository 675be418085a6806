"""`ragci judge log`: lists calls, or exports them as JSONL or OpenTelemetry's `gen_ai` spans."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import closing
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any

from msgspec.structs import asdict

from ragci.engine.project import Project
from ragci.errors import InputError, missing_extra
from ragci.io.rows import write_rows
from ragci.llm.calls import Call
from ragci.llm.log import CallListing, CallLog
from ragci.report.calls import log_view
from ragci.report.outcome import Outcome

OUTPUT = CallListing
_SPANS_A_REQUEST = 64


def execute(project: Project, is_dry_run: bool = False) -> Outcome:
    settings = project.settings.log
    path = project.root / settings.path
    if settings.export and (project.root / settings.export).resolve() == path.resolve():
        raise InputError("log.export would overwrite the log itself. Name another file.")
    with closing(CallLog(path)) as log:
        listing = log.listing(settings)
        if settings.export and not is_dry_run:
            write_rows(project.root / settings.export, log.calls(asdict(settings)))
        if settings.otlp and not is_dry_run:
            _send(log.calls(asdict(settings)), settings.otlp)
    return Outcome(listing, log_view(listing, settings, path.exists(), not is_dry_run))


plan = partial(execute, is_dry_run=True)


def _send(calls: Iterable[Call], url: str) -> None:
    """Headers and resource attributes come from the standard `OTEL_*` variables."""
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace.export import SpanExportResult
    except ModuleNotFoundError as error:
        raise missing_extra("log.otlp", "otlp") from error

    if not url.startswith(("http://", "https://")):
        raise InputError(f"log.otlp: {url} is not a URL, such as http://localhost:4318/v1/traces.")
    exporter, resource = OTLPSpanExporter(url), Resource.create({"service.name": "ragci"})
    spans, sent = (_span(call, resource) for call in calls), 0
    try:
        while batch := list(islice(spans, _SPANS_A_REQUEST)):
            if exporter.export(batch) is not SpanExportResult.SUCCESS:
                raise InputError(
                    f"{url} took {sent:,} calls and then no more. "
                    "Check log.otlp and OTEL_EXPORTER_OTLP_HEADERS."
                )
            sent += len(batch)
    finally:
        exporter.shutdown()  # type: ignore[no-untyped-call, unused-ignore]


def _span(call: Call, resource: Any) -> Any:
    from opentelemetry.sdk.trace import Event, ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

    # Ids follow from the call, so a viewer can tell that it was sent before.
    digest = hashlib.sha256(f"{call.key} {call.repeat} {call.created_at}".encode()).digest()
    ids = int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])
    start = int(datetime.fromisoformat(call.created_at).timestamp() * 1000) * 1_000_000
    end = start + int(call.latency_ms * 1e6)
    explanation = str((call.verdict or {}).get("explanation", ""))
    events = [
        Event(
            "gen_ai.evaluation.result",
            {
                "gen_ai.evaluation.name": name,
                "gen_ai.evaluation.score.value": value,
                "gen_ai.evaluation.explanation": explanation,
            },
            end,
        )
        for name, value in call.scores.items()
    ]
    return ReadableSpan(
        f"chat {call.model}",
        SpanContext(*ids, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED)),
        resource=resource,
        # Some viewers ignore events, so the main score also stands on the span.
        attributes=_attributes(call) | dict(events[0].attributes or {} if events else {}),
        events=events,
        kind=SpanKind.CLIENT,
        status=Status(StatusCode.ERROR, call.error) if call.error else Status(StatusCode.OK),
        start_time=start,
        end_time=end,
        instrumentation_scope=InstrumentationScope("ragci"),
    )


def _attributes(call: Call) -> dict[str, Any]:
    def said(role: str, text: str) -> dict[str, Any]:
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    texts = {
        "gen_ai.system_instructions": said("system", call.prompt.system)["parts"],
        "gen_ai.input.messages": [said(m.role, m.content) for m in call.prompt.messages],
        "gen_ai.output.messages": [
            said("assistant", call.reply) | {"finish_reason": "error" if call.error else "stop"}
        ],
    }
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": call.provider,
        "gen_ai.request.model": call.model,
        "gen_ai.usage.input_tokens": call.input_tokens,
        "gen_ai.usage.output_tokens": call.output_tokens,
        **{name: json.dumps(value, ensure_ascii=False) for name, value in texts.items()},
        "ragci.judge.name": call.judge,
        "ragci.judge.version": call.version,
        "ragci.run": call.run,
        "ragci.question": call.question,
        "ragci.cost_usd": call.cost_usd,
        **{f"ragci.score.{name}": value for name, value in call.scores.items()},
    }
    return {name: value for name, value in attributes.items() if value is not None}
