"""A merge gate for RAG pipelines. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ragci.api import (
        AcceptResult,
        CustomMetric,
        Evaluation,
        GateResult,
        Plan,
        Project,
        RunResult,
        compare,
        evaluate,
    )
    from ragci.contract import (
        Answer,
        Chunk,
        Document,
        ParamSpec,
        RetrievalTrace,
        Step,
        TokenUsage,
        adapter,
    )
    from ragci.errors import AdapterError, InputError, RagciError, UntrustworthyError
    from ragci.gate.finding import Finding
    from ragci.model.case import Case
    from ragci.model.run import Estimate
    from ragci.model.trace import Trace
    from ragci.stats.rule import Comparison

__version__ = "0.3.0"
__all__ = [
    "AcceptResult",
    "AdapterError",
    "Answer",
    "Case",
    "Chunk",
    "Comparison",
    "CustomMetric",
    "Document",
    "Estimate",
    "Evaluation",
    "Finding",
    "GateResult",
    "InputError",
    "ParamSpec",
    "Plan",
    "Project",
    "RagciError",
    "RetrievalTrace",
    "RunResult",
    "Step",
    "TokenUsage",
    "Trace",
    "UntrustworthyError",
    "adapter",
    "compare",
    "evaluate",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, the lightest first, so that `ragci --help` imports nothing heavy.
    if name not in __all__:
        raise AttributeError(f"module 'ragci' has no attribute {name!r}")
    homes = (
        import_module(f"ragci.{home}") for home in ("contract", "errors", "api", "gate.finding")
    )
    return next(getattr(home, name) for home in homes if hasattr(home, name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
