"""What ragci needs of a model service. Another one is a subclass and a file in `conf/llm/`."""

from abc import ABC, abstractmethod
from typing import Any

import msgspec

from ragci.config.targets import ModelSettings
from ragci.errors import InputError
from ragci.llm.calls import Prompt
from ragci.record import Record


class Reply(Record, frozen=True):
    text: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    problem: str | None = None
    """Why the text is unusable, such as a refusal or a cut-off."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """These two are parts of `input_tokens` that have prices of their own."""


class CallFailed(Exception):
    """One try got no reply. A failure that every call would meet is an InputError instead."""

    def __init__(
        self,
        reason: str,
        *,
        transient: bool = False,
        retry_after: float | None = None,
        maybe_billed: bool = False,
        unreachable: bool = False,
    ) -> None:
        super().__init__(reason)
        self.transient, self.retry_after = transient, retry_after
        self.maybe_billed, self.unreachable = maybe_billed, unreachable


class Provider(ABC):
    name: str
    """The name by which `genai-prices` and OpenTelemetry know the service."""
    settings_type: type[ModelSettings] = ModelSettings

    def __init__(self, **keys: Any) -> None:
        try:
            self.settings = msgspec.convert(keys, self.settings_type, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"llm: {error}.") from error

    @property
    def endpoint(self) -> str:
        return self.settings.base_url or self.name

    def prepare(self) -> None:  # noqa: B027 (optional)
        """Runs before the first try, and is not timed. Raise InputError if a key is missing."""

    @abstractmethod
    def send(self, prompt: Prompt) -> Reply:
        """Send one request, without retries, from any thread. Raise CallFailed if it fails."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Runs when the command ends."""
