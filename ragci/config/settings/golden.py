"""Keys for golden sets and corpora."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from ragci.config.settings.base import Count, Role, Section, Share, Text, about

SourceFormat: TypeAlias = Literal[
    "auto",
    "table",
    "ragas",
    "deepeval",
    "llamaindex",
    "squad",
    "hotpotqa",
    "beir",
    "trec",
    "chroma",
    "ragci",
    "otlp",
    "langfuse",
    "langsmith",
]


class Columns(Section, frozen=True):
    id: Annotated[Text | None, about("The source's column of ids: a name, a JMESPath or `none`.")]
    question: Annotated[Text | None, about("Its column of questions.")]
    answer: Annotated[Text | None, about("Its column of reference answers.")]
    quote: Annotated[Text | None, about("Its column of quoted passages.")]
    document: Annotated[Text | None, about("Its column of document names.")]
    group: Annotated[Text | None, about("Its column that joins questions from one passage.")]
    page: Annotated[Text | None, about("Its column of page numbers.")]
    history: Annotated[Text | None, about("Its column of earlier turns.")]
    inputs: Annotated[Text | None, about("Its column of inputs, such as a tenant.")]
    accepted_answers: Annotated[Text | None, about("Its column of other right answers.")]
    must_contain: Annotated[Text | None, about("Its column of strings that an answer must have.")]
    must_not_contain: Annotated[Text | None, about("Its column of strings that it must not.")]
    unanswerable: Annotated[Text | None, about("Its column that marks questions with no answer.")]


class Mix(Section, frozen=True):
    multi_hop: Annotated[Share, about("The share of `golden gen`'s tries that join two passages.")]
    unanswerable: Annotated[Share, about("The share that the corpus is not to answer.")]


class GoldenSettings(Section, frozen=True):
    path: Annotated[Text, about("The golden set."), Role.PIPELINE]
    source: Annotated[
        Text | None, about("The file or folder that `golden import`, `anchor` or `review` reads.")
    ]
    format: Annotated[SourceFormat, about("The source's format; `auto` goes by its fields.")]
    columns: Columns
    topics: Annotated[Text | None, about("The questions that go with TREC qrels.")]
    prune: Annotated[bool, about("Remove the questions that the imported source no longer has.")]
    out: Annotated[Text | None, about("The xlsx or CSV file that `golden export` writes.")]
    count: Annotated[
        Annotated[Count, Meta(le=100_000)],
        about("How many questions `golden gen` aims at in all, or one import takes from traces."),
    ]
    mix: Mix
    stratify_by: Annotated[
        Text | None,
        about("The metadata field over which `golden gen` spreads; else folders or documents."),
    ]
    accept_all: Annotated[
        bool, about("Accept every candidate whose passages are placed, with no review.")
    ]
    propose: Annotated[
        bool | Literal["model"],
        about("Propose passages for answers that have none. With `model`, `llm` picks them."),
    ]
    mask: Annotated[bool, about("Mask e-mail addresses and phone numbers in imported traces.")]


class CorpusColumns(Section, frozen=True):
    id: Annotated[
        Text | None, about("The field of a row that is its `doc_id`: a name or JMESPath.")
    ]
    text: Annotated[Text | None, about("The field that is its text.")]


class CorpusSettings(Section, frozen=True):
    path: Annotated[
        Text | None,
        about("A folder of documents, one document, or a file of many, such as JSONL."),
        Role.PIPELINE,
    ]
    columns: Annotated[CorpusColumns, Role.PIPELINE]
    include: Annotated[
        list[Text],
        about("Read only the documents that match one of these gitignore patterns."),
        Role.DOCUMENTS,
    ]
    exclude: Annotated[
        list[Text], about("Leave out the documents that match one of these."), Role.DOCUMENTS
    ]
    sample: Annotated[
        Share | None,
        about("Keep the documents that the golden set needs, and this share of the others."),
    ]
