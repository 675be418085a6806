"""Claude through Anthropic's SDK: at Anthropic, on Amazon Bedrock and on Google Vertex AI."""

from typing import Any

import msgspec

from ragci.config.targets import BedrockModel, VertexModel
from ragci.llm.calls import Prompt
from ragci.llm.provider import Reply, SdkProvider, problem_of


class Anthropic(SdkProvider):
    name = package = "anthropic"
    url_env = "ANTHROPIC_BASE_URL"
    default_url: str | None = "https://api.anthropic.com"
    reserved = ("model", "messages", "system", "max_tokens", "stream", "tools")

    def _connect(self, key: str | None, **arguments: Any) -> Any:
        return self._sdk.Anthropic(api_key=key, **arguments, open_telemetry=False).messages

    def send(self, prompt: Prompt) -> Reply:
        options = dict(self.settings.options)
        output = {"format": {"type": "json_schema", "schema": prompt.schema}}
        return self._create(
            max_tokens=self.settings.max_tokens,
            system=prompt.system or self._sdk.omit,
            messages=list(map(msgspec.structs.asdict, prompt.messages)),
            output_config=options.pop("output_config", {}) | output,
            extra_body=options,
        )

    def _reply(self, body: Any) -> Reply:
        text = "".join(block["text"] for block in body["content"] if block["type"] == "text")
        problem = problem_of(str(body.get("stop_reason")))
        if not (usage := body.get("usage")):
            return Reply(text, problem=problem)
        read = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        prompt = usage["input_tokens"] + read + written
        return Reply(text, prompt, usage["output_tokens"], problem, read, written)


class Bedrock(Anthropic):
    name, url_env, default_url = "aws.bedrock", "ANTHROPIC_BEDROCK_BASE_URL", None
    settings: BedrockModel
    settings_type, required = BedrockModel, ("region",)

    def _connect(self, key: str | None, **arguments: Any) -> Any:
        arguments |= {"api_key": key, "aws_region": self.settings.region}
        return self._sdk.AnthropicBedrock(**arguments, open_telemetry=False).messages


class Vertex(Anthropic):
    name, url_env, default_url = "gcp.vertex_ai", "ANTHROPIC_VERTEX_BASE_URL", None
    settings: VertexModel
    settings_type, required = VertexModel, ("region", "project")

    def _connect(self, key: str | None, **arguments: Any) -> Any:
        arguments |= {"region": self.settings.region, "project_id": self.settings.project}
        client = self._sdk.AnthropicVertex(access_token=key, **arguments, open_telemetry=False)
        return client.messages
