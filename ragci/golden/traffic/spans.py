"""Reads a row of any vendor's export as spans. The vendors differ mostly in their names."""

import math
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec

from ragci.golden.traffic.payloads import decoded, first_of
from ragci.io.rows import Row

EXPORTS = {
    "mlflow": ("info.traceid", "traceid|requestid trace|tracemetadata|requesttime|timestampms"),
    "otlp": ("context.traceid", "traceid spanid attributes|starttimeunixnano"),
    "langsmith": ("rootrun", "inputs|inputspreview runtype|dottedorder|parentrunids|starttime"),
    "langfuse": (
        "id timestamp input sessionid|userid|observations|projectid|scores",
        "traceid input observationtype",
        "traceid|subject.kind name value",
    ),
}
"""The signs of each export. A row shows one if it has all of its fields; `a|b` is either."""
ROWS_AT = (
    "resourceSpans.item.scopeSpans.item.spans.item",
    "resource_spans.item.scope_spans.item.spans.item",
    "batches.item.scopeSpans.item.spans.item",
    *(f"{name}.item" for name in ("data", "items", "runs", "traces", "observations", "spans")),
)
_KINDS = {
    **dict.fromkeys(("span", "chain", "agent"), "step"),
    **dict.fromkeys(("retriever", "retrieval"), "retriever"),
    **dict.fromkeys(("llm", "generation", "chat", "chat_model"), "model"),
    **dict.fromkeys(("text_completion", "generate_content"), "model"),
    **dict.fromkeys(("tool", "execute_tool", "embedding", "embeddings", "reranker"), "other"),
    **dict.fromkeys(("guardrail", "evaluator", "prompt", "parser", "event"), "other"),
}
_INDEXING = re.compile(r"(?i)splitter|node.?parser|parse_nodes|ingest|from_documents")
_SEARCH = re.compile(r"(?i)retriev|search")

# A span's own fields are spelt as `_plain_names` does, and its attributes as they are.
_KIND = (
    *("runtype", "openinference.span.kind", "gen_ai.operation.name", "langfuse.observation.type"),
    *("mlflow.spanType", "spankind", "type"),
)
_WRAPPERS = ("rootrun", "trace", "info", "data", "context")
_TRACE = ("traceid", "context.traceid", "requestid")
_START = ("starttime", "timestamp", "requesttime")
_PARENT = ("parentspanid", "parentid", "parentobservationid", "parentrunid")
_SESSION = (
    *("session.id", "gen_ai.conversation.id", "mlflow.trace.session"),
    *("session_id", "thread_id", "conversation_id"),
)
_MESSAGES = ("llm.input_messages", "gen_ai.input.messages", "gen_ai.prompt")
_REPLIES = ("llm.output_messages", "gen_ai.output.messages", "gen_ai.completion")
_INPUT = (
    *("gen_ai.retrieval.query.text", "input.value", "langfuse.observation.input"),
    *("mlflow.spanInputs", "input", "inputs", "inputspreview", "request", "requestpreview"),
)
_OUTPUT = (
    *("retrieval.documents", "gen_ai.retrieval.documents", "output.value"),
    *("langfuse.observation.output", "mlflow.spanOutputs"),
    *("output", "outputs", "outputspreview", "response", "responsepreview"),
)
# OpenInference gives a chain's span only the first of its messages.
_INPUTS = {"model": _MESSAGES + _INPUT, "step": _INPUT + _MESSAGES, "retriever": _INPUT + _MESSAGES}
_OUTPUTS = {"model": _REPLIES + _OUTPUT, "step": _OUTPUT + _REPLIES, "retriever": _OUTPUT}

# These two are asked of the same few names again and again.
_numbered = lru_cache(4096)(re.compile(r"(.+?)\.(\d+)\b.*?([^.]*)").fullmatch)
_is_rating = lru_cache(4096)(
    re.compile(r"(?i)feedback|(?<![a-z])rating|thumb|helpful|user.?score").search
)
_LOW_IS_GOOD = re.compile(r"(?i)halluc|toxic|harm|error|latency|cost|token|count")
_VERDICTS = {
    **dict.fromkeys(("down", "thumbsdown", "negative", "bad", "dislike", "unhelpful", "👎"), 0.0),
    **dict.fromkeys(("false", "no", "fail", "incorrect", "nothelpful"), 0.0),
    **dict.fromkeys(("up", "thumbsup", "positive", "good", "like", "helpful", "👍"), 1.0),
    **dict.fromkeys(("true", "yes", "pass", "correct"), 1.0),
}


class Span(msgspec.Struct, array_like=True):
    trace: str
    is_root: bool = False
    start: float = 0
    kind: str = "other"
    """`step`, `retriever`, `model`, `indexing` or `other`."""
    session: str = ""
    ratings: dict[str, float] = {}
    input: Any = None
    output: Any = None
    times: int = 1
    """A log may have counted its repeats already."""
    where: str = ""
    number: int = 0
    """Its row's place among all that were read."""


def export_of(row: Row) -> str | None:
    fields = _plain_names(row)
    names = set(fields)
    for outer in ("context", "info", "subject"):
        names.update(f"{outer}.{inner}" for inner in _plain_names(fields.get(outer)))
    if str(fields.get("type")).lower() in _KINDS:
        names.add("observationtype")
    # Langfuse's data sets name the traces that they were made from.
    if "expectedoutput" in names:
        return None

    def shows(sign: str) -> bool:
        return all(names.intersection(either.split("|")) for either in sign.split())

    return next((export for export, signs in EXPORTS.items() if any(map(shows, signs))), None)


def spans_of(row: Row, export: str) -> Iterator[Span]:
    """The row's own span, and those that stand inside it."""
    fields = _plain_names(row)
    if export == "langfuse" and "input" not in fields and "value" in fields:
        # A score is a row of its own.
        subject = _plain_names(fields.get("subject"))
        trace = subject.get("id" if subject.get("kind") == "trace" else "traceid")
        if trace := trace or fields.get("traceid"):
            yield Span(str(trace), ratings=ratings_of({}, _scores({"scores": [row]})))
        return
    for wrapper in _WRAPPERS:
        if wrapper in fields:
            fields |= _plain_names(fields[wrapper])
    attributes = _attributes_of(row, fields)
    fields = attributes | fields
    tags = _metadata(fields) | attributes
    span = _placed(fields)
    # LangSmith's own `session_id` is its project, and no conversation.
    session = fields.get("sessionid" if export == "langfuse" else "threadid")
    span.session = str(session or session_of(tags))
    span.ratings = ratings_of(tags | row if export == "langfuse" else tags, _scores(fields))
    # An MLflow trace is no span. It has a preview of what its root span has in full.
    own_spans = _objects(fields.get("spans"))
    if own_spans:
        span.is_root = False
    else:
        span.kind = _kind(fields, span.is_root, export)
        span.input = first_of(fields, _INPUTS.get(span.kind, ()))
        span.output = first_of(fields, _OUTPUTS.get(span.kind, ()))
    yield span
    for child in own_spans or _objects(first_of(fields, ("observations", "childruns"))):
        for inner in spans_of(child, export):
            inner.trace = span.trace
            inner.is_root &= bool(own_spans)
            yield inner


def _placed(fields: Row) -> Span:
    """A span with its trace, its place in it, and its time."""
    # LangSmith lists all that are above a run, its root first.
    ancestors = decoded(fields.get("parentrunids"))
    parent = ancestors[0] if ancestors else first_of(fields, _PARENT)
    trace = first_of(fields, _TRACE) or parent or fields.get("id") or ""
    is_root = not parent and str(fields.get("isroot")).lower() != "false"
    start = int(fields.get("starttimeunixnano") or 0) / 1e9 or time_of(first_of(fields, _START))
    return Span(str(trace), is_root or fields.get("isrootobservation") is True, start)


def _kind(fields: Row, is_root: bool, export: str) -> str:
    declared, name = decoded(first_of(fields, _KIND)), str(fields.get("name"))
    if first_of(fields, ("gen_ai.retrieval.query.text", "gen_ai.retrieval.documents")):
        return "retriever"
    if not declared and first_of(fields, _MESSAGES):
        return "model"
    if (kind := _KINDS.get(str(declared).lower(), "step")) != "step":
        return kind
    if _INDEXING.search(name):
        return "indexing"
    # Langfuse's spans have no kind unless their author gave them one.
    if export == "langfuse" and declared and _SEARCH.search(name):
        has_results = bool(_objects(fields.get("output")))
        return "retriever" if has_results or not is_root else "step"
    return "step"


def _metadata(fields: Row) -> Row:
    of_langsmith = _object(fields.get("extra")).get("metadata")
    of_the_rest = first_of(fields, ("metadata", "tracemetadata"))
    return _object(fields.get("tags")) | _object(of_langsmith) | _object(of_the_rest)


def _attributes_of(row: Row, fields: Row) -> Row:
    """With those of its events. From `NAME.0.message.role` and its like, `NAME` is a list."""
    # Phoenix's tables have a column for each.
    attributes = _attributes(fields.get("attributes")) or {
        key.removeprefix("attributes."): row[key] for key in row if key.startswith("attributes.")
    }
    for event in _objects(fields.get("events")):
        attributes = _attributes(event.get("attributes")) | attributes
    lists: dict[str, dict[int, Row]] = {}
    for found in filter(None, map(_numbered, attributes)):
        name, number, field = found.groups()
        item = lists.setdefault(name, {}).setdefault(int(number), {})
        item.setdefault(field, attributes[found.string])
    return {name: [items[n] for n in sorted(items)] for name, items in lists.items()} | attributes


def _attributes(pairs: Any) -> Row:
    if isinstance(pairs := decoded(pairs), dict):
        return pairs
    return {pair["key"]: _any_value(pair.get("value")) for pair in pairs or ()}


def _any_value(value: Row | None) -> Any:
    for kind, inner in (value or {}).items():
        if not isinstance(inner, dict):
            return inner
        values = inner.get("values", ())
        return list(map(_any_value, values)) if kind.startswith("array") else _attributes(values)
    return None


def _scores(fields: Row) -> Iterator[tuple[Any, Any]]:
    """Each name and value, from wherever OpenTelemetry, MLflow, Langfuse or LangSmith puts them."""
    for event in _objects(fields.get("events")):
        told = _attributes(event.get("attributes"))
        if name := told.get("gen_ai.evaluation.name"):
            label = told.get("gen_ai.evaluation.score.label")
            yield name, told.get("gen_ai.evaluation.score.value", label)
        elif _is_rating(name := str(event.get("name"))):
            yield from ((f"{name} {k}", told[k]) for k in told if k.endswith(("score", "value")))
    for assessment in _objects(fields.get("assessments")):
        if assessment.get("valid") is not False:
            yield assessment.get("assessment_name"), assessment.get("feedback")
    for score in map(_plain_names, _objects(fields.get("scores"))):
        # Before version 3, a categorical score has a word, and a number that means nothing.
        word = score.get("stringvalue") if score.get("datatype") == "CATEGORICAL" else None
        yield score.get("name"), word or score.get("value")
    yield from _object(first_of(fields, ("feedbackstats", "scores"))).items()


def _plain_names(row: Any) -> Row:
    """Langfuse writes `traceId` in one export and `trace_id` in another."""
    return {_plain(key): value for key, value in _object(row).items()}


@lru_cache(4096)
def _plain(name: str) -> str:
    return name.replace("_", "").replace(" ", "").lower()


def _object(value: Any) -> Row:
    value = value and decoded(value)
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[Row]:
    value = value and decoded(value)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def session_of(fields: Row) -> str:
    return str(first_of(fields, _SESSION) or "")


def time_of(value: Any) -> float:
    """Seconds since 1970; 0 where it is no time."""
    if re.fullmatch(r"\d{10}(\d{3})?(\.\d+)?", str(value)):
        return float(value) / (1000 if float(value) > 1e11 else 1)
    try:
        time = datetime.fromisoformat(str(value))
    except ValueError:
        return 0
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def ratings_of(fields: Row, scores: Iterable[tuple[Any, Any]] = ()) -> dict[str, float]:
    """The fields that are named like a rating, and the scores, where higher is better."""
    named = [(name, value) for name, value in fields.items() if _is_rating(name)]
    numbers = ((str(name), _number(value)) for name, value in [*named, *scores])
    return {n: v for n, v in numbers if math.isfinite(v) and not _LOW_IS_GOOD.search(n)}


def _number(value: Any) -> float:
    if isinstance(value := decoded(value), list):
        return min(map(_number, value), default=math.nan)
    if isinstance(value, dict):
        names = filter(value.__contains__, ("avg", "score", "value", "rating"))
        return _number(value.get(next(names, None)))
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return _VERDICTS.get(re.sub(r"[\s_-]", "", str(value).lower()), math.nan)
