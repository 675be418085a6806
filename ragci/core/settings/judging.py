"""Keys for models, judges and their calibration."""

from typing import Annotated, Any

from msgspec import Meta

from ragci.core.settings.base import Component, Count, Seconds, Section, Text, about

Dollars = Annotated[float, Meta(ge=0)]


class Price(Section, frozen=True):
    input: Annotated[Dollars | None, about("US dollars a million tokens; `null` looks it up.")]
    output: Annotated[Dollars | None, about("The same, for tokens of the reply.")]


class ModelSettings(Component, frozen=True):
    model: Annotated[Text, about("The model's name.")]
    base_url: Annotated[Text | None, about("Another server that speaks the same API.")]
    api_key_env: Annotated[Text, about("The name of the variable that holds the key.")]
    max_cost: Annotated[
        Dollars | None, about("US dollars that one command's calls may cost at the very most.")
    ]
    price: Price
    max_tokens: Annotated[Count, about("The longest reply, thinking included.")]
    options: Annotated[dict[str, Any], about("More fields for each request's body.")]
    timeout: Annotated[Seconds, about("Seconds allowed for one try.")]
    deadline: Annotated[Seconds, about("Seconds after a call's start in which it may be retried.")]
    offline: Annotated[bool, about("Make no call: replay from the call log.")]


class AnthropicModel(ModelSettings, frozen=True, tag="ragci.llm.anthropic.Anthropic"):
    pass


class OpenAIModel(ModelSettings, frozen=True, tag="ragci.llm.openai.OpenAI"):
    pass


class CalibrateSettings(Section, frozen=True):
    pass


class CompareSettings(Section, frozen=True):
    pass


class LogSettings(Section, frozen=True):
    path: Annotated[Text, about("The call log, which is also the cache.")]
