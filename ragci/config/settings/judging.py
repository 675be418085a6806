"""Keys for models, judges and their calibration."""

from typing import Annotated, Any

from msgspec import Meta

from ragci.config.settings.base import Component, Count, Seconds, Section, Share, Text, about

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
    deadline: Annotated[
        Seconds,
        about("Seconds in which a call may be retried, and the longest `Retry-After` to wait for."),
    ]
    offline: Annotated[bool, about("Make no call: replay from the call log.")]


class AnthropicModel(ModelSettings, frozen=True, tag="ragci.llm.anthropic.Anthropic"):
    pass


class OpenAIModel(ModelSettings, frozen=True, tag="ragci.llm.openai.OpenAI"):
    pass


class CloudModel(ModelSettings, frozen=True):
    sdk_login: Annotated[bool, about("Pass no key, so that the SDK finds its own credentials.")]


class BedrockModel(CloudModel, frozen=True, tag="ragci.llm.anthropic.Bedrock"):
    region: Annotated[Text | None, about("The AWS region.")]


class VertexModel(CloudModel, frozen=True, tag="ragci.llm.anthropic.Vertex"):
    region: Annotated[Text, about("The Google Cloud location.")]
    project: Annotated[Text | None, about("The Google Cloud project's id.")]


class AzureModel(CloudModel, frozen=True, tag="ragci.llm.openai.Azure"):
    api_version: Annotated[Text, about("The version of Azure's API.")]


class JudgeSettings(Component, frozen=True):
    prompt: Annotated[Text, about("A Jinja template of the request.")]
    scale: Annotated[dict[Any, Text | None], about("Each level with what it means.")]
    examples: Annotated[list[dict[str, Any]], about("Worked examples, each with its reply.")]
    model: Annotated[Text | None, about("This judge's model, in place of `llm.model`.")]


class RubricJudge(JudgeSettings, frozen=True, tag="ragci.judges.rubric.Rubric"):
    criteria: Annotated[
        dict[str, Text | None], about("Several things to score in one call, each a metric.")
    ]


class FaithfulnessJudge(JudgeSettings, frozen=True, tag="ragci.judges.faithfulness.Faithfulness"):
    pass


class PairwiseJudge(JudgeSettings, frozen=True, tag="ragci.judges.pairwise.Pairwise"):
    pass


class CalibrateSettings(Section, frozen=True):
    labels: Annotated[
        Text | None,
        about("JSONL, CSV or xlsx of labelled answers, in place of the starter set and `label`'s."),
    ]
    metric: Annotated[Text | None, about("One of a judge's metrics, or an answer metric.")]
    tolerance: Annotated[Share, about("How far apart, on 0–1, two scores still count as alike.")]
    repeats: Annotated[
        Annotated[int, Meta(ge=1, le=100)], about("Real calls on each answer that is probed.")
    ]
    probes: Annotated[
        Annotated[int, Meta(ge=0)], about("Answers that are repeated, and asked in another order.")
    ]
    min_consistency: Annotated[Share, about("The share of those that must keep their score.")]
    min_kappa: Annotated[Share, about("The weighted kappa with people that a judge must reach.")]
    sample: Annotated[Count, about("How many labels `judge label` collects.")]
    verdicts: Annotated[Text, about("The folder of verdicts, one file a version of a judge.")]


class CompareSettings(Section, frozen=True):
    a: Annotated[Text | None, about("The run whose win rate is given; `null` is the latest.")]
    b: Annotated[Text | None, about("The run to compare it with; `null` is the baseline.")]
    gate: Annotated[bool, about("Exit 1 when A loses to B by the gate's rule.")]


class LogSettings(Section, frozen=True):
    path: Annotated[Text, about("The call log, which is also the cache.")]
    call: Annotated[
        Annotated[int, Meta(ge=1, le=2**62)] | None, about("Show the call with this id in full.")
    ]
    judge: Annotated[Text | None, about("Only this judge's calls.")]
    version: Annotated[Text | None, about("Only calls of this version of a judge.")]
    model: Annotated[Text | None, about("Only calls to this model.")]
    run: Annotated[Text | None, about("Only calls that the run with this id made or reused.")]
    question: Annotated[Text | None, about("Only calls about the question with this id.")]
    failed: Annotated[bool, about("Only calls that gave no verdict.")]
    inconsistent: Annotated[bool, about("Only calls whose prompt got different scores.")]
    limit: Annotated[Annotated[Count, Meta(le=1_000_000)], about("How many calls to list.")]
    export: Annotated[Text | None, about("Write all the matching calls to this JSONL file.")]
    otlp: Annotated[Text | None, about("Send them to this OTLP/HTTP traces URL.")]
