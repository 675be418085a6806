"""Claude through Anthropic's SDK: at Anthropic, on Amazon Bedrock and on Google Vertex AI."""

from typing import Any

import msgspec

from ragci.config.targets import BedrockModel, VertexModel
from ragci.llm.calls import Prompt
from ragci.llm.provider import Reply
from ragci.llm.sdk import CUT_OFF, REFUSED, SdkProvider

_PROBLEMS = {
    "end_turn": None,
    "max_tokens": CUT_OFF,
    "refusal": REFUSED,
    "model_context_window_exceeded": "the reply was cut off at the model's context window",
}


class _Block(msgspec.Struct):
    type: str
    text: str = ""


class _MessageUsage(msgspec.Struct):
    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None


class _Message(msgspec.Struct):
    content: list[_Block]
    stop_reason: str | None = None
    usage: _MessageUsage | None = None


class Anthropic(SdkProvider):
    name = package = "anthropic"
    url_env = "ANTHROPIC_BASE_URL"
    default_url: str | None = "https://api.anthropic.com"
    reserved = ("model", "messages", "system", "max_tokens", "stream", "tools")

    def _connect(self, sdk: Any, key: str | None, **arguments: Any) -> Any:
        return sdk.Anthropic(api_key=key, **arguments, open_telemetry=False).messages

    def send(self, prompt: Prompt) -> Reply:
        options = dict(self.settings.options)
        output = {"format": {"type": "json_schema", "schema": prompt.schema}}
        message = self._create(
            _Message,
            max_tokens=self.settings.max_tokens,
            system=prompt.system or self._sdk.omit,
            messages=[msgspec.structs.asdict(message) for message in prompt.messages],
            output_config=options.pop("output_config", {}) | output,
            extra_body=options,
        )
        text = "".join(block.text for block in message.content if block.type == "text")
        stop = str(message.stop_reason)
        problem = _PROBLEMS.get(stop, f"the reply ended with {stop}")
        if (usage := message.usage) is None:
            return Reply(text, problem=problem)
        read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        tokens = usage.input_tokens + read + written, usage.output_tokens
        return Reply(text, *tokens, problem, read, written)


class Bedrock(Anthropic):
    name, url_env, default_url = "aws.bedrock", "ANTHROPIC_BEDROCK_BASE_URL", None
    settings: BedrockModel
    settings_type, required = BedrockModel, ("region",)

    def _connect(self, sdk: Any, key: str | None, **arguments: Any) -> Any:
        arguments |= {"api_key": key, "aws_region": self.settings.region}
        return sdk.AnthropicBedrock(**arguments, open_telemetry=False).messages


class Vertex(Anthropic):
    name, url_env, default_url = "gcp.vertex_ai", "ANTHROPIC_VERTEX_BASE_URL", None
    settings: VertexModel
    settings_type, required = VertexModel, ("region", "project")

    def _connect(self, sdk: Any, key: str | None, **arguments: Any) -> Any:
        arguments |= {"region": self.settings.region, "project_id": self.settings.project}
        return sdk.AnthropicVertex(access_token=key, **arguments, open_telemetry=False).messages
