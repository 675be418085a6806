"""Turns the rows of each vendor's export into one kind of span. `EXPORTS` lists them."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from ragci.golden.traffic.payloads import decoded
from ragci.io.rows import Row

Kind: TypeAlias = Literal["retriever", "model", "step", "indexing", "other"]
ROWS_AT = (
    "resourceSpans.item.scopeSpans.item.spans.item",
    "resource_spans.item.scope_spans.item.spans.item",
    "batches.item.scopeSpans.item.spans.item",
    *(f"{name}.item" for name in ("data", "items", "runs", "traces", "observations", "spans")),
)
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("retriever", "retrieval"), "retriever"),
    **dict.fromkeys(("llm", "generation", "chat", "chat_model"), "model"),
    **dict.fromkeys(("text_completion", "generate_content"), "model"),
    **dict.fromkeys(("tool", "execute_tool", "embedding", "embeddings", "reranker"), "other"),
    **dict.fromkeys(("guardrail", "evaluator", "prompt", "parser", "event"), "other"),
}
_LANGFUSE_TYPES = (*_KINDS, "span", "chain", "agent")
_SESSION = (
    *("session.id", "gen_ai.conversation.id", "mlflow.trace.session"),
    *("session_id", "thread_id", "conversation_id"),
)
_INDEXING = re.compile(r"splitter|node.?parser|parse_nodes|ingest|from_documents", re.IGNORECASE)
_OTLP_KIND = (
    *("openinference.span.kind", "gen_ai.operation.name"),
    *("langfuse.observation.type", "mlflow.spanType"),
)
_OTLP_MESSAGES = ("llm.input_messages", "gen_ai.input.messages", "gen_ai.prompt")
_OTLP_REPLIES = ("llm.output_messages", "gen_ai.output.messages", "gen_ai.completion")
_OTLP_INPUT = (
    *("gen_ai.retrieval.query.text", "input.value"),
    *("langfuse.observation.input", "mlflow.spanInputs"),
)
_OTLP_OUTPUT = (
    *("retrieval.documents", "gen_ai.retrieval.documents", "output.value"),
    *("langfuse.observation.output", "mlflow.spanOutputs"),
)
_SEARCH = re.compile(r"retriev|search", re.IGNORECASE)
_RATING = re.compile(r"feedback|(?<![a-z])rating|thumb|helpful|user.?score", re.IGNORECASE)
_LOW_IS_GOOD = re.compile(r"halluc|toxic|harm|error|latency|cost|token|count", re.IGNORECASE)
_WORDS = {
    **dict.fromkeys(("down", "thumbsdown", "negative", "bad", "dislike", "unhelpful", "👎"), 0.0),
    **dict.fromkeys(("false", "no", "fail", "incorrect", "nothelpful"), 0.0),
    **dict.fromkeys(("up", "thumbsup", "positive", "good", "like", "helpful", "👍"), 1.0),
    **dict.fromkeys(("true", "yes", "pass", "correct"), 1.0),
}


class RawSpan(NamedTuple):
    trace: str
    is_root: bool = False
    start: float = 0
    kind: Kind = "other"
    session: str = ""
    ratings: dict[str, float] = {}
    input: Any = None
    output: Any = None
    times: int = 1
    """A log may have counted its repeats already."""


class Export(NamedTuple):
    name: str
    fits: Callable[[Row], bool]
    """Whether a row is from this export, going by its `plain_names`."""
    spans: Callable[[Row], Iterator[RawSpan]]


def _kind(declared: object, name: object) -> Kind:
    kind = _KINDS.get(str(declared).lower(), "step")
    return "indexing" if kind == "step" and _INDEXING.search(str(name)) else kind


def plain_names(row: Row) -> Row:
    """Langfuse writes `traceId` in one export and `trace_id` in another."""
    return {str(key).replace("_", "").replace(" ", "").lower(): v for key, v in row.items()}


def _is_otlp(fields: Row) -> bool:
    is_span = {"traceid", "spanid"} <= fields.keys() and not fields.keys().isdisjoint(
        ("attributes", "starttimeunixnano")
    )
    # The OpenTelemetry console and Phoenix's tables put the ids under `context`.
    return is_span or "context.traceid" in fields or "trace_id" in _object(fields.get("context"))


def _otlp(row: Row) -> Iterator[RawSpan]:
    fields, scores = plain_names(row), {}
    attributes = _attributes(row.get("attributes")) | _prefixed(row, "attributes.")
    for event in _objects(row.get("events")):
        told = _attributes(event.get("attributes"))
        if name := told.get("gen_ai.evaluation.name"):
            score = [told.get(f"gen_ai.evaluation.score.{part}") for part in ("value", "label")]
            scores[name] = score[0] if score[0] is not None else score[1]
        elif _RATING.search(name := str(event.get("name"))):
            scores |= {f"{name} {k}": v for k, v in told.items() if k.endswith(("score", "value"))}
        attributes = told | attributes
    attributes = _object(attributes.get("metadata")) | attributes

    def first(*names: str) -> Any:
        found = (attributes.get(name) or _numbered(attributes, f"{name}.") for name in names)
        return decoded(next(filter(None, found), None))

    declared = first(*_OTLP_KIND) or fields.get("spankind")
    kind = _kind(declared, row.get("name")) if declared or not first(*_OTLP_MESSAGES) else "model"
    if any(key.startswith("gen_ai.retrieval.") for key in attributes):
        kind = "retriever"
    # OpenInference gives a chain's span only the first of its messages.
    inputs = (*_OTLP_MESSAGES, *_OTLP_INPUT) if kind == "model" else (*_OTLP_INPUT, *_OTLP_MESSAGES)
    outputs = (
        (*_OTLP_REPLIES, *_OTLP_OUTPUT) if kind == "model" else (*_OTLP_OUTPUT, *_OTLP_REPLIES)
    )
    context = _object(row.get("context")) | _prefixed(row, "context.")
    yield RawSpan(
        fields.get("traceid") or context["trace_id"],
        not (fields.get("parentspanid") or fields.get("parentid")),
        int(fields.get("starttimeunixnano") or 0) / 1e9 or time_of(fields.get("starttime")),
        kind,
        session_of(attributes),
        ratings_of(attributes, scores),
        first(*inputs),
        first(*outputs),
    )


def _prefixed(row: Row, prefix: str) -> Row:
    return {key.removeprefix(prefix): v for key, v in row.items() if key.startswith(prefix)}


def _attributes(pairs: Any) -> Row:
    if isinstance(pairs := decoded(pairs), dict):
        return pairs
    return {pair["key"]: _any_value(pair.get("value")) for pair in pairs or ()}


def _any_value(value: Row | None) -> Any:
    for kind, inner in (value or {}).items():
        if kind.startswith("array"):
            return [_any_value(item) for item in inner.get("values", ())]
        return _attributes(inner.get("values")) if kind.startswith("kvlist") else inner
    return None


def _numbered(attributes: Row, prefix: str) -> list[Row]:
    """From `PREFIX.0.message.role` and its like, a list of objects with fields such as `role`."""
    items: dict[int, Row] = defaultdict(dict)
    for key, value in attributes.items():
        if key.startswith(prefix) and (path := key[len(prefix) :].split("."))[0].isdecimal():
            items[int(path[0])].setdefault(path[-1], value)
    return [items[number] for number in sorted(items)]


def _is_mlflow(fields: Row) -> bool:
    return "trace_id" in _object(fields.get("info")) or (
        not fields.keys().isdisjoint(("traceid", "requestid"))
        and not fields.keys().isdisjoint(("trace", "tracemetadata", "requesttime", "timestampms"))
    )


def _mlflow(row: Row) -> Iterator[RawSpan]:
    """A `Trace` as JSON, or a row of the table that `search_traces` returns."""
    whole = _object(row.get("trace")) or row
    info = row | _object(whole.get("info"))
    trace = info.get("trace_id") or info["request_id"]
    scores = {
        assessment.get("assessment_name"): _object(assessment.get("feedback")).get("value")
        for assessment in _objects(info.get("assessments"))
        if assessment.get("valid") is not False
    }
    metadata = _object(info.get("tags")) | _object(info.get("trace_metadata"))
    spans = _objects(_object(whole.get("data")).get("spans") or row.get("spans"))
    yield RawSpan(
        trace,
        not spans,
        time_of(info.get("request_time")),
        "other" if spans else "step",
        session_of(metadata),
        ratings_of(metadata, scores),
        info.get("request") or info.get("request_preview"),
        info.get("response") or info.get("response_preview"),
    )
    for span in spans:
        yield from (each._replace(trace=trace) for each in _otlp(span))


def _is_langfuse(fields: Row) -> bool:
    is_observation = str(fields.get("type")).lower() in _LANGFUSE_TYPES and "input" in fields
    is_score = {"name", "value"} <= fields.keys()
    is_trace = {"id", "timestamp", "input"} <= fields.keys() and not fields.keys().isdisjoint(
        ("sessionid", "userid", "observations", "projectid", "scores")
    )
    has_trace = "traceid" in fields or "kind" in _object(fields.get("subject"))
    return is_trace or (has_trace and (is_observation or is_score))


def _langfuse(row: Row) -> Iterator[RawSpan]:
    fields = plain_names(row)
    if "input" not in fields and "value" in fields:
        subject = plain_names(_object(fields.get("subject")))
        trace = subject.get("id") if subject.get("kind") == "trace" else subject.get("traceid")
        if trace := trace or fields.get("traceid"):
            yield RawSpan(trace, ratings=ratings_of({}, _scores([row])))
        return
    trace, metadata = fields.get("traceid") or fields.get("id", ""), _object(fields.get("metadata"))
    is_root = not fields.get("parentobservationid") or fields.get("isrootobservation") is True
    kind = _kind(fields.get("type"), fields.get("name"))
    is_search = "type" in fields and _SEARCH.search(str(fields.get("name")))
    if kind == "step" and is_search and (not is_root or _objects(fields.get("output"))):
        kind = "retriever"
    yield RawSpan(
        trace,
        is_root,
        time_of(fields.get("starttime") or fields.get("timestamp")),
        kind,
        fields.get("sessionid") or session_of(metadata),
        ratings_of(metadata | row, _scores(decoded(fields.get("scores")))),
        fields.get("input"),
        fields.get("output"),
    )
    for child in _objects(fields.get("observations")):
        yield from (span._replace(trace=trace, is_root=False) for span in _langfuse(child))


def _scores(scores: Any) -> Row:
    """Before version 3, a categorical score has a word, and a number that means nothing."""
    if isinstance(scores, dict):
        return scores
    values = {}
    for score in map(plain_names, _objects(scores)):
        word = score.get("stringvalue") if score.get("datatype") == "CATEGORICAL" else None
        values[str(score.get("name"))] = word or score.get("value")
    return values


def _is_langsmith(fields: Row) -> bool:
    has_inputs = "inputs" in fields or "inputspreview" in fields
    is_run = not fields.keys().isdisjoint(("runtype", "dottedorder", "parentrunids", "starttime"))
    return (has_inputs and is_run) or "rootrun" in fields


def _langsmith(row: Row) -> Iterator[RawSpan]:
    """A run, or a trace with its root run."""
    run = _object(row.get("root_run")) or row
    parents = [run["parent_run_id"]] if run.get("parent_run_id") else []
    parents = decoded(run.get("parent_run_ids")) or parents
    trace = run.get("trace_id") or next(iter(parents), run.get("id")) or ""
    metadata = _object(_object(run.get("extra")).get("metadata")) | _object(run.get("metadata"))
    stats = _object(run.get("feedback_stats"))
    yield RawSpan(
        trace,
        not parents and str(run.get("is_root")).lower() != "false",
        time_of(run.get("start_time")),
        _kind(run.get("run_type"), run.get("name")),
        # The run's own `session_id` is its project, and no conversation.
        run.get("thread_id") or session_of(metadata),
        ratings_of(metadata, {name: _object(each).get("avg") for name, each in stats.items()}),
        run.get("inputs") or run.get("inputs_preview"),
        run.get("outputs") or run.get("outputs_preview"),
    )
    for child in _objects(run.get("child_runs")):
        yield from (span._replace(trace=trace, is_root=False) for span in _langsmith(child))


EXPORTS = (
    Export("mlflow", _is_mlflow, _mlflow),
    Export("otlp", _is_otlp, _otlp),
    Export("langsmith", _is_langsmith, _langsmith),
    Export("langfuse", _is_langfuse, _langfuse),
)


def _object(value: Any) -> Row:
    return value if isinstance(value := decoded(value), dict) else {}


def _objects(value: Any) -> list[Row]:
    items = value if isinstance(value := decoded(value), list) else []
    return [item for item in items if isinstance(item, dict)]


def session_of(fields: Row) -> str:
    return next((str(fields[name]) for name in _SESSION if fields.get(name)), "")


def time_of(value: Any) -> float:
    """Seconds since 1970; 0 where it is no time."""
    if re.fullmatch(r"\d{10}(\d{3})?(\.\d+)?", str(value)):
        return float(value) / (1000 if float(value) > 1e11 else 1)
    try:
        time = datetime.fromisoformat(str(value))
    except ValueError:
        return 0
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def ratings_of(fields: Row, scores: Mapping[Any, Any]) -> dict[str, float]:
    """The scores, and the fields that are named like a rating, where higher is better."""
    given = {name: value for name, value in fields.items() if _is_rating(name)} | dict(scores)
    numbers = {str(name): _number(value) for name, value in given.items()}
    return {n: v for n, v in numbers.items() if math.isfinite(v) and not _LOW_IS_GOOD.search(n)}


@lru_cache(4096)
def _is_rating(name: str) -> bool:
    return _RATING.search(name) is not None


def _number(value: Any) -> float:
    if isinstance(value := decoded(value), list):
        return min(map(_number, value), default=math.nan)
    if isinstance(value, dict):
        return _number(value.get("score", value.get("value", value.get("rating"))))
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return _WORDS.get(re.sub(r"[\s_-]", "", str(value).lower()), math.nan)
