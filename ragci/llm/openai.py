"""OpenAI's Chat Completions API through its SDK: at OpenAI, on Azure, or on a compatible server."""

import os
import re
from typing import Any

import msgspec

from ragci.config.targets import AzureModel
from ragci.llm.calls import Prompt
from ragci.llm.provider import CallFailed, Reply, SdkProvider, problem_of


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

    def _connect(self, key: str | None, **arguments: Any) -> Any:
        return self._sdk.OpenAI(api_key=key, **arguments).chat.completions

    def send(self, prompt: Prompt) -> Reply:
        field = self._limit_field
        try:
            return self._complete(prompt, field)
        except CallFailed as failure:
            is_about_the_limit = re.search("max_(completion_)?tokens", failure.reason)
            if field != "max_tokens" or failure.transient or not is_about_the_limit:
                raise
        # A proxy may serve one of OpenAI's own models under any name.
        reply = self._complete(prompt, "max_completion_tokens")
        self._limit_field = "max_completion_tokens"
        return reply

    def _complete(self, prompt: Prompt, limit_field: str) -> Reply:
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        schema = {"name": "reply", "strict": True, "schema": prompt.schema}
        return self._create(
            messages=[*system, *map(msgspec.structs.asdict, prompt.messages)],
            response_format={"type": "json_schema", "json_schema": schema},
            extra_body=self.settings.options,
            **{limit_field: self.settings.max_tokens},
        )

    def _reply(self, body: Any) -> Reply:
        choice = body["choices"][0] if body["choices"] else {"message": {}}
        refusal = choice["message"].get("refusal")
        ending = "refusal" if refusal else choice.get("finish_reason") or "stop"
        usage = body.get("usage") or {}
        prompt, output = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if (output or 0) > self.settings.max_tokens:
            # The server ignores `max_completion_tokens`.
            self._limit_field = "max_tokens"
        # Gemini counts its thinking only in the total, and bills it as output.
        beyond_prompt = 0 if prompt is None else (usage.get("total_tokens") or 0) - prompt
        thinks_apart = beyond_prompt > (output or 0)
        cache = usage.get("prompt_tokens_details") or {}
        return Reply(
            text=refusal or choice["message"].get("content") or "",
            input_tokens=prompt,
            output_tokens=beyond_prompt if thinks_apart else output,
            problem=problem_of(ending),
            cache_read_tokens=cache.get("cached_tokens") or 0,
            cache_write_tokens=cache.get("cache_write_tokens") or 0,
            thinks_apart=thinks_apart,
        )


class Azure(OpenAI):
    name, url_env, default_url = "azure.ai.openai", "AZURE_OPENAI_ENDPOINT", None
    settings: AzureModel
    settings_type, required = AzureModel, ("base_url",)

    def _connect(self, key: str | None, **arguments: Any) -> Any:
        # The portal shows the resource's address both with and without a path.
        resource = arguments.pop("base_url").partition("/openai/")[0].removesuffix("/openai")
        arguments |= {"azure_endpoint": resource, "api_version": self.settings.api_version}
        return self._sdk.AzureOpenAI(api_key=key, **arguments).chat.completions
