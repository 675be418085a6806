"""Keys of the adapters."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from ragci.config.settings.base import Component, Count, Seconds, Section, Share, Text, about

IndexParameters = Annotated[dict[str, Any], about("Parameters that need a new index.")]
QueryParameters = Annotated[dict[str, Any], about("Parameters that don't need a new index.")]
ReplyLimit = Annotated[Count, about("A longer reply fails its question.")]


class BuiltinIndex(Section, frozen=True):
    chunk_size: Annotated[Count | None, about("Characters a chunk; `null` keeps documents whole.")]
    overlap: Annotated[Annotated[int, Meta(ge=0)], about("Characters that neighbours share.")]
    language: Annotated[Text, about("ISO 639-1 code, for stemming and stop words.")]
    k1: Annotated[Annotated[float, Meta(ge=0)], about("BM25's term-frequency saturation.")]
    b: Annotated[Share, about("BM25's length normalisation.")]


class BuiltinQuery(Section, frozen=True):
    top_k: Annotated[Count, about("Chunks to return.")]
    answer: Annotated[
        Literal["extractive", "model"],
        about("`extractive` is the best sentence; `model` asks `llm`."),
    ]
    history_turns: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        about("Earlier questions of a conversation to search with, the latest first."),
    ] = None


class BuiltinAdapter(Component, frozen=True, tag="ragci.adapters.builtin.Builtin"):
    index: BuiltinIndex
    query: BuiltinQuery


class PythonAdapter(Component, frozen=True, tag="ragci.adapters.python.from_file"):
    file: Annotated[Text, about("The Python file that holds your adapter.")]
    name: Annotated[Text | None, about("Its class or function, where the file has several.")]
    index: IndexParameters
    query: QueryParameters


class ReplayQuery(Section, frozen=True):
    top_k: Annotated[Count | None, about("Keep only this many chunks a question.")]


class ReplayAdapter(Component, frozen=True, tag="ragci.adapters.replay.Replay"):
    path: Annotated[Text | None, about("JSONL of `{id, chunks, answer}`, or a TREC run.")]
    index: IndexParameters
    query: ReplayQuery


class HttpAdapter(Component, frozen=True, tag="ragci.adapters.http.Http"):
    url: Annotated[Text | None, about("The service's address. It may hold placeholders.")]
    method: Annotated[Text, about("`POST`, `PUT` or `GET`.")]
    request: Annotated[
        dict[str, Any] | None,
        about("The JSON body, or a GET's query, with `$question`, `$id` and `$PARAMETER` in it."),
    ]
    headers: Annotated[
        dict[str, str | int], about("Headers, such as `Authorization: Bearer ${oc.env:TOKEN}`.")
    ]
    chunks: Annotated[Text | None, about("JMESPath to the chunks; `null` if there are none.")]
    answer: Annotated[Text | None, about("JMESPath to the answer.")]
    cost_usd: Annotated[Text | None, about("JMESPath to the cost of the call.")]
    timeout: Annotated[Seconds | None, about("Seconds before a request is dropped.")]
    max_reply_bytes: ReplyLimit
    index: IndexParameters
    query: QueryParameters
    declined: Annotated[
        Text | None, about("JMESPath to true or false: whether the service declined to answer.")
    ] = None


class CommandAdapter(Component, frozen=True, tag="ragci.adapters.command.Command"):
    command: Annotated[
        Text | list[str | int | float] | None,
        about("The program and its arguments, as a list or one line. No shell reads it."),
    ]
    timeout: Annotated[Seconds | None, about("Seconds before a silent program is stopped.")]
    max_reply_bytes: ReplyLimit
    index: IndexParameters
    query: QueryParameters
    startup_timeout: Annotated[
        Seconds | None, about("Seconds more for a program to start. `null` allows 30.")
    ] = None
