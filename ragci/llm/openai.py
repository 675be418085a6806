"""OpenAI's Chat Completions API through its SDK: at OpenAI, on Azure, or on a compatible server."""

import os
import re
from typing import Any

import msgspec

from ragci.config.targets import AzureModel
from ragci.llm.calls import Prompt
from ragci.llm.provider import CallFailed, Reply
from ragci.llm.sdk import CUT_OFF, REFUSED, SdkProvider

_PROBLEMS = {
    # Compatible servers pass on their models' own words for a whole reply.
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete")),
    **dict.fromkeys(("length", "max_tokens", "model_length"), CUT_OFF),
    "content_filter": REFUSED,
    "empty": "the reply is empty",
}


class _ChatMessage(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _ChatMessage
    finish_reason: str | None = None


class _CacheUsage(msgspec.Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _ChatUsage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _CacheUsage | None = None

    @property
    def output_tokens(self) -> int | None:
        """Gemini counts its thinking only in the total, and bills it as output."""
        if self.total_tokens is None or self.prompt_tokens is None:
            return self.completion_tokens
        return max(self.completion_tokens or 0, self.total_tokens - self.prompt_tokens)


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _ChatUsage | None = None


class OpenAI(SdkProvider):
    name = package = "openai"
    url_env = "OPENAI_BASE_URL"
    default_url: str | None = "https://api.openai.com/v1"
    reserved = (
        *("model", "messages", "max_completion_tokens", "response_format"),
        *("n", "stream", "tools"),
    )

    def __init__(self, **keys: Any) -> None:
        super().__init__(**keys)
        self._is_compatible = self.default_url not in (None, self.endpoint)
        # Ollama reads only `max_tokens`, which OpenAI's own recent models refuse.
        is_openais = not self._is_compatible or re.match(r"gpt-[0-9]|o[0-9]", self.settings.model)
        self._limit_field = "max_completion_tokens" if is_openais else "max_tokens"

    def _key(self) -> str:
        is_unset = not os.environ.get(self.settings.api_key_env, "").strip()
        # A local server needs no key, but the SDK insists on one.
        return "none" if is_unset and self._is_compatible else super()._key()

    def _connect(self, sdk: Any, key: str | None, **arguments: Any) -> Any:
        return sdk.OpenAI(api_key=key, **arguments).chat.completions

    def send(self, prompt: Prompt) -> Reply:
        completion = self._complete(prompt, self._limit_field)
        usage = completion.usage or _ChatUsage()
        if (usage.completion_tokens or 0) > self.settings.max_tokens:
            self._limit_field = "max_tokens"
        text, problem = "", _PROBLEMS["empty"]
        for choice in completion.choices[:1]:
            stop = "content_filter" if choice.message.refusal else choice.finish_reason or "stop"
            text = choice.message.refusal or choice.message.content or ""
            problem = _PROBLEMS.get(stop.lower(), f"the reply ended with {stop}")
        cache = usage.prompt_tokens_details or _CacheUsage()
        cached = cache.cached_tokens or 0, cache.cache_write_tokens or 0
        return Reply(text, usage.prompt_tokens, usage.output_tokens, problem, *cached)

    def _complete(self, prompt: Prompt, limit_field: str) -> _Completion:
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        try:
            return self._create(
                _Completion,
                messages=[*system, *map(msgspec.structs.asdict, prompt.messages)],
                response_format={
                    "type": "json_schema",
                    "json_schema": {"name": "reply", "strict": True, "schema": prompt.schema},
                },
                extra_body=self.settings.options,
                **{limit_field: self.settings.max_tokens},
            )
        except CallFailed as failure:
            if limit_field != "max_tokens" or failure.transient or limit_field not in str(failure):
                raise
        # A proxy may serve one of OpenAI's own models under any name.
        completion = self._complete(prompt, "max_completion_tokens")
        self._limit_field = "max_completion_tokens"
        return completion


class Azure(OpenAI):
    name, url_env, default_url = "azure.ai.openai", "AZURE_OPENAI_ENDPOINT", None
    settings: AzureModel
    settings_type, required = AzureModel, ("base_url",)

    def _connect(self, sdk: Any, key: str | None, **arguments: Any) -> Any:
        # The portal shows the resource's address both with and without a path.
        resource = arguments.pop("base_url").partition("/openai/")[0].removesuffix("/openai")
        arguments |= {"azure_endpoint": resource, "api_version": self.settings.api_version}
        return sdk.AzureOpenAI(api_key=key, **arguments).chat.completions
