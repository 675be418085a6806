"""Keys of the adapters that run in this process."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from ragci.core.settings.base import Component, Count, Section, Share, Text, about

IndexParameters = Annotated[dict[str, Any], about("Parameters that need a new index.")]
QueryParameters = Annotated[dict[str, Any], about("Parameters that don't need a new index.")]


class BuiltinIndex(Section, frozen=True):
    chunk_size: Annotated[Count | None, about("Characters a chunk; `null` keeps documents whole.")]
    overlap: Annotated[Annotated[int, Meta(ge=0)], about("Characters that neighbours share.")]
    language: Annotated[Text, about("ISO 639-1 code, for stemming and stop words.")]
    k1: Annotated[Annotated[float, Meta(ge=0)], about("BM25's term-frequency saturation.")]
    b: Annotated[Share, about("BM25's length normalisation.")]


class BuiltinQuery(Section, frozen=True):
    top_k: Annotated[Count, about("Chunks to return.")]
    answer: Annotated[
        Literal["extractive", "model"], about("Answer with the best sentence, or through `llm`.")
    ]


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
