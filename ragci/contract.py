"""What an adapter imports."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Self, TypeVar

import msgspec

__all__ = [
    "Answer",
    "Chunk",
    "Document",
    "ParamSpec",
    "RetrievalTrace",
    "Step",
    "TokenUsage",
    "adapter",
]

_Class = TypeVar("_Class", bound=type)
_IDENTITY = attrgetter("doc_id", "char_start", "char_end", "text")


class _Value(msgspec.Struct, omit_defaults=True):
    """Has the two pydantic methods that adapters written for rag-ci call."""

    def model_copy(self, *, update: Mapping[str, Any] | None = None) -> Self:
        return msgspec.structs.replace(self, **(update or {}))

    def model_dump(self) -> dict[str, Any]:
        return {**msgspec.structs.asdict(self), **msgspec.to_builtins(self)}


class Document(_Value):
    """One document of the corpus."""

    doc_id: str
    text: str
    metadata: dict[str, Any] = {}


class Chunk(_Value, gc=False):
    """A piece of retrieved text. Offsets count code points, are half-open, and are optional."""

    text: str = ""
    doc_id: str | None = None
    char_start: int | None = None
    char_end: int | None = None
    score: float | None = None

    def identity(self) -> tuple[str | None, int | None, int | None, str]:
        """Equal for two retrievals of the same chunk, whatever their scores."""
        return _IDENTITY(self)


class Step(_Value):
    """One query to the index and what it returned, best first."""

    query: str
    chunks: list[Chunk] = []


class TokenUsage(_Value):
    input_tokens: int = 0
    output_tokens: int = 0


class RetrievalTrace(_Value):
    """All retrieval done for one question. ragci times the call itself and ignores `latency_ms`."""

    steps: list[Step] = []
    latency_ms: float = 0.0
    tokens: TokenUsage | None = None
    cost_usd: float | None = None

    @property
    def all_chunks(self) -> list[Chunk]:
        """The steps' chunks in order; a repeated chunk keeps its first rank."""
        if len(self.steps) == 1:
            chunks = self.steps[0].chunks
            if len(set(map(_IDENTITY, chunks))) == len(chunks):
                return list(chunks)
        first: dict[object, Chunk] = {}
        for step in self.steps:
            for chunk in step.chunks:
                first.setdefault(chunk.identity(), chunk)
        return list(first.values())


class Answer(_Value):
    """The pipeline's answer, and the chunks that it cites."""

    text: str
    cited_chunks: list[Chunk] = []
    latency_ms: float = 0.0
    tokens: TokenUsage | None = None
    cost_usd: float | None = None
    declined: bool | None = None
    """Whether the pipeline declined to answer. With None, ragci tells from the text."""


class ParamSpec(_Value):
    """A parameter and the values that `ragci sweep` tries. The first is the default."""

    name: str
    values: Sequence[Any]

    def __post_init__(self) -> None:
        self.values = list(self.values)
        if not self.values:
            raise ValueError(f"ParamSpec {self.name!r} needs at least one value")


class AdapterSpec(_Value):
    """What the `adapter` decorator declared."""

    index_time_params: list[ParamSpec] = []
    query_time_params: list[ParamSpec] = []
    primary_metric: str | None = None


def adapter(
    *,
    index_time_params: Iterable[ParamSpec] | None = None,
    query_time_params: Iterable[ParamSpec] | None = None,
    primary_metric: str | None = None,
) -> Callable[[_Class], _Class]:
    """Give an adapter class its default parameters, search space and primary metric."""
    spec = AdapterSpec(list(index_time_params or ()), list(query_time_params or ()), primary_metric)

    def declare(cls: _Class) -> _Class:
        cls.__ragci_spec__ = spec  # type: ignore[attr-defined]
        return cls

    return declare
