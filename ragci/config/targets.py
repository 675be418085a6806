"""The keys of the packaged adapters, models, judges and reports, by their `_target_`."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from ragci.config.settings import Amount, Count, Natural, Seconds, Section, Share, Text


class Price(Section, frozen=True):
    input: Annotated[Amount | None, "US dollars a million tokens; `null` looks it up."]
    output: Annotated[Amount | None, "The same, for tokens of the reply."]


class ModelSettings(Section, frozen=True):
    model: Annotated[Text, "The model's name."]
    base_url: Annotated[Text | None, "Another server that speaks the same API."]
    api_key_env: Annotated[Text, "The name of the variable that holds the key."]
    max_cost: Annotated[
        Amount | None, "US dollars that one command's calls may cost at the very most."
    ]
    price: Price
    max_tokens: Annotated[Count, "The longest reply, thinking included."]
    options: Annotated[dict[str, Any], "More fields for each request's body."]
    timeout: Annotated[Seconds, "Seconds allowed for one try."]
    deadline: Annotated[
        Seconds,
        "Seconds in which a call may be retried, and the longest `Retry-After` to wait for.",
    ]
    offline: Annotated[bool, "Make no call: replay from the call log."]


class CloudModel(ModelSettings, frozen=True):
    sdk_login: Annotated[bool, "Pass no key, so that the SDK finds its own credentials."]


class BedrockModel(CloudModel, frozen=True):
    region: Annotated[Text | None, "The AWS region."]


class VertexModel(CloudModel, frozen=True):
    region: Annotated[Text, "The Google Cloud location."]
    project: Annotated[Text | None, "The Google Cloud project's id."]


class AzureModel(CloudModel, frozen=True):
    api_version: Annotated[Text, "The version of Azure's API."]


class JudgeSettings(Section, frozen=True):
    prompt: Annotated[Text, "A Jinja template of the request."]
    scale: Annotated[dict[Any, Text | None], "Each level with what it means."]
    examples: Annotated[list[dict[str, Any]], "Worked examples, each with its reply."] = []
    model: Annotated[Text | None, "This judge's model, in place of `llm.model`."] = None


class RubricJudge(JudgeSettings, frozen=True):
    criteria: Annotated[dict[str, Text | None], "Things to score in one call, each a metric."] = {}


class FileReport(Section, frozen=True):
    path: Annotated[Text, "The file to write."]


class MarkdownReport(FileReport, frozen=True):
    max_bytes: Annotated[int, Meta(ge=1000), "Tables are shortened until the report fits."]


class HtmlReport(FileReport, frozen=True):
    max_trace_bytes: Annotated[
        Natural, "Room for passages, chunks and answers, worse questions first. 0 leaves them out."
    ]


class CommentReport(Section, frozen=True):
    name: Annotated[
        str, Meta(pattern=r"^[\w .:/-]{1,100}$"), "Gates with different names keep a comment each."
    ]
    token_env: Annotated[Text, "The environment variable that holds the token."]


IndexParameters = Annotated[dict[str, Any], "Parameters that need a new index."]
QueryParameters = Annotated[dict[str, Any], "Parameters that don't need a new index."]
ReplyLimit = Annotated[Count, "A longer reply fails its question."]


class BuiltinIndex(Section, frozen=True):
    chunk_size: Annotated[Count | None, "Characters a chunk; `null` keeps documents whole."]
    overlap: Annotated[Natural, "Characters that neighbours share."]
    language: Annotated[Text, "ISO 639-1 code, for stemming and stop words."]
    k1: Annotated[Amount, "BM25's term-frequency saturation."]
    b: Annotated[Share, "BM25's length normalisation."]


class BuiltinQuery(Section, frozen=True):
    top_k: Annotated[Count, "Chunks to return."]
    answer: Annotated[
        Literal["extractive", "model"], "`extractive` is the best sentence; `model` asks `llm`."
    ]
    history_turns: Annotated[
        Natural | None, "Earlier questions of a conversation to search with, the latest first."
    ] = None


class BuiltinAdapter(Section, frozen=True):
    index: BuiltinIndex
    query: BuiltinQuery


class PythonAdapter(Section, frozen=True):
    file: Annotated[Text, "The Python file that holds your adapter."]
    name: Annotated[Text | None, "Its class or function, where the file has several."]
    index: IndexParameters
    query: QueryParameters


class ReplayQuery(Section, frozen=True):
    top_k: Annotated[Count | None, "Keep only this many chunks a question."]


class ReplayAdapter(Section, frozen=True):
    path: Annotated[Text | None, "JSONL of `{id, chunks, answer}`, or a TREC run."]
    index: IndexParameters
    query: ReplayQuery


class HttpAdapter(Section, frozen=True):
    url: Annotated[Text | None, "The service's address. It may hold placeholders."]
    method: Annotated[Text, "`POST`, `PUT` or `GET`."]
    request: Annotated[
        dict[str, Any] | None,
        "The JSON body, or a GET's query, with `$question`, `$id` and `$PARAMETER` in it.",
    ]
    headers: Annotated[
        dict[str, str | int], "Headers, such as `Authorization: Bearer ${oc.env:TOKEN}`."
    ]
    chunks: Annotated[Text | None, "JMESPath to the chunks; `null` if there are none."]
    answer: Annotated[Text | None, "JMESPath to the answer."]
    cost_usd: Annotated[Text | None, "JMESPath to the cost of the call."]
    timeout: Annotated[Seconds | None, "Seconds before a request is dropped."]
    max_reply_bytes: ReplyLimit
    index: IndexParameters
    query: QueryParameters
    declined: Annotated[
        Text | None, "JMESPath to true or false: whether the service declined to answer."
    ] = None


class CommandAdapter(Section, frozen=True):
    command: Annotated[
        Text | list[str | int | float] | None,
        "The program and its arguments, as a list or one line. No shell reads it.",
    ]
    timeout: Annotated[Seconds | None, "Seconds before a silent program is stopped."]
    max_reply_bytes: ReplyLimit
    index: IndexParameters
    query: QueryParameters
    startup_timeout: Annotated[
        Seconds | None, "Seconds more for a program to start. `null` allows 30."
    ] = None


TARGETS: dict[str, type[Section]] = {
    "ragci.adapters.builtin.Builtin": BuiltinAdapter,
    "ragci.adapters.command.Command": CommandAdapter,
    "ragci.adapters.http.Http": HttpAdapter,
    "ragci.adapters.python.from_file": PythonAdapter,
    "ragci.adapters.replay.Replay": ReplayAdapter,
    "ragci.hosts.github.Comment": CommentReport,
    "ragci.hosts.gitlab.Note": CommentReport,
    "ragci.judges.faithfulness.Faithfulness": JudgeSettings,
    "ragci.judges.pairwise.Pairwise": JudgeSettings,
    "ragci.judges.rubric.Rubric": RubricJudge,
    "ragci.llm.anthropic.Anthropic": ModelSettings,
    "ragci.llm.anthropic.Bedrock": BedrockModel,
    "ragci.llm.anthropic.Vertex": VertexModel,
    "ragci.llm.openai.Azure": AzureModel,
    "ragci.llm.openai.OpenAI": ModelSettings,
    "ragci.report.files.Html": HtmlReport,
    "ragci.report.files.JUnit": FileReport,
    "ragci.report.files.Json": FileReport,
    "ragci.report.files.Markdown": MarkdownReport,
    "ragci.report.files.Metrics": FileReport,
}
"""A node with one of these as its `_target_` is validated against those keys, in any group."""
