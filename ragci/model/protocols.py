"""The seams between layers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from ragci.contract import Document
from ragci.model.run import Metric, Score
from ragci.model.trace import Observation


class Corpus(Protocol):
    """Documents that can be read more than once, and are never all in memory."""

    def __iter__(self) -> Iterator[Document]: ...


class Scorer(Protocol):
    """Scores a question on which the pipeline didn't fail. Judges are called from many threads."""

    @property
    def metrics(self) -> Sequence[Metric]: ...

    def score(self, observation: Observation) -> Mapping[str, Score]:
        """Leave out a metric that doesn't apply to the question."""


class Console(Protocol):
    """Speaks to the user on stderr while a command runs."""

    def note(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        """Yields a function to call after each item."""
